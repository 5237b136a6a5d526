"""Every variant of Eq. 2, and its targets."""

import numpy as np
import pytest
from scipy.special import expit, rel_entr

from lasagne_daps.audit.reference import daps as reference
from lasagne_daps.audit.reference.gradients import compute_gradient_error
from lasagne_daps.common.backend import T, lasagne, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.segments import to_center_length
from lasagne_daps.model.losses import build_assignment, compute_losses, solve_assignment
from lasagne_daps.model.network import Network
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import Settings
from lasagne_daps.training.targets import (
    compute_class_weights,
    find_overlapping_actions,
    match_anchors,
)

SMALL = Settings(T=80, N=5, K=4, width=6, alpha=3, grad_clipping=0)
ANCHORS = np.array([[0.25, 0.5], [0.5, 0.5], [0.75, 0.25], [0.5, 1.0]])
# The last window has only an action that extends past its end.
ACTIONS = np.array([[[0.05, 0.45], [0.6, 0.9]], [[0.2, 0.8], [0, 0]], [[0.5, 1.2], [0, 0]]])
LOSS_VARIANTS = [
    "",
    "location_target=matched",
    "location_target=assigned",
    "location_mask=modulo loss_scale=mean location_head=relu",
    "location_target=matched location_loss=overlap readout=anchored bidirectional=1 depth=2",
]


def make_predictions(seed):
    rng = np.random.default_rng(seed)
    return rng.random((3, 8)).astype(np.float32), rng.standard_normal((3, 4)).astype(np.float32)


def evaluate_loss(s, logit, y, a, settings, **options):
    symbols = [T.matrix(), T.matrix(), T.matrix(), T.tensor3()]
    return Function(symbols, compute_losses(*symbols, settings, **options)["loss"])(s, logit, y, a)


@pytest.mark.parametrize("target", ["anchor", "matched"])
def test_relaxed_losses_match_eq_2(target):
    (s, logit), settings = make_predictions(0), SMALL.override({"location_target": target})
    y, a = match_anchors(ANCHORS, ACTIONS, settings)
    assert y.tolist() == [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0]]
    np.testing.assert_allclose(a[0, 0], ANCHORS[0] if target == "anchor" else [0.25, 0.4])
    expected = [
        reference.compute_loss(np.diag(y[i]), s[i].reshape(4, 2), expit(logit[i]), a[i], 3)
        for i in range(3)
    ]
    assert evaluate_loss(s, logit, y, a, settings) == pytest.approx(np.mean(expected), rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_exact_assignment_minimizes_the_loss(seed):
    s, logit = make_predictions(seed)
    inside = [to_center_length(ACTIONS[i, :n]) for i, n in enumerate([2, 1, 0])]
    minimum_losses = [
        reference.compute_min_loss(s[i].reshape(4, 2), expit(logit[i]), inside[i], 3)
        for i in range(3)
    ]
    actual = evaluate_loss(s, logit, *solve_assignment(s, logit, ACTIONS, 3), SMALL)
    assert actual == pytest.approx(np.mean(minimum_losses), rel=1e-5)


def test_mean_loss_is_class_weighted_and_clipped():
    y, s, a = np.array([[1.0, 0, 0, 0]]), np.zeros((1, 8)), np.zeros((1, 4, 2))
    weights = compute_class_weights(n_positive=1, n_total=4)
    actual = evaluate_loss(
        s, [[-50, 0, 0, 0]], y, a, SMALL.override("loss_scale=mean"), class_weights=weights
    )
    assert actual == pytest.approx((-np.log(1e-7) + np.log(2)) / 4)


def test_recall_target_is_the_fraction_of_thresholds_passed():
    settings = SMALL.override("K=1 alpha=0 confidence_target=recall")
    actual = evaluate_loss([[0.5, 0.3]], [[2.0]], [[0]], [[[0.5, 0.4]]], settings)
    fraction = 0.5  # A tIoU of 0.75 is the middle one of Eq. 3's eleven.
    assert actual == pytest.approx(rel_entr([fraction, 1 - fraction], expit([2, -2])).sum())


def test_tiou_at_the_threshold_matches_unless_anchor_match_is_strict():
    action = np.array([[[0, 0.25]]])
    assert match_anchors(ANCHORS, action, SMALL)[0][0, 0] == 1
    assert match_anchors(ANCHORS, action, SMALL.override("anchor_match=strict"))[0][0, 0] == 0


def test_overlapping_actions_are_fractions_of_the_window():
    batch = [Windows("a", np.array([0, 80, 400])), Windows("a", np.array([0]), scale=2)]
    actual = find_overlapping_actions(batch, {"a": np.array([[20, 40], [60, 100]])}, SMALL)
    padding = [0, 0]
    expected = [[[0.25, 0.5], [0.75, 1.25]], [[-0.25, 0.25], padding], [padding, padding]]
    assert actual.tolist() == [*expected, [[0.125, 0.25], [0.375, 0.625]]]


@pytest.mark.cpu
@pytest.mark.parametrize("variant", LOSS_VARIANTS)
def test_engines_agree_and_gradients_match_finite_differences(variant, float64):
    rng, results = np.random.default_rng(0), []
    arguments = rng.standard_normal((9, 3)), np.arange(3)[:, None] * 2 + np.arange(5)
    for engine in "fused", "scan":
        settings = SMALL.override(f"{variant} engine={engine}")
        network = Network(settings, 3, ANCHORS)
        s, logit = lasagne.layers.get_output([network.location, network.logit], deterministic=True)
        if settings.location_target == "assigned":
            y, a = build_assignment(s, logit, T.as_tensor(ACTIONS), settings.alpha)
        else:
            y, a = (T.as_tensor(v.astype(float)) for v in match_anchors(ANCHORS, ACTIONS, settings))
        loss, params = (
            compute_losses(s, logit, y, a, settings, (0.5, 1))["loss"],
            network.get_params(),
        )
        function = Function(network.inputs, [loss, *theano.grad(loss, params)])
        results.append(function(*arguments))
        assert (
            compute_gradient_error(lambda f=function: f(*arguments)[0], params, results[-1][1:])
            < 1e-5
        )
    for fused, scan in zip(*results, strict=True):
        np.testing.assert_allclose(fused, scan, atol=1e-10)
