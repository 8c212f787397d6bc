"""The sets after `in`: the reals, intervals, boxes, periodic sides and balls."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import sympy

from martdsl.errors import MartError
from martdsl.language import limits, syntax
from martdsl.symbolic.algebra.indexing import integer
from martdsl.symbolic.algebra.leaves import Expr, Shape, whole
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.guards import arrange_arguments, blame, check_length
from martdsl.symbolic.lowering.scope import Evaluator
from martdsl.symbolic.outline import Floats

_FORMS = "R, [a, b], [0, inf] or periodic(a, b), each also with ^d; box(lo, hi); ball(d, radius=r, center=c)"


@dataclass(frozen=True)
class Set:
    """A ball is given by the cube around it. Each bound is a scalar or has the set's shape."""

    kind: Literal["box", "periodic", "ball"]
    shape: Shape  # of a member
    lower: Tensor
    upper: Tensor

    @property
    def size(self) -> int:
        return whole(self.shape[0]) if self.shape else 1

    def bounds(self) -> tuple[Floats, Floats]:
        zeros = np.zeros(self.size)
        return zeros + self.lower.evaluate(), zeros + self.upper.evaluate()


def lower_set(lowering: Evaluator, node: syntax.Node) -> Set:
    with blame(node.span):
        found = _set(lowering, node)
        lower, upper = found.bounds()
        if not (lower < upper).all():
            raise MartError(
                "this set is empty, or has no volume", remedy="each lower bound must be below its upper one"
            )
        if found.kind != "box" and not np.isfinite(upper - lower).all():
            raise MartError("a period or a radius must be finite", remedy="write R for the whole line")
        return found


def _set(lowering: Evaluator, node: syntax.Node) -> Set:
    match node:
        case syntax.Name(text="R"):
            return Set("box", (), Tensor.of(-sympy.oo), Tensor.of(sympy.oo))
        case syntax.Range():
            first, last = (
                integer(lowering.constant(end, "a range"), "the end of a range") for end in (node.first, node.last)
            )
            if whole(first) != 1 or not 2 <= whole(last) <= limits.REGIMES:
                remedy = f"write 1..K, with K from 2 to {limits.REGIMES}"
                raise MartError(f"the regimes cannot run from {whole(first)} to {whole(last):.6g}", remedy=remedy)
            return Set("box", (), Tensor.of(first), Tensor.of(last))
        case syntax.Vector(items=(first, last)):
            interval = _between("box", _bound(lowering, first), _bound(lowering, last))
            if interval.shape:
                raise MartError("the ends of an interval must be scalars", remedy="write box(lo, hi) for two vectors")
            return interval
        case syntax.Arithmetic(operands=(base, exponent), operators=("^",)):
            side = _set(lowering, base)
            if side.shape:
                raise MartError(
                    "only a set of scalars can be raised to a power", remedy="write one line for each factor"
                )
            return replace(side, shape=(_dimension(lowering, exponent),))
        case syntax.Call(function=syntax.Name(text="box" | "periodic" as name)):
            ends = arrange_arguments(node, ("lo", "hi"))
            lower, upper = (_bound(lowering, ends[end]) for end in ("lo", "hi"))
            return _between("box" if name == "box" else "periodic", lower, upper)
        case syntax.Call(function=syntax.Name(text="ball")):
            return _ball(lowering, node)
        case syntax.Arithmetic(operators=("*", *_)):
            raise MartError("a product of sets is not written with *", remedy="write one line for each, or box(lo, hi)")
    raise MartError(f"`{node.source}` is not a set", node.span, f"write one of: {_FORMS}")


def _bound(lowering: Evaluator, node: syntax.Node) -> Tensor:
    bound = lowering.value(node)
    if not bound.is_constant:
        raise MartError("the bounds of a set must be constant", node.span, "take a larger set, and cut it with `where`")
    return bound


def _between(kind: Literal["box", "periodic"], lower: Tensor, upper: Tensor) -> Set:
    shapes = {bound.sizes for bound in (lower, upper) if bound.shape}
    if len(shapes) > 1 or max(lower.rank, upper.rank) > 1:
        message = f"the bounds' shapes do not make a box: {lower.describe()} and {upper.describe()}"
        raise MartError(message, remedy="give two vectors of one length")
    return Set(kind, lower.shape or upper.shape, lower, upper)


def _ball(lowering: Evaluator, call: syntax.Call) -> Set:
    given = arrange_arguments(call, ("d",), ("radius", "center"))
    size = _dimension(lowering, given["d"])
    radius = lowering.constant(given["radius"], "a radius") if "radius" in given else Tensor.of(1)
    center = lowering.constant(given["center"], "a center") if "center" in given else Tensor.of(0)
    if radius.shape or not radius.evaluate() > 0:
        raise MartError("the radius must be a positive number", given["radius"].span, "give one")
    if center.sizes not in ((), (whole(size),)):
        remedy = f"give a vector of length {whole(size)}, or a scalar"
        raise MartError(f"the center is {center.describe()}", given["center"].span, remedy)
    return Set("ball", (size,), center - radius, center + radius)


def _dimension(lowering: Evaluator, node: syntax.Node) -> Expr:
    with blame(node.span):
        size = integer(lowering.constant(node, "a dimension"), "a dimension")
        if whole(size) < 1:
            raise MartError(f"a dimension must be a whole number of at least 1, not {whole(size)}", remedy="raise it")
    # The place to mend a dimension that is too large is the `param` that gives it.
    definition = lowering.declared.by_name.get(node.text) if isinstance(node, syntax.Name) else None
    with blame((definition.value if definition else node).span):
        check_length(whole(size), "a dimension")
    return size
