"""Code whose axes are labelled by indices, and the views, broadcasts and contractions that line them up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from martdsl.codegen.graph import VAGUE_HINTS, Code, Graph
from martdsl.symbolic.algebra.leaves import Expr, Index, is_number, limits, whole
from martdsl.symbolic.algebra.sums import solve_for

POINTS = Index("", 0)  # labels the first axis, which runs over the points; its name sorts before any other
Axes = tuple[Index, ...]
_LETTERS = ascii_lowercase[8:13] + ascii_lowercase[14:]


@dataclass(frozen=True)
class Value:
    code: Code
    axes: Axes = ()
    python: bool = False  # a Python number or truth value, not an array


def common_axes(values: Sequence[Value]) -> Axes:
    """In the order of a value that has them all, if there is one, which saves a transpose."""
    every = {axis for value in values for axis in value.axes}
    for value in values:
        if every - {POINTS} <= set(value.axes):
            return value.axes if POINTS in value.axes or POINTS not in every else (POINTS, *value.axes)
    return tuple(sorted(every, key=lambda axis: axis.name))


def offset_of(position: Expr) -> tuple[Index, Expr] | None:
    """The index and the constant, if the position is their sum."""
    for index in position.atoms(Index):
        if is_number(position - index) and solve_for(index, position) is not None:
            return index, position - index
    return None


class Arranger:
    def __init__(self, graph: Graph, integer: Callable[[Expr], Code]) -> None:
        self.graph, self._integer = graph, integer
        self.points: Code | None = None  # the first argument of the function being written

    def array(self, value: Value) -> Value:
        return Value(self.graph.call("array", value.code, hint="level")) if value.python else value

    def aligned(self, value: Value, axes: Axes) -> Code:
        """A view that broadcasts against an array with these axes."""
        code, present = value.code, [axis for axis in axes if axis in value.axes]
        order = tuple(value.axes.index(axis) for axis in present)
        if order == (*range(len(order) - 2), len(order) - 1, len(order) - 2):
            code = self.graph.code("{0}.T" if len(order) == 2 else "{0}.mT", code, hint=code.hint)
        elif order != tuple(range(len(order))):
            code = self.graph.call("permute", code, order=order, hint=code.hint)
        subscripts = [":" if axis in present else "None" for axis in axes[axes.index(present[0]) :]] if present else []
        return self._subscripted(code, subscripts)

    def _subscripted(self, code: Code, subscripts: Sequence[str], bounds: Sequence[Code] = ()) -> Code:
        kept = list(subscripts)
        while kept and kept[-1] == ":":
            kept.pop()
        return self.graph.code(f"{{0}}[{', '.join(kept)}]", code, *bounds, hint=code.hint) if kept else code

    def full(self, value: Value, axes: Axes, lengths: dict[Index, Code] | None = None) -> Code:
        """An array with exactly these axes, at full length unless `lengths` says otherwise."""
        graph = self.graph
        if set(value.axes) == set(axes) or not axes:
            return self.aligned(self.array(value), axes)
        lengths = lengths or {}
        missing = [axis for axis in axes if axis not in value.axes]
        if value.axes and all(axis.size == 1 or axis in lengths for axis in missing):
            ordered = self.aligned(value, tuple(axis for axis in axes if axis in value.axes))
            return self._subscripted(ordered, ["None" if axis in missing else ":" for axis in axes])
        shape = graph.listed([lengths.get(axis) or self._length(axis) for axis in axes], "()")
        if not value.python:
            return graph.call("broadcast_to", self.aligned(value, axes), shape, hint=value.code.hint)
        if POINTS not in axes or self.points is None:
            return graph.call("filled", shape, value.code, hint="uniform")
        spelling = "truth_like" if value.code.template in ("True", "False") else "filled_like"
        return graph.call(spelling, shape, value.code, self.points, hint="zeros" if value.code.template == "0" else "")

    def spread(self, value: Value) -> Value:
        """With a row for each point, where one row might stand for all."""
        shape = self.graph.listed([self._length(axis) for axis in value.axes], "()")
        return Value(self.graph.call("broadcast_to", value.code, shape, hint=value.code.hint), value.axes)

    def _length(self, axis: Index) -> Code:
        if axis == POINTS and self.points is not None:
            return self.graph.code("len({0})", self.points)
        return self._integer(axis.size)

    def entry(self, whole_array: Value, shape: Sequence[Expr], positions: Sequence[Expr]) -> Value | None:
        """By plain subscripts and slices of the last axes, which have this shape. None if those will not do."""
        subscripts, axes = [":"] * len(whole_array.axes), list(whole_array.axes)
        bounds: list[Code] = []

        def field(bound: Expr, size: Expr) -> str:
            from_end = (bound - size).is_Integer and not bound.is_Integer
            bounds.append(self._integer(bound - size if from_end else bound))
            return f"{{{len(bounds)}}}"

        for position, size in zip(positions, shape, strict=True):
            if is_number(position) and 1 <= whole(position) <= whole(size):
                subscripts.append(field(position - 1, size))
            elif (found := offset_of(position)) and limits(position)[0] >= 1 and limits(position)[1] <= whole(size):
                index, start = found
                first = "" if start == 0 else field(start, size)
                subscripts.append(f"{first}:{'' if start + index.size == size else field(start + index.size, size)}")
                axes.append(index)
            else:
                return None
        return self._without_repeats(Value(self._subscripted(whole_array.code, subscripts, bounds), tuple(axes)))

    def gathered(self, whole_array: Value, shape: Sequence[Expr], positions: Sequence[Value]) -> Value:
        """By arrays of positions, counted from 0. Only under a mask can one be out of range, so they are clipped."""
        axes = common_axes(positions)
        places = [
            self.graph.call("to_positions", self.full(position, axes), self._integer(size - 1), hint="positions")
            for position, size in zip(positions, shape, strict=True)
        ]
        subscripts = [":"] * len(whole_array.axes) + [f"{{{place + 1}}}" for place in range(len(places))]
        template, code = f"{{0}}[{', '.join(subscripts)}]", whole_array.code
        picked = self.graph.code(template, code, *places, costly=True, hint=f"{code.hint}_picked")
        return self._without_repeats(Value(picked, whole_array.axes + axes))

    def _without_repeats(self, value: Value) -> Value:
        distinct = tuple(dict.fromkeys(value.axes))
        if distinct == value.axes:
            return value
        if distinct == value.axes[:-1] and distinct[-1] == value.axes[-1]:
            return Value(self.graph.call("diagonal", value.code), distinct)
        return self._einsum([value], distinct)

    def reduced(self, name: str, value: Value, index: Index, hint: str | None = None) -> Value:
        axes = value.axes if index in value.axes else (*value.axes, index)
        code = self.graph.call(name, self.full(value, axes), axis=axes.index(index), hint=hint)
        return Value(code, tuple(axis for axis in axes if axis != index))

    def contracted(self, factors: Sequence[Value], index: Index) -> Value:
        """The sum over one index of a product, which is never formed."""
        left, *others = sorted(factors, key=lambda factor: (POINTS not in factor.axes, -len(factor.axes)))
        right = others[0]
        if len(others) == 1 and len(right.axes) <= 2 and set(left.axes) & set(right.axes) == {index}:
            rows, columns = (tuple(axis for axis in side.axes if axis != index) for side in (left, right))
            operands = self.aligned(left, (*rows, index)), self.aligned(right, (index, *columns))
            vague = not VAGUE_HINTS.isdisjoint([left.code.hint, right.code.hint])
            hint = "product" if vague else f"{right.code.hint}_{left.code.hint}"
            return Value(self.graph.binary(operands[0], "@", operands[1], costly=True, hint=hint), rows + columns)
        return self._einsum(factors, tuple(axis for axis in common_axes(factors) if axis != index))

    def _einsum(self, factors: Sequence[Value], axes: Axes) -> Value:
        seen = dict.fromkeys(axis for factor in factors for axis in factor.axes if axis != POINTS)
        letters = {POINTS: "n", **dict(zip(seen, _LETTERS, strict=False))}
        *inputs, output = ("".join(map(letters.__getitem__, part)) for part in (*(f.axes for f in factors), axes))
        operands = [factor.code for factor in factors]
        subscripts = f"{','.join(inputs)}->{output}"
        return Value(self.graph.call("einsum", *operands, subscripts=subscripts, hint="contraction"), axes)

    def padded(self, value: Value, part: Index, index: Index, before: Expr) -> Value:
        """Zeros around a value along the axis `part`, which is the stretch of `index` after `before` positions."""
        others = tuple(axis for axis in value.axes if axis != part)
        widths = self._integer(before), self._integer(index.size - before - part.size)
        inner = self.full(value, (*others, part))
        code = self.graph.call("pad", inner, *widths, unpadded="(0, 0), " * len(others), hint="padded")
        return Value(code, (*others, index))

    def joined(self, pieces: Sequence[tuple[Index, Value]], index: Index) -> Value:
        """Values one after another along `index`. Each comes with the index of its own stretch."""
        parts = {part for part, _ in pieces}
        rest = [Value(value.code, tuple(axis for axis in value.axes if axis not in parts)) for _, value in pieces]
        axes = tuple(sorted({index, *common_axes(rest)}, key=lambda axis: axis.name))
        single = all(part.size == 1 for part in parts)
        arrays = [
            self.full(value, tuple(part if axis == index else axis for axis in axes if axis != index or not single))
            for part, value in pieces
        ]
        spelling = "stack" if single else "concatenate"
        return Value(self.graph.call(spelling, *arrays, axis=axes.index(index), hint="block"), axes)
