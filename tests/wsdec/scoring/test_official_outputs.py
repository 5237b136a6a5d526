"""Our scores against the stored outputs of the official evaluators."""

import json

import numpy as np
import pytest

from wsdec_theano.scoring import evaluate_captions, evaluate_localization, score_localization


def load_case(shared, name):
    directory = shared / "evaluation"
    case = json.loads((directory / "expected" / f"{name}.json").read_text())
    references = [directory / path for path in case["inputs"]["references"]]
    return directory / case["inputs"]["submission"], references, case["options"], case["values"]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("densevid2018_bmt_A", 2018),
        ("densevid2018_sample_submission", 2018),
        ("densevid2018_tagseg_C", 2018),
        ("densevid2019_tagseg_C_seed0", 2019),
        ("densevid2019_mdvc_full_val_1", 2019),
    ],
)
def test_caption_scores_match_the_official_evaluator(shared, meteor, name, version):
    """Our 2019 nonsense word differs from the official evaluator's, but the scores agree.

    A word of 10 to 20 random letters matches nothing, and no metric counts its letters.
    MDVC's METEOR differs by 6e-8: the evaluator tokenizes one reference, which ends in "don't.",
    in a way that depends on the sentence after it.
    """
    submission, references, options, values = load_case(shared, name)
    actual = evaluate_captions(
        submission, references, version=version, metrics=list(values["per_tiou"]), meteor=meteor
    )
    assert actual["tious"] == options["tious"]
    for metric, expected in values["per_tiou"].items():
        # Relative, since the sample submission's scores are all below 1e-3.
        np.testing.assert_allclose(actual["per_tiou"][metric], expected, rtol=1e-6, err_msg=metric)
        assert actual[metric] == pytest.approx(values["mean_over_tious"][metric], rel=1e-6, abs=0)


def test_localization_scores_match_the_official_evaluator(shared):
    submission, references, options, values = load_case(shared, "wsdec_localisation_C")
    actual = evaluate_localization(submission, references)
    names = [f"R@1_{tiou}" for tiou in options["tious"]]
    assert [actual[name] for name in names] == pytest.approx(values["R_at_1"])
    assert actual["mIoU"] == pytest.approx(values["mean_iou_NOT_official"])
    videos = json.loads(references[0].read_text())
    annotated = sum(len(video["sentences"]) for video in videos.values())
    assert actual["sentences"] == values["n_sentences"]
    assert actual["coverage"] == values["n_sentences"] / annotated < 1

    # The evaluator's mean over videos counts those that were not submitted as 0.
    per_video = score_localization(submission).values
    expected = values["R_at_1_mean_over_videos_not_printed"]
    assert [per_video[name].sum() / len(videos) for name in names] == pytest.approx(expected)

    metrics = ["Precision", "Recall"]
    detection = evaluate_captions(submission, references, metrics=metrics, tious=options["tious"])
    for metric in metrics:
        assert detection["per_tiou"][metric] == pytest.approx(values[metric])
