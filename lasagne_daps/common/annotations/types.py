"""The in-memory representation of annotations, shared by all file formats."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike


def convert_segments(
    segments: np.ndarray, unit: str, fps: float | None, location: str
) -> np.ndarray:
    """Convert (M, 2) `segments` to `unit`, "frames" or "seconds", from the other unit.

    frames = round(seconds * fps), with halves rounded to even. Error messages start with
    `location`.
    """
    if not len(segments):
        return np.empty((0, 2))
    if fps is None:
        raise InputError(f"{location}: a frame rate is needed to convert to {unit}; give --fps")
    if not 0 < fps < np.inf:
        raise InputError(f"{location}: fps={fps} is not a frame rate; give --fps above 0")
    segments = np.asarray(segments, np.float64)
    return np.round(segments * fps) if unit == "frames" else segments / fps


@dataclass(frozen=True, eq=False)
class Video:
    """The M annotations of one video, in file order, and the video's metadata.

    Parameters
    ----------
    name : str
        The video's name in the annotation file.
    bounds : mapping of str to ndarray of shape (M, 2)
        The segments in each unit that the file provides: "seconds", "frames" or both. Empty for
        sentences without timestamps.
    duration : float, optional
        The video's length in seconds.
    fps : float, optional
        The video's frame rate.
    n_frames : int, optional
        The video's length in frames.
    ambiguous : ndarray of bool, shape (M,), optional
        True for THUMOS14's "Ambiguous" segments. All False by default.
    sentences : tuple of str
        One sentence per segment, or empty if the file has none.
    subset : str, optional
        The data set split that the video belongs to, as the file spells it.
    source : str
        The annotation file's path, for error messages.
    labels : tuple of str
        One label per segment, or empty. Class names if the file has them, otherwise class indices.
    unit_assumed : bool
        True if neither the file nor the user specified the time unit.
    fps_assumed : bool
        True if `fps` is the user's default for videos without a frame rate.
    fps_implied : bool
        True if `fps` was inferred from times given in both units, or from the feature file.
    query_ids : tuple of str
        One identifier per segment, or empty. See `group_windows`.
    """

    name: str
    bounds: Mapping[str, np.ndarray]
    duration: float | None = None
    fps: float | None = None
    n_frames: int | None = None
    ambiguous: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    sentences: tuple[str, ...] = ()
    subset: str | None = None
    source: str = "annotations"
    labels: tuple[str, ...] = ()
    unit_assumed: bool = False
    fps_assumed: bool = False
    fps_implied: bool = False
    query_ids: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not len(self.ambiguous):
            segment_count = max(map(len, self.bounds.values()), default=len(self.sentences))
            object.__setattr__(self, "ambiguous", np.zeros(segment_count, bool))

    @property
    def timed(self) -> bool:
        """Whether the annotations have start and end times."""
        return bool(self.bounds)

    def group_windows(self) -> list[np.ndarray]:
        """Group the segments by the sentence that they answer.

        A sentence can have several windows, as in QVHighlights. Equal sentences are one group only
        if the file lists their windows together, or gives them the same `qid`.

        Returns
        -------
        list of ndarray of int
            The indices of each sentence's segments, in file order.
        """
        groups: dict[object, list[int]] = {}
        for index, sentence in enumerate(self.sentences):
            query_id = self.query_ids[index] if len(self.query_ids) == len(self.sentences) else ""
            groups.setdefault((query_id, sentence) if query_id else index, []).append(index)
        return [np.array(indices) for indices in groups.values()]

    def seconds(self, fps: float | None = None) -> np.ndarray:
        """Return the segments in seconds.

        Parameters
        ----------
        fps : float, optional
            The frame rate to use if the video has none.

        Returns
        -------
        ndarray of float64, shape (M, 2)
            The start and end of each segment.
        """
        return self._get_segments("seconds", fps).astype(np.float64)

    def frames(self, fps: float | None = None) -> np.ndarray:
        """Return the segments in frames.

        Parameters
        ----------
        fps : float, optional
            The frame rate to use if the video has none.

        Returns
        -------
        ndarray of int64, shape (M, 2)
            The first and last frame of each segment, inclusive.
        """
        return np.round(self._get_segments("frames", fps)).astype(np.int64)

    def _get_segments(self, unit: str, fps: float | None) -> np.ndarray:
        if unit in self.bounds:
            return self.bounds[unit]
        location = f"{self.source}, video {self.name!r}"
        if not self.timed:
            raise InputError(f"{location}: has no start and end times; add them, or use --columns")
        [segments] = self.bounds.values()
        return convert_segments(segments, unit, self.fps or fps, location)


class Annotations(Mapping[str, Video]):
    """A read-only mapping from video name to `Video`, as returned by `read_annotations`.

    Parameters
    ----------
    path : path-like
        The annotation file.
    videos : iterable of Video
        Its videos.
    unused_options : mapping of str to str, optional
        An error message for each option that had no effect; see `reject_unused_options`.
    has_scores : bool
        True if the file has a score column, which suggests that it holds predictions.
    interpretation : dict, optional
        How the file was read, as JSON values; see `format_interpretation`.
    """

    def __init__(
        self,
        path: PathLike,
        videos: Iterable[Video],
        unused_options: Mapping[str, str] | None = None,
        has_scores: bool = False,
        interpretation: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = Path(path)
        self.unused_options = unused_options or {}
        self.has_scores = has_scores
        self.interpretation = dict(interpretation or {})
        self._videos = {video.name: video for video in videos}

    def with_videos(self, videos: Iterable[Video]) -> "Annotations":
        """Return a copy with other videos.

        Parameters
        ----------
        videos : iterable of Video
            The videos of the copy.

        Returns
        -------
        Annotations
            With the same path and interpretation.
        """
        return Annotations(
            self.path, videos, self.unused_options, self.has_scores, self.interpretation
        )

    def __getitem__(self, name: str) -> Video:
        return self._videos[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._videos)

    def __len__(self) -> int:
        return len(self._videos)
