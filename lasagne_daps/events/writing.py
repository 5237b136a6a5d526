"""Select the confident events of each video, and write them in the formats of the output paths."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lasagne_daps.common.errors import InputError, logger, require_type
from lasagne_daps.common.files import PathLike, check_outputs, compute_checksum, write_text
from lasagne_daps.common.video.clips import Clip, write_clips
from lasagne_daps.common.video.listing import find_videos
from lasagne_daps.common.viewing.cues import Cue
from lasagne_daps.evaluation.proposal_files import Proposals
from lasagne_daps.events import label_studio
from lasagne_daps.events.elan import write_eaf
from lasagne_daps.events.tables import get_totals_path, write_csv_tables, write_workbook
from lasagne_daps.inference.results import (
    convert_to_video_fps,
    select_confident_cues,
    validate_selection,
)

EVENT_SUFFIXES = (".csv", ".xlsx", ".eaf", label_studio.SUFFIX)
VIDEO_PLACEHOLDER = "{video}"
# Two such parts and the times stay below the 255 bytes that file systems allow in a name.
_MAX_NAME_PART_BYTES = 80


def get_event_suffix(path: PathLike) -> str | None:
    """Return the element of `EVENT_SUFFIXES` that `path` ends in, if any."""
    return next((suffix for suffix in EVENT_SUFFIXES if str(path).lower().endswith(suffix)), None)


def expand_video_placeholder(path: PathLike, names: Collection[str]) -> dict[str, Path]:
    """Return each video's output path, in a format that holds only one video."""
    if len(names) > 1 and VIDEO_PLACEHOLDER not in str(path):
        raise InputError(
            f"{path}: holds one video, not {len(names)}; give a path such as "
            f"'results/{VIDEO_PLACEHOLDER}{Path(path).suffix}' to write a file for each"
        )
    return {name: Path(str(path).replace(VIDEO_PLACEHOLDER, name)) for name in names}


def validate_event_outputs(
    paths: Sequence[PathLike], files: Mapping[str, Path], clips: PathLike | None
) -> None:
    """Reject outputs that `write_events` could not write, so that inference can fail early."""
    require_type("the outputs", paths, list | tuple, "a list of paths")
    for path in paths:
        require_type("an output", path, str | os.PathLike, "a path")
        if not (suffix := get_event_suffix(path)):
            raise InputError(f"{path}: is not an event format; use {', '.join(EVENT_SUFFIXES)}")
        if not files and suffix not in (".csv", ".xlsx"):
            raise InputError(f"{path}: links to the video files; give --video or --videos")
        targets = _list_targets(Path(path), files)
        check_outputs(targets)
        for target in targets:
            _reject_edited_file(target)
    if clips and not files:
        raise InputError(f"{clips}: clips are cut from the video files; give --video or --videos")
    if clips:
        check_outputs([Path(clips, "clip.mp4")])


