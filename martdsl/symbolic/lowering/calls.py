"""Lowers a call of one of the user's functions, or of a built-in one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from martdsl.errors import MartError, UnsupportedError
from martdsl.language import syntax, words
from martdsl.symbolic import calculus, indexing
from martdsl.symbolic.functions import FUNCTIONS
from martdsl.symbolic.leaves import Array, whole
from martdsl.symbolic.linalg import trace
from martdsl.symbolic.lowering import guards, laws
from martdsl.symbolic.lowering.dynamics import generator
from martdsl.symbolic.lowering.placeholders import closed, loop_indices, reopened
from martdsl.symbolic.tensor import Tensor, join

if TYPE_CHECKING:
    from martdsl.symbolic.lowering.expressions import Lowering, Scope

_HIGHEST_ORDER = 8


@dataclass(frozen=True)
class Average:
    integrand: Tensor
    under_density: bool  # `expect`, not `integral`


def lower_call(lowering: Lowering, call: syntax.Call, scope: Scope) -> Tensor:
    name, problem = call.function.text, lowering.problem
    if function := problem.declared.function(name):
        given = arrange_arguments(call, problem.sound(function).parameters)
        bound = {parameter: lowering.lower(argument, scope) for parameter, argument in given.items()}
        return lowering.lower(function.value, replace(scope, bound=bound, differentials=False))
    if name in words.SETS:
        raise MartError(f"`{name}` makes a set, not a value", remedy="use it after `in`")
    if name in words.LAWS:
        return _law(lowering, call, scope)
    if name in words.DATA:
        return _data(lowering, call)
    if call.keywords:
        raise MartError(f"`{name}` takes no named arguments", call.keywords[0].span, "give them in order")
    if name in words.REDUCTIONS and call.arguments and isinstance(first := call.arguments[0], syntax.Comprehension):
        return indexing.reduce_loops(name, *lowering.loops(first, scope))
    arguments = [lowering.value(argument, scope) for argument in call.arguments]
    if name in words.CALCULUS:
        return _calculus(lowering, name, arguments)
    if name in words.AVERAGES:
        _check_count(name, len(arguments), 1, 1, f"write {name}(f), which is over the whole domain")
        return average(lowering, arguments[0], under_density=name == "expect")
    _check_count(name, len(arguments), FUNCTIONS[name].fewest, FUNCTIONS[name].most)
    return FUNCTIONS[name].apply(*arguments)


def arrange_arguments(
    call: syntax.Call, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, syntax.Node]:
    """Each argument by its parameter's name."""
    name, parameters = call.function.text, [*required, *optional]
    form = f"write {name}({', '.join([*required, *(f'{parameter}=...' for parameter in optional)])})"
    _check_count(name, len(call.arguments) + len(call.keywords), len(required), len(parameters), form)
    given = dict(zip(parameters, call.arguments, strict=False))
    for keyword in call.keywords:
        key = "center" if keyword.name.text == "centre" and "center" in parameters else keyword.name.text
        if key in given or key not in parameters:
            message = f"`{key}` is given twice" if key in given else f"`{name}` has no argument named `{key}`"
            raise MartError(message, keyword.name.span, form)
        given[key] = keyword.value
    if missing := [parameter for parameter in required if parameter not in given]:
        raise MartError(f"`{name}` needs `{missing[0]}`", call.span, form)
    return given


def _check_count(name: str, count: int, fewest: int, most: int | None, remedy: str = "") -> None:
    if count < fewest or (most is not None and count > most):
        wanted = f"{fewest}" if fewest == most else f"at least {fewest}" if most is None else f"{fewest} to {most}"
        if name in words.REDUCTIONS or name == "norm":
            remedy = f"give it one vector: {name}([a, b])"
        message = f"`{name}` takes {wanted} argument{'s' * ((most or fewest) > 1)}, not {count}"
        raise MartError(message, remedy=remedy or "add or remove arguments")


def average(lowering: Lowering, integrand: Tensor, under_density: bool) -> Tensor:
    """A placeholder, which equal integrals share."""
    if under_density and not lowering.problem.declared.one("density", "observe"):
        raise MartError("`expect` needs a density", remedy="declare one with `density`, or write integral(f)")
    indices = loop_indices(integrand)
    wanted = Average(closed(integrand, indices), under_density)
    guards.check_entries(wanted.integrand)
    array = next((array for array, known in lowering.averages.items() if known == wanted), None)
    if array is None:
        array = Array("expect" if under_density else "integral", wanted.integrand.shape, "by call")
        lowering.averages[array] = wanted
    return reopened(array, indices)


