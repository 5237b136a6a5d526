"""Each claim's decision rule, as a function of one table of audit.json.

A judge ignores how the runs were trained; `verdicts.py` adds those conditions.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lasagne_daps.audit import columns, plan
from lasagne_daps.audit.figures import DIFFERENCE, SCORE, Estimate, Figure, Table, get_estimate
from lasagne_daps.audit.published import PUBLISHED
from lasagne_daps.audit.rules import (
    EQUIVALENCE_MARGINS,
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    combine_verdicts,
    judge_equivalence,
    judge_gain,
    judge_repeats,
)

REAL_TIME_FPS = 30
# The fraction of the CPU time that the relaxation must save.
MIN_TIME_SAVING = 0.1
# Fractions of the initial segments that converge: Proposition 1 can hold from the first, and
# fails below the second.
CONVERGED_TO_HOLD, CONVERGED_TO_FAIL = 0.8, 0.5
# The standard deviation, in fractions of the video, from which fixed points count as different.
MIN_FIXED_POINT_STD = 0.05
_REASONS = {
    HOLDS: "the figures satisfy the rule",
    FAILS: "the figures violate the rule",
    INCONCLUSIVE: "the figures vary too much over videos or seeds to decide",
}


class Decision(NamedTuple):
    """A rule's verdict, and its reason as a clause."""

    verdict: str
    reason: str


class Evidence:
    """A table, and the `figures` that a judge has read from it."""

    def __init__(self, table: Table) -> None:
        self.table, self.figures = table, list[Figure]()

    def read_score(self, metric: str, label: str = plan.PAPER) -> Estimate:
        """Return the score of the row `label`."""
        return self._read_figure({"row": label, "metric": metric, "kind": SCORE})

    def read_difference(self, metric: str, label: str) -> Estimate:
        """Return the row `label` minus the baseline row."""
        return self._read_figure({"row": label, "metric": metric, "kind": DIFFERENCE})

    def _read_figure(self, figure: Figure) -> Estimate:
        self.figures.append(figure)
        return get_estimate(self.table, figure)


Judge = Callable[[Evidence], Decision]


def make_published_judge(model_type: str, get_margin: Callable[[float], float]) -> Judge:
    """Return a judge of whether each score is within `get_margin` of the published one."""
    return lambda evidence: _decide(
        *(
            judge_equivalence(evidence.read_score(metric), value, get_margin(value))
            for metric, value in PUBLISHED[model_type].scores.items()
        )
    )


def make_control_judge(metric: str | None, labels: Sequence[str] = ()) -> Judge:
    """Return a judge of whether the baseline row is above the rows `labels` (default: all).

    `metric=None` means every column. For each one, only the row that decides is quoted.
    """

    def judge_column(evidence: Evidence, column: str) -> str:
        def rank_row(label: str) -> tuple[int, float]:
            difference = Evidence(evidence.table).read_difference(column, label)
            verdict = judge_gain(difference, column, -1)
            return (HOLDS, INCONCLUSIVE, FAILS).index(verdict), difference["value"]

        controls = labels or [row["label"] for row in evidence.table["rows"][1:]]
        return judge_gain(evidence.read_difference(column, max(controls, key=rank_row)), column, -1)

    return lambda evidence: _decide(
        *(judge_column(evidence, k) for k in ([metric] if metric else evidence.table["units"]))
    )


def judge_throughput(evidence: Evidence) -> Decision:
    """Judge whether C3D and DAPs together run in real time."""
    rates = evidence.read_score(columns.THROUGHPUT, columns.WHOLE_PIPELINE)["values"]
    return _decide(judge_repeats(fps >= REAL_TIME_FPS for fps in rates))


