"""The feedback particle filter against Kalman's and against Bayes's rule on a grid."""

import numpy as np
import pytest
from scipy import linalg, stats

import martdsl
from martdsl.errors import MartError
from martdsl.methods.samples.filtering import tracking

LINE = "domain x in R\ntime t in [0, 2]\nnoise W in R\nnoise V in R\nstart x ~ normal(0, 1)\n"
MOMENTS = "report mean = expect(x) at t = 2\nreport square = expect(x^2) at t = 2\n"
WELL = LINE + "dynamics dx = (x - x^3)*dt + 0.6*dW\nobserve y ~ normal(x, 1)\n"
TIMES, READINGS = np.array([0, 0.1, 0.7, 0.7, 1.9, 2]), np.array([0.3, -1.2, 0.4, 1.5, -0.2, 0.9])


def on_grid(energy, likelihood, low=-5):
    """The last posterior's two moments, when the dynamics are `-energy'(x) dt + 0.6 dW`."""
    x, side = np.linspace(low, 5, 400, retstep=True)
    x += side / 2
    hop = np.clip(np.diff(energy(x)) / 0.36, -2, 2)
    rates = 0.18 / side**2 * (np.diag(np.exp(-hop), -1) + np.diag(np.exp(hop), 1))
    density = stats.norm.pdf(x)
    for interval, reading in zip(np.diff(TIMES, prepend=0), READINGS, strict=True):
        density = linalg.expm(interval * (rates - np.diag(rates.sum(axis=0)))) @ density * likelihood(reading, x)
    return np.array([x, x * x]) @ density / density.sum()


def assert_moments(solution, truth, at_most):
    for result, exact in zip(solution.results.values(), truth, strict=True):
        assert abs(result.value - exact) <= 1.3 * result.error <= 1.3 * at_most


@pytest.mark.parametrize(
    ("method", "extra", "at_most"),
    [
        ("graph", "", 0.08),
        ("galerkin", "", 0.3),
        ("galerkin", "solver basis = [x, tanh(2*x)]", 0.3),
        ("diffusion-map", "solver particles = 60", 0.3),
        ("constant", "", 0.3),
    ],
)
def test_a_double_well_with_uneven_readings(load, method, extra, at_most):
    problem = load(WELL + 'observations "track.csv"\n' + MOMENTS + extra, track={"t": TIMES, "y": READINGS})
    truth = on_grid(lambda x: x**4 / 4 - x**2 / 2, stats.norm.pdf)
    assert_moments(problem.solve("torch", method=method), truth, at_most)


def test_a_reflecting_wall_and_noise_that_grows_with_the_state(load):
    text = LINE.replace("x in R", "x in [0, inf]") + "dynamics dx = -x*dt + 0.6*dW\nobserve y ~ normal(x^2, 1 + x/2)\n"
    problem = load(text + 'observations "track.csv"\n' + MOMENTS, track={"t": TIMES, "y": READINGS})
    truth = on_grid(lambda x: x**2 / 2, lambda y, x: stats.norm.pdf(y, x * x, 1 + x / 2), low=0)
    assert_moments(problem.solve("torch"), truth, 0.06)


def test_continuous_observation_of_a_constant_on_both_backends(load):
    """The posterior is normal, of precision 1 + 4t and mean 4z over that."""
    text = LINE + 'dynamics dx = 0*dt + 1e-9*dW\nobserve dz = x*dt + 0.5*dV\nobservations "track.csv"\n' + MOMENTS
    problem = load(text, track={"t": [0, 0.5, 2], "z": [0, 1, 1.8]})
    first, second = problem.solve("jax"), problem.solve("torch")
    assert_moments(first, [0.8, 0.64 + 1 / 9], 0.03)
    assert first.results["mean"].value == pytest.approx(second.results["mean"].value, rel=1e-8)
    assert first.track().to_numpy()[1] == pytest.approx([0.5, 4 / 3, 1 / 3], abs=0.03)


