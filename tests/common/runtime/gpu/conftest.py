"""These tests need a device: run them with `make test-gpu-kernels` or `make check-gpu`."""

from types import SimpleNamespace

import pytest


@pytest.fixture
def transfers(monkeypatch):
    """The arrays that have been `uploaded` and `downloaded`."""
    from lasagne_daps.common.runtime.gpu import arrays

    log = SimpleNamespace(uploaded=[], downloaded=[])
    upload, download = arrays.upload, arrays.download
    monkeypatch.setattr(arrays, "upload", lambda x: log.uploaded.append(x) or upload(x))
    monkeypatch.setattr(arrays, "download", lambda x: log.downloaded.append(x) or download(x))
    return log


@pytest.fixture(scope="session")
def is_cuda(request):
    return request.config.getoption("device") == "cuda"


@pytest.fixture(scope="session", autouse=True)
def compiled_sources():
    """The source of every kernel that a test has compiled."""
    from lasagne_daps.common.runtime.gpu import kernels

    sources, compile_kernel = set(), kernels.compile_kernel

    def compile_and_record(source, name):
        kernel = compile_kernel(source, name)
        sources.add(source)
        return kernel

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "compile_kernel", compile_and_record)
        yield sources


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_cuda.py")
