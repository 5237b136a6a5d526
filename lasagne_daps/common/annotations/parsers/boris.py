"""Convert the times of BORIS's exports, which run through an observation, to each video's own."""

import re
from bisect import bisect
from collections import defaultdict
from itertools import accumulate, pairwise

import numpy as np

from lasagne_daps.common.annotations.parsers.column_names import (
    USER_RANK,
    ColumnSpec,
    normalize_name,
)
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.errors import InputError

# The roles of a header with "Media duration (s)". Source and FPS have one entry per media file.
_ROLES = {
    "source": "playlistfiles",
    "fps": "playlistfps",
    "fpsframes": "playlistfps",
    "time": "time_seconds",
    "totalduration": "",
    "totallength": "",
    "description": "",
}
_TIME_OFFSET = re.compile(r"^\W*Time offset \(s\)[^\d\n-]+(-?\d+(?:\.\d+)?)", re.MULTILINE)
_TOLERANCE_SECONDS = 0.01


def assign_boris_roles(columns: list[ColumnSpec]) -> list[ColumnSpec]:
    """Return a header's `columns`, with the meanings that they have if BORIS wrote it."""
    roles = {column.role for column in columns}
    if {"playlist", "observation"} <= roles:
        overrides = _ROLES
    elif {"status", "track"} <= roles and any(c.text == "Behavior" for c in columns):
        overrides = {"time": "time_seconds", "description": ""}  # BORIS 7
    else:
        return [c._replace(role="total_seconds") if c.role == "playlist" else c for c in columns]
    return [
        column._replace(role=overrides.get(normalize_name(column.text), column.role))
        if column.rank != USER_RANK
        else column
        for column in columns
    ]


def convert_observation_times(table: Table, options: ParseOptions) -> None:
    """Subtract an observation's time offset, and the lengths of its earlier media files."""
    if "status" in table and {"start_seconds", "end_seconds"} <= {c.role for c in table.columns}:
        title_offset = _TIME_OFFSET.search(table.title)
        offsets = np.nan_to_num(
            table["timeoffset"], nan=float(title_offset[1]) if title_offset else 0
        )
        if offsets.any():
            table.changed["rows with the time offset subtracted"] += np.count_nonzero(offsets)
            _set_segments(table, table["start_seconds"] - offsets, table["end_seconds"] - offsets)
        if "playlist" in table:
            _split_by_media_file(table)
        elif "video" in table and not options.is_ignored("observation"):
            _reject_cumulative_times(table)
    table.drop_columns(table.find_columns("track") + table.find_columns("observation"))


def _set_segments(table: Table, starts: np.ndarray, ends: np.ndarray) -> None:
    for role, values in ("start_seconds", starts), ("end_seconds", ends):
        table.columns[table.find_columns(role)[0]] = values.round(9)


def _split_by_media_file(table: Table) -> None:
    """Assign each event to the media files of player 1 that it overlaps."""
    roles = "video", "start_seconds", "end_seconds", "playlist", "playlistfps", "playlistfiles"
    pieces = []
    for row, (video, start, end, *cells) in enumerate(zip(*(table[r] for r in roles), strict=True)):
        try:
            names, durations, rates = _parse_playlist(video, *cells)
        except ValueError:
            message = "'Source' and 'Media duration (s)' do not list the same media files"
            raise table.make_row_error(row, f"{message}; export it again") from None
        offsets = list(accumulate(durations[:-1], initial=0.0))
        first = bisect(offsets, start + _TOLERANCE_SECONDS, lo=1) - 1
        last = max(first, bisect(offsets, end - _TOLERANCE_SECONDS, lo=1) - 1)
        earliest = bisect(offsets, start - _TOLERANCE_SECONDS, lo=1) - 1
        if video and video not in names[earliest : first + 1]:
            raise table.make_row_error(
                row,
                f"is in {video!r}, but BORIS's times accumulate across an observation's media "
                f"files, which puts {start:g} s in {names[first]!r}; export it again",
            )
        table.changed["rows moved from the observation's time to their video's"] += first > 0
        table.changed["events split at the end of a media file"] += last > first
        for i in range(first, last + 1):
            segment = max(start - offsets[i], 0), durations[i] if i < last else end - offsets[i]
            pieces.append((row, names[i], *segment, durations[i], rates[i]))
    if not pieces:
        return
    rows, videos, starts, ends, video_durations, video_rates = map(
        np.array, zip(*pieces, strict=True)
    )
    if len(rows) > table.row_count:
        table.drop_columns(column for column in table.columns if column.base_role == "length")
    table.select_rows(rows)
    _set_segments(table, starts.astype(float), ends.astype(float))
    [video_column, *_] = [*table.find_columns("video"), ColumnSpec("", "video")]
    table.columns[video_column] = videos.astype(object)
    for old, new, values in (
        ("playlist", "total_seconds", video_durations),
        ("playlistfps", "fps", video_rates),
    ):
        for column in table.find_columns(old):
            table.drop_columns([column])
            table.columns[column._replace(role=new)] = values


def _parse_playlist(
    video: str | None, durations: str, rates: str | None, files: str | None
) -> tuple[list[str], list[float], list[float]]:
    """Parse "50;40|90" and "player #1:a;b|player #2:c" into the lists of player 1."""
    lengths, fps = (
        [float(number.replace(",", ".")) for number in cell.split("|")[0].split(";")]
        if cell
        else []
        for cell in (durations, rates)
    )
    player = re.split(r"\|\s*player #\d", files or "")[0].removeprefix("player #1:")
    names = [video] if video and len(lengths) == 1 else re.split(r"\s*[;|]\s*", player.strip())
    if len(names) != len(lengths) or len(fps) not in (0, len(names)) or not all(names):
        raise ValueError(durations)
    return names, lengths, fps or [np.nan] * len(names)


def _reject_cumulative_times(table: Table) -> None:
    """Raise if the times may run through several files, whose lengths BORIS 7 does not export."""
    if "total_seconds" not in table and "observation" not in table:
        return
    times: defaultdict[tuple, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    observations = zip(table["observation"], np.nan_to_num(table["total_seconds"]), strict=True)
    rows = zip(observations, table["video"], table["start_seconds"], strict=True)
    for observation, video, start in rows:
        times[observation][video].append(start)
    for times_by_video in times.values():
        ranges = sorted((min(starts), max(starts), name) for name, starts in times_by_video.items())
        if len(ranges) > 1 and all(a[1] < b[0] for a, b in pairwise(ranges)):
            raise InputError(
                f"{table.path}: its times may accumulate across the media files of an observation "
                f"({ranges[0][2]!r}, then {ranges[1][2]!r}); export it with BORIS 8 or later, or "
                'confirm that each file\'s times start at 0 with --columns "observation="'
            )
