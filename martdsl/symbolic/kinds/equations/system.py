"""A system: one equation for each of several unknowns."""

from collections.abc import Sequence

import numpy as np
import scipy

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.calculus import Unknown, partial
from martdsl.symbolic.algebra.indexing import reduce_entries, take
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.linalg import transpose
from martdsl.symbolic.algebra.tensor import Tensor, stack
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.boundary import Condition
from martdsl.symbolic.kinds.equations.equation import add_eigenvalue, check_eigenproblem
from martdsl.symbolic.kinds.equations.evolution import add_time_data, check_direction, read_time_data
from martdsl.symbolic.kinds.equations.flux import Row, add_flux
from martdsl.symbolic.kinds.equations.normal_form import (
    definite_sign,
    eigenvalue_weights,
    is_linear,
    rate_of,
    time_coefficient,
    weight_sign,
)
from martdsl.symbolic.kinds.probes import vanishes
from martdsl.symbolic.lowering.eigenvalue import without_power
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.outline import Equation, System

__lazy_modules__ = ["scipy"]


def read_system(draft: Draft, conditions: Sequence[Condition]) -> None:
    problem, unknowns = draft.problem, draft.problem.unknowns
    written = {row: its for line in problem.declared.all("equation") for row, its in _residuals(draft, line).items()}
    rows, residuals = _in_order(draft, written), []
    for row, u in zip(rows, unknowns, strict=True):
        with blame(row.statement.span):
            residuals.append(_oriented(draft, written[row], u, row.statement.span))
    span = problem.declared.all("equation")[0].span
    residual, problem.eigenvalue_power = without_power(stack(residuals), problem.eigenvalue)
    if problem.declared.one("eigenvalue"):
        mass = draft.components(eigenvalue_weights(problem, residual), axis=1)
        sign = weight_sign(problem, draft.domain.probes, reduce_entries("sum", mass))
        add_eigenvalue(draft, sign)
        draft.add("mass", (), sign * mass, "The weights of the eigenvalue: a row for each equation.", span)
        residual = residual.substitute({problem.eigenvalue: 0})
    evolving = tuple(_evolves(draft, own, u) for own, u in zip(residuals, unknowns, strict=True))
    if draft.domain.clock:
        _add_time_data(draft, evolving)
    _add_functions(draft, residual)
    _describe(draft, residual, conditions, evolving, span)
    if problem.lowering.differentiates_jump:
        add_flux(draft, rows)


def _jets(unknowns: Sequence[Unknown]) -> list[Array]:
    return [array for u in unknowns for array in (u.value, u.gradient, u.hessian)]


def _residuals(draft: Draft, statement: Statement) -> dict[Row, Tensor]:
    """An equation of vectors is one for each entry."""
    problem = draft.problem
    with blame(statement.span):
        left, right = (problem.lowering.value(side) for side in problem.sound(statement).values)
        residual = left - right
        if residual.rank > 1 or max(residual.sizes, default=1) > len(problem.unknowns):
            message = f"each side is {residual.describe()}, but there are {len(problem.unknowns)} unknowns"
            raise MartError(message, remedy="write one scalar equation for each unknown")
        if residual.depends_on(*problem.lowering.averages):
            raise UnsupportedError("an equation cannot hold an integral", remedy="write it without one")
        require_only(residual, [*draft.space.columns, *_jets(problem.unknowns), problem.eigenvalue], "an equation")
        if not is_linear(residual, *(u.hessian for u in problem.unknowns)):
            message = "the equation is not linear in the second derivatives"
            raise UnsupportedError(message, remedy="a system cannot hold an obstacle or a Bellman equation")
        if not residual.shape:
            return {Row(statement): residual}
        return {Row(statement, (place,)): entry for place, entry in enumerate(_rows(residual), 1)}


def _evolves(draft: Draft, residual: Tensor, u: Unknown) -> bool:
    return draft.space.time is not None and not partial(residual, rate_of(draft.space, u)).is_zero


def _in_order(draft: Draft, residuals: dict[Row, Tensor]) -> list[Row]:
    """Gives each unknown its equation: the one with its time derivative, or else its highest derivative."""
    unknowns, declared = draft.problem.unknowns, draft.problem.declared.all("unknown")
    if len(residuals) != len(unknowns):
        message = f"there are {len(unknowns)} unknowns, but {len(residuals)} equation{'s' * (len(residuals) > 1)}"
        raise MartError(message, declared[-1].names[0].span, "write one `equation` for each unknown")
    scores = np.array(
        [
            [
                8 * _evolves(draft, its, u)
                or 4 * its.depends_on(u.hessian)
                or 2 * its.depends_on(u.gradient)
                or its.depends_on(u.value)
                for its in residuals.values()
            ]
            for u in unknowns
        ],
        float,
    )
    as_written = np.eye(len(unknowns)) / (2 * len(unknowns))  # settles ties
    places = (scores + as_written).argmax(axis=1)
    if len(set(places)) < len(places):  # rare, and SciPy's optimisers take half a second to import
        places = scipy.optimize.linear_sum_assignment(scores + as_written, maximize=True)[1]
    for statement, row, place in zip(declared, scores, places, strict=True):
        if not row[place]:
            remedy = "each unknown needs an equation of its own, in which it occurs"
            raise MartError(f"no equation is left for `{statement.name}`", statement.names[0].span, remedy)
    return [list(residuals)[place] for place in places]


