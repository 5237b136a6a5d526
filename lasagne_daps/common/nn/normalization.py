"""Standardization of a network's input, so that the features' offset and scale do not matter."""

from typing import Any

import numpy as np

from lasagne_daps.common.backend import Tensor, lasagne

# The root mean square norm of the feature vectors for which DAPs' learning rates were chosen.
TARGET_NORM = 2.0


class StandardizeLayer(lasagne.layers.Layer):
    """Computes (x - mean) * scale, or (x - mean) / scale.

    `mean` and `scale` are not trainable. The layer is the identity until they are set.

    Parameters
    ----------
    incoming : Layer or tuple
        The input layer or its shape, (steps, feature_dim). The output has the same shape.
    name : str
        The layer's name, which prefixes the names of its parameters.
    divide : bool, default False
        Whether `scale` is a divisor, as in WS-DEC's checkpoints, or a factor, as in DAPs'.
        Converting one into the other would change the rounding of a stored model's results.
    """

    def __init__(self, incoming: Any, name: str, divide: bool = False) -> None:
        super().__init__(incoming, name)
        self.divide = divide
        shape, tags = self.input_shape[1:], {"trainable": False, "regularizable": False}
        self.mean = self.add_param(lasagne.init.Constant(0), shape, "mean", **tags)
        self.scale = self.add_param(lasagne.init.Constant(1), shape, "scale", **tags)

    def set_moments(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        """Standardize each feature by its training `mean` and standard `deviation`.

        Deviations are raised to 5% of their root mean square, so that a nearly constant feature
        is not amplified.
        """
        min_deviation = 0.05 * np.sqrt(np.mean(deviation**2)) or 1
        deviation = np.maximum(deviation, min_deviation)
        self.mean.set_value(lasagne.utils.floatX(mean))
        self.scale.set_value(lasagne.utils.floatX(deviation if self.divide else 1 / deviation))

    def get_output_for(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Return the standardized `x`."""
        centered = x - self.mean
        return centered / self.scale if self.divide else centered * self.scale


def estimate_standardization(steps: np.ndarray, feature_dim: int) -> dict[str, np.ndarray]:
    """Return the weights of a `StandardizeLayer` named "input", from a sample of its `steps`.

    The first `feature_dim` columns are centered and share one factor, which brings their norm to
    `TARGET_NORM` and preserves their relative variances. The other columns are unchanged.
    """
    features = steps[:, :feature_dim].astype(np.float64)
    if features.any():
        features = features[features.any(axis=1)]  # All-zero steps are short videos' padding.
    mean, scale = np.zeros(steps.shape[1]), np.ones(steps.shape[1])
    mean[:feature_dim] = features.mean(axis=0)
    scale[:feature_dim] = TARGET_NORM / (np.sqrt(features.var(axis=0).sum()) or TARGET_NORM)
    return {"input.mean": mean, "input.scale": scale}
