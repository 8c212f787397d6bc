"""A filter's model as steps on particles: the state's dynamics, and the likelihood of a reading."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.flow import on_particles, spread_of
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place, on_host
from martdsl.problem.sampling.laws import draw
from martdsl.symbolic.outline import Floats, Normal


class Structure(NamedTuple):
    even_noise: bool  # the observation's covariance does not depend on the state
    linear_gaussian: bool  # the posterior is Gaussian, and so the constant gain is exact


def structure_of(program: Program) -> Structure:
    """Read from the generated functions at scattered triples of points, near and far, and at several times."""
    outline, host, rng = program.outline, program.host, np.random.default_rng(0)
    assert outline.start is not None and outline.time is not None
    prior = draw(outline.start, 64, rng)
    reach = (prior.std(axis=0) + np.abs(prior.mean(axis=0)) + 1) * np.geomspace(1e-3, 1e3, 64)[:, None]
    first, second = prior + reach * rng.standard_normal((2, *prior.shape))
    times = rng.uniform(outline.time.start, outline.time.end, 64)
    triple = [np.column_stack([points, times]) for points in (first, second, 0.3 * first + 0.7 * second)]
    noise = rng.standard_normal((64, outline.noise_size))

    def alike(left: Floats, right: Floats, size: Floats) -> bool:
        return bool(np.all(np.abs(left - right) <= 1e-9 * size))

    with np.errstate(all="ignore"):
        shocks = [host.state_shock(points, noise) for points in triple[:2]]
        covariances = [host.observation_covariance(points) for points in triple[:2]]
        even_noise, additive = (alike(a, b, np.abs(a)) for a, b in (covariances, shocks))
        means = ([function(points) for points in triple] for function in (host.state_drift, host.observation_mean))
        affine = all(alike(0.3 * a + 0.7 * b, c, np.abs(a) + np.abs(b)) for a, b, c in means)
    domain, laws = Domain(on_host(program)), outline.start.components
    free = not domain.has_faces and not domain.periodic.any()
    return Structure(
        even_noise, even_noise and additive and affine and free and [type(law) for law in laws] == [Normal]
    )


class StateModel:
    """Pure functions of particles (filters, n, D)."""

    def __init__(self, place: Place, even_noise: bool) -> None:
        self.place, self.domain, self.even_noise = place, Domain(place), even_noise

    def step(self, particles: Array, time: Array, duration: Array, noise: Array) -> tuple[Array, Array]:
        """Heun's step for the drift and Euler's for the noise, and the step's length over the dynamics' time scale."""
        place, xp, module = self.place, self.place.xp, self.place.module
        increments = noise * duration**0.5
        drift = on_particles(place, module.state_drift, particles, time)
        shock = on_particles(place, module.state_shock, particles, time, increments)
        guess = self.confined(particles + duration * drift + shock)
        bend = duration * (on_particles(place, module.state_drift, guess, time + duration) - drift)
        twist = on_particles(place, module.state_shock, guess, time + duration, increments) - shock
        travel = xp.abs(duration * drift + shock)
        scale = spread_of(place, particles) + xp.mean(travel, axis=1, keepdims=True)
        travelled, bent, twisted = (xp.sum((part / scale) ** 2, axis=-1) for part in (travel, bend, twist))
        typical = xp.mean(travelled) + 1e-100
        strain = (xp.mean(bent) / typical) ** 0.5 + xp.max(bent / (travelled + typical)) ** 0.5 / 10
        moved = self.confined(particles + duration * drift + bend / 2 + shock)
        return moved, strain + 4 * xp.mean(twisted) / typical

    def innovations(self, particles: Array, time: Array, reading: Array, weight: Array) -> tuple[Array, Array]:
        """`reading - h` in units of the noise, whose covariance is divided by `weight`, and the log-likelihoods."""
        place, xp, module = self.place, self.place.xp, self.place.module
        misses = (reading - on_particles(place, module.observation_mean, particles, time)) * weight**0.5
        where = particles[:1, :1] if self.even_noise else particles
        root = xp.linalg.cholesky(on_particles(place, module.observation_covariance, where, time))
        if self.even_noise:
            white = misses @ xp.linalg.inv(root[0, 0]).T
        else:
            white = xp.linalg.solve(root, misses[..., None])[..., 0]
        volume = xp.sum(xp.log(xp.linalg.diagonal(root)), axis=-1, keepdims=True)
        return white, -xp.sum(white**2, axis=-1, keepdims=True) / 2 - volume

    def confined(self, particles: Array) -> Array:
        """Mirrored in any wall that they have crossed. Periodic coordinates are left unwrapped, to stay together."""
        if not self.domain.has_faces:
            return particles
        xp, domain = self.place.xp, self.domain
        rows = xp.reshape(particles, (-1, particles.shape[-1]))
        for factor in (2, 1):
            faces = domain.faces(xp.concat([rows, xp.zeros_like(rows[:, :1])], axis=1))
            rows = rows + factor * domain.along_normals(faces, xp.clip(faces.gaps, None, 0.0))
        return xp.reshape(rows, particles.shape)
