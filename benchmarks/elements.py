"""Whole-process time of `martdsl solve` beside scripts for NGSolve and scikit-fem, on one core.

A peer is tuned with the true answer in hand: of the orders and meshes that it tries, it is timed at the quickest that
meets the tolerance. It gives no error bar. Errors are true relative ones, and times are medians.

The peers need an interpreter of their own: `pip install --pre ngsolve scikit-fem`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

import numpy as np
from harness import HERE, describe_machine, limit_threads, print_table, usable_cores

FOLDER = HERE / "meshed"
ODD = np.arange(1, 60, 2)
SQUARE_WAVE = 4 / (np.pi * ODD) * np.sin(np.pi * ODD / 2)  # the terms of the sine series of 1, at the middle
WAVES = np.pi * np.hypot.outer(ODD, ODD)
SQUARE_TORSION = 1 / 8 - np.sum(SQUARE_WAVE / (np.pi * ODD) ** 2 / np.cosh(np.pi * ODD / 2))


class Case(NamedTuple):
    result: str
    truth: float
    tol: float
    peers: tuple[str, ...] = ("ngsolve",)


CASES = {
    # Trefethen and Betcke, "Computed eigenmodes of planar regions"
    "l-drum": Case("E", 9.6397238440219, 1e-5),
    "cable": Case("capacitance", 2 * np.pi / np.arccosh(2.2), 1e-6),
    "ignition": Case("centre", np.log(16 / 9), 1e-6, ("ngsolve", "skfem")),
    "quench": Case("centre", (SQUARE_WAVE @ np.exp(-0.05 * (np.pi * ODD) ** 2)) ** 2, 1e-4),
    "cube": Case(
        "centre",
        SQUARE_TORSION - SQUARE_WAVE @ (1 / (WAVES**2 * np.cosh(WAVES / 2))) @ SQUARE_WAVE,
        1e-5,
        ("ngsolve", "skfem"),
    ),
    "pellet": Case("centre", 3 / np.sinh(3), 1e-3),
}


def timed(command: list[str], repeats: int) -> tuple[float, Any]:
    """The median time, and the JSON that was printed. Each run starts with an empty cache."""
    seconds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            done = subprocess.run(
                command, cwd=folder, env=os.environ | {"MARTDSL_CACHE_DIR": folder}, capture_output=True, text=True
            )
            seconds.append(time.perf_counter() - start)
        if not done.stdout:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return statistics.median(seconds), json.loads(done.stdout)


def compare(name: str, python: str, repeats: int) -> list[dict[str, object]]:
    case = CASES[name]

    def error(value: float) -> float:
        return float(np.nan_to_num(abs(value / case.truth - 1), nan=np.inf))

    solve = [sys.executable, "-m", "martdsl", "solve", str(FOLDER / f"{name}.mart"), "--json", "--tol", str(case.tol)]
    seconds, answer = timed(solve, repeats)
    found, rows = answer["results"][case.result], []
    for peer in case.peers:
        script = [python, str(FOLDER / f"{peer}_peer.py"), name]
        trials = timed(script, 1)[1]
        best = min(trials, key=lambda trial: (max(error(trial["value"]), case.tol), trial["seconds"]))
        peer_seconds, value = timed([*script, *map(str, best["setting"])], repeats)
        rows.append(
            {
                "problem": name,
                "tol": case.tol,
                "status": answer["status"],
                "error": error(found["value"]),
                "stated": found["error"] and found["error"] / case.truth,
                "seconds": seconds,
                "peer": peer,
                "order, cells": "{}, {}".format(*best["setting"]),
                "its error": error(value),
                "its seconds": peer_seconds,
                "ratio": seconds / peer_seconds if error(value) <= case.tol else None,
                "its least error": min(error(trial["value"]) for trial in trials),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", choices=list(CASES), help="all, if none is named")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, usable_cores()[:1])
    limit_threads(1)
    print_table([describe_machine()])
    names = options.problems or CASES
    print_table([row for name in names for row in compare(name, options.peer_python, options.repeats)])


if __name__ == "__main__":
    main()
