"""Prepare a run of either model from a directory of videos and their annotations."""

import json
import logging
import math
import shutil
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic

import numpy as np

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.encoders import open_model_encoder, open_new_model_encoder
from lasagne_daps.common.errors import InputError, logger, require_positive
from lasagne_daps.common.features import write_features
from lasagne_daps.common.files import (
    PathLike,
    compute_checksum,
    compute_fingerprint,
    write_atomically,
    write_json,
)
from lasagne_daps.common.runs.checkpoints import load_checkpoint
from lasagne_daps.common.runs.checksums import (
    compute_input_checksums,
    verify_checksums,
    verify_video_checksums,
)
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.options import RunOptions, make_absolute_path
from lasagne_daps.common.runs.resolution import ModelFamily, reject_sweep
from lasagne_daps.common.runs.run import Run, S, lock_directory
from lasagne_daps.common.runtime.device import select_device
from lasagne_daps.common.video.decoding import TIMESTAMP_TOLERANCE_SECONDS, read_duration, read_fps
from lasagne_daps.common.video.encoding import Encoder, EncodingConfig
from lasagne_daps.common.video.extraction import get_provenance, run_extraction
from lasagne_daps.common.video.feature_cache import VideoFeatureCache, find_cache_directory
from lasagne_daps.common.video.listing import find_videos

# Published data sets have a few annotations outside their videos, so accept this fraction.
MAX_OUT_OF_RANGE_FRACTION = 0.01
FEATURES_FILE, ANNOTATIONS_DIRECTORY = "features.hdf5", "annotations"
SPLIT_NAMES = ("train", "test", "test2")
_BLOCK_ROWS = 1024

Videos = dict[str, Video]


@dataclass(frozen=True)
class Split:
    """The annotations of the user's file `source`, in seconds and by the video files' names."""

    source: Path
    videos: Videos
    interpretation: Mapping[str, Any]


@dataclass(frozen=True)
class VideoFamily(Generic[S]):
    """The model-specific parts of a run from videos.

    Attributes
    ----------
    family : ModelFamily
        Opens the run on the extracted features.
    command : {"detector", "captioner"}
        The command, and the end of the default directory's name.
    choose_stride : callable
        Takes the options, the training videos and their common frame rate, and returns the feature
        stride. With an initial model, the frame rate is that model's, and the stride must suit it.
    recipe : str
        The default recipe.
    """

    family: ModelFamily[S]
    command: str
    choose_stride: Callable[[RunOptions, Videos, float], int]
    recipe: str = "tuned"

    def require_videos(self, options: RunOptions) -> PathLike:
        """Return `options.videos`, or raise `InputError` if none were given."""
        if not options.videos:
            raise InputError(f"a {self.command} needs videos; set VIDEOS= (--videos)")
        return options.videos

    def get_directory(self, options: RunOptions) -> Path:
        """Return the run directory of `options`, which by default is unique to the inputs."""
        videos, init = Path(options.videos or "").resolve(), options.init
        identity = [str(videos), options.data.get_training_fields()]
        label = compute_fingerprint(identity + ([compute_checksum(init)] if init else []))[:6]
        name = f"{videos.stem}-{label}-{self.command}"
        return Path(options.run or Path("runs", self.family.model_type, name))

    def open_run(
        self, options: RunOptions, scheduler: str | None
    ) -> AbstractContextManager[Run[S]]:
        """Validate the inputs, lock the run directory, extract the features, and yield the run.

        `options` must come from `ModelFamily.read_options`. Train and evaluate inside the `with`
        block. Until it ends, no other call can replace the run's annotations or features.
        """
        reject_sweep(options)
        return _open_run(self, replace(options, recipe=options.recipe or self.recipe), scheduler)


