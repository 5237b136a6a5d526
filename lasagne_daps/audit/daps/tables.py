"""DAPs' tables and curves in audit.json."""

from dataclasses import replace

import numpy as np

from lasagne_daps.audit import columns, plan
from lasagne_daps.audit.daps.speed import measure_throughput
from lasagne_daps.audit.results import COMMON_SECTIONS, Results, Row, System, make_table
from lasagne_daps.common.scoring.curves import average_curves

MEAN_AP = "Average mAP"
EVALUATOR_OPTIONS: dict[str, Row] = {
    "Without Ambiguous rows": {"ambiguous": False},
    "Without videos that have no proposals": {"count_missing": False},
}


def make_tables(results: Results) -> Row:
    """Return the "tables" and the "curves" of the study."""
    paper, recipes = results.get_model(), results.get_models("recipes")
    controls = [results.get_control(name) for name in (*plan.DAPS_CONTROLS, plan.RANDOM_SCORES)]
    units = dict.fromkeys(paper.scores[0][columns.RECALL].values, "%")
    lengths = {name: "%" for name in paper.scores[0] if name.startswith(columns.AT_LENGTH)}
    tables = {
        "recipes": make_table(*COMMON_SECTIONS["recipes"], units | {MEAN_AP: "%"}, recipes),
        "controls": make_table(
            "Controls",
            "Systems with random scores, and the model's non-maximum suppression.",
            units,
            [paper, *controls],
        ),
        "lengths": make_table(
            "One model at other window lengths",
            "The weights are unchanged. The controls without video are those of the training T.",
            lengths,
            [paper, *controls],
        ),
    }
    if results.has_experiment("daps", "classes"):
        tables["classes"] = _make_class_table(results)
    if results.has_experiment("daps", "anchors"):
        tables["anchors"] = make_table(
            "k-means against a regular grid",
            "The upper bound is the average recall of every anchor in every window.",
            {columns.RECALL: "%", columns.UPPER_BOUND: "%"},
            results.get_models("anchors"),
        )
    if results.has_experiment("daps", "relaxation"):
        relaxed, exact = results.get_models("relaxation")
        if all(facts["held_out"] for facts in relaxed.facts + exact.facts):
            tables["relaxation"] = make_relaxation_table(relaxed, exact)
    tables["speed"] = _make_speed_table(results.command)
    for section in "departures", "ablations":
        if models := results.get_models(section):
            tables[section] = make_table(*COMMON_SECTIONS[section], units, models)
    tables["evaluator"] = make_table(
        "The evaluator's options",
        "The paper recipe's proposals. The rows score different annotations, so are not paired.",
        units,
        [paper, *map(results.get_control, EVALUATOR_OPTIONS)],
        paired=False,
    )
    curves = {system.label: _compute_mean_curve(system) for system in recipes + controls[:-1]}
    return {"tables": tables, "curves": curves}


def make_relaxation_table(relaxed: System, exact: System) -> Row:
    """Return each seed's cost of reaching the exact assignment's best held-out recall."""
    systems = []
    for index, system in enumerate((relaxed, exact)):
        by_seed = []
        for facts, exact_facts in zip(system.facts, exact.facts, strict=True):
            target = max(exact_facts["held_out"])
            reached = np.array(facts["held_out"]) >= target
            steps = sum(facts["epoch_steps"][: reached.argmax() + 1 if reached.any() else None])
            seconds = steps * exact_facts["step_seconds"][index]
            by_seed.append((target, float(reached.any()), steps, seconds))
        names = columns.TARGET, columns.REACHED, columns.STEPS_TO_TARGET, columns.SECONDS_TO_TARGET
        statistics = {name: [values[i] for values in by_seed] for i, name in enumerate(names)}
        systems.append(replace(system, statistics=statistics))
    return make_table(
        "The relaxation against the exact assignment",
        "The paper recipe uses the relaxation. A seed's target is the exact assignment's best "
        "held-out recall, which is measured after each epoch. A run that misses it counts all of "
        "its steps. CPU time is the steps times the median time of a step.",
        {columns.RECALL: "%", columns.TARGET: "%", columns.REACHED: "%"}
        | {columns.STEPS_TO_TARGET: "steps", columns.SECONDS_TO_TARGET: "s"},
        systems,
    )


def _make_class_table(results: Results) -> Row:
    paper, half = results.get_models("classes")
    controls = [results.get_control(k, "classes", plan.HALF_CLASSES) for k in plan.DAPS_CONTROLS]
    return make_table(
        "Actions of unseen classes",
        "Recall of the test actions of the classes that the first row was not trained on. Similar "
        "lengths are between the 5th and 95th percentiles of its training actions.",
        dict.fromkeys((columns.SIMILAR, columns.SHORTER, columns.LONGER), "%"),
        [half, *controls, replace(paper, note="trained on all classes")],
    )


def _make_speed_table(command: str) -> Row:
    rates = measure_throughput()
    rates[columns.WHOLE_PIPELINE] = (1 / (1 / np.array([*rates.values()])).sum(axis=0)).tolist()
    return make_table(
        "Throughput",
        "Networks of the papers' sizes with random weights, in repeated runs on this machine. "
        "On a CPU, a run's time is the smaller of its wall time and its CPU time.",
        {columns.THROUGHPUT: "frames/s"},
        [System(k, command, statistics={columns.THROUGHPUT: fps}) for k, fps in rates.items()],
        paired=False,
    )


def _compute_mean_curve(system: System) -> list[list[float]]:
    summaries = [seed_scores[columns.RECALL].summary for seed_scores in system.scores]
    curves = [(summary["proposals_per_video"], summary["average_recall"]) for summary in summaries]
    return np.round(average_curves(curves), 4).tolist()
