"""A checked problem: its outline, and the mathematics that is to be generated."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from martdsl.symbolic.kinds.quantities import Reporter
from martdsl.symbolic.module import Module
from martdsl.symbolic.outline import Outline, Quantity


@dataclass(frozen=True, eq=False)
class Model:
    outline: Outline
    files: Mapping[str, Path]  # the data files read, by their names as written
    exact: tuple[tuple[Quantity, Quantity], ...]  # an expression of the unknown, and its known value
    module: Module
    exact_module: Module
    reporter: Reporter  # reads further expressions of the solution
