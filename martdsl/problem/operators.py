"""The residual of a field, and the equation linearised about it. Each kind of equation wraps a simpler one."""

from typing import NamedTuple

from martdsl.backend import Array
from martdsl.numerics.jets import Jet, widen
from martdsl.numerics.metric import Metric
from martdsl.problem.conditions import Condition
from martdsl.problem.field import Field
from martdsl.problem.problem import Problem

NUDGE = 1e-5  # of central differences, in the problem's scales: it balances their truncation against rounding


class State(NamedTuple):
    """One component of a field at n points."""

    field: Field
    x: Array
    value: Array  # (n,)
    gradient: Array
    metric: Metric
    values: Array  # (n, K): of all the components
    mode: Array | int = 0  # the one that is meant, or (n, K) marks of it at each point
    control: tuple[Array, ...] = ()  # the last argument of a control problem's functions

    def own(self, array: Array) -> Array:
        """This component's part of an array (n, K, ...)."""
        if isinstance(self.mode, int):
            return array[:, self.mode]
        return self.metric.xp.sum(array * (self.mode if array.ndim == 2 else self.mode[:, :, None]), axis=1)


class Linearised(NamedTuple):
    """The field's error e solves `a : hessian(e) + drift . grad(e) + potential * e = -residual`, to first order."""

    value: Array  # (n,): u, or log(u) in the log form
    gradient: Array
    curvature: Array
    residual: Array
    potential: Array
    drift: Array
    mass: Array  # the residual's derivative by the eigenvalue or the free constant
    metric: Metric
    jet: Jet  # of every component


class Operator:
    """`a : hessian(u) + lower_order(x, u, grad(u))`, with the generated coefficients.

    A wrapper overrides the first four methods. The last two assemble the residual, here and nowhere else.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.xp = problem.xp

    def settled(self, state: State) -> State:
        """With whatever the coefficients need besides the field itself."""
        return state

    def lower_order(self, state: State) -> Array:
        return self.problem.module.lower_order(state.x, state.value, state.gradient, *state.control)

    def slopes(self, state: State) -> tuple[Array, Array]:
        """The residual's derivatives by u and by grad(u)."""
        arguments = state.x, state.value, state.gradient, *state.control
        return self.problem.module.potential(*arguments), self.problem.module.drift(*arguments)

    def boundary(self, x: Array, value: Array, gradient: Array, normal: Array, lines: Array) -> Condition:
        """The conditions that `lines` marks."""
        return self.problem.condition(x, value, gradient, normal, lines)

    def residual(self, field: Field, x: Array, jet: Jet | None = None) -> Array:
        """(n, K), for every component. `jet` saves finding it again."""
        metric = self.problem.metric(x)
        jet = jet or field.jet(x, metric)
        states = (self._state(field, x, metric, jet, k) for k in range(jet.value.shape[1]))
        return self.xp.stack([own.curvature[:, k] + self.lower_order(s) for k, (s, own) in enumerate(states)], axis=1)

    def linearise(self, field: Field, x: Array, mode: Array | None = None, metric: Metric | None = None) -> Linearised:
        """About the first component, or those that `mode` marks. `metric` saves finding `problem.metric(x)` again."""
        metric = metric or self.problem.metric(x)
        state, jet = self._state(field, x, metric, field.jet(x, metric), 0 if mode is None else mode)
        curvature = state.own(jet.curvature)
        residual = curvature + self.lower_order(state)
        slopes, mass = self.slopes(state), self.problem.mass(x)
        return Linearised(state.value, state.gradient, curvature, residual, *slopes, mass, state.metric, jet)

    def _state(self, field: Field, x: Array, metric: Metric, jet: Jet, mode: Array | int) -> tuple[State, Jet]:
        """Where the diffusion depends on the field, the jet is taken again under that diffusion."""
        state = State(field, x, None, None, metric, jet.value, mode)
        state = self.settled(state._replace(value=state.own(jet.value), gradient=state.own(jet.gradient)))
        if not self.problem.varying_diffusion:
            return state, jet
        metric = self.problem.metric(x, state.value, state.gradient, *state.control)
        return state._replace(metric=metric), field.jet(x, metric)


