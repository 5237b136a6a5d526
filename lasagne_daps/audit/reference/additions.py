"""NumPy references for the layers that neither paper has, for one anchor or sequence."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit as sigma


def apply_anchor_head(
    h: np.ndarray, anchor: np.ndarray, weights: Mapping[str, np.ndarray]
) -> list[float]:
    """Return one anchor's center, length and logit, from a window's states `h` of shape (N, H)."""
    (center, length), N = anchor, len(h)
    start, end = center - length / 2, center + length / 2
    midpoints, edges = np.arange(N) + 0.5, np.clip(np.arange(N + 1), N * start, N * end)
    at_edges = [[np.interp(N * edge, midpoints, unit) for unit in h.T] for edge in (start, end)]
    pooled = [*at_edges, np.average(h, axis=0, weights=np.diff(edges))]
    hidden = sum(state @ W for state, W in zip(pooled, np.hsplit(weights["W"], 3), strict=True))
    hidden = hidden + [1, np.log(length) + 1.5, 2 * center - 1] @ weights["W_anchor"]
    start_offset, end_offset, logit = np.maximum(hidden, 0) @ weights["W_out"] + weights["b_out"]
    start, end = start + start_offset * length / 4, end + end_offset * length / 4
    return [(start + end) / 2, end - start, logit]


def encode_positions(n_steps: int) -> np.ndarray:
    """Return a linear ramp, a cosine and a sine over a sequence, with shape (n_steps, 3)."""
    t = (np.arange(n_steps) + 0.5) / n_steps
    return np.column_stack([2 * t - 1, np.cos(2 * np.pi * t), np.sin(2 * np.pi * t)])


def compute_match_score(embeddings: np.ndarray, v: np.ndarray, anchor: np.ndarray) -> float:
    """Return 10 times the cosine of the mean word embedding and the sum of `v` inside `anchor`."""
    t = (np.arange(len(v)) + 0.5) / len(v) - anchor[0]
    mask = sigma(40 * (t + anchor[1] / 2)) - sigma(40 * (t - anchor[1] / 2))
    text, video = embeddings.mean(axis=0), mask @ v
    return 10 * text @ video / np.sqrt((text @ text + 1e-8) * (video @ video + 1e-8))
