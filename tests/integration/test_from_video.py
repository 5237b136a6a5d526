"""From video files, through features, PCA and training, to subtitles and a timeline."""

import json
import re

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.common.dinov2.weights import find_weights
from lasagne_daps.common.segments import compute_tiou
from tests.conftest import require_or_skip
from tests.helpers import datasets
from tests.helpers.videos import generate_scene, write_random_weights, write_video

FRAMES, FPS = 400, 25


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    """Six videos with two actions each, a damaged file, and a user's spreadsheet in seconds."""
    directory, rows = tmp_path_factory.mktemp("videos"), ["Video;Start;End;Sentence"]
    (directory / "clips").mkdir()
    for i in range(7):
        actions = [(32 + 16 * i, 95 + 16 * i), (240 + 16 * (i % 3), 287 + 16 * (i % 3))]
        path = directory / "new.mp4" if i == 6 else directory / "clips" / f"clip {i}.mp4"
        write_video(path, generate_scene(FRAMES, seed=0, actions=actions), FPS)
        times = [
            f"{first / FPS:.2f};{(last + 1) / FPS:.2f}".replace(".", ",") for first, last in actions
        ]
        rows += [f"{path.name};{both};a <b>red</b> square" for both in times if i < 6]
    (directory / "clips" / "broken.mp4").write_bytes(b"not a video")
    (directory / "train.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    files = {"FEATURES": directory / "f.hdf5", "TRAIN": directory / "train.csv"}
    weights = write_random_weights(directory / "c3d.pkl")
    result = datasets.run_make("features", VIDEOS=directory / "clips", WEIGHTS=weights, **files)
    assert result.returncode != 0
    assert "broken.mp4" in result.stderr
    (directory / "f.pca.hdf5").unlink()  # The features carry it into the models.
    return (
        directory,
        files,
        {"WEIGHTS": weights, "VIDEO": directory / "new.mp4"},
    )


def test_daps_finds_an_action_in_a_new_video(extracted):
    directory, files, video = extracted
    settings = (
        "T=128 N=8 K=6 width=16 batch=32 epochs=60 validation=0 window_stride=16 learning_rate=0.01"
    )
    assert (
        datasets.run_make("train-daps", SET=settings, RUN=directory / "daps", **files).returncode
        == 0
    )
    result = datasets.run_make(
        "demo", MODEL=directory / "daps/model.npz", OUT=directory / "proposed", **video
    )
    assert result.returncode == 0, result.stderr

    start, end = json.loads((directory / "proposed/new.json").read_text())["results"]["new"][0][
        "segment"
    ]
    assert any(
        abs(start - a / FPS) < 1 and abs(end - b / FPS) < 1 for a, b in [(128, 192), (240, 288)]
    )
    assert re.search(
        rf"00:00:{start:06.3f} --> .*\naction ", (directory / "proposed/new.vtt").read_text()
    )
    assert ">action<" in (directory / "proposed/new.html").read_text()


def test_wsdec_subtitles_a_new_video(extracted, java):
    directory, files, video = extracted
    data = wsdec.Dataset(features=files["FEATURES"], train=files["TRAIN"])
    settings = f"{datasets.WSDEC_OVERRIDES} L_a=0 L_s=0 pretrain_epochs=20 pretrain_rate=0.3"
    model = wsdec.train(wsdec.open_run(data, overrides=settings, folder=directory / "wsdec"))
    result = datasets.run_make("demo", MODEL=model, OUT=directory / "captioned", **video)
    assert result.returncode == 0, result.stderr
    assert "a &lt;b&gt;red&lt;/b&gt; square" in (directory / "captioned/new.vtt").read_text()
    assert "<b>red" not in (directory / "captioned/new.html").read_text()


def test_the_demo_says_what_it_needs(references, extracted):
    assert "give MODEL=" in datasets.run_make("demo", VIDEO="new.mp4").stderr
    model, video = references / "daps-reference/model.npz", extracted[2]["VIDEO"]
    assert "records no encoder" in datasets.run_make("demo", VIDEO=video, MODEL=model).stderr


def test_four_real_visits_teach_a_detector_the_next_two(shared, tmp_path):
    try:
        find_weights()
    except daps.InputError as error:
        require_or_skip(False, str(error))
    room, subtitles = shared / "room", tmp_path / "a.vtt"
    result = datasets.run_make("detector", VIDEOS=room, TRAIN=room / "train.csv", RUN=tmp_path)
    assert result.returncode == 0, result.stderr
    files = "--model", tmp_path / "model.npz", "--video", room / "afternoon.mp4"
    assert datasets.run_command("daps", "detect", *files, "--out", subtitles).returncode == 0
    actual = np.array(
        re.findall(r"00:00:(\S+) --> 00:00:(\S+)\nvisit", subtitles.read_text()), float
    )
    visits = daps.read_annotations(room / "test.csv")["afternoon"].seconds()
    assert actual.shape == visits.shape
    assert compute_tiou(actual, visits).min() >= 0.7
