"""Where a picture cuts when nobody says, on functions that are known in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest

import martdsl
from martdsl.results import Derivatives, Outcome

SPACE = "domain x in R^{d}\nunknown u\nequation u - laplacian(u) = exp(-dot(x, x))\n"


@pytest.fixture
def picture(solver, monkeypatch):
    def draw(function, d):
        def at(points, order):
            steps = 1e-6 * np.eye(d)
            slopes = np.stack([function(points + step) - function(points - step) for step in steps], axis=1) / 2e-6
            return Derivatives(function(points), slopes)

        field = SimpleNamespace(at=at, typical_points=lambda n, seed: np.random.default_rng(seed).normal(size=(n, d)))
        solver.solve = lambda *_: Outcome("converged", {}, None, {})
        solver.restore = lambda *_: field
        monkeypatch.setattr("martdsl.solution.evaluation.solver_for", lambda method: solver)
        return martdsl.loads(SPACE.format(d=d)).solve().plot().axes

    return draw


def test_a_molecule_is_cut_along_its_bond(picture):
    nucleus = np.array([0, 0, 0.7, 0])
    axes = picture(lambda x: sum(np.exp(-np.linalg.norm(x - end, axis=1)) for end in (nucleus, -nucleus)), 4)[0]
    z, height = axes.lines[0].get_data()
    assert (axes.get_xlabel(), axes.get_title()) == ("x[3]", "other coordinates = 0")
    assert abs(z[np.argmax(height)]) == pytest.approx(0.7, abs=0.02)


def test_a_basket_is_drawn_against_the_basket(picture):
    (axes,) = picture(lambda x: np.maximum(x.mean(axis=1), 0), 10)
    mean, height = axes.lines[0].get_xydata().T
    assert axes.get_xlabel() == "mean of x"
    np.testing.assert_allclose(height, np.maximum(mean, 0), atol=1e-12)


def test_a_spread_is_drawn_against_its_weighted_sum(picture):
    (axes,) = picture(lambda x: np.tanh(3 * x[:, 1] - x[:, 4]), 5)
    assert axes.get_xlabel() == "0.75 x[2] -0.25 x[5]"
