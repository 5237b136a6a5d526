"""The Theano Ops that run a transformer block on a CPU, with the images split among the cores."""

import ctypes
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.dinov2.weights import HEAD_DIM
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range
from lasagne_daps.common.runtime.cpu.weight_packing import pack_weights

# The parameters in the kernel's order, with their sizes in units of the hidden size d, or of d x d.
VECTORS = {"gain1": 1, "shift1": 1, "b_qkv": 3, "b_o": 1, "scale1": 1}
VECTORS |= {"gain2": 1, "shift2": 1, "b_up": 4, "b_down": 1, "scale2": 1}
MATRICES = {"W_qkv": 3, "W_o": 1, "W_up": 4, "W_down": 4}


@cache
def _compile_library() -> ctypes.CDLL:
    return compile_kernel(Path(__file__).with_suffix(".cpp").read_text())


class PackWeights(theano.Op):
    """Splits a matrix into d x d squares and packs them: (squares, blocks, d, pack width)."""

    __props__ = ()
    itypes, otypes = (T.fmatrix,), (T.ftensor4,)

    def transform(self, W: np.ndarray) -> np.ndarray:
        """Return the packed matrix."""
        squares = np.split(W, max(W.shape) // min(W.shape), axis=int(np.argmax(W.shape)))
        return pack_weights(np.array(squares), _compile_library().get_pack_width())

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Apply `transform`."""
        outputs[0][0] = self.transform(inputs[0])


class TransformerBlock(theano.Op):
    """Computes `network.BlockLayer` from its tokens, its `VECTORS` and its packed `MATRICES`."""

    __props__ = ()
    itypes = (T.ftensor3, *[T.fvector] * len(VECTORS), *[T.ftensor4] * len(MATRICES))
    otypes = (T.ftensor3,)

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Run the kernel on a copy of the tokens."""
        x, weights = inputs[0].copy(), list(map(np.ascontiguousarray, inputs[1:]))
        _, token_count, d = x.shape
        sizes = [n * d for n in VECTORS.values()] + [n * d * d for n in MATRICES.values()]
        if d % HEAD_DIM or [array.size for array in weights] != sizes:
            raise ValueError(f"the weights' shapes do not match the tokens' hidden size, {d}")
        kernel = _compile_library().transformer_block

        def run_images(part: slice) -> None:
            call_kernel(kernel, len(x[part]), token_count, d, x[part], *weights)

        parallel_map(run_images, split_range(len(x)))
        outputs[0][0] = x


def apply_block(tokens: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """Build the graph of one block."""
    # Compile now: on first use, Theano would wrap the error for a missing g++ in a long report.
    _compile_library()
    vectors = [parameters[name] for name in VECTORS]
    matrices = [PackWeights()(parameters[name]) for name in MATRICES]
    return TransformerBlock()(T.unbroadcast(tokens, 0, 1, 2), *vectors, *matrices)
