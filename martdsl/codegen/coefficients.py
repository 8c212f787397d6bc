"""Code for the user's own coefficients: splines through tables, and functions that the user supplies."""

import math

from martdsl.codegen import literals
from martdsl.codegen.arithmetic import Arithmetic
from martdsl.codegen.axes import Value, common_axes
from martdsl.codegen.graph import Binding, Code, Graph
from martdsl.errors import UnsupportedError
from martdsl.symbolic.algebra.leaves import Expr


def spline_value(writer: Arithmetic, node: Expr) -> Value:
    """By Horner's rule in the cell that holds each point, unless the dialect has a spline of its own."""
    graph, spline = writer.graph, node.spline
    points = [writer.arranger.array(writer.value(argument)) for argument in node.args]
    axes = common_axes(points)
    knots = [literals.table(graph, places, "knots") for places in spline.knots]
    table = literals.table(graph, spline.coefficients, "spline")
    if graph.spells("spline"):
        function = graph.call("spline", graph.listed(knots), table, hint="interpolant")
        fields = ", ".join(f"{{{place + 1}}}" for place in range(len(points)))
        aligned = (writer.arranger.aligned(point, axes) for point in points)
        return Value(
            graph.code(f"{{0}}({node.orders}, {fields})", function, *aligned, costly=True, hint="interp"), axes
        )

    cells, offsets, insides = [], [], []
    for point, places, code, order in zip(points, spline.knots, knots, node.orders, strict=True):
        first, last = (writer.number(float(end)) for end in (places[0], places[-1]))
        inner = writer.call("at_most", writer.call("at_least", point, first), last, hint="clipped")
        cell = graph.call("cell", graph.code("{0}[1:-1]", code), inner.code, hint="cell")
        cells.append(writer.arranger.aligned(Value(cell, inner.axes), axes))
        offsets.append(writer.binary(inner, "-", Value(graph.code("{0}[{1}]", code, cell), inner.axes), "offset"))
        insides += [writer.binary(inner, "==", point)] if order else []
    fields = ", ".join(f"{{{place + 1}}}" for place in range(len(cells)))
    piece = graph.code(f"{{0}}[{fields}]", table, *cells, costly=True, hint="piece")

    def horner(powers: tuple[int, ...]) -> Value:
        if (axis := len(powers)) == len(offsets):
            return Value(graph.code(f"{{0}}[..., {', '.join(map(str, powers))}]", piece), axes)
        total, order = None, node.orders[axis]
        for power in range(spline.degree, order - 1, -1):
            term, factor = horner((*powers, power)), math.perm(power, order)
            term = term if factor == 1 else writer.binary(writer.number(factor), "*", term)
            total = term if total is None else writer.binary(term, "+", writer.binary(offsets[axis], "*", total))
        assert total is not None
        return total

    value = horner(())
    for inside in insides:
        value = writer.call("where", inside, value, writer.number(0.0), hint="interp")
    return value


def supplied_value(graph: Graph, node: Expr, rows: Code, axes: int) -> Code:
    """The user's function or a derivative, of its arguments side by side, with so many other axes."""
    function = graph.imported(node.label)
    if len(node.columns) > 1 or node.columns == (0,):
        parts = (f"{column.start}:{column.stop}" if isinstance(column, slice) else column for column in node.columns)
        arguments = ", ".join(f"_rows[:, {part}]" for part in parts)
        function = graph.code(f"(lambda _rows: {{0}}({arguments}))", function, hint="joined")
    for order in range(node.order):
        if not graph.spells("derivative"):
            message = f"this backend cannot differentiate `{node.label}`"
            raise UnsupportedError(message, remedy="supply the derivative as a function of its own")
        function = graph.call("derivative", function, hint=f"{node.label}_{'hessian' if order else 'gradient'}")
    if graph.spells("supplied"):
        function = graph.call("supplied", function, hint=f"{node.label}_of_rows")
    flat = rows if axes == 1 else graph.code("{0}.reshape(-1, {0}.shape[-1])", rows, costly=True, hint="rows")
    result = graph.code("{0}({1})", function, flat, needs=[Binding.ATOM, 0], costly=True, hint=f"{node.label}_value")
    return result if axes == 1 else graph.code("{0}.reshape((*{1}.shape[:-1], *{0}.shape[1:]))", result, rows)
