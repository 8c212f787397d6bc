"""`switches` and `poles` vanish just where the file says that something happens."""

import numpy as np
import pytest

from martdsl.codegen.driver import analyse, build_host


def module_of(source, domain="[-1, 1]", more=""):
    return build_host(
        analyse(f"domain x in {domain}\nunknown u\nequation -laplacian(u) = {source}\nboundary u = 0\n{more}")
    )


def roots(levels, axis=0, dimension=1):
    line = np.full((2000, dimension), 0.0123)
    line[:, axis] = np.linspace(-0.9995, 0.9995, len(line))
    values = levels(line)
    return sorted(set(np.round(line[np.nonzero(values[1:] * values[:-1] < 0)[0], axis] + 0.0005, 3)))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sin(x)", []),
        ("1 if abs(x) < 0.3 else 0", [-0.3, 0.3]),
        ("max(1 - abs(x - 0.2)/0.1, 0)", [0.1, 0.2, 0.3]),
        ("clip(x, -0.5, 0.25)*sign(x - 0.7)", [-0.5, 0.25, 0.7]),
        ("(mod(x, 0.8) < 0.1)", [-0.8, -0.7, 0, 0.1, 0.8, 0.9]),
        ("max(u, abs(x - 0.5))", [0.5]),
    ],
)
def test_switches_on_a_line(source, expected):
    assert roots(module_of(source).switches) == expected


def test_a_cube_cut_out_is_six_planes():
    module = module_of("1", "[-1, 1]^3 where max(abs(x)) > 0.5")
    assert module.switches(np.zeros((1, 3))).shape == (1, 6)
    assert all(roots(module.switches, axis, 3) == [-0.5, 0.5] for axis in range(3))


def test_boundary_lines_and_integrands_have_switches():
    more = "boundary dn(u) = 1 where x[2] = 1 and abs(x[1]) < 0.25\nreport a = integral(u*(x[1] > 0.6))"
    more += "\nreport b = surface(u, x[2] = 1 and x[1] <= -0.7)"
    assert roots(module_of("1", "[-1, 1]^2", more).switches, 0, 2) == [-0.7, -0.25, 0.25, 0.6]


def test_poles():
    module = module_of("1/norm(x - 0.25) + log(2 + x[1]) + 1/(1 + x[2]^2)", "[-1, 1]^2")
    assert (module.poles(np.array([[0.25, 0.25], [0.25, 0]])) == 0).tolist() == [[True], [False]]
