"""Files written by earlier releases must open unchanged and give the same results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.common.runs import checkpoints

STORED = Path(__file__).parents[1] / "fixtures" / "stored"


def test_a_daps_checkpoint_proposes_as_it_did(data):
    actual = daps.propose(STORED / "daps-v1.npz", daps.open_features(data.features))
    for name, expected in daps.read_proposals(STORED / "daps-v1.csv").videos.items():
        np.testing.assert_array_equal(actual.videos[name].segments, expected.segments)
        np.testing.assert_allclose(actual.videos[name].scores, expected.scores, atol=1e-5)


def test_a_wsdec_checkpoint_captions_as_it_did(data):
    actual = wsdec.caption(STORED / "wsdec-v1.npz", daps.open_features(data.features))
    for name, events in wsdec.read_submission(STORED / "wsdec-v1.json").videos.items():
        for event, expected in zip(actual.videos[name], events, strict=True):
            assert event.sentence == expected.sentence
            assert (event.start, event.end) == pytest.approx(
                (expected.start, expected.end), abs=0.002
            )


@pytest.mark.parametrize(("model_type", "package"), [("daps", daps), ("wsdec", wsdec)])
def test_a_checkpoint_resumes_training(data, tmp_path, java, model_type, package):
    shutil.copy(STORED / f"{model_type}-v1.npz", tmp_path / "model.npz")
    before = package.load_model(tmp_path / "model.npz")[0].history
    model = package.train(package.open_run(data, folder=tmp_path, epochs=3))
    assert package.load_model(model)[0].history[:-1] == before


def test_anchors_keep_their_format(data, tmp_path):
    shutil.copy(STORED / "daps-v1.npz", tmp_path / "model.npz")
    actual, expected = (
        daps.find_anchors(daps.open_run(data, folder=tmp_path)),
        json.loads((STORED / "anchors-v1.json").read_text()),
    )
    assert (actual.keys(), actual["version"]) == (expected.keys(), 1)
    np.testing.assert_array_equal(
        daps.load_model(STORED / "daps-v1.npz")[0].weights["anchors"], expected["anchors"]
    )


def test_a_later_version_is_rejected(tmp_path, monkeypatch):
    checkpoint = daps.load_model(STORED / "daps-v1.npz")[0]
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "VERSION", 2)
        checkpoint.save(tmp_path / "m.npz")
    with pytest.raises(daps.InputError, match="version 2 is too new"):
        daps.load_model(tmp_path / "m.npz")


def test_a_tuned_detector_with_a_frame_classifier_detects_as_it_did(data):
    model = STORED / "daps-tuned-v1.npz"
    assert "tracer.W" in daps.load_model(model)[0].weights
    expected = json.loads((STORED / "daps-tuned-v1.json").read_text())
    detector = daps.load(model)
    with daps.open_features(data.features) as features:
        for name, (segments, scores, labels) in expected.items():
            actual = detector.detect(features.read(name), stride=16, fps=32)
            np.testing.assert_allclose(actual.segments[: len(segments)], segments)
            np.testing.assert_allclose(actual.scores[: len(scores)], scores, atol=1e-5)
            assert list(actual.labels[: len(labels)]) == labels


@pytest.mark.parametrize("recipe", ["tuned", "supervised"])
def test_a_wsdec_matching_model_captions_and_localizes_as_it_did(data, recipe):
    model = wsdec.load(STORED / f"wsdec-{recipe}-v1.npz")
    results = json.loads((STORED / f"wsdec-{recipe}-v1.json").read_text())
    with daps.open_features(data.features) as features:
        for name, expected in results.items():
            vectors = features.read(name)
            events = model.caption(vectors, duration=20)
            for event, (start, end, sentence) in zip(events, expected["captions"], strict=True):
                assert event.sentence == sentence
                assert (event.start, event.end) == pytest.approx((start, end), abs=0.002)
            events = model.localize(vectors, ["a dog runs", "the cat sleeps"], duration=20)
            segments = [(event.start, event.end) for event in events]
            np.testing.assert_allclose(segments, expected["segments"], atol=0.002)
