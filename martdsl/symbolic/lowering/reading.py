"""One reading of a file: what it has met so far, and what the built-in functions may ask of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import sympy

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language import syntax
from martdsl.language.names import Declarations
from martdsl.symbolic.algebra.calculus import Unknown
from martdsl.symbolic.algebra.indexing import Loop, take
from martdsl.symbolic.algebra.leaves import Array, Expr
from martdsl.symbolic.algebra.nodes import Entry, Mask
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering import guards
from martdsl.symbolic.lowering.dynamics import Increment
from martdsl.symbolic.lowering.laws import Component, mixture
from martdsl.symbolic.lowering.scope import TOP, Scope
from martdsl.symbolic.lowering.symbols import Symbols
from martdsl.symbolic.lowering.where import ALWAYS, Junction
from martdsl.symbolic.outline import Law, Measure


@dataclass(frozen=True)
class Average:
    integrand: Tensor
    measure: Measure
    faces: Junction = ALWAYS  # of a `surface`; they are a factor of the integrand

    @property
    def under_density(self) -> bool:
        return self.measure == "expect"


@dataclass
class Operand:
    """Something that the equation differentiates. Where it jumps, the derivative has a term on the interface."""

    function: Tensor
    variables: frozenset[Array]
    span: Span
    differentiated_again: bool = False


@dataclass(frozen=True)
class Sensitivity:
    function: Tensor
    parameter: syntax.Statement


def is_condition(tensor: Tensor) -> bool:
    return not isinstance(tensor.body, sympy.Expr)


class Reading(ABC):
    """One reading of the file. The equation and the reports read the same definitions with different unknowns."""

    def __init__(
        self,
        problem: Symbols,
        unknown: Unknown | None = None,
        eigenvalue: Array | None = None,
        opaque_density: bool = False,
        law_size: Expr = None,
        law_variable: Array | None = None,
        marks_interfaces: bool = False,
    ) -> None:
        """With `law_size`, each law is read as a placeholder for one of that dimension, and not as its density.

        A density is that of `law_variable`, or else of the domain variables.
        With `marks_interfaces`, each derivative gains the term that it has where its operand jumps.
        """
        self.problem, self._unknown, self._eigenvalue = problem, unknown, eigenvalue
        self.reads_equation = unknown is None
        self.opaque_density, self.law_size = opaque_density, law_size
        self.law_variable = law_variable
        self.definitions: dict[str, Tensor] = {}  # those that are not constant
        self.averages: dict[Array, Average] = {}
        self.laws: dict[Array, Component] = {}
        self.differentiates_jump = False  # or might
        self.operands: dict[Array, Operand] | None = {} if marks_interfaces else None
        self.sensitivities: dict[Array, Sensitivity] = {}
        self.reports: dict[str, Tensor] = {}  # those read so far
        self.quoted: set[Array] = set()  # placeholders for the reports that were taken at a point

    @property
    def declared(self) -> Declarations:
        return self.problem.declared

    def unknown_value(self, statement: syntax.Statement, all_modes: bool = False) -> Tensor:
        """What the name of an unknown stands for: its first mode, if there are several."""
        unknowns = self.problem.declared.all("unknown")
        place = unknowns.index(statement)
        if self._unknown is None:
            return Tensor.of(self.problem.unknowns[place].value)
        value = Tensor.of(self._unknown.value)
        if len(unknowns) > 1:
            value = Tensor.build(value.shape[:-1], lambda *mode: Entry(value.body.args[0], *mode, place + 1))
        return take(value, 1) if self.eigenvalue.shape and not all_modes else value

    def nonlocal_terms(self, function: Tensor) -> Tensor:
        """What jumps and regimes add to `generator(function)`, as placeholders."""
        terms = self.problem.nonlocal_terms
        if terms and not (self.reads_equation and function == Tensor.of(self.problem.unknown.value)):
            message = f"with `{next(iter(terms)).word}`, `generator` applies only to the unknown, in the equation"
            raise UnsupportedError(message, remedy=f"write generator({self.problem.unknown_name})")
        return Tensor.of(sympy.Add(*terms.values()))

    @property
    def eigenvalue(self) -> Array:
        return self.problem.eigenvalue if self._eigenvalue is None else self._eigenvalue

    def value(self, node: syntax.Node, scope: Scope = TOP) -> Tensor:
        """A condition counts as 1 where it holds, and as 0 elsewhere."""
        tensor = self.lower(node, scope)
        return tensor.map(Mask) if is_condition(tensor) else tensor

    def condition(self, node: syntax.Node, scope: Scope = TOP) -> Tensor:
        tensor = self.lower(node, scope)
        if not is_condition(tensor):
            raise MartError(f"`{node.source}` is not a condition", node.span, "compare it with something: a < b")
        return tensor

    def constant(self, node: syntax.Node, role: str) -> Tensor:
        tensor = self.value(node)
        with guards.blame(node.span):
            guards.require_only(tensor, (), role)
        return tensor

    def law(self, node: syntax.Node, size: Expr) -> tuple[Law, float] | None:
        """The law and its mass, if the expression is a weighted sum of laws of this dimension."""

        def recognise() -> tuple[Law, float] | None:
            reading = type(self)(self.problem, law_size=size)
            return mixture(reading.value(node), reading.laws)

        return self.problem.once(("law", node), recognise)

    @abstractmethod
    def lower(self, node: syntax.Node, scope: Scope = TOP) -> Tensor:
        """A value or a condition."""

    @abstractmethod
    def loops(self, node: syntax.Comprehension, scope: Scope) -> tuple[Tensor, list[Loop], Tensor]:
        """The element, the loops and the closing condition."""

    @abstractmethod
    def indexed(self, base: Tensor, node: syntax.Index, scope: Scope) -> Tensor:
        """The entries of `base` that the node's subscripts pick."""

    @abstractmethod
    def increments(self) -> dict[Array, Increment]:
        """What the `dynamics` say of each domain variable."""
