"""Non-maximum suppression (NMS), as a Theano Op around a C++ kernel."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.recipes import Settings

ScoredSegments = tuple[np.ndarray, np.ndarray]
_MIN_SEGMENTS_PER_THREAD = 4096


class NonMaximumSuppression:
    """Greedy NMS and Soft-NMS, configured by the settings `nms`, `soft_nms` and `min_score`."""

    def __init__(self, settings: Settings) -> None:
        self.min_score = settings.min_score
        self.parameters = settings.nms, settings.soft_nms, settings.min_score
        inputs, self.kernel = [T.lmatrix(), T.dvector(), T.lvector()], None
        if settings.engine != "stock":
            self.kernel = Function(inputs, _SuppressOp(self.parameters)(*inputs))

    def __call__(
        self, segments: np.ndarray, scores: np.ndarray, sizes: Any
    ) -> list[ScoredSegments]:
        """Apply NMS to each group of segments independently.

        Parameters
        ----------
        segments : ndarray, shape (n, 2)
            First and last frames, with the groups concatenated.
        scores : ndarray, shape (n,)
        sizes : sequence of int
            The number of segments in each group.

        Returns
        -------
        list of (segments, scores)
            The segments that each group keeps, by descending score.
        """
        if not self.kernel:
            groups = _split_groups(segments, scores, sizes)
            return [self._suppress_with_numpy(*group) for group in groups]
        kept, kept_scores, kept_sizes = self.kernel(segments, scores, sizes)
        return _split_groups(segments[kept], kept_scores.astype(scores.dtype), kept_sizes)

    def _suppress_with_numpy(self, segments: np.ndarray, scores: np.ndarray) -> ScoredSegments:
        threshold, sigma, min_score = self.parameters
        decayed, kept = scores.astype(np.float64), []
        remaining = np.argsort(segments[:, 0], kind="stable")
        while len(remaining := remaining[decayed[remaining] >= min_score]):
            kept.append(best := remaining[decayed[remaining].argmax()])
            overlap = compute_tiou(segments[remaining], segments[best], inclusive=True)
            survives = (overlap <= threshold) & (remaining != best)
            remaining, overlap = remaining[survives], overlap[survives]
            penalty = (overlap > 0.25) * overlap**2 / (sigma or np.inf)
            decayed[remaining] *= np.exp(-penalty)
        return segments[kept], decayed[kept].astype(scores.dtype)


def _split_groups(segments: np.ndarray, scores: np.ndarray, sizes: Any) -> list[ScoredSegments]:
    return [(segments[a:b], scores[a:b]) for a, b in pairwise([0, *np.cumsum(sizes).tolist()])]


class _SuppressOp(theano.Op):
    """Map (segments, scores, group sizes) to the kept (indices, scores, group sizes)."""

    __props__ = ("parameters",)

    def __init__(self, parameters: tuple[float, float, float]) -> None:
        self.parameters = parameters
        source = Path(__file__).with_suffix(".cpp").read_text()
        self.kernel = compile_kernel(source, "float64").suppress_groups

    def make_node(self, *inputs: Tensor) -> theano.Apply:
        return theano.Apply(self, inputs, [T.lvector(), T.dvector(), T.lvector()])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        segments, scores = map(np.ascontiguousarray, inputs[:2])
        offsets, parameters = np.append(0, inputs[2].cumsum()), np.array(self.parameters)

        def suppress_groups(groups: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            sizes, start, stop = inputs[2][groups].copy(), *offsets[[groups.start, groups.stop]]
            kept, kept_scores = np.empty(stop - start, int), np.empty(stop - start)
            arrays = sizes, segments[start:stop], scores[start:stop], parameters, kept, kept_scores
            call_kernel(self.kernel, len(sizes), *arrays)
            return kept[: sizes.sum()] + start, kept_scores[: sizes.sum()], sizes

        # Each core gets consecutive groups, with about the same number of segments in all.
        starts = [part.start for part in split_range(len(scores), _MIN_SEGMENTS_PER_THREAD)]
        bounds = [*offsets.searchsorted(starts), len(offsets) - 1]
        results = parallel_map(suppress_groups, [slice(*pair) for pair in pairwise(bounds)])
        for output, parts in zip(outputs, zip(*results, strict=True), strict=True):
            output[0] = np.concatenate(parts)
