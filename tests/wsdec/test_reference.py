"""The `released` recipe against the outputs of the authors' code.

All sizes and values are read from the file, so every `case*.npz` in this format is tested.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from lasagne_daps.common.backend import theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runs.checkpoints import set_values
from lasagne_daps.common.segments import to_bounds
from wsdec_theano.inference.algorithm2 import find_events
from wsdec_theano.inference.compiled import CompiledNetwork
from wsdec_theano.layers import L
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import END
from wsdec_theano.recipes import RECIPES
from wsdec_theano.training.algorithm1 import Algorithm1

CASES = sorted(
    (Path(__file__).parents[1] / "fixtures" / "references" / "wsdec-reference").glob("case*.npz")
)
NAME_REPLACEMENTS = [
    (r"video_encoder\.rnn_cell", "video"),
    (r"text_encoder\.rnn_cell", "text"),
    (r"\.rnn_cell|feature_mixer\.|sent_|_layer|batch_|running_", ""),
    (r"decoder\.(embedding|output)", r"\1"),
    (r"\.weight_ih_l(\d)", r"\1.W_x"),
    (r"\.weight_hh_l(\d)", r"\1.W_h"),
    (r"\.bias_ih_l(\d)", r"\1.b_x"),
    (r"\.bias_hh_l(\d)", r"\1.b_h"),
    (r"video_encoder\.linear", "video_residual"),
    (r"\.linear", ""),
    (r"combiner\.0", "combine0"),
    (r"combiner\.1", "combine0_norm"),
    (r"combiner\.4", "combine1"),
    (r"combiner\.5", "combine1_norm"),
    (r"norm\.weight", "norm.gamma"),
    (r"norm\.bias", "norm.beta"),
    (r"\.var$", ".variance"),
    (r"\.weight$", ".W"),
    (r"\.bias$", ".b"),
    ("/", "."),
]


def convert_parameter(key, value):
    """Convert one of the authors' PyTorch arrays to our parameter names and layout."""
    for pattern, replacement in NAME_REPLACEMENTS:
        key = re.sub(pattern, replacement, key)
    if key.endswith((".b_x", ".b_h")):
        return {key: value.reshape(3, -1)}
    if key == "captioner.decoder0.W_x":
        H = len(value) // 3
        return {key: value[:, :H].T, "captioner.context.W": value[:, H:].T}
    return {key: value if "embedding" in key else value.T}


class ReferenceCase:
    def __init__(self, path, engine):
        self.file = file = np.load(path)
        n_tokens, H = file["captioner/decoder.embedding.weight"].shape
        max_words = file["output/beam_tokens"].shape[1] - 2
        self.settings = RECIPES["released"].override(
            {"width": H, "engine": engine, "max_words": max_words}
        )
        self.network = Network(self.settings, file["input/video"].shape[2], n_tokens)
        keys = [key for key in file if key.startswith(("captioner/", "localizer/"))]
        weights = {k: v for key in keys for k, v in convert_parameter(key, file[key]).items()}
        assert weights.keys() == self.network.get_named_params().keys()
        set_values(self.network.get_named_params(), weights, path)
        self.videos = pack_sequences(self.remove_padding("input/video", "input/video_length"))
        self.sentences = self.remove_padding("input/sentences", "input/sentence_length")
        self.video_index = file["input/video_index"]
        self.batch = CompiledNetwork(self.network).bind_videos(self.videos)

    def remove_padding(self, key, lengths):
        return [row[:n] for row, n in zip(self.file[key], self.file[lengths], strict=True)]

    def compute_outputs(self, outputs, videos=None, sentences=None):
        values = (
            *(videos or self.videos),
            self.video_index,
            *pack_sequences(sentences or self.sentences),
        )
        inputs = [*self.network.get_input_vars(), self.network.captioner.segments.input_var]
        function = Function(inputs, outputs, engine=self.settings.engine)
        return function(*values, self.file["input/segments"])

    def assert_output(self, key, actual):
        expected = self.file[f"output/{key}"]
        np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, atol=1e-4, rtol=0)

    def assert_tokens(self, prefix, actual):
        tokens, lengths = (self.file[f"output/{prefix}_{part}"] for part in ("tokens", "length"))
        assert [len(caption) for caption in actual] == lengths.tolist()
        padded = [np.pad(c, (0, tokens.shape[1] - len(c)), constant_values=END) for c in actual]
        np.testing.assert_array_equal(padded, tokens)


