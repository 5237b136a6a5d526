"""The authors' training budgets, and the test of whether a run has converged."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

PRETRAINING, TRAINING = "pretraining", "training"
# The optimizer steps of the authors' scripts, by phase.
AUTHORS_STEPS = {"daps": {TRAINING: 4_700}, "wsdec": {PRETRAINING: 27_800, TRAINING: 14_580}}
# Runs consist of whole epochs, so budgets that differ by up to this fraction count as equal.
STEP_TOLERANCE = 0.05
MIN_MEASUREMENTS, MAX_FINAL_IMPROVEMENT = 4, 0.02
CONVERGENCE_RULE = (
    f"A run has converged if each of its learning curves has at least {MIN_MEASUREMENTS} "
    "measurements, and their last quarter improves on the best earlier one by less than "
    f"{MAX_FINAL_IMPROVEMENT:.0%} of the curve's largest value. The curves are measured on "
    "held-out training videos if the run has any, and are otherwise its training losses."
)


class TrainingSummary(NamedTuple):
    """A run's optimizer steps in each phase, and whether all of its learning curves converged."""

    steps: dict[str, int]
    converged: bool


def has_converged(losses: Sequence[float]) -> bool:
    """Apply `CONVERGENCE_RULE` to one curve, in which lower is better.

    Examples
    --------
    >>> has_converged([4, 2, 1.5, 1.45]), has_converged([4, 3, 2, 1])
    (True, False)
    """
    if len(losses) < MIN_MEASUREMENTS:
        return False
    split_index = len(losses) - len(losses) // 4
    improvement = min(losses[:split_index]) - min(losses[split_index:])
    return bool(improvement < MAX_FINAL_IMPROVEMENT * np.abs(losses).max())


def describe_missing_steps(model_type: str, rows: Sequence[Mapping[str, Any]]) -> str:
    """Describe each phase in which a run of `rows` is below the authors' budget, or return ""."""
    descriptions = []
    for phase, expected in AUTHORS_STEPS[model_type].items():
        counts = [count for row in rows for count in row["steps"].get(phase, [])]
        if (actual := min(counts, default=expected)) < expected:
            descriptions.append(f"{actual:,} of the authors' {expected:,} {phase} steps")
    return " and ".join(descriptions)


def has_equal_steps(row: Mapping[str, Any], baseline: Mapping[str, Any]) -> bool:
    """Return whether two rows of audit.json have the same budget in every phase."""
    return row["steps"].keys() == baseline["steps"].keys() and all(
        np.allclose(row["steps"][phase], counts, rtol=STEP_TOLERANCE)
        for phase, counts in baseline["steps"].items()
    )
