"""Valid and malformed files of C3D's weights."""

import os
import pickle
import struct
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.c3d.weights import read_mean, read_weights
from lasagne_daps.common.errors import InputError
from tests.helpers.videos import NARROW_C3D_WIDTHS, make_random_weights


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote `str`."""

    def save_string(self, value):
        self.write(pickle.BINSTRING + struct.pack("<i", len(value)) + value)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string}


def assert_weights_equal(actual, expected):
    assert len(actual) == 20
    for a, b in zip(actual, expected, strict=False):
        np.testing.assert_array_equal(a, np.asarray(b, np.float32), strict=True)


def to_lasagne_layout(model):
    return [(p.T if p.ndim == 2 else p).numpy() for p in model.parameters()]


@pytest.mark.parametrize("protocol", [0, 2, 4, 5, "python 2"])
def test_lasagne_pickles(tmp_path, protocol):
    arrays = make_random_weights()
    arrays[16], arrays[2] = np.asfortranarray(arrays[16]), arrays[2].astype(">f8")
    with (tmp_path / "w.pkl").open("wb") as file:
        old = protocol == "python 2"
        (Python2Pickler(file, 2) if old else pickle.Pickler(file, protocol)).dump(arrays)
    assert_weights_equal(read_weights(tmp_path / "w.pkl"), arrays)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("variant", ["state_dict", "half", "checkpoint", "views"])
def test_pytorch_files(torch, peer, tmp_path, zipped, variant):
    model = peer.build_random_c3d(NARROW_C3D_WIDTHS)
    state = (model.half() if variant == "half" else model).state_dict()
    if variant == "checkpoint":
        state = {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in model.named_parameters()}}
    if variant == "views":
        state = {k: torch.stack([v + 1, v], -1)[..., 1] for k, v in state.items()}
    torch.save(state, tmp_path / "w", _use_new_zipfile_serialization=zipped)
    assert_weights_equal(read_weights(tmp_path / "w"), to_lasagne_layout(model))


def test_tensors_as_early_pytorch_pickled_them(torch, peer, tmp_path):
    class LegacyTensor:
        def __init__(self, tensor):
            self.view = (tensor._typed_storage(), 0, tuple(tensor.shape), tensor.stride())

        def __reduce__(self):
            return torch._utils._rebuild_tensor, self.view

    model = peer.build_random_c3d(NARROW_C3D_WIDTHS)
    state = OrderedDict((name, LegacyTensor(tensor)) for name, tensor in model.state_dict().items())
    torch.save(state, tmp_path / "w", _use_new_zipfile_serialization=False)
    assert_weights_equal(read_weights(tmp_path / "w"), to_lasagne_layout(model))


def test_reading_imports_neither_pytorch_nor_theano(torch, peer, tmp_path):
    torch.save(peer.build_random_c3d(NARROW_C3D_WIDTHS).state_dict(), tmp_path / "w")
    code = (
        "import sys, lasagne_daps.common.c3d.weights as w; w.read_weights(sys.argv[1]);"
        "assert not {'torch', 'theano', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "w"], check=True)


@pytest.mark.parametrize("container", ["pickle", "legacy", "zip"])
def test_code_in_a_file_is_not_run(torch, tmp_path, container):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "w"
    if container == "pickle":
        path.write_bytes(pickle.dumps([MakesDirectory()]))
    else:
        torch.save({"a": MakesDirectory()}, path, _use_new_zipfile_serialization=container == "zip")
    with pytest.raises(InputError, match=r"mkdir, which is not allowed"):
        read_weights(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (16, np.transpose, r"fc6.weight has shape \(48, 192\), expected \(192, 48\)"),
        (3, lambda b: b * np.nan, "conv2.bias contains NaN"),
        (0, lambda W: W.astype(object), "not floating-point"),
    ],
)
def test_wrong_arrays_are_named(tmp_path, index, change, message):
    arrays = make_random_weights()
    arrays[index] = change(arrays[index])
    (tmp_path / "w").write_bytes(pickle.dumps(arrays))
    with pytest.raises(InputError, match=message):
        read_weights(tmp_path / "w")


def test_a_missing_file_says_where_to_get_one(tmp_path):
    with pytest.raises(InputError, match=r"No such file.*; give c3d_model\.pkl"):
        read_weights(tmp_path / "absent")


@given(st.floats(0, 0.999), st.booleans())
def test_a_truncated_file_is_rejected(torch, peer, tmp_path_factory, fraction, zipped):
    path = tmp_path_factory.getbasetemp() / "truncated"
    torch.save(
        peer.build_random_c3d(NARROW_C3D_WIDTHS).state_dict(),
        path,
        _use_new_zipfile_serialization=zipped,
    )
    os.truncate(path, int(path.stat().st_size * fraction))
    with pytest.raises(InputError, match=r"^[^\n]*cannot be read as C3D weights[^\n]*$"):
        read_weights(path)


def test_the_mean_has_a_default_and_a_fixed_shape(tmp_path):
    np.testing.assert_allclose(read_mean(None)[3, 5, 7], [90.25, 97.66, 101.41])
    np.save(tmp_path / "mean.npy", np.zeros((3, 16, 112, 112)))
    with pytest.raises(InputError, match=r"expected \(3, 16, 128, 171\)"):
        read_mean(tmp_path / "mean.npy")
