"""Breaks a report into what a solver can answer: one expression of the solution at one point.

Several points, earlier reports and derivatives by a `param` make several requests, which a `Combination` joins.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from martdsl.errors import Span, UnsupportedError
from martdsl.symbolic.algebra.leaves import Array, Expr, arrays_in, free_indices
from martdsl.symbolic.algebra.nodes import Binder, Entry, Table
from martdsl.symbolic.algebra.sums import bind
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.module import Columns, Function, points
from martdsl.symbolic.outline import Combination, Floats


@dataclass(frozen=True, eq=False)
class Request:
    """A quantity whose integrals have no columns yet."""

    name: str
    function: str
    tensor: Tensor
    span: Span
    point: Floats | None = None  # a matrix for several
    tol: float | None = None
    by: str = ""


class Requests:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.simple: list[Request] = []
        self.combinations: list[Combination] = []
        self.functions: list[Function] = []  # of the combinations
        self._earlier: dict[Array, Request] = {}

    def add_report(self, report: Request) -> None:
        """Also makes its name known to later reports."""
        report = self._with_earlier(report) if report.point is None else report
        self._add(report)
        lowering, several = self.lowering, np.shape(report.point)[:-1] if report.point is not None else ()
        if report.point is None and not report.tensor.depends_on(*lowering.quoted):
            lowering.reports[report.name] = report.tensor
            return
        array = Array(report.name, (*several, *report.tensor.shape))
        self._earlier[array] = report
        lowering.quoted.add(array)
        lowering.reports[report.name] = Tensor.of(array)

    def _with_earlier(self, request: Request) -> Request:
        """Writes out the earlier reports that were taken at the same point, so that the solver sees the whole."""
        for array, earlier in reversed(self._earlier.items()):
            if not request.tensor.depends_on(array) or np.ndim(earlier.point) > 1:
                continue
            if request.point is None and not request.tensor.depends_on(*self.lowering.sensitivities):
                request = replace(request, point=earlier.point)
            if earlier.point is None or (request.point is not None and np.array_equal(request.point, earlier.point)):
                request = replace(request, tensor=request.tensor.substitute({array: earlier.tensor}))
        return request

    def _add(self, request: Request) -> None:
        lowering = self.lowering
        if request.point is not None and request.point.ndim > 1:
            rows = [replace(request, name=f"{request.name}[{n}]", point=row) for n, row in enumerate(request.point, 1)]
            for row in rows:
                self._add(row)
            self.combinations.append(Combination(request.name, tuple(row.name for row in rows), request.span))
            return
        request = self._with_earlier(request)
        pending = request.tensor.arrays & {*lowering.quoted, *lowering.sensitivities}
        if not pending:
            self.simple.append(request)
        elif request.by:
            remedy = "differentiate the earlier reports one at a time, and combine the results"
            raise UnsupportedError("a derivative by a `param` of results at different points", request.span, remedy)
        elif array := next((array for array in lowering.sensitivities if Tensor.of(array) == request.tensor), None):
            wanted = lowering.sensitivities[array]
            request = replace(request, tensor=wanted.function, by=wanted.parameter.name)
            whole = next((its for array, its in self._earlier.items() if Tensor.of(array) == wanted.function), None)
            self._add(replace(request, tensor=whole.tensor, point=whole.point) if whole else request)
        else:
            self._combine(request, pending)

    def _combine(self, request: Request, pending: Collection[Array]) -> None:
        ordered = sorted(pending, key=lambda array: array.serial)
        names = {array: array.name for array in ordered if array in self._earlier}
        unsolved = {array: Tensor.of(array) for array in ordered if array not in names}
        known = {*self.lowering.problem.space.columns, *pending}
        tensor = request.tensor.map(lambda body: _separated(body, pending, known, unsolved))
        for place, (array, part) in enumerate(unsolved.items(), 1):
            names[array] = f"{request.name}.{place}"
            self._add(replace(request, name=names[array], function=f"{request.function}_part", tensor=part))
        function = f"combination_{len(self.functions) + 1}"
        arguments: tuple[Columns | Array, ...] = (points(self.lowering.problem.space), *names)
        self.functions.append(Function(function, arguments, tensor, f"`{request.name}`, from its parts.", request.span))
        parts = tuple(names.values())
        self.combinations.append(Combination(request.name, parts, request.span, function, request.point, request.tol))


def _separated(expr: Expr, pending: Collection[Array], known: set[Array], parts: dict[Array, Tensor]) -> Expr:
    """Puts an array, noted in `parts`, for each largest piece that needs the solution and nothing `pending`."""

    def visit(node: Expr) -> Expr:
        arrays = arrays_in(node)
        if all(array in known or array.varies == "never" for array in arrays):
            return node
        if arrays.isdisjoint(pending) and isinstance(node, sympy.Expr) and not isinstance(node, Table):
            indices = sorted(free_indices(node), key=str)
            part = Tensor.over(indices, node)
            array = next((array for array, its in parts.items() if its == part), Array("part", part.shape))
            parts[array] = part
            return Entry(array, *indices)
        if isinstance(node, Binder):
            index, body = node.opened()
            return bind(type(node), index, visit(body))
        operands: Sequence[Expr] = node.args
        if node.is_Add or node.is_Mul:
            solved, rest = sympy.sift(node.args, lambda arg: arrays_in(arg).isdisjoint(pending), binary=True)
            operands = [node.func(*solved), *rest]
        return node.func(*map(visit, operands))

    return visit(expr)
