"""The handler that `daps train`, `daps test` and `daps detector` share."""

import lasagne_daps as daps
from lasagne_daps.common.cli import Arguments


def run_training(arguments: Arguments, *, evaluate: bool = False) -> None:
    """Train the run or the sweep of `arguments` and, if `evaluate`, print its scores."""
    from lasagne_daps.common.runs.training_commands import run_training_command
    from lasagne_daps.sweeps import PIPELINE

    run_training_command(arguments, PIPELINE, daps.format_table, evaluate=evaluate)
