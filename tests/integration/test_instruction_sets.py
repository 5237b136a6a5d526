"""The benchmark's AVX2 limit, and its report of each library's instruction set."""

import platform
import subprocess

import numpy as np
import pytest

from experiments.bench import instruction_sets
from lasagne_daps.common.runtime.cpu import compiler

pytestmark = [pytest.mark.cpu, pytest.mark.skipif(platform.machine() != "x86_64", reason="x86")]
CPU_FEATURES = np.core._multiarray_umath.__cpu_features__


def test_only_an_avx512_processor_is_limited(monkeypatch):
    monkeypatch.delenv("NPY_DISABLE_CPU_FEATURES", raising=False)
    for name in CPU_FEATURES:
        monkeypatch.setitem(CPU_FEATURES, name, name in ("AVX2", "AVX512F", "AVX512_SKX"))
    environment = instruction_sets.get_avx2_environment({"avx2", "avx512f"})
    assert environment["NPY_DISABLE_CPU_FEATURES"] == "AVX512F AVX512_SKX"
    assert instruction_sets.get_avx2_environment({"avx2"}) == {}
    with pytest.raises(ValueError, match="does not support AVX2"):
        instruction_sets.get_avx2_environment({"avx"})


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_kernels_use_avx512_only_if_numpy_does(monkeypatch, is_enabled):
    monkeypatch.setitem(CPU_FEATURES, "AVX512F", is_enabled)
    flags = [flag.replace("native", "skylake-avx512") for flag in compiler.get_compiler_flags()]
    macros = subprocess.check_output(["g++", *flags, "-dM", "-E", "-x", "c++", "-"], input=b"")
    assert b"__AVX2__" in macros
    assert (b"__AVX512" in macros) == is_enabled


def test_the_report_names_the_libraries_that_cannot_be_limited(monkeypatch, torch):
    monkeypatch.setenv("MKL_ENABLE_INSTRUCTIONS", "AVX2")
    intel, amd = (
        instruction_sets.describe_instruction_sets({"avx2", "avx512f", vendor})
        for vendor in ("GenuineIntel", "AuthenticAMD")
    )
    assert intel["PyTorch's MKL"] == "limited by MKL_ENABLE_INSTRUCTIONS=AVX2"
    assert amd["PyTorch's MKL"].startswith("up to AVX-512")
    assert intel["ONNX Runtime"].startswith("up to AVX-512")
    assert (intel["our kernels"] == "AVX-512") == CPU_FEATURES["AVX512F"]
