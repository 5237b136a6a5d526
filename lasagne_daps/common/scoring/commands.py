"""The options, inputs and outputs that `daps compare` and `wsdec compare` share."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from lasagne_daps.common.cli import Arguments, Parser, report_scores
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import check_outputs


def add_comparison_arguments(
    parser: Parser, result_flags: Sequence[str], groupings: Sequence[str]
) -> None:
    """Add the alternative `result_flags`, and the options that name and present the results."""
    results = parser.add_mutually_exclusive_group(required=True)
    for flag in result_flags:
        description = "files or run directories; the first is the baseline"
        results.add_argument(flag, nargs="+", action="extend", help=description)
    options: dict[str, dict] = {
        "--names": {"help": "one for each result; results with one name are one system's seeds"},
        "--by": {"choices": groupings, "help": "also score each group of annotations"},
        "--out": {"help": "tables in .md, .csv or .tex; curves in .pdf, .svg or .png"},
    }
    for flag, keywords in options.items():
        parser.add_argument(flag, nargs="+", default=[], **keywords)


def group_result_files(
    arguments: Arguments,
    results: Sequence[str],
    run_outputs: Sequence[str],
    annotations: Sequence[str],
) -> dict[str, list[Path]]:
    """Return the result files of each system, and validate the command's output paths.

    A run directory in `results` stands for the first of the files `run_outputs` that it contains.
    """
    from lasagne_daps.common.scoring.reports import require_report_format

    paths, names = list(map(Path, results)), arguments.names
    if names and len(names) != len(paths):
        raise InputError(f"there are {len(paths)} results and {len(names)} --names; give one each")
    systems = defaultdict[str, list[Path]](list)
    for name, path in zip(names or _make_default_names(paths), paths, strict=True):
        file = _find_result_file(path, run_outputs)
        if file.resolve() in map(Path.resolve, systems[name]):
            raise InputError(f"{path}: is given twice as {name!r}; a run counts once")
        systems[name].append(file)
    for output_path in arguments.out:
        require_report_format(output_path)
    result_files = [file for files in systems.values() for file in files]
    check_outputs([arguments.json, *arguments.out], *annotations, *result_files)
    return systems


def report_comparison(arguments: Arguments, table: str, comparison: dict) -> None:
    """Write `--out` and `--json`, and print `table`."""
    from lasagne_daps.common.scoring.reports import write_comparison

    for output_path in arguments.out:
        write_comparison(output_path, comparison)
    report_scores(table, comparison, arguments.json)


def _find_result_file(path: Path, run_outputs: Sequence[str]) -> Path:
    if not (path / "run.json").exists():
        return path
    for name in run_outputs:
        if (path / name).exists():
            return path / name
    raise InputError(f"{path}: has no {run_outputs[0]}; make it with `make eval RUN={path}`")


def _make_default_names(paths: list[Path]) -> list[str]:
    """Name files by their stems. Runs that differ only in their seed share a name."""
    indices_by_config, seed_counts = defaultdict(list), Counter[tuple]()
    for index, path in enumerate(paths):
        config, seed = _read_config_and_seed(path) or (index, None)
        seed_counts[config, seed] += 1  # A repeated seed is not an independent sample.
        indices_by_config[config, seed_counts[config, seed]].append(index)
    groups = list(indices_by_config.values())

    def make_short_name(group: list[int]) -> str:
        members = [paths[index].absolute() for index in group]
        if len(members) == 1:
            return members[0].name if members[0].is_dir() else members[0].stem
        prefix = os.path.commonprefix([member.name for member in members])  # noqa: RUF071
        return re.sub(r"([\W_]*(seed|\bs))?[\W_]*\d*$", "", prefix) or str(paths[group[0]])

    labels = list(map(make_short_name, groups))
    if len(set(labels)) < len(labels):
        labels = [str(paths[group[0]]) for group in groups]
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({number})" for number, label in enumerate(labels, 1)]
    names = {index: label for label, group in zip(labels, groups, strict=True) for index in group}
    return [names[index] for index in range(len(paths))]


def _read_config_and_seed(directory: Path) -> tuple[object, object] | None:
    """Return a key for a scored run's data, code and settings without the seed, and the seed."""
    try:
        run = json.loads((directory / "metrics.json").read_bytes())["run"]
        data = json.loads((directory / "run.json").read_bytes())["data"]
        seed = run["settings"].pop("seed")
        return json.dumps([data, run["settings"], run.get("trained_by")], sort_keys=True), seed
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
