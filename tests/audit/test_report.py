"""The contents of report.html and of the Markdown, which must be the same."""

import shlex
import subprocess
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from lasagne_daps.audit.report import format_markdown, write_html
from lasagne_daps.audit.report.commands import wrap_command
from tests.helpers.audits import ARGUMENTS, MARKUP, make_audit, write_audit_files
from tests.helpers.reports import (
    check_report,
    find_section,
    get_lines,
    get_text,
    parse_report,
    read_cells,
)

AUDIT = make_audit("daps", "wsdec")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Both reports of `AUDIT`, with empty plots."""
    directory = write_audit_files(tmp_path_factory.mktemp("report"), AUDIT)
    with mock.patch("lasagne_daps.audit.report.html._encode_plot", lambda plot: ""):
        write_html(AUDIT, directory / "report.html")
    markdown, plots = format_markdown([AUDIT])
    for name, text in {"README.md": markdown, **dict.fromkeys(plots, "")}.items():
        (directory / name).write_text(text, "utf-8")
    return directory


@pytest.fixture(params=["report.html", "README.md"])
def path(directory, request):
    return directory / request.param


def test_every_figure_of_a_verdict_is_in_the_table_that_it_links_to(path):
    check_report(path, [AUDIT])


def test_the_check_finds_a_figure_that_differs_from_its_table(path):
    low = AUDIT["daps"]["tables"]["controls"]["rows"][0]["scores"]["AR@50"]["interval"][0]
    text = path.read_text("utf-8").replace(f"({100 * low:.1f} to", f"({100 * low + 0.1:.1f} to")
    (changed := path.with_stem("changed")).write_text(text, "utf-8")
    with pytest.raises(AssertionError):
        check_report(changed, [AUDIT])


def test_both_formats_have_the_same_text(directory):
    def list_words(name):
        elements = [e for e in parse_report(directory / name) if e.tag not in ("title", "style")]
        return " ".join(map(get_text, elements)).split()

    assert list_words("report.html") == list_words("README.md")


@pytest.mark.parametrize("model_type", ["daps", "wsdec"])
def test_scores_and_differences_have_their_own_columns(path, model_type):
    cells = read_cells(find_section(parse_report(path), f"{model_type}-controls"))
    baseline, control = AUDIT[model_type]["tables"]["controls"]["rows"]
    assert len(cells) == 4 * len(control["scores"])
    for metric, score in control["scores"].items():
        value, marker = 100 * score["value"], " †" * score["capped"]
        gain = value - 100 * baseline["scores"][metric]["value"]
        assert cells["Random segments", metric, False] == [
            f"{value:.1f} ± 0.4{marker}",
            f"{value - 2.1:.1f} to {value + 3.2:.1f}",
        ]
        assert cells["Random segments", metric, True] == [
            f"{gain:+.1f}{marker}",
            f"{gain - 2.1:+.1f} to {gain + 3.2:+.1f}",
        ]
        assert cells["paper", metric, True] == ["baseline"]


def test_a_row_states_its_budget_and_every_part_marks_it_as_scaled_down(path):
    section = find_section(parse_report(path), "wsdec-recipes")
    names = [get_lines(row[0]) for e in section for body in e.iter("tbody") for row in body]
    warning, configs = "Scaled down: width=64 batch=64", "config.toml: seed 0 seed 1 seed 2"
    steps = "training steps (authors: 4,700)"
    assert names == [
        ["paper", f"3 seeds; 4,700 {steps}; converged", configs],
        ["released", warning, f"3 seeds; 200 to 210 {steps}; 2 converged", configs],
        ["paper"],
        ["released", warning],
    ]


def test_markup_in_user_text_is_shown_literally(path):
    root = parse_report(path)
    assert len(list(root.iter("img"))) == 3
    prose = [get_text(e) for e in root if e.tag not in ("pre", "details")]
    # Each study has it in 3 headings, its description and the reason for a skipped row.
    caption_count, sample_count, finding_count = 3, 4, 1
    assert "".join(prose).count(MARKUP) == 2 * 5 + caption_count + sample_count + finding_count
    for command in root.iter("pre"):
        assert shlex.split(get_text(command).replace("\\\n", ""))[2:] == ARGUMENTS


def test_a_paper_that_was_not_audited_has_no_verdicts():
    markdown, plots = format_markdown([make_audit("wsdec")])
    assert "DAPs was not audited." in markdown
    assert "Claims of DAPs" not in markdown
    assert set(plots) == {"wsdec-sweeps.png"}


def test_plots_are_in_percent(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda f, path, **_: figures.append(f) or path.touch())
    plots = format_markdown([AUDIT])[1]
    for name in "daps-recall.png", "wsdec-sweeps.png":
        plots[name](tmp_path / name)
    recall, meteor = (figure.axes[0] for figure in figures)
    assert (recall.get_ylabel(), meteor.get_ylabel()) == ("Average recall (%)", "METEOR (%)")
    assert list(recall.lines[0].get_ydata()) == [10, 40]
    assert recall.get_legend().get_texts()[0].get_text() == "released, scaled down"
    paper, _, swept, *_ = AUDIT["wsdec"]["tables"]["ablations"]["rows"]
    expected = [100 * row["scores"]["METEOR"]["value"] for row in (paper, swept)]
    assert list(meteor.lines[0].get_ydata()) == expected


@given(st.lists(st.text("a-'\"\\$ \n", max_size=40) | st.just("--option"), min_size=1, max_size=12))
def test_a_shell_reads_a_wrapped_command_as_the_original(words):
    command = wrap_command(shlex.join(["printf", r"%s\0", *words])).text
    output = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True)
    assert output.stdout.split("\0")[:-1] == words
