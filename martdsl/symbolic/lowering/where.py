"""The condition after `where`, as a tree of tests whose level functions can be measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import sympy

from martdsl.errors import MartError
from martdsl.language import syntax
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.indexing import all_of, any_of, compare, reduce_entries
from martdsl.symbolic.algebra.leaves import Array, Expr, Shape, free_indices, is_constant, whole
from martdsl.symbolic.algebra.linalg import filled
from martdsl.symbolic.algebra.nodes import Greatest, Larger, Least, Magnitude, Mask, Smaller, negate
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.guards import blame
from martdsl.symbolic.lowering.scope import TOP, Evaluator, Scope

Join = Literal["and", "or"]

_MOST_PARTS = 32


@dataclass(frozen=True)
class Test:
    """`level RELATION 0`. The entries of a vector are joined by `join`."""

    level: Tensor
    relation: Literal[">", ">=", "==", "!="]
    join: Join


@dataclass(frozen=True)
class Junction:
    """With no parts, `and` always holds and `or` never does."""

    join: Join
    parts: tuple["Junction | Test", ...]

    def tests(self) -> Iterator[Test]:
        for part in self.parts:
            yield from part.tests() if isinstance(part, Junction) else (part,)


ALWAYS, NEVER = Junction("and", ()), Junction("or", ())


def lower_where(lowering: Evaluator, node: syntax.Node, negated: bool = False, scope: Scope = TOP) -> Junction:
    """An inequality of vectors holds if it does in every entry, and an equation if it does in one."""
    match node:
        case syntax.Logic():
            parts = [lower_where(lowering, operand, negated, scope) for operand in node.operands]
            return joined("and" if (node.operators[0] == "and") != negated else "or", *parts)
        case syntax.Unary(operator="not"):
            return lower_where(lowering, node.operand, not negated, scope)
    with blame(node.span):
        condition = lowering.condition(node, scope)
        if condition.rank > 1:
            raise MartError(f"`where` cannot test {condition.describe()}", remedy="compare scalars or vectors")
        return joined("and", _tree(negate(condition.body) if negated else condition.body, condition, negated))


def selected(space: Space, node: Junction | Test, slack: Array) -> Tensor:
    """Whether a point of the boundary meets the condition. An `=` holds within the distance `slack`."""
    if isinstance(node, Junction):
        return (all_of if node.join == "and" else any_of)(*(selected(space, part, slack) for part in node.parts))
    level, slopes = node.level, space.gradient(node.level)
    steepness = ((slopes**2) @ filled(1, space.dimension)).map(sympy.sqrt)
    margin = Tensor.of(slack) * steepness
    match node.relation:
        case "==" | "!=":
            holds = compare("<=" if node.relation == "==" else ">", level.map(Magnitude), margin)
        case _:
            holds = compare(node.relation, level, -margin if node.relation == ">=" else 0)
    if not level.shape:
        return holds
    return compare(">", reduce_entries("min" if node.join == "and" else "max", holds.map(Mask)), 0)


def joined(join: Join, *parts: Junction | Test) -> Junction:
    """Flattened, and without the parts that always or never hold."""
    kept: list[Junction | Test] = []
    for part in parts:
        if isinstance(part, Test) or (part.join != join and len(part.parts) > 1):
            kept.append(part)
        elif part.join != join and not part.parts:
            return part
        else:
            kept += part.parts
    return kept[0] if len(kept) == 1 and isinstance(kept[0], Junction) else Junction(join, tuple(kept))


def _tree(body: Expr, condition: Tensor, negated: bool) -> Junction | Test:
    if isinstance(body, sympy.And | sympy.Or):
        parts = [_tree(part, condition, negated) for part in body.args]
        return joined("and" if isinstance(body, sympy.And) else "or", *parts)
    if (known := Mask(body)) in (0, 1):
        return ALWAYS if known else NEVER
    level = body.rhs - body.lhs if "<" in body.rel_op else body.lhs - body.rhs
    shape: Shape = condition.shape if free_indices(level) & set(condition.axes) else ()
    every = body.rel_op == "!=" or (body.rel_op != "==" and not negated)
    if is_constant(level):
        values = Tensor(shape, body).evaluate()
        return ALWAYS if (values.all() if every else values.any()) else NEVER
    relation = body.rel_op.replace("<", ">")
    if ">" in relation and not shape:
        return _smooth_parts(level, relation)
    return Test(Tensor(shape, level), relation, "and" if every else "or")


def _smooth_parts(level: Expr, relation: Literal[">", ">="], budget: int = _MOST_PARTS) -> Junction | Test:
    """`min(v) > 0` and `abs(a) < 1` are several smooth faces, not one face with kinks."""
    for term in sympy.Add.make_args(level):
        factor, core = term.as_coeff_Mul()
        if isinstance(core, Least if factor > 0 else Greatest) and whole(core.size) <= budget:
            index, body = core.opened()
            return Test(Tensor.over([index], level - term + factor * body), relation, "and")
        if budget > 1 and isinstance(core, Smaller if factor > 0 else Larger | Magnitude):
            sides = core.args if len(core.args) == 2 else (core.args[0], -core.args[0])
            parts = (level - term + factor * side for side in sides)
            return joined("and", *(_smooth_parts(part, relation, budget // 2) for part in parts))
    return Test(Tensor((), level), relation, "and")
