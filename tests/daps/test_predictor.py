"""Loading a model and running it, mainly with a model in the authors' layout."""

import pickle
import shutil

import numpy as np
import pytest

import lasagne_daps as daps


@pytest.fixture
def reference_directory(references):
    return references / "daps-reference"


@pytest.fixture
def features(reference_directory):
    return daps.open_features(reference_directory / "features.hdf5", 1)


def test_array_input_reproduces_the_authors_proposals(reference_directory, features):
    model = daps.load(reference_directory / "model.npz")
    for name, expected in daps.read_proposals(reference_directory / "proposals.csv").videos.items():
        proposals = model.propose(features.read(name), stride=1)
        assert sorted(proposals.segments.tolist()) == sorted(expected.segments.tolist())
        np.testing.assert_allclose(proposals.scores, np.sort(expected.scores)[::-1], atol=1e-5)


def test_short_video_is_skipped_only_by_the_released_recipe(reference_directory, features):
    proposals = daps.propose(reference_directory / "model.npz", features)
    segments = proposals.videos["video_short"].segments
    assert 0 <= segments.min() < segments.max() < features.n_frames("video_short")
    assert not proposals.notes
    proposals = daps.propose(reference_directory / "model.npz", features, recipe="released")
    assert not len(proposals.videos["video_short"].segments)
    assert (
        "skipped videos shorter than one window of 512 frames: video_short;" in proposals.notes[0]
    )


def test_model_without_a_classifier_detects_one_class(reference_directory, features):
    assert set(
        daps.detect(reference_directory / "model.npz", features).videos["video_short"].labels
    ) == {"action"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "paper"}, "not trained by the recipe 'paper'"),
        ({"recipe": "tuned"}, "not trained by the recipe 'tuned'"),
        ({"overrides": "K=8"}, "not trained with K=8"),
        ({"overrides": "bidirectional=1"}, "not trained with bidirectional=true"),
        ({"recipe": 3}, "recipe: is of type int"),
        ({"overrides": ["nms=1"]}, "overrides: is of type list"),
    ],
)
def test_authors_model_rejects_conflicting_settings(reference_directory, options, message):
    with pytest.raises(daps.InputError, match=message):
        daps.load(reference_directory / "model.npz", **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, features: daps.load(None),
        lambda model, features: daps.train("runs/a"),
        lambda model, features: daps.evaluate_run(None),
        lambda model, features: model.propose("features.hdf5", stride=16),
        lambda model, features: model.propose(np.ones(24), stride=16),
        lambda model, features: model.propose(np.ones((40, 23)), stride=16),
        lambda model, features: model.propose(np.full((40, 24), np.nan), stride=16),
        lambda model, features: model.propose(np.ones((40, 24)), stride="16"),
        lambda model, features: model.propose(np.ones((40, 24)), stride=None),
        lambda model, features: model.detect(np.ones((40, 24)), stride=16, fps=None),
        lambda model, features: model.detect(np.ones((40, 24)), stride=16, fps=-1),
        lambda model, features: model.propose_videos(np.ones((40, 24))),
        lambda model, features: model.propose_videos(features, "video_short"),
        lambda model, features: model.propose_videos(features, [0]),
    ],
)
def test_invalid_argument_raises_input_error(reference_directory, features, call):
    with pytest.raises(daps.InputError):
        call(daps.load(reference_directory / "model.npz"), features)


def test_model_is_cached_until_its_file_changes(references, reference_directory, tmp_path):
    path = shutil.copy(reference_directory / "model.npz", tmp_path / "m.npz")
    model = daps.load(path, overrides={"nms": 0.5})
    assert daps.load(path, overrides={"nms": 0.5}) is model
    assert pickle.loads(pickle.dumps(model)) is model
    assert daps.load(path, overrides={"nms": 0.6}).settings.nms == 0.6
    shutil.copy(references.parent / "stored/daps-v1.npz", path)
    assert daps.load(path, overrides={"nms": 0.5}).about["width"] == 6


def test_video_with_no_score_above_min_score_keeps_its_top_ten(reference_directory, features):
    unfiltered, filtered = (
        daps.propose(
            reference_directory / "model.npz", features, overrides=f"min_score={min_score}"
        ).videos
        for min_score in (0, 1)
    )
    assert max(len(proposals.scores) for proposals in unfiltered.values()) > 10
    for name, proposals in unfiltered.items():
        np.testing.assert_equal(filtered[name].segments, proposals.segments[:10])
