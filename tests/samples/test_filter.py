"""Filters against Bayes's rule on a grid, and against Kalman's recursion written out."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import martdsl
from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.samples.filtering import passes, simulation, tracking

LINE = "domain x in R\ntime t in [0, 2]\nnoise W in R\nnoise V in R\nstart x ~ normal(0, 1)\n"
TRACK = 'observations "track.csv"\n'
MOMENTS = "report mean = expect(x) at t = 2\nreport square = expect(x^2) at t = 2\n"
WHOLE = MOMENTS + "report evidence = loglikelihood\nreport early = smooth(x) at t = 0.7\n"
WELL = LINE + "dynamics dx = (x - x^3)*dt + 0.6*dW\n"
RELAXING = LINE + "dynamics dx = -x*dt + 0.6*dW\n"
TIMES, READINGS = np.array([0, 0.1, 0.7, 0.7, 1.9, 2]), np.array([0.3, -1.2, 0.4, 1.5, -0.2, 0.9])


def well(x):
    return x**4 / 4 - x**2 / 2


def bowl(x):
    return x**2 / 2


def on_grid(energy, likelihood, readings=READINGS, low=-5):
    """What `WHOLE` reports, when the dynamics are `-energy'(x) dt + 0.6 dW`."""
    x, side = np.linspace(low, 5, 400, retstep=True)
    x += side / 2
    hop = np.clip(np.diff(energy(x)) / 0.36, -2, 2)
    rates = 0.18 / side**2 * (np.diag(np.exp(-hop), -1) + np.diag(np.exp(hop), 1))
    density = stats.norm.pdf(x)[:, None] * np.ones(2) / stats.norm.pdf(x).sum()
    for row, (interval, reading) in enumerate(zip(np.diff(TIMES, prepend=0), readings, strict=True)):
        density = linalg.expm(interval * (rates - np.diag(rates.sum(axis=0)))) @ density if interval else density
        density = density * likelihood(reading, x)[:, None]
        density[:, 1] *= x if row == 3 else 1
    mass, smoothed = density.sum(axis=0)
    return np.array([x @ density[:, 0] / mass, x**2 @ density[:, 0] / mass, np.log(mass), smoothed / mass])


def assert_holds(solution, truth, at_most):
    assert solution.status == "converged", solution.warnings
    for result, exact in zip(solution.results.values(), truth, strict=False):
        assert np.all(np.abs(result.value - exact) <= 1.3 * result.error + 2e-4)
        assert np.max(result.error) <= at_most


@pytest.mark.parametrize(
    ("method", "extra", "at_most"),
    [
        ("hybrid", WHOLE, 0.1),
        ("bootstrap", WHOLE, 0.1),
        ("ensemble", WHOLE, 0.4),
        ("graph", MOMENTS, 0.1),
        ("galerkin", MOMENTS, 0.3),
        ("galerkin", MOMENTS + "solver basis = [x, tanh(2*x)]", 0.3),
        ("diffusion-map", MOMENTS + "solver particles = 60", 0.3),
        ("constant", MOMENTS, 0.3),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_double_well_with_uneven_readings(load, method, extra, at_most):
    problem = load(WELL + "observe y ~ normal(x, 1)\n" + TRACK + extra, track={"t": TIMES, "y": READINGS})
    solution = problem.solve(method=method)
    assert_holds(solution, on_grid(well, stats.norm.pdf), at_most)
    assert (solution.record.backend, solution.record.device) == ("numpy", "cpu")


@pytest.mark.parametrize(
    ("model", "energy", "likelihood", "readings"),
    [
        (
            WELL + "observe y ~ normal(x, 0.05)",
            well,
            lambda y, x: stats.norm.pdf(y, x, 0.05),
            [-1, -0.9, -0.3, -0.35, 0.9, 1],
        ),
        (
            RELAXING + "observe y ~ normal(x + x^3, 0.1)",
            bowl,
            lambda y, x: stats.norm.pdf(y, x + x**3, 0.1),
            [1, 0.8, 0.4, 0.5, -0.2, 0],
        ),
        (
            RELAXING + "observe y ~ normal(x^2, 0.2)",
            bowl,
            lambda y, x: stats.norm.pdf(y, x**2, 0.2),
            [2, 1.8, 0.4, 0.5, 0.2, 0],
        ),
        (
            RELAXING + "observe y ~ poisson(20*exp(x))",
            bowl,
            lambda y, x: stats.poisson.pmf(y, 20 * np.exp(x)),
            [50, 41, 22, 25, 0, 3],
        ),
        (
            WELL + "observe y ~ normal(3*x, 0.5 + x^2) modulo 2*pi",
            well,
            lambda y, x: sum(stats.norm.pdf(y + 2 * np.pi * k, 3 * x, 0.5 + x**2) for k in range(-30, 31)),
            READINGS + 3,
        ),
    ],
    ids=["sharp", "cubic", "two-signed", "counts", "wrapped"],
)
def test_sensors_of_each_kind(load, model, energy, likelihood, readings):
    solution = load(f"{model}\n{TRACK}{WHOLE}", track={"t": TIMES, "y": readings}).solve(particles=2000)
    assert_holds(solution, on_grid(energy, likelihood, readings), 0.6)


def test_a_reflecting_wall_and_noise_that_grows_with_the_state(load):
    text = RELAXING.replace("x in R", "x in [0, inf]") + "observe y ~ normal(x^2, 1 + x/2)\n"
    problem = load(text + TRACK + WHOLE, track={"t": TIMES, "y": READINGS})
    assert_holds(problem.solve(), on_grid(bowl, lambda y, x: stats.norm.pdf(y, x * x, 1 + x / 2), low=0), 0.1)


CART = """domain x in R^2
time t in [0, 12]
noise W in R
start x ~ normal(0, 1)
dynamics dx = [x[2], column("push")]*dt + [0, 1]*dW
observe place ~ normal(x[1], column("blur"))
observe both ~ normal([x[1] + x[2], x[2]], cov=[[1, 0.8], [0.8, 1]])
observations "track.csv"
report mean = expect(x)
report evidence = loglikelihood
report variance = expect((x[1] - expect(x[1]))^2)
"""
NA = np.nan
RECORD = {
    "t": ["2024-02-27", "2024-02-28 12:00", "2024-03-01", "2024-03-05", "2024-03-10"],
    "place": [0.5, NA, 4.0, NA, 9.0],
    "both1": [NA, 3.0, 5.0, NA, NA],
    "both2": [NA, 1.0, NA, NA, -1.0],
    "push": [1.0, NA, -0.5, 0.0, 7.0],
    "blur": [0.5, 1.0, 2.0, 1.0, 0.3],
}


def cart_by_kalman():
    mean, covariance, evidence = np.zeros(2), np.eye(2), 0.0
    rows = np.column_stack([RECORD[name] for name in ("place", "both1", "both2")])
    for dt, push, blur, row in zip([0, 1.5, 1.5, 4, 5], [0, 1, 1, -0.5, 0], RECORD["blur"], rows, strict=True):
        move, seen = np.array([[1, dt], [0, 1]]), ~np.isnan(row)
        mean = move @ mean + push * np.array([dt**2 / 2, dt])
        covariance = move @ covariance @ move.T + [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]
        if seen.any():
            sensor = np.array([[1, 0], [1, 1], [0, 1]])[seen]
            total = sensor @ covariance @ sensor.T + linalg.block_diag(blur**2, [[1, 0.8], [0.8, 1]])[seen][:, seen]
            evidence += stats.multivariate_normal.logpdf(row[seen], sensor @ mean, total)
            gain = covariance @ sensor.T @ np.linalg.inv(total)
            mean, covariance = mean + gain @ (row[seen] - sensor @ mean), covariance - gain @ total @ gain.T
    return mean, evidence, covariance[0, 0]


@pytest.mark.parametrize(("method", "at_most"), [("kalman", 1e-9), ("hybrid", 0.3), ("ensemble", 0.3)])
def test_a_record_with_dates_gaps_inputs_and_two_sensors(load, method, at_most):
    assert_holds(load(CART, track=RECORD).solve(method=method), cart_by_kalman(), at_most)


@pytest.mark.parametrize(("method", "slack"), [("kalman", 1e-9), ("hybrid", 0.1)])
def test_the_online_filter_takes_the_same_record(load, method, slack):
    online = load(CART, track=RECORD).filter(method=method, particles=20_000)
    for time, place, first, second, push, blur in zip(*RECORD.values(), strict=True):
        online.observe(time, {"place": place, "both": [first, second]}, push=push, blur=blur)
    found = online.mean, online.loglikelihood, online.covariance[0, 0]
    assert np.hstack(found) == pytest.approx(np.hstack(cart_by_kalman()), abs=slack)
    assert online.particles.mean(axis=0) == pytest.approx(online.mean, abs=0.02)
    with pytest.raises(MartError, match="cannot go"):
        online.observe(1.0, None)
    with pytest.raises(MartError, match="3 finite numbers"):
        online.observe(13.0, [1, 2])
    with pytest.raises(MartError, match="no sensor named `speed`"):
        online.observe(13.0, {"speed": 1})


@pytest.mark.parametrize(("method", "at_most"), [("kalman", 1e-3), ("hybrid", 0.05)])
def test_a_continuous_signal_of_a_constant_with_a_blank_and_a_second_sensor(load, method, at_most):
    """The posterior is normal, of precision 2 + 4t and mean (4z + y) over that."""
    text = LINE + "dynamics dx = 0*dt + 1e-9*dW\nobserve dz = x*dt + 0.5*dV\nobserve y ~ normal(x, 1)\n"
    rows = {"t": [0, 0.5, 1, 2], "z": [0, 1, NA, 1.8], "y": [NA, NA, 0.8, NA]}
    problem = load(text + TRACK + MOMENTS, track=rows)
    assert_holds(problem.solve(method=method), [0.8, 0.64 + 0.1], at_most)
    online = problem.filter(method=method)
    for time, *reading in zip(*rows.values(), strict=True):
        online.observe(time, reading)
    assert (*online.mean, *online.covariance[0]) == pytest.approx((0.8, 0.1), abs=at_most)


def test_kalman_and_bucy_reach_their_steady_variance(load):
    text = LINE + "dynamics dx = -x*dt + 3*dW\nobserve dz = x*dt + 0.1*dV\n" + TRACK + MOMENTS
    assert_holds(load(text, track={"t": [0, 2], "z": [0, 0]}).solve(), [0, (np.sqrt(901) - 1) / 100], 5e-3)


def test_linear_dynamics_that_change_with_time_are_exact(load):
    text = LINE + "dynamics dx = (cos(t)*x + exp(sin(t)))*dt + t*exp(sin(t))*dW\nobserve y ~ normal(x, 1)\n"
    growth = np.exp(np.sin(2))
    solution = load(text + TRACK + MOMENTS, track={"t": [1], "y": [NA]}).solve()
    assert [r.value for r in solution.results.values()] == pytest.approx([2 * growth, (5 + 8 / 3) * growth**2], 1e-6)


def test_a_heading_crosses_the_cut(load):
    """The posterior is narrow beside the circle, so Kalman's filter on the unwrapped readings gives it."""
    text = "time t in [0, 2]\nnoise W in R\ndynamics dx = dt + 0.1*dW\nstart x ~ normal(2, 0.1)\n" + TRACK
    text += "report east = expect(cos(x))\nreport north = expect(sin(x))\nobserve y ~ normal(x, 0.2)"
    headings = 2 + TIMES + 0.1 * READINGS
    straight = load("domain x in R\n" + text, track={"t": TIMES, "y": headings}).solve()
    circle = "domain x in periodic(-pi, pi)\n" + text + " modulo 2*pi"
    round_ = load(circle, track={"t": TIMES, "y": (headings + np.pi) % (2 * np.pi) - np.pi}).solve()
    assert_holds(round_, [result.value for result in straight.results.values()], 0.01)
    assert round_.track()["cov_x_x"].to_numpy() == pytest.approx(straight.track()["cov_x_x"].to_numpy(), rel=0.15)
    between = np.array([0.3, 1.1, 1.2, 1.8])
    assert round_(between) == pytest.approx((straight(between) + np.pi) % (2 * np.pi) - np.pi, abs=0.02)


