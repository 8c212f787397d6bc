"""What the benchmark scripts share: clocks, cores, tables and a description of the machine. Linux only."""

import argparse
import json
import os
import platform
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
OUTPUT = HERE.parent / "build" / "benchmarks"
PACKAGES = ("martdsl", "jax", "torch", "numpy", "scipy", "deepxde")
Checkpoint = dict[str, float]


def process_seconds() -> float:
    """Since this process began, imports included."""
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def limit_threads(count: int) -> None:
    """For the processes started from now on. JAX follows their affinity instead."""
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(count)))


def revision() -> str:
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=HERE, capture_output=True, text=True)
    return described.stdout.strip() or "unknown"


def describe_machine() -> dict[str, Any]:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    versions = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "processor": next(models, platform.machine()).split(": ")[-1],
        "cores": len(usable_cores()),
        "memory GB": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "load": round(os.getloadavg()[0], 1),
        "revision": revision(),
        "python": platform.python_version(),
        **{name: versions[name] for name in PACKAGES if name in versions},
    }


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """In Markdown. None is a figure that could not be had."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.1e}" if 0 < abs(value) < 0.01 else f"{float(f'{value:.3g}'):g}"
        return "-" if value is None else str(value)

    if rows:
        for line in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print("|", " | ".join(map(cell, line)), "|")
        print(flush=True)


def peer_parser(description: str | None, problems: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("problem", choices=list(problems))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print the curve as one JSON list")
    return parser


def checkpoint(step: int, value: float) -> Checkpoint:
    return {"step": step, "value": value, "seconds": process_seconds()}


def report_curve(problem: str, curve: Sequence[Checkpoint], as_json: bool) -> None:
    """Prints a peer's error against whole-process time."""
    from references import CASES  # late, so that the peer's clock does not count it

    (truth,) = CASES[problem].truths().values()
    rows = [point | {"error": truth.relative_error(point["value"])} for point in curve]
    if as_json:
        print(json.dumps(rows))
    else:
        print_table([row | {"value": f"{row['value']:.7g}"} for row in rows])
