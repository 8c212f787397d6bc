"""Brings any arrangement of an equation to `diffusion : hessian(u) / 2 + lower_order + sign*eigenvalue*mass*u = 0`."""

from dataclasses import dataclass, replace

import numpy as np
import sympy

from martdsl.errors import MartError, UnsupportedError
from martdsl.symbolic.algebra.calculus import Space, Unknown, partial
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array, Expr
from martdsl.symbolic.algebra.linalg import dot
from martdsl.symbolic.algebra.nodes import Step
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.probes import Probes, vanishes
from martdsl.symbolic.lowering.guards import jumps, switches
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.outline import Floats

_EIGENVALUES_UP_TO = 300  # a larger diffusion matrix is tested along some directions only


@dataclass(frozen=True)
class NormalForm:
    diffusion: Tensor  # a scalar, a diagonal or a matrix
    lower_order: Tensor
    time_sign: int = 0  # the coefficient of the time derivative
    eigenvalue_sign: int = 0
    mass: Tensor | None = None
    sign: int = 1  # what the equation was multiplied by


def is_linear(tensor: Tensor, *arrays: Array) -> bool:
    """Up to a term without these arrays."""
    if not jumps(tensor).isdisjoint(arrays):
        return False
    return not any(partial(tensor, array).depends_on(*arrays) for array in arrays)


def normal_form(problem: Problem, probes: Probes, residual: Tensor) -> NormalForm:
    space, u = problem.space, problem.unknown
    name = u.value.name
    if not residual.depends_on(u.value, u.gradient, u.hessian):
        raise MartError(f"the unknown `{name}` does not occur in the equation", remedy=f"state it in terms of {name}")
    if not is_linear(residual, u.hessian):
        message = "the equation is not linear in the second derivatives"
        remedy = "for a Bellman equation, state the control problem with `control`; one obstacle is max(PDE, g - u) = 0"
        raise UnsupportedError(message, remedy=remedy)
    residual = _without_quotient(problem, residual)
    diffusion = 2 * space.by_hessian(residual, u.hessian)
    if vanishes(diffusion):
        diffusion, sign = Tensor.of(0), _first_order_sign(problem, probes, residual.substitute({u.hessian: 0}))
    else:
        sign = definite_sign(diffusion, probes, certain=not diffusion.depends_on(u.value, u.gradient))
    form = NormalForm(sign * diffusion, sign * residual.substitute({u.hessian: 0}), sign=sign)
    if space.time is not None:
        return _with_time(problem, probes, form, sign * residual)
    if problem.declared.one("eigenvalue"):
        return _with_eigenvalue(problem, probes, form, sign * residual)
    return form


def _without_quotient(problem: Problem, residual: Tensor) -> Tensor:
    """Multiplies out an equation that was divided by the unknown, as in `-laplacian(u)/u + V = E`."""
    u = problem.unknown
    if not residual.body.has(1 / u.value):
        return residual
    cleared = residual.map(lambda body: _times(body, u.value))
    return cleared if is_linear(cleared, u.value, u.gradient, u.hessian) else residual


def _times(expr: Expr, factor: Expr) -> Expr:
    """The product, taken into each sum that holds the factor's reciprocal."""
    if expr.is_Add:
        return sympy.Add(*(_times(term, factor) for term in expr.args))
    factors = sympy.Mul.make_args(expr)
    inner = next((part for part in factors if part.is_Add and part.has(1 / factor)), None)
    if inner is None or 1 / factor in factors:
        return expr * factor
    return expr / inner * _times(inner, factor)


def _first_order_sign(problem: Problem, probes: Probes, residual: Tensor) -> int:
    """The sign of the vanishing diffusion that would make the problem well posed."""
    space, u = problem.space, problem.unknown
    drift = space.by_gradient(residual, u.gradient, with_time=False)
    if vanishes(drift):
        remedy = f"add a term such as laplacian({u.value.name}), or diff({u.value.name}, {space.variables[0].name})"
        raise UnsupportedError("the equation has no derivative in space", remedy=remedy)
    if space.time is not None:
        sign = probes.sign(partial(residual, rate_of(space, u))) or 1
        return sign if problem.declared.one("terminal") else -sign
    slope = take(Tensor.of(u.gradient), (1, space.dimension))
    growth = probes.sign(dot(drift, slope)) if drift.depends_on(u.gradient) else 0  # +1 for a convex Hamiltonian
    return -(probes.sign(partial(residual, u.value)) or growth) or 1


