"""Formatting an error analysis as text or as an HTML page."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, write_text
from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.common.scoring.tables import (
    align_columns,
    format_footer,
    format_percent,
    to_single_line,
)
from lasagne_daps.evaluation.analysis import BACKGROUND_TIOU, MIN_NORMALIZED_PRECISION
from lasagne_daps.evaluation.tables import format_title


class _Table(NamedTuple):
    """A header and body `rows`, and the index of a column of percentages to draw as bars."""

    title: str
    description: str
    rows: list[list[str]]
    bar_column: int | None = None


def _iterate_tables(analysis: Metrics) -> Iterator[_Table]:
    tious = [f"tIoU {tiou:.2g}" for tiou in analysis["detection_tious"]]
    values = map(format_percent, [*analysis["mAP"], analysis["average_mAP"]])
    yield _Table("Score", "", [["Metric", *tious, "Average"], ["mAP (%)", *values]])

    outcomes = {name.replace("_", " ").capitalize(): x for name, x in analysis["outcomes"].items()}
    totals = {key: sum(sum(x[key]) for x in outcomes.values()) for key in ("counts", "top_counts")}
    rows = [["Outcome", "All (%)", "Top (%)", "mAP gain (points)"]]
    for name, x in outcomes.items():
        shares = [format_percent(sum(x[key]) / max(total, 1)) for key, total in totals.items()]
        gain = format_percent(x["average_mAP_gain"]) if "average_mAP_gain" in x else ""
        rows.append([name, *shares, gain])
    yield _Table(
        "False positives",
        "Means over the tIoU thresholds. Top: each class's best detections, as many as it has "
        "annotations. mAP gain: the rise in average mAP if the errors of one type are removed.",
        rows,
        bar_column=3,
    )
    yield _Table(
        "Detections by threshold",
        "A false positive is judged by the annotation that it overlaps most. At or above the "
        "threshold, it is a duplicate (same class) or a wrong label. From a tIoU of "
        f"{BACKGROUND_TIOU} to the threshold, it is a localization error (same class) or a "
        "confusion. Below that, it is background.",
        [["Outcome", *tious], *([name, *map(str, x["counts"])] for name, x in outcomes.items())],
    )
    description = (
        "Means over the tIoU thresholds. Unmatched: no detection matches the annotation. Missed: "
        f"none does at a normalized precision above {MIN_NORMALIZED_PRECISION}."
    )
    for grouping in "length", "class":
        rows = [[grouping.capitalize(), "Annotations", "Unmatched (%)", "Missed (%)"]]
        for name, group in analysis[f"misses_by_{grouping}"].items():
            count = group["n_annotations"]
            rates = [format_percent(np.mean(group[key]) / count) for key in ("unmatched", "missed")]
            rows.append([to_single_line(name), str(count), *rates])
        yield _Table(f"Misses by {grouping}", description, rows, bar_column=3)


def _format_summary(analysis: Metrics) -> str:
    counts = "{n_videos} videos, {n_annotations} annotations, {n_detections} detections"
    return f"{format_title(analysis)}: {counts.format(**analysis)}"


def format_analysis(analysis: Metrics) -> str:
    """Format an error analysis as plain-text tables.

    Parameters
    ----------
    analysis : dict
        A result of `analyze_detections`.

    Returns
    -------
    str
        The tables, and the notes and signature.
    """
    blocks = ([table.title, *align_columns(table.rows)] for table in _iterate_tables(analysis))
    return "\n\n".join(
        map("\n".join, [[_format_summary(analysis)], *blocks, format_footer(analysis)])
    )


def require_html(path: PathLike) -> None:
    """Raise `InputError` unless `path` names an HTML file."""
    if Path(path).suffix.lower() != ".html":
        raise InputError(f"{path}: unsupported format; end its name in .html, or use --json")


def write_analysis(path: PathLike, analysis: Metrics) -> None:
    """Write an error analysis as one self-contained HTML page.

    Parameters
    ----------
    path : path-like
        The .html file to write.
    analysis : dict
        A result of `analyze_detections`.
    """
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    require_html(path)
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("analysis.html").render(
        name=to_single_line(analysis["interpretation"]["detections"].get("file", "detections")),
        summary=_format_summary(analysis),
        tables=_iterate_tables(analysis),
        footer=map(to_single_line, format_footer(analysis)),
    )
    write_text(path, page)
