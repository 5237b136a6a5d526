"""Measure how often `wsdec search` finds a sentence's own video. docs/search.md has the command."""

from argparse import Namespace

import numpy as np

import wsdec_theano as wsdec
from lasagne_daps.common import cli
from lasagne_daps.common.runs.validation import select_videos
from wsdec_theano.inference.retrieval import search
from wsdec_theano.stages import get_durations

TOP = 10


def measure_retrieval(model: str, arguments: Namespace) -> dict[str, float]:
    """Search the annotated videos for each of their sentences, and return percentages."""
    annotations = wsdec.read_annotations(arguments.annotations)
    with wsdec.open_features(arguments.features, arguments.feature_stride) as all_features:
        features, videos = select_videos(all_features, annotations, None, None)
        pairs = [(name, text) for name, video in videos.items() for text in video.sentences]
        sentences, durations = [text for _, text in pairs], get_durations(features, videos)
        hits = search(model, features, sentences, list(videos), min_score=-1, durations=durations)
    threshold = wsdec.load_model(model)[0].about["min_score"]
    counts = np.zeros(5)
    for name, sentence in pairs:
        ranking = [hit.video for hit in hits[sentence]]
        matches = [hit.video for hit in hits[sentence] if hit.score >= threshold]
        is_match = name in matches
        other_fraction = (len(matches) - is_match) / (len(videos) - 1)
        in_top = name in ranking[:TOP]
        counts += in_top, in_top and is_match, is_match, other_fraction, not matches
    columns = "top 10", "top 10 and a match", "own video matches", "others match", "no match"
    percentages = dict(zip(columns, 100 * counts / len(pairs), strict=True))
    return percentages | {"chance": 100 * min(TOP / len(videos), 1)}


def print_results(arguments: Namespace) -> None:
    """Print each model's percentages, and their mean."""
    rows = {model: measure_retrieval(model, arguments) for model in arguments.models}
    columns = rows[arguments.models[0]]
    rows["mean"] = {key: float(np.mean([row[key] for row in rows.values()])) for key in columns}
    for name, row in rows.items():
        print(name, *(f"{key} {value:.1f}" for key, value in row.items()), sep="; ")
    print(f"top 10: {rows['mean']['top 10'] / rows['mean']['chance']:.2f} times chance")


def main() -> int:
    """Run the script, and return its exit status."""
    parser = cli.Parser(prog="python -m experiments.retrieval", description=__doc__)
    parser.add_argument("--models", nargs="+", required=True, help="one model file for each seed")
    parser.add_argument("--features", required=True, help="the features of the videos")
    cli.add_stride_argument(parser)
    parser.add_argument("--annotations", required=True, help="videos that no model was trained on")
    parser.set_defaults(handler=print_results)
    return parser.run()


if __name__ == "__main__":
    raise SystemExit(main())
