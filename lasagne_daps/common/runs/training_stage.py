"""The training stage of a run: decide whether to start, resume or skip training."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import compute_checksum
from lasagne_daps.common.runs.checkpoints import (
    Checkpoint,
    get_values,
    load_checkpoint,
    read_code_versions,
    set_values,
)
from lasagne_daps.common.runs.config_writer import write_config
from lasagne_daps.common.runs.history import plot_history, write_history
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.training_loop import EpochMetrics, Trainable, run_epochs
from lasagne_daps.common.runs.validation import compute_video_digests, get_training_digests
from lasagne_daps.common.version import get_code_version


def update_model(
    run: Run,
    data_digest: str,
    make_trainer: Callable[[], Trainable],
    *,
    extend: bool = True,
    count_extra_epochs: Callable[[Sequence[EpochMetrics]], int] = lambda history: 0,
    resolve_epochs: Callable[[int, Sequence[EpochMetrics]], int] = lambda epochs, history: epochs,
) -> None:
    """Train the model of a locked run, unless it is up to date.

    Parameters
    ----------
    run : Run
        The run whose `model.npz` to update.
    data_digest : str
        A fingerprint of the training data. A model trained on other data is archived.
    make_trainer : callable
        Builds the trainer. It is called only if there are epochs to run.
    extend : bool
        Whether to continue a model that was requested with fewer epochs than its recipe's.
    count_extra_epochs : callable
        Returns, from the history, the number of epochs that precede those of `settings.epochs`,
        such as pretraining epochs.
    resolve_epochs : callable
        Returns the number of epochs that a value of `settings.epochs` stands for, given the
        history. The checkpoint stores the unresolved value.
    """
    stored = load_checkpoint(run.model, run.model_type, ()) if run.model.exists() else None
    resumed = stored if stored and stored.about["inputs"] == data_digest else None
    epochs, history = run.settings.epochs, resumed.history if resumed else []
    if resumed and not run.epochs_explicit:
        requests = [resumed.settings["epochs"], *([epochs] if extend else [])]
        epochs = max(requests, key=lambda request: resolve_epochs(request, history))
    finished_epochs = len(history) - count_extra_epochs(history)
    if finished_epochs > resolve_epochs(epochs, history):
        raise InputError(
            f"{run.model}: already has {finished_epochs} epochs; "
            "leave out EPOCHS=, or use another directory with RUN="
        )
    if stored and not resumed and stored.about.get("init") and not run.init:
        raise InputError(f"{run.model}: its training data have changed; give its INIT= again")
    title = f"{run.model_type}, {run.recipe} recipe, {run.data.get_label()}"

    def count_epochs() -> int:
        return epochs and count_extra_epochs(history) + resolve_epochs(epochs, history)

    def write_curves() -> None:
        write_history(history, run.directory / "history.csv")
        plot_history(history, title, run.directory / "loss.png")

    if not resumed or len(history) < count_epochs():
        trainer = make_trainer()
        trainer.history = history
        checkpoint = _make_checkpoint(run, trainer, resumed, data_digest, epochs)
        if resumed:
            logger.info("Resuming after epoch %d", len(history))
            saved = load_checkpoint(run.model, run.model_type, ("weights", "state"))
            checkpoint.weights = saved.weights
            set_values(trainer.weights | trainer.state, saved.weights | saved.state, run.model)
        elif stored:
            run.archive_model("The training data have changed")
        write_config(run, testing=False, checkpoint=checkpoint)
        run_epochs(trainer, checkpoint, run.model, count_epochs, title)
    write_config(run, testing=False)
    if history:
        run.run_stage(["loss.png", "history.csv"], history, write_curves)


def _make_checkpoint(
    run: Run, trainer: Trainable, resumed: Checkpoint | None, data_digest: str, epochs: int
) -> Checkpoint:
    from lasagne_daps.common.runtime.cpu.threads import get_thread_count

    earlier_versions = read_code_versions(run.model, run.model_type) if resumed else []
    metadata = {
        "recipe": run.recipe,
        "inputs": data_digest,
        "threads": get_thread_count(),
        "code": [*dict.fromkeys([*earlier_versions, get_code_version()])],
        "init": resumed.about.get("init") if resumed else run.init and compute_checksum(run.init),
    }
    with run.lock() as inputs:
        pca = inputs.features.pca
        metadata["videos"] = sorted(compute_video_digests(inputs.features, inputs.training.videos))
    if resumed:
        metadata["init_videos"] = resumed.about.get("init_videos", [])
    elif run.init and read_code_versions(run.init, run.model_type):
        initial = load_checkpoint(run.init, run.model_type, ())
        metadata["init_videos"] = get_training_digests(initial.about)
    settings, weights = asdict(replace(run.settings, epochs=epochs)), get_values(trainer.weights)
    return Checkpoint(
        run.model_type, settings, trainer.about | metadata, weights, trainer.history, pca=pca
    )
