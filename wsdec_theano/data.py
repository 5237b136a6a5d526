"""The readers that WS-DEC shares with DAPs. `lazy_loader` exports only from submodules."""

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import open_features
from lasagne_daps.common.runs.datasets import Dataset

__all__ = ["Dataset", "InputError", "open_features", "read_annotations"]
