"""The true answers of the problems in this folder. Nothing here uses martdsl. A function is named after its file."""

import numpy as np
import tables
from collocation import Floats
from references import Answers, Reference, closed_form, refined
from scipy import integrate, linalg, special, stats

ANSWERS: dict[str, Reference] = {}


def answer(reference: Reference) -> Reference:
    ANSWERS[reference.__name__.replace("_", "-")] = reference
    return reference


@answer
@closed_form
def bouncing_neutron() -> Answers:
    mass, gravity = 1.67492750e-27, 9.80665
    heights = -special.ai_zeros(3)[0] * (1.054571817e-34**2 / (2 * mass**2 * gravity)) ** (1 / 3)
    levels = mass * gravity * heights
    return {"E": levels, "levels": levels / 1.602176634e-31, "height": 2 * heights[0] / 3}


@answer
@closed_form
def hooke_atom() -> Answers:
    """At k = 1/4 the ground state is (1 + |r1 - r2|/2) times a Gaussian."""
    return {"E": 2.0}


@answer
@refined(20, 30)
def transmon(size: int) -> Answers:
    """In the basis of charges, where the cosine couples neighbours."""
    levels = linalg.eigvalsh_tridiagonal(np.arange(-size, size + 1.0) ** 2, np.full(2 * size, -12.5 / 2))[:3]
    return {"E": levels, "f01": levels[1] - levels[0], "anharmonicity": np.diff(levels, 2)[0]}


@answer
@closed_form
def bare_reactor() -> Answers:
    buckling = (special.jn_zeros(0, 1)[0] / 90) ** 2 + (np.pi / 200) ** 2
    return {"k": 0.027 / (0.025 + 1.2 * buckling)}


@answer
@closed_form
def hanging_chain() -> Answers:
    frequencies = special.jn_zeros(0, 2) / 2 * np.sqrt(9.81 / 2)
    return {"ω": frequencies, "period": 2 * np.pi / frequencies[0]}


@answer
@closed_form
def catalyst_pellet() -> Answers:
    slope = 6 / np.tanh(6) - 1
    return {"effectiveness": 3 * slope / 36 / (1 + slope / 20)}


@answer
@closed_form
def triangular_duct() -> Answers:
    side, forcing = 2e-3, 500 / 1e-3
    return {"Q": np.sqrt(3) * forcing * side**4 / 320, "peak": forcing * side**2 / 36}


@answer
@closed_form
def double_layer() -> Answers:
    return {"charge": 2 * np.sinh(2), "outer": 4 * np.arctanh(np.tanh(1) / np.e)}


@answer
@closed_form
def heston_call() -> Answers:
    """Lewis's integral of the characteristic function."""
    rate, speed, level, wildness, correlation = 0.03, 2, 0.04, 0.3, -0.7

    def integrand(frequency: float) -> float:
        u = frequency - 0.5j
        pull = speed - 1j * correlation * wildness * u
        root = np.sqrt(pull**2 + wildness**2 * (u**2 + 1j * u))
        ratio, decay = (pull - root) / (pull + root), np.exp(-root)
        exponent = speed * level * (pull - root - 2 * np.log((1 - ratio * decay) / (1 - ratio)))
        exponent += 0.04 * (pull - root) * (1 - decay) / (1 - ratio * decay)
        return np.exp(1j * frequency * rate + exponent / wildness**2).real / (frequency**2 + 0.25)

    return {"price": 100 - 100 * np.exp(-rate / 2) / np.pi * integrate.quad(integrand, 0, 400, limit=400)[0]}


@answer
@closed_form
def barrier_call() -> Answers:
    """The call less its image in the barrier. The delta is a complex step."""
    rate, volatility, horizon = 0.05, 0.25, 0.5
    spread = volatility * np.sqrt(horizon)

    def call(spot: complex) -> complex:
        upper = (np.log(spot / 100) + rate * horizon) / spread + spread / 2
        return spot * special.ndtr(upper) - 100 * np.exp(-rate * horizon) * special.ndtr(upper - spread)

    spot = 100 + 1e-6j
    price = call(spot) - (90 / spot) ** (2 * rate / volatility**2 - 1) * call(90**2 / spot)
    return {"price": price.real, "delta": price.imag / spot.imag}


@answer
@closed_form
def best_of_call() -> Answers:
    stock = stats.lognorm(0.2 * np.sqrt(3), scale=100 * np.exp(3 * (0.05 - 0.1 - 0.02)))
    return {"price": np.exp(-0.15) * integrate.quad(lambda level: 1 - stock.cdf(level) ** 20, 100, 3000)[0]}


@answer
@closed_form
def gaussian_bond() -> Answers:
    speeds, covariance = 0.05 * np.arange(1, 41), 0.004**2 * linalg.toeplitz(np.exp(-np.arange(40) / 5))

    def variance_rate(remaining: float) -> float:
        durations = -np.expm1(-speeds * remaining) / speeds
        return durations @ covariance @ durations

    return {"yield": 0.03 - integrate.quad(variance_rate, 0, 10)[0] / 20}


