"""The network's initial weights."""

import numpy as np
import pytest

from lasagne_daps.model.network import Network
from lasagne_daps.recipes import Settings


@pytest.mark.parametrize(
    ("overrides", "expected"), [("", 1), ("init=lasagne", 0), ("init=lasagne forget_bias=5", 5)]
)
def test_only_the_forget_gate_has_an_initial_bias(overrides, expected):
    weights = Network(Settings(width=3, K=2, depth=2).override(overrides), 4).get_weights()
    for name in "lstm0.b", "lstm1.b":
        np.testing.assert_array_equal(weights[name].get_value().T, [[0, expected, 0, 0]] * 3)
