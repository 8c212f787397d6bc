"""The answers of more time-dependent and control problems. A function is named after its problem's file."""

import numpy as np
from collocation import Interval
from scipy import integrate, linalg, optimize, stats

Answers = dict[str, float]
NORMAL = stats.norm()


def _call(forward: float, strike: float, spread: float) -> float:
    upper = np.log(forward / strike) / spread + spread / 2
    return forward * NORMAL.cdf(upper) - strike * NORMAL.cdf(upper - spread)


def digital_option() -> Answers:
    spread, discount = 0.3 * np.sqrt(0.75), np.exp(-0.04 * 0.75)
    lower = np.log(100 / discount / 105) / spread - spread / 2
    return {"price": discount * NORMAL.cdf(lower), "delta": discount * NORMAL.pdf(lower) / (100 * spread)}


def asian_option() -> Answers:
    variance = 0.25**2 / 3
    return {"price": np.exp(-0.05) * _call(52 * np.exp((0.05 - 0.25**2 / 2 + variance) / 2), 50, np.sqrt(variance))}


def uncertain_volatility() -> Answers:
    """The payoff is convex, so the highest volatility is the dearest."""
    return {"price": np.exp(-0.01) * (_call(42 * np.exp(0.01), 40, 0.35 * np.sqrt(0.5)) + 40) - 42}


def fisher_front() -> Answers:
    return {"front": (1 + np.exp(5 / np.sqrt(6) - 5 * 3 / 6)) ** -2}


def porous_medium() -> Answers:
    return {"level": 2 ** (-1 / 3) * (1 - 0.4**2 / (12 * 2 ** (2 / 3)))}


def relaxing_density() -> Answers:
    drift = np.array([[0, 1], [-1, -0.8]])
    flow, settled = linalg.expm(1.5 * drift), linalg.solve_continuous_lyapunov(drift, -np.diag([0, 1.0]))
    covariance = settled + flow @ (np.eye(2) / 4 - settled) @ flow.T
    return {"height": stats.multivariate_normal(flow[:, 0], covariance).pdf([0.2, -0.3])}


def daily_wave() -> Answers:
    phase = 0.1 * np.sqrt(np.pi / 86400 / 7e-7)
    return {"inside": 8 * np.exp(-phase) * np.cos(phase)}


def log_investor() -> Answers:
    """J = (3 + time left) log(w) + a function of time."""
    growth = 0.02 + (0.05 / 0.25) ** 2 / 2
    rest = integrate.quad(lambda weight: growth * weight - np.log(weight) - 1, 3, 5)[0]
    return {"value": 5 * np.log(10) + rest, "spent": 10 / 5}


def ramsey_growth() -> Answers:
    share = 0.4
    rate = (0.05 + (1 - share) * (0.08 + share * 0.1**2 / 2)) / share
    return {"value": rate**-share * (3 ** (1 - share) / (1 - share) + 1 / 0.05), "spent": 3 * rate}


def double_well_control() -> Answers:
    line = Interval(-3.2, 3.2, 110)
    generator = line.operator(0.5, 2 * line.x * (1 - line.x**2))
    matrix, extension, free = line.restrict(generator, {0: line.first[0], -1: line.first[-1]})
    final = extension @ linalg.expm(matrix) @ np.exp(-((line.x[free] - 1) ** 2))
    value, slope = line.at(-1) @ final, line.at(-1) @ line.first @ final
    return {"value": -np.log(value), "push": slope / value}


def stirred_ring() -> Answers:
    rates = np.array([-0.5 - 0.1j, -0.1 - 1.5j])
    waves = np.array([-1j * np.exp(6j), np.exp(1j) / 2]) * np.exp(2 * rates)
    return {"level": 1 + waves.sum().real, "change": (rates @ waves).real}


def dividends() -> Answers:
    """Nothing is paid below a threshold, where the slope is 1, and the most above it."""
    up, down = np.sort(np.roots([1.2**2 / 2, 1, -0.2]))[::-1]
    paying = np.roots([1.2**2 / 2, -1, -0.2]).min()

    def value(x: float, threshold: float) -> float:
        return (np.exp(up * x) - np.exp(down * x)) / (up * np.exp(up * threshold) - down * np.exp(down * threshold))

    return {"value": value(1, optimize.brentq(lambda level: value(level, level) - 2 / 0.2 - 1 / paying, 1, 9))}


ALL = [
    digital_option,
    asian_option,
    uncertain_volatility,
    fisher_front,
    porous_medium,
    relaxing_density,
    daily_wave,
    log_investor,
    ramsey_growth,
    double_well_control,
    stirred_ring,
    dividends,
]
