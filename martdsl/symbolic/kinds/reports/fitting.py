"""The `fit` statement: which parameters are free, and the readings that they are fitted to."""

from dataclasses import dataclass

import numpy as np

from martdsl import tables
from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language.syntax import Name, Statement
from martdsl.language.words import suggestion
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.reports.quantities import Reporter
from martdsl.symbolic.kinds.reports.requests import Request
from martdsl.symbolic.kinds.samples import column_headers
from martdsl.symbolic.outline import Floats

_MEASURABLE = ("unknown", "let", "potential", "control", "eigenvalue")


@dataclass(frozen=True, eq=False)
class Measured:
    """`Readings`, before the integrals have their columns."""

    request: Request
    points: Floats
    values: Floats
    sigma: Floats | None


def read_fit(draft: Draft, reporter: Reporter, statement: Statement) -> list[Measured]:
    problem, declared = draft.problem, draft.problem.declared
    for name in statement.names:
        if (found := declared.by_name.get(name.text)) is None or found.word != "param":
            remedy = suggestion(name.text, [line.name for line in declared.all("param")]) if found is None else ""
            remedy = remedy or f"declare it with its starting value: param {name.text} = ..."
            raise MartError(f"`{name.text}` is not a `param`, so it cannot be fitted", name.span, remedy)
        problem.varied(found, name.span)
    draft.use("fit", statement.span)
    if reporter.is_filter:
        if statement.values or not declared.one("observations"):
            remedy = f'write `fit {statement.name}` alone, and name the track with: observations "FILE"'
            raise MartError("a filter is fitted to its own observations", remedy=remedy)
        return []
    if not statement.values:
        raise MartError("this fit has no readings", remedy=f'name their table: fit {statement.name} to "FILE"')
    file = statement.value
    table = tables.read_table(problem.path(file), file.span)
    named = {name: declared.by_name[name] for name in table.columns if name in declared.by_name and name != "sigma"}
    for name in (name for name, line in named.items() if line.word == "param"):
        remedy = "a fit solves one problem: make it a `domain` variable, or remove the column"
        raise UnsupportedError(f"the table gives the `param` {name} a value for each row", file.span, remedy)
    names = [name for name, line in named.items() if line.word in _MEASURABLE and not line.parameters]
    if not names:
        remedy = f"name the column of readings `{problem.unknown_name}`, or define its name with `let`"
        raise MartError(
            f"no column is named as the unknown or a `let`: it has {', '.join(map(str, table.columns[:8]))}",
            file.span,
            remedy,
        )
    coordinates = table.drop(columns=names)  # or `T` could be taken for `t`
    return [_measured(draft, reporter, table, coordinates, name, file.span) for name in names]


def _measured(
    draft: Draft, reporter: Reporter, table: tables.Table, coordinates: tables.Table, name: str, span: Span
) -> Measured:
    tensor = reporter.expression(Name(span, name))
    if tensor.shape:
        raise MartError(f"`{name}` is {tensor.describe()}, and a column holds scalars", span, "give each entry a `let`")
    if draft.domain.clock and reporter.averages_in(tensor):
        raise UnsupportedError(f"`{name}` is an integral, which cannot be fitted in time", span, "fit values at points")
    values = tables.numbers(table, [name], span, missing=True)[:, 0]
    read = ~np.isnan(values)
    if not read.any():
        raise MartError(f"the column `{name}` is blank", span, "fill it, or remove it")
    points, needed = np.tile(draft.domain.probes.points[0], (len(table), 1)), reporter.needed(tensor)
    for array in needed:
        rows = tables.numbers(coordinates, _headers(array), span)
        points[:, whole(array.column) :][:, : rows.shape[1]] = rows
    draft.domain.check_inside(points[read], dict.fromkeys((array.name for array in needed), span), "a reading")
    sigma = None
    if header := tables.column_name(table, f"sigma_{name}") or tables.column_name(table, "sigma"):
        sigma = tables.numbers(table, [header], span, missing=True)[read, 0]
        if not (sigma > 0).all():
            raise MartError(f"`{header}` must be positive beside each reading", span, "fill it, or remove the column")
    return Measured(Request(name, f"measured_{name}", tensor, span), points[read], values[read], sigma)


def _headers(array: Array) -> list[str]:
    return column_headers(array.name, whole(array.shape[0]) if array.shape else 1, scalar=not array.shape)
