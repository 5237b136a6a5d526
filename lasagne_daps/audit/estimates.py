"""Confidence intervals of scores and paired differences, by the estimator of `daps compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lasagne_daps.common.scoring.comparison import estimate_metrics, require_same_videos
from lasagne_daps.common.scoring.scores import VideoScores

# One system's scores with one seed, by metric.
Scores = dict[str, VideoScores]


def estimate_score(scores: Sequence[Scores], metric: str) -> dict[str, Any]:
    """Return the seeds' mean and standard deviation, and a 95% interval over videos and seeds."""
    runs = [_with_values(s[metric], metric, s[metric].values[metric]) for s in scores]
    if any((run.values[metric] < 0).any() for run in runs):
        return estimate_difference(scores, metric)  # A score's interval is clipped at 0.
    result = estimate_metrics(runs)[metric]
    return {"value": result["mean"], "sd": result["deviation"], "interval": result["interval"]}


def estimate_difference(
    scores: Sequence[Scores], metric: str, baseline: Sequence[Scores] | None = None
) -> dict[str, Any]:
    """Return the same as `estimate_score`, for the gain over `baseline` (default: zero).

    Seeds are paired as well as videos, because both sides often come from one trained model.
    """
    gains = [s[metric].values[metric] for s in scores]
    if baseline:
        require_same_videos([scores[0][metric], baseline[0][metric]])
        gains = [gain - s[metric].values[metric] for gain, s in zip(gains, baseline, strict=True)]
    zero, *runs = (_with_values(scores[0][metric], metric, v) for v in (0 * gains[0], *gains))
    result = estimate_metrics(runs, [zero])[metric]
    interval = list(result["difference_interval"])
    return {"value": result["difference"], "sd": result["deviation"], "interval": interval}


def summarize_values(values: Sequence[float]) -> dict[str, Any]:
    """Return the estimate of a statistic that has one value per seed, and so no interval."""
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    value = float(np.mean(values))
    return {"value": value, "sd": deviation, "interval": None, "values": list(values)}


def rename_metric(scores: Scores, metric: str, name: str) -> Scores:
    """Return only `metric` of `scores`, under `name`."""
    capped = frozenset([name] if metric in scores[metric].capped else [])
    return {
        name: replace(scores[metric], values={name: scores[metric].values[metric]}, capped=capped)
    }


def _with_values(scores: VideoScores, metric: str, values: np.ndarray) -> VideoScores:
    return replace(scores, values={metric: values})
