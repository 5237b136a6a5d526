"""Compilation of C++ kernels with g++, cached on disk by source text and CPU features.

Libraries are written to the cache atomically, so it needs no lock.
"""

import ctypes
import hashlib
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import compute_checksum, write_atomically
from lasagne_daps.common.runtime.cache import get_cache_directory

# No -ffast-math: it would reorder sums, and hide the NaN of a loss that diverges.
COMPILER_FLAGS = (
    *("-O3", "-march=native", "-std=c++17", "-shared", "-fPIC"),
    *("-fopenmp-simd", "-ffp-contract=fast", "-fno-trapping-math", "-fno-math-errno"),
)
C_TYPES = {"float32": "float", "float64": "double"}


@cache
def compile_kernel(source: str, dtype: str = "float32") -> ctypes.CDLL:
    """Return the library built from `prelude.h` and `source`, with `real` defined as `dtype`."""
    prelude = Path(__file__).with_name("prelude.h").read_text()
    source = f"typedef {C_TYPES[dtype]} real;\n{prelude}\n{source}"
    cpu = platform.machine(), np.core._multiarray_umath.__cpu_features__
    key = hashlib.sha256(repr((source, COMPILER_FLAGS, *cpu)).encode()).hexdigest()
    directory = get_cache_directory() / "kernels" / key[:24]
    # A library's file name is its checksum, so a corrupted one is never loaded.
    intact = (path for path in directory.glob("[!.]*.so") if path.stem == compute_checksum(path))
    return ctypes.CDLL(str(next(intact, None) or _build_library(source, directory)))


def get_compiler_flags() -> tuple[str, ...]:
    """Return g++'s flags. They omit AVX-512 if `NPY_DISABLE_CPU_FEATURES` has AVX512F."""
    has_avx512 = np.core._multiarray_umath.__cpu_features__.get("AVX512F")
    omit_avx512 = platform.machine() == "x86_64" and not has_avx512
    return (*COMPILER_FLAGS, "-mno-avx512f") if omit_avx512 else COMPILER_FLAGS


def _build_library(source: str, directory: Path) -> Path:
    if not shutil.which("g++"):
        raise InputError("g++ is needed to compile the CPU kernels; run `apt-get install g++`")
    with tempfile.TemporaryDirectory() as build_directory:
        output_path = Path(build_directory, "kernel.so")
        command = ["g++", *get_compiler_flags(), "-x", "c++", "-", "-o", str(output_path)]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        if result.returncode:
            errors = (line for line in result.stderr.splitlines() if "error" in line)
            reason = next(errors, f"exit status {result.returncode}")
            raise InputError(f"g++ failed ({reason}); check the compiler and the free disk space")
        library_path = directory / f"{compute_checksum(output_path)}.so"
        with write_atomically(library_path) as temporary_path:
            shutil.copyfile(output_path, temporary_path)
    return library_path


def call_kernel(kernel: Callable[..., int], *arguments: np.ndarray | int | None) -> int:
    """Call `kernel` without the GIL. Arrays become pointers, integers `long`, and None null."""
    return kernel(
        *(
            ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else ctypes.c_long(a or 0)
            for a in arguments
        )
    )
