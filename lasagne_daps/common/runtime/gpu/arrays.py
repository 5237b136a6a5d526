"""GPU arrays. Every host-device transfer goes through `upload` or `download`."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from lasagne_daps.common.backend import theano

# These must be imported after the backend, which restores np.bool.
import_module("theano.gpuarray")
pygpu = import_module("pygpu")
GpuArray: Any = pygpu.gpuarray.GpuArray
# pygpu parses a dtype on every call, but accepts its own type code directly.
FLOAT32 = pygpu.gpuarray.dtype_to_typecode("float32")


@cache
def get_context() -> Any:
    """Return the pygpu context of the selected GPU."""
    return theano.gpuarray.get_context(None)


def upload(array: np.ndarray) -> GpuArray:
    """Copy `array` to a C-contiguous GPU array."""
    array = np.asarray(array, order="C")
    result = allocate(array.shape, array.dtype)
    if array.size:
        result.write(array)
    return result


def download(array: GpuArray) -> np.ndarray:
    """Wait for all queued kernels, and copy `array` to the host."""
    return np.asarray(array) if array.size else np.empty(array.shape, array.dtype)


def upload_indices(*vectors: np.ndarray) -> GpuArray:
    """Concatenate integer `vectors` and upload them as int32."""
    return upload(np.concatenate(vectors, dtype=np.int32))


def allocate(shape: Sequence[int], dtype: Any = FLOAT32) -> GpuArray:
    """Return an uninitialized array."""
    return pygpu.empty(tuple(shape), dtype, context=get_context())


def allocate_zeros(shape: Sequence[int]) -> GpuArray:
    """Return a float32 array of zeros."""
    if not all(shape):
        return allocate(shape)
    return pygpu.zeros(tuple(shape), FLOAT32, context=get_context())


def copy_array(array: GpuArray) -> GpuArray:
    """Return a C-contiguous copy of `array`, which may be empty."""
    return array.copy() if array.size else allocate(array.shape, array.dtype)


def as_contiguous(array: GpuArray) -> GpuArray:
    """Return `array` if it is C-contiguous with offset 0, else a copy.

    A kernel receives only the base address of an array's buffer.
    """
    return array if array.flags.c_contiguous and not array.offset else copy_array(array)


def reshape_array(array: GpuArray, shape: Sequence[int]) -> GpuArray:
    """Return `array.reshape(shape)`, also for an empty array. One size may be -1."""
    if array.size:
        return array.reshape(tuple(map(int, shape)))
    return allocate(np.empty(array.shape).reshape(shape).shape, array.dtype)


def concatenate_arrays(axis: int, *parts: GpuArray) -> GpuArray:
    """Return `np.concatenate(parts, axis)`."""
    axis, shapes = int(axis) % parts[0].ndim, [part.shape for part in parts]
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise ValueError(f"concatenate: shapes {shapes} differ outside axis={axis}")
    if nonempty := [part for part in parts if part.size]:
        return pygpu.concatenate(nonempty, axis)
    length = sum(shape[axis] for shape in shapes)
    return allocate((*shapes[0][:axis], length, *shapes[0][axis + 1 :]))
