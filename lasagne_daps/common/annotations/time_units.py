"""Determine the time unit of a table's segments, and each video's length and frame rate."""

from dataclasses import dataclass, field

import numpy as np

from lasagne_daps.common.annotations.bounds import RENAME_HINT, find_video_maxima, read_bounds
from lasagne_daps.common.annotations.parsers import UNITS, ParseOptions, Table
from lasagne_daps.common.annotations.parsers.column_names import USER_RANK, recognize_column
from lasagne_daps.common.annotations.parsers.values import measure_resolution
from lasagne_daps.common.errors import InputError

_COMMON_FPS = (30, 25, 24, 60, 50, 30000 / 1001, 60000 / 1001, 24000 / 1001, 15, 10)
# Frame numbers may be rounded or truncated, and may start at 0 or 1.
_ROUNDING_TOLERANCE_FRAMES = 1.5
# A container's duration can exceed that of its frames, for instance because of its audio.
_LENGTH_TOLERANCE_SECONDS = 0.2
# With whole numbers, or by --unit, segments this long are plausible as frames or milliseconds.
_MIN_LENGTH_IN_FRAMES = 30


@dataclass
class SegmentTimes:
    """A table's segments and per-video time metadata. Unknown values are NaN.

    Attributes
    ----------
    bounds : dict of str to ndarray of shape (n_rows, 2)
        The start and end of each row, in each unit that the table provides.
    durations, n_frames, fps : ndarray of shape (n_videos,)
        Each video's length in seconds, length in frames, and frame rate.
    fps_implied : ndarray of bool, shape (n_videos,)
        True where `fps` was inferred from times given in both seconds and frames.
    unit_assumed : bool
        True if neither the file nor the user specified the unit.
    has_times : ndarray of bool, shape (n_rows,)
        False for the rows that have no start and end.
    """

    bounds: dict[str, np.ndarray]
    durations: np.ndarray
    n_frames: np.ndarray
    fps: np.ndarray
    fps_implied: np.ndarray
    unit_assumed: bool = False
    has_times: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @property
    def video_seconds(self) -> np.ndarray:
        """Each video's duration, or `n_frames / fps` where the duration is unknown."""
        return np.where(np.isnan(self.durations), self.n_frames / self.fps, self.durations)


