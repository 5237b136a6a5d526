"""Products of a large matrix and a thin one, such as a dense layer's on a small batch.

BLAS repacks the large operand, or zeroes the large result first, which takes longer than the
arithmetic. These kernels pack only thin operands, and pass over the large matrix once.
"""

from pathlib import Path

import numpy as np

from lasagne_daps.common.runtime.cpu.compiler import C_TYPES, call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_map, parallel_matmul, split_range
from lasagne_daps.common.runtime.cpu.weight_packing import pack_weights

MAX_THIN_SIZE, MIN_LARGE_SIZE = 48, 1_000_000
SOURCE = Path(__file__).with_suffix(".cpp").read_text()


def multiply_matrices(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a @ b`, from a kernel if `a` has few rows or few columns, and else from BLAS."""
    (rows, depth), columns = a.shape, b.shape[1]
    if a.size and b.size and depth == len(b) and a.dtype == b.dtype and a.dtype.name in C_TYPES:
        if 1 < rows <= MAX_THIN_SIZE and b.size >= MIN_LARGE_SIZE and b.flags.forc:
            return np.ascontiguousarray(_multiply_packed(b.T, a.T).T)
        if depth <= MAX_THIN_SIZE and rows * columns >= MIN_LARGE_SIZE:
            return _multiply_packed(np.ascontiguousarray(a), b)
    return parallel_matmul(a, b)


def _multiply_packed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a @ b`, where `a` is C- or Fortran-contiguous, and `b` is small enough to pack."""
    library, is_transposed = compile_kernel(SOURCE, a.dtype.name), not a.flags.c_contiguous
    packed = pack_weights(b, library.get_pack_width())
    width, stride = len(packed) * packed.shape[2], a.shape[0 if is_transposed else 1]
    out = (np.zeros if is_transposed else np.empty)((len(a), width), a.dtype)

    def multiply_rows(rows: slice) -> None:
        arguments = len(a[rows]), a.shape[1], width, a[rows], stride, packed, out[rows]
        call_kernel(library.multiply_packed, is_transposed, *arguments)

    parallel_map(multiply_rows, split_range(len(a), min_size=1 + 2_000_000 // b.size))
    return out[:, : b.shape[1]]