def judge_relaxation(evidence: Evidence) -> Decision:
    """Judge whether the relaxation reaches the exact assignment's best recall sooner."""
    reached = evidence.read_score(columns.REACHED)["values"]
    seconds, exact_seconds, steps, exact_steps = (
        evidence.read_score(column, label)["values"]
        for column in (columns.SECONDS_TO_TARGET, columns.STEPS_TO_TARGET)
        for label in (plan.PAPER, plan.EXACT)
    )
    difference, seeds = evidence.read_difference(columns.RECALL, plan.EXACT), range(len(reached))
    if all(reached[i] and seconds[i] <= (1 - MIN_TIME_SAVING) * exact_seconds[i] for i in seeds):
        if judge_gain(difference, columns.RECALL) == HOLDS:
            return Decision(INCONCLUSIVE, "the relaxation is faster, but has the lower test recall")
        return _decide(HOLDS)
    if all(
        not reached[i] or (steps[i] > exact_steps[i] and seconds[i] > exact_seconds[i])
        for i in seeds
    ):
        if difference["value"] < 0:
            return Decision(
                INCONCLUSIVE, "the relaxation is slower, but has the higher test recall"
            )
        return _decide(FAILS)
    return Decision(INCONCLUSIVE, "neither assignment is clearly faster in every seed")


def judge_anchors(evidence: Evidence) -> Decision:
    """Judge whether k-means' anchors have a higher upper bound and recall than a grid's."""
    bounds = (
        evidence.read_score(columns.UPPER_BOUND, k)["values"] for k in (plan.PAPER, plan.GRID)
    )
    return _decide(
        judge_repeats(kmeans > grid for kmeans, grid in zip(*bounds, strict=True)),
        judge_gain(evidence.read_difference(columns.RECALL, plan.GRID), columns.RECALL, -1),
    )


def judge_fixed_points(evidence: Evidence) -> Decision:
    """Judge Proposition 1."""
    converged, contracting, *deviations = (
        evidence.read_score(column)["values"]
        for column in (
            *(columns.CONVERGED, columns.CONTRACTING),
            *(columns.SPREAD_OVER_SEGMENTS, columns.SPREAD_OVER_VIDEOS),
        )
    )
    fit = judge_gain(evidence.read_difference(columns.FIT, columns.OTHER_POINTS), columns.FIT, -1)
    if max(converged) < CONVERGED_TO_FAIL:
        return _decide(FAILS)
    if min(map(min, deviations)) < MIN_FIXED_POINT_STD or fit != HOLDS:
        reason = (
            "the fixed points are not shown to depend on both the initial segment and the video, "
            "and a network that ignores its input would converge too"
        )
        return Decision(INCONCLUSIVE, reason)
    if min(*converged, *contracting) < CONVERGED_TO_HOLD:
        return Decision(INCONCLUSIVE, "too few initial segments converge in at least one seed")
    return _decide(HOLDS)


def judge_near_starts(evidence: Evidence) -> Decision:
    """Judge whether near segments move less than far ones, by more than in the control."""
    column = columns.CONTRAST
    return _decide(
        judge_gain(evidence.read_score(column), column),
        judge_gain(evidence.read_difference(column, columns.OTHER_EVENTS), column, -1),
    )


def judge_shared_encoder(evidence: Evidence) -> Decision:
    """Judge whether a shared encoder has the scores of separate ones."""
    return _decide(
        *(
            judge_equivalence(evidence.read_difference(metric, plan.SHARED_ENCODER), 0, margin)
            for metric, margin in EQUIVALENCE_MARGINS.items()
        )
    )


def judge_merging(evidence: Evidence) -> Decision:
    """Judge whether disabling the merge keeps METEOR and adds repeated events."""
    meteor, repeats = (evidence.read_difference(k, plan.NO_MERGING) for k in ("METEOR", "Repeats"))
    return _decide(
        judge_equivalence(meteor, 0, EQUIVALENCE_MARGINS["METEOR"]), judge_gain(repeats, "Repeats")
    )


def judge_baselines(evidence: Evidence) -> Decision:
    """Judge whether METEOR is above that of each of the authors' baselines."""
    differences = [evidence.read_difference("METEOR", label) for label in plan.BASELINES]
    return _decide(*(judge_gain(difference, "METEOR", -1) for difference in differences))


def _decide(*verdicts: str) -> Decision:
    return Decision(verdict := combine_verdicts(verdicts), _REASONS[verdict])
