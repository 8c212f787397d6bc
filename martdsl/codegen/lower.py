"""From an expression for one entry to code for the whole array."""

import math
from collections.abc import Sequence
from functools import reduce

import sympy
from sympy import Mul

from martdsl.codegen import literals
from martdsl.codegen.arithmetic import Arithmetic
from martdsl.codegen.axes import POINTS, Value, offset_of
from martdsl.codegen.coefficients import spline_value, supplied_value
from martdsl.codegen.graph import Code, Graph, hint_from
from martdsl.codegen.prepare import Guard, guarded, outermost
from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.evaluate import evaluate_over
from martdsl.symbolic.algebra.leaves import (
    INFINITY,
    Array,
    Expr,
    Index,
    Param,
    arrays_in,
    free_indices,
    fresh,
    is_constant,
    is_number,
    number,
)
from martdsl.symbolic.algebra.opaque import Digamma, Interpolated, LogGamma, NormalCdf, Supplied, Zeta
from martdsl.symbolic.algebra.sums import position_in, reindex, split_indicators, stretches
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.arguments import with_definitions
from martdsl.symbolic.display.terms import LARGEST_INTEGER

_SPELLINGS = {
    nodes.Magnitude: "abs",
    sympy.Abs: "abs",
    nodes.Sign: "sign",
    nodes.Floor: "floor",
    LogGamma: "lgamma",
    Digamma: "digamma",
    Zeta: "zeta",
    nodes.Larger: "maximum",
    nodes.Smaller: "minimum",
    nodes.Angle: "atan2",
    nodes.LogAddExp: "logaddexp",
    nodes.Logistic: "logistic",
    nodes.Product: "prod",
    nodes.Least: "min",
    nodes.Greatest: "max",
    nodes.Inverse: "inv",
    nodes.Cholesky: "cholesky",
    nodes.Determinant: "det",
}
_IN_PYTHON = {
    "abs": "abs({0})",
    "sign": "(({0} > 0) - ({0} < 0))",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "logistic": "(0.5 + math.tanh(0.5 * ({0})) / 2)",
    "atan2": "math.atan2({0}, {1})",
    "logaddexp": "(max({0}, {1}) + math.log1p(math.exp(min({0}, {1}) - max({0}, {1}))))",
}
_LONGEST_LITERAL = 400
_MOST_PICKED_FACTORS = 12  # the degree up to which that beats general powers


