"""The captioner g and the localizer l as compiled Theano functions, for inference."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.engines import uses_gpu_kernels
from lasagne_daps.common.runtime.ops import HostCall
from wsdec_theano.inference.beam_search import Decoder, beam_search
from wsdec_theano.layers import L
from wsdec_theano.model.batches import Ragged, pack_sequences
from wsdec_theano.model.encoders import Encoder
from wsdec_theano.model.network import Network


class CompiledNetwork:
    """A network's inference functions, each compiled on first use."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._encoder_functions: dict[Any, Function] = {}

    def bind_videos(self, videos: Ragged) -> "VideoBatch":
        """Return g and l with their argument V bound to `videos`."""
        return VideoBatch(self, videos)

    def generate_captions(self, *decoder_inputs: np.ndarray) -> list[np.ndarray]:
        """Run beam search from the values of `Captioner.decoder_inputs`."""
        if uses_gpu_kernels(self.network.settings.engine):
            return self._gpu_beam_search.generate_captions(*decoder_inputs)
        settings, step = self.network.settings, self._decoder.make_step_function()
        return beam_search(
            step, decoder_inputs, settings.beam, settings.max_words, settings.clean_captions
        )

    def build_generated_captions(self, decoder_inputs: list[Tensor]) -> list[Tensor]:
        """Call `generate_captions` inside a graph, and return the tokens and their lengths.

        The graph's own video encoding is reused, so the videos are not encoded twice.
        """

        def generate_ragged(*values: np.ndarray) -> Ragged:
            return pack_sequences(self.generate_captions(*values))

        return HostCall(generate_ragged, [T.lvector, T.lvector])(*decoder_inputs)

    def encode_videos(self, encoder: Encoder, videos: Ragged) -> list[np.ndarray]:
        """Compute the outputs and hidden states of `encoder`."""
        functions = self._encoder_functions
        if encoder.outputs not in functions:
            inputs = [self.network.features.input_var, self.network.lengths.input_var]
            outputs = L.get_output(_get_encoder_layers(encoder), deterministic=True)
            functions[encoder.outputs] = self._compile_function(inputs, outputs, outputs)
        return functions[encoder.outputs](*videos)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.network.captioner, self.network.settings)

    @cached_property
    def _gpu_beam_search(self) -> Any:
        from wsdec_theano.inference.gpu_beam_search import GPUBeamSearch  # It needs pygpu.

        return GPUBeamSearch(self.network.captioner, self.network.settings)

    @cached_property
    def decoder_input_function(self) -> Function:
        """The function from (encoding, video index, segments) to the decoder's inputs."""
        g = self.network.captioner
        encoding, inputs = self._make_encoding_inputs(g.video, g.segments)
        outputs = L.get_output(g.decoder_inputs, encoding, deterministic=True)
        return self._compile_function(inputs, outputs, keep_on_device=outputs)

    @cached_property
    def log_likelihood_function(self) -> Function:
        """The function from (encoding, video index, segments, sentences) to log p(C | V, S)."""
        g, localizer = self.network.captioner, self.network.localizer
        sentences = localizer.tokens, localizer.lengths
        encoding, inputs = self._make_encoding_inputs(g.video, g.segments, *sentences)
        forced = self.network.teacher_force(encoding, deterministic=True)
        return self._compile_function(inputs, forced.log_likelihood)

    @cached_property
    def localizer_function(self) -> Function:
        """The function from (encoding, video index, sentences) to segments."""
        localizer = self.network.localizer
        sentences = localizer.tokens, localizer.lengths
        encoding, inputs = self._make_encoding_inputs(localizer.video, *sentences)
        segments = L.get_output(localizer.segments, encoding, deterministic=True)
        return self._compile_function(inputs, segments)

    @cached_property
    def similarity_function(self) -> Function:
        """The function from (encoding, video index, sentences) to (sentences, 1) similarities."""
        localizer = self.network.localizer
        sentences = localizer.tokens, localizer.lengths
        encoding, inputs = self._make_encoding_inputs(localizer.video, *sentences)
        similarities = L.get_output(localizer.similarities, encoding, deterministic=True)
        return self._compile_function(inputs, similarities)

    def _compile_function(
        self, inputs: list[Tensor], outputs: Any, keep_on_device: Sequence = ()
    ) -> Function:
        engine = self.network.settings.engine
        return Function(inputs, outputs, engine=engine, keep_on_device=keep_on_device)

    def _make_encoding_inputs(
        self, encoder: Encoder, *other_inputs: Any
    ) -> tuple[dict[Any, Tensor], list[Tensor]]:
        """Return a placeholder for each layer of `encoder`, and the function's full input list."""
        encoding = {layer: T.matrix() for layer in _get_encoder_layers(encoder)}
        layers = [self.network.lengths, self.network.video_index, *other_inputs]
        return encoding, [*encoding.values(), *(layer.input_var for layer in layers)]


