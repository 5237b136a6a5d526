"""Parse text without a header: THUMOS14's class files, Charades-STA and per-frame labels."""

import io
import re
from itertools import accumulate, groupby
from pathlib import Path

from lasagne_daps.common.annotations.parsers.column_names import ColumnSpec, recognize_column
from lasagne_daps.common.annotations.parsers.event_rows import PER_FRAME_FORMAT
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.errors import InputError

CHARADES_LINE = re.compile(r"^[ \t]*\S+[ \t]+[\d.,:]+[ \t]+[\d.,:]+[ \t]*##", re.MULTILINE)
THUMOS_FILE_NAME = re.compile(r"([a-z]+)_(test|val|validation)\.txt", re.IGNORECASE)
_COLUMNS = [ColumnSpec("", role) for role in ("video", "start_seconds", "end_seconds", "sentence")]
_SEVERAL_CELLS = re.compile(r"[,;\t|]|\d \S*\d")


def parse_segment_lines(text: str, path: Path) -> Table:
    """Parse lines of `video start end` in seconds, each with an optional `##sentence`."""
    rows, line_numbers = [], []
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        fields, _, sentence = line.partition("##")
        if len(cells := fields.split()) != 3:
            raise InputError(
                f"{path}, line {line_number}: is not 'video start end'; fix or remove the line"
            )
        rows.append([*cells, sentence])
        line_numbers.append(line_number)
    columns = dict(zip(_COLUMNS, zip(*rows, strict=True), strict=False))
    table = Table.from_cells(path, columns, lambda row: f"{path}, line {line_numbers[row]}", " ")
    table.file_format = "Charades-STA" if "##" in text else "THUMOS14 class files"
    return table


def parse_frame_labels(text: str, path: Path) -> Table | None:
    """Parse one video's labels, one line per frame from frame 0; return None for other text."""
    if _SEVERAL_CELLS.search(text):
        return None
    lines = [line.strip() for line in text.rstrip().splitlines()]
    has_header = (
        len(lines) > 1 and lines[0] != lines[1] and recognize_column(lines[0]).role == "label"
    )
    runs = [(label, len(list(run))) for label, run in groupby(lines[has_header:])]
    if not runs or len(runs) > len(lines) / 2:
        return None
    offsets = [0, *accumulate(length for _, length in runs)]
    columns: dict[ColumnSpec, list] = {
        ColumnSpec("", "start_frames"): offsets[:-1],
        ColumnSpec("", "end_frames"): [offset - 1 for offset in offsets[1:]],
        ColumnSpec("", "total_frames"): offsets[-1:] * len(runs),
        ColumnSpec("", "label"): [label for label, _ in runs],
    }
    table = Table.from_cells(
        path, columns, lambda row: f"{path}, line {offsets[row] + 1 + has_header}"
    )
    table.file_format = PER_FRAME_FORMAT
    return table.add_constant_column("video", path.stem)
