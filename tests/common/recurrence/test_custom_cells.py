"""Users' own cells: the fused engine against `theano.scan`."""

import numpy as np
import pytest

from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.recurrence import Cell, recur
from tests.common.runtime.expressions import OPERATIONS, make_random_expressions

LENGTHS, UNITS, SEED_COUNT = [4, 1, 3], 19, 6


def run_cell(cell, engine, seed=0, vector_shape=(UNITS,), **options):
    """Return the outputs, and the gradients of the table, W_h and vectors, for random values."""
    rng, gates_size = np.random.default_rng(seed), cell.n_gates * UNITS
    shapes = [(sum(LENGTHS), gates_size), (UNITS, gates_size), *[vector_shape] * cell.n_vectors]
    params = [theano.shared(np.float32(0.3 * rng.standard_normal(shape))) for shape in shapes]
    table, W_h, *vectors = params
    states = recur(cell, table, T.as_tensor(LENGTHS), W_h, vectors, engine=engine, **options)
    cost = T.sin(states.steps).sum() + sum(state.sum() for state in states.final)
    gradients = theano.grad(cost, params, disconnected_inputs="ignore")
    return Function([], [states.steps, *states.final, *gradients], engine=engine)()


def assert_engines_agree(cell, **options):
    fused, scan = (run_cell(cell, engine, **options) for engine in ("fused", "scan"))
    assert scan[0].std() > 0.01
    for actual, expected in zip(fused, scan, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_cells_agree(seed):
    def step(xW, hW, states, vectors):
        leaves = [*xW, *states, *vectors, *(x + h for x, h in zip(xW, hW, strict=True))]
        operations = OPERATIONS[seed::SEED_COUNT]
        terms = make_random_expressions(np.random.default_rng(seed), leaves, operations, n_states)
        return [term + T.tanh(sum(xW) + sum(hW)) for term in terms]

    n_gates, n_states = np.random.default_rng(seed).integers(1, 4, 2).tolist()
    cell = Cell(step, n_gates, n_states, n_vectors=seed % 3)
    assert_engines_agree(cell, seed=seed, backwards=bool(seed % 2))


def test_a_parameter_may_be_a_scalar():
    cell = Cell(lambda xW, hW, states, vectors: [vectors[0] * hW[0] + xW[0]], 1, 1, 1)
    assert_engines_agree(cell, vector_shape=())


@pytest.mark.parametrize(
    "transform",
    [lambda x: x - x.mean(), T.erfinv, T.gammaln, lambda x: x * np.ones(UNITS, np.float32)],
    ids=["reduction", "no C code", "support code", "array constant"],
)
def test_an_untranslatable_cell_names_the_scan_engine(transform):
    cell = Cell(lambda xW, hW, states, vectors: [transform(xW[0] + hW[0])], 1, 1, 0)
    with pytest.raises(TypeError, match='use engine="scan"'):
        run_cell(cell, "fused")


@pytest.mark.parametrize("engine", ["fused", "scan"])
def test_wrong_counts_are_named(engine):
    cell = Cell(lambda xW, hW, states, vectors: [xW[0]], n_gates=1, n_states=2, n_vectors=0)
    arguments = cell, T.matrix(), T.lvector(), T.matrix()
    with pytest.raises(ValueError, match=r"returned 1 states, but cell\.n_states=2"):
        recur(*arguments, [], engine=engine)
    with pytest.raises(ValueError, match=r"len\(vectors\)=1, but cell.n_vectors=0"):
        recur(*arguments, [T.vector()], engine=engine)
    with pytest.raises(ValueError, match=r"len\(initial\)=1, but cell.n_states=2"):
        recur(*arguments, [], initial=[T.matrix()], engine=engine)


def test_vectors_may_be_any_rows_of_matrices():
    def sum_weighted_vectors(xW, hW, states, vectors):
        return [sum(10**k * vector for k, vector in enumerate(vectors))]

    a, b = (theano.shared(np.float32([[1, 2], [3, 4], [5, 6]]) + offset) for offset in (0, 1))
    vectors = [a[0], a[1], b[2], b[0], a[-1], a[:2, 1]]
    cell, table = Cell(sum_weighted_vectors, 1, 1, len(vectors)), T.zeros((1, 2))
    steps = recur(cell, table, T.as_tensor([1]), T.zeros((2, 2)), vectors).steps
    assert Function([], steps)().tolist() == [[252631, 463742]]
