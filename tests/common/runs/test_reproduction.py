"""A run's own config.toml gives the same weights."""

import shutil
from pathlib import Path

import pytest
import tomli

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.cli.main import main as daps_main
from lasagne_daps.common.runs.checkpoints import load_checkpoint
from tests.helpers.datasets import DAPS_OVERRIDES, WSDEC_OVERRIDES, models_equal
from wsdec_theano.cli.main import main as wsdec_main


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def read_config(directory):
    return tomli.loads(Path(directory, "config.toml").read_text())


@pytest.mark.parametrize(
    ("package", "main", "overrides"),
    [(daps, daps_main, DAPS_OVERRIDES), (wsdec, wsdec_main, f"{WSDEC_OVERRIDES} L_a=0 L_s=0")],
    ids=["daps", "wsdec"],
)
def test_the_file_alone_gives_the_same_weights_elsewhere(
    data, tmp_path, monkeypatch, package, main, overrides
):
    run = package.open_run(data, overrides=overrides, seed=7, epochs=1, threads=3)
    model = package.train(run).resolve()
    (elsewhere := tmp_path / "some/where/else").mkdir(parents=True)
    shutil.copy(run.directory / "config.toml", elsewhere)
    monkeypatch.chdir(elsewhere)
    assert main(["train", "--config", "config.toml"]) == 0
    [repeated] = elsewhere.glob("runs/*/*/model.npz")
    assert models_equal(model, repeated)
    assert load_checkpoint(repeated, run.model_type, ()).about["threads"] == 3


def test_the_file_describes_the_model_after_later_commands(data):
    initial = daps.train(daps.open_run(data, overrides=DAPS_OVERRIDES, epochs=1, folder="initial"))
    daps.train(daps.open_run(data, init=initial, epochs=1, folder="run", threads=2))
    daps.evaluate_run(daps.open_run(folder="run", overrides="nms=0.25"), protocol="activitynet")
    tested = read_config("run")
    assert (tested["init"], tested["threads"]) == ("initial/model.npz", 2)
    assert (tested["settings"]["nms"], tested["protocol"]) == (0.25, "activitynet")
    assert tested["trained_with"] == {"nms": daps.Settings.nms}
    daps.train(daps.open_run(folder="run"))
    assert read_config("run") == tested

    repeated = daps.open_run(config="run/config.toml", folder="repeated")
    assert daps.evaluate_run(repeated)["protocol"] == "activitynet"
    assert models_equal("run/model.npz", repeated.model)
    assert read_config("repeated") == tested

    scored = daps.open_run(config="run/config.toml", model=initial, folder="scored")
    daps.propose_run(scored)
    assert daps.open_run(config="scored/config.toml").external_model.samefile(initial)


def test_a_users_file_in_the_run_directory_is_kept(data):
    text = f'# My notes\nfeatures = "{data.features}"\ntrain = "{data.train}"\nrun = "."\n'
    Path("config.toml").write_text(text)
    daps.train(daps.open_run(config="config.toml", overrides=DAPS_OVERRIDES, epochs=1))
    assert [path.read_text() for path in Path().glob("config-*.toml")] == [text]
    assert read_config(".")["settings"]["epochs"] == 1
