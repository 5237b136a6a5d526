"""A Theano rewrite that replaces with NumPy calls the Ops that Python would run slowly.

Theano's default, one g++ run for each Op, takes minutes on a training graph. It gains nothing
here, because the time is spent in matrix multiplications and our own kernels.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.cpu.thin_matmul import multiply_matrices
from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range

scalar = theano.scalar


class NumpyCall(theano.Op):
    """Applies `function` to its inputs. The result must not be a view of an input."""

    __props__ = ("function", "output_type")

    def __init__(self, function: Callable[..., np.ndarray], output_type: T.TensorType) -> None:
        self.function, self.output_type = function, output_type

    def make_node(self, *inputs: Tensor) -> theano.Apply:
        """Return a node with one output of `output_type`."""
        return theano.Apply(self, inputs, [self.output_type()])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Call `function`."""
        outputs[0][0] = np.asarray(self.function(*inputs), self.output_type.dtype)

    def __str__(self) -> str:
        return self.function.__name__


def _compute_sigmoid(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def _compute_softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _fill_like(template: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.full(np.broadcast_shapes(template.shape, value.shape), value)


def _add_all(*terms: np.ndarray) -> np.ndarray:
    return reduce(np.add, terms[1:], terms[0].copy())


def _multiply_all(*factors: np.ndarray) -> np.ndarray:
    return reduce(np.multiply, factors[1:], factors[0].copy())


def _compute_power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Return `x ** exponent`. NumPy avoids the slow `pow` only for a scalar, such as 1 or 2."""
    return x ** exponent.item()


def _scatter_add(table: np.ndarray, rows: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return `table` with `rows` added at `index`, ten times faster than `np.add.at`."""
    from scipy.sparse import csr_array

    size, count = len(table), len(index)
    if count and not -size <= int(index.min()) <= int(index.max()) < size:
        raise IndexError(
            f"inc_subtensor: index has values from {index.min()} to {index.max()}, "
            f"out of bounds for {size} rows"
        )
    targets, inverse = np.unique(index.astype(np.int64) % max(1, size), return_inverse=True)
    ones, columns = np.ones(count, rows.dtype), np.arange(count)
    scatter = csr_array((ones, (inverse, columns)), (len(targets), count))
    result = table.copy()
    result[targets] += scatter @ np.broadcast_to(rows, (count, table.shape[1]))
    return result


def _map_row_blocks(function: Callable[..., None], *matrices: np.ndarray) -> np.ndarray:
    """Return the matrix that `function(out, *matrices)` writes, computed in blocks of rows.

    The threads share the blocks, and each block stays in the L2 cache between NumPy's passes.
    """
    out = np.empty(matrices[0].shape, np.result_type(*matrices))
    block_rows, error_state = 1 + 32_768 // max(1, out.shape[1]), np.geterr()

    def run_part(part: slice) -> None:
        with np.errstate(**error_state):  # The state is per thread.
            for start in range(part.start, part.stop, block_rows):
                rows = slice(start, min(start + block_rows, part.stop))
                function(out[rows], *(matrix[rows] for matrix in matrices))

    parallel_map(run_part, split_range(len(out), min_size=4 * block_rows))
    return out


def _compute_log_softmax(x: np.ndarray) -> np.ndarray:
    def write_block(out: np.ndarray, x: np.ndarray) -> None:
        np.subtract(x, x.max(axis=1, keepdims=True), out=out)
        out -= np.log(np.exp(out).sum(axis=1, keepdims=True))

    return _map_row_blocks(write_block, x)


def _compute_softmax(x: np.ndarray) -> np.ndarray:
    def write_block(out: np.ndarray, x: np.ndarray) -> None:
        np.exp(np.subtract(x, x.max(axis=1, keepdims=True), out=out), out=out)
        out /= out.sum(axis=1, keepdims=True)

    return _map_row_blocks(write_block, x)


def _compute_softmax_gradient(d_y: np.ndarray, y: np.ndarray) -> np.ndarray:
    product = d_y * y
    return product - product.sum(axis=1, keepdims=True) * y


@cache
def _make_sum_function(axis: tuple[int, ...] | None) -> Callable[[np.ndarray], np.ndarray]:
    """Return a one-pass sum over `axis`. Theano's takes one pass for each axis, in float64."""

    def sum_axes(x: np.ndarray) -> np.ndarray:
        return x.sum(axis)

    return sum_axes


ELEMENTWISE_FUNCTIONS: dict[type, Callable[..., np.ndarray]] = {
    scalar.Add: _add_all,
    scalar.Mul: _multiply_all,
    scalar.Cast: np.array,
    scalar.Identity: np.array,
    scalar.Clip: np.clip,
    scalar.Inv: np.reciprocal,
    scalar.Second: _fill_like,
    T.nnet.sigm.ScalarSigmoid: _compute_sigmoid,
    T.nnet.sigm.ScalarSoftplus: _compute_softplus,
}
MATRIX_FUNCTIONS: dict[type, Callable[..., np.ndarray]] = {
    T.basic.Dot: multiply_matrices,
    T.nnet.LogSoftmax: _compute_log_softmax,
    T.nnet.Softmax: _compute_softmax,
    T.nnet.SoftmaxGrad: _compute_softmax_gradient,
}


def _find_numpy_function(node: theano.Apply) -> Callable[..., np.ndarray] | None:
    op, on_matrices = node.op, all(getattr(v, "ndim", 0) == 2 for v in node.inputs[:2])
    if isinstance(op, T.Elemwise):
        if op.scalar_op == scalar.pow and all(node.inputs[1].broadcastable):
            is_float = node.inputs[0].dtype == node.out.dtype in T.float_dtypes
            return _compute_power if is_float else None
        has_ufunc = op.nfunc_spec and op.nfunc_spec[1] == len(node.inputs)
        return None if has_ufunc else ELEMENTWISE_FUNCTIONS.get(type(op.scalar_op))
    if isinstance(op, T.elemwise.Sum):
        return _make_sum_function(op.axis and tuple(op.axis))
    if isinstance(op, T.subtensor.AdvancedIncSubtensor1) and on_matrices:
        return None if op.set_instead_of_inc else _scatter_add
    return MATRIX_FUNCTIONS.get(type(op)) if on_matrices else None


@theano.gof.local_optimizer(None)
def lower_to_numpy(node: theano.Apply) -> list[Tensor] | None:
    """Replace `node` with a `NumpyCall`, if there is a faster NumPy function for it."""
    function = _find_numpy_function(node)
    return function and [NumpyCall(function, node.outputs[0].type)(*node.inputs)]


# The CPU rewrites run after Theano's own, and only in modes that include this tag.
REWRITE_TAG = "cpu_kernels"
theano.compile.optdb.register(
    "lower_to_numpy", theano.gof.opt.in2out(lower_to_numpy, ignore_newtrees=True), 200, REWRITE_TAG
)
