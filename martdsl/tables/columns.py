"""A table's named columns as numbers, times or labels. The table may also be a user's own data frame."""

__lazy_modules__ = ["pandas"]

import unicodedata
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from martdsl.errors import MartError, Span
from martdsl.tables.layout import ISO_DATE, MISSING

type Table = pd.DataFrame  # its index holds each row's line in the file, so that a message can name it

MOST_LISTED = 12  # columns in a message


def column_name(table: Table, name: str) -> str | None:
    """The table's spelling of `name`: the same, or else the only one that differs in letter case alone."""
    if (other := table.attrs.get("other_name")) and _folded(other) == _folded(name):
        return str(table.columns[0])
    alike = [str(column) for column in table.columns if _folded(column) == _folded(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def numbers(table: Table, names: Sequence[str], span: Span | None = None, missing: bool = False) -> NDArray[np.float64]:
    """The named columns side by side. Every cell must be a finite number; with `missing`, a blank or NA is NaN."""
    values, known = np.empty((len(table), len(names))), set(table.columns)
    for place, name in enumerate(names):
        cells = table[name if name in known else _spelling(table, name, span)]
        values[:, place] = parsed = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        sound = np.isfinite(parsed)
        if missing:
            sound |= (cells.isna() | cells.isin(MISSING)).to_numpy()
        if not sound.all():
            remedy = "mend or remove that row"
            if np.isnan(parsed).all():
                remedy = 'no row has a number there: remove the column, or in `samples` give columns=["a", "b"]'
            _refuse(table, name, cells[~sound], "a finite number", span, remedy)
    return values


def times(table: Table, name: str, span: Span | None = None) -> NDArray[np.float64]:
    """The named column's numbers or, if it holds ISO dates, the days since its first row."""
    cells = table[_spelling(table, name, span)]
    if not ISO_DATE.fullmatch(str(cells.iloc[0])):
        return numbers(table, [name], span)[:, 0]
    is_date = cells.astype(str).str.fullmatch(ISO_DATE.pattern, na=False)  # pandas would take 2024 for a date too
    dates = pd.to_datetime(cells.where(is_date), format="ISO8601", utc=True, errors="coerce")
    if dates.isna().any():
        _refuse(table, name, cells[dates.isna()], "a date", span, "write it as 2024-01-31 or 2024-01-31 13:45")
    return np.asarray((dates - dates.iloc[0]) / pd.Timedelta(days=1), float)


def labels(table: Table, name: str, span: Span | None = None) -> NDArray[np.str_]:
    """The named column as the file spells it, so that 1.1 is not 1.10 and 7 is not 007. A blank cell is ""."""
    column = _spelling(table, name, span)
    cells = table.attrs["spelt"](column) if "spelt" in table.attrs else table[column].astype("string")
    if cells.dropna().str.fullmatch(r"-?\d+\.0").all():  # how pandas writes whole numbers once one is missing
        cells = cells.str.removesuffix(".0")
    return np.asarray(cells.fillna(""), dtype=str)


def _refuse(table: Table, name: str, faulty: "pd.Series", needed: str, span: Span | None, remedy: str) -> NoReturn:
    line, cell = next(iter(faulty.items()))
    found = "is blank" if pd.isna(cell) else f"holds {str(cell)!r}"
    raise MartError(f"{_file(table)}, line {line}: column {name!r} {found}, where {needed} is needed", span, remedy)


def _spelling(table: Table, name: str, span: Span | None) -> str:
    if (found := column_name(table, name)) is None:
        known = ", ".join(map(repr, table.columns[:MOST_LISTED])) + ", ..." * (len(table.columns) > MOST_LISTED)
        raise MartError(f"{_file(table)} has no column {name!r}", span, f"its columns are {known}")
    return found


def _file(table: Table) -> str:
    return str(table.attrs.get("file", "the table"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", str(name)).casefold()
