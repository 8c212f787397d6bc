"""One step of a diffusion near a boundary: how far each face pushes the path back, which is its local time."""

from collections.abc import Callable
from typing import NamedTuple

from martdsl.backend import Array
from martdsl.numerics.jets import widen
from martdsl.numerics.metric import Metric
from martdsl.problem.conditions import SLACK, lines_at
from martdsl.problem.domain import Domain
from martdsl.problem.problem import Problem

WALL_SLACK = 1e3 * SLACK  # a projection onto a curved face is only so near to it


class Contact(NamedTuple):
    end: Array  # where the path ends, reflected along the normals
    local_time: Array  # (n,), as a length: L in `dX = drift dt + σ dW - normal dL`
    chosen: Array  # (n, F): marks one touched face, drawn in proportion to its local time


def euler_move(metric: Metric, drift: Array, dt: Array, noise: Array, cholesky: Callable[[Array], Array]) -> Array:
    """Of each column of x, time among them, for standard normal noise (n, D)."""
    shock = metric.xp.sqrt(dt)[:, None] * metric.shock(noise, cholesky)
    return drift * dt[:, None] + widen(metric.xp, shock, drift.shape[1])


def reflect(domain: Domain, start: Array, free_end: Array, metric: Metric, dt: Array, uniforms: Array) -> Contact:
    """Draws how far the Brownian bridge between the two ends strays beyond each face.

    This is exact for a flat face and constant coefficients, and of first order otherwise; testing the end alone is
    of order one half. `uniforms` is (n, F + 1).
    """
    xp = domain.xp
    before, after = domain.faces(start), domain.faces(free_end)
    spread = [xp.broadcast_to(metric.diagonal(), (start.shape[0], domain.dimension))] * 2 if domain.wall_count else []
    variance = 2 * dt[:, None] * xp.abs(xp.concat([*spread, metric.inner(before.curved, before.curved)], axis=1))
    reach = xp.sqrt((after.gaps - before.gaps) ** 2 - 2 * variance * xp.log1p(-uniforms[:, 1:]))
    pushes = xp.clip((reach - before.gaps - after.gaps) / 2, 0.0, None)
    running = xp.cumulative_sum(pushes, axis=1)
    local_time = running[:, -1]
    passed = xp.astype(running > uniforms[:, :1] * local_time[:, None], start.dtype)
    chosen = xp.concat([passed[:, :1], passed[:, 1:] - passed[:, :-1]], axis=1)
    return Contact(domain.moved(free_end, -domain.along_normals(after, pushes)), local_time, chosen)


class Touch(NamedTuple):
    """A step that is stopped at a Dirichlet face and reflected at the others."""

    end: Array
    local_time: Array
    wall: Array  # the nearest point of the face touched, with its normal and its line
    normal: Array
    lines: Array
    stopped: Array


def touch(problem: Problem, contact: Contact, stops: Array) -> Touch:
    """`stops` is `dirichlet_lines`, in the problem's place."""
    wall, normal = problem.domain.projected(contact.end, contact.chosen)
    lines = lines_at(problem.place, wall, WALL_SLACK * problem.xp.min(problem.placed_length))
    stopped = (contact.local_time > 0) & (lines @ stops > 0)
    end = problem.xp.where(stopped[:, None], wall, contact.end)
    return Touch(end, contact.local_time, wall, normal, lines, stopped)
