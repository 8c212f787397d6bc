"""Paths of the linearised equation's diffusion, which add up the residual that they pass through.

The error e = u - field solves that equation with the residual as its source, so e(x) is the mean of the sum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Key
from martdsl.numerics.metric import Metric
from martdsl.paths.ends import bridged
from martdsl.paths.reflection import WALL_SLACK, Contact, reflect
from martdsl.paths.walls import Walls
from martdsl.problem.conditions import MIXED, SLACK, UNREACHED, lines_at
from martdsl.problem.problem import Problem
from martdsl.problem.sampling.points import one_hot
from martdsl.problem.trial import Trial

LONGEST_DRIFT = 2  # of a step under a ground state's drift, which is unbounded at a wall; in units of the noise
NO_KILLING = 1e-9  # an exponent so small that its weight is 1


class Site(NamedTuple):
    """What a path needs to know of the point where it stands."""

    x: Array
    value: Array
    rates: Array  # (n, 3): the residual, the mass, and the source of the linearised equation for u itself
    potential: Array
    drift: Array
    diffusion: Array
    weight_slope: Array  # gradient of the logarithm of the operator's own stationary weight; for Metropolis steps


class Paths(NamedTuple):
    site: Site
    weight: Array  # the Feynman-Kac weight, 0 once killed
    discounted: Array  # (n, 3): the time integrals of the rates, with the weight
    plain: Array  # and without it
    refused: Array  # Metropolis steps not taken
    escaped: Array  # (n, 2): the weight with which the path left the trusted box, and that times |u|
    aim: Array | None = None  # (n, D + 1): the noise and the time that remain, if the sum of the noise is drawn first


class Stretch(NamedTuple):
    """The steps between two looks at the paths."""

    dt: Array  # (steps, n)
    quadrature: Array  # (steps, n): the weight in time of the point that each step reaches
    partner: Array  # (n,): the path whose noise this one uses
    discount: Array  # extra rate of killing
    lower: Array  # the trusted box
    upper: Array


def takes_metropolis_steps(problem: Problem) -> bool:
    """They keep the stationary law exact, and need the density of a step and no local time. On the host."""
    equation, boundary = problem.equation, problem.boundary
    if not problem.ergodic or not equation.linear or boundary.has_soft or len(boundary.poles):
        return False
    noisy = np.all(problem.metric(problem.scales.centre[None]).diagonal() > 0)
    return bool(noisy and (equation.diffusion != "full" or equation.constant_diffusion))


def starting_paths(problem: Problem, x: Array, metropolis: bool) -> Paths:
    """On the host. A first step of length 0 moves nothing, and fills in the site."""
    zero = np.zeros(len(x))
    sums = np.zeros((len(x), 3))
    slope = np.zeros_like(x) if metropolis and not problem.equation.self_adjoint else zero
    site = Site(x, zero, sums, zero, np.zeros_like(x), problem.metric(x).diffusion, slope)
    return Paths(site, zero + 1, sums, sums, zero, sums[:, :2])


class Stepper:
    def __init__(self, problem: Problem, backend: Backend, bind: Callable[[Array], Trial], metropolis: bool) -> None:
        """`bind` gives the trial function for some weights, so that one compilation serves them all."""
        self.problem, self.backend, self.bind, self.metropolis = problem, backend, bind, metropolis
        self.xp, self.domain = problem.xp, problem.domain
        boundary, put, killed = problem.boundary, problem.place.put, not problem.ergodic
        self.walls = Walls(problem)
        self.touchable = put(np.append(1.0, ~self.walls.untouched))
        self.lethal = put(1.0 * (boundary.exact & killed))
        self.has_mixed = bool(np.any(boundary.line == MIXED))
        self.mixed = put(1.0 * (boundary.line == MIXED))
        self.soft_lines = put(boundary.soft[:, None] * one_hot(boundary.line, len(problem.outline.boundaries) + 1))
        bare = (boundary.line == UNREACHED) & self.domain.present & killed
        bare[boundary.poles] = False
        self.has_bare = bool(bare.any())
        self.bare = put(bare)
        self.slack = put(float(problem.length.min()) * (WALL_SLACK if self.domain.cuts else SLACK))
        self.weighted = metropolis and not problem.equation.self_adjoint
        self.advance = backend.compile(self._advance)

    def _advance(self, weights: Array, paths: Paths, stretch: Stretch, key: Key) -> Paths:
        steps = stretch.dt.shape[0]
        keys = self.backend.split(key, (3 if self.walls.poles else 2) * steps)
        trial = self.bind(weights)

        def step(paths: Paths, index: Array) -> Paths:
            return self._step(trial, paths, stretch, index, lambda use: keys[use * steps + index])

        return self.backend.scan(step, paths, np.arange(steps))

    def _step(self, trial: Trial, paths: Paths, stretch: Stretch, index: Array, key: Callable[[int], Key]) -> Paths:
        xp, backend, domain, site, dt = self.xp, self.backend, self.domain, paths.site, stretch.dt[index]
        count, size = dt.shape[0], domain.dimension
        noise = backend.normal(key(0), (count, size))[stretch.partner]
        if paths.aim is not None:
            noise, aim = bridged(xp, noise, paths.aim, dt[:, None])
            paths = paths._replace(aim=aim)
        hidden = backend.normal(key(2), (2, count, size))[:, stretch.partner] if self.walls.poles else None
        mean_move = self._mean_move(site, dt)
        move = self._move(site, dt, mean_move, noise, hidden)
        end = site.x + xp.concat([move, site.drift[:, size:] * dt[:, None]], axis=1)
        if self.metropolis or domain.has_faces:
            draws = 1 if self.metropolis else len(domain.present) + 1
            uniforms = backend.uniform(key(1), (count, draws))[stretch.partner]
        if domain.has_faces and not self.metropolis:
            contact = reflect(domain, site.x, end, self._metric(site), dt, uniforms * self.touchable)
            paths, end = self._meet_faces(trial, paths, contact)
        end = domain.moved(end, xp.zeros_like(move))

        strayed = (xp.any((end < stretch.lower) | (end > stretch.upper), axis=1) | ~trial.field.covers(end)) & (dt > 0)
        if self.has_bare:  # nothing says what the solution is where the drift crosses a face with no condition
            strayed = strayed | xp.any((domain.faces(domain.moved(site.x, mean_move)).gaps < 0) & self.bare, axis=1)
        blocked = strayed | (domain.clearance(end) <= 0)
        held = xp.concat([site.x[:, :size], end[:, size:]], axis=1)
        reached = self._site(trial, xp.where(blocked[:, None], held, end))
        if self.metropolis:
            accepted = (dt == 0) | ((xp.log(uniforms[:, 0]) < self._log_ratio(site, reached, move, dt)) & ~blocked)
            reached = Site(*(_either(xp, accepted, new, old) for new, old in zip(reached, site, strict=True)))
            paths = paths._replace(refused=paths.refused + xp.where(accepted, 0.0, 1.0))

        weight = paths.weight * xp.exp(((site.potential + reached.potential) / 2 - stretch.discount) * dt)
        if not self.problem.ergodic:
            lost = xp.where(strayed[:, None], xp.stack([weight, weight * xp.abs(site.value)], axis=1), 0.0)
            paths = paths._replace(escaped=paths.escaped + lost)
            weight = xp.where(strayed, 0.0, weight)
        gathered = stretch.quadrature[index][:, None] * reached.rates
        discounted = paths.discounted + xp.where(weight[:, None] > 0, weight[:, None] * gathered, 0.0)
        return paths._replace(site=reached, weight=weight, discounted=discounted, plain=paths.plain + gathered)

    def _site(self, trial: Trial, x: Array) -> Site:
        xp, local = self.xp, trial.linearise(x)
        slope = self.problem.weight_slope(x) if self.weighted else xp.zeros_like(local.value)
        linear = local.curvature + xp.sum(local.drift * local.gradient, axis=1) + local.potential * local.value
        rates = xp.stack([local.residual, local.mass, local.residual - linear], axis=1)
        return Site(x, local.value, rates, local.potential, local.drift, local.metric.diffusion, slope)

    def _metric(self, site: Site) -> Metric:
        return Metric(self.xp, site.diffusion, self.domain.dimension)

    def _move(self, site: Site, dt: Array, mean_move: Array, noise: Array, hidden: Array | None) -> Array:
        """Euler's, but for the axes that end at a special wall."""
        metric, size = self._metric(site), self.domain.dimension
        shock = self.xp.sqrt(dt)[:, None] * metric.shock(noise, self.backend.cholesky)
        move = mean_move + shock
        if not self.walls.poles and (self.metropolis or not self.walls.roots):
            return move
        variance = 2 * metric.diagonal() * dt[:, None]
        if self.walls.poles:
            drift = site.drift[:, :size] * dt[:, None]
            move = self.walls.radial(site.x[:, :size], move, drift, shock, variance, hidden)
        return self.walls.rooted(site.x[:, :size], move, mean_move, shock, variance) if self.walls.roots else move

    def _mean_move(self, site: Site, dt: Array) -> Array:
        """A stiff drift must not throw a path across the region."""
        xp = self.xp
        move = site.drift[:, : self.domain.dimension] * dt[:, None]
        if self.problem.form == "log":
            diagonal = self._metric(site).diagonal()
            limit = xp.where(diagonal > 0, LONGEST_DRIFT * xp.sqrt(xp.abs(diagonal) * dt[:, None]), xp.abs(move))
        elif self.problem.equation.linear:
            return move
        else:
            limit = self.problem.placed_length
        return xp.minimum(xp.maximum(move, -limit), limit)

    def _log_ratio(self, here: Site, there: Site, move: Array, dt: Array) -> Array:
        """Metropolis and Hastings's."""
        xp = self.xp

        def log_proposal(site: Site, move: Array) -> Array:
            metric = self._metric(site)
            surprise = move - self._mean_move(site, dt)
            volume = xp.sum(xp.log(metric.diagonal()) + xp.zeros_like(move), axis=1)
            return -xp.sum(surprise * metric.solve(surprise), axis=1) / (4 * dt) - volume / 2

        ratio = log_proposal(there, -move) - log_proposal(here, move)
        if self.problem.form == "log":
            ratio = ratio + 2 * (there.value - here.value)
        if self.weighted:
            ratio = ratio + xp.sum((here.weight_slope + there.weight_slope) * move, axis=1) / 2
        return ratio

    def _meet_faces(self, trial: Trial, paths: Paths, contact: Contact) -> tuple[Paths, Array]:
        """One rule serves every condition: Dirichlet's is Robin's with an infinite rate of killing."""
        xp, domain = self.xp, self.domain
        end, local_time, chosen = contact
        paths = paths._replace(weight=paths.weight * (1 - chosen @ self.lethal))
        if self.problem.boundary.has_soft:
            x, normal = domain.projected(paths.site.x + domain.displacement(paths.site.x, end) / 2, chosen)
            lines = chosen @ self.soft_lines
            if self.has_mixed:
                lines = lines + (chosen @ self.mixed)[:, None] * lines_at(self.problem.place, x, self.slack)
            jet = trial.jet(x)
            robin = trial.operator.boundary(x, jet.value[:, 0], jet.gradient[:, 0], normal, lines).as_robin(xp, normal)
            exponent = robin.rate * local_time
            survival = xp.where(xp.abs(exponent) > NO_KILLING, -xp.expm1(-exponent) / exponent, 1.0)  # its mean
            gain = xp.where(xp.sum(lines, axis=1) > 0, robin.source * local_time * survival + robin.gap, 0.0)
            gathered = xp.stack([gain, xp.zeros_like(gain), xp.zeros_like(gain)], axis=1)
            paths = paths._replace(
                weight=xp.where(robin.kills, 0.0, paths.weight * xp.exp(-exponent)),
                discounted=paths.discounted + paths.weight[:, None] * gathered,
                plain=paths.plain + gathered,
            )
            end = domain.moved(end, -local_time[:, None] * robin.slant)
        return paths, domain.pushed_inside(end, self.slack / 10)


def _either(xp: Array, accepted: Array, new: Array, old: Array) -> Array:
    if new.shape[0] != accepted.shape[0]:  # a constant diffusion
        return new
    return xp.where(xp.reshape(accepted, (-1,) + (1,) * (new.ndim - 1)), new, old)