def read_times(table: Table, options: ParseOptions, fps: float | None = None) -> SegmentTimes:
    """Read a table's segments, and resolve their unit and each video's frame rate.

    Parameters
    ----------
    table : Table
        The result of `read_table`.
    options : ParseOptions
        The options that it was read with. If their unit has no effect, it is marked as unused.
    fps : float, optional
        The user's frame rate, for videos that have none in the table.

    Returns
    -------
    SegmentTimes
        Its bounds are in "seconds", "frames" or both, or in "fractions" if the video lengths are
        unknown.

    Raises
    ------
    InputError
        If the unit is ambiguous, or the table's times, lengths and frame rates are inconsistent.
    """
    bounds = read_bounds(table)
    stated_fps = _reduce_per_video(table, "fps", table["fps"])
    durations, n_frames = (
        _reduce_per_video(table, f"the video's length in {unit}", table[f"total_{unit}"])
        for unit in UNITS[:2]
    )
    video_count = len(stated_fps)
    times = SegmentTimes(bounds, durations, n_frames, stated_fps, np.zeros(video_count, bool))
    unstated = np.isnan(stated_fps)
    user_fps = np.full(video_count, fps or np.nan)
    fitted_fps = _fit_fps(
        durations[:, None],
        n_frames[:, None],
        np.arange(video_count),
        user_fps,
        _LENGTH_TOLERANCE_SECONDS,
    )
    # Video lengths are approximate, so the user's frame rate wins within 1%.
    fitted_fps = np.where(abs(fitted_fps / user_fps - 1) < 0.01, user_fps, fitted_fps)
    times.fps = np.where(unstated, fitted_fps, stated_fps)

    used_units, unit_source = set(bounds), ""
    if (unitless := bounds.pop("", None)) is not None and not bounds.keys() - {"frames"}:
        unit = "seconds" if bounds else _infer_unit(table, unitless, times, options)
        bounds[unit], used_units, unitless = unitless, {unit, *bounds}, None
        unit_source = " (--unit)" if unit == options.unit else " (inferred from the values)"
    table.unit_description = " and ".join(sorted(used_units - {""})) + unit_source
    if options.unit not in (None, *used_units):
        unit_names = " and ".join(sorted(used_units - {""}))
        reason = f"its times are {unit_names}" if bounds else "has no times"
        options.unused_options["--unit"] = (
            f"{table.path}: {reason}, so --unit {options.unit} cannot apply; omit it, or "
            f"{RENAME_HINT}"
        )
    if "milliseconds" in bounds:
        seconds = bounds.pop("milliseconds") / 1000
        other_seconds = bounds.setdefault("seconds", seconds)
        tolerance = measure_resolution(other_seconds)
        _require_same_times(table, (abs(seconds - other_seconds) > tolerance).any(axis=1))
    if unitless is not None and "seconds" in bounds:
        # Times without a unit, beside times with one, must be the same times in some unit.
        ratios = _fit_fps(bounds["seconds"], unitless, table.videos[1], np.ones(video_count))
        _require_same_times(
            table,
            np.isnan(ratios)[table.videos[1]]
            & (unitless[:, 1] > 0)
            & (bounds["seconds"][:, 1] > 0),
        )
    if "fractions" in bounds and not np.isnan(times.video_seconds).any():
        bounds["seconds"] = bounds.pop("fractions") * times.video_seconds[table.videos[1], None]
    if len(bounds) > 1:
        _reconcile_units(table, times, stated_fps, fps)
    times.fps_implied = unstated & ~np.isnan(times.fps) & (times.fps != fps)
    times.fps[unstated & ~times.fps_implied] = np.nan
    times.has_times = np.zeros(table.row_count, bool)
    for segments in bounds.values():
        times.has_times |= ~np.isnan(segments[:, 0])
    _reject_mixed_columns(table, bounds)
    _reject_implausible_unit(table, times, options)
    return times


def _reduce_per_video(table: Table, description: str, values: np.ndarray) -> np.ndarray:
    """Return one value per video. Its rows must agree; blank and 0 mean unknown."""
    names, video_index = table.videos
    maxima = find_video_maxima(values, video_index, len(names))
    if not np.isnan(maxima).all():
        invalid = (values < 0) | ((values > 0) & (values < 0.999 * maxima[video_index]))
        for row in np.flatnonzero(invalid):
            conflict = f", and {maxima[video_index[row]]:g} in another row" * bool(values[row] > 0)
            raise table.make_row_error(
                row, f"{description} is {values[row]:g}{conflict}; give one value above 0"
            )
    return np.where(maxima > 0, maxima, np.nan)


def _infer_unit(
    table: Table, segments: np.ndarray, times: SegmentTimes, options: ParseOptions
) -> str:
    """Return the unit of `segments` from a unit column, `options.unit` or the values themselves."""
    if roles := {recognize_column(f"start {cell}").role for cell in set(table["unit"]) if cell}:
        if len(roles) > 1 or "_" not in (role := roles.pop()):
            raise InputError(
                f"{table.path}: its unit column does not give a single time unit; {RENAME_HINT}"
            )
        return role.partition("_")[2]
    user_unit, ends = options.unit, segments[:, 1]
    if np.isnan(ends).all():
        return user_unit or "seconds"
    all_integers = not (segments != np.floor(segments))[~np.isnan(ends)].any()
    could_be_fractions = not all_integers and np.nanmax(ends) <= 1.1
    coverage = _compute_coverage(table, ends, times.video_seconds)
    if table.has_segment_pairs and 0.25 < coverage < 1.5:
        return "seconds"
    if user_unit and (
        all_integers or user_unit == "seconds" or (user_unit == "fractions" and could_be_fractions)
    ):
        return user_unit
    if (
        user_unit in ("frames", "milliseconds")
        and not (options.fallback_only or table.has_segment_pairs)
        and np.nanmedian(ends - segments[:, 0]) >= _MIN_LENGTH_IN_FRAMES
    ):
        return str(user_unit)
    if (
        all_integers
        and coverage > 3
        and _compute_coverage(table, ends, times.video_seconds * times.fps) < 1.1
    ):
        return "frames"
    if could_be_fractions and table.named_by_file:
        return "fractions"
    if could_be_fractions and not (coverage >= 0.1 or table.has_segment_pairs):
        raise InputError(
            f"{table.path}: start and end could be seconds or fractions of the video; "
            "give --unit seconds or --unit fractions"
        )
    # Pairs in JSON are seconds by convention, unless they are long and nothing confirms it.
    is_long = np.isnan(coverage) and np.nanmedian(ends - segments[:, 0]) >= _MIN_LENGTH_IN_FRAMES
    if all_integers and (
        not table.has_segment_pairs or (is_long and not table.metadata.get("database"))
    ):
        raise InputError(
            f"{table.path}: start and end could be seconds, frames or milliseconds; give --unit "
            f"seconds or --unit frames or --unit milliseconds, or {RENAME_HINT}"
        )
    times.unit_assumed = True
    return "seconds"


