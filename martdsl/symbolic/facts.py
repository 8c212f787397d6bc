"""What the compiler can tell a solver of a problem's structure. Each fact is worked out when it is first asked for.

A fact that is not certain is false, so a solver may rely on every one that is true.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from sympy import S

from martdsl.symbolic.algebra import nodes
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array, Expr, arrays_in, is_number, number, whole
from martdsl.symbolic.algebra.linalg import inv, transpose
from martdsl.symbolic.algebra.opaque import Supplied
from martdsl.symbolic.algebra.tensor import Tensor, join
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.probes import vanishes
from martdsl.symbolic.lowering.guards import jumps
from martdsl.symbolic.module import Function
from martdsl.symbolic.structure.ranges import ranges_of
from martdsl.symbolic.structure.smoothness import is_continuous

_LARGEST_JACOBIAN = 1000  # dimensions; a larger one does not fit in memory at the probes


class Facts:
    """`names` are those of generated functions. One that the problem lacks is passed over."""

    def __init__(self, draft: Draft, functions: Sequence[Function]) -> None:
        self._draft, self._space = draft, draft.space
        self._functions = functions

    def is_continuous(self, *names: str) -> bool:
        """Without jumps in any argument, so that a path's derivative is the expectation's. Kinks are allowed."""
        ranges = ranges_of(self._space, self._draft.outline.factors, self._draft.outline.time)
        return all(is_continuous(formula, ranges) for formula in self._named(names))

    def is_smooth(self, *names: str) -> bool:
        """Continuously differentiable inside the domain."""
        return all(self._draft.domain.is_smooth(formula, interior=True) for formula in self._named(names))

    def has_formula(self, *names: str) -> bool:
        """They call no `function` of the user's."""
        return not any(formula.body.has(Supplied) for formula in self._named(names))

    def depends_on_time(self, *names: str) -> bool:
        time = self._space.time
        return time is not None and any(formula.depends_on(time) for formula in self._named(names))

    def depends_on_position(self, *names: str) -> bool:
        return any(formula.depends_on(*self._space.variables) for formula in self._named(names))

    def degree(self, *names: str) -> float:
        """The highest, as polynomials in the position and the controls together; infinite for any other function."""
        arrays = {*self._space.variables, *self._controls}
        return max((_degree(formula.body, arrays) for formula in self._named(names)), default=0)

    @cached_property
    def linear_quadratic(self) -> bool:
        """A control problem without constraints, whose value is a quadratic form that Riccati's equation gives."""
        outline = self._draft.outline
        if outline.control is None or outline.region or outline.uses:
            return False
        sides = [
            side for factor in (*outline.factors, *outline.control.factors) for side in (factor.lower, factor.upper)
        ]
        return (
            not np.isfinite(np.concatenate(sides)).any()
            and self.degree("discount_rate") == 0
            and self.degree("state_drift", "state_shock") <= 1
            and self.degree("running_cost", "time_data") <= 2
        )

    @cached_property
    def gradient_drift(self) -> bool:
        """The operator is `div(w * diffusion @ grad(u)) / (2 w)` and terms without derivatives, for a weight w(x, t).

        That is local: round a periodic side or a hole, log(w) may not come back to where it began.
        """
        equation, size = self._draft.outline.equation, self._space.dimension
        if equation is None or "drift" not in self._formulas or self._draft.outline.has("first-order"):
            return False
        diffusion, drift = self._formulas["diffusion"], take(self._formulas["drift"], (1, size))
        if not all(map(self._is_coefficient, (diffusion, drift))):
            return False
        if whole(size) == 1 or equation.self_adjoint or self._draft.outline.weighted_laplacian:
            return True
        if whole(size) > _LARGEST_JACOBIAN or jumps(diffusion) or jumps(drift):
            return False
        flux = 2 * drift - self._formulas.get("diffusion_divergence", Tensor.of(0))
        jacobian = self._space.gradient(inv(diffusion) @ flux if diffusion.rank == 2 else flux / diffusion)
        return self._draft.domain.probes.agree(jacobian, transpose(jacobian))

    @cached_property
    def cole_hopf(self) -> float | None:
        """The γ ≠ 0 for which `exp(γ u)` obeys a linear equation, under the optimal control if there is one.

        Then `lower_order` is `γ du · diffusion du / 2 + b(x) · du + f(x)`. The boundary conditions are not looked at.
        """
        u, size, probes = self._draft.problem.unknown, self._space.dimension, self._draft.domain.probes
        if "drift" not in self._formulas or not self._is_coefficient(diffusion := self._formulas["diffusion"]):
            return None
        # The best control's own change does not count, so the drift under it is the derivative of the least terms.
        drift = take(self._formulas["drift"], (1, size)).substitute(self._optimal_controls())
        if drift.depends_on(u.value, *self._controls) or self._formulas["lower_order"].depends_on(u.value):
            return None
        slope = take(Tensor.of(u.gradient), (1, size))
        steering = drift - drift.substitute({u.gradient: 0})
        flux = diffusion @ slope if diffusion.rank == 2 else diffusion * slope
        if _degree(steering.body, {u.gradient}) != 1:
            return None
        with np.errstate(all="ignore"):
            ratios = (probes(steering) / probes(flux)).ravel()
        exponent = float(np.median(ratios[np.isfinite(ratios)])) if np.isfinite(ratios).any() else 0.0
        return exponent if exponent and probes.agree(steering, exponent * flux) else None

    @cached_property
    def constant_solution(self) -> float | None:
        """Where every constant solves the equation: the one that also meets all the boundary conditions."""
        equation, u = self._draft.outline.equation, self._draft.problem.unknown
        if equation is None or not {"lower_order", "boundary_residual"} <= set(self._formulas):
            return None
        terms, residuals = (
            self._formulas[name].substitute({u.gradient: 0}) for name in ("lower_order", "boundary_residual")
        )
        if not vanishes(terms) or any(array.varies != "never" and array != u.value for array in residuals.arrays):
            return None
        at_zero, at_one = (residuals.evaluate({u.value: level}) for level in (0.0, 1.0))
        if not len(lines := np.flatnonzero(at_zero != at_one)):
            return None
        constant = float(at_zero[lines[0]] / (at_zero - at_one)[lines[0]])
        return (
            constant if (abs(residuals.evaluate({u.value: constant})) <= 1e-12 * abs(at_one - at_zero)).all() else None
        )

    @cached_property
    def _formulas(self) -> dict[str, Tensor]:
        formulas = {function.name: function.results[0] for function in self._functions}
        formulas |= {item.name: join(item.columns) for item in self._draft.differentiated}
        return formulas | {"cuts": join(self._draft.domain.cuts)}

    def _named(self, names: Sequence[str]) -> list[Tensor]:
        return [self._formulas[name] for name in names if name in self._formulas]

    def _is_coefficient(self, formula: Tensor) -> bool:
        return all(array.varies == "never" or array in self._space.columns for array in formula.arrays)

    @property
    def _controls(self) -> list[Array]:
        return [array for columns in self._draft.controls for array in columns.arrays]

    def _optimal_controls(self) -> dict[Array, Tensor]:
        found, start = {}, S.Zero
        for array in self._controls if "optimal_control" in self._formulas else ():
            end = start + (array.shape[0] if array.shape else 1)
            found[array] = take(self._formulas["optimal_control"], (start + 1, end) if array.shape else end)
            start = end
        return found


def _degree(expr: Expr, arrays: Collection[Array]) -> float:
    """As it is written: terms that would cancel count."""
    if arrays_in(expr).isdisjoint(arrays):
        return 0
    if isinstance(expr, Array):
        return 1
    if isinstance(expr, nodes.Entry):
        return 1 if all(arrays_in(position).isdisjoint(arrays) for position in expr.args[1:]) else math.inf
    if expr.is_Add or isinstance(expr, nodes.Sum | nodes.Pieces):
        return max(_degree(part, arrays) for part in expr.args)
    if expr.is_Mul:
        return sum(_degree(part, arrays) for part in expr.args)
    if expr.is_Pow and is_number(expr.exp) and number(expr.exp) > 0 and number(expr.exp).is_integer():
        return number(expr.exp) * _degree(expr.base, arrays)
    return math.inf
