"""Sentence localization scores, as WS-DEC's evaluator computes them.

R@1 is the fraction of submitted sentences whose IoU is above a threshold, and mIoU is their mean
IoU. Omitted sentences are not penalized, so the coverage is reported too. A sentence with several
windows is scored against the one with the highest IoU, as in QVHighlights.
"""

from collections import Counter, defaultdict, deque
from dataclasses import replace
from itertools import chain

import numpy as np

from lasagne_daps.common.annotations import normalize_text
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.scoring.scores import AnnotationScores, Metrics, VideoScores
from lasagne_daps.common.version import get_code_version
from wsdec_theano.scoring.inputs import (
    References,
    ScoringInputs,
    SubmissionSource,
    compute_official_iou,
    get_event_bounds,
    load_inputs,
    load_submission,
)
from wsdec_theano.submissions import Event

TIOUS = (0.1, 0.3, 0.5, 0.7, 0.9)
LOCALIZATION_METRICS = ("mIoU", *(f"R@1_{tiou}" for tiou in TIOUS))
_TOLERANCE_SECONDS = 0.5  # A submission may round its "gt_timestamp".
_CONFLICTS = 'Entries scored against a "gt_timestamp" that differs from the references'
_REPEATS = "Entries after the first for a sentence with several windows, which are ignored"


def evaluate_localization(
    submission: SubmissionSource, references: References | None = None, *, check: bool = True
) -> Metrics:
    """Score localized sentences against their ground-truth segments.

    Parameters
    ----------
    submission : str, path, Submission or dict
        The predictions. A dictionary maps each video to a list of (start, end, sentence).
    references : str, path, Annotations or dict, or a list of them, optional
        Used for the coverage, and for the ground truth of entries without a `gt_timestamp`.
    check : bool
        If true, times that appear to be in the wrong unit raise `InputError`.

    Returns
    -------
    dict
        `mIoU`, `R@1_0.1` to `R@1_0.9`, `sentences` (the number scored), `coverage` (the fraction of
        the reference sentences that were submitted, or None), `evaluator`, `interpretation` (how
        the files were read), `notes`, `code_version` and `signature`.

    Examples
    --------
    >>> references = {"v": {"segments": [[0, 10], [10, 20]], "sentences": ["he runs", "he dives"]}}
    >>> scores = evaluate_localization({"v": [(0, 8, "he runs")]}, references)
    >>> round(scores["mIoU"], 6), scores["coverage"]
    (0.8, 0.5)
    """
    return score_localization(submission, references, check=check).summary


def score_localization(
    submission: SubmissionSource, references: References | None = None, *, check: bool = True
) -> VideoScores:
    """Score localized sentences, and keep each video's scores for bootstrap intervals.

    Parameters
    ----------
    submission, references, check
        As in `evaluate_localization`.

    Returns
    -------
    VideoScores
        Each video is weighted by its number of sentences. `summary` is the result of
        `evaluate_localization`.
    """
    inputs = load_inputs(*load_submission(submission), references)
    names = sorted(name for name, events in inputs.predicted.items() if events)
    has_ground_truth = any(event.ground_truth for event in chain(*inputs.predicted.values()))
    counts: Counter[str] = Counter()
    pairs = [_pair_events(inputs, name, counts) for name in names]
    inputs = replace(inputs, predicted=inputs.predicted | dict(zip(names, pairs, strict=True)))
    ground_truth = {
        name: np.array([event.ground_truth for event in inputs.predicted[name]], float)
        for name in names
    }
    notes = [f"{description}: {count:,}" for description, count in counts.items()]
    if check:
        if counts[_CONFLICTS] > sum(map(len, pairs)) / 2:
            raise InputError(
                f'{inputs.submission_name}: {counts[_CONFLICTS]:,} values of "gt_timestamp" differ '
                f"from {inputs.reference_names}; give the references that it was made for, or "
                '--no-check to score against "gt_timestamp"'
            )
        notes += inputs.check_time_scales(ground_truth, annotated=not has_ground_truth)
    rows, annotation_scores = np.zeros((len(LOCALIZATION_METRICS), len(names))), []
    for column, name in enumerate(names):
        iou = compute_official_iou(get_event_bounds(inputs.predicted[name]), ground_truth[name])
        rows[:, column] = iou.mean(), *(iou[:, None] > TIOUS).mean(axis=0)
        annotation_scores.append(AnnotationScores(iou, np.diff(ground_truth[name])[:, 0]))
    weights = np.array([len(inputs.predicted[name]) for name in names], int)
    values = dict(zip(LOCALIZATION_METRICS, rows, strict=True))
    has_windows = any(len(query) > 1 for query in chain(*inputs.queries.values()))
    summary = {
        **{name: float(row @ weights / max(weights.sum(), 1)) for name, row in values.items()},
        "sentences": int(weights.sum()),
        "coverage": _compute_coverage(inputs),
        "evaluator": "localization as WS-DEC's evaluator"
        + ", against the best window as in QVHighlights" * has_windows,
        "interpretation": inputs.get_interpretation("localization"),
        "notes": notes,
        "code_version": get_code_version(),
        "signature": f"localization:wsdec|{inputs.provenance}",
    }
    return VideoScores(
        names,
        values,
        weights,
        summary,
        annotation_scores=annotation_scores,
        annotation_metric="mIoU",
    )


