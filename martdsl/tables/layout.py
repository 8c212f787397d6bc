"""What the first lines of a table's text say: the separator, the decimal mark, a title, the header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, takewhile
from typing import NamedTuple

HEAD_LINES = 200  # the layout is told from these
MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "#N/A")
NUMBER = re.compile(r"[-+−–]?(\d[\d.,]*|[.,]\d+)([eE][-+−–]?\d+)?")
FAILED_NUMBER = re.compile("|".join([*MISSING, r"[-+]?(inf|Inf|Infinity)|#[A-Z/0]+[!?]?"]))  # never taken for a header
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+ ?(?:Z|[-+][\d:]+)?)?")
WHOLE_NUMBER = re.compile(r"-?\d+")
DECIMAL_COMMA = re.compile(r"[-+−–]?\d*,\d+([eE][-+−–]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")

_strict = ContextVar("strict", default=True)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    decimal: str
    header: list[str] | None
    first_line: int
    other_name: str | None = None  # of a lone column: its header may be a row of units, with the name above it


class Ambiguous(Exception):
    def __init__(self, what: str, remedy: str) -> None:
        self.what, self.remedy = what, remedy


@contextmanager
def as_in_format_1() -> Iterator[None]:
    """A run in format 1 was solved before ambiguous tables were refused, and must read its tables as it did then."""
    token = _strict.set(False)
    try:
        yield
    finally:
        _strict.reset(token)


def find_layout(text: str, expect_header: bool, from_sheet: bool = False) -> Layout:
    """Raises `ValueError` if there is no table, and `Ambiguous` if there are two ways to read it."""
    lines = text.split("\n", HEAD_LINES)[:HEAD_LINES]
    separator, rows = _split(lines, "\t" if from_sheet else "\t;|, ")
    if not any(map(_has_number, rows)):
        raise ValueError("it has no rows of numbers")
    in_semicolons = separator == ";"  # which people choose because they write decimal commas
    if separator == "," and not lines[rows[-1].line - 1].startswith('"') and _is_one_column_of_decimal_commas(rows):
        separator, rows = ";", _rows(lines, ";")
    header, body = _find_header(rows)
    if _strict.get() and not from_sheet:
        header, body = _with_row_names(rows, lines) or (header, body)
    if header is None and len(body) > 1 and _is_header_with_numbers(body, expect_header, from_sheet):
        header, body = body[0], body[1:]
    commas = [cell for row in body for cell in row.cells if DECIMAL_COMMA.fullmatch(cell)]
    if commas and not in_semicolons and all(map(MAYBE_THOUSANDS.fullmatch, commas)):
        _doubt(f"{commas[0]!r} may have a decimal comma or a thousands separator", "write the numbers without commas")
    above = [row.cells[0] for row in rows if header and _filled(header) == 1 and row.line == header.line - 1]
    return Layout(separator, "," if commas else ".", header and header.cells, body[0].line, *above)


def _doubt(what: str, remedy: str) -> None:
    if _strict.get():
        raise Ambiguous(what, remedy)


def _with_row_names(rows: list[Row], lines: list[str]) -> tuple[Row, list[Row]] | None:
    """R's `write.table` begins each row with its name, and so its header is one cell short."""
    first = next(place for place, row in enumerate(rows) if _has_number(row))
    header, body = rows[first - 1], rows[first:]
    if first == 0 or header.line != body[0].line - 1 or not all(header.cells):
        return None
    names = [row.cells[0] for row in body]
    if {len(row.cells) for row in body} != {len(header.cells) + 1} or len(set(names)) < len(names):
        return None
    if not any(row.cells[-1] for row in body) or (first > 1 and len(rows[first - 2].cells) > len(header.cells)):
        return None  # a separator ends each row, or the header is higher up
    named = Row(header.line, ["", *header.cells]), body
    quotes = lines[header.line].count('"')  # R quotes names and not numbers; other programs quote all cells or none
    if all(lines[row.line - 1].startswith('"') for row in (header, *body)) and quotes < 2 * len(body[0].cells):
        return named
    if len(header.cells) == 1 and " " in header.cells[0]:  # a title
        return None
    if len(body) > 2 and len(header.cells) > 1 and names == [str(place + 1) for place in range(len(body))]:
        return named
    if not any(map(NUMBER.fullmatch, names)):
        return named
    if all(map(str.isdecimal, names)):
        _doubt(
            f"line {header.line} may be a title, or a header that leaves out a column of row numbers",
            "put an empty line after a title, or write the table without row numbers (in R: row.names=FALSE)",
        )
    return None


def _is_header_with_numbers(rows: list[Row], expect_header: bool, from_sheet: bool) -> bool:
    """Whether the first row is a header all the same, as in `species,400,410` or pandas' default `0,1,2`."""
    first, *rest = rows
    counts = [str(place) for place in range(len(first.cells))]
    if not _strict.get():
        counted = first.cells == counts and not "".join(rest[0].cells).isdigit()
        return expect_header and (counted or (_has_text(first) and _filled(first) > 1))
    if first.cells == ["", *counts[:-1]]:  # with pandas' row numbers too
        return True
    if first.cells != counts:
        return expect_header and _filled(first) > 1 and _has_name(first)
    # pandas spells all the numbers of a column alike: with a point, or without. A sheet does not keep that.
    columns = zip(*(row.cells for row in rest), strict=False)
    whole = [{bool(WHOLE_NUMBER.fullmatch(cell)) for cell in column if cell} for column in columns]
    if not from_sheet and any(len(spellings) > 1 for spellings in whole):
        return False
    if expect_header:  # the columns' names are then 0, 1, ..., so a wrong guess is not silent where names matter
        return len(counts) > 2 or any(False in spellings for spellings in whole)
    if len(rest) > 1:
        shown = ",".join(counts[:3]) + ",..." * (len(counts) > 3)
        _doubt(
            f"line {first.line}, `{shown}`, may be numbers, or the header that pandas writes for unnamed columns",
            "if it is a header, remove it or give the columns names; if it is numbers, put a row of names above it",
        )
    return False


def _has_name(row: Row) -> bool:
    forms = (NUMBER, FAILED_NUMBER, ISO_DATE)
    return any(cell and not any(form.fullmatch(cell) for form in forms) for cell in row.cells)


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


def _split(lines: list[str], separators: str) -> tuple[str, list[Row]]:
    for separator in separators:
        rows = _rows(lines, separator)
        if _usual_width(rows) > 1 and any(map(_has_number, rows)):
            return separator, rows
    separator = "," if "," in separators else separators[0]
    return separator, _rows(lines, separator)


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
    return any(form.fullmatch(cell) for cell in row.cells for form in (NUMBER, FAILED_NUMBER, ISO_DATE))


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
