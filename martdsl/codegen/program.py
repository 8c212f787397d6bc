"""A generated module, loaded on a backend."""

from dataclasses import dataclass
from types import ModuleType

from martdsl.backend import Backend
from martdsl.crew import Crew
from martdsl.symbolic.outline import Outline


@dataclass(frozen=True, eq=False)
class Program:
    """All that a solver sees of a problem. `docs/generated-code.md` lists the module's functions."""

    outline: Outline
    module: ModuleType
    backend: Backend
    host: ModuleType  # the same functions in NumPy, for set-up work that is not worth compiling
    crew: Crew | None = None  # if several processes share the solve

    @property
    def processes(self) -> int:
        return self.crew.size if self.crew else 1
