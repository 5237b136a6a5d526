"""Merging a config file into the options that a command or a call gave."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.runs.checksums import format_flag, get_cached_checksum
from lasagne_daps.common.runs.config_file import (
    DATA_KEYS,
    DATASET_FIELDS,
    INPUT_PATH_KEYS,
    OPTION_KEYS,
    read_config_file,
    to_list,
)
from lasagne_daps.common.runs.datasets import SYNTHETIC, Dataset
from lasagne_daps.common.runs.options import RunOptions
from lasagne_daps.common.runs.settings import DEFAULT_RECIPE, BaseSettings
from lasagne_daps.common.version import get_code_version

Config = dict[str, Any]


def get_option_values(options: RunOptions) -> Config:
    """Return the options that are set, by their keys in a config file, without the tables."""
    data, is_set = options.data, options.data.to_dict()
    fields = {key: DATASET_FIELDS.get(key, key) for key in DATA_KEYS}
    values = {key: getattr(data, name) for key, name in fields.items() if name in is_set}
    return values | {k: v for k in OPTION_KEYS if (v := getattr(options, k)) not in (None, "")}


def merge_config(
    given: RunOptions, model_type: str, recipes: Mapping[str, BaseSettings]
) -> RunOptions:
    """Return the options of the file `given.config`, overridden by `given`.

    The `settings` and `sweep` of `given` must already be parsed.
    """
    assert given.config and isinstance(given.settings, dict) and isinstance(given.sweep, dict)
    path, overrides = Path(given.config), get_option_values(given)
    config = read_config_file(path, model_type, recipes)
    if (code := config.get("code", get_code_version())) != get_code_version():
        logger.warning(
            "Note: %s is from code %s, and this is %s, so the weights may differ",
            *(path, " ".join(code.split()), get_code_version()),
        )
    _drop_replaced_inputs(config, overrides)
    settings = _select_settings(config, given, recipes)
    values = {key: config[key] for key in (*DATA_KEYS, *OPTION_KEYS) if key in config}
    for key in sorted(values.keys() & INPUT_PATH_KEYS - overrides.keys()):
        values[key] = locate_input(path, config, key)
    if "run" in values:
        values["run"] = path.parent / Path(values["run"]).expanduser()
    values |= overrides
    sweep = {
        name: axis
        for name, axis in config["sweep"].items()
        if name not in given.settings and name not in overrides
    }
    return replace(
        given,
        data=Dataset(**{DATASET_FIELDS.get(k, k): v for k, v in values.items() if k in DATA_KEYS}),
        settings=settings | given.settings,
        sweep=sweep | given.sweep,
        trained_with=config["trained_with"],
        checksums=config["checksums"],
        **{key: value for key, value in values.items() if key in OPTION_KEYS},
    )


def locate_input(config_path: Path, config: Config, key: str) -> Any:
    """Return the path or paths that `config[key]` names.

    A relative path may start at the file's directory, the working directory or the file's `root`.
    If it exists in several, the file's checksum selects one.
    """
    if key == "label_map" and "=" in config[key] and key not in config["checksums"]:
        return config[key]
    bases = [config_path.parent, Path()]
    bases += [config_path.parent / config["root"]] if "root" in config else []
    checksums = [] if key == "videos" else config["checksums"].get(key, [])
    is_verified_later = key in ("videos", "weights", "mean") and "encoder" in config["checksums"]
    paths = []
    for index, text in enumerate(to_list(config[key])):
        candidates = [base / Path(text).expanduser() for base in bases]
        found = list({p.resolve(): p for p in candidates if p.exists()}.values())
        if not found:
            raise InputError(
                f"{config_path}: `{key}` is {text!r}, which is neither next to this file nor in "
                f"the working directory; give its location with {format_flag(key)}"
            )
        if len(found) > 1 and index < len(checksums):
            matches = (p for p in found if get_cached_checksum(p, {}) == checksums[index])
            found = [next(matches, found[0])]
        if len(found) > 1 and not is_verified_later:
            raise InputError(
                f"{config_path}: `{key}` could be {found[0].absolute()} or {found[1].absolute()}; "
                f"choose one with {format_flag(key)}"
            )
        paths.append(found[0])
    return paths[0] if len(paths) == 1 else tuple(paths)


def _drop_replaced_inputs(config: Config, overrides: Config) -> None:
    """Delete the keys of `config` that describe what `overrides` replace, and do not just move."""
    dataset, dropped = config.get("dataset"), set[str]()
    if str(overrides.get("dataset", dataset)).lower() != str(dataset).lower() or (
        dataset == SYNTHETIC and overrides.keys() & {"features", "train", "videos"}
    ):
        dropped |= DATA_KEYS.keys()
    if "init" in overrides:
        dropped.add("model")
    if "model" in overrides and "model" not in config:
        dropped |= {"init", "recipe"}
        config["checksums"].pop("train", None)
    if "test" in overrides:  # The weights do not depend on the test set.
        config["checksums"].pop("test", None)
    for key in dropped:
        config.pop(key, None)
        config["checksums"].pop(key, None)


def _select_settings(
    config: Config, given: RunOptions, recipes: Mapping[str, BaseSettings]
) -> dict[str, Any]:
    """Return the settings of `config` that still apply with the model and recipe of `given`."""
    settings, name = config["settings"], config.get("recipe", DEFAULT_RECIPE).lower()
    if given.model and "model" not in config:
        return {k: v for k, v in settings.items() if k in recipes[name].get_inference_values()}
    sweeps_recipe = not given.recipe and "recipe" in {*config["sweep"], *given.sweep}
    if "code" in config and (sweeps_recipe or str(given.recipe or name).lower() != name):
        # A run's own file lists every setting, which would leave another recipe without effect.
        defaults = asdict(recipes[name])
        return {key: value for key, value in settings.items() if value != defaults[key]}
    return settings
