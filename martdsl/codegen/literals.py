"""Numbers and data, as Python text."""

import base64
import math

import sympy

from martdsl.codegen.graph import Code, Graph
from martdsl.symbolic.evaluate import Values
from martdsl.symbolic.leaves import Expr, Param, number

LARGEST_INTEGER = 10**9  # beyond it, products of Python integers could overflow a framework's own
_LONGEST_LIST = 2500


def is_python_integer(expr: Expr) -> bool:
    """Its code gives an `int`."""
    if isinstance(expr, Param):
        return is_python_integer(expr.definition)
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
        return all(map(is_python_integer, expr.args))
    return bool(expr.is_Integer and abs(expr) <= LARGEST_INTEGER)


def as_fraction(value: Expr) -> tuple[int | float, int]:
    """A numerator and a denominator, as one would write them: 1 / 2 and 2 / 3, but 0.3 and 1e-21."""
    if value.is_Rational and max(abs(value.p), value.q) <= LARGEST_INTEGER:
        decimal = 10**12 % value.q == 0
        if not decimal or value.q == 1 or (abs(value.p) == 1 and value.q in (2, 4, 8)):
            return value.p, value.q
    return number(value), 1


def atom(graph: Graph, value: Expr) -> Code:
    """A SymPy number or mathematical constant."""
    if value in (sympy.pi, sympy.E):
        return graph.code("math.pi" if value == sympy.pi else "math.e")
    top, bottom = as_fraction(value)
    if not math.isfinite(top):
        return not_finite(graph, top)
    if bottom in (1, 2, 4, 8):
        return graph.literal(top / bottom if bottom > 1 else top)
    return graph.binary(graph.literal(top), "/", graph.literal(bottom))


def not_finite(graph: Graph, value: float) -> Code:
    code = graph.code("math.nan" if math.isnan(value) else "math.inf")
    return graph.negative(code) if value < 0 else code


def table(graph: Graph, values: Values) -> Code:
    """Spelt out, or packed if Python would be slow to read that."""
    if values.size <= _LONGEST_LIST:
        text = repr(values.tolist()).replace("inf", "math.inf").replace("nan", "math.nan")
        return graph.call("array", graph.code(text), hint="")
    packed = base64.b64encode(values.astype("<f8").tobytes()).decode()
    flat = graph.call("array", graph.code(f'memoryview(base64.b64decode("{packed}")).cast("d")'), hint="")
    return graph.code(f"{{0}}.reshape{values.shape}", flat) if values.ndim > 1 else flat
