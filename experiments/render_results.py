"""Import audits into experiments/results/, and generate its README.md and plots.

Each DIRECTORY is the output directory of `daps audit`. It replaces the stored audits of the same
papers. With no DIRECTORY, only the Markdown and the plots are generated again.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from lasagne_daps.audit.plan import TITLES
from lasagne_daps.audit.report import format_markdown
from lasagne_daps.audit.report.blocks import PlotWriter
from lasagne_daps.audit.results import Row
from lasagne_daps.audit.runner import FORMAT_VERSION, JSON_FILE
from lasagne_daps.audit.verdicts import judge_claims
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.errors import InputError, translate_errors
from lasagne_daps.common.files import write_json, write_text

ROOT = Path(__file__).resolve().parents[1]
RESULTS_DIRECTORY = ROOT / "experiments" / "results"
GENERATED_PATTERNS = "*.json", "*.png", "configs/**/*.toml"
_PATH_START = r"""(?<![^\s"'=(,:;\[])"""
# An absolute path, or a relative one that leaves the repository's parent directory.
_MACHINE_PATH = re.compile(rf"""{_PATH_START}(?:/(?!/)|~/|file:/|\.\./\.\./)[^\s"']+""")


def remove_machine_paths(value: Any, source: Path) -> Any:
    """Return the JSON `value`, with the paths in and beside the repository made relative to it.

    Raises `InputError`, which names the file `source`, if any other absolute path remains.
    """
    if isinstance(value, dict):
        return dict(remove_machine_paths(list(item), source) for item in value.items())
    if isinstance(value, list):
        return [remove_machine_paths(item, source) for item in value]
    if not isinstance(value, str):
        return value
    for directory, prefix in (ROOT, ""), (ROOT.parent, "../"):
        value = re.sub(_PATH_START + re.escape(f"{directory}/"), prefix, value)
    if match := _MACHINE_PATH.search(value):
        raise InputError(
            f"{source}: contains the machine-specific path {match[0]}; run the audit from the "
            "repository's root, with its data and its output in or beside the repository"
        )
    return value


def read_audit(path: Path) -> Row:
    """Read an audit's JSON file, of any version."""
    with translate_errors(path, "give the output directory of `daps audit`"):
        return dict(json.loads(path.read_bytes()))


def list_papers(audit: Row) -> list[str]:
    """Return the model types that `audit` has results for."""
    return [model_type for model_type in TITLES if model_type in audit]


def list_config_paths(audit: Row) -> list[str]:
    """Return the config files of all rows, relative to the directory of the audit's JSON file."""
    tables = (table for name in list_papers(audit) for table in audit[name]["tables"].values())
    return sorted({path for table in tables for row in table["rows"] for path in row["configs"]})


def render_audits(audits: Iterable[Row]) -> tuple[str, dict[str, PlotWriter]]:
    """Return the Markdown, and the function that writes each plot, by file name."""
    # The stored evidence is judged again, so that the report has the claims' current wording.
    return format_markdown([audit | {"paper_claims": judge_claims(audit)} for audit in audits])


def update_results(audit_directories: Sequence[Path], results_directory: Path) -> None:
    """Import `audit_directories`, and generate the report. Invalid input changes no file."""
    sources = {d / JSON_FILE: read_audit(d / JSON_FILE) for d in audit_directories}
    imported_papers = {name for audit in sources.values() for name in list_papers(audit)}
    for path in sorted(results_directory.glob("*.json")):
        if not imported_papers.issuperset(list_papers(audit := read_audit(path))):
            sources[path] = audit
    if not sources:
        raise InputError(f"{results_directory}: has no audit; give an audit's output directory")

    audits: dict[str, Row] = {}
    configs: dict[str, str] = {}
    for path, audit in sources.items():
        if (name := _get_file_name(path, audit)) in audits:
            raise InputError(f"{path}: another audit is also stored as {name}; import one of them")
        audits[name] = remove_machine_paths(audit, path)
        configs |= {name: _read_config(path, name) for name in list_config_paths(audit)}
    _write_results(dict(sorted(audits.items())), configs, results_directory)


def _get_file_name(path: Path, audit: Row) -> str:
    """Return the name that `audit` is stored as. Raises `InputError` if it cannot be rendered."""
    if not (papers := list_papers(audit)):
        raise InputError(f"{path}: has no results; see the report.html beside it for the cause")
    if audit.get("version") != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {audit.get('version')}, not {FORMAT_VERSION}; run the "
            f"audit of {' and '.join(map(TITLES.__getitem__, papers))} again, and import it too"
        )
    return re.sub(r"[^\w-]", "_", audit[papers[0]]["data"]["name"]) + ".json"


def _read_config(audit_path: Path, name: str) -> str:
    parts = PurePosixPath(name).parts
    if parts[0] != "configs" or ".." in parts or not name.endswith(".toml"):
        raise InputError(f"{audit_path}: {name} is no TOML file in configs/; run the audit again")
    with translate_errors(path := audit_path.parent / name, "run the audit again"):
        text = path.read_text("utf-8")
    return remove_machine_paths(text, path)


def _write_results(audits: Mapping[str, Row], configs: Mapping[str, str], directory: Path) -> None:
    markdown, plots = render_audits(audits.values())
    for name, write_plot in plots.items():
        directory.mkdir(parents=True, exist_ok=True)
        write_plot(directory / name)
    for name, audit in audits.items():
        write_json(directory / name, audit)
    for name, text in {**configs, "README.md": markdown}.items():
        write_text(directory / name, text)
    existing = {path for pattern in GENERATED_PATTERNS for path in directory.glob(pattern)}
    for path in sorted(existing - {directory / name for name in (*audits, *configs, *plots)}):
        path.unlink()
        print(f"Removed {path}")
    print(f"Wrote {directory / 'README.md'}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return the exit status."""

    def run_update(arguments: Arguments) -> None:
        update_results(arguments.directories, RESULTS_DIRECTORY)

    parser = Parser(prog="python -m experiments.render_results", description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, metavar="DIRECTORY")
    parser.set_defaults(handler=run_update)
    return parser.run(argv)


if __name__ == "__main__":
    sys.exit(main())
