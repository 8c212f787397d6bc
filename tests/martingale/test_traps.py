"""Problems on which a small residual means little. Each is trained for a count of rounds, never for a time."""

import numpy as np
import pytest
from scipy import stats

import martdsl
from martdsl.errors import MartError
from martdsl.methods.martingale import driver
from martdsl.methods.martingale.guesses import products

pytestmark = pytest.mark.slow

ROD = "domain x in [0, 1]\nunknown u\n"
HEAT = "domain x in R\ntime t in [0, 1]\nunknown u\nreport r = u at t = 0, x = 0\n"


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (
            HEAT + "equation diff(u, t) + diff(u, x, 2)/2 = 0\nterminal u = 1 + 1e4*exp(-1e10*(x - 0.7)^2)",
            1 + 1e4 * np.sqrt(np.pi / 1e10) * stats.norm.pdf(0.7),
        ),
        (
            "domain x in ball(3)\nunknown u\nequation laplacian(u) = 0\nreport r = u at x = 0\n"
            "boundary u = 5 where x[3] > 0.998\nboundary u = 1",
            1 + 4 * 0.001,
        ),
    ],
)
def test_a_feature_that_few_paths_meet_is_within_the_bar(solved, text, truth):
    solution = solved(text, rounds=1)
    found = solution.results["r"]
    assert solution.status == "unconverged"
    assert abs(found.value - truth) < found.error
    assert found.budget["unexplored"] > truth - 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            HEAT + "equation diff(u, t) + diff(u, x, 2)/2 = diff(u, x)^2/2\nterminal u = x^2/2 - 60*exp(-(x - 7)^2/2)",
            "narrow or distant feature",
        ),
        (ROD + "equation -diff(u, x, 2) - pi^2*u = 1\nboundary u = 0\nreport r = u at x = 0.5", "amplifies"),
        (
            ROD + "equation diff(u, x, 2) = 200*(x - 0.45)*diff(u, x)\nboundary u = x\nreport r = u at x = 0.5",
            "amplifies",
        ),
    ],
)
def test_no_bar_is_given_where_none_can_be_made(solved, text, cause):
    solution = solved(text)
    assert (solution.status, solution.results["r"].error) == ("unconverged", None)
    assert cause in solution.warnings[0]
    assert "--max-time" not in solution.warnings[0]


def test_an_unstable_state_is_left(solved):
    text = ROD + "equation diff(u, x, 2) + 20*u*(1 - u) = 0\nboundary u = 0\nreport r = u at x = 0.5"
    assert solved(text, rounds=5).results["r"].value == pytest.approx(0.58865152, rel=1e-4)  # by shooting


def test_the_data_are_returned_as_they_are(solved):
    text = (
        ROD + "time t in [0, 1]\nequation diff(u, t) = diff(u, x, 2)\ninitial u = abs(x - 0.5)\n"
        "boundary u = 3*t where x = 0\nboundary dn(u) = 50\n"
        "report first = u at t = 0, x = 0.5\nreport wall = u at t = 0.5, x = 0"
    )
    solution = solved(text, rounds=1)
    assert [(found.value, found.error) for found in solution.results.values()] == [(0, 0), (pytest.approx(1.5), 0)]
    assert solution([[0.25, 0.0], [0.0, 1.0]]) == pytest.approx([0.25, 3.0], rel=1e-12)


def test_a_level_that_is_not_bound_is_never_called_converged(solved, monkeypatch):
    monkeypatch.setattr(products, "MOST_TERMS", 60)
    text = "domain x in R\nunknown u\neigenvalue E modes 4\nequation -laplacian(u)/2 - 6*sech(x)^2*u = E*u"
    solution = solved(text, rounds=0)
    found = solution.results["E"]
    assert solution.status == "unconverged"
    assert np.all(np.abs(found.value - [-4.5, -2, -0.5, 0]) <= 2.5 * found.error)


def test_modes_that_a_drifts_weight_hides_from_the_network_are_counted(solved):
    text = ROD + "eigenvalue E modes 2\nequation -diff(u, x, 2) + 60*diff(u, x) = E*u\nboundary u = 0\n"
    found = solved(text + "solver special_cases = off", tol=0.05).results["E"]
    assert np.all(np.abs(found.value - 900 - (np.pi * np.array([1, 2])) ** 2) <= 2.5 * sum(found.budget.values()))


def test_a_check_leaves_the_sampler_as_it_was(untrained):
    model, region, theta = untrained(ROD + "equation -diff(u, x, 2) = 1\nboundary u = 0\nreport r = u at x = 0.5")
    plain, checked = (driver.sampler_for(model, region, np.random.default_rng(0)) for _ in range(2))
    next(checked.estimator(theta).estimates())
    np.testing.assert_array_equal(plain.draw(theta, 64)[1].x, checked.draw(theta, 64)[1].x)


def test_a_saved_network_takes_a_further_report(solved, program_of):
    text = ROD + "equation -diff(u, x, 2) = 6*x\nboundary u = 0\n"
    record = solved(text).record
    program = program_of(text + "report r = u at x = 0.25")
    found = driver.report(program, record.settings, record.outcome)["r"]
    assert abs(found.value - (0.25 - 0.25**3)) <= 2.5 * found.error < 1e-3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEAT.replace("r = u", "r = integral(u)").replace(", x = 0", "")
            + "equation diff(u, t) + diff(u, x, 2) = 0\nterminal u = exp(-x^2)",
            "bounded domain",
        ),
        (HEAT + "equation diff(u, t) + diff(u, x, 2) + 100*x^3*diff(u, x) = 0\nterminal u = cos(x)", "run off"),
        (ROD + "eigenvalue E modes 2\nequation -diff(u, x, 2) = E*(x > 0.5)*u\nboundary u = 0", "positive everywhere"),
        (
            "domain x in R^2\nunknown u\neigenvalue E modes 2\n"
            "equation -diff(u, x[2], 2) - x[2]*diff(u, x[1]) + (x[1] + x[2])*diff(u, x[2]) = E*u",
            "not a gradient",
        ),
        (ROD + "equation -diff(u, x, 2) = 1\nboundary u = 0 where x = 0", "no condition"),
    ],
)
def test_what_a_solve_would_refuse_is_refused_without_one(text, message):
    with pytest.raises(MartError, match=message):
        martdsl.loads(text).assess(method="martingale")
