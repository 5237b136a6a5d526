"""Comparing caption or localization results by a paired bootstrap."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.bootstrap import validate_bootstrap
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.scoring.comparison import (
    Systems,
    compare_results,
    require_same_videos,
    to_result_lists,
)
from lasagne_daps.common.scoring.curves import average_curves
from lasagne_daps.common.scoring.scores import Metrics, VideoScores, compute_paired_bootstrap
from wsdec_theano.scoring.captions import score_captions
from wsdec_theano.scoring.inputs import (
    References,
    SubmissionSource,
    load_references,
    load_submission,
)
from wsdec_theano.scoring.localization import TIOUS, score_localization
from wsdec_theano.scoring.meteor import Meteor
from wsdec_theano.submissions import Submission

TASKS = ("captions", "localization")
_CAPTION_ONLY_OPTIONS = {
    "version": "--version",
    "metrics": "--metrics",
    "count_missing": "--drop-missing",
    "tious": "tious",
}


def score_task(
    result: SubmissionSource,
    references: References | None,
    task: str,
    *,
    seed: int = 0,
    version: int | None = None,
    metrics: Sequence[str] | None = None,
    meteor: Meteor | None = None,
    tious: Sequence[float] | None = None,
    count_missing: bool | None = None,
    check: bool = True,
) -> VideoScores:
    """Call `score_captions` or `score_localization`. An option that is None keeps its default."""
    options: dict[str, Any] = {
        "count_missing": count_missing,
        "metrics": metrics,
        "tious": tious,
        "version": version,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if task == "captions":
        return score_captions(
            result, references or [], seed=seed, meteor=meteor, check=check, **options
        )
    if task != "localization":
        raise InputError(f"unknown task {task!r}; choose {' or '.join(TASKS)}")
    for name in options:
        raise InputError(f"{_CAPTION_ONLY_OPTIONS[name]} has no effect on localization; remove it")
    return score_localization(result, references, check=check)


def compare(
    a: SubmissionSource,
    b: SubmissionSource,
    references: References | None = None,
    *,
    task: str | None = None,
    by: str | Sequence[str] = (),
    draws: int = 1000,
    seed: int = 0,
    version: int | None = None,
    metrics: Sequence[str] | None = None,
    meteor: Meteor | None = None,
    tious: Sequence[float] | None = None,
    count_missing: bool | None = None,
    check: bool = True,
) -> Metrics:
    """Score two results, and compare them by a paired bootstrap over videos.

    Parameters
    ----------
    a, b : str, path, Submission or dict
        The baseline's and the other system's predictions.
    references, task, by, draws, seed, version, metrics, meteor, tious, count_missing, check
        As in `compare_systems`.

    Returns
    -------
    dict
        The keys of both `compare_systems` and `compare_scores`. The systems are named A and B.

    Examples
    --------
    >>> references = {"v": {"segments": [[0, 10]], "sentences": ["he runs"]}}
    >>> a, b = {"v": [(0, 5, "he runs")]}, {"v": [(0, 8, "he runs")]}
    >>> comparison = compare(a, b, references, task="localization")
    >>> round(comparison["metrics"]["mIoU"]["difference"], 6)
    0.3
    """
    return compare_systems(
        {"A": [a], "B": [b]},
        references,
        task=task,
        by=by,
        draws=draws,
        seed=seed,
        version=version,
        metrics=metrics,
        meteor=meteor,
        tious=tious,
        count_missing=count_missing,
        check=check,
    )


def compare_systems(
    systems: Mapping[str, SubmissionSource | Sequence[SubmissionSource]],
    references: References | None = None,
    *,
    task: str | None = None,
    by: str | Sequence[str] = (),
    draws: int = 1000,
    seed: int = 0,
    version: int | None = None,
    metrics: Sequence[str] | None = None,
    meteor: Meteor | None = None,
    tious: Sequence[float] | None = None,
    count_missing: bool | None = None,
    check: bool = True,
) -> Metrics:
    """Score several systems, and compare each with the first by a paired bootstrap.

    Parameters
    ----------
    systems : dict
        Maps each system's name to its result, or to a list with one result per training seed.
        A result is a `submission` of `evaluate_captions`.
    references : str, path, Annotations or dict, or a list of them, optional
        The ground truth. It is optional for localization results that have `gt_timestamp`.
    task : {"captions", "localization"}, optional
        By default, "localization" if the entries have `gt_timestamp`, and otherwise "captions".
    by : "length", optional
        Also score the ground-truth segments grouped by length.
    draws, seed : int
        The number of bootstrap resamples of the videos, and their seed.
    version, metrics, tious, count_missing : optional
        As in `evaluate_captions`, with the same defaults. They are an error for localization.
    meteor, check
        As in `evaluate_captions`.

    Returns
    -------
    dict
        `systems`, `tables`, `groups` and `curves`, as described in docs/comparing.md. Pass it to
        `format_comparison` or `write_comparison`.
    """
    validate_bootstrap(draws, seed)
    result_lists, files = to_result_lists(systems), load_references(references)
    results = [load_submission(result)[0] for result in chain(*result_lists.values())]
    task = task or _infer_task(results)
    is_captions = task == "captions"

    with ExitStack() as stack:
        if is_captions and (metrics is None or "METEOR" in str(metrics)):
            meteor = meteor or stack.enter_context(Meteor())
        score = partial(
            score_task,
            references=files,
            task=task,
            seed=seed,
            version=version,
            metrics=metrics,
            meteor=meteor,
            tious=tious,
        )

        def score_all(videos: set[str] | None) -> list[VideoScores]:
            if not videos:
                return [score(r, count_missing=count_missing, check=check) for r in results]
            # The units have already been checked on all videos.
            subsets = (_select_videos(result, videos) for result in results)
            return [
                score(subset, count_missing=False if is_captions else None, check=False)
                for subset in subsets
            ]

        comparison, scores = compare_results(result_lists, score_all, by=by, draws=draws, seed=seed)
    runs = list(chain(*scores.values()))
    title = f"Dense captions (densevid_eval {version or 2018})"
    title = title if is_captions else "Sentence localization"
    title += ", synthetic data" * any(r.summary["signature"].endswith("|synthetic") for r in runs)
    comparison |= {"task": task, "title": title, "curves": _make_curves(scores)}
    for name, system_runs in scores.items():
        coverages: set[Any] = {run.summary.get("coverage") for run in system_runs} - {None, 1}
        comparison["systems"][name]["notes"] += [f"coverage is {c:.2%}" for c in sorted(coverages)]
    if len(scores) == len(runs) == 2:
        comparison |= compare_scores(*runs, draws=draws, seed=seed)
    return comparison


def _select_videos(result: SubmissionSource, videos: set[str]) -> Submission:
    submission = load_submission(result)[0]
    names = match_names(sorted(videos), submission.videos).values()
    return replace(submission, videos={name: submission.videos[name] for name in names})


def _make_curves(systems: Systems) -> list[Metrics]:
    """Return the plot panels of up to three metrics against the tIoU threshold."""

    def get_curves(metrics: Metrics) -> Metrics:
        if "per_tiou" in metrics:
            return {name: (metrics["tious"], y) for name, y in metrics["per_tiou"].items()}
        return {"R@1": (TIOUS, [metrics[f"R@1_{tiou}"] for tiou in TIOUS])}

    scored = list(get_curves(next(iter(systems.values()))[0].summary))
    shown = [name for name in ("METEOR", "CIDEr", "Recall") if name in scored] or scored[:3]
    return [
        {
            "lines": {
                name: average_curves([get_curves(run.summary)[metric] for run in runs])
                for name, runs in systems.items()
            },
            "xlabel": "tIoU",
            "ylabel": metric,
        }
        for metric in shown
    ]


def compare_scores(a: VideoScores, b: VideoScores, *, draws: int = 1000, seed: int = 0) -> Metrics:
    """Compare two results that are already scored, by a paired bootstrap over videos.

    Parameters
    ----------
    a, b : VideoScores
        Results of `score_captions` or `score_localization` on the same videos.
    draws, seed : int
        The number of bootstrap resamples, and their seed.

    Returns
    -------
    dict
        `metrics` holds each metric's `a`, `b`, `difference` (b - a), 95% `interval` and
        `p_value`. The other keys are `videos`, `draws`, `seed`, `evaluators`, `signatures` and
        `notes`.
    """
    for name, scores in ("a", a), ("b", b):
        require_type(
            name, scores, VideoScores, "the result of score_captions or score_localization"
        )
    require_same_videos([a, b])
    return {
        "metrics": compute_paired_bootstrap(a, b, draws, seed),
        "videos": len(a.videos),
        "draws": draws,
        "seed": seed,
        "evaluators": {"a": a.summary["evaluator"], "b": b.summary["evaluator"]},
        "signatures": {"a": a.summary["signature"], "b": b.summary["signature"]},
        "notes": {"a": a.summary.get("notes", []), "b": b.summary.get("notes", [])},
    }


def _infer_task(results: Sequence[SubmissionSource]) -> str:
    """Return the task of the results, or raise `InputError` if they are for different tasks."""
    sources = {
        TASKS[submission.is_localization]: source
        for submission, source in map(load_submission, results)
        if any(submission.videos.values())
    }
    if len(sources) > 1:
        raise InputError(
            f'{sources["localization"]} contains localized sentences (with a "gt_timestamp") but '
            f"{sources['captions']} contains captions; compare results of the same task"
        )
    return next(iter(sources), "captions")
