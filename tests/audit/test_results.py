"""The import of audits into experiments/results/, and the results that are committed there."""

import json
import re

import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from experiments import render_results
from experiments.render_results import RESULTS_DIRECTORY, list_papers, read_audit, render_audits
from lasagne_daps.audit import plan
from lasagne_daps.audit.verdicts import judge_claims
from tests.helpers.audits import make_audit, write_audit_files
from tests.helpers.datasets import ROOT, capture_error
from tests.helpers.reports import check_results_directory

PACKAGES = {"daps": daps, "wsdec": wsdec}
COMMITTED = [read_audit(path) for path in sorted(RESULTS_DIRECTORY.glob("*.json"))]


@pytest.fixture
def results(tmp_path, monkeypatch):
    """A results directory with an outdated audit of DAPs. Plots are written as empty files."""
    (directory := tmp_path / "results").mkdir()
    (directory / "old.json").write_text('{"version": 2, "daps": {}}')
    (directory / "old.png").touch()
    monkeypatch.setattr(render_results, "RESULTS_DIRECTORY", directory)
    monkeypatch.setattr(render_results, "judge_claims", lambda audit: audit["paper_claims"])
    for name in "plot_recall", "plot_sweeps":
        monkeypatch.setattr(f"lasagne_daps.audit.report.plots.{name}", lambda *a: a[-1].touch())
    return directory


def write_named_audit(directory, model_type, **changes):
    audit = make_audit(model_type)
    audit[model_type]["data"]["name"] = directory.name
    return str(write_audit_files(directory, audit | changes))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_an_import_replaces_only_the_results_of_the_same_paper(results, tmp_path):
    for names, model_type, expected in (
        ("a", "daps", "a"),
        ("b", "wsdec", "ab"),
        ("cd", "daps", "bcd"),
    ):
        directories = [write_named_audit(tmp_path / name, model_type) for name in names]
        assert render_results.main(directories) == 0
        assert sorted(path.stem for path in results.glob("*.json")) == list(expected)
    check_results_directory(results)
    assert not (results / "old.png").exists()
    files = read_files(results)
    assert render_results.main([]) == 0
    assert read_files(results) == files


def test_paths_in_and_beside_the_repository_become_relative(results, tmp_path):
    root = ROOT.resolve()
    command = f"daps audit --train {root}/data/a.csv --test '{root.parent}/my data/b.csv'"
    directory = write_named_audit(tmp_path / "a", "daps", command=command, findings=["1 / 2 m/s"])
    config = "configs/a #1/daps-0-seed0.toml"
    (tmp_path / "a" / config).write_text(f'test = ["{root}/data/a.csv"]')
    assert render_results.main([directory]) == 0
    expected = "daps audit --train data/a.csv --test '../my data/b.csv'"
    assert json.loads((results / "a.json").read_bytes())["command"] == expected
    assert expected in (results / "README.md").read_text()
    assert (results / config).read_text() == 'test = ["data/a.csv"]'


@pytest.mark.parametrize("path", ["/home/me/a.csv", "~/a.csv", "../../home/me/a.csv"])
@pytest.mark.parametrize("file", ["audit.json", "configs/a #1/daps-0-seed0.toml"])
def test_any_other_machine_path_is_rejected(results, tmp_path, capsys, path, file):
    directory, files = write_named_audit(tmp_path / "a", "daps"), read_files(results)
    source = tmp_path / "a" / file
    source.write_text(re.sub("two  spaces|data/features.hdf5", path, source.read_text()))
    error = capture_error(capsys, render_results.main, directory)
    assert f"{source}: contains the machine-specific path {path};" in error
    assert read_files(results) == files


