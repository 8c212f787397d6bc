"""The parts of an ansatz, and the tagged tree in which a run stores them.

A node is saved as its tag and its fields in order, so classes and fields may be renamed freely. A node that gains,
loses or reorders a field, or computes something else, takes a new tag, and the old one must still be read.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, cast, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array
from martdsl.numerics.jets import Calculus, Jet
from martdsl.numerics.metric import Metric

if TYPE_CHECKING:
    from martdsl.methods.martingale.ansatz.chart import Frame

_BY_TAG: dict[str, type["Node"]] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
class Node:
    """A field is a node, an array, a plain value, or a tuple of these.

    Arrays go to the device, and are arguments of what is compiled. So a fitted number is kept as an array.
    """

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str = "") -> None:
        dataclass(frozen=True, eq=False)(cls)
        if tag:
            assert tag not in _BY_TAG
            cls.tag = tag
            _BY_TAG[tag] = cls

    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, entry.name) for entry in fields(cast(Any, self)))


class Piece(Node):
    """Some functions of x."""

    def jet(self, at: "Points") -> Jet:
        raise NotImplementedError


class Points:
    """A batch of points. A piece that is used twice is evaluated once."""

    def __init__(self, frame: "Frame", x: Array, metric: Metric) -> None:
        self.frame, self.x, self.metric = frame, x, metric
        self.problem, self.xp = frame.problem, metric.xp
        self.calculus = Calculus(metric)
        self.space = x[:, : metric.space]
        self._known: dict[Piece, Jet] = {}

    def __call__(self, piece: Piece) -> Jet:
        if piece not in self._known:
            self._known[piece] = piece.jet(self)
        return self._known[piece]


def nodes(tree: Any) -> Iterator[Node]:
    """Each once, and after its parts."""
    seen: set[Node] = set()

    def visit(part: Any) -> Iterator[Node]:
        if isinstance(part, tuple):
            for inner in part:
                yield from visit(inner)
        elif isinstance(part, Node) and part not in seen:
            seen.add(part)
            yield from visit(part.parts())
            yield part

    return visit(tree)


def find[Kind: Node](tree: Any, kind: type[Kind]) -> Kind | None:
    return next((node for node in nodes(tree) if isinstance(node, kind)), None)


def rebuilt[Tree](
    tree: Tree, put: Callable[[NDArray[Any]], Array] = np.asarray, swaps: Mapping[Node, Node] | None = None
) -> Tree:
    """With its arrays put elsewhere, or some of its nodes swapped."""
    done = dict(swaps or {})

    def part_of(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(part_of, part))
        return done[part] if isinstance(part, Node) else put(part) if isinstance(part, np.ndarray) else part

    for node in nodes(tree):
        if node not in done:
            done[node] = type(node)(*part_of(node.parts()))
    return cast(Tree, part_of(tree))


def described(root: Node) -> tuple[list[Any], dict[str, NDArray[Any]]]:
    """JSON, with the root last, and the arrays that it names."""
    places = {node: index for index, node in enumerate(nodes(root))}
    arrays: dict[str, NDArray[Any]] = {}

    def written(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            arrays[name := f"ansatz.{len(arrays)}"] = np.ascontiguousarray(part)
            return {"array": name}
        if isinstance(part, tuple):
            return [written(inner) for inner in part]
        return {"node": places[part]} if isinstance(part, Node) else part

    return [[node.tag, *written(node.parts())] for node in places], arrays


def restored(tree: list[Any], arrays: Mapping[str, NDArray[Any]]) -> Node:
    built: list[Node] = []

    def read(part: Any) -> Any:
        if isinstance(part, dict):
            return arrays[part["array"]] if "array" in part else built[part["node"]]
        return tuple(map(read, part)) if isinstance(part, list) else part

    for tag, *parts in tree:
        built.append(_BY_TAG[tag](*read(parts)))
    return built[-1]
