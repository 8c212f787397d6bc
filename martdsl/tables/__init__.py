"""Reads tables as people save them, and refuses one that can be read in two ways.

files.py    a CSV, .xlsx or .npy file becomes a data frame
layout.py   what a text's first lines say: the separator, the decimal mark, a title, the header
columns.py  a frame's named columns as numbers, times or labels

pandas is imported only when a table is read.
"""

from martdsl.tables.columns import Table, column_name, labels, numbers, times
from martdsl.tables.files import BINARY_SUFFIXES, read_array, read_column, read_table, read_text
from martdsl.tables.layout import NUMBER, as_in_format_1

__all__ = [
    "BINARY_SUFFIXES",
    "NUMBER",
    "Table",
    "as_in_format_1",
    "column_name",
    "labels",
    "numbers",
    "read_array",
    "read_column",
    "read_table",
    "read_text",
    "times",
]
