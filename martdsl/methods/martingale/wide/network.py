"""A network on every coordinate, whose value, gradient and curvature go through the layers together.

It is the sum of three parts. A bank holds any function of each ridge, which is an axis, an affine vector's entry or
another expression of the file. A quadratic form holds the couplings of pairs. Two tanh layers hold the rest. The
coefficients of the first two are polynomials in the root of the time that is left.
"""

from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.paths.linearised import ChartJet, ChartOperator
from martdsl.symbolic.outline import Floats

type Layers = dict[str, Array]

BANK_REACH = 3.6  # deviations on either side of a ridge's mean that hold the bank's centres
BANK_OVERLAP = 1.6  # a multiquadric's width over the spacing; wider ones are more accurate and worse conditioned
EARLIEST = 0.02  # of the horizon: the root of time is shifted by this, so that its slope at the data is finite


class WideSize(NamedTuple):
    width: int
    centres: int  # in the bank, for each ridge
    degrees: int  # of the polynomials in time
    outputs: int


class InputFrame(NamedTuple):
    """What makes the inputs of order one. A periodic axis enters by its cosine and sine."""

    centre: Floats  # (D,)
    length: Floats
    ridges: Floats  # (D, m): the bank reads `(y - centre) @ ridges - ridge_centre`
    ridge_centre: Floats
    kept: Floats  # (all features, F): picks the file's expressions that are inputs, and scales them
    feature_centre: Floats


