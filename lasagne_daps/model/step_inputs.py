"""The network's input: the steps that a batch of windows reads from the features."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import frames_to_rows, get_last_frame, snap_frames
from lasagne_daps.model import similarity
from lasagne_daps.model.windows import Windows, compute_step_layout
from lasagne_daps.recipes import Settings


class Steps(NamedTuple):
    """Distinct LSTM steps.

    Step i averages `n_vectors[i]` feature vectors of `videos[video_index[i]]`, starting at
    `first_frame[i]`.
    """

    videos: list[str]
    video_index: np.ndarray
    first_frame: np.ndarray
    n_vectors: np.ndarray


def gather_inputs(
    features: Features, batch: Sequence[Windows], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of the batch's distinct steps, and the (windows, N) indices into it."""
    steps, index = find_distinct_steps(features, batch, settings)
    return build_step_table(features, steps, settings), index


def find_distinct_steps(
    features: Features, batch: Sequence[Windows], settings: Settings
) -> tuple[Steps, np.ndarray]:
    """Return the distinct steps of overlapping windows, and the (windows, N) indices into them."""
    names = np.array([group.video for group in batch], object)
    videos, video_index = np.unique(names, return_inverse=True)
    scales, scale_index = np.unique([group.scale for group in batch], return_inverse=True)
    group_sizes = [len(group.starts) for group in batch]
    video_index, scale_index = np.repeat([video_index, scale_index], group_sizes, axis=1)
    starts = np.concatenate([group.starts for group in batch])
    starts = snap_frames(features, starts, settings.spacing)

    # Each scale has two layouts. The second is for a window that lacks its last feature vector.
    layouts = [
        compute_step_layout(settings, scale, features.span, n_missing)
        for scale in scales
        for n_missing in (0, 1)
    ]
    offsets, counts, last_offsets = map(np.array, zip(*layouts, strict=True))
    last_frames = np.array([get_last_frame(features, video) for video in videos])
    overrun = starts + last_offsets[2 * scale_index] - last_frames[video_index]
    layout_index = 2 * scale_index + ((overrun > 0) & (overrun <= settings.spacing))

    first_frames = starts[:, None] + offsets[layout_index]
    shape = (len(videos), first_frames.max() + 1, counts.max() + 1)
    keys = np.ravel_multi_index((video_index[:, None], first_frames, counts[layout_index]), shape)
    keys, index = np.unique(keys, return_inverse=True)
    return Steps(list(videos), *np.unravel_index(keys, shape)), index.reshape(first_frames.shape)


def build_step_table(features: Features, steps: Steps, settings: Settings) -> np.ndarray:
    """Compute the LSTM input x_t of each step, as (steps, input dimension)."""
    slots, counts = np.arange(steps.n_vectors.max()), steps.n_vectors[:, None]
    step_offsets = np.where(slots < counts, slots, np.nan)
    neighbor_offsets = similarity.get_neighbor_offsets(counts, settings.similarity_lags)
    offsets = np.hstack([step_offsets, neighbor_offsets])
    frames = steps.first_frame[:, None] + settings.spacing * offsets
    vectors, positions = _read_vectors(features, steps, frames)

    # At the smallest scale, the steps are usually the vectors themselves, and need no copy.
    is_identity = np.array_equal(positions, np.arange(len(vectors) - 1)[:, None])
    table = vectors[:-1] if is_identity else vectors.take(positions[:, 0], axis=0)
    for column in positions.T[1 : len(slots)]:
        table += vectors[column]
    if settings.step_input == "pooled":
        table = similarity.normalize_rows(table)
    elif len(slots) > 1:
        table /= counts.astype(np.float32)
    return similarity.append_cosines(table, vectors, positions[:, len(slots) :])


def _read_vectors(
    features: Features, steps: Steps, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Read each feature vector that `frames` refer to once, and return each frame's index in them.

    A frame that is NaN or outside its video refers to a final vector of zeros.
    """
    videos, video_index = steps.videos, steps.video_index
    last_frames = np.array([get_last_frame(features, video) for video in videos])
    valid = (frames >= 0) & (frames <= last_frames[video_index, None])
    max_rows = max(map(features.n_rows, videos))
    keys = video_index[np.nonzero(valid)[0]] * max_rows
    keys += frames_to_rows(features, frames[valid].astype(int))
    keys, inverse = np.unique(keys, return_inverse=True)
    boundaries = np.searchsorted(keys, max_rows * np.arange(len(videos) + 1)).tolist()
    row_indices = keys % max_rows
    vectors = np.empty((len(keys) + 1, features.width), np.float32)
    vectors[-1] = 0
    for video, (start, end) in zip(videos, pairwise(boundaries), strict=True):
        features.read_into(vectors[start:end], video, row_indices[start:end])
    positions = np.full(frames.shape, len(keys))
    positions[valid] = inverse
    return vectors, positions
