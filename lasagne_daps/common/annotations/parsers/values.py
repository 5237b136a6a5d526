"""Parse the numbers, times and strings in table cells and JSON values."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice

import numpy as np

MAX_MAGNITUDE = 1e15
_BLANKS = ("", "NA")  # R and BORIS write NA for a missing value.
_NOT_A_NUMBER = "is not a plain number; write 1234.5 or 0:20:34.5, without thousands separators"
_IS_A_TIMECODE = "is a SMPTE timecode, which is not supported; export seconds or frame numbers"
_WORD = re.compile(r"(?<!\d)[^\W\d_]")
_TIMECODE = re.compile(r"\s*(\d\d?:){2}\d\d[:;]\d\d\s*")
_SECONDS_SUFFIX = re.compile(r"\s*(s|secs?|seconds?)$")
_CLOCK_TIME = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]\d(?:\.\d+)?)")
_THOUSANDS_GROUP = re.compile(r"\s*-?[1-9]\d{0,2}[.,]\d{3}\s*")
# Text that a spreadsheet would evaluate as a formula, or that a CSV reader would trim.
# YouTube ids such as -1DO2V4K74 are harmless, and do not match.
_NEEDS_ESCAPE = re.compile(r"'*(?:[=+@\s]|-.*[^\w-])|'+-|.*\s\Z", re.DOTALL)


class CellError(ValueError):
    """An invalid cell at index `row` of the column being parsed."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def escape_formula(name: str) -> str:
    """Escape text for a CSV cell, so that a spreadsheet does not evaluate or trim it.

    Parameters
    ----------
    name : str
        A video name, label or sentence.

    Returns
    -------
    str
        `name`, with a leading apostrophe if it needs one. The table readers remove it again.

    Examples
    --------
    >>> print(escape_formula("=1+1"), escape_formula("clip"))
    '=1+1 clip
    """
    return f"'{name}" if _NEEDS_ESCAPE.match(name) else name


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`. A cell that is not escaped is stripped of surrounding whitespace."""
    is_escaped = cell.startswith("'-") or (cell.startswith("'") and _NEEDS_ESCAPE.match(cell[1:]))
    return cell[1:] if is_escaped else cell.strip()


def normalize_text(cell: str | None) -> str:
    """Normalize a label or sentence, so that it does not depend on the program that saved it.

    Parameters
    ----------
    cell : str or None
        The text as read from a file.

    Returns
    -------
    str
        The text in Unicode NFC (macOS saves decomposed accents), with no-break spaces replaced by
        spaces, and without NUL characters or surrounding whitespace. Empty for None.
    """
    return unicodedata.normalize("NFC", cell or "").replace("\xa0", " ").replace("\0", "").strip()


def measure_resolution(*columns: np.ndarray) -> float:
    """Return the coarsest rounding step of any of `columns`: 1, 0.1, 0.01 or 0.001."""
    for step in 1, 0.1, 0.01:
        if any(
            not (abs(values - np.round(values / step) * step) > 1e-6).any() for values in columns
        ):
            return step + 1e-9
    return 0.001 + 1e-9


def contains_text(cells: Iterable) -> bool | None:
    """Return whether any cell has a word, and not only numbers; None if all are blank."""
    texts = [
        cell
        for cell in islice(cells, 10_000)
        if cell is not None and str(cell).strip() not in _BLANKS
    ]
    return any(isinstance(cell, str) and _WORD.search(cell) for cell in texts) if texts else None


def parse_texts(cells: Sequence, escaped: bool) -> np.ndarray:
    """Return `cells` as an object array of interned strings, unescaped if `escaped`."""
    try:
        distinct_cells = set(cells)
    except TypeError:  # A cell is a JSON list or object.
        row = next(row for row, cell in enumerate(cells) if not isinstance(cell, Hashable))
        raise CellError(row, "is not a text; give one text for each segment") from None
    texts = {cell: unescape_formula(str(cell)) if escaped else str(cell) for cell in distinct_cells}
    texts.pop(None, None)
    return np.fromiter(map(texts.get, cells), object, len(cells))


def parse_number(cell: str) -> float:
    """Parse a number with a decimal point or comma, or [h:]mm:ss as seconds. Blank gives NaN."""
    text = (
        _SECONDS_SUFFIX.sub("", cell.strip()).replace(",", ".")
        if cell.strip() not in _BLANKS
        else "nan"
    )
    if clock_time := _CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = clock_time.groups("0")
        # Add as Decimal, so that 1:08.04 gives the same float as 68.04.
        return float(3600 * int(hours) + 60 * int(minutes) + Decimal(seconds))
    return float(text)


def parse_numbers(cells: Sequence, separator: str, unit: str) -> tuple[np.ndarray, str]:
    """Parse a column of numbers.

    Parameters
    ----------
    cells : sequence
        Strings from a text table, or JSON values.
    separator, unit : str
        The table's separator ("" for JSON) and the unit in the column name ("" for none). They
        determine whether a cell such as 1,234 is ambiguous.

    Returns
    -------
    values : ndarray of float64
        Finite values, with NaN for blank cells.
    detected_unit : str
        "seconds" if any cell is written like 1:05 or 65s, otherwise "".
    """
    detected_unit = ""
    if not separator and (types := set(map(type, cells))) <= {float, int, type(None)}:
        with suppress(OverflowError):
            values = np.fromiter(cells, np.float64, len(cells))
            blank_count = cells.count(None) if type(None) in types else 0
            if (abs(values) < MAX_MAGNITUDE).sum() == len(cells) - blank_count:
                return values, detected_unit
    if not separator:
        cells = ["" if cell is None else str(cell) for cell in cells]
    joined = "".join(cells)
    _reject_ambiguous_grouping(cells, joined, separator, unit in ("frames", "milliseconds"))
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([_parse_cell(row, cell, unit) for row, cell in enumerate(cells)])
        detected_unit = "seconds" if ":" in joined or "s" in joined else ""
    for row in np.flatnonzero(~(np.abs(values) < MAX_MAGNITUDE)).tolist():
        if cells[row].strip() not in _BLANKS:
            raise CellError(row, f"is not a number below {MAX_MAGNITUDE:g}; fix or remove the row")
    return values, detected_unit


def _parse_cell(row: int, cell: str, unit: str) -> float:
    if unit not in ("", "seconds") and (":" in cell or _SECONDS_SUFFIX.search(cell)):
        raise CellError(row, f"is a time in a column of {unit}; rename the column")
    try:
        return parse_number(cell)
    except ValueError:
        message = _IS_A_TIMECODE if _TIMECODE.fullmatch(cell) else _NOT_A_NUMBER
        raise CellError(row, message) from None


def _reject_ambiguous_grouping(
    cells: Sequence[str], joined: str, separator: str, expect_integers: bool
) -> None:
    """Raise if a point or comma could be either a thousands separator or a decimal mark."""
    has_both = "," in joined and "." in joined
    european, some_without_point = separator == ";", joined.count(".") < len(cells)
    could_group = {
        ",": has_both or expect_integers or not european,
        ".": has_both
        or (expect_integers and european)
        or (some_without_point and (expect_integers or european)),
    }
    for symbol, is_suspect in could_group.items():
        if (
            is_suspect
            and symbol in joined
            and all(_THOUSANDS_GROUP.fullmatch(cell) for cell in cells if symbol in cell)
        ):
            row = next(row for row, cell in enumerate(cells) if symbol in cell)
            raise CellError(row, "could be thousands or decimals; write it as 1234 or 1.2340")
