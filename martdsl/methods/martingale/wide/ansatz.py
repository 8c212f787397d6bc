"""The trial function: the network, with smooth data in time or on the walls of a box built in."""

from typing import Any

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.wide.network import Layers, WideNetwork
from martdsl.methods.martingale.wide.plan import WidePlan
from martdsl.paths.linearised import ChartJet, ChartOperator
from martdsl.symbolic.outline import Floats

FADING = 0.1  # of the horizon: the time over which the data give way to the network
GATED = 0.1  # of the solution's size: each gate's term is this times a sinh, which is nearly an exponential


def data_jet(operator: ChartOperator, y: Array) -> ChartJet:
    """The initial or terminal data, or their logarithm."""
    jet, xp = operator.jet("time_data", y), operator.xp
    if not operator.logarithm:
        return jet
    value = xp.clip(jet.value, 1e-300, None)
    gradient = jet.gradient / value[..., None]
    return ChartJet(
        xp.log(value), gradient, jet.curvature / value - xp.sum(operator.along_noise(y, gradient) ** 2, axis=2)
    )


def log_gates(operator: ChartOperator, y: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """The logarithms (n, G) of products of a tanh for each wall, and two derivatives by each axis (n, G, D)."""
    xp, domain, space = operator.xp, operator.domain, y[:, : operator.dimension]
    gaps = (xp.astype(xp.clip(gap, 0.0, 1e30), lengths.dtype) for gap in (space - domain.floor, domain.ceiling - space))
    low, high = (xp.tanh(xp.clip(gap[:, None] / lengths, 1e-5, 20.0)) for gap in gaps)
    slopes = (1 / low - low - 1 / high + high) / lengths
    bends = (low * low - 1 / (low * low) + high * high - 1 / (high * high)) / (lengths * lengths)
    return xp.sum(xp.log(low * high), axis=2), slopes, bends


class WideAnsatz:
    """Its first column is the unknown or its logarithm. Any others are excited states over the ground state."""

    def __init__(self, operator: ChartOperator, plan: WidePlan, precision: str) -> None:
        self.operator, self.plan, self.xp = operator, plan, operator.xp
        self.network = WideNetwork(operator, plan.frame, plan.size, precision)
        put = operator.place.put
        self.level, self.scale = put(np.asarray(plan.level)), put(np.asarray(plan.scale))
        self.meets_data = plan.holds_data
        self.meets_walls = len(plan.gates) > 0 and len(plan.gates) == plan.size.outputs
        if len(plan.gates):
            self._lengths, self._usual = put(plan.gates[:, :-1].astype(precision)), put(plan.gates[:, -1])
        self._centre, self._modes, self._first = map(put, (plan.frame.centre, plan.modes, np.eye(plan.size.outputs)[0]))
        if len(plan.quanta):
            self._hermite = Hermite(operator, plan)

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        weights = self.network.initial(rng)
        if self.plan.holds_data:
            # A linear problem starts from its data. A control problem starts with no control, and so looks around.
            assert self.operator.outline.equation is not None
            start = np.eye(self.plan.size.degrees, 1) * self.operator.outline.equation.linear
            weights["data"] = start.astype(self.network.precision)
        return weights

    def value(self, weights: Layers, y: Array) -> Array:
        if self.plan.holds_data or len(self.plan.gates) or self.plan.modes.size:
            return self.jet(weights, y).value
        return self.level + self.scale * self.network.jet(weights, y, False).value

    def jet(self, weights: Layers, y: Array) -> ChartJet:
        plan, jet = self.plan, self.network.jet(weights, y)
        if len(plan.gates):
            return self._gated(jet, y)
        jet = ChartJet(self.level + self.scale * jet.value, self.scale * jet.gradient, self.scale * jet.curvature)
        if plan.holds_data:
            return self._with_data(weights, jet, y)
        starts = [self._envelope(y)] if plan.modes.size else []
        starts += [self._hermite.jet(y)] if len(plan.quanta) else []
        return ChartJet(*(sum(parts[1:], parts[0]) for parts in zip(jet, *starts, strict=True)))

    def _envelope(self, y: Array) -> ChartJet:
        """The logarithm of the well's Gaussian, in the first column."""
        xp, z = self.xp, (y - self._centre) @ self._modes
        spread = xp.sum(self.operator.along_noise(y, self._modes.T[None]) ** 2, axis=(1, 2))[:, None]
        value, gradient = -xp.sum(z * z, axis=1, keepdims=True) / 4, -(z @ self._modes.T)[:, None] / 2
        return ChartJet(value * self._first, gradient * self._first[:, None], -spread / 2 * self._first)

    def distance(self, y: Array) -> Array:
        return self.network.distance(y)

    def _with_data(self, weights: Layers, free: ChartJet, y: Array) -> ChartJet:
        """`share * data + (1 - fade) * free`, where the share of the data is 1 at first and then learnt."""
        xp, operator, time = self.xp, self.operator, self.operator.time
        assert time is not None
        data, span = data_jet(operator, y), FADING * (time.end - time.start)
        fade = 1 / (1 + operator.time_left(y)[:, None] / span)
        fading = fade * fade * (1 if time.data_at_end else -1) / span
        kept, keeping = (part @ xp.astype(weights["data"], y.dtype) for part in self.network.clock(y))
        share, excess = fade + (1 - fade) * kept, data.value - self.level
        free = free._replace(value=free.value - self.level)
        gradient = share[..., None] * data.gradient + (1 - fade)[..., None] * free.gradient
        tick = (fading * (1 - kept) + (1 - fade) * keeping) * excess - fading * free.value
        return ChartJet(
            self.level + share * excess + (1 - fade) * free.value,
            xp.concat([gradient[..., :-1], gradient[..., -1:] + tick[..., None]], axis=2),
            share * data.curvature + (1 - fade) * free.curvature,
        )

    def _gated(self, jet: ChartJet, y: Array) -> ChartJet:
        """A sum of near products over the axes, as the chance of staying in a box is, at several scales."""
        xp, operator, count, scale = self.xp, self.operator, len(self.plan.gates), self.scale
        height, slopes, bends = (xp.astype(part, y.dtype) for part in log_gates(operator, y, self._lengths))
        gate = GATED * scale * xp.exp(height - self._usual)
        value, gradient, curvature = (part[:, :count] for part in jet)
        sinh, cosh = gate * xp.sinh(value), gate * xp.cosh(value)
        own, outer = operator.along_noise(y, gradient), operator.along_noise(y, slopes)
        across = xp.sum(operator.root(y) ** 2, axis=1)[:, None]
        curvature = cosh * (curvature + 2 * xp.sum(own * outer, axis=2))
        curvature = curvature + sinh * xp.sum(own * own + outer * outer + bends * across, axis=2)
        if operator.time:
            slopes = xp.concat([slopes, xp.zeros_like(slopes[..., :1])], axis=2)
        terms = sinh, cosh[..., None] * gradient + sinh[..., None] * slopes, curvature
        if self.meets_walls:
            base: Any = operator.jet("boundary_data", y)
        else:
            base = self.level + scale * jet.value[:, count:], *(scale * part[:, count:] for part in jet[1:])
        return ChartJet(*(rest + xp.sum(term, axis=1, keepdims=True) for rest, term in zip(base, terms, strict=True)))


class Hermite:
    """Products of Hermite polynomials in a well's normal coordinates, after a first column of zeros."""

    def __init__(self, operator: ChartOperator, plan: WidePlan) -> None:
        self.operator, put, quanta = operator, operator.place.put, plan.quanta.astype(int)
        count = int((quanta > 0).sum(axis=1).max())
        axes = np.argsort(-quanta, axis=1, kind="stable")[:, :count].T  # (factors, levels)
        degrees = np.take_along_axis(quanta, axes.T, axis=1).T
        series = np.zeros((quanta.max() + 1, count, len(quanta) + 1))
        for (factor, level), degree in np.ndenumerate(degrees):
            norm = np.sqrt(np.prod(np.arange(1.0, degree + 1)))
            series[: degree + 1, factor, level + 1] = np.polynomial.hermite_e.herme2poly(np.eye(degree + 1)[-1]) / norm
        directions = np.concatenate([np.zeros((count, 1, len(plan.modes))), plan.modes.T[axes]], axis=1)
        self._series, self._directions, self._centre = put(series), put(directions), put(plan.frame.centre)

    def jet(self, y: Array) -> ChartJet:
        xp, product = self.operator.xp, None
        for factor, directions in enumerate(self._directions[k] for k in range(self._directions.shape[0])):
            z = (y - self._centre) @ directions.T
            value = slope = bend = xp.zeros_like(z)
            for power in reversed(range(self._series.shape[0])):  # Horner's rule
                value, slope, bend = value * z + self._series[power, factor], slope * z + value, bend * z + 2 * slope
            moves = self.operator.along_noise(y, directions[None])
            own = ChartJet(value, slope[..., None] * directions, bend * xp.sum(moves * moves, axis=2))
            if product is not None:
                cross = slope * xp.sum(self.operator.along_noise(y, product.gradient) * moves, axis=2)
                own = ChartJet(
                    product.value * value,
                    product.gradient * value[..., None] + product.value[..., None] * own.gradient,
                    product.curvature * value + product.value * own.curvature + 2 * cross,
                )
            product = own
        assert product is not None
        return product