@answer
@closed_form
def consolidation() -> Answers:
    roots = np.pi * (np.arange(50) + 0.5)
    terms = 2 / roots * np.exp(-(roots**2) * 2 * 5 / 25)
    return {"base": 100 * terms @ np.sin(roots), "degree": 1 - np.sum(terms / roots)}


def _riccati(drift: Floats, gain: Floats, cost: Floats, noise: Floats, final: Floats, span: float) -> Floats:
    """The value at the start is x'Px + c. Returns P's entries, then c."""

    def rate(_: float, state: Floats) -> Floats:
        form = state[:-1].reshape(drift.shape)
        return np.append(drift.T @ form + form @ drift - form @ gain @ form + cost, np.trace(noise @ form))

    return integrate.solve_ivp(rate, (0, span), np.append(final, 0), "DOP853", rtol=1e-12, atol=1e-14).y[:, -1]


@answer
@closed_form
def liquidation() -> Answers:
    one = np.eye(1)
    shortfall = _riccati(0 * one, one / 0.01, 0.1 * one, 0 * one, one, 1)[0]
    return {"shortfall": shortfall, "rate": shortfall / 0.01}


@answer
@closed_form
def consumption() -> Answers:
    aversion, sharpe = 2, 0.05 / 0.2
    spent = (0.1 - (1 - aversion) * (0.02 + sharpe**2 / (2 * aversion))) / aversion
    return {"value": spent**-aversion / (1 - aversion), "spent": spent, "invested": sharpe / (0.2 * aversion)}


@answer
@closed_form
def cart_pole() -> Answers:
    drift = np.array([[0, 1, 0, 0], [0, -0.18, 2.67, 0], [0, 0, 0, 1], [0, -0.45, 31.18, 0]])
    push, state, discount = np.array([0, 1.82, 0, 4.55]), np.array([0.2, 0, 0.1, 0]), 0.5
    form = linalg.solve_continuous_are(drift - discount / 2 * np.eye(4), push[:, None], np.diag([1, 0, 1, 0]), 0.1)
    gusts = 0.1**2 * (form[1, 1] + form[3, 3]) / discount
    return {"cost": state @ form @ state + gusts, "force": -push @ form @ state / 0.1}


@answer
@closed_form
def platoon() -> Answers:
    cars, gaps = np.eye(15), np.diff(np.eye(15), axis=0)
    speeds, cost = np.kron(np.diag([0, 1]), cars), linalg.block_diag(10 * gaps.T @ gaps, cars)
    solved = _riccati(np.kron([[0, 1], [0, -1]], cars), speeds, cost, 0.3**2 * speeds, 0 * speeds, 3)
    state = np.r_[np.sin(np.arange(1, 16)) / 2, np.zeros(15)]
    return {"cost": state @ solved[:-1].reshape(30, 30) @ state + solved[-1]}


@answer
@refined(20_001, 40_001)
def langevin_variance(size: int) -> Answers:
    """In one dimension the gain is a flux over the density."""
    x = np.linspace(-7, 3, size)
    density = stats.loggamma.pdf(x, 4, loc=-np.log(2))
    source = density * (x - special.digamma(4) + np.log(2))
    from_left = -integrate.cumulative_simpson(source, x=x, initial=0)
    from_right = integrate.cumulative_simpson(source[::-1], x=-x[::-1], initial=0)[::-1]
    gain = np.where(x < 0.5, from_left, from_right) / density
    return {"variance": 2 * integrate.simpson(density * gain**2, x=x), "slope": np.interp(0.5, x, gain)}


@answer
@closed_form
def ensemble_gain() -> Answers:
    return {"K": linalg.toeplitz(0.8 ** np.arange(30))[:, :5].mean(axis=1)}


@answer
@closed_form
def radar_track() -> Answers:
    """Kalman's filter. The two axes share one covariance."""
    mean, covariance, now = np.array([[1000.0, 2000], [10, -5]]), np.diag([400.0, 9]), 0.0
    for time, *reading in tables.radar().to_numpy():
        step, now = time - now, time
        move = np.array([[1, step], [0, 1]])
        noise = 0.5 * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        mean, covariance = move @ mean, move @ covariance @ move.T + noise
        gain = covariance[:, 0] / (covariance[0, 0] + 25)
        mean, covariance = mean + np.outer(gain, reading - mean[0]), covariance - np.outer(gain, covariance[0])
    return {"velocity": mean[1], "spread": np.sqrt(covariance[0, 0])}


@answer
@refined(200, 400)
def stochastic_volatility(size: int) -> Answers:
    """Bayes's rule on a grid, with the exact transition of a day."""
    h, spread, memory = np.linspace(-7, 7, size), 0.25 / np.sqrt(0.1), np.exp(-0.05)
    belief, day = stats.norm.pdf(h, 0, spread), stats.norm.pdf(h[:, None], memory * h, spread * np.sqrt(1 - memory**2))
    for reading in tables.returns()["y"]:
        belief = day @ belief * stats.norm.pdf(reading, 0, np.exp(h / 2))
        belief /= belief.sum()
    return {"volatility": belief @ np.exp(h / 2)}
