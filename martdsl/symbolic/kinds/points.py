"""The points that `at` and `start` name."""

from collections.abc import Sequence

import numpy as np

from martdsl.errors import MartError
from martdsl.language import limits
from martdsl.language.syntax import Binding
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.outline import Floats


def variable_named(variables: Sequence[Array], binding: Binding) -> Array:
    for variable in variables:
        if variable.name == binding.name.text:
            return variable
    remedy = f"name one of: {', '.join(variable.name for variable in variables)}"
    raise MartError(f"`{binding.name.text}` is not a variable that can be given here", binding.name.span, remedy)


def coordinates(problem: Problem, variable: Array, binding: Binding, several: bool = False) -> Floats:
    """A scalar fills a vector. With `several`, one more axis gives a row for each point."""
    value, wanted = problem.lowering.constant(binding.value, "a point"), Tensor.of(variable)
    listed = several and value.rank > wanted.rank and value.sizes[1:] == wanted.sizes
    if listed and value.sizes[0] > limits.POINTS:
        message = f"{value.sizes[0]:,} points are too many for a report: the limit is {limits.POINTS:,}"
        raise MartError(message, binding.value.span, "evaluate the saved run with `martdsl eval`")
    if not listed and value.sizes not in ((), wanted.sizes):
        message = f"`{variable.name}` is {wanted.describe()}, but this point is {value.describe()}"
        raise MartError(message, binding.value.span, "give one entry for each coordinate, or a scalar for all")
    point = value.evaluate().reshape(value.sizes[0], -1) if listed else np.zeros(wanted.sizes or 1) + value.evaluate()
    if not np.isfinite(point).all():
        raise MartError("a point must be finite", binding.value.span, "give numbers inside the domain")
    return point


def read_points(problem: Problem, domain: Domain, bindings: Sequence[Binding]) -> Floats:
    """A row, or a matrix for several. A variable that is not named is put inside the domain, and time at its end."""
    columns: dict[Array, Floats] = {}
    for binding in bindings:
        variable = variable_named(domain.space.columns, binding)
        if variable in columns:
            raise MartError(f"`{variable.name}` is given twice", binding.name.span, "remove one of the two")
        columns[variable] = coordinates(problem, variable, binding, several=True)
        if len({len(values) for values in columns.values() if values.ndim > 1}) > 1:
            remedy = "give each variable one value, or a list of the same length: the lists are read side by side"
            raise MartError("these lists of points differ in length", binding.value.span, remedy)
    several = max((values.shape[:-1] for values in columns.values()), default=())
    points = np.tile(domain.probes.points[0], (*several, 1))
    if domain.clock:
        points[..., -1] = domain.clock.upper[0]
    for variable, values in columns.items():
        points[..., whole(variable.column) :][..., : values.shape[-1]] = values
    domain.check_inside(points, {binding.name.text: binding.span for binding in bindings})
    return points
