"""A model's time base, and the conversion of features at any stride and frame rate to it."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.features.reader import Features
from lasagne_daps.common.features.store import ArrayInfo
from lasagne_daps.common.features.time_axis import (
    STANDARD_STRIDE,
    get_time_axis,
    standardize_stride,
)

# Each video's frame rate, or None if it is unknown.
FrameRates = Mapping[str, float | None]

# A frame rate within this factor of the training videos' needs no resampling.
_FPS_TOLERANCE = 1.1
# WS-DEC checkpoints without a time base have only the median rate. This range covers 24 to 30 fps.
_MEDIAN_FPS_TOLERANCE = 1.2
# Features whose period exceeds the model's by more than this factor are too sparse.
_MAX_PERIOD_RATIO = 1.5


@dataclass(frozen=True)
class TimeBase:
    """The frames in which a model counts time. A checkpoint stores these fields as "time_base".

    Attributes
    ----------
    stride : int or None
        The model frames between its training feature vectors.
    fps, min_fps, max_fps : float or None
        The median and the range, over the training videos, of the model frames per second.
    source_stride, source_fps : int or None, float or None
        The stride and median frame rate of the training features, before their conversion.
    row_count : int or None
        The number of feature vectors in every video, if the training features had a fixed length.
    """

    stride: int | None = None
    fps: float | None = None
    min_fps: float | None = None
    max_fps: float | None = None
    source_stride: int | None = None
    source_fps: float | None = None
    row_count: int | None = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "TimeBase":
        """Read a checkpoint's time base or, if it has none, derive it from the other fields."""
        if metadata.get("time_base"):
            return cls(**metadata["time_base"])
        stride, fps = metadata.get("stride"), metadata.get("rate") or metadata.get("fps")
        if not fps:
            return cls(stride, source_stride=stride)
        tolerance = 1 if metadata.get("rate") else _MEDIAN_FPS_TOLERANCE
        return cls(stride, fps, fps / tolerance, fps * tolerance, stride, fps)

    @classmethod
    def from_training_features(
        cls, features: Features, rates: FrameRates, *, standardize: bool, fixed_length: bool
    ) -> "TimeBase":
        """Return a time base that keeps every feature vector of the videos in `rates`."""
        stride = features.stride
        if not (known := [fps for fps in rates.values() if fps]):
            return cls(stride, source_stride=stride)
        fps = statistics.median_low(known)
        model_stride = standardize_stride(stride, fps) if standardize else stride
        median_fps, min_fps, max_fps = (
            value * model_stride / stride for value in (fps, min(known), max(known))
        )
        row_count = features.n_rows(next(iter(rates))) if fixed_length else None
        return cls(model_stride, median_fps, min_fps, max_fps, stride, fps, row_count)

    def accepts_fps(self, fps: float, margin: float = 0) -> bool:
        """Return whether `fps` is in the training range, which `margin` widens by a fraction."""
        factor = _FPS_TOLERANCE + margin
        return (self.min_fps or 0) / factor <= fps <= (self.max_fps or math.inf) * factor


def get_extraction_stride(
    metadata: Mapping[str, Any], stride: int, fps: float | None = None
) -> int:
    """Convert `stride` from a model's frames to those of a video at `fps`, or at its "rate"."""
    base, fps = TimeBase.from_metadata(metadata), metadata.get("rate") or fps
    if not (fps and base.fps) or base.row_count:
        return stride
    if base.stride == base.source_stride and base.fps == base.source_fps and base.accepts_fps(fps):
        return stride
    return max(1, round(stride * fps / base.fps))


def adapt_to_model(
    features: Features,
    metadata: Mapping[str, Any],
    rates: FrameRates,
    spacing: int = STANDARD_STRIDE,
    max_durations: Mapping[str, float] | None = None,
) -> Features:
    """Convert features to a model's time base, and check that they are dense enough for it.

    Parameters
    ----------
    features : Features
        They are returned unchanged if their `time_base` shows that they are already converted.
    metadata : mapping
        The checkpoint's metadata.
    rates, spacing, max_durations
        As for `convert_features`.
    """
    if features.time_base or not rates:
        return features
    base = TimeBase.from_metadata(metadata)
    converted = convert_features(features, base, rates, spacing, max_durations)
    is_extracted = bool(features.provenance.encoder and metadata.get("encoder"))
    if base.row_count or not (base.stride or is_extracted):
        return converted
    # The model frames between the given feature vectors, and between those that the model needs.
    scale = statistics.median(map(converted.get_frame_scale, rates))
    actual, expected = features.stride * scale, max(base.stride or 0, spacing)
    if actual > _MAX_PERIOD_RATIO * expected:
        features.validate_for_model(metadata, list(rates))  # That error is the more important.
        fps = next(iter(rates.values()))
        stride = max(1, round(expected / scale))
        hint = f"with `daps extract --stride {stride}`" if is_extracted else f"at stride {stride}"
        message = (
            f"{features.path}: {format_stride(features.stride, fps)} is too sparse for the model, "
            f"which reads {format_stride(expected, base.fps)}; extract the features {hint}"
        )
        if is_extracted and base.stride:
            raise InputError(message)
        logger.warning("%s. Until then, vectors are repeated and boundaries are coarse", message)
    return converted


def format_stride(stride: int, fps: float | None) -> str:
    """Format a stride and, if it is known, the frame rate."""
    return f"stride {stride} at {fps:.4g} fps" if fps else f"stride {stride}"


