"""The order of the report's sections, and those that are not verdicts, scores or plots."""

from collections.abc import Iterator, Sequence

from lasagne_daps.audit.conformance import describe_failures
from lasagne_daps.audit.plan import TITLES
from lasagne_daps.audit.report.blocks import (
    Block,
    BulletList,
    Heading,
    Line,
    Span,
    Table,
    make_bold,
    make_cell,
)
from lasagne_daps.audit.report.commands import wrap_command
from lasagne_daps.audit.report.plots import build_plots
from lasagne_daps.audit.report.study import Study, list_studies
from lasagne_daps.audit.report.tables import build_table
from lasagne_daps.audit.report.verdicts import build_summary, build_verdicts
from lasagne_daps.audit.results import Row

TITLE = "Audit of DAPs and WS-DEC"
VERDICT_GUIDE = (
    "The claims come from the papers' supplements and abstracts, and from the authors' "
    "repositories. The rules are ours. A claim about a trained model can fail only if its runs "
    "took the authors' number of steps and converged. Stand-in features are any that are not known "
    "to be the paper's.",
    'The verdicts judge the recipe "paper": our implementation of the supplement, trained on the '
    'data above. It is not a published score. "A minus paper" is negative if that recipe scores '
    "higher than A. Parentheses hold a 95% confidence interval, or a range where the linked table "
    "says so.",
)
TABLE_GUIDE = {
    "Scores": "are the mean over seeds ± their standard deviation, above a 95% confidence interval "
    'over videos and seeds. "range" marks the lowest and highest value of a statistic that has no '
    "interval. † marks an AR@N of a system with fewer than N proposals per video.",
    "Differences": "are paired by video and by seed. They are computed before rounding.",
    "Bold figures": "are those that a verdict cites.",
    "Scaled down": "marks runs that are smaller or shorter than their recipe. Their scores do not "
    "measure that recipe.",
}


def build_report(audits: Sequence[Row]) -> list[Block]:
    """Return the contents of one report for all `audits`, in order."""
    studies = list_studies(audits)
    blocks: list[Block] = [Heading(1, TITLE)]
    if failures := describe_failures(audits[0]["conformance"]):
        blocks.append(Line(Span(f"{failures}. The audit stopped before training.", style="fails")))
    for study in studies:
        blocks += build_summary(study)
    for model_type in sorted(TITLES.keys() - {study.model_type for study in studies}):
        blocks.append(Line(f"{TITLES[model_type]} was not audited."))
    if studies:
        blocks += [Heading(2, "Verdicts"), *map(Line, VERDICT_GUIDE)]
        blocks += [block for study in studies for block in build_verdicts(study)]
        if findings := dict.fromkeys(text for audit in audits for text in audit["findings"]):
            blocks += [Heading(2, "Our own findings"), BulletList(list(map(Line, findings)))]
        guide = [Line(make_bold(term), text) for term, text in TABLE_GUIDE.items()]
        blocks += [Heading(2, "How to read the tables"), BulletList(guide)]
        blocks += [block for study in studies for block in _build_measurements(study)]
    return [*blocks, *_build_conformance(audits[0])]


def _build_measurements(study: Study) -> Iterator[Block]:
    results, dataset = study.results, study.results["data"]
    steps = " and ".join(f"{n:,} {phase} steps" for phase, n in results["authors_steps"].items())
    machine = ", ".join(f"{name} {value}" for name, value in study.audit["machine"].items())
    checksums = ", ".join(f"{role} {digest[:12]}" for role, digest in dataset["sha256"].items())
    facts = [
        ("The authors' budget:", f"{steps}."),
        ("Convergence:", results["convergence_rule"]),
        *(("Skipped:", f"{label}: {reason}.") for label, reason in dataset["left_out"].items()),
        ("Code:", "commit {commit}, version {code}, audit {audit_code}.".format(**study.audit)),
        ("Machine:", f"{machine}."),
        ("SHA-256:", f"{checksums}."),
    ]
    yield Heading(2, f"Measurements of {study.title}")
    yield wrap_command(study.audit["command"])
    yield BulletList([Line(make_bold(name), text) for name, text in facts])
    for table_id in results["tables"]:
        yield from build_table(study, table_id)
        yield from build_plots(study, table_id)
    if study.model_type == "wsdec":
        recipes = results["tables"]["recipes"]["rows"]
        yield from _build_movement(recipes[0]["facts"][0]["fixed_point"])
        yield from _build_samples(recipes)


def _build_movement(statistics: Row) -> list[Block]:
    movements = ", ".join(f"{100 * movement:.1f}" for movement in statistics["movement"])
    text = (
        f"With the paper recipe and seed 0, the mean movement in each round is {movements}% of the "
        "video. Captions are discrete, so the iteration is piecewise constant: its local Lipschitz "
        "constant is 0 almost everywhere, whether or not there is an event."
    )
    return [Heading(3, "The iteration of Proposition 1"), Line(text)]


def _build_samples(recipes: list[Row]) -> list[Block]:
    rows = [
        [
            make_cell(row["label"], "scaled down" if row["scaled_down"] else ""),
            make_cell(video),
            [Line(f"{start:.0f} to {end:.0f} s: {text}") for start, end, text in events],
        ]
        for row in recipes
        for video, events in row["facts"][0]["samples"].items()
    ]
    header = list(map(make_cell, ["Recipe", "Video", "First captions"]))
    return [Heading(3, "Sample captions"), Table(header, rows)]


def _build_conformance(audit: Row) -> list[Block]:
    checks = audit["conformance"]
    rows = [
        [
            make_cell(check["name"]),
            make_cell(check["claim"], f"{check['file']}:{check['line']}"),
            make_cell("not finite" if check["error"] is None else f"{check['error']:.0e}"),
            make_cell("passed" if check["passed"] else Span("failed", style="fails")),
        ]
        for check in checks
    ]
    text = (
        f"{sum(check['passed'] for check in checks)} of {len(checks)} checks against the NumPy "
        f"references pass. Files and line numbers are those of version {audit['code']}."
    )
    header = list(map(make_cell, ["Supplement", "Check and code", "Error", "Result"]))
    return [Heading(2, "Conformance"), Line(text), Table(header, rows)]
