"""Per-video scores, and their seeded bootstrap over videos."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.bootstrap import (
    compute_confidence_interval,
    resample_sums,
    summarize_paired_difference,
)

Metrics = dict[str, Any]


class AnnotationScores(NamedTuple):
    """The score, length and class label ("" for none) of each annotation in one video."""

    scores: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class VideoScores:
    """One result's scores for each video, from which bootstrap intervals are computed.

    Parameters
    ----------
    videos : list of str
        The names of the scored videos.
    values : dict of str to ndarray of shape (videos,)
        Each metric's per-video scores, as fractions.
    weights : ndarray, shape (videos,)
        Each video's weight in the overall score: 1 for captions, and otherwise its number of
        scored annotations.
    summary : dict
        The overall metrics, as they are written to JSON.
    missing : frozenset of str
        The videos for which the result has no predictions.
    annotation_scores : list of AnnotationScores
        Each video's per-annotation scores, for grouping by class or length.
    annotation_metric : str
        The name of the metric in `annotation_scores`.
    length_unit : str
        The unit of the lengths in `annotation_scores`.
    capped : frozenset of str
        The AR@N metrics for which the result has fewer than N proposals per video.

    Examples
    --------
    >>> scores = VideoScores(["a", "b"], {"mIoU": np.array([0.2, 0.6])}, np.array([1, 3]), {})
    >>> round(scores.mean("mIoU"), 6)
    0.5
    """

    videos: list[str]
    values: dict[str, np.ndarray]
    weights: np.ndarray
    summary: Metrics
    missing: frozenset[str] = frozenset()
    annotation_scores: list[AnnotationScores] = field(default_factory=list)
    annotation_metric: str = ""
    length_unit: str = "s"
    capped: frozenset[str] = frozenset()

    def mean(self, name: str) -> float:
        """Average one metric over the videos.

        Parameters
        ----------
        name : str
            A key of `values`.

        Returns
        -------
        float
            The mean, weighted by `weights`.
        """
        return float(self.values[name] @ self.weights / max(self.weights.sum(), 1))

    def resample(self, draws: int = 1000, seed: int = 0) -> dict[str, np.ndarray]:
        """Compute each metric on bootstrap resamples of the videos.

        Parameters
        ----------
        draws : int
            The number of resamples.
        seed : int
            The resamples depend only on this and on the number of videos, so two results on the
            same videos are paired.

        Returns
        -------
        dict of str to ndarray of shape (draws,)
            Each metric's weighted mean on each resample.
        """
        weighted = np.stack([*self.values.values(), np.ones(len(self.videos))]) * self.weights
        *sums, total = resample_sums(weighted.T, draws, seed).T
        return dict(zip(self.values, sums / np.maximum(total, 1), strict=True))

    def intervals(self, draws: int = 1000, seed: int = 0) -> dict[str, tuple[float, float]]:
        """Compute each metric's 95% bootstrap confidence interval.

        Parameters
        ----------
        draws, seed : int
            As in `resample`.

        Returns
        -------
        dict of str to (float, float)
            Each metric's lower and upper bound.
        """
        samples = self.resample(draws, seed)
        return {name: compute_confidence_interval(values) for name, values in samples.items()}


def merge_provenance(a: Metrics, b: Metrics) -> Metrics:
    """Combine the evaluators, interpretations, notes and signatures of two kinds of score."""
    return {
        "evaluator": f"{a['evaluator']}; {b['evaluator']}",
        "interpretation": b["interpretation"] | a["interpretation"],
        "notes": list(dict.fromkeys(a["notes"] + b["notes"])),
        "signature": f"{a['signature']} {b['signature']}",
    }


def compute_paired_bootstrap(
    a: VideoScores, b: VideoScores, n_resamples: int, seed: int
) -> dict[str, Metrics]:
    """Summarize b - a for each metric of both results, which must cover the same videos."""
    samples_a, samples_b = a.resample(n_resamples, seed), b.resample(n_resamples, seed)
    return {
        name: summarize_paired_difference(a.mean(name), b.mean(name), samples, samples_b[name])
        for name, samples in samples_a.items()
        if name in samples_b
    }
