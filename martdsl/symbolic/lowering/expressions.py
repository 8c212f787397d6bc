"""Lowers an expression to a tensor."""

import operator
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import sympy

from martdsl.errors import MartError
from martdsl.language import limits, syntax, words
from martdsl.symbolic.algebra import indexing
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.functions import CONSTANTS
from martdsl.symbolic.algebra.indexing import TRUE, Loop, all_of, take
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.nodes import Mask
from martdsl.symbolic.algebra.tensor import Tensor, entrywise, stack
from martdsl.symbolic.lowering import guards, meanings
from martdsl.symbolic.lowering.calls import lower_call
from martdsl.symbolic.lowering.dynamics import Increment
from martdsl.symbolic.lowering.placeholders import in_regime
from martdsl.symbolic.lowering.reading import Reading
from martdsl.symbolic.lowering.scope import ITO, TOP, Scope

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "@": operator.matmul,
    "^": operator.pow,
}
_SPELT_OUT = 100  # a longer list of numbers becomes an array, which SymPy never looks into


class Lowering(Reading):
    """Walks the syntax tree."""

    _depth = 0
    _operations = 0

    def lower(self, node: syntax.Node, scope: Scope = TOP) -> Tensor:
        self._operations = self._operations + 1 if self._depth else 0
        self._depth += 1
        try:
            with guards.blame(node.span):
                if self._depth > limits.EXPANDED_NESTING:
                    raise guards.too_deep()
                if self._operations > limits.EXPANDED_OPERATIONS:
                    raise guards.too_long()
                tensor = self._lower(node, scope)
                guards.check_size(tensor)
                return tensor
        finally:
            self._depth -= 1

    def loops(self, node: syntax.Comprehension, scope: Scope) -> tuple[Tensor, list[Loop], Tensor]:
        loops = []
        for loop in node.loops:
            with guards.blame(loop.range.span):
                first, last = (self.value(end, scope) for end in (loop.range.first, loop.range.last))
                loops.append(Loop.over(first, last, scope.given))
                guards.check_length(whole(loops[-1].index.size), "a range")
            scope = replace(scope, bound={**scope.bound, loop.name.text: loops[-1].value}).assuming(loops[-1].condition)
        condition = TRUE if node.condition is None else self.condition(node.condition, scope)
        return self.value(node.element, scope.assuming(condition)), loops, condition

    def increments(self) -> dict[Array, Increment]:
        return self.problem.once((self, "dynamics"), lambda: meanings.increments(self, ITO))

    def _lower(self, node: syntax.Node, scope: Scope) -> Tensor:
        match node:
            case syntax.Number():
                return Tensor.of(node.value)
            case syntax.Given():
                values = np.asarray(node.value, float)
                return data(node.name, values, node.span) if values.ndim else Tensor.of(float(values))
            case syntax.Name():
                return self._name(node.text, scope)
            case syntax.Unary(operator="-"):
                return -self.value(node.operand, scope)
            case syntax.Unary():
                return indexing.opposite(self.condition(node.operand, scope))
            case syntax.Arithmetic():
                return self._arithmetic(node, scope)
            case syntax.Comparison():
                sides = [self.value(operand, scope) for operand in node.operands]
                return all_of(*map(indexing.compare, node.operators, sides, sides[1:]))
            case syntax.Logic():
                return self._logic(node, scope)
            case syntax.Conditional():
                return self._conditional(node, scope)
            case syntax.Index():
                return self.indexed(self._with_modes(node.base, scope), node, scope)
            case syntax.Vector():
                return self._vector(node, scope)
            case syntax.Call():
                return lower_call(self, node, scope)
            case syntax.String():
                raise MartError("text is not a number", remedy=f"to read a file, write load({node.source})")
        raise MartError("a `for` cannot stand here", remedy="put it in [ ], or in sum, prod, mean, min or max")

    def _name(self, name: str, scope: Scope) -> Tensor:
        if name in scope.bound:
            return scope.bound[name]
        if scope.differentials and name in self.problem.declared.differentials():
            return meanings.differential(self, name, ITO)
        if statement := self.problem.declared.by_name.get(name):
            return (meanings.declared_value if name == statement.name else meanings.jump_size)(self, statement)
        if name in words.CONSTANTS:
            return CONSTANTS["pi" if name == "π" else name]
        if name in self.reports:
            return self.reports[name]
        if name == "normal":
            normal = take(Tensor.of(self.problem.normal), (1, self.problem.continuum.dimension))
            return take(normal, 1) if self.problem.continuum.is_scalar else normal
        if name in words.OUTCOMES:
            return meanings.outcome(self, name)
        if self.problem.declared.report(name):
            raise guards.AlreadyReportedError
        raise MartError(f"`{name}` is not defined", remedy="name a domain variable")

    def _arithmetic(self, node: syntax.Arithmetic, scope: Scope) -> Tensor:
        result, *rest = (self.value(operand, scope) for operand in node.operands)
        if node.operators[0] in "+-":
            signed = (term if sign == "+" else -term for sign, term in zip(node.operators, rest, strict=True))
            return entrywise(sympy.Add, result, *signed)
        for symbol, operand in zip(node.operators, rest, strict=True):
            result = _OPERATORS[symbol](result, operand)
            guards.check_size(result)
        return result

    def _logic(self, node: syntax.Logic, scope: Scope) -> Tensor:
        """As in `i > 1 and x[i-1] > 0`, each operand may rely on those before it."""
        is_and, parts = node.operators[0] == "and", []
        for operand in node.operands:
            parts.append(self.condition(operand, scope))
            scope = scope.assuming(parts[-1] if is_and else indexing.opposite(parts[-1]))
        return all_of(*parts) if is_and else indexing.any_of(*parts)

    def _conditional(self, node: syntax.Conditional, scope: Scope) -> Tensor:
        condition = self.condition(node.condition, scope)
        if not condition.shape and (known := Mask(condition.body)) in (0, 1):
            return self.value(node.then if known else node.otherwise, scope)
        then = self.value(node.then, scope.assuming(condition))
        otherwise = self.value(node.otherwise, scope.assuming(indexing.opposite(condition)))
        return indexing.conditional(condition, then, otherwise)

    def _with_modes(self, node: syntax.Node, scope: Scope) -> Tensor:
        """Before an index, an unknown's name stands for all its modes."""
        base = self.value(node, scope)
        for statement in self.problem.declared.all("unknown") if self.eigenvalue.shape else ():
            if isinstance(node, syntax.Name) and base == self.unknown_value(statement):
                return self.unknown_value(statement, all_modes=True)
        return base

    def indexed(self, base: Tensor, node: syntax.Index, scope: Scope) -> Tensor:
        if not base.shape:
            raise MartError(f"`{node.base.source}` is a scalar, and has no entries", remedy="remove the index")
        selectors: list[Tensor | tuple[Tensor, Tensor]] = []
        for subscript, size in zip(node.subscripts, chain(base.shape, repeat(1)), strict=False):
            if isinstance(subscript, syntax.Range):
                selectors.append((self.value(subscript.first, scope), self.value(subscript.last, scope)))
            elif isinstance(subscript, syntax.WholeAxis):
                selectors.append((Tensor.of(1), Tensor.of(size)))
            else:
                selectors.append(self.value(subscript, scope))
        for statement in self.problem.declared.all("regime"):
            varying = [part for part in selectors if isinstance(part, Tensor) and not part.is_constant]
            if varying and any(part.depends_on(regime := self.problem.variable(statement)) for part in varying):
                count = whole(self.problem.set_of(statement).upper.body)
                fixed = (
                    [s.substitute({regime: n + 1}) if isinstance(s, Tensor) else s for s in selectors]
                    for n in range(count)
                )
                return in_regime(regime, [take(base, *its, given=scope.given) for its in fixed])
        return take(base, *selectors, given=scope.given)

    def _vector(self, node: syntax.Vector, scope: Scope) -> Tensor:
        if isinstance(first := node.items[0], syntax.Comprehension):
            if len(first.loops) > 1 or first.condition is not None:
                remedy = "nest the brackets for a matrix, and write `a if condition else b` for the entry"
                raise MartError("a list takes one `for`, and no closing `if`", remedy=remedy)
            element, (loop,), _ = self.loops(first, scope)
            return indexing.comprehension(element, loop)
        numbers = _numbers(node)
        if numbers is not None and numbers.size > _SPELT_OUT:
            return data("numbers", numbers, node.span)
        return stack([self.value(item, scope) for item in node.items])


def _numbers(node: syntax.Node) -> np.typing.NDArray[np.float64] | None:
    """The array, if the node spells out nothing but numbers."""
    match node:
        case syntax.Number():
            return np.array(float(node.value))
        case syntax.Unary(operator="-", operand=syntax.Number() as number):
            return np.array(-float(number.value))
        case syntax.Vector():
            rows = [row for item in node.items if (row := _numbers(item)) is not None]
            return np.array(rows) if len(rows) == len(node.items) and len({row.shape for row in rows}) == 1 else None
    return None
