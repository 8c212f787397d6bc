"""Numbers and data, as Python text."""

import base64
import math

import sympy

from martdsl.codegen.graph import Code, Graph
from martdsl.symbolic.algebra.evaluate import Values
from martdsl.symbolic.algebra.leaves import Expr, Param
from martdsl.symbolic.display.terms import LARGEST_INTEGER, as_fraction

_LONGEST_LIST = 2500


def is_python_integer(expr: Expr) -> bool:
    """Its code gives an `int`."""
    if isinstance(expr, Param):
        return is_python_integer(expr.definition)
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
        return all(map(is_python_integer, expr.args))
    return bool(expr.is_Integer and abs(expr) <= LARGEST_INTEGER)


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


def table(graph: Graph, values: Values, hint: str = "") -> Code:
    """Spelt out, or packed if Python would be slow to read that."""
    if values.size <= _LONGEST_LIST:
        text = repr(values.tolist()).replace("inf", "math.inf").replace("nan", "math.nan")
        return graph.call("array", graph.code(text), hint=hint)
    packed = base64.b64encode(values.astype("<f8").tobytes()).decode()
    flat = graph.call("array", graph.code(f'memoryview(base64.b64decode("{packed}")).cast("d")'), hint=hint)
    return graph.code(f"{{0}}.reshape{values.shape}", flat, hint=hint) if values.ndim > 1 else flat
