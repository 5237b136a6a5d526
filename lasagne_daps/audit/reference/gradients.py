"""Gradients by central finite differences, and Adam on those gradients."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Weights = Mapping[str, np.ndarray]
Loss = Callable[[Weights], float]
STEP_SIZE = 1e-6


def compute_directional_derivative(
    loss: Loss, weights: Weights, name: str, direction: np.ndarray
) -> float:
    """Return the derivative of `loss` with respect to `weights[name]`, along `direction`."""
    plus, minus = (
        loss({**weights, name: weights[name] + step * direction})
        for step in (STEP_SIZE, -STEP_SIZE)
    )
    return (plus - minus) / (2 * STEP_SIZE)


def compute_gradient(loss: Loss, weights: Weights, name: str) -> np.ndarray:
    """Return the gradient of `loss` with respect to `weights[name]`."""
    shape = weights[name].shape
    axes = np.eye(weights[name].size).reshape(-1, *shape)
    return np.reshape([compute_directional_derivative(loss, weights, name, e) for e in axes], shape)


def run_adam(
    make_loss: Callable[[Weights], Loss],
    weights: Weights,
    names: Sequence[str],
    learning_rate: float,
    n_steps: int,
) -> Weights:
    """Return `weights` after `n_steps` of Adam on the parameters in `names`.

    `make_loss` takes the weights at the start of a step, and returns the loss of that step.
    """
    weights = dict(weights)
    m, v = dict.fromkeys(names, np.zeros(1)), dict.fromkeys(names, np.zeros(1))
    for t in range(1, n_steps + 1):
        loss = make_loss(weights)
        step_size = learning_rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        for name, g in {name: compute_gradient(loss, weights, name) for name in names}.items():
            m[name], v[name] = 0.9 * m[name] + 0.1 * g, 0.999 * v[name] + 0.001 * g**2
            weights[name] = weights[name] - step_size * m[name] / (v[name] ** 0.5 + 1e-8)
    return weights


def compute_gradient_error(
    loss: Callable[[], float], params: Sequence[Any], gradients: Sequence[np.ndarray]
) -> float:
    """Return the largest relative error of `gradients` against finite differences of `loss`.

    Each of `params`, a float64 shared variable, is tested along one random direction.
    """
    rng, max_error = np.random.default_rng(0), 0.0
    for param, gradient in zip(params, gradients, strict=True):
        value = param.get_value()
        direction = rng.standard_normal(value.shape)
        losses = []
        for sign in (1, -1):
            param.set_value(value + sign * STEP_SIZE * direction)
            losses.append(float(loss()))
        param.set_value(value)
        numeric, analytic = (losses[0] - losses[1]) / (2 * STEP_SIZE), (gradient * direction).sum()
        max_error = np.maximum(max_error, abs(numeric - analytic) / max(abs(numeric), 1e-3))
    return max_error
