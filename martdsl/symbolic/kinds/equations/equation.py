"""Derives the coefficients of an equation in normal form, and tells its structure."""

from collections.abc import Callable, Sequence

import numpy as np

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language import limits
from martdsl.symbolic.algebra.calculus import Space, partial, side_by_side
from martdsl.symbolic.algebra.indexing import integer, take
from martdsl.symbolic.algebra.leaves import Array, Expr, whole
from martdsl.symbolic.algebra.linalg import diag, dot, trace
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.boundary import Condition
from martdsl.symbolic.kinds.equations.normal_form import NormalForm, is_linear
from martdsl.symbolic.kinds.probes import vanishes
from martdsl.symbolic.lowering.guards import blame
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.module import Columns
from martdsl.symbolic.outline import Eigenvalue, Equation, Floats

_NORMALS = 6  # directions along which a boundary condition is compared with the flux


def add_equation(draft: Draft, form: NormalForm, conditions: Sequence[Condition], span: Span) -> None:
    space, u, probes = draft.space, draft.problem.unknown, draft.domain.probes
    state, at_zero = (u.value, u.gradient), {u.value: 0, u.gradient: 0}
    diffusion, lower_order = form.diffusion, form.lower_order
    drift, potential = space.by_gradient(lower_order, u.gradient), partial(lower_order, u.value)
    in_space = space.by_gradient(lower_order, u.gradient, with_time=False)
    quasilinear = diffusion.depends_on(*state)
    linear = not quasilinear and not draft.controls and is_linear(lower_order, *state)
    divergence = _divergence(space, diffusion)
    inputs: tuple[Array | Columns, ...] = (*state, *draft.controls)

    draft.add("diffusion", inputs, diffusion, "The covariance of the diffusion per unit of time.", span, compact=True)
    if not diffusion.is_constant:
        draft.add("diffusion_divergence", inputs, divergence, "The divergence of the diffusion's rows.", span)
    draft.add("lower_order", inputs, lower_order, "The terms of the equation without second derivatives.", span)
    draft.add("drift", inputs, drift, "The derivative of the lower-order terms by the gradient.", span)
    draft.add("potential", inputs, potential, "The derivative of the lower-order terms by the unknown.", span)
    unforced = False
    if linear:
        draft.domain.check_defined(lower_order, "a term of the equation")
        source = lower_order.substitute(at_zero)
        draft.add("source", (), source, "The term without the unknown.", span)
        unforced = vanishes(source)
    draft.ingredients += [diffusion, lower_order]

    equation = Equation(
        diffusion=("scalar", "diagonal", "full")[diffusion.rank],
        constant_diffusion=diffusion.is_constant,
        quasilinear=quasilinear,
        linear=linear and all(condition.linear for condition in conditions),
        homogeneous=unforced and all(condition.homogeneous for condition in conditions),
        shift_invariant=form.mass is None
        and not any(
            part.depends_on(u.value) for part in (diffusion, lower_order, *(line.residual for line in conditions))
        ),
        has_drift=not vanishes(in_space),
        self_adjoint=linear
        and not draft.problem.nonlocal_terms
        and probes.agree(in_space, divergence / 2)
        and all(_is_flux(draft, diffusion, condition) for condition in conditions),
        span=span,
    )
    draft.set(equation=equation)
    if vanishes(diffusion):
        draft.use("first-order", span)
    if form.mass is not None:
        check_eigenproblem(draft, linear, unforced, conditions, span)
        draft.add("mass", (), form.mass, "The weight of the eigenvalue.", span)
        draft.ingredients.append(form.mass)
        if equation.self_adjoint:
            slope = take(Tensor.of(u.gradient), (1, space.dimension))
            energy = dot(slope, _applied(diffusion, slope)) / 2 - potential * Tensor.of(u.value) ** 2
            draft.add("rayleigh", state, energy, "The integrand of the Rayleigh energy.", span)