def definite_sign(diffusion: Tensor, probes: Probes, certain: bool) -> int:
    """Without `certain` the sign depends on the solution, and the commoner one at the probes is taken."""
    values = probes(diffusion)
    rows = [_spectrum(row) if diffusion.rank == 2 else np.atleast_1d(row) for row in values if np.isfinite(row).all()]
    if not rows:
        raise MartError("the coefficient of the second derivatives has no finite value", remedy="check its formula")
    positive, negative = sum((row > 0).any() for row in rows), sum((row < 0).any() for row in rows)
    if positive and negative and certain and probes.inside:
        raise MartError(
            "the equation is not elliptic: its second derivatives have coefficients of both signs, as in a hyperbolic "
            "(wave) equation",
            remedy="check the signs; the matrix of these coefficients must be semi-definite on the whole domain",
        )
    return 1 if positive >= negative else -1


def _spectrum(matrix: Floats) -> Floats:
    """Numbers with the signs of the eigenvalues, whatever the units of each coordinate. Rounding errors are 0."""
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    scale[scale == 0] = scale.max() or 1
    scaled = matrix / scale / scale[:, None]
    if len(matrix) <= _EIGENVALUES_UP_TO:
        values = np.linalg.eigvalsh(scaled)
    else:
        directions = np.random.default_rng(0).normal(size=(len(matrix), 32))
        values = np.concatenate([np.diagonal(scaled), np.mean(directions * (scaled @ directions), axis=0)])
    return np.where(np.abs(values) > 1e-9 * np.abs(values).max(), values, 0)


def rate_of(space: Space, u: Unknown) -> Tensor:
    """The time derivative."""
    return take(Tensor.of(u.gradient), space.width)


def time_coefficient(space: Space, probes: Probes, residual: Tensor, u: Unknown) -> tuple[Tensor, int]:
    """That of the time derivative, and its sign."""
    rate = rate_of(space, u)
    coefficient, term = partial(residual, rate), f"diff({u.value.name}, {space.columns[-1].name})"
    if coefficient.is_zero:
        remedy = f"add {term}, or remove `time` for a steady state"
        raise MartError("the equation has no time derivative", remedy=remedy)
    if not partial(coefficient, rate).is_zero or coefficient.depends_on(u.hessian):
        raise UnsupportedError(f"the equation is not linear in {term}", remedy=f"solve it for {term}")
    if not (sign := probes.sign(coefficient)):
        message = f"the coefficient of {term} is 0 or changes its sign, so the problem is ill-posed"
        raise MartError(message, remedy="it must keep one sign on the whole domain")
    return coefficient, sign


def eigenvalue_weights(problem: Problem, residual: Tensor) -> list[Tensor]:
    """The coefficient of the eigenvalue times each unknown."""
    eigenvalue, values = problem.eigenvalue, [u.value for u in problem.unknowns]
    name = eigenvalue.name
    if not residual.depends_on(eigenvalue):
        raise MartError(
            f"the eigenvalue `{name}` does not occur in the equation", remedy=f"add {name}*{values[0].name}"
        )
    weighted = partial(residual, eigenvalue)
    if (
        not is_linear(residual, eigenvalue)
        or any(weighted.depends_on(u.gradient, u.hessian) for u in problem.unknowns)
        or not is_linear(weighted, *values)
        or not weighted.substitute(dict.fromkeys(values, 0)).is_zero
    ):
        remedy = f"it may occur in one of the forms {name}, {name}^2, 1/{name} and 1/{name}^2, times the unknown"
        raise UnsupportedError("the eigenvalue does not just multiply the unknown", remedy=remedy)
    return [partial(weighted, value) for value in values]


def weight_sign(problem: Problem, probes: Probes, weight: Tensor) -> int:
    sign = probes.sign(weight)
    if not probes(weight).any():  # it may vanish in all but a small part of the domain
        sign = probes.sign(weight.map(lambda body: body.xreplace(dict.fromkeys(switches(weight), sympy.S.One))))
    if not sign:
        message = f"the weight of {problem.eigenvalue.name}*{problem.unknown_name} is 0 or changes its sign"
        raise UnsupportedError(message, remedy="it may vanish in part, but must keep one sign")
    return sign


def _with_time(problem: Problem, probes: Probes, form: NormalForm, residual: Tensor) -> NormalForm:
    space, u = problem.space, problem.unknown
    coefficient, sign = time_coefficient(space, probes, residual, u)
    size = sign * coefficient
    if size.body == 1:
        return replace(form, time_sign=sign)
    steady = Tensor.of(u.gradient).map(lambda entry: entry * Step(space.dimension - entry.args[1]))
    lower_order = sign * rate_of(space, u) + form.lower_order.substitute({u.gradient: steady}) / size
    return replace(form, diffusion=form.diffusion / size, lower_order=lower_order, time_sign=sign)


def _with_eigenvalue(problem: Problem, probes: Probes, form: NormalForm, residual: Tensor) -> NormalForm:
    (weight,) = eigenvalue_weights(problem, residual)
    sign, lower_order = weight_sign(problem, probes, weight), form.lower_order.substitute({problem.eigenvalue: 0})
    return replace(form, lower_order=lower_order, eigenvalue_sign=sign, mass=sign * weight)
