"""Reports, integrals, `exact` and expressions given to `eval`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from martdsl.backend import load_backend
from martdsl.codegen.driver import HOST, analyse, build_exact, build_expression, describe, generate
from martdsl.errors import MartError

STRING = "domain x in [0, pi]\nunknown u\neigenvalue E modes 3\nequation -laplacian(u) = E*u\nboundary u = 0\n"
BOWL = "domain x in ball(2)\nunknown u\nlet g = grad(u)\nequation -div(g) = 4\nboundary u = 0\n"


def test_nested_and_matrix_integrals_of_modes(compiled):
    outline, code = compiled(f"""{STRING}
        let mean_x = integral(x*u^2)
        report variance = integral((x - mean_x)^2*u^2)
        report energies = [[integral(grad(u[i])*grad(u[j]))*j for j in 1..3] for i in 2..3]
        report gap = (E[2] - E[1])*diff(u[2], x, 2) at x = pi/4
        normalize integral(u^2) = 1
    """)
    x, k = (np.arange(2000)[:, None] + 0.5) * np.pi / 2000, np.arange(1.0, 4)
    u = np.sqrt(2 / np.pi) * np.sin(k * x)
    state = x, u, (np.sqrt(2 / np.pi) * k * np.cos(k * x))[..., None], (-(k**2) * u)[..., None, None], k**2
    integrals = np.ones(len(outline.integrals.under_density))
    for _ in range(outline.integrals.depth):
        integrals = np.pi * code.integrands(*state, integrals).mean(axis=0)
    assert (outline.integrals.depth, outline.integrals.order) == (2, 1)
    assert [(q.shape, q.order, q.uses_integrals) for q in outline.reports] == [((), -1, 1), ((2, 3), -1, 1), ((), 2, 0)]
    assert_allclose(code.report_variance(*state, integrals)[0], np.pi**2 / 12 - 0.5, rtol=1e-6)
    assert_allclose(code.report_energies(*state, integrals)[0], [[0, 8, 0], [0, 0, 27]], atol=1e-9)
    assert_allclose(code.report_gap(*state, None), -12 * u[:, 1])
    assert_allclose(outline.reports[2].point, [np.pi / 4])
    assert_allclose(code.normalization(*state, integrals)[0], 0, atol=1e-12)


def test_exact_is_generated_apart():
    model = analyse(f"{BOWL}let answer = 0.987 - x @ x\nexact u = answer\nexact g = -2*x")
    assert "0.987" not in generate(model, HOST)
    backend = load_backend("jax")
    with backend.active():
        module, x = build_exact(model, backend), backend.asarray(np.array([[0.1, 0.2]]))
        known = [backend.to_numpy(getattr(module, pair[1].function)(x, *[None] * 5)) for pair in model.exact]
    assert [(found.name, found.order) for found, _ in model.exact] == [("u", 0), ("g", 1)]
    assert_allclose(known[0], [0.937])
    assert_allclose(known[1], [[-0.2, -0.4]])


def test_an_expression_may_use_the_file_s_names():
    model, backend = analyse(BOWL), load_backend("jax")
    with backend.active():
        quantity, function = build_expression(model, "g*u − x", backend)
        x, u, du = map(backend.asarray, (np.array([[0.1, 0.2]]), np.array([2.0]), np.array([[3.0, 4]])))
        assert_allclose(backend.to_numpy(function(x, u, du, None, None, None)), [[5.9, 7.8]])
    assert (quantity.shape, quantity.order) == ((2,), 1)
    for text, cause in [("v", "not defined"), ("integral(u)", "no report has"), ("u +", "missing")]:
        with pytest.raises(MartError, match=cause):
            build_expression(model, text, backend)


def test_inspect_labels_the_user_s_roles():
    model = analyse(STRING.replace("-laplacian(u)", "H(u)") + "potential V = x^2\noperator H(f) = V*f - laplacian(f)")
    rows = dict(line.split("  ", 1) for line in describe(model, latex=False).splitlines())
    assert rows["potential"].strip() == "V = x²"
    assert rows["potential term"].strip() == "c = -V"
    assert {"operator", "martingale", "Rayleigh regulariser"} <= set(rows)
    assert r"\text{martingale}" in describe(model, latex=True)


@pytest.mark.parametrize(
    ("term", "label", "found", "expected"),
    [
        ("(w/2)^2*u", "w^2", [-1e-12, 9], [-1e-6, 3]),
        ("u/(4*w)", "1/w", [0.5, 4], [2, 0.25]),
        ("u/(2*w)^2", "1/w^2", [0.25, 4], [2, 0.5]),
    ],
)
def test_the_solver_finds_a_power_of_the_eigenvalue_and_a_report_takes_the_root(compiled, term, label, found, expected):
    outline, code = compiled(f"""
        domain x in [0, pi]
        unknown u
        eigenvalue w modes 2
        equation -laplacian(u) = {term}
        boundary dn(u) = 0
        report twice = 2*w[2]
    """)
    state = np.ones((1, 1)), None, None, None, np.array(found), None
    assert (outline.eigenvalue.name, [report.name for report in outline.reports]) == (label, ["w", "twice"])
    assert_allclose(code.mass(state[0]), 0.25)
    assert_allclose(code.report_w(*state)[0], expected)
    assert_allclose(code.report_twice(*state), 2 * expected[1])


def test_functions_that_are_written_with_others(compiled):
    _, code = compiled(f"{STRING}report r = [sech(x), coth(x), log10(x), diff(log10(x), x)] at x = 2")
    found = code.report_r(np.array([[2.0]]), *[None] * 5)[0]
    assert_allclose(found, [1 / np.cosh(2), 1 / np.tanh(2), np.log10(2), 0.5 / np.log(10)])


def test_inspect_centres_a_poisson_source_and_keeps_clear_of_the_files_names():
    text = """
        param b = 2
        domain x in R^2
        density rho = normal(0, cov=[[b, 1], [1, b]])
        let h = x[1]^2 + x[2]
        unknown phi
        equation -div(rho*grad(phi))/rho = h - expect(h)
    """
    shown = describe(analyse(text), latex=False)
    assert all(part in shown for part in ("f = h - mean_h", "dX = b′ ds", "inv(cholesky(", "observable          h ="))
