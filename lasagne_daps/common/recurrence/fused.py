"""The "fused" engine: Theano Ops that run a cell's generated kernel.

On a CPU, each core processes its own block of sequences.
"""

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.recurrence.cell import Cell, Recurrence, States, Tensors
from lasagne_daps.common.recurrence.codegen import generate_kernel_source
from lasagne_daps.common.runtime import device
from lasagne_daps.common.runtime.cpu import lowering
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import get_thread_count, parallel_map, parallel_matmul
from lasagne_daps.common.runtime.cpu.weight_packing import allocate_aligned, pack_weights

Disconnected = theano.gradient.DisconnectedType
# A missing input, or a gradient that is all zeros. The kernel receives a null pointer.
ABSENT = T.NoneConst


def run_fused(recurrence: Recurrence) -> States:
    """Build the graph. The Ops hold all states of a sequence side by side, in one row."""
    cell, table, index, lengths, W_h, vectors, initial, backwards = recurrence
    H = W_h.shape[0]
    if not vectors:  # A GPU kernel cannot take an empty array, so pass one unused vector.
        cell, vectors = replace(cell, step=_StepWithoutVectors(cell), n_vectors=1), [0]
    vectors = [_expand_scalar(T.as_tensor(vector), H, table.dtype) for vector in vectors]
    initial_states = T.unbroadcast(T.concatenate(initial, axis=1), 0, 1) if initial else ABSENT
    table, W_h, stacked = (T.unbroadcast(m, 0, 1) for m in (table, W_h, _stack_vectors(vectors)))
    # Compile now: on first use, Theano would wrap the error for a missing g++ in a long report.
    if not device.is_gpu_selected():
        _compile_cell(cell, table.dtype)
    op = RecurrenceForward(cell, backwards, bool(initial))
    steps, final, _, _ = op(table, index, lengths, W_h, stacked, initial_states, ABSENT)
    H = W_h.shape[0]
    return States(steps, [final[:, k * H : (k + 1) * H] for k in range(cell.n_states)])


@dataclass(frozen=True)
class _StepWithoutVectors:
    cell: Cell

    def __call__(self, xW: Tensors, hW: Tensors, states: Tensors, vectors: Tensors) -> Tensors:
        return self.cell.step(xW, hW, states, [])


def _expand_scalar(vector: Tensor, size: Tensor, dtype: str) -> Tensor:
    return T.alloc(T.cast(vector, dtype), size) if all(vector.broadcastable) else vector


def _stack_vectors(vectors: Tensors) -> Tensor:
    """Return `T.stack(vectors)`, with one slice for each run of consecutive rows of a matrix.

    Layers pass biases as `b[0], b[1], ...`, and each part costs several nodes in the gradient.
    """
    runs: list[tuple[Tensor, int, int]] = []
    for matrix, row in map(_find_matrix_row, vectors):
        extends_run = runs and runs[-1][0] is matrix and runs[-1][2] == row
        runs.append((matrix, runs.pop()[1] if extends_run else row, row + 1))
    return T.concatenate([matrix[start:stop] for matrix, start, stop in runs])


def _find_matrix_row(vector: Tensor) -> tuple[Tensor, int]:
    """Return a matrix and a non-negative index, such that `matrix[index]` is `vector`."""
    node = vector.owner
    if node and isinstance(node.op, T.Subtensor) and vector.ndim == 1:
        matrix, *indices = node.inputs
        is_row = matrix.ndim == 2 and len(node.op.idx_list) == 1
        if is_row and isinstance(indices[0], theano.Constant) and indices[0].data >= 0:
            return matrix, int(indices[0].data)
    return T.shape_padleft(vector), 0


def _compile_cell(cell: Cell, dtype: str) -> ctypes.CDLL:
    template = Path(__file__).with_name("kernel.cpp")
    source = generate_kernel_source(template, cell, dtype, save_activations=True)
    return compile_kernel(source, dtype)


