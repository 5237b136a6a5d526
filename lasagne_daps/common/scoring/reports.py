"""Formatting a comparison of systems as text, Markdown, LaTeX, CSV or a figure."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path

from lasagne_daps.common.annotations import escape_formula
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, write_text
from lasagne_daps.common.scoring import tables
from lasagne_daps.common.scoring.curves import plot_curves
from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.common.scoring.tables import Rows, format_interval, format_percent, to_single_line

_FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
_LATEX_PREAMBLE = r"""% This file compiles on its own. To \input it, load booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\scoresend{}\else
  \documentclass{article}\usepackage{booktabs,graphicx}\def\scoresend{\end{document}}\begin{document}
\fi"""


def _format_cell(score: Metrics | None) -> str:
    if score is None:
        return ""
    deviation = "" if score["deviation"] is None else f" ± {format_percent(score['deviation'])}"
    return "†" * score.get("capped", False) + format_percent(score["mean"]) + deviation


def _describe_scope(scope: str, table: Metrics) -> str:
    videos = f"{table['videos']:,} video{'s' * (table['videos'] != 1)}"
    return f"all {videos}" if scope == "all" else f"only the {videos} that every result covers"


def _format_title(comparison: Metrics) -> str:
    return f"{comparison['title']}, on {_describe_scope(*next(iter(comparison['tables'].items())))}"


def _iterate_tables(comparison: Metrics) -> Iterator[tuple[str, Rows]]:
    """Yield each table's caption and rows: scores and differences per scope, then the groups."""
    systems = comparison["systems"]
    has_seeds = any(system["runs"] > 1 for system in systems.values())
    unit = "%, mean ± deviation over runs" if has_seeds else "%"
    scopes = {scope: _describe_scope(scope, table) for scope, table in comparison["tables"].items()}
    for scope, table in comparison["tables"].items():
        (baseline, baseline_scores), *others = table["scores"].items()
        rows = [["System", *["Runs"] * has_seeds, *baseline_scores]]
        for name, scores in table["scores"].items():
            run_count = [str(systems[name]["runs"])] * has_seeds
            rows.append([name, *run_count, *map(_format_cell, scores.values())])
        capped = any(s["capped"] for scores in table["scores"].values() for s in scores.values())
        footnote = "; † fewer than N proposals per video" * capped
        yield f"{comparison['title']}, on {scopes[scope]} ({unit}{footnote})", rows
        rows = [["System", "Score", "Difference", "95% interval", "p"]]
        for name, scores in others:
            for metric, score in scores.items():
                label = "†" * (score["capped"] or baseline_scores[metric]["capped"]) + metric
                difference = format_percent(score["difference"], "+")
                interval = format_interval(score["difference_interval"], "+")
                rows.append([name, label, difference, interval, f"{score['p_value']:.3f}"])
        if others:
            yield f"Paired differences from {baseline}, on {scopes[scope]} (points{footnote})", rows
    for by, groups in comparison["groups"].items():
        rows = [[by.capitalize(), "Annotations", *systems]]
        for group, row in groups["rows"].items():
            cells = (_format_cell(row["scores"].get(name)) for name in systems)
            rows.append([group, str(row["annotations"]), *cells])
        yield f"{groups['metric']} by {by}, on {next(iter(scopes.values()))} ({unit})", rows


def _format_notes(comparison: Metrics) -> list[str]:
    lines = [tables.format_bootstrap_note(comparison)]
    for name, system in comparison["systems"].items():
        signature = " ".join(system["signatures"])
        lines += tables.format_footer(system | {"signature": signature}, f" ({name})")
    return list(map(to_single_line, lines))


def format_text_report(comparison: Metrics, paired_table: str = "") -> str:
    """Format a comparison for a terminal. A `paired_table` replaces its first two tables."""
    blocks = []
    for caption, rows in _iterate_tables(comparison):
        lines = tables.align_columns([list(map(to_single_line, row)) for row in rows])
        blocks.append("\n".join([to_single_line(caption), *lines]))
    if not paired_table:
        return "\n\n".join([*blocks, "\n".join(_format_notes(comparison))])
    a, b = map(to_single_line, comparison["systems"])
    title = _format_title(comparison) + ("" if (a, b) == ("A", "B") else f"; A is {a}, B is {b}")
    return "\n\n".join([f"{title}\n{paired_table}", *blocks[2:]])


