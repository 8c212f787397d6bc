"""Two tanh layers and a linear skip, evaluated and differentiated with plain matrix products.

The value, the gradient and the second-order term go forward together. `tangents` is the matching backward pass, by
point: it gives the rows of a Gauss-Newton or Galerkin system at about the cost of two evaluations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.bank import Harmonics, LinearTerms
from martdsl.methods.martingale.ansatz.chart import Chart, Frame
from martdsl.methods.martingale.ansatz.piece import Node, Piece, Points, rebuilt
from martdsl.methods.martingale.ansatz.products import Products
from martdsl.numerics.jets import Calculus, Functional, Jet, widen
from martdsl.numerics.metric import Metric
from martdsl.problem.operators import NUDGE, Linearised, operator_of
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

WEIGHT_SPREAD = 0.8  # at first, of a unit's input: most units are then curved, and few saturated
BIAS_SPREAD = 0.5


class Ansatz(Node, tag="ansatz/1"):
    """`offset + unit * sum(gate * (network(features) + linear)) + lift`, for each of `outputs` modes."""

    chart: Chart
    features: Piece
    feature_count: int
    gates: Piece | None  # None stands for the single gate 1
    gate_count: int
    lift: Piece | None
    linear: Harmonics | Products | None
    linear_gates: int  # how many of the first gates take linear terms
    corners: tuple[Piece, ...]  # the distances from the places where the solution may be singular
    outputs: int
    width: int


class Weights(NamedTuple):
    """Views of the flat weight vector. The last row of a layer is its bias. A column of a head is a gate and a mode."""

    first: Any
    second: Any
    head: Any  # on the hidden units, the features and 1
    linear: Any
    spectrum: Any  # the eigenvalue, the matrix that couples the modes, or the free constant; per unit of time


class Inputs(NamedTuple):
    """Everything that the network reads at a batch of points. None of it depends on the weights."""

    metric: Metric
    features: Jet
    gram: Array  # (n, m, m): grad(z_i) . a grad(z_j)
    gates: Jet | None
    lift: Jet | None
    linear: LinearTerms | None


class Hidden(NamedTuple):
    """What the forward pass keeps. Derivatives are by the features, and curvatures are per unit of time."""

    z: Array
    first: Array
    first_flux: Array  # gram @ slope of the first layer's input
    first_spread: Array  # its squared gradient
    second: Array
    second_slope: Array  # of the second layer's input
    second_flux: Array
    second_spread: Array
    second_carried: Array  # curvature of the second layer's input


@dataclass(frozen=True, eq=False)
class NetworkField:
    """A network at some weights, as a `Field`."""

    network: "Network"
    theta: Array

    def jet(self, x: Array, metric: Metric) -> Jet:
        return self.network.evaluate(self.theta, self.network.read(x, metric))[0]

    def hessian(self, x: Array) -> Array:
        """By differences of the exact gradient."""
        problem = self.network.problem
        xp, size, nudges = problem.xp, problem.dimension, NUDGE * problem.placed_length
        steps = widen(xp, nudges * xp.eye(size), x.shape[1])
        shifted = xp.reshape(x[:, None] + xp.concat([steps, -steps]), (-1, x.shape[1]))
        gradient = self.network.evaluate(self.theta, self.network.read(shifted))[0].gradient
        slopes = xp.reshape(gradient[..., :size], (x.shape[0], 2, size, -1, size))
        return xp.permute_dims(slopes[:, 0] - slopes[:, 1], (0, 2, 3, 1)) / (2 * nudges)

    def covers(self, x: Array) -> Array:
        return x[:, 0] == x[:, 0]


@dataclass(frozen=True, eq=False)
class _Recorder(NetworkField):
    """For one batch: it reuses the inputs, and keeps each forward pass for the backward one."""

    inputs: Inputs
    passes: list[tuple[Inputs, Hidden]]

    def jet(self, x: Array, metric: Metric) -> Jet:
        inputs = self.inputs if metric is self.inputs.metric else self.network.read(x, metric)
        jet, hidden = self.network.evaluate(self.theta, inputs)
        self.passes.append((inputs, hidden))
        return jet


class Network:
    """An ansatz in one place."""

    def __init__(self, problem: Problem, ansatz: Ansatz, precision: str = "float64") -> None:
        self.problem, self.xp, self.scales = problem, problem.xp, problem.placed
        self.ansatz = ansatz = rebuilt(ansatz, problem.place.put)
        self.frame = Frame(problem, ansatz.chart)
        self.velocity = ansatz.chart.velocity
        self.dtype = getattr(problem.xp, precision)
        self._linear: Callable[[Points], LinearTerms] | None = None
        terms = self.lasting_terms = 0
        if ansatz.linear:
            terms, self.lasting_terms, self._linear = ansatz.linear.bind(problem, self.frame.angles)
        features, width, modes = ansatz.feature_count, ansatz.width, ansatz.outputs
        self.shapes = Weights(
            (features + 1, width),
            (width + 1, width),
            (width + features + 1, ansatz.gate_count * modes),
            (terms, ansatz.linear_gates * modes),
            (modes, modes),
        )
        self.ends = np.cumsum([prod(shape) for shape in self.shapes]).tolist()

    def unpack(self, theta: Array) -> Weights:
        parts = zip([0, *self.ends], self.ends, self.shapes, strict=False)
        return Weights(*(theta[start:stop].reshape(shape) for start, stop, shape in parts))

    def spectrum(self, theta: Array) -> Array:
        return self.unpack(theta).spectrum / self.scales.time

    def init(self, rng: np.random.Generator) -> Floats:
        """The heads are zero, so training starts from what is built in."""
        theta = np.zeros(self.ends[-1])
        for layer in self.unpack(theta)[:2]:
            layer[:-1] = rng.normal(0, WEIGHT_SPREAD / np.sqrt(len(layer) - 1), layer[:-1].shape)
            layer[-1] = rng.normal(0, BIAS_SPREAD, layer.shape[1])
        return theta

    def grown(self, smaller: "Network", old_theta: Floats, rng: np.random.Generator) -> Floats:
        """Weights that give the same function as a smaller network's, with the new units unread."""
        theta, width = self.init(rng), smaller.ansatz.width
        new, old = self.unpack(theta), smaller.unpack(old_theta)
        new.first[:, :width] = old.first
        new.second[:, :width] = 0
        new.second[:width, :width], new.second[-1, :width] = old.second[:-1], old.second[-1]
        new.head[:width], new.head[self.ansatz.width :] = old.head[:width], old.head[width:]
        singles = len(old.linear) - smaller.lasting_terms
        new.linear[:singles] = old.linear[:singles]
        new.linear[len(new.linear) - smaller.lasting_terms :] = old.linear[singles:]
        new.spectrum[:] = old.spectrum
        return theta

    def bind(self, theta: Array) -> NetworkField:
        return NetworkField(self, theta)

    def points(self, x: Array, metric: Metric | None = None) -> Points:
        return Points(self.frame, self.frame.moved(x), metric or self.problem.metric(x))

    def read(self, x: Array, metric: Metric | None = None) -> Inputs:
        at, ansatz = self.points(x, metric), self.ansatz
        features = at(ansatz.features)
        gram = at.metric.times(features.gradient) @ features.gradient[..., : at.metric.space].mT
        gates, lift = (at(piece) if piece else None for piece in (ansatz.gates, ansatz.lift))
        return Inputs(at.metric, features, gram, gates, lift, self._linear(at) if self._linear else None)

    def linearise(
        self, theta: Array, x: Array, inputs: Inputs | None = None, mode: Array | None = None
    ) -> tuple[Linearised, Inputs, Hidden]:
        """With what `tangents` needs. `inputs` may be kept from an earlier call at the same points."""
        recorder = _Recorder(self, theta, inputs or self.read(x), [])
        local = operator_of(self.problem, self.spectrum(theta)).linearise(recorder, x, mode, recorder.inputs.metric)
        return local, *recorder.passes[-1]

    def evaluate(self, theta: Array, inputs: Inputs) -> tuple[Jet, Hidden]:
        """A column for each mode."""
        xp, weights, width, features = self.xp, self.unpack(theta), self.ansatz.width, inputs.features
        hidden = self._hidden(weights, inputs)
        units, slopes, bends = self._units(hidden)
        head, skip = weights.head[:width], weights.head[width:-1]
        by_feature = (_rows_times(slopes, head) + skip).mT
        jet = Jet(
            units @ head + features.value @ skip + weights.head[-1],
            by_feature @ features.gradient,
            bends @ head + xp.sum(by_feature * features.curvature[:, None], axis=2),
        )
        if inputs.linear:
            added = inputs.linear.combine(weights.linear, jet.gradient.shape[2])
            count = added.value.shape[1]
            jet = Calculus(inputs.metric).join([jet.columns(slice(count)).plus(added), jet.columns(slice(count, None))])
        if inputs.gates:
            jet = self._gated(jet, inputs)
        jet = jet.affine(self.scales.unit, self.scales.offset)
        jet = jet.plus(inputs.lift) if inputs.lift else jet
        if self.velocity is not None:  # from the moving frame to the fixed one
            space, by_time = jet.gradient[..., :-1], jet.gradient[..., -1:]
            jet = jet._replace(gradient=xp.concat([space, by_time - space @ self.velocity[:, None]], axis=2))
        return jet, hidden

    def _gated(self, jet: Jet, inputs: Inputs) -> Jet:
        xp, gates = self.xp, inputs.gates
        assert gates is not None
        value, gradient, curvature = (
            xp.reshape(p, (p.shape[0], self.ansatz.gate_count, -1, *p.shape[2:])) for p in jet
        )
        flux = inputs.metric.times(gates.gradient)
        cross = 2 * xp.sum(gradient[..., : flux.shape[2]] * flux[:, :, None], axis=3)
        return Jet(
            xp.sum(gates.value[..., None] * value, axis=1),
            xp.sum(gates.value[..., None, None] * gradient + gates.gradient[:, :, None] * value[..., None], axis=1),
            xp.sum(gates.value[..., None] * curvature + gates.curvature[..., None] * value + cross, axis=1),
        )

    def _hidden(self, weights: Weights, inputs: Inputs) -> Hidden:
        xp = self.xp
        scaled = weights.first, weights.second, inputs.features.value, inputs.gram * self.scales.time
        first, second, z, gram = (xp.astype(part, self.dtype, copy=False) for part in scaled)
        h1 = xp.tanh(z @ first[:-1] + first[-1])
        s1, first_flux = 1 - h1**2, _rows_times(gram, first[:-1])
        first_spread = xp.sum(first_flux * first[:-1], axis=1)
        chained = xp.reshape(first[:-1].T[:, :, None] * second[:-1, None, :], (self.ansatz.width, -1))
        slope = xp.reshape(s1 @ chained, first_flux.shape)
        flux = gram @ slope
        h2, carried = xp.tanh(h1 @ second[:-1] + second[-1]), (-2 * h1 * s1 * first_spread) @ second[:-1]
        parts = z, h1, first_flux, first_spread, h2, slope, flux, xp.sum(flux * slope, axis=1), carried
        return Hidden(*(xp.astype(part, xp.float64, copy=False) for part in parts))

    def _units(self, hidden: Hidden) -> tuple[Array, Array, Array]:
        h2 = hidden.second
        s2 = 1 - h2**2
        bends = s2 * (hidden.second_carried - 2 * h2 * hidden.second_spread) / self.scales.time
        return h2, s2[:, None] * hidden.second_slope, bends

    def head_tangents(self, inputs: Inputs, hidden: Hidden, functional: Functional, mode: Array) -> Array:
        """The functional's derivative by `head` and `linear`, where row i reads the modes with weights `mode[i]`."""
        return self.xp.concat(self._head_rows(inputs, hidden, functional, mode)[0], axis=1)

    def tangents(
        self, theta: Array, inputs: Inputs, hidden: Hidden, functional: Functional, mode: Array
    ) -> list[Array]:
        """The same by all weights but `spectrum`, as blocks of columns."""
        xp, weights = self.xp, self.unpack(theta)
        head_rows, (by_value, by_feature, by_curvature) = self._head_rows(inputs, hidden, functional, mode)
        head, first, second = weights.head[: self.ansatz.width].T, weights.first[:-1], weights.second[:-1]
        z, h1, first_flux, first_spread, h2, slope, flux, spread, carried = hidden
        s1, s2 = 1 - h1**2, 1 - h2**2
        t1, t2 = -2 * h1 * s1, -2 * h2 * s2
        on_slope, on_bend = _rows_times(by_feature.mT, head), by_curvature @ head / self.scales.time

        third = t2 * carried - 2 * s2 * (1 - 3 * h2**2) * spread
        on_input2 = (by_value @ head) * s2 + t2 * xp.sum(on_slope * slope, axis=1) + on_bend * third
        on_slope2, on_carried = on_slope * s2[:, None] + 2 * (on_bend * t2)[:, None] * flux, on_bend * s2
        left = xp.concat([s1[:, None] * first, h1[:, None], (t1 * first_spread)[:, None]], axis=1)
        second_rows = left.mT @ xp.concat([on_slope2, on_input2[:, None], on_carried[:, None]], axis=1)

        on_slope1, on_bend1 = _rows_times(on_slope2, second.T), on_carried @ second.T
        on_input1 = (on_input2 @ second.T) * s1 + t1 * xp.sum(on_slope1 * first, axis=1)
        on_input1 = on_input1 - 2 * on_bend1 * s1 * (1 - 3 * h1**2) * first_spread
        first_rows = (
            z[..., None] * on_input1[:, None] + on_slope1 * s1[:, None] + 2 * (on_bend1 * t1)[:, None] * first_flux
        )
        return [_flat(first_rows), on_input1, _flat(second_rows), on_input2, *head_rows]

    def _head_rows(
        self, inputs: Inputs, hidden: Hidden, functional: Functional, mode: Array
    ) -> tuple[list[Array], Functional]:
        """Also gives the functional as it acts on each output, with its gradient part taken to the features."""
        xp, features, gates = self.xp, inputs.features, inputs.gates
        value, gradient, curvature = (part[:, None] * self.scales.unit for part in functional)
        if self.velocity is not None:
            by_time = gradient[..., -1:]
            gradient = xp.concat([gradient[..., :-1] - by_time * self.velocity, by_time], axis=2)
        if gates:
            flux = widen(xp, inputs.metric.times(gates.gradient), gates.gradient.shape[2])
            value = value * gates.value + xp.sum(gradient * gates.gradient, axis=2) + curvature * gates.curvature
            gradient = gates.value[..., None] * gradient + 2 * curvature[..., None] * flux
            curvature = curvature * gates.value
        by_feature = gradient @ features.gradient.mT + curvature[..., None] * features.curvature[:, None]
        units, slopes, bends = self._units(hidden)
        on_units = units[..., None] * value[:, None] + slopes.mT @ by_feature.mT + bends[..., None] * curvature[:, None]
        rows = [
            xp.concat([on_units, features.value[..., None] * value[:, None] + by_feature.mT, value[:, None]], axis=1)
        ]
        if inputs.linear:
            tested = [
                inputs.linear.tested(value[:, g], gradient[:, g], curvature[:, g])
                for g in range(self.ansatz.linear_gates)
            ]
            rows.append(xp.stack(tested, axis=2))
        if mode is None:
            return [_flat(block) for block in rows], Functional(value, by_feature, curvature)
        count = value.shape[0]
        by_feature = xp.reshape(by_feature[:, :, None] * mode[:, None, :, None], (count, -1, by_feature.shape[2]))
        value, curvature = (_flat(part[..., None] * mode[:, None]) for part in (value, curvature))
        blocks = [_flat(block[..., None] * mode[:, None, None]) for block in rows]
        return blocks, Functional(value, by_feature, curvature)


def _flat(array: Array) -> Array:
    return array.reshape(array.shape[0], -1)


def _rows_times(stack: Array, matrix: Array) -> Array:
    """`stack @ matrix` as one large product, not many small ones."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])
