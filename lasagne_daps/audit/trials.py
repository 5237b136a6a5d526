"""Planning trials. A trial is one seed of one variant of a recipe."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import TrainingSummary
from lasagne_daps.audit.estimates import Scores
from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.runs.datasets import SYNTHETIC, Dataset
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.settings import format_settings
from lasagne_daps.common.runs.validation import Inputs

# The key of the trained model in `Outcome.systems`.
MODEL = "model"


@dataclass(frozen=True)
class AuditOptions:
    """The options of `daps audit`, which docs/audit.md describes."""

    dataset: Dataset
    output_directory: Path
    overrides: Mapping[str, str] = field(default_factory=dict)
    skip: Collection[str] = ()
    small: Collection[str] = ()
    authors_budget: bool = False
    description: str = ""
    paper_features: bool = False
    device: str = "cpu"
    scheduler: str | None = None


class Trial(NamedTuple):
    """One seed of a variant.

    `dataset` is the audit's data set, which is scored even if the run trains on another.
    `scaled_down` and `changed` are the settings that `--small` and `--set` changed.
    """

    variant: plan.Variant
    run: Run
    dataset: Dataset
    command: str
    scaled_down: str
    changed: str

    def open_inputs(self) -> Inputs:
        """Open and validate the audit's data set."""
        return self.run.validate_inputs(replace(self.run, data=self.dataset), True)

    def get_name(self) -> str:
        """Return a file name, without a suffix, that is unique among the trials."""
        model_type, section, label = self.variant[:3]
        words = [model_type, "" if section == "recipes" else section, label]
        return re.sub(r"\W+", "-", f"{' '.join(words)} seed{self.run.settings.seed}").lower()


class Outcome(NamedTuple):
    """A trial's measurements.

    `systems` has the scores of the model and its controls, `statistics` has one number per table
    column, and `facts` has any other JSON values.
    """

    systems: dict[str, Scores]
    statistics: dict[str, float]
    facts: dict[str, Any]


class TrialResult(NamedTuple):
    """A finished trial. `config_path` is relative to the output directory."""

    trial: Trial
    outcome: Outcome
    training: TrainingSummary
    config_path: str


def plan_trials(
    study: Any, options: AuditOptions, inputs: Inputs
) -> tuple[list[Trial], dict[str, str]]:
    """Return the trials of the variants that are not skipped, and each invalid variant's error.

    `study` is a module of `runner.STUDIES`, and `inputs` are those of the audit's data set.
    """
    trials, errors, validated = [], dict[str, str](), set[Path]()
    audit_run = open_audit_run(study.PACKAGE, options)
    for variant in plan.list_variants(study.MODEL_TYPE, study.PACKAGE.RECIPES):
        if variant.get_parts() & {*options.skip}:
            continue
        try:
            seed_trials = _plan_variant(study, variant, options, audit_run, inputs)
            if (run := seed_trials[0].run).directory not in validated:
                run.validate_inputs(run, False).features.close()
                validated.add(run.directory)
            trials += seed_trials
        except InputError as error:
            record_failure(variant, str(error), errors)
    return trials, errors


def record_failure(variant: plan.Variant, message: str, errors: dict[str, str]) -> None:
    """Add why `variant` is left out to `errors`. Without the `paper` recipe, the audit ends."""
    if (variant.section, variant.label) == ("recipes", plan.PAPER):
        raise InputError(message)
    if variant.label not in errors:
        # The report is published, so its paths are relative.
        errors[variant.label] = message.replace(f"{Path.cwd()}{os.sep}", "")
        logger.warning("Skipping %s: %s", variant.label, message)


def open_audit_run(package: Any, options: AuditOptions) -> Run:
    """Return the run of the `paper` recipe with only the changes of `--set`."""
    overrides = _select_user_overrides(package, options)
    return package.open_run(options.dataset, overrides=overrides, retrain=True)


def format_dataset_arguments(dataset: Dataset) -> list[str]:
    """Return the command-line arguments that select `dataset`."""
    option_names, arguments = {"name": "dataset", "stride": "feature-stride"}, []
    for name in dataset.to_dict():
        value = getattr(dataset, name)
        values = {"train": dataset.trains, "test": dataset.tests}.get(name, [value])
        option = f"--{option_names.get(name, name.replace('_', '-'))}"
        arguments += [option] if value is True else [option, *map(str, values)]
    return arguments


def _plan_variant(
    study: Any, variant: plan.Variant, options: AuditOptions, audit_run: Run, inputs: Inputs
) -> list[Trial]:
    package, parse_overrides = study.PACKAGE, study.PACKAGE.Settings.parse_overrides
    is_small = variant.get_parts() & {*options.small}
    sizes = plan.SMALL_SIZES if is_small else {}
    sizes = plan.SYNTHETIC_SIZES if audit_run.data.name == SYNTHETIC else sizes
    size = parse_overrides(sizes.get((variant.model_type, variant.recipe), ""))
    changes = parse_overrides(variant.overrides)
    user_overrides = _select_user_overrides(package, options)
    dataset = study.select_dataset(variant, options, audit_run.data, inputs)

    def open_run(overrides: Mapping[str, Any]) -> Run:
        return package.open_run(
            dataset, recipe=variant.recipe, overrides=overrides, device=options.device, retrain=True
        )

    settings = open_run(size | changes | user_overrides).settings
    baseline = open_run(size | user_overrides).settings
    budget = {}
    if options.authors_budget and not is_small and variant.recipe in (plan.PAPER, "released"):
        budget = study.get_authors_budget(settings, inputs)
    if variant.section == "departures":
        budget |= study.get_equal_budget(
            settings.override(budget), baseline.override(budget), inputs
        )
    overrides = size | budget | changes | user_overrides
    scaled_down = format_settings({k: overrides[k] for k in size if k not in changes})

    trials = []
    for seed in variant.seeds[:1] if "seeds" in options.skip else variant.seeds:
        seeded = overrides | {"seed": overrides.get("seed", 0) + seed}
        words = [variant.model_type, "test", *format_dataset_arguments(dataset)]
        words += ["--recipe", variant.recipe, "--device", options.device]
        command = f"OMP_NUM_THREADS=1 {shlex.join([*words, '--set', format_settings(seeded)])}"
        # Workers may have another working directory.
        run, scored = open_run(seeded).make_absolute(), audit_run.make_absolute().data
        trials.append(
            Trial(variant, run, scored, command, scaled_down, format_settings(user_overrides))
        )
    return trials


def _select_user_overrides(package: Any, options: AuditOptions) -> dict[str, Any]:
    settings = package.Settings
    return settings.parse_overrides(
        {k: v for k, v in options.overrides.items() if settings.has_setting(k)}
    )