class Wrapper(Operator):
    """Changes nothing."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner.problem)
        self.inner = inner

    def settled(self, state: State) -> State:
        return self.inner.settled(state)

    def lower_order(self, state: State) -> Array:
        return self.inner.lower_order(state)

    def slopes(self, state: State) -> tuple[Array, Array]:
        return self.inner.slopes(state)

    def boundary(self, x: Array, value: Array, gradient: Array, normal: Array, lines: Array) -> Condition:
        return self.inner.boundary(x, value, gradient, normal, lines)


class Bellman(Wrapper):
    """At the best control. Its own change has no effect there, so the slopes are those of a fixed control."""

    def settled(self, state: State) -> State:
        hessian = state.field.hessian(state.x)[:, 0] if self.problem.steers_noise else None
        best = self.problem.module.best(state.x, state.value, state.gradient, hessian)
        return self.inner.settled(state)._replace(control=(best,))


class Quasilinear(Wrapper):
    """A diffusion that depends on u or grad(u) adds the derivatives of `a : hessian(u)`, at a fixed Hessian."""

    def slopes(self, state: State) -> tuple[Array, Array]:
        xp, x, size = self.xp, state.x, self.problem.dimension
        nudges = NUDGE * self.problem.placed.unit * xp.concat([xp.ones(1), 1 / self.problem.placed_length])
        steps = xp.concat([xp.eye(size + 1), -xp.eye(size + 1)]) * nudges
        points = xp.reshape(x[:, None] + 0 * steps[:, :1], (-1, x.shape[1]))
        values = xp.reshape(state.value[:, None] + steps[:, 0], (-1,))
        gradients = xp.reshape(state.gradient[:, None] + widen(xp, steps[:, 1:], x.shape[1]), points.shape)
        metric = self.problem.metric(points, values, gradients)
        hessian = state.field.hessian(x)[:, 0]
        a, bends = (metric.diffusion / 2, hessian) if metric.full else (metric.diagonal(), xp.linalg.diagonal(hessian))
        terms = xp.sum(xp.reshape(a, (x.shape[0], len(steps), -1)) * xp.reshape(bends, (x.shape[0], 1, -1)), axis=2)
        added = (terms[:, : size + 1] - terms[:, size + 1 :]) / (2 * nudges)
        potential, drift = self.inner.slopes(state)
        return potential + added[:, 0], drift + widen(xp, added[:, 1:], x.shape[1])


class Eigenvalues(Wrapper):
    """Adds `mass * (u @ spectrum)`. The components span an invariant space where the residual vanishes."""

    def __init__(self, inner: Operator, spectrum: Array) -> None:
        super().__init__(inner)
        self.spectrum = spectrum

    def lower_order(self, state: State) -> Array:
        return self.inner.lower_order(state) + self.problem.mass(state.x) * state.own(state.values @ self.spectrum)

    def slopes(self, state: State) -> tuple[Array, Array]:
        potential, drift = self.inner.slopes(state)
        level = state.own(self.xp.linalg.diagonal(self.spectrum)[None])
        return potential + self.problem.mass(state.x) * level, drift


class FreeConstant(Wrapper):
    """Adds `mass * constant`: what makes the data compatible, or the eigenvalue of an equation for log(u)."""

    def __init__(self, inner: Operator, constant: Array) -> None:
        super().__init__(inner)
        self.constant = constant

    def lower_order(self, state: State) -> Array:
        return self.inner.lower_order(state) + self.problem.mass(state.x) * self.constant


class Logarithm(Wrapper):
    """The equation for log(u), where that for u is linear and homogeneous. Its drift is Doob's."""

    def lower_order(self, state: State) -> Array:
        energy = state.metric.across(state.gradient)
        return self.inner.lower_order(state._replace(value=self.xp.ones_like(state.value))) + energy

    def slopes(self, state: State) -> tuple[Array, Array]:
        drift = self.inner.slopes(state._replace(value=self.xp.ones_like(state.value)))[1]
        return self.xp.zeros_like(state.value), drift + 2 * state.metric.times(state.gradient[:, None])[:, 0]

    def boundary(self, x: Array, value: Array, gradient: Array, normal: Array, lines: Array) -> Condition:
        found = self.inner.boundary(x, self.xp.ones_like(value), gradient, normal, lines)
        return found._replace(by_value=self.xp.zeros_like(value))


def operator_of(problem: Problem, spectrum: Array) -> Operator:
    """`spectrum` (K, K) holds the eigenvalue, the matrix that couples the modes, or the free constant."""
    operator = Operator(problem)
    if problem.outline.control:
        operator = Bellman(operator)
    if problem.equation.quasilinear:
        operator = Quasilinear(operator)
    if problem.form == "log":
        operator = Logarithm(operator)
    if problem.form == "modes":
        return Eigenvalues(operator, spectrum)
    return FreeConstant(operator, spectrum[0, 0]) if problem.ergodic else operator
