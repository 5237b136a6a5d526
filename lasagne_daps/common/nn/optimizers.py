"""One step of gradient descent as a compiled function, with Lasagne's update rules."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.errors import DivergenceError
from lasagne_daps.common.functions import Function, disable_stack_traces

Updates = Mapping[Tensor, Tensor]
# A function of the gradients, the parameters and the learning rate.
UpdateRule = Callable[[list[Tensor], list[Tensor], Tensor], Updates]


class TrainStep:
    """A compiled function that takes one optimization step on `losses["loss"]`.

    Parameters
    ----------
    inputs : sequence of tensors
        The symbolic inputs of the losses.
    losses : mapping of str to scalar tensor
        "loss" is minimized. The others are only reported.
    groups : sequence of (mapping, float)
        For each parameter group, the learning rate multiplier of each parameter, and the maximum
        norm of the group's gradient (0 for no clipping).
    rule : UpdateRule
        For example, the result of `get_update_rule`.
    weight_decay : float, default 0
        `weight_decay` times each parameter is added to its gradient, after clipping.
    updates : mapping, optional
        Additional updates, such as running statistics.
    decayed : collection of parameters, optional
        The parameters to which `weight_decay` applies. By default, all.
    engine : {"fused", "scan", "stock"}, default "fused"
        As for `Function`.

    Attributes
    ----------
    state : list of shared variables
        Everything that `rule` updates. A checkpoint must hold it to resume exactly.
    """

    @disable_stack_traces()
    def __init__(
        self,
        inputs: Sequence[Tensor],
        losses: Mapping[str, Tensor],
        groups: Sequence[tuple[Mapping[Tensor, float], float]],
        rule: UpdateRule,
        weight_decay: float = 0,
        updates: Updates | None = None,
        decayed: Collection[Tensor] | None = None,
        engine: str = "fused",
    ) -> None:
        learning_rate = T.scalar("learning_rate")
        params = [p for multipliers, _ in groups for p in multipliers]
        all_gradients = theano.grad(
            losses["loss"], params, disconnected_inputs="ignore", return_disconnected="None"
        )
        gradients = {p: g for p, g in zip(params, all_gradients, strict=True) if g is not None}
        # A data dependency, not a guard against NaN. Updates are in place, and an Op such as beam
        # search reads parameters without Theano's knowledge, so updates must wait for the loss.
        rate_after_loss = T.switch(T.isnan(losses["loss"]), 0, learning_rate)
        all_updates: dict[Tensor, Tensor] = {}
        for multipliers, max_norm in groups:
            grads = {p: gradients[p] for p in multipliers if p in gradients}
            if max_norm and grads:
                norm = T.sqrt(sum(T.dot(g.flatten(), g.flatten()) for g in grads.values()))
                grads = {p: g * T.minimum(1, max_norm / (norm + 1e-6)) for p, g in grads.items()}
            if weight_decay:
                decayed_params = [p for p in grads if decayed is None or p in decayed]
                grads |= {p: grads[p] + weight_decay * p for p in decayed_params}
            for multiplier in dict.fromkeys(multipliers[p] for p in grads):
                subset = [p for p in grads if multipliers[p] == multiplier]
                subset_grads = [grads[p] for p in subset]
                all_updates |= rule(subset_grads, subset, rate_after_loss * multiplier)
        self.state = list(all_updates)
        all_updates |= updates or {}
        self.function = Function(
            [learning_rate, *inputs], dict(losses), all_updates, [*gradients.values()], engine
        )

    def __call__(self, learning_rate: float, *arguments: Any) -> dict[str, float]:
        """Take one step, and return the losses from before it.

        Raises `DivergenceError` if the loss is not finite.
        """
        with np.errstate(all="ignore"):
            losses = {k: float(v) for k, v in self.function(learning_rate, *arguments).items()}
        if not np.isfinite(losses["loss"]):
            raise DivergenceError
        return losses


def get_update_rule(name: str, momentum: float = 0) -> UpdateRule:
    """Return Lasagne's "adam", "adagrad", or "sgd" with `momentum`."""

    def apply_sgd(grads: list[Tensor], params: list[Tensor], learning_rate: Tensor) -> Updates:
        return lasagne.updates.momentum(grads, params, learning_rate, momentum)

    rules = {"adam": lasagne.updates.adam, "adagrad": lasagne.updates.adagrad, "sgd": apply_sgd}
    return rules[name]


def add_moving_average(rule: UpdateRule, averages: Updates, decay: float) -> UpdateRule:
    """Extend `rule` to keep an exponential moving average of each parameter p in `averages[p]`."""

    def apply_rule(grads: list[Tensor], params: list[Tensor], learning_rate: Tensor) -> Updates:
        updates = rule(grads, params, learning_rate)
        step_count = theano.shared(lasagne.utils.floatX(0))
        # The decay warms up, so that a short run's average is not biased to the initial values.
        beta = T.minimum(decay, step_count / (step_count + 9))
        means = {averages[p]: beta * averages[p] + (1 - beta) * updates[p] for p in params}
        return {**updates, **means, step_count: step_count + 1}

    return apply_rule


def get_optimizer_state(
    train_steps: Sequence[TrainStep], weights: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return the variables other than `weights` that `train_steps` update, by checkpoint key."""
    weight_set = set(weights.values())
    state = [v for train_step in train_steps for v in train_step.state if v not in weight_set]
    return {f"optimizer/{i}": variable for i, variable in enumerate(state)}
