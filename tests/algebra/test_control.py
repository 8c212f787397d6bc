"""Hamiltonians and their minimisers, against a numerical search."""

import numpy as np
import pytest
from scipy.optimize import minimize

from martdsl.codegen.driver import analyse, build_host
from martdsl.errors import MartError, UnsupportedError

PLANE = """
    domain x in R^2
    time t in [0, 1]
    noise W in R^2
    unknown v
    report value = v at t = 0, x = 0
"""
PUSHED = "dynamics dx = (a - x)*dt + dW\n"
CLOSED = {
    "diagonal": PUSHED + "control a in R^2\ncost running dot([1, 3], a^2) + dot(a, x)",
    "full matrix": PUSHED + "control a in R^2\ncost running dot(a, [[2, 1], [1, 3]] @ a)*(1 + x[1]^2)",
    "varying matrix": PUSHED + "control a in R^2\ncost running norm(a)^2 + dot(a, x)^2",
    "box": PUSHED + "control a in box([-1, 0], [0.2, 0.5])\ncost running norm(a)^2",
    "half-line": PUSHED + "control a in [0, inf]^2\ncost running norm(a)^2",
    "bang-bang": PUSHED + "control a in [-1, 2]^2\ncost running norm(x)^2",
    "concave in a box": PUSHED + "control a in [-1, 2]^2\ncost running -norm(a)^2",
    "ball": PUSHED + "control a in ball(2, radius=0.7, center=[0.1, 0.3])\ncost running norm(a)^2",
    "ball without cost": PUSHED + "control a in ball(2)\ncost running 1",
    "reward": PUSHED + "control a in R^2\nreward running -norm(a - 1)^2\ndiscount 0.1",
    "uncertain volatility": "dynamics dx = s*dW\ncontrol s in [0.1, 0.4]\ncost running s",
    "two lines": "dynamics dx = [b, c]*dt + dW\ncontrol b in R\ncontrol c in [0, 1]\ncost running b^2 + 2*c^2",
    "two coupled lines": "dynamics dx = [b, c]*dt + dW\ncontrol b in R\ncontrol c in R\ncost running b^2 + c^2 + b*c",
}
OPEN = {
    "coupled in a box": (PUSHED + "control a in [-1, 1]^2\ncost running dot(a, [[2, 1], [1, 3]] @ a)", False),
    "uneven in a ball": (PUSHED + "control a in ball(2)\ncost running dot([1, 3], a^2)", True),
    "quartic": (PUSHED + "control a in R^2\ncost running sum(a^4)", True),
    "with a kink": (PUSHED + "control a in R^2\ncost running sum(a^2 + abs(a))", True),
    "with a jump": (PUSHED + "control a in R^2\ncost running sum(a^2) + (1 if sum(a) > 0 else 0)", False),
    "redundant": ("dynamics dx = sum(a)*dt + dW\ncontrol a in R^2\ncost running sum(a)^2", False),
    "consumption": ("dynamics dx = (x - c)*dt + dW\ncontrol c in [0, inf]\nreward running sqrt(c)", True),
}


def state(seed):
    random = np.random.default_rng(seed)
    hessian = random.normal(size=(1, 2, 2)) * 5
    return random.normal(size=(1, 3)), random.normal(size=1), 2 * random.normal(size=(1, 3)), hessian + hessian.mT


def nearest(factors, controls):
    """In the control set."""
    lower, upper = (np.concatenate([getattr(factor, side) for factor in factors]) for side in ("lower", "upper"))
    if factors[0].shape != "ball":
        return np.clip(controls, lower, upper)
    centre, radius = (lower + upper) / 2, (upper - lower)[0] / 2
    return centre + (controls - centre) * radius / max(radius, np.linalg.norm(controls - centre))


@pytest.mark.parametrize("name", CLOSED)
def test_no_search_beats_the_closed_form(name):
    model = analyse(PLANE + CLOSED[name])
    module, factors = build_host(model), model.outline.control.factors
    assert model.outline.control.closed_form
    for seed in range(3):
        given = state(seed)
        (best,) = module.optimal_control(*given)
        np.testing.assert_allclose(best, nearest(factors, best), atol=1e-12)

        def value(controls, given=given):
            return module.hamiltonian(*given, nearest(factors, controls)[None])[0]

        starts = 2 * np.random.default_rng(seed).normal(size=(4, len(best)))
        assert value(best) <= min(minimize(value, start).fun for start in starts) + 1e-9


@pytest.mark.parametrize("name", OPEN)
def test_no_closed_form_is_claimed(name):
    text, separable = OPEN[name]
    model = analyse(PLANE + text)
    assert not model.outline.control.closed_form
    assert not hasattr(build_host(model), "optimal_control")
    assert model.outline.control.separable == separable


@pytest.mark.parametrize("word", ["cost", "reward"])
def test_the_hamiltonian_is_the_equation_at_a_fixed_control(word):
    text = f"""
        control a in [-1, 1]^2
        dynamics dx = sin(a)*x*dt + (1 + dot(a, x)^2)*dW
        {word} running cos(a[1]*a[2])
        discount 0.3 + a[1]^2
    """
    model = analyse(PLANE + text)
    module, (x, u, du, d2u), a = build_host(model), state(0), np.array([[0.3, -0.6]])
    assert model.outline.control.in_diffusion
    spread = (1 + (a[0] @ x[0, :2]) ** 2) ** 2
    first_order = (np.sin(a) * x[:, :2] * du[:, :2]).sum() + np.cos(-0.18) - 0.39 * u
    np.testing.assert_allclose(module.diffusion(x, u, du, a), [spread])
    np.testing.assert_allclose(module.lower_order(x, u, du, a), first_order + du[:, 2])
    expected = (first_order + spread * np.trace(d2u[0]) / 2) * (1 if word == "cost" else -1)
    np.testing.assert_allclose(module.hamiltonian(x, u, du, d2u, a), expected)

    def difference(function):
        return np.stack([function(x, u, du, d2u, a + h) - function(x, u, du, d2u, a - h) for h in 1e-6 * np.eye(2)], -1)

    np.testing.assert_allclose(
        module.hamiltonian_gradient(x, u, du, d2u, a), difference(module.hamiltonian) / 2e-6, 1e-6
    )
    curvature = difference(module.hamiltonian_gradient) / 2e-6
    np.testing.assert_allclose(module.hamiltonian_curvature(x, u, du, d2u, a), curvature, 1e-6)


@pytest.mark.parametrize(
    "objective",
    [
        "cost running -norm(a)^2",
        "reward running norm(a)^2",
        "cost running a[1]^2 - 1e-20*a[2]^2",
        "cost running norm(a)^2 + 3*a[1]*a[2]",
        "cost running norm(a)^2 - sum(a^4)",
        "cost running sum(a^3)",
        "cost running norm(x)^2",
    ],
)
def test_an_objective_without_a_bound_is_refused(objective):
    with pytest.raises(MartError, match="no optimal control"):
        analyse(PLANE + PUSHED + "control a in R^2\n" + objective)


def test_singular_control_is_unsupported():
    with pytest.raises(MartError, match="singular control") as raised:
        analyse(PLANE + PUSHED + "control a in [0, inf]^2\ncost running sum(a) + norm(x)^2")
    assert isinstance(getattr(raised.value, "errors", [raised.value])[0], UnsupportedError)
