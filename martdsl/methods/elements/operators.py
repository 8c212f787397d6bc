"""A problem's generated functions in one layout: K components, whose jets are arrays (n, K, jet).

Points are the coordinates in space, then time if there is any. The operator L has a positive diffusion, and leaves out
the time derivative and the eigenvalue's term. So the unknown evolves by du/ds = L u, with s the time since the data.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.elements.controls import ControlSearch
from martdsl.methods.elements.mesh.element import hessian_places, jet_size, pairs
from martdsl.methods.elements.mesh.grid import Mask
from martdsl.symbolic.outline import Floats, Indices

DIFFERENCE = 1e-7  # relative step for the derivative of a diffusion by the unknown, which only Newton's method uses
UNDERSHOOT = 0.05  # of a diffusion that vanishes with the unknown: so much below 0 is the mesh's ripple at a front


class Terms(NamedTuple):
    residual: Floats  # (n, K)
    second: Floats  # (n or 1, K, K, D, D): the coefficients of the Hessians
    linear: Floats | None  # (n, K, K, jet): the residual's derivative by the jets
    controls: Floats | None = None

    @property
    def slopes(self) -> Floats:
        assert self.linear is not None
        return self.linear


class Linearised(NamedTuple):
    """A condition or a flux, with its derivatives by each component's value and gradient on two more axes."""

    value: Floats
    slopes: Floats  # (..., K, 1 + D)


