"""Steady problems with the ordinary features that defeat a plain grid."""

import numpy as np
from numpy import cosh, exp, log, pi, sqrt
from scipy import special
from scipy.integrate import quad
from scipy.optimize import brentq


def test_a_wall_of_three_layers(solves):
    text = """
        domain x in [0, 0.3]
        let k = 0.7 if x < 0.2 else 200 if x < 0.2001 else 0.03
        unknown T
        equation div(k*grad(T)) = 0
        boundary T = 20 where x = 0
        boundary k*dn(T) = 25*(-5 - T)
        report loss = -k*diff(T, x) at x = 0.1
    """
    solves(text, loss=25 / (0.2 / 0.7 + 1e-4 / 200 + 0.0999 / 0.03 + 1 / 25))


def test_a_round_inclusion(solves):
    text = """
        domain x in ball(2, radius=2)
        let k = 100 if norm(x) < 1 else 1
        unknown u
        equation div(k*grad(u)) = 0
        boundary u = x[1]
        report field = diff(u, x[1]) at x = [0.2, 0.1]
    """
    solves(text, field=2 / (101 - 99 / 4))


def test_a_checkerboard_conducts_as_the_geometric_mean(solves):
    text = """
        domain x in [-1, 1]
        domain y in [-1, 1]
        let k = 4 if x*y > 0 else 1
        unknown u
        equation div(k*grad(u)) = 0
        boundary u = 0 where x = -1
        boundary u = 1 where x = 1
        boundary dn(u) = 0
        report current = surface(k*dn(u), x = 1)
    """
    solves(text, tol=1e-3, current=2)


def test_a_condition_that_changes_along_a_side(solves):
    text = """
        domain x in [-1, 1]
        domain y in [0, 1]
        unknown u
        equation laplacian(u) = 0
        boundary dn(u) = 0 where y = 0 and x < 0
        boundary u = sqrt((sqrt(x^2 + y^2) - x)/2)
        report value = u at x = -0.25, y = 0
    """
    solves(text, value=0.5)


def test_a_thin_layer_at_the_outflow(solves):
    text = """
        domain x in [0, 1]
        unknown u
        equation -1e-6*diff(u, x, 2) + diff(u, x) = 1
        boundary u = 0
        report inside = u at x = 0.999999
        report slope = diff(u, x) at x = 1
    """
    solves(text, inside=0.999999 - exp(-1), slope=1 - 1e6)


def test_a_skin_round_a_wire(solves):
    text = """
        domain x in ball(2)
        unknown u
        equation laplacian(u) = 2500*u
        boundary u = 1
        report total = integral(u)
    """
    solves(text, tol=1e-3, total=2 * pi * special.i1e(50) / special.i0e(50) / 50)


def test_a_laser_spot_off_centre(solves):
    text = """
        domain x in ball(2)
        unknown T
        equation -laplacian(T) = exp(-norm(x - [0.3, 0.4])^2/0.003^2)
        boundary T = 0
        report centre = T at x = 0
    """
    solves(text, tol=1e-3, centre=0.003**2 * log(2) / 2)


def test_escape_over_a_high_barrier(solves):
    text = """
        domain x in [0, 1]
        unknown T
        equation diff(T, x, 2) - 50*x*diff(T, x) = -1
        boundary dn(T) = 0 where x = 0
        boundary T = 0
        report time = T at x = 0
    """
    solves(text, time=quad(lambda x: exp(25 * x * x) * sqrt(pi) / 10 * special.erf(5 * x), 0, 1, epsrel=1e-13)[0])


def test_a_tiny_probability_of_ruin(solves):
    text = """
        domain x in [0, inf]
        unknown p
        equation diff(p, x, 2)/2 + diff(p, x) = 0
        boundary p = 1
        boundary p = 0 at infinity
        report ruin = p at x = 15
    """
    solves(text, ruin=exp(-30))


def test_many_waves(solves):
    text = """
        domain x in [0, 1]
        unknown p
        equation diff(p, x, 2) + 200^2*p = 0
        boundary p = 1 where x = 0
        boundary dn(p) = 0
        report end = p at x = 1
    """
    solves(text, end=1 / np.cos(200))


