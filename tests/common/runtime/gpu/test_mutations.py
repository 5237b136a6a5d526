"""The comparison with the CPU fails when a bug is inserted into a kernel."""

import numpy as np
import pytest

from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.recurrence import recur
from lasagne_daps.common.runtime.gpu import kernels
from lasagne_daps.common.runtime.ops import DropoutMask, TopK
from tests.common.runtime.gpu.comparison import FunctionPair, make_floats
from wsdec_theano.layers import GRU

VALUES = make_floats(9, 12), make_floats(4, 12), make_floats(3, 600).round()


def build_with_all_kernels(table, W_h, x):
    index, lengths = T.as_tensor(np.array([1, 1, 0, 8, 3, 1])), T.as_tensor(np.array([2, 4]))
    steps = recur(GRU, table, lengths, W_h, [W_h[0, :4]] * 6, index=index).steps
    mask = DropoutMask(0.3, 7, 2, "float32")(np.int64(1), x.shape)
    gradients = theano.grad(T.sin(steps).sum(), [table, W_h])
    return [steps, *gradients, table[index], x * mask, x.sum(axis=1), *TopK(3)(x)]


@pytest.fixture(scope="module")
def functions():
    functions = FunctionPair(build_with_all_kernels, *VALUES)
    functions.assert_close(*VALUES)
    return functions


@pytest.mark.parametrize(
    ("kernel_name", "original", "mutation"),
    [
        ("recurrence", "k < DEPTH && unit < H", "k < DEPTH - 1 && unit < H"),
        ("recurrence", "+= products[0] + ", "+= "),
        ("gather_rows", "index[r]", "r"),
        ("scatter_add_rows", "total +=", "total ="),
        ("reduce", "distance = slices / 2", "distance = slices / 4"),
        ("top_k", "key < previous", "key <= previous"),
        ("dropout_mask", "x >> 15", "x >> 14"),
        ("elementwise", "i0 /= n1;", "i0 = 0;"),
    ],
)
def test_mutated_kernel_is_detected(monkeypatch, functions, kernel_name, original, mutation):
    compile_kernel = kernels.compile_kernel

    def compile_mutant(source, name):
        return compile_kernel(
            source.replace(original, mutation) if name == kernel_name else source, name
        )

    monkeypatch.setattr(kernels, "compile_kernel", compile_mutant)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        functions.assert_close(*VALUES)
