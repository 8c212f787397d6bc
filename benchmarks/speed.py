"""Whole-process time to a given accuracy: the martdsl command line beside its peers, one process at a time.

Prints Markdown tables, and writes every measurement as JSON with a picture of error against time.
Errors are true relative ones, of a problem's worst result, and never less than the reference's precision.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from growing import GROWING, write_job
from harness import HERE, OUTPUT, describe_machine, limit_threads, print_table, usable_cores
from references import CASES, Case, Truth

MARTDSL = (sys.executable, "-m", "martdsl")
ANSWERED = (0, 3)  # exit statuses with results
EVALUATED_POINTS = 10**6
SCRIPTS = {  # these compare within one process, and print their own tables
    "poisson": ("speed", "million"),
    "filter": ("speed",),
    "learning": ("classes", "clusters"),
}
Row = dict[str, object]
truths_of = cache(lambda problem: CASES[problem].truths())


class Finished(NamedTuple):
    code: int
    seconds: float
    peak_gb: float
    output: Path


@dataclass(frozen=True)
class Point:
    """One finished process, or one of a peer's checkpoints."""

    problem: str
    solver: str
    seconds: float
    peak_gb: float
    status: str
    error: float | None = None
    stated: float | None = None
    tol: float | None = None


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def settled_at(curve: Sequence[Point], error: float | None) -> float | None:
    """The time from which every answer is within `error`, so that one lucky crossing does not count."""
    settled = None
    for point in sorted(curve, key=lambda point: point.seconds, reverse=True):
        if error is None or point.error is None or point.error > error:
            break
        settled = point.seconds
    return settled


def error_within(curve: Sequence[Point], seconds: float) -> float | None:
    """Of the longest run that fits, which need not be the luckiest."""
    fitting = [point for point in curve if point.seconds <= seconds]
    return max(fitting, key=lambda point: point.seconds).error if fitting else None


def floored(error: float, truth: Truth) -> float:
    return max(error, truth.relative_error(truth.value + truth.precision))


def accuracy(problem: str, results: dict[str, Any]) -> tuple[float | None, float | None]:
    """The true and the stated relative error."""
    true, stated = [], []
    for name, truth in truths_of(problem).items():
        value, error = (np.array(results.get(name, {}).get(key), dtype=float) for key in ("value", "error"))
        true.append(floored(truth.relative_error(value), truth))
        stated.append(error.max() / np.abs(truth.value).max())
    worst_true, worst_stated = (
        float(np.max(errors)) if np.isfinite(errors).all() else None for errors in (true, stated)
    )
    return worst_true, worst_stated


def file_and_params(case: Case) -> list[object]:
    return [case.file, *(f"--set={name}={value}" for name, value in case.params.items())]


@dataclass
class Bench:
    options: argparse.Namespace
    scratch: Path
    points: list[Point] = field(default_factory=list)

    def run(self, *command: object) -> Finished:
        """Its output lasts until the next run."""
        words, output, messages = [str(word) for word in command], self.scratch / "stdout", self.scratch / "stderr"
        print(*words[1:], file=sys.stderr)
        with output.open("w") as stdout, messages.open("w") as stderr:
            began = time.perf_counter()
            process = subprocess.Popen(words, stdout=stdout, stderr=stderr)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in ANSWERED:
            print(messages.read_text()[-2000:], file=sys.stderr)
        return Finished(process.returncode, seconds, usage.ru_maxrss * 1024 / 1e9, output)

    def solve(self, problem: str, backend: str, tol: float, method: str = "martingale", *extra: object) -> Point:
        options = self.options
        settings = {"backend": backend, "device": "cpu", "method": method, "tol": tol, "seed": options.seed}
        settings["max-time"] = options.max_time if method == "martingale" else options.peer_time
        flags = [f"--{name}={value}" for name, value in settings.items()]
        finished = self.run(*MARTDSL, "solve", *file_and_params(CASES[problem]), *flags, "--json", *extra)
        summary = json.loads(finished.output.read_text()) if finished.code in ANSWERED else {}
        solver = f"martdsl, {backend}" if method == "martingale" else method
        status, errors = summary.get("status", "failed"), accuracy(problem, summary.get("results", {}))
        self.points.append(Point(problem, solver, finished.seconds, finished.peak_gb, status, *errors, tol))
        return self.points[-1]

    def solve_once(self, problem: str, backend: str, tol: float) -> Point:
        """Sections share their runs."""
        wanted = problem, f"martdsl, {backend}", tol
        known = [point for point in self.points if (point.problem, point.solver, point.tol) == wanted]
        return known[0] if known else self.solve(problem, backend, tol)

    def ladder(self, problem: str, backend: str) -> list[Point]:
        """Ever tighter tolerances, until one is not met."""
        curve = []
        for tol in sorted(self.options.tols, reverse=True):
            curve.append(self.solve_once(problem, backend, tol))
            if curve[-1].status != "converged":
                break
        return curve

    def peer(self, solver: str, script: str, problem: str, *extra: object) -> list[Point]:
        finished = self.run(sys.executable, HERE / script, problem, "--json", f"--seed={self.options.seed}", *extra)
        (truth,) = truths_of(problem).values()
        if finished.code:
            curve = [Point(problem, solver, finished.seconds, finished.peak_gb, "failed")]
        else:
            curve = [
                Point(problem, solver, entry["seconds"], finished.peak_gb, "training", floored(entry["error"], truth))
                for entry in json.loads(finished.output.read_text())
            ]
        self.points += curve
        return curve

    def at_tolerance(self, problems: Sequence[str], tol: float | None = None) -> Iterator[Row]:
        for problem in problems:
            runs = {name: self.solve_once(problem, name, tol or CASES[problem].tol) for name in self.options.backends}
            jax_seconds = runs["jax"].seconds if "jax" in runs and runs["jax"].status == "converged" else None
            for backend, point in runs.items():
                yield {
                    "problem": f"`{problem}`",
                    "backend": backend,
                    "tolerance": point.tol,
                    "status": point.status,
                    "seconds": point.seconds,
                    "true error": point.error,
                    "stated error": point.stated,
                    "peak GB": point.peak_gb,
                    "time over JAX's": ratio(point.seconds, jax_seconds) if point.status == "converged" else None,
                }

    def against(self, theirs: Sequence[Point]) -> Iterator[Row]:
        final = theirs[-1]
        for backend in self.options.backends:
            ours = self.ladder(final.problem, backend)
            reached = settled_at(ours, final.error)
            yield {
                "problem": f"`{final.problem}`",
                "peer's error": final.error,
                "peer's seconds": final.seconds,
                "peer there from": settled_at(theirs, final.error and 2 * final.error),
                "peer's GB": final.peak_gb,
                "backend": backend,
                "seconds to that error": reached,
                "times sooner": ratio(final.seconds, reached),
                "times less error, same time": ratio(final.error, error_within(ours, final.seconds)),
                "in a third of it": ratio(final.error, error_within(ours, final.seconds / 3)),
                "peak GB": max(point.peak_gb for point in ours),
            }


