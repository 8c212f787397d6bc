"""Do the 95% intervals hold? Solves problems with known answers over many seeds, and prints a Markdown table.

Each run is added to a log as it ends, and a second call does only what is missing or crashed.
"""

import argparse
import json
import multiprocessing
import os
import queue
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from harness import OUTPUT, limit_threads, print_table, revision, usable_cores
from references import CASES, Truth

import martdsl

LEAST_COVERAGE = 0.9
WORST_MISS = 3
WIDEST_RATIO = 10
Run = dict[str, Any]


class Job(NamedTuple):
    case: str
    backend: str
    seed: int
    tol: float


class Claim(NamedTuple):
    """One stated interval. All three figures are relative to the result's largest true entry."""

    stated: float
    miss: float
    precision: float

    @property
    def decidable(self) -> bool:
        """Whether the reference is sharp enough to say if the interval holds."""
        return 3 * self.precision <= self.stated

    @property
    def overshoot(self) -> float:
        """The miss over the stated error; of an undecidable claim, only the part that is certain."""
        miss = self.miss if self.decidable else max(self.miss - self.precision, 0)
        return miss / max(self.stated, sys.float_info.epsilon)


def solve(job: Job, max_time: float) -> Run:
    case = CASES[job.case]
    problem = martdsl.load(case.file, **case.params)
    return problem.solve(job.backend, tol=job.tol, seed=job.seed, max_time=max_time).summary()


def solve_apart(job: Job, max_time: float, free_cores: queue.Queue[int]) -> Run:
    """In a process of its own, so that a crash costs one run and no run inherits another's compiled code."""
    core, made_at = free_cores.get(), revision()
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.sched_setaffinity, (0, {core})) as pool:
            run = pool.submit(solve, job, max_time).result()
    except Exception as fault:
        run = {"status": "crashed", "results": {}, "warnings": [repr(fault)]}
    finally:
        free_cores.put(core)
    return run | job._asdict() | {"max_time": max_time, "revision": made_at}


def read_log(log: Path) -> dict[Job, Run]:
    runs = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return {Job(*(run[key] for key in Job._fields)): run for run in runs}


def run_missing(jobs: Sequence[Job], log: Path, workers: int, max_time: float) -> None:
    done = {job for job, run in read_log(log).items() if run["status"] != "crashed"}
    free_cores: queue.Queue[int] = queue.Queue()
    for core in usable_cores()[-workers:]:
        free_cores.put(core)
    limit_threads(1)
    log.parent.mkdir(parents=True, exist_ok=True)
    pool = ThreadPoolExecutor(free_cores.qsize())
    try:
        pending = [pool.submit(solve_apart, job, max_time, free_cores) for job in jobs if job not in done]
        for count, finished in enumerate(as_completed(pending), 1):
            run = finished.result()
            with log.open("a") as lines:
                print(json.dumps(run), file=lines)
            heading = f"{count}/{len(pending)} {run['case']}, seed {run['seed']}: {run['status']}"
            print(heading, *run["warnings"], sep="\n    ", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)


def claims_of(run: Run, truths: Mapping[str, Truth]) -> Iterator[Claim | None]:
    """One for each entry of each result, converged or not. None where no interval was stated."""
    for name, truth in truths.items():
        result, scale = run["results"].get(name, {}), np.abs(truth.value).max()
        values, errors = (np.array(result.get(key), dtype=float) for key in ("value", "error"))
        for value, error, true in np.broadcast(values, errors, truth.value):
            figures = np.array([error, abs(value - true), truth.precision]) / scale
            yield Claim(*figures.tolist()) if np.isfinite(figures).all() else None


def summarise(title: str, runs: Sequence[Run], entries: Sequence[Claim | None]) -> dict[str, Any]:
    claims = [claim for claim in entries if claim]
    decided = [claim for claim in claims if claim.decidable]
    typical_miss = median(claim.miss for claim in decided) if decided else None
    seconds = [run["seconds"] for run in runs if "seconds" in run]
    return {
        "problem": title,
        "runs": len(runs),
        "converged": sum(run["status"] == "converged" for run in runs),
        "intervals": len(decided),
        "not stated": len(entries) - len(claims),
        "finer than the reference": len(claims) - len(decided),
        "coverage": sum(claim.overshoot <= 1 for claim in decided) / len(decided) if decided else None,
        "worst miss / stated": max((claim.overshoot for claim in claims), default=None),
        "median true error": typical_miss,
        "median stated / true": median(claim.stated for claim in decided) / typical_miss if typical_miss else None,
        "median seconds": float(median(seconds)) if seconds else None,
    }


def report(runs: Sequence[Run]) -> bool:
    """Prints the tables, and says whether every condition holds."""
    rows, entries = [], []
    for name in dict.fromkeys(run["case"] for run in runs):
        own, truths = [run for run in runs if run["case"] == name], CASES[name].truths()
        claims = [claim for run in own for claim in claims_of(run, truths)]
        rows.append(summarise(f"`{name}`" + " (bundled)" * CASES[name].bundled, own, claims))
        entries += claims
    total = summarise("all", runs, entries)
    print_table([*rows, total])
    if not total["intervals"]:
        return False
    conditions = [
        ("coverage", f"at least {LEAST_COVERAGE}", lambda figure: figure >= LEAST_COVERAGE),
        ("worst miss / stated", f"at most {WORST_MISS}", lambda figure: figure <= WORST_MISS),
        ("median stated / true", f"at most {WIDEST_RATIO}", lambda figure: figure <= WIDEST_RATIO),
    ]
    verdicts = [
        {
            "condition": f"{column} {wording}",
            "over all runs": total[column],
            "met": "yes" if total[column] is not None and holds(total[column]) else "no",
            "problems that meet it alone": sum(row[column] is not None and holds(row[column]) for row in rows),
            "of": len(rows),
        }
        for column, wording, holds in conditions
    ]
    print_table(verdicts)
    print("Revisions:", ", ".join(sorted({run["revision"] for run in runs})))
    return all(verdict["met"] == "yes" for verdict in verdicts)


def main() -> int:
    groups = sorted({case.group for case in CASES.values()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=groups, help=f"problems, or the groups {' and '.join(groups)}")
    parser.add_argument("--backend", default="jax")
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    parser.add_argument("--tol", type=float, help="in place of each problem's own")
    parser.add_argument("--workers", type=int, default=2, help="each has one core and one thread")
    parser.add_argument("--max-time", type=float, default=60, help="of one run, in seconds")
    parser.add_argument("--log", type=Path, default=OUTPUT / "calibration.jsonl", help="a new one for a new solver")
    parser.add_argument("--report", action="store_true", help="solve nothing, and print what the log holds")
    options = parser.parse_args()
    if unknown := set(options.names) - {*CASES, *groups}:
        parser.error(f"unknown: {' '.join(unknown)}. Choose from: {' '.join([*groups, *CASES])}")
    cases = [case for case in CASES.values() if {case.name, case.group} & set(options.names)]
    # Seed by seed, so that a log cut short still spans the problems.
    jobs = [
        Job(case.name, options.backend, seed, options.tol or case.tol)
        for seed in range(options.seeds)
        for case in cases
    ]
    if not options.report:
        run_missing(jobs, options.log, options.workers, options.max_time)
    logged = read_log(options.log)
    return 0 if report([logged[job] for job in jobs if job in logged]) else 1


if __name__ == "__main__":
    sys.exit(main())
