"""Converting features to a model's time base."""

import pickle
from dataclasses import asdict

import numpy as np
import pytest

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import Provenance, make_array_features
from lasagne_daps.common.features.time_axis import get_duration, infer_fps, standardize_stride
from lasagne_daps.common.features.time_base import TimeBase, adapt_to_model, get_extraction_stride


def make_clock_features(stride, fps, seconds=60, provenance=None):
    """Return one video whose vectors hold the times of their first frames."""
    times = np.arange(0, seconds * fps, stride) / fps
    features = make_array_features({"v": times[:, None]}, stride, fps)
    features.provenance = provenance or features.provenance
    return features


def make_metadata(stride, fps, **fields):
    return {"width": 1, "time_base": asdict(TimeBase(stride, fps, fps, fps, stride, fps)), **fields}


@pytest.mark.parametrize(
    ("stride", "fps", "expected"),
    [(1, 1, 16), (3, 3, 16), (8, 15, 16), (15, 30, 16), (1, 3.75, 8), (8, 30, 8), (30, 30, 30)],
)
def test_standard_strides(stride, fps, expected):
    assert standardize_stride(stride, fps) == expected


@pytest.mark.parametrize("seed", range(20))
def test_resampling_selects_the_nearest_vector(seed):
    rng = np.random.default_rng(seed)
    stride, fps, model_stride = rng.integers(1, 5), rng.uniform(20, 90), int(rng.integers(8, 20))
    features = make_clock_features(stride, fps, provenance=Provenance("DINOv2", span=1))
    converted = adapt_to_model(features, make_metadata(model_stride, 25), {"v": fps}, model_stride)
    period = converted.stride / converted.fps("v")
    assert period == pytest.approx(model_stride / 25, rel=0.11)
    expected = np.arange(converted.n_rows("v")) * period
    actual = pickle.loads(pickle.dumps(converted)).read("v")[:, 0]
    np.testing.assert_allclose(actual[:-1], expected[:-1], atol=stride / fps / 2 + 1e-4)
    assert converted.n_frames("v") / converted.fps("v") == pytest.approx(60, abs=0.3)


@pytest.mark.parametrize("seed", range(20))
def test_the_inferred_rate_gives_back_the_duration(seed):
    rng = np.random.default_rng(seed)
    stride, duration = int(rng.choice([1, 2, 8, 16, 30])), rng.uniform(20, 500)
    features = make_array_features({"v": np.zeros((rng.integers(50, 900), 1))}, stride)
    assert get_duration(features, "v", infer_fps(features, "v", duration)) == pytest.approx(
        duration
    )


def test_training_frame_rates_are_not_resampled():
    metadata = {"width": 1, "time_base": asdict(TimeBase(16, 30, 24, 30, 16, 30))}
    for fps in 24, 25, 29.97:
        features = make_clock_features(16, fps)
        assert adapt_to_model(features, metadata, {"v": fps}) is features


@pytest.mark.parametrize("metadata", [make_metadata(2, 10), {"rate": 10}], ids=["new", "stored"])
def test_features_at_another_rate_get_the_models_frames(metadata):
    features = make_clock_features(12, 60, provenance=Provenance("DINOv2", span=1))
    converted = adapt_to_model(features, metadata, {"v": 60}, 2)
    assert (converted.stride, converted.fps("v")) == (2, 10)
    np.testing.assert_equal(converted.read("v"), features.read("v"))


@pytest.mark.parametrize(("stride", "fps", "expected"), [(16, 10, 2), (24, 60, 12)])
def test_sparse_features_name_the_stride_to_extract(caplog, stride, fps, expected):
    features = make_clock_features(stride, fps, provenance=Provenance("DINOv2", span=1))
    message = f"stride {stride} at {fps} fps .* stride 2 at 10 fps.*extract --stride {expected}`"
    with pytest.raises(InputError, match=message):
        adapt_to_model(features, make_metadata(2, 10, encoder="DINOv2"), {"v": fps}, 2)
    adapt_to_model(make_clock_features(stride, fps), make_metadata(2, 10), {"v": fps}, 2)
    assert f"extract the features at stride {expected}" in caplog.text


def test_fixed_length_models_get_their_number_of_vectors():
    metadata = {"width": 1, "time_base": asdict(TimeBase(16, 9, 4, 30, 16, 9, row_count=32))}
    assert adapt_to_model(make_clock_features(1, 2), metadata, {"v": 2}).n_rows("v") == 32


def test_a_video_is_encoded_at_the_models_period():
    rescaled = {"rate": 4, "time_base": asdict(TimeBase(16, 32, 32, 32, 2, 4))}
    assert get_extraction_stride(rescaled, 16) == 2
    assert get_extraction_stride(make_metadata(16, 30), 16, 29.97) == 16
    assert get_extraction_stride(make_metadata(16, 30), 16, 60) == 32
