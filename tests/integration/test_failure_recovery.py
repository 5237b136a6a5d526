"""Killed processes, full disks, unusual environments and corrupt files lose no data."""

import io
import os
import resource
import signal
import subprocess
import time
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.common.runs.checkpoints import load_checkpoint
from lasagne_daps.common.runtime.cpu import compiler
from tests.helpers import datasets

SETTINGS = f"{datasets.DAPS_OVERRIDES} epochs=30 batch=8 dropout=0.2"


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    run = daps.open_run(
        datasets.write_dataset(directory / "data"), overrides=SETTINGS, folder=directory / "run"
    )
    daps.evaluate_run(run)
    return run


def start_process(program, arguments, **environment):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # A shell's background jobs inherit an ignored SIGINT.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        [datasets.BIN / program, *arguments], env=os.environ | environment, **pipes
    )


def stop_when(process, condition, signal_number=signal.SIGKILL):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.send_signal(signal_number)
    return process.communicate()[1]


def assert_same_results(run, directory):
    assert datasets.models_equal(run.model, directory / "model.npz")
    assert (run.directory / "proposals.csv").read_text() == (
        directory / "proposals.csv"
    ).read_text()
    assert not list(directory.glob(".*partial*"))


def test_a_run_killed_at_every_stage_matches_an_uninterrupted_one(reference_run, tmp_path):
    directory, cache = tmp_path / "run", tmp_path / "cache"
    arguments = ["test", *datasets.make_run_arguments(reference_run.data, SETTINGS, directory)]
    conditions = [
        (directory / ".lock").exists,
        (directory / "prepared.json").exists,
        lambda: any(cache.rglob("*.so")),  # One kernel is compiled, and others are not.
        (directory / "model.npz").exists,
    ]
    for condition in conditions:
        stop_when(start_process("daps", arguments, XDG_CACHE_HOME=str(cache)), condition)
    assert len(load_checkpoint(directory / "model.npz", "daps").history) < 30

    process = start_process("daps", arguments)
    errors = stop_when(process, lambda: "Epoch" in process.stderr.readline(), signal.SIGINT)
    assert errors.splitlines()[-1] == "daps: interrupted; run the same command to resume"
    assert "Traceback" not in errors
    stop_when(start_process("daps", arguments), (directory / "proposals.csv").exists)
    assert datasets.run_command("daps", *arguments).returncode == 0
    assert_same_results(reference_run, directory)


def test_wsdec_resumes_from_a_kill(data, tmp_path, java):
    settings = (
        f"{datasets.WSDEC_OVERRIDES} anchor_label=likelihood L_s=0 pretrain_epochs=39 epochs=6"
    )
    arguments = ["train", *datasets.make_run_arguments(data, settings, tmp_path / "killed")]
    stop_when(start_process("wsdec", arguments), (tmp_path / "killed/model.npz").exists)
    assert len(wsdec.load_model(tmp_path / "killed/model.npz")[0].history) < 45
    runs = [
        wsdec.open_run(data, overrides=settings, folder=tmp_path / name)
        for name in ("killed", "alone")
    ]
    assert datasets.models_equal(*map(wsdec.train, runs))


def test_concurrent_runs_in_one_directory_and_in_two(reference_run, tmp_path):
    directories = [tmp_path / "same", tmp_path / "same", tmp_path / "other"]
    processes = [
        start_process(
            "daps", ["test", *datasets.make_run_arguments(reference_run.data, SETTINGS, f)]
        )
        for f in directories
    ]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert (logs[0] + logs[1]).count("Epoch 30/30") == 1
    for directory in directories[1:]:
        assert_same_results(reference_run, directory)


@pytest.mark.parametrize("stage", ["features", "train"])
def test_a_full_disk_leaves_earlier_results_intact(data, tmp_path, stage):
    run = daps.open_run(data, overrides=datasets.DAPS_OVERRIDES, folder=tmp_path / "run")
    before = daps.train(run).read_bytes()
    if stage == "features":
        (run.directory / "prepared.hdf5").unlink()

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    arguments = [
        stage,
        *datasets.make_run_arguments(data, datasets.DAPS_OVERRIDES, run.directory),
        "--epochs",
        3,
    ]
    result = datasets.run_command("daps", *arguments, preexec_fn=fill_the_disk)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "cannot be written" in result.stderr.splitlines()[-1]
    assert run.model.read_bytes() == before
    assert not list(run.directory.glob(".*partial*"))


