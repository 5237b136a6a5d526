"""Precision, recall, F1 and the confusion matrix of the detections above a score threshold."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.common.scoring.tables import align_columns, format_percent, to_single_line
from lasagne_daps.evaluation.matching import SegmentTable, match_detections, stack_videos

MATCH_TIOU = 0.5
# Below this F1, missed and false events outnumber the correct ones by more than two to one.
MIN_USABLE_F1 = 0.5
# With more classes, the text lists only the largest errors of the confusion matrix.
MAX_MATRIX_CLASSES, MAX_LISTED = 24, 10


class VideoEvents(NamedTuple):
    """One video's n detections and M annotations: (start, end) in one unit, and class indices."""

    segments: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    annotated_segments: np.ndarray
    annotated_classes: np.ndarray


class RankedEvents(NamedTuple):
    """The detections of all videos by descending score, their scores, and the annotations."""

    detections: SegmentTable
    scores: np.ndarray
    annotations: SegmentTable


def rank_events(videos: Sequence[VideoEvents]) -> RankedEvents:
    """Concatenate `videos`, and sort the detections by descending score. Ties keep their order."""
    detections = stack_videos([v.segments for v in videos], [v.classes for v in videos])
    annotations = stack_videos(
        [v.annotated_segments for v in videos], [v.annotated_classes for v in videos]
    )
    scores = np.concatenate([[], *(video.scores for video in videos)])
    order = np.argsort(-scores, kind="stable")
    return RankedEvents(detections.select_rows(order), scores[order], annotations)


def find_correct_events(events: RankedEvents) -> np.ndarray:
    """Return whether each ranked detection is a true positive at `MATCH_TIOU`."""
    return match_detections(events.detections, events.annotations, [MATCH_TIOU])[:, 0] >= 0


def compute_precision_recall(
    events: RankedEvents, labels: Sequence[str], min_score: float
) -> Metrics:
    """Score the detections whose score is at least `min_score`.

    They are matched as for mAP, at a tIoU of 0.5. For the confusion matrix, the unmatched ones are
    then matched to the unmatched annotations of any class.

    Parameters
    ----------
    events : RankedEvents
        The result of `rank_events`.
    labels : sequence of str
        The name of each class index.
    min_score : float
        The score threshold.

    Returns
    -------
    dict
        "precision", "recall" and "f1" are pooled over the classes, with the counts "n_correct",
        "n_events" and "n_actions". "classes" has the same keys for each class that has an action
        or an event. "confusion" lists [annotated label, detected label, count], where None stands
        for a false event or a missed action.

    Examples
    --------
    >>> video = VideoEvents([[0, 4], [6, 9]], [0.9, 0.8], [0, 0], [[0, 4], [6, 9]], [0, 1])
    >>> metrics = compute_precision_recall(rank_events([video]), ["sit", "stand"], 0.5)
    >>> metrics["f1"], metrics["confusion"]
    (0.5, [['sit', 'sit', 1], ['stand', 'sit', 1]])
    """
    detections = events.detections.select_rows(events.scores >= min_score)
    annotations, background = events.annotations, len(labels)
    counts: Counter[tuple[int, int]] = Counter()
    for same_class in True, False:
        matches = match_detections(detections, annotations, [MATCH_TIOU], same_class)[:, 0]
        matched = matches[matches >= 0]
        pairs = np.column_stack([annotations.classes[matched], detections.classes[matches >= 0]])
        counts.update(map(tuple, pairs.tolist()))
        detections = detections.select_rows(matches < 0)
        annotations = annotations.select_rows(
            np.delete(np.arange(len(annotations.videos)), matched)
        )
    counts.update((background, k) for k in detections.classes.tolist())
    counts.update((k, background) for k in annotations.classes.tolist())

    totals = np.zeros((background + 1, 3), int)  # Correct events, events and actions.
    for (annotated, detected), count in counts.items():
        totals[detected, :2] += count * (annotated == detected), count
        totals[annotated, 2] += count
    names = [*labels, None]
    return {
        "min_score": min_score,
        "match_tiou": MATCH_TIOU,
        **_compute_scores(*totals[:-1].sum(axis=0).tolist()),
        "classes": {
            label: _compute_scores(*class_totals)
            for label, class_totals in zip(labels, totals[:-1].tolist(), strict=True)
            if any(class_totals)
        },
        "confusion": [[names[i], names[j], count] for (i, j), count in sorted(counts.items())],
    }


