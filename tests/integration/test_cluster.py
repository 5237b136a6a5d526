"""Proposals and captions on two Dask workers, one of which is killed half-way."""

import os
import signal
import time

import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.common import parallel
from lasagne_daps.common.files import compute_checksum
from tests.helpers import datasets
from tests.helpers.clusters import cluster  # noqa: F401


@pytest.fixture
def failing_cluster(cluster, monkeypatch):  # noqa: F811
    """Kills a worker as each run's first result arrives, and lists those that it killed."""
    killed, run_on_cluster = [], parallel._run_on_cluster

    def run_and_kill_worker(*arguments):
        for number, result in enumerate(run_on_cluster(*arguments)):
            if not number:
                killed.append(cluster.workers[len(killed)].pid)
                os.kill(killed[-1], signal.SIGKILL)
            yield result

    monkeypatch.setattr(parallel, "_run_on_cluster", run_and_kill_worker)
    return cluster.scheduler_address, killed


def test_results_equal_a_local_runs(failing_cluster, references, tmp_path, monkeypatch):
    (address, killed), stored = failing_cluster, references.parent / "stored"
    features = daps.open_features(datasets.write_dataset(tmp_path, n_videos=30).features)
    monkeypatch.setattr("lasagne_daps.predictor.FRAMES_PER_JOB", 1300)
    monkeypatch.setattr("wsdec_theano.model.batches.BATCH_STEPS", 600)
    for name, scheduler in {"local": None, "cluster": address}.items():
        proposals = daps.propose(stored / "daps-v1.npz", features, scheduler=scheduler)
        daps.write_proposals(tmp_path / f"{name}.csv", proposals)
        captions = wsdec.caption(stored / "wsdec-v1.npz", features, scheduler=scheduler)
        wsdec.write_submission(tmp_path / f"{name}.json", captions)
    assert len(set(killed)) == 2
    for suffix in "csv", "json":
        local = (tmp_path / f"local.{suffix}").read_text()
        assert "clip31" in local
        assert local == (tmp_path / f"cluster.{suffix}").read_text()


def test_a_sweep_gives_the_models_of_local_runs(cluster, data, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)  # The workers have another working directory.
    options = {"overrides": datasets.DAPS_OVERRIDES, "epochs": 1, "evaluate": False}
    relative = data.map_paths(os.path.relpath)
    result = daps.run_sweep(relative, seeds=[3], scheduler=cluster.scheduler_address, **options)
    [run] = result.runs["paper"]
    config = run.directory / "config.toml"
    assert 'features = "data/features.hdf5"' in config.read_text()
    assert datasets.models_equal(
        run.model, daps.train(daps.open_run(config=config, folder="local"))
    )


def test_a_cluster_without_workers_or_a_scheduler_raises_input_error(cluster, monkeypatch):  # noqa: F811
    monkeypatch.setattr(parallel, "SCHEDULER_TIMEOUT_SECONDS", 0.5)
    address = cluster.scheduler_address
    results = parallel.run_jobs(time.sleep, [0, 0, 3, 3, 3], "", address)
    next(results)
    cluster.scale(0)
    with pytest.raises(daps.InputError, match="has no worker"):
        list(parallel.run_jobs(time.sleep, [9], "", address))
    cluster.close()
    with pytest.raises(daps.InputError, match="scheduler has stopped"):
        list(results)


def test_a_result_that_dies_with_the_last_worker_times_out(cluster, monkeypatch):  # noqa: F811
    monkeypatch.setattr(parallel, "SCHEDULER_TIMEOUT_SECONDS", 0.5)
    results = parallel.run_jobs(time.sleep, [1, 0], "", cluster.scheduler_address)
    next(results)  # The second is done by now, and lies on its worker.
    cluster.scale(0)
    while cluster.scheduler.workers:
        time.sleep(0.05)
    with pytest.raises(daps.InputError, match="has no worker"):
        next(results)


def test_a_jobs_exception_is_propagated(cluster):  # noqa: F811
    with pytest.raises(daps.InputError, match=r"^absent: cannot be read"):
        list(parallel.run_jobs(compute_checksum, ["absent"], "", cluster.scheduler_address))
