"""The coefficients derived from an equation, against those worked out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from martdsl.errors import MartError

random = np.random.default_rng(0)
X, U, DU = random.uniform(0.1, 0.9, (6, 2)), random.uniform(0.5, 1, 6), random.normal(size=(6, 2))
XT, DUT = np.column_stack([X, random.uniform(0, 1, 6)]), random.normal(size=(6, 3))
SQUARE = "domain x in [0, 1]^2\nunknown u\nboundary u = 0\n"


@pytest.mark.parametrize(
    "equation",
    [
        "-div(k*grad(u)) + dot(b, grad(u)) + 3*u = f",
        "f - 3*u = dot(b - grad(k), grad(u)) - k*laplacian(u)",
        "0 = k*trace(hessian(u)) + diff(u, x[1])*(2*x[1] - 1) + 2*grad(u)[2] + f - u*3",
        "sum(diff(k*diff(u, x[i]) - b[i]*u, x[i]) for i in 1..2) = 3*u - f",
        "(laplacian(k*u) - div(u*grad(k)) - b @ grad(u) + f)/u = 3",
    ],
)
def test_every_arrangement_gives_the_same_coefficients(compiled, equation):
    outline, code = compiled(f"{SQUARE}let k = 1 + x[1]^2\nparam b = [1, -2]\nlet f = sin(x[2])\nequation {equation}")
    slope = np.column_stack([2 * X[:, 0], np.zeros(6)])
    drift = slope - [1, -2]
    assert_allclose(code.diffusion(X, U, DU), 2 + 2 * X[:, 0] ** 2)
    assert_allclose(code.diffusion_divergence(X, U, DU), 2 * slope)
    assert_allclose(code.drift(X, U, DU), drift)
    assert_allclose(code.potential(X, U, DU), -3)
    assert_allclose(code.source(X), np.sin(X[:, 1]))
    assert_allclose(code.lower_order(X, U, DU), np.sum(drift * DU, axis=1) - 3 * U + np.sin(X[:, 1]))
    assert (outline.kind, outline.equation.diffusion) == ("boundary-value", "scalar")
    assert outline.equation.linear and not outline.equation.self_adjoint


@pytest.mark.parametrize(
    ("equation", "sign"),
    [
        ("-c*laplacian(u) + V*u = E*w*u", 1),
        ("c*laplacian(u) = (V - E*w)*u", 1),
        ("V - c*laplacian(u)/u = w*E", 1),
        ("c*laplacian(u) - V*u = E*w*u", -1),
    ],
)
def test_an_eigenproblem_in_si_units(compiled, equation, sign):
    definitions = "param c = (1.05e-34)^2/(2*9.1e-31)\npotential V = 1e-21*x[1]\nlet w = 1 + x[2]\n"
    outline, code = compiled(f"{SQUARE}{definitions}eigenvalue E\nequation {equation}")
    c = 1.05e-34**2 / (2 * 9.1e-31)
    assert outline.eigenvalue.sign == sign
    assert_allclose(code.diffusion(X, U, DU), [2 * c])
    assert_allclose(code.mass(X), 1 + X[:, 1])
    assert_allclose(code.rayleigh(X, U, 1e9 * DU), c * 1e18 * np.sum(DU**2, axis=1) + 1e-21 * X[:, 0] * U**2)


@pytest.mark.parametrize(
    ("operator", "boundary", "self_adjoint"),
    [
        ("div(A @ grad(u))", "u = 0", True),
        ("dot(A, hessian(u))", "u = 0", False),
        ("div(A @ grad(u))", "dn(u) = 0", False),
        ("div([1, 2 + x[1]]*grad(u))", "dn(u) + u = 0", True),
        ("laplacian(u) + (norm(x) < 1e-3)*diff(u, x[1])", "u = 0", False),
    ],
)
def test_self_adjointness(compiled, operator, boundary, self_adjoint):
    text = f"let A = [[2, x[1]], [x[1], 3]]\neigenvalue E\nequation -({operator}) = E*u\nboundary {boundary}"
    outline, code = compiled(f"domain x in [0, 1]^2\nunknown u\n{text}")
    assert outline.equation.self_adjoint == hasattr(code, "rayleigh") == self_adjoint


@pytest.mark.parametrize(("source", "homogeneous"), [("q*x[1]", True), ("exp(-1e9*norm(x)^2)", False)])
def test_only_a_source_that_is_zero_everywhere_is_homogeneous(compiled, source, homogeneous):
    outline, _ = compiled(f"{SQUARE}param q = 0\nequation laplacian(u) = {source}")
    assert outline.equation.homogeneous == homogeneous


def test_a_quasilinear_equation(compiled):
    outline, code = compiled(f"{SQUARE}equation -div((1 + u^2)*grad(u)) = 1")
    assert outline.equation.quasilinear and not outline.equation.linear and not hasattr(code, "source")
    assert_allclose(code.diffusion(X, U, DU), 2 + 2 * U**2)
    assert_allclose(code.drift(X, U, DU), 4 * U[:, None] * DU)
    assert_allclose(code.potential(X, U, DU), 2 * np.sum(DU**2, axis=1))


@pytest.mark.parametrize(("data", "sign"), [("initial", -1), ("terminal", 1)])
def test_time_is_divided_out(compiled, data, sign):
    equation = f"{-sign}*(2 + x[1])*diff(u, t) = 3*laplacian(u) + diff(u, x[2]) - t*u^2"
    outline, code = compiled(f"{SQUARE}time t in [0, 2]\nequation {equation}\n{data} u = max(x[1], t)")
    size = 2 + X[:, 0]
    assert outline.time.data_at_end == (sign > 0) and not outline.smooth_time_data
    assert_allclose(code.diffusion(XT, U, DUT), 6 / size)
    assert_allclose(code.drift(XT, U, DUT), np.column_stack([np.zeros(6), 1 / size, np.full(6, sign)]))
    assert_allclose(code.lower_order(XT, U, DUT), sign * DUT[:, 2] + (DUT[:, 1] - XT[:, 2] * U**2) / size)
    assert_allclose(code.time_data(XT)[:, 0], np.maximum(X[:, 0], 1 + sign))


def test_the_generator_of_correlated_dynamics(compiled):
    outline, code = compiled("""
        domain S in [0, inf]
        domain v in [0, inf]
        time t in [0, 1]
        noise W in R^2
        dynamics dS = 0.03*S*dt + sqrt(v)*S*dW[1]
        dynamics dv = 2*(0.04 - v)*dt - 0.2*dS/S + 0.3*sqrt(v)*dW[2]
        unknown C
        equation diff(C, t) + generator(C) = 0
        terminal C = log(S)
    """)
    s, v = X.T
    covariance = np.array([[v * s**2, -0.2 * v * s], [-0.2 * v * s, 0.13 * v]]).transpose(2, 0, 1)
    assert_allclose(code.diffusion(XT, U, DUT), covariance)
    assert_allclose(code.drift(XT, U, DUT), np.column_stack([0.03 * s, 2 * (0.04 - v) - 0.006, np.ones(6)]))
    assert outline.smooth_time_data


def test_params_are_replaced_and_what_depends_on_them_follows(compiled):
    text = "param d = 2\nparam b = ones(d)\ndomain x in ball(d)\nunknown u\nequation laplacian(u) + b @ grad(u) = 1"
    points = np.zeros((1, 3))
    for params, drift in [
        ({"d": "6/2"}, 1),
        ({"d": 3.0, "b": np.arange(3)}, [0, 1, 2]),
        ({"d": 3, "b": "ones(d)*d"}, 3),
    ]:
        outline, code = compiled(text, **params)
        assert outline.dimension == 3
        assert_allclose(code.drift(points, np.ones(1), points)[0], drift)
    with pytest.raises(MartError, match="no `param` named `D`") as caught:
        compiled(text, D=3)
    assert "`d`" in caught.value.remedy


def test_the_largest_dimension_is_accepted(compiled):
    outline, code = compiled("domain x in ball(100000)\nunknown u\nequation -div((2 + x)*grad(u)) = 1\nboundary u = 0")
    points = np.zeros((2, outline.dimension))
    assert_allclose(code.diffusion(points, np.ones(2), points), np.full((2, 100_000), 4))
