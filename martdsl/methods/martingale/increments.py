"""The martingale's increments without their noise: the conditional drift inside, and the local time's rate on faces."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.inputs import Inputs
from martdsl.methods.martingale.network import Hidden, Network
from martdsl.numerics.jets import Jet, widen
from martdsl.numerics.metric import Metric
from martdsl.problem.conditions import Condition, condition
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

NUDGE = 1e-5  # of central differences, in units of the coordinates' spread


class Local(NamedTuple):
    """The network at some points, its residual, and the equation linearised about it."""

    value: Array  # (n,): u, or log(u) in the log form
    gradient: Array
    residual: Array
    curvature: Array  # its second-order term
    potential: Array
    drift: Array
    mass: Array  # the residual's derivative by the eigenvalue or the free constant
    modes: Jet  # every output, where `value` is the one chosen
    inputs: Inputs
    hidden: Hidden


class Increments:
    def __init__(self, network: Network) -> None:
        self.network, self.design, self.place = network, network.design, network.reader.place
        self.xp, self.dimension = network.xp, self.place.outline.dimension
        assert self.place.outline.equation is not None
        self.equation = self.place.outline.equation
        control = self.place.outline.control
        self.steers_noise = control is not None and control.in_diffusion
        self.length = self.place.put(self.design.length[: self.dimension])

    def metric(self, x: Array, u: Array | None = None, du: Array | None = None, *control: Array) -> Metric:
        if u is None:
            u, du = self.xp.zeros_like(x[:, 0]) + self.design.offset, self.xp.zeros_like(x)
        return Metric(self.xp, self.place.module.diffusion(x, u, du, *control), self.dimension)

    def read(self, x: Array) -> Inputs:
        return self.network.reader.read(x, self.metric(x))

    def jet(self, theta: Array, x: Array) -> Jet:
        return self.network.evaluate(theta, self.read(x))[0]

    def hessian(self, theta: Array, x: Array) -> Array:
        """(n, K, D, D), by differences of the exact gradient."""
        xp, size = self.xp, self.dimension
        steps = widen(xp, NUDGE * self.length * xp.eye(size), x.shape[1])
        shifted = xp.reshape(x[:, None] + xp.concat([steps, -steps]), (-1, x.shape[1]))
        slopes = xp.reshape(self.jet(theta, shifted).gradient[..., :size], (x.shape[0], 2, size, -1, size))
        return xp.permute_dims(slopes[:, 0] - slopes[:, 1], (0, 2, 3, 1)) / (2 * NUDGE * self.length)

    def local(self, theta: Array, x: Array, inputs: Inputs | None = None, mix: Array | None = None) -> Local:
        """`inputs` may be kept from an earlier call at the same points. `mix` (n, K) marks each point's mode."""
        xp, module, design = self.xp, self.place.module, self.design
        inputs = inputs or self.read(x)
        jet, hidden = self.network.evaluate(theta, inputs)
        control = self.control(theta, x, jet.value[:, 0], jet.gradient[:, 0])
        if self.equation.quasilinear or self.steers_noise:
            inputs = self.network.reader.read(x, self.metric(x, jet.value[:, 0], jet.gradient[:, 0], *control))
            jet, hidden = self.network.evaluate(theta, inputs)
        if mix is None:
            value, gradient, second = (part[:, 0] for part in jet)
        else:
            value, second = xp.sum(jet.value * mix, axis=1), xp.sum(jet.curvature * mix, axis=1)
            gradient = xp.sum(jet.gradient * mix[:, :, None], axis=1)
        u = xp.ones_like(value) if design.form == "log" else value
        residual = second + module.lower_order(x, u, gradient, *control)
        potential, drift = module.potential(x, u, gradient, *control), module.drift(x, u, gradient, *control)
        spectrum = self.network.unpack(theta).spectrum / design.time_unit
        mass = self.mass(x)
        if design.form == "log":
            pull = inputs.metric.times(gradient[:, None])[:, 0]
            residual = residual + xp.sum(pull * gradient, axis=1) + spectrum[0, 0] * mass
            potential, drift = xp.zeros_like(value), drift + 2 * pull
        elif mix is not None:
            residual = residual + mass * xp.sum((jet.value @ spectrum) * mix, axis=1)
            potential = potential + mass * (mix @ xp.linalg.diagonal(spectrum))
        elif design.free_constant:
            residual = residual + spectrum[0, 0] * mass
        if self.equation.quasilinear:
            by_value, by_gradient = self._diffusion_slopes(theta, x, value, gradient)
            potential, drift = potential + by_value, drift + widen(xp, by_gradient, x.shape[1])
        return Local(value, gradient, residual, second, potential, drift, mass, jet, inputs, hidden)

    def control(self, theta: Array, x: Array, u: Array, du: Array, effort: int = 1) -> tuple[Array, ...]:
        """The last argument of a control problem's functions. At the best control, its own change has no effect."""
        if self.place.outline.control is None:
            return ()
        return (self.place.module.best(x, u, du, self.hessian(theta, x)[:, 0] if self.steers_noise else None, effort),)

    def lower_order(self, theta: Array, x: Array, u: Array, du: Array) -> Array:
        return self.place.module.lower_order(x, u, du, *self.control(theta, x, u, du))

    def mass(self, x: Array) -> Array:
        if self.place.outline.eigenvalue:
            return self.place.module.mass(x)
        return self.xp.ones_like(x[:, 0]) * self.design.unit

    def weight_slope(self, x: Array) -> Array:
        return weight_slope(self.place, x, self.design.offset)

    def _diffusion_slopes(self, theta: Array, x: Array, u: Array, du: Array) -> tuple[Array, Array]:
        """The derivatives of `a(u, du) : hessian(u)` by u and du, at a fixed Hessian."""
        xp, size, count = self.xp, self.dimension, x.shape[0]
        hessian = self.hessian(theta, x)[:, 0]
        nudges = NUDGE * self.design.unit * xp.concat([xp.ones(1), 1 / self.length])
        steps = xp.concat([xp.eye(size + 1), -xp.eye(size + 1)]) * nudges
        points = xp.reshape(x[:, None] + 0 * steps[:, :1], (-1, x.shape[1]))
        slopes = xp.reshape(du[:, None] + widen(xp, steps[:, 1:], x.shape[1]), points.shape)
        metric = self.metric(points, xp.reshape(u[:, None] + steps[:, 0], (-1,)), slopes)
        a, bends = (metric.diffusion / 2, hessian) if metric.full else (metric.diagonal(), xp.linalg.diagonal(hessian))
        terms = xp.sum(xp.reshape(a, (count, len(steps), -1)) * xp.reshape(bends, (count, 1, -1)), axis=2)
        slopes = (terms[:, : size + 1] - terms[:, size + 1 :]) / (2 * nudges)
        return slopes[:, 0], slopes[:, 1:]

    def condition(self, x: Array, u: Array, du: Array, normal: Array, lines: Array) -> Condition:
        return condition(self.place, x, u, du, normal, lines, self.metric(x, u, du))

    def boundary(self, x: Array, value: Array, gradient: Array, normal: Array, lines: Array) -> Condition:
        """The conditions marked in `lines`, in terms of what the network gives."""
        logarithmic = self.design.form == "log"
        u = self.xp.ones_like(value) if logarithmic else value
        found = self.condition(x, u, gradient, normal, lines)
        return found._replace(by_value=self.xp.zeros_like(value)) if logarithmic else found


