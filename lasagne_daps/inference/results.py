"""Writing proposals and detections in the format that each output path's suffix selects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.errors import InputError, require_positive
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.viewing.cues import Cue, suppress_duplicates
from lasagne_daps.common.viewing.outputs import (
    DEFAULT_LABEL,
    VIEW_SUFFIXES,
    get_suffix,
    make_annotation_cues,
    validate_output_paths,
    write_view,
)
from lasagne_daps.evaluation.proposal_files import Proposals, write_proposals

# If the model has no score threshold, it is half the video's top score, but at least this value.
MIN_DEFAULT_THRESHOLD = 0.1
TABLE_SUFFIXES = (".csv", ".txt")


def validate_selection(top: int | None, min_score: float | None) -> None:
    """Reject a `top` or `min_score` that is out of range."""
    require_positive("--top", top, integer=True)
    if min_score is not None and not (isinstance(min_score, Real) and 0 <= min_score <= 1):
        raise InputError(f"--min-score is {min_score!r}; give a number from 0 to 1")


def validate_output_options(
    paths: Sequence[PathLike],
    *,
    n_videos: int,
    seconds_known: bool,
    unit: str | None = None,
    top: int | None = None,
    min_score: float | None = None,
) -> None:
    """Reject arguments that `write_results` could not handle, so that inference can fail early."""
    validate_output_paths(paths, (*TABLE_SUFFIXES, ".json"), n_videos)
    validate_selection(top, min_score)
    non_tables = [path for path in paths if get_suffix(path) not in ("", *TABLE_SUFFIXES)]
    if unit not in (None, "seconds", "frames"):
        raise InputError(f"--unit is {unit!r}; give seconds or frames")
    if unit == "frames" and len(non_tables) == len(paths):
        raise InputError(
            "--unit frames applies only to tables of all results; write a .txt file, or omit --unit"
        )
    if not seconds_known and (in_seconds := paths if unit == "seconds" else non_tables):
        raise InputError(
            f"{in_seconds[0]}: needs times in seconds, but the frame rate is unknown; give --fps"
        )


def write_results(
    paths: Sequence[PathLike],
    proposals: Proposals,
    *,
    unit: str | None = None,
    fps: float | None = None,
    video: PathLike | Mapping[str, PathLike] | None = None,
    top: int | None = None,
    min_score: float | None = None,
    confident: float | None = None,
    annotations: Mapping[str, Video] | None = None,
    duration: float | None = None,
) -> None:
    """Write proposals or detections as tables, JSON, subtitles or an HTML timeline.

    Subtitles and the timeline are for a single video, and omit duplicates of an event. Subtitles
    also omit events below the score threshold.

    Parameters
    ----------
    paths : sequence of path-like
        The files to write. The suffix selects the format: a table (.csv, .txt), ActivityNet's JSON
        (.json), subtitles (.vtt, .srt) or a timeline (.html).
    proposals : Proposals
        A result of `propose` or `detect`.
    unit : {"frames", "seconds"}, optional
        The time unit of tables. The default is frames.
    fps : float, optional
        The frame rate of videos for which `proposals` has none.
    video : path-like or mapping of str to path-like, optional
        The video file, or each name's. The timeline plays it, and frame numbers are converted to
        its frame rate.
    top : int, optional
        Keep only this many results per video, by descending score.
    min_score : float, optional
        Keep only results with at least this score.
    confident : float, optional
        The model's score threshold, `about["min_score"]`. It selects the subtitles if neither `top`
        nor `min_score` is given.
    annotations : mapping of str to Video, optional
        Ground truth to show in the timeline.
    duration : float, optional
        The video's length in seconds. A timeline that prompts for the file checks its length.
    """
    require_positive("--fps", fps)
    n_videos = len(proposals.videos)
    validate_output_options(
        paths, n_videos=n_videos, seconds_known=True, unit=unit, top=top, min_score=min_score
    )
    files: Mapping[str, PathLike] = {}
    if isinstance(video, Mapping):
        files = video
    elif video and n_videos == 1:
        files = dict.fromkeys(proposals.videos, video)
    proposals = convert_to_video_fps(files, proposals)
    for path in paths:
        if get_suffix(path) not in VIEW_SUFFIXES:
            selected = _select_top(proposals, fps, top, min_score)
            write_proposals(path, selected, None if get_suffix(path) == ".json" else unit)
            continue
        [(name, events)] = (ranked := _select_top(proposals, fps)).videos.items()
        cues = _make_cues(ranked, name, top)
        ground_truth = make_annotation_cues(annotations or {}, name, events.fps, "labels")
        if {cue.text for cue in cues} == {DEFAULT_LABEL}:
            ground_truth = [replace(cue, text=DEFAULT_LABEL) for cue in ground_truth]
        threshold = _choose_threshold(events.scores, top, min_score, confident)
        write_view(
            path,
            name,
            cues,
            files.get(name),
            proposals.synthetic,
            ground_truth,
            threshold,
            duration,
        )


def select_confident_cues(
    proposals: Proposals, top: int | None, min_score: float | None, confident: float | None
) -> dict[str, list[Cue]]:
    """Return the events that each video's subtitles would show, sorted by start time."""
    ranked, selected = _select_top(proposals, None), {}
    for name, events in ranked.videos.items():
        threshold = _choose_threshold(events.scores, top, min_score, confident)
        cues = [cue for cue in _make_cues(ranked, name, top) if (cue.score or 0) >= threshold]
        selected[name] = sorted(cues, key=lambda cue: cue.start)
    return selected


