"""`daps audit` from end to end, on a data set that trains in seconds."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path

import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.audit import plan, provenance, runner
from lasagne_daps.audit.claims import CLAIMS
from lasagne_daps.audit.figures import find_row, format_inline, get_estimate
from lasagne_daps.audit.judges import Evidence
from lasagne_daps.audit.trials import AuditOptions
from lasagne_daps.cli.main import main
from lasagne_daps.common import version
from lasagne_daps.common.cli import Parser, make_dataset
from lasagne_daps.common.nn.optimizers import TrainStep
from tests.helpers.datasets import ROOT, capture_error, models_equal, write_dataset
from tests.helpers.reports import check_audit_directory
from wsdec_theano.cli.main import main as wsdec_main

CHECK = {"name": "DAPs Eq. 1", "claim": "A step", "file": "a.py", "line": 1, "engines": ["fused"]}
PASSED, FAILED = ([CHECK | {"error": error, "passed": not error}] for error in (0, 1))
PACKAGES = {"daps": daps, "wsdec": wsdec}
TINY_OVERRIDES = {
    "daps": "T=128 N=8 K=4 validation=0.25",
    "wsdec": "pretrain_epochs=1 patience=0 L_a=0 L_s=0 max_words=4 batch=3",
}
DESCRIPTION = "Noise, in which \"events\" & 'actions' are spikes."


def write_labeled_dataset(directory):
    """Write a data set for both models, in which the videos alternate between two classes."""
    data = write_dataset(directory)
    for path in data.train, data.test:
        videos = json.loads(path.read_text())
        for index, video in enumerate(videos.values()):
            video["labels"] = ["ab"[index % 2]] * 3
        path.write_text(json.dumps(videos))
    return data


@pytest.fixture(scope="module")
def audit_runs(tmp_path_factory, java):
    """Run one audit twice. Return its directory, and each run's model mtimes and stderr lines."""
    directory, runs = tmp_path_factory.mktemp("audit"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        data = write_labeled_dataset(Path("data"))
        argv = [
            "--features",
            data.features,
            "--train",
            data.train,
            "--test",
            data.test,
            "--fps",
            32,
        ]
        argv += ["--set", "width=4 epochs=1", "--out", "out", "--description", DESCRIPTION]
        argv += ["--skip", "released tuned supervised", "--skip", "seeds departures"]
        patch.setattr(runner, "run_checks", lambda: PASSED)
        patch.setattr("lasagne_daps.common.runtime.cpu.threads.CORE_COUNT", 1)
        patch.setattr("lasagne_daps.audit.daps.speed.N_CLIPS", 1)
        patch.setattr(
            plan, "ABLATIONS", {"daps": ["window_stride=32", "learning_rate=1e38"], "wsdec": []}
        )
        patch.setitem(plan.SWEEPS, "daps", {"K": ["K=2"], "T": [], "depth": [], "width": []})
        patch.setitem(plan.SWEEPS, "wsdec", {"starts": ["starts=2"]})
        for section in "encoder", "baselines":  # These reuse the model of `paper`.
            unchanged = dict.fromkeys(plan.EXPERIMENTS["wsdec"][section], "")
            patch.setitem(plan.EXPERIMENTS["wsdec"], section, unchanged)
        for model_type, package in PACKAGES.items():
            tiny_recipe = package.RECIPES["paper"].override(TINY_OVERRIDES[model_type])
            patch.setitem(package.RECIPES, "paper", tiny_recipe)
        for _ in range(2):
            with redirect_stderr(io.StringIO()) as stderr:
                assert main(["audit", *map(str, argv)]) == 0
            mtimes = {path: path.stat().st_mtime_ns for path in directory.rglob("model.npz")}
            runs.append((mtimes, stderr.getvalue().splitlines()))
    return directory / "out", runs


@pytest.fixture
def audit(audit_runs):
    return json.loads((audit_runs[0] / "audit.json").read_text())


def test_runs_are_counted_and_not_repeated(audit_runs):
    (mtimes, messages), second_run = audit_runs[1]
    assert len(mtimes) == 6
    assert any(re.match(r"7 runs: about \d+ min", line) for line in messages)
    assert "7 of 7: wsdec, paper, seed 0" in messages
    second_mtimes, second_messages = second_run
    assert second_mtimes == mtimes
    # Only the interpretation of the inputs is printed again.
    assert not [line for line in second_messages if not line.startswith(("Read ", "  "))]


def test_set_applies_to_every_run_and_prevents_verdicts(audit_runs, audit):
    (model_paths, _), _ = audit_runs[1]
    for path in model_paths:
        settings = PACKAGES[path.parts[-3]].load_model(path)[1]
        assert (settings.width, settings.epochs) == (4, 1)
    claims = audit["paper_claims"]
    assert [claim["id"] for claim in claims] == [claim.id for claim in CLAIMS]
    verdicts = {claim["id"]: claim["verdict"] for claim in claims if claim["needs_training"]}
    assert set(verdicts.values()) == {"inconclusive", "not tested"}
    assert {name for name, verdict in verdicts.items() if verdict == "not tested"} == {
        *("daps.published", "wsdec.published")
    }


def test_an_untrained_network_does_not_pass_proposition_1(audit):
    (claim,) = [claim for claim in CLAIMS if claim.id == "wsdec.converges"]
    assert claim.judge(Evidence(audit["wsdec"]["tables"][claim.table])).verdict != "holds"


def test_the_report_agrees_with_the_audit(audit_runs, tmp_path):
    check_audit_directory(audit_runs[0], tmp_path)


def test_the_report_describes_the_data_in_the_users_words(audit_runs, audit):
    assert {audit[name]["data"]["description"] for name in PACKAGES} == {DESCRIPTION}
    assert "Noise, in which" in (audit_runs[0] / "report.html").read_text()


def test_a_verdict_quotes_the_stored_estimates_and_meets_the_budget_rule(audit):
    for claim in (claim for claim in audit["paper_claims"] if claim["verdict"] != "not tested"):
        study = audit[claim["id"].partition(".")[0]]
        table = study["tables"][claim["table"]]
        for figure in claim["figures"]:
            unit, signed = table["units"][figure["metric"]], figure["kind"] == "difference"
            assert format_inline(get_estimate(table, figure), unit, signed) in claim["ours"]
        if claim["needs_training"]:
            (steps,) = table["rows"][0]["steps"]["training"]
            assert steps < study["authors_steps"]["training"]
            assert claim["verdict"] == "inconclusive"


def test_every_row_is_present_or_skipped_and_a_diverging_run_is_left_out(audit):
    arguments = shlex.split(audit["command"])
    skipped = set(arguments[arguments.index("--skip") + 1].split())
    for model_type, package in PACKAGES.items():
        tables = audit[model_type]["tables"]
        rows = {(name, row["label"]) for name in tables for row in tables[name]["rows"]}
        for variant in plan.list_variants(model_type, package.RECIPES):
            if variant.section != "ablations":  # The fixture replaces them.
                is_present = (variant.section, variant.label) in rows
                assert is_present == (not variant.get_parts() & skipped)
    ablations = [row["label"] for row in audit["daps"]["tables"]["ablations"]["rows"]]
    assert ablations == ["paper", "K=2", "window_stride=32"]
    assert list(audit["daps"]["data"]["left_out"]) == ["learning_rate=1e38"]


@pytest.mark.parametrize(
    ("model_type", "section", "label"),
    [("daps", "classes", plan.HALF_CLASSES), ("wsdec", "recipes", "paper")],
)
def test_a_rows_config_gives_its_weights_in_its_number_of_steps(
    audit_runs, audit, tmp_path, monkeypatch, model_type, section, label
):
    row, calls = find_row(audit[model_type]["tables"][section], label), []
    take_step = TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *args: calls.append(1) or take_step(*args))
    monkeypatch.chdir(audit_runs[0].parent)
    argv = ["train", "--config", f"out/{row['configs'][0]}", "--run", str(tmp_path)]
    assert {"daps": main, "wsdec": wsdec_main}[model_type](argv) == 0
    assert len(calls) == sum(counts[0] for counts in row["steps"].values())
    (model_paths, _), _ = audit_runs[1]
    assert sum(models_equal(tmp_path / "model.npz", path) for path in model_paths) == 1


