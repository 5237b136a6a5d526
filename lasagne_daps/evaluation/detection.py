"""Detection mAP, as ActivityNet's `eval_detection.py` computes it.

Times are in seconds, and Ambiguous intervals are excluded. For each class, the detections of all
videos are sorted by descending score. Each is matched to the unmatched annotation of its class and
video with the highest tIoU, if that is >= the threshold; otherwise it is a false positive.
"""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.annotations import Columns, LabelMap
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.evaluation.classes import index_classes
from lasagne_daps.evaluation.inputs import (
    AnnotationSource,
    EvaluationInputs,
    EvaluationOptions,
    ProposalSource,
    read_inputs,
)
from lasagne_daps.evaluation.matching import match_detections
from lasagne_daps.evaluation.pairing import VideoPair, hash_arrays, pair_videos
from lasagne_daps.evaluation.precision_recall import (
    RankedEvents,
    VideoEvents,
    compute_precision_recall,
    rank_events,
)
from lasagne_daps.evaluation.protocols import PROTOCOLS
from lasagne_daps.evaluation.scores import build_metadata, collect_notes


class DetectionSet(NamedTuple):
    """One system's detections and the annotations, in seconds and with common class indices.

    The video indices of `events` count `pairs`, and then the videos without annotations. `labels`
    names the annotated classes, and then those that are only detected. `matches` is the result of
    `match_detections` at the protocol's thresholds.
    """

    inputs: EvaluationInputs
    pairs: list[VideoPair]
    events: RankedEvents
    matches: np.ndarray
    labels: list[str]
    notes: list[str]


def evaluate_detections(
    detections: ProposalSource,
    annotations: AnnotationSource,
    *,
    min_score: float | None = None,
    protocol: str | None = None,
    ambiguous: bool = True,
    count_missing: bool = True,
    max_proposals: int | None = None,
    fps: float | None = None,
    subset: str | None = None,
    unit: str | None = None,
    columns: Columns = None,
    label_map: LabelMap = None,
    point_length: float | None = None,
    check: bool = True,
) -> Metrics:
    """Score labeled segments by mean average precision (mAP).

    Parameters
    ----------
    detections : path-like, Proposals or mapping
        A file, a result of `detect` or `read_proposals`, or a mapping from video names to
        {"segments": (n, 2), "scores": (n,), "labels": (n,)}.
    annotations : path-like, Annotations or mapping
        A file, a result of `read_annotations`, or a mapping from video names to
        {"segments": (M, 2), "labels": (M,)}. Without labels there is one class.
    min_score : float, optional
        Also report the precision, recall and F1 of the detections with at least this score. It does
        not affect mAP.
    protocol : {"thumos", "activitynet"}, optional
        Selects the tIoU thresholds: 0.3 to 0.7, or 0.5 to 0.95. The default is as for `evaluate`.
    ambiguous, count_missing, max_proposals
        Options of `evaluate` that do not apply to mAP. Only their defaults are accepted.
    fps, subset, unit, columns, label_map, point_length, check
        See `evaluate`.

    Returns
    -------
    dict
        "mAP" at each of "detection_tious", their mean "average_mAP", and each class's "ap", all as
        fractions. docs/proposal-metrics.md lists the other keys.

    Examples
    --------
    >>> annotations = {"clip": {"segments": [[10, 20], [40, 50]], "labels": ["jump", "dive"]}}
    >>> detections = {"clip": {"segments": [[10, 20]], "scores": [0.9], "labels": ["jump"]}}
    >>> evaluate_detections(detections, annotations)["average_mAP"]
    0.5
    """
    if min_score is not None and not (isinstance(min_score, Real) and np.isfinite(min_score)):
        raise InputError(f"--min-score is {min_score!r}; give a finite number")
    options = EvaluationOptions.from_arguments(locals())
    [inputs] = read_detection_inputs([detections], annotations, options)
    detection_set = collect_detections(inputs)
    metrics = score_detections(detection_set)
    if min_score is not None:
        metrics |= compute_precision_recall(detection_set.events, detection_set.labels, min_score)
        metrics["signature"] += f"|min_score:{min_score!r}"
    return metrics


