"""Each decision rule can give every verdict, and gives none on runs that cannot decide it."""

from types import SimpleNamespace

import numpy as np
import pytest

from lasagne_daps.audit import columns, plan
from lasagne_daps.audit.budget import AUTHORS_STEPS, TrainingSummary
from lasagne_daps.audit.claims import CLAIMS
from lasagne_daps.audit.daps.tables import make_relaxation_table
from lasagne_daps.audit.estimates import estimate_difference, estimate_score, summarize_values
from lasagne_daps.audit.findings import collect_findings
from lasagne_daps.audit.published import PUBLISHED
from lasagne_daps.audit.results import Results, System
from lasagne_daps.audit.trials import Trial, TrialResult
from lasagne_daps.audit.verdicts import LEARNING_CONTROLS, judge_claim, judge_claims
from lasagne_daps.audit.wsdec.fixed_point import measure_iteration
from lasagne_daps.audit.wsdec.tables import make_iteration_tables
from lasagne_daps.common.scoring.scores import VideoScores
from lasagne_daps.common.segments import to_bounds

REAL_DATASET = {"name": "real", "stand_in": "", "synthetic": False, "vouched_for": False}
CLAIMS_BY_ID = {claim.id: claim for claim in CLAIMS}
TRAINED_CLAIMS = [claim.id for claim in CLAIMS if claim.needs_training]
MODEL_COMPARISONS = [claim.id for claim in CLAIMS if claim.learned_metrics]


def make_estimate(value, half_width=0.0001):
    return {"value": value, "interval": [value - half_width, value + half_width]}


def make_difference(value, half_width=0.0001):
    return make_estimate(0.2) | {"difference": make_estimate(value, half_width)}


def make_table(cells_by_label):
    rows = [{"label": label, "scores": cells} for label, cells in cells_by_label.items()]
    units = {metric: "%" for row in rows for metric in row["scores"]}
    return {"baseline": rows[0]["label"], "units": units, "rows": rows}


def make_comparison(labels, metric, last_cell):
    """Return a table in which every row but the last is clearly below `paper`."""
    cells = {label: {metric: BELOW} for label in labels} | {labels[-1]: {metric: last_cell}}
    return make_table({"paper": {metric: make_estimate(0.3)}, **cells})


def make_published_table(model_type, factor, half_width=0.0001):
    scores = PUBLISHED[model_type].scores.items()
    return make_table({"paper": {k: make_estimate(factor * v, half_width) for k, v in scores}})


def make_relaxation(relaxed_recalls, exact_recalls, exact_gain=0.0, exact_step_seconds=1.0):
    """Return the relaxation's table, from the held-out recalls of runs of 10 steps per epoch."""
    facts = {"epoch_steps": [10] * 4, "step_seconds": [1.0, exact_step_seconds]}
    table = make_relaxation_table(
        System("paper", "", facts=[facts | {"held_out": relaxed_recalls}] * 3),
        System(plan.EXACT, "", facts=[facts | {"held_out": exact_recalls}] * 3),
    )
    table["rows"][1]["scores"]["AR@100"] = make_difference(exact_gain)
    return table | {"units": table["units"] | {"AR@100": "%"}}


def make_fixed_points(fraction):
    values = dict.fromkeys((columns.SPREAD_OVER_SEGMENTS, columns.SPREAD_OVER_VIDEOS), 0.2)
    values |= {columns.CONVERGED: fraction, columns.CONTRACTING: 1}
    paper = {name: summarize_values([value]) for name, value in values.items()}
    return make_table({"paper": paper, columns.OTHER_POINTS: {columns.FIT: BELOW}})


