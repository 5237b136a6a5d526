"""Choose one column for each role, or stop if two fit and their values differ.

A column that the user named comes first, then those with specific names, which must agree. A
generic name such as `id` is used only if no other column could have its role. `labels` applies the
same rules to labels, once it has removed the background rows.
"""

import re
from collections.abc import Iterable
from typing import NoReturn

import numpy as np

from lasagne_daps.common.annotations.parsers.column_names import (
    TEXT_ROLES,
    USER_RANK,
    ColumnSpec,
    normalize_name,
    normalize_subset,
)
from lasagne_daps.common.annotations.parsers.table import Table
from lasagne_daps.common.annotations.parsers.values import measure_resolution
from lasagne_daps.common.annotations.video_names import get_sort_key
from lasagne_daps.common.errors import InputError

_STATUS_VALUES = {"START", "STOP", "POINT", "STATE"}
_STATUS_SYNONYMS = {"BEGIN": "START", "ONSET": "START", "END": "STOP", "OFFSET": "STOP"}
# Unrecognized columns that hold neither a label nor a video's name.
_REMARK = re.compile("(note|comment|remark|annotator|coder|rater|author|date|url|unnamed).*|")


def choose_columns(table: Table) -> None:
    """Leave one column of each role in `table`, except for labels and BORIS's tracks."""
    _assign_roles_by_values(table)
    for base_role in dict.fromkeys(column.base_role for column in table.columns):
        columns = [column for column in table.columns if column.base_role == base_role]
        candidates = [column for column in columns if column.rank == USER_RANK]
        candidates = candidates or [c for c in columns if not _find_blanks(table, c).all()]
        if base_role != "label":
            candidates = [c for c in candidates if not c.is_generic] or candidates
        if any("_" in c.role and c not in table.parse_errors for c in candidates):
            # "Start time" with dates, beside "Start (s)".
            candidates = [c for c in candidates if "_" in c.role or c not in table.parse_errors]
        table.drop_columns(set(columns) - set(candidates or columns))
    for role in dict.fromkeys(column.role for column in table.columns):
        if role not in ("label", "track"):
            _merge_columns(table, table.find_columns(role))
    for column in table.find_columns("video"):
        if column.is_generic:
            _check_generic_video_column(table, column)


def list_unrecognized_columns(table: Table, *, text_only: bool) -> list[str]:
    """Return the names of the non-blank columns that have no role, and are not remarks."""
    return [
        name
        for name, has_text in table.unrecognized.items()
        if (has_text or not text_only) and not _REMARK.fullmatch(normalize_name(name))
    ]


def raise_ambiguity(location: str, role: str, names: Iterable[str], detail: str = "") -> NoReturn:
    """Raise an InputError that names the columns that could have `role`, and the option."""
    names = list(names)[:4]
    choices = " or ".join(f'"{role}={name}"' for name in names)
    raise InputError(
        f"{location}: the {role} could be in the column {' or '.join(map(repr, names))}{detail}; "
        f"choose with --columns {choices}"
    )


def is_one_to_one(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two columns divide the rows into the same groups."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _assign_roles_by_values(table: Table) -> None:
    """Resolve the roles that depend on a column's values, or on the other columns."""
    base_roles = {column.base_role for column in table.columns}
    for column in list(table.columns):
        name, is_optional = normalize_name(column.text), column.rank != USER_RANK
        if name in ("xmin", "xmax") and "box" in base_roles and is_optional:
            table.drop_columns([column])
            if not any(c.base_role in ("start", "end") and not c.is_generic for c in table.columns):
                raise InputError(
                    f"{table.path}: has xmin, ymin, xmax or ymax, so it holds bounding boxes, not "
                    'segments; name its columns of times with --columns "start=... end=..."'
                )
        elif column.role == "status" or (column.role in ("label", "subset") and column.is_generic):
            cells = set() if column in table.parse_errors else set(table.columns[column]) - {None}
            statuses = {cell: _STATUS_SYNONYMS.get(cell.upper(), cell.upper()) for cell in cells}
            if cells - {""} and set(statuses.values()) <= {"", *_STATUS_VALUES}:
                values = np.array(list(map(statuses.get, table.columns.pop(column))), object)
                table.columns[column._replace(role="status")] = values
            elif cells and set(map(normalize_subset, cells)) <= {"train", "val", "test"}:
                table.columns[column._replace(role="subset")] = table.columns.pop(column)
            elif column.role != "label":
                table.drop_columns([column])
    table.drop_columns(table.find_columns("box"))


def _find_blanks(table: Table, column: ColumnSpec) -> np.ndarray:
    values = table.columns[column]
    if column in table.parse_errors:
        return np.zeros(len(values), bool)
    return ~values.astype(bool) if column.role in TEXT_ROLES else np.isnan(values)


def _merge_columns(table: Table, columns: list[ColumnSpec]) -> None:
    """Check that `columns` agree, and keep the first, with its blanks filled from the others."""
    first = columns[0]
    for other in columns[1:]:
        values, other_values = table.get_values(first), table.get_values(other)
        is_blank = _find_blanks(table, first)
        in_both = ~is_blank & ~_find_blanks(table, other)
        if first.role in TEXT_ROLES:
            differs = in_both & (values != other_values)
        elif first.base_role in ("start", "end", "length", "total"):
            tolerance = min(measure_resolution(values, other_values), 1 - 1e-9)
            differs = abs(values - other_values) > tolerance
        else:
            differs = in_both & ~np.isclose(values, other_values, rtol=1e-4, atol=0)
        if differs.any() and not (
            first.role == "video" and _name_same_videos(values[in_both], other_values[in_both])
        ):
            row = int(differs.argmax())
            detail = f", which differ ({values[row]!r:.40} and {other_values[row]!r:.40})"
            role = {"length": "duration", "total": "video-duration"}.get(first.base_role)
            names = first.text, other.text
            ends = [column.text for column in table.columns if column.base_role == "end"]
            if first.base_role == "start" and len(ends) > 1:
                detail += f", and the end in {' or '.join(map(repr, ends))}"
            raise_ambiguity(table.locate_row(row), role or first.base_role, names, detail)
        if not differs.any():
            table.columns[first] = np.where(is_blank, other_values, values)
    table.drop_columns(columns[1:])


def _name_same_videos(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two columns are alternative names. A number could match another video's."""
    return is_one_to_one(first, second) and not any(
        name.isdecimal() and get_sort_key(other)[0].lstrip("0") != name.lstrip("0")
        for name, other in set(zip(first, second, strict=True))
    )


def _check_generic_video_column(table: Table, column: ColumnSpec) -> None:
    if others := list_unrecognized_columns(table, text_only=False):
        raise_ambiguity(table.path, "video", [column.text, *others])
    names = table.get_values(column).tolist()
    if len(names) > 2 and any(names == [str(i + n) for i in range(len(names))] for n in (0, 1)):
        raise InputError(
            f"{table.path}: its column {column.text!r} could be the video or a row number; add a "
            f"column 'video', or confirm it with --columns \"video={column.text}\""
        )
