"""A seeded bootstrap over videos, for any score that is a function of sums over videos."""

from numbers import Integral

import numpy as np

from lasagne_daps.common.errors import InputError

MAX_RESAMPLES = 1_000_000


def validate_bootstrap(n_resamples: int, seed: int, min_resamples: int = 1) -> None:
    """Raise `InputError` if `n_resamples` (the option `draws`) or `seed` is out of range."""
    if not (isinstance(n_resamples, Integral) and min_resamples <= n_resamples <= MAX_RESAMPLES):
        raise InputError(
            f"draws is {n_resamples!r}; "
            f"give a whole number from {min_resamples} to {MAX_RESAMPLES:,}"
        )
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"the seed is {seed!r}; give a whole number from 0")


def resample_sums(values: np.ndarray, n_resamples: int = 1000, seed: int = 0) -> np.ndarray:
    """Return the (n_resamples, k) column sums of resamples of the (videos, k) array `values`.

    The resamples depend only on `seed` and the number of videos, so two systems can be paired.
    """
    validate_bootstrap(n_resamples, seed)
    rng, n = np.random.default_rng(seed), len(values)
    resamples = (np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(n_resamples))
    return np.array([video_counts @ values for video_counts in resamples])


def compute_confidence_interval(samples: np.ndarray) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of a score's bootstrap samples."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def summarize_paired_difference(
    a: float, b: float, a_samples: np.ndarray, b_samples: np.ndarray
) -> dict:
    """Compare two scores whose bootstrap samples come from the same resamples.

    Returns
    -------
    dict
        `a`, `b`, their `difference` b - a, its 95% `interval`, and the two-sided `p_value`,
        min(1, 2 (m + 1) / (n + 1)). Of the n resampled differences, m are on the less frequent
        side of zero.
    """
    differences = np.asarray(b_samples) - np.asarray(a_samples)
    tail_count = min(np.sum(differences <= 0), np.sum(differences >= 0))
    return {
        "a": float(a),
        "b": float(b),
        "difference": float(b - a),
        "interval": list(compute_confidence_interval(differences)),
        "p_value": min(1.0, float(2 * (tail_count + 1) / (len(differences) + 1))),
    }
