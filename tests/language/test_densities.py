"""Densities, Poisson problems, filters, classes and clusters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from martdsl.errors import MartError

X = np.random.default_rng(0).normal(size=(5, 2))
PLANE = "domain x in R^2\nunknown phi\n"
FILTER = """
    domain x in R^2
    time t in [0, 1]
    noise V in R^2
    noise W in R
    dynamics dx = -t*x*dt + [1, x[1]]*dW
    start x ~ normal(0, 1)
"""


@pytest.mark.parametrize(
    "equation",
    [
        "-div(rho*grad(phi))/rho = h - expect(h)",
        "div(rho*grad(phi)) = -(h - expect(h))*rho",
        "2*laplacian(phi) + 2*dot(grad(log(rho)), grad(phi)) + 2*h = expect(2*h)",
        "-laplacian(phi) + dot(x^3, grad(phi)) = h - expect(x[1]) - expect(x[2] > 0)",
    ],
)
def test_a_poisson_problem_in_any_arrangement(compiled, equation):
    outline, code = compiled(f"{PLANE}density rho = exp(-sum(x^4)/4)\nlet h = x[1] + (x[2] > 0)\nequation {equation}")
    h = X[:, 0] + (X[:, 1] > 0)
    assert (outline.kind, outline.weighted_laplacian, outline.density.law) == ("poisson", True, None)
    assert_allclose(code.observable(X, None), h)
    assert_allclose(code.log_density_gradient(X), -(X**3))
    assert_allclose(code.lower_order(X, X[:, 0], X), h - np.sum(X**4, axis=1))


def test_a_mixture_does_not_overflow_in_a_high_dimension(compiled):
    outline, code = compiled("""
        domain x in R^2000
        density rho = normal(-1, 0.01) + 3*normal(1, 0.01)
        unknown u
        eigenvalue E modes 2
        equation -div(rho*grad(u))/rho = E*u
    """)
    points = np.full((1, 2000), 3.0)
    assert outline.weighted_laplacian and outline.eigenvalue.sign == 1
    assert_allclose(sorted(outline.density.law.weights), [0.25, 0.75])
    assert_allclose(code.drift(points, np.ones(1), points), np.full((1, 2000), -2e4))


def test_a_mixture_written_with_a_loop(compiled):
    density = "density rho = sum(k*normal([k, 0], cov=[[2, 1], [1, 1]]) for k in 1..3)/6"
    outline, code = compiled(f"{PLANE}{density}\nequation -div(rho*grad(phi))/rho = x - expect(x)")
    law, precision = outline.density.law, np.array([[1, -1], [-1, 2]])
    offsets = X[:, None] - np.array([part.mean for part in law.components])
    values = np.exp(-np.einsum("nki,ij,nkj->nk", offsets, precision, offsets) / 2) @ law.weights / (2 * np.pi)
    assert_allclose(law.weights, [1 / 6, 2 / 6, 3 / 6])
    assert_allclose(code.log_density(X), np.log(values))
    assert outline.observable_shape == (2,)


def test_a_law_that_the_domain_cuts_short_is_a_formula(compiled):
    text = "domain x in [0, 1]\nunknown phi\nequation -div(rho*grad(phi))/rho = x - expect(x)\ndensity rho = "
    assert compiled(text + "normal(0, 1)")[0].density.law is None
    assert_allclose(compiled(text + "uniform(0, 1)")[0].density.law.components[0].upper, [1])


def test_samples_are_matched_to_the_variables_by_name(compiled, tmp_path):
    (tmp_path / "cloud.csv").write_text("y,B,note,A\n1,2,p,3\n4,5,q,6\n7,8,r,9\n")
    text = """
        domain a in [0, 9]
        domain b in R
        density rho = samples("cloud.csv")
        unknown phi
        equation -div(rho*grad(phi))/rho = a*column("y") - expect(a*column("y"))
        solver method = diffusion-map, epsilon = 1/4, basis = [a, [b, a*b]]
    """
    outline, code = compiled(text)
    density = outline.density
    assert density.column_names == ("A", "B")
    assert_allclose(code.observable(density.samples, density.columns), [3, 24, 63])
    assert_allclose(code.basis_gradient(density.samples)[0], [[1, 0], [0, 1], [2, 3]])
    assert outline.settings == {"method": "diffusion-map", "epsilon": 0.25}
    with pytest.raises(MartError, match="a sample is outside the domain"):
        compiled(text.replace("[0, 9]", "[0, 8]"))


def test_classes_and_clusters_need_no_domain(compiled, tmp_path):
    (tmp_path / "t.csv").write_text("f,kind,g\n1,cat,2\n3,,4\n5,dog,6\n")
    outline, _ = compiled('density rho = samples("t.csv")\nclassify "kind"')
    assert (outline.kind, outline.dimension, outline.density.column_names) == ("classify", 2, ("f", "g"))
    assert_array_equal(outline.density.labels, ["cat", "", "dog"])
    outline, _ = compiled('density rho = samples("t.csv", columns=["g"])\ncluster 2')
    assert (outline.kind, outline.dimension, outline.clusters) == ("cluster", 1, 2)


def test_a_continuous_filter(compiled, tmp_path):
    (tmp_path / "track.csv").write_text("z2,t,z1\n0,0,0\n2,1,1\n")
    text = f'{FILTER}observe dz = x^2*dt + [[1, 0], [1, 2]] @ dV\nobservations "track.csv"\nreport m = expect(x)'
    outline, code = compiled(text)
    points = np.column_stack([X, np.full(5, 0.5)])
    assert (outline.kind, outline.noise_size, outline.observation.continuous) == ("filter", 1, True)
    assert_allclose(outline.observation.values, [[0, 0], [1, 2]])
    assert_allclose(outline.reports[0].point, [1])
    assert_allclose(code.state_drift(points), -X / 2)
    assert_allclose(code.state_shock(points, np.full((5, 1), 3.0)), 3 * np.column_stack([np.ones(5), X[:, 0]]))
    assert_allclose(code.observation_mean(points), X**2)
    assert_allclose(code.observation_covariance(points)[0], [[1, 1], [1, 5]])
    with pytest.raises(MartError, match="does not cover"):
        compiled(text.replace("[0, 1]", "[0, 2]"))


def test_a_discrete_filter(compiled):
    outline, code = compiled(f"{FILTER}observe y ~ normal(norm(x), 3)")
    assert (outline.observation.size, outline.observation.continuous, outline.observation.times) == (1, False, None)
    assert_allclose(code.observation_covariance(np.ones((1, 3))), [[[9]]])
