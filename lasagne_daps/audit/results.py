"""The outcomes of one model's trials, and their conversion to the tables of audit.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import STEP_TOLERANCE
from lasagne_daps.audit.estimates import (
    Scores,
    estimate_difference,
    estimate_score,
    summarize_values,
)
from lasagne_daps.audit.trials import MODEL, TrialResult

Row = dict[str, Any]
# The title and the caption of the sections that both models have.
COMMON_SECTIONS = {
    "recipes": ("Recipes", "Only the paper recipe is judged."),
    "departures": (
        "The released recipe's choices, one at a time",
        "Each row is the paper recipe with one choice of the released recipe. The budget is the "
        f"first row's, rounded to whole epochs; a row whose steps differ by over "
        f"{STEP_TOLERANCE:.0%} is not quoted in a finding.",
    ),
    "ablations": ("Ablations", "Each row is the paper recipe with the settings in its name."),
}


@dataclass(frozen=True)
class System:
    """The measurements behind one row. Each list has one item per seed.

    `scores` are per video, and get an interval. `statistics` has one number per seed for a column.
    The other fields are stored as they are; docs/audit.md describes them.
    """

    label: str
    command: str
    scores: list[Scores] = field(default_factory=list)
    statistics: Mapping[str, list[float]] = field(default_factory=dict)
    note: str = ""
    steps: dict[str, list[int]] | None = None
    converged: list[bool] | None = None
    scaled_down: str = ""
    changed: str = ""
    configs: list[str] = field(default_factory=list)
    facts: list[Row] = field(default_factory=list)


class Results:
    """The result of each seed of each variant. `command` is the audit's."""

    def __init__(self, results: Sequence[TrialResult], command: str) -> None:
        self.command, self._sections = command, dict[str, dict[str, list[TrialResult]]]()
        for result in results:
            variant = result.trial.variant
            rows = self._sections.setdefault(variant.section, {})
            rows.setdefault(variant.label, []).append(result)

    def list_labels(self, section: str) -> list[str]:
        """Return the labels of `section`, or none if it lacks the `paper` recipe."""
        labels = list(self._sections.get(section, {}))
        return labels if plan.PAPER in labels else []

    def has_experiment(self, model_type: str, section: str) -> bool:
        """Return whether every variant of the experiment `section` was run."""
        return {*self.list_labels(section)} >= {plan.PAPER, *plan.EXPERIMENTS[model_type][section]}

    def list_systems(self, section: str = "recipes", label: str = plan.PAPER) -> list[str]:
        """Return the names of the systems that were scored with a variant's model."""
        return list(self._sections[section][label][0].outcome.systems)

    def get_model(
        self, section: str = "recipes", label: str = plan.PAPER, system: str = MODEL
    ) -> System:
        """Return a variant's trained model, with the scores of its `system`."""
        results = self._sections[section][label]
        trial, outcomes = results[0].trial, [result.outcome for result in results]
        return System(
            label,
            trial.command,
            [outcome.systems[system] for outcome in outcomes],
            {k: [outcome.statistics[k] for outcome in outcomes] for k in outcomes[0].statistics},
            trial.variant.note,
            {k: [r.training.steps[k] for r in results] for k in results[0].training.steps},
            [result.training.converged for result in results],
            trial.scaled_down,
            trial.changed,
            [result.config_path for result in results],
            [outcome.facts for outcome in outcomes],
        )

    def get_control(self, system: str, section: str = "recipes", label: str = plan.PAPER) -> System:
        """Return the control `system`, which was built for a variant and may depend on its size."""
        model = self.get_model(section, label, system)
        control = System(system, self.command, model.scores)
        return replace(control, scaled_down=model.scaled_down, changed=model.changed)

    def get_models(self, section: str) -> list[System]:
        """Return the trained model of each variant of `section`."""
        return [self.get_model(section, label) for label in self.list_labels(section)]


def make_table(
    title: str,
    caption: str,
    units: Mapping[str, str],
    systems: Sequence[System],
    paired: bool = True,
) -> Row:
    """Return a table with the columns of `units` that any of `systems` has.

    If `paired`, each row has its differences from the first. No other code computes an interval.
    """
    rows = [
        _make_row(system, list(units), systems[0] if paired and index else None)
        for index, system in enumerate(systems)
    ]
    return {
        "title": title,
        "caption": caption,
        "baseline": systems[0].label if paired else None,
        "units": {k: unit for k, unit in units.items() if any(k in row["scores"] for row in rows)},
        "rows": rows,
    }


def _make_row(system: System, metrics: list[str], baseline: System | None) -> Row:
    scores, cells = system.scores, {}
    for metric in metrics:
        if metric in system.statistics:
            cells[metric] = summarize_values(system.statistics[metric]) | {"capped": False}
        elif scores and metric in scores[0]:
            capped = any(metric in seed_scores[metric].capped for seed_scores in scores)
            cells[metric] = estimate_score(scores, metric) | {"capped": capped}
            if baseline:
                cells[metric]["difference"] = estimate_difference(scores, metric, baseline.scores)
    signatures = (s.summary.get("signature") for first in scores[:1] for s in first.values())
    row = asdict(replace(system, scores=[]))
    del row["statistics"]
    signature = " ".join(filter(None, dict.fromkeys(signatures)))
    return row | {"seeds": len(scores), "scores": cells, "signature": signature}
