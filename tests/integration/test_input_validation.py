"""Input validation: each kind of mistake is rejected before any work, or gives the right result."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lasagne_daps as daps
from lasagne_daps.cli.main import main
from lasagne_daps.common.runs import training_loop
from lasagne_daps.common.runs.run import lock_directory
from lasagne_daps.common.version import get_code_version
from tests.helpers import datasets
from tests.helpers.datasets import capture_error
from wsdec_theano.cli.main import main as wsdec_main

STORED = Path(__file__).parents[1] / "fixtures" / "stored"
PROGRAMS = pytest.mark.parametrize(
    ("program", "settings"),
    [(main, datasets.DAPS_OVERRIDES), (wsdec_main, datasets.WSDEC_OVERRIDES)],
    ids=["daps", "wsdec"],
)


def strip_metadata(data, change=lambda name, rows: rows):
    """Copy the features to .npy files, which record neither stride nor frame rate."""
    directory, source = data.train.parent / "npy", daps.open_features(data.features)
    directory.mkdir()
    for name in source.names:
        np.save(directory / f"{name}.npy", change(name, source.read(name)))
    return replace(data, features=directory, stride=16)


def write_table(path, header, row):
    """Rewrite annotations as a table, with `row(name, start, end)` for each."""
    with path.with_suffix(".csv").open("w") as file:
        videos = json.loads(path.read_text())
        rows = [
            row(name, *times) for name, video in videos.items() for times in video["timestamps"]
        ]
        csv.writer(file).writerows([header.split(), *rows])
    return path.with_suffix(".csv")


@pytest.fixture(scope="module")
def scored_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("validation")
    run = daps.open_run(
        datasets.write_dataset(directory / "data"),
        overrides=datasets.DAPS_OVERRIDES,
        folder=directory / "r",
    )
    return run, daps.evaluate_run(run)


@pytest.fixture
def rejection(tmp_path, capsys):
    """Return the error with which `check` and `test` both fail, having written nothing."""

    def get_error(program, data, settings, *extra):
        arguments = [*datasets.make_run_arguments(data, settings, tmp_path / "run"), *extra]
        (line,) = {
            capture_error(capsys, program, command, *arguments) for command in ("check", "test")
        }
        assert {path.name for path in tmp_path.glob("run/*")} <= {".lock"}
        return line

    return get_error


@PROGRAMS
@pytest.mark.parametrize("stride", [8, 32])
def test_a_wrong_stride(rejection, data, java, program, settings, stride):
    line = rejection(program, strip_metadata(data), settings, "--feature-stride", stride)
    assert f"not {stride};" in line
    assert "--feature-stride" in line


@PROGRAMS
def test_videos_that_were_trained_on(rejection, data, java, program, settings):
    videos = json.loads(data.train.read_text())
    data.test.write_text(json.dumps({f"v_{name}.mp4": videos[name] for name in ("clip1", "clip2")}))
    assert "2 of its 2 videos, such as 'clip1', are also trained on" in rejection(
        program, data, settings
    )


def test_training_videos_under_other_names(rejection, data):
    source = daps.open_features(data.features)
    copied = strip_metadata(
        data, lambda name, rows: source.read("clip1") if name == "clip9" else rows
    )
    line = rejection(main, copied, datasets.DAPS_OVERRIDES, "--feature-stride", 16)
    assert "1 of its 2 videos, such as 'clip9', are in" in line


def test_videos_that_an_earlier_model_was_trained_on(scored_run, tmp_path):
    first, options = scored_run[0], {"overrides": f"{datasets.DAPS_OVERRIDES} epochs=0"}
    swapped = replace(first.data, train=first.data.test, test=())
    second = daps.train(daps.open_run(swapped, init=first.model, folder=tmp_path / "2", **options))
    leaky = replace(swapped, test=first.data.train)
    for start in {"init": first.model}, {"init": second}, {"folder": second.parent}:
        with pytest.raises(daps.InputError, match=r"8 of its 8 videos, .* were trained on for"):
            daps.evaluate_run(daps.open_run(leaky, **{"folder": tmp_path / "3"} | start, **options))
    # Different videos with the same names.
    other = datasets.write_dataset(tmp_path / "other", seed=1)
    other = replace(other, train=other.test, test=other.train)
    run = daps.open_run(other, init=first.model, folder=tmp_path / "4", **options)
    assert daps.evaluate_run(run)["n_videos"] == 8


def test_any_model_can_be_scored_on_its_training_videos(scored_run, tmp_path):
    run, _ = scored_run
    seen = replace(run.data, test=run.data.train)
    assert daps.evaluate_run(daps.open_run(seen, model=run.model, folder=tmp_path))["ar_at"]["100"]


def test_invalid_test_data_is_rejected_before_training(rejection, data, tmp_path, capsys):
    damaged = strip_metadata(data, lambda name, rows: rows * (np.nan if name == "clip9" else 1))
    assert "'clip9', row 0: contains NaN" in rejection(
        main, damaged, datasets.DAPS_OVERRIDES, "--feature-stride", 16
    )

    train = write_table(
        data.train, "video f-init f-end", lambda v, a, b: (v, int(32 * a), int(32 * b))
    )
    test = write_table(data.test, "video t-init t-end", lambda *row: row)
    arguments = ["test", "--features", damaged.features, "--feature-stride", 16, "--train", train]
    arguments += ["--set", datasets.DAPS_OVERRIDES, "--run", tmp_path / "run"]
    assert "give --fps" in capture_error(capsys, main, *arguments, "--test", test)
    assert "set TEST=" in capture_error(capsys, main, *arguments)
    assert not (tmp_path / "run").exists()


def test_check_rejects_what_could_not_be_scored(rejection, data, java):
    videos = json.loads(data.test.read_text())
    data.test.write_text(
        json.dumps({k: v | {"sentences": ["кот спит"] * 3} for k, v in videos.items()})
    )
    assert "not English" in rejection(wsdec_main, data, datasets.WSDEC_OVERRIDES)
    data.test.write_text(json.dumps({name: {"timestamps": []} for name in videos}))
    assert "no action to score" in rejection(main, data, datasets.DAPS_OVERRIDES)


def test_check_agrees_with_training(rejection, data, capsys):
    assert "K=40" in rejection(main, data, f"{datasets.DAPS_OVERRIDES} K=40")
    assert "K=64" in capture_error(
        capsys, main, "check", "--features", data.features, "--annotations", data.train
    )
    assert main(["check", "--features", str(data.features), "--test", str(data.test)]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--train-subset train", "subset"),
        ("--columns start=begin", "begin"),
        ("--fps -5", "above 0"),
        ("--fps nan", "above 0"),
        ("--epochs 0", "would train nothing"),
        ("--fps 25", "has 32 fps in the features, but --fps is 25"),
        (f"--model {STORED / 'daps-v1.npz'}", "--train has no effect with --model"),
    ],
)
def test_options_of_a_run_that_cannot_take_effect(rejection, data, arguments, message):
    assert message in rejection(main, data, datasets.DAPS_OVERRIDES, *arguments.split())


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [
        (main, "--out p.csv --weights w.pkl", "--weights has no effect without --video"),
        (main, "--out p.csv --subset test", "--subset has no effect without --annotations"),
        (
            main,
            "--out p.csv --annotations data/test.json --columns subset=part",
            "is missing 'part'",
        ),
        (main, "--out p.csv --top -1", "--top is -1"),
        (main, "--out p.csv --name clip77", "has no video 'clip77'"),
        (main, "--out p.csv p.vtt", "--name"),
        (main, "--out p.csv data/train.json/p.csv", "cannot be written"),
        (main, "--out p.csv --fps 25", "records 32 fps, not 25"),
        (main, "--out p.csv --time-axis stride", "--time-axis has no effect without --annotations"),
        (wsdec_main, "--out p.json --fps -5", "above 0"),
        (wsdec_main, "--out p.json p.doc", "p.doc"),
    ],
)
def test_options_of_a_model(data, tmp_path, monkeypatch, capsys, program, arguments, message):
    monkeypatch.chdir(tmp_path)
    command, model = ("propose", "daps") if program is main else ("caption", "wsdec")
    base_arguments = [command, "--model", STORED / f"{model}-v1.npz", "--features", data.features]
    assert message in capture_error(capsys, program, *base_arguments, *arguments.split())
    assert not list(tmp_path.glob("p.*"))


@pytest.mark.parametrize(
    ("target", "variables", "message"),
    [
        ("train-daps", {"VIDEOS": "clips"}, "VIDEOS= has no effect"),
        ("eval", {"EPOCH": 3}, "EPOCH= has no effect"),
        ("train-daps", {"MODEL": STORED / "daps-v1.npz"}, "INIT="),
    ],
)
def test_make_variables_that_cannot_take_effect(target, variables, message):
    result = datasets.run_make(target, **variables)
    assert result.returncode
    assert message in result.stderr


def test_defaults_never_replace_an_existing_model(scored_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "check RUN=" in capture_error(capsys, main, "test", "--run", "mistyped")
    Path("alone").mkdir()
    shutil.copy(scored_run[0].model, "alone")
    for command in "train", "test":
        assert "MODEL=alone/model.npz" in capture_error(capsys, main, command, "--run", "alone")
    arguments = ["test", "--run", scored_run[0].directory, "--model", STORED / "daps-v1.npz"]
    assert "has a model of its own" in capture_error(capsys, main, *arguments)
    assert [path.name for path in Path("alone").iterdir()] == ["model.npz"]


def test_recorded_rates_apply_and_outputs_read_back(scored_run, tmp_path):
    run, metrics = scored_run
    test = write_table(run.data.test, "video t-init t-end", lambda v, *row: (f"v_{v}", *row))
    other = daps.open_run(replace(run.data, test=test, fps=None), model=run.model, folder=tmp_path)
    assert daps.evaluate_run(other)["ar_at"] == metrics["ar_at"]
    assert set(json.loads((tmp_path / "proposals.json").read_text())["results"]) == {
        "v_clip8",
        "v_clip9",
    }
    for name in "proposals.json", "proposals.csv":
        for fps in None, 25:
            assert daps.evaluate(tmp_path / name, test, fps=fps)["ar_at"] == metrics["ar_at"]

    arguments = [
        "--features",
        run.data.features,
        "--annotations",
        test,
        "--out",
        tmp_path / "p.json",
    ]
    assert main(list(map(str, ["propose", "--model", run.model, *arguments]))) == 0
    assert (tmp_path / "p.json").read_text() == (tmp_path / "proposals.json").read_text()


@pytest.mark.parametrize("source", ["features", "durations"])
def test_fps_is_derived_when_possible(scored_run, data, tmp_path, source):
    run, metrics = scored_run
    header, extra = "video t-init t-end", ()
    if source == "durations":
        data, header, extra = strip_metadata(data), f"{header} video-duration", (20,)
    data = replace(data, test=write_table(data.test, header, lambda *row: row + extra), fps=None)
    other = daps.open_run(data, model=run.model, folder=tmp_path / "r")
    assert daps.evaluate_run(other)["ar_at"] == metrics["ar_at"]


def test_a_video_that_the_annotations_lack_is_rejected_unopened(data, tmp_path, capsys):
    arguments = ["propose", "--model", STORED / "daps-v1.npz", "--out", tmp_path / "p.json"]
    arguments += ["--video", tmp_path / "other.mp4", "--annotations", data.test]
    assert "has no video 'other'" in capture_error(capsys, main, *arguments)


def test_a_repeated_option_is_not_dropped(data, tmp_path, capsys):
    arguments = ["propose", "--model", STORED / "daps-v1.npz", "--features", data.features]
    arguments = list(
        map(str, [*arguments, "--out", tmp_path / "a.csv", "--out", tmp_path / "b.csv"])
    )
    with pytest.raises(SystemExit):
        main([*arguments, "--name", "clip1", "--name", "clip2"])
    assert "--name is given twice" in capsys.readouterr().err
    assert main(arguments) == 0
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_captions_take_the_tables_rate(data, tmp_path):
    table = write_table(data.test, "video t-init t-end fps", lambda v, a, b: (v, a, b, 64))
    arguments = [
        "--features",
        strip_metadata(data).features,
        "--annotations",
        table,
        "--feature-stride",
        32,
        "--out",
        tmp_path / "c.json",
    ]
    assert (
        wsdec_main(list(map(str, ["caption", "--model", STORED / "wsdec-v1.npz", *arguments]))) == 0
    )
    actual = json.loads((tmp_path / "c.json").read_text())["results"]["clip8"]
    at_32 = json.loads((STORED / "wsdec-v1.json").read_text())["results"]["clip8"]
    times = [[event["timestamp"] for event in events] for events in (actual, at_32)]
    np.testing.assert_allclose(times[0], times[1], atol=0.01)


def test_resampled_features_take_their_times_from_the_durations(scored_run, data, tmp_path):
    for path in data.train, data.test:
        videos = json.loads(path.read_text())
        for name, video in videos.items():
            longer = 2 ** (int(name[-1]) % 4)
            video["timestamps"] = (longer * np.array(video["timestamps"])).tolist()
            video["duration"] *= longer
        path.write_text(json.dumps(videos))
    resampled = replace(strip_metadata(data), stride=1, fps=None, test=())
    model = daps.train(
        daps.open_run(resampled, overrides=datasets.DAPS_OVERRIDES, folder=tmp_path / "r")
    )
    assert datasets.models_equal(model, scored_run[0].model)


def test_a_moved_project_reuses_its_runs(tmp_path, monkeypatch):
    def train(project, **options):
        monkeypatch.chdir(project)
        data = daps.Dataset(features="data/features.hdf5", train="data/train.json")
        run = daps.open_run(**options or {"data": data, "overrides": datasets.DAPS_OVERRIDES})
        return daps.train(run), run.model.stat().st_mtime_ns

    datasets.write_dataset(tmp_path / "old/data")
    model, mtime = train(tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    assert train(tmp_path / "new", folder=model.parent) == train(tmp_path / "new") == (model, mtime)


def test_a_code_change_rescores_and_keeps_the_model(scored_run, tmp_path, monkeypatch):
    directory = shutil.copytree(scored_run[0].directory, tmp_path / "run")
    for module in "run", "resolution", "training_stage":
        target = f"lasagne_daps.common.runs.{module}.get_code_version"
        monkeypatch.setattr(target, lambda: "9.0+edited")
    # The new code's recipe differs from the stored settings.
    options = {"data": scored_run[0].data, "folder": directory, "recipe": "paper"}

    names = ("model.npz", "proposals.csv", "proposals.json", "metrics.json")

    def get_mtimes():
        return {p.name: p.stat().st_mtime_ns for p in map(directory.joinpath, names)}

    before, run = get_mtimes(), daps.open_run(**options)
    metadata = daps.evaluate_run(run)["run"]
    assert {name for name, mtime in get_mtimes().items() if mtime == before[name]} == {"model.npz"}
    assert (metadata["code"], metadata["trained_by"]) == ("9.0+edited", [get_code_version()])
    assert get_code_version() in run.format_footer(metadata)

    again = daps.evaluate_run(
        daps.open_run(**options, overrides=datasets.DAPS_OVERRIDES, retrain=True)
    )["run"]
    assert again["trained_by"] == ["9.0+edited"]
    assert len(list(directory.glob("model-*.npz"))) == 1


def test_the_digest_follows_the_source(tmp_path, monkeypatch):
    source = tmp_path / "wsdec_theano" / "kernel.cpp"
    source.parent.mkdir()
    monkeypatch.setattr("lasagne_daps.common.version.__file__", str(tmp_path / "a/b/version.py"))
    versions = []
    for text in "one", "two", "one":
        source.write_text(text)
        versions.append(get_code_version.__wrapped__())
    assert versions[0] == versions[2] != versions[1]


def test_history_is_written_during_training(data, tmp_path, monkeypatch, caplog):
    run, seen, values = (
        daps.open_run(data, overrides=datasets.DAPS_OVERRIDES, folder=tmp_path),
        [],
        training_loop.get_values,
    )

    def record_progress(variables):
        if (tmp_path / "history.csv").exists() and (tmp_path / "loss.png").exists():
            seen.append(len((tmp_path / "history.csv").read_text().splitlines()) - 1)
        return values(variables)

    monkeypatch.setattr(training_loop, "get_values", record_progress)
    with caplog.at_level("INFO", "lasagne_daps"):
        daps.train(run)
    assert seen[0] == 1
    assert " left)" in caplog.text


def test_a_rerun_that_names_its_files_inherits_nothing(scored_run):
    run, _ = scored_run
    files = daps.Dataset(features=run.data.features, train=run.data.train)
    assert daps.open_run(files, folder=run.directory).data == files
    assert daps.open_run(folder=run.directory).data.to_dict() == run.data.to_dict()
    other_test = daps.open_run(daps.Dataset(test="other.csv"), folder=run.directory).data
    assert (other_test.train, other_test.tests) == (str(run.data.train), ("other.csv",))


def test_the_synthetic_data_set_is_written_under_a_lock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = Path("runs/daps/synthetic-data")
    with ThreadPoolExecutor() as executor:
        with lock_directory(directory), lock_directory(directory):
            future = executor.submit(daps.open_run)
            assert not wait([future], timeout=0.5).done
            assert [path.name for path in directory.iterdir()] == [".lock"]
        assert future.result().data.features.exists()


@pytest.mark.parametrize("path", ["videos", "videos/a.mp4"])
def test_videos_given_as_features_name_the_commands_for_videos(data, tmp_path, capsys, path):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/a.mp4").write_bytes(b"video")
    arguments = ["--features", tmp_path / path, "--train", data.train, "--run", tmp_path / "run"]
    assert "`make captioner`" in capture_error(capsys, wsdec_main, "train", *arguments)


def test_a_rare_word_names_the_minimum_count(data, capsys):
    arguments = ["--model", STORED / "wsdec-v1.npz", "--features", data.features, "--name", "clip1"]
    line = capture_error(capsys, wsdec_main, "localize", *arguments, "--sentence", "zebra")
    assert "occur at least twice" in line


def test_unusual_statistics_can_be_confirmed(scored_run, data, tmp_path, capsys):
    features = strip_metadata(data, lambda name, rows: 20 * rows).features
    arguments = ["--model", scored_run[0].model, "--features", features, "--feature-stride", 8]
    for command in ["check", "--test", data.test], ["propose", "--out", tmp_path / "p.csv"]:
        assert "--same-encoder" in capture_error(capsys, main, *command, *arguments)
        assert main(list(map(str, [*command, *arguments, "--same-encoder"]))) == 0
