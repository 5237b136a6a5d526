"""Decoding the location head's outputs to segments of a video, as first and last frames."""

from collections.abc import Sequence

import numpy as np

from lasagne_daps.common.segments import to_bounds
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import Settings


def decode_segments(
    location: np.ndarray, batch: Sequence[Windows], n_frames: Sequence[int], settings: Settings
) -> np.ndarray:
    """Decode (windows, 2 K) centers and lengths to (windows, K, 2) first and last frames.

    `n_frames` is the length of the video of each element of `batch`. A decoded segment may be
    empty, with last <= first.
    """
    starts = np.concatenate([group.starts for group in batch])
    sizes = [len(group.starts) for group in batch]
    window_lengths = np.array([settings.T * group.scale for group in batch], np.float32)
    T = np.repeat(window_lengths, sizes)[:, None, None]
    last = np.repeat(n_frames, sizes)[:, None, None] - 1
    center_length = location.reshape(len(starts), location.shape[1] // 2, 2)
    if settings.decoding == "clamped":
        bounds = np.rint(to_bounds(center_length) * T) + starts[:, None, None]
        return np.clip(bounds - [0, 1], 0, last).astype(np.int64)

    # The released code computes in float32, which affects the rounding.
    center, length = np.moveaxis(np.clip(center_length, 0, 1) * T, 2, 0)
    center = center + starts[:, None].astype(np.float32)
    first = np.ceil(center - length / 2)
    segments = np.stack([first, first + length - 1], axis=2).astype(np.int64)
    # The released code skips videos shorter than a window. Clamp their segments to exclude padding.
    return np.where(last + 1 < T, np.clip(segments, 0, last), segments)
