"""Text, Markdown and LaTeX tables keep their cells as literal text."""

import re

import pytest

from lasagne_daps.common.scoring.tables import (
    align_columns,
    format_latex_table,
    format_markdown_table,
)

NUMBER_LIKE = [["System", "A", "B"], ["007", "1e3", "1.50"], ["1_000", "+2.00", "nan"]]


def collapse_spaces(table):
    return re.sub(" +", " ", table).splitlines()


def test_text_columns_are_aligned_and_not_parsed_as_numbers():
    assert align_columns(NUMBER_LIKE) == [
        "System      A     B",
        "007       1e3  1.50",
        "1_000   +2.00   nan",
    ]


@pytest.mark.parametrize("right_align", [False, True])
def test_markdown_cells_are_escaped_and_not_parsed_as_numbers(right_align):
    table = format_markdown_table([*NUMBER_LIKE, ["a|b\nc", "0.10", "2"]], right_align=right_align)
    header, separator, *body = collapse_spaces(table)
    assert header == "| System | A | B |"
    assert separator.count("-:|") == (2 if right_align else 0)
    assert body == ["| 007 | 1e3 | 1.50 |", r"| 1\_000 | +2.00 | nan |", r"| a\|b c | 0.10 | 2 |"]


def test_markdown_source_can_be_written_unescaped():
    table = format_markdown_table([["Setting", "Value"], ["`L_c`", "1<br>2"]], escape=False)
    assert table.splitlines()[2] == "| `L_c` | 1<br>2 |"


def test_latex_cells_are_escaped_once_between_booktabs_rules():
    table = format_latex_table([["System", "AR"], [r"\hline", "1.50"], ["a_b & c", "-2.00"]])
    assert [line.strip() for line in collapse_spaces(table)] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"System & AR \\",
        r"\midrule",
        r"\textbackslash{}hline & 1.50 \\",
        r"a\_b \& c & $-$2.00 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_a_latex_table_without_rows_has_its_columns():
    assert format_latex_table([["Length", "A"]]).startswith(r"\begin{tabular}{lr}")
