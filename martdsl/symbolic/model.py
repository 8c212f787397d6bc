"""A checked problem: its outline, and the mathematics that is to be generated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType

from martdsl.symbolic.arguments import free_parameters
from martdsl.symbolic.facts import Facts
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.inputs import Derivation, network_inputs, singular_sets
from martdsl.symbolic.kinds.reports.quantities import Reporter
from martdsl.symbolic.module import Function, Module
from martdsl.symbolic.outline import Outline, Quantity


@dataclass(frozen=True, eq=False)
class Model:
    outline: Outline
    files: Mapping[str, Path]  # the data files read, by their names as written
    exact: tuple[tuple[Quantity, Quantity], ...]  # an expression of the unknown, and its known value
    derived: Module  # all but the network's inputs
    exact_module: Module
    reporter: Reporter  # reads further expressions of the solution
    draft: Draft
    with_parameters: Callable[[Mapping[str, object]], "Model"] | None = None  # analyses the same text again
    loaded: dict[str, ModuleType] = field(default_factory=dict)  # generated modules, by their dialect's framework

    @cached_property
    def module(self) -> Module:
        """All that is printed. Checking a file does not need the network's inputs, which are slow to derive."""
        inputs = (function for derivation in self._inputs.values() for function in derivation())
        module = replace(self.derived, functions=(*self.derived.functions, *inputs))
        problem = self.draft.problem
        named = {statement.name: problem.constants[statement] for statement in problem.declared.all("param")}
        return replace(module, arguments=free_parameters(module, named))

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.draft, self.derived.functions)

    def function(self, name: str) -> Function | None:
        """One that `derived` leaves out, or None if the problem has none of this name."""
        family = name.removesuffix("_gradient").removesuffix("_curvature")
        derivation = self._inputs.get(family) or self._singular_sets.get(family)
        return next((function for function in derivation() if function.name == name), None) if derivation else None

    @cached_property
    def _inputs(self) -> dict[str, Derivation]:
        return network_inputs(self.draft)

    @cached_property
    def _singular_sets(self) -> dict[str, Derivation]:
        return singular_sets(self.draft, self.derived.functions)
