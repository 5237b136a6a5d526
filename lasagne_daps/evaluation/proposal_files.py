"""Writing proposals as the authors' table or as ActivityNet's JSON."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from lasagne_daps.common.annotations import escape_formula
from lasagne_daps.common.annotations.proposals import Proposals, VideoProposals, read_proposals
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.files import PathLike, write_atomically

__all__ = ["Proposals", "VideoProposals", "read_proposals", "write_proposals"]
_HEADERS = {"frames": "video-name f-init f-end score", "seconds": "video-name t-init t-end score"}


def write_proposals(path: PathLike, proposals: Proposals, unit: str | None = None) -> None:
    """Write proposals or detections atomically.

    The file includes any labels and frame rates, and enough digits for `read_proposals` to restore
    every value exactly.

    Parameters
    ----------
    path : path-like
        The suffix `.json` selects ActivityNet's format, which is in seconds. Any other suffix
        selects the DAPs authors' space-separated table.
    proposals : Proposals
        A result of `propose`, `detect` or `read_proposals`.
    unit : {"frames", "seconds"}, optional
        The time unit of a table. The default is frames.
    """
    require_type("path", path, str | os.PathLike, "a path")
    require_type("proposals", proposals, Proposals, "what `propose` or `read_proposals` returns")
    as_json = Path(path).suffix.lower() == ".json"
    unit = unit or ("seconds" if as_json else "frames")
    if unit not in (["seconds"] if as_json else _HEADERS):
        raise InputError(
            f"{path}: unit={unit!r} is not supported; use seconds, or frames in a .csv file"
        )
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if as_json:
            _write_json(file, proposals, path)
        else:
            _write_table(file, proposals, unit, path)


def _write_table(file: TextIO, proposals: Proposals, unit: str, path: PathLike) -> None:
    has_labels = any(video.labels is not None for video in proposals.videos.values())
    has_fps = any(video.fps for video in proposals.videos.values())
    file.write(_HEADERS[unit] + " label" * has_labels + " fps" * has_fps + "\n")
    for name, video in proposals.videos.items():
        score, values = _get_score_format_and_values(proposals, name, unit, path, _quote_cell)
        label = ' ""' * has_labels if video.labels is None else " %s"
        fps = f" {float(video.fps)!r}".removesuffix(".0") if video.fps else ' ""' * has_fps
        row_format = f"{_quote_cell(name).replace('%', '%%')} %r %r {score}{label}{fps}\n"
        file.write(row_format * len(video.scores) % values)


def _quote_cell(text: str) -> str:
    cell = escape_formula(text)
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[\s",;]|^$', cell) else cell


def _write_json(file: TextIO, proposals: Proposals, path: PathLike) -> None:
    header: dict[str, Any] = {"version": "VERSION 1.3", "external_data": {}}
    if proposals.synthetic:
        header["synthetic"] = True
    if fps := {name: float(video.fps) for name, video in proposals.videos.items() if video.fps}:
        header["fps"] = fps
    file.write(json.dumps(header)[:-1] + ', "results": {')
    for index, (name, video) in enumerate(proposals.videos.items()):
        score, values = _get_score_format_and_values(proposals, name, "seconds", path, json.dumps)
        label = "" if video.labels is None else ', "label": %s'
        entry_format = f'{{"segment": [%r, %r], "score": {score}{label}}}'
        entries = ", ".join([entry_format] * len(video.scores)) % values
        file.write(f"{',' if index else ''}\n{json.dumps(name)}: [{entries}]")
    file.write("\n}}\n")


def _get_score_format_and_values(
    proposals: Proposals, name: str, unit: str, path: PathLike, quote: Callable[[str], str]
) -> tuple[str, tuple]:
    """Return the %-format of a score, and one video's values in row-major order.

    A single % operation on all the values is much faster than one per proposal.
    """
    video = proposals.videos[name]
    segments, scores = proposals.get_segments(name, unit, None, path), video.scores
    is_integer = segments.dtype.kind == "i"
    if not ((is_integer or np.isfinite(segments).all()) and np.isfinite(scores).all()):
        raise InputError(f"{path}, video {name!r}: a proposal is not finite; check the model")
    is_integral = unit == "frames" and (is_integer or np.array_equal(segments, segments.round()))
    values = np.empty((len(scores), 3 + (video.labels is not None)), object)
    values[:, :2] = segments.reshape(-1, 2).astype(np.int64 if is_integral else np.float64)
    values[:, 2] = scores
    if video.labels is not None:
        quoted = {label: quote(str(label)) for label in set(video.labels)}
        values[:, 3] = [quoted[label] for label in video.labels]
    score_format = "%.9g" if scores.dtype == np.float32 else "%r"
    return score_format, tuple(values.ravel().tolist())
