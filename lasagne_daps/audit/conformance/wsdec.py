"""Checks of WS-DEC's layers, its captioner and its localizer."""

from dataclasses import replace
from typing import Any

import numpy as np

from lasagne_daps.audit.conformance.checks import (
    Case,
    L,
    Pairs,
    Rng,
    define_check,
    randomize_params,
)
from lasagne_daps.audit.reference import wsdec as reference
from lasagne_daps.common.features.reader import make_array_features
from wsdec_theano import layers
from wsdec_theano.inference.beam_search import beam_search
from wsdec_theano.model.batches import pack_sequences, read_videos
from wsdec_theano.model.captioner import Captioner
from wsdec_theano.model.encoders import build_gru_stack, build_video_encoder
from wsdec_theano.model.localizer import BestAnchorLayer, Localizer, RegressedSegmentLayer
from wsdec_theano.model.matching import NoveltyLayer, WordDropoutLayer
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import END
from wsdec_theano.recipes import RECIPES
from wsdec_theano.training.algorithm1 import Algorithm1

# A small `paper` recipe with the unmodified SGD of Algorithm 1. The learning rates and the noise
# are large and all different, so that a check fails if the code uses one in place of another.
SETTINGS = replace(
    RECIPES["paper"],
    width=4,
    max_words=4,
    dropout=0,
    input_dropout=0,
    momentum=0,
    weight_decay=0,
    localizer_clip=0,
    captioner_clip=0,
    pretrain_rate=0.7,
    learning_rate=1,
    localizer_rate=0.5,
    anchor_rate=2,
    noise=0.2,
    pretrain_cuts=(),
    rate_cuts=(),
    anchor_every=2,
)
INIT_GAINS = {"captioner.output.W": 3, "localizer.refiner.W": 0.3}
N_TOKENS, VIDEO_INDEX = 9, np.array([2, 0, 1, 2, 3, 0])


class SmallModel:
    """A small random model, with videos `V` and one sentence `C` for each."""

    def __init__(self, engine: Any) -> None:
        rng = np.random.default_rng(0)
        self.network = Network(replace(SETTINGS, engine=engine), 3, N_TOKENS)
        self.algorithm = Algorithm1(self.network)
        self.V = [rng.standard_normal((n, 3)) for n in (6, 1, 9, 7, 4)]
        self.C = [np.array([0, *rng.integers(2, N_TOKENS, n), 1]) for n in (2, 4, 1, 3, 3)]

    def reset_weights(self) -> reference.Model:
        """Undo any training by another check, and return a reference with the same weights."""
        weights: dict[str, np.ndarray] = {}
        for name, param in self.network.get_named_params().items():
            # With larger biases, all captions and all segments would be the same.
            std = 2 / np.sqrt(len(param.get_value())) if ".W" in name else 0.1
            weights |= randomize_params([param], std * INIT_GAINS.get(name, 1))
        signed = SETTINGS.width_offset == "signed"
        return reference.Model(
            weights,
            SETTINGS.mask_scale,
            signed,
            SETTINGS.beam,
            SETTINGS.max_words,
            SETTINGS.attention_scale,
        )


def get_small_model(case: Case) -> tuple[SmallModel, reference.Model]:
    """Return the model of `case` with its initial weights, and its NumPy reference."""
    small = case.get_fixture(SmallModel)
    return small, small.reset_weights()


def _make_sequences(rng: Rng) -> tuple[list[np.ndarray], dict[Any, np.ndarray]]:
    """Return the sequences that `VIDEO_INDEX` selects, and input layers with their values."""
    sequences = [rng.standard_normal((n, 3)) for n in (6, 1, 9, 4)]
    steps, lengths = pack_sequences(sequences)
    return [sequences[i] for i in VIDEO_INDEX], {
        L.InputLayer((None, 3)): steps,
        layers.build_integer_input("lengths"): lengths,
        layers.build_integer_input("video_index"): VIDEO_INDEX,
    }


@define_check("WS-DEC B.1", read_videos, uses_engine=False)
def check_video_steps(case: Case, rng: Rng) -> Pairs:
    """Check that a video has one feature vector for every 16 frames."""
    vectors = rng.random((20, 3))
    yield read_videos(make_array_features({"v": vectors}, 4), ["v"]).steps, vectors[::4]


@define_check("WS-DEC Eq. 20 and 21, the GRU", layers.gru_step)
def check_gru(case: Case, rng: Rng) -> Pairs:
    """Check that the layer applies a GRU to each sequence separately, from a zero state."""
    _, inputs = _make_sequences(rng)
    (steps_layer, steps), (lengths_layer, lengths), _ = inputs.items()
    layer = layers.GRULayer(steps_layer, lengths_layer, 4, engine=case.engine)
    weights = randomize_params(layer.get_params())
    expected = [reference.run_gru(x, **weights) for x in np.split(steps, lengths.cumsum()[:-1])]
    yield case.evaluate_graph(L.get_output(layer), inputs), np.concatenate(expected)