@pytest.fixture(scope="module", params=CASES, ids=lambda path: path.stem)
def case(request, engine):
    return ReferenceCase(request.param, engine)


def test_video_encoders(case):
    g, localizer = case.network.captioner, case.network.localizer
    layers = [g.video.outputs, localizer.video.outputs, *g.video.states]
    # The authors' encoder also runs over the padding.
    v_g, v_l, *states = case.compute_outputs(
        L.get_output(layers, seed=None), pack_sequences(list(case.file["input/video"]))
    )
    case.assert_output("captioner_video", v_g)
    case.assert_output("localizer_video", v_l)
    case.assert_output("captioner_video_states", states)


def test_word_probabilities(case):
    padded = list(case.file["input/sentences"])
    log_p = case.compute_outputs(case.network.teacher_force({}, seed=None).log_p, sentences=padded)
    log_p = log_p.reshape(len(padded), -1, log_p.shape[1])
    case.assert_output("word_logprob", np.pad(log_p, [(0, 0), (1, 0), (0, 0)]))


def test_caption_loss_and_its_gradients(case):
    loss = Algorithm1(case.network).build_pretraining_losses(None)["L_c"]
    variables = case.network.get_named_params() | {
        "segments": case.network.captioner.segments.input_var
    }
    expected = {"segments": case.file["output/grad/segments"]}
    for key in (key for key in case.file if re.match(r"output/grad/.*\.", key)):
        expected |= convert_parameter(key.replace("output/grad", "captioner"), case.file[key])
    value, *gradients = case.compute_outputs(
        [loss, *theano.grad(loss, [variables[k] for k in expected])]
    )
    case.assert_output("caption_loss", value)
    assert len(gradients) > 1
    for name, gradient in zip(expected, gradients, strict=True):
        np.testing.assert_allclose(gradient, expected[name], atol=1e-4, rtol=0)


def test_sentence_likelihoods_add_up_to_the_loss(case):
    log_p = case.batch.compute_log_likelihood(
        case.video_index, case.file["input/segments"], case.sentences
    )
    case.assert_output("caption_loss", -log_p.mean())


def test_beam_search(case):
    case.assert_tokens("beam", case.batch.caption(case.video_index, case.file["input/segments"]))


def test_localizer(case):
    localizer = case.network.localizer
    outputs = L.get_output([localizer.scores, localizer.refinements], deterministic=True)
    outputs += L.get_output([localizer.scores, localizer.segments], seed=None)
    keys = "anchor_scores", "refinements", "anchor_scores_train", "segments_train"
    for key, actual in zip(keys, case.compute_outputs(outputs), strict=True):
        case.assert_output(key, actual)
    segments = case.batch.localize(case.video_index, case.sentences)
    case.assert_output("segments_eval", segments)
    seconds = case.file["input/video_duration"][case.video_index, None]
    case.assert_output("segments_seconds", to_bounds(segments) * seconds)


def test_a_round_of_algorithm_2(case):
    video_index, initial_segments = (
        case.file["input/refine_video_index"],
        case.file["input/refine_segments"],
    )
    case.assert_tokens("refine_first", case.batch.caption(video_index, initial_segments))
    events = find_events(case.batch, video_index, initial_segments, case.settings)
    case.assert_output("refine_localized", events.movements[0].after)
    case.assert_output("refine_video_index", events.video_index)
    case.assert_output("refine_segments", events.segments)
    case.assert_tokens("refine", events.captions)
