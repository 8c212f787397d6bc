"""Recognises a density's weighted Laplacian, in a Poisson problem and in an eigenvalue problem."""

from collections.abc import Mapping, Sequence

import numpy as np

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.symbolic.algebra.calculus import partial
from martdsl.symbolic.algebra.leaves import Array, free_indices
from martdsl.symbolic.algebra.linalg import dot
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.density import formula_of, with_formula
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.boundary import Condition
from martdsl.symbolic.kinds.equations.equation import add_equation
from martdsl.symbolic.kinds.equations.normal_form import NormalForm, is_linear
from martdsl.symbolic.lowering.guards import require_only
from martdsl.symbolic.lowering.reading import Average


def weighted_factor(draft: Draft, operator: Tensor) -> Tensor | None:
    """The c for which these terms are `c*div(rho*grad(u))/rho`, or None."""
    problem, space, u, probes = draft.problem, draft.space, draft.problem.unknown, draft.domain.probes
    if operator.shape or not is_linear(operator, u.value, u.gradient, u.hessian):
        return None
    factor = space.by_hessian(operator, u.hessian)
    if factor.shape or factor.is_zero:
        return None
    found, wanted = operator.substitute({u.hessian: 0}), factor * _score_term(draft)
    if probes.agree(found, wanted):
        return factor
    spelt_out = formula_of(problem) and probes.agree(with_formula(problem, found), with_formula(problem, wanted))
    return factor if spelt_out else None


def weighted_sign(draft: Draft, residual: Tensor, conditions: Sequence[Condition]) -> int:
    """The sign s if the problem is `div(rho*grad(u))/rho + s*eigenvalue*u = 0` with zero flux; else 0."""
    problem, eigenvalue = draft.problem, draft.problem.eigenvalue
    if not is_linear(residual, eigenvalue) or not all(_is_zero_flux(draft, condition) for condition in conditions):
        return 0
    if (factor := weighted_factor(draft, residual.substitute({eigenvalue: 0}))) is None:
        return 0
    term, probes = partial(residual, eigenvalue) / factor, draft.domain.probes
    return next((sign for sign in (1, -1) if probes.agree(term, sign * Tensor.of(problem.unknown.value))), 0)


def add_poisson(
    draft: Draft, residual: Tensor, averages: Mapping[Array, Average], conditions: Sequence[Condition], span: Span
) -> None:
    problem, space, u = draft.problem, draft.space, draft.problem.unknown
    rho, phi = problem.declared.all("density")[0].name, u.value.name
    form = f"write: -div({rho}*grad({phi}))/{rho} = h - expect(h)"
    forcing = residual.substitute({u.value: 0, u.gradient: 0, u.hessian: 0})
    operator = (residual - forcing).body
    factor = None if free_indices(operator) else weighted_factor(draft, Tensor.of(operator))
    if factor is None:
        raise UnsupportedError("`expect` may be in an equation only with the density's weighted Laplacian", remedy=form)
    if formula_of(problem) is not None:
        forcing = with_formula(problem, forcing)
    observable = _observable(draft, forcing / factor, averages)
    if observable is None or observable.rank > 1:
        raise UnsupportedError("the right side is not a scalar or a vector h, less its `expect`", remedy=form)
    require_only(observable, [*space.variables, problem.columns], "h")
    for condition in conditions:
        if not _is_zero_flux(draft, condition):
            raise MartError("a Poisson problem has zero flux on its boundary", condition.line.span, "remove the line")
    draft.set(kind="poisson", weighted_laplacian=True, observable_shape=observable.sizes)
    draft.add("observable", (problem.columns,), observable, "The function whose mean is taken away.", span)
    if formula_of(problem) is not None and not observable.shape:
        add_equation(draft, NormalForm(Tensor.of(2), with_formula(problem, _score_term(draft)) + observable), (), span)


def _score_term(draft: Draft) -> Tensor:
    problem, space = draft.problem, draft.space
    return dot(*(space.gradient(Tensor.of(function.value)) for function in (problem.log_density, problem.unknown)))


def _observable(draft: Draft, forcing: Tensor, averages: Mapping[Array, Average]) -> Tensor | None:
    """The h for which the forcing is `h - expect(h)`, or None."""
    probes, used = draft.domain.probes, {a: average for a, average in averages.items() if forcing.depends_on(a)}
    if any(not average.under_density or average.integrand.depends_on(*averages) for average in used.values()):
        return None
    if not is_linear(forcing, *used):
        return None
    observable = forcing.substitute(dict.fromkeys(used, 0))
    mean = observable - forcing
    values = probes(mean, {array: np.full(Tensor.of(array).sizes, 0.7) for array in used})
    values = values[np.isfinite(values.reshape(len(values), -1)).all(axis=1)]
    if not np.allclose(values, values[:1], rtol=1e-6, atol=0):
        return None
    integrands = {array: average.integrand for array, average in used.items()}
    return observable if probes.agree(observable, mean.substitute(integrands)) else None


def _is_zero_flux(draft: Draft, condition: Condition) -> bool:
    residual, problem = condition.residual, draft.problem
    return (
        condition.homogeneous and residual.depends_on(problem.normal) and not residual.depends_on(problem.unknown.value)
    )
