"""Reading and writing proposal files."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lasagne_daps.common.annotations.proposals import read_segments
from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation.proposal_files import (
    Proposals,
    VideoProposals,
    read_proposals,
    write_proposals,
)

SEGMENTS = np.array([[-8, 313], [1200, 1484]])
SCORES = np.array([0.75, 0.5], np.float32)


def make_proposals(name, fps=None, scores=SCORES):
    return Proposals({name: VideoProposals(SEGMENTS, scores, fps)}, "frames", synthetic=True)


def test_table_has_the_authors_format(tmp_path):
    write_proposals(tmp_path / "p.csv", make_proposals("a"))
    expected = "video-name f-init f-end score\na -8 313 0.75\na 1200 1484 0.5\n"
    assert (tmp_path / "p.csv").read_text() == expected


def test_authors_output_can_be_read(references):
    proposals = read_proposals(references / "daps-reference/proposals.csv")
    video = proposals.videos["video_a"]
    assert (proposals.unit, *video.segments[0], video.scores[0]) == ("frames", -8, 313, 0.9912464)


@pytest.mark.parametrize("name", ["p.csv", "p.json"])
def test_seconds_require_a_frame_rate(tmp_path, name):
    write_proposals(tmp_path / name, make_proposals("a", 29.97), "seconds")
    with pytest.raises(InputError, match="--fps"):
        write_proposals(tmp_path / name, make_proposals("a"), "seconds")
    restored = read_proposals(tmp_path / name)
    assert restored.unit == "seconds"
    assert np.array_equal(restored.videos["a"].segments, SEGMENTS / 29.97)


def test_json_has_the_activitynet_format(tmp_path):
    write_proposals(tmp_path / "p.json", make_proposals("a", 8))
    document = json.loads((tmp_path / "p.json").read_text())
    assert {"version", "results", "external_data"} <= set(document)
    assert document["results"]["a"][0] == {"segment": [-1, 39.125], "score": 0.75}
    assert read_proposals(tmp_path / "p.json").synthetic


@pytest.mark.parametrize("file", ["p.csv", "p.json"])
def test_any_name_and_float32_score_round_trips(tmp_path, file):
    scores = st.floats(-(2.0**40), 2.0**40, width=32)

    @given(st.text("ab0 \"'=+-@%,;#\\\t\r\né", min_size=1), scores)
    @example("007", 1)
    @example("video-name", 1)
    def check_round_trip(name, score):
        adjacent_scores = np.array(
            [score, np.nextafter(np.float32(score), np.float32(np.inf))], np.float32
        )
        write_proposals(tmp_path / file, make_proposals(name, 25, adjacent_scores))
        restored = read_proposals(tmp_path / file).videos
        assert list(restored) == [name]
        assert np.array_equal(restored[name].scores.astype(np.float32), adjacent_scores)

    check_round_trip()


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("-2+3", "'-2+3"), ("--1DO2V4K74", "--1DO2V4K74")]
)
def test_video_name_is_not_written_as_a_formula(tmp_path, name, cell):
    write_proposals(tmp_path / "p.csv", make_proposals(name))
    lines = (tmp_path / "p.csv").read_text().splitlines()
    assert list(csv.reader(lines, delimiter=" "))[1][0] == cell


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video f-init f-end actionness\na 1 2 0.5\n", "'actionness', and is missing a score"),
        ("video f-init f-end score\na 1 2 0.5\na 1 2", "line 3: has 3 cell"),
        ("video,f-init,f-end,score\na,1,2,", "line 2: is missing"),
        ("video f-init f-end score\na 1 2 nan\n", "line 2: score 'nan'"),
        ("video,start,end,score\na,1,2,0.5\n", "--unit"),
        ('{"database": {"a": {"subset": "x", "timestamps": [[1, 2]]}}}', "is missing a score"),
        ('{"results": {"a": [{"segment": [1, 2]}, [3, 4]]}}', "video 'a', entry 2"),
        ('{"results": {"a": [{"segment": [1, 2], "score": NaN}]}}', "video 'a'"),
    ],
)
def test_invalid_proposals_are_rejected(tmp_path, text, message):
    (tmp_path / "p").write_text(text)
    with pytest.raises(InputError, match=message):
        read_proposals(tmp_path / "p")


@pytest.mark.parametrize("file", ["p.csv", "p.json"])
def test_frame_rates_and_labels_round_trip(tmp_path, file):
    labels = np.array(['=high "jump" 5%', "é"], object)
    rates = {"a": 30000 / 1001, "b": 25, "c": None if file == "p.csv" else 8}
    videos = {name: VideoProposals(SEGMENTS, SCORES, fps, labels) for name, fps in rates.items()}
    write_proposals(tmp_path / file, Proposals(videos, "frames"))
    restored = read_proposals(tmp_path / file)
    for name, fps in rates.items():
        assert (restored.videos[name].fps, list(restored.videos[name].labels)) == (
            fps,
            list(labels),
        )
        assert np.array_equal(restored.get_segments(name, "frames", None, file), SEGMENTS)


@pytest.mark.parametrize(
    "text",
    [
        "video f-init f-end\na 1 2\na 3 4\n",
        "video,t-init,t-end,rank\na,1,2,1\na,3,4,2\n",
        '{"results": {"a": [[1, 2], [3, 4]]}}',
    ],
)
def test_proposals_without_scores_keep_their_order(tmp_path, text):
    (tmp_path / "p").write_text(text)
    proposals = read_proposals(tmp_path / "p")
    assert proposals.videos["a"].scores[0] > proposals.videos["a"].scores[1]
    assert "no scores" in proposals.notes[0]


def test_per_video_tables_are_in_fractions_of_the_duration(tmp_path):
    (tmp_path / "dock.csv").write_text("xmin,xmax,xmin_score,score\n0.2,0.4,0.1,0.9\n")
    (tmp_path / "pier.csv").write_text("xmin,xmax,xmin_score,score\n")
    for path, names in (tmp_path, ["dock", "pier"]), (tmp_path / "dock.csv", ["dock"]):
        proposals = read_proposals(path)
        assert list(proposals.videos) == names
        assert proposals.get_segments("dock", "frames", 10, path, duration=50).tolist() == [
            [100, 200]
        ]
    with pytest.raises(InputError, match="fractions of the video"):
        proposals.get_segments("dock", "seconds", 10, tmp_path)


def test_annotation_options_do_not_affect_unambiguous_proposals(tmp_path):
    (tmp_path / "p.csv").write_text("video,start,end,score\na,1.5,90,1\n")
    options = {"unit": "milliseconds", "columns": "f-init=start f-end=end", "shared": True}
    proposals = read_proposals(tmp_path / "p.csv", **options)
    assert (proposals.unit, proposals.videos["a"].segments.tolist()) == ("seconds", [[1.5, 90]])
    assert set(proposals.unused_options) == {"--unit", "f-init", "f-end"}


@pytest.mark.parametrize(
    "entry",
    [
        np.column_stack([SEGMENTS, SCORES]),
        (SEGMENTS, SCORES),
        (SEGMENTS.tolist(), SCORES.tolist()),
        VideoProposals(SEGMENTS, SCORES),
        {"segments": SEGMENTS, "scores": SCORES},
        [
            {"segment": segment, "score": score}
            for segment, score in zip(SEGMENTS, SCORES, strict=True)
        ],
    ],
)
def test_arrays_and_dictionaries_can_be_read(entry):
    proposals = read_proposals({"a": entry}, "frames")
    video = proposals.videos["a"]
    assert (proposals.unit, video.labels) == ("frames", None)
    assert np.array_equal(video.segments, SEGMENTS) and np.array_equal(video.scores, SCORES)


def test_read_segments_accepts_proposals_and_annotations():
    best = read_segments({"a": [[1, 2, 0.1], [3, 4, 0.9], [5, 6, 0.5]]}, top=2)
    assert best.videos["a"].segments.tolist() == [[3, 4], [5, 6]]
    annotations = {"a": [[5, 6, "dig"], [3, 4, "Ambiguous"], [1, 2, "dig"]]}
    assert read_segments(annotations).videos["a"].segments.tolist() == [[5, 6], [1, 2]]
    with pytest.raises(InputError, match="leave out --top"):
        read_segments(annotations, top=1)


def test_evaluation_imports_no_heavy_dependency():
    program = (
        "import sys, lasagne_daps.evaluation, lasagne_daps.plots;"
        "import lasagne_daps.common.annotations.validation;"
        "print({'theano', 'pandas', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
