"""Non-maximum suppression on several threads."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.runtime.cpu import threads
from lasagne_daps.inference import nms
from lasagne_daps.recipes import RECIPES


@given(st.integers(0, 999), st.lists(st.integers(0, 12), max_size=6))
def test_groups_that_are_split_among_threads_match_numpy(seed, sizes):
    rng, n = np.random.default_rng(seed), sum(sizes)
    segments, scores = np.cumsum(rng.integers(1, 90, (n, 2)), axis=1), rng.random(n)
    fused, stock = (
        nms.NonMaximumSuppression(RECIPES["paper"].override({"engine": engine}))
        for engine in ("fused", "stock")
    )
    with patch.object(nms, "_MIN_SEGMENTS_PER_THREAD", 1), threads.use_thread_count(3):
        actual = fused(segments, scores, sizes)
    np.testing.assert_equal(actual, stock(segments, scores, sizes))
