"""Where arrays live. The same mathematics runs in NumPy for set-up work and on the backend for the heavy loops."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np

from martdsl.backend import Array, Tree
from martdsl.codegen.program import Program
from martdsl.process.control import Controlled, Loop
from martdsl.symbolic.outline import Outline


class Place(NamedTuple):
    outline: Outline
    xp: Any
    module: Any
    put: Callable[[Any], Array]
    erf: Callable[[Array], Array]


def on_host(program: Program) -> Place:
    def loop(step: Callable[[Any], Any], state: Any, count: int) -> Any:
        return reduce(lambda state, _: step(state), range(count), state)

    return _with_control(Place(program.outline, np, program.host, np.asarray, _erf), loop)


def on_device(program: Program) -> Place:
    backend = program.backend

    def loop(step: Callable[[Any], Any], state: Any, count: int) -> Any:
        return backend.scan(lambda state, _: step(state), state, np.arange(count))

    return _with_control(Place(program.outline, backend.xp, program.module, backend.asarray, backend.erf), loop)


def _erf(values: Array) -> Array:
    from scipy.special import erf

    return erf(values)


def _with_control(place: Place, loop: Loop) -> Place:
    if place.outline.control is None:
        return place
    return place._replace(module=Controlled(place.module, place.outline, place.xp, place.put, loop))


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies the function to each array in nested tuples."""
    if isinstance(tree, tuple):
        parts = [map_arrays(function, part) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return None if tree is None else function(tree)


def stacked(trees: Sequence[Tree]) -> Tree:
    """Joins named tuples of host arrays row after row."""
    first: Any = trees[0]
    if isinstance(first, tuple):
        return cast(Tree, type(first)(*(stacked(parts) for parts in zip(*cast(Any, trees), strict=True))))
    return cast(Tree, None if first is None else np.concatenate(cast(Any, trees)))
