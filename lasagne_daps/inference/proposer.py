"""Proposals (section 2.1): run the network on sliding windows from a zero state, then apply NMS."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from lasagne_daps.common.backend import lasagne
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.functions import Function
from lasagne_daps.common.parallel import group_by_size, prefetch_map
from lasagne_daps.common.runs.checkpoints import Checkpoint, set_values
from lasagne_daps.common.runs.settings import Overrides
from lasagne_daps.common.runtime import device as devices
from lasagne_daps.evaluation.proposal_files import VideoProposals
from lasagne_daps.inference.checkpoint_io import fold_standardization, load_model
from lasagne_daps.inference.decoding import decode_segments
from lasagne_daps.inference.nms import NonMaximumSuppression
from lasagne_daps.model.network import Network
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import Windows, generate_sliding_windows, split_windows
from lasagne_daps.recipes import Settings

# Windows per forward pass.
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 768, 4096
# The number of proposals kept for a video in which none reaches `min_score`.
N_FALLBACK_PROPOSALS = 10


class Proposer:
    """A network compiled for inference, with its decoding and NMS."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self.settings = settings
        heads = [network.location, network.confidence]
        self.forward = Function(
            network.inputs,
            lasagne.layers.get_output(heads, deterministic=True),
            engine=settings.engine,
        )
        self.suppress = NonMaximumSuppression(settings)

    def propose(self, features: Features, videos: Sequence[str]) -> dict[str, VideoProposals]:
        """Return each video's proposals, by descending score."""
        proposals = self._propose_with(features, videos, self.suppress)
        empty_videos = [video for video in proposals if not len(proposals[video].scores)]
        if empty_videos and self.settings.min_score:
            fallback = self._propose_with(features, empty_videos, self._suppress_without_min_score)
            top = slice(N_FALLBACK_PROPOSALS)
            for video, unfiltered in fallback.items():
                segments, scores = unfiltered.segments[top], unfiltered.scores[top]
                proposals[video] = replace(unfiltered, segments=segments, scores=scores)
        return proposals

    @cached_property
    def _suppress_without_min_score(self) -> NonMaximumSuppression:
        return NonMaximumSuppression(replace(self.settings, min_score=0))

    def _propose_with(
        self, features: Features, videos: Sequence[str], suppress: NonMaximumSuppression
    ) -> dict[str, VideoProposals]:
        counts = dict.fromkeys(videos, 0)
        segments, scores = [np.zeros((0, 2), int)], [np.zeros(0, np.float32)]
        for batch, location, confidence in self.predict_windows(features, counts):
            names = [group.video for group in batch]
            offsets = np.cumsum([0] + [len(group.starts) for group in batch[:-1]])
            if not (finite := np.isfinite(location.sum(1) + confidence.sum(1))).all():
                name = names[offsets.searchsorted(finite.argmin(), "right") - 1]
                raise InputError(
                    f"{features.path}, video {name!r}: the network's output is not finite; "
                    "use the kind of features that the model was trained on"
                )
            n_frames = list(map(features.n_frames, names))
            decoded = decode_segments(location, batch, n_frames, self.settings)
            valid = (decoded[..., 1] > decoded[..., 0]) & (confidence >= suppress.min_score)
            segments.append(decoded.reshape(-1, 2).compress(valid.ravel(), axis=0))
            scores.append(confidence[valid])
            for name, count in zip(names, np.add.reduceat(valid.sum(1), offsets), strict=True):
                counts[name] += count
        kept = suppress(np.concatenate(segments), np.concatenate(scores), [*counts.values()])
        return {
            video: VideoProposals(*scored_segments, features.fps(video))
            for video, scored_segments in zip(counts, kept, strict=True)
        }

    def predict_windows(
        self, features: Features, videos: Iterable[str]
    ) -> Iterator[tuple[list[Windows], np.ndarray, np.ndarray]]:
        """Yield each batch of sliding windows, with its location and confidence outputs.

        A batch can contain several videos.
        """
        size = GPU_BATCH_SIZE if devices.is_gpu_selected() else CPU_BATCH_SIZE
        windows = (
            group
            for video in videos
            for group in generate_sliding_windows(features, video, self.settings)
        )
        batches = group_by_size(split_windows(windows, size), lambda group: len(group.starts), size)
        inputs = prefetch_map(partial(gather_inputs, features, settings=self.settings), batches)
        for batch, arguments in zip(batches, inputs, strict=True):
            location, confidence = self.forward(*arguments)
            yield batch, location, confidence


def build_proposer(checkpoint: Checkpoint, settings: Settings, source: PathLike) -> Proposer:
    """Compile the network of a `checkpoint`, which error messages refer to as `source`."""
    weights, settings = fold_standardization(checkpoint.weights, settings, source)
    network = Network(settings, checkpoint.about["width"])
    set_values(network.get_weights(), weights, source)
    return Proposer(network, settings)


def load_proposer(path: PathLike, overrides: Overrides = "") -> Proposer:
    """Read a model file, and compile its network for the currently selected device."""
    return build_proposer(*load_model(path, None, overrides), path)
