"""Lowers a call of one of the user's functions, or of a built-in one."""

from dataclasses import replace

from martdsl.errors import MartError
from martdsl.language import syntax, words
from martdsl.symbolic.algebra import indexing
from martdsl.symbolic.algebra.functions import FUNCTIONS
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.supplied import interpolated, supplied
from martdsl.symbolic.algebra.tensor import Tensor, join
from martdsl.symbolic.lowering import guards, laws
from martdsl.symbolic.lowering.averages import lower_average
from martdsl.symbolic.lowering.derivatives import lower_derivative
from martdsl.symbolic.lowering.guards import arrange_arguments
from martdsl.symbolic.lowering.placeholders import reopened
from martdsl.symbolic.lowering.reading import Reading
from martdsl.symbolic.lowering.scope import Scope


def lower_call(lowering: Reading, call: syntax.Call, scope: Scope) -> Tensor:
    name, problem = call.function.text, lowering.problem
    if function := problem.declared.function(name):
        given = arrange_arguments(call, problem.sound(function).parameters)
        if function.word == "function":
            return _supplied(function, [lowering.value(given[parameter], scope) for parameter in function.parameters])
        bound = {parameter: lowering.lower(argument, scope) for parameter, argument in given.items()}
        return lowering.lower(function.value, replace(scope, bound=bound, differentials=False))
    if name in words.SETS:
        raise MartError(f"`{name}` makes a set, not a value", remedy="use it after `in`")
    if name == "poisson":
        raise MartError("`poisson` is the law of a reading", remedy="write: observe n ~ poisson(RATE)")
    if name in words.LAWS:
        return _law(lowering, call, scope)
    if name == "interp":
        return _interpolated(lowering, call, scope)
    if name in words.DATA:
        return _data(lowering, call)
    if call.keywords and name != "surface":
        raise MartError(f"`{name}` takes no named arguments", call.keywords[0].span, "give them in order")
    if name in words.REDUCTIONS and call.arguments and isinstance(first := call.arguments[0], syntax.Comprehension):
        return indexing.reduce_loops(name, *lowering.loops(first, scope))
    if name in words.CALCULUS:
        return lower_derivative(lowering, call, scope)
    if name in words.AVERAGES:
        return lower_average(lowering, call, scope)
    arguments = [lowering.value(argument, scope) for argument in call.arguments]
    guards.check_count(name, len(arguments), FUNCTIONS[name].fewest, FUNCTIONS[name].most)
    return FUNCTIONS[name].apply(*arguments)


def _supplied(statement: syntax.Statement, arguments: list[Tensor]) -> Tensor:
    match statement.values:
        case [syntax.Given(value=code)] if callable(code):
            return supplied(statement.name, code, arguments)
    remedy = f"pass it: martdsl.load(FILE, {statement.name}=f) in Python, or --functions FILE.py"
    raise MartError(f"the function `{statement.name}` is not supplied", statement.span, remedy)


def _interpolated(lowering: Reading, call: syntax.Call, scope: Scope) -> Tensor:
    axes = 2 if len(call.arguments) > 3 else 1
    names = ("x", "xs", "ys") if axes == 1 else ("x", "y", "xs", "ys", "table")
    if len(call.arguments) not in (3, 5):
        remedy = "write interp(x, xs, ys) or interp(x, y, xs, ys, table), with order=1 for straight lines"
        raise MartError(f"`interp` takes 3 or 5 arguments, not {len(call.arguments)}", remedy=remedy)
    given = arrange_arguments(call, names, ("order",))
    order = whole(indexing.integer(lowering.constant(given["order"], "`order`"), "`order`")) if "order" in given else 3
    *coordinates, table = (lowering.value(given[name], scope) for name in names)
    return interpolated(coordinates[:axes], coordinates[axes:], table, order)


def law_arguments(lowering: Reading, call: syntax.Call, scope: Scope) -> tuple[Tensor, Tensor, bool]:
    """The two parameters, and whether the second is a covariance."""
    is_covariance = any(keyword.name.text == "cov" for keyword in call.keywords)
    names = ("lo", "hi") if call.function.text == "uniform" else ("mean", "cov" if is_covariance else "std")
    given = arrange_arguments(call, names)
    return lowering.value(given[names[0]], scope), lowering.value(given[names[1]], scope), is_covariance


def _law(lowering: Reading, call: syntax.Call, scope: Scope) -> Tensor:
    first, second, is_covariance = law_arguments(lowering, call, scope)
    variables = lowering.problem.continuum.variables if lowering.law_variable is None else [lowering.law_variable]
    point = join([Tensor.of(variable) for variable in variables])
    size = point.shape[0] if lowering.law_size is None else lowering.law_size
    if call.function.text == "normal":
        component = laws.normal(first, second, is_covariance, size)
    else:
        component = laws.uniform(first, second, size)
    if lowering.law_size is None:
        return laws.density(component, point)
    array = Array(call.function.text, tuple(index.size for index in component.indices))
    lowering.laws[array] = component
    return reopened(array, component.indices)


def _data(lowering: Reading, call: syntax.Call) -> Tensor:
    name, problem = call.function.text, lowering.problem
    if name == "samples":
        raise MartError("`samples` cannot be part of an expression", remedy='write: density rho = samples("FILE")')
    if name == "load":
        given = arrange_arguments(call, ("file",), ("column",))
        return problem.load(given["file"], given.get("column"), call.span)
    guards.check_count(name, len(call.arguments) + 2 * len(call.keywords), 1, 1, f'write {name}("NAME")')
    (argument,) = call.arguments
    if not isinstance(argument, syntax.String) or not (problem.samples_call() or problem.declared.one("observations")):
        remedy = 'write column("NAME"), with: density rho = samples("FILE"), or observations "FILE"'
        raise MartError("`column` needs the name of a column of the samples or the observations", remedy=remedy)
    return indexing.take(Tensor.of(problem.columns), problem.column_names.index(argument.text) + 1)
