"""Parabolic problems and control, against closed forms."""

import numpy as np
from numpy import exp, log, pi, sin, sqrt, tanh
from scipy import linalg, special

import martdsl

ODD = np.arange(1, 400, 2)


def test_a_quenched_slab_has_incompatible_data(solves):
    text = """
        domain x in [0, 0.02]
        time t in [0, 10]
        unknown T
        equation 7800*460*diff(T, t) = 45*diff(T, x, 2)
        initial T = 800
        boundary T = 20
        report middle = T at t = [0, 1, 10], x = 0.01
        report face = T at t = 5, x = 0
    """
    rates = 45 / (7800 * 460) * (ODD * pi / 0.02) ** 2
    later = [20 + 780 * np.sum(4 / (pi * ODD) * sin(ODD * pi / 2) * exp(-rates * t)) for t in (1, 10)]
    solves(text, middle=[800, *later], face=20)


def test_a_put_and_its_greeks(solves):
    text = """
        domain S in [0, inf]
        time t in [0, 0.5]
        unknown V
        equation diff(V, t) + 0.045*S^2*diff(V, S, 2) + 0.04*S*diff(V, S) = 0.04*V
        terminal V = max(50 - S, 0)
        report price = V at t = 0, S = 48
        report gamma = diff(V, S, 2) at t = 0, S = 48
        report payoff = V at t = 0.5, S = 48
    """
    spread = 0.3 * sqrt(0.5)
    d = (log(48 / 50) + 0.085 * 0.5) / spread
    price = 50 * exp(-0.02) * special.ndtr(spread - d) - 48 * special.ndtr(-d)
    solves(text, price=price, gamma=exp(-d * d / 2) / (sqrt(2 * pi) * 48 * spread), payoff=2)


def test_a_flux_that_is_switched_off(solves):
    text = """
        domain x in [0, inf]
        time t in [0, 1]
        unknown T
        equation diff(T, t) = diff(T, x, 2)
        initial T = 0
        boundary dn(T) = 100 if t < 0.01 else 0
        report face = T at t = 1, x = 0
        report heat = integral(T) at t = 1
    """
    solves(text, face=200 / sqrt(pi) * (1 - sqrt(0.99)), heat=1)


def test_a_bistable_front(solves):
    text = """
        domain x in R
        time t in [0, 10]
        unknown u
        equation diff(u, t) = diff(u, x, 2) + u*(1 - u)*(u - 0.25)
        initial u = 1/(1 + exp(x/sqrt(2)))
        report value = u at t = 10, x = 4
    """
    solves(text, value=1 / (1 + exp(4 / sqrt(2) - 2.5)))


def test_a_viscous_shock(solves):
    text = """
        domain x in [-1, 2]
        time t in [0, 1]
        unknown u
        equation diff(u, t) + u*diff(u, x) = 0.02*diff(u, x, 2)
        initial u = (1 - tanh(x/0.08))/2
        boundary u = (1 - tanh((x - t/2)/0.08))/2
        report value = u at t = 1, x = 0.52
    """
    solves(text, tol=1e-3, value=(1 - tanh(0.25)) / 2)


def test_a_cooling_disc(solves):
    text = """
        domain x in ball(2)
        time t in [0, 0.2]
        unknown u
        equation diff(u, t) = laplacian(u)
        initial u = 1
        boundary u = 0
        report heat = integral(u) at t = 0.2
    """
    roots = special.jn_zeros(0, 20)
    solves(text, tol=1e-3, heat=4 * pi * np.sum(exp(-0.2 * roots**2) / roots**2))


def test_transport_round_a_ring(solves):
    text = """
        domain x in periodic(0, 2*pi)
        time t in [0, 5]
        unknown u
        equation diff(u, t) + 2*diff(u, x) = 0
        initial u = exp(sin(x))
        report value = u at t = 5, x = 1
    """
    solves(text, value=exp(sin(-9)))


def test_a_mobile_and_a_bound_species(solves):
    text = """
        domain x in [0, pi]
        time t in [0, 2]
        unknown a, b
        equation diff(a, t) = diff(a, x, 2) - 3*a + b
        equation diff(b, t) = 3*a - b
        initial a = sin(x)
        initial b = 0
        boundary a = 0
        report bound = integral(b) at t = 2
    """
    solves(text, bound=2 * linalg.expm(2 * np.array([[-4, 1], [3, -1]]))[1, 0])


def test_growth_that_switches_between_regimes(solves):
    text = """
        domain S in [0, inf]
        time t in [0, 1]
        regime k in 1..2 rates [[-1, 1], [2, -2]]
        param mu = [0.1, -0.2]
        param sigma = [0.15, 0.4]
        noise W in R
        dynamics dS = mu[k]*S*dt + sigma[k]*S*dW
        reward terminal S^2
        unknown V
        report moment = V at t = 0, S = 1, k = 2
    """
    solves(text, moment=linalg.expm([[-1 + 0.2225, 1], [2, -2 - 0.24]])[1].sum())


def test_the_quickest_exit_with_a_bounded_push(solves):
    text = """
        domain x in [-1, 1]
        noise W in R
        control a in [-2, 2]
        dynamics dx = a*dt + dW
        cost running 1
        unknown T
        boundary T = 0
        report time = T at x = 0
    """
    solves(text, time=0.5 - (1 - exp(-4)) / 8)


def test_a_walk_without_noise(solves):
    text = """
        domain x in [0, 3]
        control a in [-1, 1]
        dynamics dx = (1 + x)*a*dt
        cost running 1
        unknown T
        boundary T = 0
        report time = T at x = [0.5, 2]
    """
    solves(text, tol=1e-3, time=[log(1.5), log(4 / 3)])


