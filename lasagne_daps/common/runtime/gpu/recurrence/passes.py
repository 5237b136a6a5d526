"""The arrays of a recurrence's forward and backward passes. cell.cl describes their layout."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.recurrence.fused import RecurrenceCall, RecurrenceOp
from lasagne_daps.common.runtime.gpu import arrays, operations
from lasagne_daps.common.runtime.gpu.arrays import GpuArray, allocate, as_contiguous
from lasagne_daps.common.runtime.gpu.recurrence.schedules import RecurrencePass, run_pass


class Plan(NamedTuple):
    """A batch of sequences, sorted by decreasing length."""

    order: np.ndarray  # (B,): the sequence in each row
    row_counts: list[int]  # the number of active sequences at each time step
    row_offsets: list[int]  # the first time-major row of each time step, then the total twice
    device_array: GpuArray  # the kernels' `plan`


@lru_cache(maxsize=16)
def make_plan(lengths_bytes: bytes, backwards: bool) -> Plan:
    """Return the plan for int64 lengths. All layers and batches with these lengths share it."""
    lengths = np.frombuffer(lengths_bytes, np.int64)
    order, ends = np.argsort(-lengths, kind="stable"), np.cumsum(lengths)
    first_positions = (ends - 1 if backwards else ends - lengths)[order]
    row_counts = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    row_offsets = np.cumsum([0, *row_counts.tolist(), 0])
    device_array = arrays.upload_indices(order, first_positions, row_offsets)
    return Plan(order, row_counts.tolist(), row_offsets.tolist(), device_array)


class GPURecurrenceCall(RecurrenceCall):
    """A validated call, with `index` and `lengths` on the host and the other arrays on the GPU.

    Attributes
    ----------
    plan : Plan
    has_index : bool
        False if step i reads row i of the table, for all its rows.
    arguments : tuple
        The leading `PARAMETERS`, which both passes share.
    """

    def __init__(self, op: RecurrenceOp, inputs: Sequence[Any]) -> None:
        super().__init__(op, inputs)
        self.plan = plan = make_plan(self.lengths.tobytes(), op.backwards)
        self.W_h = as_contiguous(self.W_h)
        self.has_index = len(self.table) != self.step_count or bool(
            (self.index != np.arange(self.step_count)).any()
        )
        # A kernel takes no null pointer, so an array that it does not read stands in for one.
        index = arrays.upload_indices(self.index) if self.has_index else plan.device_array
        self.arguments = (
            *(as_contiguous(self.table), index, plan.device_array, self.W_h),
            *(as_contiguous(self.vectors), self.B),
            *(-1 if op.backwards else 1, self.has_index),
        )


def run_forward(op: RecurrenceOp, is_used: Sequence[bool], *inputs: Any) -> list[GpuArray]:
    """Compute the outputs of `RecurrenceForward`. The last two are time-major."""
    call, initial, S = GPURecurrenceCall(op, inputs), inputs[5], op.cell.n_states
    B, H, plan, has_initial = call.B, call.H, call.plan, initial is not None
    has_outputs, training = is_used[0], is_used[2] or is_used[3]
    state_rows = call.step_count if training else 2 * B
    states, final = allocate((S * state_rows, H)), allocate((B, call.states_size))
    outputs = allocate((call.step_count, H)) if has_outputs else final
    hW = allocate((state_rows, call.gates_size)) if training else final
    if has_initial and B:
        initial = operations.gather_rows(initial, plan.order).reshape((B, S, H))
        states.reshape((S, state_rows, H))[:, :B] = initial.transpose(1, 0, 2)

    def generate_steps() -> Iterator[tuple[int, GpuArray | None]]:
        for t, row_count in enumerate(plan.row_counts):
            start = plan.row_offsets[t] if training else t % 2 * B
            yield t, states[start : start + row_count] if t or has_initial else None

    arguments: tuple[Any, ...] = *call.arguments, states, hW, outputs, final, state_rows
    arguments += has_initial, has_outputs, training
    run_pass(RecurrencePass(op.cell, False, call.W_h, plan.row_counts, arguments, generate_steps))
    return [outputs, final, states, hW]


def run_backward(op: RecurrenceOp, is_used: Sequence[bool], *inputs: Any) -> list[GpuArray]:
    """Compute the outputs of `RecurrenceBackward`."""
    call, (states, hW, *output_gradients) = GPURecurrenceCall(op, inputs), inputs[5:]
    B, plan = call.B, call.plan
    d_state = allocate((op.cell.n_states, B, call.H))
    d_xW, d_hW = allocate(hW.shape), allocate(hW.shape)

    def generate_steps() -> Iterator[tuple[int, GpuArray | None]]:
        for t in reversed(range(len(plan.row_counts))):
            start, stop = plan.row_offsets[t + 1 : t + 3]
            yield t, d_hW[start:stop] if start < stop else None

    arguments: tuple[Any, ...] = *call.arguments, states, hW
    arguments += tuple(hW if d is None else as_contiguous(d) for d in output_gradients)
    arguments += d_state, d_xW, d_hW, call.step_count, *(d is not None for d in output_gradients)
    (d_vectors,) = run_pass(
        RecurrencePass(op.cell, True, call.W_h, plan.row_counts, arguments, generate_steps)
    )

    # The host sorts the index for `d_table` while the GPU computes `d_W_h`.
    d_W_h, d_table = operations.multiply_matrices(states[: call.step_count].T, d_hW), d_xW
    if call.has_index:
        zeros = arrays.allocate_zeros(call.table.shape)
        d_table = operations.scatter_add_rows(zeros, d_xW, call.index)
    d_initial = d_state
    if op.has_initial and is_used[3] and B:
        operations.multiply_matrices(d_hW[:B], call.W_h.T, add_to=d_state[0])
        d_initial = operations.gather_rows(d_state.transpose(1, 0, 2), np.argsort(plan.order))
    d_initial = arrays.reshape_array(d_initial, (B, call.states_size))
    return [d_table, d_W_h, operations.reduce_axes(d_vectors, [0]), d_initial]
