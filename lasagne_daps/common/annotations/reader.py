"""Read an annotation file into each video's segments, labels and sentences."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from math import isnan

import numpy as np

from lasagne_daps.common.annotations.interpretation import report_interpretation
from lasagne_daps.common.annotations.labels import Labels, read_labels, rename_labels
from lasagne_daps.common.annotations.parsers import (
    Columns,
    LabelMap,
    ParseOptions,
    Source,
    Table,
    read_table,
)
from lasagne_daps.common.annotations.parsers.values import normalize_text
from lasagne_daps.common.annotations.point_events import resolve_point_events
from lasagne_daps.common.annotations.subsets import read_subsets, select_subset
from lasagne_daps.common.annotations.time_units import read_times
from lasagne_daps.common.annotations.types import Annotations, Video
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError, require_type


def read_annotations(
    path: Source | Annotations,
    *,
    subset: str | None = None,
    prefer: str | None = None,
    fps: float | None = None,
    unit: str | None = None,
    columns: Columns = None,
    label_map: LabelMap = None,
    point_length: float | None = None,
    shared: bool = False,
) -> Annotations:
    """Read annotations in any format that docs/formats.md lists.

    Parameters
    ----------
    path : path-like, dict or Annotations
        A file, a directory, or a dictionary that maps each video name to its (M, 2) segments or to
        ``{"segments": ..., "labels": ..., "sentences": ..., "duration": ..., "fps": ...}``.
    subset : str, optional
        The subset (data set split) to read, if the file has several.
    prefer : {"train", "test"}, optional
        If `subset` is not given, read the subset that is conventionally used for this purpose.
    fps : float, optional
        The frame rate of videos for which the file specifies none.
    unit : {"seconds", "frames", "milliseconds", "fractions"}, optional
        The time unit, if the column names do not specify it. Dictionaries default to seconds.
    columns : str or mapping, optional
        The file's column names, as in ``"video=clip start=from end=to"``.
    label_map : str, path-like or mapping, optional
        New names for labels: ``"7=Diving 9=Golf swing"``, a file of such pairs, or a dictionary.
    point_length : float, optional
        The length in seconds of a segment centered on each point event. Without it, point events
        are left out.
    shared : bool
        True if the options also apply to other files, so that it is not an error if they have no
        effect on this one. Pass all the results to `reject_unused_options` afterwards.

    Returns
    -------
    Annotations
        A mapping from video name to `Video`, in file order.

    Raises
    ------
    InputError
        If the file is invalid or ambiguous, or if an option has no effect.

    Examples
    --------
    >>> annotations = read_annotations({"clip": {"segments": [[1.0, 2.5]], "labels": ["jump"]}})
    >>> annotations["clip"].labels
    ('jump',)
    >>> annotations["clip"].frames(fps=30).tolist()
    [[30, 75]]
    """
    require_type("subset", subset, str | None, "its name")
    options = ParseOptions(
        "label", unit, columns, fps=fps, label_map=label_map, point_length=point_length
    )
    if isinstance(path, Annotations):
        source, videos, table = str(path.path), list(path.values()), None
        has_scores, interpretation = path.has_scores, path.interpretation
        options.mark_all_unused(source)
        videos = [_rename_video_labels(v, options) for v in videos] if options.label_map else videos
    else:
        table = read_table(path, options, "annotations")
        source, has_scores = table.path, "score" in table
        videos = _build_videos(table, options)
    if not videos:
        raise InputError(f"{source}: contains no videos; check that it is the annotation file")
    unused_options, video_count = options.check_unused(shared), len(videos)
    if subset is not None or table is not None:
        videos = select_subset(videos, subset, prefer, source)
    videos = [replace(v, fps=fps, fps_assumed=True) if fps and not v.fps else v for v in videos]
    if table is not None:
        table.left_out["videos of other subsets"] += video_count - len(videos)
        segment_count = sum(len(video.ambiguous) for video in videos)
        interpretation = report_interpretation(
            table, videos=len(videos), segments=segment_count, subset=videos[0].subset
        )
    return Annotations(source, videos, unused_options, has_scores, interpretation)


def merge_annotations(files: Sequence[Annotations]) -> Annotations:
    """Combine the videos of several annotation files.

    Parameters
    ----------
    files : sequence of Annotations
        Results of `read_annotations`.

    Returns
    -------
    Annotations
        All their videos, under the path of the first file.

    Raises
    ------
    InputError
        If a video is in two files, or if only some of the files have labels.
    """
    if len(files) == 1:
        return files[0]
    videos: dict[str, Video] = {}
    for file in files:
        for name, other in match_names(file, videos).items():
            raise InputError(
                f"{file.path}: the video {name!r} is also in {videos[other].source}; "
                "keep all of a video's annotations in one file"
            )
        videos |= file
    path_by_has_labels = {bool(v.labels): v.source for v in videos.values() if len(v.ambiguous)}
    if len(path_by_has_labels) > 1 and not all(
        v.sentences or not len(v.ambiguous) for v in videos.values()
    ):
        raise InputError(
            f"{path_by_has_labels[False]}: has no labels, but {path_by_has_labels[True]} has; "
            'add them, or ignore all labels with --columns "label="'
        )
    unused_options = {
        option: message
        for option, message in files[0].unused_options.items()
        if all(option in file.unused_options for file in files)
    }
    has_scores = any(file.has_scores for file in files)
    interpretation = {"files": [file.interpretation for file in files]}
    return Annotations(files[0].path, videos.values(), unused_options, has_scores, interpretation)


def _rename_video_labels(video: Video, options: ParseOptions) -> Video:
    if not video.labels:
        return video
    labels, keep = rename_labels(video.labels, options)
    return replace(
        video,
        bounds={unit: segments[keep] for unit, segments in video.bounds.items()},
        labels=tuple(labels[keep]),
        ambiguous=(video.ambiguous | (labels == "Ambiguous"))[keep],
        sentences=tuple(compress(video.sentences, keep)),
        query_ids=tuple(compress(video.query_ids, keep)),
    )


def _build_videos(table: Table, options: ParseOptions) -> list[Video]:
    if "results" in table.metadata:
        raise InputError(f"{table.path}: contains results, not annotations; swap the two files")
    times, labels = read_times(table, options, options.fps), read_labels(table, options)
    if "fractions" in times.bounds:
        raise InputError(
            f"{table.path}: its times are fractions of the videos; add a column 'video-duration'"
        )
    sentences = np.array(list(map(normalize_text, table["sentence"])), object)
    has_times, is_annotation = (
        times.has_times,
        _find_annotations(table, times.has_times, sentences != "", labels),
    )
    is_annotation &= ~resolve_point_events(table, times, labels, options, ranked=False)
    declares_video = ~(has_times | is_annotation | labels.background)
    table.left_out["rows without times, which only name a video"] += int(declares_video.sum())
    if labels.classes is not None and (count := int((labels.classes[is_annotation] == "").sum())):
        table.notes.append(f"segments without a label: {count}")
    query_ids, has_queries = table["qid"], "qid" in table
    has_sentences = any(sentences[is_annotation])
    bounds = times.bounds or {"seconds": np.empty((table.row_count, 2))}
    video_metadata = (times.durations, times.fps, times.n_frames, times.fps_implied)
    videos = []
    for name, rows, subset, duration, fps, n_frames, fps_implied in zip(
        table.videos[0],
        table.group_rows_by_video(is_annotation),
        read_subsets(table),
        *(values.tolist() for values in video_metadata),
        strict=True,
    ):
        untimed = len(rows) and not has_times[rows[0]]
        videos.append(
            Video(
                name,
                {} if untimed else {unit: segments[rows] for unit, segments in bounds.items()},
                duration=None if isnan(duration) else duration,
                fps=None if isnan(fps) else fps,
                n_frames=None if isnan(n_frames) else round(n_frames),
                ambiguous=labels.ambiguous[rows],
                sentences=tuple(sentences[rows].tolist()) if has_sentences else (),
                subset=subset,
                source=table.path,
                labels=() if labels.classes is None else tuple(labels.classes[rows].tolist()),
                unit_assumed=times.unit_assumed,
                fps_implied=fps_implied,
                query_ids=tuple(query_ids[rows].tolist()) if has_queries else (),
            )
        )
    return videos


def _find_annotations(
    table: Table, has_times: np.ndarray, has_sentence: np.ndarray, labels: Labels
) -> np.ndarray:
    """Return a mask of the annotations. Other rows are background, or only declare a video."""
    video_index = table.videos[1]
    needs_times = has_sentence & np.isin(video_index, video_index[has_times])
    if labels.classes is not None:
        # A row needs times if rows with times use its class. If no row has times (a spreadsheet
        # formula may have left them all blank), every labelled row needs them.
        classes = set(labels.classes[has_times] if has_times.any() else labels.classes) - {""}
        blank_rows = np.flatnonzero(~has_times & ~has_sentence & ~labels.background)
        needs_times[blank_rows] = [label in classes for label in labels.classes[blank_rows]]
    for row in np.flatnonzero(needs_times & ~has_times):
        raise table.make_row_error(
            row, "is missing a start and an end; give them in every row, or in none"
        )
    return (has_times | has_sentence) & ~labels.background
