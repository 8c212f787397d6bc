"""A file's declarations, with the reading that its equation has."""

from functools import cached_property

from martdsl.language.syntax import Node
from martdsl.symbolic.algebra.leaves import Expr
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.lowering.symbols import Symbols
from martdsl.symbolic.outline import Law


class Problem(Symbols):
    @cached_property
    def lowering(self) -> Lowering:
        return Lowering(self)

    def law(self, node: Node, size: Expr) -> tuple[Law, float] | None:
        return self.lowering.law(node, size)
