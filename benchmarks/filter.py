"""The feedback particle filter against a bootstrap filter and Kalman's, on tracks whose exact posterior is known."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, stats

import martdsl
from martdsl.symbolic.outline import Floats

INTERVAL, READINGS, SUBSTEPS = 0.25, 40, 25
TIMES = INTERVAL * np.arange(1, READINGS + 1)
TRACKS = 5


class Model(NamedTuple):
    """dx = drift(x) dt + shake dW from a standard normal, read as x plus noise. The coordinates do not interact."""

    name: str
    dimension: int
    drift: np.polynomial.Polynomial
    shake: float
    noise: float

    def text(self) -> str:
        drift = " + ".join(f"({c})*x^{power}" for power, c in enumerate(self.drift.coef) if c)
        return (
            f"domain x in R^{self.dimension}\ntime t in [0, {TIMES[-1]}]\nnoise W in R^{self.dimension}\n"
            f"dynamics dx = ({drift})*dt + {self.shake}*dW\nobserve y ~ normal(x, {self.noise})\n"
            "start x ~ normal(0, 1)\n"
        )

    def moved(self, states: Floats, rng: np.random.Generator) -> Floats:
        step = INTERVAL / SUBSTEPS
        for _ in range(SUBSTEPS):
            states = states + step * self.drift(states) + self.shake * step**0.5 * rng.standard_normal(states.shape)
        return states


LINEAR = [Model(f"linear, d = {d}", d, np.polynomial.Polynomial([0, -0.5]), 1, 1) for d in (1, 10, 50)]
WELLS = [Model(f"double well, d = {d}", d, np.polynomial.Polynomial([0, 1, 0, -1]), 0.6, 1.5) for d in (1, 10)]


def simulate(model: Model, seed: int) -> Floats:
    rng = np.random.default_rng(1000 + seed)
    state, readings = rng.standard_normal(model.dimension), []
    for _ in TIMES:
        state = model.moved(state, rng)
        readings.append(state + model.noise * rng.standard_normal(model.dimension))
    return np.array(readings)


def exact(model: Model, readings: Floats) -> tuple[Floats, Floats]:
    """Posterior means and variances, by Bayes's rule on a grid for each coordinate."""
    grid, side = np.linspace(-6, 6, 601, retstep=True)
    hop = np.clip(np.diff(model.drift.integ()(grid)) / model.shake**2, -2, 2)
    rates = model.shake**2 / (2 * side**2) * (np.diag(np.exp(hop), -1) + np.diag(np.exp(-hop), 1))
    step = linalg.expm(INTERVAL * (rates - np.diag(rates.sum(axis=0))))
    density, moments = stats.norm.pdf(grid)[:, None], []
    for reading in readings:
        density = step @ density * stats.norm.pdf(reading, grid[:, None], model.noise)
        density /= density.sum(axis=0)
        moments.append([grid @ density, grid**2 @ density])
    means, squares = np.moveaxis(np.array(moments), 1, 0)
    return means, squares - means**2


def kalman(model: Model, readings: Floats, seed: int) -> Floats:
    """Exact for a linear drift, and otherwise the extended filter."""
    mean, variance, means = np.zeros(model.dimension), np.ones(model.dimension), []
    step, slope = INTERVAL / (10 * SUBSTEPS), model.drift.deriv()
    for reading in readings:
        for _ in range(10 * SUBSTEPS):
            variance = variance + step * (2 * slope(mean) * variance + model.shake**2)
            mean = mean + step * model.drift(mean)
        gain = variance / (variance + model.noise**2)
        mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
        means.append(mean)
    return np.array(means)


def bootstrap(count: int, model: Model, readings: Floats, seed: int) -> Floats:
    """With systematic resampling whenever half the weight is lost."""
    rng = np.random.default_rng(seed)
    states, logs, means = rng.standard_normal((count, model.dimension)), np.zeros(count), []
    for reading in readings:
        states = model.moved(states, rng)
        logs -= np.sum((reading - states) ** 2, axis=1) / (2 * model.noise**2)
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        means.append(weights @ states)
        if 1 / np.sum(weights**2) < count / 2:
            states = states[np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)]
            logs = np.zeros(count)
    return np.array(means)


def feedback(backend: str, method: str, count: int, model: Model, readings: Floats, seed: int) -> Floats:
    online = martdsl.loads(model.text()).filter(backend, method=method, particles=count, seed=seed)
    return np.array([online.observe(now, reading).mean for now, reading in zip(TIMES, readings, strict=True)])


def accuracy(backend: str) -> None:
    """The root-mean-square distance from the posterior mean, in posterior standard deviations, and seconds a track."""
    print("| problem | particles | `graph` | `constant` | bootstrap | Kalman |\n" + "|---" * 6 + "|")
    for model in LINEAR + WELLS:
        tracks = [simulate(model, seed) for seed in range(TRACKS)]
        posteriors = [exact(model, readings) for readings in tracks]
        for count in (100, 1000):
            filters: list[Callable[[Model, Floats, int], Floats]]
            filters = [partial(feedback, backend, method, count) for method in ("graph", "constant")]
            filters += [partial(bootstrap, count), kalman]
            cells = []
            for run in filters:
                started = time.perf_counter()
                found = [run(model, readings, seed) for seed, readings in enumerate(tracks)]
                squares = [np.sum((f - m) ** 2) / np.sum(v) for f, (m, v) in zip(found, posteriors, strict=True)]
                cells.append(f"{np.sqrt(np.mean(squares)):.3f} ({(time.perf_counter() - started) / TRACKS:.2f} s)")
            print(f"| {model.name} | {count} | {' | '.join(cells)} |", flush=True)


def coverage(backend: str) -> None:
    """How often `solve`'s interval holds the exact posterior mean and second moment."""
    print("| problem | intervals | covered | worst miss / error | median error / median miss |\n" + "|---" * 5 + "|")
    rows = np.arange(3, READINGS, 4)
    reports = "".join(f"report m{k}_{row} = expect(x^{k}) at t = {TIMES[row]}\n" for k in (1, 2) for row in rows)
    for model in (LINEAR[1], WELLS[0]):
        misses, errors = [], []
        for seed in range(TRACKS):
            readings = simulate(model, seed)
            with tempfile.TemporaryDirectory() as folder:
                table = pd.DataFrame(readings, columns=[f"y{i + 1}" for i in range(model.dimension)])
                table.assign(t=TIMES).to_csv(Path(folder, "track.csv"), index=False)
                Path(folder, "filter.mart").write_text(model.text() + 'observations "track.csv"\n' + reports)
                results = martdsl.load(Path(folder, "filter.mart")).solve(backend, seed=seed).results.values()
            means, variances = exact(model, readings)
            truth = np.concatenate([means[rows], (variances + means**2)[rows]])
            misses.append(np.abs(np.array([result.value for result in results]) - truth))
            errors.append([result.error for result in results])
        ratios = np.array(misses) / np.array(errors)
        figures = (
            f"{np.mean(ratios <= 1):.0%} | {ratios.max():.1f} | {np.median(np.array(errors)) / np.median(misses):.1f}"
        )
        print(f"| {model.name} | {ratios.size} | {figures} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--backend", default="torch", help="JAX compiles anew for each short track")
    options = parser.parse_args()
    parts[options.part](options.backend)
