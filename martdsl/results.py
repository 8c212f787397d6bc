"""What a solver is given and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from martdsl.symbolic.outline import Floats

Status = Literal["converged", "unconverged", "failed"]
DEFAULT_TOLERANCE = 1e-3
FITTED = "fitted"  # the note with the values of the parameters at which a `fit` solved for its function


@dataclass(frozen=True)
class Settings:
    method: str
    tol: float | None = None  # None: not asked for
    max_time: float = 300.0
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)  # the other `solver` keys


@dataclass(frozen=True)
class Estimate:
    """A value, and the half-width of a 95% interval around it that covers every source of error."""

    value: float | Floats
    error: float | Floats | None
    budget: Mapping[str, float | Floats] = field(default_factory=dict)  # the error's named terms, which sum to it


@dataclass(frozen=True, eq=False)
class Outcome:
    """A solver's answer so far. `arrays` and `notes` (JSON) are all that it needs to evaluate or resume."""

    status: Status
    results: Mapping[str, Estimate]
    solution_error: float | None
    arrays: Mapping[str, NDArray[Any]]
    notes: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Progress:
    stage: str
    residual: float | None = None
    outcome: Outcome | None = None  # when given, fit to be saved as a checkpoint


Listener = Callable[[Progress], None]


class Derivatives(NamedTuple):
    """The unknown at n points. With modes or a vector unknown, an axis for them follows the first."""

    value: Floats  # (n,)
    gradient: Floats | None = None  # (n, D), with time as a last column if there is one
    hessian: Floats | None = None  # (n, D, D), never in time


class Field(Protocol):
    """A solved unknown."""

    def at(self, points: Floats, order: int) -> Derivatives:
        """Derivatives up to `order`. Raises `MartError` where the solution is not known."""

    def typical_points(self, count: int, seed: int) -> Floats:
        """Uniform on a bounded domain, else under the paths or the density."""

    def constants(self) -> tuple[Floats | None, Floats | None]:
        """The `eigenvalue` and `integrals` arguments of a generated quantity."""
