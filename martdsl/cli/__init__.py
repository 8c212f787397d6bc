"""The `martdsl` command."""

import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from io import StringIO, TextIOWrapper
from typing import NoReturn, cast

import click

from martdsl.cli import catalogue, reading, runs, solving
from martdsl.cli.common import BAD_INPUT, OTHER_FAILURE, is_speaker, say
from martdsl.errors import MartError


@click.group(
    commands=[
        *(solving.solve, reading.check, reading.inspect, reading.compile_module),
        *(runs.evaluate, runs.plot, runs.export, catalogue.examples, catalogue.backends),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="martdsl", message="%(prog)s %(version)s")
def app() -> None:
    """Write a differential equation as on paper; get an answer with an error bar."""


def run(arguments: Sequence[str]) -> int:
    """Carries out one command, and returns its exit status."""
    status = OTHER_FAILURE
    try:
        return int(app(list(arguments), prog_name="martdsl", standalone_mode=False) or 0)
    except SystemExit as end:
        return int(end.code or 0)
    except click.ClickException as misuse:
        misuse.show(shown := StringIO())
        status, message = BAD_INPUT, shown.getvalue().rstrip()
    except MartError as error:
        status, message = BAD_INPUT, str(error)
    except click.Abort:
        message = "interrupted before there was a result"
    except OSError as failure:
        message = f"error: {failure.filename}: {failure.strerror}" if failure.filename else f"error: {failure}"
    except MemoryError:
        message = "error: out of memory"
    except Exception:
        message = (
            f"{traceback.format_exc()}This is a bug in martdsl. Please report it, with the file and the lines above."
        )
    say(message)
    if "--json" in arguments:  # whatever went wrong, a script gets its one object
        with suppress(OSError):
            if is_speaker():
                print(json.dumps({"status": "failed", "error": message}), flush=True)
    return status


def main() -> NoReturn:
    gc.set_threshold(1_000_000)  # importing and compiling make many objects and little garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's request to stop acts as Ctrl-C
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # generated code and CSV, whatever the locale
    status = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError as failure:
            status = OTHER_FAILURE
            with suppress(OSError):
                say(f"error: {failure}")
    os._exit(status)  # every file is closed, and a framework takes long to tear itself down
