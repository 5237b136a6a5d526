"""Comparing systems' proposals or detections by a paired bootstrap over videos."""

from collections.abc import Mapping, Sequence
from itertools import chain

from lasagne_daps.common.annotations import Columns, LabelMap
from lasagne_daps.common.bootstrap import validate_bootstrap
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.scoring.comparison import Systems, compare_results, to_result_lists
from lasagne_daps.common.scoring.curves import average_curves
from lasagne_daps.common.scoring.scores import Metrics, VideoScores, compute_paired_bootstrap
from lasagne_daps.evaluation.detection import collect_detections, read_detection_inputs
from lasagne_daps.evaluation.detection_bootstrap import build_detection_scores
from lasagne_daps.evaluation.inputs import (
    AnnotationSource,
    EvaluationInputs,
    EvaluationOptions,
    ProposalSource,
    read_inputs,
)
from lasagne_daps.evaluation.scores import score_inputs
from lasagne_daps.evaluation.tables import AR_AXES, TIOU_AXES, format_title


def compare(
    a: ProposalSource,
    b: ProposalSource,
    annotations: AnnotationSource,
    *,
    by: str | Sequence[str] = (),
    draws: int = 1000,
    seed: int = 0,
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
    """Compare the average recall of two sets of proposals by a paired bootstrap over videos.

    Parameters
    ----------
    a, b : path-like, Proposals or mapping
        The baseline's proposals and the other system's, in any form that `evaluate` accepts.
    annotations : path-like, Annotations or mapping
        See `evaluate`.
    by, draws, seed
        See `compare_systems`.
    protocol, ambiguous, count_missing, max_proposals, fps, subset, unit, columns
        See `evaluate`.
    label_map, point_length, check
        See `evaluate`.

    Returns
    -------
    dict
        The keys of `compare_systems`. In addition, "a" and "b" are each system's metrics, and
        "ar_at" maps each N to both scores, their "difference" b - a, its "interval" and "p_value".

    Examples
    --------
    >>> annotations = {"clip": [[10, 20], [40, 50]]}
    >>> baseline = {"clip": [[10, 20, 0.9], [70, 80, 0.4]]}
    >>> improved = {"clip": [[10, 20, 0.9], [40, 50, 0.4]]}
    >>> compare(baseline, improved, annotations)["ar_at"]["100"]["difference"]
    0.5
    """
    options = EvaluationOptions.from_arguments(locals())
    systems = {"A": [a], "B": [b]}
    return compare_systems(systems, annotations, by=by, draws=draws, seed=seed, **vars(options))


def compare_systems(
    systems: Mapping[str, ProposalSource | Sequence[ProposalSource]],
    annotations: AnnotationSource,
    *,
    task: str = "proposals",
    by: str | Sequence[str] = (),
    draws: int = 1000,
    seed: int = 0,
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
    """Score several systems' results, and compare each with the first by a paired bootstrap.

    Parameters
    ----------
    systems : mapping
        Each system's name, and its proposals in any form that `evaluate` accepts. A list holds one
        set of proposals per training seed.
    annotations : path-like, Annotations or mapping
        See `evaluate`.
    task : {"proposals", "detections"}
        Score the results by average recall, or by mAP.
    by : {"class", "length"} or a sequence of them
        Also report AR@100 for each action class, or for each range of action lengths. For
        detections, "class" reports the average AP.
    draws : int
        The number of bootstrap resamples.
    seed : int
        The seed of the bootstrap.
    protocol, ambiguous, count_missing, max_proposals, fps, subset, unit, columns
        See `evaluate`.
    label_map, point_length, check
        See `evaluate`.

    Returns
    -------
    dict
        The comparison JSON of docs/comparing.md, for `format_comparison` and `write_comparison`.
    """
    validate_bootstrap(draws, seed)
    options = EvaluationOptions.from_arguments(locals())
    if task not in ("proposals", "detections"):
        raise InputError(f"unknown task {task!r}; choose proposals or detections")
    is_map = task == "detections"
    if is_map and isinstance(by, Sequence) and "length" in by:
        raise InputError("--by length does not apply to mAP; `daps analyze` lists misses by length")
    results, read = to_result_lists(systems), read_detection_inputs if is_map else read_inputs
    inputs = read(list(chain(*results.values())), annotations, options)

    def score_run(run: EvaluationInputs) -> VideoScores:
        return build_detection_scores(collect_detections(run)) if is_map else score_inputs(run)

    def score_all(videos: set[str] | None) -> list[VideoScores]:
        return [score_run(run.select_videos(videos) if videos else run) for run in inputs]

    comparison, scores = compare_results(results, score_all, by=by, draws=draws, seed=seed)
    runs = list(chain(*scores.values()))
    title = format_title(max((run.summary for run in runs), key=lambda m: m["synthetic"]))
    curves = _build_map_curves(scores) if is_map else _build_recall_curves(scores)
    comparison |= {"task": task, "title": title, "curves": curves}
    if len(scores) == len(runs) == 2 and not is_map:
        a, b = runs
        differences = compute_paired_bootstrap(a, b, draws, seed)
        ar_at = {n: differences[f"AR@{n}"] for n in a.summary["ar_at"] if f"AR@{n}" in a.values}
        comparison |= {"ar_at": ar_at, "a": a.summary, "b": b.summary}
        comparison |= {"auc": differences["AUC"]} if "AUC" in differences else {}
    return comparison


def _build_map_curves(systems: Systems) -> list[Metrics]:
    """Return the plot of mAP against tIoU, averaged over seeds."""
    lines = {
        name: average_curves([(run.summary["detection_tious"], run.summary["mAP"]) for run in runs])
        for name, runs in systems.items()
    }
    return [{"lines": lines, "xlabel": "tIoU", "ylabel": "mAP"}]


def _build_recall_curves(systems: Systems) -> list[Metrics]:
    """Return the plots of AR against N and of recall against tIoU, averaged over seeds."""
    ar_curves, tiou_curves = {}, {}
    for name, runs in systems.items():
        seeds = [run.summary for run in runs]
        ar_curves[name] = average_curves(
            [(metrics["proposals_per_video"], metrics["average_recall"]) for metrics in seeds]
        )
        tiou_curves[name] = average_curves(
            [(metrics["tious"], metrics["recall_vs_tiou"]["100"]) for metrics in seeds]
        )
    ylabel = "Recall with up to 100 proposals per video"
    return [{"lines": ar_curves, **AR_AXES}, {"lines": tiou_curves, **TIOU_AXES, "ylabel": ylabel}]
