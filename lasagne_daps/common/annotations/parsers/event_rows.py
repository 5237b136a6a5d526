"""Convert tables with one time per row into segments: START and STOP rows, or per-frame labels."""

from collections import defaultdict

import numpy as np

from lasagne_daps.common.annotations.parsers.column_names import ColumnSpec
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.annotations.parsers.values import normalize_text
from lasagne_daps.common.errors import InputError

PER_FRAME_FORMAT = "per-frame labels"


def build_segments(table: Table, options: ParseOptions) -> None:
    """Give `table` a start and an end column, if it has only one time in each row."""
    base_roles = {column.base_role for column in table.columns}
    times = sorted((c for c in table.columns if c.base_role == "time"), key=lambda c: c.rank)
    starts = [column for column in table.columns if column.base_role == "start"]
    has_end = bool(base_roles & {"end", "length"})
    if (starts and has_end) or not (starts or times):
        table.drop_columns(times)
        return
    time = (starts or times)[0]
    if "sentence" in table and not (starts or has_end) and time in table.parse_errors:
        table.drop_columns(times)  # The date on which an untimed sentence was written.
        return
    frames = next((column for column in times if column.role == "time_frames"), None)
    rows, ends = None, None
    if has_end:
        pass  # `time` is the start.
    elif "status" in table and (table["status"] == "START").any():
        rows, ends = _pair_rows(table, table.get_values(time))
        table.file_format = table.file_format and "START and STOP rows"
    elif frames and "score" not in table and _are_consecutive(table, frames):
        time = frames
        rows, ends = _join_frames(table, table.get_values(time))
        table.file_format = table.file_format and PER_FRAME_FORMAT
    elif options.point_length or (table["status"] == "POINT").all():
        ends = table.get_values(time).copy()
        table.add_constant_column("status", "POINT")
    else:
        error = table.make_missing_column_error("an end or a duration", "end=...")
        raise InputError(
            f"{error}, or give --point-length if each {time.text!r} is a point event"
            + ("; per-frame labels need a row for every frame, and no score" if frames else "")
        )
    if rows is not None:
        table.select_rows(rows)
    start_values, unit_suffix = table.get_values(time), time.role.removeprefix(time.base_role)
    table.drop_columns([*starts, *times])
    table.columns[time._replace(role=f"start{unit_suffix}")] = start_values
    if ends is not None:
        table.columns[ColumnSpec("", f"end{unit_suffix}")] = ends


def _are_consecutive(table: Table, column: ColumnSpec) -> bool:
    """Return whether most frames follow another of the same video, unlike point events."""
    frames = table.get_values(column)
    steps = np.diff(frames[np.lexsort((frames, table.videos[1]))])
    return (steps == 1).sum() > (steps > 1).sum()


def _list_track_keys(table: Table, *roles: str) -> list[tuple]:
    columns = [column for role in roles for column in table.find_columns(role)]
    keys = list(zip(*map(table.get_values, columns), strict=True)) or [()] * table.row_count
    normalized = {key: tuple(map(normalize_text, key)) for key in set(keys)}
    return [normalized[key] for key in keys]


def _pair_rows(table: Table, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the START and POINT rows, and the time at which each ends."""
    # In BORIS, an event can start in one media file of an observation and stop in the next.
    keys = _list_track_keys(
        table, "observation" if "playlist" in table else "video", "track", "label"
    )
    statuses, ends, started = table["status"], times.copy(), dict[tuple, int]()
    for row in np.flatnonzero(np.isnan(times) == statuses.astype(bool)):
        raise table.make_row_error(row, "needs both a time and START, STOP or POINT; add it")
    unstopped = "is a START without a STOP for the same subject and label; add or remove a row"
    for row in np.argsort(times, kind="stable").tolist():
        if statuses[row] == "START" and started.setdefault(keys[row], row) != row:
            raise table.make_row_error(started[keys[row]], unstopped)
        if statuses[row] == "STOP":
            if keys[row] not in started:
                raise table.make_row_error(row, "is a STOP without a START; add or remove a row")
            ends[started.pop(keys[row])] = times[row]
    for row in started.values():
        raise table.make_row_error(row, unstopped)
    rows = np.flatnonzero(statuses != "STOP")
    return rows, ends[rows]


def _join_frames(table: Table, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each run of consecutive frames with one label, and its last frame."""
    if "label" not in table:
        raise table.make_missing_column_error("one column of per-frame labels", "label=...")
    for row in np.flatnonzero(frames != np.floor(frames)):
        raise table.make_row_error(row, "has no whole frame number; give one in every row")
    indices: defaultdict[tuple, int] = defaultdict(lambda: len(indices))
    tracks = np.array([indices[key] for key in _list_track_keys(table, "video", "track", "label")])
    order = np.lexsort((frames, tracks))
    is_first = np.r_[True, (np.diff(tracks[order]) != 0) | (np.diff(frames[order]) > 1)]
    rows, ends = order[is_first], frames[order[np.roll(is_first, -1)]]
    return np.sort(rows), ends[np.argsort(rows)]
