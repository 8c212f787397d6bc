"""A checked problem: its outline, and the mathematics that is to be generated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.inputs import network_inputs
from martdsl.symbolic.kinds.quantities import Reporter
from martdsl.symbolic.module import Module
from martdsl.symbolic.outline import Outline, Quantity


@dataclass(frozen=True, eq=False)
class Model:
    outline: Outline
    files: Mapping[str, Path]  # the data files read, by their names as written
    exact: tuple[tuple[Quantity, Quantity], ...]  # an expression of the unknown, and its known value
    derived: Module  # all but the network's inputs
    exact_module: Module
    reporter: Reporter  # reads further expressions of the solution
    draft: Draft

    @cached_property
    def module(self) -> Module:
        """All that is generated. Checking a file does not need the network's inputs, which are slow to derive."""
        return replace(self.derived, functions=(*self.derived.functions, *network_inputs(self.draft)))