class VideoBatch:
    """The captioner and the localizer for a fixed batch of videos, whose encodings are cached.

    In each method, `video_index[i]` is the video of segment or sentence i. Segments are
    (center, width) in fractions of the video, and sentences are arrays of token ids. `caption` and
    `localize` compute each distinct input once, because Algorithm 2 makes segments coincide.
    """

    def __init__(self, compiled: CompiledNetwork, videos: Ragged) -> None:
        self.compiled, self.videos = compiled, videos
        self._encodings: dict[Any, list[np.ndarray]] = {}

    def caption(self, video_index: np.ndarray, segments: np.ndarray) -> list[np.ndarray]:
        """Compute g(V, S): a sentence for each segment."""
        if not len(video_index):
            return []
        encoding = self._get_encoding(self.compiled.network.captioner.video)
        video_index, segments = np.asarray(video_index), np.asarray(segments)
        first, inverse = _find_distinct(video_index, segments)
        inputs = self.compiled.decoder_input_function(
            *encoding, video_index[first], segments[first]
        )
        captions = self.compiled.generate_captions(*inputs)
        return [captions[i] for i in inverse]

    def localize(self, video_index: np.ndarray, sentences: Sequence[np.ndarray]) -> np.ndarray:
        """Compute l(V, C): a segment for each sentence."""
        if not len(video_index):
            return np.zeros((0, 2))
        encoding = self._get_encoding(self.compiled.network.localizer.video)
        first, inverse = _find_distinct(video_index, sentences)
        C, distinct_index = (
            pack_sequences([sentences[i] for i in first]),
            np.take(video_index, first),
        )
        return self.compiled.localizer_function(*encoding, distinct_index, *C)[inverse]

    def compute_similarities(
        self, video_index: np.ndarray, sentences: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Compute `MatchingLocalizer.similarities` for each sentence and its video."""
        encoding = self._get_encoding(self.compiled.network.localizer.video)
        C = pack_sequences(sentences)
        return self.compiled.similarity_function(*encoding, video_index, *C)[:, 0]

    def compute_log_likelihood(
        self, video_index: np.ndarray, segments: np.ndarray, sentences: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Compute log p(C | V, S) for each pair of a segment and a sentence."""
        encoding = self._get_encoding(self.compiled.network.captioner.video)
        C = pack_sequences(sentences)
        return self.compiled.log_likelihood_function(*encoding, video_index, segments, *C)

    def _get_encoding(self, encoder: Encoder) -> list[np.ndarray]:
        if encoder.outputs not in self._encodings:
            self._encodings[encoder.outputs] = self.compiled.encode_videos(encoder, self.videos)
        return [*self._encodings[encoder.outputs], self.videos.lengths]


def _get_encoder_layers(encoder: Encoder) -> list[Any]:
    return list(dict.fromkeys([encoder.outputs, *encoder.states]))


def _find_distinct(video_index: np.ndarray, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each distinct (video, value) pair, and the inverse mapping."""
    first_index: dict[tuple, int] = {}
    keys = zip(video_index, (tuple(np.asarray(value).tolist()) for value in values), strict=True)
    indices = [first_index.setdefault(key, index) for index, key in enumerate(keys)]
    return np.unique(indices, return_inverse=True)
