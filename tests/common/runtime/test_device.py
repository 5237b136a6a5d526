"""`DEVICE=cuda`: its error messages, and the graphs that a GPU receives under `engine=scan`."""

import ctypes
import threading

import numpy as np
import pytest

from lasagne_daps.common.backend import T, theano
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime import device as devices
from lasagne_daps.model.network import Network
from lasagne_daps.recipes import Settings
from lasagne_daps.training.trainer import build_train_step
from tests.helpers import datasets
from wsdec_theano.model import network as wsdec_network
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.recipes import RECIPES
from wsdec_theano.training.algorithm1 import Algorithm1

RNG = np.random.default_rng(0)
WINDOWS = (
    RNG.random((9, 3)),
    np.arange(3)[:, None] * 2 + np.arange(4),
    RNG.random((3, 2)).round(),
    RNG.random((3, 2, 2)),
)


class MockDriver:
    """A mock of libcuda."""

    def __init__(self, status=0, capability=(9, 0)):
        self.attached = []
        self.cuInit = lambda flags: status
        self.cuDeviceGet = lambda handle, ordinal: 0
        self.attributes = dict(zip((75, 76), capability, strict=True))

    def cuDevicePrimaryCtxRetain(self, context, handle):
        context._obj.value = 7
        return 0

    def cuCtxSetCurrent(self, context):
        self.attached.append((threading.current_thread(), context.value))
        return 0

    def cuDeviceGetAttribute(self, value, attribute, handle):
        value._obj.value = self.attributes[attribute]


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("libraries", "pygpu", "message"),
    [
        ({}, True, "no NVIDIA driver"),
        ({"libcuda.so.1": MockDriver(100)}, True, "the driver finds no GPU"),
        ({"libcuda.so.1": MockDriver(803)}, True, "CUDA error 803"),
        ({"libcuda.so.1": MockDriver()}, False, "pygpu is not installed"),
        ({"libcuda.so.1": MockDriver(), "libnvrtc.so": 1}, True, "libcublas.so was not found"),
    ],
)
def test_each_missing_dependency_is_named(monkeypatch, libraries, pygpu, message):
    def load_library(name):
        if name not in libraries:
            raise OSError(name)
        return libraries[name]

    monkeypatch.setattr(ctypes, "CDLL", load_library)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: pygpu)
    with pytest.raises(InputError, match=message):
        devices.select_device("cuda")
    assert not devices.is_gpu_selected()


@pytest.mark.cpu
def test_a_gpu_above_capability_9_is_opened_for_every_thread(monkeypatch):
    opened, driver = [], MockDriver(capability=(12, 0))
    function = Function([], T.as_tensor(np.ones(2)))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setattr(devices, "open_context", lambda *arguments: opened.append(arguments))
    monkeypatch.setattr(devices, "_driver", None)
    monkeypatch.setattr(devices, "_thread", threading.local())
    assert devices.select_device("cuda") == "cuda"
    assert opened == [("cuda0", (12, 0))]
    (other := threading.Thread(target=lambda: [function(), function()])).start()
    other.join()
    assert driver.attached == [(threading.current_thread(), 7), (other, 7)]


@pytest.mark.cpu
def test_the_selected_device_is_the_default(monkeypatch):
    assert devices.select_device() == "cpu"
    monkeypatch.setattr(devices, "_gpu_name", "mock")
    assert devices.select_device() == "cuda"
    with pytest.raises(InputError, match="cannot return to the CPU"):
        devices.select_device("cpu")


@pytest.mark.cpu
@pytest.mark.parametrize("program", ["daps", "wsdec"])
def test_without_a_gpu_a_command_exits_with_one_line(tmp_path, program):
    result = datasets.run_command(
        program, "train", "--device", "cuda", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "DEVICE=cuda" in line
    assert not list(tmp_path.iterdir())


def train_daps(engine):
    settings = Settings(T=64, N=4, K=2, width=5, engine=engine)
    train_step = build_train_step(Network(settings, 3), settings)
    return train_step, [train_step(0.01, 0, *WINDOWS)["loss"] for _ in range(3)]


def train_wsdec(engine):
    settings = RECIPES["paper"].override(f"width=4 max_words=3 engine={engine}")
    algorithm = Algorithm1(wsdec_network.Network(settings, 3, 6))
    rng = np.random.default_rng(0)
    V, C = (
        pack_sequences([rng.random((n, 3)) for n in (4, 2, 3)]),
        pack_sequences([np.array([0, n, 1]) for n in (3, 4, 5)]),
    )
    losses = [algorithm.run_pretraining_step(0.05, rng, V, C)["loss"] for _ in range(3)]
    return algorithm.pretraining_update, losses


def find_scan_ops(train_step):
    nodes = train_step.function.compiled.maker.fgraph.apply_nodes
    return [node.op for node in nodes if isinstance(node.op, theano.scan_module.scan_op.Scan)]


@pytest.mark.cpu
@pytest.mark.parametrize("train", [train_daps, train_wsdec])
def test_the_gpu_scan_graph_gives_the_same_losses_on_the_cpu(monkeypatch, train):
    """`scan` under all of Theano's own rewrites, with none of our kernels."""
    _, expected = train("fused")
    monkeypatch.setattr(devices, "_gpu_name", "mock")
    mode = theano.Mode(theano.gof.vm.VM_Linker(c_thunks=False), "fast_run")
    monkeypatch.setattr(theano.compile, "get_default_mode", lambda: mode)
    with theano.change_flags(cxx=""):
        train_step, actual = train("scan")
    assert find_scan_ops(train_step)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
