"""Compiling and launching CLUDA kernels."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from lasagne_daps.common.runtime.gpu.arrays import GpuArray, get_context, pygpu

# Threads in each block. prelude.cl defines the same value.
BLOCK_SIZE = 256
PRELUDE = Path(__file__).with_name("prelude.cl").read_text()
_ARGUMENT_TYPES = {"GLOBAL_MEM": GpuArray, "ga_ssize": pygpu.gpuarray.SSIZE, "npy_bool": "int8"}


@cache
def compile_kernel(source: str, name: str) -> Any:
    """Compile the kernel `name` of `source`, reading its argument types from its signature.

    The signature may contain `PARAMETERS`, a macro that `source` defines.
    """
    signature = re.findall(rf"KERNEL void {name}\(([^)]*)\)", source)[0]
    if macro := re.search(r"#define PARAMETERS (.*)", source.replace("\\\n", "")):
        signature = signature.replace("PARAMETERS", macro[1])
    c_types = [parameter.split()[0] for parameter in signature.split(",")]
    types = [_ARGUMENT_TYPES.get(c_type, c_type.removeprefix("npy_")) for c_type in c_types]
    return pygpu.gpuarray.GpuKernel(PRELUDE + source, name, types, context=get_context())


def launch_kernel(kernel: Any, block_count: int, *arguments: Any) -> None:
    """Queue `kernel` on `block_count` blocks."""
    if block_count * BLOCK_SIZE >= 2**31:
        raise ValueError("a GPU array is limited to 2**31 elements; use a smaller batch")
    if block_count:
        kernel(*arguments, gs=int(block_count), ls=BLOCK_SIZE)


def count_blocks(item_count: int, items_per_block: int = BLOCK_SIZE) -> int:
    """Return the number of blocks that cover `item_count` items."""
    return -(-item_count // items_per_block)
