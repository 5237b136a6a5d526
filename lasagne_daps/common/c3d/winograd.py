"""The Theano Ops that run C3D's convolutions on a CPU, with a sixth of the multiplications.

Winograd's F(2 x m x m, 3 x 3 x 3) transforms the filters and the input's patches to interpolation
points, multiplies one pair of matrices for each point, and transforms the results back.
"""

import ctypes
import math
from functools import cache, reduce
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import limit_blas_threads, parallel_map, split_range
from lasagne_daps.common.runtime.cpu.weight_packing import allocate_aligned, pack_weights

# These points are exact in binary, and give less rounding error than the usual 1 and 2.
A, B = 0.625, 1.5
POINTS = {2: (0, 1, -1), 4: (0, A, -A, B, -B)}


@cache
def _compile_library(size: int) -> ctypes.CDLL:
    source = Template(Path(__file__).with_suffix(".cpp").read_text())
    return compile_kernel(source.substitute(size=size, a=A, b=B))


def _make_filter_transform(size: int) -> np.ndarray:
    """Return the matrix G from three taps to the points. The last point is infinity."""
    points = POINTS[size]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    return np.array([*rows, [0, 0, 1]])


class WinogradOp(theano.Op):
    """The base of the Ops that work on patches of 2 x `size` x `size` outputs."""

    __props__: tuple[str, ...] = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size
        # Compile now: on first use, Theano would wrap the error for a missing g++ in a long report.
        _compile_library(size)


class TransformFilters(WinogradOp):
    """Transforms (filters, channels, 3, 3, 3) to packed (points, blocks, channels, PACK_WIDTH)."""

    itypes, otypes = (T.ftensor5,), (T.ftensor4,)

    def transform(self, W: np.ndarray) -> np.ndarray:
        """Return the transformed and packed filters."""
        if W.shape[2:] != (3, 3, 3):
            raise ValueError(f"W.shape[2:]={W.shape[2:]}, expected (3, 3, 3)")
        taps = pack_weights(
            W.reshape(*W.shape[:2], 27).T, _compile_library(self.size).get_pack_width()
        )
        G = reduce(np.kron, map(_make_filter_transform, (2, self.size, self.size))).astype(W.dtype)
        packed = allocate_aligned((len(G), *taps.shape[1:]), W.dtype)
        with limit_blas_threads():  # Otherwise the rounding depends on the number of cores.
            np.matmul(G, taps.reshape(27, -1), out=packed.reshape(len(G), -1))
        return packed

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Apply `transform`."""
        outputs[0][0] = self.transform(inputs[0])


class WinogradConvolution(WinogradOp):
    """Correlates clips with transformed filters, adds the bias, rectifies and pools.

    Its result has channels last in memory, so the next such Op reads it without a copy.
    """

    __props__ = ("size", "pool")
    itypes, otypes = (T.ftensor5, T.ftensor4, T.fvector), (T.ftensor5,)

    def __init__(self, size: int, pool: tuple[int, int, int]) -> None:
        super().__init__(size)
        self.pool = pool

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Run the kernel, with the patches split among the cores."""
        clips, packed, bias = map(np.ascontiguousarray, (np.moveaxis(inputs[0], 1, 4), *inputs[1:]))
        clip_count, *volume, channels = clips.shape
        library = _compile_library(self.size)
        pack_width = library.get_pack_width()
        if packed.shape != (
            4 * (self.size + 2) ** 2,
            -(-len(bias) // pack_width),
            channels,
            pack_width,
        ):
            raise ValueError(
                f"W does not match the input's {channels} channels and len(b)={len(bias)}"
            )
        result = np.empty((clip_count, *_count_windows(volume, self.pool), len(bias)), np.float32)
        shape = np.array([*volume, channels, len(bias), *self.pool[:2]], np.int64)
        # The patches that share one pass over the filters: more if the filters exceed the cache.
        block_size = 6 * min(max(channels // 24, 2), 11)
        patch_count = clip_count * math.prod(_count_windows(volume, (2, self.size, self.size)))
        arrays = (shape, clips, packed, bias, result)

        def run_patches(part: slice) -> None:
            call_kernel(library.convolve, part.start, part.stop, block_size, *arrays)

        parallel_map(run_patches, split_range(patch_count))
        outputs[0][0] = np.moveaxis(result, 4, 1)


def _count_windows(volume: list[int], window: tuple[int, int, int]) -> list[int]:
    return [-(-length // step) for length, step in zip(volume, window, strict=True)]


def apply_convolution(
    clips: Tensor, W: Tensor, b: Tensor, pool: tuple[int, int, int], frame_width: int
) -> Tensor:
    """Build the graph of a convolution, ReLU and pooling, for frames of `frame_width` pixels."""
    # Small frames have too few large patches to amortize reading their larger filters.
    size = 4 if frame_width > 8 else 2
    clips, W, b = (T.unbroadcast(v, *range(v.ndim)) for v in (clips, W, b))
    return WinogradConvolution(size, pool)(clips, TransformFilters(size)(W), b)
