"""Mean pooling of a sequence of vectors between fractional indices."""

import numpy as np


def pool_intervals(
    vectors: np.ndarray, cumulative_sums: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return the (n, m - 1, D) means of `vectors` between (n, m) `edges`.

    Vector i covers the interval from i to i + 1. An interval outside the sequence gives zeros.
    `cumulative_sums` is `vectors.cumsum(axis=0)`.
    """
    x = np.clip(edges, 0, len(vectors))
    index = np.minimum(x.astype(int), len(vectors) - 1)
    remainder = (index + 1 - x).astype(np.float32)[..., None]
    sums = cumulative_sums[index] - remainder * vectors[index]
    return np.diff(sums, axis=1) / np.maximum(np.diff(x), 0.01).astype(np.float32)[..., None]
