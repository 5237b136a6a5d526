"""A rewrite of `TopK(k)(logsoftmax(x + bias))` into one kernel that stores no log-softmax."""

from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.cpu import lowering
from lasagne_daps.common.runtime.cpu.compiler import C_TYPES, call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range
from lasagne_daps.common.runtime.ops import TopK, validate_top_k

SOURCE = Path(__file__).with_suffix(".cpp").read_text()


class LogSoftmaxTopK(theano.Op):
    """`TopK(k)` of logsoftmax(x + bias)."""

    __props__ = ("k",)

    def __init__(self, k: int) -> None:
        self.k = k

    def make_node(self, x: Tensor, bias: Tensor) -> theano.Apply:
        """Return a node from (rows, columns) and (1, columns) to values and indices."""
        return theano.Apply(self, [x, bias], [T.matrix(dtype=x.dtype), T.lmatrix()])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Run the kernel, with the rows split among the cores."""
        x, bias = map(np.ascontiguousarray, inputs)
        row_count, column_count = x.shape
        validate_top_k(self.k, column_count)
        bias = bias.reshape(column_count)
        values = outputs[0][0] = np.empty((row_count, self.k), x.dtype)
        indices = outputs[1][0] = np.empty(values.shape, np.int64)
        kernel = compile_kernel(SOURCE, x.dtype.name).log_softmax_top_k

        def run_rows(rows: slice) -> None:
            call_kernel(kernel, *x[rows].shape, x[rows], bias, self.k, values[rows], indices[rows])

        parallel_map(run_rows, split_range(row_count, min_size=1 + 100_000 // column_count))


@theano.gof.local_optimizer([TopK])
def fuse_log_softmax(node: theano.Apply) -> list[Tensor] | None:
    """Replace `TopK(k)(logsoftmax(x + bias))` with `LogSoftmaxTopK`."""
    log_softmax = node.inputs[0].owner if isinstance(node.op, TopK) and node.op.k else None
    if not (log_softmax and isinstance(log_softmax.op, T.nnet.LogSoftmax)):
        return None
    addition = log_softmax.inputs[0].owner
    if not (addition and addition.op == T.add and len(addition.inputs) == 2):
        return None
    x, bias = addition.inputs
    is_row_bias = bias.broadcastable == (True, False) and not x.broadcastable[1]
    is_supported = is_row_bias and x.dtype == bias.dtype and x.dtype in C_TYPES
    return LogSoftmaxTopK(node.op.k)(x, bias) if is_supported else None


theano.compile.optdb.register(
    "fuse_log_softmax_top_k", theano.gof.opt.in2out(fuse_log_softmax), 199, lowering.REWRITE_TAG
)
