"""Parse SRT and WebVTT subtitles, including this package's own, whose cues are labels."""

import html
import io
import re
from pathlib import Path

import numpy as np

from lasagne_daps.common.annotations.parsers.column_names import USER_RANK, ColumnSpec
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.annotations.parsers.values import parse_number
from lasagne_daps.common.errors import InputError

SUBTITLE_FORMAT = "subtitles"
_TIME = r"((?:\d{1,4}:)?[0-5]?\d:[0-5]\d(?:[.,]\d{1,3})?)"
_TIMING_LINE = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(\s.*)?")
_MALFORMED_TIMING_LINE = re.compile(
    r"[\s\d:.,;-]*-->.*|\s*\d[\d:.,]*:[\d.,]+\s*[-\u2013\u2014>]+\s*\d+:[\d:.,]+\s*"
)
_MARKUP = re.compile(
    r"</?[biusc](\.[^\s<>]+)?>|</?(v|lang|font|ruby|rt)([. ][^<>]*)?>|<[\d:]+\.\d{3}>|\{\\[^{}]*\}",
    re.IGNORECASE,
)
_LANGUAGE_SUFFIX = re.compile(r"\.[a-z]{2}(-[A-Za-z]{2,4})?$")
_SCORED_TEXT = re.compile(r"(.*?) ?\((-?\d[.,]\d+)\)")
_MAX_LABEL_WORDS = 3


def parse_subtitles(text: str, path: Path) -> Table:
    """Parse the cues of one video, which is named after the file.

    pysubs2 is not used, because it takes "<", "{" and a final number in the text for markup.
    """
    is_webvtt = text.lstrip().startswith("WEBVTT")
    cues: list[tuple[int, re.Match, list[str]]] = []
    lines: list[str] = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if timing := _TIMING_LINE.fullmatch(line.rstrip()):
            if lines and lines[-1].isdecimal() and (len(lines) > 1 or not is_webvtt):
                lines.pop()  # This cue's number.
            cues.append((number, timing, lines := []))
        elif _MALFORMED_TIMING_LINE.fullmatch(line.rstrip()):
            example = "00:00:01,500 --> 00:00:04,000".replace(",", "." if is_webvtt else ",")
            raise InputError(f"{path}, line {number}: is not a cue's times; write {example}")
        elif is_webvtt and not line.strip():
            lines = []  # What follows is a comment, a style or the next cue's identifier.
        else:
            lines.append(line.strip())
    if not cues and text.strip() and not is_webvtt:
        raise InputError(f"{path}: is not SRT or WebVTT, because it has no cue; save it again")
    rows: list[tuple] = [
        (number, parse_number(timing[1]), parse_number(timing[2]), *entry)
        for number, timing, cue_lines in cues
        for entry in _split_cue(cue_lines)
    ] or [(1, None, None, "", None)]
    line_numbers, *values = zip(*rows, strict=True)
    roles = "start_seconds", "end_seconds", "sentence", "score"
    columns = {ColumnSpec("", role): cells for role, cells in zip(roles, values, strict=True)}
    table = Table.from_cells(path, columns, lambda row: f"{path}, line {line_numbers[row]}")
    table.file_format = SUBTITLE_FORMAT
    table.metadata = {"synthetic": "\n[synthetic] " in text}
    return table.add_constant_column("video", _LANGUAGE_SUFFIX.sub("", path.stem))


def _split_cue(lines: list[str]) -> list[tuple[str, float | None]]:
    """Return a cue's text and score. If it has a score, each line is an event of its own."""
    lines = [
        re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), _MARKUP.sub("", line))
        for line in lines
    ]
    # The writer disables tags with U+2060, and marks the results of synthetic models.
    lines = [
        " ".join(line.replace("\u2060", "").split()).removeprefix("[synthetic] ") for line in lines
    ]
    matches = {line: _SCORED_TEXT.fullmatch(line) for line in lines if line}
    if not any(matches.values()):
        return [(" ".join(filter(None, lines)), None)]
    return [(m[1], parse_number(m[2])) if m else (line, None) for line, m in matches.items()]


def read_cue_labels(table: Table, options: ParseOptions) -> None:
    """Use the cues' texts as labels too, if they have scores or are all as short as labels."""
    texts, has_score = table["sentence"], ~np.isnan(table["score"])
    if options.third_field != "score" or not has_score[texts != ""].all() or not has_score.any():
        table.drop_columns(table.find_columns("score"))
    are_short = all(
        len(t.split()) <= _MAX_LABEL_WORDS and t[-1:] not in set(".!?") for t in set(texts)
    )
    if options.columns.get("label") == "text":
        table.columns[ColumnSpec("text", "label", USER_RANK)] = texts
    elif options.is_ignored("label"):
        return
    elif has_score.any() or are_short:
        table.columns[ColumnSpec("text", "label")] = texts
    else:
        table.notes.append(
            'the cues are sentences; if they are labels, give --columns "label=text"'
        )