class WideNetwork:
    def __init__(self, operator: ChartOperator, frame: InputFrame, size: WideSize, precision: str) -> None:
        self.operator, self.frame, self.size, self.xp = operator, frame, size, operator.xp
        self.precision, self.dtype = precision, getattr(self.xp, precision)
        put, domain = operator.place.put, operator.domain

        def narrow(array: Floats) -> Array:
            return put(np.asarray(array, precision))

        self._turning = int(domain.periodic.sum())
        self.axes = domain.dimension + self._turning
        self.features = frame.kept.shape[1]
        # Each input of the axes is a function of one entry of `(y - centre) @ spread`.
        rates = np.where(domain.periodic, 2 * np.pi / (domain.upper - domain.lower), 1 / frame.length)
        order = np.concatenate([np.flatnonzero(~domain.periodic), *[np.flatnonzero(domain.periodic)] * 2])
        self._spread = narrow(np.diag(rates)[:, order])
        self._centre, self._ridges = put(frame.centre), narrow(frame.ridges)
        self._ridge_centre = narrow(frame.ridge_centre)
        self._kept, self._feature_centre = put(frame.kept), put(frame.feature_centre)
        centres = np.linspace(-BANK_REACH, BANK_REACH, size.centres)
        self._sharpness = float(1 / (BANK_OVERLAP * (centres[1] - centres[0])))
        self._centres, self._mixing = narrow(centres[:, None]), narrow(_orthonormal(centres, self._sharpness))
        self._degrees = put(np.arange(size.degrees, dtype=float))

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Near zero."""
        width, centres, degrees, outputs = self.size
        inputs, ridges = self.axes + self.features, self.frame.ridges.shape[1] + self.features
        first = rng.standard_normal((inputs + 3, width)) * 0.7 / np.sqrt(inputs)
        first[-3:] = 0.4 * rng.standard_normal((3, width))
        weights = {
            "first": first,
            "second": rng.standard_normal((width + 1, width)) / np.sqrt(width),
            "last": 1e-2 * rng.standard_normal((width, outputs)),
            "bank": np.zeros((degrees * outputs, centres, ridges)),
            "square": np.zeros((self.axes, degrees * outputs, self.axes)),
            "linear": np.zeros((inputs + 1, degrees * outputs)),
        }
        return {name: part.astype(self.precision) for name, part in weights.items() if part.size}

    def clock(self, y: Array) -> tuple[Array, Array]:
        """Chebyshev's polynomials in the root of the time that is left, (n, degrees), and their slopes in time."""
        xp, time = self.xp, self.operator.time
        if time is None:
            return xp.ones_like(y[:1, :1]), xp.zeros_like(y[:1, :1])
        span = time.end - time.start
        root = xp.sqrt(xp.clip(self.operator.time_left(y)[:, None] / span, -EARLIEST / 2, 1.001) + EARLIEST)
        low, high = float(np.sqrt(EARLIEST / 3)), float(np.sqrt(1.01 + EARLIEST))
        angle = xp.acos(2 * (root - low) / (high - low) - 1)
        rate = (-1 if time.data_at_end else 1) / (span * (high - low) * root * xp.sin(angle))
        return xp.cos(angle * self._degrees), rate * self._degrees * xp.sin(angle * self._degrees)

    def jet(self, weights: Layers, y: Array, derivatives: bool = True) -> ChartJet:
        """Without `derivatives`, only the value is filled in."""
        xp, operator, size = self.xp, self.operator, self.operator.dimension
        offset = self._narrow(y[:, :size] - self._centre)
        axes, axis_slopes, axis_bends = self._axes(offset)
        features = self._features(y, derivatives)
        clock, ticks = map(self._narrow, self.clock(y))
        root = self._narrow(operator.root(y))
        moves = _Moves(root @ self._spread * axis_slopes[:, None], None)
        if self.features and derivatives:
            moves = moves._replace(features=xp.matrix_transpose(self._narrow(operator.along_noise(y, features[1]))))
        features = ChartJet(*(None if part is None else self._narrow(part) for part in features))
        ridges = xp.concat([offset @ self._ridges - self._ridge_centre, features.value], axis=1)
        inputs = xp.concat([axes, features.value], axis=1)

        bank = self._bank(weights, ridges, clock, ticks, derivatives)
        square = self._square(weights, inputs, clock, ticks, moves, derivatives)
        layers = self._layers(weights, inputs, clock, ticks, moves, derivatives)
        value = xp.astype(bank.value + square.value + layers.value, y.dtype)
        if not derivatives:
            return ChartJet(value, None, None)

        fixed = self._ridges.shape[1]
        slopes = square.slopes + layers.slopes
        by_axes = slopes[..., : self.axes]
        gradient = (by_axes * axis_slopes[:, None]) @ self._spread.T + bank.slopes[..., :fixed] @ self._ridges.T
        rates = xp.sum((root @ self._ridges) ** 2, axis=1)
        curvature = square.bends + layers.bends + xp.sum(bank.bends[..., :fixed] * rates[:, None], axis=2)
        if self._turning:
            curvature = curvature + xp.sum(
                by_axes * (axis_bends * xp.sum((root @ self._spread) ** 2, axis=1))[:, None], axis=2
            )
        if operator.time:
            gradient = xp.concat([gradient, (bank.ticks + square.ticks + layers.ticks)[..., None]], axis=2)
        if self.features:
            by_features = slopes[..., self.axes :] + bank.slopes[..., fixed:]
            gradient = gradient + xp.sum(by_features[..., None] * features.gradient[:, None], axis=2)
            bent = bank.bends[..., fixed:] * xp.sum(moves.features**2, axis=1)[:, None]
            curvature = curvature + xp.sum(by_features * features.curvature[:, None] + bent, axis=2)
        return ChartJet(value, xp.astype(gradient, y.dtype), xp.astype(curvature, y.dtype))

    def distance(self, y: Array) -> Array:
        """From the frame's centre along the farthest ridge, in deviations."""
        ridges = self._narrow(y[:, : self.operator.dimension] - self._centre) @ self._ridges - self._ridge_centre
        ridges = self.xp.concat([self.xp.abs(ridges), self._narrow(self.xp.zeros_like(y[:, :1]))], axis=1)
        return self.xp.astype(self.xp.max(ridges, axis=1), y.dtype)

    def outward(self, y: Array) -> Array:
        """The gradient of `distance`."""
        xp, ridges = (
            self.xp,
            self._narrow(y[:, : self.operator.dimension] - self._centre) @ self._ridges - self._ridge_centre,
        )
        if not ridges.shape[1]:
            return xp.zeros_like(y[:, : self.operator.dimension])
        farthest = xp.abs(ridges) >= xp.max(xp.abs(ridges), axis=1, keepdims=True)
        return xp.astype(xp.where(farthest, xp.sign(ridges), 0.0) @ self._ridges.T, y.dtype)

    def _narrow(self, array: Array) -> Array:
        return self.xp.astype(array, self.dtype)

    def _axes(self, offset: Array) -> tuple[Array, Array, Array]:
        """The inputs, and their first two derivatives by their own arguments."""
        xp, arguments = self.xp, offset @ self._spread
        if not self._turning:
            return arguments, xp.ones_like(arguments[:1]), xp.zeros_like(arguments[:1])
        flat, angles = arguments[:, : -2 * self._turning], arguments[:, -self._turning :]
        cos, sin = xp.cos(angles), xp.sin(angles)
        rows = [flat, cos, sin], [xp.ones_like(flat), -sin, cos], [xp.zeros_like(flat), -cos, -sin]
        value, slope, bend = (xp.concat(row, axis=1) for row in rows)
        return value, slope, bend

    def _features(self, y: Array, derivatives: bool) -> ChartJet:
        xp, operator = self.xp, self.operator
        if not self.features:
            return ChartJet(y[:, :0], None, None)
        if not derivatives:
            return ChartJet(
                operator.module.features(operator.points(y)) @ self._kept - self._feature_centre, None, None
            )
        value, gradient, curvature = operator.jet("features", y)
        gradient = xp.matrix_transpose(xp.matrix_transpose(gradient) @ self._kept)
        return ChartJet(value @ self._kept - self._feature_centre, gradient, curvature @ self._kept)

    def _in_time(self, clock: Array, terms: Array) -> Array:
        """Sums (n, degrees * outputs, ...) against the polynomials."""
        if self.size.degrees == 1:
            return terms
        terms = self.xp.reshape(terms, (terms.shape[0], self.size.degrees, self.size.outputs, *terms.shape[2:]))
        return self.xp.sum(terms * clock[(..., *[None] * (terms.ndim - 2))], axis=1)

    def _bank(self, weights: Layers, ridges: Array, clock: Array, ticks: Array, derivatives: bool) -> "_Part":
        """Its slopes and its bends are by each ridge."""
        xp, count = self.xp, ridges.shape[0]
        if not ridges.shape[1]:
            nothing = ridges[:, None] + xp.zeros_like(weights["last"][0, :, None])
            return _Part(0.0, nothing, nothing, 0.0)
        table = (self._mixing @ weights["bank"]) / float(np.sqrt(ridges.shape[1]))
        offsets = (ridges[:, None] - self._centres) * self._sharpness
        height = xp.sqrt(1 + offsets * offsets)
        sums = xp.reshape(height, (count, -1)) @ xp.reshape(table, (table.shape[0], -1)).T
        if not derivatives:
            return _Part(self._in_time(clock, sums))
        if self.size.degrees == 1 and self.size.outputs > 1:  # then a product for each ridge is quicker
            shapes = (offsets / height, self._sharpness), (1 / (height * height * height), self._sharpness**2)
            table = xp.permute_dims(table, (2, 1, 0))
            return _Part(
                sums,
                *(
                    xp.permute_dims(xp.permute_dims(shape, (2, 0, 1)) @ table, (1, 2, 0)) * factor
                    for shape, factor in shapes
                ),
            )
        now = xp.reshape(clock @ xp.reshape(table, (self.size.degrees, -1)), (-1, self.size.outputs, *table.shape[1:]))
        scaled = now / height[:, None]
        slopes = xp.sum(scaled * offsets[:, None], axis=2) * self._sharpness
        bends = xp.sum(scaled / (height * height)[:, None], axis=2) * self._sharpness**2
        return _Part(self._in_time(clock, sums), slopes, bends, self._in_time(ticks, sums))

    def _square(
        self, weights: Layers, inputs: Array, clock: Array, ticks: Array, moves: "_Moves", derivatives: bool
    ) -> "_Part":
        xp, count, axes = self.xp, inputs.shape[0], inputs[:, : self.axes]
        form = (weights["square"] + xp.permute_dims(weights["square"], (2, 1, 0))) / self.axes
        linear = weights["linear"][:-1] / float(np.sqrt(inputs.shape[1]))
        pulled = xp.reshape(axes @ xp.reshape(form, (self.axes, -1)), (count, -1, self.axes))
        sums = xp.sum(pulled * axes[:, None], axis=2) / 2 + inputs @ linear + weights["linear"][-1]
        if not derivatives:
            return _Part(self._in_time(clock, sums))
        steady = xp.reshape(
            clock @ xp.reshape(linear.T, (self.size.degrees, -1)), (-1, self.size.outputs, inputs.shape[1])
        )
        slopes = self._in_time(clock, pulled)
        slopes = steady + xp.concat([slopes, xp.zeros_like(slopes[..., :1]) * inputs[:, None, self.axes :]], axis=2)
        gram = xp.reshape(xp.matrix_transpose(moves.axes) @ moves.axes, (-1, self.axes**2))
        traces = gram @ xp.reshape(xp.permute_dims(form, (0, 2, 1)), (self.axes**2, -1))
        return _Part(self._in_time(clock, sums), slopes, self._in_time(clock, traces), self._in_time(ticks, sums))

    def _layers(
        self, weights: Layers, inputs: Array, clock: Array, ticks: Array, moves: "_Moves", derivatives: bool
    ) -> "_Part":
        xp, first, second, last = self.xp, weights["first"], weights["second"], weights["last"]
        entering = inputs @ first[:-3] + first[-1]
        if self.operator.time:
            entering = entering + clock[:, 1:3] @ first[-3:-1]
        lower = xp.tanh(entering)
        upper = xp.tanh(lower @ second[:-1] + second[-1])
        if not derivatives:
            return _Part(upper @ last)
        lower_slope, upper_slope = 1 - lower * lower, 1 - upper * upper
        by_lower = (upper_slope[:, None] * last.T) @ second[:-1].T * lower_slope[:, None]
        lower_moves = moves.axes @ first[: self.axes]
        if self.features:
            lower_moves = lower_moves + moves.features @ first[self.axes : -3]
        upper_moves = (lower_moves * lower_slope[:, None]) @ second[:-1]
        bends = (upper * upper_slope * xp.sum(upper_moves * upper_moves, axis=1)) @ last
        bends = -2 * (bends + xp.sum(by_lower * (lower * xp.sum(lower_moves * lower_moves, axis=1))[:, None], axis=2))
        tick = xp.sum(by_lower * (ticks[:, 1:3] @ first[-3:-1])[:, None], axis=2) if self.operator.time else None
        return _Part(upper @ last, by_lower @ first[:-3].T, bends, tick)


class _Moves(NamedTuple):
    """How the inputs change along each direction of the noise: (n or 1, D, inputs)."""

    axes: Array
    features: Any


class _Part(NamedTuple):
    value: Array
    slopes: Any = None  # by the inputs
    bends: Any = None  # the curvature that the part adds if its inputs have none
    ticks: Any = None  # the derivative in time


def _orthonormal(centres: Floats, sharpness: float) -> Floats:
    """Mixes the multiquadrics into functions whose slopes and bends are orthonormal, so that all learn as fast."""
    z = np.linspace(-BANK_REACH - 1, BANK_REACH + 1, 200)
    offsets = (z[:, None] - centres) * sharpness
    height = np.sqrt(1 + offsets**2)
    rows = np.concatenate([height / 10, sharpness * offsets / height, sharpness**2 / height**3]) / np.sqrt(len(z))
    _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(directions.T / (sizes + 1e-2))
