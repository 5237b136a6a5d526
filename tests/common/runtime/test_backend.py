"""Importing Theano and Lasagne in the orders that users try."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.cpu

USAGE_SCRIPT = """
from lasagne_daps.common.functions import Function
x = lasagne.layers.InputLayer((None, 2)).input_var
assert Function([x], x.sum())([[1, 2]]) == 3 and x.dtype == "float32"
"""


@pytest.mark.parametrize(
    "imports",
    [
        "import lasagne_daps; import lasagne.layers",
        "import wsdec_theano; from theano import tensor; import lasagne",
        "try: import theano\nexcept Exception: from lasagne_daps.common.backend import lasagne",
    ],
)
def test_lasagne_works_after_each_import_order(imports, tmp_path):
    # Theano, imported alone, would write to the home directory.
    environment = os.environ | {"THEANO_FLAGS": f"base_compiledir={tmp_path}"}
    subprocess.run([sys.executable, "-c", imports + USAGE_SCRIPT], check=True, env=environment)
