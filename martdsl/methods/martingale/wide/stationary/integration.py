"""Reports of a positive stationary state: its normalisation, its integrals and its values at points.

Many nodes give the network's own integrals by importance sampling. From a few, two paths each apply the equation's
semigroup, whose weights correct the network there; the product of the two corrects its square without bias.
"""

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from martdsl.errors import MartError
from martdsl.estimate import Zero, sign_change
from martdsl.estimate.corrected import GROUPS, OUTER, ErrorTerms, extrapolated, grouped_noise
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.network import Layers
from martdsl.methods.martingale.wide.plan import NOTHING, Declined
from martdsl.paths.coupled import FENCE
from martdsl.paths.linearised import ChartOperator
from martdsl.paths.sums import CoupledRunner
from martdsl.symbolic.outline import Floats, Quantity

WIDE_SHARE, WIDER = 0.1, 1.6  # a share of the nodes comes from a Gaussian this much wider, which guards the tails
PLAIN_BATCHES = 48  # of nodes without paths, for each batch with them
VALUE_COST = 0.3  # of the network's value alone


def covering_nodes(operator: ChartOperator, y: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Points from Gaussians like the cloud `y`, uniform along periodic axes, and the logarithms of their volumes."""
    domain, flat = operator.domain, ~operator.domain.periodic
    size, nodes = int(flat.sum()), np.zeros((count, operator.dimension))
    normals = rng.standard_normal((count, size)) * np.where(rng.random((count, 1)) < WIDE_SHARE, WIDER, 1)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(y[:, flat].T))) if size else NOTHING
    nodes[:, flat] = y[:, flat].mean(axis=0) + normals @ root.T
    nodes[:, ~flat] = rng.uniform(domain.lower[~flat], domain.upper[~flat], (count, operator.dimension - size))
    volume = np.log(domain.upper - domain.lower)[~flat].sum() + np.log(np.sqrt(2 * np.pi) * np.diag(root)).sum()
    half = np.sum(normals**2, axis=1) / 2
    return nodes, volume - np.logaddexp(
        np.log1p(-WIDE_SHARE) - half, np.log(WIDE_SHARE / WIDER**size) - half / WIDER**2
    )


def unit_square(field: WideField) -> float:
    """What to add to the logarithm so that the square's integral is about 1."""
    nodes, log_volumes = covering_nodes(field.ansatz.operator, field.typical, 2048, np.random.default_rng(0))
    heights = 2 * field.ansatz.value(dict(field.weights), nodes)[:, 0] + log_volumes
    heights = np.where(field.ansatz.distance(nodes) < FENCE, heights, -np.inf)
    return float(-(heights.max() + np.log(np.mean(np.exp(heights - heights.max())))) / 2)


def integrands(operator: ChartOperator, x: Floats, u: Floats, eigenvalue: Any) -> Floats:
    """The file's, and then the square of the unknown."""
    count = len(operator.outline.integrals.under_density)
    own = operator.module.integrands(x, u, None, None, eigenvalue, np.ones(count)) if count else x[:, :0]
    return np.column_stack([own, u * u])


def degrees_of(operator: ChartOperator, x: Floats) -> Floats:
    """Of each integrand in the unknown. Only for 0, 1 and 2 do two paths give no bias."""
    once, twice = (integrands(operator, x, np.full(len(x), u), np.ones(())) for u in (0.7, 1.4))
    fits = np.array([np.isclose(twice, 2**degree * once).all(axis=0) for degree in (1, 2, 0)])
    if not fits.any(axis=0).all() or np.any((fits.argmax(axis=0) == 2) & ~operator.domain.periodic.all()):
        raise Declined
    return np.array([1.0, 2.0, 0.0])[fits.argmax(axis=0)]


class Integration:
    """`value` is the network's, on the device. The paths run for `pairs` pairs of steps `dt`, and as long again."""

    def __init__(
        self,
        runner: CoupledRunner,
        value: Callable[[Layers, Any], Any],
        weights: Layers,
        field: WideField,
        timing: tuple[float, int],
        rng: np.random.Generator,
    ) -> None:
        self._runner, self._value, self._weights, self._field, self._rng = runner, value, weights, field, rng
        self._dt, self._pairs = timing
        self._operator = operator = field.ansatz.operator
        self._shift, self._degrees = unit_square(field), degrees_of(operator, field.typical[:16])
        quantities = [q for q in (*operator.outline.reports, operator.outline.normalization) if q and q.order >= 0]
        self._points = {q.name: q.point for q in quantities if q.point is not None}
        self._own = np.zeros((GROUPS, len(self._degrees)))  # sums over the plain nodes
        self._outer = np.zeros(len(self._degrees))  # their part near the fence
        self._changes = np.zeros((2, 2, GROUPS, len(self._degrees)))  # by length of path and by run, as are the next
        self._factors = {name: np.zeros((2, 2, GROUPS)) for name in self._points}
        self._errors = np.zeros(3)  # the mass, its correction, and the product of two
        self._signs = NOTHING
        self.batches, self.cost = 0, 0.0

    def _nodes(self, count: int) -> tuple[Floats, Floats, Floats]:
        """The points, the function there, and their volumes."""
        backend = self._runner.backend
        y, log_volumes = covering_nodes(self._operator, self._field.typical, count, self._rng)
        heights = backend.to_numpy(self._value(self._weights, backend.asarray(y)))[:, 0] + self._shift
        return y, np.where(self._field.ansatz.distance(y) < FENCE, np.exp(heights), 0.0), np.exp(log_volumes)

    def _path_weights(self, starts: Floats, growth: float, seed: int) -> Floats:
        """(lengths, runs, lanes). Paths with one seed draw together, so that their later parts cancel in a ratio."""
        runner, found, rng = self._runner, [], np.random.default_rng(seed)
        walks = runner.begin(self._weights, starts)
        for length in (1, 2):
            walks = runner.onward(self._weights, walks, self._dt, self._pairs, rng)
            totals, reach = (
                np.stack([runner.backend.to_numpy(getattr(walk, part)) for walk in walks])
                for part in ("total", "reach")
            )
            found.append(np.where(reach < FENCE, np.exp(totals - growth * 2 * length * self._pairs * self._dt), 0.0))
        self.cost += runner.lanes * 6 * self._pairs
        return np.stack(found)

    def extend(self, growth: float, eigenvalue: Any) -> None:
        """`growth` is the rate at which the equation's own flow multiplies the state."""
        operator, lanes = self._operator, self._runner.lanes
        for _ in range(PLAIN_BATCHES):
            y, u, volumes = self._nodes(lanes)
            self._signs = volumes[:, None] * integrands(operator, operator.domain.moved(y, 0.0), u, eigenvalue)
            self._own += self._signs.reshape(GROUPS, -1, len(self._degrees)).sum(axis=1)
            self._outer += np.abs(self._signs[self._field.ansatz.distance(y) > OUTER * FENCE]).sum(axis=0)
        # The nodes with paths are drawn from those by their share, so that none is spent on an empty place.
        y, u, volumes = (np.concatenate(parts) for parts in zip(*(self._nodes(lanes) for _ in range(8)), strict=True))
        terms = volumes[:, None] * integrands(operator, y, u, eigenvalue)
        shares = np.mean(np.abs(terms) / (np.abs(terms).sum(axis=0) + 1e-300), axis=1)
        chosen = self._rng.choice(len(y), lanes // 2, p=shares / shares.sum())
        terms = terms[chosen] / (len(y) * shares[chosen, None] / shares.sum())
        seed = int(self._rng.integers(2**62))
        first, second = np.split(self._path_weights(np.tile(y[chosen], (2, 1)), growth, seed)[..., None], 2, axis=2)
        factors = np.select([self._degrees == 1, self._degrees == 2], [(first + second) / 2, first * second], 1.0)
        self._changes += (terms * (factors - 1)).reshape(2, 2, GROUPS, -1, len(self._degrees)).mean(axis=3)
        self._errors += [
            np.sum(terms[:, -1:] * part) for part in (1, (first + second)[1, 0] / 2, (first * second)[1, 0])
        ]
        for name, point in self._points.items():
            weights = self._path_weights(np.tile(point, (lanes, 1)), growth, seed)
            self._factors[name] += weights.reshape(2, 2, 2, GROUPS, -1).mean(axis=(2, 4))
        self.batches += 1
        self.cost += VALUE_COST * lanes * (PLAIN_BATCHES + 8)

    @property
    def solution_error(self) -> float:
        """Relative, in the mean square, after the best scale."""
        mass, linear, square = self._errors
        return float(np.nan_to_num(np.sqrt(np.abs(1 - linear**2 / (mass * square))), nan=np.inf))

    def _read(
        self, quantity: Quantity, scale: float, integrals: Floats, factors: dict[str, float], eigenvalue: Any
    ) -> Floats:
        x = (self._field.typical[0] if quantity.point is None else quantity.point)[None]
        u = scale * np.array([factors.get(quantity.name, 0.0)])
        function = getattr(self._operator.module, quantity.function)
        return np.asarray(function(x, u, None, None, eigenvalue, (scale**self._degrees * integrals)[:-1])[0], float)

    def _scale(self, integrals: Floats, factors: dict[str, float], eigenvalue: Any, near: float | None) -> float:
        condition = self._operator.outline.normalization
        if condition is None or not np.isfinite(integrals).all():
            return float(integrals[-1] ** -0.5)

        def mismatch(power: float) -> float:
            return float(self._read(condition, np.exp(power), integrals, factors, eigenvalue))

        ladder = np.linspace(-300, 300, 61) if near is None else np.log(near) + np.array([-10, 10])
        crossings = np.flatnonzero(np.diff(np.sign([mismatch(power) for power in ladder])))
        if not len(crossings) and near is not None:  # the paths' weights have run away
            return float(np.nan)
        if not len(crossings):
            remedy = "normalise a quantity that the free scale changes, to a value that a positive solution can have"
            raise MartError("no multiple of the solution meets this normalisation", condition.span, remedy)
        return float(np.exp(scipy.optimize.brentq(mismatch, *ladder[crossings[0] : crossings[0] + 2])))

    def results(self, eigenvalue: Any) -> tuple[dict[str, tuple[Floats, ErrorTerms]], dict[str, Floats]]:
        """The reports, and the numbers that normalise the function."""
        reports, field = self._operator.outline.reports, self._field

        def means(sums: Floats) -> Floats:
            """Over all groups, and then without each, along the third axis."""
            total = sums.sum(axis=2, keepdims=True)
            return np.concatenate([total / GROUPS, (total - sums) / (GROUPS - 1)], axis=2) / self.batches

        own = self._own * GROUPS / (PLAIN_BATCHES * self._runner.lanes)
        integrals = means(own + self._changes)
        heights = {
            name: np.exp(field.ansatz.value(dict(field.weights), point[None])[0, 0] + self._shift)
            for name, point in self._points.items()
        }
        factors = {name: heights[name] * means(sums) for name, sums in self._factors.items()}
        plain = own.mean(axis=0) / self.batches
        main = self._scale(plain, heights, eigenvalue, None)
        values = {report.name: np.zeros((2, 2, GROUPS + 1, *report.shape)) for report in reports}
        for index in np.ndindex(2, 2, GROUPS + 1):
            at_points = {name: float(part[index]) for name, part in factors.items()}
            scale = self._scale(integrals[index], at_points, eigenvalue, main)
            for report in reports:
                values[report.name][index] = self._read(report, scale, integrals[index], at_points, eigenvalue)
        found, outer = {}, float(np.max(self._outer / (np.abs(self._own).sum(axis=0) + 1e-300)))
        for name, (short, long) in values.items():
            value, terms = extrapolated(long[0], long[1], 2)
            # Each half of a path is longer than the slowest time scale, so what is left is less than the last change.
            change, blur = np.abs(long[0, 0] - short[0, 0]), grouped_noise(long[0, 1:] - short[0, 1:])
            terms["sampling"] = terms["sampling"] + np.minimum(change, blur) / 2
            found[name] = (
                value,
                terms | {"residual": np.maximum(change - blur, 0) / 2, "truncation": outer * np.abs(value)},
            )
        return found, {"shift": np.asarray(self._shift + np.log(main)), "integrals": (main**self._degrees * plain)[:-1]}

    def zeros(self, shift: Floats) -> dict[str, Zero | None]:
        """A report of integrals may be zero by the change of sign of its integrands. `shift` is the normalised one."""
        terms = self._signs * np.exp((shift - self._shift) * self._degrees)
        reports = [report for report in self._operator.outline.reports if report.columns and report.order < 0]
        return {report.name: sign_change(terms[:, list(report.columns)]) for report in reports}
