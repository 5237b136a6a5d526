"""Theano Ops that have a NumPy implementation here and a lowering rule in the GPU back end."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano

# The (shift, multiplier) of each round of an integer hash. A dropout mask's element depends only
# on its index and the keys, so a GPU computes the same masks as a CPU.
HASH_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))


def validate_top_k(k: int, column_count: int) -> None:
    """Raise ValueError if rows of `column_count` values have fewer than `k`."""
    if k > column_count:
        raise ValueError(f"top_k: k={k} exceeds x.shape[1]={column_count}")


def select_top_k(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest values in each row of the matrix `x`, and their column indices.

    Values are in descending order. The lower index wins a tie, and NaN is last.
    """
    validate_top_k(k, x.shape[1])
    indices = np.argsort(-x, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(x, indices, axis=1), indices


class TopK(theano.Op):
    """`select_top_k` as an Op. On a CPU, `cpu.top_k` fuses it with a preceding log-softmax."""

    __props__ = ("k",)

    def __init__(self, k: int) -> None:
        self.k = k

    def make_node(self, x: Tensor) -> theano.Apply:
        """Return a node from (rows, columns) to values and indices, both (rows, k)."""
        return theano.Apply(self, [x], [T.matrix(dtype=x.dtype), T.lmatrix()])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Compute the values and indices."""
        outputs[0][0], outputs[1][0] = select_top_k(inputs[0], self.k)


class DropoutMask(theano.Op):
    """A mask whose elements are 0 with probability `p`, and otherwise 1 / (1 - p).

    It is a deterministic function of the seed, which is an input, and of `salt`.
    """

    __props__ = ("p", "salt", "ndim", "dtype")

    def __init__(self, p: float, salt: int, ndim: int, dtype: str) -> None:
        self.p, self.salt, self.ndim, self.dtype = p, salt, ndim, dtype
        self.keep_threshold = round(p * 2**16)

    def make_node(self, seed: Tensor, shape: Tensor) -> theano.Apply:
        """Return a node from an integer `seed` to a mask of `shape`."""
        mask = T.TensorType(self.dtype, [False] * self.ndim)()
        return theano.Apply(self, [T.as_tensor(seed), shape], [mask])

    def derive_keys(self, seed: np.ndarray) -> np.ndarray:
        """Return a 32-bit key for each of `HASH_ROUNDS`."""
        return np.random.SeedSequence([int(seed), self.salt]).generate_state(len(HASH_ROUNDS))

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Compute the mask. Each 32-bit hash gives two elements 16 random bits each."""
        seed, shape = inputs
        size = math.prod(shape)
        x: np.ndarray = np.arange((size + 1) // 2, dtype=np.uint32)
        for key, (shift, multiplier) in zip(self.derive_keys(seed), HASH_ROUNDS, strict=True):
            x += key
            x ^= x >> shift
            x *= multiplier
        x ^= x >> 16
        is_kept = x.view(np.uint16)[:size].reshape(shape) >= self.keep_threshold
        outputs[0][0] = np.multiply(is_kept, 1 / (1 - self.p), dtype=self.dtype)


class HostCall(theano.Op):
    """Calls the Python `function` on matrices, for results of `output_types`.

    `function` may only pass the matrices to other `Function`s, because on a GPU it receives
    handles to device memory.
    """

    def __init__(self, function: Callable[..., Sequence[Any]], output_types: Sequence[Any]) -> None:
        self.function, self.output_types = function, output_types

    def make_node(self, *matrices: Tensor) -> theano.Apply:
        """Return a node with one output for each of `output_types`."""
        return theano.Apply(self, matrices, [output_type() for output_type in self.output_types])

    def perform(self, node: theano.Apply, inputs: list[Any], outputs: Any) -> None:
        """Call `function`."""
        for output, result in zip(outputs, self.function(*inputs), strict=True):
            output[0] = result


class PerElementOp(theano.Op):
    """An Op that provides C code for one element of its output, which a GPU runs as one kernel.

    The code reads the contiguous inputs by their `input_names`, and does not check indices.
    """

    input_names: tuple[str, ...]

    def get_output_shape(self, inputs: Sequence[Any]) -> tuple[int, int]:
        """Return the output's (rows, H)."""
        raise NotImplementedError

    def generate_element_code(self, dtype: str) -> str:
        """Return C statements that set `out[i * H + j]`."""
        raise NotImplementedError