def test_online_filter_follows_kalmans():
    text = (
        "domain x in R^2\ntime t in [0, 2]\nnoise W in R\nstart x ~ normal(0, 1)\n"
        "dynamics dx = [x[2], 0]*dt + [0, 1]*dW\nobserve y ~ normal(x[1], 0.5)"
    )
    online, mean, covariance = martdsl.loads(text).filter("torch", particles=20_000), np.zeros(2), np.eye(2)
    for time, dt, reading in zip(TIMES, np.diff(TIMES, prepend=0), READINGS, strict=True):
        move = np.array([[1, dt], [0, 1]])
        mean, covariance = move @ mean, move @ covariance @ move.T + [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]
        gain = covariance[0] / (covariance[0, 0] + 0.25)
        mean, covariance = mean + gain * (reading - mean[0]), covariance - np.outer(gain, covariance[0])
        online.observe(time, reading)
        assert online.mean == pytest.approx(mean, abs=0.04)
        assert online.covariance == pytest.approx(covariance, abs=0.04)
    with pytest.raises(MartError, match="cannot go"):
        online.observe(1.0, 0.0)
    with pytest.raises(MartError, match="1 finite number"):
        online.observe(3.0, [1, 2])


@pytest.mark.parametrize("sensor", ["observe y ~ normal(x, 0.5)", "observe dz = x*dt + 0.1*dV"])
def test_a_simulated_truth_lies_as_far_from_the_mean_as_the_covariance_says(sensor):
    text = LINE.replace("[0, 2]", "[0, 20]") + "dynamics dx = -x*dt + dW\n" + sensor
    track = martdsl.loads(text).solve("torch", particles=50).track()
    assert 0.55 < np.mean((track["true_x"] - track["mean_x"]) ** 2 / track["cov_x_x"]) < 1.7


def test_stiff_dynamics_from_a_point(load):
    text = LINE.replace("~ normal(0, 1)", "= 3") + "dynamics dx = -60*x*dt + dW\nobserve y ~ normal(x, 100)\n"
    problem = load(text + 'observations "track.csv"\n' + MOMENTS, track={"t": [1], "y": [0]})
    assert_moments(problem.solve("torch", particles=100), [0, 1 / 120], 0.02)


def test_no_error_is_given_when_a_part_of_the_prior_has_no_particle(load):
    text = WELL.replace("start x ~ normal(0, 1)", "start x ~ 0.999999*normal(-1, 0.1) + 0.000001*normal(1, 0.1)")
    solution = load(text + 'observations "track.csv"\n' + MOMENTS, track={"t": [0.1], "y": [1]}).solve("torch")
    assert (solution.status, solution.results["mean"].error) == ("unconverged", None)
    assert "too light" in solution.warnings[0]


def test_no_error_is_given_when_the_check_collapses(load):
    problem = load(WELL + 'observations "track.csv"\n' + MOMENTS, track={"t": [2], "y": [25]})
    solution = problem.solve("torch", method="constant")
    assert (solution.status, solution.results["mean"].error) == ("unconverged", None)


@pytest.mark.parametrize("sensor", ["observe y ~ normal(x, 1)", "observe dz = x*dt + dV"])
def test_a_stopped_filter_goes_on_to_the_same_numbers(sensor, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(tracking, "SIMULATED_ROWS", {True: 8, False: 8})
    text = LINE + "dynamics dx = -sin(x)*dt + dW\nreport early = expect(x) at t = 0.5\n" + MOMENTS + sensor
    problem, run = martdsl.loads(text + "\nsolver particles = 50, method = constant"), tmp_path / "run"

    def interrupt(progress):
        if progress.outcome and progress.outcome.arrays["track_t"][-1] >= 1:
            raise KeyboardInterrupt

    assert "time ran out" in problem.solve("torch", out=run, max_time=1e-9).warnings[0]
    half, whole = problem.solve("torch", out=run, resume=True, progress=interrupt), problem.solve("torch")
    assert (half.status, dict(half.results)) == ("unconverged", {"early": whole.results["early"]})
    seen = []
    resumed = problem.solve("torch", out=run, resume=True, progress=lambda progress: seen.append(progress.outcome))
    assert [outcome.arrays["track_t"][-1] for outcome in seen if outcome] == [1.25, 1.5, 1.75]
    assert (resumed.status, resumed.results) == ("converged", whole.results)
    assert resumed.track().equals(whole.track())


def test_a_chance_too_small_for_the_particles_is_not_taken_for_zero(load):
    reports = "report rare = expect(1 if x > 4 else 0) at t = 2\nreport sure = expect(1) at t = 2"
    solution = load(WELL + 'observations "track.csv"\n' + reports, track={"t": [2], "y": [0]}).solve("torch")
    assert (solution.status, solution.results["rare"].error) == ("unconverged", None)
    assert (solution.results["sure"].value, solution.results["sure"].error) == pytest.approx((1, 0))
