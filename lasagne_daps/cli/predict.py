"""The `daps propose` and `daps detect` commands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lasagne_daps as daps
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser, StoreOnce, select_options
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import check_outputs

if TYPE_CHECKING:
    from lasagne_daps.common.runs.commands import InferenceInputs
    from lasagne_daps.predictor import Model

# The options that describe one video, features or annotations.
_UNUSED_WITH_DIRECTORY = (
    *("features", "video", "name", "feature_stride", "fps"),
    *("annotations", "subset", "columns"),
)


@dataclass(frozen=True)
class _Outputs:
    """The paths of `--out`: confident `events`, all `results`, and `views` of single videos."""

    events: list[str]
    results: list[str]
    views: list[str]


def run_propose(arguments: Arguments) -> None:
    """Propose action segments, from features or a video."""
    _run_model(arguments, labeled=False)


def run_detect(arguments: Arguments) -> None:
    """Detect labeled actions, from features, a video or a directory of videos."""
    _run_model(arguments, labeled=True)


def _run_model(arguments: Arguments, labeled: bool) -> None:
    from lasagne_daps.common.video.extraction import report_failed_videos
    from lasagne_daps.events.writing import expand_video_placeholder
    from lasagne_daps.inference.results import validate_output_options
    from lasagne_daps.stages import apply_annotation_names

    outputs, files = _group_outputs(arguments), _find_video_files(arguments)
    selection = select_options(arguments, "top", "min_score")
    # An output table is in frames or seconds, so any other --unit describes the annotations.
    is_output_unit = arguments.unit in ("frames", "seconds") or not arguments.annotations
    unit = arguments.unit if is_output_unit else None
    options: dict[str, Any] = {"unit": unit, **selection}
    validate_output_options(outputs.results, n_videos=1, seconds_known=True, **options)
    _validate_outputs(arguments, outputs, files)
    model = daps.load(arguments.model, **cli.get_model_options(arguments))
    confident = model.detector.score_threshold if labeled else None
    predict = model.detect_videos if labeled else model.propose_videos
    failed: dict[str, str] = {}
    with _open_inputs(arguments, model, failed) as (features, videos, annotations):
        has_fps = all(video.fps for video in videos.values())
        validate_output_options(
            outputs.results, n_videos=len(videos), seconds_known=has_fps, **options
        )
        if not has_fps and (in_seconds := outputs.events + outputs.views):
            raise InputError(
                f"{in_seconds[0]}: is in seconds, but the frame rate is unknown; give --fps"
            )
        predictions = predict(features, list(videos), arguments.scheduler)
    predictions = apply_annotation_names(predictions, videos)
    files = {video.name: files[key] for key, video in videos.items() if files}

    options = {"video": files, "confident": confident, "annotations": annotations, **selection}
    duration = next(iter(videos.values())).duration if len(videos) == 1 else None
    daps.write_results(outputs.results, predictions, unit=unit, duration=duration, **options)
    for pattern in outputs.views:
        for name, path in expand_video_placeholder(pattern, predictions.videos).items():
            one_video = replace(predictions, videos={name: predictions.videos[name]})
            daps.write_results([path], one_video, **options)
    if outputs.events or arguments.clips:
        daps.write_events(
            outputs.events,
            predictions,
            videos=files,
            clips=arguments.clips,
            confident=confident,
            labels=model.about.get("labels") or (),
            **selection,
        )
    report_failed_videos(failed, arguments.out[0])


def _group_outputs(arguments: Arguments) -> _Outputs:
    from lasagne_daps.common.viewing.outputs import VIEW_SUFFIXES, get_suffix
    from lasagne_daps.events.writing import EVENT_SUFFIXES, VIDEO_PLACEHOLDER, get_event_suffix
    from lasagne_daps.inference.results import TABLE_SUFFIXES

    outputs = _Outputs([], [], [])
    supported = dict.fromkeys([*TABLE_SUFFIXES, ".json", *VIEW_SUFFIXES, *EVENT_SUFFIXES])
    for path in arguments.out:
        if get_suffix(path) not in ("", *supported):
            raise InputError(
                f"{path}: {get_suffix(path)} is not a supported output format; "
                f"use one of {', '.join(supported)}"
            )
        # With --features or --video, a .csv file is the authors' table of all results.
        suffix = get_event_suffix(path)
        if suffix and (suffix != ".csv" or arguments.videos):
            outputs.events.append(path)
        elif (arguments.videos or VIDEO_PLACEHOLDER in path) and get_suffix(path) in VIEW_SUFFIXES:
            outputs.views.append(path)
        else:
            outputs.results.append(path)
    return outputs


def _find_video_files(arguments: Arguments) -> dict[str, Path]:
    from lasagne_daps.common.video.listing import find_videos

    if arguments.video and Path(arguments.video).is_dir():
        raise InputError(f"{arguments.video}: is a directory; use `daps detect --videos`")
    if not arguments.videos:
        return {Path(arguments.video).stem: Path(arguments.video)} if arguments.video else {}
    for name in _UNUSED_WITH_DIRECTORY:
        if getattr(arguments, name) is not None:
            raise InputError(
                f"--{name.replace('_', '-')} has no effect with --videos; leave it out"
            )
    return find_videos(arguments.videos)


def _validate_outputs(arguments: Arguments, outputs: _Outputs, files: Mapping[str, Path]) -> None:
    from lasagne_daps.events.writing import (
        VIDEO_PLACEHOLDER,
        expand_video_placeholder,
        validate_event_outputs,
    )

    inputs = select_options(arguments, "model", "weights", "mean", "pca", "annotations")
    check_outputs(arguments.out, *inputs.values())
    validate_event_outputs(outputs.events, files, arguments.clips)
    for pattern in outputs.views:
        check_outputs(expand_video_placeholder(pattern, files).values())
    if patterns := [path for path in outputs.results if VIDEO_PLACEHOLDER in path]:
        raise InputError(
            f"{patterns[0]}: holds all the videos; remove {VIDEO_PLACEHOLDER} from the path"
        )
    directory = arguments.videos and Path(arguments.videos).resolve()
    if directory and arguments.clips and Path(arguments.clips).resolve().is_relative_to(directory):
        raise InputError(
            f"{arguments.clips}: is inside {arguments.videos}, so the next run would take the "
            "clips for videos; choose another --clips"
        )


@contextmanager
def _open_inputs(
    arguments: Arguments, model: "Model", failed: dict[str, str]
) -> Iterator["InferenceInputs"]:
    """Open or compute the features, and add the message of each damaged video to `failed`."""
    from lasagne_daps.common.runs.commands import InferenceInputs, open_inference_inputs
    from lasagne_daps.common.runs.validation import select_videos

    stride = model.settings.spacing
    if not arguments.videos:
        with open_inference_inputs(arguments, model.about, stride) as inputs:
            yield inputs
        return
    from lasagne_daps.common.encoders import open_model_features

    options = select_options(arguments, "weights", "mean", "pca", "device", "scheduler")
    with open_model_features(
        arguments.videos, arguments.model, model.about, stride=stride, failed=failed, **options
    ) as features:
        yield InferenceInputs(*select_videos(features, None, None, None), None)


def add_prediction_commands(parser: Parser) -> None:
    """Add `propose` and `detect`."""
    propose = parser.add_command("propose", run_propose)
    detect = parser.add_command("detect", run_detect)
    for command in propose, detect:
        cli.add_inference_arguments(command)
        cli.add_scheduler_argument(command)
        command.add_argument(
            "--out",
            required=True,
            nargs="+",
            help="all results as .csv or .txt (in frames, or in --unit) or .json; confident events "
            "as .xlsx, .eaf, .labelstudio.json, .vtt or .srt; a timeline as .html",
        )
        command.add_argument("--top", type=int, help="keep this many segments for each video")
        command.add_argument(
            "--min-score",
            type=float,
            help="keep segments with at least this score (confident events default to the model's "
            "threshold)",
        )
    propose.set_defaults(videos=None, clips=None)
    detect.add_argument(
        "--videos",
        action=StoreOnce,
        help="a directory of videos; a .csv file is then a comma-separated table of the confident "
        "events, and {video} in an output path stands for each video's name",
    )
    detect.add_argument("--clips", help="also cut each confident event to a file in this directory")
