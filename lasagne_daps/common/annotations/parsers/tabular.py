"""Parse tables with a header row: CSV with any common separator, or the rows of a sheet."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lasagne_daps.common.annotations.parsers.boris import assign_boris_roles
from lasagne_daps.common.annotations.parsers.column_names import TEXT_ROLES, ColumnSpec
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import BLOCK_ROWS, Table, describe_missing_column
from lasagne_daps.common.annotations.parsers.values import MAX_MAGNITUDE, parse_texts
from lasagne_daps.common.errors import InputError

MAX_TITLE_LINES = 100
_CHUNK_SIZE = 1 << 18
_SEPARATORS = "\t;,| "
_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_CHAPTER_LINE = re.compile(r"\W*\d+(:\d\d){1,2}(\.\d+)?[^\w:.]+[^\W\d]")
NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    """A candidate header row. `line_number` is 0 if `--columns` refers to columns by position."""

    line_number: int
    separator: str
    columns: list[ColumnSpec]

    @classmethod
    def from_cells(
        cls, line_number: int, separator: str, cells: list[str], options: ParseOptions
    ) -> "Header":
        """Recognize the column names in `cells`."""
        columns = []
        for position, column in enumerate(map(options.resolve_column, cells)):
            # A cell holds one time, so `timestamp` is not a list of segments as it is in JSON.
            role = column.role.replace("segments", "time" * ("timestamp" in column.text.lower()))
            columns.append(column._replace(role=role * (role[:1] != "_"), position=position))
        return cls(line_number, separator, assign_boris_roles(columns))

    @property
    def base_roles(self) -> set[str]:
        """The roles of the columns, without their units."""
        return {column.base_role for column in self.columns} - {""}

    def find_missing(self, require_video: bool) -> tuple[str, str] | None:
        """Return the first missing column's description and a `--columns` example, or None."""
        roles = self.base_roles
        if not roles & {"start", "time"} and ("sentence" not in roles or "end" in roles):
            return "a start", "start=..." if "end" in roles else "start=... end=..."
        is_per_frame = "start" not in roles and any(c.role == "time_frames" for c in self.columns)
        if require_video and "video" not in roles and not is_per_frame:
            return "the video's name", "video=..."
        return None

    @property
    def has_end(self) -> bool:
        """Whether the rows can have an end: without one, a later header is a better match."""
        return bool(self.base_roles & {"end", "length", "status"}) or not self.base_roles & {
            "start",
            "time",
        }

    def is_plausible(self, rows_below: list[list[str]]) -> bool:
        """Return False for space-separated prose, such as the title "Video start to end"."""
        if self.separator != " " or all(column.role for column in self.columns):
            return True
        row = next(filter(None, rows_below), [])
        time_positions = [
            c.position for c in self.columns if c.base_role in ("start", "end", "time")
        ]
        is_numeric = [re.fullmatch(r"[-\d.,:e]+", cell) for cell in row]
        return (
            len(row) >= len(self.columns)
            and bool(time_positions)
            and all(is_numeric[position] for position in time_positions)
        )


def parse_csv(text: str, path: Path, options: ParseOptions, require_video: bool) -> Table:
    """Parse a text table. The header row, which may follow a title, determines the separator."""
    first_lines = [
        line[:10_000].rstrip() for line in islice(_iterate_lines(text), MAX_TITLE_LINES + 2)
    ]
    rows_by_separator = {
        separator: [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for line in first_lines
        ]
        for separator in _SEPARATORS
    }
    header = find_header(rows_by_separator, path, options, require_video)
    first_rows = rows_by_separator[header.separator]
    body_start = sum(map(len, islice(_iterate_lines(text), header.line_number)))
    # A quoted cell may contain a line break, so a file with quotes cannot be split into chunks.
    if len(text) < _CHUNK_SIZE or text.find('"', body_start) >= 0:
        body = islice(_iterate_lines(text), header.line_number, None)
        rows = _split_rows(body, header.line_number, header, path)
        return parse_rows(rows, header, path, first_rows)
    return _concatenate_blocks(
        _parse_unquoted_blocks(text, body_start, header, path), header, path, first_rows
    )


