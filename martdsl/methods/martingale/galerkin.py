"""The martingale tested against the network's own tangents: the slow modes that paths of a fair length cannot see.

With A the linearised operator and s the paths' extra discount, the error is `(s - A)⁻¹ r`, which they estimate, plus
`((-A)⁻¹ - (s - A)⁻¹) r`, which only the lowest modes of A carry. That holds near and past resonance too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from martdsl.methods.martingale.increments import Local
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.network import Functional
from martdsl.methods.martingale.verdict import GROUPS
from martdsl.numerics.jets import widen
from martdsl.problem.conditions import SLACK, UNREACHED, lines_at
from martdsl.problem.sampling.points import Surface, surface
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.symbolic.outline import Floats

DIRICHLET_STIFFNESS = 3e3  # a Dirichlet condition that is not built in counts as Robin's, with this rate a spread
LEAST = 1e-9  # of the Gram matrix's eigenvalues that count, over the largest


class Rule(NamedTuple):
    """One independent quadrature rule for a measure under which the operator is about symmetric."""

    x: Floats
    weights: Floats
    edge: Surface | None


class Ritz(NamedTuple):
    values: Floats  # of -A, rising
    vectors: Floats  # (tangents, modes), orthonormal
    loads: Floats  # (rules, modes): the residual tested against each mode
    doubt: Floats  # the sampling error of each value
    accidents: Floats  # the rest of the tangents' span


class FaceTerms(NamedTuple):
    """The boundary's part in the weak form: `stiffness * u * test` and `load * test`."""

    stiffness: Floats
    load: Floats


