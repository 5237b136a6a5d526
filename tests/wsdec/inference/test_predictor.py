"""The loaded model's interface for arrays."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import wsdec_theano as wsdec

CHECKPOINT = Path(__file__).parents[2] / "fixtures" / "stored" / "wsdec-v1.npz"
ROWS = np.random.default_rng(0).standard_normal((40, 6))


def test_arrays_and_feature_files_give_the_same_results(data):
    model, features = wsdec.load(CHECKPOINT), wsdec.open_features(data.features)
    rows, sentences = features.read("clip3"), ["a dog runs", "the cat"]
    (expected,) = wsdec.caption(CHECKPOINT, features, ["clip3"]).videos.values()
    assert expected
    assert model.caption(rows, duration=20) == expected
    assert model.caption(np.repeat(rows, 2, axis=0), duration=20, stride=8) == expected
    localized = wsdec.localize(CHECKPOINT, features, {"clip3": sentences})
    assert localized.is_localization
    assert model.localize(rows, sentences, duration=20) == localized.videos["clip3"]


def test_a_process_loads_a_model_once():
    model = wsdec.load(CHECKPOINT)
    assert wsdec.load(CHECKPOINT) is model
    assert pickle.loads(pickle.dumps(model)) is model
    assert wsdec.load(CHECKPOINT, overrides="starts=3").settings.starts == 3


def test_a_few_unknown_sentences_do_not_stop_a_test_set(data):
    features, sentences = wsdec.open_features(data.features), ["a dog", "zzz.", "the cat"]
    events = wsdec.localize(CHECKPOINT, features, {"clip0": sentences}, strict=False).videos[
        "clip0"
    ]
    assert [(e.start, e.end) == (0, 20) for e in events] == [False, True, False]
    with pytest.raises(wsdec.InputError, match="no word of 'zzz"):
        wsdec.localize(CHECKPOINT, features, {"clip0": [*sentences[:2], "qqq"]}, strict=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: wsdec.load(7), "model: is of type int"),
        (lambda m, f: m.caption(ROWS, duration=-1), "duration"),
        (lambda m, f: m.caption(ROWS, duration=None), "duration"),
        (lambda m, f: m.caption(ROWS, duration=9, stride=0), "stride"),
        (lambda m, f: m.caption(ROWS[:, :5], duration=9), "dimension 5"),
        (lambda m, f: m.caption(ROWS[:0], duration=9), "rows"),
        (lambda m, f: m.caption("rows.npy", duration=9), "rows"),
        (lambda m, f: m.localize(ROWS, "a dog", duration=9), "a list of sentences"),
        (lambda m, f: m.localize(ROWS, [3], duration=9), "a sentence: is of type int"),
        (lambda m, f: m.localize(ROWS, ["zzz."], duration=9), "no word of"),
        (lambda m, f: wsdec.caption(CHECKPOINT, ROWS), "features: is of type ndarray"),
        (lambda m, f: wsdec.caption(CHECKPOINT, f, "clip0"), "a list of names"),
        (lambda m, f: wsdec.caption(CHECKPOINT, f, ["absent"]), "absent"),
        (lambda m, f: wsdec.caption(CHECKPOINT, f, fps=float("nan")), "fps is nan"),
        (lambda m, f: wsdec.localize(CHECKPOINT, f, ["a dog"]), "a dictionary"),
    ],
)
def test_invalid_arguments_are_rejected(data, call, message):
    with pytest.raises(wsdec.InputError, match=message):
        call(wsdec.load(CHECKPOINT), wsdec.open_features(data.features))
