"""The feature store for .npy files."""

from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.features.store import ArrayInfo


class NpyStore:
    """A `Store` for a directory of `<video>.npy` files, or for one such file."""

    def __init__(self, path: Path) -> None:
        files = path.glob("[!.]*.[nN][pP][yY]") if path.is_dir() else [path]
        self.files = {file.stem: file for file in files}
        self.names = sorted(self.files)
        self.metadata: dict[str, Any] = {}

    def describe_array(self, name: str) -> ArrayInfo:
        """Return the layout in the file's header."""
        # Memory-mapping checks the header against the file size, and never unpickles.
        array = np.lib.format.open_memmap(self.files[name], mode="r")
        return ArrayInfo(
            array.shape, array.dtype, array.offset, "F" if np.isfortran(array) else "C"
        )

    def read_rows(self, name: str, info: ArrayInfo, rows: np.ndarray) -> np.ndarray:
        """Read the sorted `rows` of a video."""
        with self.files[name].open("rb") as file:
            return info.read_rows(file.fileno(), rows)

    def close(self) -> None:
        """Do nothing: no file stays open between reads."""