def _compute_coverage(table: Table, ends: np.ndarray, lengths: np.ndarray) -> float:
    """Return the median over videos of (last segment end / length); NaN if no length is known."""
    if np.isnan(lengths).all():
        return np.nan
    fractions = find_video_maxima(ends, table.videos[1], len(lengths)) / lengths
    return np.nan if np.isnan(fractions).all() else float(np.nanmedian(fractions))


def _fit_fps(
    seconds: np.ndarray,
    frames: np.ndarray,
    video_index: np.ndarray,
    preferred_fps: np.ndarray,
    min_tolerance_seconds: float = 0,
) -> np.ndarray:
    """Return the frame rate that converts each video's `seconds` to its `frames`, or NaN.

    Of the candidates that fit within rounding error, the first is chosen: `preferred_fps`, then
    `_COMMON_FPS`, then the least-squares estimate.
    """
    known = ~np.isnan(seconds + frames)
    video_index = np.broadcast_to(video_index[:, None], known.shape)[known]
    seconds, frames, video_count = seconds[known], frames[known], len(preferred_fps)
    with np.errstate(all="ignore"):
        numerator = np.bincount(video_index, seconds * frames, video_count)
        estimate = numerator / np.bincount(video_index, seconds**2, video_count)
    candidates = np.stack(np.broadcast_arrays(preferred_fps, *_COMMON_FPS, estimate))
    errors = np.stack(
        [
            find_video_maxima(abs(frames - seconds * fps[video_index]), video_index, video_count)
            for fps in candidates
        ]
    )
    tolerance_seconds = max(measure_resolution(seconds), min_tolerance_seconds)
    # A truncated end that excludes its own frame is up to 2 frames early.
    tolerances = np.fmax(_ROUNDING_TOLERANCE_FRAMES + candidates * tolerance_seconds, 2)
    fits = errors <= np.fmin.reduce(errors[:-1]) + _ROUNDING_TOLERANCE_FRAMES
    fits &= (errors <= tolerances) & (estimate > 0)
    first_fit = candidates[fits.argmax(axis=0), np.arange(video_count)]
    return np.where(fits.any(axis=0), first_fit, np.nan)


