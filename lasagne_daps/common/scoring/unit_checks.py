"""Checking that predictions and annotations are on one time scale.

A low score is never evidence of a wrong unit, because weak systems have low scores too.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.segments import compute_tiou

# Frames per second, frames per feature vector, seconds per minute, percent and milliseconds.
_UNIT_FACTORS = np.array(
    [8, 10, 12, 15, 16, 20, 23.976, 24, 25, 29.97, 30, 32, 100 / 3, 40, 50, 60, 100, 1000]
)
_MIN_RATIO = 4
_MAX_VIDEOS, _MAX_SEGMENTS = 300, 20  # The size of the sample that is examined.
_HINT = (
    "check --fps, and state each file's unit in its column names or with --unit; "
    "if the times are correct, pass --no-check"
)


class VideoSegments(NamedTuple):
    """One video's (n, 2) predictions (best first), (m, 2) annotations and duration, in one unit."""

    predicted: np.ndarray
    annotated: np.ndarray
    duration: float | None


def check_time_scales(
    videos: Iterable[VideoSegments], predictions: object, annotations: object
) -> list[str]:
    """Raise `InputError` if the times are reversed or in different units, and return any note.

    `predictions` and `annotations` are the names of the two files, for the message.
    """
    sampled = [v for v in videos if len(v.predicted) and len(v.annotated)]
    sampled = sampled[:: len(sampled) // _MAX_VIDEOS + 1]
    for field, location in ("annotated", annotations), ("predicted", predictions):
        is_reversed = [np.less(*getattr(v, field).T[::-1]) for v in sampled]
        if 2 * sum(map(np.sum, is_reversed)) > sum(map(len, is_reversed)) + 2:
            raise InputError(
                f"{location}: most of its segments end before they start; put the start before the "
                "end, and name a column of lengths 'duration'; if the times are correct, pass "
                "--no-check"
            )
        overruns = [_measure_overrun(getattr(v, field), v.duration) for v in sampled if v.duration]
        if overruns and np.mean(np.greater(overruns, 0)) > 0.5:
            raise InputError(
                f"{location}: its times run to {max(overruns):.1f} times the length of the "
                f"videos, so their unit or frame rate is wrong; {_HINT}"
            )
    sampled = [v for v in sampled if min(v.predicted.max(), v.annotated.max()) > 0]
    ratio = float(np.median([v.predicted.max() / v.annotated.max() for v in sampled] or 1))
    if 1 / _MIN_RATIO < ratio < _MIN_RATIO:
        return []
    if factor := _find_unit_factor(sampled, _UNIT_FACTORS ** np.sign(ratio - 1)):
        raise InputError(
            f"{predictions}: its times are about {_format_ratio(factor)} those of {annotations}, "
            f"so the two are in different units; {_HINT}"
        )
    return [
        f"in the median video, the last predicted time is {_format_ratio(ratio)} the last "
        "annotated time; check the unit of each file"
    ]


def _format_ratio(ratio: float) -> str:
    return f"{ratio:.0f} times" if ratio > 1 else f"1/{1 / ratio:.0f} of"


def _measure_overrun(segments: np.ndarray, duration: float) -> float:
    """Return the last end divided by `duration`, or 0 if real data could overrun that much."""
    start, end = segments.max(axis=0) / duration
    return end if end > (1.75 if start > 1 else 8) else 0


def _find_unit_factor(videos: list[VideoSegments], factors: np.ndarray) -> float | None:
    """Return the one of `factors` whose removal aligns the top predictions with the annotations.

    Rescaling also helps predictions that ignore the video's content. The control for that is
    another video's predictions, which would improve just as much. A single video is its own
    control, and so is never rejected.
    """
    factors, hits = np.append(1, factors), np.zeros((2, len(factors) + 1), int)
    for video, other in zip(videos, videos[1:] + videos[:1], strict=True):
        swapped = other.predicted * video.predicted.max() / other.predicted.max()
        for row, predicted in zip(hits, (video.predicted, swapped), strict=True):
            top = predicted[: min(len(video.annotated) + 1, _MAX_SEGMENTS), None]
            tious = compute_tiou(
                top / factors[:, None, None, None], video.annotated[:_MAX_SEGMENTS]
            )
            # One match of a prediction to several similar annotations counts once.
            row += np.minimum(*((tious >= 0.7).any(axis=axis).sum(axis=1) for axis in (1, 2)))
    actual, control = hits
    margin = 2 + int(sum(min(len(video.annotated), _MAX_SEGMENTS) for video in videos) ** 0.5)
    is_aligned = actual.max() >= 2 * max(actual[0], control[actual.argmax()]) + margin
    return factors[actual.argmax()] if is_aligned else None
