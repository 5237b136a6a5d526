"""Fit, store and apply the PCA that reduces an encoder's feature dimension."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lasagne_daps.common.errors import InputError, translate_errors
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import PathLike, write_atomically
from lasagne_daps.common.video.array_validation import as_finite_float32, hash_arrays

FORMAT_VERSION = 1
VERSION_KEY = "daps_pca_version"
# Four times the size of a full basis for C3D's fc7.
MAX_VALUES = 4 * 4096**2
# Both papers use 500 components.
DEFAULT_N_COMPONENTS = 500
_BATCH_ROWS = 2000


@dataclass(frozen=True)
class Pca:
    """The projection ``(x - x_mean) @ U``, without whitening.

    Attributes
    ----------
    U : ndarray of shape (feature_dim, n_components)
        The principal axes.
    x_mean : ndarray of shape (feature_dim,)
        The mean of the training features.
    metadata : dict
        The attributes of a file from `fit_pca`, including the checksum of the encoder's "weights"
        and the "requested_width". Empty for a third-party file.
    videos : tuple of str
        The videos that it was fitted on. Empty for a third-party file.
    """

    U: np.ndarray
    x_mean: np.ndarray
    metadata: dict[str, Any] = field(default_factory=dict)
    videos: tuple[str, ...] = ()

    @property
    def basis(self) -> str:
        """The checksum that identifies this PCA in feature files and checkpoints."""
        return hash_arrays([self.U, self.x_mean])

    def project(self, x: np.ndarray) -> np.ndarray:
        """Project `x` from shape (n, feature_dim) to (n, n_components)."""
        return (x - self.x_mean) @ self.U


def project_features(features: Features, path: PathLike, n_components: int) -> Features:
    """Return a view of `features`, reduced to `n_components` by the PCA file at `path`."""
    return apply_pca(features, read_pca(path, n_components), path)


def apply_pca(features: Features, pca: Pca, path: PathLike) -> Features:
    """Return a view of `features`, reduced by `pca`. `path` is its file, for error messages."""
    if features.basis:
        raise InputError(f"{features.path}: is already reduced by a PCA; leave out --pca")
    if features.width != len(pca.U):
        raise InputError(
            f"{path}: expects features of dimension {len(pca.U)}, but those of {features.path} "
            f"have {features.width}; give the encoder's unreduced features, or leave out --pca"
        )
    if features.weights and pca.metadata.get("weights", features.weights) != features.weights:
        raise InputError(
            f"{path}: was fitted with other weights than {features.path}; extract the features "
            "with the same encoder weights"
        )
    return features.with_projection(
        pca.project, pca.U.shape[1], basis=pca.basis, published_basis=not pca.metadata
    )


def fit_pca(
    path: PathLike,
    blocks: Iterable[np.ndarray],
    n_rows: int,
    n_components: int,
    metadata: dict[str, Any],
    videos: Iterable[str],
) -> None:
    """Fit a PCA to `blocks`, which have `n_rows` in total, and write it in DAPs' layout.

    The file at `path` also stores `metadata` and the names of the `videos`.
    """
    from sklearn.decomposition import IncrementalPCA

    model, batch_rows = IncrementalPCA(n_components), max(_BATCH_ROWS, n_components)
    pending, remaining_rows = [], n_rows
    for block in blocks:
        pending.append(block)
        remaining_rows -= len(block)
        # A short final batch is merged into the previous one.
        if not remaining_rows or min(remaining_rows, sum(map(len, pending))) >= batch_rows:
            with np.errstate(invalid="ignore", divide="ignore"):  # A static video has no variance.
                model.partial_fit(np.concatenate(pending, dtype=np.float64))
            pending = []
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w+b") as raw_file,
        h5py.File(raw_file, "w") as file,
    ):
        pca = Pca(
            as_finite_float32(model.components_.T, "U"), as_finite_float32(model.mean_, "x_mean")
        )
        file.update(U=pca.U, S=model.explained_variance_, x_mean=pca.x_mean)
        file["videos"] = np.array([name.encode(errors="surrogateescape") for name in videos])
        file.attrs.update({VERSION_KEY: FORMAT_VERSION, "basis": pca.basis, **metadata})


def read_pca(path: PathLike, n_components: int | None = None) -> Pca:
    """Read a PCA file.

    A DAPs or ActivityNet file is truncated to `n_components` (default 500). A file from `fit_pca`
    is read in full, and must have been fitted for `n_components` if that is given.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file; check the path of the PCA")
    hint = "give an HDF5 file with U and x_mean, at the top level or under data/"
    with (
        translate_errors(path, hint, "cannot be read as a PCA"),
        h5py.File(path, "r", locking="best-effort") as file,
    ):
        metadata = dict(file.attrs) if VERSION_KEY in file.attrs else {}
        if metadata.get(VERSION_KEY, 0) > FORMAT_VERSION:
            raise InputError(f"{path}: is a PCA file of a later release; upgrade lasagne-daps")
        group = _get_member(file, "data") if "data" in list(file) else file
        U, x_mean = _read_array(group, "U"), _read_array(group, "x_mean").ravel()
        if U.ndim != 2 or len(U) != len(x_mean):
            raise ValueError(f"U has shape {U.shape} and x_mean has {len(x_mean)} values")
        if metadata and n_components not in (None, U.shape[1], metadata.get("requested_width")):
            raise InputError(
                f"{path}: gives {U.shape[1]} components, not {n_components}; use another PCA"
            )
        n_components = U.shape[1] if metadata else n_components or DEFAULT_N_COMPONENTS
        if U.shape[1] < n_components:
            raise InputError(
                f"{path}: has {U.shape[1]} components, not {n_components}; request fewer"
            )
        names = _read_array(file, "videos").tolist() if metadata else []
        pca = Pca(
            as_finite_float32(U[:, :n_components], "U"),
            as_finite_float32(x_mean, "x_mean"),
            metadata,
            tuple(name.decode(errors="surrogateescape") for name in names),
        )
        if metadata and metadata["basis"] != pca.basis:
            raise InputError(f"{path}: was altered after it was fitted; restore it")
        return pca


def _get_member(group: h5py.Group, name: str) -> Any:
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is missing, or is a link")
    return group[name]


def _read_array(group: h5py.Group, name: str) -> np.ndarray:
    dataset = _get_member(group, name)
    if dataset.is_virtual or dataset.external:
        raise ValueError(f"{name} is stored in other files")
    if dataset.nbytes > 8 * MAX_VALUES:
        raise ValueError(f"{name} has {dataset.nbytes} bytes, over the limit of {8 * MAX_VALUES}")
    return dataset[()]
