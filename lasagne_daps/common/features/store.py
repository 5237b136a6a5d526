"""The interface that each feature file format implements, and an in-memory implementation."""

import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np


@dataclass(frozen=True)
class ArrayInfo:
    """The layout and metadata of one video's array.

    `offset` is the array's byte offset in its file, or None unless it is stored contiguously and
    uncompressed.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int | None
    order: Literal["C", "F"] = "C"
    fps: float | None = None
    n_frames: int | None = None

    def read_rows(self, file_descriptor: int, rows: np.ndarray) -> np.ndarray:
        """Read the sorted `rows`: with one `pread` if they are dense, otherwise with `mmap`."""
        offset, row_bytes = self.offset or 0, self.dtype.itemsize * self.shape[1]
        if offset + row_bytes * self.shape[0] > os.fstat(file_descriptor).st_size:
            raise OSError("truncated file")
        first_row, row_count = int(rows[0]), int(rows[-1] - rows[0]) + 1
        if self.order == "C" and row_count <= 2 * len(rows):
            data = os.pread(file_descriptor, row_count * row_bytes, offset + first_row * row_bytes)
            block = np.frombuffer(data, self.dtype).reshape(row_count, -1)
            is_consecutive = row_count == len(rows) and (rows[1:] > rows[:-1]).all()
            return block if is_consecutive else block[rows - first_row]
        with mmap.mmap(file_descriptor, 0, access=mmap.ACCESS_READ) as buffer:
            return np.ndarray(self.shape, self.dtype, buffer, offset, order=self.order)[rows]


class Store(Protocol):
    """Low-level access to the feature arrays of one file format.

    A store may raise any exception: `Features` validates its results and converts its errors.

    Attributes
    ----------
    names : list of str
        The video names, sorted.
    metadata : dict
        The "stride" and the `Provenance` fields, as far as the format stores them.
    """

    names: list[str]
    metadata: dict[str, Any]

    def describe_array(self, name: str) -> ArrayInfo:
        """Return the layout of a video's array, without reading its values."""

    def read_rows(self, name: str, info: ArrayInfo, rows: np.ndarray) -> np.ndarray:
        """Read the sorted `rows` of a video. `info` is the result of `describe_array`."""

    def close(self) -> None:
        """Close any open file."""


class ArrayStore:
    """A `Store` for arrays in memory."""

    def __init__(self, arrays: Mapping[str, Any], fps: float | None) -> None:
        self.arrays = {name: np.asarray(array) for name, array in arrays.items()}
        self.names, self.fps = sorted(arrays), fps
        self.metadata: dict[str, Any] = {}

    def describe_array(self, name: str) -> ArrayInfo:
        """Return the shape and dtype of a video's array."""
        return ArrayInfo(self.arrays[name].shape, self.arrays[name].dtype, None, fps=self.fps)

    def read_rows(self, name: str, info: ArrayInfo, rows: np.ndarray) -> np.ndarray:
        """Return a copy of the `rows` of a video."""
        return self.arrays[name][rows]

    def close(self) -> None:
        """Do nothing: there is no file."""