def relaxing_likelihood(rate, noise, readings):
    """Of readings half a unit apart, from a start at the stationary law."""
    lags = np.abs(np.subtract.outer(*[np.arange(len(readings))] * 2)) / 2
    covariance = np.exp(-rate * lags) / (2 * rate) + noise**2 * np.eye(len(readings))
    return stats.multivariate_normal.logpdf(readings, cov=covariance)


def relaxing_readings(count):
    rng, states = np.random.default_rng(3), [1.0]
    for shock in rng.standard_normal(count - 1):
        states.append(0.78 * states[-1] + 0.63 * shock)
    return {"t": np.arange(count) / 2, "y": states + 0.5 * rng.standard_normal(count)}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "fitted", "at_most"), [("kalman", "k, s", 1e-3), ("hybrid", "k", 0.06)])
def test_a_fit_finds_the_maximum_and_its_spread(load, method, fitted, at_most):
    text = "param k = 2\nparam s = 0.5\ndomain x in R\ntime t in [0, 20]\nnoise W in R\ndynamics dx = -k*x*dt + dW\n"
    text += f"observe y ~ normal(x, s)\nstart x ~ normal(0, 1/sqrt(2*k))\n{TRACK}fit {fitted}"
    track, size = relaxing_readings(41), len(fitted.split())
    results = load(text, track=track).solve(method=method).results

    def cost(point):
        return -relaxing_likelihood(*[*point, 0.5][:2], track["y"])

    best = optimize.minimize(cost, [0.5] * size, method="Nelder-Mead", options={"xatol": 1e-8}).x
    steps = 1e-3 * np.eye(size)
    hessian = [
        [cost(best + a + b) - cost(best + a - b) - cost(best - a + b) + cost(best - a - b) for a in steps]
        for b in steps
    ]
    spreads = 1.96 * np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-6)))
    for name, value, spread in zip("ks", best, spreads, strict=False):
        assert abs(results[name].value - value) <= 1.3 * results[name].error + 1e-7 < at_most
        assert abs(results[f"{name}_spread"].value - spread) <= 1.3 * results[f"{name}_spread"].error + 1e-4


