"""Matrix products, indexing, reductions and dropout on float32 GPU arrays.

Indices and shapes are host values, which are validated before a kernel reads them. A function
modifies an argument only where its docstring says so.
"""

import math
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.runtime.gpu import arrays, kernels
from lasagne_daps.common.runtime.gpu.arrays import GpuArray, allocate, as_contiguous, reshape_array
from lasagne_daps.common.runtime.gpu.kernels import BLOCK_SIZE, count_blocks
from lasagne_daps.common.runtime.ops import DropoutMask, validate_top_k

blas = import_module("pygpu.blas")
SOURCES = {
    name: paragraph
    for paragraph in Path(__file__).with_suffix(".cl").read_text().split("\n\n")
    for name in re.findall(r"KERNEL void (\w+)", paragraph)
}
# The maximum number of elements that one thread of a reduction reads.
MAX_ELEMENTS_PER_THREAD = 64
# Where `make_key` in operations.cl ranks NaN: below -inf, or above +inf.
_NAN_LOWEST, _NAN_HIGHEST = 0, 2**32 - 1


def _launch_kernel(name: str, block_count: int, *arguments: Any) -> None:
    kernels.launch_kernel(kernels.compile_kernel(SOURCES[name], name), block_count, *arguments)


def multiply_matrices(a: GpuArray, b: GpuArray, add_to: GpuArray | None = None) -> GpuArray:
    """Return `a @ b`; or add it to `add_to` in place, and return that."""
    (row_count, inner_size), (b_row_count, column_count) = a.shape, b.shape
    if inner_size != b_row_count:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if not (row_count and inner_size and column_count):
        return arrays.allocate_zeros((row_count, column_count)) if add_to is None else add_to
    out = allocate((row_count, column_count)) if add_to is None else add_to
    return blas.gemm(1, a, b, add_to is not None, out, overwrite_c=True)


def multiply_batches(a: GpuArray, b: GpuArray) -> GpuArray:
    """Return `a @ b` for two stacks of matrices."""
    if len(a) != len(b) or a.shape[2] != b.shape[1]:
        raise ValueError(f"batched matmul: shapes {a.shape} and {b.shape} are not aligned")
    shape = (*a.shape[:2], b.shape[2])
    if not (a.size and b.size):
        return arrays.allocate_zeros(shape)
    a, b = as_contiguous(a), as_contiguous(b)
    return blas.gemmBatch_3d(1, a, b, 0, allocate(shape), overwrite_c=True)


def _normalize_index(index: np.ndarray, row_count: int) -> np.ndarray:
    """Return `index` without negative values, or raise IndexError."""
    low, high = (int(index.min()), int(index.max())) if len(index) else (0, -1)
    if low < -row_count or high >= row_count:
        raise IndexError(f"indices from {low} to {high} are out of bounds for {row_count} rows")
    return index if low >= 0 else np.where(index < 0, index + row_count, index)


def gather_rows(table: GpuArray, index: np.ndarray) -> GpuArray:
    """Return `table[index]`."""
    row_count, *row_shape = table.shape
    device_index = arrays.upload_indices(_normalize_index(index, row_count))
    out = allocate((len(index), *row_shape))
    arguments = as_contiguous(table), device_index, out, len(index), math.prod(row_shape)
    _launch_kernel("gather_rows", count_blocks(out.size), *arguments)
    return out


def scatter_add_rows(table: GpuArray, updates: GpuArray, index: np.ndarray) -> GpuArray:
    """Run `np.add.at(table, index, updates)` in place, in the same order, and return `table`."""
    row_count, *row_shape = table.shape
    if updates.shape != (len(index), *row_shape):
        raise ValueError(
            f"scatter_add: updates of shape {updates.shape} do not match {len(index)} indices "
            f"into a table of shape {table.shape}"
        )
    # NumPy sorts 8-bit and 16-bit integers in linear time.
    index = _normalize_index(index, row_count).astype(np.min_scalar_type(row_count))
    sources, row_size = np.argsort(index, kind="stable"), math.prod(row_shape)
    sorted_index, is_boundary = index[sources], np.ones(len(index) + 1, bool)
    is_boundary[1:-1] = sorted_index[1:] != sorted_index[:-1]
    offsets = np.flatnonzero(is_boundary)
    targets = sorted_index[offsets[:-1]].astype(np.int32)
    plan = arrays.upload_indices(targets, offsets, sources)
    arguments = table, as_contiguous(updates), plan, len(targets), row_size
    _launch_kernel("scatter_add_rows", count_blocks(len(targets) * row_size), *arguments)
    return table


def reduce_axes(x: GpuArray, axes: Sequence[int], maximum: bool = False) -> GpuArray:
    """Return the sum, or the maximum, over the sorted `axes`."""
    input_shape = x.shape
    kept_axes = [axis for axis in range(x.ndim) if axis not in axes]
    shape, n = [input_shape[a] for a in kept_axes], math.prod([input_shape[a] for a in axes])
    if not x.size:
        if maximum and not n:
            raise ValueError(f"max: shape {input_shape} has no elements along axes={axes}")
        return arrays.allocate_zeros(shape)
    if n == 1:
        return reshape_array(x, shape)
    inner = math.prod(input_shape[axes[-1] + 1 :])
    if axes[-1] - axes[0] >= len(axes):  # The reduced axes are not adjacent.
        x, inner = x.transpose(*kept_axes, *axes), 1
    x = as_contiguous(x)
    while n > 1:
        slices = min(BLOCK_SIZE if inner == 1 else 16, 2 ** (n // 8).bit_length())
        chunks = count_blocks(n, slices * MAX_ELEMENTS_PER_THREAD)
        size = x.size // n * chunks
        out = allocate(shape if chunks == 1 else [size])
        arguments = x, out, size, n, inner, chunks, slices, maximum
        _launch_kernel("reduce", count_blocks(size, BLOCK_SIZE // slices), *arguments)
        x, n = out, chunks
    return x


def select_top_k(
    x: GpuArray, k: int, log_softmax: bool = False, nan_order: int = _NAN_LOWEST
) -> tuple[GpuArray, GpuArray]:
    """Return the `k` largest values in each row of `x`, or of its log-softmax, and their columns.

    Of equal values, the one in the lowest column comes first.
    """
    row_count, row_size = x.shape
    validate_top_k(k, row_size)
    values, columns = allocate((row_count, k)), allocate((row_count, k), "int64")
    arguments = as_contiguous(x), values, columns, row_size, k, nan_order, log_softmax
    _launch_kernel("top_k", row_count, *arguments)
    return values, columns


def compute_argmax(x: GpuArray, axes: Sequence[int]) -> GpuArray:
    """Return the flat argmax over the sorted `axes`. As in NumPy, the first NaN is the maximum."""
    kept_axes = [axis for axis in range(x.ndim) if axis not in axes]
    shape, row_size = [x.shape[a] for a in kept_axes], math.prod(x.shape[a] for a in axes)
    x = x.transpose(*kept_axes, *axes) if x.ndim > 1 else x
    rows = reshape_array(x, (math.prod(shape), row_size))
    return reshape_array(select_top_k(rows, 1, nan_order=_NAN_HIGHEST)[1], shape)


def generate_dropout_mask(op: DropoutMask, seed: np.ndarray, shape: np.ndarray) -> GpuArray:
    """Return the mask that `op` computes on the CPU."""
    mask = allocate(shape.tolist())
    arguments = mask, mask.size, *op.derive_keys(seed).tolist(), op.keep_threshold, 1 / (1 - op.p)
    _launch_kernel("dropout_mask", count_blocks(mask.size), *arguments)
    return mask