def test_a_guess_picks_the_upper_branch(solves):
    text = """
        domain x in [-1, 1]
        unknown u
        equation diff(u, x, 2) + exp(u)/2 = 0
        boundary u = 0
        report top = u at x = 0
    """
    low, high = (2 * log(cosh(brentq(lambda c: 2 * c - cosh(c), *ends))) for ends in ((0, 1), (1, 4)))
    solves(text, top=low)
    solves(text + "    guess u = 3*(1 - x^2)", top=high)


def test_a_soap_film(solves):
    text = """
        domain x in [-1.2, 1.2]
        domain y in [-1.2, 1.2]
        unknown h
        equation div(grad(h)/sqrt(1 + norm(grad(h))^2)) = 0
        boundary h = log(cos(y)/cos(x))
        report height = h at x = 0.8, y = 0.1
    """
    solves(text, height=log(np.cos(0.1) / np.cos(0.8)))


def test_a_strongly_charged_wall(solves):
    text = """
        domain x in [0, inf]
        unknown u
        equation diff(u, x, 2) = sinh(u)
        boundary u = 12
        boundary u = 0 at infinity
        report charge = -diff(u, x) at x = 0
    """
    solves(text, charge=2 * np.sinh(6))


def test_a_dead_core(solves):
    text = """
        domain x in [0, 1]
        unknown c
        equation diff(c, x, 2) = 48*sqrt(max(c, 0))
        boundary c = 1 where x = 0
        boundary dn(c) = 0
        report value = c at x = 0.25
    """
    solves(text, value=1 / 16)


def test_a_string_on_a_table(solves):
    text = """
        domain x in [-1, 1]
        unknown u
        equation max(diff(u, x, 2) - 8, -1 - u) = 0
        boundary u = 0
        report sag = u at x = 0.8
    """
    solves(text, sag=4 * 0.3**2 - 1)


def test_a_plate_as_a_system(solves):
    text = """
        domain x in ball(2)
        unknown w, M
        equation -laplacian(M) = 1
        equation -laplacian(w) = M
        boundary w = 0
        boundary M = 0
        report sag = w at x = 0
    """
    solves(text, sag=3 / 64)


def test_a_tube_under_pressure(solves):
    text = """
        domain x in ball(2, radius=2) where norm(x) > 1
        unknown u, v
        let w = [u, v]
        let stress = div(w)*eye(2) + grad(w) + transpose(grad(w))
        equation div(stress) = 0
        boundary stress @ normal = -normal where norm(x) = 1
        boundary w = 0
        report swelling = u at x = [1, 0]
    """
    solves(text, swelling=1 / 4)


def test_the_gain_of_a_two_humped_density(solves):
    text = """
        domain x in R
        density rho = normal(-1, 0.4)/2 + normal(1, 0.4)/2
        unknown phi
        equation -div(rho*grad(phi))/rho = x - expect(x)
        report gain = grad(phi) at x = 0
    """
    solves(text, gain=0.16 + special.erf(2.5 / sqrt(2)) / 2 * 0.4 * sqrt(2 * pi) * exp(3.125))


def test_the_gain_of_a_correlated_normal_is_its_covariance(solves):
    text = """
        domain x in R^2
        density rho = normal([1, -2], cov=[[2, 0.9], [0.9, 1]])
        unknown phi
        equation -div(rho*grad(phi))/rho = x[1] - expect(x[1])
        report gain = expect(grad(phi))
    """
    solves(text, gain=[2, 0.9])


def test_a_narrow_source(solves):
    text = """
        domain x in [0, 10]
        unknown u
        equation -diff(u, x, 2) = exp(-((x - 3.7)/1e-4)^2)
        boundary u = 0
        report value = u at x = 8
    """
    solves(text, value=1e-4 * sqrt(pi) * 3.7 * 2 / 10)


def test_a_buckled_column_leaves_the_unstable_straight_state(solves):
    text = """
        domain s in [0, 1]
        unknown a
        equation diff(a, s, 2) + 4*sin(a) = 0
        boundary a = 0 where s = 0
        boundary dn(a) = 0
        report tip = abs(a) at s = 1
    """
    solves(text, tip=2 * np.arcsin(sqrt(brentq(lambda m: special.ellipk(m) - 2, 0, 0.99))))
