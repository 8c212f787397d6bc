"""`expect` where the plain mean and its plain error would mislead."""

import numpy as np
import pytest
from scipy import signal, special, stats

import martdsl
from martdsl.errors import MartError

EQUATION = "unknown phi\nequation -div(rho*grad(phi))/rho = h - expect(h)\n"
rng = np.random.default_rng


def solved(domain, density, report, h="atan(x[1])", **settings):
    text = f"domain x in {domain}\ndensity rho = {density}\nlet h = {h}\n{EQUATION}report found = {report}"
    return martdsl.loads(text).solve(**{"samples": 20_000, "method": "graph"} | settings)


def assert_covers(result, truth, at_most):
    assert np.all(np.abs(result.value - np.asarray(truth)) <= 1.3 * result.error)
    assert np.all(result.error <= at_most)


@pytest.mark.parametrize(
    ("size", "integrand", "truth"),
    [
        (1, "abs(x[1]) > 5", 2 * stats.norm.sf(5)),
        (1, "x[1]^2 + 1e10*(x[1] > 6)", 1 + 1e10 * stats.norm.sf(6)),
        (1, "exp(4*x[1])", np.exp(8)),
        (10, "sum(x) > 16", stats.norm.sf(16 / np.sqrt(10))),
        (3, "norm(x - 1) < 0.01", stats.norm.pdf(1) ** 3 * 4e-6 / 3 * np.pi),
    ],
)
def test_what_few_samples_reach_is_sampled_by_importance(size, integrand, truth):
    result = solved(f"R^{size}", "normal(0, 1)", f"expect({integrand})", h="x[1]").results["found"]
    assert_covers(result, truth, 0.1 * truth)


def test_an_infinite_mean_gets_no_error():
    assert solved("R^1", "1/(1 + x[1]^2)", "expect(x[1]^2)").results["found"].error is None


def test_cauchys_tails_are_as_heavy_as_they_should_be():
    result = solved("R^1", "1/(1 + x[1]^2)", "expect(abs(x[1]) > [10, 100, 1e4])").results["found"]
    assert_covers(result, 2 * stats.cauchy.sf([10, 100, 1e4]), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("narrow", "truth"),
    [("20^4*exp(-norm(x - 2)^2/(2*0.05^2))", 1), ("0.01*2^4*exp(-2*norm(x - [30, -40, 7, 0])^2)", 30 / 101)],
)
def test_a_mode_that_no_climb_reaches_gets_its_mass(narrow, truth):
    result = solved("R^4", f"exp(-norm(x)^2/2) + {narrow}", "expect(x[1])", h="0*x[1]", samples=8000).results["found"]
    assert_covers(result, truth, 0.15)


def test_an_event_that_no_row_shows_gets_a_bound(on_samples):
    text = f"let h = x[1]\n{EQUATION}report rare = expect(x[1] > 5)\nreport sure = expect(x[1]^2 >= 0)"
    results = on_samples(rng(0).normal(size=(1000, 1)), text).solve().results
    assert (results["rare"].value, results["rare"].error) == pytest.approx((0, 3e-3), rel=0.01)
    assert results["sure"].error < 1e-12


def chain(count, memory, seed):
    noise = rng(seed).normal(size=count)
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, zi=[memory * rng(seed + 99).normal()])[0][
        :, None
    ]


class TestRowsInOrder:
    text = f"let h = x[1]\n{EQUATION}report mean = expect(x[1])"

    def test_a_chains_error_is_that_of_its_autocorrelation(self, on_samples):
        errors = [on_samples(chain(5000, 0.9, seed), self.text).solve().results["mean"].error for seed in range(5)]
        assert np.mean(errors) == pytest.approx(2.2 * np.sqrt(19 / 5000), rel=0.25)

    def test_a_chain_that_is_too_short_gets_no_error(self, on_samples):
        solution = on_samples(chain(3000, 0.999, 0), self.text).solve()
        assert (solution.status, solution.results["mean"].error) == ("unconverged", None)
        assert "run the chain longer" in solution.warnings[0]

    def test_sorted_or_grouped_rows_are_not_a_chain(self, on_samples, load):
        x = rng(0).normal(size=3000)
        assert on_samples(np.sort(x)[:, None], self.text).solve().results["mean"].error < 0.07
        text = f'domain x in R^1\ndensity rho = samples("rows.csv", rows="independent")\n{self.text}'
        assert load(text, rows={"x1": np.append(x[x < 0], x[x > 0])}).solve().results["mean"].error < 0.07


