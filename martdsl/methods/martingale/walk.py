"""Paths of the linearised equation's diffusion, which add up the residual that they pass through.

The error e = u - network solves that equation with the residual as its source, so e(x) is the mean of the sum.
"""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Backend, Key
from martdsl.methods.martingale.increments import Increments
from martdsl.methods.martingale.walls import Walls
from martdsl.numerics.metric import Metric
from martdsl.paths.ends import bridged
from martdsl.paths.reflection import Contact, reflect
from martdsl.problem.conditions import MIXED, SLACK, UNREACHED, lines_at
from martdsl.problem.sampling.points import one_hot


class Site(NamedTuple):
    """What a path needs to know of the point where it stands."""

    x: Array
    value: Array
    rates: Array  # (n, 3): the residual, the mass, and the source of the linearised equation for u itself
    potential: Array
    drift: Array
    diffusion: Array
    own_slope: Array  # gradient of the logarithm of the operator's own stationary weight; for Metropolis steps


class Lanes(NamedTuple):
    site: Site
    weight: Array  # the Feynman-Kac weight, 0 once killed
    discounted: Array  # (n, 3): the time integrals of the rates, with the weight
    plain: Array  # and without it
    refused: Array  # Metropolis steps not taken
    escaped: Array  # (n, 2): the weight with which the path left the trusted box, and that times |u|
    aim: Array | None = None  # (n, D + 1): the noise and the time that remain, if the sum of the noise is drawn first


class Course(NamedTuple):
    """A stretch of steps."""

    dt: Array  # (steps, n)
    dwell: Array  # (steps, n): the quadrature weight of the point that each step reaches
    partner: Array  # (n,): the lane whose noise this one uses
    shift: Array  # extra rate of killing
    lower: Array  # the trusted box
    upper: Array


