"""The conformance checks pass on the real source, and fail on every mutant."""

import ast
import inspect
import json
import re
import sys
from contextlib import contextmanager
from importlib import import_module
from operator import attrgetter
from types import CodeType
from unittest.mock import create_autospec

import numpy as np
import pytest

from lasagne_daps.audit.conformance import CHECKS, algorithm1, run_checks, schedule, wsdec
from lasagne_daps.audit.conformance.checks import Case, L, compute_error
from lasagne_daps.common.recurrence.codegen import generate_kernel_source
from tests.audit.mutants import ALGORITHM1, MUTANTS, NO_ANCHORS, NO_ATTENTION, NO_CYCLE
from tests.helpers.datasets import ROOT

pytestmark = pytest.mark.cpu
# The lines of Algorithms 1 and 2, except "end for", "end if" and "end while".
ALGORITHM_LINES = {1: {*range(1, 37)} - {8, 10, 21, 22, 32, 33, 35}, 2: {*range(1, 14)} - {12}}


def iterate_functions(node, path=()):
    """Yield the qualified name and the syntax tree of each function and method."""
    for child in node.body:
        if isinstance(child, ast.FunctionDef):
            yield (*path, child.name), ast.dump(child)
        elif isinstance(child, ast.ClassDef):
            yield from iterate_functions(child, (*path, child.name))


@contextmanager
def mutate_source(name, *replacements):
    """Apply (old, new) text replacements to one function of a module.

    The function's code object is replaced in place, so modules that imported it see the change.
    """
    module = import_module(name)
    source = mutated = inspect.getsource(module)
    for old, new in replacements:
        assert source.count(old) == 1, f"{old!r} must occur once in {name}; update mutants.py"
        mutated = mutated.replace(old, new)
    before, after = ast.parse(source), ast.parse(mutated)
    ((path, _),) = {*iterate_functions(after)} - {*iterate_functions(before)}
    code = compile(after, module.__file__, "exec")
    for function_name in path:
        (code,) = (
            c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == function_name
        )
    target = attrgetter(".".join(path))(module)
    function = inspect.unwrap(getattr(target, "func", target))

    def install_code(code):
        function.__code__ = code
        generate_kernel_source.cache_clear()
        getattr(target, "cache_clear", lambda: None)()

    original = function.__code__
    install_code(code)
    try:
        yield
    finally:
        install_code(original)


@pytest.mark.parametrize("mutant", MUTANTS, ids=attrgetter("description"))
def test_a_mutant_fails_its_check(mutant):
    with mutate_source(mutant.module, (mutant.old, mutant.new)):
        (row,) = run_checks([mutant.check], [Case(mutant.engine)])
    assert not row["passed"]


def test_combined_mutants_fail_only_wsdec_checks():
    with (
        mutate_source("wsdec_theano.layers", NO_ATTENTION[1:]),
        mutate_source(ALGORITHM1, NO_CYCLE[1:], NO_ANCHORS[1:]),
    ):
        rows = run_checks(cases=[Case("fused")])
    failed = {row["name"] for row in rows if not row["passed"]}
    expected = (
        wsdec.check_attention,
        wsdec.check_localizer,
        schedule.check_loops,
        algorithm1.check_cycle,
        algorithm1.check_anchor_step,
    )
    assert failed >= {check.name for check in expected}
    assert not any(name.startswith("DAPs") for name in failed)


def test_the_real_source_passes_under_both_engines_and_covers_every_layer(monkeypatch):
    """This runs after the mutants, so it also detects one that was not undone."""
    spies = {}
    for name, module in list(sys.modules.items()):
        if name.startswith(("lasagne_daps.model.", "wsdec_theano.")):
            for _, layer_class in inspect.getmembers(module, inspect.isclass):
                if issubclass(layer_class, L.Layer) and layer_class not in spies:
                    spies[layer_class] = create_autospec(
                        layer_class.get_output_for, side_effect=layer_class.get_output_for
                    )
                    monkeypatch.setattr(layer_class, "get_output_for", spies[layer_class])
    rows = json.loads(json.dumps(run_checks(), allow_nan=False))
    assert [row for row in rows if not row["passed"]] == []
    assert len(spies) > 10
    assert [layer_class for layer_class, spy in spies.items() if not spy.called] == []
    assert {tuple(row["engines"]) for row in rows} == {("fused", "stock"), ()}
    for row, check in zip(rows, CHECKS, strict=True):
        lines = (ROOT / row["file"]).read_text().splitlines()[row["line"] - 1 :]
        assert re.search(rf"(def|class) {check.target.__name__}\b", "".join(lines[:2]))


def test_every_check_equation_and_line_has_a_mutant():
    assert {mutant.check for mutant in MUTANTS} == {*CHECKS}
    descriptions = "\n".join(mutant.description for mutant in MUTANTS)

    def find_numbers(prefix):
        return {
            *map(int, re.findall(r"\d+", " ".join(re.findall(rf"{prefix} (.*)", descriptions))))
        }

    assert {n: find_numbers(f"Algorithm {n}, lines?") for n in ALGORITHM_LINES} == ALGORITHM_LINES
    assert find_numbers(r"Eq\.") >= {1, 2, 3, 18, 19, 20, 21, 22}


def test_the_equations_page_quotes_the_current_source():
    for section in (ROOT / "docs/equations.md").read_text().split("\n## ")[1:3]:
        directory = ROOT / re.search(r"`(\w+)/`", section)[1]
        rows = re.findall(r"\| `(.+\.py)` \| `(\w+)` \| `(.+)` \|", section)
        assert len(rows) == section.count(".py` |") > 10
        for file, name, text in rows:
            source = (directory / file).read_text()
            (node,) = (
                node
                for node in ast.walk(ast.parse(source))
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name
            )
            assert text in ast.get_source_segment(source, node), (file, name)


@pytest.mark.parametrize(
    ("actual", "expected"), [([np.nan, 1], [0, 1]), ([1], [1, 1]), (1, [1, 1]), ([], [])]
)
def test_nan_a_wrong_shape_and_empty_arrays_never_pass(actual, expected):
    assert compute_error(actual, expected) == np.inf
