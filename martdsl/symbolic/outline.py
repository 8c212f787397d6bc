"""What a solver may know of a problem besides its generated functions: plain numbers and flags, no SymPy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import Span, UnsupportedError

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
Kind = Literal["eigenvalue", "boundary-value", "parabolic", "control", "poisson", "filter", "classify", "cluster"]
Measure = Literal["integral", "expect", "surface", "smooth", "loglikelihood"]

# What a problem may use that not every method can solve, as a refusal names it.
ADDITIONS = {
    "interface": "a coefficient that jumps under a derivative",
    "infinity": "a condition `at infinity`",
    "guess": "`guess`",
    "first-order": "a problem without noise or second derivatives",
    "surface": "a `surface` integral",
    "system": "a system of equations",
    "nonlinear-eigenvalue": "a nonlinear eigenvalue problem",
    "obstacle": "optimal stopping or an obstacle",
    "dates": "stopping at dates",
    "jump": "`jump`",
    "controlled-jump": "a jump whose rate or size depends on a control",
    "regime": "`regime`",
    "control-constraint": "a `where` on a control",
    "sensitivity": "a derivative by a `param`",
    "fit": "`fit`",
    "outline-parameter": "varying a `param` that sets the domain, the time, a date, a law, a table or a generator",
    "moving-jump": "varying a `param` that moves a jump in a coefficient, the data or an integrand",
    "sensors": "several `observe` lines",
    "modulo": "a reading that wraps",
    "counts": "a reading of counts",
    "inputs": "a `column` of the observations",
    "loglikelihood": "`loglikelihood`",
    "smooth": "`smooth`",
}


@dataclass(frozen=True)
class Use:
    """A place in the file that needs one of the `ADDITIONS`."""

    name: str
    span: Span


@dataclass(frozen=True, eq=False)
class Factor:
    """One `domain` line. A ball is given by the cube around it."""

    name: str
    shape: Literal["box", "periodic", "ball", "regime"]
    lower: Floats  # an open side is infinite
    upper: Floats
    scalar: bool
    span: Span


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
    unknown: int = 0  # which one of a system's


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
    equalities: tuple[bool, ...] = ()  # for each column of `control_constraints`: it must be 0, not just at least 0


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
    columns: tuple[int, ...] = ()  # of the integrals that it uses, also through others
    tol: float | None = None  # its own tolerance, from `within`
    by: str = ""  # a `param`: what is asked for is the total derivative by it, whose axes come last


@dataclass(frozen=True, eq=False)
class Combination:
    """A result that is put together from others once they are solved for: see `martdsl.gathering`."""

    name: str
    parts: tuple[str, ...]  # the names of quantities, or of earlier combinations
    span: Span
    function: str = ""  # takes a point and each part, with a leading axis; without one the parts are stacked
    point: Floats | None = None
    tol: float | None = None


@dataclass(frozen=True)
class Integrals:
    """The columns of the generated `integrands`."""

    measures: tuple[Measure, ...] = ()  # a `loglikelihood` has no integrand: the filter fills its column
    order: int = -1  # highest derivative of the unknown in any of them
    depth: int = 0  # how deeply they nest
    times: tuple[float | None, ...] = ()  # None without `time`, and in a filter, whose reports share their columns
    uses_control: bool = False

    @property
    def under_density(self) -> tuple[bool, ...]:
        return tuple(measure not in ("integral", "surface") for measure in self.measures)

    @property
    def on_surface(self) -> tuple[bool, ...]:
        return tuple(measure == "surface" for measure in self.measures)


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
    has_score: bool = False  # the samples come with a formula, from which `score` is generated
    independent: bool = False  # the file says that the order of the rows means nothing


@dataclass(frozen=True)
class Sensor:
    """One `observe` line."""

    name: str
    kind: Literal["normal", "counts", "continuous"]
    size: int
    suffix: str  # of its generated functions
    span: Span
    linear: bool  # its mean is linear in the state
    even_noise: bool  # its noise does not depend on the state
    correlated: bool = False  # else `observation_variance` is generated too
    period: float = 0.0  # of a reading that wraps


@dataclass(frozen=True, eq=False)
class Observation:
    """A filter's sensors, its track, and what the compiler knows of its model."""

    sensors: tuple[Sensor, ...]
    linear_dynamics: bool  # a linear drift, and additive noise
    additive_noise: bool
    timed: bool  # time occurs in the dynamics or a sensor
    linear_gaussian: bool  # every posterior is Gaussian
    input_names: tuple[str, ...] = ()  # what `column(...)` names
    times: Floats | None = None  # None: simulate a track
    values: Floats | None = None  # (rows, size); NaN is missing
    inputs: Floats | None = None  # (rows, inputs)

    @property
    def size(self) -> int:
        return sum(sensor.size for sensor in self.sensors)

    @property
    def continuous(self) -> bool:
        return any(sensor.kind == "continuous" for sensor in self.sensors)

    @property
    def span(self) -> Span:
        return self.sensors[0].span

    def entries(self, kind: str) -> NDArray[np.bool_]:
        """Which entries of a reading belong to sensors of that kind."""
        return np.array([sensor.kind == kind for sensor in self.sensors for _ in range(sensor.size)])


