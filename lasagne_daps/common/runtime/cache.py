"""The directory that holds compiled code between runs."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path


@cache
def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/lasagne-daps`, or a temporary directory if that is read-only."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lasagne-daps"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = Path(tempfile.mkdtemp(prefix="lasagne-daps-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