def convert_features(
    features: Features,
    base: TimeBase,
    rates: FrameRates,
    spacing: int = 1,
    max_durations: Mapping[str, float] | None = None,
) -> Features:
    """Return a view of `features` in the frames of `base`, or `features` if they are in them.

    Parameters
    ----------
    features : Features
        The source, which the view reads on demand.
    base : TimeBase
        The target.
    rates : mapping of str to float or None
        The videos to convert, and their frame rates. An unknown rate is taken to be that of the
        training features.
    spacing : int
        The model frames between the feature vectors that the model reads.
    max_durations : mapping of str to float, optional
        Feature vectors past these seconds are left out.
    """
    stride = _choose_stride(features, base, rates, spacing)
    conversions = {
        name: _plan_conversion(features, name, fps, base, stride, (max_durations or {}).get(name))
        for name, fps in rates.items()
    }
    if stride == features.stride and all(
        (conversion.scale, conversion.row_count) == (1, features.n_rows(name))
        and features.fps(name) in (None, conversion.fps)
        for name, conversion in conversions.items()
    ):
        return features
    view = Features(features.path, partial(_ConvertedStore, features, conversions), stride)
    view.frame_scales = {name: conversion.scale for name, conversion in conversions.items()}
    view.same_encoder = features.same_encoder
    return view


class _Conversion(NamedTuple):
    """Row i of a converted video is source row floor(i * step + offset).

    `scale` is the model frames per source frame. `fps` and `n_frames` count model frames.
    """

    row_count: int
    step: float = 1
    offset: float = 0
    scale: float = 1
    fps: float | None = None
    n_frames: int | None = None


def _choose_stride(features: Features, base: TimeBase, rates: FrameRates, spacing: int) -> int:
    known = [fps for fps in rates.values() if fps]
    if not base.fps or (base.row_count and not known):
        return base.stride if base.row_count and base.stride else features.stride
    if not base.stride:
        return features.stride if all(map(base.accepts_fps, known)) else spacing
    # A model that skips some of its training vectors needs only those that it reads.
    frames = features.stride * base.fps / statistics.median(known or [base.source_fps or base.fps])
    matches_spacing = 1 / _FPS_TOLERANCE <= frames / spacing <= _FPS_TOLERANCE
    return max(spacing, base.stride) if matches_spacing and not base.row_count else base.stride


def _choose_fps(base: TimeBase, fps: float, row_count: int) -> float:
    """Return the model frames per second of a video that has `fps` if it is not resampled."""
    if not base.fps or not row_count:
        return fps
    if base.row_count:
        return fps * base.row_count / row_count
    # A power of two keeps the selected rows evenly spaced. An inferred rate can be 2 rows off.
    candidates = fps, fps * 2 ** round(math.log2(base.fps / fps))
    return next((rate for rate in candidates if base.accepts_fps(rate, 2 / row_count)), base.fps)


def _plan_conversion(
    features: Features,
    name: str,
    fps: float | None,
    base: TimeBase,
    stride: int,
    max_duration: float | None,
) -> _Conversion:
    row_count = features.n_rows(name)
    if fps:
        source_fps, model_fps = fps, _choose_fps(base, fps * stride / features.stride, row_count)
    elif base.fps and base.source_fps and not base.row_count:
        source_fps = base.fps if features.stride == base.stride else base.source_fps
        model_fps = base.fps
    else:
        source_fps, model_fps = features.stride, stride
    source = get_time_axis(features, source_fps)
    step = round(stride / model_fps / source.period, 9)
    if step == 1 or features.provenance.is_span_assumed:
        offset = min(step, 1) / 2
    else:  # Select the source vector that is nearest in time.
        offset = 0.5 + (source.start * source_fps / model_fps - source.start) / source.period
    has_length = features.has_recorded_length(name)
    duration = features.n_frames(name) / source_fps if has_length else row_count * source.period
    if max_duration and max_duration < duration - source.period:
        duration, row_count = max_duration, max(1, round(max_duration / source.period))
    return _Conversion(
        math.ceil(round(row_count / step, 4)),
        step,
        offset,
        round(model_fps / source_fps, 9),
        model_fps if fps else None,
        round(duration * model_fps) if has_length or step != 1 else None,
    )


class _ConvertedStore:
    """A `Store` that selects the rows of other features."""

    def __init__(self, source: Features, conversions: Mapping[str, _Conversion]) -> None:
        self.source, self.conversions, self.names = source, conversions, source.names
        pca = {f"pca_{key}": value for key, value in source.pca.items()}
        self.metadata: dict[str, Any] = asdict(source.provenance) | pca

    def describe_array(self, name: str) -> ArrayInfo:
        conversion = self._get_conversion(name)
        shape, dtype = (conversion.row_count, self.source.width), np.dtype("f4")
        return ArrayInfo(shape, dtype, None, fps=conversion.fps, n_frames=conversion.n_frames)

    def read_rows(self, name: str, info: ArrayInfo, rows: np.ndarray) -> np.ndarray:
        conversion = self._get_conversion(name)
        source_rows = np.floor(rows * conversion.step + conversion.offset)
        source_rows = source_rows.clip(0, self.source.n_rows(name) - 1)
        return self.source.read(name, source_rows, finite=False)

    def close(self) -> None:
        self.source.close()

    def _get_conversion(self, name: str) -> _Conversion:
        return self.conversions.get(name) or _Conversion(self.source.n_rows(name))
