"""The audit from start to end: validation, conformance checks, training runs and output files."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import lasagne_daps as daps
from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import AUTHORS_STEPS, CONVERGENCE_RULE
from lasagne_daps.audit.conformance import describe_failures, run_checks
from lasagne_daps.audit.daps import study as daps_study
from lasagne_daps.audit.execution import group_by_model, run_trials
from lasagne_daps.audit.findings import ACTIVITYNET_CAPTIONS_FILE, collect_findings
from lasagne_daps.audit.provenance import describe_machine, get_commit
from lasagne_daps.audit.published import describe_dataset
from lasagne_daps.audit.report import write_html
from lasagne_daps.audit.results import Results, Row
from lasagne_daps.audit.trials import (
    AuditOptions,
    format_dataset_arguments,
    open_audit_run,
    plan_trials,
)
from lasagne_daps.audit.verdicts import judge_claims
from lasagne_daps.audit.wsdec import study as wsdec_study
from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import (
    check_outputs,
    compute_checksum,
    compute_fingerprint,
    write_json,
)
from lasagne_daps.common.runs.datasets import SYNTHETIC
from lasagne_daps.common.runs.settings import format_settings
from lasagne_daps.common.runtime import device
from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT
from lasagne_daps.common.version import get_audit_digest, get_code_version
from wsdec_theano.scoring import require_java

FORMAT_VERSION = 3
JSON_FILE, REPORT_FILE = "audit.json", "report.html"
# Both modules have MODEL_TYPE, PACKAGE, select_dataset, get_authors_budget, get_equal_budget,
# estimate_seconds, train_model, measure_trial and make_tables.
STUDIES: dict[str, Any] = {"daps": daps_study, "wsdec": wsdec_study}


def write_audit(options: AuditOptions) -> Row:
    """Write audit.json, report.html and the configs, and return the contents of audit.json.

    An existing audit.json is reused if it passed, has the same cache key, and its configs exist.
    """
    model_types = _select_model_types(options)
    _validate_options(options, model_types)
    device.select_device(options.device)
    path, cache_key = options.output_directory / JSON_FILE, _compute_cache_key(options, model_types)
    audit: Row = {}
    with suppress(OSError, ValueError):
        audit = json.loads(path.read_bytes())
    if audit.get("inputs") != cache_key or not _is_complete(audit, options.output_directory):
        audit = {"version": FORMAT_VERSION, "inputs": cache_key}
        audit |= _run_studies(options, model_types)
        write_json(path, audit)
    write_html(audit, options.output_directory / REPORT_FILE)
    return audit


def _is_complete(audit: Row, directory: Path) -> bool:
    tables = [table for k in STUDIES if k in audit for table in audit[k]["tables"].values()]
    configs = {path for table in tables for row in table["rows"] for path in row["configs"]}
    passed = not describe_failures(audit["conformance"])
    return passed and all((directory / path).exists() for path in configs)


def _select_model_types(options: AuditOptions) -> list[str]:
    """DAPs needs timestamps in the training annotations, and WS-DEC needs sentences."""
    dataset, trainable = daps.open_run(options.dataset).data, dict.fromkeys(STUDIES, True)
    if dataset.name != SYNTHETIC:
        videos = dataset.read_train().values()
        trainable["daps"] = all(video.timed for video in videos)
        trainable["wsdec"] = any(video.sentences for video in videos)
    return [name for name in STUDIES if trainable[name] and name not in options.skip]


def _validate_options(options: AuditOptions, model_types: list[str]) -> None:
    for option, parts, allowed in (
        ("--skip (SKIP=)", options.skip, plan.SKIPPABLE_PARTS),
        ("--small (SMALL=)", options.small, plan.SCALABLE_PARTS),
    ):
        if unknown := [part for part in parts if part not in allowed]:
            raise InputError(
                f"{option}: {unknown[0]!r} is not a valid part; choose from {', '.join(allowed)}"
            )
    settings_classes = [STUDIES[name].PACKAGE.Settings for name in model_types]
    for name, value in options.overrides.items():
        # If no model has the setting, parsing it raises the usual error.
        for settings in [s for s in settings_classes if s.has_setting(name)] or settings_classes:
            settings.parse_overrides({name: value})
    if options.authors_budget and daps.open_run(options.dataset).data.name == SYNTHETIC:
        raise InputError(
            "--budget authors (BUDGET=authors): the synthetic sets give no verdict at any budget; "
            "give --features, --train and --test"
        )
    if "wsdec" in model_types:
        require_java()
    check_outputs([options.output_directory / JSON_FILE])


def _run_studies(options: AuditOptions, model_types: list[str]) -> Row:
    """Run the conformance checks and then, if they pass, each model's trials."""
    command = _format_audit_command(options)
    audit: Row = {"commit": get_commit(), "code": get_code_version(), "command": command}
    audit |= {"audit_code": get_audit_digest(), "skip": [*options.skip], "small": [*options.small]}
    audit["machine"] = describe_machine() | {"device": device.describe_device()}

    trials, datasets, durations = {}, {}, []
    for model_type in model_types:
        study = STUDIES[model_type]
        run = open_audit_run(study.PACKAGE, options)
        inputs = run.validate_inputs(run, True)
        with inputs.features:
            trials[model_type], errors = plan_trials(study, options, inputs)
            dataset = describe_dataset(run, inputs, options.paper_features, options.description)
            datasets[model_type] = dataset | {"left_out": errors}
            groups = group_by_model(trials[model_type])
            durations += [study.estimate_seconds(group[0].run, inputs) for group in groups]
    run_count, minutes = len(durations), max(1, round(sum(durations) / CORE_COUNT / 60))
    logger.info(
        f"{run_count} runs: about {minutes} min on {CORE_COUNT} cores, or less if some are cached"
    )
    progress = (f"{number} of {run_count}" for number in range(1, run_count + 1))

    audit["conformance"] = run_checks()
    for model_type in () if describe_failures(audit["conformance"]) else model_types:
        study, dataset = STUDIES[model_type], datasets[model_type]
        config_directory = Path("configs", dataset["name"])
        results, errors = run_trials(study, trials[model_type], options, config_directory, progress)
        dataset["left_out"] |= errors
        audit[model_type] = {
            "data": dataset,
            "authors_steps": AUTHORS_STEPS[model_type],
            "convergence_rule": CONVERGENCE_RULE,
            **study.make_tables(Results(results, command)),
        }
    return audit | {"paper_claims": judge_claims(audit), "findings": collect_findings(audit)}


