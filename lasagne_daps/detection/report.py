"""A detector's score threshold, and the report on its events in held-out clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.common.viewing.cues import suppress_duplicates
from lasagne_daps.detection.labels import Clip
from lasagne_daps.evaluation.precision_recall import (
    MATCH_TIOU,
    VideoEvents,
    compute_precision_recall,
    describe_usability,
    find_correct_events,
    format_precision_recall,
    rank_events,
)
from lasagne_daps.evaluation.proposal_files import VideoProposals

# The threshold if no held-out event is correct, or nothing is held out.
DEFAULT_THRESHOLD = 0.5


class ClipResult(NamedTuple):
    """One clip's events, and how many of its actions are labeled correctly given their bounds."""

    events: VideoEvents
    n_correct_labels: int


def make_clip_result(
    clip: Clip, detections: VideoProposals, labels: Sequence[str], predicted_classes: np.ndarray
) -> ClipResult:
    """Select the events of a video's `detections` that are centered in `clip`.

    Duplicates are removed as in subtitles, and so are events that match only an ignored interval.
    """
    kept = suppress_duplicates(detections.segments, detections.labels, scores=detections.scores)
    indices = {label: index for index, label in enumerate(labels)}
    classes = np.array([indices[label] for label in np.asarray(detections.labels)[kept]], int)
    segments, scores = detections.segments[kept] + np.array([0, 1]), detections.scores[kept]
    matches_action, matches_ignored = (
        (compute_tiou(segments[:, None], annotated) >= MATCH_TIOU).any(axis=1)
        for annotated in (clip.segments, clip.ignored)
    )
    centers = segments.mean(axis=1)
    mask = (clip.start <= centers) & (centers < clip.end) & (matches_action | ~matches_ignored)
    events = VideoEvents(segments[mask], scores[mask], classes[mask], clip.segments, clip.classes)
    return ClipResult(events, int((predicted_classes == clip.classes).sum()))


def choose_threshold(results: Sequence[ClipResult]) -> tuple[float, float]:
    """Return the score threshold with the highest F1 over all classes, and that F1.

    It lies halfway between the scores of the last event above it and the first one below.
    """
    events = rank_events([result.events for result in results])
    if not (is_correct := find_correct_events(events)).any():
        return DEFAULT_THRESHOLD, 0
    n_events, n_actions = np.arange(1, len(is_correct) + 1), len(events.annotations.classes)
    f1, scores = 2 * is_correct.cumsum() / (n_events + n_actions), np.append(events.scores, 0)
    # A threshold cannot separate equal scores.
    best = np.argmax(f1 * (scores[:-1] > scores[1:]))
    return float(scores[best : best + 2].mean()), float(f1[best])


def build_report(results: Sequence[ClipResult], labels: Sequence[str], source: str) -> Metrics:
    """Return `compute_precision_recall` at the chosen threshold, and "n_correct_labels".

    "source" is `source`, which says in words which videos the results are from.
    """
    events = rank_events([result.events for result in results])
    return compute_precision_recall(events, labels, choose_threshold(results)[0]) | {
        "source": source,
        "n_correct_labels": sum(result.n_correct_labels for result in results),
    }


def format_report(report: Metrics) -> str:
    """Format the result of `build_report` as text that ends with whether the model is usable."""
    return (
        f"{format_precision_recall(report, report['source'])}\n\n"
        f"Given their boundaries, {report['n_correct_labels']} of {report['n_actions']} actions "
        f"get the correct label.\n{describe_usability(report)}"
    )
