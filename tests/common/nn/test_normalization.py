import numpy as np
import pytest

from lasagne_daps.common.backend import T
from lasagne_daps.common.functions import Function
from lasagne_daps.common.nn.normalization import StandardizeLayer

X = np.random.default_rng(0).normal([5, -1, 0], [3, 0.7, 1e-6], (200, 3)).astype(np.float32)


def apply_layer(layer):
    x = T.matrix()
    return Function([x], layer.get_output_for(x))(X)


@pytest.mark.cpu
@pytest.mark.parametrize(("divide", "operation"), [(False, np.multiply), (True, np.divide)])
def test_a_stored_scale_is_applied_exactly(divide, operation):
    layer = StandardizeLayer((None, 3), "input", divide=divide)
    layer.mean.set_value(X[0])
    layer.scale.set_value(X[1])
    np.testing.assert_array_equal(apply_layer(layer), operation(X - X[0], X[1]))


@pytest.mark.parametrize("divide", [False, True])
def test_set_moments_does_not_amplify_a_constant_feature(divide):
    layer = StandardizeLayer((None, 3), "input", divide=divide)
    layer.set_moments(X.mean(axis=0), X.std(axis=0))
    np.testing.assert_allclose(apply_layer(layer).mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(apply_layer(layer).std(axis=0), [1, 1, 0], atol=1e-4)
