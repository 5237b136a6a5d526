"""The losses of Algorithm 1, and the parameters that each step updates."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax

from lasagne_daps.audit.reference.gradients import compute_gradient_error
from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runs.checkpoints import get_values
from wsdec_theano.layers import BatchNormLayer
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.model.localizer import ANCHORS
from wsdec_theano.model.matching import compute_matching_loss
from wsdec_theano.model.network import Network
from wsdec_theano.recipes import RECIPES
from wsdec_theano.training.algorithm1 import Algorithm1, BatchTargets

RNG = np.random.default_rng(0)
V = pack_sequences([RNG.standard_normal((n, 3)) for n in (9, 1, 5, 7)])
C = pack_sequences([np.array([0, *RNG.integers(2, 9, n), 1]) for n in (3, 0, 5, 2)])
DELTA, LABEL = RNG.uniform(-0.01, 0.01, (4, 2)), np.eye(15)[[3, 0, 14, 7]]


def build_network(recipe, settings=""):
    return Network(RECIPES[recipe].override(f"width=5 max_words=4 {settings}"), 3, 9)


def compile_on_batch(network, outputs):
    function = Function(network.get_input_vars(), outputs)
    return lambda: function(*V, np.arange(4), *C)


def build_cycle_losses(network):
    delta = T.as_tensor(DELTA.astype(theano.config.floatX))
    return Algorithm1(network).build_cycle_losses(delta, T.as_tensor(np.int64(3)), {})


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("recipe", "settings", "term"),
    [
        ("paper", "", "L_s"),
        ("paper", "shared_encoder=1 mask_unit=video mask_scale=9", "loss"),
        ("released", "segment_target=clean", "L_s"),
        ("released", "", "L_a"),
    ],
)
def test_gradients_pass_finite_differences(float64, recipe, settings, term):
    network = build_network(recipe, settings)
    terms = (
        Algorithm1(network).build_anchor_losses(LABEL, None, {})
        if term == "L_a"
        else build_cycle_losses(network)
    )
    params = list(dict.fromkeys(network.theta_1() + network.theta_2()))
    function = compile_on_batch(
        network, [terms[term], *theano.grad(terms[term], params, disconnected_inputs="ignore")]
    )
    value, *gradients = function()
    assert value > 0
    assert sum(gradient.any() for gradient in gradients) > 15
    assert compute_gradient_error(lambda: function()[0], params, gradients) < 1e-4


def test_the_noisy_target_passes_no_gradient():
    """Without noise the two targets are equal, so only their gradients differ."""
    results = []
    for target in "clean", "noisy":
        network = build_network("released", f"segment_target={target}")
        L_s = Algorithm1(network).build_cycle_losses(T.zeros((4, 2)), None, {})["L_s"]
        results.append(
            compile_on_batch(network, [L_s, theano.grad(L_s, network.localizer.refiner.W)])()
        )
    assert results[0][0] == results[1][0]
    assert not np.allclose(results[0][1], results[1][1], rtol=0.1)


@pytest.mark.parametrize(
    ("step", "settings", "expected"),
    [
        ("pretraining", "", {"captioner"}),
        ("cycle", "", {"captioner", "localizer"}),
        ("cycle", "L_c=0", {"localizer"}),
        ("anchor", "", {"localizer"}),
        ("anchor", "shared_encoder=1", {"captioner", "localizer"}),
    ],
)
def test_each_step_updates_only_its_networks(step, settings, expected):
    network = build_network("paper", settings)
    before = get_values(network.get_named_params())
    run_step = getattr(Algorithm1(network), f"run_{step}_step")
    run_step(0.01, RNG, V, C, *[LABEL][: step == "anchor"])
    after = get_values(network.get_named_params())
    updated = {name.split(".")[0] for name in before if (before[name] != after[name]).any()}
    assert updated == expected


def record_schedule(recipe, settings, pretrain_epochs, epochs):
    """Return the step and the learning rate of each epoch."""
    algorithm = Algorithm1(build_network(recipe, settings))
    targets = BatchTargets(np.arange(4), None)
    for name in "pretraining", "cycle", "anchor":
        setattr(algorithm, f"run_{name}_step", lambda lr, *_, name=name: {name: pytest.approx(lr)})
    algorithm.compute_anchor_labels = lambda *_: (LABEL, {})
    epoch_losses = (
        algorithm.run_epoch(e, pretrain_epochs, lambda *_: [(V, C, targets)], RNG)
        for e in range(epochs)
    )
    return [step.popitem() for (step,) in epoch_losses]


def test_paper_starts_with_the_cycle_loss_and_released_with_the_anchor_loss():
    for recipe, expected in {"paper": ["cycle", "anchor"], "released": ["anchor", "cycle"]}.items():
        names = [name for name, _ in record_schedule(recipe, "anchor_every=2", 1, 5)]
        assert names == ["pretraining", *expected * 2]


@pytest.mark.parametrize(
    ("ties", "expected"),
    [
        ("narrowest", [{6}, {11}, set(), set()]),
        ("skip", [{6}, {2, 11}, set(), set()]),
        ("random", [{6}, {2, 11}, {*range(15)}, {*range(15)}]),
        ("first", [{6}, {2}, {0}, {0}]),
    ],
)
def test_label_ties_selects_among_tied_anchors(ties, expected):
    scores = np.zeros((4, 15))
    scores[0, 6] = scores[1, [2, 11]] = scores[2] = 0.4
    algorithm, rng = (
        Algorithm1(build_network("paper", f"label_ties={ties}")),
        np.random.default_rng(0),
    )
    algorithm.compiled.bind_videos = lambda _: SimpleNamespace(caption=lambda _, segments: segments)
    samples = [
        algorithm.compute_anchor_labels(V, C, BatchTargets(np.arange(4), lambda _: scores), rng)
        for _ in range(200)
    ]
    labels = np.array([label for label, _ in samples])
    assert [{*np.flatnonzero(row)} for row in labels.any(axis=0)] == expected
    assert labels.sum(axis=2).max() == 1
    assert samples[0][1] == pytest.approx({"best_METEOR": 0.3, "all_tied": 0.5})


def test_sentences_of_one_video_share_its_anchors_captions():
    algorithm, scored = Algorithm1(build_network("paper")), []
    algorithm.compiled.bind_videos = lambda _: SimpleNamespace(
        caption=lambda videos, segments: list(zip(videos, segments.tolist(), strict=True))
    )
    targets = BatchTargets(np.array([0, 0, 3, 1]), lambda C_a: scored.extend(C_a) or LABEL)
    algorithm.compute_anchor_labels(V, C, targets, RNG)
    assert scored == [(video, S) for video in (0, 0, 3, 1) for S in ANCHORS.tolist()]


def test_soft_labels_follow_the_likelihood_or_the_timestamps():
    algorithm = Algorithm1(build_network("paper", "anchor_label=likelihood"))
    targets = BatchTargets(np.arange(4), None)
    log_p = algorithm.compiled.bind_videos(V).compute_log_likelihood(
        np.full(15, 2), ANCHORS, [C.steps[7:14]] * 15
    )
    np.testing.assert_allclose(
        algorithm.compute_anchor_labels(V, C, targets, RNG)[0][2], softmax(log_p), atol=1e-6
    )

    algorithm = Algorithm1(build_network("paper", "anchor_label=timestamps L_s=0"))
    label, _ = algorithm.compute_anchor_labels(
        V, C, targets._replace(segments=ANCHORS[[3, 0, 14, 7]]), RNG
    )
    assert label.argmax(axis=1).tolist() == [3, 0, 14, 7]


def test_the_matching_loss_matches_scipy():
    matches, video_index = (
        RNG.uniform(-10, 10, (5, 3, 4)).astype(np.float32),
        np.array([0, 0, 1, 2, 2]),
    )
    z = logsumexp(5 * matches, axis=2) / 5
    expected = -(log_softmax(z, axis=1) + log_softmax(z, axis=0))[np.arange(5), video_index].mean()
    inputs = [T.tensor3(), T.lvector()]
    actual = Function(inputs, compute_matching_loss(*inputs, 5))(matches, video_index)
    assert actual == pytest.approx(expected, rel=1e-5)


def test_batch_normalization_matches_pytorch(torch):
    x, layer, updates = T.matrix(), BatchNormLayer((None, 3), "norm"), {}
    function = Function([x], layer.get_output_for(x, running_updates=updates), updates)
    reference = torch.nn.BatchNorm1d(3)
    for batch in RNG.standard_normal((3, 5, 3)).astype(np.float32):
        np.testing.assert_allclose(
            function(batch), reference(torch.tensor(batch)).detach(), atol=1e-5
        )
    np.testing.assert_allclose(layer.mean.get_value(), reference.running_mean, atol=1e-6)
    np.testing.assert_allclose(layer.variance.get_value(), reference.running_var, atol=1e-6)
