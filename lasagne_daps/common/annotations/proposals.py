"""Read scored segments (proposals and detections) from any supported file format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lasagne_daps.common.annotations.interpretation import report_interpretation
from lasagne_daps.common.annotations.labels import read_labels, rename_labels
from lasagne_daps.common.annotations.parsers import (
    Columns,
    LabelMap,
    ParseOptions,
    Source,
    Table,
    read_table,
)
from lasagne_daps.common.annotations.point_events import resolve_point_events
from lasagne_daps.common.annotations.time_units import read_times
from lasagne_daps.common.annotations.types import convert_segments
from lasagne_daps.common.errors import InputError, require_positive
from lasagne_daps.common.files import PathLike


@dataclass(frozen=True, eq=False)
class VideoProposals:
    """The n proposals or detections of one video, in any order.

    Parameters
    ----------
    segments : ndarray of shape (n, 2)
        The start and end of each proposal.
    scores : ndarray of shape (n,)
        Their confidence scores; higher is better.
    fps : float, optional
        The video's frame rate.
    labels : ndarray of shape (n,), optional
        The class of each detection. None for proposals.
    """

    segments: np.ndarray
    scores: np.ndarray
    fps: float | None = None
    labels: np.ndarray | None = None

    def select_top(self, top: int | None = None) -> "VideoProposals":
        """Sort by decreasing score, keeping the order of ties.

        Parameters
        ----------
        top : int, optional
            The number of proposals to keep. All by default.

        Returns
        -------
        VideoProposals
            The highest-scoring proposals, best first.
        """
        order = np.argsort(-self.scores, kind="stable")[:top]
        labels = None if self.labels is None else np.asarray(self.labels, object)[order]
        return VideoProposals(self.segments[order], self.scores[order], self.fps, labels)


@dataclass(frozen=True, eq=False)
class Proposals:
    """The proposals or detections of several videos.

    Parameters
    ----------
    videos : dict of str to VideoProposals
        The proposals by video name.
    unit : {"frames", "seconds", "fractions"}
        The unit of the segments. Frames are inclusive; fractions are of the video's duration.
    synthetic : bool
        True if they come from synthetic data or from a model trained on it.
    unit_assumed : bool
        True if neither the file nor the user specified the unit.
    notes : tuple of str
        Caveats to report with any metrics computed from these proposals.
    unused_options : mapping of str to str
        An error message for each option that had no effect; see `reject_unused_options`.
    has_scores : bool
        True if the file has scores or ranks, False if they come from the order of its rows.
    interpretation : dict
        How the file was read, as JSON values; see `format_interpretation`.
    """

    videos: dict[str, VideoProposals]
    unit: str
    synthetic: bool = False
    unit_assumed: bool = False
    notes: tuple[str, ...] = ()
    unused_options: Mapping[str, str] = field(default_factory=dict)
    has_scores: bool = True
    interpretation: dict[str, Any] = field(default_factory=dict)

    def get_segments(
        self,
        name: str,
        unit: str,
        fps: float | None,
        location: PathLike,
        duration: float | None = None,
    ) -> np.ndarray:
        """Return one video's segments in the requested unit.

        Parameters
        ----------
        name : str
            The video.
        unit : {"frames", "seconds"}
            The unit to convert to.
        fps : float or None
            The frame rate to use if the video has none.
        location : path-like
            The file to name in error messages.
        duration : float, optional
            The video's length in seconds. Required if the segments are stored as fractions.

        Returns
        -------
        ndarray of shape (n, 2)
            The start and end of each proposal.
        """
        video, location = self.videos[name], f"{location}, video {name!r}"
        segments, source_unit = video.segments, self.unit
        if source_unit == "fractions" and len(segments):
            if not duration:
                raise InputError(
                    f"{location}: its times are fractions of the video, but the annotations give "
                    "no duration; add the duration to them, or give --unit seconds"
                )
            segments, source_unit = segments * duration, "seconds"
        if unit == source_unit:
            return segments
        return convert_segments(segments, unit, video.fps or fps, location)


def read_proposals(
    path: Source | Proposals,
    unit: str | None = None,
    *,
    columns: Columns = None,
    label_map: LabelMap = None,
    point_length: float | None = None,
    shared: bool = False,
) -> Proposals:
    """Read proposals or detections in any format that docs/formats.md lists.

    Parameters
    ----------
    path : path-like, dict or Proposals
        A file, a directory with one table per video, or a dictionary. The dictionary maps each
        video name to (n, 3) rows of start, end and score, to a pair ``(segments, scores)``, or to
        an object with those two attributes.
    unit : {"seconds", "frames", "milliseconds", "fractions"}, optional
        The time unit, if the column names do not specify it. Dictionaries default to seconds.
    columns : str or mapping, optional
        The file's column names, as in ``"video=clip start=from end=to"``.
    label_map, point_length : optional
        As in `read_annotations`.
    shared : bool
        True if the options also apply to other files. They then do not override what
        this file specifies, and it is not an error if they have no effect on it.

    Returns
    -------
    Proposals
        Each video's segments and scores, in file order.

    Examples
    --------
    >>> proposals = read_proposals({"clip": [[10, 20, 0.4], [70, 80, 0.9]]})
    >>> proposals.unit
    'seconds'
    >>> proposals.videos["clip"].select_top(1).segments.tolist()
    [[70.0, 80.0]]
    """
    options = ParseOptions(
        "score", unit, columns, fallback_only=shared, label_map=label_map, point_length=point_length
    )
    if isinstance(path, Proposals):
        options.mark_all_unused("the proposals")
        videos = {name: _rename_video_labels(video, options) for name, video in path.videos.items()}
        return replace(path, videos=videos, unused_options=options.check_unused(shared))
    proposals = _build_proposals(_read_proposal_table(path, options), options, ranked=True)
    return replace(proposals, unused_options=options.check_unused(shared))


def read_segments(
    path: Source, unit: str | None = None, *, columns: Columns = None, top: int | None = None
) -> Proposals:
    """Read the segments of a proposal or annotation file.

    Scored segments are sorted best first, and `top` limits their number per video. Segments
    without scores keep their file order. The other parameters are those of `read_proposals`.
    """
    require_positive("--top", top, integer=True)
    options = ParseOptions("score", unit, columns)
    table = _read_proposal_table(path, options)
    ranked = _has_scores(table)
    if top and not ranked:
        raise InputError(f"{table.path}: has no scores to select the best by; leave out --top")
    proposals = _build_proposals(table, options, ranked)
    options.check_unused(shared=False)
    videos = {name: video.select_top(top) for name, video in proposals.videos.items()}
    return replace(proposals, videos=videos)


def _rename_video_labels(video: VideoProposals, options: ParseOptions) -> VideoProposals:
    if video.labels is None or not options.label_map:
        return video
    labels, keep = rename_labels(video.labels, options)
    return VideoProposals(video.segments[keep], video.scores[keep], video.fps, labels[keep])


def _read_proposal_table(path: Source, options: ParseOptions) -> Table:
    if isinstance(path, Mapping):
        path = {name: _to_json_entry(value) for name, value in path.items()}
    return read_table(path, options, "proposals")


def _build_proposals(table: Table, options: ParseOptions, ranked: bool) -> Proposals:
    """Group the rows by video. If `ranked` is False, the table may hold annotations."""
    times, labels = read_times(table, options), read_labels(table, options)
    is_point = resolve_point_events(table, times, labels, options, ranked=ranked)
    unit = "frames" if "frames" in times.bounds else next(iter(times.bounds), "seconds")
    segments = times.bounds.get(unit, np.full((table.row_count, 2), np.nan))
    has_times = ~np.isnan(segments[:, 0])
    if not times.bounds and ("sentence" in table or "score" in table):
        raise table.make_missing_column_error("a start and an end", "start=... end=...")
    scores, notes = _read_scores(table, options, ranked and has_times.any())
    for row in np.flatnonzero(np.where(has_times, np.isnan(scores), ~np.isnan(table["score"]))):
        raise table.make_row_error(
            row, "is missing a start, an end or a score; fix or remove the row"
        )
    is_proposal = has_times & ~is_point & ~labels.background & (ranked | ~labels.ambiguous)
    fps_by_video = table.metadata.get("fps")
    videos = {}
    for name, rows, table_fps in zip(
        table.videos[0], table.group_rows_by_video(is_proposal), times.fps, strict=True
    ):
        fps = fps_by_video.get(name) if isinstance(fps_by_video, Mapping) else None
        require_positive(f"{table.path}, video {name!r}: fps", fps)
        classes = None if labels.classes is None else labels.classes[rows]
        fps = float(table_fps) if table_fps > 0 else fps
        videos[name] = VideoProposals(segments.take(rows, axis=0), scores[rows], fps, classes)
    synthetic = table.metadata.get("synthetic") is True
    table.notes += notes if ranked else []
    interpretation = report_interpretation(
        table, videos=len(videos), segments=int(is_proposal.sum())
    )
    return Proposals(
        videos, unit, synthetic, times.unit_assumed, notes, {}, _has_scores(table), interpretation
    )


def _has_scores(table: Table) -> bool:
    return "score" in table or "rank" in table


def _to_json_entry(value: Any) -> Any:
    """Convert one video's proposal arrays to the dictionary that a JSON file would hold."""
    if hasattr(value, "segments") and hasattr(value, "scores"):
        # A model's `propose` returns integer frames, and its `detect` returns float seconds.
        in_frames = (
            isinstance(value, VideoProposals) and np.asarray(value.segments).dtype.kind == "i"
        )
        attributes = {key: getattr(value, key, None) for key in ("scores", "labels", "fps")}
        return {"segments in frames" if in_frames else "segments": value.segments, **attributes}
    if isinstance(value, tuple) and len(value) == 2 and np.ndim(np.array(value[0], object)) == 2:
        return {"segments": value[0], "scores": value[1]}
    return value


def _read_scores(
    table: Table, options: ParseOptions, ranked: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's score, and a note if the scores were derived from ranks or file order."""
    if "score" in table:
        return table["score"], ()
    if "rank" in table:
        return -table["rank"], ("the proposals have no scores, and are ranked by their rank",)
    # Any extra column could be the score, or could mean that the file holds annotations.
    base_roles = {options.resolve_column(name).base_role for name in table.column_names if name}
    extra_roles = base_roles - {"video", "start", "end", "length", "segments", "fps"}
    if ranked and extra_roles and not options.is_ignored("score"):
        error = table.make_missing_column_error("a score", "score=...")
        raise InputError(f'{error}, or "score=" to rank by file order')
    note = "the proposals have no scores, and are ranked by file order"
    return -np.arange(table.row_count, dtype=float), (note,)
