"""Cues (timed text), and the WebVTT and SRT subtitle writers."""

import html
import math
import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from lasagne_daps.common.files import PathLike, write_text

# Labels that apply at the same time score about equally, whereas a runner-up scores much lower.
SIMULTANEOUS_SCORE_RATIO = 2 / 3


@dataclass(frozen=True)
class Cue:
    """A text that applies to one segment of a video.

    Parameters
    ----------
    start, end : float
        The segment, in seconds from the start of the video.
    text : str
        A label or a sentence.
    score : float, optional
        The model's confidence.
    """

    start: float
    end: float
    text: str
    score: float | None = None

    def __post_init__(self) -> None:
        if not -math.inf < self.start <= self.end < math.inf:
            raise ValueError(f"start={self.start} and end={self.end} must be finite and in order")


def suppress_duplicates(
    segments: np.ndarray, labels: Any, max_count: int | None = None, scores: Any = None
) -> list[int]:
    """Return the indices of up to `max_count` segments that do not duplicate a better one.

    `segments` has shape (n, 2) and is sorted best first. A segment duplicates a better one:

    - with the same label, if they overlap by at least a fifth of the shorter one;
    - with another label, if their tIoU exceeds 0.5, unless `scores` gives it at least
      `SIMULTANEOUS_SCORE_RATIO` of the better one's score.
    """
    bounds = np.asarray(segments, float).reshape(-1, 2).tolist()
    kept: list[int] = []
    # Both are sorted by start, so that a segment is compared only with its neighbors.
    kept_by_label: dict[Any, list[tuple[float, float]]] = defaultdict(list)
    kept_by_start: list[tuple[float, float, int]] = []
    for index, ((start, end), label) in enumerate(zip(bounds, labels, strict=True)):
        if len(kept) == max_count:
            break
        if _overlaps_any(start, end, kept_by_label[label]) or any(
            scores is None or scores[index] < SIMULTANEOUS_SCORE_RATIO * scores[better]
            for better in _find_coinciding(start, end, kept_by_start)
        ):
            continue
        kept.append(index)
        insort(kept_by_label[label], (start, end))
        insort(kept_by_start, (start, end, index))
    return kept


def _overlaps_any(start: float, end: float, others: list[tuple[float, float]]) -> bool:
    """Return whether a segment overlaps one of `others` by a fifth of the shorter of the two.

    No segment of `others` contains another, so their ends are sorted too.
    """
    for position in range(bisect_left(others, start, key=itemgetter(1)), len(others)):
        other_start, other_end = others[position]
        if other_start > end:
            break
        intersection = min(end, other_end) - max(start, other_start)
        if intersection >= min(end - start, other_end - other_start) / 5:
            return True
    return False


def _find_coinciding(
    start: float, end: float, others: list[tuple[float, float, int]]
) -> Iterator[int]:
    """Yield the indices of the `others` whose tIoU with a segment exceeds 0.5."""
    # Such a segment is less than twice as long, so it starts less than one length earlier.
    first, last = bisect_left(others, (2 * start - end,)), bisect_left(others, (end,))
    for other_start, other_end, index in others[first:last]:
        intersection = min(end, other_end) - max(start, other_start)
        if 2 * intersection > max(end, other_end) - min(start, other_start):
            yield index


def format_timestamp(seconds: float) -> str:
    """Format `seconds` as hh:mm:ss.ttt. Negative times are clipped to zero."""
    minutes, milliseconds = divmod(max(0, round(seconds * 1000)), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def sanitize_text(text: str) -> str:
    """Collapse whitespace, and replace NUL and the surrogates of non-UTF-8 file names."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", " ".join(text.split()))


def write_webvtt(path: PathLike, cues: Iterable[Cue]) -> None:
    """Write WebVTT subtitles.

    Parameters
    ----------
    path : path-like
        The .vtt file to write.
    cues : iterable of Cue
        The subtitles, in any order. Markup in their text is escaped, and scores are appended.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     write_webvtt(Path(directory, "clip.vtt"), [Cue(4.0, 8.5, "jump", score=0.9)])
    ...     Path(directory, "clip.vtt").read_text().splitlines()
    ['WEBVTT', '', '00:00:04.000 --> 00:00:08.500', 'jump (0.90)']
    """
    blocks = [
        f"{timing}\n{html.escape(text, quote=False)}\n" for timing, text in _format_cues(cues)
    ]
    write_text(path, "\n".join(["WEBVTT\n", *blocks]))


def write_srt(path: PathLike, cues: Iterable[Cue]) -> None:
    """Write SubRip (SRT) subtitles. The parameters are those of `write_webvtt`."""
    blocks = []
    for number, (timing, text) in enumerate(_format_cues(cues), 1):
        # SubRip has no escapes, so insert an invisible word joiner to disable each tag.
        escaped = re.sub(r"<(?=[/a-zA-Z])|\{(?=\\)", "\\g<0>\u2060", text)
        blocks.append(f"{number}\n{timing.replace('.', ',')}\n{escaped}\n")
    write_text(path, "\n".join(blocks))


def _format_cues(cues: Iterable[Cue]) -> Iterator[tuple[str, str]]:
    """Yield the timing line and text of each cue, sorted by start time."""
    for cue in sorted(cues, key=lambda cue: cue.start):
        # Both formats require end > start, so a cue lasts at least 1 ms.
        end = max(cue.end, (max(0, round(cue.start * 1000)) + 1) / 1000)
        score = "" if cue.score is None else f" ({cue.score:.2f})"
        timing = f"{format_timestamp(cue.start)} --> {format_timestamp(end)}"
        yield timing, sanitize_text(cue.text) + score
