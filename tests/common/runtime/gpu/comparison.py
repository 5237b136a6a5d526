"""Helpers that compute the same expression on the GPU and on the CPU."""

from contextlib import contextmanager

import numpy as np
import pytest

from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime import device


@contextmanager
def use_cpu():
    """Build and compile graphs as in a process that has not opened a GPU."""
    constructor = theano.gpuarray.gpuarray_shared_constructor
    theano.compile.shared_constructor(constructor, remove=True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(device, "_gpu_name", None)
            yield
    finally:
        theano.compile.shared_constructor(constructor)


def make_floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


class FunctionPair:
    """The outputs of `build_outputs`, compiled for both devices and for inputs like `examples`."""

    def __init__(self, build_outputs, *examples):
        inputs = [T.TensorType(x.dtype.name, [False] * x.ndim)() for x in examples]
        self.gpu = Function(inputs, list(build_outputs(*inputs)))
        with use_cpu():
            self.cpu = Function(inputs, list(build_outputs(*inputs)))

    def assert_close(self, *values, tolerance=2e-5):
        """Assert that the GPU matches the CPU, and repeats its own results exactly."""
        results = self.gpu(*values), self.cpu(*values), self.gpu(*values)
        for actual, expected, repeated in zip(*results, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
            np.testing.assert_array_equal(actual, repeated)
