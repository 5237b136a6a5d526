"""The opening of the report: each study's summary, and its table of verdicts."""

from collections import Counter

from lasagne_daps.audit.figures import format_figure
from lasagne_daps.audit.report.blocks import (
    Block,
    BulletList,
    Cell,
    Heading,
    Line,
    Span,
    Table,
    make_bold,
    make_cell,
)
from lasagne_daps.audit.report.study import Study
from lasagne_daps.audit.report.tables import get_unit
from lasagne_daps.audit.results import Row
from lasagne_daps.audit.rules import FAILS, HOLDS, INCONCLUSIVE, NOT_TESTED

CITATIONS = {
    "daps": (
        "Victor Escorcia, Fabian Caba Heilbron, Juan Carlos Niebles and Bernard Ghanem. "
        "DAPs: Deep Action Proposals for Action Understanding. ECCV 2016.",
        "https://doi.org/10.1007/978-3-319-46487-9_47",
    ),
    "wsdec": (
        "Xuguang Duan, Wenbing Huang, Chuang Gan, Jingdong Wang, Wenwu Zhu and Junzhou Huang. "
        "Weakly Supervised Dense Event Captioning in Videos. NeurIPS 2018.",
        "https://arxiv.org/abs/1812.03849",
    ),
}
# The words that follow a count of each verdict: for one claim, and for any other number.
COUNT_LABELS = {
    HOLDS: ("holds", "hold"),
    FAILS: ("fails", "fail"),
    INCONCLUSIVE: ("is inconclusive", "are inconclusive"),
    NOT_TESTED: ("was not tested", "were not tested"),
}


def build_summary(study: Study) -> list[Block]:
    """Return the data set, the citation and the count of the verdicts of `study`."""
    citation, url = CITATIONS[study.model_type]
    counts = Counter(claim["verdict"] for claim in study.claims)
    count_text = ", ".join(
        f"{counts[verdict]} {labels[counts[verdict] != 1]}"
        for verdict, labels in COUNT_LABELS.items()
    )
    items = [
        Line(make_bold("Data:"), *_describe_dataset(study.results["data"])),
        Line(make_bold("Paper:"), citation, Span(url.removeprefix("https://"), url)),
        Line(
            make_bold("Verdicts:"),
            "of",
            Span(f"{len(study.claims)} claims,", f"#verdicts-{study.anchor}"),
            make_bold(f"{count_text}."),
        ),
    ]
    return [Heading(2, study.title), BulletList(items)]


def _describe_dataset(dataset: Row) -> list[str]:
    description = dataset["description"].strip().removesuffix(".")
    sentences = [
        f"{description or 'No description was given; add one with --description'}.",
        f"The scores are on {dataset['test_videos']:,} videos, with {dataset['width']}-dimensional "
        "features.",
    ]
    if dataset["stand_in"]:
        sentences.append(f"No score is comparable with a published one: {dataset['stand_in']}.")
    return sentences


def build_verdicts(study: Study) -> list[Block]:
    """Return the table of the claims of `study`. Each verdict links to its table of scores."""
    header = ["Claim", "Verdict", "Our figures"]
    rows = [_build_claim_row(study, claim) for claim in study.claims]
    return [
        Heading(3, f"Claims of {study.title}", f"verdicts-{study.anchor}"),
        Table(list(map(make_cell, header)), rows),
    ]


def _build_claim_row(study: Study, claim: Row) -> list[Cell]:
    published = f"Published: {claim['published']}." if claim["published"] else ""
    source, rule = f"Source: {claim['source']}.", f"Rule: {claim['rule']}"
    claim_cell = make_cell(claim["text"], source, published, rule)
    if claim["revised"]:
        claim_cell.append(Line(Span("Revised:", style="warning"), claim["revised"], small=True))
    verdict = Span(claim["verdict"], style=claim["verdict"].replace(" ", "-"))
    caveats = f"({'; '.join(claim['caveats'])})" if claim["caveats"] else ""
    verdict_cell, figures_cell = make_cell(verdict, caveats, claim["reason"]), []
    if table_id := claim["table"]:
        table = study.results["tables"][table_id]
        figures_cell = [
            Line(format_figure(table, figure), get_unit(table, figure["metric"], figure["kind"]))
            for figure in claim["figures"]
        ]
        link = Span(study.get_table_title(table_id), f"#{study.anchor}-{table_id}")
        verdict_cell.append(Line(link, small=True))
    return [claim_cell, verdict_cell, figures_cell]
