"""The `boundary` statements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.syntax import Name, Node, Statement
from martdsl.symbolic.algebra.calculus import partial
from martdsl.symbolic.algebra.indexing import compare, conditional, take
from martdsl.symbolic.algebra.leaves import whole
from martdsl.symbolic.algebra.nodes import Mask
from martdsl.symbolic.algebra.tensor import Tensor, stack
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.kinds.draft import Differentiated, Draft
from martdsl.symbolic.kinds.equations.normal_form import is_linear
from martdsl.symbolic.kinds.probes import Probes, vanishes
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.where import ALWAYS, NEVER, Junction, lower_where, selected
from martdsl.symbolic.outline import BoundaryLine, Floats

_FACES_UP_TO = 24  # dimensions in which each face is visited to check a `where`


@dataclass(frozen=True)
class Condition:
    line: BoundaryLine
    residual: Tensor
    data: Tensor  # 0 unless the line has data
    where: Junction
    linear: bool
    homogeneous: bool
    at_infinity: bool
    owners: tuple[int, ...]  # the unknowns that it could be the condition of, the likeliest first


def read_conditions(draft: Draft, statement: Statement) -> list[Condition]:
    """One, or in a system one for each entry of a vector."""
    problem = draft.problem
    left, right = (problem.lowering.value(side) for side in problem.sound(statement).values)
    residual, count = left - right, len(problem.unknowns)
    if count == 1 or residual.rank != 1 or residual.sizes[0] > count:
        return [_condition(draft, statement, residual, _owners(draft, left, residual))]
    entries = [take(residual, place + 1) for place in range(residual.sizes[0])]
    return [
        _condition(draft, statement, entry, _owners(draft, entry, entry, place)) for place, entry in enumerate(entries)
    ]


def _condition(draft: Draft, statement: Statement, residual: Tensor, owners: tuple[int, ...]) -> Condition:
    problem, space = draft.problem, draft.space
    _check_residual(draft, residual)
    place = owners[0]
    u, state = problem.unknowns[place], [array for its in problem.unknowns for array in (its.value, its.gradient)]
    dirichlet, linear = not residual.depends_on(*state[1::2]), is_linear(residual, *state)
    at_zero = residual.substitute(dict.fromkeys(state, 0)) if linear else None
    alone = residual.arrays.intersection(state) == {u.value} and not residual.depends_on(problem.normal)
    data = -at_zero / partial(residual, u.value) if alone and at_zero else None
    if statement.at_infinity:
        _check_far(draft, data, u.value.name)
    elif not draft.domain.has_boundary:
        remedy = "remove the line: periodic and infinite sides need none. A limit far away is given `at infinity`"
        raise MartError("the domain has no boundary", remedy=remedy)
    elif data and not draft.domain.is_smooth(data, interior=False):
        data = None
    where = ALWAYS
    if statement.where is not None:
        with blame(statement.where.span):
            where = lower_where(problem.lowering, statement.where)
            for test in where.tests():
                require_only(test.level, space.columns, "the condition after `where`")
            if _names_infinity(statement.where) and (statement.at_infinity or where == NEVER):
                remedy = f"write `boundary {u.value.name} = VALUE at infinity`; add `where x > 0` for one end alone"
                raise MartError("this condition selects no part of the boundary", remedy=remedy)
            if statement.at_infinity and any(test.relation == "==" for test in where.tests()):
                raise MartError("an `=` selects no part of infinity", remedy="pick a direction, as in `where x > 0`")
            check_selects(draft.domain, where)
    line = BoundaryLine(dirichlet, data is not None, statement.span, place)
    homogeneous = at_zero is not None and vanishes(at_zero)
    return Condition(line, residual, data or Tensor.of(0), where, linear, homogeneous, statement.at_infinity, owners)


def add_boundaries(draft: Draft, conditions: Sequence[Condition]) -> None:
    """The line without `where` comes last, wherever it stands in the file."""
    first: dict[tuple[Junction, int, bool], Condition] = {}
    for condition in sorted(conditions, key=lambda condition: len(condition.owners)):
        keys = [(condition.where, owner, condition.at_infinity) for owner in condition.owners]
        key = next((key for key in keys if key not in first), keys[0])
        if (earlier := first.setdefault(key, condition)) is not condition:
            message = f"this part of the boundary already has a condition, on line {earlier.line.span.line}"
            raise MartError(message, condition.line.span, "remove one of the two, or give each its own `where`")
    owners = {id(condition): owner for (_, owner, _), condition in first.items()}
    owned = [
        replace(condition, line=replace(condition.line, unknown=owners[id(condition)])) for condition in conditions
    ]
    ordered = sorted(owned, key=lambda condition: condition.where == ALWAYS)
    if finite := [condition for condition in ordered if not condition.at_infinity]:
        _add_finite(draft, finite)
    if far := [condition for condition in ordered if condition.at_infinity]:
        _add_far(draft, far)


def _add_finite(draft: Draft, ordered: Sequence[Condition]) -> None:
    problem, slack, u = draft.problem, draft.problem.slack, draft.unknown
    draft.set(boundaries=tuple(condition.line for condition in ordered))
    state = (u.value, u.gradient, problem.normal)
    span = ordered[0].line.span if len(ordered) == 1 else None
    lines = "" if span else f", for lines {', '.join(str(condition.line.span.line) for condition in ordered)}"
    residuals = [condition.residual for condition in ordered]
    applies = stack([selected(draft.space, condition.where, slack).map(Mask) for condition in ordered])
    by_value = stack([draft.by_value(residual) for residual in residuals])
    by_gradient = stack([draft.by_gradient(residual, with_time=False) for residual in residuals])
    draft.add("boundary_selected", (slack,), compare(">", applies, 0), f"Where each condition applies{lines}.", span)
    draft.add("boundary_residual", state, stack(residuals), f"Left side less right side{lines}.", span)
    draft.add("boundary_by_value", state, by_value, "The residual's derivative by the unknown.", span)
    draft.add("boundary_by_gradient", state, by_gradient, "The residual's derivative by the gradient.", span)
    if any(condition.line.has_data for condition in ordered):
        data = [condition.data for condition in ordered]
        draft.differentiated.append(Differentiated("boundary_data", data, "The values on the boundary.", span))
    draft.ingredients += residuals


def _add_far(draft: Draft, ordered: Sequence[Condition]) -> None:
    span, slack = ordered[0].line.span, draft.problem.slack
    values, masks = ([Tensor.of(0) for _ in draft.problem.unknowns] for _ in range(2))
    for condition in reversed(ordered):
        applies, place = selected(draft.space, condition.where, slack).substitute({slack: 0}), condition.line.unknown
        values[place] = conditional(applies, condition.data, values[place])
        masks[place] = conditional(applies, 1, masks[place])
    draft.use("infinity", span)
    draft.add("far_value", (), draft.components(values), "The limit of the unknown far away.", span)
    draft.add("far_selected", (), compare(">", draft.components(masks), 0), "Where that limit is given.", None)


def _check_far(draft: Draft, value: Tensor | None, name: str) -> None:
    if draft.domain.is_bounded:
        raise MartError("the domain does not reach infinity", remedy="remove `at infinity`, or widen the domain")
    if value is None:
        raise UnsupportedError(
            "a condition at infinity must give the value", remedy=f"write: {name} = VALUE at infinity"
        )


def _owners(draft: Draft, left: Tensor, residual: Tensor, entry: int | None = None) -> tuple[int, ...]:
    """The unknowns in a condition: first those that it differentiates, and among equals those on its left."""
    ranks = {
        place: (residual.depends_on(u.gradient), place == entry, left.depends_on(u.gradient), left.depends_on(u.value))
        for place, u in enumerate(draft.problem.unknowns)
        if residual.depends_on(u.value, u.gradient)
    }
    return tuple(sorted(ranks, key=ranks.__getitem__, reverse=True))


def _check_residual(draft: Draft, residual: Tensor) -> None:
    problem, space, name = draft.problem, draft.space, draft.problem.unknown_name
    state = [array for u in problem.unknowns for array in (u.value, u.gradient)]
    if residual.shape:
        remedy = f"write dn({name}) for the derivative across the boundary"
        message = f"a boundary condition must be a scalar equation, and this is {residual.describe()}"
        raise MartError(message, remedy=remedy)
    if residual.depends_on(problem.eigenvalue):
        raise UnsupportedError("the eigenvalue is in a boundary condition", remedy="it may occur only in the equation")
    require_only(residual, [*space.columns, *state, problem.normal], "a boundary condition")
    if not residual.depends_on(*state):
        remedy = f"to select a face, write: boundary {name} = VALUE where CONDITION"
        raise MartError(f"the unknown `{name}` does not occur in this condition", remedy=remedy)
    rates = [take(Tensor.of(u.gradient), space.width) for u in problem.unknowns if space.time is not None]
    if not all(partial(residual, rate).is_zero for rate in rates):
        raise UnsupportedError("a time derivative in a boundary condition", remedy=f"use {name} and dn({name}) alone")


def _names_infinity(condition: Node) -> bool:
    return any(isinstance(node, Name) and node.text == "inf" for node in condition.walk())


def check_selects(domain: Domain, where: Junction) -> None:
    """A slip in a face's position would otherwise leave the face to another line, without a word."""
    remedy = "an `=` must name a finite face of the domain, such as x = 0 or norm(x) = 1"
    if where == NEVER:
        raise MartError("this condition selects no part of the boundary", remedy=remedy)
    equations = [test for test in where.tests() if test.relation == "=="]
    if not all(test.level.is_closed for test in equations):
        return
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
