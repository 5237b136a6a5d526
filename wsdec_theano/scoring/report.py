"""Formatting caption and localization scores as text."""

from lasagne_daps.common.scoring.reports import format_text_report
from lasagne_daps.common.scoring.scores import Metrics, merge_provenance
from lasagne_daps.common.scoring.tables import (
    align_columns,
    format_footer,
    format_paired_table,
    format_percent,
)
from wsdec_theano.scoring.localization import LOCALIZATION_METRICS


def merge_metrics(captions: Metrics, localization: Metrics) -> Metrics:
    """Combine caption and localization scores.

    Parameters
    ----------
    captions : dict
        The result of `evaluate_captions`.
    localization : dict
        The result of `evaluate_localization`.

    Returns
    -------
    dict
        The keys of both. `notes`, `evaluator`, `interpretation` and `signature` are combined.
    """
    return {**captions, **localization, **merge_provenance(captions, localization)}


def format_table(metrics: Metrics) -> str:
    """Format scores as text.

    Parameters
    ----------
    metrics : dict
        The result of `evaluate_captions`, `evaluate_localization` or `merge_metrics`.

    Returns
    -------
    str
        Tables in percent, followed by the notes and the signature.
    """
    blocks = []
    if "per_tiou" in metrics:
        header = ["Captions (%)", "mean", *(f"tIoU {tiou}" for tiou in metrics["tious"])]
        rows = [
            [name, *map(format_percent, [metrics[name], *values])]
            for name, values in metrics["per_tiou"].items()
        ]
        videos = f"Reference videos: {metrics['videos']:,}"
        blocks.append([*align_columns([header, *rows]), videos])
    if "mIoU" in metrics:
        header = ["Localization (%)", *LOCALIZATION_METRICS]
        row = ["", *(format_percent(metrics[name]) for name in LOCALIZATION_METRICS)]
        fraction = metrics["coverage"]
        coverage = "unknown without references" if fraction is None else f"{fraction:.2%}"
        sentences = f"Sentences scored: {metrics['sentences']:,}; coverage: {coverage}"
        blocks.append([*align_columns([header, row]), sentences])
    blocks.append(format_footer({"notes": []} | metrics))
    return "\n\n".join(map("\n".join, blocks))


def format_comparison(comparison: Metrics) -> str:
    """Format a comparison as text.

    Parameters
    ----------
    comparison : dict
        The result of `compare`, `compare_scores` or `compare_systems`.

    Returns
    -------
    str
        Tables of scores and paired differences in percent, with notes and signatures.
    """
    if "metrics" not in comparison:
        return format_text_report(comparison)
    fields = {"evaluator": "evaluators", "notes": "notes", "signature": "signatures"}
    results = [{name: comparison[key][x] for name, key in fields.items()} for x in "ab"]
    paired_table = format_paired_table(comparison["metrics"], results, comparison)
    return format_text_report(comparison, paired_table) if "tables" in comparison else paired_table
