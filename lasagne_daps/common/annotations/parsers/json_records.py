"""Parse JSON values and Python dictionaries: segments by video, or a list of records."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import accumulate, chain, groupby, islice, repeat
from operator import iadd
from typing import Any

import numpy as np

from lasagne_daps.common.annotations.parsers.column_names import (
    USER_RANK,
    ColumnSpec,
    normalize_name,
)
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import BLOCK_ROWS, Table, describe_missing_column
from lasagne_daps.common.errors import InputError

_WRAPPER_KEYS = ("database", "results", "videos", "annotations", "data", "records", "segments")
_LIST_TYPES = (list, tuple, np.ndarray)
_OBJECT_TYPES = (dict, Mapping)
_VIDEO_COLUMN = ColumnSpec("", "video")
_QUERY_COLUMN = ColumnSpec("", "qid")
_ROW_ROLES = ("start", "time", "sentence")
CellsByColumn = dict[ColumnSpec, list]
Entry = tuple[str | None, Mapping]
"""A video's name and its JSON object, or None and a record that contains the video's name."""


class ColumnarRecords(dict):
    """A list of JSON objects, stored as one list or array per key."""


def compact_records(value: Any) -> Any:
    """Convert a long list of objects to `ColumnarRecords`; return any other value unchanged."""
    if not isinstance(value, list) or len(value) < 16 or set(map(type, value)) != {dict}:
        return value
    records = _to_columnar(value)
    for key, cells in records.items():
        types = set(map(type, cells))
        if types == {str}:
            interned: dict[str, str] = {}
            records[key] = list(map(interned.setdefault, cells, cells))
        elif types <= {int, float}:
            records[key] = _to_number_array(cells, types)
        elif types == {list} and set(map(len, cells)) == {2}:
            flattened: list = reduce(iadd, cells, [])
            if (types := set(map(type, flattened))) <= {int, float}:
                records[key] = _to_number_array(flattened, types).reshape(-1, 2)
    return records or value


def _to_number_array(cells: list, types: set[type]) -> np.ndarray:
    """Return `np.array(cells)`, without its search for the dtype if `types` has only float."""
    return np.fromiter(cells, np.float64, len(cells)) if types == {float} else np.array(cells)


def _to_columnar(objects: list) -> ColumnarRecords:
    keys = objects[0] if objects else {}
    if len(set().union(*objects)) > len(keys):
        keys = dict.fromkeys(chain.from_iterable(objects))
    return ColumnarRecords({key: [record.get(key) for record in objects] for key in keys})


def parse_documents(
    documents: Iterable, path: object, options: ParseOptions, unit: str = ""
) -> Table:
    """Flatten parsed JSON `documents` into a table. `unit` is that of keys which specify none."""
    builder = _TableBuilder(path, options, unit)
    entries = chain.from_iterable(map(builder.iterate_entries, documents))
    for _, similar_entries in groupby(entries, _get_schema):
        while batch := list(islice(similar_entries, 256)):
            try:
                builder.add_batch(batch)
            except InputError:  # Retry one entry at a time, so that the error names the right one.
                for entry in batch:
                    builder.add_batch([entry])
    table = Table.concatenate(path, [*builder.blocks, builder.flush_block()])
    table.column_names = [
        c.text for c in builder.columns_by_key.values() if c.base_role != "segments"
    ]
    table.has_segment_pairs, table.metadata = builder.has_segment_pairs, builder.metadata
    return table


def _get_schema(entry: Entry) -> tuple:
    """Return a key that is equal for entries that can be parsed in one batch."""
    return entry[0] is None, *entry[1], *map(_get_type_signature, entry[1].values())


def _get_type_signature(value: Any) -> object:
    value_type = type(value)
    if value_type is list:
        return (_get_type_signature(value[0]),) if value else ()
    if value_type in (str, float, int):
        return str
    return value_type if value is None or value_type is dict else object()


class _TableBuilder:
    """Flatten entries into rows, repeating each video's metadata in all of its rows."""

    def __init__(self, path: object, options: ParseOptions, unit: str) -> None:
        self.path, self.options, self.unit = path, options, unit
        self.columns_by_key: dict[str, ColumnSpec] = {}
        self.metadata: dict[str, Any] = {}
        self.file_level_values: dict[ColumnSpec, Any] = {}
        self.has_segment_pairs, self.entry_count = False, 0
        self.blocks: list[Table] = []
        # The block in progress: its cells, and the first row and video name of each entry.
        self.cells: CellsByColumn = {}
        self.row_offsets, self.names = [0], list[str | None]()

    def resolve_key(self, key: Any) -> ColumnSpec:
        if key not in self.columns_by_key:
            column = self.options.resolve_column(str(key))
            if self.unit and column.role in ("start", "end", "segments", "time"):
                column = column._replace(role=f"{column.role}_{self.unit}")
            self.columns_by_key[key] = column
        return self.columns_by_key[key]

    def iterate_entries(self, document: Any) -> Iterator[Entry]:
        """Return the entries of one document, and record its file-level metadata."""
        if isinstance(document, Mapping):
            members = {
                self.options.resolve_column(str(key)): value
                for key, value in list(document.items())[:50]
            }
            scalars = [c for c, value in members.items() if isinstance(value, str | int | float)]
            if any(column.role == "video" and not column.is_generic for column in scalars):
                document = [document]
            elif wrappers := _find_wrapper_keys(document):
                if len(wrappers) > 1:
                    raise InputError(
                        f"{self.path}: its segments could be under the key {wrappers[0]!r} or "
                        f"{wrappers[1]!r}; remove one"
                    )
                [wrapper] = wrappers
                self.metadata = {key: value for key, value in document.items() if key != wrapper}
                self.file_level_values = {
                    c: members[c] for c in scalars if c.role in ("fps", "subset", "unit")
                }
                document, self.metadata["database"] = document[wrapper], wrapper == "database"
                if wrapper == "results":  # ActivityNet submissions are in seconds.
                    self.metadata["results"], self.unit = True, "seconds"
            elif scalars and any(c.base_role in ("start", "segments", "sentence") for c in members):
                document = [document]
            elif scalars or "version" in document:
                keys = ", ".join(repr(column.text) for column in members)
                raise InputError(
                    f"{self.path}: has the top-level keys {keys:.200}, which are not all videos; "
                    "the JSON formats are a list of records, an object with an entry for each "
                    f"video, or either of them under one of the keys {', '.join(_WRAPPER_KEYS)}"
                )
        if not isinstance(document, Mapping | list):
            raise InputError(f"{self.path}: contains neither videos nor records; check the file")
        if isinstance(document, list):
            if not _are_mappings(document):
                raise InputError(f"{self.path}: give each record as an object with its video")
            return zip(repeat(None), document)
        return (
            (str(name), entry if _is_object(entry) else {"segments": entry})
            for name, entry in document.items()
        )

    def add_batch(self, batch: list[Entry]) -> None:
        """Add the rows of entries that have the same schema."""
        names, entries = map(list, zip(*batch, strict=True))
        location = _describe_entry(self.path, names[0], self.entry_count)
        per_entry = {c: [value] * len(batch) for c, value in self.file_level_values.items()}
        per_segment: CellsByColumn = {}
        list_lengths: dict[ColumnSpec, list[int]] = {}
        for key, first_value in entries[0].items():
            column, values = self.resolve_key(key), [entry[key] for entry in entries]
            if column.base_role == "segments":
                if isinstance(first_value, str | int | float) and "timestamp" in key.lower():
                    per_entry[column._replace(role=column.role.replace("segments", "time"))] = (
                        values
                    )
                elif first_value is None or isinstance(first_value, (*_LIST_TYPES, Mapping)):
                    values = list(map(_as_segment_list, values))
                    segment_cells = self._parse_segments(column, _flatten_lists(values), location)
                    per_segment |= segment_cells
                    list_lengths[column] = list(map(len, values))
                    if isinstance(first_value, ColumnarRecords):
                        list_lengths[column] = [len(next(iter(segment_cells.values())))]
            elif column.role not in ("", "truth") and isinstance(first_value, _LIST_TYPES):
                list_lengths[column] = list(map(len, values))
                if len(first_value):
                    per_segment.setdefault(column, _as_list(_flatten_lists(values)))
            elif column.role or not isinstance(first_value, (*_LIST_TYPES, Mapping)):
                per_entry[column] = values
        is_record = names[0] is None
        if not list_lengths and not any(c.base_role in _ROW_ROLES for c in per_entry):
            missing = ("a start", "start=...") if is_record else ("segments", "segments=...")
            message = describe_missing_column(map(str, entries[0]), *missing)
            raise InputError(f"{location}: {message}")
        if not is_record and not any(c.role == "video" and c.rank == USER_RANK for c in per_entry):
            per_entry = {c: cells for c, cells in per_entry.items() if c.role != "video"}
            per_entry[_VIDEO_COLUMN] = names
        if list_lengths:
            if not (is_record and any(_is_pair(entries[0].get(c.text)) for c in list_lengths)):
                # Beside a list of segments, these keys describe the whole video.
                per_entry = {
                    c: cells
                    for c, cells in per_entry.items()
                    if c.role and not (c.is_generic and c.role == "sentence")
                }
            # A single sentence beside a list of segments refers to all of them.
            if "sentence" in (roles := {c.role for c in per_entry}) and "qid" not in roles:
                per_entry[_QUERY_COLUMN] = [self.entry_count + i for i in range(len(batch))]
            counts = _count_segments(list_lengths, location) or [0] * len(batch)
            per_segment = {c: v for c, v in per_segment.items() if len(v) == sum(counts)}
            cells = _broadcast_entry_values(per_entry, per_segment, counts)
            self._append_rows(cells, names, [count or 1 for count in counts])
        else:
            self._append_rows(self._split_pairs(per_entry, location), names, [1] * len(batch))

    def _parse_segments(self, column: ColumnSpec, segments: Any, location: str) -> CellsByColumn:
        """Convert a list of objects, or of [start, end] pairs, to columns."""
        if not len(segments):
            return {}
        if not isinstance(segments, ColumnarRecords):
            if not isinstance(segments[0], Mapping):
                return self._check_times(self._split_pairs({column: segments}, location), location)
            for number, segment in enumerate(segments, 1):
                if not isinstance(segment, _OBJECT_TYPES):
                    raise InputError(
                        f"{location}, entry {number}: is not an object; use the format of entry 1"
                    )
            segments = _to_columnar(segments)
        columns = {self.resolve_key(key): values for key, values in segments.items()}
        columns = {c: values for c, values in columns.items() if c.role != "video"}
        cells = self._split_pairs(columns, location)
        if not any(c.base_role in _ROW_ROLES for c in cells):
            keys = map(str, segments)
            message = describe_missing_column(keys, "a start and an end", "start=... end=...")
            raise InputError(f"{location}: {message}")
        return self._check_times(cells, location)

    def _check_times(self, cells: CellsByColumn, location: str) -> CellsByColumn:
        """Reject a segment without times: it would be read as a row that only declares a video."""
        starts = [values for column, values in cells.items() if column.base_role == "start"]
        if starts and all(None in values for values in starts):
            for number, row in enumerate(zip(*starts, strict=True), 1):
                if not any(cell is not None for cell in row):
                    raise InputError(f"{location}, entry {number}: has no times; give [start, end]")
        return cells

    def _split_pairs(self, columns: Mapping[ColumnSpec, Any], location: str) -> CellsByColumn:
        """Split each column of [start, end] or [start, end, x] lists into one column per field."""
        cells = {}
        for column, rows in columns.items():
            if column.base_role not in ("segments", "truth"):
                cells[column] = _as_list(rows)
                continue
            if isinstance(rows, np.ndarray) and rows.ndim == 2:
                fields = rows.T.tolist()
            else:
                rows = [row.tolist() if type(row) is np.ndarray else row for row in rows]
                field_count = next(
                    (len(row) for row in rows if isinstance(row, (*_LIST_TYPES, Mapping))), 0
                )
                if not field_count and column.role != "truth":
                    if "timestamp" in column.text.lower():  # Any other scalar is an index.
                        cells[column._replace(role=column.role.replace("segments", "time"))] = rows
                    continue
                field_count = field_count or 2
                rows = [[None] * field_count if row is None else row for row in rows]
                for number, row in enumerate(rows, 1):
                    if (
                        not isinstance(row, _LIST_TYPES)
                        or len(row) != field_count
                        or field_count < 2
                    ):
                        raise _make_segment_error(f"{location}, entry {number}", column, row)
                fields = list(map(list, zip(*rows, strict=True)))
            roles = self._infer_field_roles(column, [values[0] for values in fields], location)
            for role, values in zip(roles, fields, strict=True):
                cells[column._replace(role=role)] = values
        return cells

    def _infer_field_roles(self, column: ColumnSpec, row: list, location: str) -> list[str]:
        """Return the role of each field in `row`: [start, end], or a list with a third field."""
        unit_suffix = column.role.removeprefix("segments")
        if column.role == "truth":
            roles = ["truthstart", "truthend"]
        else:
            roles = [f"start{unit_suffix}", f"end{unit_suffix}"]
        self.has_segment_pairs |= column.role == "segments"
        if len(row) == 2:
            return roles
        if len(row) == 3 and normalize_name(column.text) == "actions":
            return [*roles, "label"] if _is_word(row[2]) else ["label", *roles]
        if len(row) == 3 and self.options.third_field != "sentence" and _is_word(row[2]):
            return [*roles, "label"]
        if len(row) == 3 and self.options.third_field != "label":
            return [*roles, self.options.third_field]
        raise _make_segment_error(location, column, row)

    def _append_rows(
        self, cells: CellsByColumn, names: list[str | None], row_counts: list[int]
    ) -> None:
        offset = self.row_offsets[-1]
        for column, new_values in cells.items():
            values = self.cells.setdefault(column, [])
            values += [None] * (offset - len(values))
            values += new_values
        self.row_offsets += [offset + count for count in accumulate(row_counts)]
        self.names += names
        self.entry_count += len(names)
        if self.row_offsets[-1] >= BLOCK_ROWS:
            self.blocks.append(self.flush_block())

    def flush_block(self) -> Table:
        """Return the rows added since the previous call as a table."""
        path, cells, offsets, names = self.path, self.cells, self.row_offsets, self.names
        first_entry = self.entry_count - len(names)
        self.cells, self.row_offsets, self.names = {}, [0], []

        def locate_row(row: int) -> str:
            index = bisect(offsets, row) - 1
            location = _describe_entry(path, names[index], first_entry + index)
            has_several_rows = offsets[index + 1] - offsets[index] > 1
            return f"{location}, entry {row - offsets[index] + 1}" if has_several_rows else location

        for values in cells.values():
            values += [None] * (offsets[-1] - len(values))
        return Table.from_cells(path, cells, locate_row)


