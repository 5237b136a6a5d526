"""Train a detector from a directory of videos and their annotations, in one resumable call."""

import math
from collections.abc import Callable

import numpy as np

from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.options import RunOptions
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.settings import Overrides, get_recipe
from lasagne_daps.common.runs.video_run import VideoFamily, Videos
from lasagne_daps.inference.checkpoint_io import load_model
from lasagne_daps.recipes import FIT, RECIPES, Settings
from lasagne_daps.stages.training import FAMILY, train
from lasagne_daps.training.auto_config import choose_step_size


def train_detector(
    videos: PathLike | None = None,
    data: Dataset | None = None,
    *,
    folder: PathLike | None = None,
    weights: PathLike | None = None,
    mean: PathLike | None = None,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
    scheduler: str | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    init: PathLike | None = None,
    retrain: bool = False,
    threads: int | None = None,
    config: PathLike | None = None,
    on_trained: Callable[[Run[Settings]], object] | None = None,
) -> Run[Settings]:
    """Extract features from the annotated videos of a directory, and train a detector on them.

    The inputs are validated before any video is encoded.

    Parameters
    ----------
    videos : path
        A directory of videos, or one video.
    data : Dataset
        The annotations, without features. Its `stride` overrides the automatic choice.
    folder : path, optional
        The run directory, which also holds the features. By default, one under `runs/`.
    weights, mean : path, optional
        The encoder's files, as for `extract_features`.
    recipe : str, default "tuned"
        A key of `RECIPES`.
    overrides, device, seed, epochs, init, retrain, threads
        As for `open_run`. With `init`, the videos are encoded as they were for that model.
    config : path, optional
        As for `open_run`. It may also name `videos` and `data`.
    scheduler : str, optional
        The address of a Dask scheduler to encode the videos on.
    on_trained : callable, optional
        Called with the trained run while no other call can change its directory, such as
        `evaluate_run`.

    Returns
    -------
    Run
        The trained run. `run.model` is the detector, and `evaluate_run(run)` scores it if `data`
        has a test file.

    Examples
    --------
    >>> run = train_detector("street", Dataset(train="street/train.csv"))  # doctest: +SKIP
    """
    options = RunOptions(
        Dataset() if data is None else data,
        *(recipe, overrides, seed, epochs, device, threads, folder, None, init, retrain),
        videos=videos,
        weights=weights,
        mean=mean,
        config=config,
    )
    with VIDEO_FAMILY.open_run(FAMILY.read_options(options), scheduler) as run:
        train(run)
        if on_trained:
            on_trained(run)
    return run


def _choose_stride(options: RunOptions, videos: Videos, common_fps: float) -> int:
    """Return the feature stride that `init` or an explicit T needs, or one for the actions."""
    if options.init:
        return load_model(options.init, None, "")[1].spacing
    if (settings := get_recipe(RECIPES, str(options.recipe)).override(options.settings)).T != FIT:
        return settings.spacing
    actions = np.concatenate([np.diff(video.seconds())[:, 0] for video in videos.values()])
    lengths = np.array([video.duration for video in videos.values()])
    # Round to a power of two, so that adding annotations seldom invalidates the features.
    return 2 ** round(math.log2(choose_step_size(actions * common_fps, lengths * common_fps)))


VIDEO_FAMILY = VideoFamily(FAMILY, "detector", _choose_stride)
