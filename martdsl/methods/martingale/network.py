"""Two tanh layers and a linear skip, evaluated and differentiated with plain matrix products.

The value, the gradient and the second-order term go forward together. `tangents` is the matching backward pass, by
point: it gives the rows of a Gauss-Newton or Galerkin system at about the cost of two evaluations.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.gates import TIME_POWERS
from martdsl.methods.martingale.inputs import Inputs, Reader
from martdsl.numerics.jets import Calculus, Jet
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats


class Size(NamedTuple):
    width: int
    harmonics: int


class Weights(NamedTuple):
    """Views of the flat weight vector. The last row of a layer is its bias. A column of a head is a gate and a mode."""

    first: Any
    second: Any
    head: Any  # on the hidden units, the features and 1
    additive: Any
    spectrum: Any  # the eigenvalue, the matrix that couples the modes, or the free constant; per unit of time


class Functional(NamedTuple):
    """`by_value * u + by_gradient . grad(u) + by_curvature * a : hessian(u)` at each point."""

    by_value: Array
    by_gradient: Array
    by_curvature: Array


class Hidden(NamedTuple):
    """What the forward pass keeps. Derivatives are by the features, and curvatures are per unit of time."""

    z: Array
    first: Array
    first_pull: Array  # gram @ slope of the first layer's input
    first_spread: Array  # its squared gradient
    second: Array
    second_slope: Array  # of the second layer's input
    second_pull: Array
    second_spread: Array
    second_carried: Array  # curvature of the second layer's input


class Network:
    def __init__(self, place: Place, design: Design, size: Size, precision: str = "float64") -> None:
        self.xp, self.design, self.size = place.xp, design, size
        self.reader, self.dtype = Reader(place, design, size.harmonics), getattr(place.xp, precision)
        features, width, modes = len(design.kept), size.width, design.outputs
        self.gate_count = len(design.gate_sizes)
        self.additive_gates = TIME_POWERS if place.outline.time else 1
        self.shapes = Weights(
            (features + 1, width),
            (width + 1, width),
            (width + features + 1, self.gate_count * modes),
            (self.reader.additive_terms, self.additive_gates * modes),
            (modes, modes),
        )
        self.ends = np.cumsum([prod(shape) for shape in self.shapes]).tolist()

    def unpack(self, theta: Array) -> Weights:
        parts = zip([0, *self.ends], self.ends, self.shapes, strict=False)
        return Weights(*(theta[start:stop].reshape(shape) for start, stop, shape in parts))

    def initial(self, rng: np.random.Generator) -> Floats:
        """The heads are zero, so training starts from what is built in."""
        theta = np.zeros(self.ends[-1])
        for layer in self.unpack(theta)[:2]:
            layer[:-1] = rng.normal(0, 0.8 / np.sqrt(len(layer) - 1), layer[:-1].shape)
            layer[-1] = rng.normal(0, 0.5, layer.shape[1])
        return theta

    def inherited(self, smaller: "Network", old_theta: Floats, rng: np.random.Generator) -> Floats:
        """Weights that give the same function as a smaller network's, with the new units unread."""
        theta, width = self.initial(rng), smaller.size.width
        new, old = self.unpack(theta), smaller.unpack(old_theta)
        new.first[:, :width], new.second[:, :width] = old.first, 0
        new.second[:width, :width], new.second[-1, :width] = old.second[:-1], old.second[-1]
        new.head[:width], new.head[self.size.width :] = old.head[:width], old.head[width:]
        singles = len(old.additive) - (smaller.reader.pairs.count if smaller.reader.pairs else 0)
        new.additive[:singles] = old.additive[:singles]
        new.additive[len(new.additive) - len(old.additive) + singles :] = old.additive[singles:]
        new.spectrum[:] = old.spectrum
        return theta

    def evaluate(self, theta: Array, inputs: Inputs) -> tuple[Jet, Hidden]:
        """A column for each mode."""
        xp, weights, width, design = self.xp, self.unpack(theta), self.size.width, self.design
        hidden = self._hidden(weights, inputs)
        units, slopes, bends = self._units(hidden)
        head, skip, features = weights.head[:width], weights.head[width:-1], inputs.features
        by_feature = (_rows_times(slopes, head) + skip).mT
        jet = Jet(
            units @ head + features.value @ skip + weights.head[-1],
            by_feature @ features.gradient,
            bends @ head + xp.sum(by_feature * features.curvature[:, None], axis=2),
        )
        if inputs.additive:
            added = inputs.additive.combine(weights.additive, jet.gradient.shape[2])
            count = added.value.shape[1]
            jet = Calculus(inputs.metric).join([jet.columns(slice(count)).plus(added), jet.columns(slice(count, None))])
        if inputs.gates:
            jet = self._gated(jet, inputs)
        jet = jet.affine(design.unit, design.offset)
        jet = jet.plus(inputs.lift) if inputs.lift else jet
        if len(design.velocity):  # from the moving frame to the fixed one
            space, by_time = jet.gradient[..., :-1], jet.gradient[..., -1:]
            jet = jet._replace(gradient=xp.concat([space, by_time - space @ self.reader.velocity[:, None]], axis=2))
        return jet, hidden

    def _gated(self, jet: Jet, inputs: Inputs) -> Jet:
        xp, gates = self.xp, inputs.gates
        assert gates is not None
        value, gradient, curvature = (xp.reshape(p, (p.shape[0], self.gate_count, -1, *p.shape[2:])) for p in jet)
        pull = inputs.metric.times(gates.gradient)
        cross = 2 * xp.sum(gradient[..., : pull.shape[2]] * pull[:, :, None], axis=3)
        return Jet(
            xp.sum(gates.value[..., None] * value, axis=1),
            xp.sum(gates.value[..., None, None] * gradient + gates.gradient[:, :, None] * value[..., None], axis=1),
            xp.sum(gates.value[..., None] * curvature + gates.curvature[..., None] * value + cross, axis=1),
        )

    def _hidden(self, weights: Weights, inputs: Inputs) -> Hidden:
        xp = self.xp
        scaled = weights.first, weights.second, inputs.features.value, inputs.gram * self.design.time_unit
        first, second, z, gram = (xp.astype(part, self.dtype, copy=False) for part in scaled)
        h1 = xp.tanh(z @ first[:-1] + first[-1])
        s1, first_pull = 1 - h1**2, _rows_times(gram, first[:-1])
        first_spread = xp.sum(first_pull * first[:-1], axis=1)
        chained = xp.reshape(first[:-1].T[:, :, None] * second[:-1, None, :], (self.size.width, -1))
        slope = xp.reshape(s1 @ chained, first_pull.shape)
        pull = gram @ slope
        h2, carried = xp.tanh(h1 @ second[:-1] + second[-1]), (-2 * h1 * s1 * first_spread) @ second[:-1]
        parts = z, h1, first_pull, first_spread, h2, slope, pull, xp.sum(pull * slope, axis=1), carried
        return Hidden(*(xp.astype(part, xp.float64, copy=False) for part in parts))

    def _units(self, hidden: Hidden) -> tuple[Array, Array, Array]:
        h2 = hidden.second
        s2 = 1 - h2**2
        bends = s2 * (hidden.second_carried - 2 * h2 * hidden.second_spread) / self.design.time_unit
        return h2, s2[:, None] * hidden.second_slope, bends

    def head_tangents(self, inputs: Inputs, hidden: Hidden, functional: Functional, mix: Array) -> Array:
        """The functional's derivative by `head` and `additive`, where row i reads the modes with weights `mix[i]`."""
        return self.xp.concat(self._head_rows(inputs, hidden, functional, mix)[0], axis=1)

    def tangents(self, theta: Array, inputs: Inputs, hidden: Hidden, functional: Functional, mix: Array) -> list[Array]:
        """The same by all weights but `spectrum`, as blocks of columns."""
        xp, weights = self.xp, self.unpack(theta)
        head_rows, (by_value, by_feature, by_curvature) = self._head_rows(inputs, hidden, functional, mix)
        head, first, second = weights.head[: self.size.width].T, weights.first[:-1], weights.second[:-1]
        z, h1, first_pull, first_spread, h2, slope, pull, spread, carried = hidden
        s1, s2 = 1 - h1**2, 1 - h2**2
        t1, t2 = -2 * h1 * s1, -2 * h2 * s2
        on_slope, on_bend = _rows_times(by_feature.mT, head), by_curvature @ head / self.design.time_unit

        third = t2 * carried - 2 * s2 * (1 - 3 * h2**2) * spread
        on_input2 = (by_value @ head) * s2 + t2 * xp.sum(on_slope * slope, axis=1) + on_bend * third
        on_slope2, on_carried = on_slope * s2[:, None] + 2 * (on_bend * t2)[:, None] * pull, on_bend * s2
        left = xp.concat([s1[:, None] * first, h1[:, None], (t1 * first_spread)[:, None]], axis=1)
        second_rows = left.mT @ xp.concat([on_slope2, on_input2[:, None], on_carried[:, None]], axis=1)

        on_slope1, on_bend1 = _rows_times(on_slope2, second.T), on_carried @ second.T
        on_input1 = (on_input2 @ second.T) * s1 + t1 * xp.sum(on_slope1 * first, axis=1)
        on_input1 = on_input1 - 2 * on_bend1 * s1 * (1 - 3 * h1**2) * first_spread
        first_rows = (
            z[..., None] * on_input1[:, None] + on_slope1 * s1[:, None] + 2 * (on_bend1 * t1)[:, None] * first_pull
        )
        return [_flat(first_rows), on_input1, _flat(second_rows), on_input2, *head_rows]

    def _head_rows(
        self, inputs: Inputs, hidden: Hidden, functional: Functional, mix: Array
    ) -> tuple[list[Array], Functional]:
        """Also gives the functional as it acts on each output, with its gradient part taken to the features."""
        xp, features, gates = self.xp, inputs.features, inputs.gates
        value, gradient, curvature = (part[:, None] * self.design.unit for part in functional)
        if len(self.design.velocity):
            by_time = gradient[..., -1:]
            gradient = xp.concat([gradient[..., :-1] - by_time * self.reader.velocity, by_time], axis=2)
        if gates:
            pull = inputs.metric.times(gates.gradient)
            pull = (
                pull if pull.shape == gates.gradient.shape else xp.concat([pull, xp.zeros_like(pull[..., :1])], axis=2)
            )
            value = value * gates.value + xp.sum(gradient * gates.gradient, axis=2) + curvature * gates.curvature
            gradient = gates.value[..., None] * gradient + 2 * curvature[..., None] * pull
            curvature = curvature * gates.value
        by_feature = gradient @ features.gradient.mT + curvature[..., None] * features.curvature[:, None]
        units, slopes, bends = self._units(hidden)
        on_units = units[..., None] * value[:, None] + slopes.mT @ by_feature.mT + bends[..., None] * curvature[:, None]
        rows = [
            xp.concat([on_units, features.value[..., None] * value[:, None] + by_feature.mT, value[:, None]], axis=1)
        ]
        if inputs.additive:
            tested = [
                inputs.additive.tested(value[:, g], gradient[:, g], curvature[:, g]) for g in range(self.additive_gates)
            ]
            rows.append(xp.stack(tested, axis=2))
        if mix is None:
            return [_flat(block) for block in rows], Functional(value, by_feature, curvature)
        count = value.shape[0]
        by_feature = xp.reshape(by_feature[:, :, None] * mix[:, None, :, None], (count, -1, by_feature.shape[2]))
        value, curvature = (_flat(part[..., None] * mix[:, None]) for part in (value, curvature))
        return [_flat(block[..., None] * mix[:, None, None]) for block in rows], Functional(
            value, by_feature, curvature
        )


def _flat(array: Array) -> Array:
    return array.reshape(array.shape[0], -1)


def _rows_times(stack: Array, matrix: Array) -> Array:
    """`stack @ matrix` as one large product, not many small ones."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])