def _describe_entry(path: object, name: str | None, index: int) -> str:
    return f"{path}, record {index + 1}" if name is None else f"{path}, video {name!r}"


def _make_segment_error(location: str, column: ColumnSpec, row: Any) -> InputError:
    hint = 'give [start, end], and put other values in lists such as "scores" and "labels"'
    return InputError(f"{location}: {column.text!r} has {row!r:.60}; {hint}")


def _count_segments(list_lengths: dict[ColumnSpec, list[int]], location: str) -> list[int]:
    """Return each entry's number of segments, and check that all its lists have that length."""
    non_empty = [(column, counts) for column, counts in list_lengths.items() if any(counts)]
    # Next to an "annotations" list, a list of labels may describe the whole video.
    if any(normalize_name(column.text) == "annotations" for column in list_lengths):
        non_empty = [(column, counts) for column, counts in non_empty if column.role != "label"]
    if not non_empty:
        return []
    first_column, first_counts = non_empty[0]
    for column, counts in non_empty:
        if counts != first_counts:
            raise InputError(
                f"{location}: has {counts[0]} {column.text} and {first_counts[0]} "
                f"{first_column.text}; give one of each for every segment"
            )
    return first_counts


def _broadcast_entry_values(
    per_entry: CellsByColumn, per_segment: CellsByColumn, counts: list[int]
) -> CellsByColumn:
    """Add `per_entry` values to `per_segment`: once per segment, or once if there are none."""
    segment_roles = {column.base_role for column in per_segment if column.role} | {
        "start",
        "end",
        "time",
    }
    if not any(counts):
        segment_roles, counts = segment_roles | {"label", "score", "sentence"}, [1] * len(counts)
    for column, values in per_entry.items():
        if column.base_role == "length":
            unit = column.role.partition("_")[2] or "seconds"
            column = column._replace(role=f"total_{unit}")
        if column.base_role not in segment_roles:
            cells = per_segment[column] = []
            for value, count in zip(values, counts, strict=False):
                cells += [value] * count
    return per_segment


