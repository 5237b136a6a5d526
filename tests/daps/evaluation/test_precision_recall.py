"""Matching, and precision, recall and F1 at a score threshold."""

import json

import numpy as np
import pytest

from lasagne_daps.cli.main import main
from lasagne_daps.evaluation import evaluate_detections, format_table, matching
from lasagne_daps.evaluation.precision_recall import describe_usability
from lasagne_daps.evaluation.recall import compute_match_tiou

ANNOTATIONS = "video,start,end,label\na,0,10,sit\na,20,30,stand\na,40,50,sit\nb,5,9,fall\n"
DETECTIONS = """video,start,end,label,score
a,20,30,sit,0.95
a,0,9,sit,0.9
a,1,10,sit,0.8
a,40,50,sit,0.3
b,5,9,stand,0.9
b,5,7,fall,0.5
c,1,2,wave,0.7
"""


def make_table(rng, count):
    starts, lengths = rng.integers(-50, 200, count), np.round(2 ** rng.uniform(-2, 8, count))
    lengths *= rng.choice([1, -1], count, p=[0.95, 0.05])
    segments = np.column_stack([starts, starts + lengths]) / 10
    return matching.SegmentTable(segments, *rng.integers(2, size=(2, count)))


@pytest.mark.parametrize("min_tiou", [0.1, 0.25, 0.3, 0.5, 1])
@pytest.mark.parametrize("same_class", [True, False])
def test_overlap_search_equals_the_full_matrix(min_tiou, same_class, monkeypatch):
    monkeypatch.setattr(matching, "_MAX_OVERLAPS", 500)
    rng = np.random.default_rng(0)
    a, b = make_table(rng, 600), make_table(rng, 500)
    allowed = (a.videos[:, None] == b.videos) & (
        (a.classes[:, None] == b.classes) | (not same_class)
    )
    expected = np.argwhere(
        allowed & (compute_match_tiou(a.segments[:, None], b.segments) >= min_tiou)
    )
    blocks = matching.find_overlaps(a, b, min_tiou, same_class)
    actual = np.vstack([np.column_stack(block[:2]) for block in blocks])
    assert len(expected) and sorted(actual.tolist()) == expected.tolist()


def test_long_video_needs_a_linear_number_of_overlaps(monkeypatch):
    pair_counts = []

    def count_pairs(a, b):
        pair_counts.append(len(a))
        return compute_match_tiou(a, b)

    monkeypatch.setattr(matching, "compute_match_tiou", count_pairs)
    segments = np.arange(30_000)[:, None] * 3.0 + [0, 2]
    # As many detections again cover the whole video.
    detected = np.vstack([segments, np.tile([0, 90_000], (30_000, 1))])
    detections = {"v": (detected, -np.arange(60_000.0))}
    assert evaluate_detections(detections, {"v": segments})["average_mAP"] == 1
    assert 30_000 <= sum(pair_counts) <= 5 * 30_000


def test_eval_reports_precision_recall_and_confusion(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(ANNOTATIONS)
    (tmp_path / "d.csv").write_text(DETECTIONS)
    command = "eval --detections d.csv --annotations a.csv --unit seconds --json m.json"
    main([*command.split(), "--min-score", "0.5"])
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert [metrics[key] for key in ("precision", "recall", "f1")] == [2 / 6, 2 / 4, 4 / 10]
    f1 = {label: scores["f1"] for label, scores in metrics["classes"].items()}
    assert f1 == {"fall": 1, "sit": 2 / 5, "stand": 0, "wave": 0}
    assert metrics["confusion"] == [
        ["fall", "fall", 1],
        ["sit", "sit", 1],
        ["sit", None, 1],
        ["stand", "sit", 1],
        [None, "sit", 1],
        [None, "stand", 1],
        [None, "wave", 1],
    ]
    rows = list(map(str.split, capsys.readouterr().out.splitlines()))
    assert ["2", "sit", "2", "3", "33.33", "50.00", "40.00"] in rows
    assert ["3", "stand", ".", "1", ".", ".", "."] in rows
    assert "not usable: its F1 of 40.0%" in describe_usability(metrics)

    without_threshold = evaluate_detections("d.csv", "a.csv", unit="seconds")
    assert "f1" not in without_threshold and without_threshold["mAP"] == metrics["mAP"]


def test_many_classes_list_their_errors_instead_of_a_matrix():
    segments, labels = np.arange(30)[:, None] * 3.0 + [0, 2], [f"class {i}" for i in range(30)]
    detections = {"segments": segments, "scores": [1] * 30, "labels": [labels[1], *labels[1:]]}
    annotations = {"segments": segments, "labels": labels}
    metrics = evaluate_detections({"v": detections}, {"v": annotations}, min_score=1)
    assert "class 0 -> class 1" in format_table(metrics)
    assert "not usable for 'class 0':" in describe_usability(metrics)
    assert evaluate_detections({"v": detections}, {"v": annotations}, min_score=2)["f1"] == 0
