"""References from a verdict to the estimates in its table, and their text.

A figure is {"row": label, "metric": column, "kind": "score" or "difference"}. It holds no number,
so a verdict cannot disagree with its table.
"""

from collections.abc import Mapping
from typing import Any

Table = Mapping[str, Any]
Figure = Mapping[str, Any]
Estimate = Mapping[str, Any]
SCORE, DIFFERENCE = "score", "difference"
# The number of decimals, by unit.
_DECIMALS = {"%": 1, "s": 1, "events": 1, "steps": 0, "frames/s": 0}


def find_row(table: Table, label: str) -> dict[str, Any]:
    """Return the row of `table` with this `label`, or raise `KeyError`."""
    return {row["label"]: row for row in table["rows"]}[label]


def get_estimate(table: Table, figure: Figure) -> dict[str, Any]:
    """Return the stored estimate that `figure` refers to."""
    cell = find_row(table, figure["row"])["scores"][figure["metric"]]
    return cell[DIFFERENCE] if figure["kind"] == DIFFERENCE else cell


def format_estimate(estimate: Estimate, unit: str = "%", signed: bool = False) -> tuple[str, str]:
    """Format an estimate's value, and its interval or else the range of its `values`.

    Examples
    --------
    >>> format_estimate({"value": 0.018, "interval": [-0.0001, 0.032]}, signed=True)
    ('+1.8', '+0.0 to +3.2')
    """
    decimals, scale = _DECIMALS[unit], 100 if unit == "%" else 1

    def format_number(number: float) -> str:
        # Adding 0.0 turns -0.0 into 0.0.
        return f"{round(scale * number, decimals) + 0.0:{'+' if signed else ''},.{decimals}f}"

    values = estimate.get("values", [])
    bounds = estimate["interval"] or ((min(values), max(values)) if len(values) > 1 else ())
    return format_number(estimate["value"]), " to ".join(map(format_number, bounds))


def format_inline(estimate: Estimate, unit: str = "%", signed: bool = False) -> str:
    """Format an estimate for a sentence, as in "+1.8 (+0.4 to +3.2)"."""
    value, interval = format_estimate(estimate, unit, signed)
    return f"{value} ({interval})" if interval else value


def describe_figure(table: Table, figure: Figure) -> str:
    """Name a figure, as in "Random segments minus paper, AR@100"."""
    baseline = f" minus {table['baseline']}" if figure["kind"] == DIFFERENCE else ""
    return f"{figure['row']}{baseline}, {figure['metric']}"


def format_figure(table: Table, figure: Figure) -> str:
    """Return the name and the estimate of `figure`."""
    unit, signed = table["units"][figure["metric"]], figure["kind"] == DIFFERENCE
    estimate = format_inline(get_estimate(table, figure), unit, signed)
    return f"{describe_figure(table, figure)}: {estimate}"
