"""Conformance checks: each layer, equation and algorithm line, against `audit.reference`.

`tests/audit/test_conformance.py` mutates each of them in turn, and a check must then fail.
"""

from collections.abc import Sequence
from typing import Any

from lasagne_daps.audit.conformance import additions, algorithm1, algorithm2, daps, schedule, wsdec
from lasagne_daps.audit.conformance.checks import ENGINES, Case, Check

CHECKS = [
    check
    for module in (daps, wsdec, schedule, algorithm1, algorithm2, additions)
    for check in vars(module).values()
    if isinstance(check, Check)
]


def run_checks(
    checks: Sequence[Check] = CHECKS, cases: Sequence[Case] | None = None
) -> list[dict[str, Any]]:
    """Run `checks` under `cases` (default: one per engine), and return a JSON row for each."""
    cases = cases or [Case(engine) for engine in ENGINES]
    return [check.run(cases) for check in checks]


def describe_failures(rows: Sequence[dict[str, Any]]) -> str:
    """Return a message that names the failed checks in `rows`, or "" if all passed."""
    failed = [row["name"] for row in rows if not row["passed"]]
    return f"These conformance checks failed: {'; '.join(failed)}" if failed else ""
