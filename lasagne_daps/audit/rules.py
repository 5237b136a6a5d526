"""Decision rules that turn confidence intervals into verdicts."""

from collections.abc import Iterable

from lasagne_daps.audit.figures import Estimate

HOLDS, FAILS, INCONCLUSIVE, NOT_TESTED = "holds", "fails", "inconclusive", "not tested"

# As fractions: the smallest gain that counts, and the margin of an equivalence test.
MIN_GAIN, MIN_METEOR_GAIN = 0.01, 0.002
EQUIVALENCE_MARGINS = {"METEOR": 0.005, "mIoU": 0.02}


def judge_gain(difference: Estimate, metric: str, sign: int = 1) -> str:
    """Judge whether `sign` times `difference` is positive.

    Return HOLDS if its interval is above 0, and FAILS if it is below the smallest gain that counts.
    """
    low, high = sorted(sign * bound for bound in difference["interval"])
    min_gain = MIN_METEOR_GAIN if metric == "METEOR" else MIN_GAIN
    return HOLDS if low > 0 else FAILS if high < min_gain else INCONCLUSIVE


def judge_equivalence(estimate: Estimate, target: float, margin: float) -> str:
    """Return HOLDS if the interval is inside `target` ± `margin`, and FAILS if it is outside."""
    low, high = (bound - target for bound in estimate["interval"])
    if -margin <= low and high <= margin:
        return HOLDS
    return FAILS if low > margin or high < -margin else INCONCLUSIVE


def judge_repeats(successes: Iterable[bool]) -> str:
    """Return HOLDS if every seed or repeat succeeded, and FAILS if none did."""
    values = set(successes)
    return HOLDS if values == {True} else FAILS if values == {False} else INCONCLUSIVE


def combine_verdicts(verdicts: Iterable[str]) -> str:
    """Return HOLDS if all `verdicts` hold, and FAILS if any fails."""
    values = set(verdicts)
    return FAILS if FAILS in values else HOLDS if values == {HOLDS} else INCONCLUSIVE
