"""`daps compare` on several systems, and the reports that it writes."""

import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from lasagne_daps.cli.main import main
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.scoring.comparison import estimate_metrics
from lasagne_daps.common.scoring.scores import VideoScores
from lasagne_daps.evaluation import compare_systems, evaluate, format_comparison, write_comparison

NAMES = [f"n{i}" for i in range(10)]
ANNOTATIONS = {
    name: {"segments": [[10, 13], [20, 30]], "labels": ["jump", "=run_1"]} for name in NAMES
}
SPECIAL_NAMES = ["=1+1", r"[a]_b & 5% #1 {x} \input $y$ ~^", '<b>|*c*\nd -- \u03b1="é"']


def make_proposals(hits, videos=NAMES):
    """Recall every short action, and the long action in the first `hits` videos."""
    return {n: [[10, 13, 1], [20, 30 if i < hits else 22, 0]] for i, n in enumerate(videos)}


def test_seeds_give_a_mean_a_deviation_and_a_paired_difference():
    systems = {
        "base": make_proposals(0),
        "ours": [make_proposals(4), make_proposals(6), make_proposals(8)],
    }
    result = compare_systems(systems, ANNOTATIONS, by=["class", "length"])
    assert list(result["tables"]) == ["all"]
    score = result["tables"]["all"]["scores"]["ours"]["AR@100"]
    assert [score[k] for k in ("mean", "deviation", "difference")] == pytest.approx([0.8, 0.1, 0.3])
    for by, groups in ("class", ["jump", "=run_1"]), ("length", ["2 to 4 s", "8 to 16 s"]):
        rows = [result["groups"][by]["rows"][group] for group in groups]
        assert [row["scores"]["ours"]["mean"] for row in rows] == pytest.approx([1, 0.6])
        assert [row["annotations"] for row in rows] == [10, 10]
    assert "†80.00 ± 10.00" in format_comparison(result)
    activitynet = compare_systems(systems, ANNOTATIONS, protocol="activitynet", draws=1)
    assert not activitynet["tables"]["all"]["scores"]["ours"]["AR@1"]["capped"]
    assert result["curves"][0]["lines"]["ours"][1][-1] == pytest.approx(0.8)


def test_numeric_classes_are_sorted_and_capped_scores_are_marked(tmp_path):
    rows = (f"n0,{10 * i},{10 * i + 3},{label}" for i, label in enumerate([10, -1, 2]))
    (tmp_path / "a.csv").write_text("\n".join(["video,t-init,t-end,label-idx", *rows]))
    result = compare_systems(
        {"a": make_proposals(0), "b": make_proposals(1), "c": make_proposals(2)},
        tmp_path / "a.csv",
        fps=30,
        by="class",
    )
    assert list(result["groups"]["class"]["rows"]) == ["2", "10", "Ambiguous"]
    assert "†AR@100" in format_comparison(result)


def test_intervals_include_the_variance_across_seeds():
    def make_scores(score):
        return VideoScores(NAMES, {"x": np.full(10, score)}, np.ones(10), {})

    # Without variance across videos, this is Student's t interval; t is 4.303 for three seeds.
    row = estimate_metrics(
        [make_scores(0.49), make_scores(0.5), make_scores(0.51)], [make_scores(0.4)], draws=20_000
    )["x"]
    margin = 4.303 * 0.01 / 3**0.5
    assert row["interval"] == pytest.approx([0.5 - margin, 0.5 + margin], abs=0.002)
    assert row["difference_interval"] == pytest.approx([0.1 - margin, 0.1 + margin], abs=0.002)


def test_differing_coverage_adds_a_table_of_shared_videos():
    systems = {
        "whole": make_proposals(4),
        "part": make_proposals(4, NAMES[:4]),
        "again": make_proposals(2),
    }
    tables = compare_systems(systems, ANNOTATIONS)["tables"]
    means = {
        k: [s["AR@100"]["mean"] for s in table["scores"].values()] for k, table in tables.items()
    }
    assert means == {"all": pytest.approx([0.7, 0.4, 0.6]), "shared": pytest.approx([1, 1, 0.75])}
    dropped = compare_systems(systems, ANNOTATIONS, fps=30, count_missing=False)
    assert list(dropped["tables"]) == ["shared"]
    assert "only the 4 videos" in format_comparison(dropped)
    with pytest.raises(InputError, match="no video in common"):
        disjoint = {"a": make_proposals(1, NAMES[:4]), "b": make_proposals(1, NAMES[4:])}
        compare_systems(disjoint, ANNOTATIONS, fps=30, count_missing=False)


