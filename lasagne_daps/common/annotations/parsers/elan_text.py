"""Parse ELAN's tab-delimited exports: one annotation per line, or one column per tier."""

import csv
import io
import re
from pathlib import Path

from lasagne_daps.common.annotations.parsers.column_names import recognize_column
from lasagne_daps.common.annotations.parsers.elan import Annotation, build_table, get_file_name
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.annotations.parsers.values import parse_number
from lasagne_daps.common.errors import InputError, translate_errors

_MEDIA_LINE = re.compile(r'^"?#(file:.*?) -- offset: (-?\d+)', re.MULTILINE)
_TIME = re.compile(r"\d\d:[0-5]\d:[0-5]\d\.\d{3}|\d+(\.\d+)?")
_TIME_COLUMN = re.compile(r"(Begin Time|End Time|Duration) - .*")
_UNITS_PER_SECOND = {"ss.msec": 1, "hh:mm:ss.ms": 1, "msec": 1000}
_Line = tuple[int, list[str]]


def parse_elan_text(text: str, path: Path, options: ParseOptions) -> Table | None:
    """Parse a tab-delimited export, or return None if `text` is not one."""
    prefix = text[:10_000]
    if "\t" not in prefix or "video" in options.columns:
        return None
    media = _MEDIA_LINE.search(prefix)
    video = get_file_name(media[1]) if media else path.stem
    hint, problem = "export it again", "is not ELAN's tab-delimited text"
    with translate_errors(path, hint, problem, (ValueError, csv.Error)):
        [(_, first_cells), *_] = [*_split_lines(prefix), (0, [""])]
        if _has_tier_columns(first_cells):
            annotations = _parse_tier_columns(_split_lines(text), video)
        elif _parse_line(0, first_cells, video, is_elan=bool(media)):
            annotations = []
            for number, cells in _split_lines(text):
                if not (annotation := _parse_line(number, cells, video, is_elan=True)):
                    raise ValueError(f"line {number} is not tier, begin, end, duration and value")
                annotations.append(annotation)
        else:
            return None
    if media and int(media[2]) and not options.is_ignored("timeoffset"):
        raise InputError(
            f"{path}: its video has an offset of {media[2]} ms, which the times may not include; "
            'give the .eaf file, or confirm that they include it with --columns "time-offset="'
        )
    return build_table(annotations, set(), video, path, options)


def _split_lines(text: str) -> list[_Line]:
    return [
        (number, next(csv.reader([line], delimiter="\t")))
        for number, line in enumerate(io.StringIO(text, newline=None), 1)
        if line.strip() and not _MEDIA_LINE.match(line)
    ]


def _parse_line(number: int, cells: list[str], video: str, *, is_elan: bool) -> Annotation | None:
    """Parse tier, [participant], begin, end, [duration], value and [file].

    Unless `is_elan`, the line must also differ from one of a table `video start end label`.
    """
    tier, cells = cells[0], [*cells[1:], "", ""]
    participant = None if _TIME.fullmatch(cells[0]) else cells.pop(0)
    time_cells = cells[: [bool(_TIME.fullmatch(cell)) for cell in cells].index(False)]
    # Each time is written in the same 1 to 3 formats: hh:mm:ss.ms, ss.msec and msec.
    formats = [(":" in cell, "." in cell) for cell in time_cells]
    if not formats or formats[0] not in formats[1:]:
        return None
    format_count, units_per_second = formats.index(formats[0], 1), 1 if "." in cells[0] else 1000
    start, end, *others = (parse_number(c) / units_per_second for c in time_cells[::format_count])
    has_duration = bool(others) and abs(end - start - others[0]) < 0.0015
    if not (is_elan or participant == "" or (has_duration and (participant or ":" in cells[0]))):
        return None
    value, *files = cells[format_count * (2 + has_duration) :] or [""]
    video = next((file for file in files if file.endswith(".eaf")), video)
    return Annotation(video, tier, start, end, value.strip(), f"line {number}")


def _list_tiers(header: list[str]) -> list[str]:
    return [n for n in header if n not in ("", "File", "File Path") and not _TIME_COLUMN.match(n)]


def _has_tier_columns(header: list[str]) -> bool:
    """Return whether `header` is ELAN's own, as opposed to that of a table made from an export."""
    return header[0].startswith("Begin Time - ") and not any(
        recognize_column(name).role in ("video", "score", "fps") or name.lower() == "tier"
        for name in _list_tiers(header)
    )


def _parse_tier_columns(lines: list[_Line], video: str) -> list[Annotation]:
    header, annotations = lines[0][1], []
    tiers = _list_tiers(header)
    for unit in _UNITS_PER_SECOND:
        if set(names := [f"Begin Time - {unit}", f"End Time - {unit}"]) <= set(header):
            break
    else:
        raise ValueError(f"it needs the begin and end times as {' or '.join(_UNITS_PER_SECOND)}")
    for number, row in lines[1:]:
        cells = dict(zip(header, map(str.strip, row), strict=False))
        start, end = (parse_number(cells.get(name, "")) / _UNITS_PER_SECOND[unit] for name in names)
        values = [(tier, cells[tier]) for tier in tiers if cells.get(tier)]
        # A row without values is an empty annotation, whose tier is known only if there is one.
        for tier, value in values or [(tiers[0] if len(tiers) == 1 else "", "")]:
            location = f"line {number}"
            annotations.append(
                Annotation(cells.get("File") or video, tier, start, end, value, location)
            )
    return annotations
