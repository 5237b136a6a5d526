"""Checkpoints: versioned `.npz` files of arrays and a JSON header, without pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, write_atomically

VERSION = 1
# The only release whose checkpoints do not record a code version.
FIRST_RELEASE = "0.1.0"
PARTS = ("weights", "state", "pca")
REQUIRED_METADATA = ("recipe", "inputs", "width", "basis", "synthetic")
# A WS-DEC model at the paper's sizes, with its optimizer state, is under 1 GB.
MAX_BYTES = 8 << 30
_READ_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
    TokenError,
)

Arrays = dict[str, np.ndarray]


@dataclass
class Checkpoint:
    """A model, with the state that is needed to resume its training.

    Attributes
    ----------
    kind : {"daps", "wsdec"}
        The model type.
    settings : dict
        The value of every setting.
    about : dict
        Metadata: the recipe, the feature dimension and PCA basis, whether the data were
        synthetic, and the vocabulary or labels.
    weights : dict of ndarray
        The network's parameters by name, and its anchors.
    history : list of dict
        The losses, scores and device of each finished epoch.
    state : dict of ndarray
        The latest parameters and the optimizer state.
    pca : dict of ndarray
        The PCA that reduced the training features, if their file contained it.
    """

    kind: str
    settings: dict[str, Any]
    about: dict[str, Any]
    weights: Arrays
    history: list[dict[str, Any]] = field(default_factory=list)
    state: Arrays = field(default_factory=dict)
    pca: Arrays = field(default_factory=dict)

    def save(self, path: PathLike) -> None:
        """Write the checkpoint to `path` atomically."""
        header = {name: getattr(self, name) for name in ("kind", "settings", "about", "history")}
        text = json.dumps({"version": VERSION, **header})
        arrays = {f"{part}/{k}": v for part in PARTS for k, v in getattr(self, part).items()}
        write_arrays(path, {"header": np.frombuffer(text.encode(), np.uint8), **arrays})


def load_checkpoint(
    path: PathLike, model_type: str, parts: tuple[str, ...] = ("weights",)
) -> Checkpoint:
    """Read the header of a checkpoint of `model_type`, and the arrays of `parts` (see `PARTS`)."""
    arrays = read_arrays(path, ("header", *parts))
    try:
        header = json.loads(arrays["header"].tobytes())
        if (version := header.pop("version")) > VERSION:
            raise InputError(
                f"{path}: checkpoint version {version} is too new; upgrade lasagne-daps"
            )
        checkpoint = Checkpoint(weights={}, **header)
        _ = (
            dict(checkpoint.settings),
            list(checkpoint.history),
            itemgetter(*REQUIRED_METADATA)(checkpoint.about),
        )
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path}: not a {model_type} checkpoint; give the model.npz of a run"
        ) from None
    if checkpoint.kind != model_type:
        raise InputError(
            f"{path}: this is a {checkpoint.kind} model; use the {checkpoint.kind} command"
        )
    for name, array in arrays.items():
        part, _, key = name.partition("/")
        if part in parts:
            getattr(checkpoint, part)[key] = array
    return checkpoint


def read_code_versions(path: PathLike, kind: str) -> list[str]:
    """Return the versions of this package that trained a model: none for the authors' layout."""
    if not read_arrays(path, ("header",)):
        return []
    return load_checkpoint(path, kind, ()).about.get("code", [FIRST_RELEASE])


def read_arrays(path: PathLike, prefixes: tuple[str, ...] = ("",)) -> Arrays:
    """Read the numeric arrays of an `.npz` file whose names start with one of `prefixes`."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file; check the path")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(
                    f"{path}: holds over {MAX_BYTES >> 30} GB; check that it is a model"
                )
            arrays = {}
            for name in archive.namelist():
                if name.startswith(prefixes):
                    with archive.open(name) as member:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                        # The archive's checksum is verified only at the member's end.
                        if member.read(1) or array.dtype.kind not in "fiu":
                            raise ValueError(f"{name} is not an array of numbers")
                    arrays[name.removesuffix(".npy")] = array
            return arrays
    except (*_READ_ERRORS, MemoryError) as error:
        reason = str(error).partition("\n")[0][:80]
        raise InputError(
            f"{path}: truncated, altered or not an .npz file ({reason}); restore or remove it"
        ) from error


def write_arrays(path: PathLike, arrays: Arrays, comment: str = "") -> None:
    """Write an `.npz` file atomically. `np.load` does not see the archive's `comment`."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.comment = comment.encode()
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def get_values(variables: Mapping[str, Any]) -> Arrays:
    """Copy the values of named shared variables to the host."""
    return {name: np.asarray(variable.get_value()) for name, variable in variables.items()}


def set_values(variables: Mapping[str, Any], arrays: Arrays, source: PathLike) -> None:
    """Load named shared variables from the arrays of the file `source`."""
    for name, variable in variables.items():
        shape = variable.get_value(borrow=True, return_internal_type=True).shape
        if name not in arrays or arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise InputError(
                f"{source}: {name} is not a finite array of shape {shape}; restore the file"
            )
        variable.set_value(arrays[name].astype(variable.dtype), borrow=True)
