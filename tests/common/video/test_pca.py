"""Fitting a PCA on training videos, reusing it, and loading third-party PCA files."""

import json

import h5py
import numpy as np
import pytest

from lasagne_daps.common.c3d import extract_features, get_pca_path, video_features
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import make_array_features, open_features
from lasagne_daps.common.video.pca import VERSION_KEY, fit_pca, project_features, read_pca
from tests.conftest import ROOT
from tests.helpers.clusters import cluster  # noqa: F401
from tests.helpers.videos import (
    generate_scene,
    read_all_features,
    write_random_weights,
    write_video,
    write_videos,
)


@pytest.fixture
def videos(tmp_path):
    return write_videos(tmp_path / "videos", {"a": 64, "b": 48, "held out": 32})


@pytest.fixture
def extract_and_read(videos, tmp_path, weights):
    def run_extraction(**options):
        extract_features(videos, tmp_path / "f.hdf5", **{"weights": weights, **options})
        return read_all_features(tmp_path / "f.hdf5")

    return run_extraction


def assert_equal_up_to_sign(actual, expected, atol):
    np.testing.assert_allclose(actual * np.sign((actual * expected).sum(0)), expected, atol=atol)


def test_pca_is_fitted_on_training_videos_only(extract_and_read, videos, tmp_path, weights):
    entry = {"duration": 2, "timestamps": [[0, 1]], "sentences": ["It moves."]}
    (tmp_path / "train.json").write_text(json.dumps({"v_a": entry, "v_b": entry, "v_gone": entry}))
    fc7, reduced = extract_and_read(), extract_and_read(fit_on=tmp_path / "train.json", width=3)
    training = np.concatenate([fc7["a"], fc7["b"]], dtype=np.float64)
    axes = np.linalg.svd(training - training.mean(0))[2][:3].T
    expected = (np.concatenate(list(fc7.values())) - training.mean(0)) @ axes
    assert_equal_up_to_sign(np.concatenate(list(reduced.values())), expected, 1e-5)

    single_video = video_features(
        videos / "a.mp4", weights=weights, pca=get_pca_path(tmp_path / "f.hdf5")
    )
    with single_video as features, open_features(tmp_path / "f.hdf5") as all_features:
        assert features.basis and features.basis == all_features.basis
        np.testing.assert_array_equal(features.read("a"), reduced["a"])


def test_many_batches_find_the_same_axes_as_one(tmp_path):
    rng = np.random.default_rng(0)
    rows = 5 + rng.standard_normal((6500, 12)) * 2.0 ** -np.arange(12) @ rng.random((12, 12))
    fit_pca(tmp_path / "p", np.array_split(rows, 31), len(rows), 4, {}, ["a"])
    pca = read_pca(tmp_path / "p")
    np.testing.assert_allclose(pca.x_mean, rows.mean(0), rtol=1e-6)
    assert_equal_up_to_sign(pca.U, np.linalg.svd(rows - rows.mean(0), False)[2][:4].T, 1e-2)


def test_few_clips_give_fewer_components(extract_and_read, caplog):
    with pytest.raises(InputError, match="cannot be fitted on 1 clips"):
        extract_and_read(fit_on=["held out"], stride=32)
    assert extract_and_read(fit_on=["a", "b"])["held out"].shape == (2, 6)
    assert "7 training clips give 6 components, not 500" in caplog.text


def test_the_basis_stays_when_videos_are_added(extract_and_read, videos, caplog):
    before = extract_and_read(fit_on=["a", "b"])
    write_video(videos / "new.mp4", generate_scene(48, seed=9))
    after = extract_and_read(fit_on=["a", "b", "new"])
    assert after.pop("new").shape == (3, 6)
    np.testing.assert_equal(after, before)
    assert "not fitted on 1 of the training videos" in caplog.text


def test_incompatible_pca_is_neither_used_nor_replaced(extract_and_read, tmp_path):
    extract_and_read(fit_on=["a", "b"])
    fitted = get_pca_path(tmp_path / "f.hdf5").read_bytes()
    for options, message in [
        ({"width": 3}, "not fitted for 3 components"),
        ({"fit_on": ["a"]}, "'b', which is no longer a training video"),
        ({"fit_on": ["z"]}, "names none of the videos"),
        ({"weights": write_random_weights(tmp_path / "w", seed=1)}, "other weights"),
    ]:
        with pytest.raises(InputError, match=message):
            extract_and_read(**{"fit_on": ["a", "b"], **options})
    assert get_pca_path(tmp_path / "f.hdf5").read_bytes() == fitted


@pytest.mark.parametrize("prefix", ["", "data/"], ids=["DAPs", "ActivityNet"])
def test_third_party_pca_files(extract_and_read, tmp_path, prefix):
    rng = np.random.default_rng(0)
    U, x_mean = rng.standard_normal((40, 40)), rng.standard_normal((1, 40))
    with h5py.File(tmp_path / "p", "w") as file:
        file.update({f"{prefix}U": U, f"{prefix}S": np.ones(40), f"{prefix}x_mean": x_mean})
    expected = (extract_and_read()["a"] - x_mean) @ U[:, :7]
    np.testing.assert_allclose(
        extract_and_read(pca=tmp_path / "p", width=7)["a"], expected, atol=1e-4
    )
    with pytest.raises(InputError, match="has 40 components, not 500"):
        extract_and_read(pca=tmp_path / "p")


def test_stored_features_are_projected_as_videos_are(extract_and_read, tmp_path):
    reduced, pca = extract_and_read(fit_on=["a", "b"]), get_pca_path(tmp_path / "f.hdf5")
    with open_features(tmp_path / "f.hdf5") as features:
        basis = features.basis
        with pytest.raises(InputError, match="already reduced"):
            project_features(features, pca, 6)
    extract_and_read()
    with project_features(open_features(tmp_path / "f.hdf5"), pca, 6) as features:
        assert (features.width, features.basis) == (6, basis)
        np.testing.assert_allclose(features.read("a"), reduced["a"], atol=1e-6)
    with pytest.raises(InputError, match=r"dimension 40, but those of .* have 6"):
        project_features(make_array_features(reduced, 16), pca, 6)


def test_format_version_1_still_opens():
    pca = read_pca(ROOT / "tests" / "fixtures" / "stored" / "pca-v1.hdf5")
    assert pca.videos == ("a", "é")
    np.testing.assert_allclose(pca.project(np.array([[4, 1, 5]])), [[3, 0]], atol=1e-6)


@pytest.mark.parametrize("problem", ["link", "other files", "altered", "later release"])
def test_invalid_files_are_rejected(tmp_path, problem):
    for name in "pq":
        fit_pca(tmp_path / name, [np.eye(4)], 4, 2, {}, ["a"])
    with h5py.File(tmp_path / "p", "r+") as file:
        del file["U"]
        if problem == "link":
            file["U"] = h5py.ExternalLink(tmp_path / "q", "U")
        elif problem == "other files":
            file.create_dataset("U", (4, 2), "f4", external=[(tmp_path / "q", 0, 32)])
        else:
            file["U"] = np.ones((4, 2))
            file.attrs[VERSION_KEY] += problem == "later release"
    with pytest.raises(InputError, match=problem):
        read_pca(tmp_path / "p")
