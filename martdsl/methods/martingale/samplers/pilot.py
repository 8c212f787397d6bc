"""A first look at where the paths go, before there is a network to steer them."""

from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.martingale.ansatz.values import LqrValue
from martdsl.methods.martingale.guesses.lqr import fits, nearest_lqr
from martdsl.methods.martingale.guesses.power_law import PowerLaw, spending_law
from martdsl.numerics.metric import Metric
from martdsl.paths import ends, importance
from martdsl.paths.stiffness import drift_rate
from martdsl.problem.coefficients import data_time, flat_metric
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place, on_host
from martdsl.problem.sampling.laws import draw
from martdsl.problem.sampling.points import uniform, uniform_in_factors
from martdsl.symbolic.outline import Floats, Time

PATHS = 512
TIMED_STEPS = 31
UNTIMED_STEPS = 128  # which grow as squares, since the horizon is only a guess
MOST_PIECES = 64  # of one step
LIFETIMES = 10  # that paths without time are followed for
RESPONSES = 400  # or so many of a policy's own times
STOCK_RANGE = 2  # of the logarithm of a stock, either way
POLICY_REACH = 4  # spreads of the state under a policy, to which that is asked for
EXPLODED = 1e8  # times the usual distance from the starts: beyond any price, and any growth that a horizon allows
MOST_EXPLODED = 0.05
LEAST_ODDS = 1e-12  # of a tilted path, below which it cannot matter


