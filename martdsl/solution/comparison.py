"""Several solutions in one table, a row for each."""

__lazy_modules__ = ["pandas"]

import math
from collections.abc import Iterable, Sequence

import pandas as pd

from martdsl.solution import display
from martdsl.solution.csv_output import csv_line
from martdsl.solution.solution import Solution


def tabulate(solutions: Iterable[Solution]) -> "pd.DataFrame":
    """The parameters that were set, each result beside its error, the status and the time."""
    header, *rows = _table([_numbers(solution) for solution in solutions], None)
    return pd.DataFrame(rows, columns=header).infer_objects()


def as_csv(solutions: Sequence[Solution]) -> str:
    return "".join(map(csv_line, _table([_numbers(solution) for solution in solutions], None)))


def as_text(solutions: Sequence[Solution]) -> str:
    table = _table([_readable(solution) for solution in solutions], "")
    return "\n".join(display.aligned([[str(cell) for cell in row] for row in table]))


Groups = tuple[dict[str, object], ...]  # of columns; a user's name may recur in another group


def _numbers(solution: Solution) -> Groups:
    results: dict[str, object] = {}
    for name, estimate in solution.results.items():
        for entry in display.entries(name, estimate):
            value = entry.value if math.isfinite(entry.value) else None
            results |= {entry.name: value, f"{entry.name} error": entry.error}
    errors: dict[str, object] = {"solution error": solution.solution_error}
    errors |= {f"exact {name}": miss for name, miss in solution.exact.items()}
    return _params(solution), results, errors, _ending(solution)


def _readable(solution: Solution) -> Groups:
    errors: dict[str, object] = {f"exact {name}": f"{miss:.1e}" for name, miss in solution.exact.items()}
    if solution.solution_error is not None:
        errors = {"solution error": f"{solution.solution_error:.1e}"} | errors
    return _params(solution), dict(display.result_rows(solution.results)), errors, _ending(solution)


def _params(solution: Solution) -> dict[str, object]:
    return {name: _as_number(value) if isinstance(value, str) else value for name, value in solution.params.items()}


def _as_number(text: str) -> object:
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text


def _ending(solution: Solution) -> dict[str, object]:
    return {"status": solution.status, "seconds": round(solution.seconds, 1)}


def _table(rows: list[Groups], blank: object) -> list[list[object]]:
    """The header first. A vector result may be longer in one row than in another."""
    keyed = [{(place, name): cell for place, group in enumerate(row) for name, cell in group.items()} for row in rows]
    columns = sorted(dict.fromkeys(key for row in keyed for key in row), key=lambda key: key[0])
    return [[name for _, name in columns], *([row.get(key, blank) for key in columns] for row in keyed)]
