"""Parse the sheets of an Excel workbook as tables."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.annotations.parsers.tabular import (
    MAX_TITLE_LINES,
    Header,
    NumberedRow,
    find_header,
    parse_rows,
)
from lasagne_daps.common.annotations.parsers.text_io import check_file_size
from lasagne_daps.common.errors import InputError, translate_errors

# A formula that no spreadsheet program has calculated. One whose result is "" has t="str".
_UNCALCULATED_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")(r="\w+")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_UNCALCULATED = "#UNCALCULATED"
_SUMMARY_COLUMN = re.compile("total|count|sum|mean|average", re.IGNORECASE)


def read_workbook(path: Path, options: ParseOptions, require_video: bool) -> Table:
    """Read each visible sheet that holds a table. If there are several, titles become subsets."""
    import openpyxl

    tables, headers, skipped = {}, [], {}
    hint = "save it again as .xlsx or CSV"
    with translate_errors(path, hint, "is not a valid Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles and extensions, not values.
        sheets = openpyxl.load_workbook(
            _trim_sheets(path), read_only=True, data_only=True
        ).worksheets
        for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
            location, rows = f"{path}, sheet {sheet.title!r}", _iterate_rows(sheet)
            first_rows = list(islice(rows, MAX_TITLE_LINES + 1))
            try:
                headers.append(find_header({"\t": first_rows}, location, options, require_video))
            except InputError as error:
                skipped[sheet.title] = first_rows, error
                continue
            body = islice(enumerate(chain(first_rows, rows), 1), headers[-1].line_number, None)
            checked_rows = _reject_uncalculated(body, headers[-1], location)
            tables[sheet.title] = parse_rows(checked_rows, headers[-1], location, first_rows)
        for first_rows, cause in sorted(skipped.values(), key=lambda sheet: not sheet[0]):
            if not tables or _has_annotations(first_rows, headers[0], options):
                raise InputError(f"{cause}; to leave the sheet out, hide it" if tables else cause)
    for title, table in tables.items():
        if len(tables) > 1 and "subset" not in table and not options.is_ignored("subset"):
            table.add_constant_column("subset", title)
    table = Table.concatenate(path, tables.values())
    table.file_format = "workbook"
    for sheet in sheets:
        if sheet.title not in tables and skipped.get(sheet.title, [True])[0]:
            reason = "which has no start and end" if sheet.title in skipped else "which is hidden"
            table.left_out[f"sheet {sheet.title!r}, {reason}"] += 1
    return table


def _trim_sheets(path: Path) -> io.BytesIO:
    """Copy a workbook without the rows below each sheet's last value, and mark formulas.

    openpyxl takes a minute for the million empty rows that formatting whole columns can leave, and
    returns None both for an empty cell and for a formula without a stored result.
    """
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as trimmed:
        check_file_size(path, sum(member.file_size for member in archive.infolist()))
        for name in dict.fromkeys(archive.namelist()):
            data = archive.read(name)
            if (data_end := data.rfind(b"</sheetData>")) > 0:
                last_value = max(data.rfind(tag, 0, data_end) for tag in (b"</v>", b"</is>", b"<f"))
                if (row_end := data.find(b"</row>", max(last_value, 0))) > 0:
                    data = data[: row_end + len(b"</row>")] + data[data_end:]
                marker = rb'<c \1 t="e"><v>%s</v></c>' % _UNCALCULATED.encode()
                data = _UNCALCULATED_FORMULA.sub(marker, data) if b"<f" in data else data
            trimmed.writestr(name, data)
    return copy


def _iterate_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs write incorrect dimensions.
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else str(cell) for cell in row]


def _reject_uncalculated(
    rows: Iterable[NumberedRow], header: Header, location: str
) -> Iterator[NumberedRow]:
    has_end = "end" in header.base_roles
    for number, row in rows:
        for column, cell in zip(header.columns, row, strict=False) if _UNCALCULATED in row else ():
            if (
                cell == _UNCALCULATED
                and column.role
                and not (has_end and column.base_role == "length")
            ):
                raise InputError(
                    f"{location}, row {number}: {column.text!r} is a formula without a stored "
                    "value; open the workbook in a spreadsheet program, and save it again"
                )
        yield number, ["" if cell == _UNCALCULATED else cell for cell in row]


def _has_annotations(rows: list[list[str]], header: Header, options: ParseOptions) -> bool:
    """Return whether a sheet without a valid header names a time, or has rows like `header`'s."""
    rows = [row for row in rows if sum(map(bool, row)) > 1]
    if not rows:
        return False
    if {options.resolve_column(cell).base_role for cell in rows[0]} & {"start", "end"}:
        return True
    positions = [c.position for c in header.columns if c.base_role in ("start", "end", "time")]
    return not _SUMMARY_COLUMN.search(" ".join(rows[0])) and any(
        positions and all(re.fullmatch(r"[\d.,:]+", "".join(row[i : i + 1])) for i in positions)
        for row in rows
    )
