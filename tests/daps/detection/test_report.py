"""The events of held-out clips, and the choice of the score threshold."""

import numpy as np
import pytest

from lasagne_daps.detection.labels import Clip
from lasagne_daps.detection.report import (
    build_report,
    choose_threshold,
    format_report,
    make_clip_result,
)
from lasagne_daps.evaluation.precision_recall import compute_precision_recall, rank_events
from lasagne_daps.evaluation.proposal_files import VideoProposals

LABELS = ["fall", "sit"]
# Actions at 0, 100, 200 and 300, and an ambiguous interval at 400.
CLIP = Clip(
    "a",
    0,
    1000,
    np.add.outer([0, 100, 200, 300], [0, 50]),
    np.array([0, 0, 1, 1]),
    np.array([[400, 450]]),
)


def make_result(events):
    """Return the result for (start, label, score) events that are 50 frames long."""
    starts, names, scores = map(np.array, zip(*sorted(events, key=lambda e: -e[2]), strict=True))
    detections = VideoProposals(np.add.outer(starts, [0, 49]), scores, None, names.astype(object))
    return make_clip_result(CLIP, detections, LABELS, np.array([0, 1, 1, 1]))


def test_report_of_a_worked_example():
    result = make_result(
        [
            (0, "fall", 0.9),
            (10, "fall", 0.85),  # A duplicate, which subtitles omit.
            (100, "sit", 0.8),  # The wrong label.
            (210, "sit", 0.7),
            (400, "sit", 0.7),  # Ambiguous.
            (600, "sit", 0.6),  # A false positive.
            (1100, "sit", 0.6),  # Outside the clip.
            (300, "sit", 0.5),
            (800, "sit", 0.1),  # A false positive below the best threshold.
        ]
    )
    report = build_report([result], LABELS, "1 video")
    assert report["min_score"] == pytest.approx(0.3)
    assert report["confusion"] == [
        ["fall", "fall", 1],
        ["fall", "sit", 1],
        ["sit", "sit", 2],
        [None, "sit", 1],
    ]
    assert "3 of 4 actions get the correct label" in format_report(report)


@pytest.mark.parametrize("seed", range(5))
def test_threshold_has_the_highest_f1_of_any(seed):
    rng = np.random.default_rng(seed)
    results = [
        make_result(
            [(start, rng.choice(LABELS), rng.integers(1, 9) / 10) for start in range(0, 800, 100)]
        )
        for _ in range(4)
    ]
    threshold, f1 = choose_threshold(results)
    events, thresholds = rank_events([r.events for r in results]), [threshold, *np.arange(10) / 10]
    f1s = [compute_precision_recall(events, LABELS, t)["f1"] for t in thresholds]
    assert f1 == pytest.approx(f1s[0]) == max(f1s)
