"""The weighted Poisson equation against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import martdsl
from martdsl.errors import MartError
from martdsl.methods.samples.gain import equation, weak_form
from martdsl.methods.samples.gain.kernels.frames import candidate_frames, whitening

EQUATION = "unknown phi\nequation -div(rho*grad(phi))/rho = h - expect(h)\nsolver method = graph\n"
NORMAL = "domain x in R\ndensity rho = normal(0, 1)\n" + EQUATION
UNIFORM = "domain x in [-pi, pi]\ndensity rho = uniform(-pi, pi)\nlet h = cos(x)\n" + EQUATION
BIMODAL = "domain x in R\ndensity rho = 0.5*normal(-2, 1) + 0.5*normal(2, 1)\nlet h = x\n" + EQUATION
FIRST = "let h = x[1]\n" + EQUATION
rng = np.random.default_rng


def distance(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def bimodal_gain(x):
    left, right = stats.norm(-2), stats.norm(2)
    return 1 + 2 * (left.cdf(x) - right.cdf(x)) / (left.pdf(x) + right.pdf(x))


def bimodal_points(count, seed=1, apart=2):
    return rng(seed).choice([-apart, apart], count) + rng(seed + 1).normal(size=count)


def rippled_points():
    x = rng(0).normal(size=20_000)
    return x[rng(1).random(len(x)) < np.exp(np.cos(100 * x) - 1), None]


def assert_covers(result, truth, at_most):
    assert np.all(np.abs(result.value - np.asarray(truth)) <= result.error)
    assert np.all(result.error <= at_most)


@pytest.mark.parametrize(
    ("method", "extra", "bound"),
    [
        ("graph", "", 0.1),
        ("galerkin", "", 0.1),
        ("galerkin", "solver basis = [cos(x), 1, 2*cos(x)]", 0.05),
        ("diffusion-map", "", 0.2),
    ],
)
def test_every_method_finds_phi_and_its_gradient(method, extra, bound):
    solution = martdsl.loads(UNIFORM + extra).solve("torch", method=method, samples=2000)
    x = np.linspace(-3, 3, 200)
    assert solution.status == "converged"
    assert distance(solution(x), np.cos(x)) < bound
    assert distance(solution.eval("grad(phi)", x=x), -np.sin(x)) < bound


@pytest.mark.parametrize("method", ["graph", "galerkin", "diffusion-map"])
def test_backends_agree_and_a_saved_run_opens_on_the_other(method, tmp_path, monkeypatch):
    problem, x = martdsl.loads(BIMODAL), np.linspace(-3, 3, 20)
    expected = pytest.approx(problem.solve("torch", method=method, samples=600)(x), rel=1e-4, abs=1e-4)
    monkeypatch.setattr(weak_form, "LIGHT_PASS", 0)
    monkeypatch.setattr(equation, "FRAMEWORK_SAMPLES", 0)
    problem.solve("jax", method=method, samples=600, out=tmp_path / "run")
    assert martdsl.load_solution(tmp_path / "run", "torch")(x) == expected
    assert problem.solve("torch", method=method, samples=600)(x) == expected


@pytest.mark.parametrize("method", ["graph", "galerkin"])
def test_a_flux_goes_round_a_circle(method, tmp_path):
    """The gain is 1 plus a multiple of 1/ρ, which makes φ periodic."""
    text = "domain x in periodic(0, 2*pi)\ndensity rho = exp(cos(x))\nlet h = sin(x)\n" + EQUATION
    martdsl.loads(text).solve("torch", method=method, samples=8000, out=tmp_path / "run")
    solution, x = martdsl.load_solution(tmp_path / "run"), np.linspace(-7, 7, 200)
    assert distance(solution.eval("grad(phi)", x=x), 1 - np.exp(-np.cos(x)) / special.i0(1)) < 0.15


def test_ripples_finer_than_the_kernels_withdraw_the_errors(on_samples):
    solution = on_samples(rippled_points(), FIRST).solve("torch")
    assert (solution.status, solution.solution_error) == ("unconverged", None)
    assert "ripples" in solution.warnings[0]


def test_a_sharp_peak_gets_kernels_of_its_own():
    text = "domain x in R\ndensity rho = 0.5*normal(0, 1) + 0.5*normal(0, 0.01)\nlet h = x\n" + EQUATION
    x = np.linspace(-0.01, 0.01, 9)
    wide, narrow = stats.norm.pdf(x), stats.norm.pdf(x, scale=0.01)
    gain = martdsl.loads(text).solve("torch", samples=30_000).eval("grad(phi)", x=x)
    assert distance(gain, (wide + 1e-4 * narrow) / (wide + narrow)) < 0.4


@pytest.mark.parametrize(
    ("formula", "density", "point"),
    [
        ("exp(-x^2/2)*(1 + 0.12*cos(60*x))", lambda x: np.exp(-(x**2) / 2) * (1 + 0.12 * np.cos(60 * x)), 0),
        (
            "exp(-x^2/2)*(1 - 0.6*exp(-(80*x)^2))",
            lambda x: np.exp(-(x**2) / 2) * (1 - 0.6 * np.exp(-((80 * x) ** 2))),
            0,
        ),
        (
            "normal(0, 1) + 0.02*normal(0.5, 0.002)",
            lambda x: stats.norm.pdf(x) + 0.02 * stats.norm.pdf(x, 0.5, 0.002),
            0.5,
        ),
    ],
    ids=["ripples", "notch", "peak"],
)
def test_slight_or_narrow_structure_is_within_the_errors(formula, density, point):
    text = f"domain x in R\ndensity rho = {formula}\nlet h = x\n{EQUATION}report gain = grad(phi) at x = {point}"
    solution, x = martdsl.loads(text).solve(), np.linspace(-7, 7, 280_001)
    rho = density(x)
    gain = -np.cumsum((x - np.average(x, weights=rho)) * rho) * (x[1] - x[0]) / rho
    assert_covers(solution.results["gain"], np.interp(point, x, gain), 2.5)
    probes = np.interp(np.linspace(0.001, 0.999, 4000), np.cumsum(rho) / rho.sum(), x)
    miss = distance(solution.eval("grad(phi)", x=probes), np.interp(probes, x, gain))
    assert miss < 1.5 * solution.record.outcome.notes["gradient_error"]


def test_an_event_that_no_sample_shows_is_not_taken_for_zero():
    rare, constant = (martdsl.loads(NORMAL + f"let h = {h}").solve("torch", samples=500) for h in ("max(x, 6)", "6"))
    assert (rare.status, constant.status) == ("unconverged", "converged")
    assert "same at every sample" in rare.warnings[0]


def test_a_fit_that_is_out_of_time_says_so_and_can_be_resumed(tmp_path):
    problem = martdsl.loads(BIMODAL + "report gain = grad(phi) at x = 2\nsolver samples = 3000")
    cut = problem.solve("torch", max_time=1e-9, out=tmp_path / "run")
    assert (cut.status, cut.results["gain"].error) == ("unconverged", None)
    assert "time ran out" in cut.warnings[0]
    assert_covers(problem.solve("torch", out=tmp_path / "run", resume=True).results["gain"], bimodal_gain(2.0), 1)


def test_error_falls_as_the_root_of_the_sample_count():
    problem, x = martdsl.loads(BIMODAL), bimodal_points(1000)

    def error(count):
        gains = [problem.solve("torch", samples=count, seed=seed).eval("grad(phi)", x=x) for seed in range(5)]
        return distance(np.array(gains), np.tile(bimodal_gain(x), (5, 1)))

    assert 0.3 < np.log(error(1000) / error(64_000)) / np.log(64) < 0.75


def test_intervals_at_new_points_cover_the_truth():
    problem, x, covered = martdsl.loads(UNIFORM), np.linspace(-3, 3, 50)[:, None], []
    for seed in range(8):
        with problem.solve("torch", samples=3000, seed=seed).evaluating() as evaluator:
            found, errors = evaluator.field.at(x, 1), evaluator.field.errors(x, 1)
        assert errors.gradient.mean() < 0.3
        covered += [
            abs(found.value - np.cos(x[:, 0])) <= errors.value,
            (abs(found.gradient + np.sin(x)) <= errors.gradient)[:, 0],
        ]
    assert np.mean(covered) > 0.9


def test_the_error_of_a_poor_basis_holds_its_bias():
    text = BIMODAL + "report gain = grad(phi) at x = 0\nsolver basis = [x]"
    result = martdsl.loads(text).solve("torch", method="galerkin", samples=5000).results["gain"]
    assert result.value == pytest.approx(5, rel=0.05)
    assert_covers(result, bimodal_gain(0.0), 20)


def test_reports_of_derivatives_and_integrals_after_normalising():
    reports = (
        "report square = expect(phi^2)\nreport bend = diff(phi, x, 2) at x = 1\nreport mass = integral(phi*exp(-x^2))"
    )
    results = martdsl.loads(NORMAL + "let h = x^2\nnormalize expect(phi) = 1\n" + reports).solve("torch").results
    assert_covers(results["square"], 1.5, 0.15)
    assert_covers(results["bend"], 1, 0.4)
    assert_covers(results["mass"], 0.75 * np.sqrt(np.pi), 0.06)


def test_samples_are_added_until_the_tolerance_holds():
    problem = martdsl.loads(NORMAL + "let h = x\nreport energy = expect(grad(phi)^2)")
    assert_covers(problem.solve("torch", tol=0.015).results["energy"], 1, 0.016)
    fixed = problem.solve("torch", tol=0.015, samples=500)
    assert fixed.status == "unconverged"
    assert "tolerance" in fixed.warnings[0]


def test_a_vector_h_gives_the_covariance(on_samples):
    covariance = np.array([[1, 0.6], [0.6, 2]])
    points = rng(0).multivariate_normal([5, -5], covariance, 5000)
    result = (
        on_samples(points, "let h = x\n" + EQUATION + "report gain = grad(phi) at x = [5, -5]")
        .solve("torch")
        .results["gain"]
    )
    assert_covers(result, covariance, 0.5)
    assert result.value == pytest.approx(covariance, abs=0.1)


def test_h_may_be_a_noisy_column(on_samples):
    x, noise = rng(0).normal(size=(2, 5000, 1))
    solution = on_samples(x, 'let h = column("y")\n' + EQUATION, y=(2 * x + noise)[:, 0]).solve("torch")
    assert distance(solution(x[:100]), 2 * x[:100, 0]) < 0.06


@pytest.mark.parametrize("seed", range(2))
def test_a_turned_and_badly_scaled_cloud(on_samples, seed):
    turn = stats.ortho_group.rvs(6, random_state=seed)
    along = bimodal_points(10_000, 2 * seed)
    points = np.column_stack([along, rng(9).normal(size=(10_000, 5)) * np.geomspace(0.1, 10, 5)]) @ turn
    solution = on_samples(points, 'let h = column("y")\n' + EQUATION, y=along).solve("torch")
    assert distance(solution.eval("grad(phi)", x=points[:2000]), np.outer(bimodal_gain(along[:2000]), turn[0])) < 0.08


@pytest.mark.parametrize("seed", range(3))
def test_each_of_many_skewed_components_gets_a_line(seed):
    turn = stats.ortho_group.rvs(12, random_state=seed)
    points = rng(seed).gamma(4, size=(10_000, 12)) @ turn
    lines = turn @ candidate_frames(points, whitening(points), points[:, 0])[-1]
    assert np.abs(lines / np.linalg.norm(lines, axis=0)).max(axis=1).min() > 0.98


def test_a_curved_density_given_by_a_formula():
    """With this h, phi is the product of the coordinates."""
    text = "domain x in R^2\ndensity rho = exp(-2*(norm(x)^2 - 1)^2)\nlet h = 16*(norm(x)^2 - 1)*x[1]*x[2]\n"
    solution = martdsl.loads(text + EQUATION).solve("torch", samples=20_000)
    points = np.column_stack([np.cos(np.arange(40)), np.sin(np.arange(40))])
    assert distance(solution(points), points.prod(axis=1)) < min(0.2, 3 * solution.solution_error)


def test_units_do_not_matter(on_samples):
    points = np.column_stack([bimodal_points(2000), rng(0).normal(size=2000)])
    plain, tiny = (on_samples(unit * points, FIRST).solve("torch")(unit * points[:200]) for unit in (1, 1e-9))
    assert distance(tiny * 1e27, plain) < 0.1


class TestAwkwardSamples:
    points = rng(0).normal(size=(2000, 2))
    text = FIRST + "report gain = grad(phi) at x = 0"

    def test_duplicates_do_not_shrink_the_error(self, on_samples):
        once, often = (on_samples(np.tile(self.points[:300, :1], (n, 1)), self.text).solve("torch") for n in (1, 10))
        assert often.results["gain"].error > 0.7 * once.results["gain"].error
        assert_covers(often.results["gain"], 1, 1.5)

    def test_a_constant_column(self, on_samples):
        solution = on_samples(self.points * [1, 0], self.text).solve("torch")
        assert_covers(solution.results["gain"], [1, 0], 0.4)
        assert "constant columns: x2" in solution.warnings[0]

    def test_outliers_are_named_and_count_in_averages(self, on_samples):
        points = np.vstack([[1e6, 0], self.points])
        solution = on_samples(points, self.text + "\nreport mean = expect(x[1])").solve("torch")
        assert (solution.status, solution.results["gain"].error) == ("unconverged", None)
        assert solution.results["gain"].value == pytest.approx([1, 0], abs=0.3)
        assert solution.results["mean"].value == pytest.approx(points[:, 0].mean())
        assert solution.results["mean"].error > points[:, 0].mean()
        assert "outliers" in solution.warnings[0]
        assert "rows 1)" in solution.warnings[0]

    @pytest.mark.parametrize("apart", [5, 100])
    def test_a_gap_withdraws_the_errors(self, on_samples, apart):
        solution = on_samples(bimodal_points(2000, apart=apart)[:, None], FIRST).solve("torch")
        assert (solution.status, solution.solution_error) == ("unconverged", None)
        assert "gap" in solution.warnings[0]

    def test_a_disconnected_dense_graph(self, on_samples):
        with pytest.raises(MartError, match="disconnected"):
            on_samples(bimodal_points(300, apart=9)[:, None], FIRST).solve("torch", method="diffusion-map", epsilon=0.1)

    def test_too_few(self, on_samples):
        with pytest.raises(MartError, match="too few"):
            on_samples(np.tile(self.points[:10], (50, 1)), FIRST).solve("torch")

    def test_a_point_far_outside(self, on_samples):
        with pytest.raises(MartError, match="far outside"):
            on_samples(self.points[:, :1], FIRST).solve("torch")(np.array([[50.0]]))


@pytest.mark.parametrize(("normalization", "rate"), [("hein", 1), ("belkin", 2)])
def test_each_normalization_solves_for_its_power_of_the_density(normalization, rate):
    """Under the s-th power of a normal density the gain of x is 1/s."""
    problem = martdsl.loads(NORMAL + "let h = x")
    solution = problem.solve("torch", method="diffusion-map", epsilon=0.05, samples=2000, normalization=normalization)
    assert (solution(1.0) - solution(-1.0)) / 2 == pytest.approx(1 / rate, rel=0.2)


def test_coifmans_normalization_ignores_the_density():
    text = "domain x in [0, pi]\ndensity rho = 1 + x\nlet h = cos(x)\n" + EQUATION
    solution = martdsl.loads(text).solve(
        "torch", method="diffusion-map", epsilon=0.005, samples=2000, normalization="coifman"
    )
    assert solution(0.0) - solution(np.pi) == pytest.approx(2, rel=0.12)


MODES = "unknown u\neigenvalue rate modes {}\nequation div(rho*grad(u))/rho + rate*u = 0\nsolver method = graph\n"


def test_modes_of_a_normal_density_are_hermite_polynomials():
    solution = martdsl.loads("domain x in R\ndensity rho = normal(0, 1)\n" + MODES.format(3)).solve("torch")
    x = np.linspace(-2, 2, 30)
    assert_covers(solution.results["rate"], [0, 1, 2], 0.1)
    for mode, hermite in enumerate([x**0, x, (x * x - 1) / np.sqrt(2)], 1):
        assert distance(solution.eval(f"u[{mode}]", x=x), hermite) < 0.06


@pytest.mark.parametrize(
    ("density", "truth"),
    [("R\ndensity rho = normal(0, 1)", np.arange(13)), ("[0, pi]\ndensity rho = uniform(0, pi)", np.arange(20) ** 2)],
)
def test_high_modes_are_within_their_errors(density, truth):
    result = martdsl.loads(f"domain x in {density}\n" + MODES.format(len(truth))).solve().results["rate"]
    assert np.all(np.abs(result.value - truth) <= 1.5 * result.error)
    assert np.all(result.error[:4] <= 0.1 * truth[:4])


def test_repeated_eigenvalues_of_a_square(on_samples):
    solution = on_samples(rng(0).uniform(0, np.pi, (10_000, 2)), MODES.format(4)).solve("torch")
    assert_covers(solution.results["rate"], [0, 1, 1, 2], 0.12)


def test_ripples_slow_the_modes_more_than_the_kernels_show(on_samples):
    solution = on_samples(rippled_points(), MODES.format(2)).solve("torch")
    assert (solution.status, solution.results["rate"].error) == ("unconverged", None)


def test_heavy_tails_have_no_gap_in_their_spectrum(on_samples):
    assert_covers(on_samples(rng(0).standard_t(5, (5000, 1)), MODES.format(2)).solve("torch").results["rate"], 0, 0.5)
