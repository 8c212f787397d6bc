"""`grad`, `div`, `diff` and their kin: by the domain variables, and in a report by a `param`."""

from collections.abc import Callable, Sequence

from martdsl.errors import MartError, UnsupportedError
from martdsl.language import syntax
from martdsl.symbolic.algebra import calculus, indexing
from martdsl.symbolic.algebra.leaves import Array, fresh
from martdsl.symbolic.algebra.linalg import trace
from martdsl.symbolic.algebra.nodes import Entry
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering import guards
from martdsl.symbolic.lowering.dynamics import generator
from martdsl.symbolic.lowering.placeholders import closed, loop_indices, reopened
from martdsl.symbolic.lowering.reading import Operand, Reading, Sensitivity
from martdsl.symbolic.lowering.scope import Scope

_HIGHEST_ORDER = 8
_LAST_AND_ONCE = "take the derivative by the `param` last, and only once: diff(diff(f, x), p)"


def lower_derivative(lowering: Reading, call: syntax.Call, scope: Scope) -> Tensor:
    name, problem = call.function.text, lowering.problem
    fewest, most = (2, None) if name == "diff" else (1, 1) if name in ("dn", "generator") else (1, 2)
    remedy = "name the variable: diff(f, x)" if name == "diff" else ""
    guards.check_count(name, len(call.arguments), fewest, most, remedy)
    function, nodes = lowering.value(call.arguments[0], scope), list(call.arguments[1:])
    if function.depends_on(*lowering.sensitivities):
        raise UnsupportedError("a derivative by a `param` is differentiated again", remedy=_LAST_AND_ONCE)
    if name in ("diff", "grad") and nodes and (parameter := _parameter(lowering, nodes[0], scope)):
        if len(nodes) > 1:
            raise UnsupportedError("a derivative by a `param` is differentiated again", remedy=_LAST_AND_ONCE)
        return _by_parameter(lowering, function, parameter, nodes[0], scope)
    if function.depends_on(*lowering.quoted):
        remedy = "differentiate the expression that it reports"
        raise MartError("an earlier report is a number, with no derivative in space or time", remedy=remedy)
    if name == "dn":
        return problem.space.gradient(function) @ indexing.take(Tensor.of(problem.normal), (1, problem.space.dimension))
    return _in_space(lowering, call, function, [lowering.value(node, scope) for node in nodes])


def _in_space(lowering: Reading, call: syntax.Call, function: Tensor, variables: list[Tensor]) -> Tensor:
    name, space = call.function.text, lowering.problem.continuum
    if any(variable.rank > 1 for variable in variables):
        raise MartError("a derivative cannot be by a matrix", remedy="name a domain variable, an entry of one, or time")
    if any(variable.depends_on(*lowering.problem.variables("regime")) for variable in variables):
        raise MartError(
            "a regime takes whole values, so nothing has a derivative by it", remedy="name a domain variable"
        )

    def first_order(operator: Callable[[Tensor], Tensor], operand: Tensor, by: Sequence[Array]) -> Tensor:
        lowering.differentiates_jump |= bool(guards.jumps(operand))
        result = operator(operand) if lowering.operands is None else _marked(lowering, operator, operand, by, call)
        guards.check_size(result)
        return result

    def diff(operand: Tensor, variable: Tensor) -> Tensor:
        return first_order(lambda inner: calculus.diff(inner, variable), operand, list(variable.arrays))

    def grad(operand: Tensor) -> Tensor:
        return diff(operand, variables[0]) if variables else first_order(space.grad, operand, space.variables)

    def div(field: Tensor) -> Tensor:
        if not variables:
            return first_order(space.div, field, space.variables)
        if field.sizes != variables[0].sizes:
            message = f"div by {variables[0].describe()} needs the same shape, not {field.describe()}"
            raise MartError(message, remedy="give one entry for each of its coordinates")
        return trace(diff(field, variables[0]))

    match name:
        case "diff":
            for variable in _repeated(variables):
                function = diff(function, variable)
            return function
        case "grad":
            return grad(function)
        case "div":
            return div(function)
        case "hessian":
            return grad(grad(function))
        case "generator":
            return generator(lowering.increments(), function, diff) + lowering.nonlocal_terms(function)
    if lowering.operands is not None:
        return Tensor.build(function.shape, lambda *at: div(grad(Tensor.of(function.at(*at)))).body)
    lowering.differentiates_jump |= guards.has_kink(function)
    return calculus.laplacian(function, variables[0]) if variables else space.laplacian(function)


def _marked(
    lowering: Reading, operator: Callable[[Tensor], Tensor], operand: Tensor, by: Sequence[Array], call: syntax.Call
) -> Tensor:
    """The derivative, plus its term on an interface: the same operator with the interface's normal for the gradient."""
    operands, level = lowering.operands, lowering.problem.interface
    assert operands is not None
    for inner in operand.arrays & operands.keys():
        operands[inner].differentiated_again = True
    operand = operand.substitute({level.gradient: 0})
    indices = loop_indices(operand)
    function = closed(operand, indices)
    array = Array("operand", function.shape, "by call")
    operands[array] = Operand(function, frozenset(by), call.span)
    return operator(operand) + operator(reopened(array, indices) * level.value)


def _repeated(arguments: Sequence[Tensor]) -> list[Tensor]:
    """A number after a variable says how often to differentiate by it."""
    variables: list[Tensor] = []
    for argument in arguments:
        if not (argument.is_constant and variables):
            variables.append(argument)
            continue
        order = float(argument.evaluate()) if argument.is_closed and not argument.shape else 0
        if order not in range(1, _HIGHEST_ORDER + 1):
            message = f"the order of a derivative must be a fixed whole number from 1 to {_HIGHEST_ORDER}"
            raise MartError(message, remedy="write diff(f, x, 2), or by a `param` diff(diff(f, x), p)")
        variables += variables[-1:] * (int(order) - 1)
    return variables


def _parameter(lowering: Reading, node: syntax.Node, scope: Scope) -> syntax.Statement | None:
    """The `param` that this names, or picks entries of."""
    base = node.base if isinstance(node, syntax.Index) else node
    if not isinstance(base, syntax.Name) or base.text in scope.bound:
        return None
    statement = lowering.declared.by_name.get(base.text)
    return statement if statement and statement.word == "param" else None


def _by_parameter(
    lowering: Reading, function: Tensor, parameter: syntax.Statement, by: syntax.Node, scope: Scope
) -> Tensor:
    """A placeholder: the solution depends on the parameter too, so only a solver can find this."""
    if lowering.reads_equation:
        remedy = "differentiate by a domain variable or time"
        raise MartError(f"a derivative by the `param` {parameter.name} can only be in a `report`", remedy=remedy)
    shape, indices = lowering.problem.varied(parameter, by.span).shape, loop_indices(function)
    wanted = Sensitivity(closed(function, indices), parameter)
    array = next((array for array, known in lowering.sensitivities.items() if known == wanted), None)
    if array is None:
        array = Array(f"by_{parameter.name}", wanted.function.shape + shape)
        guards.check_entries(Tensor.of(array))
        lowering.sensitivities[array] = wanted
    own = [fresh(size) for size in function.shape]
    slopes = Tensor.build(shape, lambda *at: Entry(array, *indices, *own, *at))
    slopes = lowering.indexed(slopes, by, scope) if isinstance(by, syntax.Index) else slopes
    kept = [fresh(size) for size in slopes.shape]
    return Tensor.over([*own, *kept], slopes.at(*kept))
