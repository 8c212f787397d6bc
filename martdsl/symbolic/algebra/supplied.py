"""The user's own coefficients: tables to interpolate, and functions written in Python."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from martdsl.errors import MartError
from martdsl.numerics.intervals import Floats
from martdsl.numerics.splines import Spline
from martdsl.symbolic.algebra.leaves import fresh
from martdsl.symbolic.algebra.nodes import Table
from martdsl.symbolic.algebra.opaque import Interpolated, Supplied
from martdsl.symbolic.algebra.tensor import Tensor, entrywise, join

_TRIAL_ROWS = 7  # a number that no other axis is likely to have


def interpolated(points: Sequence[Tensor], knots: Sequence[Tensor], table: Tensor, order: int = 3) -> Tensor:
    """Entry by entry of the points. The abscissas may come in any order."""
    if order not in (1, 3):
        raise MartError(f"`interp` has no order {order}", remedy="write order=1 for linear, or leave it out for cubic")
    if not all(part.is_constant and part.is_closed for part in (*knots, table)):
        remedy = 'give vectors, or columns of load("FILE"), that depend on no variable and no loop'
        raise MartError("the abscissas and the table of `interp` must be constants", remedy=remedy)
    for axis in knots:
        if axis.rank != 1 or axis.sizes[0] < 2:
            message = f"the abscissas must be a vector of two or more, and these are {axis.describe()}"
            raise MartError(message, remedy="take one column of a table with A[:, 1]")
    if table.sizes != (wanted := tuple(axis.sizes[0] for axis in knots)):
        message = f"the table is {table.describe()}, and the abscissas call for {' x '.join(map(str, wanted))} values"
        raise MartError(message, remedy="give a value for each abscissa; of two axes, the first runs down the rows")
    values, places = table.evaluate().astype(float), [axis.evaluate().astype(float) for axis in knots]
    if not all(np.isfinite(part).all() for part in (values, *places)):
        raise MartError("the table has an entry that is not a finite number", remedy="remove that row")
    rising = [np.sort(axis) for axis in places]
    for abscissas in rising:
        if len(repeated := abscissas[1:][np.diff(abscissas) == 0]):
            raise MartError(f"the abscissa {repeated[0]:.12g} is in the table twice", remedy="keep one row for each")
    spline = Spline.through(rising, values[np.ix_(*map(np.argsort, places))], order)
    sources = tuple(part.body for part in (*knots, table))
    return entrywise(Interpolated.of(spline, (0,) * len(knots), sources), *points)


def supplied(name: str, function: Callable[..., Any], arguments: Sequence[Tensor]) -> Tensor:
    """A call of the user's function, which takes and gives a row for each point. A trial call finds its shape."""
    if wide := [argument for argument in arguments if argument.rank > 1]:
        raise MartError(f"`{name}` cannot take {wide[0].describe()}", remedy="pass scalars and vectors")
    shapes, joined = tuple(argument.sizes for argument in arguments), join(arguments)
    shape = _trial(name, partial(Supplied.of(name, function, shapes, ()).evaluate, 0), joined.sizes[0])
    index = fresh(joined.shape[0])
    return Tensor.build(shape, partial(Supplied.of(name, function, shapes, shape), Table.over(index, joined.at(index))))


def _trial(name: str, function: Callable[[Floats], Floats], width: int) -> tuple[int, ...]:
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (_TRIAL_ROWS, width))
    remedy = "take each argument with a row for each point, as (n,) or (n, k), and give (n,), (n, m) or (n, m, k)"
    with np.errstate(all="ignore"):
        whole, part = function(rows), function(rows[:2])
    if whole.shape[:1] != (_TRIAL_ROWS,) or part.shape != (2, *whole.shape[1:]) or whole.ndim > 3 or not whole.size:
        raise MartError(f"for {_TRIAL_ROWS} points `{name}` gave the shape {whole.shape}", remedy=remedy)
    if not np.allclose(whole[:2], part, rtol=1e-5, atol=0, equal_nan=True):
        raise MartError(f"the value of `{name}` at one point depends on the others", remedy="reduce over axis=-1 alone")
    return tuple(whole.shape[1:])