class RecurrenceCall:
    """The arrays of one call, validated so that a kernel cannot read out of bounds.

    H is the number of hidden units, and B the number of sequences.
    """

    def __init__(self, op: "RecurrenceOp", inputs: Sequence[Any]) -> None:
        self.table, self.index, self.lengths, self.W_h, self.vectors = inputs[:5]
        self.op, self.H, self.B = op, len(self.W_h), len(self.lengths)
        self.step_count = len(self.index)
        self.gates_size, self.states_size = op.cell.n_gates * self.H, op.cell.n_states * self.H
        optional: Sequence[Any] = inputs[5:] if isinstance(op, RecurrenceForward) else (None, None)
        initial, self.W_x, *self.standardization = optional
        self._validate_shapes(initial)
        self._validate_steps()

    def _validate_shapes(self, initial: Any) -> None:
        if self.W_x is not None and self.table.shape[1] != len(self.W_x):
            raise ValueError(
                f"shape mismatch: x.shape[1]={self.table.shape[1]}, W_x.shape[0]={len(self.W_x)}"
            )
        if any(vector.shape != (1, self.table.shape[1]) for vector in self.standardization):
            raise ValueError(
                f"shape mismatch: x.shape[1]={self.table.shape[1]}, but its mean and scale have "
                f"shapes {[vector.shape for vector in self.standardization]}"
            )
        xW_size = (self.table if self.W_x is None else self.W_x).shape[1]
        if xW_size != self.gates_size or self.W_h.shape[1] != self.gates_size:
            raise ValueError(
                f"table.shape[1]={xW_size} and W_h.shape[1]={self.W_h.shape[1]} must both be "
                f"n_gates * H = {self.gates_size}"
            )
        if self.vectors.shape != (expected := (self.op.cell.n_vectors, self.H)):
            raise ValueError(f"the vectors have shape {self.vectors.shape}, expected {expected}")
        if initial is not None and initial.shape != (expected := (self.B, self.states_size)):
            raise ValueError(f"the initial states have shape {initial.shape}, expected {expected}")

    def _validate_steps(self) -> None:
        if self.lengths.min(initial=1) < 1 or self.lengths.sum() != self.step_count:
            raise ValueError(
                f"lengths must be positive, and sum to the number of steps, {self.step_count}"
            )
        if self.step_count and not 0 <= self.index.min() <= self.index.max() < len(self.table):
            raise IndexError(f"index has a value outside the table's {len(self.table)} rows")


class CPURecurrenceCall(RecurrenceCall):
    """A call whose sequences are split among the cores."""

    def __init__(self, op: "RecurrenceOp", inputs: Sequence[Any]) -> None:
        super().__init__(op, inputs)
        self.offsets = np.concatenate([[0], np.cumsum(self.lengths)])
        self.library = _compile_cell(op.cell, self.table.dtype.name)
        self.pack_weights = partial(pack_weights, pack_width=self.library.get_pack_width())

    def split_sequences(self, thread_count: int) -> list[slice]:
        """Return a block of consecutive sequences for each thread, balanced by their steps."""
        midpoints = self.offsets[:-1] + self.lengths / 2
        edges = np.searchsorted(midpoints, np.linspace(0, self.step_count, thread_count + 1))
        return [slice(a, b) for a, b in pairwise(edges.tolist()) if a < b]

    def run_kernel(self, name: str, block: slice, packed_W_h: np.ndarray, *arguments: Any) -> None:
        """Run the kernel `name` on the sequences in `block`."""
        order = block.start + np.argsort(-self.lengths[block], kind="stable")
        sequences = (len(order), order, self.offsets, self.lengths, self.op.backwards, self.index)
        parameters = (self.H, self.table, packed_W_h, self.vectors)
        call_kernel(getattr(self.library, name), *sequences, *parameters, *arguments)

    def allocate_output(self, rows: int, columns: int, is_used: bool = True) -> np.ndarray | None:
        """Return an uninitialized matrix, or None unless `is_used`."""
        return allocate_aligned((rows, columns), self.table.dtype) if is_used else None

    def get_step_range(self, block: slice) -> slice:
        """Return the range of the steps of the sequences in `block`."""
        return slice(self.offsets[block.start], self.offsets[block.stop])


