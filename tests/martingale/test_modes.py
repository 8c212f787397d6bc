"""Many modes against closed forms."""

import numpy as np
import pytest
from scipy import special

import martdsl
from martdsl.methods.martingale.guesses import products

pytestmark = pytest.mark.slow

N = np.arange(1, 41)


def problem(domain, operator, modes, rest=""):
    return martdsl.loads(f"domain {domain}\nunknown u\neigenvalue E modes {modes}\nequation {operator} = E*u\n{rest}")


CASES = {
    "an oscillator": ("x in R", "-laplacian(u) + (x - 3)^2*u", "", 2 * N[:25] - 1),
    "a half-line": ("x in [0, inf]", "-laplacian(u)/2 - u/x", "boundary u = 0", -0.5 / N[:4] ** 2),
    "a drift": ("x in R", "-diff(u, x, 2) + x*diff(u, x)", "", N[:8] - 1),
    "a strong wind": ("x in [0, 1]", "-diff(u, x, 2) + 200*diff(u, x)", "boundary u = 0", 1e4 + (np.pi * N[:2]) ** 2),
    "exponential tails": (
        "x in R",
        "-laplacian(u)/2 + 32*(1 - exp(-x))^2*u",
        "",
        8 * (N[:6] - 0.5) - (N[:6] - 0.5) ** 2 / 2,
    ),
    "a free disc": (
        "x in ball(2)",
        "-laplacian(u)",
        "boundary dn(u) = 0",
        np.sort([0, *(k**2 for m in range(-7, 8) for k in special.jnp_zeros(abs(m), 3))])[:18],
    ),
    "a skew torus": (
        "x in periodic(0, 2*pi)^2",
        "-laplacian(u) - diff(diff(u, x[1]), x[2])",
        "",
        np.sort([a * a + a * b + b * b for a in range(-4, 5) for b in range(-4, 5)])[:10],
    ),
    "a narrow well in a box": ("x in [-20, 20]", "-laplacian(u) + x^2*u", "boundary u = 0", 2 * N[:4] - 1),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name, check):
    domain, operator, boundary, levels = CASES[name]
    check(problem(domain, operator, len(levels), boundary).solve(backend="torch", method="martingale"), {"E": levels})


def test_a_high_mode_is_saved_shown_and_resumed(tmp_path, check):
    string, x = problem("x in [0, pi]", "-laplacian(u)", 20, "boundary u = 0"), np.array([0.1, 1.0, 3.0])
    assert "E[20]" in str(string.solve(method="martingale", out=tmp_path / "run"))
    found = martdsl.load_solution(tmp_path / "run").eval("u[19]", x)
    np.testing.assert_allclose(np.abs(found), np.sqrt(2 / np.pi) * np.abs(np.sin(19 * x)), atol=1e-3)
    check(string.solve(method="martingale", out=tmp_path / "run", resume=True, tol=1e-7), {"E": N[:20] ** 2})


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_training_alone_finds_a_repeated_mode(backend, monkeypatch, check):
    monkeypatch.setattr(products, "SPARE_DEGREES", {})
    solution = problem("x in ball(2)", "-laplacian(u)", 3, "boundary u = 0").solve(backend=backend, method="martingale")
    check(solution, {"E": np.array([special.jn_zeros(order, 1)[0] for order in (0, 1, 1)]) ** 2})
