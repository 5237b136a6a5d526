"""The complete WS-DEC model: a captioner and a localizer that read the same videos."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne
from lasagne_daps.common.nn.dropout import DropoutLayer
from lasagne_daps.common.nn.normalization import StandardizeLayer
from lasagne_daps.common.recurrence.ragged import compute_offsets, locate_steps
from wsdec_theano.layers import L, build_integer_input
from wsdec_theano.model.canonical import CanonicalLocalizer
from wsdec_theano.model.captioner import Captioner
from wsdec_theano.model.encoders import build_video_encoder
from wsdec_theano.model.localizer import Localizer
from wsdec_theano.model.matching import MatchingLocalizer
from wsdec_theano.recipes import Settings


class TeacherForcedOutput(NamedTuple):
    """The captioner's outputs when it is given the ground-truth previous tokens."""

    log_p: Tensor  # (words, n_tokens), with a row for each token after BEGIN
    position: Tensor  # (words,): that token's index in the concatenated input sentences
    log_likelihood: Tensor  # (sentences,): log p(C | V, S)
    decoder_inputs: list[Tensor]  # The values of `Captioner.decoder_inputs`


class Network:
    """The Lasagne layers of one model.

    Parameters
    ----------
    settings : Settings
        The architecture, and the seed of the initial weights.
    n_features : int
        The dimension of the video features.
    n_tokens : int
        The size of the vocabulary.

    Attributes
    ----------
    features : InputLayer, shape (steps, n_features)
        The concatenated videos.
    lengths : InputLayer, shape (videos,)
        The number of steps in each video.
    video_index : InputLayer, shape (n,)
        The video of each segment or sentence.
    captioner : Captioner
        g, with parameters theta_2.
    localizer : Localizer or MatchingLocalizer
        l, with parameters theta_1.
    """

    def __init__(self, settings: Settings, n_features: int, n_tokens: int) -> None:
        self.settings = settings
        lasagne.random.set_rng(np.random.RandomState(settings.seed))
        self.features = L.InputLayer((None, n_features), name="features")
        self.lengths = build_integer_input("video_lengths")
        self.video_index = build_integer_input("video_index")

        self.standardized = StandardizeLayer(self.features, "features", divide=True)
        inputs = self.standardized if settings.standardize else self.features
        x = DropoutLayer(inputs, settings.input_dropout, "input")
        video = build_video_encoder(x, self.lengths, settings, "captioner.video")
        self.captioner = Captioner(video, self.video_index, n_tokens, settings)
        if not settings.shared_encoder:
            width = (settings.localizer == "matching" and settings.match_width) or settings.width
            video = build_video_encoder(
                x, self.lengths, replace(settings, width=width), "localizer.video"
            )
        arguments = video, self.video_index, n_tokens, settings
        if settings.localizer != "matching":
            self.localizer: Any = Localizer(*arguments)
        elif settings.canonical_width:
            self.localizer = CanonicalLocalizer(inputs, *arguments)
        else:
            self.localizer = MatchingLocalizer(*arguments)

    def get_input_vars(self) -> list[Tensor]:
        """Return the variables for features, video lengths, video index, tokens, token counts."""
        videos = self.features, self.lengths, self.video_index
        sentences = self.localizer.tokens, self.localizer.lengths
        return [layer.input_var for layer in (*videos, *sentences)]

    def teacher_force(self, inputs: Mapping[Any, Tensor], **kwargs: Any) -> TeacherForcedOutput:
        """Run g on the input sentences. `inputs` and `kwargs` go to Lasagne's `get_output`."""
        g, (C, lengths) = self.captioner, self.get_input_vars()[-2:]
        sentence_index, t = locate_steps(lengths - 1)
        position = compute_offsets(lengths)[sentence_index] + t + 1
        inputs = {**inputs, g.previous_tokens: C[position - 1], g.previous_lengths: lengths - 1}
        logits, *decoder_inputs = L.get_output([g.logits, *g.decoder_inputs], inputs, **kwargs)
        log_p = T.nnet.logsoftmax(logits)
        targets = T.arange(position.shape[0]) * g.logits.num_units + C[position]
        totals = T.zeros(lengths.shape, log_p.dtype)
        log_likelihood = T.inc_subtensor(totals[sentence_index], log_p.flatten()[targets])
        return TeacherForcedOutput(log_p, position, log_likelihood, decoder_inputs)

    def get_params(self, **tags: bool) -> list[Tensor]:
        """Return the parameters of both networks, filtered by Lasagne's `tags`."""
        return L.get_all_params([self.captioner.logits, self.localizer.segments], **tags)

    def theta_1(self) -> list[Tensor]:
        """Return the localizer's trainable parameters."""
        return L.get_all_params(self.localizer.segments, trainable=True)

    def theta_2(self) -> list[Tensor]:
        """Return the captioner's trainable parameters."""
        return L.get_all_params(self.captioner.logits, trainable=True)

    def get_named_params(self) -> dict[str, Tensor]:
        """Return every parameter, under the name that a checkpoint stores it by."""
        return {param.name: param for param in self.get_params()}
