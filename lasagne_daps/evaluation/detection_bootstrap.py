"""mAP on bootstrap resamples of the videos. It is not a mean over videos, so it is recomputed."""

from dataclasses import dataclass, field

import numpy as np

from lasagne_daps.common.bootstrap import validate_bootstrap
from lasagne_daps.common.scoring.scores import AnnotationScores, VideoScores
from lasagne_daps.evaluation.detection import DetectionSet, score_detections


class WeightedMAP:
    """Computes mAP at each threshold, with each annotated video repeated some number of times."""

    def __init__(self, detection_set: DetectionSet) -> None:
        detections, _, self.annotations = detection_set.events
        self.n_classes = self.annotations.classes.max() + 1
        self.n_thresholds = detection_set.matches.shape[1]
        order = np.argsort(detections.classes, kind="stable")
        order = order[detections.classes[order] < self.n_classes]
        classes = detections.classes[order]
        # The videos without annotations share the last index.
        self.videos = np.minimum(detections.videos[order], len(detection_set.pairs))
        # Only the true positives add to AP. They are listed by threshold, class and rank.
        thresholds, self.hits = np.nonzero(detection_set.matches[order].T >= 0)
        self.groups = thresholds * self.n_classes + classes[self.hits]
        self.class_starts = classes.searchsorted(classes[self.hits])
        self.group_starts = self.groups.searchsorted(self.groups)

    def __call__(self, video_counts: np.ndarray) -> np.ndarray:
        """Return the (T,) mAP. Detections in videos without annotations always count once."""
        weights = np.append(video_counts, 1)[self.videos]
        n_ranked, n_hits = (np.append(0, w.cumsum()) for w in (weights, weights[self.hits]))
        n_ranked = n_ranked[self.hits + 1] - n_ranked[self.class_starts]
        precision = (n_hits[1:] - n_hits[self.group_starts]) / np.maximum(n_ranked, 1)
        # The offset restarts the running maximum in each group.
        offset = 2 * self.groups
        precision = np.maximum.accumulate((precision - offset)[::-1])[::-1] + offset
        areas = np.bincount(
            self.groups, precision * weights[self.hits], self.n_thresholds * self.n_classes
        ).reshape(self.n_thresholds, -1)
        class_sizes = np.bincount(self.annotations.classes, video_counts[self.annotations.videos])
        return (areas[:, class_sizes > 0] / class_sizes[class_sizes > 0]).mean(axis=1)


@dataclass(frozen=True, eq=False)
class DetectionScores(VideoScores):
    """`VideoScores` whose `values` are the overall mAP at each threshold, and their average."""

    weighted_map: WeightedMAP = field(kw_only=True)

    def mean(self, name: str) -> float:
        """Return the metric `name` on all videos."""
        return float(self.values[name])

    def resample(self, draws: int = 1000, seed: int = 0) -> dict[str, np.ndarray]:
        """Compute each metric on `draws` resamples, as `VideoScores.resample` does."""
        validate_bootstrap(draws, seed)
        rng, n = np.random.default_rng(seed), len(self.videos)
        counts = (np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(draws))
        samples = np.array(list(map(self.weighted_map, counts))).T
        return dict(zip(self.values, [*samples, samples.mean(axis=0)], strict=True))


def build_detection_scores(detection_set: DetectionSet) -> DetectionScores:
    """Score detections for a comparison. An annotation's score is its class's average AP."""
    metrics, pairs = score_detections(detection_set), detection_set.pairs
    names = [f"mAP@{tiou:.2g}" for tiou in metrics["detection_tious"]] + ["Average mAP"]
    class_ap = {label: np.mean(values) for label, values in metrics["ap"].items()}
    annotation_scores = [
        AnnotationScores(
            np.array([class_ap.get(label, metrics["average_mAP"]) for label in pair.labels]),
            np.diff(pair.ground_truth)[:, 0],
            pair.labels,
        )
        for pair in pairs
    ]
    return DetectionScores(
        [pair.name for pair in pairs],
        dict(zip(names, np.array([*metrics["mAP"], metrics["average_mAP"]]), strict=True)),
        np.array([len(pair.labels) for pair in pairs]),
        metrics,
        frozenset(pair.name for pair in pairs if not len(pair.ranked)),
        annotation_scores,
        "Average AP",
        weighted_map=WeightedMAP(detection_set),
    )
