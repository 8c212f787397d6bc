"""A solution on one mesh at one order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.elements.function import MeshFunction
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.symbolic.outline import Floats


class NoSolutionError(Exception):
    """The iteration did not converge on this mesh."""


class Influence(NamedTuple):
    """How a residual during a stretch of time changes each of some functionals."""

    start: float  # since the data; both are 0 without time
    end: float
    adjoints: Floats  # (unknowns, functionals)


# From the functionals as columns of weights of the unknowns, and their times.
Adjoint = Callable[[Floats, Floats], Iterable[Influence]]


@dataclass(frozen=True, eq=False)
class Answer:
    galerkin: Galerkin
    function: MeshFunction
    adjoint: Adjoint | None  # it holds a factorisation, so only the finest answer keeps it
    eigenvalues: NDArray[np.complex128] | None = None  # of minus the operator, with some beyond those asked for
    imbalance: float = 0.0  # of data that must sum to zero
    remarks: tuple[str, ...] = ()