def origins(program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Where paths begin: the `start` and the points of the reports, and anywhere along bounded axes."""
    outline, size = program.outline, domain.dimension
    sources = [np.resize(asked, (count, asked.shape[1]))] if len(asked) else []
    if outline.start or not sources:
        if not outline.start and outline.time:
            raise MartError(
                "on an unbounded domain the solution is found where paths go, and nothing says where they begin",
                outline.factors[0].span,
                "add a `start`, or a `report` at a point",
            )
        x = draw(outline.start, count, rng) if outline.start else uniform_in_factors(domain, count, rng)
        sources.append(np.column_stack([x, np.full(count, data_time(outline.time)[1])]) if outline.time else x)
    x = rng.choice(np.concatenate(sources), count, replace=False)
    anywhere = np.where(domain.finite, uniform_in_factors(domain, count, rng), x[:, :size])
    x[:, :size] = np.where(domain.clearance(anywhere)[:, None] > 0, anywhere, x[:, :size])
    return x


class Pilot(NamedTuple):
    points: Floats
    lqr: LqrValue | None = None  # the quadratic value function that steered the paths, if one fits
    breadth: Floats | None = None  # by which their starts were scattered
    law: PowerLaw | None = None
    tilt: importance.Tilt | None = None


def pilot_paths(
    program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator, special_cases: bool
) -> Pilot:
    host, time = on_host(program), program.outline.time
    if time and domain.finite.all():
        near, far = data_time(time)
        points = uniform(domain, count, rng, program.outline.factors[0].span)
        return Pilot(np.column_stack([points, near + (far - near) * rng.random(count)]))
    starts = origins(program, domain, asked, PATHS, rng)
    if time and np.all(starts[:, -1] == data_time(time)[0]):
        starts[:, -1] = data_time(time)[1]

    def walked(lqr: LqrValue | None) -> Pilot:
        points = np.concatenate(walk(host, domain, starts, lqr, rng))
        if (breadth := _breadth(host, domain, starts, points)) is not None:
            points = np.concatenate(walk(host, domain, broadened(domain, starts, breadth, rng), lqr, rng))
        return Pilot(points[domain.clearance(points) > 0], lqr, breadth)

    law = spending_law(host, domain, starts.mean(axis=0)) if special_cases else None
    if law:  # the policy may take the stock far either way
        wall = domain.lower[law.axis]
        starts[:, law.axis] = wall + (starts[:, law.axis] - wall) * np.exp(
            rng.uniform(-STOCK_RANGE, STOCK_RANGE, PATHS)
        )
    lqr = nearest_lqr(host, domain, starts.mean(axis=0)) if special_cases else None
    found = walked(lqr)
    if lqr and not fits(host, lqr, rng.choice(found.points, 512)):
        found = walked(None)
    linear = program.outline.equation and program.outline.equation.linear
    if time and (linear or (hasattr(host.module, "kinks") and not found.lqr)):
        found = _with_rare_paths(host, domain, broadened(domain, starts, found.breadth, rng), found, rng)
    points = _without_explosions(host, found.points, starts)
    if found.lqr and not time:  # a policy is asked for well beyond where it keeps the state
        points = np.concatenate(
            [points, points + rng.uniform(0, POLICY_REACH, (len(points), 1)) * (points - points.mean(axis=0))]
        )
    return found._replace(points=rng.choice(points, count), law=law)


def _without_explosions(host: Place, points: Floats, starts: Floats) -> Floats:
    """Euler's steps throw off a few paths if the noise grows faster than the state, and most if the drift does."""
    distances = np.abs(points - np.median(starts, axis=0))
    exploded = np.any(
        distances > EXPLODED * (np.quantile(distances, 1 / 4, axis=0) + np.abs(starts).max(axis=0)), axis=1
    )
    if np.mean(exploded) > MOST_EXPLODED:
        assert host.outline.equation is not None
        raise UnsupportedError(
            "the paths of this equation run off to infinity, so this method finds no region to solve on",
            host.outline.equation.span,
            "solve on a large box, or use --method elements",
        )
    return np.asarray(points[~exploded])


def _with_rare_paths(host: Place, domain: Domain, starts: Floats, found: Pilot, rng: np.random.Generator) -> Pilot:
    normal = rng.standard_normal((PATHS, domain.dimension))
    stretched = domain.dimension <= importance.MOST_STRETCHED_AXES  # which finds what smooth data hold far out
    sought = (hasattr(host.module, "kinks") or not stretched) and domain.dimension <= importance.MOST_AXES
    last = walk(host, domain, starts, None, rng, normal=normal)[-1] if sought else None
    if (tilt := importance.trial_tilt(host, normal, last)) is None:
        return found
    normal, odds = tilt.draw(normal, 1)
    visited = walk(host, domain, starts, None, rng, normal=normal)
    if not importance.is_needed(host, visited, odds):
        return found
    points = np.concatenate(visited[:, odds > LEAST_ODDS])
    return found._replace(points=points[domain.clearance(points) > 0], tilt=tilt)


def _breadth(host: Place, domain: Domain, starts: Floats, points: Floats) -> Floats | None:
    """Along the axes without noise, paths from one point would show no slope."""
    size = domain.dimension
    still = ~np.any(flat_metric(host, starts[:64], 1.0).diagonal() + np.zeros(size), axis=0) & ~domain.finite
    if not still.any():
        return None
    magnitude, travelled = np.abs(starts[:, :size]).mean(axis=0), points[:, :size].std(axis=0)
    breadth = np.where(magnitude > 0, magnitude, travelled.max() or 1.0) / 2
    for spread in (travelled, points[-PATHS // 2 :, :size].std(axis=0)):
        breadth = np.where(spread > 1e-6 * np.maximum(magnitude, travelled), spread, breadth)
    return np.asarray(breadth * still / 4)


def broadened(domain: Domain, starts: Floats, breadth: Floats | None, rng: np.random.Generator) -> Floats:
    if breadth is None:
        return starts
    moved = domain.moved(starts, breadth * rng.standard_normal((len(starts), domain.dimension)))
    return np.where(domain.clearance(moved)[:, None] > 0, moved, starts)


def walk(
    host: Place,
    domain: Domain,
    x: Floats,
    lqr: LqrValue | None,
    rng: np.random.Generator,
    noise: float = 1,
    normal: Floats | None = None,
) -> Floats:
    """(steps, PATHS, columns). With time, the last step is at the data, and `normal` may say where the noise ends."""
    time, size = host.outline.time, domain.dimension
    horizon = np.abs(x[:, -1:] - data_time(time)[0]) if time else _horizon(host, domain, x)
    phases = np.arange(TIMED_STEPS + 2)[:, None, None] - rng.random((PATHS, 1))  # so that every time is visited
    marks = np.clip(phases / TIMED_STEPS, 0, 1) if time else np.linspace(0, 1, UNTIMED_STEPS + 1) ** 2
    if lqr and not time:
        horizon = min(horizon, RESPONSES * lqr.response[0])
    visited, aim = [], None if normal is None else ends.free(normal, np.ravel(horizon)).aim
    for share in np.diff(marks, axis=0):
        rate = 1 / lqr.response[0] if lqr else _stiffness(host, domain, x[:32], rng) if time else 0.0
        pieces = int(np.clip(np.ceil(2 * np.max(share * horizon) * rate), 1, MOST_PIECES))
        dt = share * horizon / pieces
        for _ in range(pieces):
            state = x, *_guess(host, x)
            metric = Metric(np, host.module.diffusion(*state), size)
            drawn = rng.normal(size=(PATHS, size))
            if aim is not None:
                drawn, aim = ends.bridged(np, drawn, aim, dt)
            shock = noise * np.sqrt(dt) * metric.shock(drawn, np.linalg.cholesky)
            move = host.module.drift(*(_state_under(lqr, x, metric, time) if lqr else state)) * dt
            move = move / np.maximum(rate * dt, 1)  # beyond the most pieces, only stability is kept
            if not time and not lqr:  # a control will hold the paths back, and a stiff drift must not throw them
                limit = 2 * shock.std(axis=0) * (host.outline.control is None)
                move = np.clip(move, -limit, limit)
            end = domain.moved(x + move, shock)
            end = 2 * domain.pushed_inside(end) - end if domain.has_faces else end
            stays = ~(domain.clearance(end) > 0) | ~np.isfinite(end).all(axis=1)
            end[stays, :size] = x[stays, :size]
            x = end
        visited.append(x)
    return np.array(visited)


def _stiffness(host: Place, domain: Domain, x: Floats, rng: np.random.Generator) -> float:
    size = domain.dimension
    scale = x[:, :size].std(axis=0) + 1e-3 * np.abs(x[:, :size]).mean(axis=0)
    return drift_rate(lambda y: host.module.drift(y, *_guess(host, y)), domain, x, np.where(scale > 0, scale, 1.0), rng)


def _state_under(lqr: LqrValue, x: Floats, metric: Metric, time: Time | None) -> tuple[Floats, Floats, Floats]:
    value, gradient, _ = lqr.evaluate(x, metric, time)
    return x, value[:, 0], gradient[:, 0]


def _guess(host: Place, x: Floats) -> tuple[Floats, Floats]:
    """The unknown is taken to be its data, without the gradient, whose drift may be stiff."""
    return host.module.time_data(x)[:, 0] if host.outline.time else np.zeros(len(x)), np.zeros_like(x)


def _horizon(host: Place, domain: Domain, x: Floats) -> float:
    """Several times as long as it takes to be discounted, to meet a wall, or to be carried off by the drift."""
    module, state = host.module, (x, np.zeros(len(x)), np.zeros_like(x))
    metric = flat_metric(host, x)
    a, drift = metric.diagonal() + 0 * x, module.drift(*state)
    closed = np.sum(np.where(domain.finite, 4 * a / (domain.upper - domain.lower) ** 2, 0.0), axis=1)
    rate = np.median(np.abs(module.potential(*state)) + closed)
    rate = rate or np.median(np.sum(drift * metric.solve(drift), axis=1) / 4)
    rate = rate or np.median(a.mean(axis=1) / domain.clearance(x) ** 2)
    if not 1e-100 < rate < np.inf:
        assert host.outline.equation is not None
        raise UnsupportedError(
            "on this unbounded domain nothing ends the paths, so the solution has no natural region",
            host.outline.equation.span,
            "solve on a large ball or box, with the far-field value as its boundary condition",
        )
    return float(LIFETIMES / rate)
