import numpy as np
import pytest

from lasagne_daps.common.backend import T, lasagne
from lasagne_daps.common.functions import Function
from lasagne_daps.common.nn.dropout import DropoutLayer

L = lasagne.layers
ONES = np.ones((501, 301))


def compile_dropout(name="a", **options):
    layer = DropoutLayer(L.InputLayer((None, 301)), 0.3, name)
    x, seed = T.matrix(), options.get("seed")
    return Function([x] if seed is None else [x, seed], L.get_output(layer, x, **options))


def test_dropout_follows_the_deterministic_and_seed_keywords():
    assert (compile_dropout(deterministic=True)(ONES) == 1).all()
    assert (compile_dropout(deterministic=True, seed=T.lscalar())(ONES, 3) == 1).all()
    assert (compile_dropout(seed=None)(ONES) == 1).all()
    function = compile_dropout()
    first, second = function(ONES), function(ONES)
    assert np.unique(first) == pytest.approx([0, 1 / 0.7])
    assert (first != second).any()


def test_masks_repeat_and_are_independent_across_seeds_names_and_indices():
    a, b = (compile_dropout(name, seed=T.lscalar()) for name in "ab")
    mask = a(ONES, 5)
    np.testing.assert_array_equal(mask, a(ONES, 5))
    assert (mask == 0).mean() == pytest.approx(0.3, abs=0.004)
    shifted = [np.roll(mask, lag) for lag in (1, 2, 3, 301, 512, 65536)]
    for other in a(ONES, 6), b(ONES, 5), *shifted:
        assert abs(np.corrcoef(mask.ravel(), other.ravel())[0, 1]) < 4 / np.sqrt(mask.size)
