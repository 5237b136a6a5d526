"""The `daps` command. Handlers import what they need, so that `--help` starts quickly."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import lasagne_daps as daps
from lasagne_daps.cli.audit import add_audit_arguments, run_audit
from lasagne_daps.cli.evaluate import add_evaluation_commands, add_protocol_argument
from lasagne_daps.cli.predict import add_prediction_commands
from lasagne_daps.cli.training import run_training
from lasagne_daps.cli.video import add_video_commands
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser, get_run_options
from lasagne_daps.common.runs.settings import format_settings_table

if TYPE_CHECKING:
    from lasagne_daps.common.annotations import Annotations
    from lasagne_daps.common.runs.run import Run

MIN_TRAINING_ACTIONS = 4


def _open_run(arguments: Arguments) -> "Run":
    from lasagne_daps.stages.training import FAMILY

    return FAMILY.resolve_run(FAMILY.read_options(get_run_options(arguments)))


def run_features(arguments: Arguments) -> None:
    """Resample the training features to the model's time step."""
    print(daps.prepare_features(_open_run(arguments)).features.path)


def run_anchors(arguments: Arguments) -> None:
    """Cluster the anchor segments, and plot them."""
    run = _open_run(arguments)
    daps.find_anchors(run)
    print(run.directory / "anchors.json")


def run_train(arguments: Arguments) -> None:
    """Train a model, or resume training."""
    run_training(arguments)


def run_proposals(arguments: Arguments) -> None:
    """Write proposals for a run's test videos. Trains first if the run has no model."""
    run = _open_run(arguments)
    print(daps.propose_run(run, scheduler=arguments.scheduler))


def run_test(arguments: Arguments) -> None:
    """Score a run on its test videos. Trains first if the run has no model."""
    run_training(arguments, evaluate=True)


def run_info(arguments: Arguments) -> None:
    """Describe a model file."""
    from lasagne_daps.inference.model_summary import describe_model

    print(describe_model(arguments.model, " ".join(arguments.set)))


def run_check(arguments: Arguments) -> None:
    """Validate a run's data and settings, without training."""
    from lasagne_daps.common.runs.commands import check_run_inputs
    from lasagne_daps.evaluation import validate_test_annotations
    from lasagne_daps.stages.training import FAMILY

    def is_trainable(annotations: "Annotations") -> bool:
        action_count = sum(len(video.ambiguous) for video in annotations.values() if video.timed)
        return action_count >= MIN_TRAINING_ACTIONS

    def validate_test(annotations: "Annotations", fps: float | None) -> None:
        validate_test_annotations(annotations, None, fps)

    check_run_inputs(arguments, FAMILY, is_trainable, validate_test)


def run_export(arguments: Arguments) -> None:
    """Write a model's proposal network in the authors' .npz layout, or as .onnx."""
    settings = daps.export_model(arguments.model, arguments.out)
    is_authors_layout = arguments.out.lower().endswith(".npz")
    if is_authors_layout and (settings.step_input, settings.location_head) != ("pooled", "relu"):
        note = "the authors' program pools features and ends in a ReLU, which this model does not"
        print(f"Note: {note}", file=sys.stderr)


def run_settings(arguments: Arguments) -> None:
    """List every setting, with its value in each recipe."""
    print(format_settings_table(daps.RECIPES))


def build_parser() -> Parser:
    """Return the parser of all `daps` commands."""
    parser = Parser(prog="daps", description="DAPs: temporal action proposals.")
    cli.add_run_arguments(parser.add_command("features", run_features))
    cli.add_run_arguments(parser.add_command("anchors", run_anchors))
    train = parser.add_command("train", run_train, trains=True)
    proposals = parser.add_command("proposals", run_proposals, trains=True)
    test = parser.add_command("test", run_test, trains=True)
    for command in train, proposals, test:
        cli.add_run_arguments(command)
        cli.add_scheduler_argument(command)
    add_protocol_argument(test)

    add_prediction_commands(parser)
    info = parser.add_command("info", run_info)
    cli.add_model_argument(info)
    cli.add_set_argument(info)

    add_evaluation_commands(parser)
    check = parser.add_command("check", run_check)
    cli.add_run_arguments(check)
    cli.add_annotation_arguments(check)

    add_video_commands(parser)
    export = parser.add_command("export", run_export)
    cli.add_model_argument(export)
    export.add_argument("--out", required=True, help="the .npz or .onnx file to write")
    add_audit_arguments(parser.add_command("audit", run_audit, trains=True))
    parser.add_command("settings", run_settings)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run `daps`, and return its exit status."""
    return build_parser().run(argv)
