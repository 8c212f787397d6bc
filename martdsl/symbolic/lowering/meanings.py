"""What a declared name stands for, and what an expression may depend on."""

import numpy as np
import sympy

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.names import free_names
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.constants import constant
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.linalg import filled
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.averages import average
from martdsl.symbolic.lowering.dynamics import Increment
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.reading import Reading, is_condition
from martdsl.symbolic.lowering.scope import Scope


def declared_value(lowering: Reading, statement: Statement) -> Tensor:
    problem = lowering.problem
    match problem.sound(statement).word:
        case "domain" | "time" | "regime" | "control":
            return Tensor.of(problem.variable(statement))
        case "unknown":
            return lowering.unknown_value(statement)
        case "eigenvalue":
            found = Tensor.of(lowering.eigenvalue)
            return found if lowering.reads_equation else problem.eigenvalue_power.root(found)
        case "noise" | "jump":
            remedy = f"write d{statement.name}, in `dynamics` or `observe`"
            raise MartError(
                f"the {statement.word} `{statement.name}` can only be used through its differential", remedy=remedy
            )
        case "density":
            return _density(lowering, statement)
    problem.read.add(statement)
    if statement in problem.constants:
        return problem.constants[statement]
    return problem.once((lowering, statement), lambda: _definition(lowering, statement))


def jump_size(lowering: Reading, statement: Statement) -> Tensor:
    """The J of `size J ~ LAW`, or the value of `size J = VALUE`."""
    problem, (binding,) = lowering.problem, statement.bindings
    if binding.drawn:
        return Tensor.of(problem.jump_size(problem.sound(statement)))
    circular = f"`{binding.name.text}` is defined in terms of itself"
    return problem.once(
        (lowering, binding), lambda: lowering.value(problem.sound(statement).bindings[0].value), circular
    )


def outcome(lowering: Reading, name: str) -> Tensor:
    """`stopped` or `loglikelihood`."""
    problem = lowering.problem
    if lowering.reads_equation:
        raise MartError(f"`{name}` has a meaning only in a result", remedy="use it in a `report`")
    if name == "stopped":
        if problem.stopped is None:
            raise MartError("`stopped` needs something to stop", remedy="add a `stop` line, or an obstacle")
        return problem.stopped(lowering.unknown_value(problem.declared.all("unknown")[0]))
    if not problem.declared.one("observe"):
        raise MartError("`loglikelihood` is that of a filter's readings", remedy="add an `observe` line")
    return average(lowering, Tensor.of(0), "loglikelihood")


def _definition(lowering: Reading, statement: Statement) -> Tensor:
    value = lowering.lower(statement.value)
    with blame(statement.value.span):
        if statement.word == "param":
            require_only(value, (), "a `param`")
        if statement.word == "potential":
            _check_potential(value)
        if is_condition(value):
            return value
        if not value.is_constant:
            lowering.definitions[statement.name] = value
            return value
        named = constant(statement.name, value, statement.span, general=statement.name in lowering.declared.varied)
        if any(array.values is not None and np.isnan(array.values).any() for array in named.arrays):
            remedy = "look for a division by zero, or a root or log of a negative"
            raise MartError(f"an entry of `{statement.name}` has no real value", remedy=remedy)
        return lowering.problem.constants.setdefault(statement, named)


def check_role(statement: Statement) -> None:
    """What can be seen of a role without an argument to try it on."""
    used = {use.name.text for use in free_names(statement.value, frozenset())}
    if statement.word == "operator" and used.isdisjoint(statement.parameters):
        remedy = f"write `operator {statement.name}(f) = ...` in terms of f, or use `let`"
        raise MartError("an operator must act on its argument", remedy=remedy)


def _check_potential(value: Tensor) -> None:
    if value.shape:
        raise MartError(f"a potential must be a scalar, not {value.describe()}", remedy="sum its entries, or use `let`")
    if any(array.follows_point and (array.slope is None or array.slope.slope is None) for array in value.arrays):
        raise MartError("a potential cannot hold a derivative of the unknown", remedy="use `let` or `operator`")


def _density(lowering: Reading, statement: Statement) -> Tensor:
    problem = lowering.problem
    if lowering.opaque_density:
        return Tensor.of(problem.log_density.value).map(sympy.exp)
    if problem.samples_call():
        message = f"`{statement.name}` is known only by its samples, so it has no value here"
        raise UnsupportedError(message, remedy="write expect(f) for an average under it")
    formula = lowering.value(statement.value)
    if lowering.law_size is not None:
        return formula
    law = lowering.law(statement.value, problem.space.dimension)
    if law is None:
        return formula / average(lowering, formula, "integral")
    return formula if np.isclose(law[1], 1, rtol=1e-14, atol=0) else formula / law[1]


def differential(lowering: Reading, name: str, scope: Scope) -> Tensor:
    """`dt`, a noise's `dW`, or a domain variable's `dx`, which is the right side of its `dynamics`."""
    problem, owner = lowering.problem, lowering.problem.declared.by_name.get(name[1:])
    if owner is None or owner.word not in ("noise", "jump", "domain"):
        return Tensor.of(problem.dt)
    variable = problem.variable(owner)
    if owner.word != "domain":
        return Tensor.of(variable)
    statement = next((line for line in problem.declared.all("dynamics") if line.name == name), None)
    if statement is None:
        raise MartError(f"`{owner.name}` has no dynamics", remedy=f"add: dynamics {name} = DRIFT*dt + SIGMA*dW")

    def right_side() -> Tensor:
        value = lowering.value(problem.sound(statement).value, scope)
        if value.sizes not in ((), Tensor.of(variable).sizes):
            message = (
                f"the shapes differ: `{owner.name}` is {Tensor.of(variable).describe()}, and this is {value.describe()}"
            )
            raise MartError(message, statement.value.span, "write SIGMA @ dW for a matrix, or dot(s, dW) for a scalar")
        return filled(1, *variable.shape) * value

    return problem.once((lowering, statement), right_side, f"`{name}` is defined in terms of itself")


def increments(lowering: Reading, scope: Scope) -> dict[Array, Increment]:
    """Of every domain variable. `scope` is one in which differentials are known."""
    problem, found = lowering.problem, {}
    lines = {statement.name: statement for statement in problem.declared.all("dynamics")}
    for name, statement in lines.items():
        if name not in (f"d{variable.name}" for variable in problem.continuum.variables):
            remedy = f"write d{problem.space.variables[0].name}, or declare the variable with `domain`"
            raise MartError(f"`{name}` is not the differential of a domain variable", statement.names[0].span, remedy)
    noises, counters = problem.variables("noise"), problem.variables("jump")
    state = [*problem.space.columns, *problem.variables("control"), problem.columns]
    for variable in problem.continuum.variables:
        value = differential(lowering, f"d{variable.name}", scope)
        with blame(lines[f"d{variable.name}"].value.span):
            require_only(value.substitute(dict.fromkeys(counters, 0)), [*state, *noises, problem.dt], "dynamics")
            found[variable] = Increment.of(value, problem.dt, noises, counters)
    return found | {regime: Increment(Tensor.of(0), Tensor.of(0), {}) for regime in problem.variables("regime")}
