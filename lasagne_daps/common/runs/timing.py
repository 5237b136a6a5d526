"""Choose the time base of a command's features, and describe their time axis."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from statistics import median_low
from typing import Any, NamedTuple

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.annotations.alignment import AlignedAnnotations, get_stated_duration
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.time_axis import STANDARD_STRIDE, get_time_axis
from lasagne_daps.common.features.time_base import TimeBase, adapt_to_model, convert_features


class TimeOptions(NamedTuple):
    """What determines the features' time axis, besides the files.

    Attributes
    ----------
    fps, time_axis
        The user's `--fps` and `--time-axis`.
    model : mapping, optional
        The metadata of the model that is run or fine-tuned.
    spacing : int
        The frames between the feature vectors that this model reads.
    has_fixed_step : bool
        True if the model to train reads one vector per 16 frames, whatever the encoder's span.
    """

    fps: float | None = None
    time_axis: str | None = None
    model: Mapping[str, Any] | None = None
    spacing: int = STANDARD_STRIDE
    has_fixed_step: bool = False


def apply_time_base(
    features: Features,
    videos: Mapping[str, Video],
    options: TimeOptions,
    train: AlignedAnnotations | None = None,
) -> Features:
    """Convert `videos` to the model's time base or, if it has none, to the training set's."""
    rates = {key: video.fps for key, video in videos.items()}
    max_durations = {
        key: duration
        for key, video in videos.items()
        if options.time_axis == "stride" and (duration := get_stated_duration(video))
    }
    base = TimeBase.from_metadata(options.model or {})
    if train and not (base.fps and options.model):
        base = TimeBase.from_training_features(
            features,
            {key: video.fps for key, video in train.videos.items()},
            standardize=options.has_fixed_step or features.provenance.is_span_assumed,
            fixed_length=train.resampled,
        )
        converted = convert_features(features, base, rates, max_durations=max_durations)
    else:
        model = options.model or {}
        converted = adapt_to_model(features, model, rates, options.spacing, max_durations)
        known = [fps for fps in rates.values() if fps]
        base = replace(
            base,
            stride=converted.stride,
            source_stride=features.stride,
            source_fps=median_low(known) if known else base.source_fps,
        )
    if train or options.model is not None:
        converted.time_base = asdict(base)
    return converted


def describe_time_axis(
    source: Features, converted: Features, videos: Mapping[str, Video], sources: Mapping[str, str]
) -> dict[str, Any]:
    """Summarize the time axes of `videos` as JSON values. Each list is a minimum and a maximum."""
    rates = {key: video.fps for key, video in videos.items() if video.fps}
    axes = [get_time_axis(source, fps) for fps in rates.values()]
    values = {
        "fps": list(rates.values()),
        "start_seconds": [axis.start for axis in axes],
        "period_seconds": [axis.period for axis in axes],
        "model_fps": [fps * converted.get_frame_scale(key) for key, fps in rates.items()],
    }
    return {
        "stride": source.stride,
        "model_stride": converted.stride,
        **{name: [min(group), max(group)] if group else None for name, group in values.items()},
        "fps_sources": dict(Counter(sources.values())),
        "videos_without_fps": len(videos) - len(rates),
        "resampled_videos": sum(converted.n_rows(key) != source.n_rows(key) for key in videos),
    }


def format_time_axis(summary: Mapping[str, Any]) -> str:
    """Format a result of `describe_time_axis` as one line."""

    def format_range(key: str) -> str:
        return " to ".join(dict.fromkeys(f"{value:.4g}" for value in summary[key]))

    if not summary["fps"]:
        return f"Read the features as one vector every {summary['stride']} frames (fps unknown)"
    line = (
        f"Read the features as one vector every {format_range('period_seconds')} s (stride "
        f"{summary['stride']} at {format_range('fps')} fps, from "
        f"{' and '.join(summary['fps_sources'])})"
    )
    if (summary["stride"], summary["fps"]) != (summary["model_stride"], summary["model_fps"]):
        line += f", or stride {summary['model_stride']} at {format_range('model_fps')} model fps"
    if count := summary["resampled_videos"]:
        line += f"; {count} videos are resampled or trimmed"
    if count := summary["videos_without_fps"]:
        line += f"; {count} videos have no frame rate"
    return line
