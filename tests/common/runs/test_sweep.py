"""Several seeds and settings in one command."""

import json
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.cli.main import main
from lasagne_daps.common.parallel import run_jobs
from lasagne_daps.common.runs.sweep_grid import parse_sweep
from tests.helpers.datasets import (
    DAPS_OVERRIDES,
    ROOT,
    WSDEC_OVERRIDES,
    capture_error,
    make_run_arguments,
    models_equal,
)
from wsdec_theano import sweeps

SETTINGS = f"{DAPS_OVERRIDES} epochs=1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lasagne_daps.common.runtime.cpu.threads.CORE_COUNT", 1)


def read_json(path):
    return json.loads(Path(path).read_text())


def test_values_may_contain_commas():
    _, grid = parse_sweep(wsdec.RECIPES, "Anchor-Widths=0.1,0.3/0.2 recipe = Paper / tuned", None)
    assert grid == {"anchor_widths": [(0.1, 0.3), (0.2,)], "recipe": ["paper", "tuned"]}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--sweep", "alpha=1,2"], "separate them with /"),
        (["--sweep", "alpha=1/1.0"], "alpha=1 is given twice"),
        (["--sweep", "alpha=1/2", "ALPHA=3/4"], "lists alpha twice"),
        (["--sweep", "K=2/4"], "K is both fixed and swept"),
        (["--sweep", "recipe=paper/tund"], "unknown recipe 'tund'"),
        (["--sweep", "depth=1/x"], "setting depth=x: use an integer"),
        (["--seed", "0", "1.5"], "setting seed=1.5: use an integer"),
        (["--seed", "0 1", "--set", "K=999"], "999"),
    ],
)
def test_an_invalid_sweep_trains_nothing(data, capsys, arguments, expected):
    common = make_run_arguments(data, SETTINGS, "sweep")
    assert expected in capture_error(capsys, main, "test", *common, *arguments)
    assert not list(Path().rglob("model.npz"))


def test_the_table_has_each_runs_scores_and_a_failure_spares_the_rest(data, capsys):
    for path in data.train, data.test:
        rows = ["video,t-init,t-end,label"]
        for name, video in read_json(path).items():
            rows += [f"{name},{a},{b},class{i}" for i, (a, b) in enumerate(video["timestamps"])]
        path.with_suffix(".csv").write_text("\n".join(rows))
    labeled = replace(
        data, train=data.train.with_suffix(".csv"), test=data.test.with_suffix(".csv")
    )
    arguments = ["test", *make_run_arguments(labeled, SETTINGS, "sweep"), "--seed", "0 1"]
    assert main([*arguments, "--sweep", "learning_rate=0.01/1e38"]) == 1
    output = capsys.readouterr()
    assert "diverged" in output.err
    assert output.err.endswith("are left out: learning_rate=1e+38\n")

    directories = [Path(f"sweep/learning_rate_0.01-seed{seed}") for seed in (0, 1)]
    metrics = [read_json(directory / "metrics.json") for directory in directories]
    for task, values in (
        ("proposals", [run["ar_at"]["100"] for run in metrics]),
        ("detections", [run["average_mAP"] for run in metrics]),
    ):
        scores = read_json(f"sweep/comparison-{task}.json")["tables"]["all"]["scores"]
        [row] = scores.values()
        cell = row["AR@100"] if task == "proposals" else row["Average mAP"]
        assert values[0] != values[1]
        assert cell["mean"] == pytest.approx(np.mean(values))
        assert cell["deviation"] == pytest.approx(np.std(values, ddof=1))
        assert f"{100 * cell['mean']:.2f} ± {100 * cell['deviation']:.2f}" in output.out

    times = [(directory / "model.npz").stat().st_mtime_ns for directory in directories]
    result = daps.run_sweep(
        labeled, overrides=SETTINGS, seeds=[0, 1], sweep={"learning_rate": [0.01]}, folder="sweep"
    )
    assert [run.model.stat().st_mtime_ns for run in result.runs["learning_rate=0.01"]] == times

    unequal = DAPS_OVERRIDES.replace("epochs=2", "")
    with pytest.raises(daps.InputError, match=r"seed0: has epochs=1, unlike .*seed2"):
        daps.run_sweep(
            labeled,
            overrides=unequal,
            seeds=[0, 2],
            sweep={"learning_rate": [0.01]},
            folder="sweep",
        )
    with pytest.raises(daps.InputError, match="holds one run, not a sweep"):
        daps.run_sweep(seeds=[0, 1], folder=directories[0])

    result = daps.run_sweep(labeled, model=directories[0] / "model.npz", sweep="nms=0.1/0.9")
    proposals = {(run.directory / "proposals.csv").read_text() for [run] in result.runs.values()}
    assert len(proposals) == 2


def test_the_manuals_example(data):
    page = (ROOT / "docs/experiments.md").read_text()
    [config], [code] = (
        re.findall(rf"```{name}\n(.*?)```", page, re.S) for name in ("toml", "python")
    )
    Path("run.toml").write_text(config)
    data.features.rename("c3d.hdf5")
    data.train.rename("train.json")
    data.test.rename("validation.json")
    exec(code, names := {})
    assert {label: len(runs) for label, runs in names["result"].runs.items()} == {
        "T=128": 2,
        "T=256": 2,
    }
    assert models_equal(names["first_run"].model, names["repeated"])


def test_wsdec_compares_captions_and_localization(data, meteor, monkeypatch):
    monkeypatch.setattr(sweeps, "compare_systems", partial(sweeps.compare_systems, meteor=meteor))
    pipeline = replace(sweeps.PIPELINE, evaluate_run=partial(wsdec.evaluate_run, meteor=meteor))
    result = pipeline.run_sweep(
        data, overrides=f"{WSDEC_OVERRIDES} epochs=1 L_a=0 L_s=0", seeds=[0, 1]
    )
    metrics = [read_json(run.directory / "metrics.json") for run in result.runs["paper"]]
    for task, name in ("captions", "METEOR"), ("localization", "mIoU"):
        cell = result.comparisons[task]["tables"]["all"]["scores"]["paper"][name]
        assert cell["mean"] == pytest.approx(np.mean([run[name] for run in metrics]))


def test_a_killed_worker_gives_one_line():
    with pytest.raises(daps.InputError, match="one of 2 worker processes was killed"):
        list(run_jobs(os._exit, [1, 1], "", processes=2))