def parse_rows(
    rows: Iterable[NumberedRow], header: Header, location: object, first_rows: list[list[str]]
) -> Table:
    """Parse the `rows` below `header`. `first_rows` include the title above it."""
    return _concatenate_blocks(_parse_blocks(rows, header, location), header, location, first_rows)


def _split_rows(
    lines: Iterable[str], line_offset: int, header: Header, path: Path
) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line_number = line_offset
    try:
        for row in reader:
            yield (line_number := line_offset + reader.line_num), row
    except csv.Error as error:
        message = f"{path}, line {line_number + 1}: is not CSV ({error}); check its quotes"
        raise InputError(message) from error


def _parse_unquoted_blocks(text: str, start: int, header: Header, path: Path) -> Iterator[Table]:
    line_offset = header.line_number
    for lines in _iterate_chunks(text, start):
        if table := _parse_block_with_numpy(lines, line_offset, header, path):
            yield table
        else:
            yield from _parse_blocks(_split_rows(lines, line_offset, header, path), header, path)
        line_offset += len(lines)


def _parse_block_with_numpy(
    lines: list[str], line_offset: int, header: Header, path: Path
) -> Table | None:
    """Parse `lines` three times as fast as `csv`; return None if a cell is blank or ambiguous."""
    is_numeric = [column.role not in ("", *TEXT_ROLES) for column in header.columns]
    if header.separator == ";" or not any(is_numeric) or not lines[0].strip():
        return None
    try:
        dtype = ",".join("f8" if numeric else "O" for numeric in is_numeric)
        rows = np.loadtxt(lines, dtype, comments=None, delimiter=header.separator, ndmin=1)
    except ValueError:
        return None
    table = Table.from_cells(path, {}, lambda row: f"{path}, line {line_offset + row + 1}")
    table.row_count, table.column_names = len(rows), [column.text for column in header.columns]
    for column, field in zip(header.columns, rows.dtype.names or (), strict=True):
        if column.role in TEXT_ROLES:
            table.columns[column] = parse_texts(rows[field].tolist(), escaped=True)
            if not table.columns[column].all():
                return None
        elif column.role:
            values = table.columns[column] = rows[field].copy()
            may_be_thousands = (
                column.role.endswith(("frames", "milliseconds")) and (values % 1).any()
            )
            if may_be_thousands or not (abs(values) < MAX_MAGNITUDE).all():
                return None
        else:
            table.add_unrecognized_column(column.text, rows[field])
    return table if len(rows) == len(lines) else None


def _iterate_lines(text: str) -> Iterator[str]:
    return chain.from_iterable(_iterate_chunks(text, 0))


def _iterate_chunks(text: str, start: int) -> Iterator[list[str]]:
    """Yield lists of lines. One StringIO for all of `text` would take 4 bytes per character."""
    while start < len(text):
        end = text.find("\n", start + _CHUNK_SIZE) + 1 or len(text)
        yield io.StringIO(text[start:end], newline="").readlines()
        start = end


