"""The report as GitHub's Markdown, with its plots in separate files."""

import re
from collections.abc import Sequence

from lasagne_daps.audit.report.blocks import (
    Block,
    BulletList,
    Cell,
    Command,
    Details,
    Heading,
    Line,
    Plot,
    PlotWriter,
    Span,
    Table,
)
from lasagne_daps.audit.report.sections import build_report
from lasagne_daps.audit.results import Row
from lasagne_daps.common.scoring.tables import escape_markdown, format_markdown_table


def format_markdown(audits: Sequence[Row]) -> tuple[str, dict[str, PlotWriter]]:
    """Return one report for all `audits`, and the function that writes each plot, by file name."""
    blocks = build_report(audits)
    plots = {f"{block.name}.png": block.write for block in blocks if isinstance(block, Plot)}
    return _format_blocks(blocks) + "\n", plots


def _format_blocks(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_format_block, blocks))


def _format_block(block: Block) -> str:
    match block:
        case Heading(level, text, anchor):
            target = f'<a id="{anchor}"></a>' if anchor else ""
            return f"{'#' * level} {target}{escape_markdown(text)}"
        case Line():
            return _format_line(block)
        case BulletList(items):
            return "\n".join(f"- {_format_line(item)}" for item in items)
        case Table(header, rows):
            cells = [list(map(_format_cell, row)) for row in (header, *rows)]
            header_line, _, *lines = format_markdown_table(cells, escape=False).splitlines()
            rule = "|---" + ("|--:" if block.numeric else "|---") * (len(header) - 1) + "|"
            return "\n".join([header_line, rule, *lines])
        case Command(text):
            # The fence is longer than any run of backticks in the command.
            fence = max(["``", *re.findall("`+", text)], key=len) + "`"
            return f"{fence}sh\n{text}\n{fence}"
        case Plot(name, caption):
            return f"![A plot, described below]({name}.png)\n\n*{escape_markdown(caption)}*"
        case Details(summary, blocks):
            return (
                f"<details><summary>{summary}</summary>\n\n{_format_blocks(blocks)}\n\n</details>"
            )


def _format_cell(cell: Cell) -> str:
    return "<br>".join(_format_line(line) for line in cell if line.spans)


def _format_line(line: Line) -> str:
    text = " ".join(map(_format_span, line.spans))
    return f"<sub>{text}</sub>" if line.small else text


def _format_span(span: Span) -> str:
    text = f"**{escape_markdown(span.text)}**" if span.style else escape_markdown(span.text)
    return f"[{text}]({span.url})" if span.url else text
