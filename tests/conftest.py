import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


def require_or_skip(present, reason):
    """Skip the test if an optional dependency is absent. In CI, fail instead."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party data, which is read in place and never committed."""
    directory = ROOT.parent / "shared" / "data"
    require_or_skip(directory.is_dir(), "needs the third-party data in ../shared")
    return directory


@pytest.fixture(scope="session")
def references():
    """Outputs of the authors' programs on small random models."""
    return ROOT / "tests" / "fixtures" / "references"


@pytest.fixture(scope="session")
def java():
    require_or_skip(shutil.which("java"), "needs Java")


@pytest.fixture(scope="session")
def torch():
    require_or_skip(importlib.util.find_spec("torch"), "needs PyTorch: run `make install-peers`")
    return importlib.import_module("torch")


@pytest.fixture
def float64():
    """Build networks in double precision, as finite differences need."""
    from lasagne_daps.common.backend import theano

    with theano.change_flags(floatX="float64"):
        yield


@pytest.fixture(scope="module", params=["fused", "scan", "stock"])
def engine(request):
    """Each engine in turn.

    Under `stock`, Theano rewrites the graph as it always does, but then runs each operation in
    Python: g++ would take minutes from an empty cache. `--compile-stock` lets it.
    """
    from lasagne_daps.common.backend import theano

    skip_compilation = request.param == "stock" and not request.config.getoption("compile_stock")
    with theano.change_flags(**({"cxx": ""} if skip_compilation else {})):
        yield request.param


def pytest_addoption(parser):
    parser.addoption("--compile-stock", action="store_true", help="run engine=stock through g++")
    parser.addoption("--device", default="cpu", help="cpu, cuda, or opencl to emulate a GPU")


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "gpu" and config.getoption("device") == "cpu") or None


@pytest.fixture(scope="session", autouse=True)
def device(request):
    from lasagne_daps.common.runtime.device import open_context, select_device

    if (name := request.config.getoption("device")) == "opencl":
        open_context("opencl0:0")
        return "cuda"
    select_device(name)
    return name


@pytest.fixture(scope="session", autouse=True)
def session_feature_cache(tmp_path_factory):
    """Keep the features that tests extract out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAPS_FEATURE_CACHE", str(tmp_path_factory.mktemp("feature-cache")))
        yield


@pytest.fixture
def feature_cache(tmp_path_factory, monkeypatch):
    """An empty feature cache, for a test that counts the videos that are encoded."""
    monkeypatch.setenv("DAPS_FEATURE_CACHE", str(directory := tmp_path_factory.mktemp("cache")))
    return directory


@pytest.fixture
def data(tmp_path):
    """A tiny data set for either model."""
    from tests.helpers.datasets import write_dataset

    return write_dataset(tmp_path / "data")


@pytest.fixture(scope="session")
def meteor(java):
    """One Java process for all tests that only need scores from it."""
    from wsdec_theano.scoring import Meteor

    with Meteor() as process:
        yield process


@pytest.fixture
def encoded_videos(feature_cache, monkeypatch):
    """The names of the videos that have gone through the network, from an empty cache."""
    from lasagne_daps.common.video.encoding import EncodingConfig

    names, encode = [], EncodingConfig.encode_video
    monkeypatch.setattr(
        EncodingConfig, "encode_video", lambda e, v: names.append(v.path.stem) or encode(e, v)
    )
    return names
