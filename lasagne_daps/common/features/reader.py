"""Read per-video feature vectors on demand, from any supported file layout."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.errors import (
    InputError,
    logger,
    require_positive,
    require_type,
    translate_errors,
)
from lasagne_daps.common.features import statistics
from lasagne_daps.common.features.hdf5 import Hdf5Store
from lasagne_daps.common.features.npy import NpyStore
from lasagne_daps.common.features.provenance import Provenance
from lasagne_daps.common.features.store import ArrayInfo, ArrayStore, Store
from lasagne_daps.common.files import PathLike

# The store for each file suffix; "/" means a directory. Any other suffix is opened as HDF5.
FORMATS: dict[str, Callable[[Path], Store]] = {"/": NpyStore, ".npy": NpyStore}
_VIDEO_HINT = "For video files, use `make detector`, `make captioner` or `daps extract`"
_TRANSPOSE_HINT = "the arrays look like (width, n_rows), so store their transposes"
MAX_VALUES = 1 << 34
MAX_FEATURE_DIM = 65_536
# One read spans at most this many stored values, however sparse the requested rows are.
_MAX_VALUES_PER_READ = 1 << 22


class Features:
    """An open feature file or directory. Create one with `open_features` or `make_array_features`.

    It is a context manager that closes the file. It can be pickled; the copy reopens the file on
    first use.

    Parameters
    ----------
    path : path-like
        The location to name in error messages.
    open_store : callable
        A picklable function that returns the `Store` to read from.
    stride, trained_stride : int or None
        As for `open_features`.

    Attributes
    ----------
    names : list of str
        The video names, sorted.
    width : int
        The feature dimension.
    stride : int
        The number of frames between consecutive feature vectors.
    provenance : Provenance
        How the features were computed, as far as the file records it.
    pca : dict of str to ndarray
        The `U` and `x_mean` of the PCA that was applied, or empty if the file does not store it.
    same_encoder : bool
        As for `open_features`.
    time_base : dict or None
        The fields of the model's `TimeBase`, once input validation has converted the features.
    """

    def __init__(
        self,
        path: PathLike,
        open_store: Callable[[], Store],
        stride: int | None,
        trained_stride: int | None = None,
    ) -> None:
        self.path, self._open_store = Path(path), open_store
        self._cached_store: Store | None = None
        self._project: Callable[[np.ndarray], np.ndarray] | None = None
        self._array_infos: dict[str, ArrayInfo] = {}
        self.same_encoder = False
        self.frame_scales: dict[str, float] = {}
        self.time_base: dict[str, Any] | None = None
        with self._translate_errors():
            metadata = self._store.metadata
            self.names: list[str] = self._store.names
            self._name_set = frozenset(self.names)
            self.provenance = Provenance.from_metadata(metadata)
            self.pca = {
                key.removeprefix("pca_"): value
                for key, value in metadata.items()
                if key.startswith("pca_")
            }
            if not self.names:
                raise InputError(
                    f"{path}: contains no features; give an HDF5 file or a directory of .npy "
                    f"files. {_VIDEO_HINT}"
                )
            self.width = self._stored_dim = self._read_feature_dim()
            if trained_stride and stride is None and "stride" not in metadata:
                stride = trained_stride
                logger.warning(
                    "Assuming the training features' stride of %d; --feature-stride changes that",
                    stride,
                )
            self.stride = self._resolve_stride(stride, metadata.get("stride"))

    @property
    def basis(self) -> str | None:
        """The checksum of the PCA that was applied, or None if unknown."""
        return self.provenance.basis

    @property
    def weights(self) -> str | None:
        """The checksum of the encoder's weights, or None if unknown."""
        return self.provenance.weights

    @property
    def span(self) -> int:
        """The number of frames that one feature vector is computed from."""
        return self.provenance.span

    @property
    def synthetic(self) -> bool:
        """Whether the features are synthetic, rather than extracted from videos."""
        return self.provenance.synthetic

    def n_rows(self, name: str) -> int:
        """Return the number of feature vectors of a video.

        Parameters
        ----------
        name : str
            One of `names`.

        Returns
        -------
        int
            The number of rows in the video's array.
        """
        return self._get_array_info(name).shape[0]

    def n_frames(self, name: str) -> int:
        """Return the length of a video in frames.

        Parameters
        ----------
        name : str
            One of `names`.

        Returns
        -------
        int
            The recorded length or, if there is none, the length implied by `n_rows` and `stride`.
        """
        info = self._get_array_info(name)
        return info.n_frames or count_frames(info.shape[0], self.stride, self.span)

    def has_recorded_length(self, name: str) -> bool:
        """Return whether the file records a video's `n_frames`.

        Parameters
        ----------
        name : str
            One of `names`.
        """
        return self._get_array_info(name).n_frames is not None

    def get_frame_scale(self, name: str) -> float:
        """Return a video's frames here per frame of the file: 1 unless this is a converted view.

        Parameters
        ----------
        name : str
            One of `names`.
        """
        return self.frame_scales.get(name, 1)

    def fps(self, name: str) -> float | None:
        """Return the frame rate of a video.

        Parameters
        ----------
        name : str
            One of `names`.

        Returns
        -------
        float or None
            Frames per second, or None if the file does not record it.
        """
        return self._get_array_info(name).fps

    def read(self, name: str, rows: np.ndarray | None = None, *, finite: bool = True) -> np.ndarray:
        """Read the feature vectors of a video.

        Parameters
        ----------
        name : str
            One of `names`.
        rows : ndarray of int, shape (n,), optional
            The row indices to read, sorted; repeats are allowed. All rows by default.
        finite : bool
            Raise an InputError if a requested row contains NaN or infinity.

        Returns
        -------
        ndarray of float32, shape (n, width)
            The feature vectors.
        """
        rows = np.arange(self.n_rows(name)) if rows is None else np.asarray(rows, np.int64)
        values = np.empty((len(rows), self.width), np.float32)
        self.read_into(values, name, rows, finite=finite)
        return values

    def read_into(
        self, values: np.ndarray, name: str, rows: np.ndarray, *, finite: bool = True
    ) -> None:
        """Read feature vectors into an existing array.

        Parameters
        ----------
        values : ndarray of float32, shape (n, width)
            The array to fill.
        name, rows, finite
            As for `read`.
        """
        info = self._get_array_info(name)
        row_count = info.shape[0]
        if len(rows) and (rows[0] < 0 or rows[-1] >= row_count or (rows[1:] < rows[:-1]).any()):
            raise IndexError(f"rows of {name!r} must be sorted and in range({row_count})")
        start = 0
        while start < len(rows):
            stop = int(rows.searchsorted(rows[start] + _MAX_VALUES_PER_READ // self._stored_dim))
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    block = self._store.read_rows(name, info, rows[start:stop])
                    values[start:stop] = self._project(block) if self._project else block
            except Exception:
                with self._translate_errors(name):  # Entering it costs as much as a short read.
                    raise
            if finite and not np.isfinite(values[start:stop]).all():
                row = rows[start + np.isfinite(values[start:stop]).all(axis=1).argmin()]
                raise InputError(
                    f"{self.path}, video {name!r}, row {row}: contains NaN or infinity; "
                    "check the stride, or extract this video again"
                )
            start = stop

    def with_projection(
        self,
        project: Callable[[np.ndarray], np.ndarray],
        width: int,
        *,
        basis: str,
        published_basis: bool,
    ) -> "Features":
        """Return a view that projects the feature vectors as they are read.

        Parameters
        ----------
        project : callable
            A picklable function from (n, stored dimension) to (n, width).
        width : int
            The dimension after the projection.
        basis, published_basis
            The view's values of these `Provenance` fields.

        Returns
        -------
        Features
            The view. This object is unchanged.
        """
        view = copy.copy(self)
        view._project, view.width = project, width
        view.provenance = replace(self.provenance, basis=basis, published_basis=published_basis)
        return view

    def with_stride(self, stride: int) -> "Features":
        """Return a view of the same feature vectors with another stride, without resampling.

        Parameters
        ----------
        stride : int
            The number of frames to assume between consecutive feature vectors.

        Returns
        -------
        Features
            The view. This object is unchanged.
        """
        view = copy.copy(self)
        view.stride = stride
        return view

    def compute_metadata(self) -> dict[str, Any]:
        """Describe these features for the checkpoint of a model that is trained on them.

        Returns
        -------
        dict
            The "width", the fields of `provenance`, a sample's "statistics", and the "time_base".
        """
        summary = statistics.summarize_sample(statistics.sample_rows(self))
        metadata = {"width": self.width, **asdict(self.provenance), "statistics": summary}
        return metadata | {"time_base": self.time_base}

    def validate_for_model(
        self, metadata: Mapping[str, Any], videos: list[str] | None = None
    ) -> None:
        """Check that these features are of the type that a model was trained on.

        Parameters
        ----------
        metadata : mapping
            The checkpoint's metadata, which includes the training features' `compute_metadata`.
        videos : list of str, optional
            The videos to sample for the comparison of statistics. All by default.

        Raises
        ------
        InputError
            If the dimension, encoder weights or PCA differ or, where those are not recorded, if
            the distribution of the feature vectors clearly differs.
        """
        actual, expected = self.provenance, Provenance.from_metadata(metadata)
        summary = metadata.get("statistics")
        problem, hint = None, "use the kind of features that it was trained on"
        if metadata["width"] != self.width:
            problem = (
                f"the features have dimension {self.width}, but the model expects "
                f"{metadata['width']}"
            )
            if self.n_rows((videos or self.names)[0]) == metadata["width"]:
                hint = _TRANSPOSE_HINT
        elif actual.weights and expected.weights and actual.weights != expected.weights:
            problem = f"come from {actual.encoder or 'C3D'} with other weights than the model's"
            hint = f"extract them with its {expected.encoder or 'C3D'} weights"
        elif actual.basis and expected.basis and actual.basis != expected.basis:
            problem = f"uses PCA basis {actual.basis} and the model was trained on {expected.basis}"
            hint = "extract the features with the model's PCA file"
        elif actual.basis and not (expected.basis or summary or actual.published_basis):
            problem = f"uses PCA basis {actual.basis}, which is not known to be the model's"
            hint = "extract the features with --pca and the PCA file that came with the model"
        elif summary and not (
            self.same_encoder
            or (actual.weights and expected.weights and actual.basis == expected.basis)
        ):
            sample = statistics.sample_rows(self, videos)
            problem = statistics.describe_distribution_shift(sample, summary)
            hint += ", or confirm that these are with --same-encoder"
        if problem:
            raise InputError(f"{self.path}: {problem}; {hint}")

    def close(self) -> None:
        """Close the file. A later read reopens it."""
        if self._cached_store:
            self._cached_store.close()
        self._cached_store, self._array_infos = None, {}

    def __enter__(self) -> "Features":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cached_store": None, "_array_infos": {}}

    @property
    def _store(self) -> Store:
        if self._cached_store is None:
            self._cached_store = self._open_store()
        return self._cached_store

    def _translate_errors(self, name: str | None = None) -> AbstractContextManager[None]:
        location = self.path if name is None else f"{self.path}, video {name!r}"
        hint = "give a complete HDF5 file, or a directory of .npy files without pickles"
        if name is None and self.path.suffix.lower() not in (".h5", ".hdf5", ".npy"):
            hint += f". {_VIDEO_HINT}"
        return translate_errors(location, hint, "cannot be read as features")

    def _read_array_info(self, name: str) -> ArrayInfo:
        if name not in self._name_set:
            raise InputError(f"{self.path}: has no video {name!r}; extract its features")
        try:
            info = self._store.describe_array(name)
        except Exception:
            with self._translate_errors(name):
                raise
        shape = info.shape
        if shape != (0,) and not (
            info.dtype.kind == "f"
            and len(shape) == 2
            and shape[0] * shape[1] <= MAX_VALUES
            and (0 < shape[1] <= MAX_FEATURE_DIM or not shape[0])
        ):
            raise InputError(
                f"{self.path}, video {name!r}: is {info.dtype.name} of shape {shape}; store floats "
                f"of shape (n_rows, width), with width up to {MAX_FEATURE_DIM} and at most "
                f"{MAX_VALUES:,} values"
            )
        return info

    def _get_array_info(self, name: str) -> ArrayInfo:
        if name not in self._array_infos:
            info = self._read_array_info(name)
            if info.shape[0] and info.shape[1] != self._stored_dim:
                hint = "store (n_rows, width) arrays of one width"
                if info.shape[0] == self._read_array_info(self.names[0]).shape[0]:
                    hint = _TRANSPOSE_HINT
                raise InputError(
                    f"{self.path}, video {name!r}: has dimension {info.shape[1]}, but the first "
                    f"video has {self._stored_dim}; {hint}"
                )
            self._array_infos[name] = info
        return self._array_infos[name]

    def _read_feature_dim(self) -> int:
        """Return the dimension of the first non-empty video, or the largest if all are empty."""
        feature_dim = 0
        for name in self.names:
            shape = self._read_array_info(name).shape
            if shape[0]:
                return shape[1]
            feature_dim = max(feature_dim, shape[-1])
        return feature_dim

    def _resolve_stride(self, requested: int | None, recorded: int | None) -> int:
        option = "--feature-stride (FEATURE_STRIDE= with make)"
        stride = recorded if requested is None else requested
        if stride is None:
            raise InputError(
                f"{self.path}: does not record its stride, the number of frames between feature "
                f"vectors; give {option}"
            )
        if recorded is not None and stride != recorded:
            raise InputError(
                f"{self.path}: records a stride of {recorded}, not {requested}; leave out {option}"
            )
        if not isinstance(stride, Real | int) or not (stride >= 1 and float(stride).is_integer()):
            raise InputError(f"{self.path}: {option} must be a positive integer, not {stride}")
        return int(stride)


def count_frames(row_count: int, stride: int, span: int) -> int:
    """Return the length of the shortest video that gives `row_count` feature vectors."""
    if row_count and stride < span:
        # DAPs' extractor starts clips at range(0, n_frames - span, stride).
        return (row_count - 1) * stride + span + 1
    return row_count * stride


def open_features(
    path: PathLike,
    stride: int | None = None,
    trained_stride: int | None = None,
    same_encoder: bool = False,
) -> Features:
    """Open a feature file for reading. Each video is validated when it is first used.

    Parameters
    ----------
    path : path-like
        An HDF5 file with `<video>/c3d_features` or with one dataset per video, a directory of
        `<video>.npy` files, or one such file.
    stride : int, optional
        The number of frames between consecutive feature vectors. Required unless the file
        records it.
    trained_stride : int, optional
        The stride to assume, with a warning, if neither `stride` nor the file gives one.
    same_encoder : bool
        Confirm that the features come from the encoder of the model that will read them, so that
        their statistics are not compared with those of its training features.

    Returns
    -------
    Features
        The open file. Use it as a context manager, or call its `close`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     np.save(Path(directory, "clip.npy"), np.zeros((10, 500)))
    ...     with open_features(directory, stride=16) as features:
    ...         print(features.names, features.read("clip").shape, features.n_frames("clip"))
    ['clip'] (10, 500) 160
    """
    require_type("features", path, str | os.PathLike, "the path of a feature file or directory")
    features = Features(path, partial(_open_store, Path(path).absolute()), stride, trained_stride)
    features.same_encoder = same_encoder
    return features


def make_array_features(
    arrays: Mapping[str, Any], stride: int, fps: float | None = None
) -> Features:
    """Wrap in-memory arrays as `Features`, without copying them.

    Parameters
    ----------
    arrays : mapping of str to array-like of shape (n_rows, width)
        Each video's feature vectors.
    stride : int
        The number of frames between consecutive feature vectors.
    fps : float, optional
        The frame rate of all the videos.

    Returns
    -------
    Features
        An object with the same interface as an open feature file.

    Examples
    --------
    >>> make_array_features({"clip": np.zeros((10, 500))}, stride=16).width
    500
    """
    require_type("arrays", arrays, Mapping, "a dictionary of each video's feature array")
    require_positive("stride", stride, integer=True)
    require_positive("fps", fps)
    return Features("the given rows", partial(ArrayStore, arrays, fps), stride)


def _open_store(path: Path) -> Store:
    if not path.exists():
        raise InputError(f"{path}: does not exist; check the path of the features")
    return FORMATS.get("/" if path.is_dir() else path.suffix.lower(), Hdf5Store)(path)
