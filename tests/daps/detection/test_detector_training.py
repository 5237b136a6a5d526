"""Training a detector, from labeled annotations to detections and their mAP."""

import json
from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

import lasagne_daps as daps
from lasagne_daps.cli.main import main
from lasagne_daps.common.runs.checkpoints import PARTS, load_checkpoint, read_arrays
from lasagne_daps.detection import assessment
from lasagne_daps.training.trainer import Trainer
from tests.helpers import datasets

LABELS = ("sit down", "Wave", "jump")
SMALL_MODEL = "width=8 readout_width=8 N=8 K=16 epochs=2 learning_rate=0.02"


def write_label_table(source, labels):
    """Write the annotations as a table in which each video's k-th action has the k-th label."""
    lines = [
        f"{name},{start},{end},{label}"
        for name, video in json.loads(source.read_text()).items()
        for (start, end), label in zip(video["timestamps"], labels, strict=True)
    ]
    source.with_suffix(".csv").write_text("\n".join(["video,start,end,label", *lines]))
    return source.with_suffix(".csv")


def add_labels(data, train_labels=LABELS):
    return replace(
        data,
        train=write_label_table(data.train, train_labels),
        test=write_label_table(data.test, LABELS),
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector")
    data = add_labels(datasets.write_dataset(directory, n_videos=12))
    run = daps.open_run(data, recipe="tuned", overrides=SMALL_MODEL, folder=directory / "run")
    daps.evaluate_run(run)
    return run


def test_run_reports_the_map_of_its_detections(run):
    metrics = json.loads((run.directory / "metrics.json").read_text())
    assert metrics["mAP"][0] > 0.8
    recomputed = daps.evaluate_detections(run.directory / "detections.json", run.data.test, fps=32)
    assert recomputed["average_mAP"] == pytest.approx(metrics["average_mAP"])


def test_top_detections_of_an_array_match_its_actions(run):
    model, video = daps.load(run.model), daps.read_annotations(run.data.test)["clip12"]
    detections = model.detect(
        daps.open_features(run.data.features).read("clip12"), stride=16, fps=32
    )
    assert (np.diff(detections.scores) <= 0).all()
    for label, (start, end) in zip(video.labels, video.seconds(), strict=True):
        best = np.flatnonzero(detections.labels == label)[0]
        assert start < detections.segments[best].mean() < end
        assert detections.scores[best] > model.about["min_score"] / 2
    assert len(model.detect(np.zeros((0, 6)), stride=16, fps=32).scores) == 0


def test_detect_and_info_commands(run, tmp_path, capsys):
    files = ["--model", run.model, "--features", run.data.features, "--annotations", run.data.test]
    assert main(list(map(str, ["detect", *files, "--out", tmp_path / "d.json"]))) == 0
    from_command, from_run = (
        json.loads(p.read_text()) for p in (tmp_path / "d.json", run.directory / "detections.json")
    )
    assert from_command["results"] == from_run["results"]
    assert main(["info", "--model", str(run.model)]) == 0
    assert "jump, sit down, Wave" in capsys.readouterr().out


def test_damaged_classifier_is_rejected(run, tmp_path):
    checkpoint = load_checkpoint(run.model, "daps", PARTS)
    checkpoint.about["labels"].pop()
    checkpoint.save(tmp_path / "m.npz")
    with pytest.raises(daps.InputError, match=r"segments\.W is damaged"):
        daps.detect(tmp_path / "m.npz", daps.open_features(run.data.features))


def test_new_labels_refit_only_the_classifier(data, tmp_path):
    def evaluate_with_labels(labels):
        run = daps.open_run(
            add_labels(data, labels), overrides=datasets.DAPS_OVERRIDES, folder=tmp_path / "run"
        )
        metrics, model = daps.evaluate_run(run), load_checkpoint(run.model, "daps")
        return metrics, model.about["labels"], read_arrays(run.model, ("weights/lstm0",))

    metrics, labels, weights = evaluate_with_labels(["", "", ""])
    assert labels == ["action"]
    assert "mAP" not in metrics
    assert "trained without labels" in metrics["notes"][-1]
    metrics, labels, new_weights = evaluate_with_labels(["Sit_down", "sit down", "jump"])
    assert labels == ["jump", "sit down", "Sit_down"]
    np.testing.assert_equal(new_weights, weights)
    assert not list((tmp_path / "run").glob("model-*"))


def test_threshold_and_report_come_from_cross_validation(run, capsys):
    metadata = daps.load(run.model).about
    report = metadata["report"]
    assert "3-fold cross-validation" in report["source"]
    assert report["min_score"] == metadata["min_score"]
    assert report["f1"] > 0.8
    assert [scores["n_actions"] for scores in report["classes"].values()] == [12, 12, 12]
    assert main(["info", "--model", str(run.model)]) == 0
    output = capsys.readouterr().out
    assert "sliding windows" in output
    assert f"Held-out F1:    {100 * report['f1']:.1f}" in output


def test_memorized_noise_is_reported_as_not_usable(data, tmp_path, caplog):
    rng = np.random.default_rng(1)
    with daps.write_features(tmp_path / "noise.hdf5", stride=16) as writer:
        for index in range(10):
            writer.add(f"clip{index}", [rng.standard_normal((40, 200))], fps=32)
    noise = replace(add_labels(data), features=tmp_path / "noise.hdf5")
    overrides = f"{SMALL_MODEL} epochs=1 least_batches=1"
    caplog.set_level("INFO", "lasagne_daps")
    daps.train(daps.open_run(noise, recipe="tuned", overrides=overrides, folder=tmp_path / "run"))
    assert "This detector is not usable: " in caplog.text


def test_cross_validation_trains_networks_without_the_held_out_videos(data, tmp_path, monkeypatch):
    trained_on = []

    def make_trainer(training_set, anchors):
        trained_on.append({group.video for group in training_set.windows})
        return Trainer(training_set, anchors)

    monkeypatch.setattr(assessment, "Trainer", make_trainer)
    monkeypatch.setattr(assessment, "SMALL_DATASET_ACTIONS", 0)
    overrides = (
        f"{datasets.DAPS_OVERRIDES} K=1 anchors=grid epochs=1 validation=0 cross_validate=true"
    )
    model = daps.train(
        daps.open_run(add_labels(data), overrides=overrides, folder=tmp_path / "run")
    )
    assert Counter(chain(*trained_on)) == {f"clip{index}": 2 for index in range(8)}
    # The proposals of a single anchor lose to sliding windows.
    assert len(load_checkpoint(model, "daps").weights["segments.window_lengths"])


@pytest.mark.parametrize(
    ("validation", "source"), [(0.25, "2 held-out training videos"), (0, None)]
)
def test_paper_recipe_keeps_its_proposals_and_uses_the_validation_videos(
    data, tmp_path, caplog, validation, source
):
    overrides = f"{datasets.DAPS_OVERRIDES} epochs=1 validation={validation}"
    model = daps.train(
        daps.open_run(add_labels(data), overrides=overrides, folder=tmp_path / "run")
    )
    checkpoint = load_checkpoint(model, "daps")
    assert not len(checkpoint.weights["segments.window_lengths"])
    assert (checkpoint.about["report"] or {}).get("source") == source
    assert ("the detector is untested" in caplog.text) == (source is None)