def find_header(
    rows_by_separator: dict[str, list[list[str]]],
    path: object,
    options: ParseOptions,
    require_video: bool,
) -> Header:
    """Return the first row that has the required column names under any separator."""
    incomplete = []
    splits_by_line = zip(*rows_by_separator.values(), strict=True)
    for line_number, splits in enumerate(islice(splits_by_line, MAX_TITLE_LINES + 1), 1):
        for separator, cells in zip(rows_by_separator, splits, strict=True):
            header = Header.from_cells(line_number, separator, cells, options)
            if len(cells) > 1 and header.is_plausible(rows_by_separator[separator][line_number:]):
                if header.has_end and not header.find_missing(require_video=True):
                    return header
                incomplete.append(header)
    if positions := [int(name) for name in options.columns.values() if name.isdecimal()]:
        for separator, rows in rows_by_separator.items():
            column_count = len(next(filter(None, rows), []))
            cells = [str(index + 1) for index in range(column_count)]
            header = Header.from_cells(0, separator, cells, options)
            if column_count >= max(positions) and not header.find_missing(require_video):
                return header
    best = max(incomplete, key=lambda header: len(header.base_roles), default=None)
    if best and not best.find_missing(require_video):
        return best
    if best and not best.base_roles:
        best = max(incomplete, key=lambda header: len(header.columns))
    lines = [" ".join(row) for row in next(iter(rows_by_separator.values())) if row]
    if lines and all(map(_CHAPTER_LINE.match, lines[-2:])):
        raise InputError(
            f"{path}: has a start on each line, like a list of chapters, but the end is missing; "
            "give a table with the header 'video,start,end,label'"
        )
    names = [column.text for column in best.columns] if best else []
    if best and not any(re.fullmatch(r"[\d.,:]{2,}", name) for name in names):
        message = describe_missing_column(names, *best.find_missing(require_video))  # type: ignore[misc]
        raise InputError(
            f"{path}: no line names the required columns: line {best.line_number} {message}"
        )
    raise InputError(
        f"{path}: no line names the columns; add a header such as 'video,start,end,"
        f'{options.third_field}\', or number them with --columns "video=1 start=2 end=3"'
        ', or "frame=1 label=2" for per-frame labels'
    )


def _concatenate_blocks(
    blocks: Iterable[Table], header: Header, path: object, first_rows: list[list[str]]
) -> Table:
    """Concatenate `blocks`, and reject a final row that looks like a spreadsheet total."""
    table = Table.concatenate(path, blocks)
    title_lines = [" ".join(row).strip() for row in first_rows[: max(header.line_number - 1, 0)]]
    table.file_format, table.title = "table", "\n".join(title_lines)
    table.left_out["lines above the header"] += sum(map(bool, title_lines))
    if "video" in table and table.row_count > 1:
        names = table["video"]
        if _SUMMARY_LABEL.fullmatch(names[-1]) and names[-1] not in names[:-1]:
            raise table.make_row_error(
                table.row_count - 1, f"{names[-1]!r} looks like a summary row; remove or rename it"
            )
    return table


def _parse_blocks(rows: Iterable[NumberedRow], header: Header, path: object) -> Iterator[Table]:
    def build_block(cells: list[str], line_numbers: array) -> Table:
        columns = {column: cells[column.position :: column_count] for column in header.columns}
        return Table.from_cells(
            path, columns, lambda row: f"{path}, line {line_numbers[row]}", header.separator
        )

    header_cells, column_count = [column.text for column in header.columns], len(header.columns)
    video_columns = [column for column in header.columns if column.role == "video"]
    video_columns = [column for column in video_columns if not column.is_generic]
    video_position = min(video_columns, key=lambda c: c.rank).position if video_columns else 0
    cells: list[str] = []
    line_numbers = array("i")
    for line_number, row in rows:
        if len(row) != column_count or not row[video_position].strip():
            if not "".join(row).strip():
                continue
            location = f"{path}, line {line_number}"
            row = _pad_row(row, header, location)
            if video_columns and not row[video_position].strip():
                raise InputError(f"{location}: has no video name; give one in every row")
        if row != header_cells or not header.line_number:  # Concatenated files repeat the header.
            cells += row
            line_numbers.append(line_number)
            if len(line_numbers) == BLOCK_ROWS:
                yield build_block(cells, line_numbers)
                cells, line_numbers = [], array("i")
    yield build_block(cells, line_numbers)


def _pad_row(row: list[str], header: Header, location: str) -> list[str]:
    """Pad or trim `row` to the header's length: spreadsheets drop or add trailing blank cells."""
    column_count, space_separated = len(header.columns), header.separator == " "
    if space_separated and header.columns[-1].role == "sentence" and len(row) > column_count:
        row = [*row[: column_count - 1], " ".join(row[column_count - 1 :])]
    # A short space-separated row is ambiguous: any of its cells could be the blank one.
    if "".join(row[column_count:]).strip() or len(row) < (column_count if space_separated else 2):
        raise InputError(
            f"{location}: has {len(row)} cell(s) and the header has {column_count}; separate them "
            f"with {header.separator!r}, and quote any that contain it"
        )
    return (row + [""] * column_count)[:column_count]
