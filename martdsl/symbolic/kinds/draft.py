"""A model while its stages add to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from martdsl.errors import Span
from martdsl.symbolic.calculus import Space
from martdsl.symbolic.kinds.domain import Domain
from martdsl.symbolic.leaves import Array
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.module import Columns, Function, points
from martdsl.symbolic.outline import Outline
from martdsl.symbolic.tensor import Tensor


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
    controls: tuple[Columns, ...] = ()  # in a control problem, the last argument of the equation's functions

    @property
    def space(self) -> Space:
        return self.domain.space

    def set(self, **fields: Any) -> None:
        """Of the outline."""
        self.outline = replace(self.outline, **fields)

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
        self.functions.append(Function(name, (points(self.space), *arguments), result, summary, span, compact))
