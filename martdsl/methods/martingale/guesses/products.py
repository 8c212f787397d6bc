"""Smooth modes in few dimensions, from the network's last layer alone: it is given ever more products of polynomials.

Training costs the cube of the count of modes, and this about its square.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from martdsl.estimate.ritz import Ritz, ritz, strong_form
from martdsl.estimate.tally import GROUPS
from martdsl.methods.martingale.ansatz.envelope import Tails, Wells
from martdsl.methods.martingale.ansatz.piece import find, rebuilt
from martdsl.methods.martingale.ansatz.products import Products, Terms
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.samplers import batches
from martdsl.methods.martingale.samplers.modes import RITZ_POINTS, ModesSampler
from martdsl.methods.martingale.samplers.region import Region
from martdsl.methods.martingale.training.optimiser import weighted_rows
from martdsl.methods.martingale.training.standing import Standing, standings
from martdsl.symbolic.outline import Floats, Indices

NAME = "polynomial products"
SPARE_DEGREES = {1: 20, 2: 8, 3: 5}  # by dimension, beyond those that the half waves take
DEGREES_PER_HALF_WAVE = 1.7  # a little over π/2
WEYL_FACTOR = 1.35  # for each further axis: a box of half waves over the part of a ball that the lowest modes fill
MOST_TERMS = 1600
MOST_DEGREE = 240
POINTS_PER_TERM = 24
MOST_REPEATS = 4
MOST_TRAINED = 16  # modes
SHARES = np.array([0.6, 0.25, 0.15])  # of the quadrature; see `_reaches`
LEAST_GRAM = 1e-13  # orthogonal polynomials lose less to rounding than hidden units do
STIELTJES_NODES = 8192
WELLS_APART = 5  # standard deviations between wells, at which their one envelope has twice the variance
TAIL_DEGREE = 20  # beyond which an envelope is widened, by these powers of the degree along a line and a half-line
TAIL_POWERS = 0.7, 1.4
RULE_REACH = 0.7  # of the highest polynomial's turning point


def best_untrained(
    model: Model,
    region: Region,
    tol: float,
    rng: np.random.Generator,
    deadline: float,
    keep: Callable[[Standing], None],
) -> Standing | None:
    """Doubles the terms until the tolerance holds, or until that no longer pays, as at a corner or a cusp."""
    eigenvalue, size = model.problem.outline.eigenvalue, model.problem.dimension
    if size not in SPARE_DEGREES or eigenvalue is None:
        return None
    degrees = SPARE_DEGREES[size] + DEGREES_PER_HALF_WAVE * _half_waves(model, eigenvalue.modes or 1)
    tried: list[Standing] = []
    while True:
        started = time.monotonic()
        while len(orders := _orders(degrees)) > MOST_TERMS:
            degrees *= 0.98
        standing = ProductModes(_with_products(model, orders), region, rng).checked(tol)
        paid = size == 1 or too_many_to_train(model) or all(standing.excess < earlier.excess / 2 for earlier in tried)
        tried.append(standing)
        best = min(tried, key=lambda standing: standing.rank)
        largest = len(orders) > 0.8 * MOST_TERMS or degrees.min() >= MOST_DEGREE
        if standing.excess <= 1 or largest or not paid or 3 * time.monotonic() - 2 * started > deadline:
            return best
        keep(best)
        degrees *= 2 ** (1 / size)


def too_many_to_train(model: Model) -> bool:
    eigenvalue = model.problem.outline.eigenvalue
    return eigenvalue is not None and (eigenvalue.modes or 1) > MOST_TRAINED


def _half_waves(model: Model, modes: int) -> Floats:
    """Of the highest mode along each axis, by Weyl's law."""
    problem, size = model.problem, model.problem.dimension
    breadth = problem.length / np.sqrt(problem.metric(problem.scales.centre[None]).diagonal()[0])
    breadth = np.nan_to_num(breadth / np.exp(np.mean(np.log(breadth))), nan=1.0, posinf=1.0)
    return np.asarray(np.minimum(breadth * (modes * WEYL_FACTOR ** (size - 1)) ** (1 / size), modes))