def write_events(
    paths: Sequence[PathLike],
    detections: Proposals,
    *,
    videos: PathLike | Mapping[str, Path] | None = None,
    clips: PathLike | None = None,
    top: int | None = None,
    min_score: float | None = None,
    confident: float | None = None,
    labels: Sequence[str] = (),
) -> dict[str, list[Cue]]:
    """Write the confident events of all videos, in seconds, for a person to read or correct.

    The events are those of `write_results`' subtitles. `read_annotations` reads every format.

    Parameters
    ----------
    paths : sequence of path-like
        The files to write: a workbook (.xlsx), a comma-separated table (.csv), Label Studio tasks
        (.labelstudio.json), or ELAN files (.eaf, with "{video}" in the path for several videos).
    detections : Proposals
        A result of `detect`, with each video's frame rate.
    videos : path-like or mapping of str to Path, optional
        The directory of the videos, or each name's file. Needed for ELAN, Label Studio and `clips`.
    clips : path-like, optional
        A directory in which to write each event as an MP4 file.
    top, min_score, confident
        As for `write_results`.
    labels : sequence of str
        Labels to offer in ELAN and Label Studio, besides those of the events.

    Returns
    -------
    dict of str to list of Cue
        Each video's events, by start time.

    Raises
    ------
    InputError
        If an output exists and is not as this function left it, since it may hold corrections.

    Examples
    --------
    >>> events = write_events(["events.xlsx"], detect(model, features))  # doctest: +SKIP
    """
    require_type("detections", detections, Proposals, "what `detect` returns")
    files = videos if isinstance(videos, Mapping) else find_videos(videos) if videos else {}
    if files and (missing := detections.videos.keys() - files.keys()):
        raise InputError(f"video {min(missing)!r} has detections but no file; check `videos`")
    files = {name: files[name] for name in detections.videos if files}
    validate_selection(top, min_score)
    validate_event_outputs(paths, files, clips)
    events = select_confident_cues(
        convert_to_video_fps(files, detections), top, min_score, confident
    )
    all_labels = sorted({*labels, *(cue.text for cues in events.values() for cue in cues)})
    for path in map(Path, paths):
        suffix = get_event_suffix(path)
        if suffix == ".eaf":
            for name, target in expand_video_placeholder(path, files).items():
                write_eaf(target, events[name], files[name], all_labels)
                _record_checksum(target)
            continue
        if suffix == ".csv":
            write_csv_tables(path, events)
        elif suffix == ".xlsx":
            write_workbook(path, events, detections.synthetic)
        else:
            label_studio.write_label_studio(path, events, files, all_labels)
        for target in _list_targets(path, files):
            _record_checksum(target)
    for name, video_clips in _name_clips(Path(clips), events).items() if clips else ():
        write_clips(files[name], video_clips)
    logger.info("%d events in %d videos", sum(map(len, events.values())), len(events))
    return events


def _list_targets(path: Path, names: Collection[str]) -> list[Path]:
    """Return every file that the output `path` stands for."""
    suffix = get_event_suffix(path)
    if suffix == ".eaf":
        return list(expand_video_placeholder(path, names).values())
    if VIDEO_PLACEHOLDER in str(path):
        raise InputError(f"{path}: holds all the videos; remove {VIDEO_PLACEHOLDER} from the path")
    if suffix == ".xlsx":
        return [path]
    return [path, get_totals_path(path) if suffix == ".csv" else label_studio.get_config_path(path)]


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _record_checksum(path: Path) -> None:
    write_text(_get_checksum_path(path), compute_checksum(path))


def _reject_edited_file(path: Path) -> None:
    if not (path.is_file() and path.stat().st_size):
        return
    with suppress(OSError):
        if _get_checksum_path(path).read_bytes() == compute_checksum(path).encode():
            return
    raise InputError(
        f"{path}: was edited or comes from elsewhere, and may hold corrections; "
        "move or delete it, or choose another --out"
    )


def _name_clips(directory: Path, events: Mapping[str, Sequence[Cue]]) -> dict[str, list[Clip]]:
    """Give each event a unique path, `<video>_<start>-<end>_<label>.mp4`."""
    clips: dict[str, list[Clip]] = {name: [] for name in events}
    counts: dict[str, int] = {}
    for name, cues in events.items():
        for cue in cues:
            times = f"{cue.start:08.2f}-{cue.end:08.2f}"
            stem = f"{_sanitize_name(name)}_{times}_{_sanitize_name(cue.text)}"
            count = counts[stem.casefold()] = counts.get(stem.casefold(), 0) + 1
            path = directory / (f"{stem}.mp4" if count == 1 else f"{stem}.{count}.mp4")
            clips[name].append(Clip(cue.start, cue.end, path))
    return clips


def _sanitize_name(text: str) -> str:
    """Keep only letters, digits, "_" and inner "-", which no shell or file system interprets."""
    name = re.sub(r"[^\w-]+", "_", text).strip("-_") or "_"
    return name.encode()[:_MAX_NAME_PART_BYTES].decode(errors="ignore")
