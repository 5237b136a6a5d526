"""Readers of the published files of C3D's weights and mean volume."""

import math
from pathlib import Path

import numpy as np

from lasagne_daps.common.c3d.architecture import (
    CLIP_SHAPE,
    CROP,
    LAYERS,
    MEAN_BGR,
    RESIZED_SHAPE,
    get_parameter_shapes,
)
from lasagne_daps.common.c3d.pickles import load_arrays
from lasagne_daps.common.errors import translate_errors
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.video.array_validation import as_finite_float32

# C3D has 78 million parameters up to fc7.
MAX_PARAMETERS = 250_000_000
_ARRAY_NAMES = [f"{layer}.{part}" for layer in LAYERS for part in ("weight", "bias")]


def read_weights(path: PathLike) -> list[np.ndarray]:
    """Read C3D's weights, without running code from the file.

    Parameters
    ----------
    path : path
        A Lasagne pickle, such as `c3d_model.pkl` of Lasagne Recipes, or a PyTorch state dict. The
        layers may have any sizes.

    Returns
    -------
    list of float32 arrays
        W and b from conv1 to fc7. Filters are (out, in, 3, 3, 3), and dense weights (in, out).
    """
    hint = "give c3d_model.pkl of Lasagne Recipes"
    with translate_errors(path, hint, "cannot be read as C3D weights"):
        stored = load_arrays(Path(path))
        if isinstance(stored, dict):
            if missing := [name for name in _ARRAY_NAMES if name not in stored]:
                raise ValueError(f"the array {missing[0]} is missing")
            stored = [
                stored[name].T if stored[name].ndim == 2 else stored[name] for name in _ARRAY_NAMES
            ]
        if len(stored) not in (len(_ARRAY_NAMES), len(_ARRAY_NAMES) + 2):
            raise ValueError(f"it has {len(stored)} arrays, expected 20 or 22")
        shapes = get_parameter_shapes(tuple(b.size for b in stored[1 : len(_ARRAY_NAMES) : 2]))
        if sum(map(math.prod, shapes)) > MAX_PARAMETERS:
            raise ValueError(f"it has over {MAX_PARAMETERS:,} parameters")
        weights = []
        for name, shape in zip(_ARRAY_NAMES, shapes, strict=True):
            array = stored.pop(0)
            if array.shape != shape or not array.size:
                raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
            weights.append(as_finite_float32(array, name))
        return weights


def read_mean(path: PathLike | None) -> np.ndarray:
    """Return the cropped mean volume, (16, 112, 112, 3). Without a `path`, it is `MEAN_BGR`."""
    volume = (*CLIP_SHAPE[:2], *RESIZED_SHAPE)
    if path is None:
        mean = np.broadcast_to(np.array(MEAN_BGR, np.float32)[:, None, None, None], volume)
    else:
        hint = "give snipplet_mean.npy, or omit --mean"
        with translate_errors(path, hint, "cannot be read as C3D's mean"):
            stored = np.lib.format.open_memmap(path, mode="r").squeeze()
            if stored.shape != volume:
                raise ValueError(f"the array has shape {stored.shape}, expected {volume}")
            mean = as_finite_float32(stored, "the array")
    return np.ascontiguousarray(np.moveaxis(mean[(..., *CROP)], 0, 3))