def core(bench: Bench) -> Iterator[Row]:
    """Targets: about 15 s and 1.5 GB on JAX, and Torch within 2 times of it."""
    return bench.at_tolerance(["helium", "oscillator-chain", "screened-ball"], 1e-4)


def one_dimension(bench: Bench) -> Iterator[Row]:
    """Target: under 5 s."""
    return bench.at_tolerance(["morse", "variance-passage", "burgers"])


def deep_bsde(bench: Bench) -> Iterator[Row]:
    """Targets: 10 times sooner, and 10 times less error in a third of the time.

    From the time under "peer there from", the peer stays within twice its final error.
    """
    for problem in ("hjb", "allen-cahn", "default-risk"):
        yield from bench.against(bench.peer("Deep BSDE", "deep_bsde.py", problem))


def deepxde(bench: Bench) -> Iterator[Row]:
    """Targets: 10 times sooner, and 10 times less error in the same time."""
    for problem in ("screened-ball", "torsion-cube"):
        yield from bench.against(
            bench.peer("DeepXDE", "deepxde_peer.py", problem, "--max-time", bench.options.peer_time)
        )


def deepmartnet(bench: Bench) -> Iterator[Row]:
    """The published loss, as martdsl has it. Targets: 10 times sooner, and 10 times less error in the same time."""
    for problem in ("robin-ball", "screened-ball"):
        yield from bench.against([bench.solve(problem, bench.options.backends[0], 1e-4, "deepmartnet")])


def dimension(bench: Bench) -> Iterator[Row]:
    """Target: at most 10 times the time at 10 times the dimension, within 4 GB."""
    smaller = {}
    for row in bench.at_tolerance(["hjb", "hjb,d=1000"], 1e-4):
        seconds: Any = row["seconds"] if row["status"] == "converged" else None
        yield row | {"time over d = 100's": ratio(seconds, smaller.setdefault(row["backend"], seconds))}


def commands(bench: Bench) -> Iterator[Row]:
    """Targets: `check` under 1 s, and `compile` under 2 s."""

    def timed(title: str, *arguments: object) -> Row:
        finished = bench.run(*MARTDSL, *arguments)
        status = "failed" if finished.code else "done"
        return {"command": title, "status": status, "seconds": finished.seconds, "peak GB": finished.peak_gb}

    def write_points(count: int) -> Path:
        path, points = bench.scratch / "points.csv", np.random.default_rng(0).uniform(-0.3, 0.3, (count, 10))
        np.savetxt(path, points, "%.6f", ",", header=",".join(f"x{i}" for i in range(1, 11)), comments="")
        return path

    chain, run = CASES["oscillator-chain"].file, bench.scratch / "run"
    yield timed("`check`", "check", chain)
    for backend in bench.options.backends:
        yield timed(f"`compile` at d = 1,000, {backend}", "compile", chain, "--set=d=1000", "--backend", backend)
    bench.solve("screened-ball", bench.options.backends[0], 1e-3, "martingale", "--out", run)
    for count in (1, EVALUATED_POINTS):
        points = write_points(count)
        yield timed(f"`eval` on {count:,} x 10, NumPy", "eval", run, points)
        for backend in bench.options.backends:
            yield timed(f"`eval` on {count:,} x 10, {backend}", "eval", run, points, "--backend", backend)
    for backend in bench.options.backends:
        for values in ("1", "1,0.9,0.8,0.7,0.6"):
            title = f"`solve hjb --set lambda={values}`, {backend}"
            yield timed(title, "solve", "hjb", f"--set=lambda={values}", "--backend", backend)


