"""Average recall: ranks, protocols, signatures, confidence intervals and plots."""

import json
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.bootstrap import (
    compute_confidence_interval,
    resample_sums,
    summarize_paired_difference,
)
from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation import compare, evaluate, format_comparison, format_table, recall
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals, write_proposals
from lasagne_daps.plots import plot_average_recall, plot_recall_vs_tiou

HIT, MISS = [100, 199], [900, 999]


def make_annotations(names, fps=None):
    return Annotations("a.csv", [Video(n, {"frames": np.array([HIT])}, fps=fps) for n in names])


def make_proposals(unit="frames", fps=None, synthetic=False, **videos):
    by_video = {n: VideoProposals(np.array(s), -np.arange(len(s)), fps) for n, s in videos.items()}
    return Proposals(by_video, unit, synthetic)


SEGMENTS = st.lists(st.tuples(st.integers(-5, 60), st.integers(-5, 60)), max_size=12)


@pytest.mark.parametrize("max_dense_pairs", [0, 1000], ids=["search", "dense"])
@given(SEGMENTS, SEGMENTS, st.booleans())
def test_first_hits_match_a_set_based_reference(max_dense_pairs, proposals, annotations, inclusive):
    def compute_overlap(a, b):
        if a == b:
            return 1
        a, b = (set(range(start, end + inclusive)) for start, end in (a, b))
        return len(a & b) / max(len(a | b), 1)

    expected = [
        [
            next(
                (i for i, p in enumerate(proposals) if compute_overlap(p, a) >= t),
                recall.NOT_RECALLED,
            )
            for t in recall.CURVE_TIOUS
        ]
        for a in annotations
    ]
    arrays = (np.array(side, float).reshape(-1, 2) for side in (proposals, annotations))
    with patch.object(recall, "_MAX_DENSE_PAIRS", max_dense_pairs):
        actual = recall.find_first_hits(*arrays, recall.CURVE_TIOUS, inclusive=inclusive)
    assert actual.tolist() == expected


