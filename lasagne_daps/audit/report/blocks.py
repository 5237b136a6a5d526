"""The elements of a report, independent of its file format. All text in them is literal."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

PlotWriter = Callable[[Path], None]


class Span(NamedTuple):
    """A run of text. It is a link if it has a `url`, and bold if it has a CSS class in `style`."""

    text: str
    url: str = ""
    style: str = ""


class Line:
    """Spans that are joined by spaces. Empty ones are dropped, and `small` selects smaller type."""

    def __init__(self, *spans: Span | str, small: bool = False) -> None:
        converted = (Span(span) if isinstance(span, str) else span for span in spans)
        self.spans, self.small = [span for span in converted if span.text], small


Cell = Sequence[Line]


class Heading(NamedTuple):
    """A heading. `anchor` is its id, if something links to it."""

    level: int
    text: str
    anchor: str = ""


class BulletList(NamedTuple):
    """An unordered list."""

    items: Sequence[Line]


class Table(NamedTuple):
    """A table whose first column names the rows.

    A `numeric` table scrolls on a narrow screen, whereas the cells of any other are stacked.
    `shaded_columns` holds zero-based indices.
    """

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    numeric: bool = False
    shaded_columns: Sequence[int] = ()


class Command(NamedTuple):
    """A shell command, which is shown with its exact whitespace."""

    text: str


class Plot(NamedTuple):
    """A plot, with the stem of its file name and the function that writes it as a PNG file."""

    name: str
    caption: str
    write: PlotWriter


class Details(NamedTuple):
    """Blocks that are collapsed under `summary`."""

    summary: str
    blocks: Sequence[Line | Command]


# A `Line` on its own is a paragraph.
Block = Heading | Line | BulletList | Table | Command | Plot | Details


def make_bold(text: str) -> Span:
    """Return `text` as a bold span."""
    return Span(text, style="bold")


def make_cell(text: Span | str, *notes: str) -> list[Line]:
    """Return a cell with `text`, and a line in smaller type for each non-empty one of `notes`."""
    return [Line(text), *(Line(note, small=True) for note in notes if note)]
