"""Whole solves of time-dependent and control problems that each need a device of their own."""

import numpy as np
import pytest
from scipy import linalg, stats

import martdsl

pytestmark = pytest.mark.slow

NORMAL = stats.norm()
PRICES = (
    "domain S in [0, inf]\ntime t in [0, 1]\nunknown V\n"
    "equation diff(V, t) + 0.02*S^2*diff(V, S, 2) + 0.05*S*diff(V, S) = 0.05*V\n"
)
PENDULUM = np.array([[0, 1], [30, 0]]) - 0.25 * np.eye(2)  # less half the discount
BALANCED = linalg.solve_continuous_are(PENDULUM, [[0], [4]], np.diag([1, 0]), [[0.1]])
CASES = {
    "theta and gamma": (
        PRICES + "terminal V = max(S - 100, 0)\n"
        "report theta = diff(V, t) at t = 0, S = 100\nreport gamma = diff(V, S, 2) at t = 0, S = 100",
        {"theta": -10 * NORMAL.pdf(0.35) - 5 * np.exp(-0.05) * NORMAL.cdf(0.15), "gamma": NORMAL.pdf(0.35) / 20},
    ),
    "a payoff with a jump": (
        PRICES + "terminal V = 1 if S > 100 else 0\nreport price = V at t = 0, S = 100",
        {"price": np.exp(-0.05) * NORMAL.cdf(0.15)},
    ),
    "a kink with no noise across it": (
        "domain v in R\ndomain y in R\ntime t in [0, 1]\nunknown u\nterminal u = max(y - 5, 0)\n"
        "equation diff(u, t) + diff(u, v, 2)/2 + v*diff(u, y) = 0\nreport value = u at t = 0, v = 5, y = 0",
        {"value": NORMAL.pdf(0) / np.sqrt(3)},
    ),
    "the centre of a sphere": (
        "domain r in [0, 1]\ntime t in [0, 0.1]\nunknown u\nboundary u = 0 where r = 1\ninitial u = 1 - r^2\n"
        "equation diff(u, t) = diff(u, r, 2) + 2/r*diff(u, r)\nreport centre = u at t = 0.1, r = 0",
        {"centre": sum(-12 * (-1) ** n * np.exp(-0.1 * (np.pi * n) ** 2) / (np.pi * n) ** 2 for n in range(1, 9))},
    ),
    "walls that absorb without a condition": (
        "domain p in [0, 1]\ntime t in [0, 1]\nunknown u\nequation diff(u, t) = p*(1 - p)/2*diff(u, p, 2)\n"
        "initial u = p^2*(1 - p)\nreport value = u at t = 1, p = 0.3",
        {"value": 0.21 * (np.exp(-1) / 2 - 0.2 * np.exp(-3))},
    ),
    "a horizon of many relaxations": (
        "domain x in R\ntime t in [0, 40]\nunknown u\nterminal u = x^2 - 1/4\n"
        "equation diff(u, t) - 2*x*diff(u, x) + diff(u, x, 2)/2 + 4*x^2 = 0\nreport value = u at t = 0, x = 2",
        {"value": 40 + 4 - 1 / 4},
    ),
    "exponential utility": (
        "domain w in R\ntime t in [0, 1]\nnoise W in R\ncontrol h in R\ndynamics dw = 0.08*h*dt + 0.2*h*dW\n"
        "reward terminal -exp(-2*w)\nunknown v\nreport value = v at t = 0, w = 1\nreport held = h at t = 0, w = 1",
        {"value": -np.exp(-2.08), "held": 1.0},
    ),
    "a bang-bang policy": (
        "domain x in R\nnoise W in R\ncontrol a in [-1, 1]\ndynamics dx = a*dt + dW\ncost running x^2\n"
        "discount 1\nunknown v\nreport value = v at x = 0",
        {"value": 2 - np.sqrt(3)},
    ),
    "an unstable plant": (
        "domain x in R^2\nnoise W in R\ncontrol a in R\ndynamics dx = [x[2], 30*x[1] + 4*a]*dt + [0, 0.1]*dW\n"
        "cost running x[1]^2 + 0.1*a^2\ndiscount 0.5\nunknown v\nreport value = v at x = [0.1, 0]",
        {"value": 0.01 * BALANCED[0, 0] + 0.01 * BALANCED[1, 1] / 0.5},
    ),
    "a state without noise, and a stiff end": (
        "domain q in R\ndomain S in R\ntime t in [0, 1]\nnoise W in R\ncontrol a in R\nunknown v\n"
        "dynamics dq = -a*dt\ndynamics dS = dW\ncost running a^2/25 + q^2\ncost terminal q^2\n"
        "report value = v at t = 0, q = 1, S = 0",
        {"value": 0.2 / np.tanh(5 + np.arctanh(0.2))},
    ),
    "consumption for ever": (
        "domain k in [0, inf]\nnoise W in R\ncontrol c in [0, inf]\nunknown v\ndiscount 0.1\n"
        "dynamics dk = (sqrt(k) - 0.1*k - c)*dt + 0.2*k*dW\nreward running 2*sqrt(c)\n"
        "report value = v at k = 4\nreport spent = c at k = 4",
        {"value": (4 + 10) / np.sqrt(0.31), "spent": 4 * 0.31},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name, check):
    text, truths = CASES[name]
    check(martdsl.loads(text).solve(backend="torch", method="martingale", tol=3e-3), truths)


@pytest.mark.parametrize(
    ("data", "truth"),
    [
        ("max(x - 4.5, 0)", NORMAL.pdf(4.5) - 4.5 * NORMAL.sf(4.5)),
        ("exp(4*x)", np.exp(8)),
        ("exp(-2*(x - 5)^2)", np.exp(-10) / np.sqrt(5)),
    ],
)
def test_answers_that_rare_paths_decide(data, truth):
    text = "domain x in R\ntime t in [0, 1]\nunknown u\nequation diff(u, t) = diff(u, x, 2)/2\n"
    solution = martdsl.loads(f"{text}initial u = {data}\nreport value = u at t = 1, x = 0").solve(
        "torch", method="martingale", max_time=1
    )
    found = solution.results["value"]
    assert abs(found.value - truth) <= 2.5 * found.error < truth


def test_a_check_is_abandoned_when_time_is_long_past(monkeypatch):
    monkeypatch.setattr("martdsl.methods.martingale.training.loop.GRACE_SECONDS", 0)
    solution = martdsl.loads(CASES["theta and gamma"][0]).solve("torch", method="martingale", max_time=1e-3)
    assert (solution.status, dict(solution.results)) == ("unconverged", {})
    assert "time ran out" in solution.warnings[0]


def test_a_solution_without_a_bound_leaves_every_result_without_one():
    """With so little discount the investor's value is infinite."""
    text = (
        "domain w in [0, inf]\nnoise W in R\ncontrol c in [0, inf]\nunknown v\ndiscount 0.01\n"
        "dynamics dw = (0.2*w - c)*dt + 0.1*w*dW\nreward running 2*sqrt(c)\nreport spent = c at w = 1"
    )
    solution = martdsl.loads(text).solve(backend="torch", method="martingale", max_time=1)
    assert solution.status != "converged"
    assert solution.results["spent"].error is None
