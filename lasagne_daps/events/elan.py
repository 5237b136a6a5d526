"""Write one video's events in the ELAN Annotation Format (EAF), version 2.8."""

import os
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from lasagne_daps.common.viewing.cues import Cue
from lasagne_daps.events.text import write_xml

_ROOT_ATTRIBUTES = {
    "AUTHOR": "lasagne-daps",
    "FORMAT": "2.8",
    "VERSION": "2.8",
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv2.8.xsd",
}
_TIER_TYPE = "default-lt"

Interval = tuple[int, int, str]


def write_eaf(path: Path, cues: Sequence[Cue], video: Path, labels: Sequence[str]) -> None:
    """Write `cues`, which are sorted by start, with a tier for each label and a link to `video`."""
    date = datetime.now().astimezone().isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", _ROOT_ATTRIBUTES, DATE=date)
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    relative_path = os.path.relpath(video, path.absolute().parent)
    SubElement(
        header,
        "MEDIA_DESCRIPTOR",
        # ELAN does not percent-encode paths, but readers that decode them need "%" escaped.
        MEDIA_URL=f"file://{video.absolute()}".replace("%", "%25"),
        MIME_TYPE="video/mp4" if video.suffix.lower() == ".mp4" else "video/*",
        RELATIVE_MEDIA_URL=relative_path
        if relative_path.startswith("../")
        else f"./{relative_path}",
    )
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(cues))
    time_order, numbers, slots = SubElement(root, "TIME_ORDER"), count(1), []
    for name, intervals in _assign_tiers(cues, labels).items():
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF=_TIER_TYPE, TIER_ID=name)
        for start, end, label in intervals:
            number = next(numbers)
            start_id, end_id = f"ts{2 * number - 1}", f"ts{2 * number}"
            slots += [(start, start_id), (end, end_id)]
            annotation = SubElement(
                SubElement(tier, "ANNOTATION"),
                "ALIGNABLE_ANNOTATION",
                ANNOTATION_ID=f"a{number}",
                TIME_SLOT_REF1=start_id,
                TIME_SLOT_REF2=end_id,
            )
            SubElement(annotation, "ANNOTATION_VALUE").text = label
    for time, slot_id in sorted(slots, key=lambda slot: slot[0]):
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(time))
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=_TIER_TYPE, TIME_ALIGNABLE="true")
    write_xml(path, root, '<?xml version="1.0" encoding="UTF-8"?>\n')


def _assign_tiers(cues: Sequence[Cue], labels: Sequence[str]) -> dict[str, list[Interval]]:
    """Return each tier's intervals in milliseconds. ELAN allows no overlap within a tier."""
    tiers: dict[str, list[Interval]] = {label: [] for label in labels}
    for cue in cues:
        start, name, numbers = round(1000 * cue.start), cue.text, count(2)
        while (intervals := tiers.setdefault(name, [])) and intervals[-1][1] > start:
            name = f"{cue.text} ({next(numbers)})"
        intervals.append((start, max(start + 1, round(1000 * cue.end)), cue.text))
    return tiers
