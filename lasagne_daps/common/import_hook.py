"""An import hook that routes `import theano` and `import lasagne` through `backend`.

Without the backend's patches, both imports fail on current NumPy.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

BACKEND = "lasagne_daps.common.backend"


class BackendImportHook(MetaPathFinder, Loader):
    """A `sys.meta_path` entry that is active until the backend starts to load."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return a spec with this loader for Theano and Lasagne, and None for other modules."""
        intercept = name in ("theano", "lasagne") and BACKEND not in sys.modules
        if spec := PathFinder.find_spec(name) if intercept else None:
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Import the backend, which replaces the empty `module` with the real package."""
        # The import statement returns whatever `sys.modules` holds after this method.
        del sys.modules[module.__name__]
        import_module(BACKEND)