def _orders(degrees: Floats) -> Indices:
    grid = np.indices(np.minimum(degrees, MOST_DEGREE).astype(int) + 1).reshape(len(degrees), -1).T
    return np.asarray(grid[grid @ (1 / degrees) <= 1])


def _one_well(model: Model, wells: Wells, degrees: Indices) -> Wells:
    """A sum of Gaussians changes abruptly between the wells. Exponential tails need it wider as the degrees rise."""
    domain = model.problem.domain
    scale = 1 / (1 + np.ptp(wells.centres, axis=0) * np.sqrt(_axis_stiffness(wells)) / WELLS_APART)
    if find(model.ansatz, Tails):  # polynomials are finest at a wall, so there they can reach further
        walled = np.isfinite(domain.lower) | np.isfinite(domain.upper)
        scale *= np.minimum(TAIL_DEGREE / degrees, 1) ** np.where(walled, TAIL_POWERS[1], TAIL_POWERS[0])
    scale = scale if wells.stiffness.ndim == 2 else np.sqrt(np.outer(scale, scale))
    middle = (wells.centres.min(axis=0) + wells.centres.max(axis=0)) / 2
    return Wells(middle[None], wells.stiffness[:1] * scale)


def _with_products(model: Model, orders: Indices) -> Model:
    """By Stieltjes's procedure, the polynomials of an axis are orthonormal under the envelope or the weight."""
    problem, domain, ansatz, degrees = model.problem, model.problem.domain, model.ansatz, orders.max(axis=0)
    if wells := find(ansatz, Wells):
        ansatz = rebuilt(ansatz, swaps={wells: (wells := _one_well(model, wells, degrees))})
    angles = np.pi * (np.arange(STIELTJES_NODES) + 0.5) / STIELTJES_NODES
    ranges = np.column_stack([domain.lower, domain.upper])
    steps = np.zeros((domain.dimension, degrees.max(), 2))
    for axis, degree in enumerate(degrees):
        centre = stiffness = 0.0
        if wells and not domain.finite[axis]:
            centre, stiffness = wells.centres[0, axis], _axis_stiffness(wells)[axis]
            reach = np.sqrt((4 * degree + 60) / stiffness)  # well beyond the turning point
            ranges[axis] = np.clip([centre - reach, centre + reach], *ranges[axis])
        x = np.interp(np.cos(angles), [-1, 1], ranges[axis])
        current = np.sqrt(np.sin(angles)) * np.exp(-stiffness * (x - centre) ** 2 / 2)
        if domain.finite[axis]:
            line = np.where(np.arange(domain.dimension) == axis, x[:, None], problem.scales.centre)
            heights = np.nan_to_num(problem.log_weight(line)) / 2
            current *= np.exp(np.maximum(heights - heights.max(), -200))
        current, before, size = current / np.linalg.norm(current), 0 * x, 0.0
        for order in range(degree):
            mean = x @ current**2
            raised = (x - mean) * current - size * before
            size = float(np.linalg.norm(raised))
            current, before, steps[axis, order] = raised / size, current, (mean, size)
    products = Products(orders, tuple(degrees.tolist()), steps, ranges)
    return model.with_ansatz(replace(ansatz, linear=products), NAME)


def _axis_stiffness(wells: Wells) -> Floats:
    first = wells.stiffness[0]
    return np.asarray(first if first.ndim == 1 else np.diag(first))


