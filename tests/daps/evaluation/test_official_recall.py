"""Average recall, against the outputs of the official evaluators."""

import json

import pytest

from lasagne_daps.evaluation import evaluate


def evaluate_case(shared, case, **options):
    directory = shared / "evaluation"
    expected = json.loads((directory / f"expected/{case}.json").read_text())
    inputs = expected["inputs"]
    metrics = evaluate(
        directory / inputs["proposals"], directory / inputs["ground_truth"], **options
    )
    return metrics, expected


def approx_exact(expected):
    return pytest.approx(expected, rel=0, abs=1e-9)


@pytest.mark.parametrize("ambiguous", [True, False])
def test_thumos14_recall_matches_the_official_evaluator(shared, ambiguous):
    case = f"daps_turn_ranked_{'with' if ambiguous else 'no'}_ambiguous"
    metrics, expected = evaluate_case(shared, case, ambiguous=ambiguous)
    values = expected["values"]
    for key in ("average_recall", "proposals_per_video", "n_videos", "n_proposals"):
        assert metrics[key] == approx_exact(values[key])
    assert metrics["n_annotations"] == values["n_ground_truth_counted"]
    for n in ("100", "1000"):
        assert metrics["recall_vs_tiou"][n] == approx_exact(values["recall_vs_tiou"][n])


def test_tied_scores_rank_the_earlier_row_first(shared):
    metrics, expected = evaluate_case(shared, "daps_turn_c3d_scnn_det_with_ambiguous")
    stable = expected["tie_sensitivity"]["earlier_row_first"]
    assert metrics["average_recall"] == approx_exact(stable["average_recall"])


@pytest.mark.parametrize(("case", "budget"), [("anet_tag_P", 100), ("anet_tag_P_max10", 10)])
def test_activitynet_recall_matches_the_official_evaluator(shared, case, budget):
    metrics, expected = evaluate_case(shared, case, protocol="activitynet", max_proposals=budget)
    values = expected["values"]
    for key in ("average_recall", "proposals_per_video", "n_videos"):
        assert metrics[key] == approx_exact(values[key])
    assert metrics["auc"] == approx_exact(values["auc_percent"])
    assert metrics["ar_at"]["10"] == approx_exact(values["average_recall"][1000 // budget - 1])
