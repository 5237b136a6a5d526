"""Softmax regression on soft targets, by L-BFGS.

It minimizes the same loss as scikit-learn's `LogisticRegression`, which would need one copy of an
example for each of its classes, and cannot use several cores deterministically.
"""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from lasagne_daps.common.runtime.cpu.threads import limit_blas_threads, parallel_map, split_range

MAX_ITERATIONS = 60
# A block stays in the cache between its forward and backward pass. The sum over blocks has a fixed
# order, so the result does not depend on the number of cores.
_BLOCK_SIZE = 512
_ABSENT_LOGIT = -30


def fit_softmax(
    x: np.ndarray, targets: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the weighted mean cross-entropy plus `penalty` / 2 times the squared norm of W.

    Parameters
    ----------
    x : ndarray of float32, shape (n, D)
        The examples. They are centered in place, which speeds up convergence.
    targets : ndarray, shape (n, C)
        The weight of each example as a member of each class.
    penalty : float
        The L2 penalty. It does not apply to b.

    Returns
    -------
    W, b : ndarray of float32, shapes (D, C) and (C,)
        A class without examples gets a probability of nearly 0.
    """
    W = np.zeros((x.shape[1], targets.shape[1]), np.float32)
    present, mean = np.flatnonzero(targets.any(axis=0)), x.mean(axis=0)
    b = np.where(targets.any(axis=0), 0, _ABSENT_LOGIT).astype(np.float32)
    if len(present) > 1:
        x -= mean
        # As in logistic regression, the first of two classes has the logit 0.
        fitted = present[1:] if len(present) == 2 else present
        targets = (targets[:, present] / targets.sum()).astype(np.float32)
        with limit_blas_threads():
            result = minimize(
                partial(_compute_loss, x=x, targets=targets, penalty=penalty),
                np.zeros((x.shape[1] + 1) * len(fitted)),
                method="L-BFGS-B",
                jac=True,
                options={"maxiter": MAX_ITERATIONS, "maxls": 50, "gtol": 1e-5, "ftol": 1e-14},
            )
            parameters = result.x.reshape(-1, len(fitted))
            W[:, fitted], b[fitted] = parameters[:-1], parameters[-1] - mean @ parameters[:-1]
    return W, b


def _compute_loss(
    parameters: np.ndarray, x: np.ndarray, targets: np.ndarray, penalty: float
) -> tuple[float, np.ndarray]:
    """Return the loss and its gradient. `parameters` is W with b as its last row, flattened."""
    parameters = parameters.reshape(x.shape[1] + 1, -1)
    W, b = parameters[:-1].astype(np.float32), parameters[-1].astype(np.float32)
    starts, fitted = range(0, len(x), _BLOCK_SIZE), slice(-len(b), None)

    def compute_block(start: int) -> tuple[float, np.ndarray]:
        inputs, weights = x[start : start + _BLOCK_SIZE], targets[start : start + _BLOCK_SIZE]
        logits = np.zeros_like(weights)
        logits[:, fitted] = inputs @ W + b
        logits -= logits.max(axis=1, keepdims=True)
        exponentials = np.exp(logits)
        sums = exponentials.sum(axis=1, keepdims=True)
        loss = (weights * (np.log(sums) - logits)).sum(dtype=np.float64)
        errors = (exponentials * (weights.sum(axis=1, keepdims=True) / sums) - weights)[:, fitted]
        return loss, np.vstack([(errors.T @ inputs).T, errors.sum(axis=0)])

    loss, gradient = penalty / 2 * (parameters[:-1] ** 2).sum(), penalty * parameters
    gradient[-1] = 0
    parts = [starts[part] for part in split_range(len(starts))]
    for blocks in parallel_map(lambda part: list(map(compute_block, part)), parts):
        for block_loss, block_gradient in blocks:
            loss += block_loss
            gradient += block_gradient
    return loss, gradient.ravel()
