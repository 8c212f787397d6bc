"""The `graph` gain against the slides' method: accuracy, speed, error bars, and a million points."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from poisson_cases import CASES, Floats, draw_case, relative_error, slides_errors, slides_gain
from threadpoolctl import threadpool_limits

import martdsl
from martdsl.backend import Backend, load_backend
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.folds import enclosing
from martdsl.methods.samples.gain.field import in_blocks
from martdsl.methods.samples.gain.graph import GraphFit, fit_resolved
from martdsl.methods.samples.gain.seams import NO_SEAMS
from martdsl.methods.samples.gain.weak_form import Sweep

COUNT = 20_000
DRAWS = {1: 10, 2: 3}  # by dimension; beyond, one, as the dense baseline takes seconds for each epsilon
CLOUD = "bimodal, badly scaled, d = 10"
PROBLEM = """domain x in R^10
density rho = samples("cloud.csv")
unknown phi
equation -div(rho*grad(phi))/rho = column("h") - expect(column("h"))
"""


def fit(backend: Backend, points: Floats, h: Floats) -> GraphFit:
    with threadpool_limits(1, "blas"):  # as `solve` does
        return fit_resolved(Sweep(backend, points - points.mean(axis=0), NO_SEAMS, Deadline()), h)[0]


def gains(found: GraphFit, points: Floats, coefficients: Floats, count: int = COUNT) -> Floats:
    """(rows of coefficients, count, D), at the first samples."""
    surface = found.dictionary.basis.surface(coefficients.T)
    return np.moveaxis(in_blocks(surface, (points - points.mean(axis=0))[:count])[1], 1, 0)


def accuracy(backend: Backend) -> None:
    print(
        "| density | draws | slides | `graph` | ratio | ratio, ε chosen for each draw | coverage |\n" + "|---" * 7 + "|"
    )
    ratios = []
    for name, factors in CASES.items():
        dimension = sum(len(factor.box) for factor in factors)
        draws = [draw_case(name, COUNT, 100 + seed) for seed in range(DRAWS.get(dimension, 1))]
        errors, covered = [], []
        for points, h, truth in draws:
            found = fit(backend, points, h)
            gain = gains(found, points, found.smooth.mean(axis=0)[None])[0]
            errors.append(relative_error(gain, truth))
            interval = enclosing(gain[:1000], gains(found, points, found.rough, 1000))
            covered.append(np.mean(np.abs(gain - truth)[:1000] <= interval))
        table = np.array(list(slides_errors(draws).values()))
        ours, slides = np.mean(errors), table.mean(axis=1).min()
        ratios.append([ours / slides, ours / table.min(axis=0).mean()])
        figures = f"{slides:.4f} | {ours:.4f} | {ratios[-1][0]:.2f} | {ratios[-1][1]:.2f} | {np.mean(covered):.0%}"
        print(f"| {name} | {len(draws)} | {figures} |", flush=True)
    print("| geometric mean | | | | {:.2f} | {:.2f} | |".format(*np.exp(np.log(ratios).mean(axis=0))))


def speed(backend: Backend) -> None:
    """The baseline is given its best epsilon, and does not pay for the search."""
    print("| density | dense, s | `graph`, first call, s | again, s | ratios |\n" + "|---" * 5 + "|")
    for name, epsilon in (("III: bimodal", 0.02), ("ring", 0.09), (CLOUD, 1.9)):
        points, h, _ = draw_case(name, COUNT, 0)
        marks = [time.perf_counter()]
        slides_gain(points, h, epsilon)
        marks.append(time.perf_counter())
        for _ in range(2):
            found = fit(backend, points, h)
            gains(found, points, found.smooth.mean(axis=0)[None])
            marks.append(time.perf_counter())
        dense, first, again = np.diff(marks)
        print(
            f"| {name} | {dense:.1f} | {first:.2f} | {again:.2f} | {dense / first:.0f}, {dense / again:.0f} |",
            flush=True,
        )


def million(backend: Backend) -> None:
    """The whole process, from reading the CSV file to saving the run."""
    points, h, truth = draw_case(CLOUD, 10**6, 0)
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(points, columns=[f"x{i + 1}" for i in range(10)]).assign(h=h)
        table.to_csv(Path(folder, "cloud.csv"), index=False, float_format="%.6g")
        Path(folder, "gain.mart").write_text(PROBLEM)
        command = [str(Path(sys.executable).with_name("martdsl")), "solve", "gain.mart", "--json", "--out", "run"]
        started = time.perf_counter()
        with subprocess.Popen([*command, "--backend", backend.name], cwd=folder, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            status = json.load(process.stdout)["status"]
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - started
        gain = martdsl.load_solution(Path(folder, "run"), backend.name).eval("grad(phi)", x=points[:COUNT])
    cost = f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 2**20:.2f} GB"
    print(f"{status}: {cost}, gain error {relative_error(gain, truth[:COUNT]):.4f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--backend", default="jax")
    options = parser.parse_args()
    chosen = load_backend(options.backend)
    with chosen.active():
        parts[options.part](chosen)
