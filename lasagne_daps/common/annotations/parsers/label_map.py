"""Parse the `--label-map` option, which renames labels."""

import csv
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lasagne_daps.common.annotations.parsers.text_io import parse_json, read_text
from lasagne_daps.common.annotations.parsers.values import normalize_text
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.files import PathLike

LabelMap = PathLike | Mapping[Any, Any] | None
_HINT = 'write it as "7=Diving 9=Golf swing", or give a file with one such pair per line'


def parse_label_map(label_map: LabelMap) -> dict[str, str]:
    """Return the new label for each old one, from a mapping, a file or "old=new old=new"."""
    require_type("label_map", label_map, str | os.PathLike | Mapping | None, "a path or a mapping")
    if label_map is None or isinstance(label_map, Mapping):
        pairs: list = list((label_map or {}).items())
    elif "=" in str(label_map) and not os.access(label_map, os.F_OK):
        # Commas or semicolons between the pairs allow spaces in the old labels.
        has_spaces = re.search("[,;]", str(label_map)) or str(label_map).count("=") == 1
        separator = "[,;]" if has_spaces else r"\s+(?=[^\s=]+=)"
        pairs = [pair.split("=") for pair in re.split(separator, str(label_map)) if pair.strip()]
    else:
        pairs = _read_pairs(Path(label_map))
    mapping: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2 or not all(labels := [normalize_text(str(label)) for label in pair]):
            raise InputError(f"--label-map: {pair!r:.60} is not an old and a new label; {_HINT}")
        old, new = labels
        if mapping.setdefault(old, new) != new:
            raise InputError(f"--label-map: maps {old!r} to {mapping[old]!r} and {new!r}; keep one")
    for old, new in mapping.items():
        if mapping.get(new, new) != new:
            raise InputError(
                f"--label-map: maps {old!r} to {new!r}, and {new!r} to {mapping[new]!r}; it "
                "applies to every file, so a new label cannot also be an old one"
            )
    return mapping


def _read_pairs(path: Path) -> list:
    text = read_text(path).strip()
    if text.startswith("{"):
        return list(next(parse_json(text, path, lambda value: value)).items())
    lines = [line.strip() for line in io.StringIO(text, newline=None) if line.strip()]
    for separator in "\t=;,":
        if all(separator in line for line in lines):
            return [next(csv.reader([line[:10_000]], delimiter=separator)) for line in lines]
    return [line.split(maxsplit=1) for line in lines]  # As in THUMOS14's list of classes.
