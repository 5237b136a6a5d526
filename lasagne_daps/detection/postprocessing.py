"""From one video's proposals to its detections: scoring, per-class Soft-NMS and box voting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Protocol

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.checkpoints import Checkpoint
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.detection.classifier import OrderedClassifier
from lasagne_daps.detection.labels import DEFAULT_LABEL
from lasagne_daps.detection.legacy.frame_classifier import FrameClassifier
from lasagne_daps.detection.legacy.scorer import LegacyScorer
from lasagne_daps.detection.legacy.segment_classifier import SegmentClassifier
from lasagne_daps.evaluation.proposal_files import VideoProposals
from lasagne_daps.inference.nms import NonMaximumSuppression
from lasagne_daps.recipes import Settings

# A video's top max(MIN_PROPOSAL_BUDGET, number of steps) proposals are classified.
MIN_PROPOSAL_BUDGET = 200
MAX_CLASSES_PER_PROPOSAL = 5
# Candidates above this tIoU with a detection vote on its boundaries.
VOTING_TIOU = 0.6
# Adding this converts (first, last) frames to (start, end).
TO_EXCLUSIVE_END = np.array([0, 1])
_VOTING_BLOCK_SIZE = 64


class Scorer(Protocol):
    """A classifier of segments, with the postprocessing that its scores need."""

    nms: ClassVar[float]
    soft_nms: ClassVar[float]

    @property
    def uses_voting(self) -> bool:
        """Whether `vote_boundaries` follows NMS."""

    def score_candidates(
        self, features: Features, video: str, segments: np.ndarray, confidences: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From proposals to (n, 2) candidates and their (n, C) scores. Ends are exclusive."""


class Detector:
    """The stage that turns proposals into labeled detections.

    Parameters
    ----------
    scorer : Scorer or None
        If None, every proposal keeps its score, and gets the first of the `labels`.
    labels : sequence of str
        The name of each class.
    settings : Settings
        The model's settings, for the step size and the engine.
    score_threshold : float, optional
        The score from which a detection counts as confident. It does not filter the output.
    """

    def __init__(
        self,
        scorer: Scorer | None,
        labels: Sequence[str],
        settings: Settings,
        score_threshold: float | None = None,
    ) -> None:
        self.scorer, self.step = scorer, settings.step
        self.labels, self.score_threshold = np.array(labels, object), score_threshold
        nms, soft_nms = (scorer or LegacyScorer).nms, (scorer or LegacyScorer).soft_nms
        self.suppress = NonMaximumSuppression(
            replace(settings, nms=nms, soft_nms=soft_nms, min_score=0)
        )

    def __call__(self, features: Features, video: str, proposals: VideoProposals) -> VideoProposals:
        """Return the detections for `proposals`. Both are in frames and by descending score."""
        budget = max(MIN_PROPOSAL_BUDGET, features.n_frames(video) // self.step)
        candidates = proposals.segments[:budget] + TO_EXCLUSIVE_END
        scores = proposals.scores[:budget, None].astype(np.float32)
        if self.scorer:
            candidates, scores = self.scorer.score_candidates(
                features, video, candidates, scores[:, 0]
            )

        # NMS gets each candidate's top classes, down to 1/1000 of the video's top score.
        kth_scores = np.sort(scores, axis=1)[:, -MAX_CLASSES_PER_PROPOSAL:][:, :1]
        min_scores = np.maximum(kth_scores, scores.max(initial=0) / 1000)
        classes, indices = np.nonzero((scores >= min_scores).T)
        kept = self.suppress(
            candidates[indices] - TO_EXCLUSIVE_END,
            scores[indices, classes].astype(np.float32),
            np.bincount(classes, minlength=len(self.labels)),
        )
        classes = np.repeat(np.arange(len(kept)), [len(class_scores) for _, class_scores in kept])
        segments, kept_scores = map(np.concatenate, zip(*kept, strict=True))
        top = np.argsort(-kept_scores, kind="stable")[: 2 * budget]
        segments, classes = segments[top], classes[top]
        if self.scorer and self.scorer.uses_voting:
            voted = vote_boundaries(segments + TO_EXCLUSIVE_END, classes, candidates, scores)
            segments = np.floor(voted + 0.5).astype(segments.dtype) - TO_EXCLUSIVE_END
        return VideoProposals(segments, kept_scores[top], proposals.fps, self.labels[classes])


def vote_boundaries(
    segments: np.ndarray, classes: np.ndarray, candidates: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Replace each segment by the weighted mean of the `candidates` that overlap it.

    `segments` (n, 2) are among the `candidates` (m, 2), whose `scores` are (m, C). A candidate's
    weight is the fourth power of its score for the segment's class.
    """
    voted, by_start = np.zeros(segments.shape), np.argsort(segments[:, 0])
    # Blocks of neighboring segments bound the size of the tIoU matrix.
    for first in range(0, len(segments), _VOTING_BLOCK_SIZE):
        block = by_start[first : first + _VOTING_BLOCK_SIZE]
        start, end = segments[block].min(), segments[block].max()
        nearby = np.flatnonzero((candidates[:, 1] > start) & (candidates[:, 0] < end))
        overlaps = compute_tiou(segments[block, None], candidates[nearby])
        class_scores = scores[nearby, classes[block, None]].astype(np.float64)
        weights = (overlaps > VOTING_TIOU) * (class_scores**4 + np.finfo(np.float32).tiny)
        voted[block] = weights @ candidates[nearby] / weights.sum(axis=1, keepdims=True)
    return voted


def build_detector(checkpoint: Checkpoint, settings: Settings, source: PathLike) -> Detector:
    """Restore the detector of a `checkpoint`. A model without a classifier has one class."""
    metadata = checkpoint.about
    if not (labels := metadata.get("labels")):
        if "fitted" in metadata:  # Exports and models that predate classifiers lack this key.
            raise InputError(
                f"{source}: has no classifier, because its training has not finished; "
                "run the training command again to resume it"
            )
        return Detector(None, [DEFAULT_LABEL], settings)
    arguments = checkpoint.weights, metadata["width"], len(labels), source
    scorer: Scorer
    if any(name.startswith("classifier.") for name in checkpoint.weights):
        classifier = SegmentClassifier.from_weights(*arguments)
        scorer = LegacyScorer(classifier, FrameClassifier.from_weights(*arguments), settings.step)
    else:
        scorer = OrderedClassifier.from_weights(*arguments)
    return Detector(scorer, labels, settings, metadata.get("min_score"))
