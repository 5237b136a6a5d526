"""Plots of score curves, with one panel per metric."""

from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, write_atomically
from lasagne_daps.common.scoring.scores import Metrics

Curve = tuple[Sequence[float], Sequence[float]]


def average_curves(curves: Sequence[Curve]) -> list[list[float]]:
    """Average several seeds' (x, y) curves, at the x values of the one that ends first."""
    x = min((x for x, _ in curves), key=lambda x: x[-1])
    return [list(x), np.mean([np.interp(x, *curve) for curve in curves], axis=0).tolist()]


def plot_curves(panels: Sequence[Metrics], path: PathLike, title: str) -> None:
    """Plot each panel's `lines`, {label: (x, y)}. Its other keys are passed to `Axes.set`."""
    from matplotlib import rc_context  # Imported here because it is slow and rarely needed.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.5 + 4.5 * len(panels), 4.5), layout="constrained")
    image_format = Path(path).suffix[1:].lower() or "png"
    if image_format not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: unsupported image format; end its name in .png, .svg or .pdf")
    figure.suptitle(title, parse_math=False)
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        styles = cycle(product(["-", "--", ":"], range(10)))
        handles = [
            axes.plot(x, y, dashes, color=f"C{color}", marker="." if len(x) < 10 else "")[0]
            for (x, y), (dashes, color) in zip(panel["lines"].values(), styles, strict=False)
        ]
        axes.set(**{key: value for key, value in panel.items() if key != "lines"})
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        for text in axes.legend(handles, list(panel["lines"]), fontsize="small").get_texts():
            text.set_parse_math(False)  # Labels are often file names.
    # Embed TrueType fonts, because publishers reject the default Type 3 fonts.
    with write_atomically(path) as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, format=image_format, dpi=150)
