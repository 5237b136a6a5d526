"""Inputs that must be rejected because they would give a plausible but wrong score."""

import json
from functools import partial

import pytest

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.version import get_code_version
from wsdec_theano.cli.main import main
from wsdec_theano.scoring import compare, evaluate_captions, evaluate_localization, require_scorable
from wsdec_theano.scoring.language import require_english
from wsdec_theano.submissions import Event, Submission, write_submission

GROUND_TRUTH = {
    "a": [(2, 10, "A man opens the door."), (20, 30, "He runs.")],
    "b": [(5, 15, "A dog.")],
}


def make_submission(videos, scale=1, localized=False):
    return Submission(
        {
            name: [
                Event(a * scale, b * scale, text, (a, b) if localized else None)
                for a, b, text in rows
            ]
            for name, rows in videos.items()
        }
    )


@pytest.mark.parametrize(
    "text", ["собака бежит по улице", "一只狗在街上跑", "le bébé mange une pêche", "🙂🙂"]
)
def test_another_language_is_rejected_on_either_side(write_references, text):
    foreign, english = {"a": [(2, 10, text)]}, {"a": GROUND_TRUTH["a"]}
    for predicted, annotated, location in (
        (foreign, english, "submission"),
        (english, foreign, "json"),
    ):
        files = make_submission(predicted), write_references(annotated)
        with pytest.raises(InputError, match=f"{location}: 1 of 1 .* for English"):
            evaluate_captions(*files, metrics=["ROUGE_L"])
        assert evaluate_captions(*files, metrics=["Recall"])["Recall"] >= 0.5
    with pytest.raises(InputError, match="for English"):
        require_scorable(write_references(foreign))


def test_a_language_with_few_accents_is_rejected():
    german = ["ein Mann läuft weg", "sie öffnet ein Fenster", "er geht zur Tür", "ein Hund bellt"]
    with pytest.raises(InputError, match="3 of 4"):
        require_english(german, "here", references=False)


@pytest.mark.parametrize(
    "sentences",
    [
        ["José fries eggs"],
        ["a man makes crème brûlée"],
        [" It\u2019s a \u201cwin\u201d\n"],
        ["sauté onions", "slice jalapeño", "wash pan"],
        ["一只狗", *["a dog"] * 20],
    ],
)
def test_english_with_non_ascii_letters_is_accepted(sentences):
    require_english(sentences, "here", references=True)


def test_only_references_must_have_words():
    require_english(["", "..."], "here", references=False)
    with pytest.raises(InputError, match="2 of 2"):
        require_english(["", "7"], "here", references=True)


def test_real_references_are_scorable(shared):
    directory = shared / "evaluation/annotations/activitynet_captions"
    require_scorable(
        [directory / "val_2.json", shared / "charades/val.json", shared / "uca/val.json"]
    )


@pytest.mark.parametrize("scale", [30, 1000, 1 / 30, 1 / 100])
def test_a_wrong_unit_is_rejected(write_references, scale):
    references = read_annotations(write_references(GROUND_TRUTH))
    for call, options in (
        (
            lambda **o: evaluate_captions(make_submission(GROUND_TRUTH, scale), references, **o),
            {"metrics": "Recall"},
        ),
        (
            lambda **o: evaluate_localization(
                make_submission(GROUND_TRUTH, scale), references, **o
            ),
            {},
        ),
        (
            lambda **o: evaluate_localization(
                make_submission(GROUND_TRUTH, scale, localized=True), **o
            ),
            {},
        ),
    ):
        with pytest.raises(InputError, match="unit"):
            call(**options)
        scores = call(check=False, **options)
        assert scores.get("Recall", scores.get("mIoU")) < 0.1


def test_missing_videos_can_be_left_out(write_references):
    files = make_submission({"a": GROUND_TRUTH["a"]}), write_references(GROUND_TRUTH)
    kept, dropped = (
        evaluate_captions(*files, metrics=["Recall"], count_missing=c) for c in (True, False)
    )
    assert (kept["Recall"], dropped["Recall"], dropped["videos"]) == (0.5, 1, 1)
    assert "missing:dropped" in dropped["signature"] and "left out: 1" in dropped["notes"][0]
    assert kept["code_version"] == get_code_version() and get_code_version() in kept["signature"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--references R --metrics ROUGE_L", "pass --task localization"),
        ("--task localization --version 2018", "--version has no effect"),
        ("--task localization --metrics METEOR", "--metrics has no effect"),
        ("--task localization --drop-missing", "--drop-missing has no effect"),
        ("--task localization --fps 30", "--fps has no effect without --references"),
        ("--references R --metrics Recall --version 2017", "cannot be compared"),
    ],
)
def test_the_command_rejects_invalid_options(write_references, tmp_path, capsys, options, message):
    write_submission(tmp_path / "p.json", make_submission(GROUND_TRUTH, localized=True))
    arguments = [
        str(write_references(GROUND_TRUTH)) if argument == "R" else argument
        for argument in options.split()
    ]
    assert main(["eval", "--predictions", str(tmp_path / "p.json"), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_the_command_drops_missing_videos(write_references, tmp_path):
    write_submission(tmp_path / "p.json", make_submission({"a": GROUND_TRUTH["a"]}))
    files = ["--predictions", tmp_path / "p.json", "--references", write_references(GROUND_TRUTH)]
    options = ["--metrics", "Recall", "--drop-missing", "--json", tmp_path / "m.json"]
    assert main(["eval", *map(str, files + options)]) == 0
    assert json.loads((tmp_path / "m.json").read_text())["Recall"] == 1


@pytest.mark.parametrize(
    "options",
    [{"draws": 0}, {"draws": 2.5}, {"seed": -1}, {"tious": 0.5}, {"tious": ["x"]}, {"metrics": 3}],
)
def test_numbers_and_types_are_checked(write_references, options):
    with pytest.raises(InputError):
        compare(
            make_submission(GROUND_TRUTH),
            make_submission(GROUND_TRUTH),
            write_references(GROUND_TRUTH),
            **{"metrics": ["Recall"], **options},
        )


def test_dictionaries_and_files_give_the_same_scores(write_references):
    references = {
        name: {"segments": [row[:2] for row in rows], "sentences": [row[2] for row in rows]}
        for name, rows in GROUND_TRUTH.items()
    }
    files = make_submission(GROUND_TRUTH), write_references(GROUND_TRUTH)
    for evaluate in evaluate_localization, partial(evaluate_captions, metrics="Recall"):
        actual, expected = evaluate(GROUND_TRUTH, references), evaluate(*files)
        assert expected.pop("interpretation")["references"][0]["segments"] == 3
        assert actual.pop("interpretation")["references"] == [{}]
        assert actual == expected
    for invalid in (None, references), (GROUND_TRUTH, 7):
        with pytest.raises(InputError, match="is of type"):
            evaluate_captions(*invalid, metrics="Recall")
