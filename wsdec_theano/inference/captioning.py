"""Captioning and localizing the videos of a feature file, given a checkpoint's path."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.annotations.proposals import Proposals, read_segments
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError, logger, require_positive, require_type
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.time_axis import get_duration, infer_fps
from lasagne_daps.common.features.time_base import TimeBase
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.settings import Overrides
from wsdec_theano.inference.predictor import Model
from wsdec_theano.submissions import Submission


def caption(
    model: PathLike,
    features: Features,
    videos: Sequence[str] | None = None,
    *,
    segments: Any = None,
    durations: Mapping[str, float] | None = None,
    fps: float | None = None,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
    scheduler: str | None = None,
) -> Submission:
    """Detect and caption each video's events, by Algorithm 2.

    Parameters
    ----------
    model : str or path
        A checkpoint.
    features : Features
        The result of `open_features`.
    videos : list of str, optional
        The names of the videos to caption. By default, all of `features`.
    segments : str, path, mapping or Proposals, optional
        If given, exactly these segments are captioned, in their order. Pass a file of annotations
        or proposals, a dictionary of (n, 2) starts and ends in seconds, or the result of
        `lasagne_daps.propose`.
    durations : mapping of str to float, optional
        Each video's length in seconds. By default, its frame count divided by its frame rate.
    fps : float, optional
        The frame rate of videos for which `features` stores none. By default, the frame rate of
        the training videos, if the checkpoint records one.
    recipe, overrides, device
        As in `load`.
    scheduler : str, optional
        The address of a Dask scheduler. By default, the work runs in this process.

    Returns
    -------
    Submission
        Each video's events, in seconds. Save it with `write_submission` or `write_results`.

    See Also
    --------
    load : The same for a single array of features, with an example.
    """
    require_type("videos", videos, list | tuple | None, "a list of names")
    predictor = Model.open(model, recipe, overrides, device)
    require_type("features", features, Features, "the result of `open_features`")
    names, bounds, metadata = features.names if videos is None else videos, None, predictor.about
    if segments is None:
        seconds = _resolve_durations(features, names, durations, fps, metadata)
    else:
        seconds, bounds = _resolve_segments(segments, features, names, durations, fps, metadata)
    events = predictor.caption_videos(features, seconds, bounds, scheduler)
    return Submission(events, features.synthetic or metadata["synthetic"])


def localize(
    model: PathLike,
    features: Features,
    sentences: Mapping[str, Sequence[str]],
    *,
    durations: Mapping[str, float] | None = None,
    fps: float | None = None,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
    strict: bool = True,
) -> Submission:
    """Predict the segment that each sentence describes.

    Parameters
    ----------
    model : str or path
        A checkpoint.
    features : Features
        The result of `open_features`.
    sentences : mapping of str to list of str
        The queries for each video.
    durations, fps
        As in `caption`.
    recipe, overrides, device
        As in `load`.
    strict : bool
        If true, a sentence with no word in the model's vocabulary raises `InputError`. If false,
        up to half of the sentences may have none, and each of those is assigned its whole video.

    Returns
    -------
    Submission
        For each video, one event per sentence, in order and in seconds.
    """
    require_type("sentences", sentences, Mapping, "a dictionary of each video's sentences")
    predictor = Model.open(model, recipe, overrides, device)
    require_type("features", features, Features, "the result of `open_features`")
    seconds = _resolve_durations(features, list(sentences), durations, fps, predictor.about)
    events = predictor.localize_videos(features, seconds, sentences, strict)
    synthetic = features.synthetic or predictor.about["synthetic"]
    return Submission(events, synthetic, sentences_given=True)


def _resolve_segments(
    segments: Any,
    features: Features,
    names: Sequence[str],
    durations: Mapping[str, float] | None,
    fps: float | None,
    metadata: Mapping[str, Any],
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Return the durations of the videos that have `segments`, and the segments in seconds."""
    proposals = segments if isinstance(segments, Proposals) else read_segments(segments)
    matched = match_names(names, proposals.videos, strict=True)
    if not matched:
        raise InputError(
            f"the segments (for videos such as {next(iter(proposals.videos), None)!r}) share no "
            f"video with {features.path}; use the same video names in both"
        )
    if missing := len(proposals.videos) - len(match_names(proposals.videos, features.names)):
        logger.warning("%s: has no features for %d videos of the segments", features.path, missing)
    stated_fps = {name: proposals.videos[other].fps for name, other in matched.items()}
    known = {
        name: get_duration(features, name, value)
        for name, value in stated_fps.items()
        if value and not (features.fps(name) or fps)
    }
    known |= dict(durations or {})
    names = [name for name in names if name in matched]
    seconds = _resolve_durations(features, names, known, fps, metadata)
    return seconds, {
        name: proposals.get_segments(
            matched[name],
            "seconds",
            (features.fps(name) or fps or infer_fps(features, name, duration))
            / features.get_frame_scale(name),
            "the segments",
            duration,
        )
        for name, duration in seconds.items()
    }


def _resolve_durations(
    features: Features,
    names: Sequence[str],
    durations: Mapping[str, float] | None,
    fps: float | None,
    metadata: Mapping[str, Any],
) -> dict[str, float]:
    """Return each video's seconds, from `durations` or else from the first known frame rate."""
    require_type("durations", durations, Mapping | None, "a dictionary of each video's seconds")
    require_positive("fps", fps)
    seconds, training_fps = dict(durations or {}), metadata["fps"]
    base = TimeBase.from_metadata(metadata)
    if training_fps and features.stride != base.stride and base.fps != base.source_fps:
        training_fps = base.source_fps  # The training features' own rate, before their conversion.
    video_fps = {name: features.fps(name) or fps for name in names if name not in seconds}
    if unknown := [name for name, value in video_fps.items() if not value]:
        # Report incompatible features first, because that is the more important error.
        features.validate_for_model(metadata, unknown)
        if not training_fps:
            raise InputError(
                f"{features.path}, video {unknown[0]!r}: its length in seconds is unknown; "
                "pass --fps, or --annotations with durations"
            )
        logger.warning(
            "Times assume the training videos' %.3g fps; pass --fps to override it", training_fps
        )
    for name, value in video_fps.items():
        seconds[name] = get_duration(features, name, value or training_fps)
    return {name: seconds[name] for name in names}
