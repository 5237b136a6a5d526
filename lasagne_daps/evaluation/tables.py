"""Formatting proposal and detection metrics as text."""

from lasagne_daps.common.scoring.reports import format_text_report
from lasagne_daps.common.scoring.scores import Metrics, merge_provenance
from lasagne_daps.common.scoring.tables import (
    align_columns,
    format_footer,
    format_interval,
    format_paired_table,
    format_percent,
)
from lasagne_daps.evaluation.precision_recall import format_precision_recall
from lasagne_daps.evaluation.protocols import PROTOCOLS

AR_AXES = {
    "xlabel": "Average number of proposals per video",
    "ylabel": "Average recall",
    "xscale": "log",
    "ylim": [0, 1],
}
TIOU_AXES = {"xlabel": "tIoU", "ylabel": "Recall", "xlim": [0, 1], "ylim": [0, 1]}


def format_title(metrics: Metrics) -> str:
    """Return a title that names the protocol, and says if the data is synthetic."""
    protocol = {"thumos": "THUMOS14", "activitynet": "ActivityNet"}[metrics["protocol"]]
    return f"{protocol} protocol{', synthetic data' if metrics['synthetic'] else ''}"


def format_table(metrics: Metrics) -> str:
    """Format metrics as a plain-text table of percentages.

    Parameters
    ----------
    metrics : dict
        A result of `evaluate`, `evaluate_detections` or `merge_metrics`.

    Returns
    -------
    str
        A title, the table, and the notes and signature.
    """
    lines = [
        format_title(metrics) + ": {n_videos} videos, {n_annotations} annotations".format(**metrics)
    ]
    if "ar_at" in metrics:
        lines[0] += f", {metrics['n_proposals']} proposals"
        # All resamples of a single video are equal, so its interval would be a misleading point.
        intervals = metrics.get("ar_at_interval") if metrics["n_videos"] > 1 else None
        rows = [["", "%", "95% interval" if intervals else ""]]
        for n in map(str, PROTOCOLS[metrics["protocol"]].ar_points):
            interval = format_interval(intervals[n]) if intervals else ""
            rows.append([f"AR@{n}", format_percent(metrics["ar_at"][n]), interval])
        if "auc" in metrics:
            rows.append(["AUC", f"{metrics['auc']:.2f}", ""])
        lines += align_columns(rows)
    if "mAP" in metrics:
        lines[0] += f", {metrics['n_detections']} detections"
        header = ["tIoU", *(f"{tiou:.2f}" for tiou in metrics["detection_tious"]), "average"]
        values = map(format_percent, [*metrics["mAP"], metrics["average_mAP"]])
        lines += align_columns([header, ["mAP (%)", *values]])
    if "f1" in metrics:
        lines += ["", format_precision_recall(metrics), ""]
    return "\n".join(lines + format_footer(metrics))


def merge_metrics(proposals: Metrics, detections: Metrics) -> Metrics:
    """Combine average recall and mAP in one dictionary.

    Parameters
    ----------
    proposals : dict
        A result of `evaluate`.
    detections : dict
        A result of `evaluate_detections`.

    Returns
    -------
    dict
        The keys of both. "notes", "evaluator", "interpretation" and "signature" are combined; for
        any other shared key, `proposals` takes precedence.
    """
    return {**detections, **proposals, **merge_provenance(proposals, detections)}


def format_comparison(comparison: Metrics) -> str:
    """Format a comparison as plain-text tables of percentages.

    Parameters
    ----------
    comparison : dict
        A result of `compare` or `compare_systems`.

    Returns
    -------
    str
        The tables, and each system's notes and signature.
    """
    if "ar_at" not in comparison:
        return format_text_report(comparison)
    rows = {f"AR@{n}": row for n, row in comparison["ar_at"].items()}
    if "auc" in comparison:
        rows["AUC"] = comparison["auc"]
    table = format_paired_table(rows, [comparison["a"], comparison["b"]], comparison)
    return format_text_report(comparison, table) if "tables" in comparison else table