def _reconcile_units(
    table: Table, times: SegmentTimes, stated_fps: np.ndarray, user_fps: float | None
) -> None:
    """Infer each video's frame rate from a table that has both seconds and frames."""
    bounds, (names, video_index) = times.bounds, table.videos
    # The DAPs table has no end frame, and shifts a segment that starts at frame 0 to frame 1.
    has_frame_counts = "end_frames" not in table and not np.isnan(stated_fps).all()
    if has_frame_counts:
        bounds["frames"][:, 1] = np.where(
            bounds["frames"][:, 0] == 1, np.nan, bounds["frames"][:, 1]
        )
    preferred_fps = np.where(np.isnan(times.fps), user_fps or np.nan, times.fps)
    fitted_fps = _fit_fps(bounds["seconds"], bounds["frames"], video_index, preferred_fps)
    ends = bounds["seconds"][:, 1] + 0 * bounds["frames"][:, 1]  # NaN if either unit is missing.
    has_both = find_video_maxima(ends, video_index, len(names)) > 0
    if (unfitted := has_both & np.isnan(fitted_fps)).any():
        raise InputError(
            f"{table.path}, video {names[unfitted.argmax()]!r}: no frame rate converts its seconds "
            'to its frames; remove one column pair, or choose with --columns "start=... end=..."'
        )
    # 30 may stand for 29.97. The programs that write JSON pairs round frames more coarsely.
    conflicts = abs(fitted_fps / stated_fps - 1) > (0.01 if table.has_segment_pairs else 0.0015)
    if conflicts.sum() > table.has_segment_pairs * has_both.sum() / 2:
        raise InputError(
            f"{table.path}: its frames and seconds imply {fitted_fps[conflicts][0]:.4g} fps, but "
            f'it states {stated_fps[conflicts][0]:g}; fix that, or ignore it with --columns "fps="'
        )
    if user_fps:
        differs_from_user = np.isnan(times.fps) & (abs(fitted_fps - user_fps) > 0)
        if differs_from_user.sum() > has_both.sum() / 2:
            table.notes.append("the frames are ignored, because they are not at the rate of --fps")
            del bounds["frames"]  # They refer to a copy of the videos at another frame rate.
            return
    # RTD-Net states 30 fps for every video, and computed its durations from that value.
    table.changed["frame rates replaced by the one that the frames imply"] += int(conflicts.sum())
    times.durations = np.where(conflicts, times.n_frames / fitted_fps, times.durations)
    times.fps = np.where(np.isnan(fitted_fps) | has_frame_counts, times.fps, fitted_fps)
    if table.has_segment_pairs or has_frame_counts:
        del bounds["frames"]  # The programs that write these files round frames differently.


def _require_same_times(table: Table, differs: np.ndarray) -> None:
    """Raise at the first row in which two pairs of time columns disagree."""
    for row in np.flatnonzero(differs):
        starts, ends = (
            [c.text for c in table.columns if c.base_role == r] for r in ("start", "end")
        )
        choices = [f'"start={start} end={end}"' for start, end in zip(starts, ends, strict=False)]
        raise table.make_row_error(
            row,
            f"the columns {', '.join(map(repr, starts + ends))} give different times; choose with "
            f"--columns {' or '.join(choices)}",
        )


def _reject_mixed_columns(table: Table, bounds: dict[str, np.ndarray]) -> None:
    """Raise if a row has its times in different columns than the other rows."""
    starts = {spec: values for spec, values in table.columns.items() if spec.base_role == "start"}
    if len(starts) > 1 and not any(column.rank == USER_RANK for column in starts):
        has_start = ~np.isnan(list(starts.values())).all(axis=0)
        for unit, segments in bounds.items():
            for row in np.flatnonzero(has_start & np.isnan(segments[:, 0])):
                raise table.make_row_error(
                    row,
                    f"is missing a start and an end in {unit}; use the same columns in all rows",
                )


def _reject_implausible_unit(table: Table, times: SegmentTimes, options: ParseOptions) -> None:
    """Raise if the times cannot be in the unit that was resolved for them."""
    lengths_by_unit = {"seconds": times.video_seconds, "frames": times.n_frames}
    for unit, segments in times.bounds.items():
        lengths = lengths_by_unit.get(unit, np.full(1, np.nan))
        if (coverage := _compute_coverage(table, segments[:, 1], lengths)) > 3:
            raise InputError(
                f"{table.path}: read as {unit}, its times are {coverage:.0f} times the length that "
                "it gives for the videos; give their unit with --unit or in the column names"
            )
    if "seconds" in times.bounds and table.has_clock_times and options.unit != "seconds":
        seconds = times.bounds["seconds"]
        if (seconds[:, 1] > 0).sum() >= 3 and not (seconds % 60 > 0).any():
            raise InputError(
                f"{table.path}: every time is a whole minute, as when a spreadsheet turns 1:05 "
                "into 1:05:00; write them as 0:01:05, or confirm them with --unit seconds"
            )