class RecurrenceOp(theano.Op):
    """The base of both Ops. Their first inputs are table, index, lengths, W_h and the vectors."""

    __props__ = ("cell", "backwards", "has_initial")

    def __init__(self, cell: Cell, backwards: bool, has_initial: bool) -> None:
        self.cell, self.backwards, self.has_initial = cell, backwards, has_initial

    def make_node(self, *inputs: Tensor) -> theano.Apply:
        """Return a node with four matrices as outputs."""
        dtypes = {v.dtype for v in (inputs[0], *inputs[3:]) if isinstance(v.type, T.TensorType)}
        if len(dtypes) > 1:
            raise TypeError(f"inputs, weights and states must have one dtype, not {sorted(dtypes)}")
        return theano.Apply(self, inputs, [T.matrix(dtype=inputs[0].dtype) for _ in range(4)])

    def perform(self, node: theano.Apply, inputs: list[Any], outputs: Any) -> None:
        """Compute the outputs on the CPU. Those that the graph does not use may be empty."""
        arrays: list[Any] = [a if a is None else np.ascontiguousarray(a) for a in inputs]
        is_used = [bool(getattr(output, "clients", True)) for output in node.outputs]
        results = self.compute_outputs(CPURecurrenceCall(self, arrays), arrays[5:], is_used)
        for output, result in zip(outputs, results, strict=True):
            output[0] = np.empty((0, 0), arrays[0].dtype) if result is None else result

    def compute_outputs(
        self, call: CPURecurrenceCall, other_inputs: list[Any], is_used: list[bool]
    ) -> list[Any]:
        """Return an array for each output, or None where `is_used` allows."""
        raise NotImplementedError


class RecurrenceForward(RecurrenceOp):
    """The forward pass.

    Its next inputs, both optional, are the initial states and a W_x that multiplies the table.
    A (1, D) mean and scale may follow W_x, which then multiplies (table - mean) * scale.
    Its outputs are h at every step, the final states, and two buffers for the backward pass. Their
    layout is private to each device. On a CPU, they hold the saved values of every step, and the
    thread count, on which the order of those rows depends.
    """

    def compute_outputs(
        self, call: CPURecurrenceCall, other_inputs: list[Any], is_used: list[bool]
    ) -> list[Any]:
        """Run the forward kernel."""
        initial, W_x, thread_count = other_inputs[0], call.W_x, get_thread_count()
        mean, scale = call.standardization or (None, None)
        # The kernel is faster than BLAS on large batches, but multiplies a shared row at each use.
        shares_rows = len(call.table) < 0.9 * call.step_count
        if W_x is not None and (shares_rows or 24 * thread_count > call.B):
            x = call.table
            if mean is not None:
                x = x - mean
                x *= scale
            call.table, W_x = parallel_matmul(x, W_x), None
        is_training, saved_size = is_used[2] or is_used[3], call.library.get_saved_count() * call.H
        steps = call.allocate_output(call.step_count, call.H, is_used[0])
        final = call.allocate_output(call.B, call.states_size)
        saved = call.allocate_output(call.step_count, saved_size, is_training)
        input_weights = (0, None) if W_x is None else (len(W_x), call.pack_weights(W_x))
        packed_W_h = call.pack_weights(call.W_h)
        arguments = *input_weights, mean, scale, initial, steps, final

        def run_block(block: slice) -> None:
            saved_rows = None if saved is None else saved[call.get_step_range(block)]
            call.run_kernel("forward", block, packed_W_h, *arguments, saved_rows)

        parallel_map(run_block, call.split_sequences(thread_count))
        return [steps, final, saved, np.full((1, 1), thread_count, call.table.dtype)]

    def connection_pattern(self, node: theano.Apply) -> list[list[bool]]:
        """Tell Theano which outputs are differentiable with respect to which inputs."""
        differentiable = [True, False, False, True, True, self.has_initial, False]
        return [[connected, connected, False, False] for connected in differentiable]

    def L_op(self, inputs: list[Tensor], outputs: list[Tensor], d: list[Tensor]) -> list[Tensor]:
        """Return the gradients of the inputs, from the gradients `d` of the outputs."""
        d_steps, d_final = (ABSENT if isinstance(g.type, Disconnected) else g for g in d[:2])
        op, none = RecurrenceBackward(*self._props()), Disconnected()()
        d_table, d_W_h, d_vectors, d_initial = op(*inputs[:5], *outputs[2:], d_steps, d_final)
        d_initial = d_initial if self.has_initial else none
        return [d_table, none, none, d_W_h, d_vectors, d_initial, none]


