"""Checks every kind on CUDA against known answers, times it against the CPU, and tries 10,000 dimensions.

Each run is a whole process of the command line. The columns are those of `width.py`. A run holds if it converges and
its true error is within 2.5 times the stated one; for classes and clusters, if at most 5% of the labels are wrong.
The exit status is 1 if a kind does not hold or is left out, and 2 if there is no GPU. `--devices cpu` needs none.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import describe_machine, limit_threads, print_table, process_seconds, usable_cores
from references import Case, hjb, hjb_ripples
from speed import ANSWERED, MARTDSL, Bench, Finished, Row, file_and_params
from width import LABELLED, lay_out, measure, result_errors

# One for each kind, in the order of `outline.Kind`.
KINDS = (
    *("hooke-atom", "catalyst-pellet", "best-of-call", "liquidation"),
    *("langevin-variance", "radar-track", "spirals", "customers"),
)
MOST_MISS, MOST_WRONG = 2.5, 0.05
LARGE_TOL, LARGE_SECONDS = 1e-3, 60
GRACE = 20  # seconds that a process may take beyond its --max-time, to start and to end


class Limited(Bench):
    """Ends a process that overruns its time."""

    allowed = 0.0

    def run(self, *command: object) -> Finished:
        return super().run("timeout", "--foreground", "--signal=KILL", self.allowed + GRACE, *command)


def check_kind(bench: Limited, problem: str, backend: str, device: str) -> Row:
    row = measure(bench, problem, backend, "command", device)
    del row["interface"]
    figure, most = (row["true error"], MOST_WRONG) if problem in LABELLED else (row["miss"], MOST_MISS)
    return row | {"device": device, "holds": row["status"] == "converged" and figure is not None and figure <= most}


def try_large(bench: Limited, case: Case, backend: str, device: str) -> Row:
    settings = {"backend": backend, "device": device, "tol": LARGE_TOL, "max-time": LARGE_SECONDS}
    flags = [f"--{name}={value}" for name, value in (settings | {"seed": bench.options.seed}).items()]
    finished = bench.run(*MARTDSL, "solve", *file_and_params(case), *flags, "--json")
    summary = json.loads(finished.output.read_text()) if finished.code in ANSWERED else {}
    true, stated, _ = result_errors(case.truths(), summary.get("results", {}))
    status = summary.get("status", "no answer")
    return {
        "problem": f"`{case.name}`",
        "backend": backend,
        "device": device,
        "status": status,
        "seconds": finished.seconds,
        "true error": true,
        "stated error": stated,
        "peak GB": finished.peak_gb,
        "aim met": status == "converged" and true <= LARGE_TOL and finished.seconds <= LARGE_SECONDS,
    }


def compared(rows: list[Row]) -> Iterator[Row]:
    on_cpu = {
        (row["problem"], row["backend"]): row["seconds"] for row in rows if row["device"] == "cpu" and row["holds"]
    }
    for row in rows:
        seconds = on_cpu.get((row["problem"], row["backend"])) if row["device"] == "cuda" and row["holds"] else None
        yield row | {"times the CPU's speed": seconds and seconds / row["seconds"]}


def parse_options() -> argparse.Namespace:
    parser, words = argparse.ArgumentParser(description=__doc__), partial(str.split, sep=",")
    parser.add_argument("--backends", type=words, default="jax,torch")
    parser.add_argument("--devices", type=words, default="cuda,cpu", help="the large problems run on the first")
    parser.add_argument("--dimension", type=int, default=10_000, help="of the large problems; 0 leaves them out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-time", type=float, default=30, help="of one kind's run, in seconds")
    parser.add_argument("--total", type=float, default=600, help="seconds; the runs that do not fit are left out")
    options = parser.parse_args()
    listed = subprocess.check_output([*MARTDSL, "backends"], text=True)
    found = {line.split()[0]: line.replace(",", "").split()[2:] for line in listed.splitlines()}
    for backend in options.backends:
        if missing := {*options.devices} - {*found.get(backend, ())}:
            parser.error(f"{backend} has no device {missing.pop()} here; --devices cpu runs the rest")
    return options


def main() -> None:
    options = parse_options()
    limit_threads(len(usable_cores()))
    machine = describe_machine()
    if "cuda" in options.devices:
        names = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True)
        machine["GPU"] = names.splitlines()[0]
    print_table([machine])
    cases = [Case(known, "evolution", params={"d": options.dimension}) for known in (hjb, hjb_ripples)]
    kinds: list[Row] = []
    large: list[Row] = []
    plan = [
        *((kinds, check_kind, problem, device, options.max_time) for device in options.devices for problem in KINDS),
        *((large, try_large, case, options.devices[0], LARGE_SECONDS) for case in cases if options.dimension),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        bench, left_out = Limited(options, Path(scratch)), 0
        lay_out(bench.scratch)
        for table, run, problem, device, allowed in plan:
            bench.allowed = allowed
            for backend in options.backends:
                if process_seconds() + bench.allowed + GRACE > options.total:
                    left_out += 1
                else:
                    table.append(run(bench, problem, backend, device))
    print_table(list(compared(kinds)))
    print_table(large)
    print(f"{process_seconds():.0f} s in all; {left_out} runs were left out for lack of time.")
    sys.exit(sum(bool(row["holds"]) for row in kinds) < len(KINDS) * len(options.backends) * len(options.devices))


if __name__ == "__main__":
    main()
