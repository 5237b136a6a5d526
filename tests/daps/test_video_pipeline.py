"""From a directory of videos and a table to subtitles, with a small random DINOv2."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pysubs2
import pytest
import tomli
from filelock import FileLock, Timeout

import lasagne_daps as daps
from lasagne_daps.cli.main import main
from lasagne_daps.common.files import compute_checksum
from lasagne_daps.common.runs.run import lock_directory
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.common.video.encoding import EncodingConfig
from lasagne_daps.training.trainer import Trainer
from tests.helpers import datasets
from tests.helpers.videos import (
    generate_scene,
    write_random_dinov2,
    write_random_weights,
    write_video,
)

SMALL_MODEL = "width=8 readout_width=8 N=8 K=8 epochs=2 least_batches=2"
COLORS = {"red light": (255, 0, 0), "<b>blue</b>": (0, 0, 255)}
RED, BLUE = COLORS
TRAINING_VIDEOS = {
    "a": (5, [(1, 4, RED), (6, 9, BLUE)]),
    "b": (12, [(2, 5, BLUE), (7, 11, RED)]),
}
# Its frame rate differs from the training videos', and one action is longer than any of theirs.
TEST_VIDEO = 8, [(1, 3.5, BLUE), (5, 11, RED)]


def write_action_video(path, fps, actions):
    frames = list(generate_scene(12 * fps))
    for start, end, label in actions:
        for frame in frames[int(start * fps) : int(end * fps)]:
            frame[6:-6, 8:-8] = COLORS.get(label, (255, 96, 0))
    return write_video(path, frames, fps)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace, rows = tmp_path_factory.mktemp("detector"), ["video,t-init,t-end,label"]
    (workspace / "clips").mkdir()
    for name, (fps, actions) in TRAINING_VIDEOS.items():
        write_action_video(workspace / "clips" / f"{name}.mp4", fps, actions)
        rows += [f"{name},{start},{end},{label}" for start, end, label in actions]
    (workspace / "train.csv").write_text("\n".join(rows) + "\n")
    write_action_video(workspace / "new.mp4", *TEST_VIDEO)
    write_random_dinov2(workspace / "dinov2")
    write_random_weights(workspace / "c3d.pkl")
    return workspace


@pytest.fixture(scope="module")
def model(workspace):
    files = {
        "VIDEOS": workspace / "clips",
        "TRAIN": workspace / "train.csv",
        "WEIGHTS": workspace / "dinov2",
    }
    result = datasets.run_make("detector", **files, SET=SMALL_MODEL, RUN=workspace / "run")
    assert result.returncode == 0, result.stderr
    assert "at 5 fps and a stride of 1 frames" in result.stderr
    assert "Fitted to 4 actions: T=8 scales=1,2,4,8, and about" in result.stderr
    return workspace / "run/model.npz"


@pytest.fixture
def forbid_encoding(model, feature_cache, monkeypatch):
    monkeypatch.setattr(
        EncodingConfig, "encode_video", lambda *_: pytest.fail("a video was encoded")
    )


def make_train_command(workspace, **changes):
    options = {
        "videos": workspace / "clips",
        "train": workspace / "train.csv",
        "weights": workspace / "dinov2",
    }
    return [
        "detector",
        *(f"--{k}={v}" for k, v in (options | {"set": SMALL_MODEL} | changes).items()),
    ]


def make_detect_command(workspace, model, weights="dinov2"):
    files = {"model": model, "video": workspace / "new.mp4", "weights": workspace / weights}
    return ["detect", *(f"--{k}={v}" for k, v in files.items()), f"--out={workspace / 'new.srt'}"]


def test_four_training_actions_give_correct_subtitles(workspace, model):
    assert main(make_detect_command(workspace, model)) == 0
    text = (workspace / "new.srt").read_text().replace(",", ".").replace("\u2060", "")
    cues = re.findall(r"00:00:(\S+) --> 00:00:(\S+)\n(.*) \(", text)
    assert [label for *_, label in cues] == [label for *_, label in TEST_VIDEO[1]]
    actual, expected = (
        np.array([cue[:2] for cue in events], float) for events in (cues, TEST_VIDEO[1])
    )
    assert compute_tiou(actual, expected).min() > 0.85


def test_interrupted_run_resumes_to_the_same_model(
    workspace, model, tmp_path, monkeypatch, capsys, feature_cache
):
    encode, run_epoch, calls = EncodingConfig.encode_video, Trainer.run_epoch, []

    def interrupt_second_call(function):
        def wrapper(*arguments):
            calls.append(function)
            if calls.count(function) == 2:
                raise KeyboardInterrupt
            return function(*arguments)

        return wrapper

    monkeypatch.setattr(EncodingConfig, "encode_video", interrupt_second_call(encode))
    monkeypatch.setattr(Trainer, "run_epoch", interrupt_second_call(run_epoch))
    command, resumed = make_train_command(workspace, run=tmp_path), tmp_path / "model.npz"
    assert [main(command), main(command)] == [130, 130]
    assert "training has not finished" in datasets.capture_error(
        capsys, main, *make_detect_command(workspace, resumed)
    )
    assert [main(command), main(command)] == [0, 0]
    assert calls == 3 * [encode] + 3 * [run_epoch]
    assert datasets.models_equal(model, resumed)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c,1,2,red light", r"t\.csv, video 'c': is not in .*clips; add its file"),
        ("a,10,15,red light", r"t\.csv, video 'a': the action from 10 s to 15 s .* its 12\.0 s"),
    ],
)
def test_invalid_annotation_is_rejected_before_encoding(
    workspace, tmp_path, forbid_encoding, capsys, row, message
):
    (tmp_path / "t.csv").write_text((workspace / "train.csv").read_text() + row)
    command = make_train_command(workspace, train=tmp_path / "t.csv", run=tmp_path / "run")
    assert re.search(message, datasets.capture_error(capsys, main, *command))
    assert not (tmp_path / "run").exists()


def test_invalid_arguments_are_rejected_before_encoding(
    workspace, model, tmp_path, forbid_encoding, capsys
):
    (tmp_path / "empty").mkdir()
    copy = shutil.copytree(model.parent, tmp_path / "copy")
    for command, message in [
        (make_train_command(workspace, videos=tmp_path / "empty"), "empty: holds no .mp4"),
        (
            make_train_command(workspace, run=tmp_path, recipe="paper", set=""),
            "too few for K=64 anchors",
        ),
        (
            make_train_command(workspace, run=tmp_path, test=workspace / "train.csv"),
            "are also trained on",
        ),
        (
            make_train_command(workspace, run=copy, weights=workspace / "c3d.pkl"),
            "was trained on DINOv2",
        ),
        (
            make_train_command(workspace, run=copy, set=f"{SMALL_MODEL} depth=5"),
            "was trained with depth=",
        ),
        (make_detect_command(workspace, model, "c3d.pkl"), "was trained on DINOv2-154, and"),
    ]:
        assert message in datasets.capture_error(capsys, main, *command)


def test_detector_can_be_fine_tuned_on_extracted_features(workspace, model, tmp_path):
    options = {"weights": workspace / "dinov2", "stride": daps.load(model).settings.spacing}
    daps.extract_features(
        workspace / "clips/a.mp4", tmp_path / "f.hdf5", encoder="DINOv2-154", **options
    )
    (tmp_path / "t.csv").write_text("video,t-init,t-end,label\na,1,4,stop\na,6,9,stop")
    data = daps.Dataset(features=tmp_path / "f.hdf5", train=tmp_path / "t.csv")
    fine_tuned = daps.train(daps.open_run(data, init=model, epochs=1, folder=tmp_path / "run"))
    assert main(make_detect_command(workspace, fine_tuned)) == 0
    assert "stop (" in (workspace / "new.srt").read_text()


def test_nothing_is_written_while_another_process_holds_the_run(
    workspace, tmp_path, monkeypatch, caplog
):
    def check_locked_during_training(run):
        with pytest.raises(Timeout):
            FileLock(tmp_path / ".lock").acquire(timeout=0)

    monkeypatch.setattr("lasagne_daps.video_pipeline.train", check_locked_during_training)
    with ThreadPoolExecutor(1) as background:
        with lock_directory(tmp_path):
            future = background.submit(main, make_train_command(workspace, run=tmp_path))
            while not (future.done() or "Waiting for the other process" in caplog.text):
                time.sleep(0.01)
            assert {path.name for path in tmp_path.iterdir()} == {".lock"}
        assert future.result() == 0
    assert (tmp_path / "annotations/train.json").exists()


def test_rerun_ignores_the_test_table_of_an_earlier_command(workspace, tmp_path, monkeypatch):
    runs = []

    def record_run(run):
        runs.append(run)
        daps.prepare_features(run)  # Records the data set in run.json.

    monkeypatch.setattr("lasagne_daps.video_pipeline.train", record_run)
    header, *rows = (workspace / "train.csv").read_text().splitlines()
    for name, selected in {"a.csv": rows[:2], "b.csv": rows[2:]}.items():
        (tmp_path / name).write_text("\n".join([header, *selected]))
    options = {"folder": tmp_path / "run", "weights": workspace / "dinov2"}
    for data in (
        daps.Dataset(train=tmp_path / "a.csv", test=tmp_path / "b.csv", stride=1),
        daps.Dataset(train=workspace / "train.csv", stride=1),
    ):
        daps.train_detector(workspace / "clips", data, overrides=SMALL_MODEL, **options)
    assert [len(run.data.tests) for run in runs] == [1, 0]
    assert [path.name for path in (tmp_path / "run/annotations").iterdir()] == ["train.json"]


def test_init_sets_the_frame_rate_and_the_initial_weights(workspace, model, tmp_path):
    (tmp_path / "t.csv").write_text("video,t-init,t-end,label\nb,2,5,go\nb,7,11,stop")
    options = {"train": tmp_path / "t.csv", "init": model, "epochs": 1, "run": tmp_path / "run"}
    assert main(make_train_command(workspace, **options)) == 0
    metadata = daps.load(tmp_path / "run/model.npz").about
    assert (metadata["rate"], metadata["labels"]) == (5, ["go", "stop"])  # b.mp4 has 12 fps.
    assert metadata["init"] == compute_checksum(model)


def test_detect_correct_and_retrain_encodes_no_video_twice(workspace, tmp_path, encoded_videos):
    directory = shutil.copytree(workspace / "clips", tmp_path / "videos")
    # No training video has this action, so the first detector cannot know its label.
    action = 5, 9, "orange"
    write_action_video(directory / "new.mp4", 8, [action])

    def train_and_detect(table, out):
        run = tmp_path / "run"
        assert main(make_train_command(workspace, videos=directory, train=table, run=run)) == 0
        assert main(make_directory_command(workspace, run / "model.npz", directory, out)) == 0
        return pd.read_excel(out).query("video == 'new'")

    before = train_and_detect(workspace / "train.csv", tmp_path / "events.xlsx")
    assert before["label"].tolist() == [RED]
    workbook = openpyxl.load_workbook(tmp_path / "events.xlsx")
    workbook["events"].cell(before.index[0] + 2, 5).value = action[2]
    workbook.save(tmp_path / "events.xlsx")
    after = train_and_detect(tmp_path / "events.xlsx", tmp_path / "after.xlsx")
    assert after["label"].tolist() == [action[2]]
    assert compute_tiou(after.iloc[0, 1:3].to_numpy(float), np.array(action[:2])) > 0.7
    assert encoded_videos == ["a", "b", "new"]


def make_directory_command(workspace, model, directory, *outputs):
    files = {"model": model, "videos": directory, "weights": workspace / "dinov2"}
    return ["detect", *(f"--{k}={v}" for k, v in files.items()), "--out", *map(str, outputs)]


def test_directory_with_a_damaged_video_gives_every_output(workspace, model, tmp_path, capsys):
    directory = shutil.copytree(workspace / "clips", tmp_path / "videos")
    (directory / "damaged.mp4").write_text("not a video")
    outputs = [tmp_path / name for name in ("e.csv", "all.txt", "{video}.srt", "{video}.eaf")]
    command = make_directory_command(workspace, model, directory, *outputs)
    assert main([*command, f"--clips={tmp_path / 'clips'}"]) == 1
    assert "damaged.mp4: cannot be read as a video" in capsys.readouterr().err
    table = pd.read_csv(tmp_path / "e.csv")
    assert set(pd.read_csv(tmp_path / "e.totals.csv")["video"]) == {"a", "b"}
    assert len(list((tmp_path / "clips").iterdir())) == len(table)
    subtitles = pysubs2.load(tmp_path / "b.srt")
    assert [cue.start / 1000 for cue in subtitles] == table.query("video == 'b'")[
        "start (s)"
    ].tolist()
    assert (tmp_path / "b.eaf").exists()

    # With --video, a .csv file is the authors' table, in the frames of the video file.
    single = [
        argument.replace("--videos", "--video") for argument in command[: command.index("--out")]
    ]
    single[2] += "/b.mp4"
    assert main([*single, f"--out={tmp_path / 'b.csv'}"]) == 0
    actual, expected = (daps.read_proposals(tmp_path / n).videos["b"] for n in ("all.txt", "b.csv"))
    assert actual.fps == expected.fps == 12
    np.testing.assert_equal(actual.segments, expected.segments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["e.eaf"], "holds one video, not 2"),
        (["e.vtt"], "holds one video, not 2"),
        (["{video}.json"], "holds all the videos"),
        (["e.ods"], "is not a supported output format"),
        (["e.csv", "--unit=frames"], "--unit frames applies only"),
        (["e.xlsx", "--fps=25"], "--fps has no effect with --videos"),
        (["e.xlsx", "--clips=videos/clips"], "is inside videos"),
        (["train.csv"], "may hold corrections"),
    ],
)
def test_directory_options_are_rejected_before_encoding(
    workspace, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(workspace / "clips", "videos")
    shutil.copy(workspace / "train.csv", ".")
    command = make_directory_command(workspace, "unread.npz", "videos", *arguments)
    assert message in datasets.capture_error(capsys, main, *command)


def test_new_labels_keep_the_earlier_model(workspace, model, tmp_path, monkeypatch):
    monkeypatch.setattr("lasagne_daps.video_pipeline.train", lambda run: None)
    run = shutil.copytree(model.parent, tmp_path / "run")
    assert main(make_train_command(workspace, run=run)) == 0
    assert not list(run.glob("model-*.npz"))
    (tmp_path / "t.csv").write_text((workspace / "train.csv").read_text().replace(RED, "stop"))
    assert main(make_train_command(workspace, run=run, train=tmp_path / "t.csv")) == 0
    [archived] = run.glob("model-*.npz")
    assert datasets.models_equal(archived, model)


def test_the_config_repeats_a_detector_and_sweeps_it(
    workspace, model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("lasagne_daps.common.runtime.cpu.threads.CORE_COUNT", 1)
    monkeypatch.chdir(tmp_path)
    shutil.copy(model.with_name("config.toml"), "copy.toml")
    assert main(["detector", "--config", "copy.toml", "--seed", "0", "1"]) == 0
    first, second = map(Path, capsys.readouterr().out.splitlines())
    assert datasets.models_equal(model, first)
    assert not datasets.models_equal(model, second)

    config = first.with_name("config.toml").read_text()
    assert "video_fps = 5" in config
    (run_record := first.with_name("run.json")).write_text(
        run_record.read_text().replace('"training": "', '"training": "outdated')
    )
    assert main(["train", "--run", str(first.parent)]) == 0
    assert tomli.loads(first.with_name("config.toml").read_text()) == tomli.loads(config)

    shutil.copytree(workspace / "clips", "moved")
    shutil.copy(workspace / "new.mp4", "moved/b.mp4")
    error = datasets.capture_error(capsys, main, "detector", "--config=copy.toml", "--videos=moved")
    assert "moved/b.mp4: its checksum differs" in error
