import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.nn.optimizers import TrainStep, get_update_rule
from lasagne_daps.common.runtime.cpu import thin_matmul
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_matmul, use_thread_count

pytestmark = pytest.mark.cpu


def test_the_vectorized_tanh_is_accurate_and_keeps_nan():
    source = """extern "C" void run(long n, real* x) {
      for (long i = 0; i < n; i++) x[i] = vector_tanh(x[i]); }"""
    x = np.append(np.linspace(-12, 12, 100_001), [np.inf, -1e30, 1e-20, np.nan]).astype(np.float32)
    actual = x.copy()
    call_kernel(compile_kernel(source).run, len(x), actual)
    np.testing.assert_allclose(actual, np.tanh(x.astype(np.float64)), rtol=5e-7)


@given(st.lists(st.sampled_from([0, 1, 7, 300]), min_size=3, max_size=3), st.booleans())
def test_parallel_matmul_matches_einsum(sizes, strided):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b = rng.random((m, 2 * k)), rng.random((n, k)).T
    a = a[:, ::2] if strided else a[:, :k]
    np.testing.assert_allclose(parallel_matmul(a, b), np.einsum("ik,kj", a, b))


@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 13, 48, 49, 410]), min_size=3, max_size=3),
    layouts=st.lists(st.sampled_from(["C", "F", "strided"]), min_size=2, max_size=2),
)
@example(sizes=[48, 410, 410], layouts=["C", "C"])
@example(sizes=[13, 410, 410], layouts=["strided", "F"])
@example(sizes=[410, 48, 410], layouts=["F", "strided"])
def test_thin_products_match_einsum(sizes, layouts):
    rng, (m, k, n) = np.random.default_rng(0), sizes

    def make_matrix(shape, layout):
        matrix = rng.random(shape, np.float32)
        return matrix.repeat(2, axis=1)[:, ::2] if layout == "strided" else matrix.copy(layout)

    a, b = map(make_matrix, [(m, k), (k, n)], layouts)
    with pytest.MonkeyPatch.context() as patch, use_thread_count(3):
        patch.setattr(thin_matmul, "MIN_LARGE_SIZE", 0)
        actual = thin_matmul.multiply_matrices(a, b)
    np.testing.assert_allclose(actual, np.einsum("ik,kj", a, b, dtype=np.float64), rtol=1e-5)


def test_the_numpy_lowering_matches_theano():
    x, rows = T.matrix(), T.lvector()
    y = T.add(T.nnet.sigmoid(x), T.nnet.softplus(x), T.clip(x, -1, 1)) * T.mul(x, x, T.inv(x + 9))
    cost = (T.nnet.logsoftmax(T.dot(y, y.T))[rows] ** 2).sum(axis=1).mean()
    outputs = [cost, theano.grad(cost, x)]
    values = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32), [0, 3, -1, 0]
    with theano.change_flags(cxx=""):
        reference = theano.function([x, rows], outputs, theano.Mode("py", None))(*values)
    for actual, expected in zip(Function([x, rows], outputs)(*values), reference, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("index", [[0, 3], [-4, 0], [7], [2, 2, -1, -3], []], ids=str)
def test_inc_subtensor_checks_its_index_as_theano_does(index):
    table, rows, positions = inputs = [T.matrix(), T.matrix(), T.lvector()]
    output = T.inc_subtensor(table[positions], rows)
    function = Function(inputs, output)
    assert "scatter_add" in str(function.compiled.maker.fgraph)
    with theano.change_flags(cxx=""):
        reference = theano.function(inputs, output, theano.Mode("py", None))
    rng = np.random.default_rng(0)
    values = rng.random((3, 2), np.float32), rng.random((len(index), 2), np.float32), index
    if all(-3 <= i < 3 for i in index):
        np.testing.assert_allclose(function(*values), reference(*values), rtol=1e-6)
    else:
        for implementation in reference, function:
            with pytest.raises(IndexError, match="out of bounds"):
                implementation(*values)


@pytest.mark.parametrize("shape", [(0, 3), (2, 1), (101, 5000)], ids=str)
def test_softmax_in_blocks_of_rows_matches_theano(shape):
    x, weights = T.matrix(), T.matrix()
    y = T.nnet.softmax(x)
    outputs = [y, T.nnet.logsoftmax(x), theano.grad(None, x, known_grads={y: weights})]
    values = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    with theano.change_flags(cxx=""):
        reference = theano.function([x, weights], outputs, theano.Mode("py", None))(*values)
    with use_thread_count(3):
        results = Function([x, weights], outputs)(*values)
    for actual, expected in zip(results, reference, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("rule", ["sgd", "adam", "adagrad"])
def test_fused_updates_follow_pytorch_optimizers(rule, torch):
    start = np.random.default_rng(0).standard_normal((400, 300)).astype(np.float32)
    param, torch_param = theano.shared(start.copy()), torch.tensor(start, requires_grad=True)
    loss = {"loss": (param**2).sum()}
    train_step = TrainStep(
        [], loss, [({param: 0.5}, 600)], get_update_rule(rule, 0.8), weight_decay=0.1
    )
    optimizer = {
        "sgd": lambda **options: torch.optim.SGD(momentum=0.8, **options),
        "adam": torch.optim.Adam,
        "adagrad": torch.optim.Adagrad,
    }[rule](params=[torch_param], lr=0.01, weight_decay=0.1)
    for _ in range(4):
        train_step(0.02)
        optimizer.zero_grad()
        (torch_param**2).sum().backward()
        torch.nn.utils.clip_grad_norm_([torch_param], 600)
        optimizer.step()
    # The libraries add epsilon at different points, which matters only near zero.
    is_large = np.abs(start) > 0.1
    np.testing.assert_allclose(
        param.get_value()[is_large], torch_param.detach().numpy()[is_large], atol=1e-5
    )


def test_scipy_stats_is_only_deferred():
    assert theano.scalar.basic_scipy.Chi2SF.st_impl(2.0, 2) == pytest.approx(np.exp(-1))
