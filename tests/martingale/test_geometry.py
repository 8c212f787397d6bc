"""Reflected paths, samplers and quadrature, against closed forms."""

from math import factorial, pi

import numpy as np
import pytest
from scipy import special

from martdsl.numerics.metric import Metric
from martdsl.paths.reflection import reflect
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.sampling import points as sampling
from martdsl.problem.sampling.quadrature import Quadrature

REST = "\nunknown u\nequation laplacian(u) = u\nboundary u = 1"


@pytest.fixture
def domain_of(program_of):
    return lambda text: Domain(on_host(program_of(f"domain x in {text}{REST}")))


def mean_local_time(domain, start, horizon, steps, count):
    """Of standard Brownian motion, with its standard error."""
    rng, size = np.random.default_rng(steps), domain.dimension
    x, total, dt = np.tile(start, (count, 1)), np.zeros(count), np.full(count, horizon / steps)
    for _ in range(steps):
        free = x + np.sqrt(horizon / steps) * rng.standard_normal(x.shape)
        x, pushed, _ = reflect(
            domain, x, free, Metric(np, np.ones(1), size), dt, rng.random((count, len(domain.present) + 1))
        )
        total += pushed
    return total.mean(), total.std() / np.sqrt(count)


@pytest.mark.parametrize("steps", [1, 7])
def test_local_time_at_a_wall_is_exact_for_any_step(domain_of, steps):
    mean, error = mean_local_time(domain_of("[0, inf]"), [0.0], 2.0, steps, 200_000)
    assert abs(mean - np.sqrt(2 * 2.0 / pi)) < 4 * error


def test_local_time_on_a_sphere_converges_at_first_order(domain_of):
    # Ito's formula for |x|² gives 2 E[L] = d T - E|X_T|², and E|X_T|² is a series in the radial Neumann modes.
    horizon, roots = 0.5, special.jn_zeros(1, 50)
    square = 0.5 + np.sum(4 / (roots**2 * special.j0(roots)) * np.exp(-(roots**2) * horizon / 2))
    truth, disc = (2 * horizon - square) / 2, domain_of("ball(2)")
    (coarse, _), (fine, error) = (mean_local_time(disc, [0.0, 0.0], horizon, steps, 1_000_000) for steps in (2, 8))
    assert abs(fine - truth) > 4 * error  # else the order would be read from noise
    assert np.log(abs((coarse - truth) / (fine - truth))) / np.log(4) == pytest.approx(1, abs=0.25)
    assert fine == pytest.approx(truth, rel=0.03)


def test_a_simplex_that_rejection_cannot_find_is_sampled_uniformly(program_of):
    size, rng = 20, np.random.default_rng(0)
    program = program_of(f"domain x in [0, 1]^{size} where sum(x) < 1{REST}")
    domain = Domain(on_host(program))
    x = sampling.uniform(domain, 2048, rng, program.outline.factors[0].span)
    assert x.min() > 0
    assert x.sum(axis=1).max() < 1
    assert x.sum(axis=1).mean() == pytest.approx(size / (size + 1), abs=0.01)
    assert np.mean(x**2) == pytest.approx(2 / ((size + 1) * (size + 2)), rel=0.1)
    _, log_weights = Quadrature(domain, x).adapt(x).draw(2**16, rng)
    assert np.exp(log_weights).sum() == pytest.approx(1 / factorial(size), rel=0.3)


@pytest.mark.parametrize(
    ("text", "volume", "area"),
    [
        ("box([0, 0, 0], [1, 2, 30])", 60, 184),
        ("ball(3, radius=2)", 32 * pi / 3, 16 * pi),
        ("ball(2) where norm(x) > 0.5", 0.75 * pi, 3 * pi),
        ("[-1, 1]^2 where x[1] < 0 or x[2] < 0", 3, 8),
    ],
)
def test_volumes_and_areas(domain_of, text, volume, area):
    domain, rng = domain_of(text), np.random.default_rng(0)
    points = sampling.uniform_in_factors(domain, 1000, rng)
    x, log_weights = Quadrature(domain, points).draw(2**15, rng)
    assert np.exp(log_weights).sum() == pytest.approx(volume, rel=2e-3)
    edge = sampling.surface(domain, x, np.exp(log_weights), 2 * points.std(axis=0), rng)
    assert edge.weight.sum() == pytest.approx(area, rel=0.05)
    # The divergence theorem, for the field x.
    assert edge.weight @ np.sum(edge.x * edge.normal, axis=1) == pytest.approx(domain.dimension * volume, rel=0.06)


def test_a_fitted_rule_integrates_a_product_in_thirty_dimensions(program_of):
    domain = Domain(on_host(program_of("domain x in R^30\nunknown u\nequation laplacian(u) = u - 1")))
    rng = np.random.default_rng(0)

    def log_integrand(x):
        return -np.sum(x**4, axis=1)

    points = 0.58 * rng.standard_normal((40_000, 30))
    x, log_weights = Quadrature(domain, points).fit(points, log_integrand).draw(2**14, rng)
    assert np.exp(log_weights + log_integrand(x)).sum() == pytest.approx((2 * special.gamma(1.25)) ** 30, rel=0.03)


@pytest.mark.parametrize(
    ("domain", "area"),
    [
        ("x in box([0, 0, 0], [1, 2, 3])", 22),
        ("x in ball(3)", 4 * np.pi),
        ("x in ball(2)\ndomain z in [0, 2]", 6 * np.pi),
    ],
)
def test_the_surface_rule_measures_the_area_and_encloses_the_volume(program_of, domain, area):
    rng = np.random.default_rng(0)
    shape = Domain(on_host(program_of(f"domain {domain}\nunknown u\nequation laplacian(u) = 1\nboundary u = 0")))
    x, log_weights = Quadrature(shape, sampling.uniform_in_factors(shape, 64, rng)).draw(2**13, rng)
    edge = sampling.surface_rule(shape, x, np.exp(log_weights), np.ones(3), rng)
    assert edge.weight.sum() == pytest.approx(area, rel=1e-9)
    flux = edge.weight @ np.sum(edge.x * edge.normal, axis=1)
    assert flux == pytest.approx(3 * np.exp(log_weights).sum(), rel=1e-3)
