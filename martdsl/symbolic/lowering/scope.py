"""What an expression is read in: the names that are bound around it, and something that can evaluate its parts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import sympy

from martdsl.language.names import Declarations
from martdsl.language.syntax import Node
from martdsl.symbolic.algebra.indexing import TRUE, all_of
from martdsl.symbolic.algebra.leaves import is_constant
from martdsl.symbolic.algebra.tensor import Tensor


@dataclass(frozen=True)
class Scope:
    bound: Mapping[str, Tensor] = field(default_factory=dict)  # parameters and loop variables
    given: Tensor = TRUE  # what the enclosing loops and conditionals assure
    differentials: bool = False

    def assuming(self, condition: Tensor) -> Self:
        """Only what is known of the indices is of use."""
        known = [] if condition.shape else [part for part in sympy.And.make_args(condition.body) if is_constant(part)]
        return replace(self, given=all_of(self.given, *(Tensor((), part) for part in known))) if known else self


TOP, ITO = Scope(), Scope(differentials=True)


class Evaluator(Protocol):
    """All that sets and conditions need of a reading."""

    @property
    def declared(self) -> Declarations: ...

    def value(self, node: Node, scope: Scope = TOP) -> Tensor: ...

    def condition(self, node: Node, scope: Scope = TOP) -> Tensor: ...

    def constant(self, node: Node, role: str) -> Tensor: ...
