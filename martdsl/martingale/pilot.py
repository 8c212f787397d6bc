"""A first look at where the paths go on an unbounded domain, before there is a network to steer them."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.process.domain import Domain
from martdsl.process.laws import draw
from martdsl.process.metric import Metric
from martdsl.process.sampling import uniform_in_factors
from martdsl.symbolic.outline import Floats

STEPS = 128


def pilot_paths(program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator) -> Floats:
    module, outline, lanes = program.host, program.outline, 512
    x = uniform_in_factors(domain, lanes, rng)
    if outline.start:
        x[: lanes // 2] = draw(outline.start, lanes // 2, rng)
    if len(asked):
        x[lanes // 2 :, ~domain.finite] = np.resize(asked, x.shape)[lanes // 2 :, ~domain.finite]
        x[: lanes // 2] = x[: lanes // 2] if outline.start else x[lanes // 2 :]
    state = np.zeros(lanes), np.zeros_like(x)
    horizon, visited = _horizon(program, domain, x), []
    for dt in np.diff(horizon * np.linspace(0, 1, STEPS + 1) ** 2):
        shock = Metric(np, module.diffusion(x, *state), domain.dimension).shock(
            rng.normal(size=x.shape), np.linalg.cholesky
        )
        move = module.drift(x, *state) * dt
        end = domain.moved(
            x, move / np.maximum(1, np.abs(move) / (2 * np.abs(shock).mean(axis=0) + 1e-300)) + np.sqrt(dt) * shock
        )
        end = 2 * domain.pushed_inside(end) - end if domain.has_faces else end
        x = np.where(domain.clearance(end)[:, None] > 0, end, x)
        visited.append(x)
    points = np.concatenate(visited)
    return rng.choice(points[domain.clearance(points) > 0], count)


def _horizon(program: Program, domain: Domain, x: Floats) -> float:
    """Several times as long as it takes to be discounted, to meet a wall, or to be carried off by the drift."""
    module, state = program.host, (x, np.zeros(len(x)), np.zeros_like(x))
    metric = Metric(np, module.diffusion(*state), domain.dimension)
    a, drift = metric.diagonal() + 0 * x, module.drift(*state)
    closed = np.sum(np.where(domain.finite, 4 * a / (domain.upper - domain.lower) ** 2, 0.0), axis=1)
    rate = np.median(np.abs(module.potential(*state)) + closed)
    rate = rate or np.median(np.sum(drift * metric.solve(drift), axis=1) / 4)
    rate = rate or np.median(a.mean(axis=1) / domain.clearance(x) ** 2)
    if not 1e-100 < rate < np.inf:
        assert program.outline.equation is not None
        raise UnsupportedError(
            "on this unbounded domain nothing ends the paths, so the solution has no natural region",
            program.outline.equation.span,
            "solve on a large ball or box, with the far-field value as its boundary condition",
        )
    return float(10 / rate)
