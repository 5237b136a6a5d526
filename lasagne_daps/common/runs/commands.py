"""Input handling shared by both programs' `check` and inference commands."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lasagne_daps.common.annotations import Annotations, Video, read_annotations
from lasagne_daps.common.cli import Arguments, get_run_options, reject_without, select_options
from lasagne_daps.common.errors import InputError, require_positive
from lasagne_daps.common.features import Features, open_features
from lasagne_daps.common.features.time_base import TimeBase, get_extraction_stride
from lasagne_daps.common.files import check_outputs
from lasagne_daps.common.runs.resolution import ModelFamily
from lasagne_daps.common.runs.sweep_grid import list_grid_points
from lasagne_daps.common.runs.timing import TimeOptions, format_time_axis
from lasagne_daps.common.runs.validation import (
    DatasetMismatchError,
    require_annotated,
    resolve_inputs,
    select_videos,
)


class InferenceInputs(NamedTuple):
    """The inputs of a model. `videos` is as in `AlignedAnnotations`."""

    features: Features
    videos: dict[str, Video]
    annotations: Annotations | None


def check_run_inputs(
    arguments: Arguments,
    family: ModelFamily,
    is_trainable: Callable[[Annotations], bool],
    validate_test: Callable[[Annotations, float | None], object],
) -> None:
    """Validate a run's inputs as training would, and print the reports.

    `--annotations` names the training file, or the test file with `--model` or if it fails
    `is_trainable`. `validate_test` raises for a test file that cannot be scored at a frame rate.
    """
    reject_without(arguments, "annotations", "subset")
    path = arguments.annotations
    if path and arguments.train:
        raise InputError("--annotations and --train both name the training file; give one")
    if path and arguments.model:
        if arguments.test:
            raise InputError("with --model, --annotations and --test both name the test file")
        arguments.test, arguments.test_subset = [path], arguments.test_subset or arguments.subset
    else:
        arguments.train = arguments.train or path
        arguments.train_subset = arguments.train_subset or arguments.subset
    points = list_grid_points(family.read_options(get_run_options(arguments)))
    run, *others = (family.resolve_run(options) for _, options in points)
    data = run.data
    try:
        has_run_options = arguments.set or arguments.recipe or arguments.test or arguments.config
        if path and not (has_run_options or is_trainable(data.read_train())):
            print(f"Note: {path} cannot be trained on, so it is checked as a test set")
            data = replace(data, train=None, test=path, test_subset=arguments.train_subset)
        if data.train or run.external_model or not data.tests:
            inputs = run.validate_inputs(run, bool(run.external_model))
        else:
            options = TimeOptions(data.fps, data.time_axis)
            inputs = resolve_inputs(data.open_features(), *data.read_splits(train=False), options)
    except DatasetMismatchError as error:
        print(error.report)
        raise
    inputs.features.close()
    for other in others if data.train else ():
        other.validate_inputs(other, bool(other.external_model)).features.close()
    for test in inputs.tests if run.data.tests else ():
        validate_test(test.annotations, data.fps)
    print(format_time_axis(inputs.interpretation["time_axis"]), *inputs.reports, sep="\n")


@contextmanager
def open_inference_inputs(
    arguments: Arguments, metadata: Mapping[str, Any], stride: int
) -> Iterator[InferenceInputs]:
    """Open `--features`, or encode `--video` at `stride`, for the model with this `metadata`."""
    if bool(arguments.features) == bool(arguments.video):
        raise InputError("give one of --features and --video")
    reject_without(arguments, "video", "weights", "mean")
    reject_without(arguments, "features", "feature_stride", "fps", "name", "same_encoder")
    reject_without(arguments, "annotations", "subset", "columns", "time_axis")
    require_positive("--fps", arguments.fps)
    input_paths = select_options(
        arguments, "features", "video", "model", "weights", "mean", "pca", "annotations"
    )
    check_outputs(arguments.out, *input_paths.values())
    annotations = _read_annotations(arguments) if arguments.annotations else None
    with ExitStack() as stack:
        features = stack.enter_context(_open_input_features(arguments, metadata, stride))
        name = features.names[0] if arguments.video else arguments.name
        options = TimeOptions(arguments.fps, arguments.time_axis, metadata, stride)
        features, videos = select_videos(features, annotations, name, options)
        yield InferenceInputs(stack.enter_context(features), videos, annotations)


def _read_annotations(arguments: Arguments) -> Annotations:
    options = select_options(arguments, "subset", "fps", "unit", "columns")
    annotations = read_annotations(arguments.annotations, prefer="test", shared=True, **options)
    for option, message in annotations.unused_options.items():
        if option != "--unit":  # --unit may describe the output instead.
            raise InputError(message)
    if not arguments.video:
        return annotations
    from lasagne_daps.common.encoders import convert_to_seconds

    require_annotated(annotations, Path(arguments.video).stem)
    # The video may be resampled to the model's frame rate, which changes its frame indices.
    return convert_to_seconds(annotations, arguments.video)


def _open_input_features(arguments: Arguments, metadata: Mapping[str, Any], stride: int) -> Any:
    if arguments.features:
        # WS-DEC assumes the stride of its training features, if the user gives none.
        trained_stride = metadata.get("stride") and TimeBase.from_metadata(metadata).source_stride
        features = open_features(
            arguments.features,
            arguments.feature_stride,
            trained_stride,
            bool(arguments.same_encoder),
        )
        if not arguments.pca:
            return features
        from lasagne_daps.common.video.pca import project_features

        return project_features(features, arguments.pca, n_components=metadata["width"])
    from lasagne_daps.common.encoders import open_model_features
    from lasagne_daps.common.video.decoding import read_fps

    needs_fps = TimeBase.from_metadata(metadata).fps and Path(arguments.video).is_file()
    stride = get_extraction_stride(
        metadata, stride, read_fps(arguments.video) if needs_fps else None
    )
    options = select_options(arguments, "weights", "mean", "pca", "device")
    return open_model_features(arguments.video, arguments.model, metadata, stride=stride, **options)
