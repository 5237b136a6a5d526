"""The core count, and BLAS's thread count around calls of a `Function`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from lasagne_daps.common.backend import T
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.cpu import threads
from lasagne_daps.common.runtime.ops import HostCall

pytestmark = pytest.mark.cpu


def get_blas_thread_counts():
    return {library["num_threads"] for library in threads._BLAS.info()}


def test_overlapping_calls_restore_the_blas_thread_count():
    """The call that starts first also ends first, so the two limits do not nest."""
    first_started, second_started, first_ended, counts_inside = Event(), Event(), Event(), []

    def make_function(event_to_set, event_to_await):
        def synchronize(x):
            event_to_set.set()
            assert event_to_await.wait(60)
            counts_inside.append(get_blas_thread_counts())
            return [x.copy()]

        x = T.matrix()
        return Function([x], HostCall(synchronize, [x.type])(x))

    first = make_function(first_started, second_started)
    second = make_function(second_started, first_ended)
    with threads._BLAS.limit(limits=2), ThreadPoolExecutor(2) as pool:
        # As if BLAS had started with two threads, so that any thread may change the count.
        threads._set_blas_thread_counts([2] * len(threads._BLAS.lib_controllers))
        first_call = pool.submit(first, np.ones((1, 1)))
        assert first_started.wait(60)
        second_call = pool.submit(second, np.ones((1, 1)))
        first_call.result()
        first_ended.set()
        second_call.result()
        assert counts_inside == [{1}, {1}]
        assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize(("quota", "expected"), [(2, 2), (64, 4)])
def test_the_core_count_respects_the_cpu_quota(quota, expected):
    code = f"""
import joblib, numpy, threadpoolctl
threadpoolctl.threadpool_limits(4)
joblib.cpu_count = lambda: {quota}
from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT
print(CORE_COUNT)"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) == expected
