"""What must hold of any formula, tried on random ones."""

import random
from contextlib import suppress

import numpy as np
import pytest
from test_parameters import numpy_with_arguments

from martdsl.codegen.driver import analyse, build
from martdsl.errors import MartError
from martdsl.numerics.intervals import enclose
from martdsl.posedness import check_posedness

ATOMS = ["x[1]", "x[2]", "y", "k", "0.3", "2", "dot(c, x)", "norm(x - c)", "max(abs(x))", "sum(sign(x - c))", "prod(x)"]
FORMS = [
    *("({} + {})", "({} - {})", "({}*{})", "({}/{})", "({})^2", "abs({})^k", "({} if {} < {} else {})", "({} >= {})"),
    *("max({}, {})", "clip({}, -0.2, k)", "mod({}, k)", "atan2({}, {})", "interp({}, [0, 1, 3], [1, 2, 0], order=1)"),
    *(f"{name}({{}})" for name in ("abs", "floor", "ceil", "exp", "sin", "tanh", "ncdf")),
    *(f"{name}(abs({{}}))" for name in ("log", "sqrt", "lgamma")),
]
FILE = """
    param k = 0.7
    param c = [0.4, -0.6]
    domain x in {side}^2
    domain y in [-1, 1]
    unknown u
    eigenvalue E
    equation -(2 + tanh({second}))*laplacian(u) + ({first})*u = E*u
    boundary u = 0
"""


def formula(choices, depth):
    form = choices.choice(FORMS if depth else ATOMS)
    return form.format(*(formula(choices, choices.randrange(depth)) for _ in range(form.count("{}"))))


def program_of(seed):
    choices = random.Random(seed)
    while True:
        text = FILE.format(side=choices.choice(["R", "[-1, 1]"]), first=formula(choices, 3), second=formula(choices, 1))
        with suppress(MartError):
            return build(analyse(text), numpy_with_arguments()), text


@pytest.mark.parametrize("seed", range(16))
@np.errstate(all="ignore")
def test_bounds_switches_arguments_and_refusals(seed):
    program, text = program_of(seed)
    with suppress(MartError):
        check_posedness(program)

    def potential(x):
        return program.host.potential(x, None, None)

    start, end = np.random.default_rng(seed).uniform(-1, 1, (2, 300, 3))
    end = start + (end - start) / 10
    values = potential(start)
    np.testing.assert_allclose(program.module.potential(start, None, None), values, 1e-9, 1e-12, err_msg=text)
    low, high = enclose(potential, np.minimum(start, end), np.maximum(start, end))
    slack = 1e-9 * (1 + np.abs(values))
    assert not ((values < low - slack) | (values > high + slack)).any(), text

    # Halving towards the greater change closes in on a jump, where a switch or a pole must then be.
    for _ in range(36):
        middle = (start + end) / 2
        nearer = np.abs(potential(middle) - potential(start)) > np.abs(potential(end) - potential(middle))
        start, end = np.where(nearer[:, None], start, middle), np.where(nearer[:, None], middle, end)
    jumps = (np.abs(potential(end) - potential(start)) > 1e-2) & (np.abs(potential(start)) < 10)
    levels = np.hstack([program.host.switches(start), program.host.poles(start)])
    assert (np.abs(levels[jumps]) < 1e-5).any(axis=1).all(), text
