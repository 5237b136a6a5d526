"""Arrays that remain on the GPU between `Function` calls, so that a batch uploads only indices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from tqdm import tqdm

from lasagne_daps.common.errors import logger

# The fraction of the GPU's free memory that a table may use. The networks need the rest.
MAX_MEMORY_FRACTION = 0.6


@dataclass(eq=False, slots=True)
class DeviceRows:
    """A lazy `array[index]`, where `array` is on the GPU. A `Function` accepts it as an array.

    Indexing does not access the GPU, so any thread may do it.
    """

    array: Any
    index: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.array if self.index is None else self.index)

    def __getitem__(self, index: np.ndarray) -> "DeviceRows":
        if index.ndim != 1 or index.dtype.kind != "i":
            raise TypeError(
                f"DeviceRows needs an integer vector as index, not {index.dtype} {index.shape}"
            )
        return DeviceRows(self.array, index if self.index is None else self.index[index])

    def __array__(self, dtype: Any = None) -> np.ndarray:
        from lasagne_daps.common.runtime.gpu import arrays

        return np.asarray(arrays.download(self.to_gpu_array()), dtype)

    def to_gpu_array(self) -> Any:
        """Gather the selected rows into one GPU array."""
        if self.index is None:
            return self.array
        from lasagne_daps.common.runtime.gpu.operations import gather_rows

        return gather_rows(self.array, self.index)


@dataclass(frozen=True)
class DeviceTable:
    """Named sequences, concatenated on the GPU. `ranges` gives each one's indices in `rows`."""

    rows: DeviceRows
    ranges: dict[str, range]

    def select_sequences(self, names: Sequence[str]) -> tuple[Any, np.ndarray]:
        """Return the concatenated rows of the sequences in `names`, and their lengths."""
        ranges = [self.ranges[name] for name in names]
        index = np.concatenate([np.arange(r.start, r.stop) for r in ranges])
        return self.rows[index], np.array(list(map(len, ranges)))


def upload_table(
    lengths: Mapping[str, int], row_size: int, read_sequence: Callable[[str], np.ndarray]
) -> DeviceTable | None:
    """Upload the (length, row_size) array that `read_sequence` returns for each name in `lengths`.

    If they do not fit in GPU memory, read none of them and return None.
    """
    from lasagne_daps.common.runtime.gpu import arrays

    offsets = [0, *accumulate(lengths.values())]
    if 4 * offsets[-1] * row_size > MAX_MEMORY_FRACTION * arrays.get_context().free_gmem:
        logger.info("The features do not fit in GPU memory, so each batch is uploaded separately")
        return None
    ranges = {name: range(*bounds) for name, bounds in zip(lengths, pairwise(offsets), strict=True)}
    table = arrays.allocate((offsets[-1], row_size))
    for name, r in tqdm(ranges.items(), "Uploading", leave=False, disable=None, delay=1):
        table[r.start : r.stop] = arrays.upload(np.asarray(read_sequence(name), np.float32))
    return DeviceTable(DeviceRows(table), ranges)
