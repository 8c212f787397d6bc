"""Sets, cuts, boundary lines and starts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from martdsl.symbolic.outline import Region

POISSON = "\nunknown u\nequation -laplacian(u) = 1\n"


def test_factors(compiled):
    sets = ["R", "[0, inf]^1", "periodic(0, 2*pi)^2", "box([0, 1], 3)", "ball(2, radius=R, center=[1, 0])"]
    outline, _ = compiled("param R = 2\n" + "\n".join(f"domain x{i} in {s}" for i, s in enumerate(sets)) + POISSON)
    assert [(factor.shape, factor.scalar) for factor in outline.factors] == [
        *[("box", True), ("box", False)],
        *[("periodic", False), ("box", False), ("ball", False)],
    ]
    assert_allclose(np.concatenate([factor.lower for factor in outline.factors]), [-np.inf, 0, 0, 0, 0, 1, -1, -2])
    assert_allclose(outline.factors[-1].upper, [3, 2])


@pytest.mark.parametrize(
    ("where", "region", "levels"),
    [
        ("x > 0 and sum(x) < 1", Region("and", (0, 1, 2)), [0.2, 0.3, 0.5]),
        ("not x > 0", Region("or", (0, 1)), [-0.2, -0.3]),
        ("r < 1 and (x[1] < 0 or not x[2] <= 0)", Region("and", (0, Region("or", (1, 2)))), [0.87, -0.2, 0.3]),
    ],
)
def test_cuts(compiled, where, region, levels):
    outline, code = compiled(f"domain x in [-1, 1]^2 where {where}\nlet r = x @ x{POISSON}")
    point = np.array([[0.2, 0.3]])
    assert outline.region == region
    assert_allclose(code.cuts(point), [levels])
    assert_allclose(
        code.cuts_gradient(point)[..., 0], (code.cuts(point + np.array([1e-7, 0])) - levels) / 1e-7, atol=1e-5
    )


@pytest.mark.parametrize(
    ("where", "selected"),
    [
        ("x[1] = 1", [1, 0, 0, 0]),
        ("1e-9*x[1] = 1e-9", [1, 0, 0, 0]),
        ("max(x) = 1", [1, 0, 1, 0]),
        ("abs(x) = 1", [1, 1, 1, 0]),
        ("x[1] >= 1 or x[1] = -1 and x[2] > 0", [1, 1, 0, 0]),
        ("x[1] != 1", [0, 1, 1, 1]),
    ],
)
def test_where_selects_faces_within_a_distance(compiled, where, selected):
    outline, code = compiled(f"domain x in [-1, 1]^2{POISSON}boundary u = 0\nboundary u = 1 where {where}")
    points = np.array([[1 - 1e-7, 0], [-1, 0.5], [0.3, 1], [0.99, 0]])
    assert [line.span.line for line in outline.boundaries] == [5, 4]
    assert_array_equal(code.boundary_selected(points, 1e-6), np.column_stack([selected, np.ones(4)]))


def test_boundary_kinds(compiled):
    outline, code = compiled(f"""domain x in [0, 1]\ndomain y in [0, 1]{POISSON}
        boundary 2*u - y^2 = 0 where x = 0
        boundary u = abs(y - 0.5) where x = 1
        boundary diff(u, y) = x where y = 0
        boundary -3*dn(u) = u^4
    """)
    points, u, du, normal = np.array([[0.2, 0.4]]), np.array([2.0]), np.array([[5.0, 7]]), np.array([[0.6, 0.8]])
    assert [(line.dirichlet, line.has_data) for line in outline.boundaries] == [(1, 1), (1, 0), (0, 0), (0, 0)]
    assert_allclose(code.boundary_residual(points, u, du, normal), [[3.84, 1.9, 6.8, -41.8]])
    assert_allclose(code.boundary_by_value(points, u, du, normal), [[2, 1, 0, -32]])
    assert_allclose(code.boundary_by_gradient(points, u, du, normal), [[[0, 0], [0, 0], [0, 1], [-1.8, -2.4]]])
    assert_allclose(code.boundary_data(points), [[0.08, 0, 0, 0]])
    assert not outline.equation.linear


def test_starts_of_several_variables_make_one_law(compiled):
    starts = "start x ~ normal(0, cov=[[4, 2], [2, 2]]) + 3*normal([1, 2], 0.5)\nstart y = 7"
    outline, _ = compiled(f"domain x in R^2\ndomain y in R{POISSON}{starts}")
    parts = dict(zip(outline.start.weights, outline.start.components, strict=True))
    assert_allclose(parts[0.25].spread, [[2, 0, 0], [1, 1, 0], [0, 0, 0]])
    assert_allclose([parts[0.75].mean, parts[0.75].spread], [[1, 2, 7], [0.5, 0.5, 0]])
