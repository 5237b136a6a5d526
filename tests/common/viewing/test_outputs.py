"""An output's suffix selects its format, and invalid outputs are rejected before any work."""

import json

import numpy as np
import pysubs2
import pytest

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals, read_proposals
from lasagne_daps.inference.results import validate_output_options, write_results
from tests.helpers.videos import generate_scene, write_video
from wsdec_theano.inference import results as captions
from wsdec_theano.submissions import Event, Submission


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.xlsx", {}, "xlsx is not a supported output format"),
        ("a.VTT", {"n_videos": 2}, "one video, not 2; choose it with --name"),
        ("a.json", {"seconds_known": False}, "give --fps"),
        ("a.csv", {"seconds_known": False, "unit": "seconds"}, "give --fps"),
        ("a.json", {"unit": "frames"}, "applies only to tables"),
        ("a.csv", {"top": -1}, "--top is -1"),
        ("a.csv", {"top": 0}, "--top is 0"),
        ("a.csv", {"min_score": float("nan")}, "--min-score is nan"),
        ("directory.csv", {}, "cannot be written"),
        ("file/a.csv", {}, "cannot be written"),
    ],
)
def test_invalid_output_is_rejected(tmp_path, name, options, message):
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "file").touch()
    validate_output_options([tmp_path / "new/a.csv", "/dev/null"], n_videos=2, seconds_known=False)
    with pytest.raises(InputError, match=message):
        validate_output_options(
            [tmp_path / name], **{"n_videos": 1, "seconds_known": True, **options}
        )


def test_unit_applies_only_to_the_csv_output(tmp_path):
    proposals = VideoProposals(np.array([[0.0, 10], [20, 40]]), np.array([0.1, 0.9]))
    paths = [tmp_path / "a.csv", tmp_path / "a.json"]
    write_results(paths, Proposals({"v": proposals}, "frames"), unit="frames", fps=10, top=1)
    assert read_proposals(paths[0]).videos["v"].segments.tolist() == [[20, 40]]
    assert json.loads(paths[1].read_text())["results"]["v"] == [{"segment": [2, 4], "score": 0.9}]


def write_and_read_subtitles(tmp_path, rows, **options):
    segments, scores, labels = (np.array(column, object) for column in zip(*rows, strict=True))
    proposals = VideoProposals(segments.astype(float), scores.astype(float), labels=labels)
    write_results([tmp_path / "a.vtt"], Proposals({"v": proposals}, "seconds"), **options)
    return [(cue.start / 1000, cue.text) for cue in pysubs2.load(tmp_path / "a.vtt")]


def test_subtitles_contain_each_confident_event_once(tmp_path):
    rows = [((10, 20), 0.9, "run"), ((19.5, 30), 0.8, "run"), ((12, 14), 0.6, "wave")]
    rows += [((11, 14), 0.7, "run"), ((0, 40), 0.7, "run"), ((11, 20), 0.5, "walk")]
    rows += [((50, 60), 0.2, "run")]
    events = [(10, "run (0.90)"), (12, "wave (0.60)"), (19.5, "run (0.80)"), (50, "run (0.20)")]
    assert write_and_read_subtitles(tmp_path, rows) == events[:3]
    assert write_and_read_subtitles(tmp_path, rows, confident=0.7) == [events[0], events[2]]
    assert write_and_read_subtitles(tmp_path, rows, confident=0.7, min_score=0) == events
    assert write_and_read_subtitles(tmp_path, rows, confident=0.95, top=1) == events[:1]
    assert write_and_read_subtitles(tmp_path, [((1, 2), 0.01, "run")]) == []


def test_a_caption_is_not_repeated_and_its_references_are_shown(tmp_path):
    events = [Event(0, 10, "a"), Event(2, 9, "a"), Event(20, 30, "a"), Event(0, 3, "b")]
    events.append(Event(40, 50, ""))
    ground_truth = read_annotations({"v_x": {"segments": [[1, 9]], "sentences": ["what happened"]}})
    paths = [tmp_path / "a.vtt", tmp_path / "a.html"]
    captions.write_results(paths, Submission({"x": events}), annotations=ground_truth)
    assert [(c.end, c.text) for c in pysubs2.load(paths[0])] == [(1e4, "a"), (3e3, "b"), (3e4, "a")]
    assert "what happened, 0:01.0 to 0:09.0, annotated" in paths[1].read_text()


def test_csv_frames_use_the_frame_rate_of_the_video_file(tmp_path):
    proposals = VideoProposals(np.array([[10.0, 20]]), np.array([1.0]), fps=10)
    video = write_video(tmp_path / "v.mp4", generate_scene(2), 30)
    write_results([tmp_path / "a.csv"], Proposals({"v": proposals}, "frames"), video=video)
    assert read_proposals(tmp_path / "a.csv").videos["v"].segments.tolist() == [[30, 60]]


def test_pysubs2_reads_the_srt_back(tmp_path):
    events = [Event(61.5, 3700, "<b>a</b> < b"), Event(0.25, 1, "two\n\nlines")]
    captions.write_results([tmp_path / "a.srt"], Submission({"v": events}))
    subtitles = pysubs2.load(tmp_path / "a.srt", format_="srt")
    actual = [(cue.start, cue.end, cue.plaintext.replace("\u2060", "")) for cue in subtitles]
    assert actual == [(250, 1000, "two lines"), (61_500, 3_700_000, "<b>a</b> < b")]
    with pytest.raises(InputError, match="txt is not a supported output format"):
        captions.write_results([tmp_path / "a.txt"], Submission({"v": events}))
