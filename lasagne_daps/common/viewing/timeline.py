"""Render a video and its segments as a self-contained HTML page."""

import base64
import math
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

from lasagne_daps.common.files import PathLike, write_atomically, write_text
from lasagne_daps.common.viewing.cues import Cue, sanitize_text

# A browser keeps several copies of embedded data in memory.
MAX_EMBEDDED_BYTES = 100 << 20
_MIN_VISIBLE_SECONDS = 10
# Keeps the chart narrower than Firefox's limit of about 17 million pixels.
_MAX_ZOOM = 8192


class _Segment(NamedTuple):
    """A cue's position. Annotations that overlap have different levels; a prediction has None."""

    cue: Cue
    lane_index: int
    level: int | None


def write_timeline(
    path: PathLike,
    cues: Iterable[Cue],
    video: PathLike | None,
    title: str,
    *,
    annotations: Iterable[Cue] = (),
    threshold: float = 0,
    duration: float | None = None,
) -> None:
    """Write an HTML timeline on which clicking a segment plays it. The page works offline.

    Parameters
    ----------
    path : path-like
        The .html file to write.
    cues : iterable of Cue
        The segments. Cues with the same text share a lane; lanes are in order of first appearance.
    video : path-like or None
        A video file in any format. A downscaled copy is embedded in the page or, if it exceeds
        100 MB, written to `<path>.mp4`. With None, the page prompts the viewer for the file.
    title : str
        The page's title.
    annotations : iterable of Cue
        Ground-truth segments, each drawn below the cues with the same text.
    threshold : float
        The initial value of the slider that hides cues with a lower score.
    duration : float, optional
        The video's length in seconds, if `video` is None. The page reports a chosen file of another
        length. Without it, the page can only report a file that ends before the last segment.

    Examples
    --------
    >>> with TemporaryDirectory() as directory:
    ...     write_timeline(Path(directory, "clip.html"), [Cue(4.0, 8.5, "jump")], None, "My video")
    ...     "jump, 0:04.0 to 0:08.5" in Path(directory, "clip.html").read_text()
    True
    """
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    cues = [_clip_to_video(cue) for cue in cues]
    annotations = [replace(_clip_to_video(cue), score=None) for cue in annotations]
    embedded_video = video_url = ""
    if video is not None:
        duration, embedded_video, video_url = _embed_or_copy_preview(Path(path), video)
    axis_duration = max([duration or 0, *(cue.end for cue in cues + annotations)]) or 1
    lanes, segments = _arrange_segments(cues, annotations)
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters.update(sanitize_text=sanitize_text, format_time=_format_time)
    max_zoom = min(max(axis_duration / _MIN_VISIBLE_SECONDS, 2), _MAX_ZOOM)
    page = environment.get_template("timeline.html").render(
        title=title,
        lanes=lanes,
        segments=segments,
        short_labels=all(len(label) <= 32 for label in lanes),
        annotated=bool(annotations),
        scores=[cue.score for cue in cues if cue.score is not None],
        threshold=threshold,
        duration=axis_duration,
        video_duration=duration and float(duration),
        max_log2_zoom=math.ceil(math.log2(max_zoom)),
        embedded_video=embedded_video,
        video_url=video_url,
    )
    write_text(path, page)


def _clip_to_video(cue: Cue) -> Cue:
    return replace(cue, start=max(cue.start, 0), end=max(cue.end, 0))


def _arrange_segments(
    cues: list[Cue], annotations: list[Cue]
) -> tuple[dict[str, int], list[_Segment]]:
    """Return each lane's number of annotation levels, and all segments sorted by start time."""
    level_ends: dict[str, list[float]] = {cue.text: [] for cue in cues + annotations}
    lane_indices = {text: index for index, text in enumerate(level_ends)}
    segments = [_Segment(cue, lane_indices[cue.text], None) for cue in cues]
    for cue in sorted(annotations, key=lambda cue: cue.start):
        ends = level_ends[cue.text]
        level = next((level for level, end in enumerate(ends) if end < cue.start), len(ends))
        ends[level : level + 1] = [cue.end]
        segments.append(_Segment(cue, lane_indices[cue.text], level))
    # Of two segments that start together, the shorter is drawn last, so both remain visible.
    segments.sort(key=lambda segment: (segment.cue.start, -segment.cue.end))
    return {text: len(ends) for text, ends in level_ends.items()}, segments


def _format_time(seconds: float) -> str:
    """Format `seconds` as m:ss.t, or as h:mm:ss.t from one hour."""
    minutes, remainder = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    prefix = f"{hours}:{minutes:02}" if hours else minutes
    return f"{prefix}:{remainder:04.1f}"


def _embed_or_copy_preview(page_path: Path, video: PathLike) -> tuple[float, str, str]:
    """Return the duration, the Base64 preview and its relative URL; one of the two is empty."""
    from lasagne_daps.common.viewing.preview import write_preview

    with TemporaryDirectory() as directory:
        preview = Path(directory, "preview.mp4")
        with write_atomically(preview) as temporary_path:
            duration = write_preview(temporary_path, video)
        if preview.stat().st_size <= MAX_EMBEDDED_BYTES:
            return duration, base64.b64encode(preview.read_bytes()).decode(), ""
        with write_atomically(f"{page_path}.mp4") as temporary_path:
            shutil.copyfile(preview, temporary_path)
    return duration, "", quote(os.fsencode(f"{page_path.name}.mp4"))
