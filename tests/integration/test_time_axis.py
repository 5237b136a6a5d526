"""Each video's time axis is resolved or rejected, and equivalent descriptions give equal scores."""

import json
from dataclasses import replace

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.cli.main import main
from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.features import make_array_features
from lasagne_daps.common.runs.timing import TimeOptions
from lasagne_daps.common.runs.validation import resolve_inputs
from tests.helpers import datasets
from wsdec_theano.cli.main import main as wsdec_main

DURATIONS = {f"v{i}": 40 + 8 * i for i in range(9)}


def sample_vectors(seed, row_count):
    """Return (row_count, 24) vectors that are correlated in time."""
    rng = np.random.default_rng(seed)
    scenes = np.repeat(rng.standard_normal((row_count, 24)), 8, axis=0)[:row_count]
    return (scenes + 0.4 * rng.standard_normal((row_count, 24))).astype(np.float32)


ARRAYS = {name: sample_vectors(seconds, seconds * 30 // 16) for name, seconds in DURATIONS.items()}
FIXED_LENGTH = {name: sample_vectors(seconds, 160) for name, seconds in DURATIONS.items()}


def resolve(arrays, fps=None, time_axis=None, fields=lambda name: {}, stride=16, recorded_fps=None):
    videos = {
        name: {"segments": [[2, seconds - 3]], "duration": seconds} | fields(name)
        for name, seconds in DURATIONS.items()
    }
    videos = {name: {k: v for k, v in video.items() if v} for name, video in videos.items()}
    features = make_array_features(arrays, stride, recorded_fps)
    options = TimeOptions(fps, time_axis)
    return resolve_inputs(features, read_annotations(videos, fps=fps), [], options)


def get_rates(inputs):
    return [video.fps for video in inputs.training.videos.values()]


@pytest.mark.parametrize("fps", [None, 30])
@pytest.mark.parametrize("mode", ["constant", "edge", "wrap"])
@pytest.mark.parametrize("multiple", [128, 256])
def test_padding_is_named_and_can_be_ignored(mode, multiple, fps):
    padded = {k: np.pad(x, [(0, -len(x) % multiple), (0, 0)], mode) for k, x in ARRAYS.items()}
    expected = "zero padding" if mode == "constant" else "padding by repetition"
    with pytest.raises(daps.InputError, match=f"{expected}.*--time-axis stride"):
        resolve(padded, fps)
    features = resolve(padded, 30, "stride").features
    for name, vectors in ARRAYS.items():
        np.testing.assert_equal(features.read(name), vectors)


def test_fixed_length_features_need_a_choice_if_a_rate_is_given():
    expected = [160 * 16 / seconds for seconds in DURATIONS.values()]
    assert get_rates(resolve(FIXED_LENGTH)) == pytest.approx(expected)
    with pytest.raises(daps.InputError, match=r"--time-axis stride .* --time-axis duration"):
        resolve(FIXED_LENGTH, 30)
    assert get_rates(resolve(FIXED_LENGTH, 30, "duration")) == pytest.approx(expected)


def test_upsampled_features_are_not_taken_for_padded_ones():
    upsampled = {name: np.repeat(x[:10], 4, axis=0) for name, x in ARRAYS.items()}
    assert resolve(upsampled).training.resampled


@pytest.mark.parametrize("arrays", [ARRAYS, FIXED_LENGTH], ids=["ragged", "fixed"])
@pytest.mark.parametrize("fps", [None, 30])
def test_transposed_arrays_are_named(arrays, fps):
    with pytest.raises(daps.InputError, match=r"look like \(width, n_rows\)"):
        resolve({name: vectors.T for name, vectors in arrays.items()}, fps)


@pytest.mark.parametrize("fps", [None, 30])
def test_one_stated_rate_that_the_features_contradict(fps):
    def state_rate(name):
        return {"fps": 24 if name == "v5" else 30}

    with pytest.raises(daps.InputError, match=r"'v5' .* 24 fps .* suggests 30 fps"):
        resolve(ARRAYS, fps, fields=state_rate)
    assert get_rates(resolve(ARRAYS, 30, "stride", state_rate)) == [30] * 9
    assert get_rates(resolve(ARRAYS, fps, "duration", state_rate)) == pytest.approx([30] * 9)


@pytest.mark.parametrize(
    "options",
    [
        {"fps": 25, "recorded_fps": 30},
        {"recorded_fps": 30, "fields": lambda name: {"fps": 25}},
        {"fps": 30, "fields": lambda name: {"fps": 25 if name == "v5" else 30, "duration": None}},
    ],
)
def test_frame_rates_that_disagree(options):
    with pytest.raises(daps.InputError, match=r"(25.*30|30.*25).*--time-axis stride"):
        resolve(ARRAYS, **options)
    assert get_rates(resolve(ARRAYS, time_axis="stride", **options)) == [30] * 9


def test_early_actions_pass_once_anything_confirms_the_time_axis():
    def get_fields(name):
        return {"segments": [[0.5, 2]], "duration": None}

    videos = {
        name: {"duration": seconds, "annotations": [{"segment": [0.5, 2], "label": "a"}]}
        for name, seconds in DURATIONS.items()
    }
    annotations = read_annotations({"database": videos})
    assert daps.check_dataset(make_array_features(ARRAYS, 16), annotations).ok
    assert resolve(ARRAYS, fields=get_fields, recorded_fps=30)
    assert resolve(ARRAYS, 30, "stride", get_fields)
    with pytest.raises(daps.InputError, match=r"only the first 5%.* --time-axis stride"):
        resolve(ARRAYS, 30, fields=get_fields)


def test_a_duration_does_not_confirm_the_stride_of_annotations_in_frames():
    videos = {name: {"segments": [[0, 8 * len(x)]], "duration": 60} for name, x in ARRAYS.items()}
    annotations = read_annotations(videos, unit="frames")
    features = make_array_features(ARRAYS, 32)
    assert "only the first 25%" in daps.check_dataset(features, annotations).problems[0]
    assert daps.check_dataset(features, annotations, "stride").ok


def write_plain_dataset(directory):
    """Write the small data set, at 2 vectors per second, as .npy files that record no rate."""
    data = datasets.write_dataset(directory)
    with daps.open_features(data.features) as features:
        for name in features.names:
            np.save(directory / f"{name}.npy", features.read(name))
    return replace(data, features=directory, stride=16)


def draw_description(seed):
    """Return a stride, and the rate (or none, to use the durations) for 2 vectors per second."""
    stride = [1, *np.random.default_rng(seed).integers(2, 16, 2).tolist()][seed % 3]
    return {"stride": stride, "fps": None if seed == 2 else 2 * stride}


@pytest.fixture(scope="module")
def daps_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("time_axis")
    data = write_plain_dataset(directory / "data")
    run = daps.open_run(data, overrides=datasets.DAPS_OVERRIDES, folder=directory / "run")
    return run, daps.evaluate_run(run, protocol="thumos")


@pytest.mark.parametrize("seed", range(3))
def test_daps_scores_do_not_depend_on_the_description(daps_run, tmp_path, seed):
    run, expected = daps_run
    data = replace(run.data, **draw_description(seed))
    other = daps.open_run(data, overrides=datasets.DAPS_OVERRIDES, folder=tmp_path / "trained")
    metrics = daps.evaluate_run(other, protocol="thumos")
    assert datasets.models_equal(other.model, run.model)
    assert metrics["average_recall"] == expected["average_recall"]
    time_axis = metrics["run"]["interpretation"]["time_axis"]
    assert (time_axis["stride"], time_axis["period_seconds"]) == (data.stride, [0.5, 0.5])

    stride = int(np.random.default_rng(seed).integers(17, 100))
    data = replace(run.data, stride=stride, fps=2 * stride)
    scored = daps.open_run(data, model=other.model, folder=tmp_path / "scored")
    assert daps.evaluate_run(scored, protocol="thumos")["ar_at"] == expected["ar_at"]


def test_daps_inference_does_not_depend_on_the_description(daps_run, tmp_path, capsys):
    run, _ = daps_run
    model, vectors = daps.load(run.model), np.load(run.data.features / "clip9.npy")
    expected = model.detect(vectors, stride=16, fps=32)
    np.testing.assert_allclose(model.detect(vectors, stride=1, fps=2).segments, expected.segments)
    doubled = model.detect(np.repeat(vectors, 2, axis=0), stride=15, fps=60)
    np.testing.assert_allclose(doubled.segments, expected.segments)
    at_64 = model.propose_videos(make_array_features({"v": vectors}, 32, 64)).videos["v"]
    np.testing.assert_equal(at_64.segments, 2 * model.propose(vectors, stride=16).segments)

    for stride in 1, 16:
        arguments = ["propose", "--model", run.model, "--features", run.data.features]
        arguments += ["--feature-stride", stride, "--fps", 2 * stride]
        assert main(list(map(str, [*arguments, "--out", tmp_path / f"{stride}.json"]))) == 0
        assert "one vector every 0.5 s" in capsys.readouterr().err
    assert (tmp_path / "1.json").read_text() == (tmp_path / "16.json").read_text()


def test_wsdec_does_not_depend_on_the_description(tmp_path):
    data = replace(write_plain_dataset(tmp_path / "data"), test=())
    models = []
    for description in {}, draw_description(0):
        options = {"recipe": "supervised", "overrides": "width=8", "epochs": 1}
        directory = tmp_path / f"run{len(models)}"
        run = wsdec.open_run(replace(data, **description), folder=directory, **options)
        models.append(wsdec.train(run))
    assert datasets.models_equal(*models)

    def localize(*options):
        arguments = ["localize", "--model", models[1], "--features", data.features, *options]
        arguments += ["--name", "clip9", "--sentence", "a dog runs", "--out", tmp_path / "l.json"]
        assert wsdec_main(list(map(str, arguments))) == 0
        return json.loads((tmp_path / "l.json").read_text())["results"]["clip9"][0]["timestamp"]

    vectors = np.load(data.features / "clip9.npy")
    [event] = wsdec.load(models[1]).localize(vectors, ["a dog runs"], duration=20)
    assert localize() == localize("--fps", 2) == [event.start, event.end]
    for stride in np.random.default_rng(0).integers(2, 64, 3):
        assert localize("--feature-stride", stride, "--fps", 2 * stride) == localize()


def test_fine_tuning_uses_the_initial_models_time_base(daps_run, tmp_path):
    run, _ = daps_run
    data = replace(run.data, stride=40, fps=80, test=())
    overrides = f"{datasets.DAPS_OVERRIDES} epochs=0"
    model = daps.train(daps.open_run(data, init=run.model, overrides=overrides, folder=tmp_path))
    time_base, mtime = daps.load(model).about["time_base"], model.stat().st_mtime_ns
    assert (time_base["stride"], time_base["fps"], time_base["source_stride"]) == (16, 32, 40)
    assert daps.train(daps.open_run(folder=tmp_path)).stat().st_mtime_ns == mtime
