"""Reading and writing submissions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.errors import InputError
from wsdec_theano.submissions import Event, Submission, read_submission, write_submission

times = st.floats(-1e14, 1e14)
events = st.builds(Event, times, times, st.text(), st.none() | st.tuples(times, times))
VALID_ENTRY = {"sentence": "a man", "timestamp": [0, 1]}


@given(st.builds(Submission, st.dictionaries(st.text(), st.lists(events)), st.booleans()))
def test_round_trip(tmp_path_factory, submission):
    path = tmp_path_factory.getbasetemp() / "round_trip.json"
    write_submission(path, submission)
    assert read_submission(path) == submission


def test_the_file_has_the_fields_that_the_official_evaluator_requires(tmp_path):
    event = Event(np.float32(0), np.int64(1), "a man")
    write_submission(tmp_path / "p.json", Submission({"v": [event]}))
    document = json.loads((tmp_path / "p.json").read_text())
    assert document.keys() == {"version", "results", "external_data"}
    assert document["results"] == {"v": [VALID_ENTRY]}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("a man", "not an object"),
        ({**VALID_ENTRY, "sentence": ["a", "man"]}, "is not a text"),
        ({"timestamp": [0, 1]}, "has no sentence"),
        ({"sentence": "a man"}, "has no times"),
        ({**VALID_ENTRY, "timestamp": [1]}, r"has \[1\]"),
        ({**VALID_ENTRY, "timestamp": [0, float("nan")]}, "nan"),
        ({**VALID_ENTRY, "timestamp": [0, 10**400]}, "not a number below"),
        ({**VALID_ENTRY, "timestamp": [False, True]}, "not a plain number"),
        ({**VALID_ENTRY, "gt_timestamp": 3}, "'gt_timestamp' has 3"),
    ],
)
def test_a_malformed_entry_is_named(tmp_path, entry, message):
    (tmp_path / "p.json").write_text(json.dumps({"results": {"v_x": [VALID_ENTRY, entry]}}))
    with pytest.raises(InputError, match=rf"^.*p\.json, video 'v_x', entry 2.*{message}.*$"):
        read_submission(tmp_path / "p.json")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (3, "is of type int"),
        (
            {"results": {"v": [{"segment": [0, 1], "score": 1}]}},
            "'score', and is missing a sentence",
        ),
        ({"v": ["a man"]}, "'v'"),
    ],
)
def test_input_that_is_not_a_submission_is_rejected(source, message):
    with pytest.raises(InputError, match=message):
        read_submission(source)


@pytest.mark.parametrize("entry", [VALID_ENTRY, (0, 1, "a man"), Event(0, 1, "a man")])
def test_a_dictionary_is_a_submission(entry):
    expected = Submission({"v": [Event(0, 1, "a man")], "w": []})
    assert read_submission({"v": [entry], "w": []}) == expected


@pytest.mark.parametrize("name", ["p.json", "p.csv"])
@pytest.mark.parametrize(
    ("sentences_given", "ground_truth"), [(False, None), (True, None), (False, (2.0, 3.0))]
)
def test_a_localization_result_is_recognized_after_a_round_trip(
    tmp_path, name, sentences_given, ground_truth
):
    written = Submission(
        {"v": [Event(0, 1, '=SUM(1), "é"', ground_truth)], "w": []}, False, sentences_given
    )
    write_submission(tmp_path / name, written)
    assert read_submission(tmp_path / name) == written
    assert written.is_localization == bool(sentences_given or ground_truth)
    assert (',"=' not in (tmp_path / name).read_text()) or name == "p.json"
