"""Check that features and annotations are consistent, before training starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lasagne_daps.common.annotations.alignment import (
    DURATIONS,
    MISMATCH_TOLERANCE,
    AlignedAnnotations,
    align_annotations,
    get_stated_duration,
    rates_differ,
)
from lasagne_daps.common.annotations.types import Annotations, Video
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.layout import describe_padding, is_transposed
from lasagne_daps.common.features.time_axis import get_duration, get_time_axis

# The significance level of the test that annotations end too early in their videos.
_SIGNIFICANCE_LEVEL = 1e-5


@dataclass
class ValidationReport:
    """The result of `check_dataset`. ``str(report)`` formats it for printing.

    Parameters
    ----------
    summary : str
        The files that were checked, and their sizes.
    problems : list of str
        Errors that would invalidate training or evaluation, each with a suggested fix.
    notes : list of str
        Irregularities that are common in real data sets and need no action.
    """

    summary: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def add_finding(self, videos: Sequence[str], description: str, hint: str = "") -> None:
        """Record a finding, unless `videos` is empty.

        Parameters
        ----------
        videos : sequence of str
            One video name per occurrence. The message shows the count and up to three names.
        description : str
            What was found.
        hint : str
            How to fix it. A finding with a hint is a problem; one without is a note.
        """
        if videos:
            names = list(dict.fromkeys(videos))
            examples = ", ".join(map(repr, names[:3])) + (", ..." if len(names) > 3 else "")
            finding = f"{description}: {len(videos)} ({examples})"
            if hint:
                self.problems.append(f"{finding}; {hint}")
            else:
                self.notes.append(finding)

    def __str__(self) -> str:
        lines = [self.summary, *(f"Note: {note}" for note in self.notes)]
        lines += [f"Problem: {problem}" for problem in self.problems] or ["No problem found."]
        return "\n".join(lines)


def check_dataset(
    features: Features, annotations: Annotations, time_axis: str | None = None
) -> ValidationReport:
    """Check for videos without features, out-of-range segments, and a wrong stride or time unit.

    NaN is not a problem here, because a model may skip the feature vectors that contain it.

    Parameters
    ----------
    features : Features
        The result of `open_features`.
    annotations : Annotations
        The result of `read_annotations`.
    time_axis : {"stride", "duration"}, optional
        What sets the times of the feature vectors, if the stride and frame rate disagree with the
        durations.

    Returns
    -------
    ValidationReport
        Its `ok` is False if the data should not be used as they are.

    Examples
    --------
    >>> from lasagne_daps.common.annotations import read_annotations
    >>> from lasagne_daps.common.features import make_array_features
    >>> features = make_array_features({"clip": np.zeros((100, 4))}, stride=16, fps=25)  # 64 s
    >>> check_dataset(features, read_annotations({"clip": [[10, 50]]})).ok
    True
    >>> check_dataset(features, read_annotations({"clip": [[250, 1250]]})).ok
    False
    """
    require_type("features", features, Features, "the result of open_features")
    require_type("annotations", annotations, Annotations, "the result of read_annotations")
    fps = next((video.fps for video in annotations.values() if video.fps_assumed), None)
    try:
        aligned = align_annotations(features, annotations, fps, time_axis)
        return validate_alignment(features, aligned, fps, time_axis)
    except InputError as error:
        return ValidationReport(f"{annotations.path}, with {features.path}", [str(error)])


def validate_alignment(
    features: Features,
    aligned: AlignedAnnotations,
    fps: float | None,
    time_axis: str | None,
    *,
    check_times: bool = True,
) -> ValidationReport:
    """Run `check_dataset` with the user's options; skip the segments unless `check_times`."""
    annotations, videos = aligned.annotations, aligned.videos
    report = ValidationReport(
        f"{annotations.path}: {len(annotations)} videos, "
        f"{sum(len(video.ambiguous) for video in annotations.values())} annotations\n"
        f"{features.path}: {len(features.names)} videos, dimension {features.width}, stride "
        f"{features.stride}{', synthetic' if features.synthetic else ''}"
    )
    present = {video.name for video in videos.values()}
    missing = [name for name in annotations if name not in present]
    too_many = len(missing) > MISMATCH_TOLERANCE * len(annotations)
    hint = "extract their features, or remove them" if too_many else ""
    report.add_finding(missing, "annotated videos without features", hint)
    unannotated = [name for name, video in annotations.items() if not len(video.ambiguous)]
    report.add_finding(unannotated, "videos without annotations")

    if not time_axis:
        if problem := _check_layout(features, aligned) or _check_frame_rates(
            features, aligned, fps
        ):
            report.problems.append(problem)
        else:
            _check_lengths(report, features, aligned)
    if check_times:
        _check_positions(report, features, aligned, is_confirmed=bool(time_axis))
    return report


