"""The two engines against each other, against NumPy, and against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.audit.reference.gradients import compute_gradient_error
from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.recurrence import Cell, recur
from lasagne_daps.common.runtime.cpu.threads import use_thread_count


def step_custom(xW, hW, states, vectors):
    """Neither paper's cell: it gates its hidden product, and h depends on the new second state."""
    m = states[1] * T.nnet.sigmoid(xW[0] + hW[0]) + vectors[0]
    return T.tanh(xW[1] + m * hW[1]) + 0.5 * states[0], m


CELL = Cell(step_custom, n_gates=2, n_states=2, n_vectors=1)


def run_reference(table, index, lengths, W, v, h0, m0, backwards):
    steps, finals = [], []
    for rows, h, m in zip(np.split(index, np.cumsum(lengths)[:-1]), h0, m0, strict=True):
        outputs = []
        for row in rows[::-1] if backwards else rows:
            (x0, x1), (p0, p1) = np.split(table[row], 2), np.split(h @ W, 2)
            m = m / (1 + np.exp(-x0 - p0)) + v
            h = np.tanh(x1 + m * p1) + 0.5 * h
            outputs.append(h)
        steps += outputs[::-1] if backwards else outputs
        finals.append(m)
    return np.array(steps), np.array(finals)


def make_problem(seed, lengths, units):
    rng = np.random.default_rng(seed)
    shapes = [(11, 2 * units), (units, 2 * units), (units,), *[(len(lengths), units)] * 2]
    values = [0.3 * rng.standard_normal(shape) for shape in shapes]
    values[1] /= np.sqrt(units)
    return rng.integers(11, size=sum(lengths)), values


def build_outputs_and_gradients(variables, index, lengths, engine, backwards):
    table, W, v, *initial = variables
    options = {"index": index, "initial": initial, "backwards": backwards, "engine": engine}
    states = recur(CELL, table, lengths, W, [v], **options)
    cost = (states.steps**2).sum() + T.sin(states.final[1]).sum() + states.final[0].sum()
    return [cost, states.steps, states.final[1], *theano.grad(cost, variables)]


@pytest.fixture(scope="module", params=[False, True], ids=["forwards", "backwards"])
def engines(request):
    inputs = [T.lvector(), T.lvector(), T.matrix(), T.matrix(), T.vector(), T.matrix(), T.matrix()]
    return request.param, [
        Function(
            inputs, build_outputs_and_gradients(inputs[2:], *inputs[:2], engine, request.param)
        )
        for engine in ("fused", "scan")
    ]


@given(
    seed=st.integers(0, 99),
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=9) | st.just([3, 1, 2] * 100),
    units=st.sampled_from([1, 3, 8, 17, 40]),
    thread_count=st.integers(1, 4),
)
def test_engines_agree_with_numpy_and_each_other(engines, seed, lengths, units, thread_count):
    backwards, functions = engines
    index, values = make_problem(seed, lengths, units)
    with use_thread_count(thread_count):
        fused, scan = (function(index, lengths, *values) for function in functions)
    expected = run_reference(values[0], index, lengths, *values[1:], backwards)
    for actual, reference in zip(fused[1:3], expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=2e-5)
    for a, b in zip(fused, scan, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * max(1, np.abs(b).max()))


@pytest.mark.parametrize("rows", [9, 900], ids=["shared", "independent"])
def test_the_input_projection_is_fused_into_the_kernel(rows):
    lengths, rng = [1, 2, 3] * 150, np.random.default_rng(0)
    _, (_, W, v, h0, m0) = make_problem(0, lengths, 7)
    x, W_x, index = rng.random((rows, 5)), rng.random((5, 14)), rng.permutation(900) % rows
    X, Wx, *rest = inputs = [T.matrix(), T.matrix(), T.lvector(), T.matrix(), T.vector()]
    states = recur(CELL, T.dot(X, Wx), rest[0], rest[1], [rest[2]], index=T.as_tensor(index))
    function = Function(inputs, states.steps)
    assert "multiply_matrices" not in str(function.compiled.maker.fgraph)
    expected, _ = run_reference(x @ W_x, index, lengths, W, v, 0 * h0, 0 * m0, False)
    np.testing.assert_allclose(function(x, W_x, lengths, W, v), expected, atol=2e-5)
    with pytest.raises(ValueError, match="mismatch"):
        function(x[:, :4], W_x, lengths, W, v)


@pytest.mark.cpu
@pytest.mark.parametrize("rows", [9, 900], ids=["shared", "independent"])
def test_the_standardization_is_fused_into_the_kernel(rows):
    lengths, rng = [1, 2, 3] * 150, np.random.default_rng(0)
    _, (_, W, v, h0, m0) = make_problem(0, lengths, 7)
    x, W_x, index = rng.random((rows, 5)), rng.random((5, 14)), rng.permutation(900) % rows
    mean, scale = rng.random((2, 5))
    X, Mean, Scale = inputs = [T.matrix(), T.vector(), T.vector()]
    Wx, Wh, V = (theano.shared(np.float32(value)) for value in (W_x, W, v))
    table = T.dot((X - Mean) * Scale, Wx)
    states = recur(CELL, table, T.as_tensor(lengths), Wh, [V], index=T.as_tensor(index))
    function = Function(inputs, states.steps)
    assert "sub" not in str(function.compiled.maker.fgraph)
    table = (x - mean) * scale @ W_x
    expected, _ = run_reference(table, index, lengths, W, v, 0 * h0, 0 * m0, False)
    np.testing.assert_allclose(function(x, mean, scale), expected, atol=2e-5)
    with pytest.raises(ValueError, match="mean and scale"):
        function(x, mean[:4], scale)


@pytest.mark.cpu
@pytest.mark.parametrize("engine", ["fused", "scan"])
def test_gradients_pass_finite_differences(engine, float64):
    lengths = [4, 1, 6, 2]
    index, values = make_problem(0, lengths, 5)
    params = [theano.shared(value) for value in values]
    graph = build_outputs_and_gradients(
        params, T.as_tensor(index), T.as_tensor(lengths), engine, False
    )
    function = Function([], graph)
    assert compute_gradient_error(lambda: function()[0], params, function()[3:]) < 1e-6


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("index", "lengths"), [([0, 11], [2]), ([-1, 0], [2]), ([0, 1], [3]), ([0, 1], [2, 0])]
)
def test_out_of_bounds_steps_are_rejected(engines, index, lengths):
    _, values = make_problem(0, lengths, 3)
    with pytest.raises((IndexError, ValueError), match=r"outside the table|must be positive"):
        engines[1][0](index, lengths, *values)
