"""Comparing any number of systems, each with one result per training seed."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from lasagne_daps.common.bootstrap import compute_confidence_interval, summarize_paired_difference
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.scoring.scores import Metrics, VideoScores
from lasagne_daps.common.version import get_code_version

COMPARISON_VERSION = 1
GROUPINGS = ("class", "length")

Runs = Sequence[VideoScores]
Systems = dict[str, list[VideoScores]]


def estimate_metrics(
    runs: Runs, baseline: Runs = (), *, draws: int = 1000, seed: int = 0
) -> dict[str, Metrics]:
    """Estimate a system's metrics, with intervals that cover the variance of videos and seeds.

    Parameters
    ----------
    runs : sequence of VideoScores
        The system's scores, one per training seed.
    baseline : sequence of VideoScores, optional
        Another system's scores on the same videos.
    draws, seed : int
        The number of bootstrap resamples of the videos, and their seed.

    Returns
    -------
    dict
        For each metric: `mean`, `deviation` over the runs (None for one run), the 95% `interval`,
        and `capped`, which is true if a run has fewer proposals than the metric's N. With a
        `baseline`, also `difference`, the paired `difference_interval` and `p_value`.
    """
    require_same_videos([*runs, *baseline])
    system_samples = _resample_runs(runs, draws, seed, 1)
    baseline_samples = _resample_runs(baseline, draws, seed, 2) if baseline else {}
    rows = {}
    for name, samples in system_samples.items():
        row = rows[name] = _summarize_runs([run.mean(name) for run in runs])
        row["interval"] = list(compute_confidence_interval(np.maximum(samples, 0)))
        row["capped"] = any(name in run.capped for run in runs)
        if name in baseline_samples:
            baseline_mean = float(np.mean([run.mean(name) for run in baseline]))
            paired = summarize_paired_difference(
                baseline_mean, row["mean"], baseline_samples[name], samples
            )
            row |= {key: paired[key] for key in ("difference", "p_value")}
            row["difference_interval"] = paired["interval"]
    return rows


def _resample_runs(runs: Runs, n_resamples: int, seed: int, stream: int) -> dict[str, np.ndarray]:
    """Return the runs' mean on each resample, plus their standard error times Student's t."""
    resampled, n = [run.resample(n_resamples, seed) for run in runs], len(runs)
    t = np.random.default_rng([seed, stream]).standard_t(max(n - 1, 1), n_resamples)
    samples = {}
    for name in resampled[0]:
        deviation = _summarize_runs([run.mean(name) for run in runs])["deviation"] or 0
        samples[name] = np.mean([run[name] for run in resampled], axis=0) + t * deviation / n**0.5
    return samples


def _summarize_runs(values: Sequence[float]) -> Metrics:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "deviation": deviation}


def _get_video_weights(scores: VideoScores) -> set[tuple[str, float]]:
    return set(zip(scores.videos, scores.weights.tolist(), strict=True))


def require_same_videos(results: Runs) -> None:
    """Raise `InputError` unless all results have the same videos and weights, as pairing needs."""
    for other in results[1:]:
        if mismatches := _get_video_weights(results[0]) ^ _get_video_weights(other):
            raise InputError(
                f"the results were not scored on the same annotations, as in video "
                f"{min(mismatches)[0]!r}; a paired comparison needs identical annotations"
            )


def to_result_lists(systems: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Normalize each system's result, or list of results, to a list."""
    require_type("systems", systems, Mapping, "a dictionary of each name's results")
    lists = {str(k): list(v) if isinstance(v, list | tuple) else [v] for k, v in systems.items()}
    if not lists or not all(name.strip() and results for name, results in lists.items()):
        raise InputError("systems: pass at least one system, each with a name and a result")
    return lists


