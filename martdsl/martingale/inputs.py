"""Everything that the network reads at a batch of points. None of it depends on the weights."""

from itertools import combinations_with_replacement, pairwise
from math import pi
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.martingale.bank import Additive, Axes, Pairs
from martdsl.martingale.design import Design
from martdsl.martingale.gates import Corner, Gates, joined_level
from martdsl.martingale.jets import Calculus, Jet, generated, widen
from martdsl.process.domain import Domain
from martdsl.process.metric import Metric
from martdsl.process.place import Place

MOST_COORDINATES = 12  # beyond this the hidden layers see reductions alone
PAIR_BUDGET = 500
BANK_BUDGET = 800


class Inputs(NamedTuple):
    metric: Metric
    features: Jet
    gram: Array  # (n, m, m): grad(z_i) . a grad(z_j)
    gates: Jet | None
    lift: Jet | None
    additive: Additive | None


class Reader:
    def __init__(self, place: Place, design: Design, harmonics: int = 0) -> None:
        self.place, self.design, self.domain = place, design, Domain(place)
        xp, put, domain = place.xp, place.put, self.domain
        self.gates, dimension = Gates(place, domain, design), domain.dimension
        length = design.length[:dimension]
        self.centre, self.length = put(design.centre[:dimension]), put(length)
        turn_rate = np.where(domain.finite, pi * length / (domain.upper - domain.lower), 0.0) * (1 + domain.periodic)
        # The logarithm of a bound state grows faster than a square in a steep potential.
        degree = 4 if design.form == "log" and not domain.finite.all() and dimension <= 50 else 2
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
        self.channels = put(design.channel_matrix), put(design.channel_shift)
        self.kept, self.mean, self.spread = put(design.kept), put(design.feature_mean), put(design.feature_spread)

    @property
    def additive_terms(self) -> int:
        return self.axes.size(self.harmonics) * self.domain.dimension + self.pairs.count if self.pairs else 0

    def read(self, x: Array, metric: Metric) -> Inputs:
        calculus, additive = Calculus(metric), None
        gates = self.gates.gates(x, calculus)
        features = (
            self.candidates(x, calculus, gates).columns(self.kept).affine(1 / self.spread, -self.mean / self.spread)
        )
        if self.design.form == "modes" and not self.domain.finite.all():
            features = _bounded(features, calculus)
        gram = metric.times(features.gradient) @ features.gradient[..., : metric.space].mT
        if self.pairs:
            y = self._standardised(x)
            additive = Additive(self.axes.bank(y, self.harmonics, self.length), y, self.length, self.pairs, metric)
        return Inputs(metric, features, gram, gates, self.gates.lift(x, calculus), additive)

    def candidates(self, x: Array, calculus: Calculus, gates: Jet | None) -> Jet:
        """Every feature on offer, the more valuable first. The design keeps those that are tame and independent."""
        outline, module, design = self.place.outline, self.place.module, self.design
        found = [] if "rotation" in design.symmetry else self._by_coordinate(x, calculus)
        found += self._polar(x, calculus)
        if outline.time:
            elapsed = self.gates.elapsed(x)
            found = [elapsed, calculus.log(elapsed.affine(1.0, 0.02)), *found]
            if design.lift_time_data:
                found.insert(2, generated(module, "time_data", x, calculus.metric))
        elif gates is not None and not len(design.well_centres):
            found.append(gates)
        if hasattr(module, "features"):
            found.append(generated(module, "features", x, calculus.metric))
        if "rotation" in design.symmetry:
            found += self._dot_products(x, calculus)
        if len(design.well_centres):
            log_psi = self.gates.log_envelope(x, calculus)
            found += [log_psi, self.gates.envelope_radius(log_psi, calculus)]
        return calculus.join(found + self._channel_sums(x, calculus))

    def _standardised(self, x: Array) -> Array:
        return (x[:, : self.domain.dimension] - self.centre) / self.length

    def _by_coordinate(self, x: Array, calculus: Calculus) -> list[Jet]:
        xp, dimension, found = self.place.xp, self.domain.dimension, []
        symmetric = self.design.symmetry == "permutation"
        bank = self.axes.bank(self._standardised(x), 4 if symmetric else 1, self.length)
        if not symmetric and dimension <= MOST_COORDINATES:
            turn = self.axes.degree
            for row, wanted in (
                (0, ~self.domain.periodic),
                (turn, self.domain.periodic),
                (turn + 1, self.domain.periodic),
            ):
                if wanted.any():
                    gradient = widen(xp, bank.slope[:, row, :, None] * xp.eye(dimension), x.shape[1])
                    jet = Jet(bank.value[:, row], gradient, bank.bend[:, row] * calculus.metric.diagonal())
                    found.append(jet if wanted.all() else self._picked(jet, wanted))
        if dimension > 2:
            found.append(calculus.pooled(*bank, x.shape[1]))
        return found

    def _picked(self, jet: Jet, wanted: Array) -> Jet:
        return Jet(*(self.place.xp.stack([part[:, int(k)] for k in np.flatnonzero(wanted)], axis=1) for part in jet))

    def _dot_products(self, x: Array, calculus: Calculus) -> list[Jet]:
        """The invariants of the rotations that leave the problem as it is."""
        xp, domain, metric, y = self.place.xp, self.domain, calculus.metric, self._standardised(x)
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
            bank = self.open_axes.bank(x[:, : self.domain.dimension] @ rows.T + shift[start:stop], 3)
            curvature = xp.sum(bank.bend * calculus.metric.inner(rows[None], rows[None])[:, None], axis=2)
            found.append(Jet(xp.sum(bank.value, axis=2), widen(xp, bank.slope @ rows, x.shape[1]), curvature))
        return found

    def corners(self, x: Array, calculus: Calculus) -> list[Corner]:
        """Where the solution may be singular: each corner that an `or` makes, then each junction of conditions."""
        corners: list[Corner] = []
        for cut in self.domain.cuts:
            if not isinstance(cut, int):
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
