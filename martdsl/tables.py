"""Reads tables as people save them: any common separator, decimal commas, a title, empty rows.

A data frame's index holds each row's line in the file, so that a message can name it.
"""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError, Span

if TYPE_CHECKING:
    from pandas import DataFrame, Series

HEAD_LINES = 200  # the layout is told from these
WORTH_PANDAS = 4_000_000  # characters; a shorter table of plain numbers is read sooner than pandas is imported
NUMBER = re.compile(r"[-+−–]?(\d[\d.,]*|[.,]\d+)([eE][-+−–]?\d+)?")
FAILED_NUMBER = re.compile(r"NaN|nan|[-+]?(inf|Inf|Infinity)|n/a|N/A|#[A-Z/0]+[!?]?")  # never taken for a header
DECIMAL_COMMA = re.compile(r"[-+−–]?\d*,\d+([eE][-+−–]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    decimal: str
    header: list[str] | None
    first_line: int
    other_name: str | None = None  # of a lone column: its header may be a row of units, with the name above it


@dataclass
class PlainTable:
    """Finite numbers in every cell."""

    columns: list[str]
    values: NDArray[np.float64]
    attrs: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> Series:
        import pandas as pd

        return pd.Series(self.values[:, self.columns.index(name)])


type Table = "DataFrame | PlainTable"


def read_text(path: str | Path, span: Span | None = None) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise MartError(f"cannot read {path}: no such file", span, "check the file's name and folder") from None
    except OSError as failure:
        raise MartError(f"cannot read {path}: {failure.strerror}", span) from None
    except UnicodeDecodeError:
        raise MartError(f"{path} is not UTF-8 text", span, "save it as UTF-8 (in Excel: CSV UTF-8)") from None
    except ValueError:
        message = f"cannot read {str(path)!a}: this system cannot spell that name"
        raise MartError(message, span, "rename the file, or use a UTF-8 locale") from None


def read_table(path: str | Path, span: Span | None = None) -> Table:
    """Columns of numbers or of text; a blank cell is NaN. Without a header they are named x1, x2, ..."""
    return _read(Path(path), span, expect_header=True)


def read_array(path: str | Path, span: Span | None = None) -> NDArray[np.float64]:
    """A matrix, or a vector if there is one column."""
    table = _read(Path(path), span, expect_header=False)
    values = numbers(table, list(table.columns), span)
    return values[:, 0] if values.shape[1] == 1 else values


def column_name(table: Table, name: str) -> str | None:
    """The table's spelling of `name`: the same, or else the only one that differs in letter case alone."""
    if (other := table.attrs.get("other_name")) and _folded(other) == _folded(name):
        return str(table.columns[0])
    alike = [str(column) for column in table.columns if _folded(column) == _folded(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def numbers(table: Table, names: Sequence[str], span: Span | None = None) -> NDArray[np.float64]:
    """The named columns side by side. Every cell must be a finite number."""
    if isinstance(table, PlainTable):
        return table.values.take([table.columns.index(_spelling(table, name, span)) for name in names], axis=1)
    import pandas as pd

    values = np.empty((len(table), len(names)))
    for place, name in enumerate(names):
        cells = table[_spelling(table, name, span)]
        values[:, place] = parsed = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if not np.isfinite(parsed).all():
            line = cells.index[np.argmin(np.isfinite(parsed))]
            found = "is blank" if pd.isna(cells[line]) else f"holds {str(cells[line])!r}"
            message = f"{_file(table)}, line {line}: column {name!r} {found}, where a finite number is needed"
            remedy = "mend or remove that row"
            if np.isnan(parsed).all():
                remedy = 'no row has a number there: remove the column, or in `samples` give columns=["a", "b"]'
            raise MartError(message, span, remedy)
    return values


def labels(table: Table, name: str, span: Span | None = None) -> NDArray[np.str_]:
    """The named column as text, with "" for a blank cell."""
    cells = table[_spelling(table, name, span)]
    texts = cells.astype(str).str.removesuffix(".0") if cells.dtype.kind == "f" else cells.astype(str)
    return np.asarray(texts.where(cells.notna(), ""), dtype=str)


def _spelling(table: Table, name: str, span: Span | None) -> str:
    if (found := column_name(table, name)) is None:
        known = ", ".join(map(repr, table.columns[:12])) + (", ..." if len(table.columns) > 12 else "")
        raise MartError(f"{_file(table)} has no column {name!r}", span, f"its columns are {known}")
    return found


def _file(table: Table) -> str:
    return str(table.attrs.get("file", "the table"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", str(name)).casefold()


def _read(path: Path, span: Span | None, expect_header: bool) -> Table:
    text = read_text(path, span)
    try:
        head = text.split("\n", HEAD_LINES)[:HEAD_LINES]
        layout = _with_numbers_as_names(_find_layout(head), head) if expect_header else _find_layout(head)
        plain = _read_plain(text, layout) if len(text) < WORTH_PANDAS else None
        table = plain or _read_frame(text, layout)
    except (ValueError, csv.Error) as fault:
        cause = str(fault).rpartition("C error: ")[2].strip()
        raise MartError(f"{path.name} is not a readable table: {cause}", span) from None
    table.attrs = {"file": path.name, "headerless": layout.header is None}
    if len(table.columns) == 1:
        table.attrs["other_name"] = layout.other_name
    return table


def _read_plain(text: str, layout: Layout) -> PlainTable | None:
    """None unless every cell is a finite number, and every column has a name of its own."""
    delimiter = layout.separator.strip(" ") or None
    try:
        values = np.loadtxt(text.split("\n")[layout.first_line - 1 :], delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    names = _header_names(layout.header) if layout.header else _numbered(values.shape[1])
    well_named = all(names) and len(set(names)) == len(names) == values.shape[1]
    return PlainTable(names, values) if well_named and np.isfinite(values).all() else None


def _read_frame(text: str, layout: Layout) -> DataFrame:
    import pandas as pd

    table = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal,
        header=None,
        skiprows=layout.first_line - 1,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    table.index += layout.first_line
    for place in table.select_dtypes(exclude=["number", "bool"]):
        table[place] = _tidy(table[place], layout.decimal)
    return _name_columns(table.dropna(how="all"), layout.header)


def _find_layout(lines: list[str]) -> Layout:
    separator, rows = _split(lines)
    if not any(map(_has_number, rows)):
        raise ValueError("it has no rows of numbers")
    if separator == "," and _is_one_column_of_decimal_commas(rows):
        separator, rows = ";", _rows(lines, ";")
    header, body = _find_header(rows)
    cells = [cell for row in body for cell in row.cells]
    commas = [cell for cell in cells if DECIMAL_COMMA.fullmatch(cell)]
    if commas and separator != ";" and all(map(MAYBE_THOUSANDS.fullmatch, commas)):
        raise ValueError(f"{commas[0]!r} may have a decimal comma or a thousands separator; write it without a comma")
    above = [row.cells[0] for row in rows if header and _filled(header) == 1 and row.line == header.line - 1]
    return Layout(separator, "," if commas else ".", header and header.cells, body[0].line, *above)


def _find_header(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data. What stands above both is a title."""
    width = _usual_width(rows)
    data = [row for row in rows if _has_number(row)]
    if all(_filled(row) == 1 for row in data) and not any(_filled(row) == width > 1 for row in rows):
        first = rows.index(data[0])
        while first and _is_damaged_number(rows[first - 1], has_row_above=first > 1):
            first -= 1
        return rows[first - 1] if first else None, rows[first:]
    wide = [row for row in rows if len(row.cells) >= width >= _filled(row) and any(row.cells[1:])]
    above = list(takewhile(lambda row: not _has_number(row), wide))
    if not above:
        top = next(row for row in data if len(row.cells) >= width or not _has_text(row))
        return None, rows[rows.index(top) :]
    # Of equally full rows, the first after an empty line; a row of units below it is then refused by name.
    lines = {row.line for row in above}
    header = max(reversed(above), key=lambda row: (_filled(row), row.line - 1 not in lines))
    return header, rows[rows.index(header) + 1 :]


def _split(lines: list[str]) -> tuple[str, list[Row]]:
    for separator in "\t;|, ":
        rows = _rows(lines, separator)
        if _usual_width(rows) > 1 and any(map(_has_number, rows)):
            return separator, rows
    return ",", _rows(lines, ",")


def _rows(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    rows, line = [], 1
    for cells in reader:
        if any(map(str.strip, cells)):
            rows.append(Row(line, [cell.strip() for cell in cells]))
        line = reader.line_num + 1
    return rows


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows) if _has_number(row))
    return max(widths, key=widths.__getitem__, default=0)


def _has_number(row: Row) -> bool:
    return any(NUMBER.fullmatch(cell) or FAILED_NUMBER.fullmatch(cell) for cell in row.cells)


def _is_damaged_number(row: Row, has_row_above: bool) -> bool:
    """`(0.25)` or `about 0.25` at the top of a lone column must be refused, not lost as its header."""
    text = " ".join(row.cells)
    if any(map(str.isalpha, text)):
        return has_row_above and re.search(r"(^|\s)[-+−–]?\d*[.,]\d+(\s|$)", text) is not None
    return any(map(str.isdigit, text))


def _has_text(row: Row) -> bool:
    return any(cell and not NUMBER.fullmatch(cell) for cell in row.cells)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_one_column_of_decimal_commas(rows: list[Row]) -> bool:
    """One name above rows such as `1,5`. Several words above two full columns are a title."""
    first = next((place for place, row in enumerate(rows) if _has_number(row)), 0)
    joined = (",".join(row.cells) for row in islice(rows, first, None) if len(row.cells) > 1)
    if first == 0 or len(rows[first - 1].cells) > 1 or not all(map(DECIMAL_COMMA.fullmatch, joined)):
        return False
    return " " not in rows[first - 1].cells[0] or any(len(row.cells) == 1 for row in rows[first:])


def _with_numbers_as_names(layout: Layout, lines: list[str]) -> Layout:
    """A first row with numbers in it may be a header all the same, as in `0,1,2` or `species,400,410`."""
    rows = [row for row in _rows(lines, layout.separator) if row.line >= layout.first_line]
    if layout.header is not None or len(rows) < 2:
        return layout
    first, second = rows[:2]
    counts = first.cells == [str(place) for place in range(len(first.cells))] and not "".join(second.cells).isdigit()
    is_header = counts or (_has_text(first) and _filled(first) > 1)
    return layout._replace(header=first.cells, first_line=second.line) if is_header else layout


def _tidy(cells: Series, decimal: str) -> Series:
    """Trims a column of text, and makes it numbers if it is all numbers as a word processor spells them."""
    import pandas as pd

    cells = cells.astype("string").str.strip().str.normalize("NFC").replace("", None)
    plain = cells.str.replace("[−–]", "-", regex=True)
    if decimal == ",":
        if (pointed := plain[plain.str.fullmatch(r"[-+]?\d*\.[\d.,]+([eE][-+]?\d+)?", na=False)]).size:
            raise ValueError(f"line {pointed.index[0]} has {pointed.iloc[0]!r} among numbers with decimal commas")
        plain = plain.str.replace(",", ".")
    parsed = pd.to_numeric(plain, errors="coerce")
    if parsed.count() == cells.count():
        return parsed.astype(float)
    return cells.astype(object).where(parsed.isna(), plain.astype(object)).where(cells.notna(), np.nan)


def _numbered(count: int) -> list[str]:
    return [f"x{place + 1}" for place in range(count)]


def _header_names(header: list[str]) -> list[str]:
    return [header[0].lstrip("# "), *header[1:]]  # numpy.savetxt writes its header as a comment


def _name_columns(table: DataFrame, header: list[str] | None) -> DataFrame:
    if header is None:
        table = table.dropna(axis="columns", how="all")
        return table.set_axis(_numbered(table.shape[1]), axis="columns")
    names = _header_names(header)
    table = table.reindex(columns=range(max(len(names), table.shape[1])))
    kept = {}
    for place in table:
        name, cells = names[place] if place < len(names) else "", table[place]
        if name in kept:
            raise ValueError(f"two columns are named {name!r}")
        if name:
            kept[name] = place
        elif cells.count() and not (place == 0 and cells.is_unique):  # pandas and R write row names without a name
            raise ValueError(f"column {place + 1} has values but no name in the header")
    return table[list(kept.values())].set_axis(list(kept), axis="columns")
