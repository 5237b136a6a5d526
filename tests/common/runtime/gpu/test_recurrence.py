"""The recurrence kernels, compared with the CPU engine."""

from functools import cache

import numpy as np
import pytest

from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.recurrence import recur
from lasagne_daps.common.runtime.gpu.recurrence import passes, schedules
from lasagne_daps.model.layers import make_lstm_cell
from tests.common.runtime.gpu.comparison import FunctionPair, make_floats
from wsdec_theano.layers import GRU

CELLS = {"lstm": make_lstm_cell(0.5), "gru": GRU}
LENGTHS = {
    "ragged": [3, 7, 1, 7, 2, 4],
    "equal": [4] * 9,
    "one step": [1, 1, 1],
    "one sequence": [5],
    "several tiles": [2, 1, 3] * 13,
}


def make_inputs(cell, lengths, H, shares_rows):
    step_count, columns = sum(lengths), cell.n_gates * H
    rng = np.random.default_rng(step_count)
    index = rng.integers(5, size=step_count) if shares_rows else np.arange(step_count)
    table = make_floats(6 if shares_rows else step_count, columns)
    W_h, vectors = make_floats(H, columns) / H**0.5, make_floats(cell.n_vectors, H) / 3
    initial = make_floats(cell.n_states, len(lengths), H)
    return index, np.array(lengths), table, W_h, vectors, initial


@cache
def compile_functions(cell_name, backwards, has_initial, outputs_used):
    cell = CELLS[cell_name]

    def build_outputs(index, lengths, table, W_h, vectors, initial):
        states = [initial[k] for k in range(cell.n_states)] if has_initial else None
        rows = [vectors[k] for k in range(cell.n_vectors)]
        options = {"index": index, "initial": states, "backwards": backwards}
        steps, final = recur(cell, table, lengths, W_h, rows, **options)
        outputs = {"steps": [steps], "final": final}.get(outputs_used, [steps, *final])
        if outputs_used == "no gradient":
            return outputs
        cost = sum(T.sin(output).sum() for output in outputs)
        return [*outputs, *theano.grad(cost, [table, W_h, vectors, *[initial] * has_initial])]

    return FunctionPair(build_outputs, *make_inputs(cell, [1], 2, False))


@pytest.mark.parametrize("schedule", ["merged", "tiled", "cublas"])
@pytest.mark.parametrize(
    ("backwards", "has_initial", "outputs_used"),
    [
        (False, True, "both"),
        (True, True, "steps"),
        (True, False, "final"),
        (False, False, "no gradient"),
        (True, True, "no gradient"),
    ],
)
@pytest.mark.parametrize("cell_name", CELLS)
def test_states_and_gradients_match_the_cpu(
    monkeypatch, cell_name, backwards, has_initial, outputs_used, schedule
):
    backward_schedule = "cublas" if schedule == "tiled" else schedule
    monkeypatch.setattr(
        schedules,
        "select_schedule",
        lambda work: backward_schedule if work.is_backward else schedule,
    )
    functions = compile_functions(cell_name, backwards, has_initial, outputs_used)
    for lengths in LENGTHS.values():
        for H, shares_rows in (1, False), (17, True), (132, False):
            functions.assert_close(*make_inputs(CELLS[cell_name], lengths, H, shares_rows))


@pytest.mark.parametrize(
    ("cell_name", "H", "batch_size", "max_length", "expected_schedule"),
    [
        ("gru", 512, 32, 400, "merged"),
        ("lstm", 256, 256, 32, "merged"),
        ("lstm", 512, 7, 50, "merged"),
        ("lstm", 256, None, 4, "tiled"),
        ("gru", 100, None, 4, "tiled"),
        ("gru", 1024, 9, 5, "cublas"),
    ],
)
def test_full_sizes_match_the_cpu(
    monkeypatch, is_cuda, cell_name, H, batch_size, max_length, expected_schedule
):
    """Only a GPU runs blocks concurrently, and so can expose a race between them."""
    if not is_cuda:
        pytest.skip("needs a GPU")
    selected, select = [], schedules.select_schedule
    monkeypatch.setattr(
        schedules, "select_schedule", lambda work: selected.append(select(work)) or selected[-1]
    )
    batch_size = batch_size or schedules.TILE_ROWS * schedules._count_multiprocessors() - 3
    min_length = 1 if expected_schedule == "merged" else max_length - 1
    lengths = np.random.default_rng(0).integers(min_length, max_length + 1, batch_size)
    inputs = make_inputs(CELLS[cell_name], lengths, H, False)
    compile_functions(cell_name, False, True, "both").assert_close(*inputs, tolerance=1e-4)
    assert selected[0] == expected_schedule


def test_equal_lengths_share_one_plan():
    functions = compile_functions("lstm", False, True, "both")
    passes.make_plan.cache_clear()
    for shares_rows in False, True, False:
        functions.gpu(*make_inputs(CELLS["lstm"], LENGTHS["equal"], 17, shares_rows))
    assert passes.make_plan.cache_info().misses == 1


def test_empty_batch_has_zero_gradients():
    inputs = make_inputs(GRU, np.zeros(0, int), 17, True)
    steps, final, *gradients = compile_functions("gru", False, True, "both").gpu(*inputs)
    assert steps.shape == final.shape == (0, 17)
    for gradient, value in zip(gradients, inputs[2:], strict=True):
        np.testing.assert_array_equal(gradient, np.zeros_like(value), strict=True)


@pytest.mark.parametrize(
    ("index", "lengths"), [([0, 6], [2]), ([-1, 0], [2]), ([0, 1], [3]), ([0, 1], [2, 0])]
)
def test_out_of_bounds_steps_are_rejected(index, lengths):
    values = make_inputs(GRU, lengths, 3, True)[2:]
    with pytest.raises((IndexError, ValueError), match=r"index|lengths"):
        compile_functions("gru", False, True, "both").gpu(index, lengths, *values)
