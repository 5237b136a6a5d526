"""The user's options for reading a file, and the check that each one has an effect."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lasagne_daps.common.annotations.parsers.column_names import (
    USER_RANK,
    ColumnSpec,
    normalize_name,
    recognize_column,
)
from lasagne_daps.common.annotations.parsers.label_map import LabelMap, parse_label_map
from lasagne_daps.common.errors import InputError, require_positive

UNITS = ("seconds", "frames", "milliseconds", "fractions")
Columns = str | Mapping[str, str] | None
_COLUMNS_EXAMPLE = '"video=clip start=from end=to"'


class ParseOptions:
    """The options for parsing one file.

    Parameters
    ----------
    third_field : {"label", "score", "sentence"}
        The role of `x` in a list ``[start, end, x]``.
    unit : str or None
        One of `UNITS`, for times whose column names specify no unit.
    columns : str, mapping or None
        The file's name for each standard column name: ``"video=clip start=from end=to"``.
    fallback_only : bool
        True if the options are primarily meant for another file. They then do not override the
        column names that this file makes clear.
    fps : float, optional
        The frame rate of videos for which the file states none.
    label_map : str, path-like or mapping, optional
        A new name for some labels; see `parse_label_map`.
    point_length : float, optional
        The length in seconds to give each point event.

    Attributes
    ----------
    unused_options : dict of str to str
        An error message for each option that had no effect. The parsers fill it in.
    """

    def __init__(
        self,
        third_field: str,
        unit: str | None,
        columns: Columns,
        fallback_only: bool = False,
        *,
        fps: float | None = None,
        label_map: LabelMap = None,
        point_length: float | None = None,
    ) -> None:
        require_positive("--fps", fps)
        require_positive("--point-length", point_length)
        self.fps, self.label_map, self.point_length = fps, parse_label_map(label_map), point_length
        if not isinstance(unit, str | None) or unit not in (None, *UNITS):
            raise InputError(f"{unit!r} is not a unit; give --unit {' or '.join(UNITS)}")
        self.third_field, self.unit, self.fallback_only = third_field, unit, fallback_only
        self.columns = _parse_columns(columns)
        self.unused_options: dict[str, str] = {}
        self._user_columns = {
            normalize_name(name): recognize_column(standard_name)
            for standard_name, name in self.columns.items()
        }
        self._ignored_roles = {
            recognize_column(standard_name).base_role
            for standard_name, name in self.columns.items()
            if not name
        }

    def resolve_column(self, name: str) -> ColumnSpec:
        """Return the role of a column: from `columns` if listed there, otherwise from its name."""
        recognized = recognize_column(name)
        if not self.columns:
            return recognized
        user_column = self._user_columns.get(normalize_name(name)) if normalize_name(name) else None
        if user_column and not (
            self.fallback_only and recognized.role and user_column.role != "score"
        ):
            # "start=Start (s)" keeps the unit in the column's name.
            keeps_unit = recognized.base_role == user_column.role
            return ColumnSpec(name, recognized.role if keeps_unit else user_column.role, USER_RANK)
        return ColumnSpec(name) if self.is_ignored(recognized.base_role) else recognized

    def is_ignored(self, base_role: str) -> bool:
        """Return whether `columns` disables `base_role`, as "score=" does."""
        return base_role in self._ignored_roles and (base_role == "score" or not self.fallback_only)

    def check_unused(self, shared: bool) -> dict[str, str]:
        """Raise for the first unused option or, if `shared`, return `unused_options`."""
        if self.unused_options and not shared:
            raise InputError(next(iter(self.unused_options.values())))
        return self.unused_options

    def mark_all_unused(self, source: object) -> None:
        """Record that no option can have an effect, because `source` is already parsed."""
        values = {"unit": self.unit, "label-map": self.label_map, "point-length": self.point_length}
        names = [*self.columns, *(f"--{name}" for name, value in values.items() if value)]
        message = f"{source}: is already parsed, so options for reading have no effect; omit them"
        self.unused_options = dict.fromkeys(names, message)


def reject_unused_options(*files: Any) -> None:
    """Check that each option for reading had an effect on at least one file.

    Parameters
    ----------
    *files : Annotations or Proposals
        The results of reading files with the same options and ``shared=True``.

    Raises
    ------
    InputError
        If an option had no effect on any of them.
    """
    unused_by_file = [getattr(file, "unused_options", {}) for file in files]
    for option, message in unused_by_file[0].items() if unused_by_file else ():
        if all(option in unused for unused in unused_by_file):
            raise InputError(message)


def _parse_columns(columns: Columns) -> dict[str, str]:
    """Parse "video=clip start=Begin time" to {"video": "clip", "start": "Begin time"}."""
    pairs: Iterable[tuple[str, str]] | None
    if isinstance(columns, str):
        prefix, *parts = re.split(r"(?:^|[\s,;]+)([\w-]+)\s*=", columns)
        pairs = None if prefix.strip() else zip(parts[::2], parts[1::2], strict=True)
    else:
        pairs = (columns or {}).items() if isinstance(columns, Mapping | None) else None
    if pairs is None:
        raise InputError(f"--columns {columns!r}: write it as {_COLUMNS_EXAMPLE}")
    mapping = {str(standard_name): str(name).strip(" '\"") for standard_name, name in pairs}
    normalized_names = [normalize_name(name) for name in mapping.values() if name]
    if len(set(normalized_names)) < len(normalized_names):
        raise InputError(f"--columns {columns!r}: assigns two roles to one column; assign one")
    for standard_name in mapping:
        if not recognize_column(standard_name).role:
            raise InputError(
                f"--columns: {standard_name!r} is not a standard column name such as video, start, "
                "end, duration, label, sentence, score, subset or fps; put the standard name "
                f"first, as in {_COLUMNS_EXAMPLE}"
            )
    return mapping
