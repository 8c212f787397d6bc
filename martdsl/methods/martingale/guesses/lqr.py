"""The value of the linear-quadratic problem nearest to a control problem.

It steers the first paths, which unstable dynamics would otherwise carry off, and the network learns only the rest.
"""

__lazy_modules__ = ["scipy.integrate", "scipy.linalg"]

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_are

from martdsl.methods.martingale.ansatz.values import LqrValue
from martdsl.problem.coefficients import flat_metric
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats, Time

if TYPE_CHECKING:
    from martdsl.methods.martingale.draft import Draft

MOST_STATES = 200
MOST_TURNS = 2000  # the horizon over the time scale of the closed loop; beyond it the integration takes too long
NODES = 64  # of the value's series in time
TIME_NODES = 17  # and of the coefficients'
SERIES_TOLERANCE = 1e-10
STEP = 0.05  # of a coordinate, in differences: any step is exact for a quadratic, and a long one sees less rounding
SLOPE_STEP = 1e-3
UNEXPLAINED = 0.3  # the share of the costs that it may leave in its residual


class Expansion(NamedTuple):
    """The Hamiltonian is `z . cost z / 2 + p . motion z + p . steering p / 2 + potential * u`; z as in `LqrValue`."""

    cost: Floats
    motion: Floats
    steering: Floats
    spreading: Floats  # the diffusion
    potential: Floats

    def slope(self, form: Floats) -> Floats:
        """Riccati's equation: the rate at which `form` changes with the time to the data."""
        carried = form @ (self.motion + self.steering @ form / 2)
        change = self.cost + carried + carried.T + self.potential * form
        change[0, 0] += np.sum(self.spreading * form)
        return np.asarray(change)

    def rate(self, form: Floats) -> float:
        """Of the fastest motion, under that value function or a stationary one."""
        closed, curved = self.motion + self.steering @ form, self.steering @ self.cost
        return float(np.abs(np.linalg.eigvals(closed)).max() + np.sqrt(np.abs(np.linalg.eigvals(curved)).max()))


def nearest_lqr(host: Place, domain: Domain, start: Floats) -> LqrValue | None:
    """Expanded at `start`. None where there is no such problem, or it has no solution."""
    control, time = host.outline.control, host.outline.time
    if not control or control.in_diffusion or domain.has_faces or domain.finite.any() or domain.dimension > MOST_STATES:
        return None
    try:
        return _over_time(host, start, time) if time else _stationary(host, start)
    except (np.linalg.LinAlgError, ValueError):  # nothing stabilises it, or its coefficients are not finite
        return None


def fits(host: Place, value: LqrValue, x: Floats) -> bool:
    """Whether, on its own paths, it leaves a small part of the residual and of the final data."""
    metric, time = flat_metric(host, x), host.outline.time
    u, du, curvature = (part[:, 0] for part in value.evaluate(x, metric, time))
    misses = [curvature + host.module.lower_order(x, u, du)]
    sizes = [host.module.lower_order(x, np.zeros(len(x)), 0 * x)]
    if time:
        ends = np.column_stack([x[:, :-1], np.full(len(x), time.end)])
        data, horizon = host.module.time_data(ends)[:, 0], time.end - time.start
        misses.append((data - value.evaluate(ends, metric, time).value[:, 0]) / horizon)
        sizes.append((data - data.mean()) / horizon)
    return bool(np.linalg.norm(misses) < UNEXPLAINED * np.linalg.norm(sizes))


def propose(draft: "Draft") -> "Draft | None":
    """With time it is added to the final data, and so must vanish there."""
    pilot, problem = draft.region.pilot, draft.problem
    if not pilot or not (value := pilot.lqr) or (problem.outline.time and not problem.boundary.exact_in_time):
        return None
    if problem.outline.time:
        terms = np.concatenate([value.terms[:1] - chebyshev.chebval(-1, value.terms), value.terms[1:]])
        value = LqrValue(terms, value.centre, value.response)
    return draft.but(lifts=(*draft.lifts, value))


def _stationary(host: Place, start: Floats) -> LqrValue | None:
    expansion, identity = _expand(host, start), np.eye(len(start) + 1)
    strengths, directions = np.linalg.eigh(expansion.steering)
    sign = -np.sign(strengths[np.argmax(np.abs(strengths))])
    if not (sign and expansion.potential < 0):
        return None
    decaying, reach = expansion.motion + expansion.potential / 2 * identity, directions * np.sqrt(np.abs(strengths))
    form = sign * solve_continuous_are(decaying, reach, sign * expansion.cost, identity)
    form[0, 0] -= np.sum(expansion.spreading * form) / expansion.potential
    return LqrValue(form[None], start, np.array([1 / (expansion.rate(form) - expansion.potential)]))


