"""The types of false positive and the missed actions of a detector, as DETAD defines them.

DETAD is Alwassel et al., "Diagnosing Error in Temporal Action Detectors", ECCV 2018.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lasagne_daps.common.annotations import Columns, LabelMap
from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.evaluation.detection import (
    DetectionSet,
    average_precision,
    collect_detections,
    group_rows,
    score_detections,
)
from lasagne_daps.evaluation.inputs import (
    AnnotationSource,
    EvaluationOptions,
    ProposalSource,
    read_inputs,
)
from lasagne_daps.evaluation.matching import find_overlaps

OUTCOMES = ("true_positive", "duplicate", "wrong_label", "localization", "confusion", "background")
BACKGROUND_TIOU = 0.1
# A match at or below this normalized precision is ranked too low to count.
MIN_NORMALIZED_PRECISION = 0.05
# The upper bounds, in seconds, of all length ranges but the last.
LENGTH_BOUNDS = {"thumos": (3, 6, 12, 18), "activitynet": (30, 60, 120, 180)}


def analyze_detections(
    detections: ProposalSource,
    annotations: AnnotationSource,
    *,
    protocol: str | None = None,
    fps: float | None = None,
    subset: str | None = None,
    unit: str | None = None,
    columns: Columns = None,
    label_map: LabelMap = None,
    point_length: float | None = None,
    check: bool = True,
) -> Metrics:
    """Classify a detector's false positives, and count the actions that it misses.

    Parameters
    ----------
    detections, annotations
        See `evaluate_detections`.
    protocol, fps, subset, unit, columns, label_map, point_length, check
        See `evaluate_detections`. The protocol also selects the ranges of lengths.

    Returns
    -------
    dict
        The keys of `evaluate_detections`, and "outcomes", "misses_by_length" and "misses_by_class",
        which docs/error-analysis.md describes.

    Examples
    --------
    >>> annotations = {"clip": [[10, 20]]}
    >>> detections = {"clip": [[40, 50, 0.9], [10, 20, 0.8]]}
    >>> analyze_detections(detections, annotations)["outcomes"]["background"]["average_mAP_gain"]
    0.5
    """
    recall_options = {"ambiguous": True, "count_missing": True, "max_proposals": None}
    options = EvaluationOptions.from_arguments(locals() | recall_options)
    [inputs] = read_inputs([detections], annotations, options)
    detection_set = collect_detections(inputs)
    for pair in detection_set.pairs:  # Lengths are in seconds, so this raises without a frame rate.
        inputs.annotations[pair.name].seconds(pair.fps)
    metrics = score_detections(detection_set)
    return metrics | _summarize_outcomes(detection_set, metrics) | _count_misses(detection_set)


def classify_detections(detection_set: DetectionSet, tious: Sequence[float]) -> np.ndarray:
    """Return the (n, T) index in `OUTCOMES` of each ranked detection at each threshold.

    A false positive is judged by the annotation of any class with the highest tIoU. In a tie, that
    is the first in the file.
    """
    detections, _, annotations = detection_set.events
    top_tiou, top_class = np.zeros(len(detections.classes)), detections.classes.copy()
    for rows, columns, overlaps in find_overlaps(detections, annotations, BACKGROUND_TIOU, False):
        order = np.lexsort((columns, -overlaps, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        top_tiou[rows[best]] = overlaps[best]
        top_class[rows[best]] = annotations.classes[columns[best]]
    outcomes = np.where(
        top_tiou[:, None] >= tious, OUTCOMES.index("duplicate"), OUTCOMES.index("localization")
    )
    outcomes[top_class != detections.classes] += 1  # To wrong_label, or to confusion.
    outcomes[top_tiou < BACKGROUND_TIOU] = OUTCOMES.index("background")
    return np.where(detection_set.matches >= 0, OUTCOMES.index("true_positive"), outcomes)


def _summarize_outcomes(detection_set: DetectionSet, metrics: Metrics) -> Metrics:
    outcomes = classify_detections(detection_set, metrics["detection_tious"])
    class_sizes = np.bincount(detection_set.events.annotations.classes)
    class_rows = group_rows(detection_set.events.detections.classes, len(class_sizes))
    by_class = [(outcomes[rows], n) for rows, n in zip(class_rows, class_sizes, strict=True)]
    top_outcomes = np.concatenate([ranked[:n] for ranked, n in by_class])
    summary = {}
    for index, name in enumerate(OUTCOMES):
        summary[name] = {
            "counts": (outcomes == index).sum(axis=0).tolist(),
            "top_counts": (top_outcomes == index).sum(axis=0).tolist(),
        }
        if index:
            AP = [
                average_precision(column[column != index, None] == 0, n)
                for ranked, n in by_class
                for column in ranked.T
            ]
            summary[name]["average_mAP_gain"] = max(float(np.mean(AP)) - metrics["average_mAP"], 0)
    return {"outcomes": summary}


def _count_misses(detection_set: DetectionSet) -> Metrics:
    (detections, _, annotations), matches = detection_set.events, detection_set.matches
    class_sizes = np.bincount(annotations.classes)
    confident_matches = matches.copy()
    for rows, size in zip(
        group_rows(detections.classes, len(class_sizes)), class_sizes, strict=True
    ):
        hits = matches[rows] >= 0
        # The precision that the class would have with the mean number of annotations.
        scaled_hits = hits.cumsum(axis=0) / size * class_sizes.mean()
        precision = scaled_hits / (scaled_hits + (~hits).cumsum(axis=0))
        confident_matches[rows] = np.where(precision > MIN_NORMALIZED_PRECISION, matches[rows], -1)
    indices = np.arange(len(annotations.classes))
    is_missed = {
        key: np.column_stack([~np.isin(indices, column) for column in values.T])
        for key, values in (("missed", confident_matches), ("unmatched", matches))
    }

    def summarize_groups(names: Sequence[str], groups: np.ndarray) -> Metrics:
        return {
            name: {"n_annotations": len(rows)}
            | {key: mask[rows].sum(axis=0).tolist() for key, mask in is_missed.items()}
            for name, rows in zip(names, group_rows(groups, len(names)), strict=True)
            if len(rows)
        }

    bounds = LENGTH_BOUNDS[detection_set.inputs.protocol]
    ranges = [f"{a} to {b} s" for a, b in pairwise([0, *bounds])] + [f"over {bounds[-1]} s"]
    length_groups = np.searchsorted(bounds, np.diff(annotations.segments)[:, 0])
    return {
        "misses_by_length": summarize_groups(ranges, length_groups),
        "misses_by_class": summarize_groups(detection_set.labels, annotations.classes),
    }
