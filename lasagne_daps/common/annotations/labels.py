"""Read each table row's class, and identify the ambiguous and background rows."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lasagne_daps.common.annotations.interpretation import SOURCE_KEY
from lasagne_daps.common.annotations.parsers import ParseOptions, Table
from lasagne_daps.common.annotations.parsers.column_choice import (
    is_one_to_one,
    list_unrecognized_columns,
    raise_ambiguity,
)
from lasagne_daps.common.annotations.parsers.column_names import ColumnSpec, normalize_name
from lasagne_daps.common.annotations.parsers.event_rows import PER_FRAME_FORMAT
from lasagne_daps.common.annotations.parsers.values import normalize_text

_BACKGROUND_LABEL = re.compile("background|non?(action|activity|event)")
_NULL_LABEL = re.compile("bg|sil|none|nothing")
_NUMERIC_LABEL = re.compile(r"-?[\d.]*")


@dataclass(frozen=True)
class Labels:
    """The labels of a table's rows.

    Attributes
    ----------
    classes : ndarray of str, shape (n_rows,), or None
        Each row's class. None if the table has no labels.
    ambiguous, background : ndarray of bool, shape (n_rows,)
        True for THUMOS14's "Ambiguous" rows, and for rows that mark the absence of an action.
    """

    classes: np.ndarray | None
    ambiguous: np.ndarray
    background: np.ndarray


def read_labels(table: Table, options: ParseOptions) -> Labels:
    """Apply the label map, choose the column of classes, and find the rows that are no actions."""
    ambiguous, background, has_name = (np.zeros(table.row_count, bool) for _ in range(3))
    candidates: dict[ColumnSpec, np.ndarray] = {}
    numeric_columns, is_mapped = set(), False
    for column in table.find_columns("label"):
        cells = table.get_values(column).tolist()
        normalized = {cell: normalize_text(cell) for cell in dict.fromkeys(cells)}
        originals = np.fromiter(map(normalized.get, cells), object, len(cells))
        labels = originals.copy() if options.label_map else originals
        # Beside class names, a generic column such as `type` counts only where they are blank.
        is_secondary = column.is_generic and has_name.any()
        for old in dict.fromkeys(normalized.values()):
            kind, new = _classify_label(old, column, table, options), options.label_map.get(old)
            is_mapped |= new is not None
            if kind == "class" and new in (None, old):
                continue
            rows = originals == old
            if new is not None:
                labels[rows] = new
            if kind == "ambiguous":
                ambiguous |= rows
            elif kind == "class":
                table.changed[f"labels {old!r} renamed to {new!r}"] += rows.sum()
            elif kind == "unclear" and not is_secondary:
                _reject_unclear_label(table, column, old, rows & ~ambiguous & ~background)
            elif kind != "unclear":
                rows &= ~background
                if is_secondary and new is None:
                    for row in np.flatnonzero(rows & has_name & (kind == "background")):
                        names = next(iter(candidates)).text, column.text
                        raise_ambiguity(
                            table.locate_row(row), "label", names, f", which is {old!r}"
                        )
                    rows &= ~has_name
                background |= rows
                hint = f' (--label-map "{old}={old}" keeps them)' * (kind == "null")
                table.left_out[f"segments with the background label {old!r}{hint}"] += rows.sum()
        if all(map(_NUMERIC_LABEL.fullmatch, normalized.values())):
            numeric_columns.add(column)
        elif not column.is_generic:
            has_name |= labels != ""
        if any(normalized.values()):
            candidates[column] = labels
    if options.label_map and not is_mapped:
        options.unused_options["--label-map"] = (
            f"{table.path}: has none of the labels of --label-map, such as "
            f"{next(iter(options.label_map))!r}; write each pair as old=new"
        )
    classes = _choose_classes(table, candidates, numeric_columns, ~background & ~ambiguous, options)
    return Labels(classes, ambiguous, background)


def rename_labels(labels: Iterable[str], options: ParseOptions) -> tuple[np.ndarray, np.ndarray]:
    """Apply the label map to parsed labels. Return the new labels, and a mask of those to keep."""
    old = np.array(list(map(str, labels)), object)
    if options.label_map.keys() & set(old):
        options.unused_options.pop("--label-map", None)
    new = np.array([options.label_map.get(label, label) for label in old], object)
    return new, (new != "background") | (old == new)


def _classify_label(label: str, column: ColumnSpec, table: Table, options: ParseOptions) -> str:
    """Return "class", "ambiguous", "background", "null" (such as `none`) or "unclear"."""
    new_label, is_per_frame = options.label_map.get(label), table.file_format == PER_FRAME_FORMAT
    if (new_label or label).lower() == "ambiguous":
        return "ambiguous"
    if new_label:
        return "background" if new_label == "background" != label else "class"
    is_minus_one = label in ("-1", "-1.0")
    if is_minus_one and normalize_name(column.text) == "labelidx":
        return "ambiguous"
    if SOURCE_KEY in table.metadata:  # The labels of a copy were resolved when its source was read.
        return "class"
    if _BACKGROUND_LABEL.fullmatch(normalize_name(label)) or (is_per_frame and not label):
        return "background"
    if _NULL_LABEL.fullmatch(normalize_name(label)):
        return "null"
    is_unclear = is_minus_one or label.lower() == "negative" or (is_per_frame and label == "0")
    return "unclear" if is_unclear and table.file_format else "class"


def _reject_unclear_label(table: Table, column: ColumnSpec, label: str, rows: np.ndarray) -> None:
    for row in np.flatnonzero(rows):
        raise table.make_row_error(
            row,
            f"{column.text or 'the label'} is {label} in {rows.sum()} row(s), which could be a "
            f'class or mark the absence of one; give --label-map="{label}=background" or '
            f'--label-map="{label}={label}"',
        )


def _choose_classes(
    table: Table,
    candidates: dict[ColumnSpec, np.ndarray],
    numeric_columns: set[ColumnSpec],
    is_action: np.ndarray,
    options: ParseOptions,
) -> np.ndarray | None:
    """Return the labels of one of `candidates`, which must divide the actions in the same way."""
    columns = sorted(candidates, key=lambda column: (column in numeric_columns, column.rank))
    if any(not column.is_generic and column not in numeric_columns for column in columns):
        columns = [column for column in columns if not column.is_generic]
    others = list_unrecognized_columns(table, text_only=True)
    if not columns:
        table.drop_columns(table.find_columns("label"))
        others = others or list_unrecognized_columns(table, text_only=False)
        if others and "sentence" not in table and not options.is_ignored("label"):
            table.notes.append(f'no labels; to read some, give --columns "label={others[0]}"')
        return None
    first, classes = columns[0], candidates[columns[0]]
    if others and all(column.is_generic for column in columns) and "sentence" not in table:
        raise_ambiguity(table.path, "label", [first.text, *others])
    for column in columns[1:]:
        labels = candidates[column]
        in_both = is_action & (classes != "") & (labels != "")
        is_flag = column in numeric_columns and len(set(labels[in_both])) == 1
        if not (is_flag or is_one_to_one(classes[in_both], labels[in_both])):
            raise_ambiguity(table.path, "label", [first.text, column.text], ", which differ")
        if not in_both.any():  # The files of a directory, or the sheets of a workbook.
            classes = np.where(classes == "", labels, classes)
    table.drop_columns(set(table.find_columns("label")) - {first})
    spellings: dict[str, str] = {}
    for label in sorted(set(classes[is_action]) - {""}):
        other = spellings.setdefault(normalize_name(unicodedata.normalize("NFKC", label)), label)
        if other != label and not _NUMERIC_LABEL.fullmatch(label):
            table.notes.append(f"{other!r} and {label!r} are two classes (--label-map joins them)")
    return classes
