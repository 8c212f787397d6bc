"""What the commands share: exit statuses, options, and finding a problem's file."""

__lazy_modules__ = ["martdsl.solution.functions", "martdsl.solution.storage", "martdsl.tables", "runpy"]

import re
import runpy
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

import martdsl
from martdsl.errors import MartError
from martdsl.language.words import suggestion
from martdsl.launch import find_launch
from martdsl.solution.functions import declared_functions
from martdsl.solution.storage import function_names
from martdsl.tables import read_text

OTHER_FAILURE, BAD_INPUT, UNCONVERGED = 1, 2, 3

PATH = click.Path(path_type=Path)

backend_option = click.option("--backend", default="jax", metavar="NAME", help="jax (default), torch, or a plug-in.")
device_option = click.option("--device", metavar="cpu|cuda", help="Default: the best there is.")
set_option = click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Replace a `param`.")
functions_option = click.option("--functions", type=PATH, metavar="FILE.py", help="Defines the `function`s. It is run.")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def is_speaker() -> bool:
    """Of several processes on one solve, the first alone prints."""
    try:
        launch = find_launch()
    except MartError:  # each must then say what is wrong
        return True
    return not launch or launch.rank == 0


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("martdsl.problems"))).glob("*.mart"))}


def locate(file: Path) -> Path:
    """The file, or failing that the bundled problem of that name."""
    if file.is_file() or not re.fullmatch(r"[\w-]+", str(file)):
        return file
    return example(str(file), f"there is no file or example named {file}")


def load_problem(file: Path, assignments: Sequence[str], functions: Path | None) -> "martdsl.Problem":
    path = locate(file)
    return martdsl.load(path, **single_values(assignments), **functions_for(path, functions))


def load_run(
    run: Path, functions: Path | None, backend: str | None = None, device: str | None = None
) -> "martdsl.Solution":
    return martdsl.load_solution(
        run, backend, device, **(_supplied(functions, function_names(run)) if functions else {})
    )


def functions_for(problem: Path, functions: Path | None) -> dict[str, Any]:
    return _supplied(functions, declared_functions(read_text(problem))) if functions else {}


def _supplied(file: Path, names: Sequence[str]) -> dict[str, Any]:
    read_text(file)  # says why, if it cannot be read
    try:
        with redirect_stdout(sys.stderr):
            defined = runpy.run_path(str(file))
    except Exception as failure:
        raise MartError(f"{file} failed: {type(failure).__name__}: {failure}") from None
    if absent := [name for name in names if not callable(defined.get(name))]:
        raise MartError(f"{file} defines no function `{absent[0]}`", remedy=f"write there: def {absent[0]}(x): ...")
    return {name: defined[name] for name in names}


def example(name: str, complaint: str) -> Path:
    paths = bundled()
    if name not in paths:
        raise MartError(complaint, remedy=suggestion(name, paths) or "`martdsl examples` lists the examples")
    return paths[name]


def parse_assignments(assignments: Sequence[str], option: str = "--set") -> dict[str, list[str]]:
    """`d=10,20` gives d two values. Commas inside brackets or quotes do not separate."""
    values: dict[str, list[str]] = {}
    for assignment in assignments:
        name, _, text = map(str.strip, assignment.partition("="))
        parts = split_at_commas(text)
        if not name.isidentifier() or not all(parts):
            raise MartError(f"{option} {assignment} is not of the form NAME=VALUE")
        if re.fullmatch(r"[-\d.e]+((\.\.|[:;])[-\d.e]+)+", text):
            raise MartError(f"{option} {assignment} is not a value", remedy=f"a sweep lists each one: {name}=1,2,3")
        if name in values:
            raise MartError(f"{option} gives {name} twice")
        values[name] = parts
    return values


def single_values(assignments: Sequence[str], option: str = "--set") -> dict[str, str]:
    values = parse_assignments(assignments, option)
    if several := [name for name, parts in values.items() if len(parts) > 1]:
        raise MartError(f"{option} gives {several[0]} several values", remedy="only `solve --set` takes a list")
    return {name: parts[0] for name, parts in values.items()}


def split_at_commas(text: str) -> list[str]:
    parts, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "\"'":
            quote = character
        else:
            depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0 and not quote:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]
