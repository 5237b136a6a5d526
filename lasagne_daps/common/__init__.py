"""Code that DAPs and WS-DEC share. It imports neither model."""

import sys

from lasagne_daps.common.import_hook import BackendImportHook

sys.meta_path.insert(0, BackendImportHook())
