"""The default filter against a bootstrap filter and an ensemble Kalman filter in plain NumPy, at equal error.

    python benchmarks/filter.py speed [MODEL ...]
    python benchmarks/filter.py coverage [MODEL ...]
    python benchmarks/filter.py frameworks

The error is the root-mean-square distance of the track from the posterior mean, in posterior standard deviations.
Seconds are those of the CPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from filter_models import MODELS, Model

import martdsl
from martdsl.symbolic.outline import Floats

SEEDS = 2
GIVE_UP = 4.0  # times the default's seconds


def bootstrap(model: Model, readings: Floats, count: int, steps: int, seed: int) -> tuple[Floats, Floats]:
    """Means and deviations, with systematic resampling whenever half the weight is lost."""
    rng = np.random.default_rng(seed)
    states, logs, moments = model.prior(count, rng), np.zeros(count), []
    for reading in readings:
        states = model.moved(states, steps, rng)
        logs += model.log_likelihood(reading, states)
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        moments.append((mean := states @ weights, np.sqrt((states - mean[:, None]) ** 2 @ weights)))
        if 1 / (weights @ weights) < count / 2:
            states = states[:, np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)]
            logs = np.zeros(count)
    return np.array(moments)[:, 0], np.array(moments)[:, 1]


def ensemble(model: Model, readings: Floats, count: int, steps: int, seed: int) -> tuple[Floats, Floats]:
    """With perturbed readings."""
    rng = np.random.default_rng(seed)
    states, moments = model.prior(count, rng), []
    for reading in readings:
        states = model.moved(states, steps, rng)
        seen = model.read(states, rng)
        offsets, scatter = states - states.mean(axis=1)[:, None], seen - seen.mean(axis=1)[:, None]
        states = states + np.linalg.solve(scatter @ scatter.T, scatter @ offsets.T).T @ (reading[:, None] - seen)
        moments.append((states.mean(axis=1), states.std(axis=1)))
    return np.array(moments)[:, 0], np.array(moments)[:, 1]


def default(problem: martdsl.Problem, model: Model, seed: int) -> Floats:
    return np.reshape(problem.solve(seed=seed)(model.times), (len(model.times), -1))


def posterior(model: Model, readings: Floats) -> tuple[Floats, Floats]:
    """Exact where the model can be, and else from a bootstrap filter far larger than any that is timed."""
    if model.exact:
        return model.exact(readings)
    return bootstrap(model, readings, model.reference, 2 * model.steps[-1], seed=99)


def measured(run: Callable[[int], Floats], truth: tuple[Floats, Floats]) -> tuple[float, float]:
    """The error and the seconds, over a few seeds."""
    started = time.process_time()
    squares = [np.mean(((run(seed) - truth[0]) / truth[1]) ** 2) for seed in range(SEEDS)]
    return float(np.sqrt(np.mean(squares))), (time.process_time() - started) / SEEDS


def seconds_to(
    error: float, run: Callable[..., tuple[Floats, Floats]], truth: tuple[Floats, Floats], most: float
) -> float:
    """Between the two sizes of a ladder that straddle that error. Infinite if it stalls, or would take too long."""
    count, last = 300, None
    while True:
        found, seconds = measured(lambda seed, count=count: run(count=count, seed=seed)[0], truth)
        if found <= error:
            share = np.log(last[0] / error) / np.log(last[0] / found) if last else 1.0
            return float(seconds**share * (last[1] if last else 1.0) ** (1 - share))
        stalled = last is not None and run.func is ensemble and found > 0.85 * last[0]  # type: ignore[attr-defined]
        if stalled or (seconds * (found / error) ** 1.5 > most and count > 5000):
            return np.inf
        count, last = 3 * count, (found, seconds)


def speed(models: list[Model]) -> None:
    """`solve` with no settings: its time includes its first, small round and its error bars."""
    print("| model | error | default, s | bootstrap, s | ensemble, s | default / the better |\n" + "|---" * 6 + "|")
    for model in models:
        readings = model.simulate(seed=3)
        truth = posterior(model, readings)
        with tempfile.TemporaryDirectory() as folder:
            problem = martdsl.load(model.write(Path(folder), readings))
            problem.solve(particles=20)  # loads the modules
            error, seconds = measured(partial(default, problem, model), truth)
        peers = [
            min(
                seconds_to(error, partial(peer, model, readings, steps=n), truth, GIVE_UP * seconds)
                for n in model.steps
            )
            for peer in (bootstrap, ensemble)
        ]
        cells = [f"{peer:.2f}" if peer < np.inf else f"over {GIVE_UP * seconds:.1f}" for peer in peers]
        ratio = f"{seconds / min(peers):.2f}" if min(peers) < np.inf else f"under {1 / GIVE_UP}"
        print(f"| {model.name} | {error:.3f} | {seconds:.2f} | {' | '.join(cells)} | {ratio} |", flush=True)


def coverage(models: list[Model]) -> None:
    """How often an interval holds the posterior mean. With 10 × 300 particles the reference is far sharper."""
    print("| model | intervals | without a bar | covered | worst miss / error | median error / median miss |")
    print("|---" * 6 + "|")
    for model in models:
        rows, readings = np.linspace(4, len(model.times) - 1, 8).astype(int), model.simulate(seed=2)
        truth, misses, errors = posterior(model, readings)[0][rows], [], []
        reports = "".join(f"report m{row} = expect(x) at t = {model.times[row]}\n" for row in rows)
        with tempfile.TemporaryDirectory() as folder:
            problem = martdsl.load(model.write(Path(folder), readings, reports))
            for seed in range(8):
                for result, exact in zip(problem.solve(particles=300, seed=seed).results.values(), truth, strict=True):
                    misses += list(np.abs(result.value - exact))
                    errors += list(np.broadcast_to(np.nan if result.error is None else result.error, exact.shape))
        given = np.isfinite(errors)
        miss, error = np.array(misses)[given], np.array(errors)[given]
        figures = (
            f"{np.mean(miss <= error):.1%} | {np.max(miss / error):.1f} | {np.median(error) / np.median(miss):.1f}"
        )
        print(f"| {model.name} | {len(given)} | {np.mean(~given):.0%} | {figures} |", flush=True)


def frameworks(models: list[Model]) -> None:
    """Seconds for the whole process, on NumPy and in the compiled loop."""
    script = (
        "import sys, martdsl\nfrom martdsl.methods.samples.filtering import tracking\n"
        "tracking.FRAMEWORK_WORK = float('inf') if sys.argv[2] == 'numpy' else 0\n"
        "martdsl.load(sys.argv[1]).solve(sys.argv[2].replace('numpy', 'jax'), particles=int(sys.argv[3]))"
    )
    print("| model | particles | NumPy | JAX, first time | JAX, again | Torch |\n" + "|---" * 6 + "|")
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            path = model.write(Path(folder), model.simulate(seed=1))
            for count in (1000, 20_000):
                cells = []
                for backend in ("numpy", "jax", "jax", "torch"):
                    started, cache = sum(os.times()[2:4]), {"MARTDSL_CACHE_DIR": str(Path(folder, "cache"))}
                    subprocess.run(
                        [sys.executable, "-c", script, path, backend, str(count)], check=True, env=os.environ | cache
                    )
                    cells.append(f"{sum(os.times()[2:4]) - started:.1f}")
                print(f"| {model.name} | 10 × {count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, coverage, frameworks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("models", nargs="*", choices=MODELS)
    options = parser.parse_args()
    parts[options.part]([MODELS[name] for name in options.models or MODELS])