class Walker:
    def __init__(self, increments: Increments, backend: Backend, ergodic: bool, adjusted: bool) -> None:
        """Ergodic paths are never killed. `adjusted` ones take Metropolis steps, which keep their law exact."""
        self.increments, self.backend, self.xp = increments, backend, backend.xp
        self.domain, self.ergodic, self.adjusted = increments.network.reader.domain, ergodic, adjusted
        design, put = increments.design, backend.asarray
        soft = (design.face_line != UNREACHED) & ~design.built_in
        self.walls = Walls(increments.place, self.domain, design)
        self.touchable = put(np.append(1.0, ~self.walls.untouched))
        self.has_soft, self.has_mixed = bool(soft.any()), bool(np.any(design.face_line == MIXED))
        self.lethal, self.mixed = put(1.0 * (design.built_in & (not ergodic))), put(1.0 * (design.face_line == MIXED))
        self.face_lines = put(soft[:, None] * one_hot(design.face_line, len(increments.place.outline.boundaries) + 1))
        bare = (design.face_line == UNREACHED) & self.domain.present & (not ergodic)
        bare[design.poles] = False
        self.has_bare, self.bare = bool(bare.any()), put(bare)
        self.slack = float(design.length[: self.domain.dimension].min()) * (1e-3 if self.domain.cuts else SLACK)
        self.uses_own_slope = adjusted and not increments.equation.self_adjoint
        self.advance = backend.compile(self._advance)

    def _advance(self, theta: Array, lanes: Lanes, course: Course, key: Key) -> Lanes:
        """A step of length 0 moves nothing and fills in the site, which is how paths begin."""
        xp, backend, domain = self.xp, self.backend, self.domain
        steps, count = course.dt.shape
        keys = backend.split(key, (3 if self.walls.poles else 2) * steps)
        chances = len(domain.present) + 1 if not self.adjusted else 1

        def step(lanes: Lanes, index: Array) -> Lanes:
            site, dt = lanes.site, course.dt[index]
            noise = backend.normal(keys[index], (count, domain.dimension))[course.partner]
            if lanes.aim is not None:
                noise, aim = bridged(xp, noise, lanes.aim, dt[:, None])
                lanes = lanes._replace(aim=aim)
            metric = Metric(xp, site.diffusion, domain.dimension)
            mean_move = self._mean_move(site, dt)
            shock = xp.sqrt(dt)[:, None] * metric.shock(noise, backend.cholesky)
            move = mean_move + shock
            if self.walls.poles or (self.walls.roots and not self.adjusted):
                x, drift = site.x[:, : domain.dimension], site.drift[:, : domain.dimension] * dt[:, None]
                variance = 2 * metric.diagonal() * dt[:, None]
                if self.walls.poles:
                    hidden = backend.normal(keys[2 * steps + index], (2, *shock.shape))[:, course.partner]
                    move = self.walls.radial(x, move, drift, shock, variance, hidden)
                if self.walls.roots:
                    move = self.walls.rooted(x, move, mean_move, shock, variance)
            end = site.x + xp.concat([move, site.drift[:, domain.dimension :] * dt[:, None]], axis=1)
            if self.adjusted or domain.has_faces:
                uniforms = backend.uniform(keys[steps + index], (count, chances))[course.partner]
            if domain.has_faces and not self.adjusted:
                uniforms = uniforms * self.touchable
                lanes, end = self._meet_faces(theta, lanes, reflect(domain, site.x, end, metric, dt, uniforms))
            end = domain.moved(end, xp.zeros_like(move))
            strayed = xp.any((end < course.lower) | (end > course.upper), axis=1) & (dt > 0)
            if self.has_bare:  # nothing says what the solution is where the drift crosses a face with no condition
                gaps = domain.faces(domain.moved(site.x, mean_move)).gaps
                strayed = strayed | xp.any((gaps < 0) & self.bare, axis=1)
            blocked = strayed | (domain.clearance(end) <= 0)
            held = xp.concat([site.x[:, : domain.dimension], end[:, domain.dimension :]], axis=1)
            reached = self._site(theta, xp.where(blocked[:, None], held, end))
            if self.adjusted:
                accepted = xp.log(uniforms[:, 0]) < self._log_ratio(site, reached, move, dt)
                accepted = (dt == 0) | (accepted & ~blocked)
                reached = Site(*(_either(xp, accepted, new, old) for new, old in zip(reached, site, strict=True)))
                lanes = lanes._replace(refused=lanes.refused + xp.where(accepted, 0.0, 1.0))
            weight = lanes.weight * xp.exp(((site.potential + reached.potential) / 2 - course.shift) * dt)
            escaped = lanes.escaped
            if not self.ergodic:
                escaped = escaped + xp.where(
                    strayed[:, None], xp.stack([weight, weight * xp.abs(site.value)], axis=1), 0.0
                )
                weight = xp.where(strayed, 0.0, weight)
            gathered = course.dwell[index][:, None] * reached.rates
            discounted = lanes.discounted + xp.where(weight[:, None] > 0, weight[:, None] * gathered, 0.0)
            return Lanes(reached, weight, discounted, lanes.plain + gathered, lanes.refused, escaped, lanes.aim)

        return backend.scan(step, lanes, np.arange(steps))

    def _site(self, theta: Array, x: Array) -> Site:
        xp, increments = self.xp, self.increments
        local = increments.local(theta, x)
        metric, own_slope = local.inputs.metric, xp.zeros_like(local.value)
        if self.uses_own_slope:
            own_slope = increments.weight_slope(x)
        linear = local.curvature + xp.sum(local.drift * local.gradient, axis=1) + local.potential * local.value
        rates = xp.stack([local.residual, local.mass, local.residual - linear], axis=1)
        return Site(x, local.value, rates, local.potential, local.drift, metric.diffusion, own_slope)

    def _mean_move(self, site: Site, dt: Array) -> Array:
        xp, move = self.xp, site.drift[:, : self.domain.dimension] * dt[:, None]
        if self.increments.design.form != "log":  # a stiff drift must not throw a path across the region
            return (
                move
                if self.increments.equation.linear
                else xp.minimum(xp.maximum(move, -self.increments.length), self.increments.length)
            )
        # The drift of a ground state is unbounded at a wall.
        diagonal = Metric(xp, site.diffusion, self.domain.dimension).diagonal()
        limit = xp.where(diagonal > 0, 2 * xp.sqrt(xp.abs(diagonal) * dt[:, None]), xp.abs(move))
        return xp.minimum(xp.maximum(move, -limit), limit)

    def _log_ratio(self, here: Site, there: Site, move: Array, dt: Array) -> Array:
        xp = self.xp

        def log_proposal(site: Site, move: Array) -> Array:
            metric, surprise = Metric(xp, site.diffusion, self.domain.dimension), move - self._mean_move(site, dt)
            volume = xp.sum(xp.log(metric.diagonal()) + xp.zeros_like(move), axis=1)
            return -xp.sum(surprise * metric.solve(surprise), axis=1) / (4 * dt) - volume / 2

        ratio = log_proposal(there, -move) - log_proposal(here, move)
        if self.increments.design.form == "log":
            ratio = ratio + 2 * (there.value - here.value)
        if self.uses_own_slope:
            ratio = ratio + xp.sum((here.own_slope + there.own_slope) * move, axis=1) / 2
        return ratio

    def _meet_faces(self, theta: Array, lanes: Lanes, contact: Contact) -> tuple[Lanes, Array]:
        """One rule serves every condition: Dirichlet's is Robin's with an infinite rate of killing."""
        xp, domain, increments, (end, local_time, chosen) = self.xp, self.domain, self.increments, contact
        lanes = lanes._replace(weight=lanes.weight * (1 - chosen @ self.lethal))
        if self.has_soft:
            x, normal = domain.projected(lanes.site.x + domain.displacement(lanes.site.x, end) / 2, chosen)
            lines = chosen @ self.face_lines
            if self.has_mixed:
                lines = lines + (chosen @ self.mixed)[:, None] * lines_at(increments.place, x, self.slack)
            jet, touched = increments.jet(theta, x), xp.sum(lines, axis=1) > 0
            found = increments.boundary(x, jet.value[:, 0], jet.gradient[:, 0], normal, lines)
            flux = xp.sum(found.by_gradient * normal, axis=1)
            reflects = flux != 0
            flux = xp.where(reflects, flux, 1.0)
            exponent = xp.where(reflects, found.by_value / flux * local_time, xp.inf)
            # The mean of exp(-rate * l) over the local time l of this step.
            average = xp.where(xp.abs(exponent) > 1e-9, -xp.expm1(-exponent) / exponent, 1.0)
            gain = xp.where(reflects, local_time * average / flux, 1 / xp.where(reflects, 1.0, found.by_value))
            gain = xp.where(touched, -found.residual * gain, 0.0)
            gathered = xp.stack([gain, xp.zeros_like(gain), xp.zeros_like(gain)], axis=1)
            lanes = lanes._replace(
                weight=lanes.weight * xp.where(touched, xp.exp(-exponent), 1.0),
                discounted=lanes.discounted + lanes.weight[:, None] * gathered,
                plain=lanes.plain + gathered,
            )
            slant = xp.where((touched & reflects)[:, None], found.by_gradient / flux[:, None] - normal, 0.0)
            end = domain.moved(end, -local_time[:, None] * slant)
        return lanes, domain.pushed_inside(end, self.slack / 10)


def _either(xp: Array, accepted: Array, new: Array, old: Array) -> Array:
    if new.shape[0] != accepted.shape[0]:  # a constant diffusion
        return new
    return xp.where(xp.reshape(accepted, (-1,) + (1,) * (new.ndim - 1)), new, old)
