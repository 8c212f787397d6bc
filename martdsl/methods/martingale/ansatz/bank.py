"""Functions of one coordinate at a time, and products of two: the part of the network that is linear in its weights."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.piece import Node, Points
from martdsl.numerics.jets import Jet, widen
from martdsl.numerics.metric import Metric
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

OPEN_SCALE = 3.0  # standard deviations that map to a quarter turn on an unbounded axis


class Bank(NamedTuple):
    """k functions of each of D coordinates, with two derivatives; all (n, k, D)."""

    value: Array
    slope: Array
    bend: Array


class Coordinates(NamedTuple):
    """The standardised coordinates y(x), each a function of its own x. `bend` is None where all are affine."""

    y: Array
    slope: Array
    bend: Array | None = None


class Angles:
    """Maps each standardised coordinate to an angle, whose harmonics converge fast on any kind of axis.

    A period is a whole turn, an interval half of one (so that its ends are free), and the real line a whole turn.
    """

    def __init__(self, xp: Any, put: Any, turn_rate: Floats, periodic: Any, degree: int = 2) -> None:
        self.xp, self.any_open, self.any_closed = xp, bool(np.any(turn_rate == 0)), bool(np.any(turn_rate > 0))
        self.turn_rate, self.open, self.aperiodic = put(turn_rate), put(turn_rate == 0), put(1.0 - periodic)
        self.degree = 0 if np.all(periodic) else degree  # of the powers that go before the harmonics

    def size(self, harmonics: int) -> int:
        return 2 * harmonics + self.degree

    def bank(self, coordinates: Coordinates, harmonics: int) -> Bank:
        xp, (y, slope, bend) = self.xp, coordinates
        (cosine, sine, rate, rate_slope), zero, rows = self._angle(y), xp.zeros_like(y), []
        powers = [zero, zero + self.aperiodic]
        for k in range(1, self.degree + 1):
            powers.append(powers[-1] * y / k)
            rows.append((powers[-1], powers[-2], powers[-3]))
        real, imaginary = cosine, sine
        for k in range(1, harmonics + 1):
            # Dividing by k keeps the high harmonics from dominating the derivatives.
            rows.append((real / k, -rate * imaginary, -k * rate**2 * real - rate_slope * imaginary))
            rows.append((imaginary / k, rate * real, -k * rate**2 * imaginary + rate_slope * real))
            real, imaginary = real * cosine - imaginary * sine, imaginary * cosine + real * sine
        rows = [(f, df * slope, d2f * slope**2 + (0 if bend is None else df * bend)) for f, df, d2f in rows]
        return Bank(*(xp.stack(parts, axis=1) for parts in zip(*rows, strict=True)))

    def _angle(self, y: Array) -> tuple[Array, ...]:
        xp, kinds = self.xp, []
        if self.any_open:
            t = y / OPEN_SCALE
            damping = 1 / (1 + t**2)
            kinds.append(
                (2 * damping - 1, 2 * t * damping, 2 * damping / OPEN_SCALE, -4 * t * (damping / OPEN_SCALE) ** 2)
            )
        if self.any_closed:
            zero = xp.zeros_like(y)
            kinds.append((xp.cos(y * self.turn_rate), xp.sin(y * self.turn_rate), zero + self.turn_rate, zero))
        return kinds[0] if len(kinds) == 1 else tuple(xp.where(self.open, a, b) for a, b in zip(*kinds, strict=True))


class Pairs:
    """Which products y[i]*y[j] there are: all of them in few dimensions, else those of near neighbours."""

    def __init__(self, put: Any, usable: Any, budget: int) -> None:
        size = len(usable)
        reach = size if size * (size - 1) // 2 <= budget else budget // size
        first, second = np.nonzero(np.triu(np.tri(size, k=reach), 1) * np.outer(usable, usable))
        place = np.zeros((size, size) if len(first) else (0, 0), int)
        place[first, second] = place[second, first] = 1 + np.arange(len(first))
        self.count, self.first, self.second, self.place = len(first), put(first), put(second), put(place)


class LinearTerms(Protocol):
    """The functions that the linear weights combine, at a batch of points."""

    def combine(self, weights: Array, width: int) -> Jet: ...

    def tested(self, by_value: Array, by_gradient: Array, by_curvature: Array) -> Array: ...


class Harmonics(Node, tag="harmonics/1"):
    """Powers and harmonics of each coordinate, and products of pairs of coordinates."""

    count: int
    most_pairs: int

    def bind(self, problem: Problem, angles: Angles) -> tuple[int, int, Callable[[Points], LinearTerms]]:
        """How many terms there are, how many of those come last and stay as the harmonics grow, and the terms."""
        pairs = Pairs(problem.place.put, ~problem.domain.periodic, self.most_pairs)

        def terms(at: Points) -> Additive:
            coordinates = at.frame.coordinates(at.space)
            return Additive(angles.bank(coordinates, self.count), coordinates, pairs, at.metric)

        return angles.size(self.count) * problem.dimension + pairs.count, pairs.count, terms


class Additive(NamedTuple):
    """The bank and the pairs at a batch of points."""

    bank: Bank
    coordinates: Coordinates
    pairs: Pairs
    metric: Metric

    def combine(self, weights: Array, width: int) -> Jet:
        """The sums with the weights (terms, outputs)."""
        xp, pairs, (count, size, dimension) = self.metric.xp, self.pairs, self.bank.value.shape
        singles = weights[: size * dimension]
        value = xp.reshape(self.bank.value, (count, -1)) @ singles
        curvature = xp.reshape(self.bank.bend * self.metric.diagonal()[:, None, :], (count, -1)) @ singles
        by_output = xp.reshape(singles.T, (-1, size, dimension))
        gradient = xp.stack([xp.sum(self.bank.slope * by_output[o], axis=1) for o in range(weights.shape[1])], axis=1)
        if pairs.count:
            forms = xp.concat([xp.zeros_like(weights[:1]), weights[size * dimension :]]).T[:, pairs.place]
            y, slope, bend = self.coordinates
            slopes = xp.permute_dims(y @ forms, (1, 0, 2))
            value, gradient = value + xp.sum(slopes * y[:, None], axis=2) / 2, gradient + slopes * slope[:, None]
            if bend is not None:
                curvature = curvature + xp.sum(slopes * (bend * self.metric.diagonal())[:, None], axis=2)
            if self.metric.full:
                curvature = curvature + self._pair_curvature() @ weights[size * dimension :]
        return Jet(value, widen(xp, gradient, width), curvature)

    def tested(self, by_value: Array, by_gradient: Array, by_curvature: Array) -> Array:
        """`by_value * f + by_gradient . grad(f) + by_curvature * a : hessian(f)` for each term f, as (n, terms)."""
        xp, bank, pairs = self.metric.xp, self.bank, self.pairs
        by_gradient, second = by_gradient[:, : self.metric.space], by_curvature[:, None] * self.metric.diagonal()
        singles = by_value[:, None, None] * bank.value + by_gradient[:, None] * bank.slope + second[:, None] * bank.bend
        singles = xp.reshape(singles, (singles.shape[0], -1))
        if not pairs.count:
            return singles
        y, slope, bend = self.coordinates
        half = by_value[:, None] * y / 2 + by_gradient * slope + (0 if bend is None else second * bend)
        products = half[:, pairs.first] * y[:, pairs.second] + half[:, pairs.second] * y[:, pairs.first]
        if self.metric.full:
            products = products + by_curvature[:, None] * self._pair_curvature()
        return xp.concat([singles, products], axis=1)

    def _pair_curvature(self) -> Array:
        first, second, slope = self.pairs.first, self.pairs.second, self.coordinates.slope
        return self.metric.diffusion[:, first, second] * slope[:, first] * slope[:, second]
