"""The tables of scores, with each row's training budget, config files and command."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from urllib.parse import quote

from lasagne_daps.audit.figures import DIFFERENCE, SCORE, format_estimate
from lasagne_daps.audit.report.blocks import (
    Block,
    Cell,
    Command,
    Details,
    Heading,
    Line,
    Span,
    Table,
    make_bold,
    make_cell,
)
from lasagne_daps.audit.report.commands import wrap_command
from lasagne_daps.audit.report.study import Study
from lasagne_daps.audit.results import Row

# The number of columns of figures that fit on a printed page. A wider table is split.
MAX_COLUMNS = 11
# A metric, and SCORE or DIFFERENCE.
Column = tuple[str, str]


def build_table(study: Study, table_id: str) -> Iterator[Block]:
    """Yield the heading, the caption, the parts and the commands of the table `table_id`."""
    table = study.results["tables"][table_id]
    claims = [claim for claim in study.claims if claim["table"] == table_id]
    cited = {(f["row"], f["metric"], f["kind"]) for claim in claims for f in claim["figures"]}
    yield Heading(3, study.get_table_title(table_id), f"{study.anchor}-{table_id}")
    parts = _split_columns(table)
    has_differences = any(kind == DIFFERENCE for _, kind in chain(*parts))
    note = f'Each difference is its row minus "{table["baseline"]}".' if has_differences else ""
    yield Line(table["caption"], note)
    for index, columns in enumerate(parts):
        corner = f"Part {index + 1} of {len(parts)}" if len(parts) > 1 else ""
        header: list[Cell] = [make_cell(f"Table {study.table_numbers[table_id]}", corner)]
        header += [_build_column_header(table, *column) for column in columns]
        rows = [
            [
                _build_row_header(row, None if index else study.results["authors_steps"]),
                *(_build_figure_cell(table, row, column, cited) for column in columns),
            ]
            for row in table["rows"]
        ]
        shaded = [i for i, (_, kind) in enumerate(columns, 1) if kind == DIFFERENCE]
        yield Table(header, rows, numeric=True, shaded_columns=shaded)
    yield Details("Commands and evaluation signatures", list(_build_commands(table["rows"])))


def _split_columns(table: Row) -> list[list[Column]]:
    """Split the columns into parts of similar width. A metric's two columns stay together."""
    groups = [
        [(metric, SCORE), (metric, DIFFERENCE)]
        if any(DIFFERENCE in row["scores"].get(metric, ()) for row in table["rows"])
        else [(metric, SCORE)]
        for metric in table["units"]
    ]
    for part_count in range(1, len(groups) + 1):
        size = math.ceil(len(groups) / part_count)
        parts = [list(chain(*groups[i : i + size])) for i in range(0, len(groups), size)]
        if max(map(len, parts)) <= MAX_COLUMNS:
            break
    return parts


def get_unit(table: Row, metric: str, kind: str) -> str:
    """Return the unit of a score or of a difference. Percentages differ by points."""
    unit = table["units"][metric]
    return "points" if (unit, kind) == ("%", DIFFERENCE) else unit


def _build_column_header(table: Row, metric: str, kind: str) -> Cell:
    unit = get_unit(table, metric, kind)
    return make_cell(metric, f"difference, {unit}" if kind == DIFFERENCE else unit)


def _build_row_header(row: Row, authors_steps: dict[str, int] | None) -> Cell:
    """Return the name of `row` and its warnings, and its runs if `authors_steps` is given."""
    cell = make_cell(make_bold(row["label"]))
    for warning, settings in ("Scaled down", row["scaled_down"]), ("Changed", row["changed"]):
        if settings:
            cell.append(Line(Span(f"{warning}:", style="warning"), settings, small=True))
    if authors_steps is None:
        return cell
    cell += [Line(row["note"], small=True), Line(_describe_runs(row, authors_steps), small=True)]
    if row["configs"]:
        links = [Span(f"seed {seed}", quote(path)) for seed, path in enumerate(row["configs"])]
        cell.append(Line("config.toml:", *links, small=True))
    return cell


def _describe_runs(row: Row, authors_steps: dict[str, int]) -> str:
    # The rows of a speed measurement have repeats instead of seeds.
    facts = [f"{row['seeds']} seed{'s' * (row['seeds'] > 1)}"] if row["seeds"] else []
    for phase, steps in (row["steps"] or {}).items():
        count = " to ".join(f"{n:,}" for n in sorted({min(steps), max(steps)}))
        facts.append(f"{count} {phase} steps (authors: {authors_steps[phase]:,})")
    if converged := row["converged"]:
        partial = f"{sum(converged)} converged" if any(converged) else "not converged"
        facts.append("converged" if all(converged) else partial)
    return "; ".join(facts)


def _build_figure_cell(
    table: Row, row: Row, column: Column, cited: Collection[tuple[str, str, str]]
) -> Cell:
    metric, kind = column
    score, unit = row["scores"].get(metric), table["units"][metric]
    if kind == DIFFERENCE and row["label"] == table["baseline"]:
        return [Line("baseline", small=True)]
    if not (estimate := score and (score.get(DIFFERENCE) if kind == DIFFERENCE else score)):
        return []
    value, interval = format_estimate(estimate, unit, signed=kind == DIFFERENCE)
    line = Line(
        make_bold(value) if (row["label"], metric, kind) in cited else value,
        _format_deviation(estimate, unit) if kind == SCORE else "",
        "†" if score["capped"] else "",
    )
    prefix = "range" if interval and estimate["interval"] is None else ""
    return [line, Line(prefix, interval, small=True)]


def _format_deviation(estimate: Row, unit: str) -> str:
    if estimate["sd"] is None:
        return ""
    return f"± {format_estimate(estimate | {'value': estimate['sd']}, unit)[0]}"


def _build_commands(rows: Sequence[Row]) -> Iterator[Line | Command]:
    labels: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        labels.setdefault((row["command"], row["signature"]), []).append(row["label"])
    for (command, signature), names in labels.items():
        yield Line(make_bold("; ".join(names)), signature, small=True)
        yield wrap_command(command)
