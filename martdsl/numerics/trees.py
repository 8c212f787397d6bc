"""Arrays nested in named tuples."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from martdsl.backend import Tree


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
