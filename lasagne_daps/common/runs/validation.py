"""Input validation: match a run's annotations to its features before any work starts."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.annotations.alignment import (
    FEATURE_FILE,
    MISMATCH_TOLERANCE,
    OPTION,
    AlignedAnnotations,
    align_annotations,
    convert_alignment,
    convert_videos,
    make_unannotated_videos,
)
from lasagne_daps.common.annotations.validation import ValidationReport, validate_alignment
from lasagne_daps.common.annotations.video_names import get_sort_key, match_names
from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import read_row_blocks
from lasagne_daps.common.features.statistics import fingerprint_video
from lasagne_daps.common.files import PathLike, compute_fingerprint
from lasagne_daps.common.runs.timing import (
    TimeOptions,
    apply_time_base,
    describe_time_axis,
    format_time_axis,
)


class Spacing(NamedTuple):
    """Frames between the feature vectors that a model reads, in inference and in training."""

    inference: int
    training: int


class DatasetMismatchError(InputError):
    """The annotations do not match the features. `report` lists every finding."""

    report: ValidationReport


@dataclass(frozen=True)
class Inputs:
    """Open features, and the annotation files that were validated against them.

    `interpretation` records, as JSON values, how the time axis and each file were read.
    """

    features: Features
    train: AlignedAnnotations | None
    tests: list[AlignedAnnotations]
    reports: list[ValidationReport]
    interpretation: dict[str, Any]

    @property
    def training(self) -> AlignedAnnotations:
        """The training annotations, which must be present."""
        assert self.train
        return self.train

    @property
    def test_videos(self) -> dict[str, Video]:
        """The videos of all test files by feature key. The first file takes precedence."""
        return {k: v for file in self.tests[::-1] for k, v in file.videos.items()}


def resolve_inputs(
    features: Features,
    train: Annotations | None,
    tests: Sequence[Annotations],
    options: TimeOptions,
    uses_timestamps: bool = True,
) -> Inputs:
    """Resolve video names and the time axis, and reject mismatches and test leakage.

    The training annotations' times are ignored unless `uses_timestamps` is set. The results are in
    the time base of `options.model`, or else in that of the training set.
    """
    files = [train, *tests] if train else list(tests)
    features, aligned = _align_files(features, files, options)
    reports = [
        _validate_alignment(features, file, options, bool(i or not train or uses_timestamps))
        for i, file in enumerate(aligned)
    ]
    if train and tests:
        _reject_leakage(features, aligned[0], aligned[1:])
    videos = {key: video for file in aligned[::-1] for key, video in file.videos.items()}
    converted = apply_time_base(features, videos, options, aligned[0] if train else None)
    sources = {key: name for file in aligned[::-1] for key, name in file.fps_sources.items()}
    interpretation = {
        "time_axis": describe_time_axis(features, converted, videos, sources),
        "train": train.interpretation if train else None,
        "tests": [annotations.interpretation for annotations in tests],
    }
    aligned = [convert_alignment(file, features, converted) for file in aligned]
    trained, tested = (aligned[0], aligned[1:]) if train else (None, aligned)
    return Inputs(converted, trained, tested, reports, interpretation)


def compute_video_digests(features: Features, names: Collection[str]) -> dict[str, str]:
    """Map a digest of name and features to each name. Names alone recur across data sets."""
    return {
        compute_fingerprint([get_sort_key(name)[0], fingerprint_video(features, name)]): name
        for name in names
    }


def get_training_digests(metadata: Mapping[str, Any]) -> list[str]:
    """Return the digests of the videos that a model or its initial models were trained on."""
    return sorted({*metadata.get("videos", []), *metadata.get("init_videos", [])})


def reject_seen_videos(inputs: Inputs, seen: Collection[str], model: PathLike) -> None:
    """Reject test videos whose digests are in `seen`, the training videos of `model`."""
    for test in inputs.tests if seen else ():
        digests = compute_video_digests(inputs.features, test.videos)
        if leaked := [digests[digest] for digest in digests.keys() & seen]:
            raise _make_leakage_error(test, leaked, f"were trained on for {model}")


def check_features_readable(inputs: Inputs, spacing: Spacing) -> None:
    """Read every feature vector that the run will use, so that corrupt data fails early."""
    spacings = dict.fromkeys(inputs.test_videos, spacing.inference)
    spacings |= dict.fromkeys(inputs.train.videos if inputs.train else (), spacing.training)
    for name, frames in spacings.items():
        for _ in read_row_blocks(inputs.features, name, frames):
            pass


def select_videos(
    features: Features,
    annotations: Annotations | None,
    name: str | None,
    options: TimeOptions | None = None,
) -> tuple[Features, dict[str, Video]]:
    """Select the videos to run a model on: all, the annotated ones, or the one called `name`.

    The results are in the time base of `options.model`, if their frame rates are known.
    """
    names, options = _select_names(features, name), options or TimeOptions()
    if annotations is None:
        videos = make_unannotated_videos(features, names, options.fps)
        sources = {k: FEATURE_FILE if features.fps(k) else OPTION for k in names if videos[k].fps}
    else:
        if name:
            require_annotated(annotations, names[0])
        if len(features.names) == 1:  # The other annotated videos were not requested.
            selected = [annotations[video] for video in match_names(annotations, names)]
            annotations = annotations.with_videos(selected) if selected else annotations
        features, [aligned] = _align_files(features, [annotations], options)
        _validate_alignment(features, aligned, options, check_times=True)
        videos = {key: aligned.videos[key] for key in names if key in aligned.videos}
        sources = {key: aligned.fps_sources[key] for key in videos if videos[key].fps}
    converted = apply_time_base(features, videos, options) if sources else features
    logger.info("%s", format_time_axis(describe_time_axis(features, converted, videos, sources)))
    return converted, convert_videos(videos, features, converted)


def require_annotated(annotations: Annotations, name: str) -> None:
    """Raise `InputError` unless `annotations` contains the video `name`."""
    if not match_names(annotations, [name]):
        raise InputError(f"{annotations.path}: has no video {name!r}; check its name")


def _select_names(features: Features, name: str | None) -> list[str]:
    names = features.names
    selected = list(match_names([name], names).values()) if name else names
    if not selected:
        raise InputError(f"{features.path}: has no video {name!r}; give one like --name {names[0]}")
    return selected


def _align_files(
    features: Features, files: Sequence[Annotations], options: TimeOptions
) -> tuple[Features, list[AlignedAnnotations]]:
    aligned = [align_annotations(features, file, options.fps, options.time_axis) for file in files]
    if features.stride < features.span and aligned[0].resampled:
        # Fixed-length features have no true stride, and a small one would skip vectors.
        return _align_files(features.with_stride(features.span), files, options)
    return features, aligned


def _validate_alignment(
    features: Features, aligned: AlignedAnnotations, options: TimeOptions, check_times: bool
) -> ValidationReport:
    path = aligned.annotations.path
    report = validate_alignment(
        features, aligned, options.fps, options.time_axis, check_times=check_times
    )
    if not report.ok:
        error = DatasetMismatchError(f"{path} does not fit {features.path}: {report.problems[0]}")
        error.report = report
        raise error
    if missing := len(aligned.annotations) - len(aligned.videos):
        logger.warning(
            "%s: %d videos have no features; a test counts them as missed", path, missing
        )
    return report


def _reject_leakage(
    features: Features, train: AlignedAnnotations, tests: Sequence[AlignedAnnotations]
) -> None:
    names_by_fingerprint = defaultdict(list)
    for name in train.videos:
        names_by_fingerprint[fingerprint_video(features, name)].append(name)

    def is_copy(name: str) -> bool:
        # Features shared by several videos are blank, and real data sets have a few duplicates.
        matches = names_by_fingerprint[fingerprint_video(features, name)]
        # A fingerprint covers only the middle vectors, which a title card can make equal.
        return len(matches) == 1 and np.array_equal(
            features.read(name, finite=False),
            features.read(matches[0], finite=False),
            equal_nan=True,
        )

    for test in tests:
        if leaked := train.videos.keys() & test.videos.keys():
            raise _make_leakage_error(
                test, leaked, f"are also trained on in {train.annotations.path}"
            )
        copies = list(filter(is_copy, test.videos))
        if len(copies) > MISMATCH_TOLERANCE * len(test.videos):
            raise _make_leakage_error(
                test, copies, f"are in {train.annotations.path} under other names"
            )


def _make_leakage_error(
    test: AlignedAnnotations, leaked: Collection[str], reason: str
) -> InputError:
    return InputError(
        f"{test.annotations.path}: {len(leaked)} of its {len(test.videos)} videos, such as "
        f"{min(leaked)!r}, {reason}; separate them, or score a trained model on them with MODEL= "
        "(--model)"
    )
