"""Writing the `config.toml` that reproduces a run."""

import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tomli
import tomli_w

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import (
    PathLike,
    compute_checksum,
    compute_fingerprint,
    reject_input_overwrite,
    write_text,
)
from lasagne_daps.common.runs.checkpoints import FIRST_RELEASE, Checkpoint, load_checkpoint
from lasagne_daps.common.runs.checksums import compute_input_checksums
from lasagne_daps.common.runs.config_file import (
    CONFIG_FILE,
    DATA_KEYS,
    INPUT_PATH_KEYS,
    VERSION,
    to_list,
)
from lasagne_daps.common.runs.config_reader import Config, get_option_values, locate_input
from lasagne_daps.common.runs.datasets import SYNTHETIC, Dataset
from lasagne_daps.common.runs.options import RunOptions, make_absolute_path
from lasagne_daps.common.runs.record import read_record
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.version import get_code_version

_VIDEO_KEYS = {*DATA_KEYS, "videos", "weights", "mean", "video_fps", "encoder"}
_TEST_KEYS = {"test", "test_subset", "protocol", "evaluator_version"}


def build_config(
    run: Run, *, portable: bool = False, checkpoint: Checkpoint | None = None
) -> Config:
    """Return every option and setting of `run`, and the checksums of its inputs.

    Parameters
    ----------
    run : Run
        The result of `open_run`. Once it is trained, the epochs, thread count and device are
        those of its model.
    portable : bool, default False
        Write no absolute path, as a file in a repository needs. Paths are then relative to the
        working directory of `open_run`, and a file outside its top-level directory has only a name.
    checkpoint : Checkpoint, optional
        The model that is about to be trained, instead of the one in the run directory.

    Returns
    -------
    dict
        The keys of a config file, as JSON values. `format_config` converts it to TOML.
    """
    if not checkpoint and not run.external_model and run.model.exists():
        checkpoint = load_checkpoint(run.model, run.model_type, ())
    metadata = checkpoint.about if checkpoint else {}
    settings, device, trained_with = asdict(run.settings), run.device, run.trained_with
    if checkpoint:
        stored = run.settings.from_stored(checkpoint.settings)
        settings["epochs"], trained_with = stored.epochs, stored.get_inference_values()
        device = (checkpoint.history or [{}])[-1].get("device", device).split()[0]
    if run.external_model:
        del settings["epochs"]
    inputs, checksums = _describe_inputs(run, metadata.get("init"))
    code = metadata.get("code", [FIRST_RELEASE])[-1] if checkpoint else get_code_version()
    config = {
        "version": VERSION,
        "model_type": run.model_type,
        "code": code,
        "recipe": run.recipe,
        "device": device,
        "threads": metadata.get("threads") if checkpoint else run.threads,
        "root": None if portable else str(run.root),
        **{key: _format_option(key, value, run.root, portable) for key, value in inputs.items()},
        **run.scoring_options,
        "settings": _convert_tuples(settings),
        "trained_with": _convert_tuples(
            {k: v for k, v in trained_with.items() if v != settings[k]}
        ),
        "checksums": checksums,
    }
    return {key: value for key, value in config.items() if value not in (None, {})}


def format_config(config: Config) -> str:
    """Return the result of `build_config` as the text of a TOML file."""
    text = (
        f"# Repeat this run with `{config['model_type']} {_get_command(config)} --config FILE`.\n"
    )
    # A file name that is not UTF-8 cannot be written in TOML. Its checksum still identifies it.
    return (text + tomli_w.dumps(config)).encode(errors="replace").decode()


