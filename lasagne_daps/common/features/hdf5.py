"""The feature store for HDF5 files."""

import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features.store import ArrayInfo

FORMAT_VERSION = 1
VERSION_KEY = "daps_features_version"
DATASET_NAME = "c3d_features"
MAX_VALUES_PER_BYTE = 10_000  # gzip reaches about 500 on constant float16 data.
# Small compressed videos are cached after decompression, because every batch reads them again.
_MAX_CACHED_VIDEO_BYTES = 8 << 20
_MAX_CACHE_BYTES = 128 << 20
_HARD_LINK = h5py.h5l.TYPE_HARD


def encode_key(name: str) -> str:
    """Return a video name as an HDF5 key, percent-encoding what a key cannot contain."""
    if name == ".":
        return "%2E"
    return re.sub("[%/\0\udc80-\udcff]", lambda m: quote(m[0], "", errors="surrogateescape"), name)


def _read_positive_attribute(file: Any, node: bytes, key: bytes) -> float | None:
    """Return a scalar attribute, or None if it is missing, not positive or not finite."""
    if not h5py.h5a.exists(file, key, obj_name=node):
        return None
    attribute = h5py.h5a.open(file, key, obj_name=node)
    value = np.zeros(attribute.shape)
    attribute.read(value, h5py.h5t.NATIVE_DOUBLE)
    return value.item() if 0 < value.item() < np.inf else None


class Hdf5Store:
    """A `Store` for an HDF5 file with `<video>/c3d_features`, or with one dataset per video."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = h5py.File(path, "r", driver="sec2", locking="best-effort")
        # By default, HDF5's metadata cache grows by 10 kB for each video that is opened.
        cache_config = self.file.id.get_mdc_config()
        cache_config.max_size = cache_config.initial_size = 2 << 20
        self.file.id.set_mdc_config(cache_config)
        self._cache: dict[str, np.ndarray] = {}
        self._cache_bytes = 0
        version = int(self.file.attrs.get(VERSION_KEY, 0))
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: has feature format {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade lasagne-daps"
            )
        self.metadata = dict(self.file.attrs) if version else {}
        self._link_types: dict[bytes, int] = {}
        self._links, self._has_standard_layout = self.file.id.links, True
        self._links.iterate(lambda key, link: self._link_types.update({key: link.type}), info=True)
        self._keys = {self._decode_key(key): key for key in self._link_types}
        self.names = sorted(self._keys)

    def _decode_key(self, key: bytes) -> str:
        name = key.decode(errors="surrogateescape")
        return unquote(name, errors="surrogateescape") if self.metadata else name

    def _make_error(self, name: str, problem: str) -> InputError:
        return InputError(
            f"{self.path}, video {name!r}: {problem}; store its features in this file, as "
            f"<video>/{DATASET_NAME}"
        )

    def _require_hard_link(self, path: bytes, name: str) -> None:
        # A soft link can point to an external link, so follow only hard links.
        link_type = self._link_types.get(path)
        if (self._links.get_info(path).type if link_type is None else link_type) != _HARD_LINK:
            raise self._make_error(name, "is a link, which is not followed")

    def _open_dataset(self, name: str) -> Any:
        """Return a video's dataset as a low-level h5py object, which opens much faster."""
        self._require_hard_link(path := self._keys[name], name)
        if self._has_standard_layout:  # Not opening the group halves the time.
            try:
                self._require_hard_link(standard_path := path + b"/" + DATASET_NAME.encode(), name)
                return h5py.h5d.open(self.file.id, standard_path)
            except (KeyError, OSError, RuntimeError, ValueError):
                self._has_standard_layout = False
        node = dataset = h5py.h5o.open(self.file.id, path)
        if isinstance(node, h5py.h5g.GroupID):
            key = DATASET_NAME.encode()
            if not node.links.exists(key):
                if len(node) != 1:
                    raise self._make_error(name, f"has {len(node)} members and no {DATASET_NAME}")
                [key] = node
            self._require_hard_link(path + b"/" + key, name)
            dataset = h5py.h5o.open(node, key)
        if not isinstance(dataset, h5py.h5d.DatasetID):
            raise self._make_error(name, "is not an array")
        return dataset

    def describe_array(self, name: str) -> ArrayInfo:
        """Return the layout of a video's dataset, and reject one that is stored in other files."""
        dataset = self._open_dataset(name)
        # Only contiguous data in this file have an offset. Native float32 needs no further checks.
        shape, dtype, offset = dataset.shape or (), np.dtype("f4"), dataset.get_offset()
        if offset is None or not dataset.get_type().equal(h5py.h5t.NATIVE_FLOAT):
            properties, dtype = dataset.get_create_plist(), dataset.dtype
            if properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count():
                raise self._make_error(name, "stores its data in other files, which are not read")
            is_numpy_float = dtype.kind == "f" and dataset.get_type() == h5py.h5t.py_create(dtype)
            offset = offset if is_numpy_float else None
        if math.prod(shape) > MAX_VALUES_PER_BYTE * dataset.get_storage_size():
            raise self._make_error(name, f"has the shape {shape}, but its data were never written")
        if not self.metadata:
            return ArrayInfo(shape, dtype, offset)
        fps = _read_positive_attribute(self.file.id, self._keys[name], b"fps")
        n_frames = _read_positive_attribute(self.file.id, self._keys[name], b"n_frames")
        return ArrayInfo(
            shape, dtype, offset, fps=fps, n_frames=int(n_frames) if n_frames else None
        )

    def read_rows(self, name: str, info: ArrayInfo, rows: np.ndarray) -> np.ndarray:
        """Read the sorted `rows` of a video, bypassing the HDF5 library if they are contiguous."""
        if info.offset is not None:
            return info.read_rows(self.file.id.get_vfd_handle(), rows)
        if name not in self._cache:
            dataset = h5py.Dataset(self._open_dataset(name), readonly=True)
            if dataset.nbytes > min(_MAX_CACHED_VIDEO_BYTES, _MAX_CACHE_BYTES - self._cache_bytes):
                return dataset[rows[0] : rows[-1] + 1][rows - rows[0]]
            self._cache[name] = dataset[:]
            self._cache_bytes += dataset.nbytes
        return self._cache[name][rows]

    def close(self) -> None:
        """Close the file."""
        self.file.close()