def draw_rules(
    model: Model,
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
        edge, top = None, log_weights.max()
        if model.soft_faces:
            edge = surface(model.domain, x, np.exp(log_weights - top), 2 * model.design.length, rng)
            edge = edge._replace(weight=edge.weight * np.exp(log_measure(edge.x) + top - level))
        rules.append(Rule(x, np.exp(target - level), edge))
    return rules


def first_mode(model: Model, count: int) -> Floats | None:
    return np.eye(1, model.design.outputs).repeat(count, axis=0) if model.design.form == "modes" else None


def tangents(model: Model, local: Local, value: float = 1.0, gradient: Floats | None = None) -> Floats:
    """The functions that the heads combine, or their derivatives along a vector. With modes, those of the first."""
    zero = np.zeros(len(local.value))
    functional = Functional(zero + value, 0 * local.gradient if gradient is None else gradient, zero)
    return np.asarray(model.host.network.head_tangents(local.inputs, local.hidden, functional, None))


def face_terms(model: Model, edge: Surface, value: Floats, gradient: Floats) -> FaceTerms:
    design, host = model.design, model.host
    length = design.length[: model.domain.dimension]
    soft = ((design.face_line != UNREACHED) & ~design.built_in)[edge.face]
    lines = lines_at(host.place, edge.x, SLACK * length.min()) * soft[:, None]
    found = host.boundary(edge.x, value, gradient, edge.normal, lines)
    flux = np.sum(found.by_gradient * edge.normal, axis=1)
    flux = np.where(
        flux != 0, flux, found.by_value * np.linalg.norm(edge.normal * length, axis=1) / DIRICHLET_STIFFNESS
    )
    across = host.metric(edge.x, value, gradient).inner(edge.normal[:, None], edge.normal[:, None])[:, 0]
    share = np.where(flux != 0, edge.weight * across / np.where(flux != 0, flux, 1.0), 0.0)
    return FaceTerms(share * found.by_value, -share * found.residual)


def energy_directions(model: Model, local: Local, rng: np.random.Generator) -> Iterator[Floats]:
    """Vectors along which the squared slopes add up to `grad . a grad`: exactly if D ≤ 3, else on average."""
    count, size = len(local.value), model.domain.dimension
    directions = (
        np.eye(size)[:, None] + np.zeros((count, 1)) if size <= 3 else rng.choice([-1, 1], (3, count, size)) / 3**0.5
    )
    for direction in directions:
        along = local.inputs.metric.shock(direction, np.linalg.cholesky) / 2**0.5
        yield widen(np, along, local.gradient.shape[1])


def ritz(
    model: Model, theta: Floats, rules: list[Rule], rng: np.random.Generator, ridge: float = 0.0, least: float = LEAST
) -> Ritz:
    """For modes the values are the eigenvalues themselves, under the equation's mass. `ridge` keeps weights small."""
    modal, stiffnesses, loads, scaled_rows = model.design.form == "modes", [], [], []
    for x, weights, edge in rules:
        local = model.host.local(theta, x, mix=first_mode(model, len(x)))
        rows, root = tangents(model, local), np.sqrt(weights)[:, None]
        potential = local.potential - (local.mass * model.spectrum(theta)[0, 0] if modal else 0)
        energy = np.concatenate(
            [root * tangents(model, local, 0.0, along) for along in energy_directions(model, local, rng)]
        )
        stiffness, load = energy.T @ energy, (weights * local.residual) @ rows
        if np.any(potential):
            stiffness -= (rows * (weights * potential)[:, None]).T @ rows
        if edge is not None and len(edge.x):
            outer = model.host.local(theta, edge.x, mix=first_mode(model, len(edge.x)))
            terms, edge_rows = face_terms(model, edge, outer.value, outer.gradient), tangents(model, outer)
            stiffness, load = (
                stiffness + (edge_rows * terms.stiffness[:, None]).T @ edge_rows,
                load + terms.load @ edge_rows,
            )
        scaled_rows.append(rows * root * (np.sqrt(local.mass)[:, None] if modal else 1))
        stiffnesses.append(stiffness)
        loads.append(load)
    rows = np.concatenate(scaled_rows) / np.sqrt(len(rules))
    basis = _orthonormal(rows, least)
    values, vectors = np.linalg.eigh(basis.T @ (np.mean(stiffnesses, axis=0) @ basis + ridge * basis))
    vectors = basis @ vectors
    real = np.sum((rows @ vectors) ** 4, axis=0) < 0.05  # a mode that lives on a few points is an accident of sampling
    values, vectors, accidents = values[real], vectors[:, real], vectors[:, ~real]
    by_rule = [np.sum(vectors * (stiffness @ vectors), axis=0) for stiffness in stiffnesses]
    return Ritz(values, vectors, np.array(loads) @ vectors, np.std(by_rule, axis=0) / np.sqrt(len(rules)), accidents)


def strong_form(model: Model, theta: Floats, rules: list[Rule]) -> tuple[Floats, Floats]:
    """The tangents of one mode and their images under -A, weighted so that products of columns are integrals."""
    x, weights = (
        np.concatenate([rule.x for rule in rules]),
        np.concatenate([rule.weights for rule in rules]) / len(rules),
    )
    rows, images = [], []
    for chunk in model.chunks(len(x)):
        local = model.host.local(theta, x[chunk], mix=first_mode(model, len(x[chunk])))
        operator = Functional(
            local.potential - local.mass * model.spectrum(theta)[0, 0], local.drift, 1 + 0 * local.mass
        )
        root = np.sqrt(weights[chunk] * local.mass)[:, None]
        rows.append(root * tangents(model, local))
        images.append(
            -root / local.mass[:, None] * model.host.network.head_tangents(local.inputs, local.hidden, operator, None)
        )
    return np.concatenate(rows), np.concatenate(images)


def folded_ritz(model: Model, theta: Floats, rules: list[Rule]) -> Ritz:
    """The lowest modes, as the least singular vectors of the operator less a level just below them.

    In many dimensions the weak form's sampling noise outgrows the gaps. This has none for an exact eigenfunction.
    """
    rows, images = strong_form(model, theta, rules)
    basis = _orthonormal(rows)
    values, image = rows @ basis, images @ basis
    stiffness, square = values.T @ image, image.T @ image
    level = np.diag(stiffness)[-3:].min()  # the principal axes of the basis are its smoothest members
    for _ in range(4):
        folded = square - level * (stiffness + stiffness.T)
        vectors = np.linalg.eigh(folded)[1][:, :64]
        levels = np.sum(vectors * (stiffness @ vectors), axis=0)
        lowest = np.sort(levels)[:2]
        level = lowest[0] - 0.3 * (lowest[1] - lowest[0])
    for k in np.argsort(levels)[: 16 + model.design.outputs]:  # inverse iteration about each mode's own level
        start = vectors[:, k].copy()
        for _ in range(3):
            folded = (
                square
                - levels[k] * (stiffness + stiffness.T)
                + (levels[k] ** 2 + 1e-12 * np.ptp(levels) ** 2) * np.eye(len(start))
            )
            better = np.linalg.solve(folded, vectors[:, k])
            better /= np.linalg.norm(better)
            if abs(better @ start) > 0.85:
                vectors[:, k], levels[k] = better, better @ stiffness @ better
    vectors, levels = vectors[:, np.argsort(levels)], np.sort(levels)
    misses = (image @ vectors - levels * (values @ vectors)) * (values @ vectors)
    doubt = np.sqrt(np.sum(misses**2, axis=0))
    return Ritz(levels, basis @ vectors, np.zeros((len(rules), len(levels))), doubt, basis[:, :0])


def _orthonormal(rows: Floats, least: float = LEAST) -> Floats:
    """Combinations of the columns that are orthonormal, without those lost in rounding."""
    gram = rows.T @ rows
    scale = 1 / np.sqrt(np.diag(gram) + 1e-300)
    sizes, axes = np.linalg.eigh(gram * scale * scale[:, None])
    kept = sizes > least * sizes[-1]
    return np.asarray(scale[:, None] * axes[:, kept] / np.sqrt(sizes[kept]))


class SlowError:
    """The part of the error that a discount hides from the paths, once for each rule."""

    def __init__(self, model: Model, theta: Floats, modes: Ritz, shift: float) -> None:
        self.model, self.theta = model, theta
        values, vectors, loads, doubt = (part[..., int(model.ergodic) :] for part in modes[:4])  # less the constant
        response = 1 / values - 1 / (values + shift)
        self.weights = vectors @ (loads * response).T
        self.energy = float(np.sum(np.abs(response) * loads.mean(axis=0) ** 2))
        closeness = float(np.max(2 * doubt / np.abs(values) * (values < shift), initial=0.0))
        self.doubt = 0.2 + closeness / max(1 - closeness, 0.01)  # relative

    def at(self, x: Floats) -> Floats:
        """The points come in equal blocks, one for each rule."""
        model = self.model
        parts = (tangents(model, model.host.local(self.theta, x[rows])) @ self.weights for rows in model.chunks(len(x)))
        return np.asarray(np.concatenate(list(parts))[np.arange(len(x)), np.arange(len(x)) * GROUPS // len(x)])