def test_the_recorded_commands_parse_and_select_the_same_data(audit, monkeypatch):
    monkeypatch.setattr(Parser, "run", lambda parser, argv: parser.parse_args(argv))
    row_commands = [audit[name]["tables"]["recipes"]["rows"][0]["command"] for name in PACKAGES]
    datasets = []
    for command in audit["command"], *row_commands:
        program, *argv = shlex.split(command.removeprefix("OMP_NUM_THREADS=1 "))
        arguments = {"daps": main, "wsdec": wsdec_main}[program](argv)
        assert "width=4" in " ".join(arguments.set)
        datasets.append(make_dataset(arguments).to_dict())
    assert DESCRIPTION in shlex.split(audit["command"])
    assert datasets == [datasets[0]] * 3
    assert datasets[0].keys() == {"features", "train", "test", "fps"}


def test_a_failed_check_stops_the_audit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "run_checks", lambda: FAILED)
    assert main(["audit", "--out", "out", "--skip", "wsdec experiments departures ablations"]) == 1
    assert "checks failed: DAPs Eq. 1" in capsys.readouterr().err
    assert "checks failed: DAPs Eq. 1" in (tmp_path / "out/report.html").read_text()
    assert not list(tmp_path.rglob("model.npz"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--skip ablation", "--skip (SKIP=): 'ablation'"),
        ("--small tuned", "--small (SMALL=): 'tuned'"),
        ("--set widht=4", "widht"),
        ("--budget authors", "the synthetic sets give no verdict"),
    ],
)
def test_an_invalid_option_value_is_rejected(tmp_path, monkeypatch, capsys, arguments, expected):
    monkeypatch.chdir(tmp_path)
    assert expected in capture_error(capsys, main, "audit", *arguments.split())


def test_the_audits_source_changes_its_cache_key_but_retrains_no_model(tmp_path, monkeypatch):
    package = tmp_path / "lasagne_daps"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "lasagne_daps/audit", package / "audit", ignore=ignored)
    monkeypatch.setattr(version, "__file__", str(package / "common/version.py"))
    monkeypatch.setattr(runner, "get_code_version", version.get_code_version.__wrapped__)
    options = AuditOptions(daps.Dataset(), tmp_path)
    paths, keys = [path for path in package.rglob("*") if path.is_file()], set()
    code_version = runner.get_code_version()
    for path in paths:
        path.write_bytes(path.read_bytes() + b"\n")
        keys.add(runner._compute_cache_key(options, []))
    assert len(keys) == len(paths) > 30
    assert runner.get_code_version() == code_version


def test_the_audit_imports_nothing_outside_the_wheel():
    code = (
        "import sys, lasagne_daps.cli.audit; assert 'numpy' not in sys.modules; "
        "import lasagne_daps.audit.runner; "
        "assert not {'experiments', 'tests', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_an_installed_package_does_not_report_an_enclosing_repository(monkeypatch):
    monkeypatch.setattr(provenance, "ROOT", ROOT / "tests")
    assert provenance.get_commit() == "unknown"
