"""Measure how much WS-DEC's METEOR labels and its localizer know about the true segments.

docs/wsdec.md has the command.
"""

from argparse import Namespace

import numpy as np
from tabulate import tabulate

import wsdec_theano as wsdec
from lasagne_daps.audit.wsdec.controls import find_best_constant_segment
from lasagne_daps.common import cli
from lasagne_daps.common.runs.validation import select_videos
from lasagne_daps.common.segments import compute_tiou, to_bounds
from wsdec_theano.model.localizer import make_anchors
from wsdec_theano.model.vocabulary import Vocabulary
from wsdec_theano.scoring import Meteor
from wsdec_theano.stages import get_relative_segments
from wsdec_theano.training.trainer import Trainer

BATCH_SIZE = 32


def compare_with_prior(
    segments: np.ndarray, weights: np.ndarray, ground_truth: np.ndarray
) -> tuple[float, float]:
    """Return the mean IoU of each sentence's choice, and that of a random sentence's choice.

    `weights` is (sentences, segments). A row sums to 1, or to 0 if that sentence has no choice.
    """
    has_choice = weights.any(axis=1)
    ious, weights = compute_tiou(ground_truth[has_choice, None], segments), weights[has_choice]
    return (ious * weights).sum(axis=1).mean(), (ious @ weights.mean(axis=0)).mean()


def measure_model(path: str, arguments: Namespace, meteor: Meteor) -> list[list]:
    """Return a row of mean IoUs in percent for the training and for the test annotations."""
    checkpoint, settings = wsdec.load_model(path)
    settings, vocabulary = settings.override("sentences=all"), Vocabulary(checkpoint.about["words"])
    constant = find_best_constant_segment(wsdec.read_annotations(arguments.train).values())
    rows, rng = [], np.random.default_rng(0)
    for file in arguments.train, arguments.test:
        with wsdec.open_features(arguments.features, arguments.feature_stride) as all_features:
            features, videos = select_videos(all_features, wsdec.read_annotations(file), None, None)
            sentences = {name: video.sentences for name, video in videos.items()}
            segments = get_relative_segments(features, videos, file)
            trainer = Trainer(features, sentences, settings, meteor, segments, path, vocabulary)
            batches = []
            for V, C, targets in trainer.iterate_batches(list(videos), BATCH_SIZE, rng, file):
                label, _ = trainer.algorithm.compute_anchor_labels(V, C, targets, rng)
                tokens = np.split(C.steps, np.cumsum(C.lengths)[:-1])
                S = trainer.algorithm.compiled.bind_videos(V).localize(targets.video_index, tokens)
                batches.append((label, to_bounds(S), to_bounds(np.asarray(targets.segments))))
        labels, localized, ground_truth = map(np.concatenate, zip(*batches, strict=True))
        ious = (
            *compare_with_prior(to_bounds(make_anchors(settings)), labels, ground_truth),
            *compare_with_prior(localized, np.eye(len(localized)), ground_truth),
            compute_tiou(constant, ground_truth).mean(),
        )
        rows.append([path, file, *(100 * iou for iou in ious)])
    return rows


def print_results(arguments: Namespace) -> None:
    """Print the rows of all models."""
    with Meteor() as meteor:
        rows = [row for path in arguments.models for row in measure_model(path, arguments, meteor)]
    headers = "Model", "Videos", "Labels", "Shuffled", "Localizer", "Shuffled", "Constant"
    print(tabulate(rows, headers, floatfmt=".1f"))


def main() -> int:
    """Run the script, and return its exit status."""
    parser = cli.Parser(prog="python -m experiments.anchor_labels", description=__doc__)
    parser.add_argument("--models", nargs="+", required=True, help="models of the `paper` recipe")
    parser.add_argument("--features", required=True, help="the features of the videos")
    cli.add_stride_argument(parser)
    parser.add_argument("--train", required=True, help="the models' training annotations")
    parser.add_argument("--test", required=True, help="videos that no model was trained on")
    parser.set_defaults(handler=print_results)
    return parser.run()


if __name__ == "__main__":
    raise SystemExit(main())