class Lowering(Arithmetic):
    """Constants are shared by all the functions of a module; `begin` starts the next function."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._constants: dict[Expr, Code] = {}
        self._locals: dict[Array, Code] = {}
        self._values: dict[Expr, Value] = {}

    def begin(self, points: Code | None, arguments: dict[Array, Code]) -> None:
        self.arranger.points, self._locals, self._values = points, dict(arguments), {}

    def release(self, leaves: Sequence[Expr]) -> list[Code]:
        """From now on these constants are arguments, and those defined by them follow."""
        free = set(leaves)
        self._constants = {
            leaf: code for leaf, code in self._constants.items() if free.isdisjoint(with_definitions([leaf]))
        }
        self._constants |= {leaf: self.graph.parameter(leaf.name) for leaf in leaves}
        self._values = {}
        return [self._constants[leaf] for leaf in leaves]

    def tensor(self, tensor: Tensor, by_point: bool, compact: bool = False) -> Code:
        indices = [fresh(size) for size in tensor.shape]
        value = self._with_all_rows(tensor.at(*indices))
        lengths = {POINTS: self.graph.literal(1)} if compact and POINTS not in value.axes else None
        return self.arranger.full(value, (POINTS, *indices) if by_point else tuple(indices), lengths)

    def symbol(self, leaf: Expr) -> Code:
        """The variable that holds a parameter or an array."""
        known = self._constants if is_constant(leaf) else self._locals
        if leaf not in known:
            known[leaf] = self.graph.named(leaf.name, self.definition(leaf), leaf.span)
        return known[leaf]

    def definition(self, leaf: Expr) -> Code:
        if isinstance(leaf, Param):
            value = self.value(guarded(leaf.definition))
            return value.code if value.python or value.code.tunable else self.graph.code("float({0})", value.code)
        if leaf.definition is not None:
            definition = leaf.definition.map(guarded) if leaf.varies == "never" else leaf.definition
            return self.tensor(definition, by_point=leaf.varies == "by point")
        if leaf.values is None:
            raise LookupError(f"{leaf.name} is not among the function's arguments")
        return literals.table(self.graph, leaf.values)

    def value(self, expr: Expr) -> Value:
        if expr not in self._values:
            self._values[expr] = self._lowered(expr)
        return self._values[expr]

    def _with_all_rows(self, expr: Expr) -> Value:
        shared = {array.shared for array in arrays_in(expr) if array.varies == "by point"}
        return self.arranger.spread(self.value(expr)) if shared == {True} else self.value(expr)

    def _lowered(self, expr: Expr) -> Value:
        if not isinstance(expr, sympy.Expr):
            return self.condition(expr)
        if is_number(expr) and (special := self._special_number(expr)):
            return Value(special, python=not special.tunable)
        if isinstance(expr, Index):
            return Value(self.graph.call("count", self.integer(1), self.integer(expr.size + 1), hint="index"), (expr,))
        if isinstance(expr, Array | nodes.Entry):
            array, positions = nodes.entry_parts(expr)
            leading = (POINTS,) if array.varies == "by point" else ()
            return self._entry(Value(self.symbol(array), leading), array.shape, positions)
        if expr.is_Add:
            return self.terms(expr)
        if expr.is_Mul or isinstance(expr, nodes.Indicator):
            return self.product(expr)
        if expr.is_Pow:
            return self.power(*expr.args)
        if isinstance(expr, nodes.Sum):
            return self._sum(*outermost(expr))
        if isinstance(expr, nodes.Product) and (monomials := self._monomials(*expr.opened())):
            return monomials
        if isinstance(expr, nodes.Reduction):
            index, body = expr.opened()
            return self.arranger.reduced(_SPELLINGS[type(expr)], self.value(body), index)
        if isinstance(expr, nodes.Pieces):
            return self._pieces(expr)
        if isinstance(expr, nodes.Lookup):
            return self._lookup(expr)
        return self._function(expr)

    def _special_number(self, expr: Expr) -> Code | None:
        if isinstance(expr, Param) and expr != INFINITY:
            return self.symbol(expr)
        # Python would raise, or go complex, where an array gives NaN.
        if not math.isfinite(value := number(expr)):
            return literals.not_finite(self.graph, value)
        if not expr.args:
            return literals.atom(self.graph, expr)
        if expr.is_Pow and expr.is_integer and abs(value) > LARGEST_INTEGER:
            power = self.power(*expr.args).code
            return power if power.tunable else self.graph.code("float({0})", power)
        return None

    def _function(self, expr: Expr) -> Value:
        if isinstance(expr, Guard):
            condition, inner, safe = expr.args
            return self.where(condition, self.value(inner), self.number(float(safe)), hint="guarded")
        if isinstance(expr, Interpolated):
            return spline_value(self, expr)
        if isinstance(expr, NormalCdf):
            tail = self.value(sympy.erfc(-expr.args[0] / sympy.sqrt(2), evaluate=False))
            return self.binary(tail, "/", self.number(2), "ncdf")
        operands = [self.value(arg) for arg in expr.args]
        if isinstance(expr, nodes.Modulo):
            return self.binary(operands[0], "%", operands[1])
        if isinstance(expr, sympy.cot):
            return self.binary(self.number(1), "/", self.value(sympy.tan(*expr.args, evaluate=False)))
        name = _SPELLINGS.get(type(expr), type(expr).__name__)
        if all(operand.python for operand in operands) and (name in _IN_PYTHON or hasattr(math, name)):
            template = _IN_PYTHON.get(name, f"math.{name}({{0}})")
            return Value(self.graph.code(template, *(operand.code for operand in operands)), python=True)
        if name in ("maximum", "minimum") and any(operand.python for operand in operands):
            bounded = sorted(operands, key=lambda operand: operand.python)
            return self.call("at_least" if name == "maximum" else "at_most", *bounded, hint="clipped")
        return self.call(name, *map(self.arranger.array, operands))

    def _entry(self, array: Value, shape: Sequence[Expr], positions: Sequence[Expr]) -> Value:
        sliced = self.arranger.entry(array, shape, positions)
        return sliced or self.arranger.gathered(array, shape, [self.value(position - 1) for position in positions])

    def _sum(self, index: Index, body: Expr) -> Value:
        groups = _groups(body)
        if len(groups) > 1:
            return self.arranger.contracted([self.value(group) for group in groups], index)
        value = self.value(body)
        hint = hint_from("norm", self.value(body.base).code, "squared") if body.is_Pow and body.exp == 2 else None
        return self.arranger.reduced("sum", value, index, hint)

    def _monomials(self, index: Index, body: Expr) -> Value | None:
        """`prod(x[j]^E[n, j] for j)`, as a force field has it: a few picked factors in place of a power for each j."""
        base, exponent = body.as_base_exp()
        rows = list(free_indices(exponent) - {index})
        if len(rows) != 1 or free_indices(base) != {index} or is_constant(base) or not is_constant(exponent):
            return None
        powers, factors = evaluate_over(exponent, [*rows, index]), self.value(base)
        if self.value(exponent).code.tunable or (powers % 1).any() or (powers < 0).any():
            return None
        if not 0 < (degree := int(powers.sum(axis=1).max())) <= _MOST_PICKED_FACTORS:
            return None
        # A term of lower degree picks a 1, which stands after the last entry.
        longer, outer = fresh(index.size + 1), tuple(axis for axis in factors.axes if axis != index)
        padded = self.arranger.joined([(index, factors), (fresh(1), self.number(1.0))], longer)
        whole_array = Value(self.arranger.aligned(padded, (*outer, longer)), outer)
        places = ((powers.cumsum(axis=1) <= place).sum(axis=1) for place in range(degree))
        picked = (
            self.arranger.gathered(whole_array, [longer.size], [Value(literals.table(self.graph, own), (rows[0],))])
            for own in places
        )
        return reduce(lambda left, right: self.binary(left, "*", right, "monomials"), picked)

    def _pieces(self, expr: Expr) -> Value:
        indices = sorted(free_indices(expr), key=str)
        small = all(index.size.is_Integer for index in indices) and Mul(*(i.size for i in indices)) <= _LONGEST_LITERAL
        if small and (literal := self._literal(expr, indices)):
            return Value(self.graph.call("array", literal, hint="numbers"), tuple(indices))
        if found := offset_of(expr.args[0]):
            index, offset = found
            parts = stretches(index, [end - offset for end in expr.ends])
            places = [(part, position_in(part, start)) for part, start in parts]
            return self.arranger.joined(
                [(part, self._with_all_rows(reindex(expr, {index: at}))) for part, at in places], index
            )
        result = self.value(expr.pieces[-1])
        for piece, end in reversed(list(zip(expr.pieces, expr.ends, strict=False))):
            result = self.where(sympy.Le(expr.args[0], end, evaluate=False), self.value(piece), result)
        return result

    def _literal(self, expr: Expr, indices: Sequence[Index]) -> Code | None:
        """Nested lists, if every entry is a Python number."""
        if not indices:
            plain = is_number(expr) and isinstance(expr, sympy.Expr) and self.value(expr).python
            return self.value(expr).code if plain else None
        items = []
        for position in range(1, indices[0].size + 1):
            if (item := self._literal(reindex(expr, {indices[0]: position}), indices[1:])) is None:
                return None
            items.append(item)
        return self.graph.listed(items)

    def _lookup(self, expr: Expr) -> Value:
        body, *positions = expr.args
        own, body = nodes.opened_tables(body)
        value, graph = self.value(body), self.graph
        outer = tuple(axis for axis in value.axes if axis not in own)
        table = self.arranger.full(value, (*outer, *own))
        if isinstance(expr, Supplied):
            shape = [*map(sympy.S, expr.result), *[own[0].size] * expr.order]
            return self._entry(Value(supplied_value(graph, expr, table, len(outer)), outer), shape, positions)
        if isinstance(expr, nodes.Others):
            after = graph.call("flip", graph.call("product_before", graph.call("flip", table)), hint="product_after")
            result = graph.binary(graph.call("product_before", table), "*", after, costly=True, hint="others")
        else:
            result = graph.call(_SPELLINGS[type(expr)], table)
        return self._entry(Value(result, outer), [index.size for index in own[: len(positions)]], positions)


def _groups(body: Expr) -> list[Expr]:
    """The factors of a sum's term, multiplied together only as far as that makes no array larger than they are."""
    indicators, rest = split_indicators(body)
    if any(not is_constant(mask) or free_indices(mask) <= free_indices(rest) for mask in indicators):
        return [body]
    groups: list[tuple[bool, frozenset[Index], list[Expr]]] = []
    for factor in sorted(Mul.make_args(body), key=lambda factor: -len(free_indices(factor))):
        constant, indices = is_constant(factor), free_indices(factor)
        for other_constant, others, members in groups:
            if constant == other_constant and (indices == others or (constant and indices < others)):
                members.append(factor)
                break
        else:
            groups.append((constant, indices, [factor]))
    vectors = [members for constant, indices, members in groups if len(indices) == 1]
    if len(vectors) == 2 and len(groups) > 2:
        return [Mul(*vectors[0], *vectors[1]), *(Mul(*group[2]) for group in groups if len(group[1]) > 1)]
    return [Mul(*members) for _, _, members in groups]
