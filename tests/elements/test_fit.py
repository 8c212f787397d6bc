"""Derivatives by parameters and fits, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats

import martdsl

ROD = """
    param k = 1
    param q = 1
    domain x in [0, 1]
    unknown u
    equation -diff(u, x, 2) + k^2*u = 0
    boundary u = {}
    fit k, q to "rod.csv"
    report middle = u at x = 0.5
    report scaled = k*middle
"""
PLACES = np.linspace(0.05, 0.9, 12)


def rod(x, k, q):
    return q * np.cosh(k * (x - 0.5)) / np.cosh(k / 2)


@pytest.mark.slow
def test_derivatives_by_a_length_a_vector_and_the_place_of_a_jump():
    text = """
        param L = 2
        param c = [3, 0]
        param a = 0.5
        domain x in [0, L]
        unknown u
        equation -diff(u, x, 2) = c[1] + c[2]*x + (x < a)
        boundary u = 0
        report level = u at x = 1
        report by_L = diff(level, L)
        report by_c = grad(level, c)
        report by_a = diff(level, a)
    """
    solution = martdsl.loads(text).solve()
    assert solution.status == "converged"
    # At x = 1, u = c1 (L - 1)/2 + c2 (L² - 1)/6 + a² (L - 1)/(2 L).
    for name, truth in {"level": 1.5625, "by_L": 1.5 + 0.25 / 8, "by_c": [0.5, 0.5], "by_a": 0.25}.items():
        result = solution.results[name]
        assert np.all(np.abs(result.value - truth) <= result.error) and np.all(result.error <= 1e-3 * np.max(truth))


def fitted(folder, text):
    readings = rod(PLACES, 3, 2) + 0.01 * np.random.default_rng(0).normal(size=len(PLACES))
    np.savetxt(folder / "rod.csv", np.column_stack([PLACES, readings]), delimiter=",", header="x,u", comments="")
    (folder / "rod.mart").write_text(text)
    return martdsl.load(folder / "rod.mart").solve(out=folder / "run"), readings


@pytest.mark.slow
def test_a_fit_has_the_errors_of_the_closed_form_and_its_run_the_fitted_values(tmp_path):
    solution, readings = fitted(tmp_path, ROD.format("q"))
    best, covariance = optimize.curve_fit(rod, PLACES, readings, [3, 2])
    assert solution.status == "converged"
    formulas = {
        "k": lambda values: values[0],
        "q": lambda values: values[1],
        "middle": lambda values: rod(0.5, *values),
        "scaled": lambda values: values[0] * rod(0.5, *values),
    }
    for name, formula in formulas.items():
        slope, result = optimize.approx_fprime(best, formula), solution.results[name]
        assert result.value == pytest.approx(formula(best), rel=1e-3)
        spread = stats.t.ppf(0.975, len(PLACES) - 2) * np.sqrt(slope @ covariance @ slope)
        assert result.budget["data"] == pytest.approx(spread, rel=0.03)
    assert martdsl.load_solution(tmp_path / "run").eval("k*q", x=0.5) == pytest.approx(best.prod(), rel=2e-3)


@pytest.mark.slow
def test_a_parameter_that_the_readings_do_not_see_is_named(tmp_path):
    solution, _ = fitted(tmp_path, ROD.format("q*r").replace("fit k, q", "param r = 3\n    fit k, q, r"))
    assert solution.status == "unconverged"
    assert any("do not determine q, r." in warning for warning in solution.warnings)
    assert solution.results["q"].error is None and abs(solution.results["k"].value - 3) < solution.results["k"].error
