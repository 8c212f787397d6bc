"""A first look at where the paths go, before there is a network to steer them."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import MartError, UnsupportedError
from martdsl.martingale.increments import flat_metric
from martdsl.process.domain import Domain
from martdsl.process.laws import draw
from martdsl.process.metric import Metric
from martdsl.process.place import Place, on_host
from martdsl.process.sampling import uniform, uniform_in_factors
from martdsl.symbolic.outline import Floats, Time

LANES = 512


def data_time(time: Time) -> tuple[float, float]:
    """The time of the data, and the other end."""
    return (time.end, time.start) if time.data_at_end else (time.start, time.end)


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


def pilot_paths(program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator) -> Floats:
    host, time = on_host(program), program.outline.time
    if time and domain.finite.all():
        near, far = data_time(time)
        points = uniform(domain, count, rng, program.outline.factors[0].span)
        return np.column_stack([points, near + (far - near) * rng.random(count)])
    x = origins(program, domain, asked, LANES, rng)
    if time and np.all(x[:, -1] == data_time(time)[0]):
        x[:, -1] = data_time(time)[1]
    marks = np.linspace(0, 1, 33) if time else np.linspace(0, 1, 129) ** 2
    horizon = np.abs(x[:, -1:] - data_time(time)[0]) if time else _horizon(host, domain, x)
    visited = []
    for share in np.diff(marks):
        state, dt = (x, *_guess(host, x)), share * horizon
        metric = Metric(np, host.module.diffusion(*state), domain.dimension)
        shock = np.sqrt(dt) * metric.shock(rng.normal(size=(LANES, domain.dimension)), np.linalg.cholesky)
        move = host.module.drift(*state) * dt
        if not time:  # a control will hold the paths back, and any drift that is stiff must not throw them
            move = 0 * move if host.outline.control else np.clip(move, -2 * shock.std(axis=0), 2 * shock.std(axis=0))
        end = domain.moved(x + move, shock)
        end = 2 * domain.pushed_inside(end) - end if domain.has_faces else end
        stays = ~(domain.clearance(end) > 0) | ~np.isfinite(end).all(axis=1)
        end[stays, : domain.dimension] = x[stays, : domain.dimension]
        visited.append(x := end)
    points = np.concatenate(visited)
    return rng.choice(points[domain.clearance(points) > 0], count)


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
    return float(10 / rate)
