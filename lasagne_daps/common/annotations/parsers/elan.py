"""Parse ELAN's annotation documents (.eaf), and select their tiers."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from lasagne_daps.common.annotations.parsers.column_names import (
    USER_RANK,
    ColumnSpec,
    normalize_name,
)
from lasagne_daps.common.annotations.parsers.options import ParseOptions
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.errors import InputError, translate_errors

_MAX_TIER_DEPTH = 20


class Annotation(NamedTuple):
    """One annotation of a tier. Its times are in seconds, or None if it is not aligned."""

    video: str
    tier: str
    start: float | None
    end: float | None
    value: str
    location: str


def parse_eaf(text: str, path: Path, options: ParseOptions) -> Table:
    """Parse an EAF document. Its video is the first linked media file, or else the file's stem."""
    if "<!DOCTYPE" in text:
        raise InputError(f"{path}: has a DOCTYPE, which EAF does not use; save it again in ELAN")
    with translate_errors(path, "save it again in ELAN", "is not valid EAF"):
        root = ElementTree.fromstring(text.lstrip())
        media = root.findall("HEADER/MEDIA_DESCRIPTOR")
        media.sort(key=lambda element: not element.get("MIME_TYPE", "").startswith("video"))
        video = get_file_name(media[0].get("MEDIA_URL", "")) if media else ""
        video = video or path.stem
        origin = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
        times = {
            slot.attrib["TIME_SLOT_ID"]: (int(slot.attrib["TIME_VALUE"]) + origin) / 1000
            for slot in root.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
        }
        elements = {e.attrib["ANNOTATION_ID"]: e for e in root.iterfind("TIER/ANNOTATION/*")}
        annotations, dependent_tiers = [], set()
        for tier in root.iterfind("TIER"):
            if "PARENT_REF" in tier.attrib:
                dependent_tiers.add(tier.attrib["TIER_ID"])
            for element in tier.iterfind("ANNOTATION/*"):
                aligned = element
                for _ in range(_MAX_TIER_DEPTH):  # A reference leads to the parent tier.
                    aligned = elements.get(aligned.get("ANNOTATION_REF", ""), aligned)
                start, end = (times.get(aligned.get(f"TIME_SLOT_REF{n}", "")) for n in (1, 2))
                value = element.findtext("ANNOTATION_VALUE", "").strip()
                location = f"annotation {element.attrib['ANNOTATION_ID']}"
                annotations.append(
                    Annotation(video, tier.attrib["TIER_ID"], start, end, value, location)
                )
    table = build_table(annotations, dependent_tiers, video, path, options)
    table.left_out["linked media files other than the first video"] += max(len(media) - 1, 0)
    if origin:
        table.notes.append(f"the video's offset of {origin} ms is added to the times")
    return table


def get_file_name(url: str) -> str:
    """Return the last part of a media URL."""
    return re.split(r"[/\\]", unquote(url))[-1]


def build_table(
    annotations: list[Annotation],
    dependent_tiers: set[str],
    video: str,
    path: Path,
    options: ParseOptions,
) -> Table:
    """Read the tier that `--columns` names, or else every independent tier."""
    role = "sentence" if options.columns.get("sentence") else "label"
    choice = options.columns.get(role, "")
    counts = Counter(annotation.tier for annotation in annotations)
    tiers = [tier for tier in counts if choice and normalize_name(tier) == normalize_name(choice)]
    is_chosen = bool(tiers) or choice.lower() in ("tier", "annotation")
    use_tier_names = not tiers and choice.lower() == "tier"
    tiers = tiers or [tier for tier in counts if tier not in dependent_tiers]
    annotations = [annotation for annotation in annotations if annotation.tier in tiers]
    tier_by_value: dict[str, str] = {}
    for _, tier, start, end, value, location in annotations:
        if start is None or end is None:
            raise InputError(f"{path}, {location}: is not aligned with the video; align it in ELAN")
        # "walk" on the tiers "walk" and "walk 2" is one class, whose events overlap.
        if (
            not (is_chosen or tier.startswith(value))
            and tier_by_value.setdefault(value, tier) != tier
        ):
            raise InputError(
                f"{path}: the tiers {tier_by_value[value]!r} and {tier!r} both have {value!r}, so "
                f'they could be two classes or two opinions; give --columns "label={tier}" for one '
                'tier, "label=tier" for the tiers\' names, or "label=annotation" for all values'
            )
    texts = [
        a.tier if use_tier_names else a.value or a.tier * (role == "label") for a in annotations
    ]
    columns: dict[ColumnSpec, list] = {
        ColumnSpec("", "video"): [a.video for a in annotations] or [video],
        ColumnSpec("", "start_seconds"): [a.start for a in annotations] or [None],
        ColumnSpec("", "end_seconds"): [a.end for a in annotations] or [None],
    }
    if not options.is_ignored(role):
        column = (
            ColumnSpec(choice, role, USER_RANK) if is_chosen else ColumnSpec("annotation", role)
        )
        columns[column] = texts or [""]
    locations = [annotation.location for annotation in annotations] or ["header"]
    table = Table.from_cells(path, columns, lambda row: f"{path}, {locations[row]}")
    table.file_format = "ELAN"
    table.left_out.update(
        {f"annotations of the tier {t!r}": n for t, n in counts.items() if t not in tiers}
    )
    if len(tiers) > 1:
        table.changed.update({f"annotations merged from the tier {t!r}": counts[t] for t in tiers})
    return table
