"""Reads the `equation` statement, and hands it to the stage that suits it."""

from collections.abc import Sequence
from dataclasses import replace

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.density import formula_of, only_samples, with_formula, without_scale
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.boundary import Condition
from martdsl.symbolic.kinds.equations.equation import add_eigenvalue, add_equation
from martdsl.symbolic.kinds.equations.evolution import check_direction
from martdsl.symbolic.kinds.equations.flux import Row, add_flux
from martdsl.symbolic.kinds.equations.jumps import without_nonlocal
from martdsl.symbolic.kinds.equations.normal_form import normal_form
from martdsl.symbolic.kinds.equations.obstacle import add_contact, alternatives
from martdsl.symbolic.kinds.equations.weighted import add_poisson, weighted_sign
from martdsl.symbolic.lowering.eigenvalue import without_power
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.lowering.guards import jumps, require_only


def read_equation(draft: Draft, statement: Statement, conditions: Sequence[Condition]) -> None:
    problem, kind, span = draft.problem, draft.outline.kind, statement.span
    has_density = problem.declared.one("density") is not None
    reading = Lowering(problem, opaque_density=True) if has_density else problem.lowering
    residual = _residual(reading, statement)
    if has_density:
        scaled = without_scale(problem, residual)
        reading = problem.lowering if scaled is None else reading
        residual = scaled or _residual(reading, statement)
    draft.definitions |= reading.definitions
    if any(residual.depends_on(array) and average.under_density for array, average in reading.averages.items()):
        if kind != "boundary-value":
            remedy = "it can be in a `report`, and in a Poisson problem"
            raise UnsupportedError(f"`expect` cannot be in the equation of this {kind} problem", remedy=remedy)
        add_poisson(draft, residual, reading.averages, conditions, span)
        return
    if residual.depends_on(*reading.averages):
        remedy = "write the equation without `integral`, and with a density only as a ratio such as grad(rho)/rho"
        raise UnsupportedError("an equation cannot hold an integral, or an unnormalised density's value", remedy=remedy)
    if residual.shape:
        remedy = "write one scalar equation; div(F) and dot(a, b) make scalars of vectors"
        raise MartError(f"the sides of the equation are not scalars: each is {residual.describe()}", remedy=remedy)
    residual, problem.eigenvalue_power = without_power(residual, problem.eigenvalue)
    if has_density:
        sign = weighted_sign(draft, residual, conditions) if kind == "eigenvalue" else 0
        draft.set(weighted_laplacian=bool(sign))
        if formula_of(problem) is None:
            if not sign:
                raise only_samples(problem)
            add_eigenvalue(draft, sign)
            return
        residual = with_formula(problem, residual)
    u = problem.unknown
    state = [u.value, u.gradient, u.hessian, problem.eigenvalue, *problem.nonlocal_terms.values()]
    require_only(residual, [*draft.space.columns, *state], "the equation")
    sides = None if kind == "eigenvalue" else alternatives(residual, u)
    form = normal_form(problem, draft.domain.probes, sides.continuation if sides else residual)
    form = replace(form, lower_order=without_nonlocal(draft, form.lower_order))
    if sides:
        add_contact(draft, sides.contact, form.sign, span)
    if form.time_sign:
        check_direction(draft, form.time_sign, span, problem.unknown_name)
    if form.eigenvalue_sign:
        add_eigenvalue(draft, form.eigenvalue_sign)
    add_equation(draft, form, conditions, span)
    may_jump = (
        reading.differentiates_jump
        or problem.lowering.differentiates_jump
        or (has_density and jumps(formula_of(problem) or Tensor.of(1)))
    )
    if may_jump and not draft.outline.weighted_laplacian:
        add_flux(draft, [Row(statement)])


def _residual(reading: Lowering, statement: Statement) -> Tensor:
    left, right = (reading.value(side) for side in reading.problem.sound(statement).values)
    return left - right
