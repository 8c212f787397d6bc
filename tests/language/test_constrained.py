"""The best control under a `where`, against SciPy's SLSQP."""

import numpy as np
import pytest
from scipy import optimize

from martdsl.problem.control import Controlled

PROBLEM = """
    domain x in [0.5, 2]^3
    control a in {}
    dynamics dx = a*dt
    cost running {}
    discount 1
    unknown v
"""


@pytest.mark.parametrize(
    ("controls", "cost"),
    [
        ("[0, 1]^3 where sum(a) <= 1", "dot(x, a^2)"),
        ("R^3 where sum(a) = 1 and a >= 0", "dot(a, a) + (a[1] - 2*a[2])^2"),
        ("R^3 where dot(x, a^2) <= 1", "0*a[1]"),
        ("[0, inf]^3 where dot(x, a) <= 100", "-sum(log(a)) + 4*sum(a)"),
        ("ball(3) where a[1] >= a[2] + 0.5", "sum(sqrt(1 + 9*a^2))"),
        ("[-1, 1]^3 where sum(a) = x[1]", "0*a[1]"),
    ],
)
def test_the_constrained_control_is_the_best_allowed(compiled, controls, cost):
    outline, module = compiled(PROBLEM.format(controls, cost))
    random = np.random.default_rng(0)
    x, du, u = random.uniform(0.5, 2, (20, 3)), random.uniform(-3, 3, (20, 3)), np.zeros(20)

    with np.errstate(all="ignore"):
        best = Controlled(module, outline, np, np.asarray, None).best(x, u, du)
    (factor,), equal = outline.control.factors, np.array(outline.control.equalities)
    levels = module.control_constraints(x, best)
    assert (np.where(equal, -np.abs(levels), levels) > -1e-8).all()
    for row, found in enumerate(module.hamiltonian(x, u, du, None, best)):
        here = slice(row, row + 1)
        allowed = optimize.NonlinearConstraint(
            lambda a, here=here: module.control_constraints(x[here], a[None])[0], 0, np.where(equal, 0, np.inf)
        )
        other = optimize.minimize(
            lambda a, here=here: module.hamiltonian(x[here], u[here], du[here], None, a[None])[0],
            np.full(3, 0.3),
            method="SLSQP",
            bounds=optimize.Bounds(factor.lower + 1e-12, factor.upper),
            constraints=allowed,
            tol=1e-10,
        )
        assert found == pytest.approx(other.fun, abs=1e-6)
