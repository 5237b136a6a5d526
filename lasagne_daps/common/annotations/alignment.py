"""Match annotated videos to a feature file, and resolve each video's frame rate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from lasagne_daps.common.annotations.types import Annotations, Video
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.time_axis import get_duration, infer_fps

# Real data sets have a few invalid rows. A wrong stride or unit affects more than this fraction.
MISMATCH_TOLERANCE = 0.1
TIME_AXES = ("stride", "duration")
# The sources of a video's frame rate, as messages and metrics.json name them.
FEATURE_FILE, ANNOTATIONS, OPTION, DURATIONS = (
    "the features",
    "the annotations",
    "--fps",
    "durations",
)


@dataclass(frozen=True)
class AlignedAnnotations:
    """One annotation file, matched to a feature file.

    Attributes
    ----------
    annotations : Annotations
        Every video in the annotation file: the ground truth for evaluation.
    videos : dict of str to Video
        The videos that have features, keyed by their names in the feature file. `Video.name` is
        still the annotation file's name. `Video.fps` converts seconds to the features' frames,
        and is None only if it cannot be determined.
    resampled : bool
        True if every video was resampled to the same number of feature vectors.
    fps_sources : dict of str to str
        The source of each known `Video.fps`, with the keys of `videos`.
    """

    annotations: Annotations
    videos: dict[str, Video]
    resampled: bool
    fps_sources: dict[str, str]


def align_annotations(
    features: Features,
    annotations: Annotations,
    fps: float | None = None,
    time_axis: str | None = None,
) -> AlignedAnnotations:
    """Match the video names, and select one source of each video's frame rate.

    `fps` and `time_axis` are the user's options. `validate_alignment` rejects the result if another
    source disagrees, unless `time_axis` made the choice.
    """
    if time_axis not in (None, *TIME_AXES):
        raise InputError(f"--time-axis is {time_axis!r}; give {' or '.join(TIME_AXES)}")
    feature_names = match_names(annotations, features.names)
    if not feature_names:
        raise InputError(
            f"{annotations.path}: shares no video with {features.path}, whose names are like "
            f"{features.names[0]!r}; use the same names in both"
        )
    matched = {
        key: annotations[name] for name, key in feature_names.items() if features.n_rows(key)
    }
    resampled = time_axis != "stride" and _has_fixed_length(features, matched)
    if not time_axis and (fps or any(map(features.fps, matched))):
        resampled = False  # A frame rate of the features contradicts it.
    videos, sources, ground_truth = {}, {}, dict(annotations)
    for key, video in matched.items():
        duration = get_stated_duration(video)
        candidates = {
            FEATURE_FILE: features.fps(key),
            OPTION: fps if time_axis or video.fps_assumed else None,
            ANNOTATIONS: video.fps,
            DURATIONS: duration and infer_fps(features, key, duration),
        }
        allowed = [DURATIONS] if resampled or time_axis == "duration" else list(candidates)
        if time_axis == "stride":
            allowed.remove(DURATIONS)
        source = next((name for name in allowed if candidates[name]), None)
        needs_rate = time_axis == "duration" or (duration and "frames" not in video.bounds)
        if time_axis and needs_rate and not source:
            missing = "--fps" if duration else "its duration, in a 'video-duration' column"
            raise InputError(
                f"{annotations.path}, video {video.name!r}: --time-axis {time_axis} needs {missing}"
            )
        if resampled and video.timed:
            video.seconds()  # Raises InputError for frames without a rate.
        videos[key] = video
        if source and (rate := candidates[source]):
            videos[key], sources[key] = set_fps(video, rate), source
            if source == FEATURE_FILE or (video.fps and rates_differ(video.fps, rate)):
                ground_truth[video.name] = _confirm_fps(video, rate)
    return AlignedAnnotations(
        annotations.with_videos(ground_truth.values()), videos, resampled, sources
    )


def make_unannotated_videos(
    features: Features, names: Iterable[str], fps: float | None
) -> dict[str, Video]:
    """Return the equivalent of `AlignedAnnotations.videos` for videos without annotations."""
    videos = {name: Video(name, {}, fps=features.fps(name) or fps) for name in names}
    for name, video in videos.items():
        if fps and video.fps and rates_differ(fps, video.fps):
            raise InputError(
                f"{features.path}, video {name!r}: records {video.fps:.4g} fps, not {fps:.4g}; "
                "leave out --fps"
            )
    return videos


def convert_videos(
    videos: Mapping[str, Video], source: Features, converted: Features
) -> dict[str, Video]:
    """Express `videos` in the frames of `converted`, a result of `convert_features(source)`."""
    results = dict(videos)
    for key, video in videos.items():
        if video.fps and converted is not source:
            duration = video.duration or get_duration(source, key, video.fps)
            results[key] = set_fps(replace(video, duration=duration), converted.fps(key) or 0)
        elif converted.get_frame_scale(key) != 1:
            raise InputError(
                f"{source.path}, video {key!r}: its frame rate is needed to convert it to the "
                "training videos' time base; give --fps (FPS=)"
            )
    return results


def convert_alignment(
    aligned: AlignedAnnotations, source: Features, converted: Features
) -> AlignedAnnotations:
    """Apply `convert_videos`, and give the ground truth the rates that its own frames have."""
    ground_truth = dict(aligned.annotations)
    for key, video in aligned.videos.items():
        if video.fps and converted.get_frame_scale(key) != 1:
            ground_truth[video.name] = _confirm_fps(ground_truth[video.name], video.fps)
    return replace(
        aligned,
        annotations=aligned.annotations.with_videos(ground_truth.values()),
        videos=convert_videos(aligned.videos, source, converted),
    )


def set_fps(video: Video, fps: float) -> Video:
    """Return `video` at the frame rate `fps`. Frames at another rate are converted to seconds."""
    if video.fps and rates_differ(video.fps, fps):
        bounds = {"seconds": video.seconds()} if video.timed else {}
        video = replace(video, bounds=bounds, duration=get_stated_duration(video), n_frames=None)
    return replace(video, fps=fps)


def get_stated_duration(video: Video) -> float | None:
    """Return a video's length in seconds according to its annotations, or None."""
    return video.duration or (video.n_frames / video.fps if video.n_frames and video.fps else None)


def rates_differ(first: float, second: float) -> bool:
    """Return whether two frame rates differ by more than rounding, as 29.97 does from 30."""
    return abs(first / second - 1) > 0.02


def _confirm_fps(video: Video, fps: float) -> Video:
    """Fix the rate of a video's own frames, so that scoring does not take the proposals' rate."""
    if video.fps and rates_differ(video.fps, fps):
        return set_fps(video, fps) if video.fps_implied else replace(video, fps_assumed=False)
    if video.fps_assumed or not video.fps:
        return replace(video, fps=fps, fps_assumed=False, fps_implied=not video.fps)
    return video


def _has_fixed_length(features: Features, videos: Mapping[str, Video]) -> bool:
    """Return whether videos of clearly different durations have equally many feature vectors."""
    if len(videos) < 2 or len({features.n_rows(name) for name in videos}) > 1:
        return False
    durations = [get_stated_duration(video) or 0 for video in videos.values()]
    return max(durations) > 1.25 * min(durations) > 0
