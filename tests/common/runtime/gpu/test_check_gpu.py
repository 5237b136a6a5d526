"""`make check-gpu` runs to completion, at tiny sizes and with its baselines on the CPU."""

import json
import os
from functools import partial

import numpy as np
import pytest

from experiments import check_gpu
from experiments.bench import gpu, timing, wsdec
from tests.conftest import ROOT, require_or_skip
from tests.helpers import datasets

# Makes DEVICE=cuda select OpenCL in subprocesses.
SITECUSTOMIZE = """
from lasagne_daps.common.runtime import device

def select_opencl(name=None):
    if not device.is_gpu_selected():
        device.open_context("opencl0:0")
    return "cuda"

device.select_device = select_opencl
"""


@pytest.fixture
def read_result(is_cuda, tmp_path, monkeypatch):
    """Shrink the benchmarks, and return a function that reads the result file."""
    if is_cuda:
        pytest.skip("`make check-gpu` itself is running")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    videos = [np.ones((n, wsdec.D), np.float32) for n in (3, 2, 4, 2)]
    overrides = {"H": 4, "V": 9, "ANCHOR_VIDEOS": 1, "CAPTIONED_VIDEOS": 2}
    overrides["SETTINGS"] = wsdec.SETTINGS.override("width=4 max_words=2")
    overrides["make_batch"] = lambda: (videos, [np.array([0, 4, 5, 1])] * 4)
    for name, value in overrides.items():
        monkeypatch.setattr(wsdec, name, value)
    for name, value in {"BATCH_SIZES": (2, 3), "FRAME_COUNT": 1024, "ROUND_COUNT": 1}.items():
        monkeypatch.setattr(gpu, name, value)
    monkeypatch.setattr(gpu, "COMMANDS", (gpu.COMMANDS[0], "daps test --recipe none"))
    monkeypatch.setattr(gpu, "time_baselines", partial(gpu.time_baselines, device="cpu"))
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(check_gpu, "PYTEST_ARGUMENTS", ["--version"])
    return lambda: json.loads((tmp_path / check_gpu.RESULT_PATH).read_text())


def test_result_has_all_measurements_and_the_failed_command(read_result):
    has_pytorch = (ROOT / ".venv/installed-peers").exists()
    require_or_skip(has_pytorch, "needs PyTorch: run `make install-peers`")
    assert check_gpu.main(["--peer-python", str(ROOT / ".venv/bin/python")]) == 1
    result = read_result()
    (failure,) = result["failures"]
    assert failure.startswith("daps test --recipe none: ")
    names = [measurement["name"] for measurement in result["figures"] if measurement["value"] > 0]
    assert sum(name.endswith("PyTorch / ours") for name in names) == 2 * 2 + 4
    assert {"Long video: disk to CSV", "daps propose"} <= set(names)


def test_nothing_is_timed_when_the_tests_fail(read_result, monkeypatch, capsys):
    monkeypatch.setattr(check_gpu, "PYTEST_ARGUMENTS", ["--no-such-option"])
    assert "the tests failed" in datasets.capture_error(capsys, check_gpu.main)
    assert not read_result()["figures"]