def logistic_posterior(seed):
    """A design, its labels, exact draws from the posterior by rejection, and the mean by Gauss and Hermite's rule."""
    design = rng(0).normal(size=(40, 3))
    signed = design * np.where(rng(1).random(40) < special.expit(design @ [1, -1, 0.5]), 1, -1)[:, None]

    def log_density(x):
        return np.sum(special.log_expit(x @ signed.T), axis=1) - np.sum(x**2, axis=1) / 8

    grid = np.stack(np.meshgrid(*[np.linspace(-4.5, 4.5, 61)] * 3), axis=-1).reshape(-1, 3)
    weights = np.exp(log_density(grid))
    mean = weights @ grid / weights.sum()
    proposal = stats.multivariate_t(mean, 1.5 * np.cov(grid.T, aweights=weights), df=8, seed=seed)
    points = proposal.rvs(12_000)
    odds = log_density(points) - proposal.logpdf(points)
    return signed, points[np.log(rng(seed).random(len(odds))) < odds - odds.max()][:3000], mean


LOGISTIC = f"""param A = load("design.csv")
domain x in R^3
density rho = samples("draws.csv", FORMULA)
let h = x[1]
{EQUATION}report mean = expect(x)
"""


@pytest.mark.parametrize(
    "formula", ["log_density=-sum(log(1 + exp(-A @ x))) - dot(x, x)/8", 'score=[column("a"), column("b"), column("c")]']
)
def test_control_variates_beat_quadratic_regression_on_a_logistic_posterior(load, formula):
    signed, points, mean = logistic_posterior(0)
    scores = special.expit(-points @ signed.T) @ signed - points / 4
    columns = {f"x{i + 1}": points[:, i] for i in range(3)} | dict(zip("abc", scores.T, strict=True))
    design = {name: signed[:, i] for i, name in enumerate("pqr")}
    result = load(LOGISTIC.replace("FORMULA", formula), draws=columns, design=design).solve().results["mean"]
    pairs = [
        points[:, i] * scores[:, j] + points[:, j] * scores[:, i] + 2 * (i == j) for i in range(3) for j in range(i + 1)
    ]
    squares = np.linalg.lstsq(np.column_stack([np.ones(len(points)), scores, *pairs]), points)[1]
    assert np.all(np.abs(result.value - mean) < 2 * result.error)
    assert np.all(result.error < 1.96 * np.sqrt(squares) / len(points) / 5)


def test_control_variates_at_a_wall_and_inside_another_average(load):
    text = 'domain x in [0, inf]\ndensity rho = samples("draws.csv", density=exp(-x))\nlet h = x\n' + EQUATION
    text += "report mean = expect(x)\nreport variance = expect((x - expect(x))^2)"
    results = load(text, draws={"x": rng(0).exponential(size=3000)}).solve().results
    assert_covers(results["mean"], 1, 1e-3)
    assert_covers(results["variance"], 1, 0.05)


def test_a_formula_that_does_not_fit_the_samples_is_not_used(load):
    text = 'domain x in R\ndensity rho = samples("draws.csv", score=0.5 - x)\nlet h = x\n' + EQUATION
    solution = load(text + "report mean = expect(x)", draws={"x": rng(0).normal(size=3000)}).solve()
    assert_covers(solution.results["mean"], 0, 0.06)
    assert "does not fit" in solution.warnings[0]
    with pytest.raises(MartError, match="vector of length 1"):
        load(text.replace("0.5 - x", "[x, x]"), draws={"x": [1.0, 2.0, 3.0]})


def test_a_further_report_of_a_saved_run(tmp_path):
    solved("R^1", "normal(0, 1)", "expect(x[1])", h="x[1]", out=tmp_path / "run")
    found = martdsl.load_solution(tmp_path / "run").report("energy = expect(norm(grad(phi))^2)")
    assert_covers(found["energy"], 1, 0.1)