def _make_cues(ranked: Proposals, name: str, top: int | None) -> list[Cue]:
    """Return up to `top` of a video's events, in seconds and without duplicates."""
    events, segments = (
        ranked.videos[name],
        ranked.get_segments(name, "seconds", None, "the results"),
    )
    segments = segments.clip(0)
    labels = [DEFAULT_LABEL] * len(segments) if events.labels is None else events.labels
    return [
        Cue(float(segments[i, 0]), float(segments[i, 1]), str(labels[i]), float(events.scores[i]))
        for i in suppress_duplicates(segments, labels, top, events.scores)
    ]


def _choose_threshold(
    scores: np.ndarray, top: int | None, min_score: float | None, confident: float | None
) -> float:
    default_threshold = max(MIN_DEFAULT_THRESHOLD, float(scores.max(initial=0)) / 2)
    choices = (min_score, 0 if top else None, confident, default_threshold)
    return next(choice for choice in choices if choice is not None)


def convert_to_video_fps(files: Mapping[str, PathLike], proposals: Proposals) -> Proposals:
    """Convert frame numbers from the model's frame rate to that of each video's file."""
    if not files or proposals.unit != "frames":
        return proposals
    from lasagne_daps.common.video.decoding import read_fps

    videos = dict(proposals.videos)
    for name, events in proposals.videos.items():
        if events.fps and name in files and (video_fps := read_fps(files[name])) != events.fps:
            segments = np.round(events.segments * video_fps / events.fps)
            videos[name] = replace(events, segments=segments, fps=video_fps)
    return replace(proposals, videos=videos)


def _select_top(
    proposals: Proposals, fps: float | None, top: int | None = None, min_score: float | None = None
) -> Proposals:
    """Sort each video's proposals by score, apply `top` and `min_score`, and fill in `fps`."""
    videos = {}
    for name, events in proposals.videos.items():
        indices = np.argsort(-events.scores, kind="stable")[:top]
        indices = indices[events.scores[indices] >= min_score] if min_score else indices
        arrays = {key: value[indices] for key, value in vars(events).items() if np.ndim(value)}
        videos[name] = replace(events, **arrays, fps=events.fps or fps)
    return replace(proposals, videos=videos)
