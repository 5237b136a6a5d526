"""Extracting feature files from directories of videos."""

import os
import signal
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lasagne_daps.common.c3d import extract_features, video_features
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import open_features, write_features
from lasagne_daps.common.video.encoding import EncodingConfig
from tests.helpers.clusters import cluster  # noqa: F401
from tests.helpers.videos import (
    NARROW_C3D_WIDTHS,
    generate_scene,
    read_all_features,
    write_random_weights,
    write_video,
    write_videos,
)


def test_features_match_pytorch_end_to_end(torch, peer, tmp_path):
    model, frames = (
        peer.build_random_c3d(NARROW_C3D_WIDTHS),
        np.array(list(generate_scene(70, size=(128, 171)))),
    )
    torch.save(model.state_dict(), tmp_path / "c3d.pickle")
    mean = np.random.default_rng(0).uniform(60, 140, (1, 3, 16, 128, 171)).astype(np.float32)
    np.save(tmp_path / "mean.npy", mean)
    video = write_video(tmp_path / "clip.mkv", frames, 30, codec="ffv1")
    bgr, mean = torch.from_numpy(frames).flip(3), torch.from_numpy(mean[0])
    clips = torch.stack([peer.preprocess_clip(bgr[i : i + 16], mean) for i in range(0, 55, 6)])
    files = {"weights": tmp_path / "c3d.pickle", "mean": tmp_path / "mean.npy"}
    with video_features(video, stride=6, **files) as features:
        assert (features.names, features.stride, features.basis) == (["clip"], 6, None)
        assert (features.fps("clip"), features.n_frames("clip")) == (30, 70)
        assert features.read("clip").std(axis=0).max() > 0.01
        np.testing.assert_allclose(features.read("clip"), model(clips).numpy(), atol=1e-4)


def test_directory_with_subdirectories_and_damaged_files(tmp_path, weights):
    videos = write_videos(tmp_path / "my vidéos", {"one frame": 1, "100%d 'é'": 33, "cut": 20})
    write_videos(videos / "more", {"below": 16})
    (videos / "more" / "below.mp4").rename(videos / "more" / "below.MOV")
    os.truncate(videos / "cut.mp4", 900)
    for name in ("notes.txt", "._cut.mp4", "empty.avi"):
        (videos / name).touch()
    result = extract_features(videos, tmp_path / "f.hdf5", weights=weights)
    assert list(result.failed) == ["cut", "empty"]
    assert result.failed["cut"].startswith(f"{videos / 'cut.mp4'}: cannot be read as a video")
    shapes = {name: rows.shape for name, rows in read_all_features(tmp_path / "f.hdf5").items()}
    assert shapes == {"100%d 'é'": (2, 40), "below": (1, 40), "one frame": (1, 40)}
    assert result.videos == list(shapes)


def test_invalid_inputs_and_outputs_are_rejected(tmp_path, weights):
    videos, out = write_videos(tmp_path / "videos", {"a": 1}), tmp_path / "f.hdf5"
    with write_features(out, stride=8) as file:
        file.add("third-party", [np.ones((1, 4))])
    with pytest.raises(InputError, match="was not extracted from videos"):
        extract_features(videos, out, weights=weights)
    assert list(read_all_features(out)) == ["third-party"]
    (videos / "a.avi").write_text("not a video")
    with pytest.raises(InputError, match="has the same name as"):
        extract_features(videos, tmp_path / "g.hdf5", weights=weights)
    with pytest.raises(InputError, match=r"a\.avi: cannot be read as a video"):
        extract_features(videos / "a.avi", tmp_path / "g.hdf5", weights=weights)
    assert not (tmp_path / "g.hdf5").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 8}, "number of PCA components"),
        ({"width": 0, "fit_on": ["a"]}, "--width is 0"),
        ({"stride": 2.5}, "--stride is 2.5"),
        ({"stride": -1}, "--stride is -1"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, weights, options, message):
    (tmp_path / "a.mp4").touch()
    with pytest.raises(InputError, match=message):
        extract_features(tmp_path, tmp_path / "f.hdf5", weights=weights, **options)


def test_stale_temporary_files_are_removed(tmp_path, weights):
    stale_files = [tmp_path / f".{stem}.123.partial.hdf5" for stem in ("f[1]", "f[1].pca", "other")]
    for path in stale_files:
        path.touch()
    extract_features(
        write_videos(tmp_path / "v", {"a": 1}), tmp_path / "f[1].hdf5", weights=weights
    )
    assert [path.exists() for path in stale_files] == [False, False, True]


