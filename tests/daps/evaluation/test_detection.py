"""Detection mAP, against a reference loop and the official evaluator."""

import json

import numpy as np
import pytest

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation import (
    evaluate,
    evaluate_detections,
    format_table,
    matching,
    merge_metrics,
)
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals


def make_annotations(**videos):
    """Build annotations from each video's (start, end, label) rows."""
    return Annotations(
        "a.csv",
        [
            Video(
                name,
                {"seconds": np.array([r[:2] for r in rows], float)},
                fps=25,
                labels=tuple(r[2] for r in rows if r[2]),
            )
            for name, rows in videos.items()
        ],
    )


def make_detections(**videos):
    """Build detections from each video's (start, end, label, score) rows."""
    by_video = {
        name: VideoProposals(
            np.array([r[:2] for r in rows], float).reshape(-1, 2),
            np.array([r[3] for r in rows], float),
            labels=np.array([r[2] for r in rows], object),
        )
        for name, rows in videos.items()
    }
    return Proposals(by_video, "seconds")


def compute_reference_ap(detections, annotations, label, threshold):
    def compute_overlap(a, b):
        a, b = set(range(*a[:2])), set(range(*b[:2]))
        return len(a & b) / len(a | b)

    unmatched = [
        (name, row) for name, rows in annotations.items() for row in rows if row[2] == label
    ]
    n_annotations, hits = len(unmatched), []
    rows = [(name, row) for name, rows in detections.items() for row in rows if row[2] == label]
    for name, row in sorted(rows, key=lambda item: -item[1][3]):
        candidates = [
            (compute_overlap(row, other), i)
            for i, (video, other) in enumerate(unmatched)
            if video == name
        ]
        hits.append(bool(candidates) and max(candidates)[0] >= threshold)
        if hits[-1]:
            unmatched.pop(max(candidates)[1])
    precision = [np.mean(hits[: n + 1]) for n in range(len(hits))]
    return sum(max(precision[n:]) for n, hit in enumerate(hits) if hit) / n_annotations


@pytest.mark.parametrize("seed", range(10))
def test_map_matches_a_reference_loop(seed, monkeypatch):
    monkeypatch.setattr(matching, "_MAX_OVERLAPS", 50)
    rng = np.random.default_rng(seed)

    def make_rows(count):
        starts = rng.integers(20, size=count)
        return [(s, s + rng.integers(3, 9), rng.choice(["x", "y"]), rng.random()) for s in starts]

    annotations = {name: make_rows(8) for name in ("a", "b", "missed")}
    detections = {name: make_rows(30) for name in ("a", "b", "unannotated")}
    metrics = evaluate_detections(make_detections(**detections), make_annotations(**annotations))
    expected = [
        [compute_reference_ap(detections, annotations, k, t) for t in (0.3, 0.4, 0.5, 0.6, 0.7)]
        for k in "xy"
    ]
    np.testing.assert_allclose([metrics["ap"][k] for k in "xy"], expected, atol=1e-12)
    assert metrics["average_mAP"] == pytest.approx(np.mean(expected)) != 0


def test_map_matches_the_official_evaluator(shared):
    directory = shared / "evaluation"
    expected = json.loads((directory / "expected/detection_rc3d.json").read_text())
    files = (
        directory / expected["inputs"]["detections"],
        directory / "annotations/thumos14/official_test",
    )
    metrics = evaluate_detections(*files)
    assert (metrics["n_annotations"], metrics["detection_tious"]) == (3358, expected["tious"])
    for key in "mAP", "average_mAP":
        assert metrics[key] == pytest.approx(expected[key], rel=0, abs=1e-9)
    for label, ap in expected["ap"].items():
        assert metrics["ap"][label] == pytest.approx(ap, rel=0, abs=1e-9)


ANNOTATIONS = [(0, 10, "High jump"), (20, 30, "Diving")]
GRADES = [(0, 9, "A"), (20, 29, "A-"), (40, 49, "a")]


@pytest.mark.parametrize(
    ("detections", "annotations", "expected"),
    [
        ([(0, 10, "high_jump", 1), (20, 30, "DIVING", 1)], ANNOTATIONS, 1),
        ([(0, 10, "Diving", 1), (20, 30, "High jump", 1)], ANNOTATIONS, 0),
        ([(0, 10, "High jump", 1), (40, 50, "Golf", 2)], ANNOTATIONS[:1], 1),
        ([(0, 10, "", 1)], ANNOTATIONS[:1], 1),
        ([(0, 10, "action", 1)], [(0, 10, "")], 1),
        ([], ANNOTATIONS, 0),
        ([(0, 9, "A-", 1), (20, 29, "a", 1), (40, 49, "A", 1)], GRADES, 0),
        ([(0, 9, "A", 1), (20, 29, "A-", 1), (40, 49, "a", 1)], GRADES, 1),
        ([(0, 9, "a", 2), (0, 5, "A", 1)], GRADES[:1], 0.6),
        ([(0, 9, "A", 1), (20, 29, "B", 1)], GRADES, 1 / 3),
    ],
)
def test_labels_are_matched_to_classes(detections, annotations, expected):
    assert (
        evaluate_detections(make_detections(v=detections), make_annotations(v=annotations))[
            "average_mAP"
        ]
        == expected
    )


@pytest.mark.parametrize(
    ("detections", "annotations", "options", "message"),
    [
        ([(0, 10, "", 1)], ANNOTATIONS, {}, "unlabeled detections.*--proposals"),
        ([(0, 10, "7", 1), (20, 30, "Diving", 1)], ANNOTATIONS, {}, "label '7'.*'High jump'"),
        ([(0, 9, "a.", 1), (20, 29, "A-", 1)], GRADES, {}, "label 'a.'.*--label-map"),
        ([(0, 10, "Diving", 1)], ANNOTATIONS, {"min_score": np.nan}, "--min-score is nan"),
        ([(0, 10, "x", 1), (0, 10, "y", 1)], [(0, 10, "")], {}, "has no labels"),
        ([(0, 10, "Diving", 1)], ANNOTATIONS, {"count_missing": False}, "no effect on mAP"),
    ],
)
def test_inconsistent_input_is_rejected(detections, annotations, options, message):
    with pytest.raises(InputError, match=message):
        evaluate_detections(
            make_detections(v=detections), make_annotations(v=annotations), **options
        )


def test_signature_depends_on_labels_and_on_the_order_across_videos():
    annotations = make_annotations(a=ANNOTATIONS, b=ANNOTATIONS)
    results = [
        evaluate_detections(
            make_detections(a=[(0, 9, label, 1)], b=[(5, 9, "Diving", score)]), annotations
        )
        for label, score in (("Diving", 0), ("Diving", 2), ("High jump", 0))
    ]
    assert len({result["signature"] for result in results}) == 3


def test_merged_table_shows_recall_and_map():
    files = make_detections(v=[(0, 10, "High jump", 1)]), make_annotations(v=ANNOTATIONS)
    recall, precision = evaluate(*files), evaluate_detections(*files, protocol="activitynet")
    table = format_table(merge_metrics(recall, precision))
    assert ["mAP", "(%)", *["50.00"] * 11] in map(str.split, table.splitlines())
    assert "AR@100" in table and recall["signature"] in table and precision["signature"] in table
