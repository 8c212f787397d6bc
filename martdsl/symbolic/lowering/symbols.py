"""What a file declares, each thing lowered when it is first needed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from martdsl import tables
from martdsl.errors import MartError, Span
from martdsl.language import limits, syntax, words
from martdsl.language.names import SET_STATEMENTS, Declarations
from martdsl.symbolic.algebra.calculus import Space, Unknown
from martdsl.symbolic.algebra.constants import data
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.lowering.eigenvalue import Power
from martdsl.symbolic.lowering.guards import AlreadyReportedError, ErrorList, blame, check_length
from martdsl.symbolic.lowering.scope import Evaluator
from martdsl.symbolic.lowering.sets import Set, lower_set

Result = TypeVar("Result")


type Folder = Path | Mapping[str, Path]  # where data files lie, or the only ones that may be read, by name


class Symbols(ABC):
    def __init__(self, declared: Declarations, folder: Folder) -> None:
        self.declared, self.folder = declared, folder
        self.files: dict[str, Path] = {}
        self.constants: dict[syntax.Statement, Tensor] = {}  # shared by all readings, so that each has one symbol
        self.read: set[syntax.Statement] = set()  # the definitions that some reading has met
        self.dt = Array("dt", (), "by call")
        eigenvalue = declared.one("eigenvalue")
        self.eigenvalue = Array(eigenvalue.name if eigenvalue else "eigenvalue", (), "by call")
        self.eigenvalue_power = Power()  # known once the equation is read
        self.stopped: Callable[[Tensor], Tensor] | None = None  # from the unknown; known once the obstacle is read
        self.slack = Array("slack", (), "by call")
        self.parameters: dict[str, Tensor] = {}  # those that a solver varies
        self._done: dict[Hashable, Any] = {}
        self._begun: set[Hashable] = set()
        self.column_names = list(dict.fromkeys(_named_columns(declared)))
        self.columns = Array("columns", (len(self.column_names),))

    @property
    @abstractmethod
    def lowering(self) -> Evaluator:
        """The reading that the equation has, in which sets and constants are evaluated."""

    def once(self, key: Hashable, work: Callable[[], Result], circular: str = "this depends on itself") -> Result:
        """Keeps the result of the work, or its error."""
        if key not in self._done:
            if key in self._begun:
                raise MartError(circular, remedy="define it without reference to itself")
            self._begun.add(key)
            try:
                self._done[key] = work()
            except MartError as error:
                self._done[key] = error
            finally:
                self._begun.remove(key)
        if isinstance(failure := self._done[key], MartError):
            raise failure
        result: Result = self._done[key]
        return result

    def sound(self, statement: syntax.Statement) -> syntax.Statement:
        if statement not in self.declared.needs:
            raise AlreadyReportedError
        return statement

    def set_of(self, statement: syntax.Statement) -> Set:
        return self.once(("set", statement), lambda: lower_set(self.lowering, self.sound(statement).value))

    def variable(self, statement: syntax.Statement) -> Array:
        """The array of a domain variable, time, a regime or a control, or of a noise's or a jump's differential."""

        def create() -> Array:
            name = f"d{statement.name}" if statement.word in ("noise", "jump") else statement.name
            shape = () if statement.word == "jump" else self.set_of(statement).shape
            array: Array = Array(name, shape, "by point", statement.span)
            return array

        if ("set", statement) in self._begun:
            raise MartError(f"a set must be constant, but this depends on `{statement.name}`", remedy="use `where`")
        return self.once(statement, create)

    def variables(self, word: str) -> list[Array]:
        statements = self.declared.all(word)
        if len(statements) > limits.VARIABLES:
            message = f"there are too many `{word}` lines: the limit is {limits.VARIABLES}"
            raise MartError(message, statements[limits.VARIABLES].span, f"use a vector: {word} x in R^d")
        return [self.variable(statement) for statement in statements]

    @property
    def space(self) -> Space:
        def create() -> Space:
            if not (variables := self.variables("domain")):
                raise MartError("this needs a domain", remedy="declare one: domain x in R^d")
            if (clock := self.declared.one("time")) and self.variable(clock).shape:
                raise MartError("time must be a scalar", clock.value.span, "write: time t in [0, T]")
            space = Space.of([*variables, *self.variables("regime")], *self.variables("time"))
            with blame(self.declared.all("domain")[-1].span):
                check_length(whole(space.dimension), "a dimension")
            return space

        return self.once("space", create)

    @property
    def unknown_name(self) -> str:
        statement = self.declared.one("unknown")
        return statement.name if statement else "u"

    @property
    def continuum(self) -> Space:
        """The variables that can be differentiated by: all but a regime."""
        space = self.space
        return Space(space.variables[:-1], space.time) if self.declared.one("regime") else space

    @cached_property
    def nonlocal_terms(self) -> dict[syntax.Statement, Array]:
        """Each stands for what a jump or the regimes add to the generator of the unknown."""
        return {statement: Array(statement.word) for statement in self.declared.all("jump", "regime")}

    def jump_size(self, statement: syntax.Statement) -> Array:
        """A scalar, unless a law in its density has a vector or a matrix for a parameter."""
        (binding,) = statement.bindings

        def create() -> Array:
            calls = (node for node in binding.value.walk() if isinstance(node, syntax.Call))
            arguments = (
                n
                for call in calls
                if call.function.text in words.LAWS
                for n in (*call.arguments, *(k.value for k in call.keywords))
            )
            values = [ErrorList([]).attempt(node.span, self.lowering.value, node) for node in arguments]
            shape = next((value.shape[:1] for value in values if value and value.shape), ())
            array: Array = Array(binding.name.text, shape, "by point", binding.span)
            return array

        return self.once(("size", statement), create)

    @cached_property
    def unknowns(self) -> list[Unknown]:
        """As the equations have them: each a scalar."""
        names = [statement.name for statement in self.declared.all("unknown")]
        return [self.space.unknown(name) for name in names or [self.unknown_name]]

    @property
    def unknown(self) -> Unknown:
        return self.unknowns[0]

    @cached_property
    def interface(self) -> Unknown:
        """A function whose gradient stands for the normal of a surface on which a coefficient jumps."""
        return self.space.unknown("interface")

    def varied(self, statement: syntax.Statement, span: Span) -> Tensor:
        """A `param` that is fitted or differentiated by."""
        value = self.lowering.value(self.sound(statement).names[0])
        parts = (part for line in self.declared.all(*SET_STATEMENTS, "regime") for part in line.value.walk())
        is_size = any(_size_in(part) == statement.name for part in parts)
        if is_size or not np.isfinite(value.evaluate()).all():
            message = f"`{statement.name}` cannot vary by a little: it is {'a size' if is_size else 'infinite'}"
            raise MartError(message, span, "name a `param` that is a real number")
        return self.parameters.setdefault(statement.name, value)

    @cached_property
    def normal(self) -> Array:
        normal: Array = Array("normal", (self.space.width,))
        return normal

    @cached_property
    def log_density(self) -> Unknown:
        """Stands for the logarithm of the density in the equation, where its scale is to cancel."""
        return self.space.unknown("log_density")

    def samples_call(self) -> syntax.Call | None:
        statement = self.declared.one("density")
        if statement and isinstance(call := statement.value, syntax.Call) and call.function.text == "samples":
            return None if self.declared.function("samples") else call
        return None

    def path(self, node: syntax.Node) -> Path:
        if not isinstance(node, syntax.String) or not node.text or "\0" in node.text:
            raise MartError("this must be the name of a file", node.span, 'write it in quotation marks: "data.csv"')
        if isinstance(self.folder, Path):
            return self.files.setdefault(node.text, self.folder / node.text)
        if node.text not in self.folder:
            remedy = "a run reads only the files that were saved with it"
            raise MartError(f"the run holds no copy of {node.text}", node.span, remedy)
        return self.files.setdefault(node.text, self.folder[node.text])

    def load(self, node: syntax.Node, column: syntax.Node | None, span: Span) -> Tensor:
        path = self.path(node)
        name = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
        if column is None:
            return self.once(path, lambda: data(f"table_{name}", tables.read_array(path, node.span), span))
        if not isinstance(column, syntax.String):
            remedy = f'write load({node.source}, "NAME"), or load({node.source})[:, NUMBER]'
            raise MartError("this must be the name of a column", column.span, remedy)
        name += "_" + re.sub(r"\W", "_", column.text, flags=re.ASCII)
        return self.once(
            (path, column.text), lambda: data(f"table_{name}", tables.read_column(path, column.text, column.span), span)
        )


def _size_in(node: syntax.Node) -> str:
    """The name that gives this part of a set its size, if one does."""
    match node:
        case (
            syntax.Arithmetic(
                operands=(syntax.Name(text="R") | syntax.Vector() | syntax.Call(), size), operators=("^",)
            )
            | syntax.Call(function=syntax.Name(text="ball"), arguments=(size, *_))
            | syntax.Range(last=size)
        ):
            return size.source
    return ""


def _named_columns(declared: Declarations) -> list[str]:
    calls = (node for statement in declared.statements for node in statement.walk() if isinstance(node, syntax.Call))
    arguments = (argument for call in calls if call.function.text == "column" for argument in call.arguments)
    return [argument.text for argument in arguments if isinstance(argument, syntax.String)]
