"""The points that `at` and `start` name."""

from collections.abc import Sequence

import numpy as np

from martdsl.errors import MartError
from martdsl.language.syntax import Binding
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.leaves import Array, whole
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.outline import Floats
from martdsl.symbolic.tensor import Tensor


def variable_named(variables: Sequence[Array], binding: Binding) -> Array:
    for variable in variables:
        if variable.name == binding.name.text:
            return variable
    remedy = f"name one of: {', '.join(variable.name for variable in variables)}"
    raise MartError(f"`{binding.name.text}` is not a variable that can be given here", binding.name.span, remedy)


def coordinates(problem: Problem, variable: Array, binding: Binding) -> Floats:
    """A scalar fills a vector."""
    value, wanted = problem.lowering.constant(binding.value, "a point"), Tensor.of(variable)
    if value.sizes not in ((), wanted.sizes):
        message = f"`{variable.name}` is {wanted.describe()}, but this point is {value.describe()}"
        raise MartError(message, binding.value.span, "give one entry for each coordinate, or a scalar for all")
    point = np.zeros(wanted.sizes or 1) + value.evaluate()
    if not np.isfinite(point).all():
        raise MartError("a point must be finite", binding.value.span, "give numbers inside the domain")
    return point


def read_point(problem: Problem, domain: Domain, bindings: Sequence[Binding]) -> Floats:
    """As a row of points. A variable that is not named gets a value inside the domain, and time its end."""
    point: Floats = domain.probes.points[0].copy()
    spans = {}
    if domain.clock:
        point[-1] = domain.clock.upper[0]
    for binding in bindings:
        variable = variable_named(domain.space.columns, binding)
        if variable.name in spans:
            raise MartError(f"`{variable.name}` is given twice", binding.name.span, "remove one of the two")
        values, spans[variable.name] = coordinates(problem, variable, binding), binding.span
        point[whole(variable.column) :][: len(values)] = values
    domain.check_inside(point, spans)
    return point