def flat_metric(host: Place, x: Floats, level: float = 0.0) -> Metric:
    """The metric where u is constant, for use before there is a network."""
    return Metric(np, host.module.diffusion(x, np.full(len(x), level), np.zeros_like(x)), host.outline.dimension)


def weight_slope(place: Place, x: Array, level: float = 0.0) -> Array:
    """The gradient of log(w), if the operator is symmetric under the weight w; the nearest thing to it otherwise."""
    xp, module, dimension = place.xp, place.module, place.outline.dimension
    state = x, xp.zeros_like(x[:, 0]) + level, xp.zeros_like(x)
    drift = module.drift(*state)[:, :dimension]
    if hasattr(module, "diffusion_divergence"):
        drift = drift - module.diffusion_divergence(*state) / 2
    return Metric(xp, module.diffusion(*state), dimension).solve(drift)


def log_weight(place: Place, x: Array, centre: Array, level: float = 0.0) -> Array:
    """That logarithm, by Gauss's rule along the line from the centre. On the host."""
    equation = place.outline.equation
    if equation is None or equation.self_adjoint or (equation.constant_diffusion and not equation.has_drift):
        return np.zeros(len(x))
    if hasattr(place.module, "log_density") and place.outline.weighted_laplacian:
        return place.module.log_density(x)
    # In few dimensions the nodes crowd towards x, which may lie beside the pole of a polar radius.
    count, power = (24, 3) if place.outline.dimension <= 3 else (8, 1)
    nodes, weights = np.polynomial.legendre.leggauss(count)
    back, weights = ((1 - nodes) / 2) ** power, weights * power / 2 * ((1 - nodes) / 2) ** (power - 1)
    slopes = (weight_slope(place, x + share * (centre - x), level) for share in back)
    return sum(weight * np.sum(slope * (x - centre), axis=1) for weight, slope in zip(weights, slopes, strict=True))
