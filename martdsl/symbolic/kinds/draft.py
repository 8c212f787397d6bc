"""A model while its stages add to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from martdsl.errors import Span
from martdsl.symbolic.algebra.calculus import Space, Unknown, partial
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.tensor import Tensor, stack
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.module import Columns, Function, points
from martdsl.symbolic.outline import Outline, Use


@dataclass(frozen=True)
class Differentiated:
    """A function that is generated with its derivatives, once the form of the diffusion is known."""

    name: str
    columns: Sequence[Tensor]
    summary: str
    span: Span | None = None


@dataclass
class Draft:
    problem: Problem
    domain: Domain
    outline: Outline
    functions: list[Function] = field(default_factory=list)
    differentiated: list[Differentiated] = field(default_factory=list)
    ingredients: list[Tensor] = field(default_factory=list)  # where the features are looked for
    definitions: dict[str, Tensor] = field(default_factory=dict)
    formulas: dict[str, Tensor] = field(default_factory=dict)  # the functions' results, in the user's unknowns
    controls: tuple[Columns, ...] = ()  # in a control problem, the last argument of the equation's functions

    @property
    def space(self) -> Space:
        return self.domain.space

    @cached_property
    def unknown(self) -> Unknown:
        """As generated functions take it: a system's has an axis for its components."""
        count = len(self.problem.unknowns)
        return self.space.unknown("u", (count,)) if count > 1 else self.problem.unknown

    def components(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        """One part for each unknown, along a new axis if they are a system."""
        if len(parts) == 1:
            return parts[0]
        stacked, shape = stack(parts), parts[0].shape
        return Tensor.build(
            (*shape[:axis], len(parts), *shape[axis:]), lambda *at: stacked.at(at[axis], *at[:axis], *at[axis + 1 :])
        )

    def by_value(self, tensor: Tensor) -> Tensor:
        return self.components([partial(tensor, u.value) for u in self.problem.unknowns], tensor.rank)

    def by_gradient(self, tensor: Tensor, with_time: bool = True) -> Tensor:
        parts = [self.space.by_gradient(tensor, u.gradient, with_time) for u in self.problem.unknowns]
        return self.components(parts, tensor.rank)

    def set(self, **fields: Any) -> None:
        """Of the outline."""
        self.outline = replace(self.outline, **fields)

    def use(self, addition: str, span: Span) -> None:
        """Notes something that not every method can solve."""
        if not self.outline.has(addition):
            self.set(uses=(*self.outline.uses, Use(addition, span)))

    def add(
        self,
        name: str,
        arguments: tuple[Columns | Array, ...],
        result: Tensor,
        summary: str,
        span: Span | None,
        compact: bool = False,
    ) -> None:
        """A function of the points and of these further arguments."""
        self.formulas[name] = result
        for place, u in enumerate(self.problem.unknowns if self.unknown.value.shape else (), 1):
            pairs = (
                (u.value, self.unknown.value),
                (u.gradient, self.unknown.gradient),
                (u.hessian, self.unknown.hessian),
            )
            result = result.substitute({own: take(Tensor.of(shared), place) for own, shared in pairs})
        self.functions.append(Function(name, (points(self.space), *arguments), result, summary, span, compact))