@contextmanager
def _open_run(
    video_family: VideoFamily[S], options: RunOptions, scheduler: str | None
) -> Iterator[Run[S]]:
    videos, data, init = video_family.require_videos(options), options.data, options.init
    family, model_type = video_family.family, video_family.family.model_type
    files = find_videos(videos)
    if data.features or data.name or options.model or len(data.tests) >= len(SPLIT_NAMES):
        raise InputError(
            f"a {video_family.command} takes videos and annotation files; "
            "leave out features, a model, a named data set and any further test file"
        )
    require_positive("--feature-stride", data.stride, integer=True)
    verify_checksums(options)
    training, tests = data.read_splits(train=True)
    annotation_checksums = compute_input_checksums(RunOptions(data))
    splits = {
        name: Split(file.path, _match_video_files(file, files, videos), file.interpretation)
        for name, file in zip(SPLIT_NAMES, [training, *tests], strict=False)
        if file
    }
    trained = splits["train"].videos
    if not any(len(video.ambiguous) for video in trained.values()):
        raise InputError(f"{splits['train'].source}: has no actions; annotate some")
    initial_fps = _read_initial_metadata(init, model_type).get("rate") if init else None
    device, directory = select_device(options.device), video_family.get_directory(options)
    annotated_files = {name: files[name] for split in splits.values() for name in split.videos}
    model = directory / "model.npz"

    def open_directory(run_directory: Path) -> Run[S]:
        paths = _get_annotation_paths(run_directory)
        train, *tests = (paths[name] for name in splits)
        copy = Dataset(features=run_directory / FEATURES_FILE, train=train, test=tuple(tests))
        return family.resolve_run(
            replace(options, data=copy, run=run_directory, videos=None, checksums={})
        )

    def validate_inputs() -> EncodingConfig:
        if model.exists() and not (directory / ANNOTATIONS_DIRECTORY).is_dir():
            raise InputError(
                f"{directory}: has a model that was not trained from videos; choose another RUN="
            )
        source = model if model.exists() else init
        encoder = _open_matching_encoder(source, model_type, options.weights, options.mean)
        verify_video_checksums(options, annotated_files, encoder.checksum)
        fps = initial_fps or options.video_fps or _choose_fps(trained, model, model_type)
        stride = data.stride or video_family.choose_stride(options, trained, fps)
        encoding = EncodingConfig(encoder, stride, device, fps)
        _validate_on_placeholders(open_directory, directory, videos, splits, encoding, bool(init))
        return encoding

    # Validate before locking, so that invalid input neither waits nor creates the directory.
    validated_signature, encoding = _get_signature(model), validate_inputs()
    with lock_directory(directory):
        if _get_signature(model) != validated_signature:
            encoding = validate_inputs()
        logger.info(
            "%s on %d of %d videos, at %.4g fps and a stride of %d frames",
            *(
                encoding.encoder.name,
                len(annotated_files),
                len(files),
                encoding.rate,
                encoding.stride,
            ),
        )
        _archive_outdated_model(model, splits["train"])
        _write_annotations(directory, splits)
        output_path = directory / FEATURES_FILE
        result = run_extraction(annotated_files, output_path, encoding, scheduler=scheduler)
        if result.failed:
            raise InputError(next(iter(result.failed.values())))
        run = open_directory(directory)
        checksums = annotation_checksums | {"encoder": encoding.encoder.checksum}
        checksums["videos"] = _get_video_checksums(annotated_files, output_path, encoding)
        run.video_options = RunOptions(
            replace(data.map_paths(make_absolute_path), stride=encoding.stride),
            videos=make_absolute_path(videos),
            weights=options.weights and make_absolute_path(options.weights),
            mean=options.mean and make_absolute_path(options.mean),
            video_fps=encoding.rate,
            checksums=checksums,
        )
        yield run


def _get_video_checksums(
    files: Mapping[str, Path], features: Path, encoding: EncodingConfig
) -> dict[str, str]:
    """Return the videos' checksums from the feature cache, which has just computed them."""
    fallback = Path(f"{features.absolute()}.{encoding.encoder.layer}")
    cache = VideoFeatureCache(find_cache_directory(fallback), encoding)
    return {name: cache.compute_key(path).video_checksum for name, path in files.items()}


