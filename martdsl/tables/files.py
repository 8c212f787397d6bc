"""A CSV, .xlsx or .npy file as a data frame."""

__lazy_modules__ = ["pandas", "zipfile", "xml.etree.ElementTree"]

import csv
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from martdsl.errors import MartError, Span
from martdsl.tables.columns import Table, numbers
from martdsl.tables.layout import Ambiguous, Layout, find_layout

BINARY_SUFFIXES = (".npy", ".xlsx")


def read_text(path: str | Path, span: Span | None = None) -> str:
    with _opening(path, span):
        return Path(path).read_text(encoding="utf-8-sig")


def read_table(path: str | Path, span: Span | None = None) -> Table:
    """Columns of numbers or of text; a blank cell is NaN. Without a header they are named x1, x2, ..."""
    return _read(Path(path), span, expect_header=True)


def read_array(path: str | Path, span: Span | None = None) -> NDArray[np.float64]:
    """A matrix, or a vector if there is one column."""
    table = _read(Path(path), span, expect_header=False)
    values = numbers(table, list(table.columns), span)
    return values[:, 0] if values.shape[1] == 1 else values


def read_column(path: str | Path, name: str, span: Span | None = None) -> NDArray[np.float64]:
    """The other columns may hold anything."""
    return numbers(read_table(path, span), [name], span)[:, 0]


@contextmanager
def _opening(path: str | Path, span: Span | None) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MartError(f"cannot read {path}: no such file", span, "check the file's name and folder") from None
    except OSError as failure:
        raise MartError(f"cannot read {path}: {failure.strerror}", span) from None
    except UnicodeDecodeError:
        raise MartError(f"{path} is not UTF-8 text", span, "save it as UTF-8 (in Excel: CSV UTF-8)") from None
    except ValueError:
        message = f"cannot read {str(path)!a}: this system cannot spell that name"
        raise MartError(message, span, "rename the file, or use a UTF-8 locale") from None


def _read(path: Path, span: Span | None, expect_header: bool) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix in BINARY_SUFFIXES:
            with _opening(path, span):
                content = io.BytesIO(path.read_bytes())
            table = _from_array(content) if suffix == ".npy" else _from_sheet(content, expect_header)
        else:
            text = read_text(path, span)
            table = _from_text(text, find_layout(text, expect_header))
    except Ambiguous as doubt:
        raise MartError(f"{path.name} is ambiguous: {doubt.what}", span, doubt.remedy) from None
    except (ValueError, csv.Error) as fault:
        cause = str(fault).rpartition("C error: ")[2].strip()
        raise MartError(f"{path.name} is not a readable table: {cause}", span) from None
    table.attrs["file"] = path.name
    return table


def _from_array(content: io.BytesIO) -> Table:
    array = np.lib.format.read_array(content, allow_pickle=False)
    if not array.size or array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise ValueError(f"it holds an array of shape {array.shape}, where a vector or a matrix is needed")
    if any(array.dtype[name].kind == "c" for name in array.dtype.names or ()) or array.dtype.kind not in "biufV":
        raise ValueError(f"it holds {array.dtype}, where real numbers are needed")
    table = pd.DataFrame(array.astype(array.dtype.newbyteorder("=")), index=range(1, len(array) + 1))
    table = table.set_axis(array.dtype.names or _numbered(table.shape[1]), axis="columns")
    table.attrs["headerless"] = not array.dtype.names
    return table


def _from_sheet(content: io.BytesIO, expect_header: bool) -> Table:
    """The first sheet. It goes by way of text, so that its title and header are found as in any other table."""
    try:
        cells = pd.read_excel(content, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, OSError, ParseError):
        raise ValueError("it is not an Excel workbook") from None
    text = cells.loc[:, (cells != "").any()].to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    return _from_text(text, find_layout(text, expect_header, from_sheet=True))


def _from_text(text: str, layout: Layout) -> Table:
    def parse(**options: Any) -> Table:
        cells = pd.read_csv(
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
            **options,
        )
        cells.index += layout.first_line
        return cells

    def spelt(name: str) -> "pd.Series":
        return _trimmed(parse(dtype={places[name]: str})[places[name]]).loc[table.index]

    table = parse()
    for place in table.select_dtypes(exclude=["number", "bool"]):
        table[place] = _tidy(table[place], layout.decimal)
    places = _places(table, layout.header)
    table = table.dropna(how="all").reindex(columns=list(places.values())).set_axis(list(places), axis="columns")
    table.attrs = {"headerless": layout.header is None, "spelt": spelt}
    if len(places) == 1:
        table.attrs["other_name"] = layout.other_name
    return table


def _trimmed(cells: "pd.Series") -> "pd.Series":
    return cells.astype("string").str.strip().str.normalize("NFC").replace("", None)


def _tidy(cells: "pd.Series", decimal: str) -> "pd.Series":
    """Trims a column of text, and makes it numbers if it is all numbers as a word processor spells them."""
    cells = _trimmed(cells)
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


def _places(table: Table, header: list[str] | None) -> dict[str, int]:
    """Each column that is kept, by its name."""
    filled = [place for place, count in table.count().items() if count]
    if header is None:
        return dict(zip(_numbered(len(filled)), filled, strict=True))
    places: dict[str, int] = {}
    for place, name in enumerate([header[0].lstrip("# "), *header[1:]]):  # numpy.savetxt's header is a comment
        if name in places:
            raise ValueError(f"two columns are named {name!r}")
        if name:
            places[name] = place
    for place in sorted(set(filled) - set(places.values())):
        if place or not table[0].dropna().is_unique:  # pandas and R write row names without a name
            raise ValueError(f"column {place + 1} has values but no name in the header")
    return places
