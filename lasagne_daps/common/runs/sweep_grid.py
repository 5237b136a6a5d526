"""The grid of a sweep: parsing its values, and listing its runs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.runs.options import RunOptions
from lasagne_daps.common.runs.settings import DEFAULT_RECIPE, BaseSettings, format_value, get_recipe

# Commas already separate the items of one value, as in `scales=1,2,4`.
VALUE_SEPARATOR = "/"

Grid = dict[str, list[Any]]


def parse_sweep(
    recipes: Mapping[str, BaseSettings],
    sweep: str | Mapping[str, Sequence[Any]],
    seeds: Iterable[int | str] | None,
) -> tuple[dict[str, int], Grid]:
    """Return the override that a single seed stands for, and the typed values of each axis.

    The axes are settings, or "recipe". Several `seeds` become the axis "seed".
    """
    require_type("sweep", sweep, str | Mapping, 'text such as "K=16/32", or a dictionary')
    require_type("seeds", seeds, Iterable | None, "a list of integers")
    axes = _split_axes(sweep) if isinstance(sweep, str) else list(sweep.items())
    seed_list = [] if seeds is None else list(seeds)
    grid: Grid = {}
    for key, values in axes + [("seed", seed_list)] * bool(seed_list):
        name, typed = _parse_axis(recipes, key, values)
        if name in grid:
            raise InputError(f"the sweep lists {name} twice; give all of its values in one list")
        grid[name] = typed
    return ({"seed": grid.pop("seed")[0]} if len(seed_list) == 1 else {}), grid


def list_grid_points(options: RunOptions) -> list[tuple[dict[str, Any], RunOptions]]:
    """Return each combination of the sweep's values, with its options. Seeds vary fastest.

    `options` must come from `ModelFamily.read_options`.
    """
    assert isinstance(options.sweep, Mapping) and isinstance(options.settings, Mapping)
    names, points = sorted(options.sweep, key=lambda name: name == "seed"), []
    for values in product(*(options.sweep[name] for name in names)):
        point = dict(zip(names, values, strict=True))
        settings = {**options.settings, **point}
        recipe = settings.pop("recipe", options.recipe)
        points.append((point, replace(options, recipe=recipe, settings=settings, sweep={})))
    return points


def _split_axes(text: str) -> list[tuple[str, Any]]:
    axes = []
    for word in re.sub(rf"\s*([={VALUE_SEPARATOR}])\s*", r"\1", text).split():
        name, _, values = word.partition("=")
        if VALUE_SEPARATOR not in values:
            raise InputError(
                f"--sweep (SWEEP=): {word!r} does not list several values; separate them with "
                f"{VALUE_SEPARATOR}, as in width=64{VALUE_SEPARATOR}128"
            )
        axes.append((name, values.split(VALUE_SEPARATOR)))
    return axes


def _parse_axis(recipes: Mapping[str, BaseSettings], key: str, values: Any) -> tuple[str, list]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"the sweep's {key} is {values!r:.60}; give a list of values")
    name, typed = "recipe", []
    for value in values:
        if key.lower() == "recipe":
            get_recipe(recipes, value)
            parsed = value.lower()
        else:
            [(name, parsed)] = recipes[DEFAULT_RECIPE].parse_overrides({key: value}).items()
        if isinstance(parsed, tuple) and not isinstance(value, str | list | tuple):
            raise InputError(
                f"the sweep's {name} takes a list in each run; give a list of lists, such as "
                f"[[{value}], ...]"
            )
        if parsed in typed:
            raise InputError(f"{name}={format_value(parsed)} is given twice; a run counts once")
        typed.append(parsed)
    if not typed:
        raise InputError(f"the sweep's {key} is empty; give a list of values")
    return name, typed
