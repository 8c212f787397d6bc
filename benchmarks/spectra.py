"""Many modes in one to three dimensions, against closed forms and a sine-basis grid.

Errors are relative to the largest eigenvalue. "Miss" is the largest true error of an entry over its stated one.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable

import numpy as np
from harness import describe_machine, print_table
from numpy import pi
from scipy import linalg, optimize, special

import martdsl

N = np.arange(1, 101)
WALLED, FREE = "boundary u = 0", "boundary dn(u) = 0"
DRUM, KINETIC = "-laplacian(u)", "-laplacian(u)/2"


def on_grid(potential: Callable[[np.ndarray], np.ndarray], low: float, high: float, size: int = 1500) -> np.ndarray:
    """The lowest levels of -u''/2 + V u."""
    waves = np.arange(1, size + 1)
    sines = np.sin(np.outer(waves, waves) * pi / (size + 1)) * (2 / (size + 1)) ** 0.5
    kinetic = sines * (waves * pi / (high - low)) ** 2 / 2 @ sines
    return linalg.eigvalsh(kinetic + np.diag(potential(np.linspace(low, high, size + 2)[1:-1])))[:30]


def roots(function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> np.ndarray:
    x = np.linspace(low, high, 2003)
    return np.array([optimize.brentq(function, *x[i : i + 2]) for i in np.flatnonzero(np.diff(function(x) > 0))])


def sums(*levels: np.ndarray) -> list[float]:
    return [sum(parts) for parts in itertools.product(*(axis[:20] for axis in levels))]


def rings(zeros: Callable[[int], np.ndarray], repeats: Callable[[int], int] = lambda m: 1 + (m > 0)) -> list[float]:
    return [zero**2 for order in range(20) for zero in zeros(order) for _ in range(repeats(order))]


def disc() -> list[float]:
    return rings(lambda m: special.jn_zeros(m, 10))


def annulus(order: int) -> np.ndarray:
    j, y = special.jv, special.yv
    return roots(lambda k: j(order, k) * y(order, k / 2) - y(order, k) * j(order, k / 2), 5, 12)


def step(energy: np.ndarray) -> np.ndarray:
    left, right = np.sqrt(energy), np.sqrt(energy - 50 + 0j)
    return (np.sin(left) / left * np.cos(right) + np.cos(left) * np.sin(right) / right).real


# The domain, the operator, the boundary, the count of modes, and at least that many true eigenvalues.
CASES: dict[str, tuple[str, str, str, int, Callable[[], Iterable[float]]]] = {
    "string": ("x in [0, 1]", DRUM, WALLED, 100, lambda: (pi * N) ** 2),
    "robin-rod": (
        *("x in [0, 1]", DRUM, "boundary dn(u) + 3*u = 0", 8),
        lambda: roots(lambda k: np.sin(k - 2 * np.arctan(3 / k)), 0.1, 30) ** 2,
    ),
    "legendre": ("x in [-1, 1]", "-diff((1 - x^2)*diff(u, x), x)", "", 10, lambda: N * (N - 1.0)),
    "step": ("x in [0, 2]", f"{DRUM} + (0 if x < 1 else 50)*u", WALLED, 6, lambda: roots(step, 1, 200)),
    "mathieu": (
        *("x in periodic(0, 2*pi)", f"{DRUM} + 10*cos(2*x)*u", "", 12),
        lambda: [*special.mathieu_a(N[:9] - 1, 5), *special.mathieu_b(N[:9], 5)],
    ),
    "oscillator": ("x in R", f"{KINETIC} + x^2/2*u", "", 30, lambda: N - 0.5),
    "quartic": ("x in R", f"{KINETIC} + x^4*u", "", 20, lambda: on_grid(lambda x: x**4, -7, 7)),
    "tilted-wells": (
        *("x in R", f"{KINETIC} + ((x^2 - 9)^2/4 + x)*u", "", 8),
        lambda: on_grid(lambda x: (x**2 - 9) ** 2 / 4 + x, -9, 9),
    ),
    "morse": (
        *("x in R", f"{KINETIC} + 30*(1 - exp(-x))^2*u", "", 6),
        lambda: 60**0.5 * (N[:8] - 0.5) - (N[:8] - 0.5) ** 2 / 2,
    ),
    "airy": ("x in [0, inf]", f"{DRUM} + x*u", WALLED, 10, lambda: -special.ai_zeros(10)[0]),
    "radial-hydrogen": ("x in [0, inf]", f"{KINETIC} - u/x", WALLED, 4, lambda: -0.5 / N**2),
    "laguerre": ("x in [0, inf]", "-x*diff(u, x, 2) - (2 - x)*diff(u, x)", "", 6, lambda: N - 1.0),
    "disc": ("x in ball(2)", DRUM, WALLED, 20, disc),
    "free-disc": ("x in ball(2)", DRUM, FREE, 20, lambda: [0, *rings(lambda m: special.jnp_zeros(m, 10))]),
    "polar-disc": (
        "r in [0, 1]\ndomain p in periodic(0, 2*pi)",
        *("-diff(u, r, 2) - diff(u, r)/r - diff(u, p, 2)/r^2", f"{WALLED} where r = 1", 12, disc),
    ),
    "annulus": ("x in ball(2) where norm(x) > 0.5", DRUM, WALLED, 9, lambda: rings(annulus)),
    "square": ("x in [0, 1]^2", DRUM, WALLED, 30, lambda: sums((pi * N) ** 2, (pi * N) ** 2)),
    "strip": ("x in [0, 10]\ndomain y in [0, 1]", DRUM, WALLED, 15, lambda: sums((pi * N / 10) ** 2, (pi * N) ** 2)),
    "triangle": (
        *("x in [0, 1]^2 where x[1] + x[2] < 1", DRUM, WALLED, 10),
        lambda: [sum(pair) for pair in itertools.combinations((pi * N) ** 2, 2)],
    ),
    "coupled-oscillators": (
        *("x in R^2", f"{KINETIC} + (x[1]^2 + 2*x[2]^2 + x[1]*x[2])/2*u", "", 21),
        lambda: sums(*np.outer(linalg.eigvalsh([[1, 0.5], [0.5, 2]]) ** 0.5, N - 0.5)),
    ),
    "waveguide": (
        *("x in R\ndomain y in [0, 1]", f"{KINETIC} - 6*sech(x)^2*u", WALLED, 2),
        lambda: pi**2 / 2 - np.array([4.5, 2]),
    ),
    "cube": ("x in [0, 1]^3", DRUM, WALLED, 17, lambda: sums(*[(pi * N) ** 2] * 3)),
    "ball": (
        *("x in ball(3)", DRUM, WALLED, 20),
        lambda: rings(lambda m: roots(lambda k: special.spherical_jn(m, k), m + 1, m + 12), lambda m: 2 * m + 1),
    ),
    "anharmonic-trap": (
        *("x in R^3", f"{KINETIC} + (norm(x)^2/2 + x[1]^4/10)*u", "", 10),
        lambda: sums(on_grid(lambda x: x**2 / 2 + x**4 / 10, -8, 8), N - 0.5, N - 0.5),
    ),
}


def measure(name: str, seeds: int, max_time: float) -> dict[str, object]:
    domain, operator, boundary, modes, levels = CASES[name]
    text = f"domain {domain}\nunknown u\neigenvalue E modes {modes}\nequation {operator} = E*u\n{boundary}"
    truth, runs = np.sort(list(levels()))[:modes], []
    for seed in range(seeds):
        started = time.perf_counter()
        solution = martdsl.loads(text).solve(seed=seed, max_time=max_time)
        value, error = solution.results["E"].value, solution.results["E"].error
        size, stated = np.abs(truth).max(), np.inf if error is None else error
        misses = np.abs(value - truth) / (stated + 1e-10 * size)  # the references' own precision
        figures = time.perf_counter() - started, np.abs(value - truth).max() / size, np.max(stated) / size
        runs.append((solution.status == "converged", np.mean(misses <= 1), misses.max(), *figures))
    converged, held, misses, seconds, true, stated = np.transpose(runs)
    return {
        "problem": f"`{name}`",
        "modes": modes,
        "converged": f"{converged.sum():.0f} of {seeds}",
        "coverage": held.mean(),
        "worst miss": misses.max(),
        "median true error": np.median(true),
        "median stated error": np.median(stated),
        "median seconds": np.median(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-time", type=float, default=30, help="of one run, in seconds")
    options = parser.parse_args()
    print_table([describe_machine()])
    print_table([measure(name, options.seeds, options.max_time) for name in options.names])


if __name__ == "__main__":
    main()