def _calculus(lowering: Lowering, name: str, arguments: list[Tensor]) -> Tensor:
    space = lowering.problem.space
    fewest, most = (2, None) if name == "diff" else (1, 1) if name in ("dn", "generator") else (1, 2)
    _check_count(name, len(arguments), fewest, most, "name the variable: diff(f, x)" if name == "diff" else "")
    function, *variables = arguments
    if lowering.reads_equation and name != "dn":
        _check_no_jump(lowering, name, function, _repeated(variables) if name == "diff" else variables)
    if any(variable.rank > 1 for variable in variables):
        raise MartError("a derivative cannot be by a matrix", remedy="name a domain variable, an entry of one, or time")
    match name, variables:
        case "diff", _:
            for variable in _repeated(variables):
                function = calculus.diff(function, variable)
                guards.check_size(function)
            return function
        case "dn", _:
            return space.gradient(function) @ indexing.take(Tensor.of(lowering.problem.normal), (1, space.dimension))
        case "generator", _:
            return generator(lowering.increments(), function)
        case "grad", [variable]:
            return calculus.diff(function, variable)
        case "hessian", [variable]:
            return calculus.diff(function, variable, variable)
        case "laplacian", [variable]:
            return calculus.laplacian(function, variable)
        case "div", [variable]:
            if function.sizes != variable.sizes:
                raise MartError(
                    f"div by {variable.describe()} needs the same shape, not {function.describe()}",
                    remedy="give one entry for each of its coordinates",
                )
            return trace(calculus.diff(function, variable))
    return {"grad": space.grad, "div": space.div, "laplacian": space.laplacian, "hessian": space.hessian}[name](
        function
    )


def _check_no_jump(lowering: Lowering, name: str, function: Tensor, variables: Sequence[Tensor]) -> None:
    """The derivative of a jump is a term on an interface, which the calculus would drop without a word."""
    space, u = lowering.problem.space, lowering.unknown
    if not function.depends_on(u.value, u.gradient):
        return
    across = {u.value, u.gradient, *([a for variable in variables for a in variable.arrays] or space.variables)}
    twice = name in ("laplacian", "hessian", "generator") or len(variables) > 1
    slopes = [calculus.partial(function, array) for array in (*space.columns, u.value) if twice and array in across]
    if any(guards.jumps(part) & across for part in (function, *slopes)):
        raise UnsupportedError(
            "the equation differentiates a coefficient that may jump, as at an interface between materials",
            remedy="smooth the jump, as in a + (b - a)*(1 + tanh(x/w))/2; write a continuous one with max, min or abs",
        )


def _repeated(arguments: Sequence[Tensor]) -> list[Tensor]:
    """A number after a variable says how often to differentiate by it."""
    variables: list[Tensor] = []
    for argument in arguments:
        if not (argument.is_constant and variables):
            variables.append(argument)
            continue
        order = whole(indexing.integer(argument, "the order of a derivative")) if argument.is_closed else 0
        if not 1 <= order <= _HIGHEST_ORDER:
            message = f"the order of a derivative must be fixed, at least 1 and at most {_HIGHEST_ORDER}"
            raise MartError(message, remedy="write diff(f, x, 2)")
        variables += variables[-1:] * (order - 1)
    return variables


def law_arguments(lowering: Lowering, call: syntax.Call, scope: Scope) -> tuple[Tensor, Tensor, bool]:
    """The two parameters, and whether the second is a covariance."""
    is_covariance = any(keyword.name.text == "cov" for keyword in call.keywords)
    names = ("lo", "hi") if call.function.text == "uniform" else ("mean", "cov" if is_covariance else "std")
    given = arrange_arguments(call, names)
    return lowering.value(given[names[0]], scope), lowering.value(given[names[1]], scope), is_covariance


def _law(lowering: Lowering, call: syntax.Call, scope: Scope) -> Tensor:
    first, second, is_covariance = law_arguments(lowering, call, scope)
    space = lowering.problem.space
    size = space.dimension if lowering.law_size is None else lowering.law_size
    if call.function.text == "normal":
        component = laws.normal(first, second, is_covariance, size)
    else:
        component = laws.uniform(first, second, size)
    if lowering.law_size is None:
        return laws.density(component, join([Tensor.of(variable) for variable in space.variables]))
    array = Array(call.function.text, tuple(index.size for index in component.indices))
    lowering.laws[array] = component
    return reopened(array, component.indices)


def _data(lowering: Lowering, call: syntax.Call) -> Tensor:
    name, problem = call.function.text, lowering.problem
    if name == "samples":
        raise MartError("`samples` cannot be part of an expression", remedy='write: density rho = samples("FILE")')
    _check_count(name, len(call.arguments) + 2 * len(call.keywords), 1, 1, f'write {name}("NAME")')
    (argument,) = call.arguments
    if name == "load":
        return problem.load(argument, call.span)
    if not isinstance(argument, syntax.String) or not problem.samples_call():
        remedy = 'write column("NAME"), with: density rho = samples("FILE")'
        raise MartError("`column` needs the name of a column of the samples", remedy=remedy)
    return indexing.take(Tensor.of(problem.columns), problem.column_names.index(argument.text) + 1)