class RecurrenceBackward(RecurrenceOp):
    """The backward pass: the gradients of the table, W_h, the vectors and the initial states."""

    def compute_outputs(
        self, call: CPURecurrenceCall, other_inputs: list[Any], is_used: list[bool]
    ) -> list[Any]:
        """Run the backward kernel, and sum the blocks' gradients."""
        saved, thread_count, d_steps, d_final = other_inputs
        blocks = call.split_sequences(int(thread_count.item()))
        d_table = np.empty(call.table.shape, call.table.dtype)
        d_W_h = np.empty((len(blocks), *call.W_h.shape), d_table.dtype)
        d_vectors = np.zeros((len(blocks), *call.vectors.shape), d_table.dtype)
        d_initial = call.allocate_output(call.B, call.states_size, self.has_initial)
        packed_W_h = call.pack_weights(call.W_h.T)

        # A block whose rows of the table may overlap an earlier block's gets a private buffer.
        # Each thread zeroes its own buffer, and this one the rows between the buffers.
        buffers, first_free_row = [], 0
        for block in blocks:
            block_index = call.index[call.get_step_range(block)]
            rows = slice(int(block_index.min()), int(block_index.max()) + 1)
            d_rows = d_table[rows] if rows.start >= first_free_row else np.empty_like(d_table[rows])
            buffers.append((rows, d_rows))
            d_table[first_free_row : rows.start if d_rows.base is d_table else rows.stop] = 0
            first_free_row = max(first_free_row, rows.stop)
        d_table[first_free_row:] = 0

        def run_block(i: int) -> None:
            rows, d_rows = buffers[i]
            d_rows.fill(0)
            results = d_rows, d_W_h[i], d_vectors[i], d_initial
            inputs = saved[call.get_step_range(blocks[i])], d_steps, d_final
            call.run_kernel("backward", blocks[i], packed_W_h, *inputs, rows.start, *results)

        parallel_map(run_block, range(len(blocks)))
        for rows, d_rows in buffers:
            if d_rows.base is not d_table:
                d_table[rows] += d_rows
        return [d_table, _sum_blocks(d_W_h), d_vectors.sum(axis=0), d_initial]


def _sum_blocks(blocks: np.ndarray) -> np.ndarray:
    """Return the sum over the first axis. It is accumulated in `blocks[0]`, to save a copy."""
    return reduce(operator.iadd, blocks) if len(blocks) else blocks.sum(axis=0)


@theano.gof.local_optimizer([RecurrenceForward])
def fuse_input_projection(node: theano.Apply) -> list[Tensor] | None:
    """Move x W_x into `RecurrenceForward`, if no gradient or other Op reads it."""
    table = node.inputs[0] if isinstance(node.op, RecurrenceForward) else None
    if table is None or len(table.clients) > 1 or not table.owner or table.owner.op != T.basic._dot:
        return None
    x, W_x = table.owner.inputs
    can_fuse = ABSENT.equals(node.inputs[6]) and x.dtype == W_x.dtype
    x, *standardization = _split_standardization(x)
    return node.op(x, *node.inputs[1:6], W_x, *standardization) if can_fuse else None


def _split_standardization(x: Tensor) -> list[Tensor]:
    """Return [raw, mean, scale] if `x` is (raw - mean) * scale with row vectors, or else [x]."""
    if not _is_private_result(x, T.mul) or not _is_private_result(x.owner.inputs[0], T.sub):
        return [x]
    centered, scale = x.owner.inputs
    raw, mean = centered.owner.inputs
    row_type = T.TensorType(x.dtype, (True, False))
    return [raw, mean, scale] if raw.type == x.type and mean.type == scale.type == row_type else [x]


def _is_private_result(x: Tensor, op: theano.Op) -> bool:
    """Return whether `x` is the result of `op` on two operands, and has only one reader."""
    return bool(x.owner) and x.owner.op == op and len(x.owner.inputs) == 2 and len(x.clients) == 1


theano.compile.optdb.register(
    "fuse_input_projection", theano.gof.opt.in2out(fuse_input_projection), 199, lowering.REWRITE_TAG
)
