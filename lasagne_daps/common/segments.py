"""Arithmetic on temporal segments, which are arrays whose last axis is (start, end)."""

import numpy as np


def compute_tiou(a: np.ndarray, b: np.ndarray, *, inclusive: bool = False) -> np.ndarray:
    """Return the temporal intersection over union of `a` and `b`, with broadcasting; 0/0 is 0.

    With `inclusive`, a segment is (first frame, last frame), and its length is last - first + 1.
    """
    extra = 1.0 if inclusive else 0.0
    intersection = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0]) + extra
    intersection = np.maximum(intersection, 0)
    union = (a[..., 1] - a[..., 0] + extra) + (b[..., 1] - b[..., 0] + extra) - intersection
    return intersection / np.where(union > 0, union, np.inf)


def to_bounds(center_length: np.ndarray) -> np.ndarray:
    """Convert (center, length) to (start, end)."""
    center, half_length = center_length[..., 0], center_length[..., 1] / 2
    return np.stack([center - half_length, center + half_length], axis=-1)


def to_center_length(bounds: np.ndarray) -> np.ndarray:
    """Convert (start, end) to (center, length)."""
    start, end = bounds[..., 0], bounds[..., 1]
    return np.stack([(start + end) / 2, end - start], axis=-1)
