"""Observations that are not claims of the papers, and so get no verdict.

They quote only rows that `--small`, `--set` and the synthetic sets did not change.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lasagne_daps import read_annotations
from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import has_equal_steps
from lasagne_daps.audit.figures import format_estimate, format_inline
from lasagne_daps.audit.published import PUBLISHED, SLIDING_WINDOWS
from lasagne_daps.audit.results import Row
from lasagne_daps.audit.wsdec.controls import make_constant_submissions
from lasagne_daps.common.runs.datasets import NAMED_DATASETS
from wsdec_theano.scoring import evaluate_localization

MAIN_METRICS = {"daps": ("AR@100",), "wsdec": ("METEOR", "CIDEr", "mIoU")}
# Optional, and relative to the working directory.
ACTIVITYNET_CAPTIONS_FILE = Path(NAMED_DATASETS["activitynet-captions"].tests[0])


def collect_findings(audit: Row) -> list[str]:
    """Return the findings of `audit`, each as one or two sentences."""
    findings: list[str] = []
    for model_type in MAIN_METRICS:
        if not (study := audit.get(model_type)) or study["data"]["synthetic"]:
            continue
        tables = {
            name: [row for row in table["rows"] if not (row["scaled_down"] or row["changed"])]
            for name, table in study["tables"].items()
        }
        findings += _compare_recipes(model_type, study["data"]["name"], tables)
        findings += _describe_worst_departure(model_type, tables.get("departures", []))
        if model_type == "daps" and study["data"]["papers_videos"] and tables["controls"]:
            findings += _compare_controls_with_published(tables["controls"])
    if ACTIVITYNET_CAPTIONS_FILE.exists():
        findings.append(_describe_whole_video_control())
    return findings


def _compare_recipes(model_type: str, name: str, tables: Row) -> Iterator[str]:
    controls = [
        row
        for table, rows in tables.items()
        for row in rows[1:]
        if table.startswith("controls") and row["label"] not in (plan.SHUFFLED, plan.RANDOM_SCORES)
    ]
    for metric in MAIN_METRICS[model_type] if tables["recipes"] else ():
        scores = (
            f"{r['label']} {format_estimate(r['scores'][metric])[0]}" for r in tables["recipes"]
        )
        text = f"{plan.TITLES[model_type]} on {name}, {metric}: {', '.join(scores)}."
        if controls:
            best = max((row["scores"][metric] for row in controls), key=lambda cell: cell["value"])
            text += f" No control without video scores above {format_estimate(best)[0]}."
        yield text


def _describe_worst_departure(model_type: str, rows: list[Row]) -> Iterator[str]:
    if not (rows and rows[0]["label"] == plan.PAPER and all(rows[0]["converged"])):
        return
    metric = MAIN_METRICS[model_type][0]
    differences = {
        row["label"]: row["scores"][metric]["difference"]
        for row in rows[1:]
        if has_equal_steps(row, rows[0]) and all(row["converged"])
    }
    worst = min(differences, key=lambda label: differences[label]["value"], default=None)
    if worst and differences[worst]["interval"][1] < 0:
        yield (
            f"{plan.TITLES[model_type]}: of the released recipe's {len(differences)} choices that "
            f'converged at an equal budget, "{worst}" lowers {metric} most: '
            f"{format_inline(differences[worst], signed=True)}, with one seed."
        )


def _compare_controls_with_published(controls: list[Row]) -> list[str]:
    """Compare the controls that depend only on the annotations, and not on the features."""
    recall = {row["label"]: format_inline(row["scores"]["AR@1000"]) for row in controls}
    return [
        "Anchors with random scores, which never see a video, reach an AR@1000 of "
        f"{recall[plan.ANCHORS]}. DAPs' published figure is "
        f"{100 * PUBLISHED['daps'].scores['AR@1000']:.1f}.",
        f"Sliding windows of 32 to 512 frames reach an AR@1000 of {recall[plan.SLIDING]}, against "
        f"the published {100 * SLIDING_WINDOWS['AR@1000']:.1f}. Adding windows of 16 frames, which "
        f"doubles their number but seldom matches an action, gives {recall[plan.SLIDING_FROM_16]}.",
    ]


def _describe_whole_video_control() -> str:
    annotations = read_annotations(ACTIVITYNET_CAPTIONS_FILE)
    submissions = make_constant_submissions(annotations, np.array([[0, 1]]), "")
    control, published = (
        " / ".join(f"{100 * scores[metric]:.1f}" for metric in ("R@1_0.1", "R@1_0.3", "R@1_0.5"))
        for scores in (
            evaluate_localization(submissions.localization, [annotations]),
            PUBLISHED["wsdec"].scores,
        )
    )
    return (
        'On ActivityNet Captions\' val_1, always answering "the whole video" has an R@1 of '
        f"{control} at IoU 0.1 / 0.3 / 0.5. WS-DEC's published figures are {published}."
    )
