"""DINOv2, against `transformers`."""

import errno
import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lasagne_daps.common.backend import T, lasagne
from lasagne_daps.common.dinov2 import weights as files
from lasagne_daps.common.dinov2.network import build_dinov2
from lasagne_daps.common.encoders import (
    extract_features,
    open_model_features,
    open_new_model_encoder,
    video_features,
)
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.functions import Function
from tests.conftest import require_or_skip
from tests.helpers.videos import generate_scene, write_random_dinov2, write_video


@pytest.fixture(scope="module")
def baseline(torch):
    from experiments.baselines import dinov2

    return dinov2


@pytest.fixture(scope="module")
def published_path():
    try:
        return files.find_weights()
    except InputError as error:
        return require_or_skip(False, str(error))


@pytest.mark.parametrize(("encoder", "size"), [(None, 224), ("DINOv2-154", 154)])
def test_the_published_weights_give_the_same_features_from_a_video(
    torch, baseline, published_path, tmp_path, encoder, size
):
    frames = np.array(list(generate_scene(5, size=(size, size), actions=[(2, 2)])))
    with video_features(
        write_video(tmp_path / "a.mkv", frames, codec="ffv1"), stride=2, encoder=encoder
    ) as features:
        assert features.provenance.encoder == (encoder or "DINOv2")
        assert (features.span, features.width) == (1, 1536 if encoder else 768)
        actual = features.read("a")
    model, pixels = baseline.load_model(published_path), baseline.normalize_images(frames[::2])
    np.testing.assert_allclose(actual[:, :768], baseline.compute_features(model, pixels), atol=1e-4)
    if encoder:
        with torch.inference_mode():
            states = model(torch.from_numpy(pixels), output_hidden_states=True).hidden_states
        tokens = torch.nn.functional.layer_norm(states[6], [384], eps=1e-6).numpy()
        expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(1)])
        np.testing.assert_allclose(actual[:, 768:] / 10, expected, atol=1e-4)


@pytest.mark.parametrize("engine", ["fused", "theano"])
def test_every_token_matches(baseline, tmp_path, engine):
    path = write_random_dinov2(tmp_path, width=128, depth=2)
    pixels = np.random.default_rng(0).standard_normal((3, 3, 224, 224), np.float32)
    layers = build_dinov2(files.read_weights(path), images := T.ftensor4(), engine)
    tokens = Function([images], lasagne.layers.get_output(layers["norm"]))(pixels)
    assert layers["rows"].output_shape == (None, 256)
    np.testing.assert_allclose(
        tokens,
        baseline.compute_tokens(baseline.load_model(path / files.WEIGHTS_FILE), pixels),
        atol=1e-4,
    )


@pytest.mark.parametrize("encoder", ["DINOv2", "DINOv2-154"])
def test_a_model_keeps_the_image_size_of_its_training_features(tmp_path, encoder):
    weights = write_random_dinov2(tmp_path)
    video = write_video(tmp_path / "a.mp4", generate_scene(3))
    with video_features(video, encoder=encoder, weights=weights, stride=2) as features:
        metadata, expected = features.compute_metadata(), features.read("a")
    np.savez(model := tmp_path / "model.npz")
    with open_model_features(video, model, metadata, stride=2, weights=weights) as features:
        np.testing.assert_array_equal(features.read("a"), expected)
    is_default = open_new_model_encoder(weights, None).checksum == metadata["weights"]
    assert is_default == (encoder == "DINOv2-154")


def test_the_offline_error_names_the_file_to_fetch(tmp_path, monkeypatch, caplog):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    caplog.set_level("INFO", "lasagne_daps")
    with pytest.raises(InputError, match=r"^[^\n]*fetch https://\S+/model.safetensors [^\n]*$"):
        files.find_weights()
    assert not caplog.text


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_a_read_only_cache_is_named_with_the_cause(tmp_path, monkeypatch, code):
    def fail_download(*arguments, **options):
        raise OSError(code, os.strerror(code), str(tmp_path / "hub"))

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(InputError, match="set HF_HUB_CACHE to a writable directory") as error:
        files.find_weights()
    assert str(error.value).startswith(f"{tmp_path}/hub: cannot be written ({os.strerror(code)})")


def test_other_files_are_rejected(tmp_path):
    directory = write_random_dinov2(tmp_path)
    video = write_video(tmp_path / "a.mp4", generate_scene(1))
    with pytest.raises(InputError, match="--mean applies only to C3D"):
        extract_features(video, tmp_path / "f.hdf5", weights=directory, mean="mean.npy")
    arrays = load_file(directory / files.WEIGHTS_FILE)
    for change, message in [
        ({"layernorm.weight": np.ones(3, np.float32)}, r"layernorm.weight has shape \(3,\)"),
        ({"layernorm.weight": np.full(64, np.nan, np.float32)}, "NaN"),
        ({"embeddings.register_tokens": np.ones(3, np.float32)}, "register tokens"),
    ]:
        save_file(arrays | change, directory / files.WEIGHTS_FILE)
        with pytest.raises(InputError, match=message):
            files.read_weights(directory)
    with pytest.raises(InputError, match="cannot be read as DINOv2"):
        files.read_weights(video)
