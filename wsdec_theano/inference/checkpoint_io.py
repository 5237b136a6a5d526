"""Reading WS-DEC checkpoints."""

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.checkpoints import Checkpoint, load_checkpoint
from lasagne_daps.common.runs.settings import Overrides, resolve_inference_settings
from wsdec_theano.recipes import RECIPES, Settings


def load_model(
    path: PathLike,
    recipe: str | None = None,
    overrides: Overrides = "",
    parts: tuple[str, ...] = (),
) -> tuple[Checkpoint, Settings]:
    """Read a checkpoint and its settings, without building the network or importing Theano.

    Parameters
    ----------
    path : str or path
        The checkpoint file.
    recipe : str, optional
        Take the inference settings from this recipe instead of from the checkpoint.
    overrides : str or mapping, optional
        Changes to the inference settings, such as ``"starts=30"``.
    parts : tuple of str, optional
        The groups of arrays to read, such as ``("weights",)``. By default, none are read.

    Returns
    -------
    checkpoint : Checkpoint
        The metadata (`about`), the training `history`, and the requested arrays.
    settings : Settings
        The checkpoint's settings, after `recipe` and `overrides`. If the anchors were fitted to
        the training data, `anchor_widths` has the result.
    """
    checkpoint = load_checkpoint(path, "wsdec", parts)
    if missing := sorted({"words", "stride", "fps"} - checkpoint.about.keys()):
        raise InputError(f"{path}: its metadata is missing {missing[0]!r}; restore the file")
    stored, changes = checkpoint.settings, Settings.parse_overrides(overrides)
    if fitted_widths := checkpoint.about.get("anchor_widths"):
        # A run's own settings leave `anchor_widths` empty, which stands for the fitted widths.
        if changes.get("anchor_widths") == () and not stored["anchor_widths"]:
            del changes["anchor_widths"]
        stored = stored | {"anchor_widths": fitted_widths}
    settings = resolve_inference_settings(path, stored, RECIPES, recipe, changes)
    return checkpoint, settings