def test_an_unusable_audit_is_rejected_and_changes_nothing(results, tmp_path, capsys):
    files, directory = read_files(results), write_named_audit(tmp_path / "a", "daps")
    next((tmp_path / "a").rglob("*.toml")).unlink()
    escaping = make_audit("daps")
    escaping["daps"]["tables"]["recipes"]["rows"][0]["configs"] = ["configs/../../x.toml"]
    for argv, expected in [
        ([tmp_path], "audit.json: cannot be read"),
        ([directory], ".toml: cannot be read"),
        ([write_audit_files(tmp_path / "b", make_audit())], "has no results"),
        ([write_audit_files(tmp_path / "c", escaping)], "x.toml is no TOML file in configs/"),
        ([write_named_audit(tmp_path / "d", "wsdec")], "old.json: has format version 2"),
        ([], "run the audit of DAPs again"),
    ]:
        assert expected in capture_error(capsys, render_results.main, *argv)
    assert read_files(results) == files


def test_the_committed_report_is_generated_from_the_committed_audits():
    markdown = (RESULTS_DIRECTORY / "README.md").read_text("utf-8")
    expected, plots = render_audits(COMMITTED)
    assert markdown == expected
    assert {path.name for path in RESULTS_DIRECTORY.glob("*.png")} == set(plots)
    check_results_directory(RESULTS_DIRECTORY)


def test_the_committed_results_have_no_machine_paths():
    for path in [*RESULTS_DIRECTORY.glob("*.json"), *RESULTS_DIRECTORY.rglob("*.toml")]:
        contents = read_audit(path) if path.suffix == ".json" else path.read_text("utf-8")
        assert render_results.remove_machine_paths(contents, path) == contents


def test_both_papers_were_audited_on_real_data():
    studies = [(name, audit[name]) for audit in COMMITTED for name in list_papers(audit)]
    assert {name for name, _ in studies} == set(PACKAGES)
    assert not any(study["data"]["synthetic"] for _, study in studies)
    assert all(check["passed"] for audit in COMMITTED for check in audit["conformance"])


def test_every_planned_variant_was_run_and_the_current_rules_give_the_stored_verdicts():
    def summarize_claims(claims):
        return [(claim["id"], claim["verdict"], claim["figures"]) for claim in claims]

    for audit in COMMITTED:
        claims = audit["paper_claims"]
        assert summarize_claims(judge_claims(audit)) == summarize_claims(claims)
        for name in list_papers(audit):
            untested = {c["id"] for c in claims if c["verdict"] == "not tested"}
            assert {i for i in untested if i.startswith(name)} <= {f"{name}.published"}
            rows = [row for table in audit[name]["tables"].values() for row in table["rows"]]
            variants = plan.list_variants(name, PACKAGES[name].RECIPES)
            # experiments/README.md skips only WS-DEC's departures, which no verdict needs.
            expected = {v.label for v in variants if (name, v.section) != ("wsdec", "departures")}
            assert expected <= {row["label"] for row in rows if row["configs"]}


def test_the_readme_quotes_the_stored_score_of_the_paper_recipe():
    audit = next(audit for audit in COMMITTED if "daps" in audit)
    rows = audit["daps"]["tables"]["recipes"]["rows"]
    (score,) = [row["scores"]["AR@100"]["value"] for row in rows if row["label"] == "paper"]
    assert f"DAPs `paper` | AR@100 {100 * score:.1f};" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    ("page", "recipe"),
    [
        ("daps.md", "DAPs `tuned`"),
        ("wsdec.md", "WS-DEC `tuned`"),
        ("wsdec.md", "WS-DEC `supervised`"),
    ],
)
def test_the_readme_quotes_the_scores_of_the_manual(page, recipe):
    (cell,) = re.findall(rf"\| {recipe}[^|]*\| ([^;|]*)", (ROOT / "README.md").read_text())
    scores = re.findall(r"\d+\.\d+", cell)
    assert scores
    row = rf"\| {recipe.split()[1]} \|.*" + ".*".join(map(re.escape, scores))
    assert re.search(row, (ROOT / "docs" / page).read_text())
