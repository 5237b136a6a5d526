"""The `wsdec caption` and `wsdec localize` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import wsdec_theano as wsdec
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import check_outputs
from wsdec_theano.recipes import FRAMES_PER_STEP

if TYPE_CHECKING:
    from lasagne_daps.common.runs.commands import InferenceInputs
    from wsdec_theano.submissions import Submission


def run_caption(arguments: Arguments) -> None:
    """Find and caption events, or caption given segments, from features or a video."""
    from wsdec_theano.stages import apply_annotation_names

    cli.reject_without(arguments, "segments", "top")
    segments = arguments.segments and _read_segments(arguments)
    with _open_inputs(arguments) as ((features, videos, annotations), options):
        if arguments.segments and not segments:
            segments = {name: video.seconds() for name, video in videos.items()}
        options |= {"segments": segments, "scheduler": arguments.scheduler}
        captions = wsdec.caption(arguments.model, features, list(videos), **options)
    captions = apply_annotation_names(captions, videos)
    _write_results(arguments, captions, annotations, options["durations"])


def run_localize(arguments: Arguments) -> None:
    """Find the segment that a sentence describes, or those of all sentences in --annotations."""
    from wsdec_theano.stages import apply_annotation_names

    queries = arguments.sentence
    if not (all(map(str.strip, queries)) if queries else arguments.annotations):
        raise InputError("there is nothing to localize; give --sentence, or --annotations")
    with _open_inputs(arguments) as ((features, videos, annotations), options):
        if queries and len(videos) != 1:
            raise InputError(
                f"{features.path}: choose one of its videos, such as --name {next(iter(videos))}"
            )
        sentences = {name: queries or video.sentences for name, video in videos.items()}
        result = wsdec.localize(
            arguments.model, features, sentences, **options, strict=bool(queries)
        )
    result = apply_annotation_names(result, videos)
    _write_results(arguments, result, annotations, options["durations"])
    for name, events in result.videos.items() if queries or not arguments.out else ():
        for event in events:
            sentence = " ".join(event.sentence.split())
            print(f"{name} {event.start:.2f} {event.end:.2f} {event.score:.3f} {sentence}")


def _write_results(
    arguments: Arguments, submission: "Submission", annotations: Any, durations: dict[str, float]
) -> None:
    """Write `--out`. Only a timeline uses the duration, and it shows a single video."""
    options = {"annotations": annotations, "duration": next(iter(durations.values()), None)}
    wsdec.write_results(arguments.out, submission, video=arguments.video, **options)


def _read_segments(arguments: Arguments) -> Any:
    """Read `--segments`.

    A file without scores is an annotation file. It then becomes `--annotations`, so that its
    durations and subsets apply, and the result is None.
    """
    from lasagne_daps.common.annotations.proposals import read_segments

    path = arguments.segments
    check_outputs(arguments.out, path)
    if arguments.annotations and arguments.annotations != path:
        return read_segments(path, top=arguments.top)
    segments = read_segments(path, arguments.unit, columns=arguments.columns, top=arguments.top)
    if segments.has_scores:
        arguments.unit = arguments.columns = None
        return segments
    arguments.annotations = path
    return None


@contextmanager
def _open_inputs(arguments: Arguments) -> Iterator[tuple["InferenceInputs", dict[str, Any]]]:
    """Yield the model's inputs, and the keyword arguments of `caption` and `localize`."""
    from lasagne_daps.common.runs.commands import open_inference_inputs
    from wsdec_theano.inference import results
    from wsdec_theano.stages import get_durations

    cli.reject_without(arguments, "annotations", "unit")
    results.check_outputs(arguments.out, videos=1)
    checkpoint, _ = wsdec.load_model(arguments.model, arguments.recipe, " ".join(arguments.set))
    stride = max(FRAMES_PER_STEP, checkpoint.about["stride"])
    with open_inference_inputs(arguments, checkpoint.about, stride) as inputs:
        results.check_outputs(arguments.out, videos=len(inputs.videos))
        durations = get_durations(inputs.features, inputs.videos)
        yield inputs, {"durations": durations, **cli.get_model_options(arguments)}


def add_prediction_commands(parser: Parser) -> None:
    """Add `caption` and `localize`."""
    caption = parser.add_command("caption", run_caption)
    localize = parser.add_command("localize", run_localize)
    for command in caption, localize:
        cli.add_inference_arguments(command)
        command.add_argument(
            "--out",
            nargs="+",
            default=[],
            required=command is caption,
            help=".json, .csv, .vtt, .srt or .html files",
        )
    cli.add_scheduler_argument(caption)
    caption.add_argument("--segments", help="annotations or proposals whose segments to caption")
    caption.add_argument("--top", type=int, help="caption this many proposals for each video")
    localize.add_argument("--sentence", action="append", help="a sentence to localize")
