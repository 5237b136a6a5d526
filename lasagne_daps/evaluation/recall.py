"""Eq. 3: average recall.

An annotation is recalled if any kept proposal has tIoU >= the threshold; matching is not one to
one. Each video keeps its top proposals, so recall depends only on the rank of the first proposal
that reaches the threshold.
"""

import numpy as np

from lasagne_daps.common.segments import compute_tiou

EQ3_TIOUS = np.linspace(0.5, 1, 11)  # Do not round these: that changes AR by 3e-4.
CURVE_TIOUS = np.arange(0.05, 1.05, 0.05)
NOT_RECALLED = np.iinfo(np.int64).max
# Up to this many (annotation, proposal) pairs, the full tIoU matrix is faster than a search.
_MAX_DENSE_PAIRS = 8192


def average_recall(rank: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Compute Eq. 3, AR = 1/11 * sum over i in {0.5, 0.55, ..., 1} of Recall@tIoU_i.

    Parameters
    ----------
    rank : ndarray, shape (M, 11)
        The result of `find_first_hits` for M annotations.
    kept : ndarray, shape (P,) or (M, P)
        The number of top proposals that the annotations' videos keep at each of P points.

    Returns
    -------
    ndarray, shape (M, P)
        The AR of each annotation. The AR of a data set is the mean over its annotations.
    """
    recall_at_tIoU = rank.T[:, :, None] < kept
    return recall_at_tIoU.sum(axis=0) / len(recall_at_tIoU)


def compute_match_tiou(a: np.ndarray, b: np.ndarray, *, inclusive: bool = False) -> np.ndarray:
    """Return `compute_tiou`, or 1 for equal segments, even if they have no positive length."""
    is_equal = (a[..., 0] == b[..., 0]) & (a[..., 1] == b[..., 1])
    return np.maximum(compute_tiou(a, b, inclusive=inclusive), is_equal)


def find_first_hits(
    ranked: np.ndarray, annotations: np.ndarray, thresholds: np.ndarray, *, inclusive: bool
) -> np.ndarray:
    """Find the rank of the first proposal that recalls each annotation at each tIoU threshold.

    Parameters
    ----------
    ranked : ndarray, shape (n, 2)
        One video's proposals, by descending score.
    annotations : ndarray, shape (M, 2)
    thresholds : ndarray, shape (T,)
        All must be above 0.
    inclusive : bool
        Whether segments are (first, last) frames.

    Returns
    -------
    ndarray of int64, shape (M, T)
        The rank, counted from 0, or `NOT_RECALLED`.
    """
    if len(ranked) * len(annotations) <= _MAX_DENSE_PAIRS:
        tious = compute_match_tiou(ranked, annotations[:, None], inclusive=inclusive)
        return _select_first_ranks(np.arange(len(ranked)), tious, thresholds)
    by_start = np.argsort(ranked[:, 0])
    starts, ends = ranked[by_start, 0], ranked[by_start, 1]
    # A proposal that starts more than `max_union` before an annotation reaches no threshold.
    max_union = (abs(annotations[:, 1] - annotations[:, 0]) + 1) / thresholds.min()
    lows = starts.searchsorted(annotations[:, 0] - max_union)
    highs = starts.searchsorted(annotations.max(axis=1) + 1, side="right")
    min_ends = annotations.min(axis=1) - 1
    ranks = np.empty((len(annotations), len(thresholds)), np.int64)
    for i, annotation in enumerate(annotations):
        nearby = slice(lows[i], highs[i])
        candidates = np.sort(by_start[nearby].compress(ends[nearby] >= min_ends[i]))
        tious = compute_match_tiou(ranked.take(candidates, 0), annotation, inclusive=inclusive)
        ranks[i] = _select_first_ranks(candidates, tious[None], thresholds)
    return ranks


def _select_first_ranks(ranks: np.ndarray, tious: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the first of the (n,) ascending `ranks` whose (M, n) `tious` reach each threshold."""
    indices = np.empty((len(tious), len(thresholds)), np.int64)
    for i, running_max in enumerate(np.maximum.accumulate(tious, axis=1)):
        indices[i] = running_max.searchsorted(thresholds)
    return np.concatenate([ranks, [NOT_RECALLED]])[indices]
