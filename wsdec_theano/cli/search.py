"""The `wsdec search` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wsdec_theano as wsdec
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import check_outputs, write_json
from wsdec_theano.recipes import FRAMES_PER_STEP

if TYPE_CHECKING:
    from lasagne_daps.common.runs.commands import InferenceInputs
    from wsdec_theano.inference.retrieval import Hit

MAX_PRINTED_HITS = 10


def run_search(arguments: Arguments) -> None:
    """Rank the segments of many videos that match a sentence."""
    from lasagne_daps.common.video.extraction import report_failed_videos
    from wsdec_theano.inference.retrieval import search, validate_search_options
    from wsdec_theano.stages import get_durations

    _validate_arguments(arguments)
    validate_search_options(arguments.sentence, arguments.top, arguments.min_score)
    metadata = wsdec.load_model(arguments.model, arguments.recipe, " ".join(arguments.set))[0].about
    failed: dict[str, str] = {}
    with _open_inputs(arguments, metadata, failed) as (features, videos, _):
        if features.synthetic or metadata["synthetic"]:
            logger.warning("The model or the features are synthetic")
        hits = search(
            arguments.model,
            features,
            arguments.sentence,
            list(videos),
            durations=get_durations(features, videos),
            **cli.select_options(arguments, "top", "min_score"),
            **cli.get_model_options(arguments),
        )
    for ranking in hits.values():
        ranking[:] = [hit._replace(video=videos[hit.video].name) for hit in ranking]
    for path in arguments.out:
        records = [
            hit._asdict() | ({"sentence": sentence} if len(hits) > 1 else {})
            for sentence, ranking in hits.items()
            for hit in ranking
        ]
        write_json(path, records)
    for sentence, ranking in hits.items():
        _print_ranking(sentence, ranking, len(videos), arguments.top)
    report_failed_videos(failed, arguments.out[0] if arguments.out else "the search")


def _validate_arguments(arguments: Arguments) -> None:
    if bool(arguments.features) == bool(arguments.videos):
        raise InputError("give one of --features and --videos")
    cli.reject_without(arguments, "videos", "weights", "mean", "scheduler")
    cli.reject_without(arguments, "features", "feature_stride", "fps", "annotations")
    cli.reject_without(arguments, "annotations", "subset", "unit", "columns", "time_axis")
    for path in arguments.out:
        if Path(path).suffix.lower() not in ("", ".json"):
            raise InputError(f"{path}: hits are written only as JSON; give a .json file")
    inputs = cli.select_options(arguments, "videos", "model", "weights", "mean", "pca")
    check_outputs(arguments.out, *inputs.values())


@contextmanager
def _open_inputs(
    arguments: Arguments, metadata: dict[str, Any], failed: dict[str, str]
) -> Iterator["InferenceInputs"]:
    """Open `--features`, or encode `--videos` and add each damaged one's error to `failed`."""
    from lasagne_daps.common.features.time_base import get_extraction_stride
    from lasagne_daps.common.runs.commands import InferenceInputs, open_inference_inputs
    from lasagne_daps.common.runs.timing import TimeOptions
    from lasagne_daps.common.runs.validation import select_videos

    stride = max(FRAMES_PER_STEP, metadata["stride"])
    if arguments.features:
        with open_inference_inputs(arguments, metadata, stride) as inputs:
            yield inputs
        return
    from lasagne_daps.common.encoders import open_model_features

    frames = get_extraction_stride(metadata, stride)
    options = cli.select_options(arguments, "weights", "mean", "pca", "device", "scheduler")
    with open_model_features(
        arguments.videos, arguments.model, metadata, stride=frames, failed=failed, **options
    ) as features:
        time_options = TimeOptions(None, None, metadata, stride)
        yield InferenceInputs(*select_videos(features, None, None, time_options), None)


def _print_ranking(sentence: str, ranking: list["Hit"], video_count: int, top: int | None) -> None:
    prefix = "the best " if top else ""
    summary = f"{prefix}{len(ranking)} of" if ranking else "no match in"
    print(f"{' '.join(sentence.split())}: {summary} {video_count} videos")
    for video, (start, end), score in ranking[: top or MAX_PRINTED_HITS]:
        print(f"  {video} {start:.2f} {end:.2f} {score:.3f}")


def add_search_command(parser: Parser) -> None:
    """Add `search`."""
    search = parser.add_command("search", run_search)
    add = search.add_argument
    cli.add_model_argument(search)
    add("--sentence", action="append", required=True, help="a query; repeat it for several")
    add("--videos", action=cli.StoreOnce, help="a directory of videos, instead of --features")
    cli.add_feature_arguments(search)
    add("--out", nargs="+", default=[], help="a .json file for the hits")
    add("--top", type=int, help="keep this many hits for each sentence")
    add("--min-score", type=float, help="the lowest score of a hit (default: the model's)")
    cli.add_encoder_arguments(search)
    cli.add_pca_argument(search)
    cli.add_annotation_arguments(search)
    cli.add_table_arguments(search)
    cli.add_fps_argument(search)
    cli.add_settings_arguments(search)
    cli.add_device_argument(search)
    cli.add_scheduler_argument(search)
    search.set_defaults(video=None, name=None)  # `open_inference_inputs` reads them.
