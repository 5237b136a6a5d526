"""Limiting our kernels and the baselines to AVX2, and reporting what each library uses."""

import os
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from lasagne_daps.common.runtime.cpu.compiler import compile_kernel

_NUMPY = np.core._multiarray_umath
_VECTOR_WIDTHS = {64: "AVX-512", 32: "AVX or AVX2", 16: "128-bit vectors"}


def read_processor_flags() -> set[str]:
    """Return the words of /proc/cpuinfo, which include the processor's flags and its vendor."""
    return set(Path("/proc/cpuinfo").read_text().split())


def get_avx2_environment(flags: set[str]) -> dict[str, str]:
    """Return the variables that limit a new process to AVX2, on a processor with `flags`.

    Raises ValueError if the processor lacks AVX2.
    """
    if "avx2" not in flags:
        raise ValueError("--isa avx2: this processor does not support AVX2; omit the option")
    if "avx512f" not in flags:
        return {}
    # NumPy disables only the targets that are named, and warns of those that the processor lacks.
    targets = [name for name in _NUMPY.__cpu_dispatch__ if _NUMPY.__cpu_features__[name]]
    avx512_targets = [name for name in targets if name.startswith("AVX512")]
    already_disabled = os.environ.get("NPY_DISABLE_CPU_FEATURES", "").split()
    return {
        # `compile_kernel` follows NumPy.
        "NPY_DISABLE_CPU_FEATURES": " ".join(already_disabled + avx512_targets),
        "OPENBLAS_CORETYPE": "Zen" if "AuthenticAMD" in flags else "Haswell",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }


def describe_instruction_sets(flags: set[str]) -> dict[str, str]:
    """Return the instruction set of the processor, and of each library in this process.

    Our kernels, NumPy, OpenBLAS and ATen are queried. For the others, the limit is reported.
    """
    import torch

    native = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "below AVX2"
    unlimited = f"up to {native}"
    mkl = _describe_limit("MKL_ENABLE_INSTRUCTIONS", unlimited)
    if "GenuineIntel" not in flags:
        mkl = f"{unlimited}; it can be limited only on Intel processors"
    numpy_targets = [name for name in _NUMPY.__cpu_dispatch__ if _NUMPY.__cpu_features__[name]]
    blas = {lib["architecture"] for lib in threadpool_info() if lib["internal_api"] == "openblas"}
    kernel = compile_kernel('extern "C" long get_vector_bytes() { return VECTOR_BYTES; }')
    return {
        "processor": native,
        "our kernels": _VECTOR_WIDTHS[kernel.get_vector_bytes()],
        "NumPy": (_NUMPY.__cpu_baseline__ + numpy_targets)[-1],
        "OpenBLAS": f"{', '.join(sorted(blas))} kernels",
        "PyTorch's ATen": torch.backends.cpu.get_cpu_capability(),
        "PyTorch's oneDNN": _describe_limit("ONEDNN_MAX_CPU_ISA", unlimited),
        "PyTorch's MKL": mkl,
        "ONNX Runtime": f"{unlimited}; it has no run-time limit",
    }


def _describe_limit(variable: str, default: str) -> str:
    return f"limited by {variable}={os.environ[variable]}" if variable in os.environ else default
