"""Smooth modes in few dimensions, from the network's last layer alone: it is given ever more products of polynomials.

Training costs the cube of the count of modes, and this about its square.
"""

import time
from dataclasses import replace
from itertools import islice

import numpy as np

from martdsl.methods.martingale import batches
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.galerkin import Ritz, first_mode, ritz, strong_form
from martdsl.methods.martingale.increments import log_weight
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.modes import ModesTask
from martdsl.methods.martingale.optimiser import weighted_rows
from martdsl.methods.martingale.products import Terms
from martdsl.methods.martingale.region import Region
from martdsl.methods.martingale.training import outcome_of
from martdsl.methods.martingale.verdict import GROUPS, Verdict
from martdsl.results import DEFAULT_TOLERANCE, Listener, Progress, Settings
from martdsl.symbolic.outline import Floats, Indices

SPARE_DEGREES = {1: 20, 2: 8, 3: 5}  # by dimension, beyond those that the half waves take
MOST_TERMS, MOST_DEGREE = 1600, 240
POINTS_PER_TERM = 24
MOST_REPEATS = 4
MOST_TRAINED = 16  # modes
AT_THE_LIMIT = (
    "no larger basis fits the limits of time and size",
    "raise --max-time, loosen --tol, or ask for fewer modes",
)
SHARES = np.array([0.6, 0.25, 0.15])  # of the quadrature; see `_reaches`


def best_untrained(
    model: Model, region: Region, settings: Settings, listener: Listener, rng: np.random.Generator, deadline: float
) -> tuple[Solved, Verdict] | None:
    """Doubles the terms until the tolerance holds, or until that no longer pays, as at a corner or a cusp."""
    eigenvalue, size = model.program.outline.eigenvalue, model.domain.dimension
    assert eigenvalue is not None
    if size not in SPARE_DEGREES:
        return None
    degrees = SPARE_DEGREES[size] + 1.7 * _half_waves(model, eigenvalue.modes or 1)
    tried: list[tuple[Solved, Verdict]] = []
    while True:
        started = time.monotonic()
        while len(orders := _orders(degrees)) > MOST_TERMS:
            degrees *= 0.98
        task = LinearModes(Model(model.program, _with_products(model, orders), model.size), region, rng)
        solved, verdict = task.checked(settings.tol or DEFAULT_TOLERANCE)
        paid = size == 1 or too_many_to_train(model) or all(verdict.excess < earlier.excess / 2 for _, earlier in tried)
        tried.append((solved, verdict))
        best = min(tried, key=lambda pair: pair[1].excess)
        largest = len(orders) > 0.8 * MOST_TERMS or degrees.min() >= MOST_DEGREE
        if verdict.excess <= 1 or largest or not paid or 3 * time.monotonic() - 2 * started > deadline:
            return best
        listener(Progress("checking", None, outcome_of(*best, "it was stopped while checking")))
        degrees *= 2 ** (1 / size)


def too_many_to_train(model: Model) -> bool:
    eigenvalue = model.program.outline.eigenvalue
    return eigenvalue is not None and (eigenvalue.modes or 1) > MOST_TRAINED


def _half_waves(model: Model, modes: int) -> Floats:
    """Of the highest mode along each axis, by Weyl's law."""
    length = model.design.length
    breadth = length / np.sqrt(model.host.metric(model.design.centre[None]).diagonal()[0])
    breadth = np.nan_to_num(breadth / np.exp(np.mean(np.log(breadth))), nan=1.0, posinf=1.0)
    return np.asarray(np.minimum(breadth * (modes * 1.35 ** (len(length) - 1)) ** (1 / len(length)), modes))


def _orders(degrees: Floats) -> Indices:
    grid = np.indices(np.minimum(degrees, MOST_DEGREE).astype(int) + 1).reshape(len(degrees), -1).T
    return np.asarray(grid[grid @ (1 / degrees) <= 1])


def _with_one_well(model: Model, degrees: Indices) -> Design:
    """A sum of Gaussians changes abruptly between the wells. Exponential tails need it wider as the degrees rise."""
    domain, design = model.domain, model.design
    centres, stiffness = design.well_centres, design.well_stiffness
    if not len(centres):
        return design
    scale = 1 / (1 + np.ptp(centres, axis=0) * np.sqrt(_axis_stiffness(design)) / 5)
    if design.tails:  # polynomials are finest at a wall, so there they can reach further
        scale *= np.minimum(20 / degrees, 1) ** np.where(
            np.isfinite(domain.lower) | np.isfinite(domain.upper), 1.4, 0.7
        )
    scale = scale if stiffness.ndim == 2 else np.sqrt(np.outer(scale, scale))
    middle = (centres.min(axis=0) + centres.max(axis=0)) / 2
    return replace(design, well_centres=middle[None], well_stiffness=stiffness[:1] * scale)


def _with_products(model: Model, orders: Indices) -> Design:
    """By Stieltjes's procedure, the polynomials of an axis are orthonormal under the envelope or the weight."""
    domain, degrees = model.domain, orders.max(axis=0)
    design, angles = _with_one_well(model, degrees), np.pi * (np.arange(8192) + 0.5) / 8192
    ranges, steps = np.column_stack([domain.lower, domain.upper]), np.zeros((domain.dimension, degrees.max(), 2))
    for axis, degree in enumerate(degrees):
        centre = stiffness = 0.0
        if not domain.finite[axis]:
            centre, stiffness = design.well_centres[0, axis], _axis_stiffness(design)[axis]
            reach = np.sqrt((4 * degree + 60) / stiffness)
            ranges[axis] = np.clip([centre - reach, centre + reach], *ranges[axis])
        x = np.interp(np.cos(angles), [-1, 1], ranges[axis])
        current = np.sqrt(np.sin(angles)) * np.exp(-stiffness * (x - centre) ** 2 / 2)
        if domain.finite[axis]:
            line = np.where(np.arange(domain.dimension) == axis, x[:, None], design.centre)
            heights = np.nan_to_num(log_weight(model.host.place, line, design.centre)) / 2
            current *= np.exp(np.maximum(heights - heights.max(), -200))
        current, before, size = current / np.linalg.norm(current), 0 * x, 0.0
        for order in range(degree):
            mean = x @ current**2
            raised = (x - mean) * current - size * before
            size = float(np.linalg.norm(raised))
            current, before, steps[axis, order] = raised / size, current, (mean, size)
    return replace(design, product_orders=orders, product_steps=steps, product_ranges=ranges)


