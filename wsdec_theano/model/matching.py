"""The localizer of the `tuned` recipe, which embeds sentences and anchors in one space.

It is not in the paper. It trains without anchor labels, by a contrastive loss: a sentence must
score higher with its own video than with the other videos of the batch, where a video's score is
a soft maximum over its anchors.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.nn.dropout import DropoutLayer
from lasagne_daps.common.recurrence.ragged import locate_steps
from lasagne_daps.common.segments import compute_tiou, to_bounds
from wsdec_theano.layers import L, Tensors, build_integer_input, init, make_sequence_mask, sigma
from wsdec_theano.model.encoders import Encoder
from wsdec_theano.model.localizer import make_anchors
from wsdec_theano.recipes import Settings

COSINE_SCALE = 10  # Converts a cosine similarity to a logit.
EDGE_SHARPNESS = 40  # The slope of an anchor's soft mask, per video length.
POSITIONAL_PRIOR_SCALE = 10  # Speeds up the learning of the positional prior.


class MatchingLocalizer:
    """Score each anchor by its cosine similarity with a sentence's mean word embedding.

    The parameters are those of `Localizer`.

    Attributes
    ----------
    tokens, lengths, scores, segments : Layer
        As in `Localizer`, except that the segments are anchors without refinement.
    matches : Layer, shape (sentences, videos, anchors)
        The logit of every sentence with every anchor of every video.
    own_matches : Layer, shape (sentences, anchors)
        Those of each sentence's own video.
    logits : Layer, shape (sentences, anchors)
        The sum of `scores` and the novelty, from which `segments` are selected.
    similarities : Layer, shape (sentences, 1)
        `COSINE_SCALE` times the highest cosine of each sentence with an anchor of its video.
    """

    def __init__(self, video: Encoder, video_index: Any, n_tokens: int, settings: Settings) -> None:
        self.video, anchors = video, make_anchors(settings)
        self.tokens = build_integer_input("tokens")
        self.lengths = build_integer_input("sentence_lengths")

        def build_mean_embedding(size: int, initializer: Any, name: str, dropout: float = 0) -> Any:
            words = L.EmbeddingLayer(self.tokens, n_tokens, size, initializer, name=name)
            return SequenceMeanLayer(
                WordDropoutLayer(words, dropout, name), self.lengths
            )  # (sentences, size)

        size = video.outputs.output_shape[1]
        sentences = build_mean_embedding(
            size, init.Normal(0.1), "localizer.embedding", settings.word_dropout
        )
        self.matches = MatchLayer(sentences, video.outputs, video.lengths, anchors)
        self.own_matches = SelectVideoLayer(self.matches, video_index)
        self.similarities: Any = build_row_maximum(self.own_matches)
        # The positional prior: a bias per word and anchor, which only L_a trains. Checkpoints
        # store it as "localizer.habit".
        prior = build_mean_embedding(len(anchors), init.Constant(0), "localizer.habit")
        self.scores = L.ElemwiseSumLayer([self.own_matches, prior], [1, POSITIONAL_PRIOR_SCALE])

        bounds = to_bounds(anchors)
        overlaps = lasagne.utils.floatX(compute_tiou(bounds[:, None], bounds))  # (anchors, anchors)

        def select_anchor(scores: Tensor) -> Tensor:
            scores = theano.gradient.disconnected_grad(scores)
            if settings.anchor_choice == "expected_iou":
                scores = T.dot(T.nnet.softmax(scores), overlaps)
            return T.as_tensor(lasagne.utils.floatX(anchors))[scores.argmax(axis=1)]

        # The novelty only selects among a video's anchors. No loss reads it.
        self.logits = self.scores
        if settings.novelty_weight:
            novelty = NoveltyLayer(video.outputs, video.lengths, video_index, anchors)
            self.logits = L.ElemwiseSumLayer([self.scores, novelty], [1, settings.novelty_weight])
        self.segments = L.NonlinearityLayer(self.logits, select_anchor)  # (sentences, 2)


def build_row_maximum(incoming: Any) -> Any:
    """Build a layer that maps (rows, columns) to each row's maximum, of shape (rows, 1)."""
    return L.NonlinearityLayer(incoming, lambda x: x.max(axis=1, keepdims=True))


def compute_matching_loss(matches: Tensor, video_index: Tensor, sharpness: float) -> Tensor:
    """Return L_m, the sum of the sentence-to-video and video-to-sentence cross-entropies."""
    best = theano.gradient.disconnected_grad(matches.max(axis=2))
    total = T.exp(sharpness * (matches - best[:, :, None])).sum(axis=2)
    z = best + T.log(total) / sharpness  # (sentences, videos)
    positive = T.eq(video_index[:, None], T.arange(z.shape[1])[None, :])
    return -(positive * (T.nnet.logsoftmax(z) + T.nnet.logsoftmax(z.T).T)).sum(axis=1).mean()


