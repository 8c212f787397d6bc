"""The flux of an equation that differentiates something that jumps: what stays continuous across the interface.

Across a surface with normal n, `div(F)` has the term `n · [F]`, which must vanish. The equation is read once more with
that term added to every derivative; the flux is then the coefficient of n.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from martdsl.errors import UnsupportedError
from martdsl.language.syntax import Statement
from martdsl.symbolic.algebra.calculus import Unknown, partial
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array, free_indices
from martdsl.symbolic.algebra.linalg import trace
from martdsl.symbolic.algebra.nodes import Modulo
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.normal_form import is_linear
from martdsl.symbolic.kinds.equations.obstacle import alternatives
from martdsl.symbolic.kinds.probes import Probes, scatter
from martdsl.symbolic.lowering.expressions import Lowering
from martdsl.symbolic.lowering.guards import jumps, switches
from martdsl.symbolic.lowering.reading import Operand
from martdsl.symbolic.outline import Floats

_SMOOTH_IT = "smooth the jump, as in a + (b - a)*(1 + tanh(x/w))/2; write a continuous one with max, min or abs"
_SEGMENTS = 128  # between random points, along which a jump is looked for
_HALVINGS = 20  # of a segment, done twice: a jump keeps its size meanwhile, and a slope's difference shrinks
_ENTRIES = 100  # of a coefficient, among which the factor in front of a divergence is looked for


class Row(NamedTuple):
    """One scalar equation."""

    statement: Statement
    entry: tuple[int, ...] = ()  # if the statement equates vectors


class Flux:
    """Of one equation."""

    def __init__(self, draft: Draft, row: Row) -> None:
        self.draft, problem = draft, draft.problem
        self._gradients = [unknown.gradient for unknown in problem.unknowns]
        self._state = {*self._gradients, *(unknown.value for unknown in problem.unknowns)}
        reading = Lowering(problem, marks_interfaces=True)
        left, right = (reading.value(side) for side in row.statement.values)
        self._residual = take(left - right, *row.entry).substitute(dict.fromkeys(reading.averages, 1))
        if sides := alternatives(self._residual, problem.unknown):
            self._residual = sides.continuation
        self._operands = {
            a: its
            for a, its in (reading.operands or {}).items()
            if its.differentiated_again or a in self._residual.arrays
        }
        self._jumping = {array: operand for array, operand in self._operands.items() if self._jumps(operand)}

    @property
    def jumping(self) -> Operand | None:
        return next(iter(self._jumping.values()), None)

    def vector(self, unknown: Unknown) -> Tensor:
        """Signed so that it grows with this unknown's gradient."""
        problem, space, domain = self.draft.problem, self.draft.space, self.draft.domain
        kept = {array: its for array, its in self._operands.items() if its.function.depends_on(*self._gradients)}
        kept |= self._jumping
        residual = self._residual.substitute(dict.fromkeys(self._operands.keys() - kept.keys(), 0))
        terms = space.by_gradient(residual, problem.interface.gradient, with_time=False)
        if not is_linear(terms, *kept) or terms.depends_on(problem.interface.gradient):
            raise self._refusal("the equation is not linear in the derivative of a coefficient that jumps")
        if jumps(terms):
            factor = next((entry for entry in _coefficients(terms, kept) if not entry.is_zero), Tensor.of(1))
            terms = terms / factor
        if terms.depends_on(*self._gradients) or (jumps(terms) and really_jumps(domain, terms) is not False):
            raise self._refusal("the derivative of a jump is multiplied by something else that jumps")
        flux = terms.substitute({array: operand.function for array, operand in kept.items()})
        conductivity = trace(space.by_gradient(flux, unknown.gradient, with_time=False))
        return -flux if domain.probes.sign(conductivity) < 0 else flux

    def _jumps(self, operand: Operand) -> bool:
        function, time = operand.function, self.draft.space.time
        switched, has_unknown = jumps(function), function.depends_on(*self._state)
        if switched.isdisjoint(operand.variables | self._state):
            return False
        moves = not switched.isdisjoint(self._state)
        if not has_unknown or operand.differentiated_again or time in operand.variables:
            found = None if moves else really_jumps(self.draft.domain, function)
            if found is False or (found is None and not has_unknown):
                return False
        if moves:
            raise UnsupportedError(
                "this differentiates a coefficient that jumps with the unknown", operand.span, _SMOOTH_IT
            )
        if time in operand.variables:
            raise UnsupportedError("this differentiates a jump in time", operand.span, _SMOOTH_IT)
        if operand.differentiated_again:
            message = "a coefficient that jumps is differentiated twice, so the unknown itself would jump"
            remedy = "take the product for the unknown, or " + _SMOOTH_IT
            raise UnsupportedError(message, operand.span, remedy)
        return True

    def _refusal(self, message: str) -> UnsupportedError:
        remedy = "write the terms under one divergence, as in div(k*grad(u) + b*u); or " + _SMOOTH_IT
        return UnsupportedError(message, self.jumping.span if self.jumping else None, remedy)


def add_flux(draft: Draft, rows: Sequence[Row]) -> None:
    """`rows` are the equations, in the order of their unknowns."""
    fluxes = [Flux(draft, row) for row in rows]
    if (jumping := next((flux.jumping for flux in fluxes if flux.jumping), None)) is None:
        return
    vector = draft.components([flux.vector(u) for flux, u in zip(fluxes, draft.problem.unknowns, strict=True)])
    state, span = (draft.unknown.value, draft.unknown.gradient), rows[0].statement.span if len(rows) == 1 else None
    draft.use("interface", jumping.span)
    draft.add("flux", state, vector, "The vector whose normal part is continuous across an interface.", span)
    draft.add("flux_by_value", state, draft.by_value(vector), "Its derivative by the unknown.", None)
    draft.add("flux_by_gradient", state, draft.by_gradient(vector, False), "Its derivative by the gradient.", None)


def _coefficients(terms: Tensor, operands: Mapping[Array, Operand]) -> Iterator[Tensor]:
    for array in operands:
        coefficient = partial(terms, array)
        for position in islice(product(*(range(1, size + 1) for size in coefficient.sizes)), _ENTRIES):
            yield take(coefficient, *position)


def really_jumps(domain: Domain, function: Tensor) -> bool | None:
    """A conditional may well be continuous. None if no point was found at which one of its conditions changes."""
    points = scatter(domain.columns, _SEGMENTS if len(domain.probes.points[0]) <= 30 else 8, np.random.default_rng(0))

    def at(tensor: Tensor, rows: Floats) -> Floats:
        return Probes(domain.space, rows)(tensor).reshape(len(rows), -1)

    verdict: bool | None = False
    for switch in switches(function):
        step = (switch.args[0] - switch) / switch.args[1] if isinstance(switch, Modulo) else switch
        side = Tensor.over(sorted(free_indices(step), key=str), step)
        sides = np.rint(at(side, points))
        crossing = (sides != np.roll(sides, 1, axis=0)).any(axis=1)
        if not crossing.any():
            verdict = None
            continue
        near, far, gaps = points[crossing], np.roll(points, 1, axis=0)[crossing], []
        for _ in range(2):
            for _ in range(_HALVINGS):
                middle = (near + far) / 2
                same = (np.rint(at(side, middle)) == sides[crossing]).all(axis=1, keepdims=True)
                near, far = np.where(same, middle, near), np.where(same, far, middle)
            with np.errstate(invalid="ignore"):
                gaps.append(np.abs(at(function, near) - at(function, far)))
        if (gaps[1] > np.maximum(gaps[0] / 2, 1e-9 * np.abs(at(function, near)))).any():
            return True
    return verdict