def write_config(
    run: Run,
    *,
    testing: bool,
    checkpoint: Checkpoint | None = None,
    scoring_options: Config | None = None,
) -> None:
    """Update the `config.toml` of a locked run, and archive a file that was edited.

    Unless the run is `testing`, a file that differs only in how the model was tested is kept.
    """
    path, state = run.directory / CONFIG_FILE, read_record(run.directory).get("config", {})
    if run.external_model and (run.directory / "model.npz").exists():
        return  # The directory's own file says how this model was trained.
    reject_input_overwrite(path, *run.data.paths)
    scoring = state.get("scoring", {}) | (scoring_options or {})
    config = build_config(run, checkpoint=checkpoint) | scoring
    ignored = {
        *_TEST_KEYS,
        *run.settings.get_inference_values(),
        "settings",
        "checksums",
        "trained_with",
    }
    tables = config, config["settings"], config["checksums"]
    digest = compute_fingerprint([{k: v for k, v in t.items() if k not in ignored} for t in tables])
    checksum = compute_checksum(path) if path.exists() else None
    if (
        checksum
        and not testing
        and (checksum, digest) == (state.get("checksum"), state.get("training"))
    ):
        return
    text = format_config(config)
    if not checksum or path.read_bytes() != text.encode():
        if checksum and checksum != state.get("checksum"):
            archived = path.rename(path.with_name(f"config-{checksum[:8]}.toml"))
            logger.info("%s was not written by this run, and is now %s", path, archived)
        write_text(path, text)
    new_state = {"checksum": compute_checksum(path), "training": digest, "scoring": scoring}
    if state != new_state:
        run.update_record(config=new_state)


def _get_command(config: Config) -> str:
    if "videos" in config:
        return "detector" if config["model_type"] == "daps" else "captioner"
    return "test" if "test" in config["checksums"] else "train"


def _describe_inputs(run: Run, init_checksum: str | None) -> tuple[Config, Config]:
    """Return the options that name the inputs of `run`, and their checksums."""
    options = run.video_options or RunOptions(run.data)
    options = replace(options, model=run.external_model, init=run.init)
    if run.external_model:
        options = replace(options, data=replace(options.data, train=None, train_subset=None))
    # The checksums of a run's videos and annotations date from when they were read.
    unhashed = replace(options, data=Dataset()) if run.video_options else options
    checksums = {**compute_input_checksums(unhashed, run.get_input_checksum), **options.checksums}
    inputs = get_option_values(options)
    if options.data.name == SYNTHETIC:
        inputs = {k: v for k, v in inputs.items() if k == "dataset" or k not in DATA_KEYS}

    # A command that names only the directory does not know the videos or the initial model.
    features = Path(run.data.features or "").resolve()
    lacks_videos = not run.video_options and features.parent == run.directory.resolve()
    lacks_init = bool(init_checksum) and not run.init
    previous, previous_checksums = _read_previous(run) if lacks_videos or lacks_init else ({}, {})
    kept = _VIDEO_KEYS if lacks_videos and "videos" in previous else set()
    kept = kept | ({"init"} if lacks_init else set())
    inputs, checksums = (
        {k: v for k, v in old.items() if k in kept}
        | {k: v for k, v in new.items() if k not in kept}
        for old, new in ((previous, inputs), (previous_checksums, checksums))
    )
    return inputs, checksums | ({"init": init_checksum} if init_checksum else {})


def _read_previous(run: Run) -> tuple[Config, Config]:
    """Return the options and checksums of the file that the run wrote last, if it is intact."""
    path = run.directory / CONFIG_FILE
    expected = read_record(run.directory).get("config", {}).get("checksum")
    if not path.exists() or compute_checksum(path) != expected:
        return {}, {}
    config = tomli.loads(path.read_text(encoding="utf-8"))
    lookup = config | {"checksums": {k: to_list(v) for k, v in config["checksums"].items()}}
    for key in config.keys() & INPUT_PATH_KEYS:
        with suppress(InputError):  # A missing file keeps its path and its checksum.
            config[key] = locate_input(path, lookup, key)
    return config, config["checksums"]


def _convert_tuples(settings: Config) -> Config:
    return {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}


def _format_option(key: str, value: Any, root: Path, portable: bool) -> Any:
    if key not in INPUT_PATH_KEYS:
        return value.item() if hasattr(value, "item") else value
    paths = value if isinstance(value, tuple | list) else [value]
    texts = [_format_path(path, root, portable) for path in paths]
    return texts if len(texts) > 1 else texts[0]


def _format_path(path: PathLike, root: Path, portable: bool) -> str:
    if not os.access(path, os.F_OK):  # A label map's text, or a file that has been removed.
        return str(path)
    absolute = make_absolute_path(path)
    if absolute.parts[:2] == root.parts[:2]:
        return os.path.relpath(absolute, root)
    return absolute.name if portable else str(absolute)
