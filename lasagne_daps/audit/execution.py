"""Training and measuring trials, with one job per trained model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lasagne_daps.audit.budget import TrainingSummary
from lasagne_daps.audit.trials import AuditOptions, Outcome, Trial, TrialResult, record_failure
from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import write_text
from lasagne_daps.common.runs.config_writer import build_config, format_config
from lasagne_daps.common.runs.parallel_runs import map_runs
from lasagne_daps.common.runs.run import Run

# A model's training summary and each of its trials' outcomes, or an error message.
JobResult = tuple[TrainingSummary, list[Outcome]] | str


def group_by_model(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group the trials that differ only at inference time, and so share one trained model."""
    groups: dict[tuple, list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.run.directory, trial.run.settings.epochs), []).append(trial)
    return list(groups.values())


def run_trials(
    study: Any,
    trials: Sequence[Trial],
    options: AuditOptions,
    config_directory: Path,
    progress: Iterator[str],
) -> tuple[list[TrialResult], dict[str, str]]:
    """Train each model unless it is cached, measure its trials, and write their configs.

    `config_directory` is relative to the output directory. `progress` yields a prefix for each
    model's log message. Returns the results in the order of `trials`, and the error of each variant
    that is left out because one of its runs failed.
    """
    groups, results, errors = group_by_model(trials), {}, dict[str, str]()
    job, runs = (
        partial(_run_group, study.train_model, study.measure_trial),
        [g[0].run for g in groups],
    )
    for group, result in zip(
        groups, map_runs(job, runs, groups, scheduler=options.scheduler), strict=True
    ):
        variant, seed = group[0].variant, group[0].run.settings.seed
        logger.info(f"{next(progress)}: {variant.model_type}, {variant.label}, seed {seed}")
        if isinstance(result, str):
            for trial in group:
                record_failure(trial.variant, result, errors)
            continue
        (training, outcomes), paths = result, dict[Any, Path]()
        for trial, outcome in zip(group, outcomes, strict=True):
            if (settings := trial.run.settings) not in paths:
                paths[settings] = config_directory / f"{trial.get_name()}.toml"
                config = format_config(build_config(trial.run, portable=True))
                write_text(options.output_directory / paths[settings], config)
            results[id(trial)] = TrialResult(trial, outcome, training, paths[settings].as_posix())
    failed = {trial.variant for trial in trials if id(trial) not in results}
    return [results[id(trial)] for trial in trials if trial.variant not in failed], errors


def _run_group(
    train_model: Callable[[Run], TrainingSummary],
    measure_trial: Callable[[Trial, set[str]], Outcome],
    run: Run,
    group: list[Trial],
) -> JobResult:
    """Train one model, and measure it once for each set of inference settings."""
    try:
        training, outcomes = train_model(run), {}
        for trial in group:
            if (settings := trial.run.settings) not in outcomes:
                sections = {t.variant.section for t in group if t.run.settings == settings}
                outcomes[settings] = measure_trial(trial, sections)
    except InputError as error:  # One diverging variant must not lose the other rows.
        return str(error)
    return training, [outcomes[trial.run.settings] for trial in group]
