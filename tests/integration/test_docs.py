"""The manual's examples run, and what it names exists."""

import re
import shlex

import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.cli import main as daps_cli
from lasagne_daps.common.cli import Parser
from lasagne_daps.common.runs.settings import format_settings_table
from tests.helpers.datasets import ROOT
from tests.helpers.videos import generate_scene, write_random_weights, write_video, write_videos
from wsdec_theano.cli import main as wsdec_cli

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *(p for name in ("docs", "data", "experiments") for p in sorted((ROOT / name).glob("*.md"))),
]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_examples(name):
    examples, names = find_code_blocks(ROOT / "docs" / name, "python"), {}
    assert examples
    for example in examples:
        exec(example, names)
    return names


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_api_examples(working_directory, java):
    names = run_examples("python.md")
    assert names["proposals"].segments.shape == (len(names["proposals"].scores), 2)
    assert daps.read_proposals("proposals.json").synthetic


def test_the_layer_examples():
    assert run_examples("layers.md")["losses"]


def test_the_video_examples(working_directory):
    write_videos(working_directory / "clips", {"a": 80, "b": 64})
    write_video(working_directory / "new.mp4", generate_scene(48))
    write_random_weights(working_directory / "c3d_model.pkl")
    (working_directory / "train.csv").write_text("video,start,end\na,0.5,1.5\nb,1,2.5\n")
    assert len(run_examples("own-videos.md")["rows"]) == 3
    assert "A man waves." in (working_directory / "new.html").read_text()


def test_the_proposal_scoring_example(working_directory, capsys):
    (working_directory / "annotations.csv").write_text("video-name f-init f-end\nv 10 50\n")
    for name in "proposals.csv", "other.csv":
        (working_directory / name).write_text("video-name f-init f-end score\nv 10 50 1\n")
    run_examples("proposal-metrics.md")
    assert "100.00" in capsys.readouterr().out


def test_every_command_line_parses(monkeypatch):
    monkeypatch.setattr(Parser, "run", lambda parser, argv: parser.parse_args(argv))
    makefile, command_count = (ROOT / "Makefile").read_text(), 0
    for block in (block for page in PAGES for block in find_code_blocks(page, "sh")):
        for line in block.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if main := {"daps": daps_cli.main, "wsdec": wsdec_cli.main}.get(program.split("/")[-1]):
                command_count += bool(main(arguments))
            for word in arguments if program == "make" else ():
                name, is_variable, _ = word.partition("=")
                assert re.search(
                    rf"\b{name}\b" if is_variable else rf"^{name}:", makefile, re.MULTILINE
                ), line
    assert command_count > 5


@pytest.mark.parametrize(("package", "page"), [(daps, "daps.md"), (wsdec, "wsdec.md")])
def test_the_settings_page_is_current(package, page):
    assert format_settings_table(package.RECIPES) in (ROOT / "docs" / page).read_text()


def test_the_equation_map_names_existing_functions():
    for section in (ROOT / "docs/equations.md").read_text().split("\n## ")[1:3]:
        directory = ROOT / re.search(r"`(\w+)/`", section)[1]
        rows = re.findall(r"\| `([\w/]+\.py)` \| `(\w+)` \|", section)
        assert rows
        for file, name in rows:
            assert re.search(rf"(def|class) {name}\b", (directory / file).read_text()), name


def test_the_files_in_the_map_of_the_code_exist():
    files = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/code.md").read_text())
    assert files
    assert not [
        f for f in files if not ((ROOT / f).exists() or (ROOT / "lasagne_daps" / f).exists())
    ]
