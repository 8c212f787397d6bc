"""Everything that the network reads at a batch of points. None of it depends on the weights."""

from itertools import combinations_with_replacement, pairwise
from math import pi
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.bank import Additive, Axes, Coordinates, Pairs
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.gates import Corner, Gates, joined_level
from martdsl.methods.martingale.products import Products, Terms
from martdsl.numerics.jets import Calculus, Jet, generated, widen
from martdsl.numerics.metric import Metric
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place

PAIR_BUDGET = 500
BANK_BUDGET = 800


class Inputs(NamedTuple):
    metric: Metric
    features: Jet
    gram: Array  # (n, m, m): grad(z_i) . a grad(z_j)
    gates: Jet | None
    lift: Jet | None
    additive: Additive | Terms | None


def in_frame(place: Place, velocity: Array, x: Array) -> Array:
    """Where a point that moves at this velocity stands at the time of the data."""
    time = place.outline.time
    assert time is not None
    left = (time.end if time.data_at_end else time.start) - x[:, -1:]
    return place.xp.concat([x[:, :-1] + left * velocity, x[:, -1:]], axis=1)


class Reader:
    def __init__(self, place: Place, design: Design, harmonics: int = 0) -> None:
        self.place, self.design, self.domain = place, design, Domain(place)
        xp, put, domain = place.xp, place.put, self.domain
        self.gates, dimension = Gates(place, domain, design), domain.dimension
        length = design.length[:dimension]
        self.centre, self.length = put(design.centre[:dimension]), put(length)
        turn_rate = np.where(domain.finite, pi * length / (domain.upper - domain.lower), 0.0) * (1 + domain.periodic)
        # The logarithm of a bound state grows faster than a square in a steep potential.
        degree = 4 if design.form == "log" and not domain.finite.all() and dimension <= 50 and not design.tails else 2
        self.axes = Axes(xp, put, turn_rate, domain.periodic, degree)
        self.open_axes = Axes(xp, put, np.zeros(1), np.zeros(1))
        if place.outline.time and dimension > 3:  # each term comes once for each power of time
            harmonics = (harmonics - 3) * 10 // dimension
        self.harmonics = max(0, min(harmonics, BANK_BUDGET // (2 * dimension) - 1))
        self.has_additive = design.symmetry == "none" and dimension <= 2 * BANK_BUDGET
        self.harmonics = max(self.harmonics, int(not self.axes.degree))
        self.pairs = (
            Pairs(put, ~domain.periodic, PAIR_BUDGET if not place.outline.time else 300 * (dimension <= 25))
            if self.has_additive
            else None
        )
        self.products = Products(place, domain, design) if len(design.product_orders) else None
        self.log_frame, self.kink_widths = put(design.log_frame), put(design.kink_widths)
        self.kink_flow, self.velocity = put(design.kink_flow), put(design.velocity)
        self.log_depth = put(design.log_depth)
        self.blurs = put(np.array([0.2, 0.45, 0.9]))
        turning, cosine = domain.periodic[design.axes], self.axes.degree
        rows = (0, design.axes[~turning]), (cosine, design.axes[turning]), (cosine + 1, design.axes[turning])
        self.fed = [(row, put(axes)) for row, axes in rows if len(axes)]  # a periodic axis is fed as an angle
        self.channels = put(design.channel_matrix), put(design.channel_shift)
        self.kept, self.mean, self.spread = put(design.kept), put(design.feature_mean), put(design.feature_spread)

    @property
    def additive_terms(self) -> int:
        if self.products:
            return len(self.design.product_orders)
        return self.axes.size(self.harmonics) * self.domain.dimension + self.pairs.count if self.pairs else 0

    def read(self, x: Array, metric: Metric) -> Inputs:
        x = in_frame(self.place, self.velocity, x) if len(self.design.velocity) else x
        calculus = Calculus(metric)
        gates = self.gates.gates(x, calculus)
        features = (
            self.candidates(x, calculus, gates).columns(self.kept).affine(1 / self.spread, -self.mean / self.spread)
        )
        if self.design.form == "modes" and not self.domain.finite.all():
            features = _bounded(features, calculus)
        gram = metric.times(features.gradient) @ features.gradient[..., : metric.space].mT
        additive: Additive | Terms | None = self.products.at(x, metric) if self.products else None
        if self.pairs and not self.products:
            coordinates = self._coordinates(x)
            additive = Additive(self.axes.bank(coordinates, self.harmonics), coordinates, self.pairs, metric)
        return Inputs(metric, features, gram, gates, self.gates.lift(x, calculus), additive)

    def candidates(self, x: Array, calculus: Calculus, gates: Jet | None) -> Jet:
        """Every feature on offer, the more valuable first. The design keeps those that are tame and independent."""
        outline, module, design = self.place.outline, self.place.module, self.design
        found = [] if "rotation" in design.symmetry else self._by_coordinate(x, calculus)
        found += self._polar(x, calculus)
        if hasattr(module, "kinks"):
            found = self._kinks(x, calculus) + found
        if outline.time:
            elapsed = self.gates.elapsed(x)
            found = [elapsed, calculus.log(elapsed.affine(1.0, 0.02)), *found]
            found[2:2] = self._from_data(x, elapsed, calculus) + self.gates.layers(x, calculus)
        elif gates is not None and not len(design.well_centres) and not self.gates.law:
            found.append(gates)
        if hasattr(module, "features") and not self.gates.law and not design.log_depth.any():
            found.append(generated(module, "features", x, calculus.metric))
        if "rotation" in design.symmetry:
            found += self._dot_products(x, calculus)
        if len(design.well_centres):
            log_psi = self.gates.log_envelope(x, calculus)
            found += [log_psi, self.gates.envelope_radius(log_psi, calculus)]
        return calculus.join(found + self._channel_sums(x, calculus))

    def _coordinates(self, x: Array) -> Coordinates:
        xp, space = self.place.xp, x[:, : self.domain.dimension]
        affine = Coordinates((space - self.centre) / self.length, 1 / self.length[None])
        if not len(self.design.log_frame):
            return affine
        chosen, mean, spread = self.log_frame[0] > 0, self.log_frame[1], self.log_frame[2]
        gap = xp.maximum(xp.where(chosen, space - self.domain.floor + self.log_depth, 1.0), 1e-12 * self.length)
        return Coordinates(
            xp.where(chosen, (xp.log(gap) - mean) / spread, affine.y),
            xp.where(chosen, 1 / (gap * spread), affine.slope),
            xp.where(chosen, -1 / (gap**2 * spread), 0.0),
        )

    def _from_data(self, x: Array, elapsed: Jet, calculus: Calculus) -> list[Jet]:
        if self.design.extremum:
            return [self._soft_extremum(x, elapsed, calculus)]
        return [generated(self.place.module, "time_data", x, calculus.metric)] if self.design.lift_time_data else []

    def _soft_extremum(self, x: Array, elapsed: Jet, calculus: Calculus) -> Jet:
        """The least or greatest coordinate, blurred by a few widths that grow like the root of the time."""
        xp, metric, (y, slope, bend) = self.place.xp, calculus.metric, self._coordinates(x)
        time = elapsed.value + 1e-5
        width = self.design.extremum * self.blurs * xp.sqrt(time)
        top = self.design.extremum * xp.max(self.design.extremum * y, axis=1, keepdims=True)
        shares = xp.exp((y - top)[:, None] / width[..., None])
        total = xp.sum(shares, axis=2)
        shares, value = shares / total[..., None], top + width * xp.log(total)
        gradient = shares * slope[:, None]
        bends = (shares @ (metric.diagonal() * slope**2 + 0 * y)[..., None])[..., 0] - metric.inner(gradient, gradient)
        curvature = bends / width + (0 if bend is None else (shares @ (metric.diagonal() * bend)[..., None])[..., 0])
        by_time = (value - (shares @ y[..., None])[..., 0]) / (2 * time) * elapsed.gradient[:, :, -1]
        return Jet(value, xp.concat([gradient, by_time[..., None]], axis=2), curvature)

    def _kinks(self, x: Array, calculus: Calculus) -> list[Jet]:
        """A kink of the data is smoothed as by the heat equation; one of the equation passes to higher derivatives."""
        xp, kinks, found = self.place.xp, self.kink_levels(x, calculus), []
        if not self.place.outline.time or self.design.lift_time_data:
            level = xp.tanh(kinks.value)  # bounded, so that nothing grows far from the kink
            kinks = calculus.chain(kinks, level, 1 - level**2, -2 * level * (1 - level**2))
            for side in (kinks, kinks.affine(-1.0)):
                depth, on = xp.clip(side.value, 0.0, None), xp.astype(side.value > 0, x.dtype)
                found.append(calculus.chain(side, depth**2, 2 * depth, 2 * on))
                found.append(calculus.chain(side, depth**3, 3 * depth**2, 6 * depth))
            return found
        levels, growth = (kinks, kinks.affine(1 / 1.4)), (self.design.kink_power, self.design.kink_onset)
        return [jet for level in levels for jet in self.gates.blurred(level, x, calculus, *growth)]

    def kink_levels(self, x: Array, calculus: Calculus) -> Jet:
        """In units of their widths."""
        if not len(self.design.kink_flow):
            return generated(self.place.module, "kinks", x, calculus.metric).affine(1 / self.kink_widths)
        (value, gradient, curvature), elapsed = self.flow_basis(x, calculus), self.gates.elapsed(x)
        *lower, level = (Jet(value @ term, term.T @ gradient, curvature @ term) for term in self.kink_flow)
        for term in reversed(lower):
            level = term.plus(calculus.times(elapsed, level))
        return level.affine(1 / self.kink_widths)

    def flow_basis(self, x: Array, calculus: Calculus) -> Jet:
        """1, and each coordinate twice: as it is, and as the network reads it."""
        xp, size, (y, slope, bend) = self.place.xp, self.domain.dimension, self._coordinates(x)
        axes, zero = xp.eye(size, x.shape[1]) + xp.zeros_like(y[..., None]), xp.zeros_like(y)
        one = Jet(zero[:, :1] + 1, 0 * axes[:, :1], zero[:, :1])
        plain = Jet((x[:, :size] - self.centre) / self.length, axes / self.length[:, None], zero)
        read = Jet(y, axes * slope[..., None], zero if bend is None else bend * calculus.metric.diagonal())
        return calculus.join([one, plain, read])

    def _by_coordinate(self, x: Array, calculus: Calculus) -> list[Jet]:
        xp, dimension, found = self.place.xp, self.domain.dimension, []
        symmetric = self.design.symmetry == "permutation"
        bank = self.axes.bank(self._coordinates(x), (0 if self.design.extremum else 4) if symmetric else 1)
        for row, axes in self.fed:
            gradient = widen(xp, bank.slope[:, row][:, axes, None] * xp.eye(dimension)[axes], x.shape[1])
            found.append(
                Jet(bank.value[:, row][:, axes], gradient, (bank.bend[:, row] * calculus.metric.diagonal())[:, axes])
            )
        if dimension > 2:
            found.append(calculus.pooled(*bank, x.shape[1]))
        return found

    def _dot_products(self, x: Array, calculus: Calculus) -> list[Jet]:
        """The invariants of the rotations that leave the problem as it is."""
        xp, domain, metric, y = self.place.xp, self.domain, calculus.metric, self._coordinates(x).y
        blocks = domain.columns if self.design.symmetry == "joint rotation" else [slice(0, domain.dimension)]
        found = []
        for first, second in combinations_with_replacement(blocks, 2):
            slope = domain.embed(y[:, second], first) + domain.embed(y[:, first], second)
            value = xp.sum(y[:, first] * y[:, second], axis=1, keepdims=True)
            trace = xp.sum((metric.diagonal() / self.length**2)[:, first], axis=1, keepdims=True)
            curvature = xp.zeros_like(value) + 2 * trace * (first == second)
            found.append(Jet(value, widen(xp, (slope / self.length)[:, None], x.shape[1]), curvature))
        return found

    def _channel_sums(self, x: Array, calculus: Calculus) -> list[Jet]:
        xp, (matrix, shift), found = self.place.xp, self.channels, []
        for start, stop in pairwise([0, *map(int, self.design.channel_ends)]):
            rows = matrix[start:stop]
            bank = self.open_axes.bank(Coordinates(x[:, : self.domain.dimension] @ rows.T + shift[start:stop], 1.0), 3)
            curvature = xp.sum(bank.bend * calculus.metric.inner(rows[None], rows[None])[:, None], axis=2)
            found.append(Jet(xp.sum(bank.value, axis=2), widen(xp, bank.slope @ rows, x.shape[1]), curvature))
        return found

    def corners(self, x: Array, calculus: Calculus) -> list[Corner]:
        """Where the solution may be singular: each corner that an `or` makes, then each junction of conditions."""
        corners: list[Corner] = []
        for cut in self.domain.cuts:
            if not isinstance(cut, int) and len(self.design.cut_slopes):
                joined_level(cut, self.gates.cut_levels(x, calculus), calculus, corners)
        return corners + self.gates.junctions(x, calculus)

    def _polar(self, x: Array, calculus: Calculus) -> list[Jet]:
        """Polar coordinates round each corner, where the solution is a power of the distance."""
        corners, found = self.corners(x, calculus), []
        inner = len(corners) - len(self.design.junctions)
        for index, (first, second, distance) in enumerate(corners):
            sides = calculus.join([first, second]) if index < inner else first.plus(second.affine(-1.0))
            # The factor of a gate may jump at the corner; a function that stands alone must be continuous there.
            if index >= inner or self.design.built_in[-len(self.domain.cuts) :].all():
                found += [calculus.times(sides, calculus.power(distance, -1.0)), calculus.log(distance)]
            else:
                found += [calculus.times(sides, calculus.power(distance, -1 / 3)), calculus.power(distance, 2 / 3)]
        return found


def _bounded(features: Jet, calculus: Calculus) -> Jet:
    """Levels the features off far out, so that the gates alone set how the modes decay."""
    z, limit = features.value, 5.0
    damping = 1 / calculus.metric.xp.sqrt(1 + (z / limit) ** 2)
    return calculus.chain(features, z * damping, damping**3, -3 * z * damping**5 / limit**2)
