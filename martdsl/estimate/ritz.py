"""Rayleigh-Ritz for the linearised operator: the slow modes that paths of a fair length cannot see.

With A that operator and s the paths' extra discount, the error is `(s - A)⁻¹ r`, which they estimate, plus
`((-A)⁻¹ - (s - A)⁻¹) r`, which only the lowest modes of A carry. That holds near and past resonance too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from martdsl.estimate.basis import Basis, slopes, values
from martdsl.estimate.tally import GROUPS
from martdsl.numerics.jets import Functional, widen
from martdsl.problem.operators import Linearised
from martdsl.problem.problem import Problem
from martdsl.problem.sampling.points import Surface, surface
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.problem.trial import Trial
from martdsl.symbolic.outline import Floats

DIRICHLET_STIFFNESS = 3e3  # a Dirichlet condition that is not built in counts as Robin's, with this rate a spread
LEAST = 1e-9  # of the Gram matrix's eigenvalues that count, over the largest
RAY_LENGTH = 2  # spreads
DIRECTIONS = 3  # along which a gradient's square is taken: all in up to so many dimensions, and random ones in more
SPURIOUS = 0.05  # a mode whose weight is on about 1/this points or fewer is an accident of sampling
SLOW_ALLOWANCE = 0.2  # of a correction, for the modes that the basis lacks

FOLDED_MODES = 64
POLISHED_MODES = 16  # beyond those of the trial function
FOLDS = 4
FOLD_BELOW = 0.3  # of the first gap: how far under the lowest level the spectrum is folded
INVERSE_STEPS = 3
SAME_MODE = 0.85  # the least overlap with which an inverse step is taken to have kept its mode


class Rule(NamedTuple):
    """One independent quadrature rule for a measure under which the operator is about symmetric."""

    x: Floats
    weights: Floats
    edge: Surface | None


class Ritz(NamedTuple):
    values: Floats  # of -A, rising
    vectors: Floats  # (members of the basis, modes), orthonormal
    loads: Floats  # (rules, modes): the residual tested against each mode
    noise: Floats  # the sampling error of each value
    spurious: Floats  # the rest of the basis's span


def draw_rules(
    problem: Problem,
    rule: Quadrature,
    count: int,
    log_measure: Callable[[Floats], Floats],
    rng: np.random.Generator,
    normalised: bool = False,
) -> list[Rule]:
    draws = [rule.draw(count, rng) for _ in range(GROUPS)]
    targets = [log_weights + log_measure(x) for x, log_weights in draws]
    level = np.logaddexp.reduce(np.concatenate(targets)) - np.log(GROUPS) if normalised else 0.0
    rules = []
    for (x, log_weights), target in zip(draws, targets, strict=True):
        edge = None
        if problem.boundary.has_soft:
            top = log_weights.max()
            edge = surface(problem.domain, x, np.exp(log_weights - top), RAY_LENGTH * problem.scales.length, rng)
            edge = edge._replace(weight=edge.weight * np.exp(log_measure(edge.x) + top - level))
        rules.append(Rule(x, np.exp(target - level), edge))
    return rules


def energy_directions(local: Linearised, rng: np.random.Generator) -> Iterator[Floats]:
    """Vectors along which the squared slopes add up to `grad . a grad`, exactly or on average."""
    count, size = len(local.value), local.metric.space
    if size <= DIRECTIONS:
        directions = np.eye(size)[:, None] + np.zeros((count, 1))
    else:
        directions = rng.choice([-1, 1], (DIRECTIONS, count, size)) / DIRECTIONS**0.5
    for direction in directions:
        yield widen(np, local.metric.shock(direction, np.linalg.cholesky) / 2**0.5, local.gradient.shape[1])


def ritz(
    trial: Trial, basis: Basis, rules: list[Rule], rng: np.random.Generator, ridge: float = 0.0, least: float = LEAST
) -> Ritz:
    """For modes the values are the eigenvalues themselves, under the equation's mass. `ridge` keeps weights small."""
    stiffnesses, loads, scaled_rows = zip(*(_weak_form(trial, basis, rule, rng) for rule in rules), strict=True)
    rows = np.concatenate(scaled_rows) / np.sqrt(len(rules))
    span = _orthonormal(rows, least)
    levels, vectors = np.linalg.eigh(span.T @ (np.mean(stiffnesses, axis=0) @ span + ridge * span))
    vectors = span @ vectors
    real = np.sum((rows @ vectors) ** 4, axis=0) < SPURIOUS
    modes = vectors[:, real]
    by_rule = [np.sum(modes * (stiffness @ modes), axis=0) for stiffness in stiffnesses]
    noise = np.std(by_rule, axis=0) / np.sqrt(len(rules))
    return Ritz(levels[real], modes, np.array(loads) @ modes, noise, vectors[:, ~real])


