"""Every relative link of the Markdown pages names an existing file and anchor."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.helpers.datasets import ROOT

PATTERNS = "*.md", "docs/**/*.md", "data/*.md", "experiments/**/*.md"
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


@cache
def render_page(page):
    return MarkdownIt("commonmark").enable("table").render(page.read_text("utf-8"))


def list_anchors(page):
    """Return the explicit ids, and those that GitHub derives from the headings."""
    anchors = set(re.findall(r'<a id="(.*?)"', render_page(page)))
    for heading in re.findall(r"<h\d>(.*?)</h\d>", render_page(page)):
        anchors.add(re.sub(r"<.*?>|&\w+;|[^\w -]", "", heading).lower().replace(" ", "-"))
    return anchors


def find_broken_links(page):
    links = map(urlsplit, re.findall(r'<(?:a href|img src)="(.*?)"', render_page(page)))
    return [
        link.geturl()
        for link in links
        if not link.scheme
        and not (
            (target := page.parent / (unquote(link.path) or page.name)).exists()
            and (not link.fragment or unquote(link.fragment) in list_anchors(target))
        )
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert not find_broken_links(page)


def test_missing_files_and_anchors_are_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# The `a` & b\n```sh\n# comment\n```\n\n"
        "[1](#the-a--b) [2](a.md#comment) [3](b.md) ![4](c.png) [5](https://example.org/d.md#e)"
    )
    assert find_broken_links(page) == ["a.md#comment", "b.md", "c.png"]
