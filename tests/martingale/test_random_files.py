"""No file that is accepted may end a solve in a traceback."""

import contextlib

import numpy as np
import pytest

import martdsl
from martdsl.errors import MartError

DOMAINS = ["R", "[0, inf]", "[-1, 2]", "periodic(0, 2*pi)"]
DIFFUSIONS = ["1", "1e-4", "x^2", "x^4", "1 + cos(x)^2", "abs(x)"]
DRIFTS = ["0", "-x", "5*x^3", "sin(x)", "(1 if x < 1 else -1)", "u"]
RATES = ["0", "-1", "-x^2", "30", "-1/(0.01 + x^2)"]
DATA = ["0", "1", "x", "exp(x^2)", "max(x - 1, 0)", "exp(-1e4*(x - 1.3)^2)"]


def random_file(rng):
    domain, a, b, c, g = (str(rng.choice(options)) for options in (DOMAINS, DIFFUSIONS, DRIFTS, RATES, DATA))
    operator = f"({a})*diff(u, x, 2) + ({b})*diff(u, x) + ({c})*u"
    walled, kind = domain.startswith("["), rng.integers(4)
    lines = [f"domain x in {domain}", "unknown u"]
    if kind == 0:
        lines += [f"equation {operator} = {g}", "report r = u at x = 1"]
    elif kind == 1:
        lines += ["time t in [0, 2]", f"equation diff(u, t) = {operator}", f"initial u = {g}"]
        lines += ["report r = diff(u, x) at t = 2, x = 1"]
    else:
        lines += ["eigenvalue E" + " modes 2" * int(kind == 3), f"equation -({operator}) = E*u"]
    return "\n".join(lines + [str(rng.choice(["boundary u = 0", "boundary dn(u) + u = 0"]))] * walled)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 5, 7, 8, 11, 17, 39])  # quick ones of each kind; the last two once crashed
def test_a_solve_ends_in_a_result_or_a_refusal(seed, solved):
    text = random_file(np.random.default_rng(seed))
    with contextlib.suppress(MartError):
        martdsl.loads(text).assess(method="martingale")
        solution = solved(text, rounds=1)
        assert solution.status == "converged" or solution.warnings
