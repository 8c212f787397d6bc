"""Values nested in tuples, named tuples, lists and dicts. Torch's own tools for these are private."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`None` is an empty tree, as in JAX."""
    if isinstance(tree, dict):
        return {name: map_leaves(function, tree[name]) for name in sorted(tree)}
    if isinstance(tree, tuple | list):
        parts = [map_leaves(function, part) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return None if tree is None else function(tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), tree)


def signature(tree: Any) -> Hashable:
    """Equal for trees of one structure, whose arrays have the same shapes, dtypes and devices."""
    return repr(
        map_leaves(lambda leaf: (leaf.shape, leaf.dtype, leaf.device) if torch.is_tensor(leaf) else type(leaf), tree)
    )


def cloned(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, tree)
