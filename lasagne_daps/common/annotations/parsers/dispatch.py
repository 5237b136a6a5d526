"""Detect the format of an annotation or result file, and call its parser."""

import gc
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from lasagne_daps.common.annotations.parsers import (
    boris,
    elan,
    json_records,
    label_studio,
    plain_text,
    subtitles,
    tabular,
)
from lasagne_daps.common.annotations.parsers.column_choice import choose_columns
from lasagne_daps.common.annotations.parsers.column_names import (
    USER_RANK,
    normalize_name,
)
from lasagne_daps.common.annotations.parsers.elan_text import parse_elan_text
from lasagne_daps.common.annotations.parsers.event_rows import build_segments
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.annotations.parsers.text_io import parse_json, read_text
from lasagne_daps.common.annotations.parsers.workbook import read_workbook
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.files import PathLike

Source = PathLike | Mapping[str, Any] | list
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SUBTITLE_SUFFIXES = (".srt", ".vtt")
_UNSUPPORTED_SUFFIXES = {
    r"\.xls$": "a legacy Excel workbook",
    r"\.(ods|numbers)$": "a spreadsheet in a format other than .xlsx",
    r"\.(pkl|pickle|p|pt|pth)$": "a pickle",
    r"\.(npy|npz|mat|h5|hdf5|parquet|feather)$": "a binary file of arrays",
    r"\.(zip|gz|tar|tgz|bz2|xz|7z)$": "an archive",
    r"\.ya?ml$": "YAML",
}
_UNSUPPORTED_CONTENTS = {
    r"\s*(<\?xml[^>]*>\s*)?<annotations": "CVAT's XML",
    r"\s*<(\?xml|!DOCTYPE|html)": "XML or HTML",
    r'File type = "ooTextFile"': "Praat's TextGrid",
    r"version https://git-lfs": "a Git LFS pointer instead of the file",
}


def read_table(source: Source, options: ParseOptions, description: str) -> Table:
    """Read annotations or results in any supported format into a table.

    Parameters
    ----------
    source : path-like, mapping or list
        A file, a directory with one file per video or per THUMOS14 class, or parsed JSON.
    options : ParseOptions
        The unit and column names. Those that match no column are added to its `unused_options`.
    description : str
        What `source` contains, such as "annotations", for error messages.

    Returns
    -------
    Table
        One row per segment, and one for each video without segments.
    """
    require_type(description, source, str | os.PathLike | Mapping | list, "a path or a dictionary")
    gc_was_enabled = gc.isenabled()
    gc.disable()  # Rows have no reference cycles, and collection doubles the time on large files.
    try:
        if isinstance(source, Mapping | list):
            table = json_records.parse_documents(
                [source], f"the {description}", options, options.unit or "seconds"
            )
        elif Path(source).is_dir():
            table = Table.concatenate(source, _read_directory(Path(source), options))
        else:
            is_proposals = options.third_field == "score"
            table = _read_file(Path(source), options, require_video=not is_proposals)
            # BSN and BMN write one table per video, such as xmin,xmax,xmin_score,xmax_score,score.
            all_recognized = all(
                options.resolve_column(name).role or normalize_name(name).endswith("score")
                for name in table.column_names
            )
            is_per_frame = "time_frames" in table and "start_frames" not in table
            if "video" not in table and (is_per_frame or (is_proposals and all_recognized)):
                table = _name_video_after_file(table, Path(source))
    finally:
        if gc_was_enabled:
            gc.enable()
    if table.file_format == subtitles.SUBTITLE_FORMAT:
        subtitles.read_cue_labels(table, options)
    elif subtitles.SUBTITLE_FORMAT in table.file_format:  # A directory with tables too.
        table.drop_columns(c for c in table.find_columns("score") if not c.text)
    used_names = {normalize_name(c.text) for c in table.columns if c.rank == USER_RANK}
    for standard_name, name in options.columns.items():
        if name and normalize_name(name) not in used_names:
            error = table.make_missing_column_error(repr(name), f"{standard_name}=...")
            options.unused_options[standard_name] = str(error)
    choose_columns(table)
    build_segments(table, options)
    boris.convert_observation_times(table, options)
    return table


