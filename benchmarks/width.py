"""Problems of every kind as they stand in papers, timed whole process through the command line and through Python.

Errors are relative, and of a problem's worst result. "Miss" is the largest true error of an entry over its stated one,
so above 1 an interval does not hold the truth. For classes and clusters the true error is the share of wrong labels.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import HERE, describe_machine, limit_threads, print_table, usable_cores
from references import Truth
from speed import ANSWERED, MARTDSL, Bench, Row, floored

FOLDER = HERE / "width"
sys.path.append(str(FOLDER))  # it cannot be a package, as this script has its name

from answers import ANSWERS  # noqa: E402
from tables import LABELLED, write_tables  # noqa: E402

PROBLEMS = [*ANSWERS, *LABELLED]
INTERFACES = ("command", "python")
THROUGH_PYTHON = """import json, sys, martdsl
print(json.dumps(martdsl.load(sys.argv[1]).solve(**json.loads(sys.argv[2])).summary()))"""


def result_errors(truths: dict[str, Truth], results: dict[str, Any]) -> list[float]:
    """The true error, the stated one and the miss; NaN where a result or its error is missing."""
    rows = []
    for name, truth in truths.items():
        value, error = (np.array(results.get(name, {}).get(key), dtype=float) for key in ("value", "error"))
        miss = np.max(np.abs(value - truth.value) / (error + truth.precision))
        rows.append([floored(truth.relative_error(value), truth), error.max() / np.abs(truth.value).max(), miss])
    return np.max(rows, axis=0).tolist()


def wrong_share(problem: str, run: Path) -> float:
    """Clusters have no names, so each is matched with one true group."""
    import pandas as pd
    from scipy.optimize import linear_sum_assignment

    printed = subprocess.check_output([*MARTDSL, "eval", run, run.parent / f"{problem}.csv"], text=True)
    labels, truth = np.array(printed.split()[1:]), LABELLED[problem]()[1]
    if truth.dtype.kind == "U":
        return float(np.mean(labels != truth))
    counts = pd.crosstab(labels, truth).to_numpy()
    return float(1 - counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth))


def lay_out(folder: Path) -> None:
    """The problems, and the tables that they read."""
    shutil.copytree(FOLDER, folder, ignore=shutil.ignore_patterns("*.py", "__*"), dirs_exist_ok=True)
    write_tables(folder)


def measure(bench: Bench, problem: str, backend: str, interface: str, device: str = "cpu") -> Row:
    file, run = bench.scratch / f"{problem}.mart", bench.scratch / f"{problem}.run"
    settings = {"backend": backend, "device": device, "seed": bench.options.seed, "max_time": bench.options.max_time}
    if problem in LABELLED:
        settings["out"] = str(run)
    if interface == "python":
        finished = bench.run(sys.executable, "-c", THROUGH_PYTHON, file, json.dumps(settings))
    else:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        finished = bench.run(*MARTDSL, "solve", file, *flags, "--json")
    summary, errors = {}, [np.nan] * 3
    if finished.code in ANSWERED:
        summary = json.loads(finished.output.read_text())
        print(summary["results"], *summary["warnings"], sep="\n", file=sys.stderr)
        if problem in LABELLED:
            errors[0] = wrong_share(problem, run)
        else:
            errors = result_errors(ANSWERS[problem](), summary["results"])
    true, stated, miss = (error if np.isfinite(error) else None for error in errors)
    return {
        "problem": f"`{problem}`",
        "kind": summary.get("kind"),
        "backend": backend,
        "interface": interface,
        "status": summary.get("status", "failed"),
        "seconds": finished.seconds,
        "true error": true,
        "stated error": stated,
        "miss": miss,
        "peak GB": finished.peak_gb,
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=PROBLEMS, help=", ".join(PROBLEMS))
    parser.add_argument("--backends", type=lambda text: text.split(","), default="jax,torch")
    parser.add_argument("--interfaces", type=lambda text: text.split(","), default=",".join(INTERFACES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-time", type=float, default=40, help="of one run, in seconds")
    parser.add_argument("--folder", type=Path, help="keeps the problems and their tables here")
    options = parser.parse_args()
    if unknown := {*options.names} - {*PROBLEMS} | {*options.interfaces} - {*INTERFACES}:
        parser.error(f"unknown: {' '.join(unknown)}")
    return options


def main() -> None:
    options = parse_options()
    limit_threads(len(usable_cores()))
    print_table([describe_machine()])
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, options.folder or Path(scratch))
        lay_out(bench.scratch)
        rows = [
            measure(bench, problem, backend, interface)
            for problem in options.names
            for backend in options.backends
            for interface in options.interfaces
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
