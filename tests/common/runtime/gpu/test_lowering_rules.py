"""Each Op's lowering rule, compared with the CPU engine."""

import numpy as np
import pytest

from lasagne_daps.common.backend import T, lasagne, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.gpu import arrays, elementwise
from lasagne_daps.common.runtime.gpu.device_rows import DeviceRows
from lasagne_daps.common.runtime.ops import DropoutMask, TopK
from tests.common.runtime.gpu.comparison import FunctionPair, make_floats

ROWS = np.array([2, 0, 2, -1, 2])
# Functions of two matrices of the same shape.
EXPRESSIONS = {
    "strides": lambda x, y: x[::-1, 1:] * y.T[:-1].T + y[0, 1:],
    "dimshuffles": lambda x, y: (
        x.dimshuffle(1, "x", 0) * y[:, :2].dimshuffle("x", 1, 0) + y[0][:, None, None]
    ),
    "matmul": lambda x, y: T.dot(T.dot(x, y.T)[:, ::2], x[::2]) + T.dot(x[:, 0], y),
    "batched": lambda x, y: T.batched_dot(T.stack([x, y]), T.stack([y, y]).dimshuffle(0, 2, 1)),
    "sums": lambda x, y: x.sum(axis=0) + y.sum(axis=1)[:, None] + T.dot(x[0], y[1]),
    "nonadjacent axes": lambda x, y: T.stack([x, y, x]).sum(axis=(0, 2)),
    "maxima": lambda x, y: x.max(axis=0) + y.max(axis=1)[:, None],
    "softmax": lambda x, y: T.nnet.softmax(x) * T.nnet.logsoftmax(y),
    "gather": lambda x, y: T.inc_subtensor(x[ROWS], y[ROWS[::-1]]),
    "slices": lambda x, y: T.set_subtensor(T.inc_subtensor(x[1:], y[0])[:, 0], 3),
    "alloc": lambda x, y: T.alloc(x[0], 2, y.shape[0] - 1, y.shape[1]) + T.alloc(y[0, 0], 2, 1, 1),
    "empty": lambda x, y: T.concatenate([x[:0], y, T.dot(x[:, :0], y[:0])]).flatten(),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expression_and_gradients_match_the_cpu_and_download_only_outputs(name, transfers):
    def build_with_gradients(x, y):
        result = EXPRESSIONS[name](x, y)
        return [result, *theano.grad(T.sin(result / 8).sum(), [x, y])]

    functions = FunctionPair(build_with_gradients, make_floats(2, 2), make_floats(2, 2))
    for shape in (3, 2), (7, 300), (70, 33):
        functions.assert_close(make_floats(*shape), make_floats(*shape, seed=1), tolerance=1e-4)
    transfers.downloaded.clear()
    assert len(functions.gpu(make_floats(3, 2), make_floats(3, 2))) == len(transfers.downloaded)


def build_with_all_scalar_ops(x, y):
    mask = (x > 0) & (y <= x) | T.eq(x < y, x >= 1) | T.neq(x, y) & T.isnan(x)
    truncated = T.cast(T.cast(3 * x, "int64"), "float32")
    terms = [T.sqrt(abs(x)), T.sgn(x), T.inv(y + 9), T.sqr(x), x**2, T.exp(-x), T.log(y + 9)]
    terms += [T.log1p(abs(x)), T.tanh(x), T.sin(x), T.cos(x), T.erf(x), T.maximum(x, y), x / 3]
    terms += [T.minimum(x, y), T.clip(x, -1, y * y), T.switch(mask, x, y), T.ones_like(x), x - y]
    terms += [T.nnet.sigmoid(40 * x), T.nnet.softplus(40 * x) / 40, x.copy(), truncated]
    return [sum(term * (1 + i / 7) for i, term in enumerate(terms))]


def test_all_scalar_ops_match_the_cpu():
    x, y = T.fmatrices(2)
    nodes = theano.gof.graph.io_toposort([x, y], build_with_all_scalar_ops(x, y))
    scalar_ops = {type(node.op.scalar_op) for node in nodes if isinstance(node.op, T.Elemwise)}
    assert scalar_ops == set(elementwise.SCALAR_OPS)
    values = make_floats(9, 40), make_floats(9, 40, seed=1)
    FunctionPair(build_with_all_scalar_ops, *values).assert_close(*values)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40_000), (2000, 3), (5, 257), (0, 4)])
def test_reductions_match_the_cpu(shape):
    x = make_floats(*shape)
    functions = FunctionPair(lambda x: [x.sum(), x.sum(axis=0), x.sum(axis=1), x.max(axis=1)], x)
    functions.assert_close(x, tolerance=1e-4)


def test_nan_is_handled_as_on_the_cpu():
    x = make_floats(4, 600)
    x[1, [300, 500]], x[1, 7], x[2], x[3] = np.nan, np.inf, np.nan, -np.inf
    x[3, 0] = np.nan

    def build_outputs(x):
        return [x.max(axis=1), T.maximum(x, 0), x.argmax(axis=1), x.argmax(), *TopK(2)(x)]

    functions = FunctionPair(build_outputs, x)
    functions.assert_close(x, tolerance=0)
    assert functions.gpu(x)[2][1:].tolist() == [300, 0, 0]


