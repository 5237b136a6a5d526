"""Parsers that read an annotation or result file into a `Table` with one row per segment.

`dispatch` detects the file format, and calls its parser. `column_names` maps column names and JSON
keys to their roles, and `column_choice` leaves one column for each role. `event_rows` and `boris`
then turn the rows into segments in each video's own time.
"""

from lasagne_daps.common.annotations.parsers.dispatch import Source, read_table
from lasagne_daps.common.annotations.parsers.label_map import LabelMap
from lasagne_daps.common.annotations.parsers.options import (
    UNITS,
    Columns,
    ParseOptions,
    reject_unused_options,
)
from lasagne_daps.common.annotations.parsers.table import Table

__all__ = [
    "UNITS",
    "Columns",
    "LabelMap",
    "ParseOptions",
    "Source",
    "Table",
    "read_table",
    "reject_unused_options",
]