@pytest.mark.slow
def test_an_unknown_constant_in_the_state(load):
    text = "domain x in R\ndomain k in R\ntime t in [0, 20]\nnoise W in R\n"
    text += "dynamics dx = -k*x*dt + dW\ndynamics dk = 0*dt\n"
    text += f"observe y ~ normal(x, 0.5)\nstart x = 0, k ~ uniform(0.1, 2)\n{TRACK}report rate = expect(k)"
    track, rates = relaxing_readings(41), np.linspace(0.1, 2, 200)
    times, logs = track["t"], []
    for k in rates:
        prior = (np.exp(-k * np.abs(times - times[:, None])) - np.exp(-k * (times + times[:, None]))) / (2 * k)
        logs.append(stats.multivariate_normal.logpdf(track["y"], cov=prior + np.eye(41) / 4))
    assert_holds(load(text, track=track).solve(particles=1000), [np.average(rates, weights=np.exp(logs))], 0.25)


def test_many_wells_at_once_are_within_their_bars(load):
    """Weights cannot take in so many readings, so the localised gain does, and its bias is measured."""
    size = 24
    readings = READINGS[:, None] + np.linspace(-1, 1, size)
    text = WELL.replace(" in R\n", f" in R^{size}\n") + "observe y ~ normal(x, 1)\n" + TRACK + "report mean = expect(x)"
    track = {"t": TIMES} | {f"y{i + 1}": column for i, column in enumerate(readings.T)}
    solution = load(text, track=track).solve(particles=200)
    truth = np.interp(
        np.arange(size), [0, 11.5, 23], [on_grid(well, stats.norm.pdf, READINGS + s)[0] for s in (-1, 0, 1)]
    )
    assert abs(solution.results["mean"].value - truth)[[0, -1]].max() < min(solution.results["mean"].error.min(), 0.2)
    assert "linear update" in solution.results["mean"].budget


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "model", "energy", "method"),
    [("jax", WELL, well, "bootstrap"), ("jax", RELAXING, bowl, "hybrid"), ("torch", WELL, well, "hybrid")],
    ids=["jax steps", "jax proposals", "torch"],
)
def test_the_compiled_loop(load, monkeypatch, backend, model, energy, method):
    monkeypatch.setattr(tracking, "FRAMEWORK_WORK", 0)
    problem = load(model + "observe y ~ normal(x, 0.5)\n" + TRACK + MOMENTS, track={"t": TIMES, "y": READINGS})
    solution = problem.solve(backend, "cpu", method=method, particles=2000)
    assert_holds(solution, on_grid(energy, lambda y, x: stats.norm.pdf(y, x, 0.5)), 0.05)
    assert solution.record.backend == backend


