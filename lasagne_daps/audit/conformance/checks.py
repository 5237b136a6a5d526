"""The framework of the conformance checks. A check yields (actual, expected) pairs."""

import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lasagne_daps.audit.provenance import ROOT
from lasagne_daps.common.backend import Tensor, lasagne, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runs.checkpoints import get_values
from lasagne_daps.common.runtime import device

ENGINES = ("fused", "stock")
# The bound on |actual - expected| / (1 + |expected|), between float32 and float64.
TOLERANCE = 1e-4
Pairs = Iterator[tuple[Any, Any]]
Rng = np.random.Generator
Fixture = TypeVar("Fixture")
L = lasagne.layers


class Case:
    """One engine, and a cache of the small models that its checks share."""

    def __init__(self, engine: str) -> None:
        self.engine, self._fixtures = engine, dict[Any, Any]()

    def get_fixture(self, build: Callable[[str], Fixture]) -> Fixture:
        """Return `build(engine)`, which is called only once."""
        if build not in self._fixtures:
            self._fixtures[build] = build(self.engine)
        return self._fixtures[build]

    def evaluate_graph(self, outputs: Any, inputs: Mapping[Any, np.ndarray]) -> Any:
        """Compile and evaluate `outputs`. `inputs` maps variables or input layers to values."""
        variables = [getattr(key, "input_var", key) for key in inputs]
        return Function(variables, outputs, engine=self.engine)(*inputs.values())


@dataclass(frozen=True)
class Check:
    """A comparison of one function or class with its reference.

    Attributes
    ----------
    name : str
        The part of the supplement, as the report shows it.
    target : callable
        The function or class under test, whose file and line the report shows.
    uses_engine : bool
        If False, the result does not depend on the engine, so the check runs once.
    compare : callable
        Yields (actual, expected) pairs. The report shows its docstring.
    """

    name: str
    target: Any
    uses_engine: bool
    compare: Callable[[Case, Rng], Pairs]

    def run(self, cases: Sequence[Case]) -> dict[str, Any]:
        """Run the check, and return its row of audit.json. A non-finite error is None."""
        # Without `cxx`, Theano still rewrites a stock graph, but skips minutes of g++.
        with theano.change_flags(**({} if device.is_gpu_selected() else {"cxx": ""})):
            error = max(self._iterate_errors(cases if self.uses_engine else cases[:1]))
        target = inspect.unwrap(getattr(self.target, "func", self.target))
        return {
            "name": self.name,
            "claim": " ".join(str(self.compare.__doc__).split()),
            "file": Path(inspect.getfile(target)).relative_to(ROOT).as_posix(),
            "line": inspect.getsourcelines(target)[1],
            "error": error if np.isfinite(error) else None,
            "passed": error <= TOLERANCE,
            "engines": [case.engine for case in cases if self.uses_engine],
        }

    def _iterate_errors(self, cases: Sequence[Case]) -> Iterator[float]:
        """Stop at the first failure, so that a check can assume that its earlier pairs agree."""
        for case in cases:
            for pair in self.compare(case, np.random.default_rng(0)):
                yield (error := compute_error(*pair))
                if error > TOLERANCE:
                    return


def define_check(
    name: str, target: Any, uses_engine: bool = True
) -> Callable[[Callable[..., Pairs]], Check]:
    """Return a decorator that turns a generator of (actual, expected) pairs into a `Check`."""
    return lambda compare: Check(name, target, uses_engine, compare)


def compute_error(actual: Any, expected: Any) -> float:
    """Return the largest error, or infinity for NaN, different shapes or empty arrays."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    if actual.shape != expected.shape or not expected.size:
        return np.inf
    error = float((np.abs(actual - expected) / (1 + np.abs(expected))).max())
    return np.inf if np.isnan(error) else error


def get_float64_values(params: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Return the values of `params` in float64, for the references."""
    return {name: value.astype(float) for name, value in get_values(params).items()}


def randomize_params(params: Sequence[Tensor], std: float = 0.7) -> dict[str, np.ndarray]:
    """Set `params` to random values that are seeded by their names, and return those values.

    Initial values are often 0 or 1, which would hide a missing term.
    """
    for param in params:
        rng, shape = np.random.default_rng(zlib.crc32(param.name.encode())), param.get_value().shape
        positive = param.name.endswith(("variance", "scale", "gamma"))
        value = rng.uniform(0.5, 1.5, shape) if positive else rng.normal(0, std, shape)
        param.set_value(value.astype(param.dtype))
    return get_float64_values({param.name: param for param in params})
