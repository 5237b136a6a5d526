"""CUDA checks that need no GPU. They run last, on the kernels that the other tests compiled."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lasagne_daps.common.runtime import device
from lasagne_daps.common.runtime.gpu import arrays, kernels, operations
from lasagne_daps.common.runtime.gpu.recurrence.schedules import generate_source
from lasagne_daps.model.layers import make_lstm_cell
from wsdec_theano.layers import GRU


@pytest.fixture
def run_nvcc(is_cuda, tmp_path):
    """A function that compiles a source with nvcc's `options`, and returns the output and log."""
    if is_cuda:
        pytest.skip("the other tests compile the kernels for CUDA")
    if not shutil.which("nvcc"):
        pytest.skip("needs the CUDA toolkit's nvcc")
    # libgpuarray embeds the header that it passes to NVRTC.
    library = re.findall(r"/\S*/libgpuarray\.so\S*", Path("/proc/self/maps").read_text())[0]
    headers = re.findall(rb"#ifndef CLUDA_H[^\0]*", Path(library).read_bytes())
    (tmp_path / "cluda.h").write_bytes(next(h for h in headers if b"__syncthreads" in h))

    def compile_source(source, *options):
        (path := tmp_path / f"{abs(hash(source))}.cu").write_text(kernels.PRELUDE + source)
        command = ["nvcc", "-arch=sm_90", "-w", *options, path.name, "-o", f"{path.stem}.out"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not result.returncode, result.stderr
        return path.with_suffix(".out").read_bytes(), result.stderr

    return compile_source


def test_generated_kernels_compile_for_cuda(compiled_sources, run_nvcc):
    sources = {*compiled_sources, *operations.SOURCES.values()}
    sources = [source for source in sources if " recurrence(" not in source]
    # One nvcc call takes a second, so the kernels share a file, with unique function names.
    names = r"(?<=KERNEL void )\w+|make_key"
    combined = "\n".join(re.sub(names, rf"\g<0>{i}", source) for i, source in enumerate(sources))
    assert run_nvcc(combined, "-ptx")[0].count(b".entry") == len(sources)


def test_recurrence_kernels_keep_their_arrays_in_registers(run_nvcc):
    lstm = make_lstm_cell(25)
    sources = [generate_source(lstm, 256, False, "tiled")]
    for is_backward in False, True:
        sources.append(generate_source(lstm, 256, is_backward, "cublas"))
        sources.append(generate_source(GRU, 512, is_backward, "merged"))
    with ThreadPoolExecutor(2) as pool:
        for _, log in pool.map(lambda source: run_nvcc(source, "-cubin", "-Xptxas=-v"), sources):
            assert " 0 bytes stack frame" in log


@pytest.mark.parametrize(("capability", "is_too_new"), [((12, 0), True), ((8, 6), False)])
def test_newer_gpu_is_compiled_for_the_maximum_capability(is_cuda, capability, is_too_new):
    code = f"""
from lasagne_daps.common.runtime import device
device.MAX_COMPUTE_CAPABILITY = 8, 9
device.open_context({"cuda0" if is_cuda else "opencl0:0"!r}, {capability})
from lasagne_daps.common.runtime.gpu import arrays
print(arrays.get_context().bin_id)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    expected = b"compute_89" if is_too_new else arrays.get_context().bin_id
    assert result.stdout == f"{expected}\n", result.stderr


def test_each_compute_capability_has_its_own_kernel_cache(monkeypatch):
    paths, init, name = [], arrays.pygpu.init, arrays.get_context().dev

    def init_and_record(*arguments, **options):
        paths.append(options["kernel_cache_path"])
        return init(*arguments, **options)

    monkeypatch.setattr(arrays.pygpu, "init", init_and_record)
    for capability in (9, 0), (10, 0), (12, 0), (9, 0):
        device.create_context(name, capability)
    assert len(set(paths)) == 3
