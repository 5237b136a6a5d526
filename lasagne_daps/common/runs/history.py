"""The training history as a table and a plot."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any

from lasagne_daps.common.files import PathLike, write_atomically


def write_history(history: Sequence[Mapping[str, Any]], path: PathLike) -> None:
    """Write a CSV file with one row per epoch and one column per loss or score."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, list({name: None for row in history for name in row}))
        writer.writeheader()
        writer.writerows(history)


def plot_history(history: Sequence[Mapping[str, Any]], title: str, path: PathLike) -> None:
    """Plot each loss and score against the epoch, one subplot each."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = list({k: None for row in history for k, v in row.items() if isinstance(v, float)})
    figure = Figure(figsize=(max(6, 3.2 * len(names)), 3.2), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        rows = [row for row in history if name in row]
        axes.plot([row["epoch"] for row in rows], [row[name] for row in rows], marker=".")
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
