"""Whole solves against closed forms. An answer must be converged, and within 2.5 times its own error."""

import numpy as np
import pytest
from scipy import optimize, special

import martdsl
from martdsl.errors import MartError

pytestmark = pytest.mark.slow

ROD = "domain x in [0, 1]\nunknown u\n"
DISC = "domain x in ball(2)\nunknown u\neigenvalue E\nequation -laplacian(u) = E*u\n"
ROBIN_DISC = optimize.brentq(lambda k: 2 * special.j0(k) - k * special.j1(k), 1, 2.4) ** 2
CASES = {
    "drift and a flux": (
        ROD + "equation diff(u, x, 2) - 2*diff(u, x) = 0\nboundary u = 0 where x = 0\nboundary dn(u) = 2 where x = 1\n"
        "report end = u at x = 1\nreport slope = diff(u, x) at x = 0.5",
        {"end": 1 - np.exp(-2), "slope": 2 * np.exp(-1)},
    ),
    "past resonance": (
        ROD + "equation -diff(u, x, 2) - 20*u = 1\nboundary u = 0\nreport mid = u at x = 0.5",
        {"mid": (1 / np.cos(np.sqrt(20) / 2) - 1) / 20},
    ),
    "pure Neumann": (
        ROD
        + "equation -diff(u, x, 2) = 2\nboundary dn(u) = -1\nreport end = u at x = 0\nreport square = integral(u^2)",
        {"end": -1 / 6, "square": 1 / 180},
    ),
    "conductivity that follows u": (
        ROD + "equation div((1 + u)*grad(u)) = -8\nboundary u = 0\nreport mid = u at x = 0.5",
        {"mid": np.sqrt(3) - 1},
    ),
    "hydrogen": (
        "domain r in R^3\nunknown psi\neigenvalue E\nequation -laplacian(psi)/2 - psi/norm(r) = E*psi",
        {"E": -0.5},
    ),
    "an electron in SI units": (
        "param hbar = 1.054571817e-34\nparam m = 9.1093837e-31\nparam width = 1e-8\ndomain x in R\nunknown psi\n"
        "eigenvalue E modes 2\npotential V = -6*hbar^2/(m*width^2)/cosh(x/width)^2\n"
        "equation -hbar^2/(2*m)*laplacian(psi) + V*psi = E*psi",
        {"E": -np.array([9, 4]) / 2 * 1.054571817e-34**2 / 9.1093837e-31 / 1e-16},
    ),
    "a square well": (
        "domain x in R\npotential V = 0 if abs(x) < 1 else 10\nunknown u\neigenvalue E\n"
        "equation -laplacian(u)/2 + V*u = E*u",
        {"E": optimize.brentq(lambda k: k * np.tan(k) - np.sqrt(20 - k * k), 0.1, 1.5) ** 2 / 2},
    ),
    "a small state in a wide box": (
        "domain x in [0, 30]\nunknown u\neigenvalue E\nequation -laplacian(u) + x*u = E*u\nboundary u = 0",
        {"E": -special.ai_zeros(1)[0][0]},
    ),
    "a polar radius": (
        "domain r in [0, 1]\nunknown u\neigenvalue E\nequation -diff(r*diff(u, r), r)/r = E*u\n"
        "boundary u = 0 where r = 1",
        {"E": special.jn_zeros(0, 1)[0] ** 2},
    ),
    "hydrogen along its radius": (
        "domain r in [0, inf]\nunknown u\neigenvalue E\nboundary diff(u, r) = 0 where r = 0\n"
        "equation -(diff(u, r, 2) + 2/r*diff(u, r))/2 - u/r = E*u",
        {"E": -0.5},
    ),
    "a perpetual claim at a barrier": (
        "domain S in [50, inf]\nunknown V\nequation 0.025*S^2*diff(V, S, 2) + 0.05*S*diff(V, S) = 0.05*V\n"
        "boundary V = 50\nreport price = V at S = 100",
        {"price": 12.5},
    ),
    "an integral in many dimensions": (
        "domain x in ball(60)\nunknown u\nequation -laplacian(u) = 120\nboundary u = 0\n"
        "report mean = integral(u)/integral(1)",
        {"mean": 2 / 62},
    ),
    "a flux through the rim": (
        "domain x in ball(2)\nunknown u\nequation -laplacian(u) = 1\nboundary dn(u) + 2*u = 0\n"
        "report flux = surface(dn(u)) within 1e-2\nreport top = surface(u, x[2] > 0) within 1e-2",
        {"flux": -np.pi, "top": np.pi / 4},
    ),
    "a guess at Bratu's upper branch": (
        ROD + "equation diff(u, x, 2) + exp(u) = 0\nboundary u = 0\nguess u = 16*x*(1 - x)\nreport mid = u at x = 0.5",
        {"mid": 2 * np.log(np.cosh(optimize.brentq(lambda k: 4 * k - np.sqrt(2) * np.cosh(k), 1, 5)))},
    ),
    "Robin disc": (DISC + "boundary dn(u) + 2*u = 0", {"E": ROBIN_DISC}),
    "a repeated mode": (
        DISC.replace("E\n", "E modes 3\n", 1) + "boundary u = 0",
        {"E": np.array([special.jn_zeros(order, 1)[0] for order in (0, 1, 1)]) ** 2},
    ),
    "a cooling rod": (
        ROD + "time t in [0, 0.1]\nequation diff(u, t) = diff(u, x, 2)\ninitial u = sin(pi*x)\nboundary u = 0\n"
        "report heat = integral(u) at t = 0.1",
        {"heat": 2 / np.pi * np.exp(-0.1 * np.pi**2)},
    ),
    "Cole and Hopf": (
        "domain x in R\ntime t in [0, 1]\nunknown u\nterminal u = x^2\n"
        "equation diff(u, t) + diff(u, x, 2)/2 = diff(u, x)^2/2\nreport value = u at t = 0, x = 1",
        {"value": np.log(3) / 2 + 1 / 3},
    ),
    "a regulator": (
        "domain x in R\ntime t in [0, 1]\nnoise W in R\ncontrol a in R\ndynamics dx = a*dt + dW\nunknown v\n"
        "cost running x^2 + a^2\nreport value = v at t = 0, x = 1\nreport action = a at t = 0, x = 1",
        {
            "value": np.tanh(1) + np.log(np.cosh(1)),
            "action": -np.tanh(1),
            "policy_cost": np.tanh(1) + np.log(np.cosh(1)),
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name, check):
    text, truths = CASES[name]
    check(martdsl.loads(text).solve(backend="torch", method="martingale", tol=1e-3), truths)


@pytest.mark.parametrize("name", ["drift and a flux", "hydrogen", "a repeated mode", "a regulator"])
def test_closed_forms_on_jax_in_float32(name, check):
    text, truths = CASES[name]
    check(martdsl.loads(text).solve(backend="jax", method="martingale", tol=1e-3, precision="float32"), truths)


# One for each of its losses: an eigenvalue, a Dirichlet problem, a reflecting face, and control.
PUBLISHED = {
    "eigenvalue": (f"{DISC}boundary u = 0", {"E": special.jn_zeros(0, 1)[0] ** 2}),
    "one start": (f"{DISC}boundary u = 0\nsolver starts = 1", {"E": special.jn_zeros(0, 1)[0] ** 2}),
    "Dirichlet": (ROD + "equation -diff(u, x, 2) = 6*x\nboundary u = 0\nreport mid = u at x = 0.5", {"mid": 0.375}),
    "Robin": (ROD + "equation -diff(u, x, 2) = 2\nboundary dn(u) + 4*u = 0\nreport mid = u at x = 0.5", {"mid": 0.5}),
    "control": (
        "domain x in R\ntime t in [0, 1]\nnoise W in R\ncontrol a in R\ndynamics dx = a*dt + dW\nunknown v\n"
        "cost running x^2 + a^2\nreport value = v at t = 0, x = 1\nsolver special_cases = off",
        {"value": np.tanh(1) + np.log(np.cosh(1))},
    ),
}


@pytest.mark.parametrize(("name", "backend"), [*((name, "jax") for name in PUBLISHED), ("eigenvalue", "torch")])
def test_the_published_losses(name, backend, check):
    text, truths = PUBLISHED[name]
    check(martdsl.loads(text).solve(backend=backend, method="deepmartnet", tol=5e-2), truths)


def test_the_policy_costs_what_the_value_says():
    text, truths = CASES["a regulator"]
    solution = martdsl.loads(text).solve(backend="torch", method="martingale", tol=1e-2)
    costs = solution.simulate(1.0, count=4000).costs
    assert abs(costs.mean() - truths["value"]) < 4 * costs.std() / np.sqrt(len(costs)) + 0.01
    with pytest.raises(MartError, match="far outside"):
        solution(t=0.0, x=30.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROD + "equation -diff(u, x, 2) = 1\nboundary dn(u) = 0", "do not balance"),
        (ROD + "equation -diff(u, x, 2) = 1\nboundary u = 0 where x = 0", "no condition, for instance near x = 1"),
        ("domain x in R\nunknown u\neigenvalue E\nequation -diff(u, x, 2) + u = E*u", "no bound state"),
        (DISC.replace("ball(2)", "ball(2) where x[1]*x[2] > 0.6") + "boundary u = 0", "is empty"),
        (DISC.replace("ball(2)", "[0, 1]^5000") + "boundary u = 0", "too many"),
        (
            "domain x in R\ndensity rho = uniform(0, 1)\nunknown u\nsolver method = martingale\n"
            "equation -div(rho*grad(u))/rho = x - expect(x)",
            "positive and continuous",
        ),
    ],
)
def test_ill_posed_problems_are_refused(text, message):
    with pytest.raises(MartError, match=message):
        martdsl.loads(text).solve(backend="torch", method="martingale")
