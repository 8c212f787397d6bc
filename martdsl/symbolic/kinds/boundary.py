"""The `boundary` statements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.syntax import Name, Node, Statement
from martdsl.symbolic.calculus import partial
from martdsl.symbolic.indexing import all_of, any_of, compare, reduce_entries, take
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.kinds.draft import Differentiated, Draft
from martdsl.symbolic.kinds.normal_form import is_linear
from martdsl.symbolic.kinds.probes import Probes, vanishes
from martdsl.symbolic.leaves import Array, whole
from martdsl.symbolic.linalg import filled
from martdsl.symbolic.lowering.guards import blame
from martdsl.symbolic.lowering.meanings import require_only
from martdsl.symbolic.lowering.where import ALWAYS, NEVER, Junction, Test, lower_where
from martdsl.symbolic.nodes import Magnitude, Mask
from martdsl.symbolic.outline import BoundaryLine, Floats
from martdsl.symbolic.tensor import Tensor, stack

_FACES_UP_TO = 24  # dimensions in which each face is visited to check a `where`


@dataclass(frozen=True)
class Condition:
    line: BoundaryLine
    residual: Tensor
    data: Tensor  # 0 unless the line has data
    where: Junction
    linear: bool
    homogeneous: bool


def read_condition(draft: Draft, statement: Statement) -> Condition:
    problem, space, u = draft.problem, draft.space, draft.problem.unknown
    left, right = (problem.lowering.value(side) for side in problem.sound(statement).values)
    residual = left - right
    _check_residual(draft, residual)
    dirichlet, linear = not residual.depends_on(u.gradient), is_linear(residual, u.value, u.gradient)
    at_zero = residual.substitute({u.value: 0, u.gradient: 0}) if linear else None
    data = -at_zero / partial(residual, u.value) if dirichlet and at_zero else None
    if data and (data.depends_on(problem.normal) or not draft.domain.is_smooth(data, interior=False)):
        data = None
    where = ALWAYS
    if statement.where is not None:
        with blame(statement.where.span):
            where = lower_where(problem.lowering, statement.where)
            for test in where.tests():
                require_only(test.level, space.columns, "the condition after `where`")
            _check_selects(draft.domain, where, _names_infinity(statement.where))
    line = BoundaryLine(dirichlet, data is not None, statement.span)
    homogeneous = at_zero is not None and vanishes(at_zero)
    return Condition(line, residual, data or Tensor.of(0), where, linear, homogeneous)


def add_boundaries(draft: Draft, conditions: Sequence[Condition]) -> None:
    """The line without `where` comes last, wherever it stands in the file."""
    problem, space, u = draft.problem, draft.space, draft.problem.unknown
    first: dict[Junction, Condition] = {}
    for condition in conditions:
        if (earlier := first.setdefault(condition.where, condition)) is not condition:
            message = f"this part of the boundary already has a condition, on line {earlier.line.span.line}"
            raise MartError(message, condition.line.span, "remove one of the two, or give each its own `where`")
    ordered = sorted(conditions, key=lambda condition: condition.where == ALWAYS)
    draft.set(boundaries=tuple(condition.line for condition in ordered))

    slack, state = Array("slack", (), "by call"), (u.value, u.gradient, problem.normal)
    span = ordered[0].line.span if len(ordered) == 1 else None
    lines = "" if span else f", for lines {', '.join(str(condition.line.span.line) for condition in ordered)}"
    residuals = [condition.residual for condition in ordered]
    selected = stack([_selected(draft, condition.where, slack).map(Mask) for condition in ordered])
    by_value = stack([partial(residual, u.value) for residual in residuals])
    by_gradient = stack([space.by_gradient(residual, u.gradient, with_time=False) for residual in residuals])
    draft.add("boundary_selected", (slack,), compare(">", selected, 0), f"Where each condition applies{lines}.", span)
    draft.add("boundary_residual", state, stack(residuals), f"Left side less right side{lines}.", span)
    draft.add("boundary_by_value", state, by_value, "The residual's derivative by the unknown.", span)
    draft.add("boundary_by_gradient", state, by_gradient, "The residual's derivative by the gradient.", span)
    if any(condition.line.has_data for condition in ordered):
        data = [condition.data for condition in ordered]
        draft.differentiated.append(Differentiated("boundary_data", data, "The values on the boundary.", span))
    draft.ingredients += residuals


def _check_residual(draft: Draft, residual: Tensor) -> None:
    problem, space, u = draft.problem, draft.space, draft.problem.unknown
    name = u.value.name
    if not draft.domain.has_boundary:
        raise MartError("the domain has no boundary", remedy="remove the line: periodic and infinite sides need none")
    if residual.shape:
        remedy = f"write dn({name}) for the derivative across the boundary"
        raise MartError(
            f"a boundary condition must be a scalar equation, and this is {residual.describe()}", remedy=remedy
        )
    if residual.depends_on(problem.eigenvalue):
        raise UnsupportedError("the eigenvalue is in a boundary condition", remedy="it may occur only in the equation")
    require_only(residual, [*space.columns, u.value, u.gradient, problem.normal], "a boundary condition")
    if not residual.depends_on(u.value, u.gradient):
        remedy = f"to select a face, write: boundary {name} = VALUE where CONDITION"
        raise MartError(f"the unknown `{name}` does not occur in this condition", remedy=remedy)
    if space.time is not None and not partial(residual, take(Tensor.of(u.gradient), space.width)).is_zero:
        raise UnsupportedError("a time derivative in a boundary condition", remedy=f"use {name} and dn({name}) alone")


def _selected(draft: Draft, node: Junction | Test, slack: Array) -> Tensor:
    if isinstance(node, Junction):
        return (all_of if node.join == "and" else any_of)(*(_selected(draft, part, slack) for part in node.parts))
    level, slopes = node.level, draft.space.gradient(node.level)
    steepness = ((slopes**2) @ filled(1, draft.space.dimension)).map(sympy.sqrt)
    margin = Tensor.of(slack) * steepness
    match node.relation:
        case "==" | "!=":
            holds = compare("<=" if node.relation == "==" else ">", level.map(Magnitude), margin)
        case _:
            holds = compare(node.relation, level, -margin if node.relation == ">=" else 0)
    if not level.shape:
        return holds
    return compare(">", reduce_entries("min" if node.join == "and" else "max", holds.map(Mask)), 0)


def _names_infinity(condition: Node) -> bool:
    return any(isinstance(node, Name) and node.text == "inf" for node in condition.walk())


def _check_selects(domain: Domain, where: Junction, at_infinity: bool) -> None:
    """A slip in a face's position would otherwise leave the face to another line, without a word."""
    remedy = "an `=` must name a finite face of the domain, such as x = 0 or norm(x) = 1"
    if at_infinity:
        remedy = (
            "an infinite side takes no condition: leave it out, or end the domain far away and give the value there"
        )
    if where == NEVER:
        raise MartError("this condition selects no part of the boundary", remedy=remedy)
    equations = [test for test in where.tests() if test.relation == "=="]
    if not equations or domain.where.parts or whole(domain.space.dimension) > _FACES_UP_TO:
        return
    faces = Probes(domain.space, np.vstack(list(_face_points(domain))))
    for test in equations:
        if not (np.abs(faces(test.level)) <= 1e-6 * np.nanmedian(np.abs(domain.probes(test.level)))).any():
            raise MartError("an `=` in this condition selects no part of the boundary", remedy=remedy)


def _face_points(domain: Domain) -> Iterator[Floats]:
    start = 0
    for factor in domain.factors:
        size = len(factor.lower)
        if factor.shape == "ball":
            points, center = domain.probes.points.copy(), (factor.lower + factor.upper) / 2
            offsets = points[:, start : start + size] - center
            offsets *= (factor.upper - center) / np.linalg.norm(offsets, axis=1, keepdims=True)
            points[:, start : start + size] = center + offsets
            yield points
        elif factor.shape == "box":
            for place, bound in (*enumerate(factor.lower), *enumerate(factor.upper)):
                if np.isfinite(bound):
                    points = domain.probes.points[: max(2, 16 // size)].copy()
                    points[:, start + place] = bound
                    yield points
        start += size
