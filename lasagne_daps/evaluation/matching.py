"""One-to-one matching of ranked detections to annotations, in near-linear time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lasagne_daps.evaluation.recall import compute_match_tiou

_MAX_OVERLAPS = 1 << 20  # The number of candidate pairs in one block, which bounds the memory.
_N_OCTAVES = 4096  # More than the range of a float64's exponent.


class SegmentTable(NamedTuple):
    """The (n, 2) segments of several videos, with the (n,) indices of their videos and classes."""

    segments: np.ndarray
    videos: np.ndarray
    classes: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> "SegmentTable":
        """Return the rows that an index array, a mask or a slice selects."""
        return SegmentTable(self.segments[rows], self.videos[rows], self.classes[rows])


def stack_videos(segments: Sequence[np.ndarray], classes: Sequence[np.ndarray]) -> SegmentTable:
    """Concatenate each video's segments and class indices."""
    return SegmentTable(
        np.concatenate([np.empty((0, 2)), *(np.reshape(s, (-1, 2)) for s in segments)]),
        np.repeat(np.arange(len(classes)), list(map(len, classes))),
        np.concatenate([[], *classes]).astype(np.int64),
    )


def find_overlaps(
    detections: SegmentTable, annotations: SegmentTable, min_tiou: float, same_class: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield blocks of (detection index, annotation index, tIoU) with tIoU >= `min_tiou` > 0.

    The pairs are in one video and, if `same_class`, of one class. They are sorted by detection,
    then by descending tIoU. In a tie the later annotation comes first.
    """
    n_classes = 1 + max(table.classes.max(initial=0) for table in (detections, annotations))

    def compute_keys(table: SegmentTable) -> np.ndarray:
        groups = table.videos * n_classes + table.classes * same_class
        return groups * _N_OCTAVES + np.frexp(np.diff(table.segments)[:, 0])[1]

    # Such a pair has similar lengths and starts. Complex numbers sort by (real, imaginary), so one
    # binary search finds a range of starts within one video, class and octave of length.
    keys = compute_keys(annotations) + 1j * annotations.segments[:, 0]
    by_key = np.argsort(keys)
    keys, radius = keys[by_key], int(np.log2(1 / min_tiou)) + 1
    octaves = compute_keys(detections)[:, None] + np.arange(-radius, radius + 1)
    starts, ends = np.sort(detections.segments).T[..., None]
    lows = keys.searchsorted(octaves + 1j * (ends - (ends - starts) * (1.01 / min_tiou)))
    counts = keys.searchsorted(octaves + 1j * ends, side="right") - lows

    block_indices = counts.sum(axis=1).cumsum() // _MAX_OVERLAPS
    for block in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(block_indices)) + 1):
        sizes = counts[block].ravel()
        offsets = np.repeat(lows[block].ravel() - (sizes.cumsum() - sizes), sizes)
        rows = np.repeat(block, counts[block].sum(axis=1))
        columns = by_key[offsets + np.arange(len(rows))]
        tious = compute_match_tiou(detections.segments[rows], annotations.segments[columns])
        kept = np.flatnonzero(tious >= min_tiou)
        kept = kept[np.lexsort((-columns[kept], -tious[kept], rows[kept]))]
        yield rows[kept], columns[kept], tious[kept]


def match_detections(
    detections: SegmentTable,
    annotations: SegmentTable,
    thresholds: Sequence[float] | np.ndarray,
    same_class: bool = True,
) -> np.ndarray:
    """Match each detection, in order, to the unmatched annotation with the highest tIoU.

    Parameters
    ----------
    detections : SegmentTable
        The n detections, best first.
    annotations : SegmentTable
    thresholds : sequence of float
        The T values of the minimum tIoU. Each has its own matching.
    same_class : bool
        If false, a detection may match an annotation of any class.

    Returns
    -------
    ndarray of int64, shape (n, T)
        The index of each detection's annotation, or -1.
    """
    matches = np.full((len(detections.classes), len(thresholds)), -1)
    is_matched = np.zeros((len(thresholds), len(annotations.classes)), bool).tolist()
    for rows, columns, tious in find_overlaps(detections, annotations, min(thresholds), same_class):
        for t, (threshold, is_taken) in enumerate(zip(thresholds, is_matched, strict=True)):
            kept, matched_row = tious >= threshold, -1
            for row, column in zip(rows[kept].tolist(), columns[kept].tolist(), strict=True):
                if row != matched_row and not is_taken[column]:
                    matches[row, t], is_taken[column], matched_row = column, True, row
    return matches
