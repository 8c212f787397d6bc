"""Spectra against closed forms."""

import numpy as np
from numpy import pi, sqrt
from scipy import special
from scipy.optimize import brentq


def test_thirty_modes_of_a_string(solves):
    text = """
        domain x in [0, 2]
        unknown u
        eigenvalue k modes 30
        equation diff(u, x, 2) + k^2*u = 0
        boundary u = 0 where x = 0
        boundary dn(u) = 0
    """
    solves(text, k=(np.arange(30) + 0.5) * pi / 2)


def test_repeated_levels_of_a_plane_oscillator(solves):
    text = """
        domain x in R^2
        unknown psi
        eigenvalue E modes 6
        equation -laplacian(psi)/2 + 2*dot(x, x)*psi = E*psi
        report spread = expect(dot(x, x))
    """
    solves(text, E=[2, 4, 4, 6, 6, 6], spread=0.5)


def test_a_ring_has_a_zero_level_and_pairs(solves):
    text = """
        domain a in periodic(0, 2*pi)
        unknown u
        eigenvalue E modes 5
        equation -diff(u, a, 2) = E*u
    """
    solves(text, E=[0, 1, 1, 4, 4])


def test_sloshing_modes_of_a_half_disc(solves):
    text = """
        domain x in ball(2) where x[2] > 0
        unknown p
        eigenvalue mu modes 4
        equation -laplacian(p) = mu*p
        boundary dn(p) = 0
    """
    solves(text, mu=[0, *(special.jnp_zeros(n, 1)[0] ** 2 for n in (1, 2, 0))])


def test_a_sector_with_an_inner_corner(solves):
    text = """
        domain x in ball(2) where x[1] < 0 or x[2] > 0
        unknown u
        eigenvalue E
        equation -laplacian(u) = E*u
        boundary u = 0
    """
    solves(text, E=brentq(lambda k: special.jv(2 / 3, k), 3, 4) ** 2)


def test_complex_levels_of_a_drift_round_a_ring(solves):
    text = """
        domain a in periodic(0, 2*pi)
        unknown p
        eigenvalue L modes 3
        equation -diff(p, a, 2) + 3*diff(p, a) + p = L*p
    """
    solves(text, L=[1, 2, 2])


def test_a_weight_that_vanishes_in_part(solves):
    text = """
        domain x in [0, 3]
        unknown u
        eigenvalue E
        equation -diff(u, x, 2) = E*(x < 1)*u
        boundary u = 0
    """
    solves(text, E=brentq(lambda k: np.tan(k) + 2 * k, 1.6, 3) ** 2)


def test_a_finite_well_in_si_units(solves):
    text = """
        param hbar = 1.0546e-34
        param m = 6.1e-32
        domain z in R
        unknown psi
        eigenvalue E
        equation -hbar^2/(2*m)*diff(psi, z, 2) + (0 if abs(z) < 4e-9 else 4e-20)*psi = E*psi
    """
    unit = 1.0546e-34**2 / (2 * 6.1e-32 * 4e-9**2)
    solves(text, E=unit * brentq(lambda k: k * np.tan(k) - sqrt(4e-20 / unit - k * k), 0.1, 1.57) ** 2)


def test_hydrogen_with_angular_momentum(solves):
    text = """
        domain r in [0, inf]
        unknown u
        eigenvalue E modes 3
        equation -diff(u, r, 2)/2 + (1/r^2 - 1/r)*u = E*u
        boundary u = 0
        report radius = expect(r)
    """
    solves(text, E=-0.5 / np.array([2, 3, 4]) ** 2, radius=5)


def test_legendre_s_equation_needs_no_condition(solves):
    text = """
        domain x in [-1, 1]
        unknown P
        eigenvalue L modes 5
        equation -diff((1 - x^2)*diff(P, x), x) = L*P
    """
    solves(text, L=[0, 2, 6, 12, 20])


def test_a_cooled_box(solves):
    text = """
        domain x in box([0, 0, 0], [1, 2, 3])
        unknown T
        eigenvalue rate
        equation -laplacian(T) = rate*T
        boundary dn(T) + 2*T = 0
    """
    roots = [brentq(lambda k, side=side: k * np.tan(k * side / 2) - 2, 0, 3.14 / side) for side in (1, 2, 3)]
    solves(text, rate=np.sum(np.square(roots)))


def test_a_bright_soliton(solves):
    text = """
        domain x in R
        unknown u
        eigenvalue mu
        equation -diff(u, x, 2)/2 - u^3 = mu*u
        normalize integral(u^2) = 3
    """
    solves(text, mu=-9 / 8)


def test_two_coupled_strings(solves):
    text = """
        domain x in [0, pi]
        unknown u, v
        eigenvalue E modes 4
        equation -diff(u, x, 2) + (u - v) = E*u
        equation -diff(v, x, 2) + (v - u) = E*v
        boundary u = 0
        boundary v = 0
    """
    solves(text, E=[1, 3, 4, 6])


def test_decay_rates_under_a_strong_drift(solves):
    text = """
        domain x in [0, 1]
        unknown c
        eigenvalue rate modes 3
        equation -diff(c, x, 2) + 30*diff(c, x) = rate*c
        boundary c = 0
    """
    solves(text, rate=225 + (pi * np.arange(1, 4)) ** 2)
