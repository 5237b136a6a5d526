"""Each invalid input gives a one-line error and leaves earlier results intact."""

import json
import shutil

import numpy as np
import pytest

import lasagne_daps as daps
from lasagne_daps.cli.main import main
from lasagne_daps.common.runs.checkpoints import load_checkpoint
from tests.helpers import datasets
from tests.helpers.datasets import capture_error


@pytest.fixture
def training_error(data, tmp_path, capsys):
    def get_error(*extra):
        arguments = datasets.make_run_arguments(data, datasets.DAPS_OVERRIDES, tmp_path / "run")
        if extra and extra[0] in ("--features", "--train"):
            del arguments[arguments.index(extra[0]) : arguments.index(extra[0]) + 2]
        return capture_error(capsys, main, "train", *arguments, *extra)

    return get_error


@pytest.fixture
def proposal_error(references, tmp_path, capsys):
    directory, out = references / "daps-reference", tmp_path / "p.csv"
    out.write_text("earlier")

    def get_error(*extra, model=directory / "model.npz", features=directory / "features.hdf5"):
        line = capture_error(
            capsys, main, "propose", "--model", model, "--features", features, "--out", out, *extra
        )
        assert out.read_text() == "earlier"
        return line

    return get_error


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--set", "widht=3", "unknown setting 'widht'; did you mean width?"),
        ("--set", "width=3.5", "width=3.5: use an integer from 1 to 4096"),
        ("--set", "alpha=nan", "alpha=nan: use a number"),
        ("--set", "keep", "use best or last"),
        ("--set", "T=100", "T must be a multiple of N"),
        (
            "--set",
            "K=40",
            "train.json: 18 actions fit in a training window of T=128 frames, too few",
        ),
        ("--set", "learning_rate=1e30", "the loss diverged in epoch 1"),
        ("--recipe", "papers", "use one of paper, released, tuned"),
        ("--dataset", "thumos", "unknown data set"),
        ("--device", "gpu", "use cpu or cuda"),
        ("--features", "absent.hdf5", "absent.hdf5: does not exist"),
        ("--train", "absent.json", "absent.json"),
    ],
)
def test_bad_options(training_error, option, value, message):
    assert message in training_error(option, value)


def test_annotations_and_features_that_share_no_video(training_error, data):
    data.train.write_text(data.train.read_text().replace("clip", "film"))
    assert "train.json: shares no video with" in training_error()


def test_a_truncated_feature_file(training_error, data):
    data.features.write_bytes(data.features.read_bytes()[:5000])
    assert "features.hdf5: cannot be read" in training_error()


def test_a_nan_in_a_used_row(proposal_error, tmp_path):
    rows = np.ones((600, 24))
    rows[24, 3] = np.nan
    np.save(tmp_path / "v.npy", rows)
    assert "video 'v', row 24: contains NaN" in proposal_error(
        "--feature-stride", 1, features=tmp_path / "v.npy"
    )


def test_the_wrong_width_or_an_unknown_stride(proposal_error, data):
    assert "dimension 6, but the model expects 24" in proposal_error(features=data.features)
    assert "give --feature-stride" in proposal_error()


def test_features_of_another_basis(data, tmp_path, proposal_error):
    daps.train(daps.open_run(data, overrides=datasets.DAPS_OVERRIDES, folder=tmp_path / "run"))
    checkpoint = load_checkpoint(tmp_path / "run/model.npz", "daps")
    checkpoint.about["basis"] = "first"
    checkpoint.save(tmp_path / "m.npz")
    with daps.write_features(tmp_path / "f.hdf5", stride=16, basis="second") as writer:
        writer.add("v", [np.ones((9, 6))])
    files = {"model": tmp_path / "m.npz", "features": tmp_path / "f.hdf5"}
    assert "uses PCA basis second and the model was trained on first" in proposal_error(**files)
    assert "was trained with K=4" in proposal_error("--set", "K=5", **files)


def test_the_authors_layout_needs_a_window_length(proposal_error, references, tmp_path):
    arrays = dict(np.load(references / "daps-reference/model.npz"))
    output_sizes = {"arr_17": 32, "arr_18": 32, "arr_19": 16, "arr_20": 16}
    np.savez(tmp_path / "m.npz", **{k: v[..., : output_sizes.get(k)] for k, v in arrays.items()})
    assert 'SET="T=..."' in proposal_error(model=tmp_path / "m.npz")
    assert daps.load_model(shutil.copy(tmp_path / "m.npz", tmp_path / "T256K16_x.npz"))[1].N == 16
    np.savez(tmp_path / "m.npz", **{k: v for k, v in arrays.items() if k != "arr_20"})
    assert "not in the authors' layout (20 arrays)" in proposal_error(model=tmp_path / "m.npz")


def test_a_model_that_the_authors_layout_cannot_hold(data, tmp_path, capsys):
    model = daps.train(
        daps.open_run(
            data, overrides=f"{datasets.DAPS_OVERRIDES} bidirectional=1", folder=tmp_path / "r"
        )
    )
    assert "bidirectional" in capture_error(
        capsys, main, "export", "--model", model, "--out", tmp_path / "e.npz"
    )


def test_an_output_never_replaces_an_input(data, capsys):
    before = json.loads(data.test.read_text())
    files = ["--proposals", "p.csv", "--annotations", data.test, "--json", data.test]
    assert "is also an input" in capture_error(capsys, main, "eval", *files)
    assert json.loads(data.test.read_text()) == before


def test_a_run_in_the_data_directory_keeps_the_data(data, capsys):
    before, directory = data.features.read_bytes(), data.features.parent
    assert (
        main(["features", *datasets.make_run_arguments(data, datasets.DAPS_OVERRIDES, directory)])
        == 0
    )
    renamed = data.features.replace(directory / "prepared.hdf5")
    options = [
        *datasets.make_run_arguments(data, datasets.DAPS_OVERRIDES, directory),
        "--features",
        renamed,
    ]
    assert "is also an input" in capture_error(capsys, main, "features", *options)
    assert renamed.read_bytes() == before
