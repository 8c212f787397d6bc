"""A generated module, loaded on a backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

from numpy.typing import ArrayLike

from martdsl.backend import Array, Backend
from martdsl.codegen.loading import bind_parameters
from martdsl.crew import Crew
from martdsl.symbolic.facts import Facts
from martdsl.symbolic.outline import Outline


@dataclass(frozen=True, eq=False)
class Program:
    """All that a solver sees of a problem. `docs/generated-code.md` lists the module's functions."""

    outline: Outline
    module: ModuleType
    backend: Backend
    host: ModuleType  # the same functions in NumPy, for set-up work that is not worth compiling
    facts: Facts
    rebuild: Callable[[Mapping[str, ArrayLike]], "Program"]
    arguments: tuple[str, ...] = ()  # the parameters that `module` takes as arguments
    crew: Crew | None = None  # if several processes share the solve

    @property
    def processes(self) -> int:
        return self.crew.size if self.crew else 1

    def with_parameters(self, values: Mapping[str, ArrayLike]) -> "Program":
        """The file checked again at these values, so that all follows them: the domain, the reports' points, the laws.

        That takes milliseconds, and what the backend has compiled serves again. It is for this process alone.
        """
        return self.rebuild(values)

    def with_arguments(self, values: Mapping[str, Array]) -> Self:
        """With these arrays for some of the `arguments`, inside a function that is compiled or differentiated.

        Only `module` follows them. Each must keep its shape, sign and zeros, and its side of any condition.
        """
        places = {self.arguments.index(name): value for name, value in values.items()}
        return replace(self, module=bind_parameters(self.module, places)) if places else self
