"""Loading checkpoints, and converting to and from the authors' `.npz` layout."""

import json
import os
import re
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from lasagne_daps.common.errors import InputError, require_type, translate_errors
from lasagne_daps.common.files import PathLike, reject_input_overwrite
from lasagne_daps.common.runs.checkpoints import (
    VERSION,
    Arrays,
    Checkpoint,
    load_checkpoint,
    read_arrays,
    write_arrays,
)
from lasagne_daps.common.runs.settings import (
    Overrides,
    format_settings,
    get_recipe,
    resolve_inference_settings,
)
from lasagne_daps.recipes import FIT, RECIPES, Settings

# The authors' layout has (W_x, W_h, b) of four gates, three peepholes, c_0 and h_0 for each layer.
ARRAYS_PER_LAYER = 17
HEAD_WEIGHTS = ("location.W", "location.b", "confidence.W", "confidence.b")
AUTHORS_RECIPE, FRAMES_PER_STEP = "released", 16
UNEXPORTABLE_SETTINGS = ("bidirectional", "readout", "similarity_lags")


def load_model(
    path: PathLike, recipe: str | None = None, overrides: Overrides = ""
) -> tuple[Checkpoint, Settings]:
    """Read a model's weights and resolve its settings, without building the network.

    Parameters
    ----------
    path : path-like
        A checkpoint, or an `.npz` file in the authors' layout.
    recipe : {"paper", "released", "tuned"}, optional
        Use this recipe's inference settings. The default is the settings stored in the model.
    overrides : str or mapping
        Inference settings to change, such as "nms=0.5" or {"nms": 0.5}.

    Returns
    -------
    checkpoint : Checkpoint
        `weights` maps names to arrays, and `about` holds the metadata.
    settings : Settings
        The settings to run the model with.

    Notes
    -----
    The authors' layout stores no settings. Such a model runs as in the authors' program, except
    that a video shorter than a window gets proposals unless `recipe` is "released". T comes from
    `overrides`, or from a file name such as `T256K16_thumos14.npz`.
    """
    require_type("model", path, str | os.PathLike, "the path of a model file")
    changes = Settings.parse_overrides(overrides)
    if arrays := read_arrays(path, ("arr_",)):
        checkpoint, has_settings = _load_authors_layout(path, arrays, recipe, changes)
        if not has_settings:
            return checkpoint, Settings(**checkpoint.settings)
    else:
        checkpoint = load_checkpoint(path, "daps")
    fitted = checkpoint.about.get("fitted", {})
    changes = {k: v for k, v in changes.items() if not (k in fitted and v in (FIT, (FIT,)))}
    return checkpoint, resolve_inference_settings(
        path, checkpoint.settings | fitted, RECIPES, recipe, changes
    )


def fold_standardization(
    weights: Arrays, settings: Settings, source: PathLike
) -> tuple[Arrays, Settings]:
    """Fold the input mean and scale into W_x and b, giving a model with `standardize=False`."""
    weights = dict(weights)
    if settings.standardize:
        problem = "has missing or misshapen weights"
        with translate_errors(source, "restore the file", problem, (KeyError, ValueError)):
            mean, scale = (weights.pop(f"input.{k}").astype(np.float64) for k in ("mean", "scale"))
            for layer in ["lstm0", "reversed0"][: 1 + settings.bidirectional]:
                W_x, b = scale[:, None] * weights[f"{layer}.W_x"], weights[f"{layer}.b"]
                weights[f"{layer}.W_x"] = W_x.astype(b.dtype)
                weights[f"{layer}.b"] = (b - (mean @ W_x).reshape(b.shape)).astype(b.dtype)
    return weights, replace(settings, standardize=False)


def export_model(model: PathLike, out: PathLike) -> Settings:
    """Write a model's proposal network in the authors' `.npz` layout, or as `.onnx`.

    docs/models.md describes both. The settings of an `.npz` file go into its ZIP comment, which
    `load_model` reads and `np.load` ignores.

    Parameters
    ----------
    model : path-like
        The checkpoint to export.
    out : path-like
        The file to write. Its suffix, `.npz` or `.onnx`, selects the format.

    Returns
    -------
    Settings
        The model's settings.

    Raises
    ------
    InputError
        If `out` has another suffix, or is `.npz` and the model uses `bidirectional`,
        `readout=anchored` or `similarity_lags`.
    """
    if (suffix := Path(out).suffix.lower()) not in (".npz", ".onnx"):
        raise InputError(f"{out}: is not an export format; give a name that ends in .npz or .onnx")
    checkpoint, settings = load_model(model)
    reject_input_overwrite(out, model)
    weights, folded_settings = fold_standardization(checkpoint.weights, settings, model)
    if suffix == ".onnx":
        from lasagne_daps.inference.onnx_export import write_onnx  # Imports Theano, which is slow.

        write_onnx(out, weights, folded_settings, checkpoint.about["width"], model)
        return settings
    unsupported = {
        name: value
        for name in UNEXPORTABLE_SETTINGS
        if (value := getattr(settings, name)) != getattr(Settings, name)
    }
    if unsupported:
        raise InputError(
            f"{model}: the authors' layout cannot hold {format_settings(unsupported)}; "
            "use the checkpoint itself, or export it as .onnx"
        )
    arrays = list[np.ndarray]()
    for level in range(settings.depth):
        W_x, W_h, b, w_c = (weights[f"lstm{level}.{name}"] for name in ("W_x", "W_h", "b", "w_c"))
        for gate in zip(np.hsplit(W_x, 4), np.hsplit(W_h, 4), b, strict=True):
            arrays += gate
        arrays += [*w_c, *np.zeros((2, 1, settings.width), np.float32)]
    arrays += [weights[name] for name in HEAD_WEIGHTS]
    metadata = {
        k: v
        for k, v in checkpoint.about.items()
        if k not in ("labels", "min_score", "report", "fitted")
    }
    comment = {"version": VERSION, "settings": asdict(folded_settings), "about": metadata}
    write_arrays(out, {f"arr_{i}": array for i, array in enumerate(arrays)}, json.dumps(comment))
    return settings


