"""Rendering audit.json as a self-contained HTML page, or as Markdown with plot files.

`sections.build_report` returns the contents as `blocks`. Each format has one renderer for them.
"""

from lasagne_daps.audit.report.html import write_html
from lasagne_daps.audit.report.markdown import format_markdown

__all__ = ["format_markdown", "write_html"]