class Operator:
    """One scalar equation. With a control it is taken at the best one; with regimes there is a copy for each."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.outline = outline = program.outline
        self.host: Any = program.host
        self.dimension = outline.dimension - bool(outline.regime)
        self.components = len(outline.regime.rates) if outline.regime else 1
        self.linear = (outline.equation is None or outline.equation.linear) and not outline.obstacle
        self.smooth = not (outline.obstacle or outline.control)  # else the solution may have kinks that no mesh follows
        self.has_flux = outline.has("interface")
        self._space = slice(self.dimension)

    def rows(self, x: Floats) -> Floats:
        """The points as the generated functions take them: once for each regime."""
        if not self.outline.regime:
            return x
        regimes = np.tile(np.arange(1.0, self.components + 1), len(x))
        return np.insert(np.repeat(x, self.components, axis=0), self.dimension, regimes, axis=1)

    def unpacked(self, jets: Floats, hessian: bool = True) -> tuple[Floats, Floats, Floats | None]:
        """The value, the gradient with a column for each of a row's, and the Hessian."""
        size, total = self.dimension, self.outline.dimension
        gradient = jets[..., 1 : 1 + size]
        if missing := total + bool(self.outline.time) - size:
            gradient = np.concatenate([gradient, np.zeros((*jets.shape[:-1], missing))], axis=-1)
        if not hessian:
            return jets[..., 0], gradient, None
        second = jets[..., hessian_places(size)]
        return (
            jets[..., 0],
            gradient,
            np.pad(second, [(0, 0)] * (jets.ndim - 1) + [(0, 1)] * 2) if total > size else second,
        )

    def arguments(self, x: Floats, jets: Floats, hessian: bool = True) -> tuple[Any, ...]:
        return self.rows(x), *self.unpacked(jets.reshape(-1, jets.shape[-1]), hessian)

    @cached_property
    def _search(self) -> ControlSearch:
        return ControlSearch(self.program)

    def controls(self, x: Floats, u: Floats, du: Floats, d2u: Floats | None) -> tuple[Floats, ...]:
        return (self._search.best((x, u, du, d2u)),) if self.outline.control else ()

    @cached_property
    def rest(self) -> Floats | None:
        """The control nearest to 0."""
        control = self.outline.control
        return np.hstack([np.clip(0, factor.lower, factor.upper) for factor in control.factors]) if control else None

    @cached_property
    def extreme_controls(self) -> list[Floats | None]:
        """The corners of the controls' box, with a large number for infinity."""
        if not (control := self.outline.control):
            return [None]
        ends = np.clip(np.hstack([[factor.lower, factor.upper] for factor in control.factors]), -1e30, 1e30)
        return [np.array(corner) for corner in product(*ends.T)]

    def by_component(self, function: Callable[[Floats], Floats], x: Floats) -> Floats:
        return np.reshape(function(self.rows(x)), (len(x), self.components))

    def terms(
        self,
        x: Floats,
        jets: Floats,
        linearise: bool = False,
        control: Floats | None = None,
        near: Floats | None = None,
    ) -> Terms:
        outline, count = self.outline, self.components
        *state, d2u = self.arguments(x, jets, bool(outline.control and outline.control.in_diffusion))
        if control is not None:
            state.append(np.tile(control, (len(state[0]), 1)))
        elif near is not None and outline.control and outline.control.separable and not outline.control.closed_form:
            state.append(self._search.near((*state, d2u), near))
        else:
            state += self.controls(state[0], state[1], state[2], d2u)
        flat = jets.reshape(-1, jets.shape[-1])
        second = self._halved(self.host.diffusion(*state))
        if outline.equation and outline.equation.quasilinear and outline.equation.diffusion != "full":
            second = np.where(second > -UNDERSHOOT * second.max(), np.abs(second), second)
        curvature = self._contracted(second, flat)
        residual = (self.host.lower_order(*state) + curvature).reshape(-1, count)
        linear = None
        if linearise:
            linear = np.empty(flat.shape)
            linear[:, 0] = self.host.potential(*state)
            linear[:, 1 : 1 + self.dimension] = self.host.drift(*state)[:, self._space]
            linear[:, 1 + self.dimension :] = packed(second)
            if outline.equation and outline.equation.quasilinear:
                linear[:, : 1 + self.dimension] += self._through_diffusion(state, flat)
            linear = self._diagonal(linear)
        if outline.regime:
            rates = self.host.switching_rates(state[0], *state[3:]).reshape(-1, count, count)
            residual = residual + np.einsum("nkl,nl->nk", rates, jets[..., 0])
            if linear is not None:
                linear[..., 0] += rates
        return Terms(residual, self._diagonal(second), linear, *state[3:])

    def _halved(self, diffusion: Floats) -> Floats:
        if diffusion.ndim == 3:
            return diffusion[:, self._space, self._space] / 2
        return diffusion.reshape(len(diffusion), -1, 1)[:, self._space] * self._half_identity

    @cached_property
    def _half_identity(self) -> Floats:
        return np.eye(self.dimension) / 2

    def _contracted(self, second: Floats, jets: Floats) -> Floats:
        if self.dimension == 1:
            return second[:, 0, 0] * jets[:, 2]
        return np.asarray(np.einsum("...t,...t->...", packed(second), jets[:, 1 + self.dimension :]))

    def _through_diffusion(self, state: list[Floats], jets: Floats) -> Floats:
        columns, curvature = [], self._contracted(self._halved(self.host.diffusion(*state)), jets)
        for place in range(1 + self.dimension):
            moved = jets.copy()
            step = DIFFERENCE * (np.abs(jets[:, place]) + (np.abs(jets[:, place]).mean() or 1))
            moved[:, place] += step
            diffusion = self.host.diffusion(state[0], *self.unpacked(moved, False)[:2], *state[3:])
            columns.append((self._contracted(self._halved(diffusion), jets) - curvature) / step)
        return np.column_stack(columns)

    def _diagonal(self, own: Floats) -> Floats:
        """(n, K, K, ...), from each row's coefficients of its own component."""
        count = self.components
        if count == 1:
            return own[:, None, None]
        own = np.repeat(own, count, axis=0) if len(own) == 1 else own
        identity = np.eye(count).reshape(count, count, *[1] * (own.ndim - 1))
        return np.asarray(own.reshape(-1, count, 1, *own.shape[1:]) * identity)

    def mass(self, x: Floats) -> Floats:
        """(n, K, K): the weight of the eigenvalue."""
        return self._diagonal(self.host.mass(self.rows(x)))

    def flux(self, x: Floats, jets: Floats, linearise: bool) -> Linearised:
        """(n, K, D): its normal part is continuous where a coefficient jumps."""
        state, size = self.arguments(x, jets, False)[:3], self._space
        value = self.host.flux(*state)[:, size].reshape(len(x), self.components, -1)
        if not linearise:
            return Linearised(value, value)
        by_value, by_gradient = self.host.flux_by_value(*state), self.host.flux_by_gradient(*state)
        slopes = np.concatenate([by_value[:, size, None], by_gradient[:, size, size]], axis=2)
        return Linearised(value, self._diagonal(slopes).swapaxes(2, 3))

    def lines(self, x: Floats, slack: Floats) -> Indices:
        """(n, K): the first `boundary` line that holds at each point, or -1."""
        if not self.outline.boundaries:
            return np.full((len(x), self.components), -1)
        selected = self.selected(x, slack).reshape(len(x), self.components, -1)
        return np.where(selected.any(axis=2), selected.argmax(axis=2), -1)

    def selected(self, x: Floats, slack: Floats) -> Mask:
        """(rows, L). The generated function takes one slack, so points are grouped by theirs."""
        rows, octaves = self.rows(x), np.floor(np.log2(slack))
        octaves = np.repeat(octaves, len(rows) // len(x))
        selected = np.zeros((len(rows), len(self.outline.boundaries)), bool)
        for octave in np.unique(octaves):
            selected[octaves == octave] = self.host.boundary_selected(rows[octaves == octave], 2**octave)
        return selected

    def condition(self, x: Floats, jets: Floats, normal: Floats, lines: Indices, linearise: bool = True) -> Linearised:
        """(n, K): the residual of each component's line."""
        rows, u, du, _ = self.arguments(x, jets, False)
        state, own = (rows, u, du, self.widened(normal)), (np.arange(len(rows)), lines.ravel())
        value = self.host.boundary_residual(*state)[own].reshape(lines.shape)
        if not linearise:
            return Linearised(value, value)
        slopes = np.column_stack(
            [self.host.boundary_by_value(*state)[own], self.host.boundary_by_gradient(*state)[own][:, self._space]]
        )
        return Linearised(value, self._diagonal(slopes))

    def widened(self, normal: Floats) -> Floats:
        """As the generated functions take it."""
        wide = np.zeros((len(normal), self.outline.dimension + bool(self.outline.time)))
        wide[:, self._space] = normal
        return np.repeat(wide, self.components, axis=0) if self.outline.regime else wide

    def start(self, x: Floats) -> Floats:
        """(n, K): the data in time, or the guess, or 0."""
        if self.outline.time:
            return self.by_component(self.host.time_data, x)
        return (
            self.by_component(self.host.guess, x) if self.outline.has("guess") else np.zeros((len(x), self.components))
        )

    def hessian_of(self, name: str, rows: Floats) -> Floats:
        """(n, D, D) of a generated function, from its gradient."""
        slope, size = getattr(self.host, f"{name}_gradient"), self.dimension
        steps = [
            1e-5
            * (np.abs(rows[:, axis, None]) + 1e-3 * (np.abs(rows[:, axis]).max() or 1))
            * np.eye(rows.shape[1])[axis]
            for axis in range(size)
        ]
        return np.stack(
            [
                (slope(rows + step) - slope(rows - step))[:, 0, :size] / (2 * step.sum(axis=1, keepdims=True))
                for step in steps
            ],
            axis=1,
        )

    def flat(self, values: Floats) -> Floats:
        """The jets of functions that are level at these values."""
        return np.pad(values[..., None], ((0, 0), (0, 0), (0, jet_size(self.dimension) - 1)))

    def timed(self, x: Floats, time: float | None = None) -> Floats:
        """By default, at the time of the data."""
        if not self.outline.time:
            return x
        return np.column_stack([x, np.full(len(x), self.time_at(0.0) if time is None else time)])

    def depends_on_time(self, *names: str) -> bool:
        """Any of these generated functions that the problem has."""
        return bool(self.outline.time) and self.program.facts.depends_on_time(
            *(name for name in names if hasattr(self.host, name))
        )

    def time_at(self, elapsed: float) -> float:
        time = self.outline.time
        return 0.0 if time is None else time.end - elapsed if time.data_at_end else time.start + elapsed

    def elapsed(self, time: Any) -> Any:
        return abs(time - self.time_at(0.0))


class System(Operator):
    """Several equations, for as many unknowns."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.components = len(self.outline.unknowns)
        self._owners = (
            np.array([line.unknown for line in self.outline.boundaries]) == np.arange(self.components)[:, None]
        )

    def arguments(self, x: Floats, jets: Floats, hessian: bool = True) -> tuple[Any, ...]:
        return x, *self.unpacked(jets, hessian)

    def terms(
        self,
        x: Floats,
        jets: Floats,
        linearise: bool = False,
        control: Floats | None = None,
        near: Floats | None = None,
    ) -> Terms:
        state, host = self.arguments(x, jets), self.host
        second, linear = host.residual_by_hessian(*state), None
        if linearise:
            parts = host.residual_by_value(*state)[..., None], host.residual_by_gradient(*state)[..., self._space]
            linear = np.concatenate([*parts, packed(second)], axis=-1)
        return Terms(host.residual(*state), second, linear)

    def mass(self, x: Floats) -> Floats:
        return np.asarray(self.host.mass(x))

    def flux(self, x: Floats, jets: Floats, linearise: bool) -> Linearised:
        state = self.arguments(x, jets, False)[:3]
        value = self.host.flux(*state)
        if not linearise:
            return Linearised(value, value)
        parts = self.host.flux_by_value(*state)[..., None], self.host.flux_by_gradient(*state)[..., self._space]
        return Linearised(value, np.concatenate(parts, axis=-1))

    def lines(self, x: Floats, slack: Floats) -> Indices:
        if not self.outline.boundaries:
            return super().lines(x, slack)
        selected = self.selected(x, slack)[:, None] & self._owners
        return np.where(selected.any(axis=2), selected.argmax(axis=2), -1)

    def condition(self, x: Floats, jets: Floats, normal: Floats, lines: Indices, linearise: bool = True) -> Linearised:
        state, own = (*self.arguments(x, jets, False)[:3], self.widened(normal)), (np.arange(len(x))[:, None], lines)
        parts = (
            self.host.boundary_by_value(*state)[own][..., None],
            self.host.boundary_by_gradient(*state)[own][..., self._space],
        )
        return Linearised(self.host.boundary_residual(*state)[own], np.concatenate(parts, axis=-1))


class WeightedLaplacian(Operator):
    """`div(rho*grad(u))/rho`, plus h in a Poisson problem, with a component for each entry of h."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.components = int(np.prod(self.outline.observable_shape))
        self.has_flux = bool(self.host.switches(np.zeros((1, self.dimension))).size)

    def arguments(self, x: Floats, jets: Floats, hessian: bool = True) -> tuple[Any, ...]:
        return x, *self.unpacked(jets if self.outline.observable_shape else jets[:, 0], hessian)

    def terms(
        self,
        x: Floats,
        jets: Floats,
        linearise: bool = False,
        control: Floats | None = None,
        near: Floats | None = None,
    ) -> Terms:
        identity = np.eye(self.dimension)[None]
        score = np.nan_to_num(self.host.log_density_gradient(x), nan=0.0, posinf=0.0, neginf=0.0)
        linear = np.column_stack([np.zeros(len(x)), score, np.repeat(packed(identity), len(x), axis=0)])
        residual = np.einsum("nt,nkt->nk", linear, jets)
        if self.outline.kind == "poisson":
            residual += self.host.observable(x, None).reshape(len(x), -1)
        return Terms(residual, self._diagonal(identity), self._diagonal(np.repeat(linear, self.components, axis=0)))

    def mass(self, x: Floats) -> Floats:
        return np.ones((len(x), 1, 1))

    def flux(self, x: Floats, jets: Floats, linearise: bool) -> Linearised:
        density = np.exp(np.clip(self.host.log_density(x), -600, 600))[:, None, None]
        slopes = np.repeat(density * np.eye(1 + self.dimension)[1:], self.components, axis=0)
        return Linearised(density * jets[..., 1 : 1 + self.dimension], self._diagonal(slopes).swapaxes(2, 3))


def operator_of(program: Program) -> Operator:
    if program.outline.weighted_laplacian:
        return WeightedLaplacian(program)
    return System(program) if program.outline.has("system") else Operator(program)


def packed(second: Floats) -> Floats:
    """The coefficients (..., D, D) of a Hessian, as those of its entries in a jet."""
    rows, columns = pairs(second.shape[-1])
    return np.asarray(second[..., rows, columns] + (rows != columns) * second[..., columns, rows])
