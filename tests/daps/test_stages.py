"""Runs: what reruns, what repeats exactly, and what is never replaced."""

import json
from dataclasses import replace

import numpy as np
import pytest

import lasagne_daps as daps
from tests.helpers import datasets

OUTPUTS = {
    "prepared.hdf5",
    "anchors.json",
    "model.npz",
    "loss.png",
    "proposals.csv",
    "metrics.json",
}


def train_and_evaluate(data, directory, settings="", **options):
    run = daps.open_run(
        data, overrides=f"{datasets.DAPS_OVERRIDES} {settings}", folder=directory, **options
    )
    return daps.evaluate_run(run)


def get_mtimes(directory):
    return {name: (directory / name).stat().st_mtime_ns for name in OUTPUTS}


def test_a_stage_reruns_when_its_inputs_change_and_only_then(data, tmp_path):
    directory = tmp_path / "run"

    def get_rebuilt_outputs(*settings):
        before = get_mtimes(directory)
        train_and_evaluate(data, directory, *settings)
        return {name for name, mtime in get_mtimes(directory).items() if mtime != before[name]}

    metrics = train_and_evaluate(data, directory)
    assert len(metrics["average_recall"]) == len(metrics["proposals_per_video"]) == 100
    assert metrics["run"]["device"] == "cpu"
    data.features.touch()
    data.train.write_text(json.dumps(json.loads(data.train.read_text()), indent=2))
    assert get_rebuilt_outputs() == set()
    assert get_rebuilt_outputs("nms=0.4") == {"proposals.csv", "metrics.json"}
    assert get_rebuilt_outputs("epochs=3") == {
        "model.npz",
        "loss.png",
        "proposals.csv",
        "metrics.json",
    }
    data.test.write_text(
        data.test.read_text().replace("[[", "[[0.1, 0.9], [", 1).replace('["A', '["x", "A', 1)
    )
    assert get_rebuilt_outputs("epochs=3") == {"metrics.json"}
    for name in "proposals.csv", "prepared.hdf5":
        (directory / name).write_bytes((directory / name).read_bytes()[:-9])
        assert get_rebuilt_outputs("epochs=3") == {name}

    earlier = (directory / "model.npz").read_bytes()
    datasets.write_dataset(data.features.parent, seed=1)
    assert get_rebuilt_outputs() == OUTPUTS
    assert [path.read_bytes() for path in directory.glob("model-*.npz")] == [earlier]


@pytest.mark.parametrize("recipe", daps.RECIPES)
def test_a_seed_fixes_the_model_and_more_epochs_continue_it(data, tmp_path, recipe):
    def train_model(name, **options):
        run = daps.open_run(
            data,
            recipe=recipe,
            overrides=datasets.DAPS_OVERRIDES,
            folder=tmp_path / name,
            **options,
        )
        return daps.train(run)

    train_model("continued", epochs=1)
    assert datasets.models_equal(train_model("continued", epochs=3), train_model("whole", epochs=3))
    assert not datasets.models_equal(
        tmp_path / "whole/model.npz", train_model("other", epochs=3, seed=1)
    )


def test_other_settings_never_replace_a_model(data, tmp_path, monkeypatch):
    train_and_evaluate(data, tmp_path / "run")
    before = get_mtimes(tmp_path / "run")
    for change, message in {"alpha=2": "trained with alpha=30", "epochs=1": "has 2 epochs"}.items():
        with pytest.raises(daps.InputError, match=message):
            train_and_evaluate(data, tmp_path / "run", change)
    with pytest.raises(daps.InputError, match="was trained on"):
        train_and_evaluate(datasets.write_dataset(tmp_path / "other"), tmp_path / "run")
    # A run directory alone implies its recorded data and settings.
    daps.evaluate_run(daps.open_run(folder=tmp_path / "run"))
    assert get_mtimes(tmp_path / "run") == before

    changes = ["", "alpha=2", "seed=1", "nms=0.1 epochs=9"]
    directories = [daps.open_run(data, overrides=change).directory for change in changes]
    assert len(set(directories)) == 3
    assert directories[0] == directories[3]


def test_sibling_runs_share_their_prepared_features(data, tmp_path):
    runs = [daps.open_run(data, overrides=f"K=4 alpha={n}", folder=tmp_path / n) for n in "12"]
    first, second = (daps.prepare_features(run).features.path for run in runs)
    assert first.samefile(second)


@pytest.mark.parametrize("target", ["anchor", "matched", "assigned"])
def test_it_learns_the_synthetic_actions_and_says_that_they_are_synthetic(
    tmp_path, monkeypatch, target
):
    monkeypatch.chdir(tmp_path)
    settings = (
        f"width=24 K=24 N=16 batch=64 training_stride=3 epochs=8 alpha=30 location_target={target}"
    )
    trained, idle = (
        daps.evaluate_run(daps.open_run(overrides=f"{settings} learning_rate={rate}"))
        for rate in ("0.01", "0 epochs=1")
    )
    assert trained["ar_at"]["50"] > idle["ar_at"]["50"] + 0.1
    assert "synthetic" in trained["signature"]
    assert "synthetic" in daps.format_table(trained).lower()


def test_short_videos_and_videos_without_actions_are_ordinary(data, tmp_path):
    source, videos = daps.open_features(data.features), json.loads(data.train.read_text())
    directory = tmp_path / "npy"
    directory.mkdir()
    rows = {name: source.read(name) for name in source.names}
    extra = {"short": np.ones((3, 6)), "one": np.ones((1, 6)), "empty": np.ones((0, 6))}
    for name, values in (rows | extra).items():
        # Every second vector is never read.
        upsampled = np.repeat(values, 2, axis=0)
        upsampled[1::2] = np.nan
        np.save(directory / f"{name}.npy", upsampled)
    idle = {name: {"duration": 1, "timestamps": [], "sentences": []} for name in extra}
    data.train.write_text(json.dumps(videos | idle))
    train_and_evaluate(replace(data, features=directory, stride=8), tmp_path / "run")
    actual = daps.propose(tmp_path / "run/model.npz", daps.open_features(directory, 8)).videos
    assert len(actual["empty"].scores) == 0
    assert 0 <= actual["short"].segments.min() < actual["short"].segments.max() < 5 * 8 + 17


def test_an_exported_model_proposes_the_same(data, tmp_path):
    train_and_evaluate(data, tmp_path / "run", "depth=2")
    daps.export_model(tmp_path / "run/model.npz", tmp_path / "theirs.npz")
    assert len(np.load(tmp_path / "theirs.npz").files) == 2 * 17 + 4
    run = daps.open_run(data, model=tmp_path / "theirs.npz", folder=tmp_path / "exported")
    daps.evaluate_run(run)
    original, exported = (
        (tmp_path / name / "proposals.csv").read_text() for name in ("run", "exported")
    )
    assert original == exported
    assert not (run.directory / "model.npz").exists()
    assert daps.load(tmp_path / "theirs.npz", overrides="T=64 N=4").settings.T == 64