def _format_audit_command(options: AuditOptions) -> str:
    values = {
        "--set": format_settings(options.overrides),
        "--paper-features": "yes" if options.paper_features else "",
        "--skip": " ".join(options.skip),
        "--small": " ".join(options.small),
        "--budget": "authors" if options.authors_budget else "",
        "--device": "" if options.device == "cpu" else options.device,
        "--description": options.description,
    }
    arguments = [word for option, value in values.items() if value for word in (option, value)]
    return shlex.join(["daps", "audit", *format_dataset_arguments(options.dataset), *arguments])


def _compute_cache_key(options: AuditOptions, model_types: list[str]) -> str:
    """Hash the options, the data files and the source of both packages, the audit included."""
    datasets = [STUDIES[name].PACKAGE.open_run(options.dataset).data for name in model_types]
    paths = [path for d in datasets for path in d.paths]
    paths.append(ACTIVITYNET_CAPTIONS_FILE)
    return compute_fingerprint(
        [
            get_code_version(),
            get_audit_digest(),
            options.dataset.to_dict(),
            [compute_checksum(path) for path in paths if path and Path(path).exists()],
            dict(options.overrides),
            sorted(options.skip),
            sorted(options.small),
            options.authors_budget,
            options.description,
            options.paper_features,
            options.device,
        ]
    )