class ProductModes(ModesSampler):
    found: Ritz
    shares = SHARES

    def checked(self, tol: float) -> Standing:
        """The check is repeated where only its noise stands in the way."""
        for standing in islice(checks := standings(self, self.init(), tol), MOST_REPEATS - 1):
            if not standing.floor < 1 < standing.excess < 2:
                return standing
        return next(checks)

    def init(self) -> Floats:
        """Rayleigh-Ritz picks the lowest modes, and least squares takes the quadrature's error out of them."""
        model, problem, network = self.model, self.problem, self.model.host
        theta = network.init(self.rng)
        x, log_weights = self.rule.draw(2048, self.rng)
        self.shares = SHARES / np.nansum(np.exp(log_weights + self._log_measure(x))[:, None] * self._reaches(x), axis=0)
        if not (problem.bounded and problem.domain.cuts):
            self.rule.fit(self.points, lambda x: self._log_measure(x) + np.log(self._reach_of_gates(x)))
        rules = self.rules(max(RITZ_POINTS, 1 << (POINTS_PER_TERM * network.shapes.linear[0] // GROUPS).bit_length()))
        found = ritz(model.trial(theta), model.basis(theta), rules, self.rng, least=LEAST_GRAM)
        # Modes beyond those wanted would show a lower one that the basis has yet to resolve.
        count = self._block_size(found, min(self.wanted + 2 + self.wanted // 8, len(found.values) - 1))
        basis = np.column_stack([found.vectors, found.spurious])
        values, images = (rows @ basis for rows in strong_form(model.trial(theta), model.basis(theta), rules))
        mend = np.linalg.inv(np.linalg.cholesky(values.T @ values)).T  # what rounding left of the basis's skew
        basis = basis @ mend
        stiffness = mend.T @ (values.T @ images) @ mend
        square = mend.T @ (images.T @ images) @ mend
        if problem.boundary.has_soft:
            edge = batches.boundary(model, theta, self.region, 8 * basis.shape[1], self.rng)
            local, tested = model.basis(theta)(edge.x)
            misses = tested(weighted_rows(model.trial(theta).operator, local, edge, local.value)[1]) @ basis
            square += misses.T @ misses / problem.scales.time**2
        span, coupling = _invariant_span(stiffness, square, count)
        found.values[:count], found.vectors[:, :count] = np.diag(coupling), basis @ span
        theta, self.found = self._with_heads(theta, found, count), found
        self.model.host.unpack(theta).spectrum[:] = coupling * problem.scales.time
        return theta

    def _ritz(self, theta: Floats, ridge: float = 0.0) -> Ritz:
        return self.found

    def _widening(self) -> Floats:
        problem, products = self.problem, self.model.ansatz.linear
        if not (wells := find(self.model.ansatz, Wells)):
            return np.zeros(problem.dimension)
        assert isinstance(products, Products)
        reach = np.sqrt(np.array(products.tops) / (2 * _axis_stiffness(wells) + problem.domain.finite))
        return np.asarray(RULE_REACH * reach / np.hypot(problem.length, problem.scales.centre - problem.origin))

    def _reach_of_gates(self, x: Floats) -> Floats:
        return np.asarray(self._reaches(x) @ self.shares)

    def _reaches(self, x: Floats) -> Floats:
        """Of the products, of the lowest state as the survey saw it, and of the other gates."""
        problem, inputs = self.problem, self.model.host.read(x)
        assert isinstance(inputs.linear, Terms)
        gate = np.ones(len(x)) if problem.bounded or inputs.gates is None else inputs.gates.value[:, 0]
        products = np.mean((gate * inputs.linear.value) ** 2, axis=0)
        distances = np.sum((problem.from_nearest(None, x) / problem.length) ** 2, axis=1)
        core = np.exp(-distances / 4 - (0 if problem.bounded else self._log_measure(x)))
        return np.column_stack([products, core, super()._reach_of_gates(x)])


def _invariant_span(stiffness: Floats, square: Floats, count: int) -> tuple[Floats, Floats]:
    """The span near the first axes that an operator A best keeps, and A within it. Takes A and AᵀA, both projected."""
    span, identity, both = np.eye(len(square), count), np.eye(len(square)), stiffness + stiffness.T
    for _ in range(3):
        levels, turn = np.linalg.eigh(span.T @ both @ span / 2)
        span, improved = span @ turn, span @ turn
        applied = stiffness.T @ span
        for mode, level in enumerate(levels):
            within = applied - level * span  # what stays in the span is no miss
            normal = (square - level * both + level**2 * identity - within @ within.T)[count:]
            improved[count:, mode] -= np.linalg.solve(normal[:, count:], normal @ span[:, mode])
        span = np.linalg.qr(improved)[0]
    span = span @ np.linalg.eigh(span.T @ both @ span)[1]
    return span, span.T @ stiffness @ span
