"""Ill-posed files are refused with their cause, and their nearest sound neighbours pass."""

import pytest

from martdsl.codegen.driver import analyse, build
from martdsl.errors import MartError
from martdsl.posedness import check_posedness


def levels(domain, potential, kinetic="laplacian(u)/2", more=""):
    return f"domain x in {domain}\nunknown u\neigenvalue E\nequation -({kinetic}) + ({potential})*u = E*u\n{more}"


def steady(domain, terms, more="boundary u = 1"):
    return f"domain x in {domain}\nunknown u\nequation {terms}\n{more}"


def pair(strength):
    potential = f"dot(x, x) + dot(y, y) - {strength}/norm(x - y)^2"
    return levels("R^3", potential, "laplacian(u, x)/2 + laplacian(u, y)/6", "domain y in R^3")


DIP = "(1 - {}*exp(-norm(x - 0.3)^2/1e-8))*laplacian(u) = 1"
CROSS = "laplacian(u) + {}*exp(-norm(x - 0.3)^2/1e-6)*diff(u, x[1], x[2]) = 1"
RADIAL, WALL = "diff(u, x, 2)/2 + diff(u, x)/x", "boundary u = 0"
HENON_HEILES = "dot(x, x)/2 + 0.1*(x[1]^2*x[2] - x[2]^3/3)"

CASES = [
    (steady("[0, 1]", DIP.format(1.1)), steady("[0, 1]", DIP.format(1)), "near x = 0.3"),
    (steady("ball(20, radius=2)", DIP.format(2)), steady("ball(20)", DIP.format(2)), "not elliptic"),
    (steady("[0, 1]^2", DIP.format(2)), steady("[0, 1]^2 where norm(x - 0.3) > 0.01", DIP.format(2)), "not elliptic"),
    (steady("[0, 1]^3", CROSS.format(2.1)), steady("[0, 1]^3", CROSS.format(2)), "not elliptic"),
    (
        steady("[0, 1]", "(x - 1e-4)*laplacian(u) = 1"),
        steady("[0, 1]", "(x^2 - 0.6*x + 0.09)*x*(1 - x)*laplacian(u) = 1"),
        "not elliptic",
    ),
    (
        steady("[0, inf]", "(-1 if abs(x - 750) < 1 else x)*laplacian(u) = u"),
        steady("[0, inf]", "(sqrt(x^2 + 1) - x)*laplacian(u) = u"),
        "near x = 7[45]",
    ),
    (levels("R^2", HENON_HEILES), levels("[-6, 6]^2", HENON_HEILES, more=WALL), "falls without bound.*put a box"),
    (levels("R^30", "dot(x, x) - 1e-6*x[7]^3"), levels("R^30", "dot(x, x)^2 - x[7]^3"), "falls without bound"),
    (levels("R", "x"), levels("[0, inf]", "x", more=WALL), "direction x = -1"),
    (levels("R", "x^2 - exp(x)"), levels("R", "-3*x^2", "laplacian(u)/2 + x^3*grad(u)"), "falls without bound"),
    (levels("R^3", "dot(x, x) - 0.15/dot(x, x)"), levels("R^3", "dot(x, x) - 0.125/dot(x, x)"), "1.2 times"),
    (levels("R^20", "dot(x, x) - 41/dot(x, x)"), levels("R^20", "dot(x, x) - 40/dot(x, x)"), "critical"),
    (levels("[0, 1]", "-0.13/x^2", more=WALL), levels("[0, 1]", "-0.12/x^2", more=WALL), "critical"),
    (levels("[0, inf]", "x - 0.13/x^2", RADIAL), levels("[0, inf]", "x - 0.12/x^2 - 1e9/x", RADIAL), "critical"),
    (pair(0.17), pair(0.16), "critical"),
    (levels("R^2", "-1/norm(x - 2)^3"), levels("R^2", "-1/norm(x - 2)^1.5"), r"\[2, 2\] is steeper"),
    (
        steady("[0, inf]", "laplacian(u) + grad(u) = 0"),
        steady("[0, inf]", "laplacian(u) - grad(u) = 0"),
        "constant 1 solves.*u = 0 at infinity",
    ),
    (
        steady("R^3 where norm(x) > 1", "laplacian(u) = 0", "boundary dn(u) + 2*u = 6"),
        steady("R^3 where norm(x) > 1", "laplacian(u) = 0", "boundary u = 1\nboundary u = 0 at infinity"),
        "constant 3 solves",
    ),
]


@pytest.mark.parametrize(("faulty", "sound", "cause"), CASES, ids=range(len(CASES)))
def test_the_fault_is_named_and_its_neighbour_passes(faulty, sound, cause):
    check_posedness(build(analyse(sound)))
    program = build(analyse(faulty))
    with pytest.raises(MartError, match=f"(?s){cause}") as refusal:
        check_posedness(program)
    assert refusal.value.span == program.outline.equation.span
