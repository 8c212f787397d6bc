"""A problem as a solver sees it, on the host or on a device."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from martdsl.backend import Array
from martdsl.numerics.metric import Metric
from martdsl.problem.coefficients import log_weight, weight_slope
from martdsl.problem.conditions import SLACK, Boundary, Condition, condition, lines_at
from martdsl.problem.domain import Domain
from martdsl.problem.place import Functions, Place
from martdsl.problem.sampling.points import Surface
from martdsl.symbolic.outline import Equation, Floats, Outline

type Form = Literal["direct", "log", "modes"]  # a field gives u, log(u), or several eigenfunctions

CACHED_ROWS = 2048  # of a batch on the host, and its entries: larger ones leave the processor's cache
CACHED_ENTRIES = 2**17
LEAST_ROWS = 8


class Scales(NamedTuple):
    """Taken from the problem, so that its units need no care."""

    centre: Floats  # of each column of x
    length: Floats
    time: float = 1.0  # how long the diffusion takes to cross the region
    offset: float = 0.0  # u is about `offset`, and varies by about `unit`
    unit: float = 1.0


@dataclass(frozen=True, eq=False)
class Problem:
    place: Place
    domain: Domain
    scales: Scales  # on the host, as is the boundary
    boundary: Boundary
    form: Form = "direct"
    free_constant: bool = False  # the equation holds up to a constant that is found with the solution
    placed: Scales = field(init=False)  # as arrays of this place, which a compiled function takes as arguments

    def __post_init__(self) -> None:
        object.__setattr__(self, "placed", Scales(*map(self.place.put, self.scales)))

    def on(self, place: Place) -> Self:
        return replace(self, place=place, domain=Domain(place, self.domain.open_boxes))

    def rescaled(self, **changes: Any) -> Self:
        return replace(self, scales=self.scales._replace(**changes))

    @property
    def xp(self) -> Any:
        return self.place.xp

    @property
    def module(self) -> Functions:
        return self.place.module

    @property
    def outline(self) -> Outline:
        return self.place.outline

    @property
    def equation(self) -> Equation:
        assert self.outline.equation is not None
        return self.outline.equation

    @property
    def dimension(self) -> int:
        return self.domain.dimension

    @property
    def length(self) -> Floats:
        """Of each axis in space."""
        return self.scales.length[: self.dimension]

    @property
    def placed_length(self) -> Array:
        return self.placed.length[: self.dimension]

    @property
    def bounded(self) -> bool:
        return bool(self.domain.finite.all())

    @property
    def ergodic(self) -> bool:
        """Whether paths of the linearised equation live for ever, and have a stationary law."""
        return self.form == "log" or self.free_constant

    @property
    def steers_noise(self) -> bool:
        return self.outline.control is not None and self.outline.control.in_diffusion

    @property
    def varying_diffusion(self) -> bool:
        """Whether the diffusion depends on the solution, itself or through a control."""
        return self.equation.quasilinear or self.steers_noise

    @property
    def origin(self) -> Floats:
        """From which the unbounded axes are stretched: the centre, or a half-line's wall."""
        lower, upper = self.domain.lower, self.domain.upper
        wall = np.where(np.isfinite(lower), lower, upper)
        return np.where(np.isfinite(lower) ^ np.isfinite(upper), wall, self.scales.centre)

    def from_nearest(self, centres: Floats | None, x: Floats) -> Floats:
        """Each point's offset, along the unbounded axes, from the nearest of these centres or the problem's own."""
        offsets = (x[:, None] - (self.scales.centre[None] if centres is None else centres)) * ~self.domain.finite
        nearest = np.argmin(np.sum((offsets / self.scales.length) ** 2, axis=2), axis=1)
        return np.asarray(offsets[np.arange(len(x)), nearest])

    def metric(self, x: Array, u: Array | None = None, du: Array | None = None, *control: Array) -> Metric:
        """Without u, where it is flat at its usual level."""
        if u is None:
            u = self.xp.zeros_like(x[:, 0]) + self.placed.offset
            du = self.xp.zeros_like(x)
        return Metric(self.xp, self.module.diffusion(x, u, du, *control), self.dimension)

    def mass(self, x: Array) -> Array:
        """What multiplies the eigenvalue, or the free constant."""
        if self.outline.eigenvalue:
            return self.module.mass(x)
        return self.xp.ones_like(x[:, 0]) * self.placed.unit

    def weight_slope(self, x: Array) -> Array:
        return weight_slope(self.place, x, self.placed.offset)

    def log_weight(self, x: Floats) -> Array:
        return log_weight(self.place, x, self.scales.centre, self.scales.offset)

    def lines_at(self, x: Array) -> Array:
        return lines_at(self.place, x, SLACK * float(self.length.min()))

    def soft_lines(self, edge: Surface) -> Array:
        """The same, with no line on a face whose condition is met exactly."""
        return self.lines_at(edge.x) * self.boundary.soft[edge.face][:, None]

    def condition(self, x: Array, u: Array, du: Array, normal: Array, lines: Array) -> Condition:
        return condition(self.place, x, u, du, normal, lines, self.metric(x, u, du))

    def chunks(self, count: int, cost: int = 1) -> Iterator[slice]:
        """Of rows, for work on the host that takes `cost` evaluations a row."""
        rows = max(LEAST_ROWS, min(CACHED_ROWS, CACHED_ENTRIES // self.dimension) // cost)
        return (slice(start, start + rows) for start in range(0, max(count, 1), rows))
