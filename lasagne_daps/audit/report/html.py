"""The report as one HTML page that loads no other file."""

import base64
from pathlib import Path
from tempfile import TemporaryDirectory

from jinja2 import Environment, StrictUndefined

from lasagne_daps.audit.report.blocks import Plot
from lasagne_daps.audit.report.sections import TITLE, build_report
from lasagne_daps.audit.results import Row
from lasagne_daps.common.files import write_text


def write_html(audit: Row, path: Path) -> None:
    """Write the report of `audit` to `path`, with its plots embedded.

    The links to the config files are relative, so `path` belongs in the audit's output directory.
    """
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["encode_plot"] = _encode_plot
    environment.filters["get_type_name"] = lambda block: type(block).__name__
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    write_text(path, template.render(title=TITLE, blocks=build_report([audit])))


def _encode_plot(plot: Plot) -> str:
    with TemporaryDirectory() as directory:
        plot.write(path := Path(directory, "plot.png"))
        return base64.b64encode(path.read_bytes()).decode()
