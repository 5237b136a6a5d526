"""Index arithmetic for ragged batches, whose sequences are concatenated without padding."""

from lasagne_daps.common.backend import T, Tensor


def compute_offsets(lengths: Tensor) -> Tensor:
    """Return the index of each sequence's first time step."""
    return T.cumsum(lengths) - lengths


def locate_steps(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for each time step of the batch, its sequence's index and its time t in that."""
    offsets, positions = compute_offsets(lengths), T.arange(lengths.sum())
    sequence_index = T.extra_ops.searchsorted(offsets, positions, side="right") - 1
    return sequence_index, positions - offsets[sequence_index]
