"""The commands that read a problem without solving it. None imports a framework."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import martdsl
from martdsl.cli.common import BAD_INPUT, Assignments, BackendName, File, locate, say, single_values


def check(files: Annotated[list[Path], Argument(metavar="FILE...")], assignments: Assignments = None) -> None:
    """List every error in the files."""
    params, status = single_values(assignments), 0
    for file in files:
        try:
            print(f"{file}: ok ({martdsl.load(locate(file), **params).kind})")
        except martdsl.MartError as error:
            say(str(error))
            status = BAD_INPUT
    raise Exit(status)


def inspect(
    file: File,
    assignments: Assignments = None,
    latex: Annotated[bool, Option("--latex", help="Write LaTeX.")] = False,
) -> None:
    """Show the kind of problem and the derived mathematics."""
    print(martdsl.load(locate(file), **single_values(assignments)).inspect(latex).rstrip("\n"))


def compile_module(
    file: File,
    backend: BackendName = "jax",
    assignments: Assignments = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE.py", help="Default: stdout.")] = None,
) -> None:
    """Write the module that `solve` runs."""
    if output and output.suffix != ".py":
        raise martdsl.MartError(f"{output} is not the name of a Python module", remedy="end the name in .py")
    code = martdsl.load(locate(file), **single_values(assignments)).compile(backend)
    if output:
        output.write_text(code, encoding="utf-8")
    else:
        print(code, end="")
