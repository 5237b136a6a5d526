"""The format of a config file, and the parsing and validation of its keys."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from lasagne_daps.common.annotations.parsers.text_io import read_text
from lasagne_daps.common.errors import InputError, translate_errors
from lasagne_daps.common.runs.datasets import NAMED_DATASETS, SYNTHETIC
from lasagne_daps.common.runs.options import MAX_THREADS
from lasagne_daps.common.runs.settings import DEFAULT_RECIPE, BaseSettings, get_recipe
from lasagne_daps.common.runs.sweep_grid import parse_sweep
from lasagne_daps.common.runtime.device import DEVICES

VERSION = 1
CONFIG_FILE = "config.toml"
MAX_BYTES = 16 << 20


class _Rule(NamedTuple):
    accepts: Callable[[Any], object]
    description: str


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _is_checksum(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{64}", value))


def to_list(value: Any) -> list[Any]:
    """Return the items of a key that takes one value or a list."""
    return value if isinstance(value, list) else [value]


def _allow_list(rule: _Rule) -> _Rule:
    return _Rule(
        lambda value: value != [] and all(map(rule.accepts, to_list(value))),
        f"{rule.description}, or a list of them",
    )


def _allow_choices(*choices: Any) -> _Rule:
    return _Rule(
        lambda value: type(value) is type(choices[0]) and value in choices,
        " or ".join(f'"{c}"' if isinstance(c, str) else str(c) for c in choices),
    )


def _allow_integers(low: int, high: int) -> _Rule:
    return _Rule(lambda v: type(v) is int and low <= v <= high, f"an integer from {low} to {high}")


_TEXT, _PATH = _Rule(_is_text, "non-empty text in quotes"), _Rule(_is_text, "a path in quotes")
_POSITIVE = _Rule(lambda v: type(v) in (int, float) and 0 < v < math.inf, "a number above 0")
_TABLE = _Rule(lambda value: isinstance(value, dict), "a table")
_CHECKSUM = _Rule(_is_checksum, "a SHA-256 in quotes")

# The keys that set a field of `Dataset`. All but two are named as the field.
DATASET_FIELDS = {"dataset": "name", "feature_stride": "stride"}
DATA_KEYS = {
    "dataset": _allow_choices(SYNTHETIC, *NAMED_DATASETS),
    "features": _PATH,
    "feature_stride": _allow_integers(1, 1_000_000),
    "train": _allow_list(_PATH),
    "test": _allow_list(_PATH),
    "fps": _POSITIVE,
    **dict.fromkeys(["unit", "train_subset", "test_subset", "columns", "label_map"], _TEXT),
    "point_length": _POSITIVE,
    "time_axis": _allow_choices("stride", "duration"),
    "same_encoder": _Rule(lambda value: isinstance(value, bool), "true or false"),
}
# The keys that set the field of `RunOptions` of the same name.
OPTION_KEYS = {
    "recipe": _TEXT,
    "device": _allow_choices(*DEVICES),
    "threads": _allow_integers(1, MAX_THREADS),
    **dict.fromkeys(["run", "model", "init", "videos", "weights", "mean"], _PATH),
    "video_fps": _POSITIVE,
    "protocol": _allow_choices("thumos", "activitynet"),
    "evaluator_version": _allow_choices(2018, 2019),
}
INPUT_PATH_KEYS = {"features", "train", "test", "label_map"}
INPUT_PATH_KEYS |= {"model", "init", "videos", "weights", "mean"}
_KEYS = {
    "version": _allow_integers(1, VERSION),
    "model_type": _allow_choices("daps", "wsdec"),
    "code": _TEXT,
    "root": _PATH,
    **DATA_KEYS,
    **OPTION_KEYS,
    "seed": _allow_list(_allow_integers(0, 2**32 - 1)),
    "epochs": _allow_integers(0, 100_000),
    **dict.fromkeys(["settings", "trained_with", "sweep", "checksums"], _TABLE),
}
_CHECKSUM_KEYS = {
    **dict.fromkeys(["features", "label_map", "model", "init"], _CHECKSUM),
    **dict.fromkeys(["train", "test"], _allow_list(_CHECKSUM)),
    "encoder": _TEXT,
    "videos": _Rule(
        lambda value: isinstance(value, dict) and all(map(_is_checksum, value.values())),
        "a table of each video's SHA-256",
    ),
}
_FOREIGN_KEYS = {"daps": "evaluator_version", "wsdec": "protocol"}


def read_config_file(
    path: Path, model_type: str, recipes: Mapping[str, BaseSettings]
) -> dict[str, Any]:
    """Return the validated keys of a config file, with typed "settings" and "sweep" tables."""
    if path.is_dir() or (path.exists() and path.stat().st_size > MAX_BYTES):
        raise InputError(
            f"{path}: is not a config file of at most {MAX_BYTES >> 20} MB; give a run's "
            f"{CONFIG_FILE}"
        )
    hint = "write key = value, with text in quotes and / in paths"
    with translate_errors(path, hint, "is not valid TOML", (ValueError, RecursionError)):
        document = tomli.loads(read_text(path))
    try:
        return _validate_document(document, model_type, recipes)
    except InputError as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _validate_document(
    document: dict[str, Any], model_type: str, recipes: Mapping[str, BaseSettings]
) -> dict[str, Any]:
    document, settings = _normalize_keys(document), recipes[DEFAULT_RECIPE]
    if type(version := document.get("version")) is int and version > VERSION:
        raise InputError(f"has version {version}, which is too new; upgrade lasagne-daps")
    if not document:
        raise InputError('is empty; add options, such as recipe = "tuned"')
    if "scheduler" in document:  # A scheduler can send code, so a file must not select one.
        raise InputError(
            "`scheduler` cannot be set in a file; give --scheduler (SCHEDULER=) instead"
        )
    for key in document.keys() - _KEYS.keys():
        if settings.has_setting(key):
            raise InputError(f"`{key}` is a setting; move it below the line [settings]")
    _validate_keys(document, _KEYS, "")
    if (found := document.get("model_type", model_type)) != model_type:
        raise InputError(f"describes a {found} run; use the {found} command")
    if (key := _FOREIGN_KEYS[model_type]) in document:
        raise InputError(f"`{key}` has no effect on {model_type}; delete it")
    if "model" in document and (unused := document.keys() & {"train", "epochs", "init"}):
        raise InputError(f"`{min(unused)}` has no effect with `model`; delete one of them")
    if "videos" not in document and (unused := document.keys() & {"weights", "mean", "video_fps"}):
        raise InputError(f"`{min(unused)}` has no effect without `videos`; delete it")
    get_recipe(recipes, document.get("recipe", DEFAULT_RECIPE))

    tables = {key: _normalize_keys(document.get(key, {})) for key in ("settings", "sweep")}
    for table, values in tables.items():
        for key in values.keys() & _KEYS.keys():
            if not settings.has_setting(key) and (table, key) != ("sweep", "recipe"):
                raise InputError(f"`{key}` is not a setting; move it above the first [table]")
    checksums = _normalize_keys(document.get("checksums", {}))
    _validate_keys(checksums, _CHECKSUM_KEYS, "checksums.")
    seeds = to_list(document.pop("seed")) if "seed" in document else None
    values = tables["settings"] | {key: document[key] for key in document.keys() & {"epochs"}}
    seed, sweep = parse_sweep(recipes, tables["sweep"], seeds)
    trained_with = settings.parse_overrides(document.get("trained_with", {}))
    if unused := trained_with.keys() - settings.get_inference_values().keys():
        raise InputError(f"`{min(unused)}` is not an inference setting; move it to [settings]")
    return document | {
        "trained_with": trained_with,
        "settings": settings.parse_overrides(values) | seed,
        "sweep": sweep,
        "checksums": {
            k: v if k in ("videos", "encoder") else to_list(v) for k, v in checksums.items()
        },
    }


def _normalize_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Accept each key as the command line and `make` spell it."""
    normalized: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.lower().replace("-", "_")) in normalized:
            raise InputError(f"`{key}` is given twice; delete one")
        normalized[name] = value
    return normalized


def _validate_keys(table: Mapping[str, Any], rules: Mapping[str, _Rule], prefix: str) -> None:
    for key, value in table.items():
        if key not in rules:
            matches = difflib.get_close_matches(key, rules, n=1)
            hint = f"did you mean `{matches[0]}`?" if matches else "docs/experiments.md lists them"
            raise InputError(f"unknown key `{prefix}{key:.60}`; {hint}")
        if not rules[key].accepts(value):
            raise InputError(f"`{prefix}{key}` is {value!r:.70}; use {rules[key].description}")
