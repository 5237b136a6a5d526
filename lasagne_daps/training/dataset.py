"""The DAPs training set: features, action segments, training windows and a validation split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.annotations.alignment import AlignedAnnotations
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import compute_fingerprint
from lasagne_daps.common.runs.training_loop import split_validation
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import Settings
from lasagne_daps.training.auto_config import resolve_settings
from lasagne_daps.training.sampling import select_training_windows


class TrainingPlan(NamedTuple):
    """The decisions that follow from the annotations, before any feature vector is read.

    Attributes
    ----------
    settings : Settings
        The settings, with `fitted` applied.
    fitted : dict
        The settings that were derived from the data.
    actions : dict of ndarray
        For each training video, its (n, 2) action segments as (start, end) frames.
    held_out : list of str
        The validation videos.
    initial_model : Path or None
        A model whose anchors are reused.
    """

    settings: Settings
    fitted: dict[str, Any]
    actions: dict[str, np.ndarray]
    held_out: list[str]
    initial_model: Path | None

    @property
    def spacing(self) -> int:
        """Frames between the vectors that training reads. Balanced windows start at any frame."""
        return 1 if self.settings.training_windows == "balanced" else self.settings.spacing


@dataclass(frozen=True)
class TrainingSet:
    """The data that the trainer reads.

    `annotations` covers the training videos and `held_out` the validation videos, both in frames.
    `digest` changes if and only if the data that training reads change.
    """

    plan: TrainingPlan
    features: Features
    annotations: Annotations
    held_out: Annotations
    windows: list[Windows]
    digest: str


def plan_training(
    features: Features, aligned: AlignedAnnotations, settings: Settings, initial_model: Path | None
) -> TrainingPlan:
    """Split the videos and derive the automatic settings, or reject an unusable training set."""
    keys = {video.name: key for key, video in aligned.videos.items()}
    training, held_out = split_validation(keys, settings.validation)
    actions = {
        name: get_action_frames(aligned.videos[keys[name]], settings.ambiguous_positive)
        for name in training
    }
    n_frames = {name: features.n_frames(keys[name]) for name in training}
    settings, fitted = resolve_settings(
        actions, n_frames, features.stride, settings, aligned.annotations.path, bool(initial_model)
    )
    return TrainingPlan(settings, fitted, actions, held_out, initial_model)


def get_action_frames(video: Video, ambiguous: bool) -> np.ndarray:
    """Return a video's actions as sorted (start, end) frames, with Ambiguous ones if asked."""
    frames = video.frames()[ambiguous | ~video.ambiguous]
    frames = frames[frames[:, 1] >= frames[:, 0]] + [0, 1]
    return frames[np.lexsort(frames.T[::-1])]


def build_training_set(
    plan: TrainingPlan, features: Features, annotations: Annotations, feature_digest: str
) -> TrainingSet:
    """Split `annotations` by `plan`, convert them to frames, and select the training windows."""
    training, held_out = (
        Annotations(
            annotations.path,
            (replace(annotations[v], bounds={"frames": annotations[v].frames()}) for v in names),
        )
        for names in (plan.actions, plan.held_out)
    )
    training_segments = {name: segments.tolist() for name, segments in plan.actions.items()}
    held_out_segments = {name: sorted(video.frames().tolist()) for name, video in held_out.items()}
    digest = compute_fingerprint([feature_digest, training_segments, held_out_segments])
    windows = select_training_windows(features, plan.actions, plan.settings)
    return TrainingSet(plan, features, training, held_out, windows, digest)