@pytest.mark.parametrize(
    "sensor", ["observe y ~ normal(x, 0.5)", "observe dz = x*dt + 0.3*dV", "observe n ~ poisson(9*exp(x))"]
)
def test_a_simulated_truth_lies_as_far_from_the_mean_as_the_covariance_says(sensor):
    text = LINE.replace("[0, 2]", "[0, 20]") + "dynamics dx = -x*dt + dW\n" + sensor
    track = martdsl.loads(text).solve(particles=100).track()
    assert 0.55 < np.mean((track["true_x"] - track["mean_x"]) ** 2 / track["cov_x_x"]) < 1.7


def test_stiff_dynamics_from_a_point(load):
    text = (
        LINE.replace("~ normal(0, 1)", "= 3") + "dynamics dx = (-60*x + 1e-9*x^2)*dt + dW\nobserve y ~ normal(x, 100)\n"
    )
    problem = load(text + TRACK + MOMENTS, track={"t": [1], "y": [0]})
    assert_holds(problem.solve(particles=100), [0, 1 / 120], 0.02)


def test_particles_are_added_until_the_means_are_sharp_or_else_the_ratio_is_given(load):
    problem = load(WELL + "observe y ~ normal(x, 0.7)\n" + TRACK + MOMENTS, track={"t": TIMES, "y": READINGS})
    grown, few = problem.solve(), problem.solve(particles=50)
    assert grown.results["mean"].error < 0.08 * grown.track()["cov_x_x"].iloc[-1] ** 0.5
    assert not grown.warnings
    assert "of the posterior's spread" in few.warnings[0]


