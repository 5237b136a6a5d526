"""Text, Markdown and LaTeX tables. Scores are shown in percent, as in the papers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from lasagne_daps.common.scoring.scores import Metrics

# A header row followed by the body rows.
Rows = Sequence[Sequence[str]]

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "#$%&_{}"},
    # At the start of a row, LaTeX would parse these as options of the preceding \\.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "†": r"$^\dagger$",
    "±": r"$\pm$",
    "×": r"$\times$",  # noqa: RUF001
}


def format_percent(fraction: float, sign: str = "") -> str:
    """Format 0.1234 as "12.34", or as "+12.34" with `sign="+"`."""
    return f"{100 * fraction:{sign}.2f}"


def format_interval(interval: Sequence[float], sign: str = "") -> str:
    """Format (0.1, 0.2) as "10.00 to 20.00"."""
    return " to ".join(format_percent(end, sign) for end in interval)


def align_columns(rows: Rows) -> list[str]:
    """Return the lines of a plain-text table, with all columns but the first right-aligned."""
    return _tabulate_scores(rows, (), "plain").splitlines()


def to_single_line(text: str) -> str:
    """Replace line breaks and control characters in user-supplied text with single spaces."""
    printable = (c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    return " ".join("".join(printable).split())


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", to_single_line(text))


def format_markdown_table(rows: Rows, *, escape: bool = True, right_align: bool = False) -> str:
    """Format a Markdown table. Cells are never parsed as numbers.

    Parameters
    ----------
    rows : sequence of sequence of str
        The header, followed by the body rows.
    escape : bool
        If false, the cells are Markdown source and are written unchanged.
    right_align : bool
        If true, all columns but the first are right-aligned, and cells are padded to equal width.
    """
    header, *body = ([escape_markdown(cell) if escape else cell for cell in row] for row in rows)
    if right_align:
        return _tabulate_scores(body, header, "pipe")
    return tabulate(body, header, "github", disable_numparse=True, stralign=None)


def escape_latex(text: str) -> str:
    """Escape `text` so that LaTeX typesets it literally, with true minus signs before decimals."""
    escaped = "".join(map(_escape_latex_character, to_single_line(text)))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<![\w-])-(?=\d+\.\d)", "$-$", escaped))


def _escape_latex_character(character: str) -> str:
    if greek := re.fullmatch(
        r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(character, "")
    ):
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return _LATEX_ESCAPES.get(character, character)


def format_latex_table(rows: Rows) -> str:
    """Format a booktabs `tabular` with escaped cells."""
    header, *body = (list(map(escape_latex, row)) for row in rows)
    # tabulate's "latex_booktabs" format would escape the cells again, with a smaller set of rules.
    table = _tabulate_scores(body, header, "latex_raw")
    for rule in r"\toprule", r"\midrule", r"\bottomrule":
        table = table.replace(r"\hline", rule, 1)
    return table


def _tabulate_scores(body: Rows, header: Sequence[str], table_format: str) -> str:
    # Without a body row, tabulate emits no column specification.
    body = body or [[""] * len(header)]
    alignment = ["left", *["right"] * (len(body[0]) - 1)]
    return tabulate(body, header, table_format, disable_numparse=True, colalign=alignment)


def format_footer(metrics: Metrics, label: str = "") -> list[str]:
    """Return the evaluator, note and signature lines below a table. `label` names the system."""
    # Metrics files of older versions name no evaluator.
    evaluators = filter(None, metrics.get("evaluator", "").split("; "))
    return [
        *(f"Evaluator{label}: {evaluator}" for evaluator in evaluators),
        *(f"Note{label}: {note}" for note in metrics["notes"]),
        f"Signature{label}: {metrics['signature']}",
    ]


def format_bootstrap_note(bootstrap: Metrics) -> str:
    """Describe the `draws` and `seed` of a comparison."""
    return "Paired bootstrap over videos: {draws:,} resamples, seed {seed}".format(**bootstrap)


def format_paired_table(
    scores: Mapping[str, Metrics], results: Sequence[Metrics], bootstrap: Metrics
) -> str:
    """Format `compute_paired_bootstrap`'s `scores`, with the two results' notes and signatures."""
    rows = [["Score (%)", "A", "B", "B - A", "95% interval", "p"]]
    for name, score in scores.items():
        a, b = format_percent(score["a"]), format_percent(score["b"])
        difference = format_percent(score["difference"], "+")
        interval = format_interval(score["interval"], "+")
        rows.append([name, a, b, difference, interval, f"{score['p_value']:.3f}"])
    lines = [*align_columns(rows), format_bootstrap_note(bootstrap)]
    for letter, result in zip("AB", results, strict=True):
        lines += format_footer(result, f" ({letter})")
    return "\n".join(lines)
