"""The actions that overlap each training window, and the labels Y of section 2.2."""

from collections.abc import Mapping, Sequence

import numpy as np

from lasagne_daps.common.segments import compute_tiou, to_bounds, to_center_length
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import Settings


def find_overlapping_actions(
    batch: Sequence[Windows], actions: Mapping[str, np.ndarray], settings: Settings
) -> np.ndarray:
    """Return the actions that overlap each window, as (windows, M, 2) starts and ends.

    Times are fractions of the window. Windows with fewer than M actions are padded with (0, 0).
    """
    window_indices, segments, n_windows = [], [], 0
    for video, starts, scale in batch:
        nearby, T = actions[video], settings.T * scale
        nearby = nearby[(nearby[:, 1] > starts.min()) & (nearby[:, 0] < starts.max() + T)]
        window, action = np.nonzero(
            (nearby[:, 1] > starts[:, None]) & (nearby[:, 0] < starts[:, None] + T)
        )
        window_indices.append(window + n_windows)
        segments.append((nearby[action] - starts[window, None]) / T)
        n_windows += len(starts)
    window = np.concatenate(window_indices)
    rank = np.arange(len(window)) - np.searchsorted(window, window)
    padded = np.zeros((n_windows, rank.max(initial=0) + 1, 2))
    padded[window, rank] = np.concatenate(segments)
    return padded


def match_anchors(
    anchors: np.ndarray, actions: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (windows, K) labels y, and each anchor's (windows, K, 2) location target."""
    overlaps = compute_tiou(to_bounds(anchors)[None, :, None], actions[:, None])
    matches = np.greater if settings.anchor_match == "strict" else np.greater_equal
    labels = matches(overlaps.max(axis=2), settings.match_tiou).astype(np.float32)
    if settings.location_target == "anchor":
        return labels, np.broadcast_to(anchors, (*labels.shape, 2))
    best_actions = np.take_along_axis(actions, overlaps.argmax(axis=2)[:, :, None], axis=1)
    return labels, to_center_length(best_actions)


def compute_class_weights(n_positive: float, n_total: float) -> tuple[float, float]:
    """Return the weights of labels 0 and 1: the minority count divided by each label's count."""
    counts = np.maximum([n_total - n_positive, n_positive], 1)
    return tuple((counts.min() / counts).tolist())