def read_authors_anchors(model: PathLike, K: int) -> np.ndarray | None:
    """Read the (K, 2) anchors of `T512K64_x.npz` from `T512K64_anchors_x.hdf5`, if that exists."""
    path = Path(model).with_name(Path(model).stem.replace("_", "_anchors_", 1) + ".hdf5")
    if "_" not in Path(model).stem or not path.is_file():
        return None
    import h5py

    with (
        translate_errors(path, "restore or remove it", f"does not hold {K} anchors"),
        h5py.File(path) as file,
    ):
        is_local = isinstance(file.get("anchors", getlink=True), h5py.HardLink)
        if not is_local or file["anchors"].shape != (K, 2):
            raise ValueError(f"no dataset 'anchors' of shape ({K}, 2)")
        return np.asarray_chkfinite(file["anchors"], np.float32)


def _load_authors_layout(
    path: PathLike, arrays: Arrays, recipe: str | None, changes: dict
) -> tuple[Checkpoint, bool]:
    """Return the model, and whether the file stores settings, as `export_model`'s files do."""
    try:
        weights = _convert_authors_arrays([arrays[f"arr_{i}"] for i in range(len(arrays))])
        feature_dim, _ = weights["lstm0.W_x"].shape
        hidden_size, K = weights["confidence.W"].shape
        with zipfile.ZipFile(path) as archive:
            comment = json.loads(archive.comment or "{}")
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path}: not in the authors' layout ({error}); see docs/models.md"
        ) from error
    weights["anchors"] = np.zeros((K, 2), np.float32)  # Only training uses them.

    metadata: dict = {"recipe": AUTHORS_RECIPE, "basis": None, "synthetic": False}
    metadata |= {**comment.get("about", {}), "width": feature_dim}
    if settings := comment.get("settings"):
        # As in section 2.1, the same weights can run with any window length.
        settings |= {name: changes[name] for name in ("T", "N") if changes.get(name)}
    else:
        sizes = {"K": K, "width": hidden_size, "depth": len(arrays) // ARRAYS_PER_LAYER}
        settings = asdict(_resolve_authors_settings(path, sizes, recipe, changes))
    return Checkpoint("daps", settings, metadata, weights), "settings" in comment


def _resolve_authors_settings(
    path: PathLike, sizes: dict, recipe: str | None, changes: dict
) -> Settings:
    """Combine the `released` recipe, the `sizes` of the weights and the user's `changes`."""
    released = RECIPES[AUTHORS_RECIPE]
    if recipe and get_recipe(RECIPES, recipe) != released:
        raise InputError(
            f"{path}: is in the authors' layout, and was not trained by the recipe {recipe!r}; "
            f"omit RECIPE= (--recipe), or set it to {AUTHORS_RECIPE}"
        )
    T = changes.get("T") or _infer_window_length(path, sizes["K"])
    defaults = (
        {"N": max(1, T // FRAMES_PER_STEP)} | sizes | ({} if recipe else {"end_of_video": "pad"})
    )
    settings = released.override(defaults | changes | {"T": T})
    trained = asdict(released) | sizes
    conflicts = {
        name: value
        for name, value in changes.items()
        if name in (*sizes, *UNEXPORTABLE_SETTINGS, "standardize") and value != trained[name]
    }
    if conflicts or settings.scales == (FIT,):
        raise InputError(
            f"{path}: was not trained with {format_settings(conflicts) or 'scales=0'}; "
            "remove that from SET= (--set)"
        )
    return settings


def _convert_authors_arrays(arrays: list[np.ndarray]) -> Arrays:
    """Convert the authors' list of arrays to named weights, with the four gates concatenated."""
    depth, remainder = divmod(len(arrays) - len(HEAD_WEIGHTS), ARRAYS_PER_LAYER)
    if remainder or depth < 1:
        raise ValueError(f"{len(arrays)} arrays")
    weights = dict(zip(HEAD_WEIGHTS, arrays[-len(HEAD_WEIGHTS) :], strict=True))
    for level in range(depth):
        layer = arrays[level * ARRAYS_PER_LAYER :][:ARRAYS_PER_LAYER]
        if layer[15].any() or layer[16].any():
            raise ValueError("its initial state is not zero")
        weights[f"lstm{level}.W_x"] = np.hstack(layer[0:12:3])
        weights[f"lstm{level}.W_h"] = np.hstack(layer[1:12:3])
        weights[f"lstm{level}.b"] = np.stack(layer[2:12:3])
        weights[f"lstm{level}.w_c"] = np.stack(layer[12:15])
    return weights


def _infer_window_length(path: PathLike, K: int) -> int:
    """Return the T in a file name such as `T256K16_x.npz`, or the paper's T for the paper's K."""
    if match := re.search(rf"T(\d+)K{K}(?!\d)", Path(path).name, re.IGNORECASE):
        return int(match[1])
    if K != Settings.K:
        raise InputError(
            f"{path}: the authors' layout does not store the window length T; "
            'give it with SET="T=..." (--set T=...)'
        )
    return Settings.T