def _check_layout(features: Features, aligned: AlignedAnnotations) -> str | None:
    """Describe arrays that are transposed, or that are padded while durations set their times."""
    if features.provenance.encoder:
        return None
    names = list(aligned.videos)
    if is_transposed(features, names):
        return (
            f"the arrays of shape ({features.n_rows(names[0])}, {features.width}) look like "
            "(width, n_rows), because adjacent columns are correlated and adjacent rows are not; "
            f"store their transposes or, if the rows are time steps, give --time-axis stride or "
            "--time-axis duration"
        )
    inferred = [name for name, source in aligned.fps_sources.items() if source == DURATIONS]
    if padding := describe_padding(features, inferred):
        return (
            f"{padding}; remove it, or give --time-axis stride and --fps to ignore the vectors "
            "past each duration, or --time-axis duration if they are part of the video"
        )
    return None


def _check_frame_rates(
    features: Features, aligned: AlignedAnnotations, fps: float | None
) -> str | None:
    """Describe two sources of a frame rate that disagree, if there are any."""
    conflicts = []
    for key, video in aligned.videos.items():
        stated = aligned.annotations[video.name]
        if recorded := features.fps(key):
            if fps and rates_differ(fps, recorded):
                return (
                    f"video {video.name!r} has {recorded:.4g} fps in the features, but --fps is "
                    f"{fps:.4g}; leave it out, or give --time-axis stride if it is only the rate "
                    "of the annotations' frames"
                )
            if stated.fps and rates_differ(stated.fps, recorded):
                return (
                    f"video {video.name!r} has different frame rates in the features "
                    f"({recorded:.4g}) and the annotations ({stated.fps:.4g}); correct them, or "
                    "give --time-axis stride if it was resampled for extraction"
                )
        elif fps and video.fps and rates_differ(fps, video.fps):
            conflicts.append(video)
    # --fps may be meant for the other videos, and `_check_lengths` tests those that have a length.
    is_majority = 2 * len(conflicts) > len(aligned.videos)
    for video in conflicts:
        if is_majority or not get_stated_duration(video):
            return (
                f"video {video.name!r} has {video.fps:.4g} fps in the annotations, but --fps is "
                f"{fps:.4g}; leave it out, or give --time-axis stride if all features were "
                "extracted at that rate"
            )
    return None