def growth(bench: Bench) -> Iterator[Row]:
    """Target: at most 10 times the time and the memory for 10 times the job."""
    for file, (size, usual) in GROWING.items():
        for backend in bench.options.backends:
            flags = f"--backend={backend}", "--max-time=300"
            small, large = (
                bench.run(*MARTDSL, "solve", write_job(file, count, bench.scratch), *flags)
                for count in (usual, 10 * usual)
            )
            yield {
                "job": f"{size}, {usual:,} to {10 * usual:,}",
                "backend": backend,
                "exit statuses": f"{small.code}, {large.code}",
                "seconds": small.seconds,
                "at 10 times": large.seconds,
                "time ratio": None if small.code or large.code else large.seconds / small.seconds,
                "GB at 10 times": large.peak_gb,
                "memory ratio": large.peak_gb / small.peak_gb,
            }


SECTIONS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    section.__name__.replace("_", "-"): section
    for section in (core, one_dimension, deep_bsde, deepxde, deepmartnet, dimension, commands, growth)
}


def draw(points: Sequence[Point], path: Path) -> None:
    from matplotlib.figure import Figure  # late: a child's peak memory is never less than this process's

    contested = {point.problem for point in points if not point.solver.startswith("martdsl")}
    drawn = [point for point in points if point.error and point.problem in contested]
    drawn.sort(key=lambda point: point.seconds)
    problems, solvers = sorted({point.problem for point in drawn}), sorted({point.solver for point in drawn})
    if not problems:
        return
    columns = min(len(problems), 3)
    rows = math.ceil(len(problems) / columns)
    figure = Figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
    for place, problem in enumerate(problems, 1):
        axes = figure.add_subplot(rows, columns, place, title=problem)
        axes.set(xlabel="whole-process seconds", ylabel="relative error", yscale="log")
        for colour, solver in enumerate(solvers):
            if curve := [point for point in drawn if (point.problem, point.solver) == (problem, solver)]:
                style = f"C{colour}-" + ("" if curve[0].status == "training" else "o")
                axes.plot([point.seconds for point in curve], [point.error for point in curve], style, label=solver)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=130)


def parse_options() -> argparse.Namespace:
    parser, everything = argparse.ArgumentParser(description=__doc__), [*SECTIONS, *SCRIPTS]
    parser.add_argument("names", nargs="*", default=everything, help=f"{', '.join(everything)}, or any problems")
    parser.add_argument("--backends", type=lambda text: text.split(","), default="jax,torch")
    parser.add_argument(
        "--tols",
        type=lambda text: [float(tol) for tol in text.split(",")],
        default="1e-2,1e-3,3e-4,1e-5",
        help="tried against a peer",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cores", type=int, default=len(usable_cores()), help="for every process alike")
    parser.add_argument("--max-time", type=float, default=30, help="of one martdsl run, in seconds")
    parser.add_argument("--peer-time", type=float, default=120, help="of DeepXDE and deepmartnet, in seconds")
    parser.add_argument("--out", type=Path, default=OUTPUT / "speed.json", help="the picture goes beside it")
    options = parser.parse_args()
    if unknown := set(options.names) - {*everything, *CASES}:
        parser.error(f"unknown: {' '.join(unknown)}. Choose from: {' '.join([*everything, *CASES])}")
    return options


def main() -> None:
    options = parse_options()
    os.sched_setaffinity(0, usable_cores()[: options.cores])
    limit_threads(options.cores)
    machine = describe_machine()
    print_table([machine])
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench, tables = Bench(options, Path(scratch)), {}
        plan = [(name, SECTIONS[name].__doc__, SECTIONS[name](bench)) for name in options.names if name in SECTIONS]
        if problems := [name for name in options.names if name in CASES]:
            plan.append(("problems", "Each at its own tolerance.", bench.at_tolerance(problems)))
        for name, about, rows in plan:
            tables[name] = list(rows)
            print(f"## {name}\n\n{' '.join(str(about).split())}\n")
            print_table(tables[name])
            points = [asdict(point) for point in bench.points]
            record = {"machine": machine, "options": vars(options), "tables": tables, "points": points}
            options.out.write_text(json.dumps(record, indent=1, default=str))
    draw(bench.points, options.out.with_suffix(".png"))
    for name in (name for name in options.names if name in SCRIPTS):
        for part in SCRIPTS[name]:
            print(f"\n## {name}: {part}\n", flush=True)
            subprocess.run([sys.executable, HERE / f"{name}.py", part], check=True)


if __name__ == "__main__":
    main()