def _over_time(host: Place, start: Floats, time: Time) -> LqrValue | None:
    horizon, centre, expansion = time.end - time.start, start[:-1], _expansions(host, start[:-1], time)
    final = _quadratic(lambda x: host.module.time_data(x)[:, 0], np.append(centre, time.end), len(centre))
    if not expansion(0).steering.any() or expansion(0).rate(0 * final) * horizon > MOST_TURNS:
        return None
    response = 1 / (expansion(0).rate(final) + 1 / horizon)
    nodes, span = chebyshev.chebpts2(NODES), np.log1p(horizon / response)

    def slope(node: float, form: Floats) -> Floats:
        left = response * np.expm1(span * (node + 1) / 2)
        return np.ravel(expansion(left).slope(form.reshape(final.shape)) * (left + response) * span / 2)

    floor = 1e-12 * (np.abs(final).max() + horizon * np.abs(expansion(0).cost).max()) + 1e-300
    path = solve_ivp(slope, (-1, 1), final.ravel(), "DOP853", nodes, rtol=SERIES_TOLERANCE, atol=floor)
    if not path.success:
        return None
    terms = chebyshev.chebfit(nodes, path.y.T, NODES - 1)
    count = 1 + np.flatnonzero(np.abs(terms).max(axis=1) >= SERIES_TOLERANCE * np.abs(terms).max())[-1]
    return LqrValue(terms[:count].reshape(count, *final.shape), centre, np.array([response]))


def _expansions(host: Place, centre: Floats, time: Time) -> Callable[[float], Expansion]:
    """As a function of the time to the data."""

    def at(node: float) -> Expansion:
        return _expand(host, np.append(centre, time.end - (time.end - time.start) * (node + 1) / 2))

    first = at(-1.0)
    if all(np.array_equal(a, b) for node in (-0.31, 0.77) for a, b in zip(first, at(node), strict=True)):
        return lambda _: first
    nodes = chebyshev.chebpts2(TIME_NODES)
    tables = [np.array(values) for values in zip(*map(at, nodes), strict=True)]
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, TIME_NODES - 1))

    def between(left: float) -> Expansion:
        weights = chebyshev.chebvander(2 * left / (time.end - time.start) - 1, TIME_NODES - 1)[0] @ to_series
        return Expansion(*(np.tensordot(weights, table, 1) for table in tables))

    return between


def _expand(host: Place, point: Floats) -> Expansion:
    module, size = host.module, host.outline.dimension
    nudges, zero = np.eye(size, len(point)) * _steps(point), np.zeros(size)
    points, flat = point + 0 * nudges, 0 * nudges
    motion, steering = np.zeros((2, size + 1, size + 1))
    motion[1:, 0] = module.drift(points, zero, flat)[0, :size]
    ahead, behind = (module.drift(point + side * nudges, zero, flat)[:, :size] for side in (1, -1))
    motion[1:, 1:] = (ahead - behind).T / (2 * _steps(point)[:size])
    ahead, behind = (
        module.drift(points, zero, side * SLOPE_STEP * np.eye(size, len(point)))[:, :size] for side in (1, -1)
    )
    steering[1:, 1:] = (ahead - behind + (ahead - behind).T) / (4 * SLOPE_STEP)
    metric = flat_metric(host, point[None])
    spreading = metric.diffusion[0] if metric.full else np.diag(2 * metric.diagonal()[0] + zero)
    cost = _quadratic(lambda x: module.lower_order(x, np.zeros(len(x)), 0 * x), point, size)
    return Expansion(cost, motion, steering, np.pad(spreading, (1, 0)), module.potential(points, zero, flat)[0])


def _steps(point: Floats) -> Floats:
    return np.asarray(STEP * np.where(point == 0, np.abs(point).max() or 1.0, np.abs(point)))


def _quadratic(function: Callable[[Floats], Floats], point: Floats, size: int) -> Floats:
    """The form, as in `LqrValue`, of the function's Taylor polynomial in the first coordinates."""
    steps = _steps(point)
    nudges, steps = np.eye(size + 1, len(point), -1) * steps, steps[:size]
    pairs = np.reshape(nudges[:, None] + nudges, (-1, len(point)))
    ahead, behind = (function(point + side * pairs).reshape(size + 1, -1) for side in (1, -1))
    even, form = ahead + behind, np.empty((size + 1, size + 1))
    form[0, 0], form[0, 1:] = even[0, 0], (ahead - behind)[0, 1:] / (2 * steps)
    form[1:, 0] = form[0, 1:]
    form[1:, 1:] = (even[1:, 1:] - even[:1, 1:] - even[1:, :1] + even[0, 0]) / (2 * np.outer(steps, steps))
    return np.asarray((form + form.T) / 2)
