"""Checks of what the recipes add to the papers: training aids, and the layers of `tuned`."""

from dataclasses import replace

import numpy as np

from lasagne_daps.audit.conformance.checks import (
    Case,
    L,
    Pairs,
    Rng,
    define_check,
    randomize_params,
)
from lasagne_daps.audit.reference import additions as reference
from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.nn.dropout import DropoutLayer
from lasagne_daps.common.nn.optimizers import TrainStep, get_update_rule
from lasagne_daps.model.anchor_head import AnchoredReadoutLayer
from wsdec_theano.layers import build_integer_input
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.model.encoders import Encoder, PositionLayer
from wsdec_theano.model.localizer import make_anchors
from wsdec_theano.model.matching import MatchingLocalizer
from wsdec_theano.recipes import RECIPES


@define_check("Added: momentum, clipping and decay", TrainStep)
def check_sgd(case: Case, rng: Rng) -> Pairs:
    """Check that SGD clips the gradient's norm, adds weight decay, and applies momentum."""
    theta, velocity = rng.normal(0, 2, 4), np.zeros(4)
    param = theano.shared(theta.astype("float32"))
    losses, rule = {"loss": (param**2).sum()}, get_update_rule("sgd", 0.8)
    train_step = TrainStep([], losses, [({param: 1.0}, 2)], rule, 0.3, engine=case.engine)
    for _ in range(4):
        clipped = 2 * theta * min(1, 2 / np.linalg.norm(2 * theta))
        velocity = 0.8 * velocity - 0.1 * (clipped + 0.3 * theta)
        theta = theta + velocity
        train_step(0.1)
        yield param.get_value(), theta


@define_check("Added: dropout", DropoutLayer)
def check_dropout(case: Case, rng: Rng) -> Pairs:
    """Check that training zeroes a fraction p of the values, and divides the others by 1 - p."""
    inputs, x = L.InputLayer((None, 200)), 1 + rng.random((500, 200))
    layer = DropoutLayer(inputs, 0.3, "dropout")
    outputs = [L.get_output(layer, seed=T.constant(1), deterministic=d) for d in (False, True)]
    train_output, test_output = case.evaluate_graph(outputs, {inputs: x})
    yield [train_output, test_output], [(train_output != 0) * x / 0.7, x]
    yield round((train_output == 0).mean(), 2), 0.3


@define_check("Added: DAPs' anchor head", AnchoredReadoutLayer)
def check_anchor_head(case: Case, rng: Rng) -> Pairs:
    """Check that an anchor's outputs come from the states at its start, end and interior."""
    inputs, h = L.InputLayer((None, 6, 3)), rng.standard_normal((4, 6, 3))
    anchors = np.array([[0.5, 1], [0.3, 0.25], [0.8, 0.1]])
    layer = AnchoredReadoutLayer(inputs, theano.shared(anchors.astype("float32")), 5, 0, "readout")
    weights = {k.partition(".")[2]: v for k, v in randomize_params(layer.get_params()).items()}
    expected = [[reference.apply_anchor_head(states, a, weights) for a in anchors] for states in h]
    yield case.evaluate_graph(L.get_output(layer), {inputs: h}), expected


@define_check("Added: WS-DEC's position encoding", PositionLayer)
def check_positions(case: Case, rng: Rng) -> Pairs:
    """Check that each time step's position is encoded as a ramp, a cosine and a sine."""
    inputs, lengths = build_integer_input("lengths"), np.array([5, 1, 3])
    actual = case.evaluate_graph(L.get_output(PositionLayer(inputs)), {inputs: lengths})
    expected = np.concatenate(list(map(reference.encode_positions, lengths)))
    yield actual / PositionLayer.AMPLITUDE, expected


@define_check("Added: WS-DEC's matching localizer", MatchingLocalizer)
def check_matching(case: Case, rng: Rng) -> Pairs:
    """Check that an anchor's score is its cosine with the sentence, plus a positional prior."""
    settings, video_index = replace(RECIPES["tuned"], width=3), np.array([1, 0, 1])
    v, C = [rng.normal(size=(n, 3)) for n in (7, 12)], [rng.integers(6, size=n) for n in (3, 1, 4)]
    steps = L.InputLayer((None, 3))
    lengths, index = build_integer_input("lengths"), build_integer_input("video_index")
    model = MatchingLocalizer(Encoder(steps, [], lengths), index, 6, settings)
    weights, anchors = randomize_params(L.get_all_params(model.scores)), make_anchors(settings)
    layers = steps, lengths, index, model.tokens, model.lengths
    inputs = dict(zip(layers, (*pack_sequences(v), video_index, *pack_sequences(C)), strict=True))
    embedding, prior = weights["localizer.embedding.W"], weights["localizer.habit.W"]
    expected = [
        [reference.compute_match_score(embedding[tokens], v[i], anchor) for anchor in anchors]
        + 10 * prior[tokens].mean(axis=0)
        for i, tokens in zip(video_index, C, strict=True)
    ]
    yield case.evaluate_graph(L.get_output(model.scores), inputs), expected