def _compute_scores(n_correct: int, n_events: int, n_actions: int) -> Metrics:
    return {
        "n_correct": n_correct,
        "n_events": n_events,
        "n_actions": n_actions,
        "precision": n_correct / max(n_events, 1),
        "recall": n_correct / max(n_actions, 1),
        "f1": 2 * n_correct / max(n_events + n_actions, 1),
    }


def format_precision_recall(metrics: Metrics, source: str = "") -> str:
    """Format a result of `compute_precision_recall` as a table of classes and a confusion matrix.

    `source` names the videos in the title, as in "12 held-out videos".
    """
    classes = metrics["classes"]
    names = [f"{i} {to_single_line(label)}" for i, label in enumerate(classes, 1)]
    rows = [["Class", "Actions", "Events", "Precision", "Recall", "F1"]]
    for name, scores in zip([*names, "All"], [*classes.values(), metrics], strict=True):
        percentages = [format_percent(scores[key]) for key in ("precision", "recall", "f1")]
        rows.append([name, str(scores["n_actions"]), str(scores["n_events"]), *percentages])
    title = "Events with a score of at least {min_score:g}, matched at tIoU {match_tiou:g}"
    title = title.format(**metrics) + (f", on {source}:" if source else ":")
    return "\n".join([title, *align_columns(rows), "", *_format_confusion(metrics, names)])


def _format_confusion(metrics: Metrics, names: Sequence[str]) -> list[str]:
    counts = {(annotated, detected): count for annotated, detected, count in metrics["confusion"]}
    if len(names) > MAX_MATRIX_CLASSES:
        errors = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda p: -counts[p])
        rows = [
            [" -> ".join(to_single_line(label or "(none)") for label in pair), str(counts[pair])]
            for pair in errors[:MAX_LISTED]
        ]
        return align_columns([["Most frequent errors: annotated -> detected", "Count"], *rows])
    labels = [*metrics["classes"], None]
    header = ["Annotated \\ detected", *map(str, range(1, len(labels))), "missed"]
    rows = [
        [name, *(str(counts.get((annotated, detected), ".")) for detected in labels)]
        for name, annotated in zip([*names, "no action"], labels, strict=True)
    ]
    return align_columns([header, *rows])


def describe_usability(metrics: Metrics) -> str:
    """Return a sentence on whether F1 reaches `MIN_USABLE_F1`, overall and for each class."""
    minimum = f"{MIN_USABLE_F1:.0%}"
    if metrics["f1"] < MIN_USABLE_F1:
        return (
            f"This detector is not usable: its F1 of {metrics['f1']:.1%} is below {minimum}. It "
            f"finds {metrics['recall']:.0%} of the actions, and {metrics['precision']:.0%} of its "
            "events are correct. Annotate more actions, and check that none is missing."
        )
    if weak := [label for label, row in metrics["classes"].items() if row["f1"] < MIN_USABLE_F1]:
        return f"This detector is not usable for {format_labels(weak)}: F1 is below {minimum}."
    return f"F1 is at least {minimum} for each of these classes."


def format_labels(labels: Iterable[str]) -> str:
    """Quote the first `MAX_LISTED` of `labels`, and count the others."""
    labels = list(labels)
    remainder = f" and {len(labels) - MAX_LISTED} more" if labels[MAX_LISTED:] else ""
    return ", ".join(map(repr, labels[:MAX_LISTED])) + remainder