def _as_segment_list(value: Any) -> Any:
    """Return `value` as a list of segments. It may be None, or a single segment."""
    if value is None or not len(value):
        return []
    if isinstance(value, _OBJECT_TYPES):
        return value if isinstance(value, ColumnarRecords) else [value]
    return value if isinstance(value[0], (*_LIST_TYPES, *_OBJECT_TYPES)) else [value]


def _flatten_lists(lists: list) -> Any:
    return lists[0] if len(lists) == 1 else list(chain.from_iterable(lists))


def _is_object(value: Any) -> bool:
    return type(value) is dict or (
        isinstance(value, Mapping) and not isinstance(value, ColumnarRecords)
    )


def _find_wrapper_keys(document: Mapping) -> list[str]:
    """Return the top-level keys that contain videos or records, or else the first empty one."""
    keys = [
        key
        for key in _WRAPPER_KEYS
        if isinstance(value := document.get(key), Mapping | list)
        and (
            _are_mappings(value)
            if isinstance(value, list)
            else key in _WRAPPER_KEYS[:2] or _are_mappings(value.values())
        )
    ]
    return [key for key in keys if document[key]] or keys[:1]


def _are_mappings(values: Iterable) -> bool:
    return all(isinstance(value, Mapping) for value in values)


def _as_list(values: Any) -> list:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def _is_pair(value: Any) -> bool:
    return isinstance(value, _LIST_TYPES) and len(value) == 2 and np.isscalar(value[0])


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and value[:1].isalpha() and value.lower() not in ("nan", "inf")
