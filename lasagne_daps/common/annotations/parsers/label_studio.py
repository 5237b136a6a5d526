"""Parse Label Studio's JSON and JSON-MIN exports of labels on a video's timeline."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from lasagne_daps.common.annotations.parsers.column_names import ColumnSpec, recognize_column
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.errors import InputError, translate_errors

_ROLES = "video", "start_seconds", "end_seconds", "label", "fps", "score"
_UPLOAD_PREFIX = re.compile(r"^.*/upload/(\d+/)?([0-9a-f]{8}-)?")


def is_label_studio(document: Any) -> bool:
    """Return whether parsed JSON is a task of Label Studio, or a list of them."""
    task = document[0] if isinstance(document, list) and document else document
    return isinstance(task, dict) and (
        (isinstance(task.get("data"), dict) and bool({"annotations", "predictions"} & task.keys()))
        or {"annotation_id", "annotator"} <= task.keys()
    )


def parse_tasks(document: Any, path: Path, options: ParseOptions) -> Table:
    """Read each task's annotation or, if no task has one, its prediction."""
    rows: list[tuple] = []
    task_numbers: dict[str, int] = {}
    left_out: Counter[str] = Counter()
    with translate_errors(path, "export it again as JSON", "is not Label Studio's JSON"):
        tasks = list(map(_expand_task, document if isinstance(document, list) else [document]))
        keys = ["annotations", "predictions"][:: -1 if options.third_field == "score" else 1]
        key = keys[0] if any(task.get(keys[0]) for task in tasks) else keys[1]
        for number, task in enumerate(tasks, 1):
            location = f"{path}, task {number}"
            versions = [v for v in task.get(key) or [] if not v.get("was_cancelled")]
            if not versions:
                left_out["tasks that were skipped or not annotated"] += 1
                continue
            name = _get_video_name(task["data"], location)
            chosen = [version for version in versions if version.get("ground_truth")] or versions
            if len(chosen) > 1 or task_numbers.setdefault(name, number) != number:
                raise InputError(
                    f"{location}: the video {name!r} has several {key}; delete all but one, or "
                    "mark one as the ground truth"
                )
            left_out["annotations other than the ground truth"] += len(versions) - 1
            fps = next(
                (v for k, v in task["data"].items() if recognize_column(k).role == "fps"), None
            )
            regions = list(
                _read_regions(chosen[0]["result"], fps or options.fps, left_out, location)
            )
            rows += [(name, *region[:3], fps, region[3]) for region in regions or [(None,) * 4]]
    if left_out.keys() - {"annotations other than the ground truth"} and not any(
        row[3] is not None for row in rows
    ):
        raise InputError(
            f"{path}: is from Label Studio, but has no labels on a timeline; annotate the videos "
            "with <TimelineLabels>"
        )
    columns = dict(
        zip((ColumnSpec("", role) for role in _ROLES), zip(*rows, strict=True), strict=False)
    )
    if any(row[5] is None and row[1] is not None for row in rows) or options.third_field != "score":
        columns.pop(ColumnSpec("", "score"), None)
    table = Table.from_cells(path, columns, lambda row: f"{path}, video {rows[row][0]!r}")
    table.file_format, table.left_out = f"Label Studio's {key}", left_out
    return table


def _expand_task(task: dict) -> dict:
    """Convert a JSON-MIN record, whose lists are the values of regions, to a full task."""
    if "data" in task:
        return task
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [{"value": value} for values in lists for value in values if isinstance(value, dict)]
    return {"data": task, "annotations": [{"result": regions}] if task.get("annotation_id") else []}


def _get_video_name(data: Mapping, location: str) -> str:
    keys = [key for key, value in data.items() if isinstance(value, str)]
    keys = [key for key in keys if key in ("video", "video_url")] or keys
    if len(keys) != 1:
        raise InputError(
            f"{location}: Label Studio's task has the data keys {list(data)}; name one 'video'"
        )
    url = data[keys[0]]
    if "://" in url or url.startswith("/data/"):
        # Local storage is served as /data/local-files/?d=<path>. Uploads get a random prefix.
        parts = urlsplit(url)
        url = _UPLOAD_PREFIX.sub("", parse_qs(parts.query).get("d", [unquote(parts.path)])[0])
    return url.lstrip("/")


def _read_regions(
    regions: list, fps: Any, left_out: Counter[str], location: str
) -> Iterator[tuple]:
    """Yield the start and end in seconds, the label and the score of each region."""
    for region in regions:
        value = region.get("value", {})
        if "ranges" in value:
            if not fps:
                raise InputError(
                    f"{location}: counts frames at the frameRate of Label Studio's <Video> tag, "
                    "which is 24 unless it was set; give that rate with --fps, or as data.fps"
                )
            # Frames are numbered from 1.
            spans = [
                [(float(span[key]) - 1) / float(fps) for key in ("start", "end")]
                for span in value["ranges"]
            ]
        elif "labels" in value and "start" in value and "text" not in value:
            spans = [[value["start"], value["end"]]]  # <Labels> on an <Audio> tag, in seconds.
        else:
            left_out[f"results of type {region.get('type', 'other')!r}"] += 1
            continue
        for label in value.get("timelinelabels") or value.get("labels") or [""]:
            yield from ((*span, label, region.get("score")) for span in spans)
