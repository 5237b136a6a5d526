"""Train WS-DEC from a directory of videos and their sentences, in one resumable call."""

import math
from collections.abc import Callable

from lasagne_daps.common.features.time_base import get_extraction_stride
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.options import RunOptions
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.settings import Overrides
from lasagne_daps.common.runs.video_run import VideoFamily, Videos
from wsdec_theano.inference.checkpoint_io import load_model
from wsdec_theano.recipes import FRAMES_PER_STEP, Settings
from wsdec_theano.stages import FAMILY, train

# The frame rate at which the paper's step of `FRAMES_PER_STEP` frames was chosen.
_REFERENCE_FPS = 30


def train_captioner(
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
    """Extract features from the annotated videos of a directory, and train WS-DEC on them.

    The inputs are validated before any video is encoded.

    Parameters
    ----------
    videos : path
        A directory of videos.
    data : Dataset
        The sentences, with or without timestamps, and no features. Its `stride` overrides the
        default of about half a second.
    folder : path, optional
        The run directory, which also holds the features. By default, one under `runs/`.
    weights, mean : path, optional
        The encoder's files, as for `lasagne_daps.extract_features`.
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
        The trained run. `run.model` captions, localizes and searches videos.

    Examples
    --------
    >>> run = train_captioner("clips", Dataset(train="sentences.csv"))  # doctest: +SKIP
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
    """Return the feature stride of `init`, or the power of two nearest to the paper's period."""
    if options.init:
        metadata = load_model(options.init)[0].about
        return get_extraction_stride(metadata, max(FRAMES_PER_STEP, metadata["stride"]), common_fps)
    return 2 ** max(0, round(math.log2(FRAMES_PER_STEP * common_fps / _REFERENCE_FPS)))


VIDEO_FAMILY = VideoFamily(FAMILY, "captioner", _choose_stride)
