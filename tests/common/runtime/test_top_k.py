"""The top-k Op and its fused CPU kernel, against Python's `sorted` and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from lasagne_daps.common.backend import T
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.ops import TopK, select_top_k

pytestmark = pytest.mark.cpu


def sort_columns(x, k):
    return [sorted(range(len(row)), key=lambda j: (-row[j], j))[:k] for row in x]


@pytest.fixture(scope="module")
def top_three(engine):
    x, bias = T.matrix(), T.vector()
    function = Function([x, bias], TopK(3)(T.nnet.logsoftmax(x + bias)), engine=engine)
    assert ("LogSoftmaxTopK" in str(function.compiled.maker.fgraph)) == (engine != "stock")
    return function


@given(st.integers(0, 99), st.integers(1, 9))
def test_the_lower_index_wins_a_tie(seed, k):
    x = np.random.default_rng(seed).integers(3, size=(4, 9)).astype(np.float32)
    values, indices = select_top_k(x, k)
    assert indices.tolist() == sort_columns(x, k)
    assert values.tolist() == [sorted(row, reverse=True)[:k] for row in x]


@given(seed=st.integers(0, 99), columns=st.integers(3, 300), scale=st.sampled_from([0.25, 1, 32]))
def test_top_k_of_a_log_softmax(top_three, seed, columns, scale):
    bias, *x = scale * np.random.default_rng(seed).integers(-9, 9, (6, columns))
    values, indices = top_three(x, bias)
    assert indices.tolist() == sort_columns(x + bias, 3)
    expected = np.take_along_axis(log_softmax(x + bias, axis=1), indices, axis=1)
    # The kernel rounds the log-sum-exp to float32 at the magnitude of the logits.
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-5 * max(1, scale))


def test_masked_logits_keep_distinct_indices(top_three):
    values, indices = top_three([[-np.inf, -np.inf, 1, -np.inf]], np.zeros(4))
    assert (values.tolist(), indices.tolist()) == ([[0, -np.inf, -np.inf]], [[2, 0, 1]])


def test_k_may_not_exceed_the_columns(top_three):
    with pytest.raises(ValueError, match=r"k=3 exceeds x.shape\[1\]=2"):
        top_three(np.ones((1, 2)), np.ones(2))