@define_check("WS-DEC Eq. 20 and B.3", build_video_encoder)
def check_video_encoders(case: Case, rng: Rng) -> Pairs:
    """Check that g and l each encode the standardized video with their own GRU."""
    small, model = get_small_model(case)
    yield small.network.captioner.video is small.network.localizer.video, False
    for name in "captioner", "localizer":
        encoder = getattr(small.network, name).video
        actual = small.algorithm.compiled.encode_videos(encoder, pack_sequences(small.V))[0]
        yield actual, np.concatenate([model.encode_video(name, V) for V in small.V])


@define_check("WS-DEC Eq. 21", build_gru_stack)
def check_sentence_encoder(case: Case, rng: Rng) -> Pairs:
    """Check that a sentence is encoded by a GRU over W_e w_t."""
    small, model = get_small_model(case)
    localizer, (tokens, lengths) = small.network.localizer, pack_sequences(small.C)
    inputs = {localizer.tokens: tokens, localizer.text.lengths: lengths}
    actual = case.evaluate_graph(L.get_output(localizer.text.outputs), inputs)
    yield actual, np.concatenate(list(map(model.encode_sentence, small.C)))


@define_check("WS-DEC, the soft mask", layers.ContextLayer)
def check_soft_mask(case: Case, rng: Rng) -> Pairs:
    """Check that the context averages v_t under soft masks before, inside and after a segment."""
    (v, inputs), S = _make_sequences(rng), rng.random((len(VIDEO_INDEX), 2))
    inputs[L.InputLayer((None, 2))] = S
    steps, lengths, video_index, segments = inputs
    layer = layers.ContextLayer(steps, lengths, video_index, segments, 0.6)
    actual = case.evaluate_graph(L.get_output(layer), inputs)
    yield actual, list(map(reference.compute_context, v, S, [0.6] * len(S)))


@define_check("WS-DEC, the encoders' states", layers.StateLayer)
def check_states(case: Case, rng: Rng) -> Pairs:
    """Check that a sequence is represented by its last state, and a segment by that at its end."""
    (h, inputs), S = _make_sequences(rng), rng.random((len(VIDEO_INDEX), 2))
    last_state = layers.StateLayer(*inputs)
    inputs[L.InputLayer((None, 2))] = S
    actual = case.evaluate_graph(L.get_output([last_state, layers.StateLayer(*inputs)]), inputs)
    yield actual, [[states[-1] for states in h], list(map(reference.get_state_at_end, h, S))]


@define_check("WS-DEC, attention", layers.AttentionLayer)
def check_attention(case: Case, rng: Rng) -> Pairs:
    """Check that each query averages its own sequence's outputs under a softmax of their scores."""
    (f, inputs), q = _make_sequences(rng), rng.standard_normal((len(VIDEO_INDEX), 5))
    inputs[L.InputLayer((None, 5))] = q
    arguments: list[Any] = [*inputs, "attention"]
    layer = layers.AttentionLayer(*arguments)
    (W,) = randomize_params(layer.get_params()).values()
    expected = list(map(reference.apply_attention, f, q, [W] * len(q)))
    yield case.evaluate_graph(L.get_output(layer), inputs), expected


@define_check("WS-DEC, batch normalization", layers.BatchNormLayer)
def check_batch_norm(case: Case, rng: Rng) -> Pairs:
    """Check that training uses the batch's statistics, and updates the running ones at rate 0.1."""
    x, inputs, updates = rng.normal(1, 2, (5, 3)), L.InputLayer((None, 3)), dict[Any, Any]()
    layer = layers.BatchNormLayer(inputs, "norm")
    weights = randomize_params(layer.get_params())
    outputs = [L.get_output(layer, deterministic=d, running_updates=updates) for d in (False, True)]
    *actual, mean, variance = case.evaluate_graph(
        [*outputs, updates[layer.mean], updates[layer.variance]], {inputs: x}
    )
    yield actual, [reference.apply_batch_norm(x, weights, "norm", mode) for mode in (True, False)]
    yield mean, 0.9 * weights["norm.mean"] + 0.1 * x.mean(axis=0)
    yield variance, 0.9 * weights["norm.variance"] + 0.1 * x.var(axis=0, ddof=1)


@define_check("WS-DEC, the anchors", BestAnchorLayer)
def check_best_anchor(case: Case, rng: Rng) -> Pairs:
    """Check that l refines the best of 15 anchors, and at test time clips it to the video."""
    scores, refinements = rng.random((90, 15)), 0.3 * rng.random((90, 30))
    inputs = {L.InputLayer((None, 15)): scores, L.InputLayer((None, 30)): refinements}
    for offset in ("signed", "widen"):
        layer = BestAnchorLayer(*[*inputs, SETTINGS.override({"width_offset": offset})])
        for training in True, False:
            actual = case.evaluate_graph(L.get_output(layer, deterministic=not training), inputs)
            expected = [
                reference.refine_best_anchor(*pair, training, offset == "signed")
                for pair in zip(scores, refinements, strict=True)
            ]
            yield actual, expected


