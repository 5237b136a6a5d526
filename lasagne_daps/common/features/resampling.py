"""Map frame numbers to feature rows, to resample features of any stride to a model's time step."""

from collections.abc import Iterator

import numpy as np

from lasagne_daps.common.features.reader import Features

_BLOCK_ROWS = 2048


def frames_to_rows(features: Features, frames: np.ndarray) -> np.ndarray:
    """Return the index of the nearest feature vector for clips that start at `frames`."""
    return (frames + _get_rounding_offset(features)) // features.stride


def get_last_frame(features: Features, video: str) -> int:
    """Return the last frame that `frames_to_rows` maps to an existing row of `video`."""
    return features.n_rows(video) * features.stride - _get_rounding_offset(features) - 1


def select_rows(features: Features, video: str, spacing: int) -> np.ndarray:
    """Return one row index per `spacing` frames, or all rows if the stride exceeds `spacing`."""
    frames = np.arange(0, get_last_frame(features, video) + 1, max(spacing, features.stride))
    return frames_to_rows(features, frames)


def read_row_blocks(features: Features, video: str, spacing: int) -> Iterator[np.ndarray]:
    """Yield the feature vectors of `select_rows` in blocks of shape (n, width)."""
    rows = select_rows(features, video, spacing)
    for start in range(0, max(1, len(rows)), _BLOCK_ROWS):
        yield features.read(video, rows[start : start + _BLOCK_ROWS])


def snap_frames(features: Features, frames: np.ndarray, spacing: int) -> np.ndarray:
    """Map start frames that select the same rows, in steps of `spacing`, to one canonical frame."""
    offset, grid_step = _get_rounding_offset(features), np.gcd(spacing, features.stride)
    return ((frames + offset) // grid_step - offset // grid_step) * grid_step


def _get_rounding_offset(features: Features) -> int:
    return min(features.stride, features.span) // 2
