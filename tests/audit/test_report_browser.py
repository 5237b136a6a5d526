"""report.html in Chromium: on a desktop, on a phone and in print. All tests share one browser."""

import subprocess

import pypdfium2
import pytest

from lasagne_daps.audit.report import write_html
from tests.helpers import browser as browser_fixtures
from tests.helpers.audits import ARGUMENTS, MARKUP, METRICS, make_audit, write_audit_files

browser, page = browser_fixtures.browser, browser_fixtures.page

# The table of ablations spans at least two printed pages.
AUDIT = make_audit("daps", extra_row_count=20)
PHONE = {"width": 390, "height": 844}
# Scrolls each table to its right end, and returns the edges of a row's first and last cell.
MEASURE_ROWS = """() => [...document.querySelectorAll(".numeric")].map((container) => {
  container.scrollLeft = container.scrollWidth;
  const cells = container.querySelector("tbody tr").cells;
  const [first, last] = [cells[0], cells[cells.length - 1]].map((c) => c.getBoundingClientRect());
  return [container.scrollLeft, first.left, first.right, last.left, last.right];
})"""


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = write_audit_files(tmp_path_factory.mktemp("report"), AUDIT)
    write_html(AUDIT, directory / "report.html")
    return directory / "report.html"


@pytest.fixture
def report(page, report_path):
    page.goto(report_path.as_uri())
    return page


def test_the_first_screen_has_the_summary_and_a_verdict_leads_to_its_table(report, report_path):
    for text in MARKUP, "ECCV 2016", "1 holds, 0 fail, 1 is inconclusive, 2 were not tested":
        box = report.locator("li", has_text=text).first.bounding_box()
        assert box["y"] + box["height"] < report.viewport_size["height"]
    assert report.title() == "Audit of DAPs and WS-DEC"
    assert report.evaluate("[...document.images].map((i) => i.naturalWidth > 0)") == [True, True]
    assert report.locator("figure:has(img) figcaption", has_text="(%)").count() == 2

    report.get_by_role("link", name="Table 2. Controls").click()
    heading = report.get_by_role("heading", name="Table 2. Controls")
    assert heading.bounding_box()["y"] == pytest.approx(0, abs=1)
    url = report.get_by_role("link", name="seed 1").first.evaluate("(link) => link.href")
    assert url == (report_path.parent / "configs/a #1/daps-0-seed1.toml").as_uri()


def test_on_a_phone_row_names_stay_visible_and_the_command_can_be_pasted(report):
    report.set_viewport_size(PHONE)
    assert report.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    edges = report.evaluate(MEASURE_ROWS)
    assert len(edges) == 3
    assert max(scroll for scroll, *_ in edges) > 300
    for _, name_left, name_right, last_left, last_right in edges:
        assert 0 <= name_left < name_right <= min(last_left, PHONE["width"] / 2)
        assert last_right <= PHONE["width"]

    report.locator("pre").first.select_text()
    script = "daps() { printf '%s\\0' \"$@\"; }\n" + report.evaluate("getSelection().toString()")
    output = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert output.stdout.split("\0")[:-1] == ["audit", *ARGUMENTS]


@pytest.mark.parametrize("orientation", ["landscape", "portrait"])
def test_in_print_no_column_is_lost_and_headers_repeat(report, orientation):
    if orientation == "portrait":  # Not every browser follows the page's own orientation.
        report.add_style_tag(content="@page { size: portrait }")
    document = pypdfium2.PdfDocument(report.pdf(format="A4"))
    assert (document[0].get_width() > document[0].get_height()) == (orientation == "landscape")
    texts = [" ".join(["", *page.get_textpage().get_text_bounded().split()]) for page in document]
    table, page_indices = AUDIT["daps"]["tables"]["ablations"], set()
    for row in table["rows"][1:]:
        (index,) = [i for i, text in enumerate(texts) if f" {row['label']} 3 seeds" in text]
        page_indices.add(index)
        # A row's text ends at the next row, or at the end of the page.
        text = texts[index].partition(f" {row['label']} 3 seeds")[2].partition("3 seeds")[0]
        for score in row["scores"].values():
            assert f"{100 * score['value']:.1f}" in text
            assert f"{100 * score['difference']['interval'][1]:+.1f}" in text
    assert len(page_indices) > 1
    header = " ".join(f"{metric} % {metric} difference, points" for metric in METRICS["daps"])
    for index in page_indices:
        assert f"Table 3 {header} Time s" in texts[index]
