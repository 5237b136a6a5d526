"""Selection of the CPU or a CUDA GPU for this process, with no silent fallback."""

import ctypes
import importlib.util
import shutil
import threading
from typing import Any

from lasagne_daps.common.errors import InputError

DEVICES = ("cpu", "cuda")
# libgpuarray truncates a compute capability to two digits. Newer GPUs can run code for this one.
MAX_COMPUTE_CAPABILITY = (9, 0)
# From gpuarray/buffer.h.
_GA_CTX_PROP_BIN_ID = 7
# CUdevice_attribute and CUresult values, from cuda.h.
_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _NO_DEVICE = 75, 76, 100

# GPU memory that is allocated as one block when the context is opened.
_PREALLOCATED_BYTES = 2**31

_gpu_name: str | None = None
_driver: ctypes.CDLL | None = None
_thread = threading.local()


def is_gpu_selected() -> bool:
    """Return whether this process computes on a GPU."""
    return _gpu_name is not None


def describe_device() -> str:
    """Return "cpu" or "cuda (<GPU name>)", for a run's record."""
    return f"cuda ({_gpu_name})" if _gpu_name else "cpu"


def select_device(device: str | None = None) -> str:
    """Select `device` for all networks that are built from now on, and return its name.

    None keeps the current device. `InputError` names the cause if `device` cannot be used.
    """
    global _driver
    device = ("cuda" if _gpu_name else "cpu") if device is None else device
    if device not in DEVICES:
        raise InputError(f"DEVICE={device}: unknown device; use cpu or cuda")
    if device == "cpu" and _gpu_name:
        raise InputError(
            "DEVICE=cpu: Theano cannot return to the CPU after it has opened a GPU; "
            "start a new process"
        )
    if device == "cuda" and not _gpu_name:
        capability = query_compute_capability()
        _check_libraries()
        try:
            open_context("cuda0", capability)
        except Exception as error:
            reason = " ".join(str(error).split())
            raise _make_cuda_error(
                f"Theano could not open the GPU ({reason}); check nvidia-smi"
            ) from error
        _driver = ctypes.CDLL("libcuda.so.1")
    attach_thread()
    return device


def query_compute_capability() -> tuple[int, int]:
    """Return the first visible GPU's (major, minor) compute capability, from the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise _make_cuda_error("no NVIDIA driver (libcuda.so.1) was found; install one") from None
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(handle), 0)
    if status == _NO_DEVICE:
        raise _make_cuda_error("the driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if status:
        raise _make_cuda_error(f"the driver does not start (CUDA error {status}); check nvidia-smi")
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, handle)
    return major.value, minor.value


def _check_libraries() -> None:
    if not importlib.util.find_spec("pygpu"):
        raise _make_cuda_error("pygpu is not installed; run `make install DEVICE=cuda`")
    if not shutil.which("g++"):
        raise _make_cuda_error("g++ is not installed; run `apt-get install g++`")
    # libgpuarray opens these by their unversioned names.
    for library in ("libnvrtc.so", "libcublas.so"):
        try:
            ctypes.CDLL(library)
        except OSError:
            raise _make_cuda_error(
                f"{library} was not found; put the CUDA toolkit's lib64 on LD_LIBRARY_PATH"
            ) from None


def open_context(name: str, capability: tuple[int, int] = MAX_COMPUTE_CAPABILITY) -> None:
    """Make Theano use libgpuarray's device `name`: "cuda0", or "opencl0:0" in tests."""
    global _gpu_name
    from lasagne_daps.common import backend  # noqa: F401 (patches Theano)

    gpu, pygpu = map(importlib.import_module, ("theano.gpuarray", "pygpu"))
    # Theano's `init_dev` would compile kernels before their target architecture can be set.
    context = gpu.init_dev.devmap[name] = create_context(name, capability)
    gpu.reg_context(None, context)
    gpu.use(name)
    # libgpuarray pools freed memory, and allocates later arrays from this block.
    pygpu.empty((min(context.free_gmem // 4, _PREALLOCATED_BYTES),), "int8", context=context)
    # Load cuBLAS now, so that a failure is reported as a device error.
    zeros = pygpu.zeros((2, 2), "float32", context=context)
    importlib.import_module("pygpu.blas").gemm(1, zeros, zeros, 0)
    _gpu_name = context.devname


def create_context(name: str, capability: tuple[int, int]) -> Any:
    """Create a pygpu context for the device `name`, whose compute capability is `capability`."""
    config, pygpu = importlib.import_module("theano").config, importlib.import_module("pygpu")
    # libgpuarray caches machine code under its compilation target, which all newer GPUs share.
    cache_path = f"{config.gpuarray.cache_path}_{capability[0]}.{capability[1]}"
    context = pygpu.init(name, single_stream=True, kernel_cache_path=cache_path)
    context.dev = name
    if capability > MAX_COMPUTE_CAPABILITY:
        target = b"compute_%d%d" % MAX_COMPUTE_CAPABILITY
        handle, address = ctypes.c_void_p(context.ptr), ctypes.c_void_p()
        library = ctypes.CDLL(pygpu.gpuarray.__file__)  # It links to libgpuarray.
        if library.gpucontext_property(handle, _GA_CTX_PROP_BIN_ID, ctypes.byref(address)):
            raise RuntimeError("libgpuarray did not return the property GA_CTX_PROP_BIN_ID")
        ctypes.memmove(address, target + b"\0", len(target) + 1)
    return context


def attach_thread() -> None:
    """Make the GPU's CUDA context current in the calling thread.

    After a hit in its kernel cache, libgpuarray does not pop the context. From then on it assumes
    that the context is current, which is true in only one thread.
    """
    if _driver and not getattr(_thread, "attached", False):
        context = ctypes.c_void_p()
        status = _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        if status := status or _driver.cuCtxSetCurrent(context):
            raise _make_cuda_error(
                f"a thread cannot use the GPU (CUDA error {status}); check nvidia-smi"
            )
        _thread.attached = True


def _make_cuda_error(reason: str) -> InputError:
    return InputError(f"DEVICE=cuda: {reason}, or use DEVICE=cpu")
