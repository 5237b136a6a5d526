"""The times of a video's feature vectors, given its frame rate."""

import math
from typing import NamedTuple

from lasagne_daps.common.features.provenance import Provenance
from lasagne_daps.common.features.reader import Features, count_frames

# Both papers read one feature vector per 16 frames of video at 20 to 40 fps.
STANDARD_STRIDE, _MIN_STANDARD_FPS, _MAX_STANDARD_FPS = Provenance.span, 20, 40


class TimeAxis(NamedTuple):
    """Feature vector i describes the video at `start + i * period` seconds."""

    start: float
    period: float


def get_time_axis(features: Features, fps: float) -> TimeAxis:
    """Return the time axis of a video of `features` whose frame rate is `fps`."""
    period = features.stride / fps
    return TimeAxis((features.span - 1) / 2 * period / _get_span_stride(features, fps), period)


def standardize_stride(stride: int, fps: float) -> int:
    """Return the stride that has the same period at a standard frame rate, if `fps` is lower.

    Stride 1 at 1 fps and stride 8 at 15 fps both give 16. Stride 8 at 30 fps stays 8.
    """
    if STANDARD_STRIDE * fps / stride <= _MAX_STANDARD_FPS:
        return max(stride, STANDARD_STRIDE)
    return stride * 2 ** max(0, math.ceil(math.log2(_MIN_STANDARD_FPS / fps)))


def get_duration(features: Features, name: str, fps: float) -> float:
    """Return the seconds of video that the feature vectors of `name` cover."""
    if features.has_recorded_length(name):
        return features.n_frames(name) / fps
    stride = _get_span_stride(features, fps)
    n_frames = count_frames(features.n_rows(name), stride, features.span)
    return n_frames / (fps * stride / features.stride)


def infer_fps(features: Features, name: str, duration: float) -> float:
    """Return the frame rate at which the feature vectors of `name` cover `duration` seconds."""
    fps = features.n_rows(name) * features.stride / duration
    stride = _get_span_stride(features, fps)
    if features.has_recorded_length(name) or stride == features.stride:
        return features.n_frames(name) / duration
    n_frames = count_frames(features.n_rows(name), stride, features.span)
    return n_frames / duration * features.stride / stride


def _get_span_stride(features: Features, fps: float) -> int:
    """Return the stride in the frames that `span` counts: standard ones, if it is assumed."""
    is_assumed = features.provenance.is_span_assumed
    return standardize_stride(features.stride, fps) if is_assumed else features.stride
