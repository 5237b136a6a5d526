"""The report's plots and their captions. Scores are in percent, as in the tables."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lasagne_daps.audit.plan import PAPER, SWEEPS
from lasagne_daps.audit.published import PUBLISHED, SLIDING_WINDOWS
from lasagne_daps.audit.report.blocks import Plot
from lasagne_daps.audit.report.study import Study
from lasagne_daps.audit.results import Row
from lasagne_daps.common.scoring.curves import plot_curves
from lasagne_daps.evaluation.tables import AR_AXES

SWEEP_METRICS = {"daps": ("AR@100",), "wsdec": ("METEOR", "Recall")}


def build_plots(study: Study, table_id: str) -> Iterator[Plot]:
    """Yield the plots that follow the table `table_id`."""
    results, number = study.results, study.table_numbers[table_id]
    if table_id == "controls" and "curves" in results:
        caption = (
            f"{study.title}: average recall (%) against the number of proposals per video, "
            f"averaged over seeds, for the recipes of Table {study.table_numbers['recipes']} and "
            f"the controls of Table {number}."
        )
        if results["data"]["papers_videos"] and results["data"]["stand_in"]:
            caption += " The published curves are on other features than ours."
        yield Plot(f"{study.anchor}-recall", caption, partial(plot_recall, results))
    elif table_id == "ablations":
        rows = results["tables"][table_id]["rows"]
        caption = (
            f"{study.title}: {' and '.join(SWEEP_METRICS[study.model_type])} (%) against each "
            f"swept setting of Table {number}. The bars are 95% intervals over videos. The square "
            f'is the row "{PAPER}".'
        )
        if any(row["scaled_down"] for row in rows):
            caption += " These runs are scaled down."
        yield Plot(f"{study.anchor}-sweeps", caption, partial(plot_sweeps, study.model_type, rows))


def plot_recall(results: Row, path: Path) -> None:
    """Plot our average-recall curves, and on THUMOS14's test videos also the published ones."""
    recipes = results["tables"]["recipes"]["rows"]
    scaled_down = {row["label"] for row in recipes if row["scaled_down"]}
    curves = {
        f"{label}, scaled down" if label in scaled_down else label: curve
        for label, curve in results["curves"].items()
    }
    if results["data"]["papers_videos"]:
        published = {"DAPs on C3D": PUBLISHED["daps"].scores, "sliding windows": SLIDING_WINDOWS}
        for label, scores in published.items():
            proposal_counts = [int(metric.removeprefix("AR@")) for metric in scores]
            curves[f"Published: {label}"] = proposal_counts, [*scores.values()]
    lines = {label: (x, 100 * np.array(y)) for label, (x, y) in curves.items()}
    panel = {**AR_AXES, "lines": lines, "ylabel": "Average recall (%)", "ylim": [0, 100]}
    title = "Ours are on stand-in features" if results["data"]["stand_in"] else ""
    plot_curves([panel], path, "Synthetic data" if results["data"]["synthetic"] else title)


def plot_sweeps(model_type: str, rows: list[Row], path: Path) -> None:
    """Plot each metric against each swept setting, with 95% intervals over videos."""
    sweeps = SWEEPS[model_type]
    panels = [(setting, metric) for setting in sweeps for metric in SWEEP_METRICS[model_type]]
    row_count = math.ceil(len(panels) / 2)
    figure = Figure(figsize=(6, 2.4 * row_count), layout="constrained")
    axes_by_metric: Row = {}
    for index, (setting, metric) in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, 2, index, sharey=axes_by_metric.get(metric))
        axes_by_metric[metric] = axes
        swept = {
            row["facts"][0]["settings"][setting]: row
            for row in reversed(rows)  # If a row repeats the value of `paper`, that is shown.
            if row["label"] in (PAPER, *sweeps[setting])
        }
        x = sorted(swept)
        scores = [swept[value]["scores"][metric] for value in x]
        y, low, high = 100 * np.array([[score["value"], *score["interval"]] for score in scores]).T
        axes.errorbar(x, y, np.abs([y - low, high - y]), marker="o", capsize=3)
        is_paper = [swept[value]["label"] == PAPER for value in x]
        axes.plot(np.array(x)[is_paper], y[is_paper], "s", markersize=8, zorder=3)
        axes.set(xscale="log", xlabel=setting, ylabel=f"{metric} (%)")
        axes.set_xticks(x, map(str, x))
        axes.minorticks_off()
    figure.savefig(path, dpi=130)
