"""The commands that read a problem without solving it. None imports a framework."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import martdsl
from martdsl.cli.common import BAD_INPUT, PATH, backend_option, functions_option, load_problem, say, set_option


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH)
@set_option
@functions_option
@click.option("--method", metavar="M", help="Also refuse what this method cannot solve. Default: as `solve` chooses.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for an editor.")
def check(
    files: Sequence[Path], assignments: Sequence[str], functions: Path | None, method: str | None, as_json: bool
) -> None:
    """List every error in the files, and refuse what `solve` would."""
    findings = []
    for file in files:
        found: dict[str, Any] = {"file": str(file), "kind": None, "method": None, "diagnostics": []}
        findings.append(found)
        try:
            problem = load_problem(file, assignments, functions)
            found["kind"] = problem.kind
            found["method"] = problem.assess(method=method)
        except martdsl.MartError as error:
            found["diagnostics"] = error.diagnostics()
            if not as_json:
                say(str(error))
        if not as_json and not found["diagnostics"]:
            print(f"{file}: ok ({found['kind']})")
    failed = any(found["diagnostics"] for found in findings)
    if as_json:
        print(json.dumps({"status": "failed" if failed else "ok", "files": findings}))
    sys.exit(BAD_INPUT if failed else 0)


@click.command()
@click.argument("file", type=PATH)
@set_option
@functions_option
@click.option("--latex", is_flag=True, help="Write LaTeX.")
def inspect(file: Path, assignments: Sequence[str], functions: Path | None, latex: bool) -> None:
    """Show the kind of problem and the derived mathematics."""
    print(load_problem(file, assignments, functions).inspect(latex).rstrip("\n"))


@click.command("compile")
@click.argument("file", type=PATH)
@backend_option
@set_option
@functions_option
@click.option("--output", "-o", type=PATH, metavar="FILE.py", help="Default: stdout.")
def compile_module(
    file: Path, backend: str, assignments: Sequence[str], functions: Path | None, output: Path | None
) -> None:
    """Write the module that `solve` runs."""
    if output and output.suffix != ".py":
        raise martdsl.MartError(f"{output} is not the name of a Python module", remedy="end the name in .py")
    code = load_problem(file, assignments, functions).compile(backend)
    if output:
        output.write_text(code, encoding="utf-8")
    else:
        print(code, end="")