@dataclass(frozen=True)
class System:
    """Equation k belongs to unknown k."""

    diffusing: tuple[bool, ...]  # it has second derivatives of its own unknown
    evolving: tuple[bool, ...]  # it has its time derivative; the other unknowns have 0 for their `time_data`
    coupled_by_derivatives: bool


@dataclass(frozen=True, eq=False)
class Obstacle:
    """The equation holds where the unknown does not touch the generated `obstacle`."""

    below: bool  # the unknown stays above it
    span: Span
    dates: Floats | None = None  # ascending; None: it holds at all times


@dataclass(frozen=True, eq=False)
class Jump:
    """Jump i adds `jump_rate_i * E[u(jump_target_i) - u]` to the equation's other terms."""

    name: str
    size: int  # the entries of J; 0 without one
    law: Law | None  # of J, if it can be drawn from directly; `jump_log_density_i` is generated either way
    span: Span


@dataclass(frozen=True, eq=False)
class Regime:
    """The last factor, whose column holds 1, 2, ... It adds `switching_rates` times the unknown in each regime."""

    name: str
    column: int
    rates: Floats  # the generator matrix
    span: Span


@dataclass(frozen=True, eq=False)
class Readings:
    """One measured column of a fit's table."""

    quantity: Quantity
    points: Floats  # as rows of x
    values: Floats
    sigma: Floats | None


@dataclass(frozen=True, eq=False)
class Fit:
    parameters: tuple[str, ...]
    readings: tuple[Readings, ...]  # none for a filter, whose likelihood is maximised
    span: Span


@dataclass(frozen=True, eq=False)
class Outline:
    kind: Kind
    unknown: str = ""  # the first of a system's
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
    uses: tuple[Use, ...] = ()
    unknowns: tuple[str, ...] = ()
    system: System | None = None
    obstacle: Obstacle | None = None
    jumps: tuple[Jump, ...] = ()
    regime: Regime | None = None
    fit: Fit | None = None
    parameters: Mapping[str, Floats] = field(default_factory=dict)  # those that are fitted or differentiated by
    combinations: tuple[Combination, ...] = ()  # each after its parts
    shown: tuple[str, ...] = ()  # the reports' names; other quantities and combinations only serve them

    def has(self, addition: str) -> bool:
        return any(use.name == addition for use in self.uses)

    def refuse_unsupported(self, method: str, supported: Collection[str]) -> None:
        """Every method calls this before it solves, so that nothing in a file is ignored."""
        for use in self.uses:
            if use.name not in supported:
                message = f"the method {method} does not support {ADDITIONS[use.name]}"
                raise UnsupportedError(message, use.span, "choose another method, or state the problem without it")

    @property
    def dimension(self) -> int:
        return sum(len(factor.lower) for factor in self.factors)
