"""Five filtering models, each as a `.mart` file and again in plain NumPy. States are (D, n), which NumPy likes best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, stats

from martdsl.symbolic.outline import Floats

type Function = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Model:
    name: str
    text: str  # the noise, the dynamics and the sensor
    interval: float
    rows: int
    start: tuple[Floats, Floats]  # means and deviations
    mean: Function  # of a reading
    noise: Function | None  # its deviations; None for counts
    drift: Function | None = None  # with `shake`, stepped by Heun's rule
    shake: Floats | None = None
    transition: tuple[Floats, Floats] | None = None  # or else an exact step: a matrix, and the root of its noise
    steps: tuple[int, ...] = (1,)  # for each reading; a peer gets the better count, in hindsight
    exact: Callable[[Floats], tuple[Floats, Floats]] | None = None
    reference: int = 0  # particles, where there is no exact answer

    @property
    def times(self) -> Floats:
        return self.interval * np.arange(1, self.rows + 1)

    def prior(self, count: int, rng: np.random.Generator) -> Floats:
        return self.start[0][:, None] + self.start[1][:, None] * rng.standard_normal((len(self.start[0]), count))

    def moved(self, states: Floats, steps: int, rng: np.random.Generator) -> Floats:
        if self.transition:
            return self.transition[0] @ states + self.transition[1] @ rng.standard_normal(states.shape)
        assert self.drift and self.shake is not None
        length, shaken = self.interval / steps, np.flatnonzero(self.shake)
        for _ in range(steps):
            first, pushed = self.drift(states), states.copy()
            pushed[shaken] += (
                length**0.5 * self.shake[shaken, None] * rng.standard_normal((len(shaken), states.shape[1]))
            )
            states = pushed + length / 2 * (first + self.drift(pushed + length * first))
        return states

    def read(self, states: Floats, rng: np.random.Generator) -> Floats:
        mean = self.mean(states)
        return mean + self.noise(states) * rng.standard_normal(mean.shape) if self.noise else 1.0 * rng.poisson(mean)

    def log_likelihood(self, reading: Floats, states: Floats) -> Floats:
        mean = self.mean(states)
        if not self.noise:
            return np.sum(reading[:, None] * np.log(mean) - mean, axis=0)
        noise = self.noise(states)
        return -np.sum(((reading[:, None] - mean) / noise) ** 2 / 2 + np.log(noise), axis=0)

    def simulate(self, seed: int) -> Floats:
        rng = np.random.default_rng(1000 + seed)
        state, readings = self.prior(1, rng), []
        for _ in self.times:
            state = self.moved(state, 50, rng)
            readings.append(self.read(state, rng)[:, 0])
        return np.array(readings)

    def write(self, folder: Path, readings: Floats, reports: str = "") -> Path:
        table = pd.DataFrame(readings, columns=[f"y{i + 1}" for i in range(readings.shape[1])])
        table.assign(t=self.times).to_csv(folder / "track.csv", index=False)
        np.savetxt(folder / "turn.csv", TURN, delimiter=",")
        head = f'domain x in R^{len(self.start[0])}\ntime t in [0, {self.times[-1]}]\nobservations "track.csv"\n'
        start = f"start x ~ normal({self.start[0].tolist()}, {self.start[1].tolist()})\n"
        (folder / "filter.mart").write_text(f"{head}{start}{self.text}\n{reports}")
        return folder / "filter.mart"


def on_grid(
    energy: Function, shake: float, interval: float, likelihood: Callable[..., Floats], readings: Floats
) -> tuple[Floats, Floats]:
    """Means and variances of independent coordinates that start standard normal, by Bayes's rule on a grid."""
    grid, side = np.linspace(-7, 7, 1401, retstep=True)
    hop = np.clip(np.diff(energy(grid)) / shake**2, -2, 2)
    rates = shake**2 / (2 * side**2) * (np.diag(np.exp(-hop), -1) + np.diag(np.exp(hop), 1))
    step, density, moments = (
        linalg.expm(interval * (rates - np.diag(rates.sum(axis=0)))),
        stats.norm.pdf(grid)[:, None],
        [],
    )
    for reading in readings:
        density = step @ density * likelihood(reading, grid[:, None])
        density /= density.sum(axis=0)
        moments.append([grid @ density, grid**2 @ density - (grid @ density) ** 2])
    return np.array(moments)[:, 0], np.array(moments)[:, 1]


