"""The paper's two plots of proposal quality."""

from collections.abc import Mapping

from lasagne_daps.common.files import PathLike
from lasagne_daps.common.scoring.curves import plot_curves
from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.evaluation.tables import AR_AXES, TIOU_AXES, format_title


def plot_average_recall(curves: Mapping[str, Metrics], path: PathLike) -> None:
    """Plot average recall against the average number of proposals per video.

    Parameters
    ----------
    curves : mapping of str to dict
        The legend label of each curve, and its result of `evaluate`.
    path : path-like
        The image to write. Its suffix selects the format.
    """
    lines = {
        label: (metrics["proposals_per_video"], metrics["average_recall"])
        for label, metrics in curves.items()
    }
    title = "; ".join(dict.fromkeys(map(format_title, curves.values())))
    plot_curves([{"lines": lines, **AR_AXES}], path, title)


def plot_recall_vs_tiou(metrics: Metrics, path: PathLike) -> None:
    """Plot recall against the tIoU threshold.

    Parameters
    ----------
    metrics : dict
        A result of `evaluate`.
    path : path-like
        The image to write. Its suffix selects the format.
    """
    max_proposals = metrics["proposals_per_video"][-1]
    lines = {
        f"{min(int(n), max_proposals):.0f} proposals per video": (metrics["tious"], recalls)
        for n, recalls in metrics["recall_vs_tiou"].items()
    }
    plot_curves([{"lines": lines, **TIOU_AXES}], path, format_title(metrics))
