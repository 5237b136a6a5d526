"""Packing of weight matrices into the memory layout that `gemm_tile` in prelude.h reads."""

import math

import numpy as np

from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialized array that starts on a 64-byte cache line."""
    byte_count = math.prod(shape) * dtype.itemsize
    buffer = np.empty(byte_count + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:byte_count].view(dtype).reshape(shape)


def pack_weights(W: np.ndarray, pack_width: int) -> np.ndarray:
    """Rearrange (..., depth, columns) into column blocks, (..., blocks, depth, pack_width).

    The last block is padded with zeros.
    """
    if W.shape[-1] % pack_width:
        W = np.pad(W, [(0, 0)] * (W.ndim - 1) + [(0, -W.shape[-1] % pack_width)])
    view = W.reshape(*W.shape[:-1], -1, pack_width).swapaxes(-2, -3)
    packed = allocate_aligned(view.shape, W.dtype)
    parts = split_range(len(view), min_size=1 + 100_000 // view[0].size)
    parallel_map(lambda part: np.copyto(packed[part], view[part]), parts)
    return packed