BELOW, EQUAL, ABOVE, WIDE = (*map(make_difference, (-0.1, 0, 0.1)), make_difference(0, 0.1))
EARLY, LATE = [0.3, 0.3, 0.3, 0.3], [0.1, 0.2, 0.3, 0.3]
# For each claim, tables on which it holds, fails and is inconclusive.
TABLES = {
    **{
        f"{name}.published": [make_published_table(name, *x) for x in ((1,), (0.5,), (1, 0.2))]
        for name in PUBLISHED
    },
    **{
        name: [make_comparison(labels, metric, cell) for cell in (BELOW, EQUAL, WIDE)]
        for name, labels, metric in (
            ("daps.controls", plan.DAPS_CONTROLS, "AR@100"),
            ("daps.other_classes", plan.DAPS_CONTROLS, columns.SIMILAR),
            ("daps.confidence", [plan.RANDOM_SCORES], "AR@100"),
            ("daps.other_lengths", [plan.RANDOM_SCORES, plan.RANDOM], "AR@100 at T=256"),
            ("wsdec.localises", ["Constant", plan.SHUFFLED], "mIoU"),
            ("wsdec.near_starts", [columns.OTHER_EVENTS], columns.CONTRAST),
            ("wsdec.baselines", list(plan.BASELINES), "METEOR"),
        )
    },
    "daps.quick": [
        make_table({columns.WHOLE_PIPELINE: {columns.THROUGHPUT: summarize_values(rates)}})
        for rates in ([90, 80], [9, 8], [90, 8])
    ],
    "daps.relaxation": [make_relaxation(*x) for x in ((EARLY, LATE), (LATE, EARLY), (LATE, LATE))],
    "daps.anchors": [
        make_table(
            {
                "paper": {columns.UPPER_BOUND: summarize_values([0.7])},
                plan.GRID: {columns.UPPER_BOUND: summarize_values([0.5]), "AR@100": cell},
            }
        )
        for cell in (BELOW, EQUAL, WIDE)
    ],
    "wsdec.converges": [make_fixed_points(fraction) for fraction in (0.9, 0.2, 0.6)],
    "wsdec.shared_encoder": [
        make_table({"paper": {}, plan.SHARED_ENCODER: {"METEOR": EQUAL, "mIoU": cell}})
        for cell in (EQUAL, BELOW, WIDE)
    ],
    "wsdec.merging": [
        make_table({"paper": {}, plan.NO_MERGING: {"METEOR": cell, "Repeats": ABOVE}})
        for cell in (EQUAL, ABOVE, WIDE)
    ],
}


def add_training_fields(table, model_type, **changes):
    """Return `table` with runs that can decide any claim, but for `changes`."""
    fields = {"seeds": 3, "converged": [True] * 3, "scaled_down": "", "changed": ""}
    fields["steps"] = {phase: [count] * 3 for phase, count in AUTHORS_STEPS[model_type].items()}
    return table | {"rows": [row | fields | changes for row in table["rows"]]}


def judge_table(name, table, data=None, control=BELOW, **changes):
    """Judge the claim `name`. `control` is the cell that shows whether the model has learned."""
    claim, model_type = CLAIMS_BY_ID[name], name.partition(".")[0]
    cells = dict.fromkeys(claim.learned_metrics, control)
    tables = {"controls": make_table({"paper": {}, LEARNING_CONTROLS[model_type]: cells})}
    tables[claim.table] = add_training_fields(table, model_type, **changes)
    study = {"data": REAL_DATASET | (data or {}), "tables": tables}
    return judge_claim(claim, study)


@pytest.mark.parametrize("name", CLAIMS_BY_ID)
def test_a_rule_gives_every_verdict(name):
    verdicts = [judge_table(name, table)["verdict"] for table in TABLES[name]]
    assert verdicts == ["holds", "fails", "inconclusive"]


def test_a_claim_without_its_runs_is_not_tested():
    assert {claim["verdict"] for claim in judge_claims({})} == {"not tested"}


@pytest.mark.parametrize("name", TRAINED_CLAIMS)
def test_a_claim_fails_only_at_the_authors_budget(name):
    budget = AUTHORS_STEPS[name.partition(".")[0]]
    for short_phase, count in budget.items():
        steps = {phase: [n, n, n - (phase == short_phase)] for phase, n in budget.items()}
        holding, failing, _ = (judge_table(name, table, steps=steps) for table in TABLES[name])
        assert (holding["verdict"], failing["verdict"]) == ("holds", "inconclusive")
        assert f"{count - 1:,} of the authors' {count:,} {short_phase} steps" in failing["reason"]


