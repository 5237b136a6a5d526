"""WS-DEC: weakly supervised dense event captioning (Duan et al., NeurIPS 2018).

The public names are listed in `__init__.pyi`. They are imported on first use, so that Theano
loads only when it is needed.
"""

import lazy_loader

# Registers the hook that routes a plain `import theano` through the backend.
import lasagne_daps.common  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