def compare_results(
    systems: Mapping[str, Sequence[object]],
    score: Callable[[set[str] | None], list[VideoScores]],
    *,
    by: str | Sequence[str],
    draws: int,
    seed: int,
) -> tuple[Metrics, Systems]:
    """Return the comparison JSON without its title and curves, and its first table's scores.

    `score(videos)` must score all results of `systems` in order, on `videos` or, for None, on all.
    """
    groupings = [by] if isinstance(by, str) else by
    if not isinstance(groupings, list | tuple) or not all(g in GROUPINGS for g in groupings):
        raise InputError(f"cannot group by {by!r}; choose {' or '.join(GROUPINGS)}")
    results = score(None)
    weights = list(map(_get_video_weights, results))
    covered = [
        {(video, weight) for video, weight in pairs if video not in result.missing}
        for result, pairs in zip(results, weights, strict=True)
    ]
    shared = {name for name, _ in set.intersection(*covered)}
    scopes = {"all": results} if all(pairs == weights[0] for pairs in weights) else {}
    if shared and any(len(videos) > len(shared) for videos in covered):
        scopes["shared"] = score(shared)
    if not scopes:
        raise InputError("the results have no video in common; compare results on the same split")

    def group_by_system(scores: list[VideoScores]) -> Systems:
        iterator = iter(scores)
        return {name: [next(iterator) for _ in runs] for name, runs in systems.items()}

    tables = {scope: group_by_system(scores) for scope, scores in scopes.items()}
    primary = next(iter(tables.values()))
    comparison = {
        "version": COMPARISON_VERSION,
        "code_version": get_code_version(),
        "draws": draws,
        "seed": seed,
        "systems": {
            name: {
                "runs": len(runs),
                "evaluator": runs[0].summary["evaluator"],
                "interpretations": [run.summary["interpretation"] for run in runs],
                "signatures": [run.summary["signature"] for run in runs],
                "notes": list(
                    dict.fromkeys(chain(*(run.summary.get("notes", []) for run in runs)))
                ),
            }
            for name, runs in primary.items()
        },
        "tables": {scope: _make_score_table(table, draws, seed) for scope, table in tables.items()},
        "groups": {grouping: _make_group_table(primary, grouping) for grouping in groupings},
    }
    return comparison, primary


def _make_score_table(systems: Systems, n_resamples: int, seed: int) -> Metrics:
    baseline = next(iter(systems.values()))
    scores = {
        name: estimate_metrics(
            runs, () if runs is baseline else baseline, draws=n_resamples, seed=seed
        )
        for name, runs in systems.items()
    }
    return {"videos": int(np.count_nonzero(baseline[0].weights)), "scores": scores}


def _make_group_table(systems: Systems, by: str) -> Metrics:
    """Score each system on the annotations of each class, or of each power-of-two length range."""
    baseline = next(iter(systems.values()))[0]
    grouped_runs = {
        name: [_group_annotation_scores(run, by) for run in runs] for name, runs in systems.items()
    }
    rows = {}
    groups = _group_annotation_scores(baseline, by)
    for key in sorted(groups, key=_get_group_sort_key):
        group = key
        if by == "length":
            group = f"{2 ** (key - 1)} to {2**key}" if key else "under 1"
            group += f" {baseline.length_unit}"
        values = {
            name: _summarize_runs([float(np.mean(run[key])) for run in runs])
            for name, runs in grouped_runs.items()
            if all(key in run for run in runs)
        }
        rows[group] = {"annotations": len(groups[key]), "scores": values}
    return {"metric": baseline.annotation_metric, "rows": rows}


def _get_group_sort_key(group: object) -> tuple[float, str]:
    """Sort numbers by value, then names."""
    text = str(group)
    return int(text) if text.isdecimal() else np.inf, text


def _group_annotation_scores(run: VideoScores, by: str) -> dict[Any, list[float]]:
    groups = defaultdict(list)
    for video, weight in zip(run.annotation_scores, run.weights, strict=True):
        # Round first, so that 6.1 - 2.1 = 3.9999999999999996 falls in the group that starts at 4.
        keys = video.labels if by == "class" else np.frexp(video.lengths.round(6).clip(0.5))[1]
        if keys is None or (by == "class" and not all(keys)):
            raise InputError(
                "the annotations have no classes; add class labels, or use --by length"
            )
        for key, score in zip(keys.tolist(), video.scores, strict=True) if weight else ():
            groups[key].append(score)
    return groups
