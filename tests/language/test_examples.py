"""The bundled example of each part of the language, solved and compared with an answer that is found another way."""

from importlib.resources import files

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import martdsl


def bratu_peak():
    return 2 * np.log(np.cosh(optimize.brentq(lambda s: s - 2**0.5 * np.cosh(s / 4), 5, 20) / 4))


def perpetual_put(spots, power=2.5):
    exercise = 100 * power / (1 + power)
    return (100 - exercise) * (np.array(spots) / exercise) ** -power


def bermudan_put(rate=0.06, spread=0.3 * 0.5**0.5):
    """The mean, after half a year, of the better of the payoff and a European put."""

    def at_the_date(z):
        spot = 100 * np.exp(rate / 2 - spread**2 / 2 + spread * z)
        d = (np.log(spot / 100) + rate / 2) / spread + spread / 2
        european = 100 * np.exp(-rate / 2) * stats.norm.cdf(spread - d) - spot * stats.norm.cdf(-d)
        return max(100 - spot, european) * stats.norm.pdf(z)

    return np.exp(-rate / 2) * integrate.quad(at_the_date, -10, 10, limit=200)[0]


def switching_bond():
    """The price is a[k]*exp(-b*r), with b = 1 - exp(-s) at the time s before the end."""

    def rates(s, a):
        b = 1 - np.exp(-s)
        return np.array([[-0.5, 0.5], [2, -2]]) @ a + (0.0002 * b - np.array([0.02, 0.08])) * b * a

    return integrate.solve_ivp(rates, [0, 5], [1, 1], rtol=1e-10).y[:, -1] * np.exp(-0.03 * (1 - np.exp(-5)))


def morse_levels():
    harmonic = 0.02 * (np.arange(3) + 0.5)
    return harmonic - harmonic**2 / 0.8


ANSWERS = {
    "coated-wire": lambda: {"centre": 0.002 - 0.08 * np.log(0.4), "loss": 0.16 * np.pi},
    "ignition": lambda: {"peak": bratu_peak()},
    "perpetual-put": lambda: {"price": perpetual_put([80, 100, 120]), "exercise": [1, 0]},
    "bermudan-put": lambda: {"price": bermudan_put()},
    "resting-string": lambda: {"area": 5 / 3},
    "switching-bond": lambda: {"price": switching_bond()},
    "sagging-beam": lambda: {"sag": 5 / 384},
    "two-channels": lambda: {"E": [0.5 - 0.1**0.5, 0.5 + 0.1**0.5, 1.5 - 0.1**0.5]},
    "tabulated-bond": lambda: {"E": morse_levels()},
    "deterministic-regulator": lambda: {"value": 2},
    "fully-invested": lambda: {"shares": [0, 8 / 13, 5 / 13]},
    "bright-soliton": lambda: {"mu": -9 / 8, "peak": 3**0.5 / 2},
    "call-greeks": lambda: {"vega": 100 * stats.norm.pdf(0.35), "rho": 100 * np.exp(-0.05) * stats.norm.cdf(0.15)},
}
SLACK = 1e-7  # of the references, and of the spline through the Morse potential


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_an_example_has_its_known_answer(name):
    solution = martdsl.load(files("martdsl.problems") / f"{name}.mart").solve()
    assert solution.status == "converged"
    for result, answer in ANSWERS[name]().items():
        found = solution.results[result]
        assert np.all(np.abs(found.value - np.asarray(answer)) <= found.error + SLACK)


@pytest.mark.slow
def test_an_attractive_ground_state_breaks_the_symmetry():
    """On a ring the uniform state solves the equation too, but the soliton of the line has less energy."""
    solution = martdsl.loads("""
domain x in periodic(0, 2*pi)
unknown psi
eigenvalue mu
equation -diff(psi, x, 2)/2 - 10*psi^3 = mu*psi
normalize integral(psi^2) = 1
""").solve()
    assert solution.results["mu"].value == pytest.approx(-100 / 8, rel=1e-6)