@pytest.mark.parametrize("name", TRAINED_CLAIMS)
def test_a_failure_and_a_comparison_of_models_need_convergence(name):
    holding, failing, _ = (
        judge_table(name, t, converged=[True, False, True]) for t in TABLES[name]
    )
    assert (failing["verdict"], "had not converged" in failing["reason"]) == ("inconclusive", True)
    assert holding["verdict"] == ("inconclusive" if name in MODEL_COMPARISONS else "holds")


@pytest.mark.parametrize("name", MODEL_COMPARISONS)
def test_a_comparison_of_models_holds_only_if_they_learned(name):
    claim = judge_table(name, TABLES[name][0], control=WIDE)
    assert (claim["verdict"], "not clearly above" in claim["reason"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"scaled_down": "width=4"}, "scaled down"),
        ({"changed": "epochs=2"}, "--set"),
        ({"seeds": 1}, "one seed"),
        ({"data": {"synthetic": True}}, "synthetic"),
    ],
)
def test_only_the_unchanged_recipe_with_all_seeds_is_judged(changes, reason):
    for table in TABLES["daps.controls"]:
        claim = judge_table("daps.controls", table, **changes)
        assert (claim["verdict"], reason in claim["reason"]) == ("inconclusive", True)


def test_scores_far_above_the_published_ones_do_not_reproduce_them():
    assert judge_table("daps.published", make_published_table("daps", 1.5))["verdict"] == "fails"


def test_stand_in_features_qualify_a_verdict_and_rule_out_the_published_scores():
    data = {"stand_in": "they are 128 wide"}
    claim = judge_table("daps.controls", TABLES["daps.controls"][0], data)
    assert (claim["verdict"], claim["caveats"]) == ("holds", ["on stand-in features"])
    claim = judge_table("daps.published", TABLES["daps.published"][0], data)
    assert (claim["verdict"], claim["figures"]) == ("not tested", [])


def test_the_deciding_control_is_quoted_with_the_sign_of_its_table():
    table = make_comparison(plan.DAPS_CONTROLS, "AR@100", make_difference(-0.065, 0.06))
    expected = "Random segments minus paper, AR@100: -6.5 (-12.5 to -0.5)"
    assert judge_table("daps.controls", table)["ours"] == expected


def test_other_lengths_do_not_hold_below_random_segments():
    half, double = (f"{columns.AT_LENGTH}{T}" for T in (256, 1024))
    cells = {
        plan.RANDOM_SCORES: {half: BELOW, double: BELOW},
        plan.RANDOM: {half: BELOW, double: ABOVE},
    }
    claim = judge_table("daps.other_lengths", make_table({"paper": {}, **cells}))
    assert (claim["verdict"], "revised" in claim["revised"]) == ("fails", True)


@pytest.mark.parametrize(
    ("table", "verdict"),
    [
        (make_relaxation([0.1, 0.2, 0.27, 0.3], [0.1, 0.26, 0.26, 0.26], -0.037), "inconclusive"),
        (make_relaxation([0.1, 0.27, 0.3, 0.3], [0.21, 0.24, 0.25, 0.26], -0.037), "holds"),
        (make_relaxation(LATE, LATE, exact_step_seconds=2), "holds"),
        (make_relaxation(EARLY, LATE, exact_gain=0.05), "inconclusive"),
        (make_relaxation([0.2] * 4, LATE, exact_step_seconds=5), "fails"),
    ],
    ids=["slower but better", "slow start", "cheaper steps", "faster but worse", "misses target"],
)
def test_the_relaxation_is_timed_to_the_exact_assignments_best_recall(table, verdict):
    claim = judge_table("daps.relaxation", table)
    assert (claim["verdict"], "revised" in claim["revised"]) == (verdict, True)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "Optimizer"),
        ({"steps": {"training": [200]}}, "Loss scale"),
        ({"converged": [False]}, "Loss scale"),
        ({"scaled_down": "width=64"}, "Loss scale"),
    ],
)
def test_findings_omit_scaled_down_rows_and_unequal_budgets(
    monkeypatch, tmp_path, changes, expected
):
    monkeypatch.chdir(tmp_path)
    tables = {
        "recipes": make_comparison(["released"], "AR@100", make_estimate(0.015)),
        "controls": make_comparison(plan.DAPS_CONTROLS, "AR@100", BELOW),
        "departures": make_comparison(
            ["Loss scale", "Optimizer"], "AR@100", make_difference(-0.267)
        ),
    }
    tables = {name: add_training_fields(table, "daps") for name, table in tables.items()}
    tables["recipes"]["rows"][-1]["scaled_down"] = "width=64"
    tables["departures"]["rows"][-1] |= changes
    study = {"data": REAL_DATASET | {"papers_videos": False}, "tables": tables}
    recipes, departure = collect_findings({"daps": study})
    assert recipes.startswith("DAPs on real, AR@100: paper 30.0. No control")
    assert f'"{expected}" lowers AR@100 most' in departure


