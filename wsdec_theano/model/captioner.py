"""The caption generator g(V, S)."""

from typing import Any

from lasagne_daps.common.backend import T
from wsdec_theano.layers import (
    ContextLayer,
    L,
    StateLayer,
    build_embedding_layer,
    build_integer_input,
    build_linear_layer,
)
from wsdec_theano.model.encoders import Encoder, build_gru_stack
from wsdec_theano.recipes import Settings


class Captioner:
    """A GRU decoder conditioned on a segment's pooled context.

    Its initial state is the video encoder's state at the end of the segment.

    Parameters
    ----------
    video : Encoder
        The encoded videos.
    video_index : Layer, shape (captions,)
        The video of each segment.
    n_tokens : int
        The size of the vocabulary.
    settings : Settings
        The layer sizes and options. H is `settings.width`.

    Attributes
    ----------
    segments : InputLayer, shape (captions, 2)
        The center and width of each caption's segment.
    previous_tokens, previous_lengths : InputLayer
        The decoder's concatenated input tokens, and their number for each caption.
    decoder_inputs : list of Layer
        Everything that the decoder needs from the video: the context's projection onto the gates,
        of shape (captions, 3 H), followed by each GRU layer's initial state.
    words : EmbeddingLayer, shape (words, H)
        The embeddings of `previous_tokens`.
    states : list of Layer, shape (words, H)
        Each GRU layer's state after each token.
    logits : Layer, shape (words, n_tokens)
        The logits of the next token.
    """

    def __init__(self, video: Encoder, video_index: Any, n_tokens: int, settings: Settings) -> None:
        H, self.video = settings.width, video
        self.segments = L.InputLayer((None, 2), name="segments")
        self.previous_tokens = build_integer_input("previous_tokens")
        self.previous_lengths = build_integer_input("previous_lengths")

        location = video.lengths, video_index, self.segments
        context = ContextLayer(  # (captions, 3 H)
            video.outputs, *location, settings.mask_scale, settings.mask_unit == "video"
        )
        initial = [StateLayer(states, *location) for states in video.states]  # (captions, H)
        if settings.context == "inside":
            context = L.SliceLayer(context, slice(H, 2 * H))  # (captions, H)
            initial = [L.NonlinearityLayer(context, T.tanh) for _ in video.states]
        # The context is the same for every word, so it is projected onto the gates only once.
        constant = build_linear_layer(context, 3 * H, "captioner.context", bias=False)
        self.decoder_inputs = [constant, *initial]

        self.words = build_embedding_layer(self.previous_tokens, n_tokens, H, "captioner.embedding")
        decoder = build_gru_stack(
            self.words, self.previous_lengths, settings, "captioner.decoder", initial, constant
        )
        self.states = decoder.states
        self.logits = build_linear_layer(decoder.outputs, n_tokens, "captioner.output")
