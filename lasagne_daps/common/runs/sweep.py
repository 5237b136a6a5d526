"""Sweeps: one run for each seed and each combination of settings, and their comparison."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import PathLike, compute_fingerprint, write_json
from lasagne_daps.common.runs.checkpoints import load_checkpoint, read_code_versions
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.options import RunOptions
from lasagne_daps.common.runs.parallel_runs import map_runs, use_log_level
from lasagne_daps.common.runs.resolution import ModelFamily, sanitize_name
from lasagne_daps.common.runs.run import Run, S
from lasagne_daps.common.runs.settings import DEFAULT_RECIPE, Overrides, format_settings, get_recipe
from lasagne_daps.common.runs.sweep_grid import list_grid_points
from lasagne_daps.common.runs.video_run import VideoFamily
from lasagne_daps.common.version import get_code_version

REPORT_SUFFIXES = (".md", ".csv", ".tex")
MAX_LABEL_LENGTH = 60

Systems = dict[str, list[Run]]


@dataclass
class SweepResult:
    """The result of `run_sweep`.

    Attributes
    ----------
    runs : dict
        The runs of each combination of settings, one for each seed. Keys are such as "K=16".
    directory : Path
        The directory of the comparison's files.
    comparisons : dict
        The result of `compare_systems` for each task. The first combination is the baseline.
    errors : dict
        The error message of each combination with a run that failed, for example by diverging.
        Such a combination is left out of `comparisons`, since its other seeds would flatter it.
    """

    runs: Systems
    directory: Path
    comparisons: dict[str, dict[str, Any]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Pipeline(Generic[S]):
    """The stages of DAPs or WS-DEC that a sweep calls.

    Attributes
    ----------
    family : ModelFamily
        Opens a run from features.
    video_family : VideoFamily
        Opens a run from videos.
    prepare_features, train, evaluate_run : callable
        The stages.
    compare_runs : callable
        Takes the tested runs of each system, and returns a comparison for each task.
    """

    family: ModelFamily[S]
    video_family: VideoFamily[S]
    prepare_features: Callable[[Run[S]], Any]
    train: Callable[[Run[S]], Path]
    evaluate_run: Callable[..., dict[str, Any]]
    compare_runs: Callable[[Systems], dict[str, dict[str, Any]]]

    def run_sweep(
        self,
        data: Dataset | None = None,
        *,
        seeds: Sequence[int] | None = None,
        sweep: str | Mapping[str, Sequence[Any]] = "",
        config: PathLike | None = None,
        recipe: str | None = None,
        overrides: Overrides = "",
        epochs: int | None = None,
        device: str | None = None,
        threads: int | None = None,
        folder: PathLike | None = None,
        model: PathLike | None = None,
        init: PathLike | None = None,
        videos: PathLike | None = None,
        weights: PathLike | None = None,
        mean: PathLike | None = None,
        evaluate: bool = True,
        scheduler: str | None = None,
    ) -> SweepResult:
        """Train a model for each seed and each combination of settings, and compare them.

        The runs execute in parallel, one for each core. The same call resumes them.

        Parameters
        ----------
        data, config, recipe, overrides, epochs, device, model, init
            As for `open_run`.
        seeds : sequence of int, optional
            The seeds to train each combination with.
        sweep : str or mapping, optional
            The values of each setting, or of "recipe": ``"K=16/32 scales=1/1,2"``, or
            ``{"K": [16, 32], "scales": [[1], [1, 2]]}``.
        threads : int, default 1
            The number of threads of each run.
        folder : path, optional
            The directory to put the runs and the comparison in. By default, each run has the
            directory that `open_run` would give it.
        videos, weights, mean : path, optional
            Train from videos instead of features, as `train_detector` and `train_captioner` do.
        evaluate : bool, default True
            Whether to test and compare the models, or only train them.
        scheduler : str, optional
            The address of a Dask scheduler to execute the runs on.

        Returns
        -------
        SweepResult
            Its `runs`, `comparisons` and `errors`.

        Examples
        --------
        >>> result = run_sweep(seeds=[0, 1, 2], sweep={"width": [64, 128]})  # doctest: +SKIP
        """
        options = RunOptions(
            Dataset() if data is None else data,
            *(recipe, overrides, None, epochs, device, threads, folder, model, init),
            videos=videos,
            weights=weights,
            mean=mean,
            seeds=seeds,
            sweep=sweep,
            config=config,
        )
        return self.execute_sweep(self.family.read_options(options), evaluate, scheduler)

    def execute_sweep(
        self, options: RunOptions, evaluate: bool, scheduler: str | None
    ) -> SweepResult:
        """Do the work of `run_sweep`, for the result of `ModelFamily.read_options`."""
        result = self._open_runs(options, evaluate, scheduler)
        _require_comparable(result.runs, evaluate)
        for first, *_ in result.runs.values():
            # This validates every combination before any trains, and lets the runs share features.
            with first.lock(testing=evaluate):
                if not first.external_model:
                    self.prepare_features(first).features.close()
        labeled = [(label, run) for label, runs in result.runs.items() for run in runs]
        job = partial(_try_stage, self.evaluate_run if evaluate else self.train)
        logger.info("%d runs; each one's history.csv shows its progress", len(labeled))
        errors = map_runs(job, [run for _, run in labeled], scheduler=scheduler)
        for number, ((label, run), error) in enumerate(zip(labeled, errors, strict=True), 1):
            logger.info("%d of %d: %s", number, len(labeled), run.directory)
            if error:
                result.errors.setdefault(label, error)
                logger.warning("%s", error)
        finished = {
            label: runs for label, runs in result.runs.items() if label not in result.errors
        }
        if evaluate and finished:
            with use_log_level("WARNING"):
                result.comparisons = self.compare_runs(finished)
            _write_comparisons(result)
        return result

    def _open_runs(self, options: RunOptions, evaluate: bool, scheduler: str | None) -> SweepResult:
        directory = Path(options.run) if options.run else None
        if directory and any((directory / name).exists() for name in ("run.json", "model.npz")):
            raise InputError(
                f"{directory}: holds one run, not a sweep; name another RUN= (--run), and reuse "
                f"its options with CONFIG={directory / 'config.toml'} (--config)"
            )
        points = list_grid_points(options)
        for _, point_options in points:  # Reject invalid settings before any video is encoded.
            if not (options.init or options.model):
                self._get_recipe(point_options).override(point_options.settings)
        if options.videos:
            if evaluate and not options.data.tests:
                raise InputError("no test annotations were given; set TEST= (--test)")
            directory = directory or Path(f"{self.video_family.get_directory(options)}-sweep")
        systems: Systems = defaultdict(list)
        for point, point_options in points:
            values = {name: value for name, value in point.items() if name != "seed"}
            run = self._open_point(point_options, values, directory, scheduler)
            systems[format_settings(values) or run.recipe].append(run)
        names = [run.directory.name for runs in systems.values() for run in runs]
        default = Path("runs", self.family.model_type, f"sweep-{compute_fingerprint(names)[:6]}")
        return SweepResult(dict(systems), directory or default)

    def _get_recipe(self, options: RunOptions) -> S:
        default = self.video_family.recipe if options.videos else DEFAULT_RECIPE
        return get_recipe(self.family.recipes, options.recipe or default)

    def _open_point(
        self,
        options: RunOptions,
        values: dict[str, Any],
        parent: Path | None,
        scheduler: str | None,
    ) -> Run[S]:
        """Open the run that has the swept `values`, in the directory `parent` if there is one."""
        if not (options.videos or options.model or options.init):
            # Without a recipe, an existing directory would supply its own settings.
            options = replace(options, recipe=options.recipe or DEFAULT_RECIPE)
        if parent:
            seed = self._get_recipe(options).parse_overrides(options.settings).get("seed", 0)
            name = "-".join(filter(None, [_format_label(values), f"seed{seed}"]))
            options = replace(options, run=parent / name)
        if options.videos:
            with self.video_family.open_run(options, scheduler) as run:
                return run
        run = self.family.resolve_run(options)
        # A default directory's name has only the recipe and the settings that need retraining.
        named = () if options.model else {"recipe", *run.settings.get_training_values()}
        if not parent and (unnamed := {k: v for k, v in values.items() if k not in named}):
            directory = f"{run.directory}-{_format_label(unnamed)}"
            run = self.family.resolve_run(replace(options, run=directory))
        return run


def _format_label(values: Mapping[str, Any]) -> str:
    text = format_settings(values)
    return sanitize_name(text) if len(text) < MAX_LABEL_LENGTH else compute_fingerprint(text)


def _try_stage(stage: Callable[[Run], object], run: Run) -> str | None:
    """Return the error message of `stage`, if it fails, so that the other runs can finish."""
    try:
        with use_log_level("WARNING"):
            stage(run)
    except InputError as error:
        return str(error)
    return None


def _require_comparable(systems: Systems, evaluate: bool) -> None:
    """Reject existing runs whose data, settings or epochs differ where the sweep does not vary."""

    def get_values(run: Run) -> dict[str, Any]:
        values = asdict(run.settings) | {"seed": 0}
        if evaluate and not (run.external_model or run.epochs_explicit) and run.model.exists():
            values["epochs"] = load_checkpoint(run.model, run.model_type, ()).settings["epochs"]
        return values

    baseline = next(iter(systems.values()))[0]
    for first, *others in systems.values():
        for run in first, *others:
            if not run.video_options and run.data.to_dict() != baseline.data.to_dict():
                raise InputError(
                    f"{run.directory}: has other data than {baseline.directory}; name the data "
                    "with FEATURES=, TRAIN= and TEST=, or DATASET="
                )
        expected = [(first, run) for run in others]
        # Epochs are not part of a directory's name, so they can also differ across combinations.
        expected += [(baseline, first)] * (first.settings.epochs == baseline.settings.epochs)
        for reference, run in expected:
            a, b = get_values(reference), get_values(run)
            names = a if reference is first else ["epochs"]
            if changed := {name: a[name] for name in names if a[name] != b[name]}:
                raise InputError(
                    f"{reference.directory}: has {format_settings(changed)}, unlike "
                    f"{run.directory}; give one value for all runs with SET= (--set), or name "
                    "another RUN= (--run)"
                )


def _write_comparisons(result: SweepResult) -> None:
    from lasagne_daps.common.scoring.reports import write_comparison

    for task, comparison in result.comparisons.items():
        for label, system in comparison["systems"].items():
            runs = result.runs[label]
            codes = {code for run in runs for code in read_code_versions(run.model, run.model_type)}
            if codes - {get_code_version()}:
                system["notes"].append(f"trained by the code {', '.join(sorted(codes))}")
        write_json(result.directory / f"comparison-{task}.json", comparison)
        for suffix in REPORT_SUFFIXES:
            write_comparison(result.directory / f"comparison-{task}{suffix}", comparison)
