"""The exceptions that are shown to users, argument checks, and the package's logger."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

logger = logging.getLogger("lasagne_daps")


class InputError(Exception):
    """An error that the user can fix, such as a malformed file or an invalid option.

    Its message is one line that names the file or argument, the location and the fix.
    """


class DivergenceError(ArithmeticError):
    """A loss or a weight became NaN or infinite. The training loop reports it to the user."""


@contextmanager
def translate_errors(
    location: object,
    hint: str,
    problem: str = "cannot be read",
    exception_types: Any = Exception,
    error_class: type[InputError] = InputError,
) -> Iterator[None]:
    """Re-raise `exception_types` from a block as `error_class`.

    The message is "<location>: <problem> (<original message>); <hint>". `InputError` and
    `MemoryError` propagate unchanged.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except exception_types as cause:
        reason = " ".join(str(getattr(cause, "strerror", None) or cause).split())[:160]
        reason = reason or type(cause).__name__
        raise error_class(f"{location}: {problem} ({reason}); {hint}") from cause


def require_type(name: str, value: object, expected_types: Any, description: str) -> None:
    """Raise `InputError` unless `value` has one of `expected_types`, named by `description`."""
    if not isinstance(value, expected_types):
        raise InputError(f"{name}: is of type {type(value).__name__}; give {description}")


def require_positive(name: str, value: Any, *, integer: bool = False) -> None:
    """Raise `InputError` unless `value` is None or a finite number (or `integer`) above 0."""
    is_number = isinstance(value, Integral if integer else Real) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 < value < math.inf):
        expected = "a whole number" if integer else "a number"
        raise InputError(f"{name} is {value!r}; give {expected} above 0")
