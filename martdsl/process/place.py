"""Where arrays live. The same mathematics runs in NumPy for set-up work and on the backend for the heavy loops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.symbolic.outline import Outline


class Place(NamedTuple):
    outline: Outline
    xp: Any
    module: Any
    put: Callable[[Any], Array]


def on_host(program: Program) -> Place:
    return Place(program.outline, np, program.host, np.asarray)


def on_device(program: Program) -> Place:
    return Place(program.outline, program.backend.xp, program.module, program.backend.asarray)


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies the function to each array in nested tuples."""
    if isinstance(tree, tuple):
        parts = [map_arrays(function, part) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return None if tree is None else function(tree)
