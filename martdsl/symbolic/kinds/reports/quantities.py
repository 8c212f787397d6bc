"""Reports, `normalize`, `exact` and the expressions given to `eval`: functions of the solution."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.settings import checked_setting
from martdsl.language.syntax import Node, Statement
from martdsl.symbolic.algebra.leaves import Array, Expr, Shape
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.kinds.equations.boundary import check_selects
from martdsl.symbolic.kinds.points import read_points
from martdsl.symbolic.kinds.reports.integrals import Layout, averages_in
from martdsl.symbolic.kinds.reports.requests import Request, Requests
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.lowering.guards import blame, check_entries, require_only
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.lowering.reading import Average
from martdsl.symbolic.module import Columns, Function, points
from martdsl.symbolic.outline import Floats, Integrals, Quantity


class Reporter:
    """Reads expressions of the solution, which has an axis more than the equation's unknown if it has modes."""

    def __init__(self, problem: Problem, domain: Domain, modes: Expr, observable: Shape) -> None:
        shape = observable if modes is None else (modes,)
        count = len(problem.declared.all("unknown"))
        self.problem, self.domain = problem, domain
        self.is_filter = problem.declared.one("observe") is not None
        self.unknown = (
            domain.space.unknown("u", (*shape, count))
            if count > 1
            else domain.space.unknown(problem.unknown_name, shape)
        )
        name = problem.eigenvalue_power.identifier(problem.eigenvalue.name)
        eigenvalue = Array(name, () if modes is None else shape, "by call")
        self.lowering = Lowering(problem, self.unknown, eigenvalue)
        self.derivatives = (self.unknown.value, self.unknown.gradient, self.unknown.hessian)
        self.controls = tuple(problem.variables("control"))
        self.requests = Requests(self.lowering)
        self._layout = Layout({}, ())

    def expression(self, node: Node, in_report: bool = False) -> Tensor:
        with blame(node.span):
            tensor = self.lowering.value(node)
            check_entries(tensor)
            problem, lowering = self.problem, self.lowering
            if tensor.depends_on(*lowering.sensitivities) and not in_report:
                raise UnsupportedError(
                    "a derivative by a `param` is found while solving", remedy="put it in a `report`"
                )
            allowed = [*self.domain.space.columns, *self.derivatives, lowering.eigenvalue, *self.controls]
            allowed += [*lowering.averages, *lowering.sensitivities, *lowering.quoted]
            for part in self._with_differentiated(tensor):
                if part.depends_on(problem.normal):
                    raise MartError(
                        "`dn` and `normal` have a meaning only on the boundary",
                        remedy="write surface(dn(u)), or diff(u, x)",
                    )
                require_only(part, allowed, "a result")
            for average in self.averages_in(tensor):
                on_surface = [problem.normal, problem.slack] if average.measure == "surface" else []
                require_only(average.integrand, [*allowed, *on_surface], "a result")
                if on_surface and not self.domain.has_boundary:
                    raise MartError("the domain has no boundary", remedy="cut it with `where`, or write integral(f)")
                if on_surface:
                    check_selects(self.domain, average.faces)
            return tensor

    def averages_in(self, tensor: Tensor) -> list[Average]:
        averages = self.lowering.averages
        return [averages[array] for array in averages_in(averages, *self._with_differentiated(tensor))]

    def report(self, statement: Statement) -> Request:
        tensor = self.expression(self.problem.sound(statement).value, in_report=True)
        point = self._filter_time(statement, tensor) if self.is_filter else self._point(statement, tensor)
        self._check_fixed(statement, tensor)
        tol = None
        if node := statement.within:
            value = self.problem.lowering.constant(node, "a tolerance")
            tol = float(checked_setting("tol", value.describe() if value.shape else float(value.evaluate()), node.span))
        request = Request(statement.name, f"report_{statement.name}", tensor, statement.span, point, tol)
        self.requests.add_report(request)
        return request

    def add_eigenvalue_root(self) -> None:
        """Where the solver finds a power of the eigenvalue, the eigenvalue itself is one more report."""
        power, statement = self.problem.eigenvalue_power, self.problem.declared.one("eigenvalue")
        if statement and power.exponent != 1:
            root = power.root(Tensor.of(self.lowering.eigenvalue))
            self.requests.add_report(Request(statement.name, f"report_{statement.name}", root, statement.span))

    def normalization(self, statement: Statement) -> Request:
        left, right = (self.expression(side) for side in self.problem.sound(statement).values)
        tensor = left - right
        integrands = [average.integrand for average in self.averages_in(tensor)]
        local = tensor.depends_on(*self.domain.space.columns, *self.derivatives)
        if tensor.shape or local or self._order(*integrands) < 0:
            message = "`normalize` needs a scalar equation in integrals of the unknown"
            raise MartError(message, remedy=f"write, say: normalize integral({self.problem.unknown_name}^2) = 1")
        return Request("normalization", "normalization", tensor, statement.span)

    def exact(self, statement: Statement, place: int) -> tuple[Request, Request]:
        nodes = self.problem.sound(statement).values
        left, right = map(self.expression, nodes)
        solved = (*self.derivatives, *self.controls, self.lowering.eigenvalue)
        if not left.depends_on(*solved) or right.depends_on(*self.derivatives, *self.controls):
            message = "`exact` needs the unknown on its left side, and a known answer on its right"
            raise MartError(message, remedy=f"write: exact {self.problem.unknown_name} = EXPRESSION")
        right += 0 * (left - right)
        if right.sizes != left.sizes:
            raise MartError(f"the shapes differ: {left.describe()} and {right.describe()}", remedy="make them equal")
        name = nodes[0].source
        return Request(name, f"found_{place}", left, statement.span), Request(
            name, f"exact_{place}", right, statement.span
        )

    def lay_out(self, requests: Sequence[Request]) -> tuple[Integrals, list[Function]]:
        """Gives the integrals of these requests their columns, and makes the functions of their integrands."""
        self._layout = layout = Layout(self.lowering.averages, [(r.tensor, self._time(r)) for r in requests])
        integrands, arguments, functions = layout.integrands, self._arguments(), []
        if integrands:
            summary = "What the reports integrate or average."
            functions.append(Function("integrands", arguments, layout.columns(on_surface=False), summary))
        if "surface" in layout.measures:
            summary, arguments = (
                "What they integrate over the boundary.",
                (*arguments, self.problem.normal, self.problem.slack),
            )
            functions.append(Function("surface_integrands", arguments, layout.columns(on_surface=True), summary))
        uses_control = any(integrand.depends_on(*self.controls) for integrand in integrands)
        return Integrals(layout.measures, self._order(*integrands), layout.depth, layout.times, uses_control), functions

    def finish(self, request: Request) -> tuple[Quantity, Function]:
        """After `lay_out`."""
        tensor, columns = self._layout.placed(request.tensor, self._time(request), request.span)
        quantity = Quantity(
            request.name,
            request.function,
            tensor.sizes,
            request.point,
            self._order(tensor),
            uses_integrals=bool(columns),
            span=request.span,
            uses_control=tensor.depends_on(*self.controls),
            columns=columns,
            tol=request.tol,
            by=request.by,
        )
        summary = "Left side less right side." if request.function == "normalization" else f"`{request.name}`."
        return quantity, Function(request.function, self._arguments(), tensor, summary, request.span)

    def finish_all(self, requests: Sequence[Request]) -> tuple[list[Quantity], list[Function]]:
        """The points of one report share a function, unless they need different ones."""
        quantities, functions = [], dict[str, Function]()
        for request in requests:
            quantity, function = self.finish(request)
            name, count = function.name, 1
            while functions.setdefault(name, replace(function, name=name)).result != function.result:
                count += 1
                name = f"{function.name}_{count}"
            quantities.append(replace(quantity, function=name))
        return quantities, list(functions.values())

    def _time(self, request: Request) -> float | None:
        timed = self.domain.clock and request.point is not None and not self.is_filter
        return float(request.point[-1]) if timed and request.point is not None else None

    def _with_differentiated(self, tensor: Tensor) -> list[Tensor]:
        """The tensor, and those in it that are differentiated by a `param`."""
        return [
            tensor,
            *(its.function for array, its in self.lowering.sensitivities.items() if tensor.depends_on(array)),
        ]

    def needed(self, tensor: Tensor) -> list[Array]:
        """The variables that must be given before it has a value."""
        space = self.domain.space
        arrays = {array for part in self._with_differentiated(tensor) for array in part.arrays}
        everywhere = not arrays.isdisjoint([*self.derivatives, *self.controls])
        needed = [array for array in space.columns if everywhere or array in arrays]
        if space.time is not None and space.time not in needed and self.averages_in(tensor):
            needed.append(space.time)
        return needed

    def _point(self, statement: Statement, tensor: Tensor) -> Floats | None:
        needed, named = self.needed(tensor), {binding.name.text for binding in statement.bindings}
        point = read_points(self.problem, self.domain, statement.bindings) if named else None
        if absent := [array.name for array in needed if array.name not in named]:
            clause = ", ".join(f"{name} = ..." for name in absent)
            remedy = f"add `{'' if named else 'at '}{clause}`" + ("" if named else ", or report an integral(...)")
            raise MartError(f"this report needs a point: `{absent[0]}` is not given", statement.span, remedy)
        return point

    def _filter_time(self, statement: Statement, tensor: Tensor) -> Floats:
        space, time = self.domain.space, self.domain.space.columns[-1].name
        for average in self.averages_in(tensor):
            if average.measure in ("integral", "surface"):
                remedy = "write expect(f) for the posterior mean"
                raise MartError(f"a filter has no `{average.measure}`", statement.value.span, remedy)
        local = any(part.depends_on(*space.variables) for part in self._with_differentiated(tensor))
        if local or any(binding.name.text != time for binding in statement.bindings):
            remedy = f"write: report NAME = expect(...) at {time} = TIME"
            raise MartError("a filter's state is known only through `expect`", statement.value.span, remedy)
        return read_points(self.problem, self.domain, statement.bindings)[..., -1:]

    def _check_fixed(self, statement: Statement, tensor: Tensor) -> None:
        """`at S = K`, here or in a report that this one uses, leaves open whether a derivative by K moves the point."""
        varied = {its.parameter for array, its in self.lowering.sensitivities.items() if tensor.depends_on(array)}
        reports = [statement]
        for report in reports:
            reports += [
                line for line in self.problem.declared.needs[report] if line.word == "report" and line not in reports
            ]
        for binding, parameter in product((binding for report in reports for binding in report.bindings), varied):
            if self.problem.declared.reaches(binding.value, parameter):
                message = f"the point moves with `{parameter.name}`, by which `{statement.name}` is differentiated"
                raise UnsupportedError(message, binding.value.span, "give the point as a number, or by another `param`")

    def _arguments(self) -> tuple[Columns | Array, ...]:
        controls = (Columns("controls", self.controls),) if self.controls else ()
        return (points(self.domain.space), *self.derivatives, self.lowering.eigenvalue, self._layout.vector, *controls)

    def _order(self, *tensors: Tensor) -> int:
        orders = (order for order, array in enumerate(self.derivatives) for t in tensors if t.depends_on(array))
        return max(orders, default=-1)