def _axis_stiffness(design: Design) -> Floats:
    first = design.well_stiffness[0]
    return np.asarray(first if first.ndim == 1 else np.diag(first))


class LinearModes(ModesTask):
    found: Ritz
    shares = SHARES

    def checked(self, tol: float) -> tuple[Solved, Verdict]:
        """The check is repeated where only its noise stands in the way."""
        for solved, verdict in islice(checks := self.verdicts(self.begin(), tol), MOST_REPEATS - 1):
            if not verdict.floor < 1 < verdict.excess < 2:
                return solved, verdict
        return next(checks)

    def begin(self) -> Floats:
        """Rayleigh-Ritz picks the lowest modes, and least squares takes the quadrature's error out of them."""
        model, theta = self.model, self.model.host.network.initial(self.rng)
        x, log_weights = self.rule.draw(2048, self.rng)
        self.shares = SHARES / np.nansum(np.exp(log_weights + self._log_measure(x))[:, None] * self._reaches(x), axis=0)
        if not (self.region.bounded and model.domain.cuts):
            self.rule.fit(self.points, lambda x: self._log_measure(x) + np.log(self._reach_of_gates(x)))
        rules = self.rules(max(512, 1 << (POINTS_PER_TERM * len(model.design.product_orders) // GROUPS).bit_length()))
        found = ritz(model, theta, rules, self.rng, least=1e-13)
        # Modes beyond those wanted would show a lower one that the basis has yet to resolve.
        count = self._block_size(found, min(self.wanted + 2 + self.wanted // 8, len(found.values) - 1))
        basis = np.column_stack([found.vectors, found.accidents])
        values, images = (rows @ basis for rows in strong_form(model, theta, rules))
        mend = np.linalg.inv(np.linalg.cholesky(values.T @ values)).T  # what rounding left of the basis's skew
        basis, stiffness, square = (
            basis @ mend,
            mend.T @ (values.T @ images) @ mend,
            mend.T @ (images.T @ images) @ mend,
        )
        if model.soft_faces:
            edge = batches.boundary(model, theta, self.region, 8 * basis.shape[1], self.rng)
            local = model.host.local(theta, edge.x, mix=first_mode(model, len(edge.x)))
            functional = weighted_rows(model.host, local, edge, local.value)[1]
            misses = model.host.network.head_tangents(local.inputs, local.hidden, functional, None) @ basis
            square += misses.T @ misses / model.design.time_unit**2
        span, coupling = _invariant_span(stiffness, square, count)
        found.values[:count], found.vectors[:, :count] = np.diag(coupling), basis @ span
        theta, self.found = self._with_heads(theta, found, count), found
        self.model.host.network.unpack(theta).spectrum[:] = coupling * model.design.time_unit
        return theta

    def _ritz(self, theta: Floats, ridge: float = 0.0) -> Ritz:
        return self.found

    def _widening(self) -> Floats:
        design = self.model.design
        if self.region.bounded:
            return np.zeros(len(design.length))
        reach = np.sqrt(design.product_orders.max(axis=0) / (2 * _axis_stiffness(design) + self.model.domain.finite))
        return np.asarray(0.7 * reach / np.hypot(design.length, design.centre - self.model.origin()))

    def _reach_of_gates(self, x: Floats) -> Floats:
        return np.asarray(self._reaches(x) @ self.shares)

    def _reaches(self, x: Floats) -> Floats:
        """Of the products, of the lowest state as the survey saw it, and of the other gates."""
        inputs, design = self.model.host.read(x), self.model.design
        assert isinstance(inputs.additive, Terms)
        gate = np.ones(len(x)) if self.region.bounded or inputs.gates is None else inputs.gates.value[:, 0]
        products = np.mean((gate * inputs.additive.value) ** 2, axis=0)
        distances = np.sum(((x - design.centre) / design.length * ~self.model.domain.finite) ** 2, axis=1)
        core = np.exp(-distances / 4 - (0 if self.region.bounded else self._log_measure(x)))
        return np.column_stack([products, core, super()._reach_of_gates(x)])


def _invariant_span(stiffness: Floats, square: Floats, count: int) -> tuple[Floats, Floats]:
    """The span near the first axes that an operator A best keeps, and A within it. Takes A and AᵀA, both projected."""
    span, identity, both = np.eye(len(square), count), np.eye(len(square)), stiffness + stiffness.T
    for _ in range(3):
        levels, turn = np.linalg.eigh(span.T @ both @ span / 2)
        span, improved = span @ turn, span @ turn
        pulled = stiffness.T @ span
        for mode, level in enumerate(levels):
            within = pulled - level * span  # what stays in the span is no miss
            normal = (square - level * both + level**2 * identity - within @ within.T)[count:]
            improved[count:, mode] -= np.linalg.solve(normal[:, count:], normal @ span[:, mode])
        span = np.linalg.qr(improved)[0]
    span = span @ np.linalg.eigh(span.T @ both @ span)[1]
    return span, span.T @ stiffness @ span
