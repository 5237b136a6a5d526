"""Selecting and launching the kernel that runs one pass of a recurrence.

tiled
    One launch of the forward pass, for a batch that gives each multiprocessor a tile of rows.
merged
    One launch for each time step, which includes its matrix product.
cublas
    A cuBLAS product and a kernel for each time step. It has no limit on the sizes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lasagne_daps.common.recurrence import Cell
from lasagne_daps.common.recurrence.codegen import generate_kernel_source
from lasagne_daps.common.runtime.gpu import arrays, kernels
from lasagne_daps.common.runtime.gpu.arrays import GpuArray
from lasagne_daps.common.runtime.gpu.kernels import BLOCK_SIZE, count_blocks
from lasagne_daps.common.runtime.gpu.operations import blas

DIRECTORY = Path(__file__).parent
# Constants that both the kernels and their launches use.
UNITS, MAX_TILE_ROWS, TILE_ROWS = 16, 8, 32
CONSTANTS = {
    "merged": {"UNITS": UNITS, "MAX_TILE_ROWS": MAX_TILE_ROWS},
    "tiled": {"TILE_ROWS": TILE_ROWS},
    "cublas": {},
}
# Registers limit the merged kernel's G * H, and the number of gates G of both merged and tiled.
MAX_MERGED_COLUMNS, MAX_GATES = 2048, 4
# Above this many multiply-adds in an average time step, cuBLAS is used. This threshold and
# the next are estimates from operation counts, not measurements.
MAX_MERGED_MULTIPLY_ADDS = 2**27
# The tiled kernel is used if it keeps this fraction of the multiprocessors busy.
MIN_TILED_UTILIZATION = 0.7
# A thread of cublas.cl handles up to this many rows, which share its load of the cell's vectors.
MAX_ROWS_PER_THREAD = 4


@dataclass
class RecurrencePass:
    """A forward or backward pass that is ready to launch.

    Attributes
    ----------
    cell : Cell
    is_backward : bool
    W_h : GpuArray
    row_counts : list of int
        The number of active sequences at each time step.
    arguments : tuple
        The kernel's `PARAMETERS`, except for the backward pass's `d_vectors`.
    generate_steps : callable
        Yields each time step t in the pass's order, with the input of its matrix product or None.
    """

    cell: Cell
    is_backward: bool
    W_h: GpuArray
    row_counts: list[int]
    arguments: tuple[Any, ...]
    generate_steps: Callable[[], Iterable[tuple[int, GpuArray | None]]]

    def get_source(self, schedule: str) -> str:
        """Return the source of this pass's kernel under `schedule`."""
        return generate_source(self.cell, len(self.W_h), self.is_backward, schedule)

    def allocate_gradient_slots(self, slot_count: int) -> list[GpuArray]:
        """Return the remaining `PARAMETERS`: `[d_vectors]`, or nothing for a forward pass."""
        shape = slot_count, self.cell.n_vectors, len(self.W_h)
        return [arrays.allocate_zeros(shape)] if self.is_backward else []


@cache
def generate_source(cell: Cell, H: int, is_backward: bool, schedule: str) -> str:
    """Return the source of the kernel `recurrence` for a cell with `H` units."""
    constants = {"H": H, **CONSTANTS[schedule]}
    parts = [f"#define {name} {value}" for name, value in constants.items()]
    parts.append(generate_kernel_source(DIRECTORY / "cell.cl", cell, "float32"))
    for name in "backward" if is_backward else "forward", schedule:
        parts.append((DIRECTORY / f"{name}.cl").read_text())
    return "\n".join(parts)


def select_schedule(work: RecurrencePass) -> str:
    """Return the name of the schedule for the sizes of `work`."""
    (H, columns), counts = work.W_h.shape, work.row_counts
    if work.cell.n_gates > MAX_GATES:
        return "cublas"
    mean_row_count, wave_rows = sum(counts) / len(counts), TILE_ROWS * _count_multiprocessors()
    utilization = mean_row_count / (wave_rows * count_blocks(counts[0], wave_rows))
    if not work.is_backward and H <= BLOCK_SIZE and utilization >= MIN_TILED_UTILIZATION:
        return "tiled"
    is_small = mean_row_count * H * columns <= MAX_MERGED_MULTIPLY_ADDS
    if is_small and columns <= MAX_MERGED_COLUMNS:
        return "merged"
    return "cublas"


def run_pass(work: RecurrencePass) -> list[GpuArray]:
    """Queue all time steps of `work`, and return its `allocate_gradient_slots`."""
    if not work.row_counts:
        return work.allocate_gradient_slots(1)
    runners = {"merged": _run_merged, "tiled": _run_tiled, "cublas": _run_cublas}
    return runners[select_schedule(work)](work)


def _run_merged(work: RecurrencePass) -> list[GpuArray]:
    kernel = kernels.compile_kernel(work.get_source("merged"), "recurrence")
    # Each row group reads all of W_h, so there are only enough of them to fill the GPU.
    unit_tiles = count_blocks(len(work.W_h), UNITS)
    max_groups = max(1, 2 * _count_multiprocessors() // unit_tiles)
    slots = work.allocate_gradient_slots(min(work.row_counts[0], max_groups) * MAX_TILE_ROWS)
    arguments, steps = (*work.arguments, *slots), list(enumerate(work.row_counts))
    for t, row_count in reversed(steps) if work.is_backward else steps:
        block_count = unit_tiles * min(max_groups, count_blocks(row_count, MAX_TILE_ROWS))
        kernel(*arguments, t, gs=block_count, ls=BLOCK_SIZE)
    return slots


def _run_tiled(work: RecurrencePass) -> list[GpuArray]:
    kernel = kernels.compile_kernel(work.get_source("tiled"), "recurrence")
    kernels.launch_kernel(kernel, count_blocks(work.row_counts[0], TILE_ROWS), *work.arguments)
    return []


def _run_cublas(work: RecurrencePass) -> list[GpuArray]:
    kernel = kernels.compile_kernel(work.get_source("cublas"), "recurrence")
    weights = arrays.as_contiguous(work.W_h.T) if work.is_backward else work.W_h
    B, H = work.row_counts[0], len(work.W_h)
    # A small batch needs a thread for each row to fill the GPU.
    full_slot_count = count_blocks(4 * BLOCK_SIZE * _count_multiprocessors(), H)
    slot_count = max(min(B, full_slot_count), count_blocks(B, MAX_ROWS_PER_THREAD))
    products = arrays.allocate((B, weights.shape[1]))
    slots = work.allocate_gradient_slots(slot_count)
    for t, inputs in work.generate_steps():
        if inputs is not None:
            blas.gemm(1, inputs, weights, 0, products[: len(inputs)], overwrite_c=True)
        block_count = count_blocks(min(slot_count, work.row_counts[t]) * H)
        kernels.launch_kernel(kernel, block_count, *work.arguments, *slots, products, t, slot_count)
    return slots


@cache
def _count_multiprocessors() -> int:
    return arrays.get_context().numprocs
