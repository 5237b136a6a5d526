"""The papers' published scores, and the test of whether a data set is comparable with them."""

import re
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.features import Features, statistics
from lasagne_daps.common.files import compute_checksum
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.validation import Inputs

C3D_FEATURE_DIM = 500
SYNTHETIC_DESCRIPTION = (
    "Generated data, without any video: the features are random noise, to which each event adds a "
    "vector for its class. Scores on them show only that the code runs and learns."
)
# The two THUMOS14 videos that DAPs' authors published have vectors of norm 24 and 35. The mean
# square of their first ten dimensions is 80 and 95 times that of their last fifty.
NORM_RANGE, DECAY_RANGE = (15, 60), (20, 400)


class PublishedScores(NamedTuple):
    """A paper's scores, as fractions, and the test set that they were measured on."""

    dataset: str
    n_test_videos: int
    video_prefix: str
    source: str
    scores: dict[str, float]


PUBLISHED = {
    "daps": PublishedScores(
        "THUMOS14",
        213,
        "video_test_",
        "interpolated from DAPs' curve in the TURN-TAP repository",
        {"AR@50": 0.1359, "AR@100": 0.2389, "AR@200": 0.3405, "AR@500": 0.4941, "AR@1000": 0.5782},
    ),
    "wsdec": PublishedScores(
        "ActivityNet Captions",
        4917,
        "v_",
        "tables of later papers",
        {"METEOR": 0.0630, "CIDEr": 0.1877, "ROUGE_L": 0.1255, "Bleu_4": 0.0127}
        | {"R@1_0.1": 0.6271, "R@1_0.3": 0.4198, "R@1_0.5": 0.2334},
    ),
}
# From the same repository as DAPs' curve.
SLIDING_WINDOWS = {
    "AR@50": 0.044,
    "AR@100": 0.0876,
    "AR@200": 0.1647,
    "AR@500": 0.3316,
    "AR@1000": 0.4914,
}


def describe_dataset(
    run: Run, inputs: Inputs, paper_features: bool, description: str = ""
) -> dict[str, Any]:
    """Return the description of the data set of `run` for audit.json.

    Its "stand_in" says why the data are not known to be the paper's, and is empty if they are.
    `paper_features` skips the tests of the video names and of the features' statistics.
    `description` is the user's.
    """
    published = PUBLISHED[run.model_type]
    features, annotations = inputs.features, inputs.tests[0].annotations
    names_match = all(name.startswith(published.video_prefix) for name in annotations)
    same_videos = len(annotations) == published.n_test_videos and (names_match or paper_features)
    if features.synthetic:
        reason = "the data are synthetic"
    elif not same_videos:
        reason = f"these are not the {published.n_test_videos:,} test videos of {published.dataset}"
    elif features.width != C3D_FEATURE_DIM:
        reason = f"the features have {features.width} dimensions, and the paper's {C3D_FEATURE_DIM}"
    elif paper_features:
        reason = ""
    elif reason := _compare_with_paper_features(run.model_type, features):
        reason += "; if they are the paper's, pass --paper-features yes (PAPER_FEATURES=yes)"
    paths = {"features": run.data.features, "train": run.data.trains[0], "test": run.data.tests[0]}
    return {
        "name": re.sub(r"-[0-9a-f]{6}$", "", run.data.get_label()),
        "description": description or (SYNTHETIC_DESCRIPTION if features.synthetic else ""),
        "synthetic": features.synthetic,
        "width": features.width,
        "test_videos": len(annotations),
        "papers_videos": same_videos and not features.synthetic,
        "stand_in": reason,
        "vouched_for": paper_features,
        "sha256": {role: compute_checksum(path) for role, path in paths.items() if path},
    }


def _compare_with_paper_features(model_type: str, features: Features) -> str:
    """Return why `features` may not be the paper's, or "" if their statistics match."""
    if model_type == "wsdec":
        return "the authors published no sample to compare the features with"
    if features.weights or features.basis:
        return "the features were extracted by this package"
    vectors = np.concatenate(statistics.sample_rows(features))
    mean_squares = (vectors**2).mean(axis=0)
    if not (mean_squares[-50:].mean() / 10 < vectors.var(axis=0)).all():
        return "some dimensions of the features are nearly constant"
    if not NORM_RANGE[0] < (norm := np.sqrt(mean_squares.sum())) < NORM_RANGE[1]:
        return f"the features have a norm of {norm:.3g}, outside {NORM_RANGE[0]} to {NORM_RANGE[1]}"
    if not DECAY_RANGE[0] < mean_squares[:10].mean() / mean_squares[-50:].mean() < DECAY_RANGE[1]:
        return "the features' variance does not decay over the dimensions as the paper's does"
    return ""
