"""Verdicts: each claim's decision rule, and the conditions on the runs behind it."""

from collections.abc import Iterator, Mapping
from typing import Any

from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import describe_missing_steps
from lasagne_daps.audit.claims import CLAIMS, Claim
from lasagne_daps.audit.figures import find_row, format_figure
from lasagne_daps.audit.judges import Evidence
from lasagne_daps.audit.rules import FAILS, HOLDS, INCONCLUSIVE, NOT_TESTED, judge_gain

Row = dict[str, Any]
# A model has learned from its input if it is above this row of the table "controls".
LEARNING_CONTROLS = {"daps": plan.RANDOM_SCORES, "wsdec": plan.SHUFFLED}
_STORED_FIELDS = ("id", "text", "source", "rule", "published", "needs_training", "revised")


def judge_claims(audit: Mapping[str, Any]) -> list[Row]:
    """Return a row with the verdict on each claim, from the tables in `audit`."""
    return [judge_claim(claim, audit.get(claim.id.partition(".")[0])) for claim in CLAIMS]


def judge_claim(claim: Claim, study: Row | None) -> Row:
    """Return the row of `claim`, from the tables in its model's `study`."""
    result = {name: getattr(claim, name) for name in _STORED_FIELDS}
    result |= {"verdict": NOT_TESTED, "caveats": [], "table": None, "figures": [], "ours": ""}
    if not study or claim.table not in study["tables"]:
        reason = "its runs were skipped, or the data lack something that they need"
        return result | {"reason": _format_sentence(reason)}
    dataset, table = study["data"], study["tables"][claim.table]
    if dataset["stand_in"] and claim.id.endswith(".published"):
        return result | {"reason": _format_sentence(dataset["stand_in"])}

    evidence = Evidence(table)
    verdict, reason = claim.judge(evidence)
    if claim.needs_training:
        labels = dict.fromkeys([table["baseline"], *(f["row"] for f in evidence.figures)])
        rows = [row for label in labels if (row := find_row(table, label))["steps"]]
        if objections := "; ".join(_list_objections(claim, verdict, study, rows)):
            reason += f"{';' if verdict == INCONCLUSIVE else ', but'} {objections}"
            verdict = INCONCLUSIVE
        if dataset["stand_in"] and not dataset["synthetic"]:
            result["caveats"].append("on stand-in features")
        if dataset["vouched_for"] and not dataset["synthetic"]:
            result["caveats"].append("the user declared the features to be the paper's")
    return result | {
        "verdict": verdict,
        "reason": _format_sentence(reason),
        "table": claim.table,
        "figures": evidence.figures,
        "ours": "; ".join(format_figure(table, figure) for figure in evidence.figures),
    }


def _list_objections(claim: Claim, verdict: str, study: Row, rows: list[Row]) -> Iterator[str]:
    """Yield each reason for which the runs of `rows` cannot support the rule's `verdict`."""
    model_type = claim.id.partition(".")[0]
    if study["data"]["synthetic"]:
        yield "the data are synthetic"
        return
    if any(row["scaled_down"] for row in rows):
        yield "the runs were scaled down"
    if any(row["changed"] for row in rows):
        yield "--set changed the recipe"
    if any(row["seeds"] < len(plan.SEEDS) for row in rows):
        yield "the runs had one seed"
    if verdict != HOLDS and (missing_steps := describe_missing_steps(model_type, rows)):
        yield f"a run took only {missing_steps}"

    compares_models = verdict == HOLDS and claim.learned_metrics
    unconverged = [f'"{row["label"]}"' for row in rows if not all(row["converged"])]
    if unconverged and (verdict == FAILS or compares_models):
        yield f"{', '.join(unconverged)} had not converged in every seed"
    control = LEARNING_CONTROLS[model_type]
    for metric in claim.learned_metrics if compares_models else ():
        difference = Evidence(study["tables"]["controls"]).read_difference(metric, control)
        if judge_gain(difference, metric, -1) != HOLDS:
            yield f'the model\'s {metric} is not clearly above that of the control "{control}"'


def _format_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
