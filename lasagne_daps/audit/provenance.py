"""The commit, processor and library versions that a measurement was made with."""

import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

# The directory that contains both packages: a checkout, or site-packages.
ROOT = Path(__file__).parents[2]


def get_commit() -> str:
    """Return the checkout's commit, with "-dirty" if it is modified, or else "unknown"."""
    # Otherwise git would report any repository that contains the virtual environment.
    if not (ROOT / ".git").exists():
        return "unknown"
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def describe_machine(*packages: str) -> dict[str, Any]:
    """Return the processor, its core count, and the versions of Python and of `packages`."""
    from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT

    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": match[1] if match else platform.machine(),
        "cores": CORE_COUNT,
        "python": platform.python_version(),
        **{package: version(package) for package in ("numpy", "Theano", "Lasagne", *packages)},
    }
