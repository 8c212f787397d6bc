"""Whole solves without symmetry, each against an answer that is known independently."""

import numpy as np
import pytest
from scipy import integrate, linalg, special

import martdsl
from martdsl.errors import UnsupportedError
from martdsl.methods.martingale.wide import driver, task

pytestmark = pytest.mark.slow

INDEX = np.arange(1, 5)
Q = np.sqrt(1 / 2) * np.cos(np.pi * np.outer(INDEX - 0.5, INDEX - 0.5) / 4)
TURNED = """
domain x in R^4
let y = [[sqrt(1/2)*cos(pi*(i - 1/2)*(j - 1/2)/4) for j in 1..4] for i in 1..4] @ x
let k = [0.1, 0.2, 0.3, 0.4]
"""
K = INDEX / 10


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(driver, "FIRST_ROUND", 100)
    monkeypatch.setitem(task.TRAINING_LANES, "cpu", 128)


def solved(text, backend="torch", **settings):
    solution = martdsl.loads(text).solve(backend, method="martingale", max_time=200, **settings)
    assert "wide" in solution.record.outcome.notes
    return solution


def assert_holds(solution, **truths):
    outcome = solution.record.outcome
    assert outcome.status == "converged"
    for name, truth in truths.items():
        assert np.all(np.abs(outcome.results[name].value - truth) <= 2 * outcome.results[name].error), name


def test_a_control_problem_is_solved_saved_and_resumed(tmp_path):
    text = f"""{TURNED}
        time t in [0, 1]
        noise W in R^4
        control a in R^4
        dynamics dx = a*dt + dW
        cost running norm(a)^2/2
        cost terminal sum(k*(y^2 - 1)^2)
        unknown v
        report value = v at t = 0, x = 0.3
        report push = a at t = 0, x = 0.3"""
    start, z = Q @ np.full(4, 0.3), np.linspace(-8, 8, 801)[:, None]
    weights = np.exp(-K * (z**2 - 1) ** 2 - (z - start) ** 2 / 2) / np.sqrt(2 * np.pi) / 50
    value, push = -np.log(weights.sum(axis=0)).sum(), (weights * (z - start)).sum(axis=0) / weights.sum(axis=0) @ Q
    assert_holds(solved(text, "jax", tol=0.1, out=tmp_path), value=value, push=push)
    run = martdsl.load_solution(tmp_path)
    assert run(x=np.full(4, 0.3), t=0) == pytest.approx(value, rel=0.1)
    assert run.simulate(np.full(4, 0.3), 2000, steps=25).costs.mean() == pytest.approx(value, rel=0.1)
    assert_holds(solved(text, "jax", tol=0.1, out=tmp_path, resume=True), value=value)


def test_the_greeks_of_a_geometric_basket():
    text = """
        param vol = [0.2, 0.3, 0.25, 0.4]
        domain s in [0, inf]^4
        time t in [0, 1]
        noise B in R^4
        dynamics ds = vol*s*dB
        unknown u
        equation diff(u, t) + generator(u) = 0
        terminal u = max(exp(mean(log(s))) - 1, 0)
        report price = u at t = 0, s = 1
        report delta = grad(u) at t = 0, s = 1
        report gamma = diff(u, s[1], 2) at t = 0, s = 1 within 0.3
        report vega = grad(u, vol) at t = 0, s = 1 within 0.2"""

    def price(s, vol):
        spread = np.linalg.norm(vol) / 4
        mean = np.mean(np.log(s) - vol**2 / 2)
        return np.exp(mean + spread**2 / 2) * special.ndtr(mean / spread + spread) - special.ndtr(mean / spread)

    s, vol, steps = np.ones(4), np.array([0.2, 0.3, 0.25, 0.4]), 1e-4 * np.eye(4)
    assert_holds(
        solved(text, tol=0.1),
        price=price(s, vol),
        delta=np.array([price(s + h, vol) - price(s - h, vol) for h in steps]) / 2e-4,
        gamma=(price(s + steps[0], vol) - 2 * price(s, vol) + price(s - steps[0], vol)) / 1e-8,
        vega=np.array([price(s, vol + h) - price(s, vol - h) for h in steps]) / 2e-4,
    )


def test_a_payoff_that_the_usual_paths_never_meet():
    text = """
        domain x in R^4
        time t in [0, 1]
        unknown u
        equation diff(u, t) + laplacian(u)/2 = 0
        terminal u = 1 + exp(3*x[1] - 4*x[2] - 12.5)
        report value = u at t = 0, x = 0"""
    result = martdsl.loads(text).solve("torch", tol=0.02, max_time=3).record.outcome.results["value"]
    assert abs(result.value - 2) < 2 * result.error < 1


def test_the_lowest_levels_of_turned_oscillators():
    z, h = np.linspace(-6, 6, 1501, retstep=True)
    own = [
        linalg.eigvalsh_tridiagonal(1 / h**2 + z**2 / 2 + k * z**4, np.full(1500, -0.5 / h**2), "i", (0, 1)) for k in K
    ]
    levels = sum(pair[0] for pair in own) + np.array([0, *np.diff(own).ravel()[:2]])
    text = f"{TURNED}unknown u\neigenvalue E modes 3\nequation -laplacian(u)/2 + sum(y^2/2 + k*y^4)*u = E*u"
    assert_holds(solved(text, tol=3e-3), E=levels)


def test_a_stationary_density_that_circulates():
    text = f"""{TURNED}
        potential V = sum(y^2/2 + k*y^4/4)
        let b = -[[1, 0.5, 0, 0], [-0.5, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]] @ grad(V)
        unknown p
        equation laplacian(p) = div(b*p)
        normalize integral(p) = 1
        report spread = integral(norm(x)^2*p)
        report peak = p at x = 0"""
    z = np.linspace(-8, 8, 801)[:, None]
    weights = np.exp(-(z**2) / 2 - K * z**4 / 4) / 50
    spread = np.sum((weights * z**2).sum(axis=0) / weights.sum(axis=0))
    assert_holds(solved(text, tol=0.05), spread=spread, peak=1 / weights.sum(axis=0).prod())


def test_the_time_to_leave_an_uneven_box():
    text = """
        domain x in box([-1, -1.2, -0.8, -1.5], [1, 1.2, 0.8, 1.5])
        unknown u
        equation laplacian(u)/2 = -1
        boundary u = 0
        report wait = u at x = 0"""
    odd, halves = np.arange(1, 400, 2)[:, None], np.array([1, 1.2, 0.8, 1.5])

    def stays(t):
        return np.prod(
            np.sum(4 / (np.pi * odd) * np.sin(odd * np.pi / 2) * np.exp(-t * (odd * np.pi / halves) ** 2 / 8), axis=0)
        )

    assert_holds(solved(text, tol=5e-3), wait=1e-2 + integrate.quad(stays, 1e-2, np.inf)[0])


def test_an_addition_that_neither_network_has_is_refused_by_name():
    text = f"{TURNED}time t in [0, 1]\nnoise W in R^4\ndynamics dx = dW\nstop reward sum(k*y^2)\nunknown v"
    with pytest.raises(UnsupportedError, match="stop"):
        martdsl.loads(text).solve("torch")
