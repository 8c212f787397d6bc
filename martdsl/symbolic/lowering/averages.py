"""`integral`, `expect`, `surface` and `smooth`. Each is read as a placeholder, whose value a solver finds."""

from martdsl.errors import MartError, UnsupportedError
from martdsl.language import syntax
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.nodes import Mask
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering import guards
from martdsl.symbolic.lowering.placeholders import closed, loop_indices, reopened
from martdsl.symbolic.lowering.reading import Average, Reading
from martdsl.symbolic.lowering.scope import Scope
from martdsl.symbolic.lowering.where import ALWAYS, Junction, lower_where, selected
from martdsl.symbolic.outline import Measure


def lower_average(lowering: Reading, call: syntax.Call, scope: Scope) -> Tensor:
    name, declared = call.function.text, lowering.problem.declared
    if name == "surface":
        return _surface(lowering, call, scope)
    guards.check_count(name, len(call.arguments), 1, 1, f"write {name}(f), which is over the whole domain")
    integrand = lowering.value(call.arguments[0], scope)
    if name == "integral":
        return average(lowering, integrand, "integral")
    if name == "smooth":
        if not declared.one("observe"):
            raise MartError("`smooth` is a filter's mean given all its readings", remedy="add an `observe` line")
        return average(lowering, integrand, "smooth")
    if declared.one("density", "observe"):
        return average(lowering, integrand, "expect")
    if not declared.one("eigenvalue") or lowering.reads_equation:
        raise MartError("`expect` needs a density", remedy="declare one with `density`, or write integral(f)")
    square = sum((lowering.unknown_value(statement) ** 2 for statement in declared.all("unknown")), Tensor.of(0))
    return average(lowering, integrand * square, "integral") / average(lowering, square, "integral")


def average(lowering: Reading, integrand: Tensor, measure: Measure, faces: Junction = ALWAYS) -> Tensor:
    """A placeholder, which equal integrals share."""
    if integrand.depends_on(*lowering.quoted, *lowering.sensitivities):
        message = f"`{measure}` cannot hold a derivative by a `param`, or an earlier report that was taken at a point"
        raise UnsupportedError(message, remedy=f"take that outside: diff({measure}(f), p), or {measure}(f)/NAME")
    indices = loop_indices(integrand)
    wanted = Average(closed(integrand, indices), measure, faces)
    guards.check_entries(wanted.integrand)
    array = next((array for array, known in lowering.averages.items() if known == wanted), None)
    if array is None:
        array = Array(measure, wanted.integrand.shape, "by call")
        lowering.averages[array] = wanted
    return reopened(array, indices)


def _surface(lowering: Reading, call: syntax.Call, scope: Scope) -> Tensor:
    problem = lowering.problem
    # The parser takes `x = 0` among arguments for a named one.
    faces = [syntax.Comparison(keyword.span, (keyword.name, keyword.value), ("=",)) for keyword in call.keywords]
    arguments = [*call.arguments, *faces]
    guards.check_count("surface", len(arguments), 1, 2, "write surface(f), or surface(f, CONDITION) for some faces")
    integrand = lowering.value(arguments[0], scope)
    if len(arguments) == 1:
        return average(lowering, integrand, "surface")
    with guards.blame(arguments[1].span):
        where = lower_where(lowering, arguments[1], scope=scope)
        for test in where.tests():
            guards.require_only(test.level, problem.space.columns, "the condition that selects faces")
        return average(lowering, integrand * selected(problem.space, where, problem.slack).map(Mask), "surface", where)