def _format_markdown_report(comparison: Metrics) -> str:
    blocks = []
    for caption, rows in _iterate_tables(comparison):
        blocks.append(tables.escape_markdown(caption))
        blocks.append(tables.format_markdown_table(rows, right_align=True))
    notes = "\n".join(f"- {tables.escape_markdown(line)}" for line in _format_notes(comparison))
    return "\n\n".join([*blocks, notes]) + "\n"


def _format_latex_report(comparison: Metrics) -> str:
    lines = [_LATEX_PREAMBLE]
    for caption, rows in _iterate_tables(comparison):
        lines += [
            r"\begin{table}[htbp]\centering\small\setlength{\belowcaptionskip}{6pt}",
            rf"\caption{{{tables.escape_latex(caption)}.}}",
        ]
        # A table is shrunk only if it is wider than the text.
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            tables.format_latex_table(rows) + "}",
            r"\end{table}",
        ]
    lines += [f"% {line}" for line in _format_notes(comparison)]
    return "\n".join([*lines, r"\scoresend", ""])


def _format_csv_report(comparison: Metrics) -> str:
    """Format one row per score, in percent."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = "system metric scope group count runs mean deviation low high"
    writer.writerow(
        f"{header} difference difference_low difference_high p capped signature".split()
    )

    def write_row(
        name: str, metric: str, scope: str, group: str, count: int, score: Metrics
    ) -> None:
        system, no_interval = comparison["systems"][name], (None, None)
        numbers = [score["mean"], score["deviation"], *score.get("interval", no_interval)]
        numbers += [score.get("difference"), *score.get("difference_interval", no_interval)]
        cells = [None if value is None else f"{100 * value:.4f}" for value in numbers]
        key = escape_formula(name), metric, scope, escape_formula(group), count, system["runs"]
        signature = " ".join(system["signatures"])
        writer.writerow([*key, *cells, score.get("p_value"), score.get("capped"), signature])

    for scope, table in comparison["tables"].items():
        for name, scores in table["scores"].items():
            for metric, score in scores.items():
                write_row(name, metric, scope, "", table["videos"], score)
    for by, groups in comparison["groups"].items():
        for group, row in groups["rows"].items():
            for name, score in row["scores"].items():
                write_row(name, groups["metric"], by, group, row["annotations"], score)
    # Without a byte-order mark, Excel misreads non-ASCII characters.
    return "\ufeff" * (not text.getvalue().isascii()) + text.getvalue()


_FORMATTERS: dict[str, Callable[[Metrics], str]] = {
    ".md": _format_markdown_report,
    ".csv": _format_csv_report,
    ".tex": _format_latex_report,
}


def require_report_format(path: PathLike) -> str:
    """Return the suffix of `path`, or raise `InputError` if `write_comparison` lacks its format."""
    suffix, supported = Path(path).suffix.lower(), [*_FORMATTERS, *_FIGURE_SUFFIXES]
    if suffix not in supported:
        raise InputError(
            f"{path}: unsupported format; end its name in one of {', '.join(supported)}, "
            "or use --json for JSON"
        )
    return suffix


def write_comparison(path: PathLike, comparison: Metrics) -> None:
    """Write a comparison's tables or curves to a file.

    Parameters
    ----------
    path : str or path
        The suffix selects the format: .md, .csv or .tex for the tables, and .pdf, .svg or .png for
        the curves.
    comparison : dict
        The result of `compare_systems`.
    """
    if (suffix := require_report_format(path)) in _FORMATTERS:
        write_text(path, _FORMATTERS[suffix](comparison))
    else:
        plot_curves(comparison["curves"], path, _format_title(comparison))
