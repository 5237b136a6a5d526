"""The segment classifier: a softmax over the classes and the background, on ordered time bins."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import read_row_blocks
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runtime.cpu.threads import limit_blas_threads
from lasagne_daps.detection.pooling import pool_intervals
from lasagne_daps.detection.stored_arrays import get_validated_arrays

WEIGHT_PREFIX = "segments"
# The time bins, as (start, end) fractions of a segment: its surroundings, its thirds, and both
# sides of each boundary. The last are short and therefore noisy, so they have less weight.
BINS = np.array(
    [
        *((-1 / 2, 0), (1, 3 / 2)),
        *((0, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1)),
        *((-1 / 8, 0), (0, 1 / 8), (7 / 8, 1), (1, 9 / 8)),
    ]
)
BIN_WEIGHTS = (1, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5)
# The (earlier, later) offsets of the pairs of vectors whose distance measures change at a step.
CHANGE_OFFSETS = ((0, 1), (-1, 0), (-2, 2))
# The weights of the change and length inputs, relative to projected vectors of RMS norm 1.
CHANGE_WEIGHT, LENGTH_WEIGHT = 0.2, 0.5
# Consecutive sliding windows of one length are this fraction of it apart.
WINDOW_SHIFT = 1 / 8
# Segments pooled at once, which bounds the memory.
_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class Embedding:
    """The map from D-dimensional features to the classifier's input.

    Attributes
    ----------
    step : ndarray, shape ()
        The frames between the feature vectors that are read.
    mean, projection : ndarray, shapes (D,) and (D, d)
        A partly whitened PCA.
    change_mean, change_deviation : ndarray, shape (3,)
        The training set's statistics of `compute_changes`.
    log_length, log_length_deviation : ndarray, shape ()
        The mean and standard deviation of the logarithm of the actions' lengths in frames.
    """

    step: np.ndarray
    mean: np.ndarray
    projection: np.ndarray
    change_mean: np.ndarray
    change_deviation: np.ndarray
    log_length: np.ndarray
    log_length_deviation: np.ndarray

    def project_video(self, features: Features, video: str) -> np.ndarray:
        """Return a video's (time steps, d) principal components."""
        blocks = read_row_blocks(features, video, int(self.step))
        return np.vstack([(block - self.mean) @ self.projection for block in blocks])


def compute_changes(vectors: np.ndarray) -> np.ndarray:
    """Return the (time steps, 3) distances between the vectors at each of `CHANGE_OFFSETS`."""
    pairs = (np.add.outer(offsets, np.arange(len(vectors))) for offsets in CHANGE_OFFSETS)
    differences = (np.subtract(*vectors.take(pair, axis=0, mode="clip")) for pair in pairs)
    return np.stack([np.linalg.norm(difference, axis=1) for difference in differences], axis=1)


def get_input_dim(n_components: int) -> int:
    """Return the dimension of `EmbeddedVideo.describe_segments` for a PCA of `n_components`."""
    return (1 + len(BINS)) * (n_components + len(CHANGE_OFFSETS)) + 2


class EmbeddedVideo:
    """One video's embedded feature vectors, ready to be pooled over any segments."""

    def __init__(self, embedding: Embedding, features: Features, video: str) -> None:
        vectors = embedding.project_video(features, video)
        changes = (compute_changes(vectors) - embedding.change_mean) / embedding.change_deviation
        self.vectors = np.hstack([vectors, CHANGE_WEIGHT * changes])
        self.cumulative_sums = self.vectors.cumsum(axis=0)
        self.embedding, self.step = embedding, max(int(embedding.step), features.stride)
        # Each vector stands for the `step` frames around the center of its clip.
        self.first_frame = (features.span - self.step) / 2

    def describe_segments(self, segments: np.ndarray) -> np.ndarray:
        """Return the classifier's input for (n, 2) start and end frames.

        It concatenates the segment's mean vector, each time bin's difference from that mean, and
        the segment's standardized log length and its square.
        """
        length, indices = np.diff(segments), (segments - self.first_frame) / self.step
        edges = indices[:, :1, None] + length[:, :, None] / self.step * BINS
        # The surroundings of a short segment still cover a whole step.
        edges[:, 0, 0] = np.minimum(edges[:, 0, 0], indices[:, 0] - 1)
        edges[:, 1, 1] = np.maximum(edges[:, 1, 1], indices[:, 1] + 1)
        mean, *bins = (
            pool_intervals(self.vectors, self.cumulative_sums, bounds)[:, 0]
            for bounds in (indices, *edges.swapaxes(0, 1))
        )
        differences = (w * (vector - mean) for w, vector in zip(BIN_WEIGHTS, bins, strict=True))
        log_length = np.log(length) - self.embedding.log_length
        log_length *= LENGTH_WEIGHT / self.embedding.log_length_deviation
        parts = [mean, *differences, log_length, log_length**2]
        return np.concatenate(parts, axis=1, dtype=np.float32)


