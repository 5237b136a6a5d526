"""Record and report how a file was read: its columns, its unit, and what was left out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lasagne_daps.common.annotations.parsers import Table
from lasagne_daps.common.errors import logger

SOURCE_KEY = "source_interpretation"
"""The key under which a run's JSON copy of an annotation file has that file's interpretation."""
_MAX_LISTED = 8
_ROLE_NAMES = {
    "length": "duration",
    "total": "video-duration",
    "playlistfiles": "playlist",
    "timeoffset": "time-offset",
    "truthstart": "ground-truth",
    "truthend": "ground-truth",
}


def report_interpretation(table: Table, **fields: Any) -> dict[str, Any]:
    """Log how a file was read, and return the same information as a dictionary.

    Parameters
    ----------
    table : Table
        The result of `read_table`, after `read_times`.
    **fields
        Further entries, such as ``videos=3``. Those that are None or empty are omitted.

    Returns
    -------
    dict
        JSON values, with the keys that docs/formats.md lists. Empty for data given in memory.
    """
    if not table.file_format:
        return {}
    if isinstance(source_interpretation := table.metadata.get(SOURCE_KEY), dict):
        return source_interpretation
    used: dict[str, str] = {}
    for column in sorted(table.columns, key=lambda column: column.position):
        role = _ROLE_NAMES.get(column.base_role, column.base_role)
        if column.text:  # One JSON key can hold both the start and the end.
            used[column.text] = role if used.get(column.text, role) == role else "segments"
    interpretation = {
        "file": Path(table.path).name,
        "format": table.file_format,
        **fields,
        "unit": table.unit_description,
        "columns": used,
        "ignored_columns": [name for name in table.column_names if name and name not in used],
        "left_out": {key: int(count) for key, count in table.left_out.items() if count},
        "changed": {key: int(count) for key, count in table.changed.items() if count},
        "notes": table.notes,
    }
    interpretation = {k: v for k, v in interpretation.items() if v not in (None, "", [], {})}
    text = format_interpretation(interpretation | {"file": table.path})
    logger.info("%s", text, extra={"print_once": True})
    return interpretation


def format_interpretation(interpretation: Mapping[str, Any]) -> str:
    """Format an interpretation as a few lines of text.

    Parameters
    ----------
    interpretation : mapping
        The attribute `interpretation` of annotations or proposals.

    Returns
    -------
    str
        A line that starts with "Read", then an indented line for each other entry. Empty if
        `interpretation` is empty.

    Examples
    --------
    >>> fields = {"file": "a.csv", "format": "table", "videos": 2, "left_out": {"points": 3}}
    >>> print(format_interpretation(fields))
    Read a.csv (table): 2 videos
      left out: points: 3
    """
    fields = dict(interpretation)
    lines = [format_interpretation(file) for file in fields.pop("files", [])]
    if "file" in fields:
        counts = {noun: fields.pop(f"{noun}s", None) for noun in ("video", "segment")}
        sizes = [f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n is not None]
        source = f"Read {fields.pop('file')} ({fields.pop('format')})"
        lines.append(f"{source}: {', '.join(sizes)}" if sizes else source)
    for key, value in fields.items():
        if key == "columns":
            value = [f"{role}={name!r}" for name, role in value.items()]
        elif key == "ignored_columns":
            value = list(map(repr, value))
        elif isinstance(value, Mapping):
            value = [f"{description}: {count}" for description, count in value.items()]
        if isinstance(value, list):
            listed = value if key == "columns" else value[:_MAX_LISTED]
            remainder = [f"and {len(value) - len(listed)} more"] * (len(value) > len(listed))
            value = (", " if key.endswith("columns") else "; ").join(map(str, listed + remainder))
        lines.append(f"  {key.replace('_', ' ')}: {value}")
    return "\n".join(lines)