def test_only_changed_videos_are_encoded_again(tmp_path, weights, encoded_videos, feature_cache):
    videos, out = write_videos(tmp_path / "videos", {"a": 20, "b": 20}), tmp_path / "f.hdf5"

    def run_extraction(**options):
        encoded_videos.clear()
        extract_features(videos, out, **{"weights": weights, **options})
        return encoded_videos

    assert run_extraction() == ["a", "b"]
    expected, mtime = read_all_features(out), out.stat().st_mtime_ns
    (videos / "a.mp4").touch()
    assert run_extraction() == []
    assert out.stat().st_mtime_ns == mtime

    os.truncate(out, 100)
    rows = next(feature_cache.glob("*/*.f32"))
    rows.write_bytes(bytes(rows.stat().st_size))
    assert len(run_extraction()) == 1
    np.testing.assert_equal(read_all_features(out), expected)

    write_video(videos / "b.mp4", generate_scene(20, seed=7))
    assert run_extraction() == ["b"]
    assert not np.allclose(read_all_features(out)["b"], expected["b"])
    assert run_extraction(stride=2) == ["a", "b"]
    with open_features(out) as features:
        checksum = features.weights
    assert run_extraction(weights=write_random_weights(tmp_path / "other.pkl", seed=1)) == [
        "a",
        "b",
    ]
    with open_features(out) as features:
        assert features.weights != checksum


def test_interrupted_extraction_resumes(tmp_path, weights, encoded_videos, monkeypatch):
    videos, encode = (
        write_videos(tmp_path / "videos", {"a": 20, "b": 20}),
        EncodingConfig.encode_video,
    )

    def encode_and_interrupt(encoder, video):
        yield from encode(encoder, video)
        if video.path.stem == "b":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EncodingConfig, "encode_video", encode_and_interrupt)
        extract_features(videos, tmp_path / "f.hdf5", weights=weights)
    extract_features(videos, tmp_path / "f.hdf5", weights=weights)
    assert encoded_videos == ["a", "b", "b"]
    monkeypatch.setenv("DAPS_FEATURE_CACHE", str(tmp_path / "empty"))
    extract_features(videos, tmp_path / "g.hdf5", weights=weights)
    np.testing.assert_equal(
        read_all_features(tmp_path / "f.hdf5"), read_all_features(tmp_path / "g.hdf5")
    )


def test_memory_does_not_grow_with_length(tmp_path, weights, feature_cache):
    videos, peaks = write_videos(tmp_path, {"warm-up": 1, "short": 400, "long": 1600}), {}
    for name in ("warm-up", "short", "long"):
        if name != "warm-up":
            tracemalloc.start()
        extract_features(videos / f"{name}.mp4", tmp_path / "f.hdf5", weights=weights)
        peaks[name] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # Keeping only the crops of the extra frames would take 45 MB.
    assert peaks["long"] < peaks["short"] + 20e6


def test_two_workers_give_the_local_result_even_if_one_is_killed(
    tmp_path,
    weights,
    cluster,  # noqa: F811
    monkeypatch,
):
    videos = write_videos(tmp_path / "videos", {f"v{i}": 120 + i for i in range(8)})
    (videos / "bad.mp4").write_text("not a video")

    def run_extraction(name, scheduler=None):
        out = tmp_path / f"{name}.hdf5"
        result = extract_features(
            videos, out, weights=weights, fit_on=["v0", "v1"], width=4, scheduler=scheduler
        )
        return result.failed, read_all_features(out)

    def select_empty_cache(name):
        monkeypatch.setenv("DAPS_FEATURE_CACHE", str(tmp_path / name))
        return tmp_path / name

    select_empty_cache("local-cache")
    expected = run_extraction("local")
    cache_directory = select_empty_cache("cluster-cache")
    with ThreadPoolExecutor(1) as background:
        future = background.submit(run_extraction, "killed", cluster.scheduler_address)
        while not (future.done() or list(cache_directory.glob("*/[!.]*.f32"))):
            time.sleep(0.005)
        assert not future.done()
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        np.testing.assert_equal(future.result(), expected)
    assert len(list(cache_directory.glob("*/*.f32"))) == 8
