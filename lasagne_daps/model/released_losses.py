"""The released code's deviations from Eq. 2."""

import numpy as np

from lasagne_daps.common.backend import T, Tensor

MIN_LOG_PROBABILITY = np.float32(np.log(1e-7))


def L_match_modulo(y: Tensor, s: Tensor, a: Tensor) -> Tensor:
    """Compute L_match with output j masked by label j mod K.

    Eq. 2 would mask outputs 2 k and 2 k + 1, which belong to anchor k, by label k.
    """
    return 0.5 * (T.concatenate([y, y], axis=1) * ((s - a) ** 2).flatten(2)).sum(axis=1)


def clip_log_probability(log_p: Tensor) -> Tensor:
    """Clip log probabilities from below at log(1e-7)."""
    return T.maximum(log_p, MIN_LOG_PROBABILITY)
