"""Identify point events, which have a time but no length, and leave them out or extend them."""

import numpy as np

from lasagne_daps.common.annotations.labels import Labels
from lasagne_daps.common.annotations.parsers import ParseOptions, Table
from lasagne_daps.common.annotations.time_units import SegmentTimes
from lasagne_daps.common.errors import InputError

# Published data sets have a few segments of length 0, which their official evaluators count.
_MAX_STRAY_FRACTION = 0.05


def resolve_point_events(
    table: Table, times: SegmentTimes, labels: Labels, options: ParseOptions, *, ranked: bool
) -> np.ndarray:
    """Give the point events `options.point_length` in `times`, or return them as a row mask.

    If `ranked`, the table holds predictions, in which a length of 0 is a model's error. Segments of
    length 0 are also kept for sentences, in ActivityNet's format, and in data given in memory.
    """
    is_action = times.has_times & ~labels.background
    is_empty = np.zeros(table.row_count, bool)
    for unit, segments in times.bounds.items():
        if unit != "frames" or options.point_length:
            is_empty |= is_action & (segments[:, 0] == segments[:, 1])
    is_point = is_action & (table["status"] == "POINT") if "status" in table else is_action & False
    if options.point_length:
        _extend_points(table, times, is_point | is_empty, options)
        return np.zeros(table.row_count, bool)
    keeps_empty = ranked or "sentence" in table or table.metadata.get("database")
    if is_empty.any() and table.file_format and not keeps_empty:
        if (is_empty & ~is_point).sum() > _MAX_STRAY_FRACTION * is_action.sum():
            is_point |= is_empty
        elif labels.classes is not None:
            with_length = set(labels.classes[is_action & ~is_empty])
            is_point[is_empty] |= [label not in with_length for label in labels.classes[is_empty]]
    if is_point.any() and not (is_action & ~is_point).any():
        raise InputError(
            f"{table.path}: its {is_point.sum()} events are points in time, so the end is missing; "
            "add an end to each, or give them a length in seconds with --point-length"
        )
    table.left_out["point events (--point-length gives them a length)"] += int(is_point.sum())
    if stray_count := int((is_empty & ~is_point).sum()):
        table.notes.append(f"segments of length 0, which count as usual: {stray_count}")
    return is_point


def _extend_points(
    table: Table, times: SegmentTimes, is_point: np.ndarray, options: ParseOptions
) -> None:
    """Center a segment of `options.point_length` seconds on each point, within its video."""
    if not is_point.any():
        options.unused_options["--point-length"] = (
            f"{table.path}: has no point events, so --point-length has no effect; omit it"
        )
        return
    video_index = table.videos[1][is_point]
    fps = np.where(np.isnan(times.fps), options.fps or np.nan, times.fps)[video_index, None]
    for unit, segments in times.bounds.items():
        scale = fps if unit == "frames" else np.full(1, 1 if unit == "seconds" else np.nan)
        if np.isnan(scale).any():
            raise InputError(
                f"{table.path}: its times are {unit}, and --point-length is in seconds; give --fps"
            )
        extended = segments[is_point, :1] + np.array([-0.5, 0.5]) * options.point_length * scale
        extended = np.fmin(extended.clip(0), times.video_seconds[video_index, None] * scale)
        segments[is_point] = extended.round(0 if unit == "frames" else 9)
    table.changed[f"point events extended to {options.point_length:g} s"] += len(video_index)