def _oriented(draft: Draft, residual: Tensor, u: Unknown, span: Span) -> Tensor:
    """With its own diffusion positive, and its own time derivative's coefficient of size 1."""
    problem, probes = draft.problem, draft.domain.probes
    diffusion, sign = draft.space.by_hessian(residual, u.hessian), 0
    if not vanishes(diffusion):
        sign = definite_sign(diffusion, probes, certain=not diffusion.depends_on(*_jets(problem.unknowns)))
    if not _evolves(draft, residual, u):
        return residual * (sign or -probes.sign(partial(residual, u.value)) or 1)
    coefficient, own_sign = time_coefficient(draft.space, probes, residual, u)
    time_sign = sign * own_sign or (1 if problem.declared.one("terminal") else -1)
    check_direction(draft, time_sign, span, u.value.name)
    return time_sign * residual / coefficient


def _add_time_data(draft: Draft, evolving: Sequence[bool]) -> None:
    declared, names = draft.problem.declared, draft.outline.unknowns
    if not any(evolving):
        raise MartError("no equation has a time derivative", remedy="add one, or remove `time` for a steady state")
    lines, data = declared.all("initial", "terminal"), {}
    for line in lines:
        if line.word != lines[0].word:
            message = "one unknown runs forwards in time and another backwards"
            raise UnsupportedError(message, line.span, "give all of them `initial` data, or all `terminal` data")
        data[line.name] = read_time_data(draft, line)
        if not evolving[names.index(line.name)]:
            message = f"no equation has the time derivative of `{line.name}`, so the others determine it at all times"
            raise MartError(message, line.span, "remove this line")
    columns = [data.get(name, Tensor.of(0)) for name in names]
    add_time_data(draft, columns, lines[0].word == "terminal", None)


def _add_functions(draft: Draft, residual: Tensor) -> None:
    u, unknowns = draft.unknown, draft.problem.unknowns
    state, rows = (u.value, u.gradient, u.hessian), _rows(residual)

    def by_hessian(row: Tensor, hessian: Array) -> Tensor:
        slopes = partial(row, hessian)
        return (slopes + transpose(slopes)) / 2

    by_hessians = stack([stack([by_hessian(row, own.hessian) for own in unknowns]) for row in rows])
    summary = f"The equations for {', '.join(draft.outline.unknowns)}, which are the columns of u."
    draft.add("residual", state, residual, summary, None)
    draft.add("residual_by_value", state, stack([draft.by_value(row) for row in rows]), "Their derivatives by u.", None)
    draft.add("residual_by_gradient", state, stack([draft.by_gradient(row) for row in rows]), "And by du.", None)
    draft.add("residual_by_hessian", state, by_hessians, "And by d2u.", None)
    draft.ingredients += rows


def _rows(residual: Tensor) -> list[Tensor]:
    return [take(residual, place + 1) for place in range(residual.sizes[0])]


def _describe(
    draft: Draft, residual: Tensor, conditions: Sequence[Condition], evolving: tuple[bool, ...], span: Span
) -> None:
    space, unknowns, jets = draft.space, draft.problem.unknowns, _jets(draft.problem.unknowns)
    pairs = list(zip(_rows(residual), unknowns, strict=True))
    diffusions = [space.by_hessian(row, u.hessian) for row, u in pairs]
    linear = is_linear(residual, *jets)
    unforced = linear and all(vanishes(row.substitute(dict.fromkeys(jets, 0))) for row, _ in pairs)
    equation = Equation(
        diffusion=("scalar", "diagonal", "full")[max(diffusion.rank for diffusion in diffusions)],
        constant_diffusion=all(diffusion.is_constant for diffusion in diffusions),
        quasilinear=any(diffusion.depends_on(*jets) for diffusion in diffusions),
        linear=linear and all(condition.linear for condition in conditions),
        homogeneous=unforced and all(condition.homogeneous for condition in conditions),
        shift_invariant=not draft.outline.eigenvalue
        and any(
            not any(part.depends_on(u.value) for part in (residual, *(c.residual for c in conditions)))
            for u in unknowns
        ),
        has_drift=not all(vanishes(space.by_gradient(row, u.gradient, with_time=False)) for row, u in pairs),
        self_adjoint=False,
        span=span,
    )
    crossed = any(row.depends_on(v.gradient, v.hessian) for row, u in pairs for v in unknowns if v is not u)
    diffusing = tuple(not vanishes(diffusion) for diffusion in diffusions)
    draft.set(equation=equation, system=System(diffusing, evolving, crossed))
    if draft.outline.eigenvalue:
        check_eigenproblem(draft, linear, unforced, conditions, span)
