"""The `density` statement, and how it enters an equation."""

import numpy as np
import sympy

from martdsl.errors import MartError, UnsupportedError
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.functions import log_of
from martdsl.symbolic.algebra.leaves import Array, Expr, arrays_in
from martdsl.symbolic.algebra.nodes import Pieces, Sum
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.samples import add_samples
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.outline import Density, Law, Uniform


def formula_of(problem: Problem) -> Tensor | None:
    """As written, so not always normalised. None for samples."""
    (statement,) = problem.declared.all("density")
    if problem.samples_call():
        return None
    with blame(statement.value.span):
        formula = problem.lowering.value(problem.sound(statement).value)
        if formula.shape:
            remedy = "multiply its entries with prod(...), or sum them inside exp(...)"
            raise MartError(f"a density must be a scalar, not {formula.describe()}", remedy=remedy)
        require_only(formula, problem.space.variables, "a density")
        return formula


def add_density(draft: Draft, statement: Statement) -> None:
    problem, space = draft.problem, draft.space
    if (formula := formula_of(problem)) is None:
        add_samples(draft)
        return
    with blame(statement.value.span):
        draft.domain.check_defined(formula, "the density")
        values = draft.domain.probes(formula)
        if ((values < 0).any() and draft.domain.probes.inside) or (formula.is_constant and not values.any()):
            message = "a density must be positive, and this one is negative or 0 in a part of the domain"
            raise MartError(message, remedy="change the formula, or cut the domain with `where`")
        found = problem.law(statement.value, space.dimension)
    law = found[0] if found and _lies_within(found[0], draft.domain) else None
    logarithm = log_of(formula)
    draft.set(density=Density(statement.span, law=law))
    draft.add("log_density", (), logarithm, "The logarithm of the density, up to a constant.", statement.span)
    draft.add("log_density_gradient", (), space.gradient(logarithm), "The gradient of its logarithm.", statement.span)
    draft.ingredients.append(logarithm)


def _lies_within(law: Law, domain: Domain) -> bool:
    """A law that the domain cuts short cannot be drawn from directly."""
    if domain.where.parts or any(factor.shape == "ball" for factor in domain.factors):
        return False
    lower, upper = (np.concatenate([getattr(factor, end) for factor in domain.factors]) for end in ("lower", "upper"))
    return all(
        (part.lower >= lower).all() and (part.upper <= upper).all()
        if isinstance(part, Uniform)
        else not np.isfinite([lower, upper]).any()
        for part in law.components
    )


def without_scale(problem: Problem, residual: Tensor) -> Tensor | None:
    """Divides by the power of the density that all terms share, which leaves only derivatives of its logarithm.

    None if the terms share no power.
    """
    logarithm = problem.log_density.value
    return None if _degree(residual.body, logarithm) is None else residual.substitute({logarithm: 0})


def with_formula(problem: Problem, residual: Tensor) -> Tensor:
    """Puts the derivatives of the density's formula in place."""
    opaque, space = problem.log_density, problem.space
    if not residual.depends_on(opaque.gradient, opaque.hessian):
        return residual
    if (formula := formula_of(problem)) is None:
        raise only_samples(problem)
    score = space.gradient(logarithm := log_of(formula), with_time=True)
    if residual.depends_on(opaque.hessian):
        residual = residual.substitute({opaque.hessian: space.gradient(space.gradient(logarithm))})
    return residual.substitute({opaque.gradient: score})


def only_samples(problem: Problem) -> UnsupportedError:
    rho, u = problem.declared.all("density")[0].name, problem.unknown_name
    remedy = f"write -div({rho}*grad({u}))/{rho} = h - expect(h), or the same with an eigenvalue times {u}"
    return UnsupportedError("samples of a density can give only its weighted Laplacian", remedy=remedy)


def _degree(expr: Expr, logarithm: Array) -> Expr:
    """The k for which the expression is `exp(k*logarithm)` times something without it, or None."""
    if logarithm not in arrays_in(expr):
        return sympy.S.Zero
    if isinstance(expr, sympy.exp):
        slope = expr.args[0].coeff(logarithm)
        return slope if slope.is_Number and logarithm not in arrays_in(expr.args[0] - slope * logarithm) else None
    if isinstance(expr, Sum):
        return _degree(expr.body, logarithm)
    if expr.is_Pow and expr.exp.is_Number:
        inner = _degree(expr.base, logarithm)
        return None if inner is None else inner * expr.exp
    if not (expr.is_Add or expr.is_Mul or isinstance(expr, Pieces)):
        return None
    parts = expr.pieces if isinstance(expr, Pieces) else expr.args
    degrees = [_degree(part, logarithm) for part in parts if part != 0]
    if None in degrees:
        return None
    return sum(degrees) if expr.is_Mul else degrees[0] if len(set(degrees)) == 1 else None
