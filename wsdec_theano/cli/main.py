"""The `wsdec` command. Handlers import what they need, so that `--help` starts quickly."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import wsdec_theano as wsdec
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.runs.settings import format_settings_table
from wsdec_theano.cli.evaluate import add_evaluation_commands, add_version_argument
from wsdec_theano.cli.predict import add_prediction_commands
from wsdec_theano.cli.search import add_search_command

if TYPE_CHECKING:
    from lasagne_daps.common.annotations import Annotations


def _run_training(arguments: Arguments, *, evaluate: bool = False) -> None:
    from lasagne_daps.common.runs.training_commands import run_training_command
    from wsdec_theano.scoring import require_java
    from wsdec_theano.sweeps import PIPELINE

    run_training_command(
        arguments, PIPELINE, wsdec.format_table, evaluate=evaluate, check_scorer=require_java
    )


def run_train(arguments: Arguments) -> None:
    """Train a model, or resume training."""
    _run_training(arguments)


def run_test(arguments: Arguments) -> None:
    """Score a run's captions and localizations. Trains first if the run has no model."""
    _run_training(arguments, evaluate=True)


def run_captioner(arguments: Arguments) -> None:
    """Train a model on a directory of videos, or resume. With --test, also score it."""
    _run_training(arguments)


def run_check(arguments: Arguments) -> None:
    """Validate a run's data and settings, without training."""
    from lasagne_daps.common.runs.commands import check_run_inputs
    from wsdec_theano.scoring import require_scorable
    from wsdec_theano.stages import FAMILY

    def is_trainable(annotations: "Annotations") -> bool:
        return any(video.sentences for video in annotations.values())

    check_run_inputs(arguments, FAMILY, is_trainable, lambda test, _: require_scorable(test))


def run_info(arguments: Arguments) -> None:
    """Describe a model file."""
    from wsdec_theano.inference.model_summary import describe_model

    print(describe_model(arguments.model))


def run_settings(arguments: Arguments) -> None:
    """List every setting, with its value in each recipe."""
    print(format_settings_table(wsdec.RECIPES))


def build_parser() -> Parser:
    """Return the parser of all `wsdec` commands."""
    parser = Parser(prog="wsdec", description="WS-DEC: dense captions, learned without timestamps.")
    train = parser.add_command("train", run_train, trains=True)
    test = parser.add_command("test", run_test, trains=True)
    for command in train, test:
        cli.add_run_arguments(command)
        cli.add_scheduler_argument(command)
    add_version_argument(test)

    cli.add_video_run_arguments(parser.add_command("captioner", run_captioner, trains=True))
    add_prediction_commands(parser)
    add_search_command(parser)
    add_evaluation_commands(parser)
    check = parser.add_command("check", run_check)
    cli.add_run_arguments(check)
    cli.add_annotation_arguments(check)
    cli.add_model_argument(parser.add_command("info", run_info))
    parser.add_command("settings", run_settings)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run `wsdec`, and return its exit status."""
    return build_parser().run(argv)
