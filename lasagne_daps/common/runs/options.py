"""Every option of a run in one value, whether a command, a call or a config file gave it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lasagne_daps.common.errors import InputError, require_positive, require_type
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.settings import Overrides

MAX_THREADS = 1024


@dataclass(frozen=True)
class RunOptions:
    """The options of a run or a sweep. None means that an option was not given.

    Attributes
    ----------
    data, recipe, seed, epochs, device, threads, model, init, retrain
        As for `open_run`.
    settings : str or mapping
        The `overrides` of `open_run`.
    run : path
        The run directory.
    videos, weights, mean : path
        As for `train_detector`.
    video_fps : float
        The frame rate that `videos` are resampled to.
    protocol : str
        As for DAPs' `evaluate_run`.
    evaluator_version : int
        The `version` of WS-DEC's `evaluate_run`.
    seeds, sweep
        As for `run_sweep`.
    config : path
        A TOML file with defaults for all of the above.
    trained_with : mapping
        Inference settings that have other values during training than `settings` gives them.
    checksums : mapping
        The SHA-256 that `config` requires of each input, by the input's key in that file.
    """

    data: Dataset = field(default_factory=Dataset)
    recipe: str | None = None
    settings: Overrides = ""
    seed: int | None = None
    epochs: int | None = None
    device: str | None = None
    threads: int | None = None
    run: PathLike | None = None
    model: PathLike | None = None
    init: PathLike | None = None
    retrain: bool = False
    videos: PathLike | None = None
    weights: PathLike | None = None
    mean: PathLike | None = None
    video_fps: float | None = None
    protocol: str | None = None
    evaluator_version: int | None = None
    seeds: Sequence[int | str] | None = None
    sweep: str | Mapping[str, Sequence[Any]] = ""
    config: PathLike | None = None
    trained_with: Mapping[str, Any] = field(default_factory=dict)
    checksums: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_type("data", self.data, Dataset, "a Dataset")
        for name in "run", "model", "init", "videos", "config":
            parameter = "folder" if name == "run" else name
            require_type(parameter, getattr(self, name), str | os.PathLike | None, "a path")
        require_positive("--threads", self.threads, integer=True)
        if (self.threads or 0) > MAX_THREADS:
            raise InputError(f"--threads is {self.threads}; give at most {MAX_THREADS}")


def make_absolute_path(path: PathLike) -> Path:
    """Return an absolute path that keeps symbolic links, unless `..` follows one."""
    normalized, resolved = Path(os.path.abspath(path)), Path(path).resolve()  # noqa: PTH100
    return normalized if normalized.resolve() == resolved else resolved
