"""Input standardization, settings computed from the data, and fine-tuning."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lasagne_daps as daps
from lasagne_daps.common.nn.normalization import estimate_standardization
from lasagne_daps.common.runs.checkpoints import get_values, load_checkpoint, set_values
from lasagne_daps.common.segments import compute_tiou, to_bounds
from lasagne_daps.inference.checkpoint_io import fold_standardization
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model.network import Network
from lasagne_daps.training.anchors import make_grid_anchors
from lasagne_daps.training.auto_config import resolve_settings
from tests.helpers import datasets

TUNED = daps.RECIPES["tuned"]


def transform_features(data, path, transform):
    with (
        daps.open_features(data.features) as source,
        daps.write_features(path, stride=16) as writer,
    ):
        for name in source.names:
            writer.add(name, [transform(source.read(name))], fps=32)
    return replace(data, features=path)


@pytest.mark.parametrize(("recipe", "shift"), [("paper", 100), ("tuned", 0)])
def test_proposals_are_invariant_to_feature_scale(data, tmp_path, recipe, shift):
    proposals = []
    for i, dataset in enumerate(
        [data, transform_features(data, tmp_path / "f.hdf5", lambda x: 25 * x + shift)]
    ):
        settings = f"{datasets.DAPS_OVERRIDES} scales=1 least_batches=1"
        run = daps.open_run(dataset, recipe=recipe, overrides=settings, folder=tmp_path / str(i))
        proposals.append(
            daps.propose(daps.train(run), daps.open_features(dataset.features)).videos["clip9"]
        )
    np.testing.assert_allclose(proposals[0].scores[:5], proposals[1].scores[:5], rtol=1e-3)


def test_folding_standardization_preserves_the_outputs():
    rng, settings = (
        np.random.default_rng(0),
        daps.Settings(T=64, N=4, K=3, width=5, bidirectional=True),
    )
    steps, index, outputs = rng.normal(7, [1, 2, 3], (9, 3)), rng.integers(9, size=(6, 4)), []
    weights = get_values(Network(settings, 3).get_weights()) | estimate_standardization(steps, 3)
    standardized = (steps - weights["input.mean"]) * weights["input.scale"]
    assert np.mean(np.sum(standardized**2, axis=1)) == pytest.approx(4)
    for arrays, model_settings in (weights, settings), fold_standardization(weights, settings, ""):
        network = Network(model_settings, 3)
        set_values(network.get_weights(), arrays, "")
        outputs.append(Proposer(network, model_settings).forward(steps, index)[0])
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_thumos14_gets_the_window_length_of_the_paper(shared):
    videos = daps.read_annotations(shared / "thumos14/val_segments_list.txt")
    actions, lengths = (
        {k: f(v) for k, v in videos.items()} for f in (lambda v: v.frames(), lambda v: v.n_frames)
    )
    for stride in 1, 8, 16:
        assert resolve_settings(actions, lengths, stride, TUNED, "")[1] == {
            "T": 512,
            "scales": (1, 2, 4),
            "K": 128,
        }


@given(st.integers(4, 20_000), st.integers(1, 64), st.integers(4, 300))
def test_computed_windows_cover_actions_of_any_length(length, stride, count):
    actions = {"v": 2 * length * np.arange(count)[:, None] + np.array([0, length])}
    settings, _ = resolve_settings(actions, {"v": 2 * length * count}, stride, TUNED, "")
    assert settings.T * max(settings.scales) >= 3 * length
    assert settings.step % stride == 0
    assert settings.step <= max(stride, length / 5)


def test_explicit_settings_are_kept_and_computed_ones_are_stored(data, tmp_path, caplog):
    videos = json.loads(data.train.read_text())
    data.train.write_text(json.dumps({"clip0": videos["clip0"]}))
    settings = "width=8 K=8 N=8 epochs=1 least_batches=2"
    with caplog.at_level("INFO", "lasagne_daps"):
        model = daps.train(daps.open_run(data, recipe="tuned", overrides=settings, folder=tmp_path))
    assert "Fitted to 3 actions: T=128 scales=1,2,4, and about 2 training steps" in caplog.text
    assert daps.load(model, "tuned", "T=128").settings.K == 8
    with pytest.raises(daps.InputError, match="was trained with T=128"):
        daps.load(model, overrides="T=256")
    daps.evaluate_run(daps.open_run(folder=tmp_path))


def test_actions_longer_than_the_window_produce_a_note(data, tmp_path):
    def get_notes(settings):
        run = daps.open_run(
            data, overrides=f"{datasets.DAPS_OVERRIDES} K=2 {settings}", folder=tmp_path / settings
        )
        return " ".join(daps.evaluate_run(run)["notes"])

    assert (
        'of 48 frames (T=48), which limits the score; train with RECIPE=tuned, or SET="scales=1,2'
        in get_notes("T=48 N=3")
    )
    assert "limits the score" not in get_notes("T=48 N=3 scales=0")


def test_paper_recipe_computes_scales_only_for_activitynet(tmp_path):
    names = "activitynet", "thumos14"
    runs = [daps.open_run(daps.Dataset(name), folder=tmp_path) for name in names]
    assert [run.settings.scales for run in runs] == [(0,), (1,)]


@pytest.fixture
def authors_case(shared, tmp_path):
    """Return the authors' model, and their two sample videos with invented annotations."""
    directory = shared / "daps-release"
    with (
        daps.open_features(directory / "c3d_after_pca.hdf5", 1) as source,
        daps.write_features(tmp_path / "f.hdf5", stride=8) as out,
    ):
        for name in source.names:
            out.add(name, [source.read(name, np.arange(0, source.n_rows(name), 8))], fps=30)
    for split, name in zip(("train", "test"), source.names, strict=True):
        (tmp_path / f"{split}.csv").write_text(
            f"video,f-init,f-end\n{name},100,260\n{name},330,420"
        )
    files = {split: tmp_path / f"{split}.csv" for split in ("train", "test")}
    return directory / "T512K64_thumos14.npz", daps.Dataset(features=tmp_path / "f.hdf5", **files)