@dataclass(frozen=True)
class OrderedClassifier:
    """A `postprocessing.Scorer` for C classes that depends on the order of a segment's features.

    A checkpoint stores each array, including the embedding's, as `segments.<name>`.

    Attributes
    ----------
    embedding : Embedding
    W, b : ndarray, shapes (input dimension, C + 1) and (C + 1,)
        The softmax. The background is the last output.
    context : ndarray, shape ()
        The weight of the video's mean class logits in each segment's.
    window_lengths : ndarray, shape (n,)
        If not empty, sliding windows of these lengths in frames replace the proposals.
    """

    nms: ClassVar[float] = 0.6
    soft_nms: ClassVar[float] = 0.2

    embedding: Embedding
    W: np.ndarray
    b: np.ndarray
    context: np.ndarray
    window_lengths: np.ndarray

    @property
    def uses_voting(self) -> bool:
        """Whether boundaries need box voting. The network has already refined a proposal's."""
        return len(self.window_lengths) > 0

    def score_candidates(
        self, features: Features, video: str, segments: np.ndarray, confidences: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' (n, 2) start and end frames, and their (n, C) scores."""
        if len(self.window_lengths) and features.n_rows(video):
            segments = make_sliding_windows(features.n_frames(video), self.window_lengths)
            confidences = np.ones(len(segments))
        if not len(segments):
            return segments, np.zeros((0, len(self.b) - 1))
        logits = self._compute_logits(features, video, segments)
        actionness = confidences * softmax(logits, axis=1)[:, :-1].sum(axis=1)
        class_probabilities = softmax(self._add_context(logits, actionness), axis=1)
        return segments, np.sqrt(actionness)[:, None] * class_probabilities

    def predict_classes(self, features: Features, video: str, segments: np.ndarray) -> np.ndarray:
        """Return the most probable class of each (start, end) segment."""
        if not len(segments):
            return np.zeros(0, int)
        logits = self._compute_logits(features, video, segments)
        return self._add_context(logits, np.ones(len(segments))).argmax(axis=1)

    def _compute_logits(self, features: Features, video: str, segments: np.ndarray) -> np.ndarray:
        blocks = np.split(segments, range(_BLOCK_SIZE, len(segments), _BLOCK_SIZE))
        with limit_blas_threads():  # Multithreaded sums are not deterministic.
            embedded = EmbeddedVideo(self.embedding, features, video)
            return (
                np.vstack([embedded.describe_segments(block) @ self.W for block in blocks]) + self.b
            )

    def _add_context(self, logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the (n, C) class logits, interpolated towards their weighted mean."""
        video_logits = np.average(logits[:, :-1], axis=0, weights=weights + 1e-9)
        return (1 - self.context) * logits[:, :-1] + self.context * video_logits

    def to_weights(self) -> dict[str, np.ndarray]:
        """Return the arrays to store among a checkpoint's weights."""
        arrays = vars(self.embedding) | {k: v for k, v in vars(self).items() if k != "embedding"}
        return {f"{WEIGHT_PREFIX}.{k}": np.asarray(v, np.float32) for k, v in arrays.items()}

    @classmethod
    def from_weights(
        cls, weights: Mapping[str, np.ndarray], feature_dim: int, n_classes: int, source: PathLike
    ) -> "OrderedClassifier":
        """Restore the classifier from the `weights` of the checkpoint `source`."""
        n_components, n_lengths = (
            np.size(weights.get(f"{WEIGHT_PREFIX}.{name}", ())) // rows
            for name, rows in (("projection", feature_dim), ("window_lengths", 1))
        )
        embedding_shapes = {
            "step": (),
            "mean": (feature_dim,),
            "projection": (feature_dim, n_components),
            "change_mean": (len(CHANGE_OFFSETS),),
            "change_deviation": (len(CHANGE_OFFSETS),),
            "log_length": (),
            "log_length_deviation": (),
        }
        shapes = {
            "W": (get_input_dim(n_components), n_classes + 1),
            "b": (n_classes + 1,),
            "context": (),
            "window_lengths": (n_lengths,),
        }
        embedding = get_validated_arrays(weights, WEIGHT_PREFIX, embedding_shapes, source)
        arrays = get_validated_arrays(weights, WEIGHT_PREFIX, shapes, source)
        return cls(Embedding(**embedding), **arrays)


def make_sliding_windows(n_frames: int, lengths: np.ndarray) -> np.ndarray:
    """Return the (n, 2) start and end frames of windows of each length that cover a video."""
    windows = []
    for length in np.unique(np.rint(lengths).clip(1, n_frames)):
        count = int(np.ceil((n_frames - length) / max(1, WINDOW_SHIFT * length))) + 1
        starts = np.rint(np.linspace(0, n_frames - length, count))
        windows.append(np.add.outer(starts, [0, length]))
    return np.vstack(windows).astype(np.int64)
