"""Readers and validation for annotation and result files.

`parsers` reads any supported file format into a `Table`. `reader` and `proposals` group its rows
by video, `alignment` matches the videos to a feature file, and `validation` checks the match.
"""

from lasagne_daps.common.annotations.interpretation import (
    format_interpretation,
    report_interpretation,
)
from lasagne_daps.common.annotations.parsers import (
    UNITS,
    Columns,
    LabelMap,
    ParseOptions,
    Source,
    read_table,
    reject_unused_options,
)
from lasagne_daps.common.annotations.parsers.values import escape_formula, normalize_text
from lasagne_daps.common.annotations.reader import merge_annotations, read_annotations
from lasagne_daps.common.annotations.time_units import read_times
from lasagne_daps.common.annotations.types import Annotations, Video

__all__ = [
    "UNITS",
    "Annotations",
    "Columns",
    "LabelMap",
    "ParseOptions",
    "Source",
    "Video",
    "escape_formula",
    "format_interpretation",
    "merge_annotations",
    "normalize_text",
    "read_annotations",
    "read_table",
    "read_times",
    "reject_unused_options",
    "report_interpretation",
]