@pytest.fixture
def special_name_comparison():
    return compare_systems(
        dict(zip(SPECIAL_NAMES, map(make_proposals, (1, 5, 0)), strict=True)),
        ANNOTATIONS,
        by="class",
    )


def test_special_characters_in_names_are_escaped(special_name_comparison, tmp_path):
    for name in "t.csv", "t.md", "t.tex", "c.svg":
        write_comparison(tmp_path / name, special_name_comparison)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["system"] for row in rows} == {"'=1+1", *SPECIAL_NAMES[1:]}
    assert {row["group"] for row in rows} == {"", "jump", "'=run_1"}
    [row] = [
        r
        for r in rows
        if (r["system"], r["metric"], r["scope"]) == (SPECIAL_NAMES[1], "AR@100", "all")
    ]
    assert (float(row["mean"]), float(row["difference"])) == (75, 20)
    assert r"| \<b\>\|\*c\* d" in (tmp_path / "t.md").read_text()
    escaped = r"{[}a{]}\_b \& 5\% \#1 \{x\} \textbackslash{}input \$y\$ \textasciitilde{}"
    assert escaped in (tmp_path / "t.tex").read_text()
    assert "$y$" in (tmp_path / "c.svg").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_standalone_and_as_an_input(special_name_comparison, tmp_path):
    write_comparison(tmp_path / "t.tex", special_name_comparison)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{t}\typeout{after input}\end{document}"
    )
    for name in "t", "paper":
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"after input" in log


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Write annotations, two proposal files, and three runs of which two differ only in seed."""
    monkeypatch.chdir(tmp_path)

    def write_json(path, value):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(json.dumps(value))

    def make_results(hits):
        videos = make_proposals(hits).items()
        return {"results": {n: [{"segment": r[:2], "score": r[2]} for r in v] for n, v in videos}}

    write_json("truth.json", ANNOTATIONS)
    write_json("a.json", make_results(0))
    write_json("b.json", make_results(10))
    for directory, seed, width in ("ours-seed0", 0, 8), ("ours-seed1", 1, 8), ("wide", 0, 9):
        write_json(f"{directory}/proposals.json", make_results(2 + 4 * seed))
        write_json(f"{directory}/run.json", {"data": {}})
        write_json(
            f"{directory}/metrics.json", {"run": {"settings": {"seed": seed, "width": width}}}
        )
    return tmp_path


def run_compare(arguments):
    return main(["compare", "--annotations", "truth.json", *arguments.split()])


def test_files_and_run_directories_become_named_systems(workspace):
    assert (
        run_compare("--proposals a.json ours-seed0 wide ours-seed1 --json o.json --out t.md c.pdf")
        == 0
    )
    systems = json.loads((workspace / "o.json").read_text())["systems"]
    assert {name: s["runs"] for name, s in systems.items()} == {"a": 1, "ours": 2, "wide": 1}
    assert "| ours | 2 | " in re.sub(" +", " ", (workspace / "t.md").read_text())
    assert (workspace / "c.pdf").read_bytes().startswith(b"%PDF")
    assert run_compare("--proposals a.json b.json wide --names x x y --json o.json") == 0
    assert json.loads((workspace / "o.json").read_text())["systems"]["x"]["runs"] == 2


def test_two_systems_give_the_pairwise_json(workspace, capsys):
    assert run_compare("--proposals a.json b.json --json o.json") == 0
    result = json.loads((workspace / "o.json").read_text())
    assert result["ar_at"]["100"]["difference"] == pytest.approx(0.5)
    assert result["b"] == evaluate("b.json", "truth.json", draws=0)
    assert "B - A" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.json b.json --names x", "2 results and 1 --names"),
        ("a.json ./a.json --names x x", "given twice"),
        ("a.json absent.json --out t.docx", "end its name in"),
        ("a.json b.json --json b.json", "also an input"),
    ],
)
def test_invalid_arguments_are_rejected(workspace, capsys, arguments, message):
    assert run_compare(f"--proposals {arguments}") == 1
    assert message in capsys.readouterr().err


def test_grouping_by_class_requires_labels():
    with pytest.raises(InputError, match="no classes"):
        compare_systems({"a": make_proposals(1)}, {"n0": [[10, 13]]}, by="class")
