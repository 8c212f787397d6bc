"""The flux across an interface, against the one that a textbook derives."""

import numpy as np
import pytest

from martdsl.errors import UnsupportedError

PLANE = """
    domain x in [-1, 1]^2
    let k = 10 if norm(x) < 0.5 else 1
    let c = 3 if x[1] < 0.2 else 7
    let A = k*[[2, 1], [0, 3]]
    let V = abs(x[1]) + x[2]^2
    operator D(f, i) = diff(f, x[i])
    unknown u
    equation {}
    boundary u = 0
"""
X = np.array([[0.1, 0.2], [0.7, -0.3], [-0.6, 0.5], [0.3, 0.1]])
U = np.array([0.5, 1.0, 2.0, 0.3])
DU = np.array([[1.0, 2.0], [-3.0, 1.0], [0.5, 0.25], [2.0, -1.0]])
K = np.where(np.linalg.norm(X, axis=1) < 0.5, 10.0, 1.0)[:, None]
GRAD_V = np.stack([np.sign(X[:, 0]), 2 * X[:, 1]], axis=1)


@pytest.mark.parametrize(
    ("equation", "flux"),
    [
        ("div(k*grad(u)) = 0", K * DU),
        ("-div(k*grad(u)) + c*diff(u, x[1]) = c", K * DU),
        ("-div(k*grad(u))/c = 1", K * DU),
        ("-c*(div(k*grad(u)) + laplacian(u)) = 1", (K + 1) * DU),
        ("sum(D(k*D(u, i), i) for i in 1..2) = 1", K * DU),
        ("div(A @ grad(u)) = 1", K * DU @ np.array([[2, 1], [0, 3]]).T),
        ("div(k*(1 + u^2)*grad(u)) = 1", K * (1 + U[:, None] ** 2) * DU),
        ("div(u*grad(V)) + laplacian(u) = 0", DU + U[:, None] * GRAD_V),
        ("u*laplacian(V) + dot(grad(V), grad(u)) + laplacian(u) = 0", DU + U[:, None] * GRAD_V),
        ("laplacian(u) = div([k, 0])", DU - K * [1, 0]),
    ],
)
def test_the_flux_is_what_stands_under_the_divergence(compiled, equation, flux):
    outline, module = compiled(PLANE.format(equation))
    assert outline.has("interface")
    np.testing.assert_allclose(module.flux(X, U, DU), flux)
    step = 1e-6
    by_value = (module.flux(X, U + step, DU) - module.flux(X, U - step, DU)) / (2 * step)
    np.testing.assert_allclose(module.flux_by_value(X, U, DU), by_value, atol=1e-6)
    along = module.flux(X, U, DU + np.array([0, 1])) - flux
    np.testing.assert_allclose(module.flux_by_gradient(X, U, DU)[:, :, 1], along, atol=1e-12)


@pytest.mark.parametrize(
    "equation",
    [
        "k*laplacian(u) + c*u = 1",
        "laplacian(u) = dot(grad(V), grad(u))",
        "div((1 + abs(x[1]))*grad(u)) = 1",
        "laplacian(u) + u*laplacian(max(x[1], 0)^2) = 1",
        "laplacian(u) + diff(x[1]^2 if x[1] > 0 else 0, x[1]) = 1",
    ],
)
def test_a_jump_that_is_not_differentiated_makes_no_interface(compiled, equation):
    outline, module = compiled(PLANE.format(equation))
    assert not outline.uses
    assert not hasattr(module, "flux")


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("laplacian(k*u) = 1", "itself would jump"),
        ("div(u*grad(k)) + laplacian(u) = 0", "itself would jump"),
        ("c*laplacian(u) + div([k, 0]*u) = 1", "something else that jumps"),
        ("laplacian(u) + dot(grad(k), grad(u)) = 1", "something else that jumps"),
        ("div((2 if u > 0 else 1)*grad(u)) = 1", "jumps with the unknown"),
    ],
)
def test_what_has_no_meaning_across_an_interface_is_refused(compiled, equation, cause):
    with pytest.raises(UnsupportedError, match=cause):
        compiled(PLANE.format(equation))


def test_a_method_refuses_an_addition_by_name(compiled):
    outline, _ = compiled(PLANE.format("div(k*grad(u)) = 1"))
    outline.refuse_unsupported("elements", {"interface"})
    with pytest.raises(UnsupportedError, match="martingale does not support a coefficient that jumps") as caught:
        outline.refuse_unsupported("martingale", {"guess"})
    assert caught.value.span.line == 9


def test_each_end_of_a_line_has_its_limit(compiled):
    outline, module = compiled("""
        domain x in R
        unknown u
        equation diff(u, x, 2) = u^3 - u
        boundary u = -1 at infinity
        boundary 2*u = 2 at infinity where x > 0
        guess u = tanh(x)
    """)
    ends = np.array([[-50.0], [50.0]])
    assert {use.name for use in outline.uses} == {"infinity", "guess"}
    assert not outline.boundaries
    assert not outline.equation.homogeneous
    assert module.far_value(ends).tolist() == module.guess(ends).tolist() == [-1, 1]
    assert module.far_selected(ends).all()


@pytest.mark.parametrize(("data", "drift"), [("initial", [-2, -1]), ("terminal", [2, 1])])
def test_transport_runs_away_from_its_data(compiled, data, drift):
    outline, module = compiled(f"""
        domain x in R
        time t in [0, 1]
        unknown u
        equation 3*diff(u, t) + 6*diff(u, x) = 0
        {data} u = sin(x)
    """)
    assert outline.has("first-order")
    assert module.drift(np.zeros((1, 2)), np.zeros(1), np.zeros((1, 2))).tolist() == [drift]
