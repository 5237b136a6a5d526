"""Checks of the three updates of WS-DEC's Algorithm 1. NumPy repeats one real step of each."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from lasagne_daps.audit.conformance.checks import Case, Pairs, Rng, define_check, get_float64_values
from lasagne_daps.audit.conformance.wsdec import N_TOKENS, SETTINGS, SmallModel, get_small_model
from lasagne_daps.audit.reference import wsdec as reference
from lasagne_daps.audit.reference.gradients import compute_directional_derivative
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.training.algorithm1 import Algorithm1, BatchTargets

# The first epoch that calls each update of `Algorithm1`, after one epoch of pretraining.
FIRST_EPOCHS = {"pretraining_update": 0, "cycle_update": 1, "anchor_update": 2}


class StepResult(NamedTuple):
    """One update's losses, its last argument (segments, noise or labels), and the new weights."""

    losses: Mapping[str, float]
    last_argument: np.ndarray
    weights: Mapping[str, np.ndarray]


def compute_fake_meteor(C: np.ndarray, caption: np.ndarray) -> float:
    """Return a score that differs between captions, in place of METEOR, which needs Java."""
    return float(np.sin(C @ np.arange(len(C)) + N_TOKENS * caption @ np.sqrt(range(len(caption)))))


def _run_update(small: SmallModel, update: str, rng: Rng) -> Generator[tuple, None, StepResult]:
    """Run an epoch of one batch, and check that it calls the function `update` exactly once."""

    def score_captions(captions: list[np.ndarray]) -> np.ndarray:
        sentences = [C for C in small.C for _ in reference.ANCHORS]
        return np.reshape(list(map(compute_fake_meteor, sentences, captions)), (len(small.C), -1))

    algorithm, targets = small.algorithm, BatchTargets(np.arange(len(small.V)), score_captions)
    batches = [(pack_sequences(small.V), pack_sequences(small.C), targets)]
    with patch.object(algorithm, update, wraps=getattr(algorithm, update)) as spy:
        losses = list(algorithm.run_epoch(FIRST_EPOCHS[update], 1, lambda *_: batches, rng))
    yield spy.call_count, 1
    weights = get_float64_values(small.network.get_named_params())
    return StepResult(losses[0], spy.call_args.args[-1], weights)


def _compare_sgd_step(
    step: StepResult,
    model: reference.Model,
    loss: Callable[[reference.Model], float],
    rng: Rng,
    learning_rates: Mapping[str, float],
) -> Pairs:
    """Check theta <- theta - eta dL/dtheta, along a random direction of each parameter.

    `learning_rates` has eta for each network that must change. The others must not change.
    """
    for name, before in model.weights.items():
        if name.endswith(("norm.mean", "norm.variance")):
            continue
        if eta := learning_rates.get(name.partition(".")[0]):
            direction = rng.standard_normal(before.shape) / np.sqrt(before.size)
            expected = compute_directional_derivative(
                lambda w: loss(replace(model, weights=w)), model.weights, name, direction
            )
            yield ((before - step.weights[name]) * direction).sum() / eta, expected
        else:
            yield step.weights[name], before


@define_check("WS-DEC Algorithm 1, lines 5 to 7", Algorithm1.run_pretraining_step)
def check_pretraining(case: Case, rng: Rng) -> Pairs:
    """Check that only theta_2 takes a gradient step on L_c of the fake proposal (0.5, 1)."""
    small, model = get_small_model(case)

    def L_c(model: reference.Model) -> float:
        return reference.L_c(model, small.V, [reference.FAKE_PROPOSAL] * len(small.V), small.C)

    step = yield from _run_update(small, "pretraining_update", rng)
    yield step.losses["loss"], L_c(model)
    yield from _compare_sgd_step(step, model, L_c, rng, {"captioner": SETTINGS.pretrain_rate})


@define_check("WS-DEC Algorithm 1, lines 15 to 20", Algorithm1.build_cycle_losses)
def check_cycle(case: Case, rng: Rng) -> Pairs:
    """Check that theta_1 and theta_2 take a gradient step on dist(C, C') + dist(S', S'').

    Here S' = l(V, C), C' = g(V, S' + delta) and S'' = l(V, C'). Each has its own learning rate.
    """
    small, model = get_small_model(case)
    step = yield from _run_update(small, "cycle_update", rng)
    delta, eta = step.last_argument, SETTINGS.learning_rate
    yield [delta.min() < 0 < delta.max(), abs(delta).max() <= SETTINGS.noise], [True, True]
    L_c, L_s, C_1 = reference.compute_cycle_losses(model, small.V, small.C, delta)
    yield [step.losses.get(k, 0) for k in ("L_c", "L_s", "loss")], [L_c, L_s, L_c + L_s]

    def compute_loss(model: reference.Model) -> float:
        return sum(reference.compute_cycle_losses(model, small.V, small.C, delta, C_1)[:2])

    learning_rates = {"localizer": eta * SETTINGS.localizer_rate, "captioner": eta}
    yield from _compare_sgd_step(step, model, compute_loss, rng, learning_rates)


@define_check("WS-DEC Algorithm 1, lines 26 to 31", Algorithm1.compute_anchor_labels)
def check_anchor_step(case: Case, rng: Rng) -> Pairs:
    """Check that the label is the narrowest anchors with the best score, unless all anchors tie.

    theta_1 takes a gradient step on the confidences' cross-entropy. theta_2 is unchanged.
    """
    small, model = get_small_model(case)
    step = yield from _run_update(small, "anchor_update", rng)
    scores = np.array(
        [
            [compute_fake_meteor(C, model.caption_segment(V, S)) for S in reference.ANCHORS]
            for V, C in zip(small.V, small.C, strict=True)
        ]
    )
    labels = np.zeros(scores.shape)
    for label, row in zip(labels, scores, strict=True):
        if np.ptp(row):
            ranks = list(zip(row, -reference.ANCHORS[:, 1], strict=True))
            label[:] = [(rank == max(ranks)) / ranks.count(max(ranks)) for rank in ranks]
    yield step.last_argument, labels

    def L_a(model: reference.Model) -> float:
        return reference.L_a(model, small.V, small.C, labels)

    yield step.losses["loss"], L_a(model)
    eta = SETTINGS.learning_rate * SETTINGS.anchor_rate
    yield from _compare_sgd_step(step, model, L_a, rng, {"localizer": eta})
