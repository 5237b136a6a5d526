"""The `daps extract` and `daps detector` commands, which read a directory of videos."""

import lasagne_daps as daps
from lasagne_daps.cli.training import run_training
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser, select_options


def run_extract(arguments: Arguments) -> None:
    """Extract features from a directory of videos."""
    from lasagne_daps.common.video.extraction import report_failed_videos

    read_options = ("subset", "unit", "columns")
    cli.reject_without(arguments, "fit_on", *read_options)
    options = select_options(
        arguments, "encoder", "weights", "mean", "stride", "pca", "width", "device", "scheduler"
    )
    if arguments.fit_on:
        options["fit_on"] = daps.read_annotations(
            arguments.fit_on, prefer="train", **select_options(arguments, *read_options)
        )
    result = daps.extract_features(arguments.videos, arguments.out, **options)
    print(arguments.out, *filter(None, [result.pca]), sep="\n")
    report_failed_videos(result.failed, arguments.out)


def run_detector(arguments: Arguments) -> None:
    """Train a detector on a directory of videos, or resume. With --test, also score it."""
    run_training(arguments)


def add_video_commands(parser: Parser) -> None:
    """Add `extract` and `detector`."""
    extract = parser.add_command("extract", run_extract)
    extract.add_argument("--videos", required=True, help="a directory of videos, or one video")
    cli.add_encoder_arguments(extract)
    cli.add_scheduler_argument(extract)
    add = extract.add_argument
    add("--out", required=True, help="the feature file to write")
    add("--encoder", help="DINOv2 (the default without --weights), DINOv2-154 or C3D")
    add("--stride", type=int, default=16, help="frames between feature vectors (default: 16)")
    add("--fit-on", help="fit a PCA on the videos of these training annotations")
    add("--width", type=int, help="the number of PCA components (default: 500)")
    cli.add_pca_argument(extract)
    cli.add_subset_argument(extract)
    cli.add_table_arguments(extract)
    cli.add_device_argument(extract)

    cli.add_video_run_arguments(parser.add_command("detector", run_detector, trains=True))
