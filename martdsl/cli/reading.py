"""The commands that read a problem without solving it. None imports a framework."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

import martdsl
from martdsl.cli.common import BAD_INPUT, PATH, backend_option, locate, say, set_option, single_values


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH)
@set_option
def check(files: Sequence[Path], assignments: Sequence[str]) -> None:
    """List every error in the files."""
    params, status = single_values(assignments), 0
    for file in files:
        try:
            print(f"{file}: ok ({martdsl.load(locate(file), **params).kind})")
        except martdsl.MartError as error:
            say(str(error))
            status = BAD_INPUT
    sys.exit(status)


@click.command()
@click.argument("file", type=PATH)
@set_option
@click.option("--latex", is_flag=True, help="Write LaTeX.")
def inspect(file: Path, assignments: Sequence[str], latex: bool) -> None:
    """Show the kind of problem and the derived mathematics."""
    print(martdsl.load(locate(file), **single_values(assignments)).inspect(latex).rstrip("\n"))


@click.command("compile")
@click.argument("file", type=PATH)
@backend_option
@set_option
@click.option("--output", "-o", type=PATH, metavar="FILE.py", help="Default: stdout.")
def compile_module(file: Path, backend: str, assignments: Sequence[str], output: Path | None) -> None:
    """Write the module that `solve` runs."""
    if output and output.suffix != ".py":
        raise martdsl.MartError(f"{output} is not the name of a Python module", remedy="end the name in .py")
    code = martdsl.load(locate(file), **single_values(assignments)).compile(backend)
    if output:
        output.write_text(code, encoding="utf-8")
    else:
        print(code, end="")
