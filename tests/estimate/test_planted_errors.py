"""A known error is planted in an exact solution, and each estimator must find it. No network takes part."""

import numpy as np
import pytest
import sympy

from martdsl.codegen.driver import analyse, build
from martdsl.codegen.host import host_backend
from martdsl.estimate.check import check_field
from martdsl.problem.field import GivenField
from martdsl.results import Derivatives

PLANTED = 0.02
ROD = "domain x in [0, 1]\nunknown u\n"
SQUARE = "domain x in [0, 1]\ndomain y in [0, 1]\nunknown u\n"


def field_of(formula, names):
    """From SymPy's derivatives. A list of formulas is several modes."""
    variables = sympy.symbols(list(names))
    space = [variable for variable in variables if variable.name != "t"]
    functions = sympy.Array(sympy.sympify(np.ravel(formula).tolist()))
    slopes = sympy.derive_by_array(functions, space)
    parts = functions, sympy.derive_by_array(functions, variables), sympy.derive_by_array(slopes, space)
    entries = [sympy.lambdify(variables, sympy.flatten(part.tolist())) for part in parts]

    def at(x, order):
        found = (np.broadcast_arrays(x[:, 0], *entry(*x.T))[1:] for entry in entries)
        return Derivatives(*(np.reshape(f, (*part.shape, len(x))).T for f, part in zip(found, parts, strict=True)))

    return GivenField(at)


def checked(text, formula, names="x", eigenvalue=None, typical=None, **options):
    typical = np.random.default_rng(0).random((4096, len(names))) if typical is None else typical
    return check_field(build(analyse(text), host_backend()), field_of(formula, names), typical, eigenvalue, **options)


def holds(measured, truth, wrong_by):
    """The bar covers the truth, and is far below the error that was planted."""
    assert np.all(np.abs(measured.value - truth) <= 1.5 * measured.error)
    assert np.all(measured.error < wrong_by / 3)


# The problem, its solution, the shape of the error, the coordinates, and the point of the report.
CASES = {
    "Dirichlet": (SQUARE + "equation laplacian(u) = 0\nboundary u = x*y", "x*y", "cos(x + 2*y)", "xy", [0.3, 0.1]),
    "Robin and a drift": (
        ROD + "equation diff(u, x, 2) - diff(u, x) = 0\nboundary u = 1 where x = 0\nboundary dn(u) + u = 2*exp(1)",
        "exp(x)",
        "1 + x**2",
        "x",
        [0.8],
    ),
    "past resonance": (ROD + "equation diff(u, x, 2) + 16*u = 0\nboundary u = sin(4*x)", "sin(4*x)", "x", "x", [0.6]),
    "semilinear": (ROD + "equation diff(u, x, 2) = 6*u^2\nboundary u = (1 + x)^-2", "(1 + x)**-2", "x", "x", [0.5]),
    "time": (
        ROD + "time t in [0, 1]\nequation diff(u, t) = diff(u, x, 2)/5\ninitial u = x^2\nboundary u = x^2 + 0.4*t",
        "x**2 + 0.4*t",
        "cos(x)*exp(t)",
        "xt",
        [0.4, 0.5],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_paths_find_the_error_at_a_point_and_of_the_function(name):
    text, exact, shape, names, point = CASES[name]
    at = ", ".join(f"{name} = {value}" for name, value in zip(names, point, strict=True))
    found = checked(f"{text}\nreport value = u at {at}", f"{exact} + {PLANTED}*({shape})", names)
    u, error = (sympy.lambdify(sympy.symbols(list(names)), formula) for formula in (exact, shape))
    holds(found.measured["value"], u(*point), PLANTED * abs(error(*point)))
    x = np.random.default_rng(1).random((len(names), 20_000))
    true_error = PLANTED * np.sqrt(np.mean(error(*x) ** 2) / np.mean(u(*x) ** 2))
    assert 0.8 < found.solution_error / true_error < 1.4


def test_an_exact_solution_is_found_exact():
    text, exact, _, names, _ = CASES["Dirichlet"]
    found = checked(f"{text}\nreport value = u at x = 0.3, y = 0.1", exact, names)
    assert found.solution_error < 1e-12
    assert found.verdict(1e-8).status == "converged"


@pytest.mark.slow
def test_paths_find_the_error_of_a_slope_and_of_an_integral():
    reports = "\nreport slope = diff(u, x) at x = 0.5\nreport mean = integral(u)"
    found = checked(CASES["Robin and a drift"][0] + reports, f"exp(x) + {PLANTED}*x**2")
    assert abs(found.measured["slope"].value - np.exp(0.5)) < found.measured["slope"].error < 0.7 * PLANTED
    holds(found.measured["mean"], np.e - 1, PLANTED / 3)


def test_paths_correct_a_ground_state_s_energy():
    text = "domain x in R\nunknown u\neigenvalue E\nequation -diff(u, x, 2) + x^2*u = E*u"
    typical = np.random.default_rng(0).normal(0, 0.9, (4096, 1))
    found = checked(text, "exp(-0.52*x**2)", eigenvalue=1.05, typical=typical)
    holds(found.measured["E"], 1.0, 0.05)
    assert 0.8 < found.solution_error / (0.02 * np.sqrt(2) / 2) < 1.4  # the deviation of 0.02 x² under u²


def test_quadrature_corrects_the_levels_of_several_modes():
    text = ROD + "eigenvalue E modes 2\nequation -diff(u, x, 2) = E*u\nboundary u = 0"
    levels = np.pi**2 * np.array([1, 4])
    found = checked(text, ["sin(pi*x) + 0.005*sin(3*pi*x)", "sin(2*pi*x)"], eigenvalue=1.01 * levels)
    holds(found.measured["E"], levels, 0.01 * levels)
    assert 0.005 < found.solution_error < 0.015


def test_the_bias_of_the_step_is_of_first_order_and_extrapolation_leaves_the_second():
    """With almost no noise, all that is left of the error is that of Euler's steps."""
    text = (
        "domain x in R\ntime t in [0, 1]\nunknown u\nterminal u = x\nreport value = u at t = 0, x = 1\n"
        "equation diff(u, t) - x*diff(u, x) + 1e-12*diff(u, x, 2) = 0"
    )
    typical = np.random.default_rng(0).uniform([-1, 0], [2, 1], (4096, 2))
    found = [checked(text, "x", "xt", typical=typical, refinement=r).measured["value"] for r in (1, 4)]
    measured, left = np.transpose([(m.terms["time step"], abs(m.value - np.exp(-1))) for m in found])
    assert np.all(left < measured)
    assert np.log2(measured[0] / measured[1]) / 2 == pytest.approx(1, abs=0.2)
    assert np.log2(left[0] / left[1]) / 2 == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("report", "zero"), [("u - 0.5 at x = 0.5", True), ("integral(u - 0.5)", True), ("u^40 at x = 0.5", False)]
)
def test_only_a_change_of_sign_makes_a_small_value_zero(report, zero):
    found = checked(ROD + f"equation diff(u, x, 2) = 0\nboundary u = x\nreport r = {report}", "x + 1e-4*sin(3*x)")
    assert bool(found.zeros["r"]) == zero
