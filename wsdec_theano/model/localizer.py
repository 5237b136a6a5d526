"""The sentence localizer l(V, C)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.nn.dropout import DropoutLayer
from wsdec_theano.layers import (
    EPSILON,
    AttentionLayer,
    BatchNormLayer,
    L,
    StateLayer,
    build_embedding_layer,
    build_integer_input,
    build_linear_layer,
)
from wsdec_theano.model.encoders import Encoder, build_gru_stack
from wsdec_theano.recipes import Settings

# The anchor segments S^(a), as (center, width) in fractions of the video.
ANCHORS = np.array(
    [(c, 1 / 2) for c in (1 / 4, 1 / 2, 3 / 4)]
    + [(c, 1 / 3) for c in (1 / 6, 1 / 2, 5 / 6)]
    + [((2 * i + 1) / 16, 1 / 8) for i in range(8)]
    + [(1 / 2, 1)]
)
MIN_WIDTH = 0.01


def make_anchors(settings: Settings) -> np.ndarray:
    """Return the (anchors, 2) centers and widths for `anchor_widths`, or `ANCHORS` if empty."""
    anchors = [
        (c, w)
        for w in settings.anchor_widths
        for c in np.linspace(w / 2, 1 - w / 2, round(4 * (1 - w) / w) + 1)
    ]
    return np.array(anchors) if anchors else ANCHORS


class Localizer:
    """Score the anchors from a fusion of video-to-sentence and sentence-to-video attention.

    With `localizer=regression`, two sigmoids give the center and the width directly. `scores` is
    then a single logit of 0, and there are no `refinements`.

    Parameters
    ----------
    video : Encoder
        The encoded videos.
    video_index : Layer, shape (sentences,)
        The video of each sentence.
    n_tokens : int
        The size of the vocabulary.
    settings : Settings
        The layer sizes and options.

    Attributes
    ----------
    tokens, lengths : InputLayer
        The concatenated sentences, and the number of tokens in each.
    scores : Layer, shape (sentences, anchors)
        The anchors' logits.
    refinements : Layer, shape (sentences, 2 * anchors)
        The offsets of each anchor's center and width.
    segments : Layer, shape (sentences, 2)
        The center and width of the highest-scoring anchor, after refinement.
    """

    def __init__(self, video: Encoder, video_index: Any, n_tokens: int, settings: Settings) -> None:
        H, self.video = settings.width, video
        self.tokens = build_integer_input("tokens")
        self.lengths = build_integer_input("sentence_lengths")
        words = build_embedding_layer(self.tokens, n_tokens, H, "localizer.embedding")  # (words, H)
        self.text = text = build_gru_stack(words, self.lengths, settings, "localizer.text")
        text_index = L.NonlinearityLayer(self.lengths, lambda lengths: T.arange(lengths.shape[0]))

        # The final state of each encoder is the query for the other. x and y are (sentences, H).
        video_state = _build_final_states(video, video_index)
        text_state = _build_final_states(text, text_index)
        x = _build_attention(text, text_index, video_state, settings, "localizer.text")
        y = _build_attention(video, video_index, text_state, settings, "localizer.video")
        mixed = build_linear_layer(L.ConcatLayer([x, y]), H, "localizer.fc")  # (sentences, H)
        u = L.ConcatLayer([mixed, L.ElemwiseMergeLayer([x, y], T.mul), L.ElemwiseSumLayer([x, y])])
        g = _build_fusion_layer(u, "localizer.combine0")  # u and g are (sentences, 3 H).
        g = _build_fusion_layer(DropoutLayer(g, settings.dropout, "fusion"), "localizer.combine1")

        if settings.localizer == "regression":
            self.refiner = build_linear_layer(g, 2, "localizer.refiner")
            self.scores = L.NonlinearityLayer(L.SliceLayer(self.refiner, slice(1)), T.zeros_like)
            self.segments = RegressedSegmentLayer(self.refiner)
            return
        self.scores = build_linear_layer(g, len(make_anchors(settings)), "localizer.predictor")
        self.refiner = build_linear_layer(g, 2 * self.scores.num_units, "localizer.refiner")
        self.refinements = L.NonlinearityLayer(
            self.refiner, lambda a: settings.max_refinement * T.nnet.sigmoid(a)
        )
        self.segments = BestAnchorLayer(self.scores, self.refinements, settings)


class BestAnchorLayer(lasagne.layers.MergeLayer):
    """Select the highest-scoring anchor and add its refinement."""

    def __init__(self, scores: Any, refinements: Any, settings: Settings) -> None:
        super().__init__([scores, refinements])
        self.settings = settings

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, 2)."""
        return None, 2

    def get_output_for(
        self, inputs: Sequence[Tensor], deterministic: bool = False, **kwargs: Any
    ) -> Tensor:
        """Return each sentence's (center, width), clipped to the video if `deterministic`."""
        (scores, refinements), anchors = inputs, make_anchors(self.settings)
        best = theano.gradient.disconnected_grad(scores).argmax(axis=1)
        rows = T.arange(scores.shape[0]) * len(anchors) + best
        refined = (
            T.constant(anchors.astype(scores.dtype))[best] + refinements.reshape((-1, 2))[rows]
        )
        c, w = refined[:, 0], refined[:, 1]
        if deterministic or self.settings.centre_offset == "same":
            c -= self.settings.max_refinement / 2
        if self.settings.width_offset == "signed":
            w = T.maximum(w - self.settings.max_refinement / 2, MIN_WIDTH)
        return _stack_segments(c, w, clip=deterministic)


class RegressedSegmentLayer(lasagne.layers.Layer):
    """Map two logits to a segment, as in the authors' baseline without classification."""

    def get_output_for(self, logits: Tensor, deterministic: bool = False, **kwargs: Any) -> Tensor:
        """Return each sentence's (center, width), clipped to the video if `deterministic`."""
        S = T.nnet.sigmoid(logits)
        return _stack_segments(S[:, 0], S[:, 1], deterministic)


def _stack_segments(c: Tensor, w: Tensor, clip: bool) -> Tensor:
    if clip:
        start = T.clip(c - w / 2, 0, 1 - EPSILON - MIN_WIDTH)
        end = T.clip(c + w / 2, MIN_WIDTH, 1 - EPSILON)
        c, w = (start + end) / 2, end - start
    return T.stack([c, w], axis=1)


def _build_final_states(encoder: Encoder, sequence_index: Any) -> Any:
    """Concatenate the last hidden state of each GRU layer."""
    return L.ConcatLayer([StateLayer(h, encoder.lengths, sequence_index) for h in encoder.states])


def _build_attention(
    encoder: Encoder, sequence_index: Any, query: Any, settings: Settings, name: str
) -> Any:
    attended = AttentionLayer(
        encoder.outputs,
        encoder.lengths,
        sequence_index,
        query,
        f"{name}_attention",
        settings.attention_scale,
    )
    return BatchNormLayer(attended, f"{name}_norm")


def _build_fusion_layer(incoming: Any, name: str) -> Any:
    linear = build_linear_layer(incoming, incoming.output_shape[1], name, bias=False)
    return L.NonlinearityLayer(
        BatchNormLayer(linear, f"{name}_norm"), lasagne.nonlinearities.rectify
    )
