"""Reports at several points, reports that use others, and the integrals that they need."""

import numpy as np
import pytest

from martdsl.errors import MartError
from martdsl.gathering import gather
from martdsl.results import Estimate, Outcome

HEAT = """
    param k = 2
    param w = [1, 2, 3]
    domain x in [0, 1]
    time t in [0, 2]
    unknown u
    equation diff(u, t) = k*diff(u, x, 2) + sum(w)
    initial u = 0
    boundary u = 0
"""


def solved(outline, module, error=1e-3):
    """As a solver would that had found u = 1 + x^2*t, each quantity with the same error."""
    results = {}
    for quantity in outline.reports:
        x, t = point = quantity.point
        jet = np.array([1 + x**2 * t]), np.array([[2 * x * t, x**2]])
        value = getattr(module, quantity.function)(point[None], *jet, None, None, None)[0]
        results[quantity.name] = Estimate(value, error + 0 * value)
    return Outcome("converged", results, None, {})


def test_a_list_of_points_gives_a_result_for_each(compiled):
    outline, module = compiled(HEAT + "    report v = [u, x] at t = 2, x = [0, 0.5, 1] within 0.1")
    assert [quantity.tol for quantity in outline.reports] == [0.1] * 3
    once = gather(outline, module, solved(outline, module))
    assert list(once.results) == ["v"]
    assert once.results["v"].value.tolist() == [[1, 0], [1.5, 0.5], [3, 1]]
    assert once.results["v"].error.shape == (3, 2)
    assert gather(outline, module, once).results == once.results


def test_an_earlier_report_carries_its_error_along(compiled):
    outline, module = compiled(
        HEAT
        + """
    report a = u at t = 2, x = 1
    report b = u at t = [1, 2], x = 0.5
    report rise = a - 2*sum(b)
    report ratio = x*u^2/a at t = 1, x = 1
    report square = a^2
    """
    )
    results = gather(outline, module, solved(outline, module)).results
    assert list(results) == ["a", "b", "rise", "ratio", "square"]
    assert (results["rise"].value, results["rise"].error) == pytest.approx((3 - 2 * 2.75, 5e-3))
    assert (results["ratio"].value, results["ratio"].error) == pytest.approx((4 / 3, 1e-3 / 3 + 4e-3 / 9), rel=1e-3)
    assert results["square"].value == 9
    assert "square" in [quantity.name for quantity in outline.reports]  # at one point, the solver sees all of it


def test_a_difference_that_loses_its_digits_is_not_converged(compiled):
    text = "    report a = u at t = 1, x = 0.5\n    report b = u at t = 1, x = 0.501\n    report gap = b - a"
    outline, module = compiled(HEAT + text)
    assert gather(outline, module, solved(outline, module), tol=1e-2).status == "unconverged"
    assert gather(outline, module, solved(outline, module, 1e-6), tol=1e-2).status == "converged"
    outcome = solved(outline, module)
    outcome.results["a"] = Estimate(1.25, None)
    assert gather(outline, module, outcome).results["gap"].error is None


def test_an_integral_has_columns_for_each_time(compiled):
    text = "    report mass = integral(u) at t = [1, 2]\n    report loss = surface(k*dn(u), x = 1) at t = 1"
    outline, module = compiled(HEAT + text)
    assert outline.integrals.times == (1, 2, 1)
    assert outline.integrals.on_surface == (False, False, True)
    assert [quantity.columns for quantity in outline.reports] == [(0,), (1,), (2,)]
    x, integrals = np.array([[0.0, 1.0], [1.0, 1.0]]), np.array([10.0, 20.0, 30.0])
    found = [getattr(module, q.function)(x[:1], None, None, None, None, integrals)[0] for q in outline.reports]
    assert found == [10, 20, 30]
    state = x, np.ones(2), np.full((2, 2), 3.0), None, None, integrals
    assert module.integrands(*state).tolist() == [[1, 1, 0]] * 2
    assert module.surface_integrands(*state, np.array([[-1.0, 0], [1, 0]]), 1e-9).tolist() == [[0, 0, 0], [0, 0, 6]]


def test_expect_is_under_the_square_of_the_mode(compiled):
    outline, module = compiled("""
        domain x in R
        unknown psi
        eigenvalue E
        equation -diff(psi, x, 2) + x^2*psi = E*psi
        report spread = expect(x^2)
    """)
    x = np.linspace(-8, 8, 201)[:, None]
    integrals = module.integrands(x, 7 * np.exp(-(x[:, 0] ** 2) / 2), None, None, None, None).sum(axis=0)
    assert not any(outline.integrals.under_density)
    assert module.report_spread(x[:1], None, None, None, None, integrals) == pytest.approx(0.5)


def test_a_size_has_no_derivative(compiled):
    with pytest.raises(MartError, match="it is a size"):
        compiled("""
            param d = 2
            domain x in [0, 1]^d
            unknown u
            eigenvalue E
            equation -laplacian(u) = E*u
            boundary u = 0
            report slope = diff(E, d)
        """)


def test_a_derivative_by_a_param_is_left_to_the_solver(compiled):
    outline, module = compiled(
        HEAT
        + """
    report v = u at t = 1, x = [0.5, 1]
    report slope = diff(diff(u, x), k) at t = 1, x = 0.5
    report second = -2*diff(u, w[2]) at t = 1, x = 0.5
    report both = diff(v, k)
    """
    )
    asked = {quantity.name: quantity for quantity in outline.reports if quantity.by}
    assert {name: (quantity.by, quantity.order) for name, quantity in asked.items()} == {
        "slope": ("k", 1),
        "second.1": ("w", 0),
        "both[1]": ("k", 0),
        "both[2]": ("k", 0),
    }
    assert outline.has("sensitivity")
    assert outline.parameters["w"].tolist() == [1, 2, 3]
    outcome = Outcome("converged", {"second.1": Estimate(np.array([1.0, 5.0, 9.0]), np.full(3, 0.1))}, None, {})
    second = gather(outline, module, outcome).results["second"]
    assert (second.value, second.error) == pytest.approx((-10, 0.2))
