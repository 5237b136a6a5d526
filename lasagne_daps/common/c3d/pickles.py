"""Reading arrays from NumPy pickles and PyTorch files, without running code from them.

Each global that a pickle references is replaced by an inert stub from this module, or rejected.
That includes NumPy's own constructors, because they can turn bytes into object pointers.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

# C3D is 320 MB, and about three times that as a text pickle.
MAX_BYTES = 2 << 30
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8"}


class _DtypeStub:
    def __init__(self, code: str, *flags: object) -> None:
        if code not in ("f2", "f4", "f8"):
            raise ValueError("an array's dtype is not floating-point")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = (">" if state[1] == ">" else "<") + self.code


class _ArrayStub:
    def __init__(self, *placeholders: object) -> None:
        """Ignore the arguments: NumPy passes the contents to `__setstate__`."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.set_values(data, dtype, shape, "F" if fortran else "C")

    def set_values(
        self, data: Any, dtype: _DtypeStub, shape: tuple[int, ...], order: Any
    ) -> "_ArrayStub":
        data = data.encode("latin1") if isinstance(data, str) else data
        self.values = _view_as_floats(data, dtype.code).reshape(shape, order=order)
        return self


class _TensorStub:
    """A view of a storage, whose bytes follow the pickle. Early PyTorch pickled it as state."""

    def __init__(self, *view: Any) -> None:
        self.view = view

    def __setstate__(self, view: tuple[Any, ...]) -> None:
        self.view = view

    def read_values(self, storages: dict[str, bytes]) -> np.ndarray:
        (key, code, start), offset, shape, strides = self.view[:4]
        values = _view_as_floats(storages[key], code)[start + offset :]
        # Unlike `as_strided`, this checks the view against the buffer.
        return np.ndarray(shape, values.dtype, values, 0, [s * values.itemsize for s in strides])


def _view_as_floats(data: bytes, code: str) -> np.ndarray:
    if np.dtype(code).kind != "f":
        raise ValueError("an array's dtype is not floating-point")
    return np.frombuffer(data, code)


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.item_sizes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module.partition(".")[0], name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "_codecs", "encode":
                return lambda text, _: text
            case "numpy", "dtype":
                return _DtypeStub
            case "numpy", "_reconstruct" | "ndarray":
                return _ArrayStub
            case "numpy", "_frombuffer":
                return lambda *contents: _ArrayStub().set_values(*contents)
            case "torch", "_rebuild_tensor" | "_rebuild_tensor_v2" | "FloatTensor":
                return _TensorStub
            case "torch", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGES:
                return _STORAGES[name]
        raise ValueError(f"the pickle references {module}.{name}, which is not allowed")

    def persistent_load(self, reference: Any) -> tuple[str, str, int]:
        _, code, key, _, _, *legacy = reference
        view = legacy and legacy[0]
        self.item_sizes[key] = np.dtype(code).itemsize
        return key, code, view[1] if view else 0


def load_arrays(path: Path) -> list[np.ndarray] | dict[str, np.ndarray]:
    """Load a pickled list of arrays or a PyTorch state dict. A bad file may raise any exception."""
    _check_size(path.stat().st_size)
    with path.open("rb") as file:
        if file.peek(4)[:4] == b"PK\x03\x04":
            return _load_torch_zip(file)
        first = _RestrictedUnpickler(file).load()
        return _load_torch_legacy(file) if first == _TORCH_MAGIC else [a.values for a in first]


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"its contents exceed {MAX_BYTES >> 30} GB")


def _load_torch_zip(file: IO[bytes]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        root = archive.namelist()[0].partition("/")[0]
        reader = _RestrictedUnpickler(archive.open(f"{root}/data.pkl"))
        state = reader.load()
        storages = {key: archive.read(f"{root}/data/{key}") for key in reader.item_sizes}
    return _read_tensors(state, storages)


def _load_torch_legacy(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Read what follows the magic number: version, system, object, storage keys, storage bytes."""
    _RestrictedUnpickler(file).load(), _RestrictedUnpickler(file).load()
    reader = _RestrictedUnpickler(file)
    state, storages = reader.load(), {}
    for key in _RestrictedUnpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * reader.item_sizes[key]
        _check_size(size)
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise ValueError("the file is truncated")
    return _read_tensors(state, storages)


def _read_tensors(state: dict[str, Any], storages: dict[str, bytes]) -> dict[str, np.ndarray]:
    # A training checkpoint wraps the state dict, and DataParallel adds a prefix.
    state = state.get("state_dict", state)
    return {
        name.removeprefix("module."): value.read_values(storages) for name, value in state.items()
    }
