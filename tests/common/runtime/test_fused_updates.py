"""Fused update rules against the same updates in Theano's unoptimized Python mode."""

import numpy as np
import pytest

from lasagne_daps.common.backend import T, lasagne, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.cpu.fused_updates import FusedUpdate
from tests.common.runtime.expressions import OPERATIONS, make_random_expressions

pytestmark = pytest.mark.cpu
SHAPE = (13, 13)


def make_shared(rng, shape=SHAPE, **options):
    return theano.shared(np.float32(rng.standard_normal(shape)), **options)


def assert_fusion_keeps_results(make_updates, seed=0):
    """Take three steps of `make_updates(rng, params, gradients)`; return the fused Ops."""
    results = []
    for is_fused in False, True:
        rng = np.random.default_rng(seed)
        params = [make_shared(rng), make_shared(rng)]
        loss = T.sin(T.dot(*params) / 4).sum()
        gradients = theano.grad(loss, params)
        updates = make_updates(rng, params, gradients)
        with theano.change_flags(cxx=""):
            step = (
                Function([], loss, updates, gradients)
                if is_fused
                else theano.function([], loss, theano.Mode("py", None), list(updates.items()))
            )
        losses = [step() for _ in range(3)]
        results.append([losses, *(variable.get_value() for variable in updates)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=False)
    ops = [node.op for node in step.compiled.maker.fgraph.apply_nodes]
    return [op for op in ops if isinstance(op, FusedUpdate)]


@pytest.mark.parametrize("seed", range(6))
def test_random_rules_keep_their_results(seed):
    def make_updates(rng, params, gradients):
        (W, other), (gradient, other_gradient), state = params, gradients, make_shared(rng)
        broadcast_operands = [
            make_shared(rng, ()),
            make_shared(rng, SHAPE[1:]),
            make_shared(rng, (SHAPE[0], 1), broadcastable=(False, True)),
            gradient.mean(axis=seed % 2, keepdims=True),
        ]
        leaves = [W, state, gradient, other, other_gradient, W.T, state[::-1], *broadcast_operands]
        terms = make_random_expressions(rng, leaves, OPERATIONS[seed % 3 :: 3], 3)
        offset = 0.1 * broadcast_operands[1 + seed % 3]
        return {
            W: W - 0.1 * gradient + 0.1 * terms[0] + offset,
            state: 0.5 * state + 0.1 * gradient + terms[1],
            other: other - 0.1 * other_gradient + 0.1 * terms[2],
        }

    assert assert_fusion_keeps_results(make_updates, seed)


@pytest.mark.parametrize("rule", ["sgd", "nesterov_momentum", "rmsprop", "adadelta", "adam"])
def test_lasagne_rules_with_a_norm_constraint_run_in_place(rule):
    def make_updates(rng, params, gradients):
        updates = getattr(lasagne.updates, rule)(gradients, params, 0.01)
        updates[params[0]] = lasagne.updates.norm_constraint(updates[params[0]], 1)
        return updates

    assert [op.inplace for op in assert_fusion_keeps_results(make_updates)] == [True, True]


def test_parameters_may_read_each_others_old_values():
    def make_updates(rng, params, gradients):
        pairs = zip(params, params[::-1], gradients, strict=True)
        return {W: 0.5 * (W + other) - 0.1 * gradient for W, other, gradient in pairs}

    assert sorted(op.inplace for op in assert_fusion_keeps_results(make_updates)) == [False, True]


def test_operands_keep_their_dtypes_and_may_lack_c_code():
    def make_updates(rng, params, gradients):
        W, gradient = params[0], gradients[0]
        counts = theano.shared(np.full(SHAPE, 2**24 + 1))  # float32 cannot hold it.
        change = T.erfinv(T.tanh(gradient) / 2) + T.cast(counts % 2, "float32") * gradient
        return {W: W - 0.01 * (change + gradient), counts: counts + (gradient > 0)}

    assert assert_fusion_keeps_results(make_updates)


def test_an_operand_of_the_wrong_shape_is_rejected():
    rng = np.random.default_rng(0)
    W, scale = make_shared(rng), make_shared(rng, (1, SHAPE[1]))
    gradient = theano.grad((W**2).sum(), W)
    with pytest.raises(ValueError, match=r"shape \(1, 13\), expected \(13, 13\)"):
        Function([], [], {W: W - scale * gradient}, [gradient])()