def _read_file(path: Path, options: ParseOptions, require_video: bool) -> Table:
    """Read one file. If `require_video` is False, its video column is optional."""
    suffix = path.suffix.lower()
    _reject_unsupported(path, _UNSUPPORTED_SUFFIXES, suffix)
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(path, options, require_video)
    text = read_text(path)
    prefix = text[:10_000]
    if suffix == ".eaf" or re.match(r"\s*(<[?!][^>]*>\s*)*<ANNOTATION_DOCUMENT", prefix):
        return elan.parse_eaf(text, path, options)
    _reject_unsupported(path, _UNSUPPORTED_CONTENTS, prefix)
    if suffix in _JSON_SUFFIXES or re.match(r"\s*(\{|\[\s*\{)", prefix):
        documents = parse_json(text, path, json_records.compact_records)
        if label_studio.is_label_studio(first := next(documents)):
            tasks = [*(first if isinstance(first, list) else [first]), *documents]
            return label_studio.parse_tasks(tasks, path, options)
        table = json_records.parse_documents(chain([first], documents), path, options)
        table.file_format = "JSON"
        return table
    if suffix in _SUBTITLE_SUFFIXES or prefix.startswith("WEBVTT"):
        return subtitles.parse_subtitles(text, path)
    if plain_text.CHARADES_LINE.search(prefix):
        return plain_text.parse_segment_lines(text, path)
    return (
        parse_elan_text(text, path, options)
        or plain_text.parse_frame_labels(text, path)
        or tabular.parse_csv(text, path, options, require_video)
    )


def _reject_unsupported(path: Path, formats: dict[str, str], text: str) -> None:
    for pattern, file_format in formats.items():
        if re.match(pattern, text, re.DOTALL):
            raise InputError(
                f"{path}: is {file_format}, which is not supported; give a table of video, start "
                "and end as CSV, .xlsx or JSON"
            )


def _read_directory(directory: Path, options: ParseOptions) -> Iterator[Table]:
    """Yield a table for each of THUMOS14's `<Class>_<subset>.txt`, or else for each video file."""
    suffixes = (
        ".csv",
        ".tsv",
        ".txt",
        ".eaf",
        *_WORKBOOK_SUFFIXES,
        *_SUBTITLE_SUFFIXES,
        *_JSON_SUFFIXES,
    )
    paths = sorted(path for path in directory.glob("[!.~]*") if path.suffix.lower() in suffixes)
    if not paths:
        raise InputError(
            f"{directory}: contains neither per-video tables nor THUMOS14 class files such as "
            "Diving_test.txt; give the path of the file itself"
        )
    class_files = {
        path: match for path in paths if (match := plain_text.THUMOS_FILE_NAME.fullmatch(path.name))
    }
    for path, match in class_files.items():
        table = plain_text.parse_segment_lines(read_text(path), path)
        table.add_constant_column("label", match[1])
        yield table.add_constant_column("subset", match[2].lower())
    if class_files:
        ignored_names = [path.name for path in paths if path not in class_files]
        yield Table(
            str(directory), 0, str, left_out=Counter(f"file {name!r}" for name in ignored_names)
        )
    path_by_video: dict[str, Path] = {}
    for path in [] if class_files else paths:
        table = _name_video_after_file(_read_file(path, options, require_video=False), path)
        name, *other_names = dict.fromkeys(table["video"])
        if other_names:
            raise InputError(
                f"{directory}: {path.name} contains several videos; give the path of that file"
            )
        if path_by_video.setdefault(name, path) != path:
            raise InputError(f"{path_by_video[name]} and {path.name} are for one video; remove one")
        yield table


def _name_video_after_file(table: Table, path: Path) -> Table:
    """Use the stem of `path` as the video's name, unless the table has a specific video column."""
    if not table.row_count:
        return Table(str(path), 1, lambda _: str(path)).add_constant_column("video", path.stem)
    if not any(not column.is_generic for column in table.find_columns("video")):
        table.add_constant_column("video", path.stem).named_by_file = True
    return table
