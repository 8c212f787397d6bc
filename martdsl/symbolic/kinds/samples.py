"""A density that is known by a table of samples, and the problems that need nothing else."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from martdsl import tables
from martdsl.errors import MartError
from martdsl.language import syntax
from martdsl.symbolic.algebra.calculus import Space
from martdsl.symbolic.algebra.functions import log_of
from martdsl.symbolic.algebra.indexing import integer
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import as_row
from martdsl.symbolic.kinds.domain import Domain, outside
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.lowering.guards import arrange_arguments, blame, require_only
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.lowering.where import ALWAYS
from martdsl.symbolic.outline import Density, Factor

FORMULAS = ("density", "log_density", "score")  # the ways to say which density a table was drawn from


def add_samples(draft: Draft) -> None:
    """With the gradient of the log-density, if the table comes with a formula."""
    problem, space = draft.problem, draft.space
    draft.set(density=(density := read_samples(problem, draft.domain.factors)))
    call = problem.samples_call()
    assert call is not None
    given = [keyword for keyword in call.keywords if keyword.name.text in FORMULAS]
    if not given:
        return
    name, node = given[-1].name.text, given[-1].value
    with blame(node.span):
        if len(given) > 1:
            raise MartError(f"`{given[0].name.text}` and `{name}` say the same", remedy="give one of them")
        formula = problem.lowering.value(node)
        require_only(formula, [*space.variables, *([problem.columns] if name == "score" else [])], f"`{name}`")
        size = whole(space.dimension)
        if formula.sizes not in ([(size,), ()][: 1 + (size == 1)] if name == "score" else [()]):
            wanted = f"a vector of length {size}" if name == "score" else "a scalar"
            raise MartError(f"`{name}` must be {wanted}, not {formula.describe()}", remedy="change the formula")
        if name != "score":
            formula = space.gradient(log_of(formula) if name == "density" else formula)
    summary = "The gradient of the logarithm of the samples' density."
    draft.add("score", (problem.columns,), formula if formula.shape else as_row(formula), summary, node.span)
    draft.set(density=replace(density, has_score=True))


def read_samples(problem: Problem, factors: Sequence[Factor]) -> Density:
    """With no `factors`, every column that is not set aside is a coordinate."""
    (statement,), call = problem.declared.all("density"), problem.samples_call()
    if call is None:
        raise MartError("this problem needs samples", statement.value.span, 'write: density rho = samples("FILE")')
    given = arrange_arguments(call, ("file",), ("columns", "rows", *FORMULAS))
    table = tables.read_table(problem.path(given["file"]), given["file"].span)
    classify, labels, set_aside = problem.declared.one("classify"), None, list(problem.column_names)
    if classify and isinstance(name := classify.value, syntax.String):
        labels = tables.labels(table, name.text, name.span)
        set_aside.append(name.text)
        if len(set(labels) - {""}) < 2:
            raise MartError("fewer than two classes have a labelled row", name.span, "label a row of each class")
    columns = tables.numbers(table, problem.column_names, call.span) if problem.column_names else None
    names = _listed(given["columns"]) if "columns" in given else _coordinates(table, set_aside, factors)
    size = sum(len(factor.lower) for factor in factors)
    if not names or (factors and len(names) != size):
        message = f"the samples have {len(names)} columns" + (f", but the domain has {size} dimensions" * bool(size))
        raise MartError(message, call.span, 'choose them: samples("FILE", columns=["a", "b"])')
    samples, start = tables.numbers(table, names, call.span), 0
    if len(samples) < 3:
        raise MartError(f"{len(samples)} samples are too few", call.span, "give at least 3 rows")
    for factor in factors:
        if fault := outside(factor, samples[:, start : start + len(factor.lower)]):
            raise MartError(f"a sample is outside the domain: {fault}", call.span, "widen the domain")
        start += len(factor.lower)
    independent = isinstance(rows := given.get("rows"), syntax.String) and rows.text == "independent"
    if rows and not independent:
        raise MartError("`rows` has only one setting", rows.span, 'write rows="independent", or leave it out')
    spelt = tuple(tables.column_name(table, name) or name for name in names)
    return Density(
        statement.span, samples=samples, column_names=spelt, columns=columns, labels=labels, independent=independent
    )


def column_headers(name: str, size: int, scalar: bool) -> list[str]:
    return [name] if scalar else [f"{name}{place + 1}" for place in range(size)]


def domain_of(density: Density) -> Domain:
    """The whole space of the samples' columns."""
    size = len(density.column_names)
    factor = Factor("x", "box", np.full(size, -np.inf), np.full(size, np.inf), False, density.span)
    return Domain(Space.of([Array("x", (size,))]), (factor,), None, ALWAYS)


def read_clusters(problem: Problem, density: Density | None) -> int | None:
    statement = problem.declared.one("cluster")
    if statement is None or not statement.values or density is None or density.samples is None:
        return None
    with blame(statement.value.span):
        role = "the number of clusters"
        count = whole(integer(problem.lowering.constant(problem.sound(statement).value, role), role))
        if not 2 <= count < len(density.samples):
            message = f"{role} must be at least 2, and less than the {len(density.samples):,} samples"
            raise MartError(message, remedy="give another, or leave it out to have it picked")
        return count


def _listed(node: syntax.Node) -> list[str]:
    items = node.items if isinstance(node, syntax.Vector) else (node,)
    names = [item.text for item in items if isinstance(item, syntax.String)]
    if len(set(names)) != len(items):
        raise MartError("`columns` must list different names", node.span, 'write: columns=["a", "b"]')
    return names


def _coordinates(table: tables.Table, set_aside: Sequence[str], factors: Sequence[Factor]) -> list[str]:
    """The columns that are named as the domain variables, in their order; else all that are left."""
    taken = {tables.column_name(table, name) for name in set_aside}
    left = [str(column) for column in table.columns if column not in taken]
    headers = [header for f in factors for header in column_headers(f.name, len(f.lower), f.scalar)]
    folded = {name.casefold() for name in left}
    return headers if headers and all(header.casefold() in folded for header in headers) else left
