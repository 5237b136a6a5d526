"""Feature statistics, and the detection of features of the wrong type."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps import InputError
from lasagne_daps.common.features import (
    make_array_features,
    open_features,
    statistics,
    write_features,
)

TRANSFORMS = {
    "scaled up": lambda rows: rows * 25,
    "scaled down": lambda rows: rows / 10,
    "shifted": lambda rows: rows + 10 * rows.std(),
    "in another basis": lambda rows: rows[:, ::-1],
}


@given(st.lists(st.integers(0, 20), min_size=1).filter(any), st.floats(-1e4, 1e4))
def test_blockwise_statistics_match_numpy(lengths, offset):
    rng = np.random.default_rng(lengths)
    videos = {str(i): (rng.normal(offset, size=(n, 3))).astype("f4") for i, n in enumerate(lengths)}
    rows = np.concatenate(list(videos.values())).astype(float)
    actual = statistics.compute_statistics(make_array_features(videos, 16))
    np.testing.assert_allclose(actual, [rows.mean(0), rows.std(0)], atol=1e-8)


@pytest.mark.parametrize("name", ["thumos14", "charades", "uca"])
def test_real_videos_are_accepted_and_transformed_ones_rejected(shared, name):
    features = open_features(shared / name / "features.hdf5", 16)
    rows = {video: features.read(video) for video in features.names[:200]}
    metadata = make_array_features(dict(list(rows.items())[:100]), 16).compute_metadata()
    held_out = dict(list(rows.items())[100:])
    for video, values in held_out.items():
        make_array_features({video: values}, 16).validate_for_model(metadata)
    for transform in TRANSFORMS.values():
        with pytest.raises(InputError, match="the kind of features that it was trained on"):
            make_array_features(
                {k: transform(v) for k, v in held_out.items()}, 16
            ).validate_for_model(metadata)


@pytest.mark.parametrize(
    ("model", "provenance", "message"),
    [
        ({}, {"basis": "mine"}, "not known to be the model's"),
        ({}, {"basis": "third-party", "published_basis": True}, None),
        ({"weights": "a"}, {"weights": "b"}, "other weights"),
        # With the same encoder and PCA, the statistics are not compared.
        ({"weights": "a", "statistics": {"mean": [0], "deviation": [1]}}, {"weights": "a"}, None),
        ({"statistics": {"mean": [0], "deviation": [1]}}, {}, "norm of 100"),
    ],
)
def test_validation_uses_recorded_provenance(tmp_path, model, provenance, message):
    with write_features(tmp_path / "f.hdf5", stride=16, **provenance) as writer:
        writer.add("v", [np.full((4, 1), 100)])
    features = open_features(tmp_path / "f.hdf5")
    if message:
        with pytest.raises(InputError, match=message):
            features.validate_for_model({"width": 1, **model})
    else:
        features.validate_for_model({"width": 1, **model})
