"""Submissions: caption and localization results, in ActivityNet's JSON format or as a table."""

import csv
import os
from dataclasses import dataclass, field
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.annotations import (
    Columns,
    ParseOptions,
    Source,
    escape_formula,
    read_table,
    read_times,
    report_interpretation,
)
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.files import PathLike, write_atomically, write_json


@dataclass(frozen=True)
class Event:
    """A sentence and its segment.

    Parameters
    ----------
    start, end : float
        The segment, in seconds.
    sentence : str
        The generated caption, or the query that was localized.
    ground_truth : tuple of float, optional
        The annotated (start, end) of a localized sentence, in seconds.
    score : float, optional
        How well a localized sentence matches the video, as defined in docs/search.md. It is
        written to files, but is not read back or compared.
    """

    start: float
    end: float
    sentence: str
    ground_truth: tuple[float, float] | None = None
    score: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class SubmissionOrigin:
    """How a submission was read.

    Attributes
    ----------
    name : str
        The file's path, for error messages.
    frame_rates : dict of str to float
        Each video's frame rate, if the times were converted from frames.
    unused_options, interpretation : dict
        As in `Annotations`.
    """

    name: str = "the submission"
    frame_rates: dict[str, float] = field(default_factory=dict)
    unused_options: dict[str, str] = field(default_factory=dict)
    interpretation: dict[str, Any] = field(default_factory=dict)


@dataclass
class Submission:
    """A system's results on a set of videos.

    Parameters
    ----------
    videos : dict of str to list of Event
        Each video's events. Caption scoring uses the first 1,000.
    synthetic : bool
        Whether the results are on synthetic data.
    sentences_given : bool
        Whether the sentences were queries to localize, as opposed to generated captions.
    origin : SubmissionOrigin
        How the submission was read. It is not compared.
    """

    videos: dict[str, list[Event]]
    synthetic: bool = False
    sentences_given: bool = False
    origin: SubmissionOrigin = field(default=SubmissionOrigin(), compare=False, repr=False)

    @property
    def is_localization(self) -> bool:
        """Whether this is a localization result: `sentences_given`, or any `ground_truth`."""
        return self.sentences_given or any(e.ground_truth for v in self.videos.values() for e in v)


def read_submission(
    path: Source | Submission,
    *,
    fps: float | None = None,
    unit: str | None = None,
    columns: Columns = None,
    shared: bool = False,
) -> Submission:
    """Read any system's submission.

    Parameters
    ----------
    path : str, path, dict or Submission
        A file in any format of docs/formats.md, or a dictionary that maps each video to a list of
        (start, end, sentence), of `Event`, or of ``{"timestamp": ..., "sentence": ...}``.
    fps, unit, columns, shared
        As in `read_annotations`. Times whose unit is not stated default to seconds.

    Returns
    -------
    Submission
        With times in seconds. As in the official evaluator, empty sentences and segments that end
        before they start are kept.

    Examples
    --------
    >>> read_submission({"clip": [(0, 10, "a man runs")]}).videos["clip"]
    [Event(start=0.0, end=10.0, sentence='a man runs', ground_truth=None, score=None)]
    """
    if isinstance(path, Submission):
        return path
    if isinstance(path, dict):
        path = {name: _to_json_entries(value) for name, value in path.items()}
    options = ParseOptions("sentence", unit or "seconds", columns, fallback_only=shared, fps=fps)
    table = read_table(path, options, "predictions")
    if "results" in table.metadata and options.unit != "seconds":
        options.unit = "seconds"
        options.unused_options["--unit"] = f"{table.path}: its format is in seconds; omit --unit"
    elif table.has_segment_pairs and "results" not in table.metadata:
        options.unit = unit  # A data set's own format, such as TACoS's, may be in frames.
    times = read_times(table, options, fps)
    if not unit:
        options.unused_options.pop("--unit", None)
    frame_rates = np.where(np.isnan(times.fps), fps or np.nan, times.fps)
    in_frames = times.bounds.keys() == {"frames"}
    if in_frames and not np.isnan(frame_rates).any():
        times.bounds["seconds"] = times.bounds["frames"] / frame_rates[table.videos[1], None]
    if times.bounds and "seconds" not in times.bounds:
        raise InputError(
            f"{table.path}: its times are in {next(iter(times.bounds))}; convert them to seconds, "
            "or for frames give --fps or add a column 'fps'"
        )
    seconds = times.bounds.get("seconds", np.full((table.row_count, 2), np.nan))
    has_times, sentences = ~np.isnan(seconds[:, 0]), table["sentence"]
    if has_times.any() and "sentence" not in table:
        raise table.make_missing_column_error("a sentence", "")
    no_sentence = np.array([sentence is None for sentence in sentences], bool)
    for row in np.flatnonzero(np.where(has_times, no_sentence, sentences.astype(bool))):
        raise table.make_row_error(
            row, f"has no {'sentence' if has_times[row] else 'times'}; give both"
        )
    fields = *seconds.T, sentences, table["truthstart"], table["truthend"]
    events = [
        Event(start, end, sentence, None if isnan(gt_start + gt_end) else (gt_start, gt_end))
        for start, end, sentence, gt_start, gt_end in zip(
            *(c.tolist() for c in fields), strict=True
        )
    ]
    rows = zip(table.videos[0], table.group_rows_by_video(has_times), strict=True)
    has_queries = [column.text.lower() for column in table.find_columns("sentence")] == ["query"]
    return Submission(
        {name: [events[row] for row in indices] for name, indices in rows},
        table.metadata.get("synthetic") is True,
        has_queries or table.metadata.get("task") == "localization",
        SubmissionOrigin(
            table.path if table.file_format else "the submission",
            dict(zip(table.videos[0], frame_rates.tolist(), strict=True)) if in_frames else {},
            options.check_unused(shared),
            report_interpretation(
                table, videos=len(table.videos[0]), segments=int(has_times.sum())
            ),
        ),
    )


