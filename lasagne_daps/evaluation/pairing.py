"""Pairing each annotated video with its ranked proposals, in a common time unit."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.annotations.types import convert_segments
from lasagne_daps.common.annotations.video_names import get_sort_key, match_names
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.scoring.conversion import select_segments
from lasagne_daps.common.scoring.unit_checks import VideoSegments, check_time_scales
from lasagne_daps.evaluation.inputs import EvaluationInputs
from lasagne_daps.evaluation.protocols import MIN_VIDEO_FPS, THUMOS_VIDEO


@dataclass(frozen=True)
class VideoPair:
    """One video's counted annotations and its ranked proposals, in the same unit.

    Attributes
    ----------
    name : str
        The video's name in the annotations.
    proposal_name : str or None
        Its name in the proposals, if it occurs there.
    ground_truth : ndarray, shape (M, 2)
    labels : ndarray, shape (M,)
        The labels of `ground_truth`, or "" if the file has none.
    ranked : ndarray, shape (n, 2)
        The proposals, by descending score.
    order : ndarray, shape (n,)
        The index of each of `ranked` among the video's proposals in the file.
    unit : {"frames", "seconds"}
        Frames include their last index.
    fps : float or None
        The frame rate of the conversion, if any is known.
    unrounded : VideoSegments
        A sample of the times before rounding, in seconds if possible.
    """

    name: str
    proposal_name: str | None
    ground_truth: np.ndarray
    labels: np.ndarray
    ranked: np.ndarray
    order: np.ndarray
    unit: str
    fps: float | None
    unrounded: VideoSegments


def pair_videos(inputs: EvaluationInputs, unit: str, ambiguous: bool) -> list[VideoPair]:
    """Return a pair for each video that has a counted annotation, sorted by name.

    Both sides get the same conversion to `unit`, or to seconds if the video has no frame rate of at
    least `MIN_VIDEO_FPS`.

    Ambiguous intervals count if `ambiguous` is true. Proposals with equal scores keep their order.
    """
    proposals, annotations, source = inputs.proposals, inputs.annotations, inputs.source
    matches = match_names(annotations, proposals.videos, strict=True)
    if not matches:
        proposed, annotated = next(iter(proposals.videos), None), next(iter(annotations), None)
        if proposed is None:
            raise InputError(f"{source}: holds no proposals; check the file")
        raise InputError(
            f"{source} and {annotations.path} share no video (their first videos are {proposed!r} "
            f"and {annotated!r}); check the files and --subset"
        )
    pairs = [
        _pair_video(inputs, annotations[name], matches.get(name), unit, counted)
        for name in sorted(annotations, key=get_sort_key)
        if (counted := ~annotations[name].ambiguous | ambiguous).any()
    ]
    if not pairs:
        raise InputError(f"{annotations.path}: has no action to score; check the file and --subset")
    return pairs


def _pair_video(
    inputs: EvaluationInputs,
    video: Video,
    proposal_name: str | None,
    unit: str,
    counted: np.ndarray,
) -> VideoPair:
    result_unit = "frames" if inputs.proposals.unit == "frames" else "seconds"
    ranked, order, fps = np.empty((0, 2)), np.empty(0, int), video.fps
    if proposal_name is not None:
        proposals = inputs.proposals.videos[proposal_name]
        segments = inputs.proposals.get_segments(
            proposal_name, result_unit, None, inputs.source, _get_duration(video)
        )
        order = np.argsort(-np.asarray(proposals.scores, np.float64), kind="stable")
        ranked = np.asarray(segments, np.float64).reshape(-1, 2).take(order, axis=0)
        fps = proposals.fps or fps
    ground_truth, annotation_unit = select_segments(video, result_unit, fps)

    if fps:
        unit = unit if fps >= MIN_VIDEO_FPS else "seconds"
    elif annotation_unit == result_unit == "seconds" and not THUMOS_VIDEO.search(video.name):
        unit = "seconds"
    # Any rate gives the same tIoU if both sides are in frames, or if there is no proposal.
    needs_fps = len(ranked) and "seconds" in (annotation_unit, result_unit)
    conversion_fps = fps or (None if needs_fps else 1.0)

    def convert(segments: np.ndarray, source_unit: str, source: str) -> np.ndarray:
        if source_unit == unit:
            return np.asarray(segments, np.float64)
        return convert_segments(segments, unit, conversion_fps, f"{source}, video {video.name!r}")

    scales = {"seconds": 1, "frames": fps or 1}
    # Subsample long lists instead of truncating them, so that they still span the video.
    sample = np.concatenate([ranked[:300], ranked[300 :: len(ranked) // 100 + 1]])
    unrounded = VideoSegments(
        sample / scales[result_unit],
        ground_truth[counted] / scales[annotation_unit],
        _get_duration(video) if fps or annotation_unit == "seconds" else video.n_frames,
    )
    labels = np.array(video.labels or [""] * len(counted), object)
    if video.labels:
        labels[video.ambiguous & (labels != "")] = "Ambiguous"  # Its label is -1 in the DAPs table.
    return VideoPair(
        video.name,
        proposal_name,
        convert(ground_truth[counted], annotation_unit, video.source),
        labels[counted],
        convert(ranked, result_unit, inputs.source),
        order,
        unit,
        fps,
        unrounded,
    )


def check_pairs(inputs: EvaluationInputs, pairs: list[VideoPair]) -> list[str]:
    """Check the time scales of `pairs`, unless the options disable that, and return any note."""
    if not inputs.options.check:
        return []
    times = (pair.unrounded for pair in pairs)
    return check_time_scales(times, inputs.source, inputs.annotations.path)


def _get_duration(video: Video) -> float | None:
    return video.duration or (video.n_frames / video.fps if video.n_frames and video.fps else None)


def format_checksums(pairs: list[VideoPair]) -> str:
    """Return the signature fields that identify the annotations and the ranked proposals."""
    annotations = hash_arrays(pair.ground_truth[np.lexsort(pair.ground_truth.T)] for pair in pairs)
    return f"annotations:{annotations}|proposals:{hash_arrays(pair.ranked for pair in pairs)}"


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Return 12 hexadecimal digits of a hash of the arrays' values, independent of their dtype."""
    sha = hashlib.sha256()
    for array in arrays:
        # Adding zero turns -0.0 into 0.0.
        sha.update(b"%d:" % len(array) + (array + 0.0).astype("<f8", copy=False).tobytes())
    return sha.hexdigest()[:12]