def read_modes(problem: Problem) -> Expr:
    """The number of modes asked for, or None."""
    statement = problem.declared.one("eigenvalue")
    if statement is None or not statement.values:
        return None
    with blame(statement.value.span):
        modes = integer(problem.lowering.constant(problem.sound(statement).value, "`modes`"), "the number of modes")
        if not 1 <= whole(modes) <= limits.MODES:
            message = f"the number of modes must be at least 1 and at most {limits.MODES}, not {whole(modes):.6g}"
            raise MartError(message, remedy="ask for fewer" if whole(modes) > 0 else "ask for more")
        return modes


def add_eigenvalue(draft: Draft, sign: int) -> None:
    (statement,), modes = draft.problem.declared.all("eigenvalue"), read_modes(draft.problem)
    name = draft.problem.eigenvalue_power.label(statement.name)
    draft.set(eigenvalue=Eigenvalue(name, sign, None if modes is None else whole(modes), statement.span))


def _applied(diffusion: Tensor, vector: Tensor) -> Tensor:
    return diffusion @ vector if diffusion.rank == 2 else diffusion * vector


def _divergence(space: Space, diffusion: Tensor) -> Tensor:
    """Of the rows, with the unknown held fixed."""
    slopes = side_by_side([partial(diffusion, variable) for variable in space.variables], diffusion.rank)
    if diffusion.rank < 2:
        return diag(slopes) if diffusion.rank else slopes
    return Tensor.build(diffusion.shape[:1], lambda row: trace(Tensor.build(diffusion.shape, _row(slopes, row))).body)


def _row(slopes: Tensor, row: Expr) -> Callable[[Expr, Expr], Expr]:
    return lambda column, by: slopes.at(row, column, by)


def _is_flux(draft: Draft, diffusion: Tensor, condition: Condition) -> bool:
    """Whether the condition's derivative is along `diffusion @ normal`, which keeps the operator symmetric."""
    problem, probes, size = draft.problem, draft.domain.probes, whole(draft.space.dimension)
    if condition.line.dirichlet or diffusion.is_zero:
        return True
    along = problem.space.by_gradient(condition.residual, problem.unknown.gradient, with_time=False)
    flux = _applied(diffusion, take(Tensor.of(problem.normal), (1, draft.space.dimension)))
    normals = np.eye(min(size, _NORMALS), whole(draft.space.width))
    if draft.domain.where.parts or any(factor.shape == "ball" for factor in draft.domain.factors):
        normals = np.vstack([normals, np.random.default_rng(0).normal(size=normals.shape[1])])

    def parallel(normal: Floats) -> bool:
        with np.errstate(all="ignore"):
            first, second = (probes(vector, {problem.normal: normal}) for vector in (along, flux))
            first, second = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (first, second))
        return not (np.abs(np.sum(first * second, axis=1)) < 1 - 1e-9).any()

    # A condition that does not use the normal is written for one face.
    return (all if along.depends_on(problem.normal) else any)(map(parallel, normals))


def check_eigenproblem(draft: Draft, linear: bool, unforced: bool, conditions: Sequence[Condition], span: Span) -> None:
    eigenvalue = draft.outline.eigenvalue
    if not linear:
        if not draft.problem.declared.one("normalize"):
            remedy = f"add: normalize integral({draft.problem.unknown_name}^2) = 1; or make every term linear in it"
            raise MartError("the equation is nonlinear, so its eigenvalue depends on the unknown's size", remedy=remedy)
        if eigenvalue and (eigenvalue.modes or 1) > 1:
            message = "a nonlinear eigenvalue problem is solved only for its ground state"
            raise UnsupportedError(message, eigenvalue.span, "remove `modes`")
        draft.use("nonlinear-eigenvalue", span)
    elif not unforced:
        remedy = "multiply it by the unknown, or remove it"
        raise MartError("an eigenvalue problem cannot have a term without the unknown", remedy=remedy)
    for condition in conditions:
        if not condition.homogeneous:
            message = "the boundary conditions of an eigenvalue problem must be linear, and hold for 0"
            raise MartError(message, condition.line.span, "write u = 0, dn(u) = 0 or dn(u) + c*u = 0")
