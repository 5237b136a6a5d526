"""Design rules that import-linter does not cover."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest

import lasagne_daps
import wsdec_theano
from tests.helpers.datasets import BIN, ROOT

TOP_PACKAGES = ("lasagne_daps", "wsdec_theano")
PUBLIC_CALLABLES = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (lasagne_daps, wsdec_theano)
    for name in package.__all__
    if callable(getattr(package, name)) and name not in ("InputError", "Settings")
}


def list_sources(*directories):
    return [path for directory in directories for path in (ROOT / directory).rglob("*.py")]


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_import_linter_rejects_a_cycle_through_functions(tmp_path):
    for name in TOP_PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "lasagne_daps/common/recurrence/__init__.py").open("a") as module:
        module.write("from lasagne_daps.common.functions import Function\n")
    command = [BIN / "lint-imports", "--no-cache", "--config", ROOT / ".importlinter"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"recurrence\s+is not allowed to import\s+\S+functions", result.stdout)


@pytest.mark.parametrize("directory", ["lasagne_daps/audit/reference", "experiments/baselines"])
def test_references_share_no_code_with_the_models(directory):
    modules = {module for path in list_sources(directory) for module in list_imports(path)}
    assert modules
    project_modules = {module for module in modules if module.startswith(TOP_PACKAGES)}
    assert not {m for m in project_modules if not m.startswith("lasagne_daps.audit.reference")}


def test_the_code_map_lists_every_package():
    page = (ROOT / "docs/code.md").read_text()
    packages = [path.parent for path in list_sources(*TOP_PACKAGES) if path.name == "__init__.py"]
    assert not [path for path in packages if f"{path.name}/" not in page]


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_public_callables_document_every_parameter(name):
    function = PUBLIC_CALLABLES[name]
    section = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2]
    headers = re.findall(r"^\**([\w, ]+?)(?: :.*)?$", section, re.MULTILINE)
    documented = {word for header in headers for word in header.split(", ")}
    parameters = inspect.signature(function).parameters
    assert set(parameters) <= documented
    if not name.endswith("Layer"):  # Lasagne layers pass **kwargs to their base class.
        assert not [p for p in parameters.values() if p.kind is p.VAR_KEYWORD]


@pytest.mark.parametrize("package", [lasagne_daps, wsdec_theano])
def test_dir_lists_the_public_names(package):
    assert {"open_run", "load", "Dataset"} <= set(dir(package))


def test_the_dependencies_are_what_the_source_imports():
    def normalize_name(name):
        return name.lower().replace("_", "-")

    setup = ast.walk(ast.parse((ROOT / "setup.py").read_text()))
    [listed] = (node.value for node in setup if getattr(node, "arg", "") == "install_requires")
    required = {normalize_name(re.match(r"[\w-]+", line)[0]) for line in ast.literal_eval(listed)}
    imports = {module for path in list_sources(*TOP_PACKAGES) for module in list_imports(path)}
    modules = {module.partition(".")[0] for module in imports}
    optional = {"distributed", "onnx", "pygpu"}
    modules -= {*TOP_PACKAGES, *sys.stdlib_module_names, *optional}
    distributions = packages_distributions()
    # Lasagne imports setuptools without declaring it.
    assert {normalize_name(distributions[m][0]) for m in modules} == required - {"setuptools"}


def test_only_the_backend_imports_theano_and_lasagne():
    importers = {
        path.name
        for path in list_sources(*TOP_PACKAGES, "experiments")
        if any(re.match(r"(theano|lasagne)\b", module) for module in list_imports(path))
    }
    assert importers == {"backend.py"}


def test_no_model_code_branches_on_the_recipe_name():
    for path in set(list_sources(*TOP_PACKAGES)) - set(list_sources("lasagne_daps/audit")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare):
                assert not re.search(r"'(paper|tuned)'|recipe (==|!=|in)", ast.unparse(node)), path


@pytest.mark.parametrize("package", TOP_PACKAGES)
def test_help_needs_no_numpy(package):
    code = (
        f"import sys, {package}.cli.main as m; m.build_parser(); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_commands_readers_and_scores_load_without_theano():
    modules = [f"{package}.{name}" for package in TOP_PACKAGES for name in ("cli.main", "stages")]
    code = f"import sys, {', '.join(modules)}; assert 'theano' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "order",
    [
        "sklearn.cluster lasagne_daps.model.layers wsdec_theano.layers",
        "numpy wsdec_theano.layers lasagne_daps.model.layers sklearn.cluster",
    ],
)
def test_the_packages_import_in_any_order_without_warnings(order):
    code = f"import {order.replace(' ', ', ')}, theano; assert theano.config.floatX == 'float32'"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
