"""The best control under a `where`, by a primal-dual interior-point method at all points at once.

See Nocedal and Wright, Numerical Optimization, on interior-point methods for nonlinear programming. The box is never
left, since the Hamiltonian may have no value outside it. The other constraints have slacks, so the start need not meet
them. A Hamiltonian that is not convex is given the local minimum below the best of the trial controls.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.symbolic.outline import Control

STEPS = 30
TO_THE_WALL = 0.995  # the most of its distance from a constraint that one step may take
GAP = 1e-12  # between the primal and the dual, relative to the Hamiltonian's changes: it is not closed further
SETTLED = 1e-10  # a step, relative to the size of the control
TINY = 1e-150


class Iterate(NamedTuple):
    """Slacks and multipliers have the columns of the constraints, then those of the lower and the upper bounds."""

    control: Array
    slacks: Array
    multipliers: Array
    centring: Array  # the share of the present gap that the next step aims at


class InteriorPoint:
    def __init__(self, module: Any, control: Control, xp: Any, put: Callable[[Any], Array]) -> None:
        self._module, self._xp = module, xp
        turning = np.concatenate([[factor.shape == "periodic"] * len(factor.lower) for factor in control.factors])
        bounds = np.hstack([[factor.lower, factor.upper] for factor in control.factors])
        finite = np.isfinite(bounds) & ~turning
        self._count = len(control.equalities)
        self._bounds, self._finite = put(np.where(finite, bounds, 0)), put(finite)
        self._width = put(np.where(finite.all(axis=0), bounds[1] - bounds[0], 0))
        self._equal = put(np.array(control.equalities))
        self._barred = put(np.concatenate([~np.array(control.equalities), finite.ravel()]))
        self._identities = put(np.eye(len(turning))), put(np.eye(self._count))

    def allows(self, x: Array, a: Array) -> Array:
        """Whether the inequalities hold."""
        return self._xp.all((self._module.control_constraints(x, a) >= 0) | self._equal, axis=1)

    def minimiser(self, state: tuple[Array, ...], start: Array, loop: Callable[..., Any], effort: int = 1) -> Array:
        xp, module = self._xp, self._module
        lower, upper = self._bounds[0], self._bounds[1]
        start = xp.where(self._width > 0, 0.9 * start + 0.05 * (lower + upper), start)
        size = xp.where(self._width > 0, self._width, xp.abs(start) + xp.where(xp.any(self._finite, axis=0), TINY, 1.0))
        slope, bends = module.hamiltonian_gradient(*state, start), xp.linalg.diagonal(self._curvature(state, start))
        # Each point has its own units, and one at which the control has no effect takes any that is allowed.
        unit = xp.sum(xp.abs(slope) * size + bends * size**2, axis=1, keepdims=True)
        unit = xp.where((unit > TINY) & xp.isfinite(unit), unit, 1.0)
        levels, normals = (
            module.control_constraints(state[0], start),
            module.control_constraints_gradient(state[0], start),
        )
        reach = xp.sum(xp.abs(normals) * size[:, None], axis=2) + xp.abs(levels) + TINY
        slacks = xp.concat([xp.maximum(levels, 0.1 * reach), start - lower, upper - start], axis=1)
        slacks = xp.where(self._barred, xp.maximum(slacks, xp.full_like(slacks, TINY)), 1.0)
        first = Iterate(start, slacks, xp.where(self._barred, 0.1 / slacks, 0.0), xp.full_like(unit, 0.2))

        def step(now: Iterate) -> Iterate:
            return self._step(state, Iterate(*now), unit, size, reach)

        if xp is not np:
            return loop(step, first, STEPS * effort)[0]
        # Nothing is compiled, so each point can stop once it has settled.
        best, rows = start.copy(), np.arange(len(start))
        for _ in range(STEPS * effort):
            own = tuple(None if part is None else part[rows] for part in state)
            after = self._step(own, first, unit[rows], size[rows], reach[rows])
            best[rows], moving = (
                after.control,
                (np.abs(after.control - first.control) > SETTLED * size[rows]).any(axis=1),
            )
            first, rows = Iterate(*(part[moving] for part in after)), rows[moving]
            if not len(rows):
                break
        return best

    def _curvature(self, state: tuple[Array, ...], a: Array) -> Array:
        """(n, C, C), with its negative eigenvalues turned positive so that each step leads downhill."""
        xp, curvature = self._xp, self._module.hamiltonian_curvature(*state, a)
        curvature = xp.where(xp.isfinite(curvature), curvature, 0.0)
        if curvature.ndim == 2:
            return xp.abs(curvature)[:, :, None] * self._identities[0]
        values, vectors = xp.linalg.eigh(curvature)
        return (vectors * xp.abs(values)[:, None]) @ vectors.mT

    def _step(self, state: tuple[Array, ...], now: Iterate, unit: Array, size: Array, reach: Array) -> Iterate:
        xp, module, count, width = self._xp, self._module, self._count, size.shape[1]
        x, (a, slacks, multipliers, centring) = state[0], now
        gap = xp.max(xp.where(self._barred, slacks * multipliers, 0.0), axis=1, keepdims=True)
        goals = xp.where(self._barred, xp.clip(centring * gap, GAP, None), 0.0)
        forces, stiffnesses = goals[:, count:] / slacks[:, count:], multipliers[:, count:] / slacks[:, count:]
        own = multipliers[:, :count]
        levels, normals = module.control_constraints(x, a), module.control_constraints_gradient(x, a)
        curvature = self._curvature(state, a) / unit[:, None] - module.control_constraints_curvature(x, a, own)
        diagonal = stiffnesses[:, :width] + stiffnesses[:, width:] + GAP / size**2
        divisors = xp.where(self._equal, 1.0, own)
        compliances = xp.where(self._equal, GAP * reach**2, slacks[:, :count] / divisors)
        top = xp.concat([curvature + diagonal[:, :, None] * self._identities[0], -normals.mT], axis=2)
        bottom = xp.concat([normals, compliances[:, :, None] * self._identities[1]], axis=2)
        downhill = forces[:, :width] - forces[:, width:] - module.hamiltonian_gradient(*state, a) / unit
        downhill = downhill + xp.sum(own[:, :, None] * normals, axis=1)
        right = xp.concat([downhill, goals[:, :count] / divisors - levels], axis=1)
        found = xp.linalg.solve(xp.concat([top, bottom], axis=1), right[:, :, None])[:, :, 0]
        move = found[:, :width]
        opened = levels + xp.sum(normals * move[:, None], axis=2) - slacks[:, :count]
        widening = xp.where(self._barred, xp.concat([opened, move, -move], axis=1), 0.0)
        at_bounds = forces - multipliers[:, count:] - stiffnesses * widening[:, count:]
        pressing = xp.concat([found[:, width:], at_bounds], axis=1)

        def share(values: Array, changes: Array) -> Array:
            rates = xp.where(self._barred, -changes / xp.where(self._barred, values, 1.0), 0.0)
            return 1 / xp.clip(xp.max(rates, axis=1, keepdims=True) / TO_THE_WALL, 1.0, None)

        farthest = xp.max(xp.abs(move) / (xp.abs(a) + size), axis=1, keepdims=True)
        primal, dual = (
            xp.minimum(share(slacks, widening), 1 / xp.clip(farthest, 1.0, None)),
            share(multipliers, pressing),
        )
        centring = xp.clip((1 - xp.minimum(primal, dual)) ** 2, 0.01, 0.5)
        moved = Iterate(a + primal * move, slacks + primal * widening, multipliers + dual * pressing, centring)
        # Where no control is allowed the multipliers grow without bound, and the nearest one so far is kept.
        sound = xp.all(xp.isfinite(found), axis=1, keepdims=True) & xp.all(
            xp.abs(moved.multipliers * slacks) < 1 / GAP, axis=1, keepdims=True
        )
        return Iterate(*(xp.where(sound, new, old) for new, old in zip(moved, now, strict=True)))
