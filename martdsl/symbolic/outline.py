"""What a solver may know of a problem besides its generated functions: plain numbers and flags, no SymPy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import Span

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Kind = Literal["eigenvalue", "boundary-value", "parabolic", "control", "poisson", "filter", "classify", "cluster"]


@dataclass(frozen=True, eq=False)
class Factor:
    """One `domain` line. A ball is given by the cube around it."""

    name: str
    shape: Literal["box", "periodic", "ball"]
    lower: Floats  # an open side is infinite
    upper: Floats
    scalar: bool
    span: Span
    roomy: bool = False  # a box far wider than the solution, which a solver may treat as unbounded


@dataclass(frozen=True)
class Region:
    """A `where` condition. A part is a column of the generated `cuts`, positive inside, or a nested region."""

    join: Literal["and", "or"]
    parts: tuple["Region | int", ...]


@dataclass(frozen=True)
class BoundaryLine:
    dirichlet: bool  # no derivative of the unknown occurs
    has_data: bool  # Dirichlet, `u = g(x)` with g continuously differentiable: a column of `boundary_data`
    span: Span


@dataclass(frozen=True)
class Equation:
    """The structure of `diffusion : hessian(u) / 2 + lower_order(x, u, grad(u)) = 0`."""

    diffusion: Literal["scalar", "diagonal", "full"]
    constant_diffusion: bool
    quasilinear: bool  # the diffusion depends on u or grad(u)
    linear: bool
    homogeneous: bool  # linear, and u = 0 solves it with its boundary conditions
    shift_invariant: bool  # u itself occurs neither here nor in a boundary condition
    has_drift: bool
    self_adjoint: bool  # as written, without a weight; only then is `rayleigh` generated
    span: Span


@dataclass(frozen=True)
class Eigenvalue:
    """The equation is `diffusion : hessian(u) / 2 + lower_order + sign * eigenvalue * mass * u = 0`, with mass > 0."""

    name: str
    sign: int
    modes: int | None
    span: Span


@dataclass(frozen=True, eq=False)
class Control:
    factors: tuple[Factor, ...]  # one for each `control` line; the controls stand side by side in this order
    maximise: bool  # rewards, not costs; `hamiltonian` is minimised either way
    in_diffusion: bool
    closed_form: bool  # `optimal_control` is generated
    separable: bool  # the Hamiltonian is a sum of terms in one entry each: `hamiltonian_curvature` is a diagonal


@dataclass(frozen=True, eq=False)
class Quantity:
    """A report, an expression to evaluate or a normalisation, and the generated function that computes it."""

    name: str
    function: str
    shape: tuple[int, ...]
    point: Floats | None  # the `at` clause, laid out as a row of x; a filter's holds the time alone
    order: int  # highest derivative of the unknown outside integrals; -1 if the unknown is not there
    uses_integrals: bool
    span: Span
    uses_control: bool = False


@dataclass(frozen=True)
class Integrals:
    """The columns of the generated `integrands`."""

    under_density: tuple[bool, ...] = ()  # `expect`, not `integral`
    order: int = -1  # highest derivative of the unknown in any of them
    depth: int = 0  # how deeply they nest


@dataclass(frozen=True)
class Time:
    name: str
    start: float
    end: float
    data_at_end: bool  # terminal data, not initial


@dataclass(frozen=True, eq=False)
class Normal:
    mean: Floats
    spread: Floats  # standard deviations (D,), or the covariance's lower Cholesky factor (D, D)


@dataclass(frozen=True, eq=False)
class Uniform:
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Law:
    """A mixture that can be drawn from directly. A point is a normal law without spread."""

    weights: Floats
    components: tuple[Normal | Uniform, ...]


@dataclass(frozen=True, eq=False)
class Density:
    """A law, a formula (neither `law` nor `samples`), or samples. All but samples have a generated `log_density`."""

    span: Span
    law: Law | None = None
    samples: Floats | None = None  # (N, D)
    column_names: tuple[str, ...] = ()  # of the samples
    columns: Floats | None = None  # (N, C): what `column(...)` names, in the order that `observable` takes them
    labels: NDArray[np.str_] | None = None  # what `classify` names; "" is unlabelled


@dataclass(frozen=True, eq=False)
class Observation:
    name: str
    continuous: bool
    size: int
    span: Span
    times: Floats | None = None  # None: simulate a track
    values: Floats | None = None  # (rows, size)


@dataclass(frozen=True, eq=False)
class Outline:
    kind: Kind
    unknown: str = ""
    factors: tuple[Factor, ...] = ()
    region: Region | None = None
    time: Time | None = None
    smooth_time_data: bool = False  # continuously differentiable; else its derivatives hold almost everywhere
    equation: Equation | None = None
    eigenvalue: Eigenvalue | None = None
    control: Control | None = None
    boundaries: tuple[BoundaryLine, ...] = ()
    normalization: Quantity | None = None  # left side less right side
    reports: tuple[Quantity, ...] = ()
    integrals: Integrals = Integrals()
    start: Law | None = None
    density: Density | None = None
    weighted_laplacian: bool = False  # the operator is `-div(rho*grad(u))/rho`
    observable_shape: tuple[int, ...] = ()  # of h in a Poisson problem
    noise_size: int = 0  # of the Brownian motion in `dynamics`
    observation: Observation | None = None
    clusters: int | None = None  # None: pick the count
    settings: Mapping[str, Any] = field(default_factory=dict)  # the `solver` statement; `basis` is generated instead

    @property
    def dimension(self) -> int:
        return sum(len(factor.lower) for factor in self.factors)
