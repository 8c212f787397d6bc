"""Problems on which two orders could agree and both be wrong: hidden features, local optima and tiny values."""

import numpy as np
from numpy import exp, pi, sin, sqrt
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
