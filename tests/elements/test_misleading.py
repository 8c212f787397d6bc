"""Problems on which two orders could agree and both be wrong: hidden features, local optima and tiny values."""

import numpy as np
from numpy import exp, log, pi, sin, sqrt
from scipy import special
from scipy.integrate import quad
from scipy.optimize import brentq


def test_a_value_long_after_it_has_decayed(solves):
    text = """
        domain x in [0, 1]
        time t in [0, 4]
        unknown u
        equation diff(u, t) = diff(u, x, 2)
        initial u = x*(1 - x)
        boundary u = 0
        report value = u at t = 4, x = 0.5
    """
    solves(text, tol=1e-3, value=8 / pi**3 * exp(-4 * pi**2))


def test_a_forcing_close_to_resonance(solves):
    text = """
        domain x in [0, pi]^2
        unknown u
        equation laplacian(u) + 4.9999999*u = sin(x[1])*sin(x[2]) + 1e-7*sin(2*x[1])*sin(x[2])
        boundary u = 0
        report value = u at x = 1
    """
    solves(text, tol=1e-3, value=sin(1) ** 2 / 2.9999999 - sin(2) * sin(1))


def test_the_splitting_of_two_deep_wells(solves):
    text = """
        domain x in [-2, 2]
        unknown u
        eigenvalue E modes 2
        equation -diff(u, x, 2) + (100 if abs(x) < 1 else 0)*u = E*u
        boundary u = 0
        report splitting = E[2] - E[1]
    """

    def mismatch(k, power):
        decay = sqrt(100 - k * k)
        return k / np.tan(k) + decay * np.tanh(decay) ** power

    even, odd = (brentq(mismatch, 2, 3.1, (power,), xtol=1e-15) ** 2 for power in (1, -1))
    solves(text, tol=1e-2, splitting=odd - even)


def test_a_light_distant_mode_of_a_density(solves):
    text = """
        domain x in R
        density rho = 0.999*normal(0, 1) + 0.001*normal(12, 0.5)
        unknown phi
        equation -div(rho*grad(phi))/rho = x - expect(x)
        report spread = expect(grad(phi))
    """
    solves(text, tol=1e-3, spread=0.999 + 0.001 * 144.25 - 0.012**2)


def test_a_distant_source_on_the_whole_line(solves):
    text = """
        domain x in R
        unknown u
        equation -diff(u, x, 2) + u = exp(-x^2) + 1e20*exp(-((x - 43)/0.01)^2)
        report value = u at x = 0
    """
    near = quad(lambda x: exp(-x - x * x), 0, 10)[0]
    solves(text, value=near + 1e18 * sqrt(pi) / 2 * exp(-43 + 0.25e-4))


def test_a_narrow_well_far_from_the_wide_one(solves):
    text = """
        domain x in R
        unknown u
        eigenvalue E
        equation -diff(u, x, 2) + min(x^2, 1e4*(x - 60)^2 - 150)*u = E*u
    """
    solves(text, E=-50)


def test_a_smooth_dimple_far_up_the_side_of_a_trap(solves):
    text = """
        domain x in R
        unknown u
        eigenvalue E
        equation -diff(u, x, 2) + (100*tanh(x/3)^2 - 5000*sech(50*(x - 70))^2)*u = E*u
    """
    solves(text, E=100 - 2500)


def test_a_tiny_absorbing_disc(solves):
    text = """
        domain x in ball(2) where norm(x - [0.5, 0.1]) > 1e-4
        unknown p
        equation laplacian(p) = 0
        boundary p = 0 where norm(x) = 1
        boundary p = 1
        report centre = p at x = 0
    """
    solves(text, tol=1e-3, centre=log(sqrt(0.26)) / log(1e-4 / 0.74))


def test_a_narrow_bump_in_the_data_on_a_circle(solves):
    text = """
        domain x in ball(2)
        unknown u
        equation laplacian(u) = 0
        boundary u = 1 + 500*exp(-norm(x - [0.6, 0.8])^2/1e-6)
        report centre = u at x = 0
    """
    solves(text, tol=1e-3, centre=1 + 500 * special.i0e(2e6))


def test_a_narrow_weight_in_a_report(solves):
    text = """
        domain x in [0, 1]
        unknown u
        equation -diff(u, x, 2) = 2
        boundary u = 0
        report reading = integral(u*(1 + 1e5*exp(-((x - 0.37)/1e-5)^2)))
    """
    solves(text, reading=1 / 6 + sqrt(pi) * (0.37 * 0.63 - 5e-11))


def test_the_best_control_is_in_a_narrow_dip_of_its_cost(solves):
    text = """
        domain x in [0, 1]
        noise W in R
        control a in [-2, 2]
        dynamics dx = a*dt + dW
        cost running 1 + min(a^2, 1e5*(a - 1.37)^2 - 0.5)
        discount 1
        unknown V
        boundary dn(V) = 0
        report value = V at x = 0.5
    """
    solves(text, tol=1e-3, value=0.5)