def _check_lengths(
    report: ValidationReport, features: Features, aligned: AlignedAnnotations
) -> None:
    """Compare each stated length with the one that the stride and frame rate give."""
    mismatches, measured_count = {}, 0
    for key, video in aligned.videos.items():
        if aligned.fps_sources.get(key) == DURATIONS:
            continue
        if (duration := get_stated_duration(video)) and video.fps:
            start, period = get_time_axis(features, video.fps)
            actual, stated = get_duration(features, key, video.fps), duration
            margin = 2 * max(period, 2 * start)
            description = (
                f"lasts {stated:.4g} s, but its {features.n_rows(key)} vectors at stride "
                f"{features.stride} and {video.fps:.4g} fps (from {aligned.fps_sources[key]}) "
                f"cover {actual:.4g} s, which suggests {video.fps * actual / stated:.3g} fps or"
            )
        elif video.n_frames:
            actual, stated = features.n_frames(key), video.n_frames
            margin = 2 * max(features.stride, features.span)
            description = f"has {stated} frames, but its vectors cover {actual}, which suggests"
        else:
            continue
        measured_count += 1
        if abs(actual - stated) > MISMATCH_TOLERANCE * stated + margin:
            stride = features.stride * stated / actual
            mismatches[key] = (
                f"{video.name!r} {description} a stride of {stride:.3g}, not {features.stride}"
            )
    if not mismatches:
        return
    finding = "videos whose features and annotations differ in length"
    # Our extractor counted the frames, so a few wrong durations do not affect any time.
    if features.provenance.encoder and 2 * len(mismatches) <= measured_count:
        report.add_finding([aligned.videos[key].name for key in mismatches], finding)
        return
    causes = [next(iter(mismatches.values())), describe_padding(features, list(mismatches))]
    report.problems.append(
        f"{finding}: {len(mismatches)} of {measured_count}; {'; '.join(filter(None, causes))}; "
        "correct --feature-stride or --fps, or give --time-axis stride (use --fps for every video, "
        "and ignore vectors past its end) or --time-axis duration (spread its vectors over it)"
    )


def _check_positions(
    report: ValidationReport, features: Features, aligned: AlignedAnnotations, is_confirmed: bool
) -> None:
    timed = {name: v for name, v in aligned.videos.items() if v.timed and len(v.ambiguous)}
    convertible = {name: v for name, v in timed.items() if v.fps or "frames" in v.bounds}
    report.add_finding(
        [video.name for name, video in timed.items() if name not in convertible],
        "videos annotated in seconds with no frame rate or duration",
        "give --fps (FPS=)",
    )
    if not convertible:
        return
    video_count = len(convertible)
    names = np.array([v.name for v in convertible.values() for _ in v.ambiguous], object)
    start, end = np.concatenate(
        [_get_relative_segments(features, name, video) for name, video in convertible.items()]
    ).T
    swap_hint = "check which column is the end" if np.mean(end < start) > 0.5 else ""
    report.add_finding(
        list(names[end < start]), "annotations that end before they start", swap_hint
    )
    report.add_finding(list(names[start < 0]), "annotations that start before the video")
    report.add_finding(list(names[(end > 1) & (start < 1)]), "annotations that end past the video")
    report.add_finding(list(names[start >= 1]), "annotations that start past the video")

    hint = "check --unit, --fps and --feature-stride"
    out_of_range = (start >= 1) | (end > 1.5)
    # A frame rate that is 20% too high affects few annotations but many videos, so count both.
    many_videos = len(set(names[out_of_range])) > 3 + 2 * MISMATCH_TOLERANCE * video_count
    if (fraction := out_of_range.mean()) > MISMATCH_TOLERANCE or many_videos:
        report.problems.append(f"{fraction:.0%} of annotations reach far past their video; {hint}")

    # Unless something else confirms the time axis, annotations that never come near the end are the
    # only sign of a stride that is too large.
    has_lengths = all(
        # A duration says nothing about frames, if their rate was inferred from that duration.
        "seconds" in video.bounds
        if aligned.fps_sources.get(name) == DURATIONS
        else video.duration or video.n_frames or features.fps(name)
        for name, video in convertible.items()
    )
    latest_end = max(0, np.quantile(end, 0.98))
    # With uniform positions, all videos end before `latest_end` with this probability.
    is_significant = latest_end**video_count < _SIGNIFICANCE_LEVEL
    if is_significant and latest_end < 0.68 and not (has_lengths or is_confirmed):
        report.problems.append(
            f"annotations cover only the first {latest_end:.0%} of a video; {hint} or, if they are "
            "right, confirm them with --time-axis stride"
        )


def _get_relative_segments(features: Features, name: str, video: Video) -> np.ndarray:
    """Return the segments as fractions of the length that the features cover."""
    if video.fps:
        return video.seconds() / get_duration(features, name, video.fps)
    return video.frames() / features.n_frames(name)
