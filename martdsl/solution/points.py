"""Lays out the user's points as the rows that a field takes: the domain variables side by side, then time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from martdsl import tables
from martdsl.errors import MartError
from martdsl.solution.csv_output import entry_names
from martdsl.symbolic.outline import Factor, Floats, Outline


class Variable(NamedTuple):
    name: str
    size: int
    scalar: bool


class Points(NamedTuple):
    rows: Floats
    batch_shape: tuple[int, ...]  # as the user gave them: () for one point, (n,), or a grid's shape


def space_variables(outline: Outline) -> list[Variable]:
    if outline.factors:
        return _declared(outline.factors)
    return [Variable("x", len(_sample_columns(outline)), False)]


def is_scalar(outline: Outline) -> bool:
    """Whether the domain is one scalar variable, so that a point or a gradient needs no axis of its own."""
    return len(outline.factors) == 1 and outline.factors[0].scalar


def time_name(outline: Outline) -> str:
    return outline.time.name if outline.time else "t"


def coordinate_names(outline: Outline) -> list[str]:
    """The samples' own columns if there are any; else scalar names, and x1, x2, ... for a vector x."""
    return _sample_columns(outline) or _variable_columns(space_variables(outline))


def coordinate_labels(outline: Outline) -> list[str]:
    """For a picture: as the file writes them, x[1], x[2], ..."""
    return _sample_columns(outline) or _variable_columns(space_variables(outline), "{}[{}]")


def component_labels(outline: Outline, shape: Sequence[int], form: str = "{}") -> list[str]:
    """Of a field's entries at one point, or with the form `grad({})` its gradient's."""
    if len(outline.unknowns) < 2:
        return entry_names(form.format(outline.unknown or "value"), shape)
    has_space = form != "{}" and not is_scalar(outline)
    before = len(shape) - 1 - has_space  # 1 if there is an axis for the modes
    modes = [f"[{mode + 1}]" for mode in range(shape[0])] if before else [""]
    stems = [form.format(unknown + mode) for mode in modes for unknown in outline.unknowns]
    return [name for stem in stems for name in entry_names(stem, shape[before + 1 :])]


def control_labels(outline: Outline) -> list[str]:
    return _variable_columns(_declared(outline.control.factors if outline.control else ()), "{}[{}]")


def arrange(outline: Outline, points: Any, named: Mapping[str, ArrayLike]) -> Points:
    """`points` is a table with named columns, or an array of all the coordinates not given by name, or None."""
    variables = point_variables(outline)
    names = [variable.name for variable in variables]
    if strangers := [name for name in named if name not in names]:
        raise MartError(f"{strangers[0]} is not a variable of this problem", remedy=f"give {', '.join(names)}")
    rest = [variable for variable in variables if variable.name not in named]
    if (points is None) == bool(rest):
        fault = f"no value is given for {rest[0].name}" if rest else "the points are given twice"
        raise MartError(
            fault, remedy=f"give {', '.join(names)} by name, or one array with a column for each coordinate"
        )
    blocks = {variable.name: _block(named[variable.name], variable) for variable in variables if variable not in rest}
    if rest:
        together = Variable(
            ", ".join(v.name for v in rest), sum(v.size for v in rest), len(rest) == 1 and rest[0].scalar
        )
        joined = _read_columns(outline, points, rest) if hasattr(points, "columns") else _block(points, together)
        ends = np.cumsum([variable.size for variable in rest])[:-1]
        blocks |= {variable.name: block for variable, block in zip(rest, np.split(joined, ends, axis=-1), strict=True)}
    try:
        shape = np.broadcast_shapes(*(block.shape[:-1] for block in blocks.values()))
    except ValueError:
        counts = ", ".join(f"{name} {block.shape[:-1]}" for name, block in blocks.items())
        raise MartError(f"the variables have different numbers of points: {counts}") from None
    rows = np.concatenate([np.broadcast_to(blocks[v.name], (*shape, v.size)) for v in variables], axis=-1)
    if rows.size == 0:
        raise MartError("there are no points")
    return Points(rows.reshape(-1, rows.shape[-1]), shape)


def shaped(values: NDArray[Any], batch_shape: tuple[int, ...]) -> Any:
    """From a row for each point back to the shape in which the points were given."""
    return values.reshape((*batch_shape, *values.shape[1:]))[()]


def in_space(outline: Outline, gradient: Floats) -> Floats:
    """A field's gradient as `grad` gives it: without time, and with no axis for a lone scalar variable."""
    return gradient[..., 0] if is_scalar(outline) else gradient[..., : -1 if outline.time else None]


def arrange_state(outline: Outline, state: ArrayLike) -> Floats:
    """One point of the domain, without a time."""
    variables = space_variables(outline)
    block = _block(state, Variable("the start", sum(variable.size for variable in variables), False))
    if block.size != block.shape[-1]:
        raise MartError("the start must be one point")
    return block.ravel()


def _declared(factors: Sequence[Factor]) -> list[Variable]:
    return [Variable(factor.name, len(factor.lower), factor.scalar) for factor in factors]


def point_variables(outline: Outline) -> list[Variable]:
    time = [Variable(time_name(outline), 1, True)]
    return time if outline.kind == "filter" else space_variables(outline) + (time if outline.time else [])


def _sample_columns(outline: Outline) -> list[str]:
    return list(outline.density.column_names) if outline.density else []


def _variable_columns(variables: Sequence[Variable], entry: str = "{}{}") -> list[str]:
    return [v.name if v.scalar else entry.format(v.name, place + 1) for v in variables for place in range(v.size)]


def _read_columns(outline: Outline, table: Any, variables: list[Variable]) -> Floats:
    names, own = _variable_columns(variables), _sample_columns(outline)
    if table.attrs.get("headerless") and len(table.columns) == len(names):
        return tables.numbers(table, list(table.columns))
    if own and (tables.column_name(table, own[0]) or not tables.column_name(table, names[0])):
        names = own
    return tables.numbers(table, names)


def _block(values: ArrayLike, variable: Variable) -> Floats:
    """With the variable's entries on the last axis. A scalar fills a vector."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise MartError(f"{variable.name} must be an array of numbers") from None
    if not np.isfinite(array).all():
        raise MartError(f"{variable.name} must be finite")
    if array.ndim == 0:
        return np.full(variable.size, array)
    if variable.size == 1 and (array.shape[-1] != 1 or (variable.scalar and array.ndim == 1)):
        return array[..., None]
    if array.shape[-1] != variable.size:
        raise MartError(
            f"a point ({variable.name}) has {variable.size} coordinates, but the array has shape {array.shape}"
        )
    return array
