"""A run: one model's directory, data and settings, with caching of its stages."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout

from lasagne_daps.common.errors import InputError, logger, require_type, translate_errors
from lasagne_daps.common.files import (
    PathLike,
    compute_checksum,
    compute_fingerprint,
    reject_input_overwrite,
    write_atomically,
)
from lasagne_daps.common.runs.checkpoints import load_checkpoint, read_code_versions
from lasagne_daps.common.runs.checksums import get_cached_checksum
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.options import RunOptions, make_absolute_path
from lasagne_daps.common.runs.record import read_record, write_record
from lasagne_daps.common.runs.settings import BaseSettings, format_settings
from lasagne_daps.common.runs.timing import format_time_axis
from lasagne_daps.common.runs.validation import Inputs
from lasagne_daps.common.runtime import device as devices
from lasagne_daps.common.version import get_code_version

S = TypeVar("S", bound=BaseSettings)

_held_locks: set[tuple[int, Path]] = set()


@dataclass
class Run(Generic[S]):
    """A training and evaluation run, as returned by `open_run`.

    Attributes
    ----------
    model_type : {"daps", "wsdec"}
        The model that the run trains.
    directory : Path
        The directory of the model and its results.
    data : Dataset
        The features and annotations.
    recipe : str
        The name of the recipe.
    settings : Settings
        The recipe's settings, with the overrides applied.
    device : {"cpu", "cuda"}
        The device that runs the networks.
    validate_inputs : callable
        Takes the run and whether it is being tested, and returns its validated `Inputs`.
    external_model : Path or None
        A model to evaluate instead of training one.
    init : Path or None
        A model to start training from.
    epochs_explicit : bool
        Whether the user set `epochs`.
    retrain : bool
        Whether to archive a model that another version of the code trained, and train again.
    threads : int or None
        The number of threads that the stages use. None means one for each core.
    trained_with : dict
        Inference settings that have other values during training than in `settings`.
    scoring_options : dict
        The `protocol` or `evaluator_version` that `evaluate_run` uses by default.
    video_options : RunOptions or None
        For a run from videos: the videos, encoder and annotations behind `data`, with checksums.
    root : Path
        The working directory of `open_run`. The paths in `config.toml` are relative to it.
    """

    model_type: str
    directory: Path
    data: Dataset
    recipe: str
    settings: S
    device: str
    validate_inputs: Callable[["Run[S]", bool], Inputs]
    external_model: Path | None = None
    init: Path | None = None
    epochs_explicit: bool = False
    retrain: bool = False
    threads: int | None = None
    trained_with: dict[str, Any] = field(default_factory=dict)
    scoring_options: dict[str, Any] = field(default_factory=dict)
    video_options: RunOptions | None = None
    root: Path = field(default_factory=Path.cwd)
    _inputs: Inputs | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def model(self) -> Path:
        """The checkpoint that this run evaluates."""
        return self.external_model or self.directory / "model.npz"

    def make_absolute(self) -> "Run[S]":
        """Return a copy that works in a process with another working directory."""
        return replace(
            self,
            directory=self.directory.resolve(),
            data=self.data.map_paths(make_absolute_path),
            external_model=self.external_model and make_absolute_path(self.external_model),
            init=self.init and make_absolute_path(self.init),
        )

    @contextmanager
    def lock(self, *, testing: bool = False) -> Iterator[Inputs]:
        """Validate the inputs and lock the directory, waiting for any other process.

        The lock is reentrant, and nested calls do not validate again.
        """
        if self.external_model and not testing:
            raise InputError(
                f"{self.external_model}: MODEL= (--model) is only evaluated; to continue "
                "training from it, give it as INIT= (--init)"
            )
        if self._inputs:
            yield self._inputs
            return
        inputs = self.validate_inputs(self, testing)
        with inputs.features, lock_directory(self.directory) as waited, ExitStack() as stack:
            if waited:  # The other process may have replaced the inputs or the model.
                inputs = self.validate_inputs(self, testing)
                stack.enter_context(inputs.features)
            self._record, self._input_checksums = read_record(self.directory), dict[Path, str]()
            self._check_existing_model()
            time_axis = format_time_axis(inputs.interpretation["time_axis"])
            logger.info("%s", time_axis, extra={"print_once": True})
            for partial_file in self.directory.glob(".*.partial*"):
                partial_file.unlink()
            if self.threads:
                from lasagne_daps.common.runtime.cpu.threads import use_thread_count

                stack.enter_context(use_thread_count(self.threads))
            try:
                self._inputs = inputs
                yield inputs
            finally:
                self._inputs = None

    @contextmanager
    def use_training_settings(self) -> Iterator[None]:
        """Apply `trained_with` during a block. Training measures its thresholds with these."""
        settings, self.settings = self.settings, self.settings.override(self.trained_with)
        try:
            yield
        finally:
            self.settings = settings

    def run_stage(
        self,
        outputs: list[str],
        inputs: Any,
        build: Callable[[], object],
        shareable: bool = False,
        code_independent: bool = False,
    ) -> Path:
        """Call `build`, unless the stage's outputs are up to date.

        Parameters
        ----------
        outputs : list of str
            The names of the files that `build` writes in the run directory.
        inputs
            A JSON-serializable value that changes whenever the outputs would.
        build : callable
            Writes the outputs.
        shareable : bool
            Hard-link the outputs from a sibling run directory that has them for these `inputs`.
        code_independent : bool
            Keep the outputs when the package's source changes.

        Returns
        -------
        Path
            The first output.
        """
        digest = compute_fingerprint(inputs if code_independent else [inputs, get_code_version()])
        for output in outputs:
            reject_input_overwrite(self.directory / output, *self.data.paths)

        def get_state(directory: Path = self.directory) -> dict[str, str]:
            paths = [directory / output for output in outputs]
            checksums = {path.name: self.get_checksum(path) for path in paths if path.exists()}
            return {"inputs": digest, **checksums}

        def link_from_sibling() -> bool:
            for sibling in (record.parent for record in self.directory.parent.glob("*/run.json")):
                with suppress(OSError, InputError):
                    sibling_state = read_record(sibling).get("stages", {}).get(outputs[0], {})
                    if sibling_state.get("inputs") == digest and sibling_state == get_state(
                        sibling
                    ):
                        for output in outputs:
                            with write_atomically(self.directory / output) as temporary_path:
                                temporary_path.hardlink_to(sibling / output)
                        return True
            return False

        stages = self._record.setdefault("stages", {})
        if stages.get(outputs[0]) != get_state():
            if not (shareable and link_from_sibling()):
                build()
            stages[outputs[0]] = get_state()
            self.update_record()
        return self.directory / outputs[0]

    def get_checksum(self, path: PathLike) -> str:
        """Return a file's checksum. Those of large files are cached in the run record."""
        cache = dict(self._record.get("checksums", {}))
        checksum = get_cached_checksum(path, cache)
        if cache != self._record.get("checksums", {}):
            self.update_record(checksums=cache)
        return checksum

    def get_input_checksum(self, path: PathLike) -> str:
        """Return an input's checksum. While the run is locked, edits do not alter it."""
        if not self._inputs:
            return get_cached_checksum(path, read_record(self.directory).get("checksums", {}))
        if Path(path) not in self._input_checksums:
            self._input_checksums[Path(path)] = self.get_checksum(path)
        return self._input_checksums[Path(path)]

    def get_metadata(self) -> dict[str, Any]:
        """Return the recipe, settings, device, model, code and inputs behind the results."""
        return {
            "recipe": self.recipe,
            "settings": asdict(self.settings),
            "device": devices.describe_device(),
            "model_sha256": self.get_checksum(self.model),
            "code": get_code_version(),
            "trained_by": read_code_versions(self.model, self.model_type),
            "interpretation": self._inputs.interpretation if self._inputs else None,
        }

    def format_footer(self, metadata: dict[str, Any]) -> str:
        """Format the lines to print under the scores whose `get_metadata()` is `metadata`."""
        lines = [f"Results are in {self.directory}"]
        if (code := metadata["trained_by"]) not in ([], [metadata["code"]]):
            lines.insert(0, f"The model was trained by other code: {', then '.join(code)}")
        return "\n".join(lines)

    def archive_model(self, reason: str) -> None:
        """Rename the run's model to `model-<checksum>.npz`, so that a new one can be trained."""
        archived = self.model.rename(
            self.directory / f"model-{self.get_checksum(self.model)[:8]}.npz"
        )
        logger.info("%s; the earlier model is now %s", reason, archived)

    def update_record(self, **entries: Any) -> None:
        """Add `entries` to the `run.json` of the locked run, and save it."""
        self._record |= entries
        if not (self.external_model and "data" in self._record):
            self._record["data"] = self.data.to_dict()
        write_record(self.directory, self._record)

    def _check_existing_model(self) -> None:
        """Reject a directory whose model was trained with other data or settings."""
        if self.external_model or not self.model.exists():
            return
        if self.retrain and read_code_versions(self.model, self.model_type) != [get_code_version()]:
            self.archive_model("The code has changed")
            return
        checkpoint = load_checkpoint(self.model, self.model_type, ())
        if self.init and checkpoint.about.get("init") != compute_checksum(self.init):
            raise InputError(
                f"{self.model}: did not start from {self.init}; use another directory with RUN="
            )
        if changed := self.settings.from_stored(checkpoint.settings).diff_training_values(
            self.settings
        ):
            raise InputError(
                f"{self.model}: was trained with {format_settings(changed)}; "
                "use the same settings, or another directory with RUN="
            )
        sources = [str(path) for path in Dataset(**self._record.get("data", {})).trains]
        requested = [str(Path(path).resolve()) for path in self.data.trains] or sources
        if sources and requested != sources and all(Path(path).exists() for path in sources):
            raise InputError(
                f"{self.model}: was trained on {', '.join(sources)}; use another directory with "
                "RUN=, or evaluate it with MODEL="
            )


@contextmanager
def lock_directory(directory: Path) -> Iterator[bool]:
    """Create and lock `directory`, and yield whether that had to wait for another process.

    The lock is reentrant within a thread.
    """
    key = threading.get_ident(), directory.resolve()
    if key in _held_locks:
        yield False
        return
    lock, waited = FileLock(directory / ".lock"), False
    with translate_errors(directory, "choose another with RUN=", "cannot be written", OSError):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for the other process in %s", directory)
            lock.acquire()
            waited = True
    _held_locks.add(key)
    try:
        yield waited
    finally:
        _held_locks.remove(key)
        lock.release()


def lock_run(run: Run, *, testing: bool = False) -> AbstractContextManager[Inputs]:
    """Check that a user-supplied `run` is a `Run`, and return `run.lock(testing=testing)`."""
    require_type("run", run, Run, "what `open_run` returns")
    return run.lock(testing=testing)
