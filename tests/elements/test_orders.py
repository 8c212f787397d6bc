"""The parts, below the refinement: orders of convergence, the geometry of cut meshes, and the elimination."""

import numpy as np
import pytest
from scipy import special

from martdsl.codegen.driver import analyse, build
from martdsl.codegen.host import host_backend
from martdsl.methods.elements.dissection import Dissection
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.matrices import Pattern
from martdsl.methods.elements.operators import operator_of
from martdsl.methods.elements.plan.layout import Layout
from martdsl.methods.elements.solvers.spectrum import solve_spectrum
from martdsl.methods.elements.solvers.steady import solve_steady
from martdsl.methods.elements.solvers.stepping import March
from martdsl.methods.elements.space import Space


@pytest.fixture(autouse=True)
def harmless_overflow():
    with np.errstate(all="ignore"):
        yield


def layout_of(text):
    return Layout(operator_of(build(analyse(text), host_backend())))


def halved(mesh):
    count = mesh.groups().max() + 1
    return mesh.refined(np.ones(count, bool), np.zeros(count))


def discretised(layout, order, halvings=0):
    mesh = layout.mesh()
    for _ in range(halvings):
        mesh = halved(mesh)
    return Galerkin(layout.operator, Space(mesh, order), layout.decays, lambda: None)


def order_between(coarse, fine, errors):
    return fine.dimension * np.log(errors[0] / errors[1]) / np.log(len(fine.cells) / len(coarse.cells))


# The domain, whether its cells are curved simplices, and the halvings before the order is measured.
DOMAINS = {
    "line": ("[0, 3]^1", False, 1),
    "square": ("[0, 1]^2", False, 1),
    "cube": ("[0, 1]^3", False, 0),
    "disc": ("ball(2)", True, 1),
    "plate with a hole": ("[-1, 1]^2 where norm(x) > 0.6", True, 0),
}


@pytest.mark.parametrize("order", [2, 3, 4])
@pytest.mark.parametrize("name", DOMAINS)
def test_the_error_in_space_falls_one_order_faster_than_the_degree(name, order):
    domain, curved, halvings = DOMAINS[name]
    layout = layout_of(
        f"domain x in {domain}\nunknown u\nlet known = sin(1 + sum(x) + x[1])\n"
        "let L(f) = div((2 + x[1])*grad(f)) + diff(f, x[1]) - f\nequation L(u) = L(known)\nboundary u = known"
    )
    spaces, errors = [], []
    for galerkin in (discretised(layout, order, halvings + more) for more in (0, 1)):
        space = galerkin.space
        u = space.values(solve_steady(galerkin, layout.core, None, 1e-10).function.values[0])[..., 0]
        x = space.x[:, : space.inner]
        errors.append(np.sqrt(np.sum(space.dx * (u - np.sin(1 + x.sum(axis=2) + x[..., 0])) ** 2)))
        spaces.append(space)
    assert bool(len(space.cells.curved)) == curved
    assert order_between(*spaces, errors) == pytest.approx(order + 1, abs=0.5)


@pytest.mark.parametrize("order", [2, 3])
def test_an_eigenvalue_converges_at_twice_the_degree(order):
    layout = layout_of("domain x in [0, pi]^2\nunknown u\neigenvalue E\nequation -laplacian(u) = E*u\nboundary u = 0")
    coarse, fine = (discretised(layout, order, halvings) for halvings in (0, 1))
    errors = [abs(solve_spectrum(each, None, 1e-10).eigenvalues[0] - 2) for each in (coarse, fine)]
    assert order_between(coarse.space, fine.space, errors) == pytest.approx(2 * order, abs=0.3)


@pytest.mark.parametrize(
    ("terms", "data", "final"),
    [
        (" + cos(3*t)*u", "cos(x)", lambda x: np.cos(x) * np.exp(np.sin(3) / 3 - 1)),
        (" + u*(1 - u)", "0.1", lambda x: 1 / (1 + 9 / np.e)),
    ],
    ids=["linear", "nonlinear"],
)
def test_steps_in_time_are_of_order_four(terms, data, final):
    layout = layout_of(
        "domain x in [0, pi]\ntime t in [0, 1]\nunknown u\n"
        f"equation diff(u, t) = diff(u, x, 2){terms}\ninitial u = {data}\nboundary dn(u) = 0"
    )
    galerkin, errors = discretised(layout, 6), []
    for count in (8, 16):
        function = March(galerkin, layout, 1e-12).run(np.linspace(0, 1, count + 1)).function
        assert len(function.elapsed) == count + 1
        errors.append(np.abs(function.values[-1, 0] - final(function.cells.nodes[:, 0])).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("seed", range(12))
def test_the_mesh_of_any_ellipse_has_its_area_and_its_perimeter(seed):
    rng = np.random.default_rng(seed)
    long = 10 ** rng.uniform(-3, 3)
    short, angle, (x, y) = long * rng.uniform(0.15, 1), rng.uniform(0, np.pi), long * rng.normal(size=2)
    layout = layout_of(
        f"let along = (x[1] - {x})*cos({angle}) + (x[2] - {y})*sin({angle})\n"
        f"let across = (x[2] - {y})*cos({angle}) - (x[1] - {x})*sin({angle})\n"
        f"domain x in R^2 where (along/{long})^2 + (across/{short})^2 < 1\n"
        "unknown u\nequation -laplacian(u) = 1\nboundary u = 0"
    )
    space = Space(layout.mesh(), 6)
    perimeter = np.linalg.norm(space.ds[space.outer], axis=-1).sum()
    assert space.dx.min() > 0
    assert space.volumes.sum() == pytest.approx(np.pi * long * short, rel=1e-6)
    assert perimeter == pytest.approx(4 * long * special.ellipe(1 - (short / long) ** 2), rel=1e-6)


@pytest.mark.parametrize(("components", "order"), [(1, 3), (2, 2)])
def test_dissection_agrees_with_a_dense_solve(components, order):
    layout = layout_of("domain x in [0, 1]^3\nunknown u\nequation -laplacian(u) = 1\nboundary u = 0")
    space, rng = Space(halved(layout.mesh()), order), np.random.default_rng(0)
    pattern = Pattern(space, components)
    unknowns, width = pattern.unknowns, pattern.unknowns.shape[1]
    matrices = rng.normal(size=(len(unknowns), width, width)) + 3 * np.sqrt(width) * np.eye(width)
    held, right = rng.choice(pattern.size, 40, replace=False), rng.normal(size=(pattern.size, 2))
    dense = np.zeros((pattern.size, pattern.size))
    np.add.at(dense, (unknowns[:, :, None], unknowns[:, None, :]), matrices)
    dense[held] = 0
    dense[held, held] = 1
    factors = Dissection(lambda cells: matrices[cells], unknowns, space.x.mean(axis=1), held)
    np.testing.assert_allclose(factors.solve(right), np.linalg.solve(dense, right), atol=1e-11)
    np.testing.assert_allclose(factors.solve(right, transposed=True), np.linalg.solve(dense.T, right), atol=1e-10)
