"""The stages of a DAPs run. Each one first brings the earlier stages up to date."""

from lasagne_daps.stages.testing import apply_annotation_names, evaluate_run, propose_run
from lasagne_daps.stages.training import find_anchors, open_run, prepare_features, train

__all__ = [
    "apply_annotation_names",
    "evaluate_run",
    "find_anchors",
    "open_run",
    "prepare_features",
    "propose_run",
    "train",
]
