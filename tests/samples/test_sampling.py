"""Samples of laws and of formulas, against distribution functions and moments."""

import numpy as np
import pytest
from scipy import stats

import martdsl
from martdsl.backend import load_backend
from martdsl.codegen.driver import build
from martdsl.errors import MartError
from martdsl.problem.sampling.densities import sample_density
from martdsl.problem.sampling.laws import draw
from martdsl.symbolic.outline import Law, Normal, Uniform


def sample(domain, density, count=8000):
    equation = "unknown u\neigenvalue rate\nequation -div(rho*grad(u))/rho = rate*u"
    problem, backend = (
        martdsl.loads(f"domain x in {domain}\ndensity rho = {density}\n{equation}"),
        load_backend("torch"),
    )
    with backend.active():
        return sample_density(build(problem.source.model, backend), count, np.random.default_rng(0))


def test_a_mixture_law_has_its_weights_and_covariance_in_every_stretch():
    root = np.array([[1, 0], [2, 1.0]])
    law = Law(np.array([0.75, 0.25]), (Normal(np.zeros(2), root), Uniform(np.full(2, 50.0), np.full(2, 51.0))))
    points = draw(law, 40_000, np.random.default_rng(0))[:20_000]
    assert np.mean(points[:, 0] >= 50) == pytest.approx(0.25, abs=0.01)
    assert np.cov(points[points[:, 0] < 50].T) == pytest.approx(root @ root.T, rel=0.05)


@pytest.mark.parametrize(
    ("domain", "density", "cdf"),
    [
        ("R", "exp(-abs(x))", stats.laplace.cdf),
        ("R", "(1 + x^2/5)^(-3)", stats.t(5).cdf),
        ("R", "exp(-(x - 3e-8)^2/2e-18)", stats.norm(3e-8, 1e-9).cdf),
        ("R", "exp(-(x - 1e6)^2/2)", stats.norm(1e6).cdf),
        ("[0, inf]", "normal(0, 1)", stats.halfnorm.cdf),
        ("[0, 1]", "1/sqrt(x)", np.sqrt),
        (
            "R",
            "3*exp(-(x - 100)^2/2) + 70*exp(-50*(x + 50)^2)",
            lambda x: stats.norm.cdf(x[:, None], [100, -50], [1, 0.1]) @ [0.3, 0.7],
        ),
        ("[0, 1]^3 where sum(x) < 1", "x[1]", stats.beta(2, 3).cdf),
    ],
)
def test_the_first_coordinate_passes_kolmogorovs_test(domain, density, cdf):
    assert stats.kstest(sample(domain, density)[:, 0], cdf).pvalue > 1e-3


def test_far_modes_of_different_widths_keep_their_weights():
    points = sample("R^8", "0.2*exp(-norm(x - 3)^2/2) + 0.8*2^8*exp(-2*norm(x + 3)^2)")
    assert np.mean(points[:, 0] > 0) == pytest.approx(0.2, abs=0.015)


@pytest.mark.parametrize(
    ("domain", "density"),
    [
        ("R", "exp(x^2/2)"),
        ("R", "1/(1 + abs(x))"),
        ("R^2", "exp(-x[1]^2)"),
        ("R^2", "1/(1 + norm(x)^2)"),
        ("R^2", "exp(-(x[1] - x[2])^2)"),
        ("[0, 1]", "1/x"),
        ("R", "exp(-x^2)/x^2"),
    ],
)
def test_infinite_mass_is_refused_at_the_density(domain, density):
    with pytest.raises(MartError, match="not finite") as caught:
        sample(domain, density)
    assert caught.value.span.line == 2
