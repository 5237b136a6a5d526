"""A copy of the references scores 100, in any unit and with any number of windows."""

import json

import numpy as np
import pytest

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from wsdec_theano.cli.main import main
from wsdec_theano.scoring import evaluate_captions, evaluate_localization, format_table
from wsdec_theano.submissions import Event, Submission

WINDOWS = [(4, 18), (50, 66), (100, 130)]
# The official IoU adds 1e-8 to the union.
PERFECT = pytest.approx(1, abs=1e-7)


@pytest.fixture
def references(tmp_path):
    queries = [("a cat", WINDOWS), ("a van", [(30, 58)]), ("a cat", [(140, 144), (146, 150)])]
    records = (
        {"qid": qid, "query": query, "duration": 150, "vid": "yard", "relevant_windows": windows}
        for qid, (query, windows) in enumerate(queries)
    )
    (tmp_path / "references.jsonl").write_text("\n".join(map(json.dumps, records)))
    return tmp_path / "references.jsonl"


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("ground_truth", [None, WINDOWS[0]])
def test_sentence_is_scored_against_its_best_window(references, window, ground_truth):
    events = [
        Event(*window, "a cat", ground_truth),
        Event(30, 58, "a van"),
        Event(146, 150, "a cat"),
    ]
    metrics = evaluate_localization(Submission({"yard": events}), references)
    assert (metrics["mIoU"], metrics["coverage"], metrics["sentences"]) == (PERFECT, 1, 3)
    assert "QVHighlights" in format_table(metrics)


@pytest.mark.parametrize("has_ground_truth", [False, True])
def test_one_entry_per_window_counts_the_sentence_once(references, has_ground_truth):
    video = read_annotations(references)["yard"]
    events = [
        Event(50, 58, sentence, tuple(window) if has_ground_truth else None)
        for sentence, window in zip(video.sentences, video.seconds().tolist(), strict=True)
    ]
    metrics = evaluate_localization(Submission({"yard": events}), references)
    assert (metrics["mIoU"], metrics["sentences"]) == (pytest.approx((8 / 16 + 8 / 28) / 3), 3)
    assert metrics["notes"][0].endswith("which are ignored: 3")


def test_ground_truth_that_contradicts_the_references_is_rejected(references):
    submission = Submission({"yard": [Event(0, 9, "a van", (0, 9))]})
    with pytest.raises(InputError, match=r"differ from .*references\.jsonl.*--no-check"):
        evaluate_localization(submission, references)
    metrics = evaluate_localization(submission, references, check=False)
    assert metrics["mIoU"] == PERFECT and "differs from the references: 1" in metrics["notes"][0]


@pytest.mark.parametrize(
    "name", ["epic_val.csv", "qvh_val.jsonl", "tacos_test.json", "yc2_annotations_trainval.json"]
)
def test_copy_of_a_published_file_scores_100(shared, name):
    references = read_annotations(shared / "published-forms" / name, prefer="test")
    videos = {
        key: [Event(*row, text) for row, text in zip(v.seconds(), v.sentences, strict=True)]
        for key, v in references.items()
    }
    metrics = evaluate_localization(Submission(videos), references)
    assert (metrics["mIoU"], metrics["coverage"]) == (PERFECT, 1)
    if name == "tacos_test.json":  # Its times are frames, which only its lengths show.
        assert evaluate_localization(references.path, references)["mIoU"] == PERFECT
    metrics = evaluate_captions(Submission(videos), references, metrics=["Precision", "Recall"])
    assert (metrics["Precision"], metrics["Recall"]) == (1, 1)


@pytest.mark.parametrize(
    ("predictions", "references", "options"),
    [
        ("start,end\n50,102", "start,end\n50,102", "--unit frames --fps 25"),
        ("f-init,f-end\n50,102", "t-init,t-end,f-init,f-end\n2.03,4.11,50,102", "--fps 25"),
        ("t-init,t-end\n2.03,4.11", "t-init,t-end,f-init,f-end\n2.03,4.11,50,102", "--fps 25"),
        ("f-init,f-end,fps\n100,200,50", "f-init,f-end\n50,100", "--fps 25"),
        ("a,b\n2.5,4", "a,b\n2.5,4", "--columns start=a,end=b"),
        (None, "start,end\n50,100", "--unit frames --fps 25"),
    ],
)
def test_both_files_get_the_same_conversion(
    tmp_path, monkeypatch, predictions, references, options
):
    monkeypatch.chdir(tmp_path)
    for name, text in ("p.csv", predictions), ("r.csv", references):
        if text:
            (tmp_path / name).write_text(
                text.replace("\n", ",video,sentence\n") + ",dock,he runs\n"
            )
    entry = {"sentence": "he runs", "timestamp": [2, 4]}
    (tmp_path / "p.json").write_text(json.dumps({"results": {"dock": [entry]}}))
    files = f"--predictions p.{'csv' if predictions else 'json'} --references r.csv --json m.json"
    assert main(f"eval --task localization {files} {options}".split()) == 0
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert metrics["mIoU"] == PERFECT and metrics["interpretation"]["localization"]["segments"] == 1


@pytest.mark.parametrize("width", [0.05, 0.1, 1])
def test_weak_localizer_is_scored(shared, width):
    """Narrow segments near the start fit real annotations better when they are stretched."""
    references, rng = read_annotations(shared / "charades/val.json"), np.random.default_rng(0)
    videos = {
        name: [
            Event(*(np.array([0, width]) + rng.uniform(0, 0.1)) * video.duration, sentence)
            for sentence in video.sentences
        ]
        for name, video in references.items()
    }
    assert 0 < evaluate_localization(Submission(videos), references)["mIoU"] < 0.35
