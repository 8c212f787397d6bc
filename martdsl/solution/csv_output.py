"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.tables import NUMBER

BLOCK_CELLS = 200_000


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_inert, cells))  # its own line ending makes it quote both CR and LF
    return line.getvalue().removesuffix("\r\n") + "\n"


def csv_text(header: Sequence[str], rows: NDArray[Any]) -> Iterator[str]:
    """In blocks. `rows` holds numbers, or one column of labels. NaN is left blank."""
    yield csv_line(header)
    if rows.dtype.kind == "U":
        names, which = np.unique(rows.ravel(), return_inverse=True)
        yield "".join(np.array([csv_line([name]) for name in names], object)[which])
        return
    # One format call for a whole block is several times quicker than a CSV writer.
    pattern, step = ",".join(["%.10g"] * len(header)) + "\n", max(1, BLOCK_CELLS // len(header))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        text = pattern * len(block) % tuple(block.ravel().tolist())
        yield text.replace("nan", "" if len(header) > 1 else '""')  # readers skip an empty line


def entry_names(name: str, shape: Sequence[int]) -> list[str]:
    """`u`; `grad(u)[1]`, ...; `hessian(u)[1, 1]`, ..."""
    if not shape:
        return [name]
    stem = name if re.fullmatch(r"\w+(\([^()]*\))?", name) else f"({name})"
    return [f"{stem}{[place + 1 for place in index]}" for index in np.ndindex(*shape)]


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