def test_a_share_that_meets_its_bound(solves):
    text = """
        domain w in [0, inf]
        time t in [0, 3]
        noise W in R
        control share in [0, 1]
        dynamics dw = w*(0.01 + 0.06*share)*dt + 0.2*w*share*dW
        reward terminal sqrt(w)
        unknown V
        report value = V at t = 0, w = 4
        report invested = share at t = 0, w = 4
    """
    solves(text, value=2 * exp(3 * (0.035 - 0.005)), invested=1)


def test_a_density_relaxes_far_from_where_it_began(solves):
    text = """
        domain x in R
        time t in [0, 3]
        unknown p
        equation diff(p, t) = diff(x*p, x) + diff(p, x, 2)/2
        initial p = exp(-(x - 10)^2/0.02)/sqrt(0.02*pi)
        report mean = integral(x*p) at t = 3
        report mass = integral(p) at t = 3
    """
    solves(text, tol=1e-3, mean=10 * exp(-3), mass=1)


def test_a_wave_as_a_system(solves):
    text = """
        domain x in [0, 1]
        time t in [0, 2.3]
        unknown u, v
        equation diff(u, t) = v
        equation diff(v, t) = diff(u, x, 2)
        initial u = sin(pi*x)
        initial v = 0
        boundary u = 0
        report value = u at t = 2.3, x = 0.5
    """
    solves(text, tol=1e-3, value=np.cos(2.3 * pi))


def test_a_tracer_breaks_through_a_column(solves):
    text = """
        domain x in [0, inf]
        time t in [0, 10]
        unknown c
        equation diff(c, t) = 0.01*diff(c, x, 2) - diff(c, x)
        initial c = 0
        boundary c = 1
        report front = c at t = 10, x = 10
    """
    solves(text, tol=1e-3, front=(1 + special.erfcx(10 / sqrt(0.1))) / 2)


def test_a_gas_spreads_with_a_sharp_edge(solves):
    text = """
        domain x in [-6, 6]
        time t in [1, 2]
        unknown u
        equation diff(u, t) = diff(u^2, x, 2)
        initial u = max(1 - x^2/12, 0)
        boundary u = 0
        report top = u at t = 2, x = 0
    """
    solves(text, tol=1e-3, top=2 ** (-1 / 3))


def test_a_shock_without_viscosity(solves):
    text = """
        domain x in [-1, 2]
        time t in [0, 1]
        unknown u
        equation diff(u, t) + diff(u^2/2, x) = 0
        initial u = 2 if x < 0 else 1
        boundary u = 2 where x = -1
        report mass = integral(u) at t = 1
    """
    solves(text, tol=1e-2, mass=5.5)


def test_a_bond_under_a_rate_that_touches_zero(solves):
    text = """
        domain r in [0, inf]
        time t in [0, 5]
        unknown P
        equation diff(P, t) + 0.2*(0.03 - r)*diff(P, r) + 0.02*r*diff(P, r, 2) = r*P
        terminal P = 1
        report price = P at t = 0, r = 0.02
    """
    root = sqrt(0.12)
    below = (root + 0.2) * np.expm1(5 * root) + 2 * root
    factor = (2 * root * exp(2.5 * (root + 0.2)) / below) ** 0.3
    solves(text, price=factor * exp(-0.04 * np.expm1(5 * root) / below))


def test_a_spill_drifts_downstream(solves):
    text = """
        domain x in R
        time t in [0, 3600]
        unknown c
        equation diff(c, t) + 0.5*diff(c, x) = 2*diff(c, x, 2)
        initial c = 1 if abs(x) < 10 else 0
        report peak = c at t = 3600, x = 1800
    """
    solves(text, tol=1e-3, peak=special.erf(10 / sqrt(8 * 3600)))


def test_an_insulated_rod_keeps_its_heat(solves):
    text = """
        domain x in [0, 1]
        time t in [0, 0.1]
        unknown u
        equation diff(u, t) = div((1 + u^2)*grad(u))
        initial u = abs(x - 0.3)
        boundary dn(u) = 0
        report heat = integral(u) at t = 0.1
        report gained = integral(u) - 0.29 at t = 0.1
    """
    solves(text, heat=0.29, gained=0)


def test_a_perpetual_put(solves):
    text = """
        domain S in [0, inf]
        noise W in R
        dynamics dS = 0.06*S*dt + 0.2*S*dW
        discount 0.06
        stop reward max(40 - S, 0)
        unknown V
        report price = V at S = 36
    """
    solves(text, price=10 * 1.2**-3)


def test_a_regulator(solves):
    text = """
        domain x in R
        time t in [0, 2]
        noise W in R
        control a in R
        dynamics dx = a*dt + 0.5*dW
        cost running x^2 + a^2
        unknown V
        report value = V at t = 0, x = 1
        report push = a at t = 0, x = 1
    """
    solves(text, value=tanh(2) + log(np.cosh(2)) / 4, push=-tanh(2))


def test_the_exercise_region_has_no_holes():
    text = """
        domain S in [0, inf]
        time t in [0, 1]
        noise W in R
        dynamics dS = 0.06*S*dt + 0.2*S*dW
        discount 0.06
        stop reward max(40 - S, 0)
        unknown V
        report price = V at t = 0, S = 40
    """
    prices = np.linspace(10, 39, 400)
    stopped = martdsl.loads(text).solve().eval("stopped", S=prices, t=0)
    assert stopped[prices < 31.5].all()  # a binomial tree puts the boundary at 32.9
    assert not stopped[prices > 34].any()
    assert np.all(np.diff(stopped) <= 0)