def test_long_video_does_not_allocate_the_full_tiou_matrix():
    starts = np.random.default_rng(0).uniform(0, 1e6, (100_000, 1))
    segments = starts + np.array([0, 300])
    tracemalloc.start()
    ranks = recall.find_first_hits(
        segments, segments[:1000], recall.CURVE_TIOUS[:-1], inclusive=True
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (ranks <= np.arange(1000)[:, None]).all()
    assert peak < 10e6


def test_video_without_proposals_counts_as_missed():
    proposals = make_proposals(a=[HIT], unannotated=[HIT] * 9)
    metrics = evaluate(proposals, make_annotations("ab"))
    assert (metrics["ar_at"]["50"], metrics["proposals_per_video"][-1]) == (0.5, 1)
    for note in ("curve ends at 1.0", "1 of 2 videos had no proposals", "9 proposals are for"):
        assert note in format_table(metrics)
    assert evaluate(proposals, make_annotations("ab"), count_missing=False)["ar_at"]["50"] == 1


def test_activitynet_budget_includes_unannotated_videos():
    options = {"protocol": "activitynet", "max_proposals": 2, "fps": 25}
    assert (
        evaluate(make_proposals(a=[MISS, HIT]), make_annotations("a"), **options)["average_recall"][
            -1
        ]
        == 1
    )
    with_unannotated = make_proposals(a=[MISS, HIT], unannotated=[HIT, HIT])
    assert evaluate(with_unannotated, make_annotations("a"), **options)["average_recall"][-1] == 0


def test_point_before_the_curve_is_computed_directly():
    metrics = evaluate(
        make_proposals(a=[MISS] * 150 + [HIT] + [MISS] * 29_849), make_annotations("a")
    )
    assert metrics["average_recall"][0] == 1
    assert metrics["ar_at"] == {str(n): n > 100 for n in (1, 5, 10, 50, 100, 200, 500, 1000)}


def test_frame_rate_can_come_from_either_file():
    seconds = {"unit": "seconds", "a": [[4, 7.96]]}
    assert evaluate(make_proposals(**seconds), make_annotations("a", fps=25))["ar_at"]["50"] == 1
    assert evaluate(make_proposals(**seconds), make_annotations("a"), fps=25)["ar_at"]["50"] == 1
    assert (
        evaluate(make_proposals(fps=50, a=[[200, 398]]), make_annotations("a", fps=25))["ar_at"][
            "50"
        ]
        == 1
    )
    with pytest.raises(InputError, match="--fps"):
        evaluate(make_proposals(**seconds), make_annotations("a"))


def test_files_without_a_common_video_are_rejected():
    with pytest.raises(InputError, match="share no video"):
        evaluate(make_proposals(x=[HIT]), make_annotations("a"))


@pytest.mark.parametrize(
    "table",
    [
        "video-name f-init f-end\na 100 199\nb 100 199\n",
        "\ufeffActions\r\nEnd;Video;Start\r\n\r\n7,96;v_a;4\r\n7,96;B.mp4;4\r\n",
        "video, start, end\na, 0:04, 0:00:07.96\nb, 0:04, 0:07.96\n",
    ],
)
def test_file_formatting_changes_neither_recall_nor_signature(tmp_path, table):
    proposals = make_proposals(a=[MISS, HIT], b=[[100, 180]])
    write_proposals(tmp_path / "p.csv", proposals)
    (tmp_path / "a.csv").write_bytes(table.encode())
    from_files = evaluate(tmp_path / "p.csv", tmp_path / "a.csv", fps=25)
    expected = evaluate(proposals, make_annotations("ab"))
    assert from_files["interpretation"]["annotations"]["file"] == "a.csv"
    assert from_files["interpretation"]["proposals"]["file"] == "p.csv"
    expected["interpretation"] = from_files["interpretation"]
    assert json.loads(json.dumps(from_files)) == expected
    assert from_files["ar_at"]["50"] == pytest.approx((11 + 7) / 22)


def test_signature_depends_on_every_input_and_option():
    proposals = make_proposals(a=[HIT, MISS])
    results = [
        evaluate(proposals, make_annotations("a")),
        evaluate(proposals, make_annotations("ab")),
        evaluate(make_proposals(a=[MISS, HIT]), make_annotations("a")),
        evaluate(proposals, make_annotations("a"), ambiguous=False, check=False),
        evaluate(proposals, make_annotations("a"), count_missing=False),
        evaluate(proposals, make_annotations("a"), seed=1),
        evaluate(proposals, make_annotations("a", fps=25), protocol="activitynet"),
    ]
    assert len({result["signature"] for result in results}) == len(results)


def test_intervals_and_comparisons_match_the_binomial_distribution():
    names = [f"n{i}" for i in range(400)]
    baseline, improved = (
        make_proposals(**{name: [HIT if i < hits else MISS] for i, name in enumerate(names)})
        for hits in (200, 210)
    )
    assert evaluate(baseline, make_annotations(names))["ar_at_interval"]["50"] == pytest.approx(
        [0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025], abs=0.008
    )
    comparison = compare(baseline, improved, make_annotations(names))
    row = comparison["ar_at"]["50"]
    # The gain is smaller than either score's interval, so only a paired test detects it.
    assert row["difference"] == pytest.approx(0.025)
    assert row["interval"] == pytest.approx([0.01, 0.04], abs=0.004)
    assert row["p_value"] < 0.01
    assert "+2.50" in format_comparison(comparison)
    assert comparison == compare(baseline, improved, make_annotations(names))


def test_bootstrap_resampling():
    counts = resample_sums(np.eye(7), 50)
    assert counts.sum(axis=1).tolist() == [7] * 50
    assert not np.array_equal(counts, resample_sums(np.eye(7), 50, seed=1))
    assert compute_confidence_interval(np.arange(1001)) == (25, 975)
    assert summarize_paired_difference(1, 1, counts[:, 0], counts[:, 0])["p_value"] == 1


@pytest.mark.parametrize("synthetic", [True, False])
def test_synthetic_results_are_marked(tmp_path, synthetic):
    metrics = evaluate(make_proposals(synthetic=synthetic, a=[HIT]), make_annotations("a"))
    plot_average_recall({"_run $\\x$": metrics}, tmp_path / "ar.svg")
    plot_recall_vs_tiou(metrics, tmp_path / "tiou.svg")
    plots = [path.read_text() for path in (tmp_path / "ar.svg", tmp_path / "tiou.svg")]
    for text in (metrics["signature"], format_table(metrics).splitlines()[0], *plots):
        assert ("synthetic" in text) == synthetic
    assert "_run $\\x$" in plots[0]
