"""Reports, `normalize`, `exact` and the expressions given to `eval`: functions of the solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import sympy

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language.syntax import Node, Statement
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.kinds.points import read_point
from martdsl.symbolic.leaves import Array, Expr, Shape
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.lowering.guards import blame, check_entries
from martdsl.symbolic.lowering.meanings import require_only
from martdsl.symbolic.lowering.placeholders import flattened, unflattened
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.module import Columns, Function, points
from martdsl.symbolic.outline import Floats, Integrals, Quantity
from martdsl.symbolic.tensor import Tensor, join


@dataclass(frozen=True, eq=False)
class Request:
    """A quantity whose integrals have no columns yet."""

    name: str
    function: str
    tensor: Tensor
    span: Span
    point: Floats | None = None


class Reporter:
    """Reads expressions of the solution, which has an axis more than the equation's unknown if it has modes."""

    def __init__(self, problem: Problem, domain: Domain, modes: Expr, observable: Shape) -> None:
        shape = observable if modes is None else (modes,)
        self.problem, self.domain = problem, domain
        self.is_filter = problem.declared.one("observe") is not None
        self.unknown = domain.space.unknown(problem.unknown_name, shape)
        name = problem.eigenvalue_power.identifier(problem.eigenvalue.name)
        eigenvalue = Array(name, () if modes is None else shape, "by call")
        self.lowering = Lowering(problem, self.unknown, eigenvalue)
        self.derivatives = (self.unknown.value, self.unknown.gradient, self.unknown.hessian)
        self.controls = tuple(problem.variables("control"))
        self._integrals = Array("integrals", (0,), "by call")
        self._columns: dict[Array, Tensor] = {}

    def expression(self, node: Node) -> Tensor:
        with blame(node.span):
            tensor = self.lowering.value(node)
            check_entries(tensor)
            averages = self.lowering.averages
            allowed = [*self.domain.space.columns, *self.derivatives, self.lowering.eigenvalue, *self.controls]
            for part in (tensor, *(averages[array].integrand for array in self._averages_in([tensor]))):
                require_only(part, [*allowed, *averages], "a result")
            return tensor

    def report(self, statement: Statement) -> Request:
        tensor, space = self.expression(self.problem.sound(statement).value), self.domain.space
        named = {binding.name.text for binding in statement.bindings}
        if self.is_filter:
            return self._filter_report(statement, tensor)
        everywhere = tensor.depends_on(*self.derivatives, *self.controls)
        needed = [array for array in space.columns if everywhere or tensor.depends_on(array)]
        if space.time is not None and space.time not in needed and self._averages_in([tensor]):
            needed.append(space.time)
        point = read_point(self.problem, self.domain, statement.bindings) if named else None
        if absent := [array.name for array in needed if array.name not in named]:
            clause = ", ".join(f"{name} = ..." for name in absent)
            remedy = f"add `{'' if named else 'at '}{clause}`" + ("" if named else ", or report an integral(...)")
            raise MartError(f"this report needs a point: `{absent[0]}` is not given", statement.span, remedy)
        return Request(statement.name, f"report_{statement.name}", tensor, statement.span, point)

    def eigenvalue_root(self) -> list[Request]:
        """Where the solver finds a power of the eigenvalue, the eigenvalue itself is one more report."""
        power, statement = self.problem.eigenvalue_power, self.problem.declared.one("eigenvalue")
        if statement is None or power.exponent == 1:
            return []
        root = power.root(Tensor.of(self.lowering.eigenvalue))
        return [Request(statement.name, f"report_{statement.name}", root, statement.span)]

    def normalization(self, statement: Statement) -> Request:
        left, right = (self.expression(side) for side in self.problem.sound(statement).values)
        tensor = left - right
        integrands = [self.lowering.averages[array].integrand for array in self._averages_in([tensor])]
        local = tensor.depends_on(*self.domain.space.columns, *self.derivatives)
        if tensor.shape or local or self._order(*integrands) < 0:
            message = "`normalize` needs a scalar equation in integrals of the unknown"
            raise MartError(message, remedy=f"write, say: normalize integral({self.unknown.value.name}^2) = 1")
        return Request("normalization", "normalization", tensor, statement.span)

    def exact(self, statement: Statement, place: int) -> tuple[Request, Request]:
        nodes = self.problem.sound(statement).values
        left, right = map(self.expression, nodes)
        solved = (*self.derivatives, *self.controls, self.lowering.eigenvalue)
        if not left.depends_on(*solved) or right.depends_on(*self.derivatives, *self.controls):
            message = "`exact` needs the unknown on its left side, and a known answer on its right"
            raise MartError(message, remedy=f"write: exact {self.unknown.value.name} = EXPRESSION")
        right += 0 * (left - right)
        if right.sizes != left.sizes:
            raise MartError(f"the shapes differ: {left.describe()} and {right.describe()}", remedy="make them equal")
        name = nodes[0].source
        return Request(name, f"found_{place}", left, statement.span), Request(
            name, f"exact_{place}", right, statement.span
        )

    def lay_out(self, requests: Sequence[Request]) -> tuple[Integrals, list[Function]]:
        """Gives the integrals of these requests their columns, and makes the function of their integrands."""
        arrays, averages = self._averages_in([request.tensor for request in requests]), self.lowering.averages
        if not arrays:
            return Integrals(), []
        starts = [sympy.S.Zero]
        for array in arrays:
            starts.append(starts[-1] + sympy.Mul(*array.shape))
        self._integrals = Array("integrals", (starts[-1],), "by call")
        self._columns = {a: unflattened(self._integrals, at, a.shape) for a, at in zip(arrays, starts, strict=False)}
        depths: dict[Array, int] = {}
        under_density: list[bool] = []
        for array in arrays:
            integrand = averages[array].integrand
            depths[array] = 1 + max((depths.get(inner, 0) for inner in integrand.arrays), default=0)
            under_density += [averages[array].under_density] * prod(integrand.sizes)
        integrands = [averages[array].integrand for array in arrays]
        columns = join([flattened(integrand.substitute(self._columns)) for integrand in integrands])
        function = Function("integrands", self._arguments(), columns, "What the reports integrate or average.")
        return Integrals(tuple(under_density), self._order(*integrands), max(depths.values())), [function]

    def finish(self, request: Request) -> tuple[Quantity, Function]:
        """After `lay_out`."""
        arrays, span = self._averages_in([request.tensor]), request.span
        if any(array not in self._columns for array in arrays):
            remedy = "integrals are computed while solving: put the same one in a `report`"
            raise UnsupportedError("this needs an integral that no report has", span, remedy)
        tensor = request.tensor.substitute(self._columns)
        order = self._order(tensor)
        reads = order, bool(arrays), span, tensor.depends_on(*self.controls)
        quantity = Quantity(request.name, request.function, tensor.sizes, request.point, *reads)
        summary = "Left side less right side." if request.function == "normalization" else f"`{request.name}`."
        return quantity, Function(request.function, self._arguments(), tensor, summary, span)

    def _filter_report(self, statement: Statement, tensor: Tensor) -> Request:
        space, averages = self.domain.space, self.lowering.averages
        if any(not averages[array].under_density for array in self._averages_in([tensor])):
            raise MartError(
                "a filter has no `integral`", statement.value.span, "write expect(f) for the posterior mean"
            )
        if tensor.depends_on(*space.variables) or any(
            b.name.text != space.columns[-1].name for b in statement.bindings
        ):
            remedy = f"write: report NAME = expect(...) at {space.columns[-1].name} = TIME"
            raise MartError("a filter's state is known only through `expect`", statement.value.span, remedy)
        time = read_point(self.problem, self.domain, statement.bindings)[-1:]
        return Request(statement.name, f"report_{statement.name}", tensor, statement.span, time)

    def _arguments(self) -> tuple[Columns | Array, ...]:
        controls = (Columns("controls", self.controls),) if self.controls else ()
        return (points(self.domain.space), *self.derivatives, self.lowering.eigenvalue, self._integrals, *controls)

    def _order(self, *tensors: Tensor) -> int:
        orders = (order for order, array in enumerate(self.derivatives) for t in tensors if t.depends_on(array))
        return max(orders, default=-1)

    def _averages_in(self, tensors: Sequence[Tensor]) -> list[Array]:
        """Those nested in others too, and before them."""
        wanted = {array for tensor in tensors for array in tensor.arrays}
        for array, average in reversed(self.lowering.averages.items()):
            if array in wanted:
                wanted |= average.integrand.arrays
        return [array for array in self.lowering.averages if array in wanted]
