"""From a directory of videos and untimed sentences to a model that searches videos."""

import json

import numpy as np
import pytest

import wsdec_theano as wsdec
from lasagne_daps.common.video.encoding import EncodingConfig
from tests.helpers.datasets import capture_error, models_equal
from tests.helpers.videos import write_random_dinov2, write_video
from wsdec_theano.cli.main import main

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
SETTINGS = "width=16 anchor_widths=0.4 input_dropout=0 learning_rate=0.02"
FPS, SECONDS = 4, 5


def write_clip(path, color, start_seconds, seed):
    """Write a gray video that has `color` for two seconds."""
    frames = np.random.default_rng(seed).integers(120, 136, (FPS * SECONDS, 32, 32, 3), np.uint8)
    frames[FPS * start_seconds : FPS * (start_seconds + 2)] = COLORS[color]
    path.parent.mkdir(exist_ok=True)
    write_video(path, frames, FPS)


@pytest.fixture
def encoded(monkeypatch):
    """A list that gains an item whenever a video is encoded."""
    encode_video, calls = EncodingConfig.encode_video, []
    monkeypatch.setattr(
        EncodingConfig, "encode_video", lambda *a, **k: calls.append(1) or encode_video(*a, **k)
    )
    return calls


@pytest.fixture
def arguments(tmp_path):
    """The `captioner` command for twelve videos, each with one sentence and no timestamps."""
    rows = ["video,sentence"]
    for index, color in enumerate([*COLORS] * 4):
        write_clip(tmp_path / "clips" / f"clip {index}.mp4", color, index % 4, index)
        rows.append(f"clip {index}.mp4,the screen turns {color}")
    (tmp_path / "train.csv").write_text("\n".join(rows))
    files = "--videos", tmp_path / "clips", "--train", tmp_path / "train.csv"
    weights = "--weights", write_random_dinov2(tmp_path / "weights")
    return list(map(str, ["captioner", *files, *weights, "--set", SETTINGS]))


def test_a_captioner_searches_new_videos_and_encodes_each_once(
    arguments, encoded, tmp_path, capsys
):
    model, weights = tmp_path / "run" / "model.npz", str(tmp_path / "weights")
    assert main([*arguments, "--epochs", "120", "--run", str(model.parent)]) == 0
    assert capsys.readouterr().out == f"{model}\n"
    assert wsdec.load_model(model)[0].about["recipe"] == "tuned"
    initialized = "--init", str(model), "--epochs", "1", "--run", str(tmp_path / "second")
    assert main([*arguments, *initialized]) == 0
    repeated = wsdec.train_captioner(config=tmp_path / "second/config.toml", folder=tmp_path / "3")
    assert models_equal(tmp_path / "second/model.npz", repeated.model)
    assert len(encoded) == 12

    for index, color in enumerate(COLORS):
        write_clip(tmp_path / "new" / f"{color}.mp4", color, index + 1, 100 + index)
    (tmp_path / "new" / "damaged.mp4").write_text("not a video")
    search = ["search", "--model", str(model), "--videos", str(tmp_path / "new")]
    search += ["--weights", weights, "--out", str(tmp_path / "hits.json")]
    for index, color in enumerate(COLORS):
        assert main([*search, "--sentence", f"the screen turns {color}"]) == 1
        assert "damaged.mp4" in capsys.readouterr().err
        best, *_ = json.loads((tmp_path / "hits.json").read_text())
        assert best["video"] == color
        assert best["segment"] == pytest.approx([index + 1, index + 3], abs=1.01)

    caption = ["caption", "--model", str(model), "--video", str(tmp_path / "new" / "red.mp4")]
    assert main([*caption, "--weights", weights, "--out", str(tmp_path / "red.vtt")]) == 0
    assert "the screen turns red" in (tmp_path / "red.vtt").read_text()
    assert len(encoded) == 15


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("video,start,end,label\nclip 0,1,2,red", [], "train.csv"),
        ("video,sentence\nabsent,a b", [], "'absent': is not in"),
        (None, ["--recipe", "supervised"], "has no timestamps"),
    ],
)
def test_invalid_input_is_rejected_before_encoding(
    arguments, encoded, tmp_path, capsys, table, options, message
):
    if table:
        (tmp_path / "train.csv").write_text(table)
    assert message in capture_error(capsys, main, *arguments, *options, "--run", tmp_path / "run")
    assert not encoded
    assert not (tmp_path / "run").exists()