class WordDropoutLayer(DropoutLayer):
    """Drop whole rows of (words, features), if `get_output` is given a `seed`."""

    def get_output_for(
        self, x: Tensor, deterministic: bool = False, seed: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        """Return `x` with each row either zeroed or scaled by 1 / (1 - p)."""
        if deterministic or seed is None or not self.p:
            return x
        return x * super().get_output_for(T.ones((x.shape[0],), x.dtype), seed=seed)[:, None]


class SequenceMeanLayer(lasagne.layers.MergeLayer):
    """Average the steps of each sequence in a ragged batch."""

    def __init__(self, steps: Any, lengths: Any) -> None:
        super().__init__([steps, lengths])

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, features)."""
        return None, input_shapes[0][1]

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Map (steps, features) to (sequences, features)."""
        x, lengths = inputs
        total = T.zeros((lengths.shape[0], x.shape[1]), x.dtype)[locate_steps(lengths)[0]]
        return T.inc_subtensor(total, x) / T.cast(lengths, x.dtype)[:, None]


class MatchLayer(lasagne.layers.MergeLayer):
    """Compare every sentence with the pooled encoding of every anchor of every video."""

    def __init__(self, sentences: Any, v: Any, lengths: Any, anchors: np.ndarray) -> None:
        super().__init__([sentences, v, lengths])
        self.anchors = anchors

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, None, anchors)."""
        return None, None, len(self.anchors)

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Return scaled cosine similarities, of shape (sentences, videos, anchors)."""
        q, v, lengths = inputs
        inside = _make_anchor_masks(self.anchors, lengths, v.dtype)
        in_video = make_sequence_mask(lengths, T.arange(lengths.shape[0]))  # (videos, steps)
        masks = (in_video[:, None, :] * inside[None, :, :]).reshape((-1, v.shape[0]))
        # (sentences, videos * anchors)
        cosines = T.dot(_normalize_rows(q), _normalize_rows(T.dot(masks, v)).T)
        return COSINE_SCALE * cosines.reshape((q.shape[0], -1, len(self.anchors)))


class NoveltyLayer(lasagne.layers.MergeLayer):
    """Measure how much the steps inside each anchor differ from the rest of their video.

    A step's novelty is the distance of its encoding from the video's mean, standardized within the
    video. An anchor's is the mean over its steps.
    """

    def __init__(self, v: Any, lengths: Any, video_index: Any, anchors: np.ndarray) -> None:
        super().__init__([v, lengths, video_index])
        self.anchors = anchors

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, anchors)."""
        return None, len(self.anchors)

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Return the novelty of each anchor in each video of `video_index`."""
        v, lengths, video_index = inputs
        in_video = T.cast(make_sequence_mask(lengths, T.arange(lengths.shape[0])), v.dtype)
        mean_weights = in_video / T.cast(lengths, v.dtype)[:, None]  # (videos, steps)
        step_videos = locate_steps(lengths)[0]

        def compute_video_means(x: Tensor) -> Tensor:
            return (mean_weights * x[None, :]).sum(axis=1)[step_videos]

        distance = T.sqrt(T.sqr(v - T.dot(mean_weights, v)[step_videos]).sum(axis=1))
        centered = distance - compute_video_means(distance)
        novelty = centered / T.sqrt(compute_video_means(T.sqr(centered)) + 1e-8)  # (steps,)
        inside = _make_anchor_masks(self.anchors, lengths, v.dtype).T  # (steps, anchors)
        totals = T.dot(in_video, inside * novelty[:, None])
        return (totals / (T.dot(in_video, inside) + 1e-8))[video_index]


class SelectVideoLayer(lasagne.layers.MergeLayer):
    """Select each sentence's anchor scores in its own video."""

    def __init__(self, matches: Any, video_index: Any) -> None:
        super().__init__([matches, video_index])

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, anchors)."""
        return None, input_shapes[0][2]

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Map (sentences, videos, anchors) to (sentences, anchors)."""
        matches, video_index = inputs
        rows = T.arange(video_index.shape[0]) * matches.shape[1] + video_index
        return matches.reshape((-1, matches.shape[2]))[rows]


def _make_anchor_masks(anchors: np.ndarray, lengths: Tensor, dtype: str) -> Tensor:
    """Return the soft mask of each anchor over the concatenated videos: (anchors, steps)."""
    starts, ends = lasagne.utils.floatX(to_bounds(anchors).T[:, :, None])
    video_index, step = locate_steps(lengths)
    t = ((T.cast(step, dtype) + 0.5) / T.cast(lengths[video_index], dtype))[None, :]
    return sigma(EDGE_SHARPNESS * (t - starts)) - sigma(EDGE_SHARPNESS * (t - ends))


def _normalize_rows(x: Tensor) -> Tensor:
    return x / T.sqrt(T.sqr(x).sum(axis=1, keepdims=True) + 1e-8)
