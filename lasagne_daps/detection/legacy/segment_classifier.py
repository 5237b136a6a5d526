"""A segment classifier of linear models on the mean features in and around a proposal."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit, softmax

from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import select_rows
from lasagne_daps.common.files import PathLike
from lasagne_daps.detection.pooling import pool_intervals
from lasagne_daps.detection.stored_arrays import get_validated_arrays
from lasagne_daps.model.similarity import normalize_rows

# The exponent of the length prior in a detection's score.
LENGTH_PRIOR_WEIGHT = 0.3
# Segments pooled at once, which bounds the memory.
_BLOCK_SIZE = 1024


class FeaturePooler:
    """Mean pooling of one video's standardized features over arbitrary (start, end) frames.

    Attributes
    ----------
    step : int
        The frames from one of `vectors` to the next.
    video_mean : ndarray, shape (D,)
        The mean of the standardized feature vectors.
    vectors : ndarray, shape (time steps, D)
        The standardized feature vectors, minus `video_mean`.
    """

    def __init__(
        self, features: Features, video: str, step: int, mean: np.ndarray, deviation: np.ndarray
    ) -> None:
        self.step = max(step, features.stride)
        self.vectors = features.read(video, select_rows(features, video, step))
        self.vectors -= mean
        self.vectors /= deviation
        # Centering keeps the cumulative sums small enough to be accurate in float32.
        self.video_mean = self.vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.vectors -= self.video_mean
        self.cumulative_sums = np.cumsum(self.vectors, axis=0)
        self.n_frames, self.span = features.n_frames(video), features.span

    @property
    def edges(self) -> np.ndarray:
        """The (time steps + 1,) frames that bound the time steps, from 0 to the video's end."""
        inner = self.step * np.arange(1, len(self.vectors)) + (self.span - self.step + 1) // 2
        return np.concatenate([[0], inner.clip(0, self.n_frames), [self.n_frames]])

    def pool_segments(self, segments: np.ndarray) -> np.ndarray:
        """Return the L2-normalized mean feature vector of each segment, as (n, D)."""
        return normalize_rows(self._compute_means(segments)[:, 0] + self.video_mean)

    def compute_contrasts(self, segments: np.ndarray) -> np.ndarray:
        """Return three differences of mean features for each segment, as (n, 3 D).

        The first is the segment minus the video. The others are after minus before, at its start
        and at its end, over a third of its length on each side.
        """
        offsets = np.diff(segments) * np.array([-1, 0, 1]) / 3
        contrasts = [self._compute_means(segments)[:, 0]]
        for boundary in segments.T:
            before_and_after = self._compute_means(boundary[:, None] + offsets)
            contrasts.append(np.diff(before_and_after, axis=1)[:, 0])
        return np.hstack(contrasts)

    def _compute_means(self, edges: np.ndarray) -> np.ndarray:
        """Return the (n, m - 1, D) means between (n, m) `edges`; zeros outside the video."""
        return pool_intervals(self.vectors, self.cumulative_sums, edges / self.step)


@dataclass(frozen=True)
class SegmentClassifier:
    """A classifier of segments into C classes, from features of dimension D.

    A checkpoint stores each attribute as `classifier.<name>`.

    Attributes
    ----------
    mean, deviation : ndarray, shape (D,)
        The mean and standard deviation of the training features.
    W, b : ndarray, shapes (D, C) and (C,)
        The softmax over classes, applied to `FeaturePooler.pool_segments`.
    context : ndarray, shape ()
        The weight of the video's mean logits in each segment's logits.
    W_contrast, b_contrast : ndarray, shapes (3 D, C) and (C,)
        For each class, the logistic regression on `FeaturePooler.compute_contrasts` that predicts
        completeness: whether a segment is one whole action.
    log_length, log_variance : ndarray, shape (C,)
        The mean and variance of the logarithm of each class's length in frames.
    """

    mean: np.ndarray
    deviation: np.ndarray
    W: np.ndarray
    b: np.ndarray
    context: np.ndarray
    W_contrast: np.ndarray
    b_contrast: np.ndarray
    log_length: np.ndarray
    log_variance: np.ndarray

    def __call__(
        self, pooler: FeaturePooler, segments: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Return class probability * completeness * length prior, as (n, C).

        `segments` are the (start, end) frames of one video's proposals. Their `scores` weight them
        in the video's mean logits.
        """
        blocks = np.split(segments, range(_BLOCK_SIZE, len(segments), _BLOCK_SIZE))
        logits = np.vstack([pooler.pool_segments(block) @ self.W for block in blocks]) + self.b
        completeness = [pooler.compute_contrasts(block) @ self.W_contrast for block in blocks]
        return (
            softmax(blend_with_context(logits, scores + 1e-9, self.context), axis=1)
            * expit(np.vstack(completeness) + self.b_contrast)
            * self.compute_length_prior(segments)
        )

    def compute_length_prior(self, segments: np.ndarray) -> np.ndarray:
        """Return (n, C) factors that are 1 at each class's typical length, and decay from there."""
        z_squared = (np.log(np.diff(segments)) - self.log_length) ** 2 / self.log_variance
        return np.exp(-LENGTH_PRIOR_WEIGHT * z_squared / 2)

    @classmethod
    def from_weights(
        cls, weights: Mapping[str, np.ndarray], feature_dim: int, n_classes: int, source: PathLike
    ) -> "SegmentClassifier":
        """Restore the classifier from the `weights` of the checkpoint `source`."""
        shapes: dict[str, tuple] = {field.name: (n_classes,) for field in fields(cls)}
        shapes |= {"mean": (feature_dim,), "deviation": (feature_dim,), "context": ()}
        shapes |= {"W": (feature_dim, n_classes), "W_contrast": (3 * feature_dim, n_classes)}
        return cls(**get_validated_arrays(weights, "classifier", shapes, source))


def blend_with_context(
    logits: np.ndarray, weights: np.ndarray, fraction: float | np.ndarray
) -> np.ndarray:
    """Interpolate one video's (n, C) `logits` towards their weighted mean by `fraction`."""
    return (1 - fraction) * logits + fraction * np.average(logits, axis=0, weights=weights)
