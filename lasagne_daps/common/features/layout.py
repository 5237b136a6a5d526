"""Detect arrays whose rows are not the time steps of their video: padded or transposed ones."""

from collections.abc import Sequence

import numpy as np

from lasagne_daps.common.features.reader import Features

_SAMPLED_VIDEOS, _MAX_SAMPLED_VALUES = 16, 1 << 20
_MIN_PADDING_FRACTION = 0.05
_MIN_TRANSPOSED_DIM, _MIN_CORRELATION_GAP = 8, 0.25


def describe_padding(features: Features, names: Sequence[str]) -> str | None:
    """Describe the padding, if over a third of the videos start or end with copies of vectors."""
    sample, findings = _sample_names(names), []
    for name in sample:
        rows = np.arange(features.n_rows(name))
        max_rows = _MAX_SAMPLED_VALUES // features.width
        tail = features.read(name, rows[-max_rows:], finite=False)
        head = tail if len(rows) <= max_rows else features.read(name, rows[:max_rows], finite=False)
        for side, vectors in ("last", tail), ("first", head[::-1]):
            if count := _count_padding(vectors):
                padding = "padding by repetition" if vectors[-1].any() else "zero padding"
                findings.append(f"the {side} {count} vectors of {name!r} look like {padding}")
                break
    return findings[0] if 3 * len(findings) > len(sample) else None


def is_transposed(features: Features, names: Sequence[str]) -> bool:
    """Return whether equally shaped arrays vary smoothly along their columns and not their rows.

    Consecutive time steps are correlated. Consecutive dimensions of an encoder's output are not.
    """
    row_counts = set(map(features.n_rows, names))
    if len(row_counts) != 1 or min(*row_counts, features.width) < _MIN_TRANSPOSED_DIM:
        return False
    variance = row_covariance = column_covariance = 0.0
    for name in _sample_names(names):
        rows = np.arange(min(features.n_rows(name), _MAX_SAMPLED_VALUES // features.width))
        values = features.read(name, rows, finite=False).astype(np.float64)
        if np.isfinite(values).all():
            values -= values.mean(axis=0)
            values -= values.mean(axis=1, keepdims=True)
            variance += np.mean(values**2)
            row_covariance += float(np.mean(values[1:] * values[:-1]))
            column_covariance += float(np.mean(values[:, 1:] * values[:, :-1]))
    return column_covariance - max(row_covariance, 0) > _MIN_CORRELATION_GAP * variance > 0


def _sample_names(names: Sequence[str]) -> list[str]:
    return sorted(names)[:: -(-len(names) // _SAMPLED_VIDEOS) or 1]


def _count_padding(vectors: np.ndarray) -> int:
    """Return the number of final vectors that repeat earlier ones, if that is unusually large."""
    first_indices: dict[bytes, int] = {}
    for index, vector in enumerate(vectors):
        first_indices.setdefault(vector.tobytes(), index)
    content_count = max(first_indices.values()) + 1
    count = len(vectors) - content_count
    # Upsampling and static scenes also repeat vectors, but throughout the video.
    min_count = max(2 * content_count / len(first_indices), _MIN_PADDING_FRACTION * len(vectors))
    return count if len(first_indices) > 2 and count > min_count else 0
