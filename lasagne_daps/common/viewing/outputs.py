"""Validate output paths by their suffix, and produce the views: subtitles and timelines."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError, logger, require_type
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.viewing.cues import Cue, write_srt, write_webvtt
from lasagne_daps.common.viewing.timeline import write_timeline

VIEW_SUFFIXES = (".vtt", ".srt", ".html")
DEFAULT_LABEL = "action"


def get_suffix(path: PathLike) -> str:
    """Return the lower-case suffix that selects the format; it is empty for /dev/stdout."""
    return Path(path).suffix.lower()


def validate_output_paths(
    paths: Sequence[PathLike], suffixes: Collection[str], video_count: int
) -> None:
    """Raise unless each path is writable and has one of `suffixes` or of `VIEW_SUFFIXES`.

    A view shows one video, so it requires `video_count` to be 1.
    """
    require_type("the outputs", paths, list | tuple, "a list of paths")
    for path in paths:
        require_type("an output", path, str | os.PathLike, "a path")
        if get_suffix(path) not in ("", *suffixes, *VIEW_SUFFIXES):
            supported = ", ".join([*suffixes, *VIEW_SUFFIXES])
            raise InputError(
                f"{path}: {get_suffix(path)} is not a supported output format; "
                f"use one of {supported}"
            )
        if get_suffix(path) in VIEW_SUFFIXES and video_count != 1:
            raise InputError(
                f"{path}: shows one video, not {video_count}; choose it with --name, or write .json"
            )
        target = Path(path).absolute()
        existing = next(
            candidate for candidate in (target, *target.parents) if os.access(candidate, os.F_OK)
        )
        if existing.is_dir() == (existing == target) or not os.access(existing, os.W_OK):
            raise InputError(f"{path}: cannot be written; give a file name in a writable directory")


def write_view(
    path: PathLike,
    name: str,
    cues: list[Cue],
    video: PathLike | None,
    synthetic: bool,
    annotations: Sequence[Cue] = (),
    threshold: float = 0,
    duration: float | None = None,
) -> None:
    """Write the cues of the video `name` as a timeline or as subtitles, by the suffix of `path`.

    Subtitles omit the cues that score below `threshold`; a timeline hides them initially.
    `duration` is as in `write_timeline`.
    """
    if get_suffix(path) == ".html":
        title = name + " (synthetic model or data)" * synthetic
        return write_timeline(
            path,
            cues,
            video,
            title,
            annotations=annotations,
            threshold=threshold,
            duration=duration,
        )
    visible = [cue for cue in cues if cue.score is None or cue.score >= threshold]
    if cues and not visible:
        logger.warning(
            "%s: is empty, because no score reaches %.2f; see --min-score", path, threshold
        )
    write_subtitles = write_srt if get_suffix(path) == ".srt" else write_webvtt
    return write_subtitles(
        path, [replace(cue, text="[synthetic] " * synthetic + cue.text) for cue in visible]
    )


def make_annotation_cues(
    annotations: Mapping[str, Video], name: str, fps: float | None, text_field: str
) -> list[Cue]:
    """Return the annotations of the video `name`. `text_field` is "labels" or "sentences"."""
    cues = []
    for video in (annotations[matched_name] for matched_name in match_names(annotations, [name])):
        segments = np.sort(video.seconds(fps)).tolist() if video.timed else []
        texts = getattr(video, text_field) or [DEFAULT_LABEL] * len(segments)
        cues += [Cue(start, end, text) for (start, end), text in zip(segments, texts, strict=False)]
    return cues
