"""Resolve the user's options into a run's data set, settings and directory."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features.time_axis import STANDARD_STRIDE
from lasagne_daps.common.files import PathLike, compute_checksum, compute_fingerprint
from lasagne_daps.common.runs.checkpoints import Checkpoint, load_checkpoint, read_code_versions
from lasagne_daps.common.runs.checksums import verify_checksums
from lasagne_daps.common.runs.config_reader import merge_config
from lasagne_daps.common.runs.datasets import NAMED_DATASETS, SYNTHETIC, Dataset
from lasagne_daps.common.runs.options import RunOptions
from lasagne_daps.common.runs.record import find_moved_run, read_record
from lasagne_daps.common.runs.run import Run, S, lock_directory
from lasagne_daps.common.runs.settings import (
    DEFAULT_RECIPE,
    BaseSettings,
    Overrides,
    format_settings,
    get_recipe,
)
from lasagne_daps.common.runs.sweep_grid import parse_sweep
from lasagne_daps.common.runs.timing import TimeOptions
from lasagne_daps.common.runs.validation import (
    Inputs,
    Spacing,
    check_features_readable,
    get_training_digests,
    reject_seen_videos,
    resolve_inputs,
)
from lasagne_daps.common.runtime import device as devices
from lasagne_daps.common.version import get_code_version

_UNSAFE = re.compile(r"[^\w.,-]+")


@dataclass(frozen=True)
class ModelFamily(Generic[S]):
    """The model-specific parts of run handling, for DAPs or WS-DEC.

    Attributes
    ----------
    model_type : {"daps", "wsdec"}
        The type recorded in checkpoints.
    recipes : mapping
        The settings of each recipe, by name.
    synthesize : callable
        Writes the synthetic data set into a directory.
    load_model : callable
        Takes a path, a recipe and overrides, and returns a checkpoint and its settings.
    validate_for_model : callable
        Rejects inputs that the model cannot be trained or scored on.
    presets : mapping
        Overrides for a named data set, keyed by (data set, recipe).
    """

    model_type: str
    recipes: Mapping[str, S]
    synthesize: Callable[[Path], Dataset]
    load_model: Callable[[PathLike, str | None, Overrides], tuple[Checkpoint, S]]
    validate_for_model: Callable[[Run[S], Inputs], Spacing]
    presets: Mapping[tuple[str, str], str] = field(default_factory=dict)

    def open_run(
        self,
        data: Dataset | None = None,
        *,
        recipe: str | None = None,
        overrides: Overrides = "",
        seed: int | None = None,
        epochs: int | None = None,
        device: str | None = None,
        folder: PathLike | None = None,
        model: PathLike | None = None,
        init: PathLike | None = None,
        retrain: bool = False,
        threads: int | None = None,
        config: PathLike | None = None,
    ) -> Run[S]:
        """Resolve the data set, settings and directory of a run.

        Pass the result to the stages, such as `train` and `evaluate_run`.

        Parameters
        ----------
        data : Dataset, optional
            By default, the data set that `folder` was trained on, or else the synthetic one.
            If it names no features or training file, it only overrides fields of the former.
        recipe : str, optional
            A key of `RECIPES`. By default, that of `folder` or `model`, or else "paper".
        overrides : str or mapping, optional
            Changes to the recipe, such as ``"width=128"``.
        seed : int, optional
            The random seed. It takes precedence over `overrides`.
        epochs : int, optional
            The number of epochs. It takes precedence over `overrides`.
        device : {"cpu", "cuda"}, optional
            By default, the device that is already selected.
        folder : path, optional
            The run directory. By default, one under `runs/` that is unique to the data set,
            recipe, training settings and seed.
        model : path, optional
            Evaluate this model instead of training one.
        init : path, optional
            Start training from this model.
        retrain : bool, default False
            Train again if the directory's model was trained by another version of the code.
        threads : int, optional
            The number of threads, on which rounding depends. By default, one for each core.
        config : path, optional
            A TOML file with any of these options, such as a run's `config.toml`. The other
            arguments override it.

        Returns
        -------
        Run
            The run. Its inputs are validated when the first stage starts.

        Examples
        --------
        >>> data = Dataset(features="c3d.hdf5", stride=16, train="train.csv", test="test.csv")
        >>> run = open_run(data, recipe="tuned", seed=1)  # doctest: +SKIP
        """
        options = RunOptions(
            Dataset() if data is None else data,
            *(recipe, overrides, seed, epochs, device, threads, folder, model, init, retrain),
            config=config,
        )
        return self.resolve_run(self.read_options(options))

    def read_options(self, options: RunOptions) -> RunOptions:
        """Parse `settings` and `sweep`, move the seeds and epochs there, and merge the config."""
        settings = self.recipes[DEFAULT_RECIPE].parse_overrides(options.settings)
        settings |= {k: v for k in ("seed", "epochs") if (v := getattr(options, k)) is not None}
        seed, grid = parse_sweep(self.recipes, options.sweep, options.seeds)
        fixed = {*settings, *["recipe"] * bool(options.recipe)} - {"seed"}
        if conflicts := fixed & grid.keys():
            raise InputError(f"{min(conflicts)} is both fixed and swept; leave out one of them")
        options = replace(
            options, settings=settings | seed, sweep=grid, seed=None, epochs=None, seeds=None
        )
        return merge_config(options, self.model_type, self.recipes) if options.config else options

    def reject_videos(self, options: RunOptions) -> None:
        """Raise `InputError` if a config file gave videos to a command that takes features."""
        if options.videos:
            command = "detector" if self.model_type == "daps" else "captioner"
            raise InputError(
                f"{options.config}: describes a run from videos; use `{self.model_type} {command}` "
                f"or `make {command}`"
            )

    def resolve_run(self, options: RunOptions) -> Run[S]:
        """Do the work of `open_run`, for the result of `read_options`."""
        reject_sweep(options)
        self.reject_videos(options)
        data, recipe, folder = options.data, options.recipe, options.run
        model, init, retrain = options.model, options.init, options.retrain
        device = devices.select_device(options.device or None)
        changes = self.recipes[DEFAULT_RECIPE].parse_overrides(options.settings)
        record = read_record(Path(folder)) if folder else {}
        trains = (
            recipe
            or init
            or changes.keys() - self.recipes[DEFAULT_RECIPE].get_inference_values().keys()
        )
        data_unknown = bool(folder) and not data.to_dict() and not record
        data = self._resolve_dataset(data, record)
        verify_checksums(replace(options, data=data))

        if model:
            self._check_external_model(Path(model), folder, "epochs" in changes or bool(init))
            checkpoint, settings = self.load_model(model, recipe, changes)
            recipe = (recipe or checkpoint.about["recipe"]).lower()
            name = f"{recipe}-{Path(model).stem[:40]}-{compute_checksum(model)[:6]}"
            directory = Path(folder or self._get_default_directory(data, name))
        else:
            requested_recipe, (recipe, base) = (
                recipe,
                self._get_base_settings(recipe, init, changes),
            )
            base = base.override("" if init else self.presets.get((data.name, recipe), ""))
            settings = base.override(changes)
            directory = Path(
                folder
                or self._get_default_directory(data, _format_run_name(recipe, settings, base, init))
            )
            if (existing := directory / "model.npz").exists():
                trained = load_checkpoint(existing, self.model_type, ())
                stored = base.from_stored(trained.settings)
                # Keep a model's stored settings if its recipe has changed since it was trained.
                other_version = (
                    read_code_versions(existing, self.model_type) != [get_code_version()]
                    and not retrain
                )
                outdated = other_version and trained.about["recipe"] == recipe
                if (folder and not requested_recipe) or (
                    outdated and stored.diff_training_values(settings)
                ):
                    recipe, settings = trained.about["recipe"], stored.override(changes)
            elif not (settings.epochs or init):
                raise InputError("EPOCHS=0 would train nothing; give more, or a model as INIT=")

        return Run(
            *(self.model_type, directory, data, recipe, settings, device),
            validate_inputs=partial(
                self._validate_inputs, data_unknown=data_unknown and not model, trains=bool(trains)
            ),
            external_model=Path(model) if model else None,
            init=Path(init) if init else None,
            epochs_explicit="epochs" in changes,
            retrain=retrain,
            threads=options.threads,
            trained_with=dict(options.trained_with),
            scoring_options={
                name: value
                for name in ("protocol", "evaluator_version")
                if (value := getattr(options, name)) is not None
            },
        )

    def _validate_inputs(
        self, run: Run[S], testing: bool, *, data_unknown: bool, trains: bool
    ) -> Inputs:
        """Validate a run. `data_unknown` is set if neither the user nor `run.json` gave data."""
        if (
            data_unknown
            and not read_record(run.directory)
            and (run.model.exists() or (testing and not trains))
        ):
            hint = f"score its model with MODEL={run.model}" if run.model.exists() else ""
            raise InputError(
                f"{run.directory}: has no run.json that names its data; "
                f"{hint or 'check RUN= (--run)'}, and give FEATURES= and TEST=, or DATASET="
            )
        if testing and not run.data.tests:
            raise InputError("no test annotations were given; set TEST= (--test)")
        features, (train, tests) = (
            run.data.open_features(),
            run.data.read_splits(not run.external_model),
        )
        metadata, settings = self._load_source_model(run)
        features.same_encoder = bool(run.data.same_encoder)
        has_fixed_step = self.model_type == "wsdec"
        options = TimeOptions(
            run.data.fps,
            run.data.time_axis,
            metadata,
            STANDARD_STRIDE if has_fixed_step else settings.spacing,  # type: ignore[attr-defined]
            has_fixed_step,
        )
        inputs = resolve_inputs(features, train, tests, options, run.settings.uses_timestamps)
        if metadata and run.external_model:
            inputs.features.validate_for_model(metadata, sorted(inputs.test_videos))
        elif metadata and run.init:
            inputs.features.validate_for_model(metadata, sorted(inputs.training.videos))
            reject_seen_videos(inputs, get_training_digests(metadata), run.init)
        elif metadata:
            reject_seen_videos(inputs, metadata.get("init_videos", []), f"the INIT= of {run.model}")
        spacing = self.validate_for_model(run, inputs)
        if not run.model.exists():
            check_features_readable(inputs, spacing)
        return inputs

    def _load_source_model(self, run: Run[S]) -> tuple[dict[str, Any] | None, S]:
        """Return the metadata and settings of the model that the run evaluates or fine-tunes."""
        if run.external_model:
            checkpoint, settings = self.load_model(run.external_model, None, asdict(run.settings))
        elif run.init:
            architecture = {name: getattr(run.settings, name) for name in run.settings.NETWORK}
            checkpoint, settings = self.load_model(run.init, None, architecture)
        elif run.model.exists() and load_checkpoint(run.model, self.model_type, ()).about.get(
            "init"
        ):
            checkpoint, settings = self.load_model(run.model, None, "")
        else:
            return None, run.settings
        return checkpoint.about, settings

    def _get_base_settings(
        self, recipe: str | None, init: PathLike | None, changes: dict
    ) -> tuple[str, S]:
        """Return the recipe's name and settings, with the architecture of `init` if given."""
        preset = get_recipe(self.recipes, recipe or DEFAULT_RECIPE)
        if not init:
            return (recipe or DEFAULT_RECIPE).lower(), preset
        architecture = {name: value for name, value in changes.items() if name in preset.NETWORK}
        checkpoint, initial_settings = self.load_model(init, None, architecture)
        if not recipe:
            return checkpoint.about["recipe"], initial_settings
        return recipe.lower(), preset.override(
            {k: getattr(initial_settings, k) for k in preset.NETWORK}
        )

    def _get_default_directory(self, data: Dataset, name: str) -> Path:
        runs, name = Path("runs", self.model_type), sanitize_name(name)
        directory = runs / sanitize_name(f"{data.get_label()}-{name}")
        return directory if directory.exists() else find_moved_run(runs, data, name) or directory

    def _check_external_model(self, model: Path, folder: PathLike | None, trains: bool) -> None:
        if trains:
            raise InputError(
                f"{model}: MODEL= (--model) is only evaluated, and takes no EPOCHS= or INIT=; to "
                "continue training from it, give it as INIT= (--init)"
            )
        run_model = Path(folder or "", "model.npz")
        if folder and run_model.exists() and compute_checksum(run_model) != compute_checksum(model):
            raise InputError(
                f"{folder}: has a model of its own, and would show {model}'s scores beside it; "
                "leave out RUN= (--run), or name another"
            )

    def _resolve_dataset(self, data: Dataset, record: dict[str, Any]) -> Dataset:
        name = str(data.name).lower()
        if name in NAMED_DATASETS:
            return replace(data, name=name).merge_into(NAMED_DATASETS[name])
        if name not in ("", SYNTHETIC):
            raise InputError(
                f"unknown data set {name!r}; use {', '.join([SYNTHETIC, *NAMED_DATASETS])}"
            )
        recorded = Dataset(**record.get("data", {}))
        # A command that names features or training annotations describes its whole data set.
        names_files = name or data.features or data.train
        if not names_files and recorded.to_dict() and recorded.name != SYNTHETIC:
            return data.merge_into(replace(recorded, test_subset=None) if data.tests else recorded)
        if not replace(data, name="").to_dict():
            directory = Path("runs", self.model_type, "synthetic-data")
            with lock_directory(directory):
                return self.synthesize(directory)
        if name:
            raise InputError("the synthetic set takes no files or units; leave out DATASET=")
        return data


def sanitize_name(name: str) -> str:
    """Replace the characters of a directory name that a shell would need quoted."""
    return _UNSAFE.sub("_", name)


def reject_sweep(options: RunOptions) -> None:
    """Raise `InputError` if `options`, from `ModelFamily.read_options`, describe several runs."""
    if options.sweep:
        raise InputError(
            f"{next(iter(options.sweep))} has several values, but this opens one run; give one "
            "value, or use the `train` or `test` command, or `run_sweep`"
        )


def _format_run_name(
    recipe: str, settings: BaseSettings, base: BaseSettings, init: PathLike | None
) -> str:
    """Format the part of a directory name that distinguishes runs on one data set."""
    changed = format_settings(replace(settings, seed=0).diff_training_values(base))
    parts = [recipe, changed if len(changed) < 60 else compute_fingerprint(changed)]
    parts += [f"from{compute_checksum(init)[:6]}" if init else "", f"seed{settings.seed}"]
    return "-".join(filter(None, parts))
