"""A Dask cluster on loopback. Import the fixture into a test module to use it."""

import importlib.util
import os
from unittest import mock

import pytest

from tests.conftest import require_or_skip


@pytest.fixture
def cluster():
    """Two worker processes. `cluster.scheduler_address` is its address.

    `cluster.workers[i].pid` is a worker's process, which is replaced if it is killed.
    """
    require_or_skip(importlib.util.find_spec("distributed"), "needs Dask")
    from dask import config
    from distributed import LocalCluster

    # Dask sets OMP_NUM_THREADS here, which later tests' commands would inherit.
    with (
        mock.patch.dict(os.environ),
        # By default, a killed worker is given up for good unless it is back within 15 seconds.
        config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler would serve HTTP on all interfaces.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local,
    ):
        yield local
