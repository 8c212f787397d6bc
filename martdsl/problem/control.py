"""A control problem seen as a nonlinear equation: its coefficients at the control that minimises the Hamiltonian."""

from collections.abc import Callable
from typing import Any

import numpy as np

from martdsl.backend import Array
from martdsl.problem.constrained import InteriorPoint
from martdsl.symbolic.outline import Outline

Loop = Callable[[Callable[[Any], Any], Any, int], Any]  # applies a function to a state so many times
OPEN_MARKS = np.geomspace(1e-5, 1e5, 11)  # where an unbounded control is first tried
HALF_LINE_DEPTHS = 1e-8, 1e8
CLOSED_MARKS = 9
NEWTON_STEPS = 7  # in a bracket between closed marks; open ones are further apart, and take twice as many
DESCENT_STEPS = 40
STEP_FACTORS = 1.3, 0.4  # after a step that gains, and after one that does not
LONGEST_STEP = 10  # times one more than the control's size


class Controlled:
    """Stands in for the generated module. A function called without a control gets the best one."""

    def __init__(self, module: Any, outline: Outline, xp: Any, put: Callable[[Any], Array], loop: Loop) -> None:
        assert outline.control is not None
        self._module, self._outline, self._control, self._xp, self._loop = module, outline, outline.control, xp, loop
        factors = outline.control.factors
        lower, upper = (np.concatenate([getattr(factor, end) for factor in factors]) for end in ("lower", "upper"))
        ends = np.cumsum([len(factor.lower) for factor in factors])
        self._balls = [
            (slice(int(end) - len(f.lower), int(end)), put((f.lower + f.upper) / 2), float(f.upper[0] - f.lower[0]) / 2)
            for f, end in zip(factors, ends, strict=True)
            if f.shape == "ball"
        ]
        turning = np.concatenate([[factor.shape == "periodic"] * len(factor.lower) for factor in factors])
        self._lower, self._upper = put(np.where(turning, -np.inf, lower)), put(np.where(turning, np.inf, upper))
        self._unbounded = put(np.isinf(upper - lower))
        count = 2 * len(OPEN_MARKS) + 1 if np.isinf(upper - lower).any() else CLOSED_MARKS
        marks = np.column_stack([_marks(low, high, count) for low, high in zip(lower, upper, strict=True)])
        self._marks, self._resting = put(marks), put(marks[count // 2])
        scattered = np.random.default_rng(0).permuted(np.tile(marks, (2, 1)), axis=0)
        self._trials = put(np.concatenate([marks, scattered]))
        self._constrained = InteriorPoint(module, outline.control, xp, put) if outline.control.equalities else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def diffusion(self, x: Array, u: Array, du: Array, a: Array | None = None) -> Array:
        if a is None:
            a = self.best(x, u, du) if self._control.in_diffusion else self._at_rest(x)
        return self._module.diffusion(x, u, du, a)

    def lower_order(self, x: Array, u: Array, du: Array, a: Array | None = None) -> Array:
        return self._module.lower_order(x, u, du, self.best(x, u, du) if a is None else a)

    def drift(self, x: Array, u: Array, du: Array, a: Array | None = None) -> Array:
        return self._module.drift(x, u, du, self.best(x, u, du) if a is None else a)

    def potential(self, x: Array, u: Array, du: Array, a: Array | None = None) -> Array:
        return self._module.potential(x, u, du, self.best(x, u, du) if a is None else a)

    def diffusion_divergence(self, x: Array, u: Array, du: Array) -> Array:
        if not hasattr(self._module, "diffusion_divergence"):
            return self._xp.zeros_like(x[:, : self._outline.dimension])
        return self._module.diffusion_divergence(x, u, du, self.best(x, u, du))

    def _at_rest(self, x: Array) -> Array:
        return self._resting + self._xp.zeros_like(x[:, :1])

    def best(self, x: Array, u: Array, du: Array, d2u: Array | None = None, effort: int = 1) -> Array:
        """A control in the diffusion needs `d2u`. Without it, the answer is the control for the final data."""
        xp, module = self._xp, self._module
        if self._control.in_diffusion and d2u is None:
            if not self._outline.time:
                return self.project(self._at_rest(x) + xp.where(self._resting == 0, 0.5, 0.0))
            u, du, d2u = self._final_data(x)
        state = x, u, du, d2u
        if self._constrained:
            return self._constrained.minimiser(state, self._best_trial(state), self._loop, effort)
        if not self._control.closed_form:
            separable = self._control.separable and not self._balls
            return (
                self._by_entry(state, NEWTON_STEPS * effort)
                if separable
                else self._by_descent(state, DESCENT_STEPS * effort)
            )
        a = module.optimal_control(*state)
        if not self._control.in_diffusion:
            return a
        return xp.where(self.is_minimum(state, a)[:, None] & xp.isfinite(a), a, self._at_rest(x))

    def is_minimum(self, state: tuple[Array, ...], a: Array) -> Array:
        """Along an unbounded control, a stationary point is the best one only where the Hamiltonian is convex."""
        return self._xp.all((self._bends(state, a) > 0) | ~self._unbounded, axis=1)

    def _bends(self, state: tuple[Array, ...], a: Array) -> Array:
        curvature = self._module.hamiltonian_curvature(*state, a)
        return curvature if curvature.ndim == 2 else self._xp.linalg.diagonal(curvature)

    def _final_data(self, x: Array) -> tuple[Array, Array, Array]:
        xp, size, slope = self._xp, self._outline.dimension, self._module.time_data_gradient
        steps = [1e-6 * (xp.abs(x[:, k : k + 1]) + 1e-9) * xp.eye(x.shape[1])[k] for k in range(size)]
        rows = [
            (slope(x + step) - slope(x - step))[:, 0, :size] / (2 * xp.sum(step, axis=1, keepdims=True))
            for step in steps
        ]
        return self._module.time_data(x)[:, 0], slope(x)[:, 0], xp.stack(rows, axis=1)

    def _on_grid(self, function: Callable[..., Array], state: tuple[Array, ...], controls: Array) -> Array:
        """The function at every point for each of the controls (k, C), as (n, k, ...)."""
        xp, count, size = self._xp, state[0].shape[0], controls.shape[0]
        tiled = [None if part is None else xp.repeat(part, size, axis=0) for part in state]
        values = function(*tiled, xp.tile(controls, (count, 1)))
        return xp.reshape(values, (count, size, *values.shape[1:]))

    def _by_entry(self, state: tuple[Array, ...], steps: int) -> Array:
        """Brackets each entry's lowest minimum on a grid, then takes Newton steps that stay in the bracket."""
        xp, marks = self._xp, self._marks
        slopes = self._on_grid(self._module.hamiltonian_gradient, state, marks)
        slopes = xp.clip(xp.where(xp.isnan(slopes), 0.0, slopes), -1e100, 1e100)
        rises = xp.concat([-xp.ones_like(slopes[:, :1]), slopes, xp.ones_like(slopes[:, :1])], axis=1)
        heights = xp.cumulative_sum((slopes[:, 1:] + slopes[:, :-1]) * (marks[1:] - marks[:-1]), axis=1)
        heights = xp.concat([xp.zeros_like(slopes[:, :1]), heights], axis=1)
        heights = xp.minimum(
            xp.concat([heights[:, :1], heights], axis=1), xp.concat([heights, heights[:, -1:]], axis=1)
        )
        cell = xp.argmin(xp.where((rises[:, :-1] < 0) & (rises[:, 1:] >= 0), heights, xp.inf), axis=1)
        entries, padded = xp.arange(marks.shape[1]), xp.concat([marks[:1], marks, marks[-1:]])
        low, high = padded[cell, entries], padded[cell + 1, entries]

        def step(bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            low, a, high = bracket
            slope = self._module.hamiltonian_gradient(*state, a)
            low, high = xp.where(slope < 0, a, low), xp.where(slope < 0, high, a)
            newton = a - slope / self._bends(state, a)
            return low, xp.where((low <= newton) & (newton <= high), newton, (low + high) / 2), high

        return self._loop(step, (low, (low + high) / 2, high), steps * (1 if marks.shape[0] == CLOSED_MARKS else 2))[1]

    def _best_trial(self, state: tuple[Array, ...]) -> Array:
        """The best of a scatter of controls, or the one at rest if a `where` allows none of them."""
        xp, trials = self._xp, self.project(self._trials)
        heights = self._on_grid(self._module.hamiltonian, state, trials)
        usable = ~xp.isnan(heights)
        if self._constrained:
            usable = usable & self._on_grid(self._constrained.allows, state[:1], trials)
        best = trials[xp.argmin(xp.where(usable, heights, xp.inf), axis=1)]
        return xp.where(xp.any(usable, axis=1, keepdims=True), best, self._resting) if self._constrained else best

    def _by_descent(self, state: tuple[Array, ...], steps: int) -> Array:
        """Projected gradient steps of adaptive length, from the best of a scatter of controls."""
        xp, module, a = self._xp, self._module, self._best_trial(state)

        def step(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            a, height, length = search
            slope, bends = module.hamiltonian_gradient(*state, a), xp.abs(self._bends(state, a))
            if self._balls:  # projection onto a ball needs the same scale along each axis
                bends = xp.max(bends, axis=1, keepdims=True)
            reach = xp.max(xp.abs(slope), axis=1, keepdims=True) / (LONGEST_STEP * (1 + xp.abs(a))) + 1e-300
            trial = self.project(a - length * slope / xp.maximum(bends, xp.min(reach, axis=1, keepdims=True)))
            value = module.hamiltonian(*state, trial)
            better = (value <= height)[:, None]
            return (
                xp.where(better, trial, a),
                xp.where(better[:, 0], value, height),
                xp.where(better, *STEP_FACTORS) * length,
            )

        return self._loop(step, (a, module.hamiltonian(*state, a), xp.ones_like(a[:, :1])), steps)[0]

    def project(self, a: Array) -> Array:
        xp, parts, done = self._xp, [], 0
        clipped = xp.minimum(xp.maximum(a, self._lower), self._upper)
        for columns, centre, radius in self._balls:
            offset = a[:, columns] - centre
            size = xp.sqrt(xp.sum(offset**2, axis=1, keepdims=True))
            parts += [clipped[:, done : columns.start], centre + offset * radius / xp.clip(size, radius, None)]
            done = columns.stop
        return xp.concat([*parts, clipped[:, done:]], axis=1)


def _marks(lower: float, upper: float, count: int) -> Any:
    if np.isfinite(upper - lower):
        return np.linspace(lower, upper, count)
    if np.isinf(lower) and np.isinf(upper):
        return np.concatenate([-OPEN_MARKS[::-1], [0.0], OPEN_MARKS])
    depths = np.geomspace(*HALF_LINE_DEPTHS, count)
    return lower + depths if np.isfinite(lower) else upper - depths[::-1]