def read_detection_inputs(
    results: Sequence[ProposalSource], annotations: AnnotationSource, options: EvaluationOptions
) -> list[EvaluationInputs]:
    """Call `read_inputs`, after rejecting the `options` that apply only to average recall."""
    for flag, is_set in (
        ("--no-ambiguous", not options.ambiguous),
        ("--drop-missing", not options.count_missing),
        ("--max-proposals", options.max_proposals is not None),
    ):
        if is_set:
            raise InputError(
                f"{flag} has no effect on mAP, which counts every video and detection and excludes "
                "Ambiguous intervals; omit it"
            )
    return read_inputs(results, annotations, options)


def collect_detections(inputs: EvaluationInputs) -> DetectionSet:
    """Pair the videos, resolve the classes, and rank and match the detections of all videos."""
    pairs, videos = pair_videos(inputs, "seconds", False), inputs.proposals.videos
    labels = {
        name: [""] * len(video.scores) if video.labels is None else list(map(str, video.labels))
        for name, video in videos.items()
    }
    notes = collect_notes(inputs, pairs, "detections")
    index = index_classes(
        inputs, set().union(*(pair.labels for pair in pairs)), set().union(*labels.values())
    )
    classes = {name: np.array([index.indices[x] for x in labels[name]], int) for name in videos}
    events, empty = [], np.empty(0, int)
    for pair in pairs:
        name, annotated = pair.proposal_name, np.array([index.indices[x] for x in pair.labels])
        scores = empty if name is None else np.asarray(videos[name].scores)[pair.order]
        detected = empty if name is None else classes.pop(name)[pair.order]
        events.append(VideoEvents(pair.ranked, scores, detected, pair.ground_truth, annotated))
    # The remaining videos have no annotations, so the unit of their segments is irrelevant.
    events += [
        VideoEvents(videos[name].segments, videos[name].scores, detected, empty, empty)
        for name, detected in classes.items()
    ]
    ranked = rank_events(events)
    tious = PROTOCOLS[inputs.protocol].map_tious
    matches = match_detections(ranked.detections, ranked.annotations, tious)
    return DetectionSet(inputs, pairs, ranked, matches, index.names, notes + index.notes)


def score_detections(detection_set: DetectionSet) -> Metrics:
    """Compute mAP, and return the metrics JSON."""
    inputs, pairs, (detections, _, annotations), matches, labels, notes = detection_set
    tious = PROTOCOLS[inputs.protocol].map_tious
    hits = matches >= 0
    class_sizes = np.bincount(annotations.classes)
    class_rows = group_rows(detections.classes, len(class_sizes))
    AP = np.array(
        [average_precision(hits[r], n) for r, n in zip(class_rows, class_sizes, strict=True)]
    )

    table = np.column_stack(annotations)
    checksums = hash_arrays([table[np.lexsort(table.T)]]), hash_arrays(detections)
    fields = "metric:mAP|evaluator:activitynet|annotations:{}|detections:{}".format(*checksums)
    evaluator = f"mAP as ActivityNet's eval_detection.py, at tIoU {tious[0]:g} to {tious[-1]:g}"
    return {
        **build_metadata(inputs, "detections", evaluator, fields),
        "n_videos": len(pairs),
        "n_annotations": int(class_sizes.sum()),
        "n_detections": len(hits),
        "detection_tious": tious.tolist(),
        "mAP": AP.mean(axis=0).tolist(),
        "average_mAP": float(AP.mean()),
        "ap": dict(zip(labels, AP.tolist(), strict=False)),
        "notes": notes,
    }


def group_rows(classes: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Return the ascending row indices of each of the first `n_classes` classes."""
    ends = np.bincount(classes, minlength=n_classes).cumsum()[:n_classes]
    return np.split(np.argsort(classes, kind="stable"), ends)[:-1]


def average_precision(hits: np.ndarray, n_annotations: int) -> np.ndarray:
    """Compute one class's AP at T thresholds, from its ranked detections' (n, T) true positives."""
    precision = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
    interpolated = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    return (interpolated * hits).sum(axis=0) / n_annotations
