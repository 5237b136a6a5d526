"""Controls for DAPs: proposals that do not depend on the video's content."""

from collections.abc import Mapping

import numpy as np

from lasagne_daps.audit.plan import ANCHORS, RANDOM, SLIDING, SLIDING_FROM_16
from lasagne_daps.common.features import Features
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.inference.nms import NonMaximumSuppression
from lasagne_daps.recipes import Settings

WINDOW_LENGTHS = (16, 32, 64, 128, 256, 512)


def make_controls(
    features: Features, anchors: Proposals, settings: Settings
) -> dict[str, Proposals]:
    """Return the proposals of each control, with random scores and the model's NMS.

    `anchors` has the model's anchors in every window of every test video.
    """
    rng, apply_nms = np.random.default_rng(settings.seed), NonMaximumSuppression(settings)

    def make_sliding_windows(name: str, lengths: tuple[int, ...]) -> np.ndarray:
        n_frames = features.n_frames(name)
        starts = {n: np.arange(0, max(1, n_frames - n + 1), n // 4) for n in lengths}
        return np.concatenate([np.stack([t, t + n - 1], axis=1) for n, t in starts.items()])

    def draw_segments(name: str) -> np.ndarray:
        n_frames = features.n_frames(name)
        lengths = rng.integers(min(16, settings.T), settings.T + 1, n_frames // 4 + 1)
        starts = rng.integers(np.maximum(1, n_frames - lengths + 1))
        return np.stack([starts, starts + lengths - 1], axis=1)

    def make_proposals(segments: Mapping[str, np.ndarray]) -> Proposals:
        counts = list(map(len, segments.values()))
        kept = apply_nms(np.concatenate(list(segments.values())), rng.random(sum(counts)), counts)
        videos = {
            name: VideoProposals(*arrays) for name, arrays in zip(segments, kept, strict=True)
        }
        return Proposals(videos, "frames", anchors.synthetic)

    names = list(anchors.videos)
    return {
        ANCHORS: make_proposals({k: anchors.videos[k].segments for k in names}),
        SLIDING: make_proposals({k: make_sliding_windows(k, WINDOW_LENGTHS[1:]) for k in names}),
        SLIDING_FROM_16: make_proposals(
            {k: make_sliding_windows(k, WINDOW_LENGTHS) for k in names}
        ),
        RANDOM: make_proposals({k: draw_segments(k) for k in names}),
    }


def randomize_scores(proposals: Proposals, seed: int) -> Proposals:
    """Return the segments of `proposals` with uniform random scores."""
    rng = np.random.default_rng(seed)
    videos = {
        name: VideoProposals(video.segments, rng.random(len(video.scores)), video.fps)
        for name, video in proposals.videos.items()
    }
    return Proposals(videos, proposals.unit, proposals.synthetic)
