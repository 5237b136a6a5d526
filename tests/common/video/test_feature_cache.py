"""The feature cache that all runs share."""

import json
import logging
import shutil
from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest

from lasagne_daps.common.c3d import extract_features, video_features
from lasagne_daps.common.c3d.encoder import C3D
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import compute_checksum, compute_fingerprint
from lasagne_daps.common.video import cache_filling, feature_cache
from lasagne_daps.common.video.encoding import EncodingConfig
from lasagne_daps.common.video.extraction import run_extraction
from tests.helpers.videos import (
    generate_scene,
    read_all_features,
    write_video,
    write_videos,
)


def test_key_is_the_contents_and_not_the_name_or_output(tmp_path, weights, encoded_videos):
    videos = write_videos(tmp_path / "first", {"a": 20})
    shutil.copy(videos / "a.mp4", videos / "copy.mp4")
    extract_features(videos, tmp_path / "f.hdf5", weights=weights)
    with video_features((videos / "a.mp4").rename(tmp_path / "b.mp4"), weights=weights) as features:
        np.testing.assert_equal(features.read("b"), read_all_features(tmp_path / "f.hdf5")["a"])
    assert encoded_videos == ["a"]
    other = write_video(tmp_path / "a.mp4", generate_scene(20, seed=3))
    extract_features(other, tmp_path / "f.hdf5", weights=weights)
    assert encoded_videos == ["a", "a"]


def test_key_covers_the_frame_rate_and_every_encoder_field(tmp_path, weights, encoded_videos):
    @dataclass(unsafe_hash=True, init=False)
    class C3DWithOption(C3D):
        option: int | None = None

    files, counts = {"a": write_video(tmp_path / "a.mp4", generate_scene(20), 25)}, []
    for option, rate in [(None, None), (None, 25), (None, 20), (1, 25), (2, 25), (1, None)]:
        encoder = C3DWithOption(weights, None)
        encoder.option = option
        run_extraction(files, tmp_path / "f.hdf5", EncodingConfig(encoder, 16, "cpu", rate))
        counts.append(len(encoded_videos))
    assert counts == [1, 1, 2, 3, 4, 4]


def test_a_multiple_of_a_cached_stride_is_subsampled(
    tmp_path, weights, encoded_videos, monkeypatch
):
    monkeypatch.setattr(feature_cache, "_BLOCK_ROWS", 5)
    videos = write_videos(tmp_path / "videos", {"a": 45, "short": 9})
    for stride in 2, 6:
        extract_features(videos, tmp_path / "f.hdf5", weights=weights, stride=stride)
    assert encoded_videos == ["a", "short"]
    monkeypatch.setenv("DAPS_FEATURE_CACHE", str(tmp_path / "empty"))
    extract_features(videos, tmp_path / "g.hdf5", weights=weights, stride=6)
    for name, expected in read_all_features(tmp_path / "g.hdf5").items():
        actual = read_all_features(tmp_path / "f.hdf5")[name]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_version_2_cache_is_imported_unless_it_was_misdecoded(tmp_path, weights, encoded_videos):
    (tmp_path / "f.hdf5.fc7").mkdir()
    stored = np.arange(40, dtype="<f4")[None]
    for name in "changed.mp4", "mirrored.mp4", "valid.mp4":
        frames = generate_scene(20, seed=len(name))
        video = write_video(tmp_path / name, frames, mirrored=name == "mirrored.mp4")
        key = compute_fingerprint([2, name, C3D(weights, None).checksum, 16, None])
        stored.tofile(path := tmp_path / "f.hdf5.fc7" / f"{key}.f32")
        entry = {"key": key, "fps": 25.0, "n_frames": 20, "n_rows": 1, "video_stamp": [0, 0, 0]}
        checksums = {
            "rows_checksum": compute_checksum(path),
            "video_checksum": compute_checksum(video),
        }
        path.with_suffix(".json").write_text(json.dumps(entry | checksums))
    write_video(tmp_path / "changed.mp4", generate_scene(20))
    extract_features(tmp_path, tmp_path / "f.hdf5", weights=weights)
    assert encoded_videos == ["changed", "mirrored"]
    np.testing.assert_equal(read_all_features(tmp_path / "f.hdf5")["valid"], stored)


def test_expected_time_extrapolates_the_first_batch(
    tmp_path, weights, encoded_videos, monkeypatch, caplog
):
    videos = write_videos(tmp_path / "videos", {"a": 160, "b": 160})
    clock = type("Clock", (), {"perf_counter": count(0, 60).__next__})
    monkeypatch.setattr(cache_filling, "time", clock)
    caplog.set_level(logging.INFO, "lasagne_daps")
    for _ in range(2):
        extract_features(videos, tmp_path / "f.hdf5", weights=weights)
    announcement, estimate = caplog.messages
    assert announcement.startswith("Encoding 2 of 2 videos (13 s) with C3D")
    # The first batch, which is 4 of 20 clips, ends at the clock's third reading.
    assert estimate == "Expected encoding time: about 10 min"


def test_cache_location(tmp_path, weights, monkeypatch):
    videos = write_videos(tmp_path / "videos", {"a": 1})
    monkeypatch.setenv("DAPS_FEATURE_CACHE", str(videos / "a.mp4"))
    with pytest.raises(InputError, match="set DAPS_FEATURE_CACHE to a writable directory"):
        extract_features(videos, tmp_path / "f.hdf5", weights=weights)
    monkeypatch.delenv("DAPS_FEATURE_CACHE")
    for parent, expected in [
        ("lasagne-daps", "lasagne-daps/features"),
        ("lasagne-daps-temporary", "f.hdf5.fc7"),
    ]:
        monkeypatch.setattr(feature_cache, "get_cache_directory", lambda p=parent: tmp_path / p)
        extract_features(videos, tmp_path / "f.hdf5", weights=weights)
        assert len(list((tmp_path / expected).glob("*/*.f32"))) == 1
    assert not (tmp_path / "lasagne-daps/features").stat().st_mode & 0o077
