"""Typed settings: declaration, parsing from text, and validation."""

import difflib
import math
import re
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, TypeVar, get_args, get_origin

from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.files import PathLike

Overrides = str | Mapping[str, Any]
Self = TypeVar("Self", bound="BaseSettings")

DEFAULT_RECIPE = "paper"

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def define_setting(
    default: Any,
    about: str,
    low: float = 0,
    high: float = math.inf,
    *,
    inference: bool = False,
    absent: Any = None,
) -> Any:
    """Declare a field of a settings class.

    Parameters
    ----------
    default
        The value in the `paper` recipe.
    about : str
        The description in the settings table.
    low, high : float
        The inclusive range of a numeric setting.
    inference : bool
        Whether the setting can change without retraining.
    absent : optional
        The value for checkpoints that predate the setting, if it is not `default`.
    """
    metadata = {"about": about, "low": low, "high": high, "inference": inference, "absent": absent}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class BaseSettings:
    """The settings and parsing that both models share."""

    # The settings that define the architecture. `INIT=` takes them from the initial model.
    NETWORK: ClassVar[tuple[str, ...]] = ()

    seed: int = define_setting(0, "the seed of all random number generators", 0, 2**32 - 1)
    epochs: int = define_setting(1, "passes over the training data", 0, 100_000)
    engine: Literal["fused", "scan", "stock"] = define_setting(
        "fused",
        "how graphs run: our fused kernels; `theano.scan` for recurrences; or unmodified Theano",
        inference=True,
    )

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, _convert_value(spec, getattr(self, spec.name)))

    @property
    def uses_timestamps(self) -> bool:
        """Whether training reads the annotations' start and end times."""
        return True

    def override(self: Self, overrides: Overrides) -> Self:
        """Return a copy with some settings changed.

        Parameters
        ----------
        overrides : str or mapping
            The new values, such as ``"K=32 alpha=0.5"`` or ``{"K": 32}``.

        Returns
        -------
        Settings
            The validated copy.
        """
        return replace(self, **self.parse_overrides(overrides))

    @classmethod
    def from_stored(cls: type[Self], stored: Mapping[str, Any]) -> Self:
        """Build the settings of a checkpoint of any release. Subclasses add migrations here."""
        absent = {s.name: s.metadata["absent"] for s in fields(cls)}
        return cls(
            **{k: v for k, v in absent.items() if v is not None} | cls.parse_overrides(stored)
        )

    @classmethod
    def has_setting(cls, name: str) -> bool:
        """Return whether `parse_overrides` accepts `name`."""
        return name.lower().replace("-", "_") in {spec.name.lower() for spec in fields(cls)}

    @classmethod
    def parse_overrides(cls, overrides: Overrides) -> dict[str, Any]:
        """Parse overrides into typed values. Names ignore case, and `-` matches `_`."""
        if isinstance(overrides, str):
            overrides = split_settings(overrides)
        require_type("overrides", overrides, Mapping, 'text such as "width=64", or a dictionary')
        specs = {spec.name.lower(): spec for spec in fields(cls)}
        changes = {}
        for key, value in overrides.items():
            spec = specs.get(key.lower().replace("-", "_"))
            if spec is None:
                close_matches = difflib.get_close_matches(key.lower(), specs, n=1)
                hint = (
                    f"did you mean {specs[close_matches[0]].name}?"
                    if close_matches
                    else "the `settings` command lists them"
                )
                raise InputError(f"unknown setting {key!r}; {hint}")
            changes[spec.name] = _convert_value(spec, value)
        return changes

    def get_inference_values(self) -> dict[str, Any]:
        """Return the settings that can change without retraining."""
        return {s.name: getattr(self, s.name) for s in fields(self) if s.metadata["inference"]}

    def get_training_values(self) -> dict[str, Any]:
        """Return the settings that determine the weights, except `epochs`, which can grow."""
        excluded = {*self.get_inference_values(), "epochs"}
        return {name: value for name, value in asdict(self).items() if name not in excluded}

    def diff_training_values(self: Self, other: Self) -> dict[str, Any]:
        """Return this object's values of the training settings that differ in `other`."""
        return {k: v for k, v in self.get_training_values().items() if v != getattr(other, k)}


def split_settings(text: str) -> dict[str, str]:
    """Split text such as ``"K=32 alpha=0.5"`` into names and unparsed values."""
    words = re.sub(r"\s+=\s*", "=", text).split()
    return {word.partition("=")[0]: word.partition("=")[2] for word in words}


def format_value(value: Any) -> str:
    """Format a value in the syntax that `override` parses."""
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def format_settings(values: Mapping[str, Any]) -> str:
    """Format settings in the syntax that `override` parses."""
    return " ".join(f"{name}={format_value(value)}" for name, value in values.items())


def format_settings_table(recipes: Mapping[str, BaseSettings]) -> str:
    """Format a Markdown table of every setting, with its value in each recipe."""
    from tabulate import tabulate

    rows = []
    for spec in fields(next(iter(recipes.values()))):
        values = [format_value(getattr(recipe, spec.name)) for recipe in recipes.values()]
        name = f"`{spec.name}`" + (" \\*" if spec.metadata["inference"] else "")
        rows.append([name, *values, spec.metadata["about"]])
    header = ["Setting", *recipes, "Meaning"]
    return tabulate(rows, header, "github", disable_numparse=True, stralign=None)


def get_recipe(recipes: Mapping[str, Self], name: str) -> Self:
    """Return the recipe `name`, ignoring case."""
    if str(name).lower() not in recipes:
        raise InputError(f"unknown recipe {name!r}; use one of {', '.join(recipes)}")
    return recipes[name.lower()]


def resolve_inference_settings(
    path: PathLike,
    stored: Mapping[str, Any],
    recipes: Mapping[str, Self],
    recipe: str | None,
    overrides: Overrides,
) -> Self:
    """Return the `stored` settings of the model at `path`, with new inference settings."""
    try:
        trained = recipes[DEFAULT_RECIPE].from_stored(stored)
    except InputError as error:
        raise InputError(f"{path}: its settings cannot be used here ({error})") from error
    recipe_values = get_recipe(recipes, recipe).get_inference_values() if recipe else {}
    settings = trained.override(recipe_values | trained.parse_overrides(overrides))
    if changed := trained.diff_training_values(settings):
        raise InputError(
            f"{path}: was trained with {format_settings(changed)}; train a new model to change that"
        )
    return settings


def _convert_value(spec: Field, value: Any) -> Any:
    if get_origin(spec.type) is not tuple:
        return _convert_scalar(spec, spec.type, value)
    items = value if isinstance(value, tuple | list) else filter(None, str(value).split(","))
    return tuple(_convert_scalar(spec, get_args(spec.type)[0], item) for item in items)


def _convert_scalar(spec: Field, value_type: Any, value: Any) -> Any:
    text, low, high = str(value).lower(), spec.metadata["low"], spec.metadata["high"]
    if value_type is bool or get_origin(value_type) is Literal:
        choices = (
            _BOOLEANS if value_type is bool else {choice: choice for choice in get_args(value_type)}
        )
        if text in choices:
            return choices[text]
        expected = "true or false" if value_type is bool else " or ".join(get_args(value_type))
    else:
        try:
            if low <= value_type(text) <= high and math.isfinite(value_type(text)):
                return value_type(text)
        except ValueError:
            pass
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        expected = f"{'an integer' if value_type is int else 'a number'} {bounds}"
    raise InputError(f"setting {spec.name}={value}: use {expected}")
