"""Computing T, K and `scales` from the annotations, and checking that a training set suffices."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.settings import format_value
from lasagne_daps.recipes import FIT, MAX_SCALE, POOLED_SPACING, Settings

MAX_STEP = 1024
# A data set with fewer actions gets fewer anchors, and detects from sliding windows.
SMALL_DATASET_ACTIONS = 128
# If a larger fraction of the actions exceeds the largest window, the window limits the score.
MAX_TOO_LONG_FRACTION = 0.1


def choose_step_size(action_lengths: Any, video_lengths: Any) -> int:
    """Choose the frames per LSTM step, given the lengths of the actions and videos in frames."""
    short_length, median_length = np.percentile(action_lengths, [10, 50])
    upper_bounds = (
        median_length / 5,  # A typical action spans at least 5 steps.
        short_length / 1.5,  # A short action spans at least 1.5 steps.
        np.sum(action_lengths) / 128,  # There are at least 128 steps of action to learn from.
        np.median(video_lengths) / 64,  # Windows have room to slide.
    )
    return int(np.clip(min(upper_bounds), 1, MAX_STEP))


def compute_auto_settings(
    settings: Settings, lengths: np.ndarray, video_lengths: Any, stride: int
) -> dict[str, Any]:
    """Compute a value for each setting that is `FIT`, from the actions' `lengths` in frames."""
    values: dict[str, Any] = {}
    pooled = settings.step_input == "pooled"
    if settings.T == FIT:
        min_step = max(stride, 2 * POOLED_SPACING) if pooled else stride
        max_step = choose_step_size(lengths, video_lengths)
        doublings = max(0, math.floor(math.log2(max_step / min_step)))
        values["T"] = settings.N * min_step * 2**doublings
    if settings.scales == (FIT,):
        # The largest window covers nearly any action with its context, or nearly any whole video.
        max_window = min(3 * np.percentile(lengths, 99), np.percentile(video_lengths, 99))
        max_scale = 1 if pooled else np.clip(max_window / values.get("T", settings.T), 1, MAX_SCALE)
        values["scales"] = tuple(2**i for i in range(math.ceil(math.log2(max_scale)) + 1))
    if settings.K == FIT:
        # The anchored readout shares weights between anchors, so K may exceed the action count.
        if settings.readout == "anchored":
            values["K"] = 128 if len(lengths) >= SMALL_DATASET_ACTIONS else 64
        else:
            values["K"] = int(np.clip(len(lengths) // 2, 1, 64))
    return values


def resolve_settings(
    actions: Mapping[str, np.ndarray],
    n_frames: Mapping[str, int],
    stride: int,
    settings: Settings,
    source: PathLike,
    has_anchors: bool = False,
) -> tuple[Settings, dict[str, Any]]:
    """Compute the automatic settings, and check that there are enough actions to train with them.

    Parameters
    ----------
    actions : mapping of str to ndarray, shape (M, 2)
        The (start, end) frames of each training video's actions.
    n_frames : mapping of str to int
        The length of each training video.
    stride : int
        The frames between feature vectors.
    settings : Settings
        The requested settings, in which T, K and `scales` may be `FIT`.
    source : path-like
        The annotation file, for error messages.
    has_anchors : bool
        Whether an initial model provides the anchors.

    Returns
    -------
    settings : Settings
        The settings to train with.
    computed : dict
        The values that replaced `FIT`.
    """
    if not len(lengths := get_action_lengths(actions)):
        raise InputError(f"{source}: the training videos have no actions; annotate some")
    computed = compute_auto_settings(settings, lengths, list(n_frames.values()), stride)
    settings = replace(settings, **computed)
    if settings.training_windows == "balanced":
        min_frames = settings.T * min(settings.scales)
        lengths = get_action_lengths(
            {video: actions[video] for video in actions if n_frames[video] >= min_frames}
        )
        if not len(lengths):
            raise InputError(
                f"{source}: no video with an action is as long as a window of T={settings.T} "
                'frames; use SET="training_windows=grid", or a smaller T'
            )
    n_usable = (lengths <= settings.T * max(settings.scales)).sum()
    needs_k = not (has_anchors or settings.readout == "anchored" or settings.anchors == "grid")
    if n_usable < (settings.K if needs_k else 1):
        raise InputError(
            f"{source}: {n_usable} actions fit in a training window of T={settings.T} frames, too "
            f"few for K={settings.K} anchors; use RECIPE=tuned, which computes T and K from the "
            'data, or change them with SET="K=... T=..."'
        )
    return settings, computed


def get_action_lengths(actions: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the lengths of all videos' (start, end) actions."""
    return np.diff(np.concatenate([np.zeros((0, 2)), *actions.values()]))[:, 0]


def describe_long_actions(lengths: np.ndarray, settings: Settings) -> str | None:
    """Return a note with better settings if too many action `lengths` exceed the largest window."""
    max_window = settings.T * max(settings.scales)
    n_too_long = (lengths > max_window).sum()
    if n_too_long <= MAX_TOO_LONG_FRACTION * len(lengths):
        return None
    auto_scales = Settings(T=settings.T, N=1, scales=(FIT,))
    scales = compute_auto_settings(auto_scales, lengths, [lengths.max()], 1)["scales"]
    hint = "" if settings.step_input == "pooled" else f', or SET="scales={format_value(scales)}"'
    return (
        f"{n_too_long} of {len(lengths)} actions are longer than the largest window, of "
        f"{max_window:g} frames (T={settings.T}), which limits the score; "
        f"train with RECIPE=tuned{hint}"
    )