def _pair_events(inputs: ScoringInputs, name: str, counts: Counter[str]) -> list[Event]:
    """Return a video's scored events, each with its ground truth, and count the irregular ones."""
    queries, events = inputs.queries.get(name, []), inputs.predicted[name]
    sentences = [_normalize_sentence(event.sentence) for event in events]
    query_indices: dict[str, list[int]] = defaultdict(list)
    for index, query in enumerate(queries):
        query_indices[_normalize_sentence(query[0].sentence)].append(index)
    # The occurrences of a repeated sentence answer its queries in the order of the references.
    unused = {}
    for sentence, count in Counter(sentences).items():
        indices = query_indices[sentence]
        is_per_window = count > len(indices)
        unused[sentence] = deque(
            i for i in indices for _ in queries[i][: None if is_per_window else 1]
        )

    paired, answered = [], set()
    for number, (event, sentence) in enumerate(zip(events, sentences, strict=True), 1):
        query_index = unused[sentence].popleft() if unused[sentence] else None
        if event.ground_truth:
            candidates = chain(
                [] if query_index is None else [query_index], query_indices[sentence]
            )
            matching = (i for i in candidates if _has_window(queries[i], event.ground_truth))
            query_index = next(matching, None)
            if query_index is None and query_indices[sentence]:
                counts[_CONFLICTS] += 1
            if query_index is None or len(queries[query_index]) == 1:
                paired.append(event)
                continue
        if query_index is None:
            raise InputError(
                f'{inputs.submission_name}: video {name!r}, entry {number} has no "gt_timestamp"; '
                "add it, pass references that contain this sentence, or use --task captions"
            )
        if query_index in answered:
            counts[_REPEATS] += 1
            continue
        answered.add(query_index)
        windows = get_event_bounds(queries[query_index])
        best = (
            compute_official_iou(get_event_bounds([event]), windows).argmax()
            if windows[1:].size
            else 0
        )
        paired.append(replace(event, ground_truth=tuple(windows[best].tolist())))
    return paired


def _has_window(query: list[Event], bounds: tuple[float, float]) -> bool:
    return any(
        max(abs(window.start - bounds[0]), abs(window.end - bounds[1])) <= _TOLERANCE_SECONDS
        for window in query
    )


def _normalize_sentence(sentence: str) -> str:
    return " ".join(normalize_text(sentence).lower().split())


def _compute_coverage(inputs: ScoringInputs) -> float | None:
    expected = {name: len(queries) for name, queries in inputs.queries.items()}
    submitted = sum(
        min(len(inputs.predicted.get(name, [])), count) for name, count in expected.items()
    )
    return submitted / sum(expected.values()) if expected else None