@define_check("WS-DEC, the authors' baselines", RegressedSegmentLayer)
def check_baselines(case: Case, rng: Rng) -> Pairs:
    """Check that `max_refinement=0` gives bare anchors, and `localizer=regression` two sigmoids."""
    V, C = rng.standard_normal((9, 3)), rng.integers(N_TOKENS, size=8)
    values = V, np.array([4, 5]), np.arange(2), C, np.array([3, 5])
    for overrides in "max_refinement=0", "localizer=regression L_a=0":
        network = Network(SETTINGS.override(f"{overrides} engine={case.engine}"), 3, N_TOKENS)
        localizer = network.localizer
        outputs = [localizer.segments, localizer.scores, localizer.refiner]
        inputs = dict(zip(network.get_input_vars(), values, strict=True))
        S, scores, logits = case.evaluate_graph(L.get_output(outputs), inputs)
        is_regression = network.settings.localizer == "regression"
        yield S, reference.sigma(logits) if is_regression else reference.ANCHORS[scores.argmax(1)]


@define_check("Added: WS-DEC's novelty prior", NoveltyLayer)
def check_novelty(case: Case, rng: Rng) -> Pairs:
    """Check that an anchor's novelty is its mean z-score of the distance to the video's mean."""
    videos, inputs = _make_sequences(rng)
    anchors, expected = np.array([[0.2, 0.4], [0.6, 0.3]]), []
    for v in videos:
        distance = np.linalg.norm(v - v.mean(axis=0), axis=1)
        z = (distance - distance.mean()) / (distance.std() or 1)
        t = (np.arange(len(v)) + 0.5) / len(v)
        masks = [
            reference.sigma(40 * (t - c + w / 2)) - reference.sigma(40 * (t - c - w / 2))
            for c, w in anchors
        ]
        expected.append([np.average(z, weights=mask) for mask in masks])
    yield case.evaluate_graph(L.get_output(NoveltyLayer(*[*inputs, anchors])), inputs), expected


@define_check("Added: WS-DEC's word dropout", WordDropoutLayer)
def check_word_dropout(case: Case, rng: Rng) -> Pairs:
    """Check that whole words are dropped at the given rate, and the others are scaled up."""
    words, x = L.InputLayer((None, 3)), 1 + rng.random((2000, 3))
    output = L.get_output(WordDropoutLayer(words, 0.2, "words"), seed=np.int64(1))
    actual = case.evaluate_graph(output, {words: x})
    is_kept = actual[:, :1] != 0
    yield actual, is_kept * x / 0.8
    yield abs(is_kept.mean() - 0.8) < 0.03, True


@define_check("WS-DEC, the localizer l", Localizer)
def check_localizer(case: Case, rng: Rng) -> Pairs:
    """Check that the fusion of video and sentence attention scores and refines the anchors."""
    small, model = get_small_model(case)
    video_index = np.repeat(np.arange(len(small.V)), len(small.C))
    videos, sentences = [small.V[i] for i in video_index], small.C * len(small.V)
    heads = [small.network.localizer.scores, small.network.localizer.refinements]
    values = [*pack_sequences(small.V), video_index, *pack_sequences(sentences)]
    inputs = dict(zip(small.network.get_input_vars(), values, strict=True))
    actual = case.evaluate_graph(L.get_output(heads, deterministic=True), inputs)
    yield from zip(actual, model.compute_heads(videos, sentences, training=False), strict=True)
    batch = small.algorithm.compiled.bind_videos(pack_sequences(small.V))
    yield batch.localize(video_index, sentences), model.localize_sentences(videos, sentences)


@define_check("WS-DEC, the captioner g", Captioner)
def check_captioner(case: Case, rng: Rng) -> Pairs:
    """Check log p(C | V, S): a GRU that starts at the segment's end and reads its context."""
    small, model = get_small_model(case)
    video_index, S = VIDEO_INDEX[: len(small.C)], rng.random((len(small.C), 2))
    batch = small.algorithm.compiled.bind_videos(pack_sequences(small.V))
    expected = list(
        map(model.compute_log_likelihood, [small.V[i] for i in video_index], S, small.C)
    )
    yield batch.compute_log_likelihood(video_index, S, small.C), expected


@define_check("WS-DEC, beam search", beam_search)
def check_beam_search(case: Case, rng: Rng) -> Pairs:
    """Check that the caption g(V, S) equals that of a beam search that never stops early."""
    small, model = get_small_model(case)
    video_index, S = np.tile(VIDEO_INDEX, 4), rng.random((4 * len(VIDEO_INDEX), 2))
    videos, bias = [small.V[i] for i in video_index], model.weights["captioner.output.b"]
    for _ in range(3):
        batch = small.algorithm.compiled.bind_videos(pack_sequences(small.V))
        actual = batch.caption(video_index, S)
        yield from zip(actual, map(model.caption_segment, videos, S), strict=True)
        bias[END] += 2  # So that captions of every length occur.
        small.network.captioner.logits.b.set_value(bias.astype("float32"))
