"""Each fact is true where the mathematics says so, and false once a small part of the domain spoils it."""

import pytest

from martdsl.codegen.driver import analyse

PARABOLIC = "domain x in R^4\ntime t in [0, 1]\nunknown u\nequation diff(u, t) + {} = 0\nterminal u = {}"
CONTROL = """
    domain x in R^3
    time t in [0, 1]
    noise W in R^3
    control a in {}
    unknown v
    dynamics dx = (t*x + 2*a)*dt + 3*dW
    cost running dot(a, a) + {}
    cost terminal dot(x, x)
"""


def facts_of(terms, data="dot(x, x)"):
    return analyse(PARABOLIC.format(terms, data)).facts


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("laplacian(u) - dot(grad(sin(x[1]*x[2]) + dot(x, x)^2), grad(u))", True),
        ("(1 + dot(x, x))*laplacian(u)", True),
        ("sum([1, 2, 3, 4]*diag(hessian(u))) - dot([1, 2, 3, 4]*x*dot(x, x), grad(u))", True),
        ("sum([1, 2, 3, 4]*diag(hessian(u))) - dot(x*dot(x, x), grad(u))", False),
        ("laplacian(u) + x[1]*diff(u, x[2]) - x[2]*diff(u, x[1])", False),
        ("laplacian(u) + (x[1] if norm(x - 7) < 0.01 else 0)*diff(u, x[2])", False),
        ("laplacian(u) + u*diff(u, x[1])", False),
    ],
)
def test_gradient_drift(terms, expected):
    assert facts_of(terms).gradient_drift == expected


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("2*laplacian(u) - 3*dot(grad(u), grad(u)) + dot(sin(x), grad(u)) + (x[1] > 0)", -1.5),
        ("laplacian(u) - dot(grad(u), grad(u)) - u", None),
        ("laplacian(u) - diff(u, x[1])^2", None),
        ("laplacian(u) - min(dot(grad(u), grad(u)), 1e6)", None),
        ("laplacian(u)", None),
    ],
)
def test_cole_hopf(terms, expected):
    assert facts_of(terms).cole_hopf == pytest.approx(expected)


@pytest.mark.parametrize(
    ("controls", "cost", "quadratic", "exponent"),
    [("R^3", "x[1]*x[2]", True, -2 / 9), ("R^3", "x[1]^4", False, -2 / 9), ("[-99, 99]^3", "0", False, None)],
)
def test_control_problems(controls, cost, quadratic, exponent):
    facts = analyse(CONTROL.format(controls, cost)).facts
    assert (facts.linear_quadratic, facts.cole_hopf) == (quadratic, pytest.approx(exponent))
    assert facts.depends_on_time("drift") and not facts.depends_on_time("running_cost", "time_data")


def test_kinks_and_jumps_are_told_apart():
    smooth, kinked, broken = (facts_of("laplacian(u)", data) for data in ("sum(x)", "max(x)", "(x[1] > 0)"))
    assert [facts.is_continuous("time_data") for facts in (smooth, kinked, broken)] == [True, True, False]
    assert [facts.is_smooth("time_data") for facts in (smooth, kinked, broken)] == [True, False, False]
