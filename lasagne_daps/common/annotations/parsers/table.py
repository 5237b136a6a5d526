"""The intermediate table that every parser produces: one row per segment, columns by role."""

import unicodedata
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from lasagne_daps.common.annotations.parsers.column_names import TEXT_ROLES, ColumnSpec
from lasagne_daps.common.annotations.parsers.values import (
    CellError,
    contains_text,
    parse_numbers,
    parse_texts,
)
from lasagne_daps.common.errors import InputError

BLOCK_ROWS = 100_000
"""The number of rows converted to arrays at a time. An unconverted cell takes about 60 bytes."""


@dataclass
class Table:
    """The parsed columns of one file.

    ``table[role]`` returns the values for a role such as "video" or "start_seconds", and
    ``role in table`` tests whether any column has that role.

    Parameters
    ----------
    path : str
        The file, for error messages.
    row_count : int
        The number of rows.
    locate_row : callable
        Maps a row index to its file and line or entry, for error messages.
    columns : dict of ColumnSpec to ndarray of shape (row_count,)
        The recognized columns: floats with NaN for blanks, or strings with None for missing values.
    column_names : list of str
        All column names as written, including unrecognized ones.
    unrecognized : dict of str to bool
        The non-blank columns without a role, and whether each has words rather than numbers.
    parse_errors : dict of ColumnSpec to InputError
        The error of each column that failed to parse. It is raised only if the column is read.
    has_segment_pairs : bool
        True if times are given as [start, end] pairs, which are in seconds by convention.
    has_clock_times : bool
        True if the start cells are written like 1:05 or 65s, and so are in seconds.
    named_by_file : bool
        True if the video's name was taken from the file name.
    metadata : mapping
        The top-level members of a JSON file other than its videos.
    title : str
        The text above the header.
    file_format, unit_description : str
        The format, and the time unit with its source. `file_format` is empty for data in memory.
    left_out, changed : Counter
        The number of rows, sheets or labels that were left out or altered, by description.
    notes : list of str
        Other facts about how the file was read.
    """

    path: str
    row_count: int
    locate_row: Callable[[int], str]
    columns: dict[ColumnSpec, np.ndarray] = field(default_factory=dict)
    column_names: list[str] = field(default_factory=list)
    unrecognized: dict[str, bool] = field(default_factory=dict)
    parse_errors: dict[ColumnSpec, InputError] = field(default_factory=dict)
    has_segment_pairs: bool = False
    has_clock_times: bool = False
    named_by_file: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    file_format: str = ""
    unit_description: str = ""
    left_out: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_cells(
        cls,
        path: object,
        cells_by_column: Mapping[ColumnSpec, Sequence],
        locate_row: Callable[[int], str],
        separator: str = "",
    ) -> "Table":
        """Parse raw cells into a table. `separator` is that of a text table, or "" for JSON."""
        row_count = max(map(len, cells_by_column.values()), default=0)
        names = [column.text for column in cells_by_column]
        table = cls(str(path), row_count, locate_row, column_names=names)
        for column, cells in cells_by_column.items():
            try:
                if column.role in TEXT_ROLES:
                    table.columns[column] = parse_texts(cells, bool(separator))
                elif column.role:
                    values, unit = parse_numbers(cells, separator, column.role.partition("_")[2])
                    table.has_clock_times |= bool(unit) and column.base_role in ("start", "time")
                    if unit and column.role in ("start", "end", "length", "time"):
                        column = column._replace(role=f"{column.role}_{unit}")
                    table.columns[column] = values
                else:
                    table.add_unrecognized_column(column.text, cells)
            except CellError as error:
                message = f"{column.text} {cells[error.row]!r:.40} {error}"
                table.columns[column] = np.full(row_count, np.nan)
                table.parse_errors[column] = table.make_row_error(error.row, message)
        return table

    @classmethod
    def concatenate(cls, path: object, tables: Iterable["Table"]) -> "Table":
        """Concatenate the rows of `tables`. Their columns are removed from them, to save memory."""
        blocks = list(tables)
        offsets = [0, *accumulate(block.row_count for block in blocks)]

        def locate_row(row: int) -> str:
            index = bisect(offsets, row) - 1
            return blocks[index].locate_row(row - offsets[index])

        table = cls(
            str(path),
            offsets[-1],
            locate_row,
            column_names=list(dict.fromkeys(name for b in blocks for name in b.column_names)),
            # In reverse, so that each column keeps its first error.
            parse_errors={c: error for b in blocks[::-1] for c, error in b.parse_errors.items()},
            has_segment_pairs=any(block.has_segment_pairs for block in blocks),
            has_clock_times=any(block.has_clock_times for block in blocks),
            named_by_file=any(block.named_by_file for block in blocks),
            file_format=", ".join(dict.fromkeys(b.file_format for b in blocks if b.file_format)),
            title=blocks[0].title if len(blocks) == 1 else "",
            notes=list(dict.fromkeys(note for block in blocks for note in block.notes)),
        )
        for block in blocks:
            table.left_out.update(block.left_out)
            table.changed.update(block.changed)
            table.unrecognized |= {
                n: v or table.unrecognized.get(n, False) for n, v in block.unrecognized.items()
            }
        for column in dict.fromkeys(column for block in blocks for column in block.columns):
            blank = None if column.role in TEXT_ROLES else np.nan
            table.columns[column] = np.concatenate(
                [
                    block.columns.pop(column)
                    if column in block.columns
                    else np.full(block.row_count, blank)
                    for block in blocks
                ]
            )
        return table

    def add_constant_column(self, role: str, value: str) -> "Table":
        """Add a column with `value` in every row, and return the table."""
        self.drop_columns(self.find_columns(role))
        self.columns[ColumnSpec("", role)] = np.full(self.row_count, value, object)
        return self

    def add_unrecognized_column(self, name: str, cells: Iterable) -> None:
        """Record a column that is not read, unless it is blank."""
        if (has_text := contains_text(cells)) is not None:
            self.unrecognized[name] = has_text

    def drop_columns(self, columns: Iterable[ColumnSpec]) -> None:
        """Remove `columns`, which the interpretation then lists as ignored."""
        for column in list(columns):
            del self.columns[column]

    def select_rows(self, rows: np.ndarray) -> None:
        """Replace the rows by those with the indices `rows`."""
        locate_row = self.locate_row
        self.row_count, self.locate_row = len(rows), lambda row: locate_row(rows[row])
        self.columns = {column: values[rows] for column, values in self.columns.items()}
        vars(self).pop("videos", None)  # Invalidate the cached property.

    def make_row_error(self, row: int, message: str) -> InputError:
        """Return an error with `message`, prefixed by the location of `row`."""
        return InputError(f"{self.locate_row(int(row))}: {message}")

    def make_missing_column_error(self, description: str, example: str) -> InputError:
        """Return an error with the message of `describe_missing_column`."""
        message = describe_missing_column(self.column_names, description, example)
        return InputError(f"{self.path}: {message}")

    def find_columns(self, role: str) -> list[ColumnSpec]:
        """Return the columns of `role`, highest priority first."""
        return sorted((c for c in self.columns if c.role == role), key=lambda column: column.rank)

    def __contains__(self, role: str) -> bool:
        return bool(self.find_columns(role))

    def get_values(self, column: ColumnSpec) -> np.ndarray:
        """Return the values of one column, or raise its parse error."""
        if column in self.parse_errors:
            raise self.parse_errors[column]
        return self.columns[column]

    def __getitem__(self, role: str) -> np.ndarray:
        """Return the values of the first column of `role`, or blanks."""
        if columns := self.find_columns(role):
            return self.get_values(columns[0])
        return np.broadcast_to(np.array(None if role in TEXT_ROLES else np.nan), self.row_count)

    @cached_property
    def videos(self) -> tuple[list[str], np.ndarray]:
        """The video names in file order, and each row's index into that list."""
        if "video" not in self and self.row_count:
            raise self.make_missing_column_error("the video's name", "video=...")
        # A video's rows are usually consecutive, so only the first of each run is looked up.
        column, is_first = self["video"], np.ones(self.row_count, bool)
        is_first[1:] = column[1:] != column[:-1]
        first_rows = np.flatnonzero(is_first)
        cells = column[first_rows].tolist()
        indices = {name: index for index, name in enumerate(dict.fromkeys(cells))}
        if None in indices:
            row = first_rows[cells.index(None)]
            raise self.make_row_error(row, "has no video name; give one in every row")
        # macOS decomposes the accents in file names, so one name can have two encodings.
        names: dict[str, tuple[int, str]] = {}
        for name in indices:
            key = unicodedata.normalize("NFC", name)
            indices[name] = names.setdefault(key, (len(names), name))[0]
        self.changed["video names merged with another Unicode form"] = len(indices) - len(names)
        run_indices = np.fromiter(map(indices.__getitem__, cells), np.int32, len(cells))
        run_lengths = np.diff(first_rows, append=self.row_count)
        return [name for _, name in names.values()], run_indices.repeat(run_lengths)

    def group_rows_by_video(self, mask: np.ndarray) -> list[np.ndarray]:
        """Return each video's row indices where `mask` is True, in file order."""
        names, video_index = self.videos
        rows = np.argsort(video_index, kind="stable")
        rows = rows[mask[rows]]
        ends = np.bincount(video_index[mask], minlength=len(names)).cumsum().tolist()
        return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def describe_missing_column(column_names: Iterable[str], description: str, example: str) -> str:
    """Return a message that lists `column_names` and says that `description` is missing.

    `example` is a value of `--columns` to suggest, or "" for none.
    """
    names = [f"{name:.40}" for name in column_names if name]
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    hint = f', or name it with --columns "{example}"' if example else ""
    return f"has the columns {listed or '(none)'}, and is missing {description}; add it{hint}"
