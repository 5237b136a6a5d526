"""Write features and their metadata in DAPs' HDF5 layout."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import SpooledTemporaryFile

import h5py
import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features.hdf5 import DATASET_NAME, FORMAT_VERSION, VERSION_KEY, encode_key
from lasagne_daps.common.features.provenance import Provenance
from lasagne_daps.common.files import PathLike, write_atomically

_BUFFER_BYTES = 16 << 20


class FeatureWriter:
    """The object that `write_features` yields.

    Parameters
    ----------
    file : h5py.File
        The open temporary file.
    path : path-like
        The final path, for error messages.
    spool_directory : Path
        Where to buffer a video that exceeds 16 MiB.
    """

    def __init__(self, file: h5py.File, path: PathLike, spool_directory: Path) -> None:
        self._file, self._path, self._spool_directory = file, path, spool_directory
        self._feature_dim = 0

    def add(
        self,
        name: str,
        blocks: Iterable[np.ndarray],
        *,
        fps: float | None = None,
        n_frames: int | None = None,
    ) -> None:
        """Add one video. If iterating over `blocks` raises, the video is not added.

        Parameters
        ----------
        name : str
            The video's name. It must be non-empty and unique.
        blocks : iterable of ndarray of shape (n, width)
            Consecutive blocks of its feature vectors, which are stored as float32. All videos must
            have the same width.
        fps : float, optional
            The video's frame rate.
        n_frames : int, optional
            The video's length in frames.
        """
        key = encode_key(name)
        if not key or key in self._file:
            raise InputError(
                f"{self._path}: the name {name!r} is empty or already used; rename the video"
            )
        # An unchunked dataset is the fastest to read, but needs its length in advance, so spool.
        with SpooledTemporaryFile(_BUFFER_BYTES, dir=str(self._spool_directory)) as spool:
            n_rows = 0
            for block in blocks:
                if block.ndim != 2 or self._feature_dim not in (0, block.shape[1]):
                    raise ValueError(
                        f"each block must have shape (n, {self._feature_dim or 'width'}), "
                        f"not {block.shape}"
                    )
                self._feature_dim = block.shape[1]
                n_rows += len(block)
                spool.write(np.asarray(block, np.float32).tobytes())
            group = self._file.create_group(key)
            dataset = group.create_dataset(DATASET_NAME, (n_rows, self._feature_dim), np.float32)
            spool.seek(0)
            row_bytes = max(4 * self._feature_dim, 1)
            block_rows = max(_BUFFER_BYTES // row_bytes, 1)
            for start in range(0, n_rows, block_rows):
                values = np.frombuffer(spool.read(block_rows * row_bytes), np.float32)
                dataset[start : start + block_rows] = values.reshape(-1, self._feature_dim)
        _set_attributes(group, {"fps": fps, "n_frames": n_frames})


def _set_attributes(group: h5py.Group, attributes: Mapping[str, object]) -> None:
    group.attrs.update({key: value for key, value in attributes.items() if value is not None})


@contextmanager
def write_features(
    path: PathLike,
    *,
    stride: int,
    pca: Mapping[str, np.ndarray] | None = None,
    encoder: str | None = None,
    weights: str | None = None,
    span: int = Provenance.span,
    rate: float | None = None,
    basis: str | None = None,
    published_basis: bool = False,
    synthetic: bool = False,
) -> Iterator[FeatureWriter]:
    """Write an HDF5 feature file. `path` is replaced only if the `with` block succeeds.

    Parameters
    ----------
    path : path-like
        The file to write.
    stride : int
        The number of frames between consecutive feature vectors.
    pca : mapping of str to ndarray, optional
        The `U` and `x_mean` of the PCA that was already applied to the features.
    encoder : str, optional
        The name of the visual encoder.
    weights : str, optional
        The checksum of the encoder's weights.
    span : int
        The number of frames that one feature vector is computed from; 16 for C3D.
    rate : float, optional
        The frame rate that all videos had, or were resampled to, during extraction.
    basis : str, optional
        The checksum of the PCA.
    published_basis : bool
        True if the PCA came from a third-party file.
    synthetic : bool
        True if the features are synthetic. Results computed from them are then marked as such.

    Yields
    ------
    FeatureWriter
        Call its `add` once for each video.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from lasagne_daps import open_features
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "features.hdf5")
    ...     with write_features(path, stride=16) as writer:
    ...         writer.add("clip", [np.zeros((10, 500))], fps=30)
    ...     with open_features(path) as features:
    ...         print(features.names, features.stride, features.fps("clip"))
    ['clip'] 16 30.0
    """
    provenance = Provenance(encoder, weights, span, rate, basis, published_basis, synthetic)
    # Writing through a Python file object turns a full disk into an ordinary OSError.
    # track_order removes HDF5's limit of 64 kB per attribute.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w+b") as raw_file,
        h5py.File(raw_file, "w", track_order=bool(pca)) as file,
    ):
        file.attrs[VERSION_KEY] = FORMAT_VERSION
        _set_attributes(file, {"stride": stride, **asdict(provenance)})
        _set_attributes(file, {f"pca_{name}": array for name, array in (pca or {}).items()})
        yield FeatureWriter(file, path, temporary_path.parent)