def volatility(readings: Floats) -> tuple[Floats, Floats]:
    means, variances = on_grid(
        lambda x: 0.025 * x**2, 0.3, 1, lambda y, x: stats.norm.pdf(y, 0, np.exp(x / 2)), readings
    )
    return means, np.sqrt(variances)


def washboards(readings: Floats) -> tuple[Floats, Floats]:
    """The coordinates are independent once they are turned back."""
    likelihood = partial(stats.norm.pdf, scale=0.7)
    means, variances = on_grid(lambda x: x**2 / 4 + np.cos(2 * x) / 2, 0.8, 0.3, likelihood, readings @ TURN.T)
    return means @ TURN, np.sqrt(variances @ TURN**2)


def constant(*values: float) -> Function:
    return lambda states: np.array(values)[:, None]


TURN = stats.ortho_group.rvs(8, random_state=0)
COAST = (
    np.kron([[1, 1], [0, 1.0]], np.eye(2)),
    np.linalg.cholesky(0.04 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))),
)
MODELS = {
    "volatility": Model(
        "stochastic volatility, 1 state",
        "noise W in R^1\ndynamics dx = -0.05*x*dt + 0.3*dW\nobserve y ~ normal(0, exp(x/2))",
        interval=1,
        rows=300,
        start=(np.zeros(1), np.ones(1)),
        mean=np.zeros_like,
        noise=lambda x: np.exp(x / 2),
        transition=(np.exp([[-0.05]]), np.sqrt([[0.9 * (1 - np.exp(-0.1))]])),
        exact=volatility,
    ),
    "pendulum": Model(
        "pendulum seen from the side, 2 states",
        "noise W in R\ndynamics dx = [x[2], -9.81*sin(x[1]) - 0.1*x[2]]*dt + [0, 0.5]*dW\n"
        "observe y ~ normal(sin(x[1]), 0.3)",
        interval=0.125,
        rows=80,
        start=(np.array([1.5, 0]), np.array([0.3, 0.3])),
        mean=lambda x: np.sin(x[:1]),
        noise=constant(0.3),
        drift=lambda x: np.array([x[1], -9.81 * np.sin(x[0]) - 0.1 * x[1]]),
        shake=np.array([0, 0.5]),
        steps=(4, 8),
        reference=200_000,
    ),
    "counts": Model(
        "predators and prey from counts, 2 states",
        "noise W in R^2\ndynamics dx = [1 - exp(x[2]), exp(x[1]) - 1]*dt + 0.15*dW\nobserve y ~ poisson(30*exp(x))",
        interval=0.5,
        rows=50,
        start=(np.array([0.5, 0]), np.array([0.3, 0.3])),
        mean=lambda x: 30 * np.exp(x),
        noise=None,
        drift=lambda x: np.array([1 - np.exp(x[1]), np.exp(x[0]) - 1]),
        shake=np.array([0.15, 0.15]),
        steps=(4, 8),
        reference=300_000,
    ),
    "radar": Model(
        "range and bearing, 4 states",
        "noise W in R^2\ndynamics dx = [x[3], x[4], 0, 0]*dt + 0.2*[0, 0, dW[1], dW[2]]\n"
        "observe y ~ normal([sqrt(x[1]^2 + x[2]^2), atan(x[2]/x[1])], [0.05, 0.03])",
        interval=1,
        rows=30,
        start=(np.array([30, 0, 1.0, 0]), np.array([1, 1, 0.3, 0.3])),
        mean=lambda x: np.array([np.hypot(x[0], x[1]), np.arctan(x[1] / x[0])]),
        noise=constant(0.05, 0.03),
        transition=COAST,
        reference=3_000_000,
    ),
    "washboards": Model(
        "turned washboards, 8 states",
        'param Q = load("turn.csv")\nnoise W in R^8\ndynamics dx = (sin(2*Q @ x) @ Q - x/2)*dt + 0.8*dW\n'
        "observe y ~ normal(x, 0.7)",
        interval=0.3,
        rows=30,
        start=(np.zeros(8), np.ones(8)),
        mean=lambda x: x,
        noise=constant(0.7),
        drift=lambda x: TURN.T @ np.sin(2 * TURN @ x) - x / 2,
        shake=np.full(8, 0.8),
        steps=(2, 4),
        exact=washboards,
    ),
}
