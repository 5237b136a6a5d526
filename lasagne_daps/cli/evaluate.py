"""The `daps eval`, `daps compare` and `daps analyze` commands."""

from typing import Any

import lasagne_daps as daps
from lasagne_daps.common import cli
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import check_outputs
from lasagne_daps.common.scoring.commands import (
    add_comparison_arguments,
    group_result_files,
    report_comparison,
)


def run_eval(arguments: Arguments) -> None:
    """Score any system's proposals by average recall, or its detections by mAP."""
    annotations, options = arguments.annotations, _get_evaluation_options(arguments)
    check_outputs([arguments.json], arguments.proposals, arguments.detections, annotations)
    if arguments.detections is None:
        if arguments.min_score is not None:
            raise InputError("--min-score has no effect on average recall; use --detections")
        seed = arguments.seed or 0
        metrics = daps.evaluate(arguments.proposals, annotations, seed=seed, **options)
    elif arguments.seed is not None:
        raise InputError("--seed has no effect on mAP, which is not bootstrapped; leave it out")
    else:
        options["min_score"] = arguments.min_score
        metrics = daps.evaluate_detections(arguments.detections, annotations, **options)
    cli.report_scores(daps.format_table(metrics), metrics, arguments.json)


def run_compare(arguments: Arguments) -> None:
    """Compare systems' proposals or detections by a paired bootstrap; write tables and curves."""
    from lasagne_daps.evaluation import compare_systems

    task = "proposals" if arguments.proposals else "detections"
    run_outputs = [f"{task}.json"] + ["proposals.csv"] * (task == "proposals")
    annotations, options = arguments.annotations, _get_evaluation_options(arguments)
    systems = group_result_files(arguments, getattr(arguments, task), run_outputs, [annotations])
    comparison = compare_systems(
        systems, annotations, task=task, by=arguments.by, seed=arguments.seed or 0, **options
    )
    report_comparison(arguments, daps.format_comparison(comparison), comparison)


def run_analyze(arguments: Arguments) -> None:
    """Classify a detector's false positives, and count the actions that it misses."""
    from lasagne_daps.evaluation import analyze_detections, format_analysis, write_analysis
    from lasagne_daps.evaluation.analysis_report import require_html

    check_outputs([arguments.json, arguments.out], arguments.detections, arguments.annotations)
    if arguments.out:
        require_html(arguments.out)
    names = "protocol", "fps", "subset", "unit", "columns", "label_map", "point_length", "check"
    options = cli.select_options(arguments, *names)
    analysis = analyze_detections(arguments.detections, arguments.annotations, **options)
    if arguments.out:
        write_analysis(arguments.out, analysis)
    cli.report_scores(format_analysis(analysis), analysis, arguments.json)


def _get_evaluation_options(arguments: Arguments) -> dict[str, Any]:
    from lasagne_daps.evaluation.inputs import EvaluationOptions

    return dict(vars(EvaluationOptions.from_arguments(vars(arguments))))


def add_protocol_argument(command: Parser) -> None:
    """Add `--protocol`."""
    command.add_argument(
        "--protocol",
        help="thumos or activitynet (default: thumos, except for ActivityNet's videos)",
    )


def add_evaluation_commands(parser: Parser) -> None:
    """Add `eval`, `compare` and `analyze`."""
    evaluate = parser.add_command("eval", run_eval)
    results = evaluate.add_mutually_exclusive_group(required=True)
    results.add_argument("--proposals", help="a table, or ActivityNet's JSON")
    results.add_argument("--detections", help="labeled proposals, to score by mAP")
    evaluate.add_argument(
        "--min-score", type=float, help="add precision, recall and F1 at this score threshold"
    )
    compare = parser.add_command("compare", run_compare)
    add_comparison_arguments(compare, ["--proposals", "--detections"], ["class", "length"])
    analyze = parser.add_command("analyze", run_analyze)
    analyze.add_argument("--detections", required=True, help="a table, or ActivityNet's JSON")
    analyze.add_argument("--out", help="also write the report as an .html page")
    for command in evaluate, compare, analyze:
        cli.add_annotation_arguments(command, required=True)
        cli.add_fps_argument(command)
        cli.add_table_arguments(command)
        cli.add_label_arguments(command)
        cli.add_json_argument(command)
        add_protocol_argument(command)
        description = "skip the plausibility checks of times and labels"
        command.add_argument("--no-check", dest="check", action="store_false", help=description)
    for command in evaluate, compare:
        cli.add_seed_argument(command)
        command.add_argument(
            "--max-proposals", type=int, help="ActivityNet's mean budget per video (default: 100)"
        )
        for flag, name, description in (
            ("--no-ambiguous", "ambiguous", "exclude annotations labeled Ambiguous"),
            ("--drop-missing", "count_missing", "exclude videos without proposals"),
        ):
            command.add_argument(flag, dest=name, action="store_false", help=description)
