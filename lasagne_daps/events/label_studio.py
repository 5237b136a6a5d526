"""Write events as Label Studio tasks with predictions, and the labeling interface for them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from lasagne_daps.common.errors import logger
from lasagne_daps.common.files import write_json
from lasagne_daps.common.video.decoding import read_fps
from lasagne_daps.common.viewing.cues import Cue
from lasagne_daps.events.text import write_xml

SUFFIX = ".labelstudio.json"
_CONTROL_NAME, _OBJECT_NAME = "events", "video"


def get_config_path(path: Path) -> Path:
    """Return the path of the labeling interface that accompanies the tasks at `path`."""
    return path.with_suffix(".xml")


def write_label_studio(
    path: Path,
    events: Mapping[str, Sequence[Cue]],
    files: Mapping[str, Path],
    labels: Sequence[str],
) -> None:
    """Write one task for each video, which Label Studio serves from its local file storage."""
    # Only directories are resolved: a link to a video must keep its name.
    files = {name: file.parent.resolve() / file.name for name, file in files.items()}
    storage = Path(os.path.commonpath([file.parent for file in files.values()]))
    tasks = []
    for name, cues in events.items():
        # Label Studio takes a rate below 1 as the duration of a frame.
        fps, relative_path = (
            max(1, read_fps(files[name])),
            os.path.relpath(files[name], storage.parent),
        )
        results = [_format_result(index, cue, fps) for index, cue in enumerate(cues)]
        data = {"video": f"/data/local-files/?d={quote(os.fsencode(relative_path))}", "fps": fps}
        prediction = {"model_version": "lasagne-daps", "result": results}
        tasks.append({"data": data, "predictions": [prediction]})
    write_json(path, tasks)

    view = Element("View")
    control = SubElement(view, "TimelineLabels", name=_CONTROL_NAME, toName=_OBJECT_NAME)
    for label in labels:
        SubElement(control, "Label", value=label)
    SubElement(view, "Video", name=_OBJECT_NAME, value="$video", frameRate="$fps")
    write_xml(get_config_path(path), view)
    logger.info(
        "%s: needs the labeling interface %s, the document root %s and the local storage %s",
        *(path, get_config_path(path), storage.parent, storage),
    )


def _format_result(index: int, cue: Cue, fps: float) -> dict[str, Any]:
    # Frames are numbered from 1. Ranges are inclusive, and `end` is the time of the last frame.
    frames = {"start": round(cue.start * fps) + 1, "end": round(cue.end * fps) + 1}
    return {
        "id": f"event{index}",
        "type": "timelinelabels",
        "from_name": _CONTROL_NAME,
        "to_name": _OBJECT_NAME,
        "score": round(cue.score or 0, 4),
        "value": {"ranges": [frames], "timelinelabels": [cue.text]},
    }
