"""Write events, and their totals for each video and label, as a workbook or as CSV files."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from lasagne_daps.common.annotations import escape_formula
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import write_atomically, write_text
from lasagne_daps.common.viewing.cues import Cue
from lasagne_daps.events.text import replace_invalid_characters

EVENT_COLUMNS = ("video", "start (s)", "end (s)", "duration (s)", "label", "score")
TOTAL_COLUMNS = ("video", "label", "count", "total (s)")
MAX_SHEET_ROWS = 1 << 20
MAX_COLUMN_WIDTH = 60

Events = Mapping[str, Sequence[Cue]]


def get_totals_path(path: Path) -> Path:
    """Return the path of the totals that accompany the CSV file `path`."""
    return path.with_suffix(f".totals{path.suffix}")


def write_csv_tables(path: Path, events: Events) -> None:
    """Write the events to `path`, and the totals to `get_totals_path(path)`."""
    for target, rows in zip((path, get_totals_path(path)), _build_tables(events), strict=True):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(
            [_escape_cell(value) if isinstance(value, str) else value for value in row]
            for row in rows
        )
        # Without a byte order mark, Excel decodes the file with the system's legacy code page.
        text = buffer.getvalue()
        write_text(target, text if text.isascii() else f"\ufeff{text}")


def write_workbook(path: Path, events: Events, synthetic: bool) -> None:
    """Write an .xlsx file with the sheets "events" and "totals"."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    tables = _build_tables(events)
    if max(map(len, tables)) > MAX_SHEET_ROWS:
        raise InputError(f"{path}: a sheet holds at most {MAX_SHEET_ROWS} rows; write a .csv file")
    workbook = Workbook(write_only=True)
    for title, rows in zip(("events", "totals"), tables, strict=True):
        sheet = workbook.create_sheet(title + " (synthetic)" * synthetic)
        sheet.freeze_panes = "A2"
        for number, column in enumerate(zip(*rows, strict=True), 1):
            width = min(MAX_COLUMN_WIDTH, 3 + max(len(str(value)) for value in column))
            sheet.column_dimensions[get_column_letter(number)].width = width
        for row in rows:
            cells = [WriteOnlyCell(sheet, value) for value in row]
            for cell, value in zip(cells, row, strict=True):
                if isinstance(value, str):
                    # openpyxl would store "=..." as a formula, and Excel would after an edit.
                    cell.data_type, cell.quotePrefix = "s", True
            sheet.append(cells)
    with write_atomically(path) as temporary_path:
        workbook.save(temporary_path)


def _escape_cell(text: str) -> str:
    # `escape_formula` leaves a name such as "-a1" as it is, which Excel would show as #NAME?.
    return f"'{text}" if text.startswith("-") else escape_formula(text)


def _build_tables(events: Events) -> tuple[list[tuple], list[tuple]]:
    """Return the rows of the events and of the totals, each with a header."""
    event_rows: list[tuple] = [EVENT_COLUMNS]
    total_rows: list[tuple] = [TOTAL_COLUMNS]
    for name, cues in events.items():
        video, durations = replace_invalid_characters(name), defaultdict(list)
        for cue in cues:
            start, end = round(cue.start, 3), round(cue.end, 3)
            duration, label = round(end - start, 3), replace_invalid_characters(cue.text)
            event_rows.append((video, start, end, duration, label, round(cue.score or 0, 4)))
            durations[label].append(duration)
        totals = [(video, k, len(v), round(sum(v), 3)) for k, v in sorted(durations.items())]
        total_rows += totals or [(video, None, 0, 0)]
    return event_rows, total_rows
