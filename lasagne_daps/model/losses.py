"""Eq. 2: alpha L_match + L_conf, relaxed to anchors or with its exact assignment."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.segments import to_center_length
from lasagne_daps.model import iou_losses
from lasagne_daps.model.released_losses import L_match_modulo, clip_log_probability
from lasagne_daps.model.windows import is_inside_window
from lasagne_daps.recipes import Settings


def L_match(y: Tensor, s: Tensor, a: Tensor) -> Tensor:
    """Compute 0.5 sum_ij x_ij ||s_i - a_j||^2 for each window."""
    return 0.5 * (y * ((s - a) ** 2).sum(axis=2)).sum(axis=1)


def L_conf(y: Tensor, log_c: Tensor, log_not_c: Tensor) -> Tensor:
    """Compute -(sum_ij x_ij log c_i + sum_i (1 - sum_j x_ij) log(1 - c_i)) for each window."""
    return -(y * log_c + (1 - y) * log_not_c).sum(axis=1)


def compute_losses(
    s: Tensor,
    logit: Tensor,
    y: Tensor,
    a: Tensor,
    settings: Settings,
    class_weights: tuple[float, float] = (1, 1),
) -> dict[str, Tensor]:
    """Compute Eq. 2 for a given matching, averaged over windows.

    Parameters
    ----------
    s : tensor, shape (windows, 2 K)
        The predicted centers and lengths.
    logit : tensor, shape (windows, K)
        The confidences c, before their sigmoid.
    y : tensor, shape (windows, K)
        1 where prediction i is matched: the sum over j of x_ij.
    a : tensor, shape (windows, K, 2)
        The center and length that each prediction is matched with.
    settings : Settings
        Gives `alpha` and selects the variant of each term.
    class_weights : tuple of float
        The weights of labels 0 and 1 in L_conf.

    Returns
    -------
    dict
        The scalar "loss", and its terms "L_match" and "L_conf".
    """
    s = s.reshape(a.shape, 3)
    log_c, log_not_c = -T.nnet.softplus(-logit), -T.nnet.softplus(logit)

    # The `paper` recipe takes none of these branches.
    location_loss, label = L_match, y
    scale: float = 1
    if settings.location_mask == "modulo":
        location_loss = L_match_modulo
    if settings.location_loss == "overlap":
        location_loss = iou_losses.L_match
    if settings.confidence_target == "recall":
        label = iou_losses.compute_recall_target(s, a)
    if settings.loss_scale == "mean":
        log_c, log_not_c = clip_log_probability(log_c), clip_log_probability(log_not_c)
        scale = 1 / settings.K

    w_0, w_1 = class_weights
    match = scale * location_loss(y, s, a).mean()
    conf = scale * L_conf(label, w_1 * log_c, w_0 * log_not_c).mean()
    if settings.confidence_target == "recall":
        conf -= scale * iou_losses.compute_label_entropy(label).mean()
    return {"loss": settings.alpha * match + conf, "L_match": match, "L_conf": conf}


def solve_assignment(
    s: np.ndarray, logit: np.ndarray, actions: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find the x that minimizes Eq. 2, and return it as the `y` and `a` of `compute_losses`.

    The Hungarian method assigns a distinct prediction to each action that is fully inside a window.
    """
    y, a = np.zeros_like(logit), np.zeros((*logit.shape, 2), logit.dtype)
    inside = is_inside_window(actions)
    for window in np.flatnonzero(inside.any(axis=1)):
        a_j = to_center_length(actions[window, inside[window]])
        distance = ((s[window].reshape(-1, 1, 2) - a_j) ** 2).sum(axis=2)
        # Matching prediction i replaces -log(1 - c_i) with -log(c_i), a change of -logit_i.
        cost = alpha * 0.5 * distance - logit[window, :, None]
        # Non-finite costs mean divergence, which the training loop reports.
        i, j = linear_sum_assignment(np.nan_to_num(cost, posinf=0, neginf=0))
        y[window, i], a[window, i] = 1, a_j[j]
    return y, a


def build_assignment(s: Tensor, logit: Tensor, actions: Tensor, alpha: float) -> list[Tensor]:
    """Wrap `solve_assignment` in an Op without a gradient, so that a step has one forward pass."""
    types = [s.type, logit.type, actions.type], [logit.type, T.tensor3(dtype=logit.dtype).type]

    @theano.as_op(*types)
    def assignment_op(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return solve_assignment(arrays[0], arrays[1], arrays[2], alpha)

    return assignment_op(*map(theano.gradient.disconnected_grad, (s, logit)), actions)
