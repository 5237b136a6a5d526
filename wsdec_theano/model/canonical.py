"""A matching localizer with a second, fixed embedding from canonical correlation analysis (CCA).

It is not in the paper. `training.cca` fits the embedding in closed form, and no loss reads it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.backend import lasagne
from wsdec_theano.layers import L, init
from wsdec_theano.model.encoders import Encoder
from wsdec_theano.model.localizer import make_anchors
from wsdec_theano.model.matching import (
    MatchingLocalizer,
    MatchLayer,
    SelectVideoLayer,
    SequenceMeanLayer,
    build_row_maximum,
)
from wsdec_theano.recipes import Settings

# The weight of the canonical cosine in the selection of an anchor. The trained cosine has the rest.
LOCALIZATION_WEIGHT = 0.5
# The width of the windows that a video's similarity is the maximum over, as a fraction of it.
WINDOW_WIDTH = 0.1


class Projections(NamedTuple):
    """The linear maps of words and of video features into the canonical space."""

    words: np.ndarray  # (n_tokens, canonical_width)
    features: np.ndarray  # (feature_dim, canonical_width)
    bias: np.ndarray  # (canonical_width,), added to the projected features


class CanonicalLocalizer(MatchingLocalizer):
    """Select anchors by both embeddings, and compute `similarities` by the canonical one.

    Until `set_projections` is called, the outputs are those of `MatchingLocalizer`.

    Parameters
    ----------
    features : Layer, shape (steps, feature_dim)
        The video features, without dropout.
    video, video_index, n_tokens, settings
        As in `MatchingLocalizer`.
    """

    def __init__(
        self, features: Any, video: Encoder, video_index: Any, n_tokens: int, settings: Settings
    ) -> None:
        super().__init__(video, video_index, n_tokens, settings)
        size, zero, name = settings.canonical_width, init.Constant(0), "localizer.canonical"
        words = L.EmbeddingLayer(self.tokens, n_tokens, size, zero, name=f"{name}_embedding")
        steps = L.DenseLayer(features, size, zero, zero, None, name=f"{name}_linear")
        self._params = words.W, steps.W, steps.b
        for layer in words, steps:
            for tags in layer.params.values():
                tags.clear()  # Neither trainable nor regularizable.
        # As a state of the encoder, the projection is computed once for each video.
        self.video = video._replace(states=[*video.states, steps])
        sentences = SequenceMeanLayer(words, self.lengths)

        def build_matches(widths: tuple[float, ...]) -> Any:
            anchors = make_anchors(replace(settings, anchor_widths=widths))
            matches = MatchLayer(sentences, steps, video.lengths, anchors)
            return SelectVideoLayer(matches, video_index)

        # 1 after `set_projections`, and 0 before. As a parameter, it is stored in checkpoints.
        self._enabled = steps.add_param(zero, (1,), "enabled", trainable=False, regularizable=False)
        enabled = self._enabled[0]
        self.similarities = L.ElemwiseSumLayer(
            [self.similarities, build_row_maximum(build_matches((WINDOW_WIDTH,)))],
            [1 - enabled, enabled],
        )
        self.logits = L.ElemwiseSumLayer(
            [self.logits, self.own_matches, build_matches(settings.anchor_widths)],
            [1, -LOCALIZATION_WEIGHT * enabled, LOCALIZATION_WEIGHT * enabled],
        )
        self.segments = L.NonlinearityLayer(self.logits, self.segments.nonlinearity)

    def set_projections(self, projections: Projections | None) -> None:
        """Set the canonical embedding, or disable it if `projections` is None."""
        self._enabled.set_value(lasagne.utils.floatX([projections is not None]))
        for param, value in zip(self._params, projections or (), strict=False):
            param.set_value(lasagne.utils.floatX(value))
