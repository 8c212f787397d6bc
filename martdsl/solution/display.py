"""Results as people read them: a value rounded to its error, in a text or an HTML table."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from martdsl.language.limits import MODES
from martdsl.results import Estimate
from martdsl.solution.csv_output import entry_names
from martdsl.solution.record import Record

MOST_ENTRIES = 12  # of one vector result


class Entry(NamedTuple):
    name: str
    value: float
    error: float | None


def entries(name: str, estimate: Estimate) -> list[Entry]:
    values = np.asarray(estimate.value, float)
    errors = [None] * values.size if estimate.error is None else np.broadcast_to(estimate.error, values.shape).flat
    named = zip(entry_names(name, values.shape), values.flat, errors, strict=True)
    return [Entry(entry, float(value), None if error is None else float(error)) for entry, value, error in named]


def with_error(value: float, error: float | None) -> str:
    """The error to two digits, and the value to the same place."""
    if not math.isfinite(value):
        return "no value"
    if error is None:
        return f"{value:.7g}"
    if not 0 < error < math.inf:
        return f"{value:.7g} ± {error:g}"
    size = math.floor(math.log10(max(abs(value), error)))
    place = max(math.floor(math.log10(error)) - 1, size - 15)
    if -4 <= size < 7 and place <= 0:
        return f"{value:z.{-place}f} ± {error:.{-place}f}"
    digits = size - place
    return f"({value / 10.0**size:z.{digits}f} ± {error / 10.0**size:.{digits}f})e{size}"


def result_rows(results: Mapping[str, Estimate], most: int = MOST_ENTRIES) -> Iterator[tuple[str, str]]:
    for name, estimate in results.items():
        found = entries(name, estimate)
        yield from ((entry.name, with_error(entry.value, entry.error)) for entry in found[:most])
        if len(found) > most:
            yield f"{name}[...]", f"{len(found) - most} more entries"


def budget_text(estimate: Estimate) -> str:
    """The error's terms, the largest first; of a vector, each term's largest entry."""
    sizes = {name: float(np.max(term, initial=0.0)) for name, term in estimate.budget.items()}
    return ", ".join(f"{name} {size:.1e}" for name, size in sorted(sizes.items(), key=lambda term: -term[1]) if size)


def how_solved(record: Record) -> str:
    return f"{record.kind} by {record.settings.method}"


def headline(record: Record) -> str:
    return (
        f"{record.outcome.status} in {record.seconds:.1f} s: {how_solved(record)} on {record.backend} ({record.device})"
    )


def as_text(record: Record, budgets: bool = False) -> str:
    return "\n".join([headline(record), *(f"  {line}" for line in aligned(_rows(record, budgets)))])


def as_html(record: Record) -> str:
    rows = [*_rows(record, budgets=True), *(("warning", warning) for warning in record.outcome.warnings)]
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    body = "".join(f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(text))}</tr>" for name, text in rows)
    return f'<table class="tex2jax_ignore"><caption>{html.escape(headline(record))}</caption>{body}</table>'


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _rows(record: Record, budgets: bool) -> list[tuple[str, str]]:
    outcome = record.outcome
    rows = list(result_rows(outcome.results, MODES if record.kind == "eigenvalue" else MOST_ENTRIES))
    if budgets:
        rows += [(f"error of {name}", text) for name, one in outcome.results.items() if (text := budget_text(one))]
    if "classes" in outcome.notes:
        rows.append(("classes", ", ".join(repr(str(name)) for name in outcome.notes["classes"])))
    if record.special_cases:
        rows.append(("special cases", ", ".join(record.special_cases)))
    if outcome.solution_error is not None:
        rows.append(("solution error", f"{outcome.solution_error:.1e} (relative L2, estimated)"))
    return rows + [(f"exact {name}", f"{miss:.1e} (relative L2, measured)") for name, miss in record.exact.items()]