def write_submission(path: PathLike, submission: Submission) -> None:
    """Write a submission to a file.

    Parameters
    ----------
    path : str or path
        With the suffix .csv, a table is written. Otherwise, the official evaluator's JSON is.
    submission : Submission
        The result of `caption`, `localize` or `read_submission`.
    """
    require_type("path", path, str | os.PathLike, "a path")
    require_type(
        "submission", submission, Submission, "the result of `caption` or `read_submission`"
    )
    if Path(path).suffix.lower() == ".csv":
        return _write_csv(path, submission)
    document = {
        "version": "VERSION 1.0",
        "external_data": {"used": False, "details": ""},
        **({"synthetic": True} if submission.synthetic else {}),
        **({"task": "localization"} if submission.sentences_given else {}),
        "results": {name: _to_json_entries(events) for name, events in submission.videos.items()},
    }
    write_json(path, document, indent=None)


def _write_csv(path: PathLike, submission: Submission) -> None:
    has_ground_truth = any(
        event.ground_truth for events in submission.videos.values() for event in events
    )
    has_scores = any(e.score is not None for events in submission.videos.values() for e in events)
    header = ["video", "t-init", "t-end", "query" if submission.sentences_given else "sentence"]
    # Excel needs the byte-order mark to read the file as UTF-8.
    with (
        write_atomically(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header + ["score"] * has_scores + ["gt-start", "gt-end"] * has_ground_truth)
        for name, events in submission.videos.items():
            rows = [
                [
                    *entry["timestamp"],
                    escape_formula(entry["sentence"]),
                    *[entry.get("score", "")] * has_scores,
                    *entry.get("gt_timestamp", []),
                ]
                for entry in _to_json_entries(events)
            ]
            writer.writerows([escape_formula(name), *row] for row in rows or [["", "", ""]])


def _to_json_entries(events: Any) -> Any:
    """Convert a list of `Event` to JSON entries, and return any other value unchanged."""
    if not isinstance(events, list) or not all(isinstance(event, Event) for event in events):
        return events
    return [
        {"sentence": event.sentence, "timestamp": [float(event.start), float(event.end)]}
        | ({} if event.score is None else {"score": float(event.score)})
        | (
            {}
            if event.ground_truth is None
            else {"gt_timestamp": list(map(float, event.ground_truth))}
        )
        for event in events
    ]
