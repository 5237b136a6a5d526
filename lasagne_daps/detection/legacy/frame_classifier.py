"""The frame classifier, which finds actions when there are too few to train the network."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from lasagne_daps.common.files import PathLike
from lasagne_daps.detection.legacy.segment_classifier import FeaturePooler
from lasagne_daps.detection.stored_arrays import get_validated_arrays


class FrameProbabilities:
    """The probabilities of C classes and the background at each time step of a video.

    Parameters
    ----------
    pooler : FeaturePooler
        The video, which defines the time steps.
    logits : ndarray, shape (time steps, C + 1)
        The background is the last column.
    smoothing : float
        The length in frames of the moving average that is applied to the probabilities.
    """

    def __init__(self, pooler: FeaturePooler, logits: np.ndarray, smoothing: float) -> None:
        size = 2 * int(smoothing / pooler.step / 2) + 1
        self.probabilities = uniform_filter1d(softmax(logits, axis=1), size, axis=0, mode="nearest")
        self.edges = pooler.edges

    def find_segments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 2) start and end frames of each run of one action class, and its class."""
        predicted = self.probabilities.argmax(axis=1)
        changes = np.flatnonzero(np.diff(predicted, prepend=-1, append=-1))
        segments = self.edges[np.stack([changes[:-1], changes[1:]], axis=1)]
        classes, background_class = predicted[changes[:-1]], self.probabilities.shape[1] - 1
        valid = (classes < background_class) & (segments[:, 1] > segments[:, 0])
        return segments[valid], classes[valid]

    def compute_means(self, segments: np.ndarray) -> np.ndarray:
        """Return each class's mean probability in each (start, end) segment, as (n, C)."""
        areas = np.cumsum(self.probabilities[:, :-1] * np.diff(self.edges)[:, None], axis=0)
        at_bounds = [np.interp(segments, self.edges, np.append(0, area)) for area in areas.T]
        return np.diff(at_bounds)[..., 0].T / np.maximum(np.diff(segments), 1)


@dataclass(frozen=True)
class FrameClassifier:
    """A softmax over C classes and the background, applied to each feature vector.

    A checkpoint stores each attribute as `tracer.<name>`.

    Attributes
    ----------
    W, b : ndarray, shapes (feature dimension, C + 1) and (C + 1,)
    smoothing : ndarray, shape ()
        See `FrameProbabilities`.
    """

    W: np.ndarray
    b: np.ndarray
    smoothing: np.ndarray

    def __call__(self, pooler: FeaturePooler) -> FrameProbabilities:
        """Return the smoothed probabilities of one video."""
        return FrameProbabilities(pooler, self.compute_logits(pooler), float(self.smoothing))

    def compute_logits(self, pooler: FeaturePooler) -> np.ndarray:
        """Return the unsmoothed (time steps, C + 1) logits of one video."""
        return pooler.vectors @ self.W + (pooler.video_mean @ self.W + self.b)

    @classmethod
    def from_weights(
        cls, weights: Mapping[str, np.ndarray], feature_dim: int, n_classes: int, source: PathLike
    ) -> "FrameClassifier | None":
        """Restore the classifier from the `weights` of the checkpoint `source`, if it has one."""
        if "tracer.W" not in weights:
            return None
        shapes = {"W": (feature_dim, n_classes + 1), "b": (n_classes + 1,), "smoothing": ()}
        return cls(**get_validated_arrays(weights, "tracer", shapes, source))