def test_zero_epochs_from_the_authors_model_reproduce_its_proposals(authors_case, tmp_path):
    model, data = authors_case
    fine_tuned = daps.open_run(data, init=model, epochs=0, folder=tmp_path / "fine-tuned")
    original = daps.open_run(data, model=model, folder=tmp_path / "original")
    assert daps.propose_run(fine_tuned).read_text() == daps.propose_run(original).read_text()
    with h5py.File(model.with_name("T512K64_anchors_thumos14.hdf5")) as file:
        [anchors] = (file[name][:] for name in file)
    np.testing.assert_allclose(
        load_checkpoint(fine_tuned.model, "daps").weights["anchors"], anchors, atol=1e-6
    )


@pytest.mark.parametrize("recipe", [None, "tuned"])
def test_fine_tuning_the_authors_model_lowers_its_loss(authors_case, tmp_path, recipe):
    options = {
        "recipe": recipe,
        "overrides": "least_batches=1 batch=32 training_stride=4",
        "folder": tmp_path / "run",
    }
    initial_model = (
        shutil.copy(authors_case[0], tmp_path) if recipe else authors_case[0]
    )  # Without its anchors.
    daps.train(daps.open_run(authors_case[1], init=initial_model, epochs=2, **options))
    model = daps.train(daps.open_run(folder=tmp_path / "run", epochs=4))
    losses = [row["loss"] for row in load_checkpoint(model, "daps").history]
    assert losses[-1] < 0.9 * losses[0]


@given(st.integers(1, 300))
def test_grid_has_k_distinct_anchors_inside_the_window(K):
    bounds = to_bounds(make_grid_anchors(K))
    assert len(np.unique(bounds, axis=0)) == len(bounds) == K
    assert 0 <= bounds.min() < bounds.max() <= 1
    long_segments = to_bounds(np.array([[0.2, 0.4], [0.5, 0.3], [0.6, 0.8]]))
    assert K < 16 or compute_tiou(long_segments[:, None], bounds).max(axis=1).min() > 0.5
