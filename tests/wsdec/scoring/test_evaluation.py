"""Caption and localization scores, signatures and comparisons, on small constructed inputs."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from wsdec_theano import scoring
from wsdec_theano.cli.main import main
from wsdec_theano.scoring import compare, evaluate_captions, evaluate_localization
from wsdec_theano.submissions import Event, Submission, write_submission

DETECTION = ["Precision", "Recall"]
GROUND_TRUTH = {
    "v_a": [(0, 10, "A man opens the red door."), (20, 30, "The dog runs across a field.")],
    "v_b": [(5, 15, "Two women play table tennis.")],
}


def make_submission(videos, **options):
    return Submission(
        {name: [Event(*row) for row in rows] for name, rows in videos.items()}, **options
    )


def make_localization(ious):
    return make_submission(
        {f"v{n}": [(0, x, "s", (0, 1)) for x in video] for n, video in enumerate(ious)}
    )


def test_a_missing_video_scores_zero_and_is_noted(write_references, meteor):
    submission = make_submission({"a": GROUND_TRUTH["v_a"], "other": GROUND_TRUTH["v_b"]})
    scores = scoring.score_captions(submission, [write_references(GROUND_TRUTH)], meteor=meteor)
    assert scores.videos == ["v_a", "v_b"]
    for name in scoring.CAPTION_METRICS:
        assert scores.values[name] == pytest.approx([10 if name == "CIDEr" else 1, 0])
    table = scoring.format_table(json.loads(json.dumps(scores.summary)))
    assert "which score 0: 1" in table and "which are ignored: 1" in table
    assert ["METEOR", *["50.00"] * 5] in map(str.split, table.splitlines())


def test_no_events_at_all_score_zero(write_references, meteor):
    empty, references = make_submission({"v_a": [], "v_b": []}), [write_references(GROUND_TRUTH)]
    captions = evaluate_captions(empty, references, meteor=meteor)
    assert [captions[name] for name in scoring.CAPTION_METRICS] == [0] * 9
    scores = scoring.score_localization(empty, references)
    assert (scores.summary["mIoU"], scores.summary["coverage"]) == (0, 0)
    assert scores.intervals()["mIoU"] == (0, 0)


def test_precision_and_recall_are_each_maximized_over_reference_files(write_references):
    first = write_references({"v": [(0, 10, "s")]}, "1.json")
    second = write_references({"v": [(0, 10, "s"), (20, 30, "s"), (40, 50, "s")]}, "2.json")
    submission = make_submission({"v": [(0, 10, "s"), (20, 30, "s")]})
    for references, expected in ([first], [0.5, 1]), ([first, second], [1, 1]):
        scores = evaluate_captions(submission, references, metrics=DETECTION)
        assert [scores[name] for name in DETECTION] == expected


def test_only_the_first_thousand_predictions_count(write_references):
    for misses, recall in (999, 0.5), (1000, 0):
        submission = make_submission({"v_b": [(90, 99, "s")] * misses + GROUND_TRUTH["v_b"]})
        scores = evaluate_captions(submission, write_references(GROUND_TRUTH), metrics=DETECTION)
        assert scores["Recall"] == recall
    assert "Videos cut to their first 1,000 predictions: 1" in scores["notes"]


def test_the_signature_changes_with_every_input_and_option(write_references, tmp_path):
    def get_signature(submission, references, **options):
        return evaluate_captions(submission, [references], metrics=DETECTION, **options)[
            "signature"
        ]

    submission, path = make_submission(GROUND_TRUTH), write_references(GROUND_TRUTH)
    write_submission(tmp_path / "p.json", submission)
    original = get_signature(submission, read_annotations(path))
    assert original == get_signature(tmp_path / "p.json", path)
    others = [
        get_signature(make_submission(GROUND_TRUTH, synthetic=True), path),
        get_signature(submission, path, version=2019),
        get_signature(submission, path, tious=[0.5]),
        get_signature(make_submission({"v_a": GROUND_TRUTH["v_a"]}), path),
        get_signature(submission, write_references({"v_a": GROUND_TRUTH["v_a"]}, "less.json")),
    ]
    assert len({original, *others}) == 6
    assert "synthetic" in others[0] and "synthetic" not in original


@pytest.mark.parametrize(
    ("videos", "options", "message"),
    [
        ({"x": GROUND_TRUTH["v_a"]}, {}, r"like 'x'.*shares no video.*references\.json"),
        ({"v_a": [(0, 1, "a " * 1001)]}, {}, "'v_a', entry 1 has 2,002 characters"),
        (GROUND_TRUTH, {"version": 2020}, "choose 2018 or 2019"),
        (GROUND_TRUTH, {"metrics": ["SPICE"]}, "choose from METEOR"),
        (GROUND_TRUTH, {"tious": [50]}, "from 0 to 1"),
    ],
)
def test_bad_input_is_rejected(write_references, videos, options, message):
    with pytest.raises(InputError, match=message):
        evaluate_captions(
            make_submission(videos),
            [write_references(GROUND_TRUTH)],
            **{"metrics": DETECTION, **options},
        )


def test_references_need_timestamps(tmp_path):
    (tmp_path / "r.json").write_text('{"v_a": {"duration": 9, "sentences": ["a man"]}}')
    with pytest.raises(InputError, match="'v_a' has no timestamps"):
        evaluate_captions(make_submission(GROUND_TRUTH), [tmp_path / "r.json"], metrics=DETECTION)


def test_localization_is_a_mean_over_sentences_with_strict_thresholds():
    scores = evaluate_localization(make_localization([[1, 0.5, 0.2], [0]]))
    assert scores["mIoU"] == pytest.approx(1.7 / 4)
    assert [scores[f"R@1_{t}"] for t in (0.1, 0.3, 0.5)] == [0.75, 0.5, 0.25]
    assert "coverage: unknown" in scoring.format_table(scores)


def test_references_supply_missing_ground_truth(write_references):
    references = write_references(
        {"v": [(0, 10, " He jumps."), (20, 30, "He jumps."), (0, 5, "Other.")]}
    )
    submission = make_submission({"v": [(0, 10, "he jumps."), (20, 25, "He jumps.")]})
    scores = evaluate_localization(submission, [references])
    assert (scores["mIoU"], scores["coverage"]) == pytest.approx((0.75, 2 / 3))
    with pytest.raises(InputError, match="'v', entry 1 has no \"gt_timestamp\""):
        evaluate_localization(submission)


def test_merged_scores_keep_both_signatures(write_references):
    captions = evaluate_captions(
        make_submission(GROUND_TRUTH), [write_references(GROUND_TRUTH)], metrics=DETECTION
    )
    localization = evaluate_localization(make_localization([[0.25]]))
    table = scoring.format_table(scoring.merge_metrics(captions, localization))
    for part in "Recall", "25.00", captions["signature"], localization["signature"]:
        assert part in table


def test_intervals_are_seeded_and_match_the_normal_approximation():
    ious = np.random.default_rng(0).uniform(size=(400, 1))
    scores = scoring.score_localization(make_localization(ious))
    margin = 1.96 * ious.std() / 20
    expected = (ious.mean() - margin, ious.mean() + margin)
    assert scores.intervals()["mIoU"] == pytest.approx(expected, abs=0.15 * margin)
    assert scores.intervals(seed=1) == scores.intervals(seed=1) != scores.intervals()


def test_the_paired_bootstrap_detects_a_small_constant_gain():
    ious = [np.random.default_rng(n).uniform(0, 0.9, 1 + n % 3) for n in range(30)]
    comparison = compare(
        make_localization(ious), make_localization([video + 0.01 for video in ious])
    )
    assert comparison["task"] == "localization"
    assert comparison["metrics"]["mIoU"]["interval"] == pytest.approx([0.01, 0.01])
    row = scoring.format_comparison(comparison).splitlines()[2]
    assert row.split()[3:] == ["+1.00", "+1.00", "to", "+1.00", "0.002"]


def test_captions_are_compared_on_all_reference_videos(write_references, meteor):
    half = make_submission({"v_a": GROUND_TRUTH["v_a"]})
    comparison = compare(
        half,
        make_submission(GROUND_TRUTH),
        [write_references(GROUND_TRUTH)],
        metrics=["METEOR"],
        meteor=meteor,
    )
    score = comparison["metrics"]["METEOR"]
    assert (score["a"], score["b"], *score["interval"]) == pytest.approx((0.5, 1, 0, 1))
    assert "(A): Reference videos without predictions" in scoring.format_comparison(comparison)


def test_incompatible_results_are_rejected():
    with pytest.raises(InputError, match="same annotations, as in video 'v1'"):
        scoring.compare_scores(
            *(scoring.score_localization(make_localization([[1], v])) for v in ([1, 0], [1]))
        )
    with pytest.raises(InputError, match="results of the same task"):
        compare(make_localization([[1]]), make_submission(GROUND_TRUTH))


def test_scoring_does_not_import_theano_scipy_or_pandas():
    check = (
        "import sys, wsdec_theano.scoring; print({'theano', 'scipy', 'pandas'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_many_captioners_are_compared_on_all_and_on_shared_videos(
    write_references, meteor, tmp_path
):
    systems = {
        "half": make_submission({"a": GROUND_TRUTH["v_a"]}),
        "ours": [
            make_submission(GROUND_TRUTH),
            make_submission({**GROUND_TRUTH, "v_a": GROUND_TRUTH["v_a"][:1]}),
        ],
    }
    options = {"metrics": ["METEOR", "Recall"], "meteor": meteor, "by": "length"}
    result = scoring.compare_systems(systems, write_references(GROUND_TRUTH), **options)
    recall = {
        k: [s["Recall"]["mean"] for s in t["scores"].values()] for k, t in result["tables"].items()
    }
    assert recall == {"all": [0.5, 0.875], "shared": [1, 0.75]}
    by_length = result["groups"]["length"]["rows"]["8 to 16 s"]["scores"]
    assert by_length["half"]["mean"] == pytest.approx(2 / 3)
    scoring.write_comparison(tmp_path / "c.svg", result)
    assert "METEOR" in (tmp_path / "c.svg").read_text()


def test_localizers_are_compared_on_videos_with_equal_sentence_counts(tmp_path, capsys):
    for name, ious in {"a": [[1], [1, 0]], "b": [[0.5], [1]], "c": [[0.75]]}.items():
        write_submission(tmp_path / f"{name}.json", make_localization(ious))
    files = [str(tmp_path / f"{name}.json") for name in "abc"]
    assert main(["compare", "--predictions", *files, "--out", str(tmp_path / "t.md")]) == 0
    assert "only the 1 video that" in capsys.readouterr().out
    table = re.sub(" +", " ", (tmp_path / "t.md").read_text())
    for row in "| a | 100.00 |", "| b | 50.00 |", "| c | mIoU | -25.00 |":
        assert row in table
