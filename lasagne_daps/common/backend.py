"""The only module that configures, patches and imports Theano and Lasagne.

Both are the unmodified PyPI releases. Import them from here::

    from lasagne_daps.common.backend import T, lasagne, theano

After `import lasagne_daps`, `import theano` and `import lasagne` also load this module (see
`import_hook`).
"""

import logging
import os
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lasagne_daps.common.runtime.cache import get_cache_directory

# Appended to the user's THEANO_FLAGS, so they override those and any .theanorc.
FLAGS = (
    "floatX=float32",
    "cast_policy=custom",
    "compute_test_value=off",
    "warn_float64=ignore",
    # `runtime.device` opens the GPU, because Theano would fall back to the CPU on failure.
    "device=cpu",
    "init_gpu_device=",
    "contexts=",
    "print_active_device=False",
    # Theano's BLAS detection crashes; with no flags it calls NumPy's OpenBLAS.
    "blas.ldflags=",
    # Theano predates current cuDNN.
    "dnn.enabled=False",
)


@contextmanager
def _set_theano_flags() -> Iterator[None]:
    """Set THEANO_FLAGS during a block, and then restore the user's value for child processes."""
    user_flags = os.environ.get("THEANO_FLAGS")
    compiledir = str(get_cache_directory() / "theano").replace('"', "")
    flags = [f'base_compiledir="{compiledir}"', user_flags or "", *FLAGS]
    os.environ["THEANO_FLAGS"] = ",".join(flags)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        del os.environ["THEANO_FLAGS"]
        if user_flags is not None:
            os.environ["THEANO_FLAGS"] = user_flags


@contextmanager
def _defer_imports(*names: str) -> Iterator[None]:
    """Replace the modules `names` with empty stubs during a block, unless they are loaded."""
    stubbed = [name for name in names if name not in sys.modules]
    sys.modules.update({name: types.ModuleType(name) for name in stubbed})
    try:
        yield
    finally:
        for name in stubbed:
            del sys.modules[name]


# Remove the submodules that an earlier, failed import of either package left in `sys.modules`.
for _name in list(sys.modules):
    _package = _name.partition(".")[0]
    if _package in ("theano", "lasagne") and _package not in sys.modules:
        del sys.modules[_name]

# Aliases that NumPy 1.24 removed.
vars(np).update(bool=bool, complex=complex)

# A None entry makes the import fail, so Theano uses its Python VM. The C VM would be compiled at
# import time, under a lock that stays on disk if the process is killed.
_modules: dict[str, types.ModuleType | None] = sys.modules  # type: ignore[assignment]
_modules.setdefault("theano.gof.lazylinker_c", None)
if sys.version_info >= (3, 11):
    _modules.setdefault("theano.scan_module.scan_perform_ext", None)  # It does not compile there.

# These loggers warn that BLAS is called through NumPy, and of a missing g++, which we report.
for _logger in "theano.tensor.blas", "theano.configdefaults":
    logging.getLogger(_logger).setLevel(logging.ERROR)

# These two modules take most of Theano's import time. It needs scipy.stats for one Op, and the
# names that it imports from scipy.signal no longer exist.
with _set_theano_flags(), _defer_imports("scipy.stats", "scipy.signal"):
    import theano
    import theano.tensor as T
    from theano.tensor.signal import pool

    # Lasagne 0.1 imports a module that Theano has since renamed.
    _downsample = types.ModuleType("theano.tensor.signal.downsample")
    vars(_downsample).update(max_pool_2d=pool.pool_2d)
    _modules.setdefault(_downsample.__name__, _downsample)

    import lasagne

for _linker in theano.predefined_linkers.values():
    _linker.use_cloop = False

Tensor = T.TensorVariable

__all__ = ["T", "Tensor", "lasagne", "theano"]