def test_the_users_theano_settings_and_an_unwritable_home_change_nothing(reference_run, tmp_path):
    # Nothing can be made under a file, even by root.
    (home := tmp_path / "home").touch()
    (tmp_path / "theanorc").write_text(
        f"[global]\nfloatX=float64\ndevice=cuda\nbase_compiledir={home}/t\n[blas]\nldflags=-lnone\n"
    )
    flags = "mode=DebugMode,optimizer=None,compute_test_value=raise,device=cuda1,force_device=True"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "THEANO_FLAGS": flags,
        "THEANORC": str(tmp_path / "theanorc"),
    }
    environment |= {k: v for k, v in os.environ.items() if k.startswith(("OMP_", "OPENBLAS_"))}
    data_directory = reference_run.data.train.parent
    before = {path: path.stat().st_mtime_ns for path in [data_directory, *data_directory.iterdir()]}
    result = datasets.run_command(
        "daps",
        "test",
        *datasets.make_run_arguments(reference_run.data, SETTINGS, tmp_path / "run"),
        env=environment,
    )
    assert result.returncode == 0, result.stderr
    assert_same_results(reference_run, tmp_path / "run")
    assert before == {path: path.stat().st_mtime_ns for path in before}, "the data were written to"


def test_an_unwritable_run_directory(data, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(daps.InputError, match=r"cannot be written .* RUN="):
        daps.train(
            daps.open_run(data, overrides=datasets.DAPS_OVERRIDES, folder=tmp_path / "file" / "run")
        )


def test_no_compiler(reference_run, tmp_path):
    arguments = [
        "--model",
        reference_run.model,
        "--features",
        reference_run.data.features,
        "--out",
        tmp_path / "p.csv",
    ]
    result = datasets.run_command(
        "daps", "propose", *arguments, env={"PATH": str(tmp_path), "HOME": str(tmp_path)}
    )
    assert result.returncode == 1
    interpretation, error = result.stderr.splitlines()
    assert interpretation.startswith("Read the features")
    assert error == "daps: g++ is needed to compile the CPU kernels; run `apt-get install g++`"


def test_kernels_that_are_damaged_or_for_another_cpu_are_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "get_cache_directory", lambda: tmp_path)

    def call_kernel():
        return compiler.compile_kernel.__wrapped__(
            'extern "C" int answer() { return 42; }'
        ).answer()

    assert call_kernel() == 42
    (library,) = tmp_path.rglob("*.so")
    library.unlink()
    library.write_bytes(b"damaged")
    assert call_kernel() == 42
    assert library.read_bytes() != b"damaged"
    monkeypatch.setattr("platform.machine", lambda: "another")
    assert call_kernel() == 42
    assert len(list(tmp_path.rglob("*.so"))) == 2


@given(fraction=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_corrupt_checkpoint_is_rejected_or_gives_the_same_result(
    reference_run, tmp_path_factory, fraction, flip
):
    """`flip` is XORed into one byte. A `flip` of 0 truncates the file there instead."""
    content = bytearray(reference_run.model.read_bytes())
    position = int(fraction * len(content))
    content[position] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(content if flip else content[:position])
    try:
        actual = daps.propose(path, daps.open_features(reference_run.data.features), ["clip8"])
    except daps.InputError as error:
        assert "damaged.npz" in str(error)
        assert "\n" not in str(error)
    else:
        expected = daps.read_proposals(reference_run.directory / "proposals.csv").videos["clip8"]
        np.testing.assert_array_equal(actual.videos["clip8"].segments, expected.segments)


def test_a_model_file_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for name in "header", "arr_0":
        np.savez(tmp_path / "m.npz", **{name: np.array([Payload()])})
        with pytest.raises(daps.InputError, match="Object arrays cannot be loaded"):
            daps.load_model(tmp_path / "m.npz")
    assert not (tmp_path / "ran").exists()


def test_a_model_that_claims_terabytes_is_rejected_within_a_gigabyte(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("arr_0.npy", header.getvalue())

    def limit_resources():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    arguments = ["export", "--model", tmp_path / "m.npz", "--out", tmp_path / "out.npz"]
    result = datasets.run_command(
        "daps", *arguments, preexec_fn=limit_resources, env={"OMP_NUM_THREADS": "1"}
    )
    assert result.returncode == 1
    assert "m.npz: truncated, altered or not an .npz file" in result.stderr


def test_odd_paths_through_make(tmp_path):
    directory = tmp_path / 'it\'s a "vidéo" $(shell false) $HOME `x`; #1 *'
    data = datasets.write_dataset(directory)
    files = {
        "FEATURES": data.features,
        "TRAIN": data.train,
        "TEST": data.test,
        "RUN": directory / "run ü",
    }
    result = datasets.run_make("eval", SET=datasets.DAPS_OVERRIDES, **files)
    assert result.returncode == 0, result.stderr
    assert "AR@100" in result.stdout
    assert (directory / "run ü" / "metrics.json").exists()
