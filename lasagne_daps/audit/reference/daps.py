"""NumPy reference for the DAPs supplement, for one window at a time."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
from scipy.special import expit as sigma


def run_lstm(
    x: np.ndarray, W_x: np.ndarray, W_h: np.ndarray, b: np.ndarray, w_c: np.ndarray
) -> np.ndarray:
    """Apply Eq. 1 to a sequence `x` of shape (steps, features), from a zero state."""
    W_xi, W_xf, W_xc, W_xo = np.hsplit(W_x, 4)
    W_hi, W_hf, W_hc, W_ho = np.hsplit(W_h, 4)
    (b_i, b_f, b_c, b_o), (w_ci, w_cf, w_co) = b, w_c
    h = c = np.zeros(len(W_h))
    outputs = []
    for x_t in x:
        i = sigma(x_t @ W_xi + h @ W_hi + w_ci * c + b_i)
        f = sigma(x_t @ W_xf + h @ W_hf + w_cf * c + b_f)
        c = f * c + i * np.tanh(x_t @ W_xc + h @ W_hc + b_c)
        o = sigma(x_t @ W_xo + h @ W_ho + w_co * c + b_o)
        h = o * np.tanh(c)
        outputs.append(h)
    return np.array(outputs)


def f(theta: Mapping[str, np.ndarray], v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (S, C) = f(v; theta): K segments as (center, length), and their confidences."""
    x = (v - theta["input.mean"]) * theta["input.scale"]
    h = run_lstm(x, *(theta[f"lstm0.{name}"] for name in ("W_x", "W_h", "b", "w_c")))[-1]
    S = (h @ theta["location.W"] + theta["location.b"]).reshape(-1, 2)
    return S, sigma(h @ theta["confidence.W"] + theta["confidence.b"])


def L_match(x: np.ndarray, s: np.ndarray, a: np.ndarray) -> float:
    """Return L_match for an assignment `x` (K, M) of segments `s` (K, 2) to actions `a` (M, 2)."""
    return 0.5 * (x * ((s[:, None] - a[None]) ** 2).sum(axis=2)).sum()


def L_conf(x: np.ndarray, c: np.ndarray) -> float:
    """Return L_conf. The minus sign applies to both sums, as in a cross-entropy."""
    return -((x * np.log(c)[:, None]).sum() + ((1 - x.sum(axis=1)) * np.log(1 - c)).sum())


def compute_loss(x: np.ndarray, s: np.ndarray, c: np.ndarray, a: np.ndarray, alpha: float) -> float:
    """Return Eq. 2 for the assignment `x`."""
    return alpha * L_match(x, s, a) + L_conf(x, c)


def find_best_assignment(s: np.ndarray, c: np.ndarray, a: np.ndarray, alpha: float) -> np.ndarray:
    """Return the assignment x that minimizes Eq. 2, by exhaustive search."""
    assignments = (np.eye(len(s))[:, list(rows)] for rows in permutations(range(len(s)), len(a)))
    return min(assignments, key=lambda x: compute_loss(x, s, c, a, alpha))


def compute_min_loss(s: np.ndarray, c: np.ndarray, a: np.ndarray, alpha: float) -> float:
    """Return the minimum of Eq. 2 over all assignments x."""
    return compute_loss(find_best_assignment(s, c, a, alpha), s, c, a, alpha)


def select_annotations(actions: np.ndarray, start: int, T: int) -> np.ndarray:
    """Return A(v): the (start, end) `actions` inside a window, as (center, length) over `T`."""
    inside = [(a, b) for a, b in actions - start if a >= 0 and b <= T]
    return np.array([((a + b) / 2, b - a) for a, b in inside]).reshape(-1, 2) / T


def label_anchors(anchors: np.ndarray, actions: np.ndarray, start: int, T: int) -> np.ndarray:
    """Return the labels Y of section 2.2. The anchors' bounds must be whole frames."""
    bounds = start + T * (anchors[:, :1] + anchors[:, 1:] * [-0.5, 0.5])
    frames = np.rint(bounds).astype(int) - [0, 1]
    return np.array(
        [any(compute_frame_tiou(l_i, a) >= 0.5 for a in actions - [0, 1]) for l_i in frames]
    )


def decode_segments(S: np.ndarray, start: int, T: int, n_frames: int) -> np.ndarray:
    """Convert a window's predictions `S` to (first, last) frames of the video."""
    bounds = [(round(T * (c - length / 2)), round(T * (c + length / 2)) - 1) for c, length in S]
    return np.clip(start + np.array(bounds), 0, n_frames - 1)


def compute_frame_tiou(a: np.ndarray, b: np.ndarray) -> float:
    """Return the tIoU of two (first, last) segments, by counting their frames."""
    frames_a, frames_b = set(range(a[0], a[1] + 1)), set(range(b[0], b[1] + 1))
    return len(frames_a & frames_b) / len(frames_a | frames_b)


def apply_nms(segments: np.ndarray, scores: np.ndarray, threshold: float) -> list[int]:
    """Return the indices that greedy non-maximum suppression keeps, comparing every pair."""
    kept: list[int] = []
    for i in np.argsort(-scores):
        if all(compute_frame_tiou(segments[i], segments[j]) <= threshold for j in kept):
            kept.append(i)
    return kept


def compute_average_recall(proposals: np.ndarray, actions: np.ndarray) -> float:
    """Return Eq. 3 for one video."""
    best = np.array([max(compute_frame_tiou(p, action) for p in proposals) for action in actions])
    return sum((best >= tiou).mean() for tiou in np.linspace(0.5, 1, 11)) / 11
