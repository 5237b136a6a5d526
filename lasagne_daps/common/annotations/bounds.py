"""Read each row's start and end, and check that a duration column agrees with them."""

import numpy as np

from lasagne_daps.common.annotations.parsers import UNITS, Table
from lasagne_daps.common.annotations.parsers.column_names import USER_RANK, ColumnSpec
from lasagne_daps.common.annotations.parsers.values import measure_resolution
from lasagne_daps.common.errors import InputError

RENAME_HINT = "name the columns t-init and t-end for seconds, or f-init and f-end for frames"
# A duration may include the whole of the last frame.
_FRAME_SECONDS = 0.05
_SECONDS_PER_UNIT = {"seconds": 1, "milliseconds": 0.001}


def read_bounds(table: Table) -> dict[str, np.ndarray]:
    """Return (n_rows, 2) segments by the unit in their column names; the key "" means no unit.

    A duration column that holds the videos' lengths gets the role "total" in `table`.
    """
    bounds: dict[str, np.ndarray] = {}
    base_roles = {column.base_role for column in table.columns}
    lengths = [column for column in table.columns if column.base_role == "length"]
    for unit in ("", *UNITS):
        # A column without a unit that is paired with one in seconds is in seconds too.
        suffixes = ["_seconds", ""] if unit == "seconds" else [f"_{unit}" if unit else ""]
        starts, ends, durations = (
            [column for suffix in suffixes for column in table.find_columns(role + suffix)]
            for role in ("start", "end", "length")
        )
        ends += durations if "end" not in base_roles or unit == "frames" else []
        if not (starts and ends) or (unit and "_" not in starts[0].role + ends[0].role):
            continue
        segments = np.stack([table.get_values(starts[0]), table.get_values(ends[0])], axis=1)
        if ends[0] in lengths:
            if ends[0].rank != USER_RANK and _is_video_length(table, *segments.T[::-1]):
                if bounds:
                    continue
                error = table.make_missing_column_error(
                    "an end (the duration is the whole video's)", "end=..."
                )
                raise InputError(f'{error}, or "duration={ends[0].text}" if it is each segment\'s')
            lengths.remove(ends[0])
            # Round, so that 4.2 + 8.6 gives the same float as 12.8.
            segments[:, 1] = np.round(segments.sum(axis=1), 9) - (unit == "frames")
        if "status" in table:
            is_point = (table["status"] == "POINT") & np.isnan(segments[:, 1])
            segments[is_point, 1] = segments[is_point, 0]
        for row in np.flatnonzero(np.isnan(segments[:, 0]) != np.isnan(segments[:, 1])):
            raise table.make_row_error(
                row, "has only one of start and end; give both, or the same time for a point event"
            )
        bounds[unit] = segments
    if not bounds and {"start", "end"} & base_roles:
        if "start" in base_roles and base_roles & {"end", "length"}:
            raise InputError(f"{table.path}: has no start and end in one unit; {RENAME_HINT}")
        missing = "an end" if "start" in base_roles else "a start"
        raise table.make_missing_column_error(missing, "start=... end=...")
    for column in lengths:
        _resolve_duration(table, column, bounds)
    return bounds


def find_video_maxima(values: np.ndarray, video_index: np.ndarray, video_count: int) -> np.ndarray:
    """Return each video's maximum value, or NaN if it has none."""
    maxima = np.full(video_count, np.nan)
    if not np.isnan(values).all():
        np.fmax.at(maxima, video_index, values)
    return maxima


def _is_constant_per_video(table: Table, values: np.ndarray) -> bool:
    names, video_index = table.videos
    return not (values < find_video_maxima(values, video_index, len(names))[video_index]).any()


def _is_video_length(table: Table, lengths: np.ndarray, starts: np.ndarray) -> bool:
    """Return whether `lengths` could be those of the videos, in a table without ends."""
    return (
        _is_constant_per_video(table, lengths)
        and not _is_constant_per_video(table, starts)
        and np.mean(starts > 1.1 * lengths) < 0.1
    )


def _resolve_duration(table: Table, column: ColumnSpec, bounds: dict[str, np.ndarray]) -> None:
    """Find whether `column` has the lengths of the segments or of the videos; raise if neither."""
    is_named, unit = column.rank == USER_RANK, column.role.partition("_")[2]
    if column in table.parse_errors and not is_named:
        table.drop_columns([column])
        return
    lengths, conflict, fits_videos = table.get_values(column), None, True
    for bounds_unit, segments in bounds.items():
        if unit and bounds_unit and (unit == "frames") != (bounds_unit == "frames"):
            continue
        seconds = _SECONDS_PER_UNIT.get(bounds_unit, 1)
        scale = _SECONDS_PER_UNIT.get(unit, seconds) / seconds
        resolution = measure_resolution(segments)
        tolerance = 1.5 * max(resolution, measure_resolution(lengths) * scale)
        errors = abs(segments[:, 1] - segments[:, 0] - lengths * scale)
        if not (differs := errors > tolerance + _FRAME_SECONDS / seconds).any():
            return
        conflict = conflict or (int(differs.argmax()), *segments[differs.argmax()])
        # Whole numbers may be frames, and so may exceed a length in seconds.
        if bounds_unit in _SECONDS_PER_UNIT or resolution < 1:
            fits_videos &= np.mean(segments[:, 1] > 1.1 * lengths * scale) <= 0.1
    table.drop_columns([column])
    ends = [end for end in table.columns if end.base_role == "end"]
    if fits_videos and _is_constant_per_video(table, lengths):
        if (role := f"total_{unit or 'seconds'}") not in table:
            table.columns[column._replace(role=role)] = lengths
    elif conflict and ends and (is_named or ends[0].rank != USER_RANK):
        row, start, end = conflict
        raise table.make_row_error(
            row,
            f"the start {start:g} plus {column.text!r} ({lengths[row]:g}) is not {ends[0].text!r} "
            f'({end:g}); fix the row, or ignore one column with --columns "end=" or "duration="',
        )
