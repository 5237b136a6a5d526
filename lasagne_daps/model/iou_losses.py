"""Variants of Eq. 2's terms that use tIoU as the distance and Eq. 3's recall as the label."""

from lasagne_daps.common.backend import T, Tensor, theano


def L_match(y: Tensor, s: Tensor, a: Tensor) -> Tensor:
    """Compute the sum of 1 - tIoU over each window's matched predictions."""
    return (y * (1 - _compute_signed_tiou(s, a))).sum(axis=1)


def compute_recall_target(s: Tensor, a: Tensor) -> Tensor:
    """Compute the fraction of Eq. 3's eleven thresholds that each prediction passes.

    The fraction is interpolated linearly between thresholds, and has no gradient.
    """
    fraction = (_compute_signed_tiou(s, a) - 0.475) / 0.55
    return theano.gradient.disconnected_grad(T.clip(fraction, 0, 1))


def compute_label_entropy(label: Tensor) -> Tensor:
    """Compute the entropy of soft labels, which is the lower bound of L_conf.

    It grows as the segments improve, so the reported L_conf only decreases once it is subtracted.
    """
    positive, negative = (p * T.log(T.maximum(p, 1e-7)) for p in (label, 1 - label))
    return -(positive + negative).sum(axis=1)


def _compute_signed_tiou(s: Tensor, a: Tensor) -> Tensor:
    """Compute (windows, K) tIoUs, negative for disjoint segments so that those have a gradient."""
    offset, mean_length = abs(s[:, :, 0] - a[:, :, 0]), (s[:, :, 1] + a[:, :, 1]) / 2
    mismatch = T.maximum(offset, abs(s[:, :, 1] - a[:, :, 1]) / 2)
    return (mean_length - mismatch) / T.maximum(mean_length + mismatch, 1e-4)
