"""The commands of both programs that train: `train`, `test`, `detector` and `captioner`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from lasagne_daps.common.cli import Arguments, get_run_options
from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.runs.sweep import Pipeline, SweepResult
from lasagne_daps.common.scoring.reports import format_text_report


def run_training_command(
    arguments: Arguments,
    pipeline: Pipeline,
    format_table: Callable[[dict[str, Any]], str],
    *,
    evaluate: bool = False,
    check_scorer: Callable[[], object] = lambda: None,
) -> None:
    """Train the run or the sweep of `arguments` and, if `evaluate`, print its scores.

    A command with `--videos` evaluates if it has a test file. `check_scorer` raises if scoring
    would fail, before any work.
    """
    options, scheduler = (
        pipeline.family.read_options(get_run_options(arguments)),
        arguments.scheduler,
    )
    if from_videos := "videos" in arguments:
        pipeline.video_family.require_videos(options)
        evaluate = bool(options.data.tests)
    else:
        pipeline.family.reject_videos(options)
    if evaluate:
        check_scorer()
    if options.sweep:
        _report_sweep(pipeline.execute_sweep(options, evaluate, scheduler), evaluate)
        return
    if scheduler and not (evaluate or from_videos):
        logger.info("Note: one run trains on this machine; only a sweep's runs go to --scheduler")
    with (
        pipeline.video_family.open_run(options, scheduler)
        if from_videos
        else nullcontext(pipeline.family.resolve_run(options))
    ) as run:
        if from_videos or not evaluate:
            pipeline.train(run)
        if evaluate:
            metrics = pipeline.evaluate_run(run, scheduler=scheduler)
            print(format_table(metrics), run.format_footer(metrics["run"]), sep="\n")
        if from_videos or not evaluate:
            print(run.model)


def _report_sweep(result: SweepResult, evaluate: bool) -> None:
    for comparison in result.comparisons.values():
        print(format_text_report(comparison), end="\n\n")
    if result.comparisons:
        print(f"The tables are in {result.directory}")
    for label, runs in () if evaluate else result.runs.items():
        if label not in result.errors:
            print(*(run.model for run in runs), sep="\n")
    if result.errors:
        raise InputError(
            f"{len(result.errors)} of the sweep's {len(result.runs)} combinations failed as shown "
            f"above, and are left out: {'; '.join(result.errors)}"
        )