def _get_signature(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _choose_fps(videos: Videos, model: Path, model_type: str) -> float:
    """Return the median frame rate, or that of an existing `model` if one of `videos` has it.

    Otherwise, adding videos to a run could change the rate, and invalidate all cached features.
    """
    rates = [video.fps or 0 for video in videos.values()]
    previous = load_checkpoint(model, model_type, ()).about.get("rate") if model.exists() else None
    return previous if previous and previous in rates else statistics.median_low(rates)


def _read_initial_metadata(init: PathLike, model_type: str) -> dict[str, Any]:
    metadata = load_checkpoint(init, model_type, ()).about
    if metadata.get("basis") or not metadata.get("encoder"):
        raise InputError(
            f"{init}: was not trained on an encoder's unreduced features; extract its type of "
            "features with `make features`, and train on them with FEATURES= and INIT="
        )
    return metadata


def _open_matching_encoder(
    model: PathLike | None, model_type: str, weights: PathLike | None, mean: PathLike | None
) -> Encoder:
    """Open the encoder that `model` was trained with, or the default one for a new model."""
    if not model:
        return open_new_model_encoder(weights, mean)
    metadata = load_checkpoint(model, model_type, ()).about
    encoder = open_model_encoder(model, metadata, weights, mean)
    if metadata.get("weights") not in (None, encoder.checksum):
        raise InputError(
            f"{model}: was trained on {metadata['encoder']} with other weights than these; "
            "give the same WEIGHTS= and MEAN= as then, or choose another RUN="
        )
    return encoder


def _match_video_files(
    annotations: Annotations, files: dict[str, Path], directory: PathLike
) -> Videos:
    """Convert annotations to seconds, with their video files' names, fps and durations."""
    names, videos, out_of_range = match_names(annotations, files), {}, []
    tolerance = TIMESTAMP_TOLERANCE_SECONDS
    for name, video in annotations.items():
        location = f"{annotations.path}, video {name!r}"
        if name not in names:
            raise InputError(f"{location}: is not in {directory}; add its file, or remove its rows")
        file = files[names[name]]
        fps, length = read_fps(file), read_duration(file)
        is_untimed = video.sentences and not video.timed
        segments = np.empty((0, 2))
        if len(video.ambiguous) and not is_untimed:
            segments = video.seconds(fps)
        out_of_range += [
            f"{location}: the action from {start:g} s to {end:g} s does not lie within its "
            f"{length:.1f} s; fix that row, or give the times' unit with --unit (UNIT=)"
            for start, end in segments
            if not -tolerance <= start <= end <= length + tolerance or start >= length
        ]
        bounds = {} if is_untimed else {"seconds": segments}
        videos[names[name]] = replace(video, bounds=bounds, fps=fps, duration=length)
    if len(out_of_range) > MAX_OUT_OF_RANGE_FRACTION * sum(
        len(video.ambiguous) for video in videos.values()
    ):
        raise InputError(out_of_range[0])
    if out_of_range:
        logger.warning("%s (%d such rows are kept)", out_of_range[0], len(out_of_range))
    return videos


def _get_annotation_paths(directory: Path) -> dict[str, Path]:
    return {name: directory / ANNOTATIONS_DIRECTORY / f"{name}.json" for name in SPLIT_NAMES}


def _archive_outdated_model(model: Path, train: Split) -> None:
    """Copy `model` if its annotations change: new labels alone would update it in place."""
    if not model.exists():
        return
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(_get_annotation_paths(model.parent)["train"].read_bytes())
        if stored["database"] == _format_split(train):
            return
    archived = model.with_name(f"model-{compute_checksum(model)[:8]}.npz")
    with write_atomically(archived) as temporary_path:
        shutil.copyfile(model, temporary_path)
    logger.info("The annotations have changed; the earlier model is kept as %s", archived)


def _write_annotations(directory: Path, splits: dict[str, Split]) -> None:
    """Replace the run's copy of the annotations. It is in seconds, because videos are resampled."""
    for name, path in _get_annotation_paths(directory).items():
        if name not in splits:
            path.unlink(missing_ok=True)
            continue
        records = _format_split(splits[name])
        write_json(
            path, {"database": records, "source_interpretation": splits[name].interpretation}
        )


def _format_split(split: Split) -> dict[str, Any]:
    return {name: _format_video(video) for name, video in split.videos.items()}


def _format_video(video: Video) -> dict[str, Any]:
    if not video.timed:
        return {"duration": video.duration, "sentences": list(video.sentences)}
    labels = video.labels or ["action"] * len(video.ambiguous)
    rows = zip(video.seconds().tolist(), labels, video.ambiguous, strict=True)
    actions = [
        {"segment": s, "label": "Ambiguous" if ambiguous else name} for s, name, ambiguous in rows
    ]
    for action, sentence in zip(actions, video.sentences, strict=False):
        action["sentence"] = sentence
    return {"duration": video.duration, "annotations": actions}


def _validate_on_placeholders(
    open_directory: Callable[[Path], Run],
    directory: Path,
    videos: PathLike,
    splits: dict[str, Split],
    encoding: EncodingConfig,
    has_init: bool,
) -> None:
    """Validate the run in a temporary directory, on random features of the right lengths."""
    rng, model, fps = np.random.default_rng(0), directory / "model.npz", encoding.rate or 0
    # Only the comparison with an initial model needs the true feature dimension.
    feature_dim = encoding.encoder.width if has_init else 1
    all_videos = {name: video for split in splits.values() for name, video in split.videos.items()}
    with TemporaryDirectory() as temporary:
        if model.exists():
            Path(temporary, model.name).symlink_to(model.resolve())
        _write_annotations(Path(temporary), splits)
        features_path = Path(temporary, FEATURES_FILE)
        with write_features(features_path, **get_provenance(encoding, fps)) as file:
            for name, video in all_videos.items():
                n_frames = math.ceil((video.duration or 0) * fps)
                n_rows = max(1, (n_frames - encoding.encoder.span) // encoding.stride + 1)
                sizes = np.diff([*range(0, n_rows, _BLOCK_ROWS), n_rows])
                blocks = (rng.random((size, feature_dim), np.float32) for size in sizes)
                file.add(name, blocks, fps=fps, n_frames=n_frames)

        def is_about_real_files(record: logging.LogRecord) -> bool:
            return temporary not in record.getMessage()

        logger.addFilter(is_about_real_files)
        try:
            with open_directory(Path(temporary)).lock():
                pass
        except InputError as error:
            message = str(error).replace(str(features_path), str(videos))
            for name, split in splits.items():
                path = _get_annotation_paths(Path(temporary))[name]
                message = message.replace(str(path), str(split.source))
            raise InputError(message.replace(temporary, str(directory))) from None
        finally:
            logger.removeFilter(is_about_real_files)