def test_top_k_breaks_ties_as_the_cpu_does():
    x = make_floats(6, 700).round()
    x[0], x[0, ::2], x[1, 2:] = 0, -0.0, -np.inf
    functions = FunctionPair(lambda x: [*TopK(5)(x), x.argmax(axis=1), x.argmax(axis=0)], x)
    functions.assert_close(x, tolerance=0)


def test_top_k_of_log_softmax_is_one_node_and_matches_the_cpu():
    x = 30 * make_floats(6, 700)
    functions = FunctionPair(lambda x: TopK(9)(T.nnet.logsoftmax(x)), x)
    functions.assert_close(x, tolerance=1e-6)
    ops = [str(node.op) for node in functions.gpu.compiled.maker.fgraph.toposort()]
    assert ops == ["select_top_k", "download_first", "download_first"]


def test_outputs_of_a_fused_chain_match_the_cpu():
    def build_outputs(x, y):
        velocity = 0.9 * x + (bias := 2 * y[0])
        weights = y - velocity
        return [bias, velocity, weights, x < weights]

    values = make_floats(3, 5), make_floats(3, 5, seed=1)
    FunctionPair(build_outputs, *values).assert_close(*values)


def test_momentum_update_is_one_kernel():
    gradient, values, weights = T.fmatrix(), make_floats(3, 5), theano.shared(make_floats(3, 5))
    function = Function([gradient], [], lasagne.updates.momentum([gradient], [weights], 0.25, 0.5))
    function(values), function(values)
    np.testing.assert_allclose(weights.get_value(), (1 - 0.25 - 0.375) * values, rtol=1e-6)
    assert len(function.compiled.maker.fgraph.apply_nodes) == 1


def test_dropout_masks_match_the_cpu(transfers):
    x, seed = np.ones((37, 101), np.float32), np.array(2**31 - 5)
    mask = DropoutMask(0.3, 7, 2, "float32")
    functions = FunctionPair(lambda x, seed: [x * mask(seed, x.shape)], x, seed)
    functions.assert_close(x, seed, tolerance=0)
    assert all(array is x for array in transfers.uploaded)


def test_op_without_a_rule_runs_on_the_host():
    x = make_floats(4, 5)
    FunctionPair(lambda x: [T.cumsum(2 * x, axis=1) * x], x).assert_close(x)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        (lambda x, y: x + y, ValueError),
        (lambda x, y: T.dot(x, y), ValueError),
        (lambda x, y: T.concatenate([x, y], axis=1), ValueError),
        (lambda x, y: T.alloc(x, *y.shape), ValueError),
        (lambda x, y: x[np.array([0, 3])], IndexError),
        (lambda x, y: TopK(3)(x), ValueError),
        (lambda x, y: T.split(x, [1, 1], 2), ValueError),
        (lambda x, y: T.split(x, [2, 2], 2), ValueError),
        (lambda x, y: T.split(x, [4, -1], 2), ValueError),
    ],
)
def test_mismatched_shapes_raise_as_on_the_cpu(expression, error):
    values = make_floats(3, 2), make_floats(4, 2)
    functions = FunctionPair(lambda x, y: theano.gof.utils.flatten(expression(x, y)), *values)
    for function in functions.cpu, functions.gpu:
        with pytest.raises(error):
            function(*values)


def test_scatter_add_rejects_an_out_of_bounds_index():
    x, y = T.fmatrices(2)
    function = Function([x, y], T.inc_subtensor(x[np.array([0, -4, 1, 1])], y))
    with pytest.raises(IndexError, match="from -4 to 1"):
        function(make_floats(3, 2), make_floats(4, 2))


def test_arguments_of_the_wrong_type_are_rejected():
    x, row, index = T.fmatrix(), T.frow(), T.lvector()
    function, matrix = Function([x, row, index], (x + row)[index]), make_floats(3, 2)
    np.testing.assert_array_equal(function(matrix, [[0, 0]], [2]), matrix[[2]])
    integers = DeviceRows(arrays.upload(np.zeros((3, 2), int)))
    for arguments in [
        (matrix[0], matrix[:1], [2]),
        (integers, matrix[:1], [2]),
        (matrix, matrix, [2]),
        (matrix, matrix[:1], [[2]]),
        (matrix, matrix[:1]),
    ]:
        with pytest.raises(TypeError):
            function(*arguments)


def test_kept_outputs_pass_between_functions_without_a_download(transfers):
    x, values = T.fmatrix(), make_floats(5, 3)
    doubled = 2 * x
    (kept,) = Function([x], [doubled], keep_on_device=[doubled])(values)
    assert isinstance(kept, DeviceRows)
    assert isinstance(kept.array, arrays.GpuArray)
    assert not transfers.downloaded
    actual = Function([x], 2 * x)(kept[ROWS][np.array([3, 1])])
    np.testing.assert_array_equal(actual, 4 * values[[-1, 0]])
    assert [array.shape for array in transfers.uploaded] == [(5, 3), (2,)]


def test_full_gpu_raises_memory_error(monkeypatch):
    def fail_allocation(*_):
        raise arrays.pygpu.gpuarray.GpuArrayException(b"cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY: out")

    x = T.fmatrix()
    function = Function([x], 2 * x)
    monkeypatch.setattr(arrays, "allocate", fail_allocation)
    with pytest.raises(MemoryError):
        function(make_floats(2, 2))