def _weak_form(trial: Trial, basis: Basis, rule: Rule, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """The stiffness matrix, the load, and rows whose products are the mass matrix."""
    x, weights, edge = rule
    local, tested = basis(x)
    rows, root = values(local, tested), np.sqrt(weights)[:, None]
    energy = np.concatenate([root * slopes(tested, along) for along in energy_directions(local, rng)])
    stiffness = energy.T @ energy
    load = (weights * local.residual) @ rows
    if np.any(potential := _own_potential(trial, local)):
        stiffness -= (rows * (weights * potential)[:, None]).T @ rows
    if edge is not None and len(edge.x):
        outer, tested = basis(edge.x)
        rates, sources = _face_terms(trial, edge, outer)
        edge_rows = values(outer, tested)
        stiffness = stiffness + (edge_rows * rates[:, None]).T @ edge_rows
        load = load + sources @ edge_rows
    return stiffness, load, rows * root * (np.sqrt(local.mass)[:, None] if trial.problem.form == "modes" else 1)


def _own_potential(trial: Trial, local: Linearised) -> Floats:
    """Without the first mode's eigenvalue."""
    return np.asarray(local.potential - (local.mass * trial.spectrum[0, 0] if trial.problem.form == "modes" else 0))


def _face_terms(trial: Trial, edge: Surface, outer: Linearised) -> tuple[Floats, Floats]:
    """The boundary's part in the weak form: the factors of `u * test` and of `test`."""
    problem = trial.problem
    found = trial.operator.boundary(edge.x, outer.value, outer.gradient, edge.normal, problem.soft_lines(edge))
    robin = found.as_robin(np, edge.normal)
    penalty = robin.kills * DIRICHLET_STIFFNESS / np.linalg.norm(edge.normal * problem.length, axis=1)
    share = edge.weight * problem.metric(edge.x, outer.value, outer.gradient).across(edge.normal)
    return share * (robin.rate + penalty), share * (robin.source + penalty * robin.gap)


def strong_form(trial: Trial, basis: Basis, rules: list[Rule]) -> tuple[Floats, Floats]:
    """The basis and its image under -A, weighted so that products of columns are integrals."""
    x = np.concatenate([rule.x for rule in rules])
    weights = np.concatenate([rule.weights for rule in rules]) / len(rules)
    rows, images = [], []
    for chunk in trial.problem.chunks(len(x)):
        local, tested = basis(x[chunk])
        root = np.sqrt(weights[chunk] * local.mass)[:, None]
        operator = Functional(_own_potential(trial, local), local.drift, 1 + 0 * local.mass)
        rows.append(root * values(local, tested))
        images.append(-root / local.mass[:, None] * tested(operator))
    return np.concatenate(rows), np.concatenate(images)


def folded_ritz(trial: Trial, basis: Basis, rules: list[Rule]) -> Ritz:
    """The lowest modes, as the least singular vectors of the operator less a level just below them.

    In many dimensions the weak form's sampling noise outgrows the gaps. This has none for an exact eigenfunction.
    """
    rows, images = strong_form(trial, basis, rules)
    span = _orthonormal(rows)
    rows, images = rows @ span, images @ span
    stiffness, square = rows.T @ images, images.T @ images
    both = stiffness + stiffness.T
    level = np.diag(stiffness)[-3:].min()  # the principal axes of the basis are its smoothest members
    for _ in range(FOLDS):
        vectors = np.linalg.eigh(square - level * both)[1][:, :FOLDED_MODES]
        levels = np.sum(vectors * (stiffness @ vectors), axis=0)
        lowest, second = np.sort(levels)[:2]
        level = lowest - FOLD_BELOW * (second - lowest)
    for k in np.argsort(levels)[: POLISHED_MODES + len(trial.spectrum)]:  # inverse iteration about its own level
        start = vectors[:, k].copy()
        for _ in range(INVERSE_STEPS):
            shift = levels[k] ** 2 + 1e-12 * np.ptp(levels) ** 2
            better = np.linalg.solve(square - levels[k] * both + shift * np.eye(len(start)), vectors[:, k])
            better /= np.linalg.norm(better)
            if abs(better @ start) > SAME_MODE:
                vectors[:, k], levels[k] = better, better @ stiffness @ better
    vectors, levels = vectors[:, np.argsort(levels)], np.sort(levels)
    misses = (images @ vectors - levels * (rows @ vectors)) * (rows @ vectors)
    noise = np.sqrt(np.sum(misses**2, axis=0))
    return Ritz(levels, span @ vectors, np.zeros((len(rules), len(levels))), noise, span[:, :0])


def _orthonormal(rows: Floats, least: float = LEAST) -> Floats:
    """Combinations of the columns that are orthonormal, without those lost in rounding."""
    gram = rows.T @ rows
    scale = 1 / np.sqrt(np.diag(gram) + 1e-300)
    sizes, axes = np.linalg.eigh(gram * scale * scale[:, None])
    kept = sizes > least * sizes[-1]
    return np.asarray(scale[:, None] * axes[:, kept] / np.sqrt(sizes[kept]))


def drift_defect(trial: Trial, basis: Basis, rules: list[Rule], modes: Floats) -> Floats:
    """What the weak form lacks between these modes: the drift that the field itself adds, which has no weight."""
    problem, matrices = trial.problem, []
    for x, weights, _ in rules:
        local, tested = basis(x)
        defect = local.drift - problem.module.drift(x, np.full(len(x), problem.scales.offset), 0 * x)
        matrices.append(-(weights[:, None] * (values(local, tested) @ modes)).T @ (slopes(tested, defect) @ modes))
    return np.asarray(np.mean(matrices, axis=0))


class SlowError:
    """The part of the error that a discount hides from the paths, once for each rule."""

    def __init__(
        self, trial: Trial, basis: Basis, rules: list[Rule], discount: float, rng: np.random.Generator
    ) -> None:
        self.problem, self.basis = trial.problem, basis
        modes = ritz(trial, basis, rules, rng)
        levels, vectors, loads, noise = (
            part[..., int(self.problem.ergodic) :] for part in modes[:4]
        )  # less the constant
        operator = np.diag(levels)
        if not (self.problem.ergodic or self.problem.equation.linear or self.problem.varying_diffusion):
            operator += drift_defect(trial, basis, rules, vectors)
        rates = np.linalg.eigvals(operator) if len(levels) and np.isfinite(operator).all() else np.zeros(1)
        self.slowest = float(np.abs(rates).min())
        self.unstable = bool(len(levels) and rates.real.min() < -2 * noise[0])
        response = np.linalg.inv(operator) - np.linalg.inv(operator + discount * np.eye(len(levels)))
        self.weights = vectors @ response @ loads.T
        self.energy = float(np.abs(np.diag(response)) @ loads.mean(axis=0) ** 2)
        closeness = float(np.max(2 * noise / np.abs(levels) * (levels < discount), initial=0.0))  # to resonance
        self.allowance = SLOW_ALLOWANCE + closeness / max(1 - closeness, 0.01)  # relative

    def at(self, x: Floats) -> Floats:
        """The points come in equal blocks, one for each rule."""
        parts = [values(*self.basis(x[rows])) @ self.weights for rows in self.problem.chunks(len(x))]
        return np.asarray(np.concatenate(parts)[np.arange(len(x)), np.arange(len(x)) * GROUPS // len(x)])
