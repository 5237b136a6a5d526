"""Checks of a rendered audit report, which read only its HTML and the audit's JSON."""

import json
import re
from collections import Counter
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree.ElementTree import TreeBuilder

from markdown_it import MarkdownIt

from experiments.render_results import update_results

MODEL_TYPES = "daps", "wsdec"
VERDICTS = "holds", "fails", "inconclusive", "not tested"
HEADINGS = "h1", "h2", "h3"
NUMBER = r"[+-]?\d[\d,]*(?:\.\d+)?"


class TreeParser(HTMLParser):
    """Builds an element tree, in which each line of a table cell ends with a newline."""

    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()
        self.builder.start("root", {})

    def handle_starttag(self, tag, attributes):
        if tag != "html":
            self.builder.start(tag, dict(attributes))
        if tag in ("br", "img", "meta"):
            self.builder.end(tag)
            self.builder.data("\n")

    def handle_endtag(self, tag):
        if tag not in ("br", "img", "html"):
            self.builder.end(tag)
        if tag == "div":
            self.builder.data("\n")

    def handle_data(self, data):
        self.builder.data(data)


def parse_report(path):
    """Return the element tree of report.html, or of the rendered README.md."""
    text, parser = path.read_text("utf-8"), TreeParser()
    is_markdown = path.suffix == ".md"
    parser.feed(MarkdownIt("commonmark").enable("table").render(text) if is_markdown else text)
    return parser.builder.end("root")


def get_text(element):
    return "".join(element.itertext())


def get_lines(element):
    return [line.strip() for line in get_text(element).splitlines() if line.strip()]


def find_section(root, anchor):
    """Return the elements from the heading that has `anchor` up to the next heading."""
    (start,) = [i for i, e in enumerate(root) if anchor in [x.get("id") for x in e.iter()]]
    end = next(i for i in range(start + 1, len(root)) if root[i].tag in HEADINGS)
    return root[start:end]


def read_cells(section):
    """Return the lines of each cell, by (row name, metric, whether it is a difference)."""
    cells = {}
    for table in (table for element in section for table in element.iter("table")):
        (_, *header), *rows = ([get_lines(cell) for cell in row] for row in table.iter("tr"))
        for (name, *_), *row in rows:
            for (metric, unit), lines in zip(header, row, strict=True):
                cells[name, metric, unit.startswith("difference")] = lines
    return cells


def check_verdict(root, row, claim, study):
    """Each figure in the verdict's `row` must be in its cell of the table that `row` links to."""
    claim_cell, verdict_cell, figures_cell = row
    assert get_lines(claim_cell)[0] == claim["text"]
    assert get_lines(verdict_cell)[0] == claim["verdict"]
    assert claim["reason"] in get_text(verdict_cell)
    assert (f"Revised: {claim['revised']}" in get_text(claim_cell)) == bool(claim["revised"])
    assert bool(claim["figures"]) == (claim["verdict"] != "not tested")
    if not claim["figures"]:
        return
    (link,), table = verdict_cell.iter("a"), study["tables"][claim["table"]]
    section = find_section(root, link.get("href").removeprefix("#"))
    assert get_text(link) == get_text(section[0])
    # A reason quotes step counts from the table, or thresholds from the rule.
    sources = re.findall(NUMBER, " ".join([claim["rule"], *map(get_text, section)]))
    assert {*re.findall(NUMBER, claim["reason"])} <= {*sources}
    cells = read_cells(section)
    assert {name for name, _, _ in cells} == {row["label"] for row in table["rows"]}
    for line, figure in zip(get_lines(figures_cell), claim["figures"], strict=True):
        description, _, numbers = line.rpartition(": ")
        is_difference = figure["kind"] == "difference"
        name = f"{figure['row']} minus {table['baseline']}" if is_difference else figure["row"]
        assert description == f"{name}, {figure['metric']}"
        cell = " ".join(cells[figure["row"], figure["metric"], is_difference])
        expected = re.findall(NUMBER, re.sub(f"± {NUMBER}", "", cell))
        assert expected
        assert numbers.endswith("points" if is_difference else table["units"][figure["metric"]])
        assert re.findall(NUMBER, numbers) == expected
        assert not is_difference or cells[table["baseline"], figure["metric"], False]


def check_report(path, audits):
    """Check the opening, the verdicts and the links of the report of `audits` at `path`."""
    root = parse_report(path)
    studies = [(name, audit) for name in MODEL_TYPES for audit in audits if name in audit]
    opening = root[[element.tag for element in root].index("h1") + 1 :]
    for index, (model_type, audit) in enumerate(studies):
        claims = [c for c in audit["paper_claims"] if c["id"].startswith(model_type)]
        data, citation, count = opening[2 * index + 1]
        assert audit[model_type]["data"]["description"].removesuffix(".") in get_text(data)
        assert {"daps": "Escorcia", "wsdec": "Duan"}[model_type] in get_text(citation)
        counts = Counter(claim["verdict"] for claim in claims)
        expected = [len(claims), *(counts[verdict] for verdict in VERDICTS)]
        assert list(map(int, re.findall(r"\d+", get_text(count)))) == expected
        _, verdicts = find_section(root, next(count.iter("a")).get("href").removeprefix("#"))
        for row, claim in zip(next(verdicts.iter("tbody")), claims, strict=True):
            check_verdict(root, row, claim, audit[model_type])

    tables = [table for name, audit in studies for table in audit[name]["tables"].values()]
    configs = {config for table in tables for row in table["rows"] for config in row["configs"]}
    links = {unquote(link.get("href", "#")) for link in root.iter("a")}
    assert {link for link in links if not link.startswith(("#", "https://"))} == configs
    sources = [image.get("src") for image in root.iter("img")]
    files = [*configs, *(source for source in sources if not source.startswith("data:"))]
    assert all((path.parent / file).is_file() for file in files)


def check_results_directory(directory):
    audits = [json.loads(path.read_bytes()) for path in sorted(directory.glob("*.json"))]
    check_report(directory / "README.md", audits)


def check_audit_directory(directory, results_directory):
    """Check the page in an audit's output directory, and the Markdown that its import gives."""
    check_report(directory / "report.html", [json.loads((directory / "audit.json").read_bytes())])
    update_results([directory], results_directory)
    check_results_directory(results_directory)
