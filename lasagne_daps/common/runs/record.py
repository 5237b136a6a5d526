"""The run record, `run.json`: the data set of a run directory and the state of its stages."""

import json
import os
from pathlib import Path
from typing import Any

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import write_json
from lasagne_daps.common.runs.datasets import Dataset

VERSION = 1
Record = dict[str, Any]


def read_record(directory: Path) -> Record:
    """Read the record of a run directory.

    A missing or corrupt record gives an empty one, so that the stages run again. If the data
    files have moved together with the directory, the "data" entry has their new paths.
    """
    try:
        record = json.loads((directory / "run.json").read_bytes())
        version, data, relative_paths = (
            record["version"],
            Dataset(**record["data"]),
            record.get("paths", {}),
        )
        moved = {
            path: directory.resolve() / relative_path
            for path, relative_path in relative_paths.items()
        }
        record["data"] = data.map_paths(
            lambda path: moved[path] if path in moved and moved[path].exists() else path
        ).to_dict()
    except (OSError, ValueError, KeyError, TypeError, AttributeError, InputError):
        return {}
    if version != VERSION:
        raise InputError(f"{directory}: run.json has version {version}; upgrade lasagne-daps")
    return record


def write_record(directory: Path, record: Record) -> None:
    """Write the record, with each data file's path relative to `directory`."""
    data = Dataset(**record["data"])
    paths = {path: os.path.relpath(path, directory.resolve()) for path in data.paths}
    write_json(directory / "run.json", {**record, "paths": paths, "version": VERSION})


def find_moved_run(directory: Path, data: Dataset, name: str) -> Path | None:
    """Find a run of `data` in `directory` whose name dates from before the project was moved."""
    for candidate in sorted(directory.glob(f"*-{'?' * 6}-{name}")):
        recorded = Dataset(**read_record(candidate).get("data", {}))
        if recorded.get_training_fields() == data.get_training_fields():
            return candidate
    return None
