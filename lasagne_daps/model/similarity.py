"""The inputs for `similarity_lags`: each step's cosine similarity with nearby feature vectors."""

import numpy as np


def get_neighbor_offsets(n_vectors: np.ndarray, lags: tuple[int, ...]) -> np.ndarray:
    """Return the (steps, 2 * lags) offsets of the vectors that each step is compared with.

    `n_vectors`, of shape (steps, 1), is the size of each step. Offsets count feature vectors from
    the step's first.
    """
    distances = n_vectors * np.array(lags, int)
    return np.hstack([-distances, n_vectors - 1 + distances])


def append_cosines(table: np.ndarray, vectors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Append 2 cos(table[i], vectors[positions[i, j]]) - 1 to row i of `table`, for each j."""
    if not positions.size:
        return table
    steps, neighbors = normalize_rows(table), normalize_rows(vectors)
    cosines = [np.einsum("ij,ij->i", steps, neighbors[column]) for column in positions.T]
    return np.column_stack([table, 2 * np.transpose(cosines) - 1])


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each non-zero row to an L2 norm of 1."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(norms > 0, norms, 1)[:, None]