def test_no_error_is_given_when_a_part_of_the_prior_has_no_particle(load):
    text = WELL.replace("start x ~ normal(0, 1)", "start x ~ 0.99999999*normal(-1, 0.1) + 0.00000001*normal(1, 0.1)")
    solution = load(text + "observe y ~ normal(x, 1)\n" + TRACK + MOMENTS, track={"t": [0.1], "y": [1]}).solve()
    assert (solution.status, solution.results["mean"].error) == ("unconverged", None)
    assert "too light" in solution.warnings[0]


@pytest.mark.parametrize("method", ["hybrid", "bootstrap", "constant"])
def test_no_error_is_given_for_a_reading_beyond_all_the_particles(load, method):
    problem = load(WELL + "observe y ~ normal(x, 0.2)\n" + TRACK + MOMENTS, track={"t": [2], "y": [6]})
    solution = problem.solve(method=method, particles=300)
    assert (solution.status, solution.results["mean"].error) == ("unconverged", None)


@pytest.mark.parametrize("sensor", ["observe y ~ normal(x, 0.05)", "observe dz = x*dt + dV"])
@pytest.mark.parametrize("drift", ["sin(x)", "x"])
def test_a_stopped_filter_goes_on_to_the_same_numbers(sensor, drift, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(passes, "BLOCK", 2)
    monkeypatch.setattr(simulation, "SIMULATED_ROWS", {True: 8, False: 8})
    text = LINE + f"dynamics dx = -{drift}*dt + dW\nreport early = expect(x) at t = 0.5\n" + MOMENTS + sensor
    problem, run = (
        martdsl.loads(text + "\nreport back = smooth(x) at t = 0.75\nsolver particles = 100"),
        tmp_path / "run",
    )

    def interrupt(progress):
        if progress.outcome and progress.outcome.arrays["track_t"][-1] >= 1:
            raise KeyboardInterrupt

    assert "time ran out" in problem.solve(out=run, max_time=1e-9).warnings[0]
    half, whole = problem.solve(out=run, resume=True, progress=interrupt), problem.solve()
    assert (half.status, half.results["early"].value) == ("unconverged", whole.results["early"].value)
    seen = []
    resumed = problem.solve(out=run, resume=True, progress=lambda progress: seen.append(progress.outcome))
    assert min(outcome.arrays["track_t"][-1] for outcome in seen if outcome) >= 1
    assert (resumed.status, resumed.results) == ("converged", whole.results)
    assert resumed.track().equals(whole.track())


def test_a_chance_too_small_for_the_particles_gets_a_bound(load):
    reports = "report rare = expect(1 if x > 4 else 0) at t = 2\nreport sure = expect(1) at t = 2"
    solution = load(WELL + "observe y ~ normal(x, 1)\n" + TRACK + reports, track={"t": [2], "y": [0]}).solve()
    assert solution.results["rare"].value == 0 < solution.results["rare"].error < 0.01
    assert (solution.results["sure"].value, solution.results["sure"].error) == pytest.approx((1, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("lines", "column", "words"),
    [
        ("observe y ~ poisson(exp(x))", [1.5], "no count"),
        ("observe y ~ poisson(exp(x)) modulo 3", [1], "only a normal reading"),
        ("observe y ~ normal(x, 1) modulo -1", [1], "positive number"),
        ("observe y ~ normal(x, 1)\nobserve y ~ normal(x, 2)", [1], "`y`"),
        ('observe y ~ normal(x, column("s"))', [1], "blank in the first row"),
    ],
)
def test_bad_sensors_and_records_are_refused(load, lines, column, words):
    with pytest.raises(MartError, match=words):
        load(RELAXING + TRACK + lines, track={"t": [1], "y": column, "s": [NA]})


def test_a_flow_does_not_smooth(load):
    problem = load(WELL + "observe y ~ normal(x, 1)\n" + TRACK + WHOLE, track={"t": TIMES, "y": READINGS})
    with pytest.raises(UnsupportedError, match="does not smooth"):
        problem.solve(method="graph")


def test_a_further_report_is_of_the_same_simulated_track(tmp_path):
    martdsl.loads(RELAXING + "observe y ~ normal(x, 1)\n" + MOMENTS).solve(out=tmp_path / "run")
    solution = martdsl.load_solution(tmp_path / "run")
    assert solution.report("again = smooth(x)")["again"].value == pytest.approx(solution.results["mean"].value)
