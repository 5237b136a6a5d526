"""The `wsdec eval` and `wsdec compare` commands."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import wsdec_theano as wsdec
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, check_outputs
from lasagne_daps.common.scoring.commands import (
    add_comparison_arguments,
    group_result_files,
    report_comparison,
)


def run_eval(arguments: Arguments) -> None:
    """Score any system's dense captions or localized sentences."""
    from wsdec_theano.scoring.comparison import score_task

    check_outputs([arguments.json], arguments.predictions, *arguments.references)
    [submission], references = _read_inputs(arguments, [arguments.predictions])
    task = arguments.task or "captions"
    scores = score_task(submission, references, task, **_get_scoring_options(arguments))
    cli.report_scores(wsdec.format_table(scores.summary), scores.summary, arguments.json)


def run_compare(arguments: Arguments) -> None:
    """Compare systems' results by a paired bootstrap, and write tables and curves."""
    from wsdec_theano.scoring import compare_systems

    run_outputs = [f"{arguments.task or 'captions'}.json"]
    systems = group_result_files(
        arguments, arguments.predictions, run_outputs, arguments.references
    )
    paths = list(chain(*systems.values()))
    submissions, references = _read_inputs(arguments, paths)
    by_path = dict(zip(paths, submissions, strict=True))
    comparison = compare_systems(
        {name: [by_path[path] for path in files] for name, files in systems.items()},
        references,
        seed=arguments.seed or 0,
        **cli.select_options(arguments, "task", "by"),
        **_get_scoring_options(arguments),
    )
    report_comparison(arguments, wsdec.format_comparison(comparison), comparison)


def _read_inputs(arguments: Arguments, results: Sequence[PathLike]) -> tuple[list, list]:
    """Read the `results` and the references with the same options."""
    from lasagne_daps.common.annotations import read_annotations, reject_unused_options
    from wsdec_theano.submissions import read_submission

    cli.reject_without(arguments, "references", "subset", "point_length")
    reference_options = cli.select_options(arguments, "subset", "point_length")
    options = cli.select_options(arguments, "fps", "unit", "columns")
    references = [
        read_annotations(path, prefer="test", shared=True, **reference_options, **options)
        for path in arguments.references
    ]
    submissions = [read_submission(path, shared=True, **options) for path in results]
    origins = [submission.origin for submission in submissions]
    if not any(origin.frame_rates for origin in origins):
        cli.reject_without(arguments, "references", "fps")
    reject_unused_options(*references, *origins)
    for file in references if arguments.point_length else ():
        if message := file.unused_options.get("--point-length"):
            raise InputError(message)
    return submissions, references


def _get_scoring_options(arguments: Arguments) -> dict[str, Any]:
    options = cli.select_options(arguments, "version", "metrics", "count_missing", "check")
    return {name: value for name, value in options.items() if value is not None}


def add_version_argument(command: Parser) -> None:
    """Add `--version`."""
    description = "the version of densevid_eval to follow: 2018 (the default) or 2019"
    command.add_argument("--version", type=int, help=description)


def add_evaluation_commands(parser: Parser) -> None:
    """Add `eval` and `compare`."""
    evaluate = parser.add_command("eval", run_eval)
    evaluate.add_argument("--predictions", required=True, help="in ActivityNet's submission format")
    compare = parser.add_command("compare", run_compare)
    add_comparison_arguments(compare, ["--predictions"], ["length"])
    cli.add_seed_argument(compare)
    for command in evaluate, compare:
        add = command.add_argument
        add("--references", nargs="+", default=[], help="annotation files")
        add("--task", choices=["captions", "localization"], help="what to score")
        add("--metrics", nargs="+", help="compute only these metrics, such as METEOR")
        add("--point-length", type=float, help="seconds to give each point event of the references")
        add_version_argument(command)
        cli.add_subset_argument(command)
        cli.add_fps_argument(command)
        cli.add_table_arguments(command)
        cli.add_json_argument(command)
        for flag, name, description in (
            ("--drop-missing", "count_missing", "exclude videos without predictions"),
            ("--no-check", "check", "skip the plausibility checks of the times"),
        ):
            add(flag, dest=name, action="store_false", default=None, help=description)