RNG = np.random.default_rng(0)
# In each of 60 videos, an event in either half, as (center, width).
EVENTS = np.stack(
    [RNG.uniform(0.1, 0.4, (60, 2)) + np.array([0, 0.5]), np.full((60, 2), 0.15)], axis=2
)
INITIAL_SEGMENTS = RNG.uniform([0.1, 0.1], [0.9, 0.3], (15, 2))


def find_nearest_event(events, S):
    closest = np.abs(events[..., 0] - S[:, :1]).argmin(axis=1)
    return events[np.arange(len(S)), closest]


@pytest.mark.parametrize(
    ("localize", "verdict"),
    [
        (lambda video_index, S: find_nearest_event(EVENTS[video_index], S), "holds"),
        (lambda video_index, S: np.tile([0.3, 0.6], (len(S), 1)), "inconclusive"),
        (lambda video_index, S: find_nearest_event(EVENTS[0 * video_index], S), "inconclusive"),
        (
            lambda video_index, S: find_nearest_event(EVENTS[(video_index + 7) % 60], S),
            "inconclusive",
        ),
        (lambda video_index, S: [1, 0.4] - S, "fails"),
    ],
    ids=["finds events", "collapsed", "ignores the video", "untrained", "oscillates"],
)
def test_proposition_1_needs_fixed_points_that_depend_on_the_input(localize, verdict):
    cycle = SimpleNamespace(caption=lambda video_index, S: S, localize=localize)
    outcome = measure_iteration(cycle, INITIAL_SEGMENTS, list(to_bounds(EVENTS)))
    trial = Trial(plan.Variant("wsdec", "recipes", "paper"), None, None, "", "", "")
    results = Results([TrialResult(trial, outcome, TrainingSummary({}, True), "")] * 3, "")
    table = make_iteration_tables(results)["fixed-point"]
    assert judge_table("wsdec.converges", table)["verdict"] == verdict


def make_seed_scores(values):
    names = list(map(str, range(len(values[0]))))
    return [{"x": VideoScores(names, {"x": row}, np.ones(len(row)), {})} for row in values]


def test_intervals_cover_the_true_mean_and_pair_the_seeds():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        values = 0.5 + 0.1 * rng.standard_normal(100) + 0.01 * rng.standard_normal((3, 1))
        low, high = estimate_score(make_seed_scores(values), "x")["interval"]
        covered.append(low < 0.5 < high)
    assert np.mean(covered) > 0.88
    assert high - low < 0.2
    loss = estimate_difference(make_seed_scores(values - 0.02), "x", make_seed_scores(values))
    assert [loss["value"], *loss["interval"]] == pytest.approx([-0.02] * 3)


def test_the_interval_of_a_signed_score_can_be_negative():
    scores = make_seed_scores(np.random.default_rng(0).normal(-0.1, 0.01, (3, 50)))
    assert estimate_score(scores, "x")["interval"] == pytest.approx([-0.1, -0.1], abs=0.01)
