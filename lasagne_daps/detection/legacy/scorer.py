"""The candidates and scores of a checkpoint with `classifier.*` weights."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lasagne_daps.common.features import Features
from lasagne_daps.detection.legacy.frame_classifier import FrameClassifier
from lasagne_daps.detection.legacy.segment_classifier import FeaturePooler, SegmentClassifier


@dataclass(frozen=True)
class LegacyScorer:
    """A `postprocessing.Scorer` from the mean features of a segment, at `step` frames per vector.

    The `frame_classifier`, if any, adds its own segments, and multiplies every score by the class's
    mean frame probability.
    """

    nms: ClassVar[float] = 0.8
    soft_nms: ClassVar[float] = 0.3
    uses_voting: ClassVar[bool] = False

    classifier: SegmentClassifier
    frame_classifier: FrameClassifier | None
    step: int

    def score_candidates(
        self, features: Features, video: str, segments: np.ndarray, confidences: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' (n, 2) start and end frames, and their (n, C) scores."""
        if not len(segments):
            return segments, np.zeros((0, len(self.classifier.b)))
        mean, deviation = self.classifier.mean, self.classifier.deviation
        pooler = FeaturePooler(features, video, self.step, mean, deviation)
        scores = confidences[:, None] * self.classifier(pooler, segments, confidences)
        if self.frame_classifier:
            probabilities = self.frame_classifier(pooler)
            extra_segments, classes = probabilities.find_segments()
            one_hot = np.eye(scores.shape[1])[classes]
            extra_scores = one_hot * self.classifier.compute_length_prior(extra_segments)
            segments = np.vstack([segments, extra_segments])
            scores = np.vstack([scores, extra_scores]) * probabilities.compute_means(segments)
        return segments, scores
