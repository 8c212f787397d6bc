"""The boundary conditions: which holds on which face, and each one linearised about a function."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.backend import Array
from martdsl.numerics.jets import widen
from martdsl.numerics.metric import Metric
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats, Indices, Outline

# A face has the index of its line, or one of these. Index L, one past the last line, is the zero flux of a density.
MIXED = -1
UNREACHED = -2
SLACK = 1e-6  # of the shortest length: how near a face a point counts as on it


@dataclass(frozen=True, eq=False)
class Boundary:
    """The condition on each face of the domain, and which of them a field meets exactly."""

    line: Indices
    exact: NDArray[np.bool_]
    poles: Indices  # walls that are a polar axis
    roots: Indices  # walls without a condition, at which the noise ends like a square root
    exact_in_time: bool = False  # the field meets the initial or terminal data

    @property
    def soft(self) -> NDArray[np.bool_]:
        """The faces with a condition that the field may miss."""
        return np.asarray((self.line != UNREACHED) & ~self.exact)

    @property
    def has_soft(self) -> bool:
        return bool(self.soft.any())


class Robin(NamedTuple):
    """What a condition asks of a function's error e: `dn(e) + rate * e = source`, or `e = gap` where it kills."""

    kills: Array
    rate: Array
    source: Array
    gap: Array
    slant: Array  # of an oblique condition: its direction less the normal


class Condition(NamedTuple):
    """A boundary residual, and its derivatives by u and by grad(u)."""

    residual: Array
    by_value: Array
    by_gradient: Array

    def as_robin(self, xp: Any, normal: Array) -> Robin:
        """All is zero at a point without a condition."""
        flux = xp.sum(self.by_gradient * normal, axis=1)
        reflects = flux != 0
        kills = ~reflects & (self.by_value != 0)
        per_flux = xp.where(reflects, 1 / xp.where(reflects, flux, 1.0), 0.0)
        gap = xp.where(kills, -self.residual / xp.where(kills, self.by_value, 1.0), 0.0)
        slant = xp.where(reflects[:, None], self.by_gradient * per_flux[:, None] - normal, 0.0)
        return Robin(kills, self.by_value * per_flux, -self.residual * per_flux, gap, slant)


def lines_at(place: Place, x: Array, slack: float) -> Array:
    """(n, L + 1): marks the first line that holds at each boundary point, or the last column if none does."""
    xp = place.xp
    rest = xp.ones_like(x[:, :1])
    if not place.outline.boundaries:
        return rest
    matches = xp.concat([xp.astype(place.module.boundary_selected(x, slack), x.dtype), rest], axis=1)
    return xp.where(xp.cumulative_sum(matches, axis=1) == 1, matches, 0.0)


def dirichlet_lines(outline: Outline) -> Floats:
    """(L + 1,), as in `lines_at`."""
    return np.array([*(line.dirichlet for line in outline.boundaries), False], float)


def condition(place: Place, x: Array, u: Array, du: Array, normal: Array, lines: Array, metric: Metric) -> Condition:
    xp, module, dimension = place.xp, place.module, metric.space
    conormal = metric.times(normal[:, None])[:, 0]
    conormal = lines[:, -1:] * conormal / (xp.sum(conormal * normal[:, :dimension], axis=1, keepdims=True) + 1e-300)
    no_flux = Condition(xp.sum(conormal * du[:, :dimension], axis=1), xp.zeros_like(u), conormal)
    if not place.outline.boundaries:
        return no_flux
    chosen = lines[:, :-1] > 0
    arguments = x, u, du, widen(xp, normal, x.shape[1])
    slopes = module.boundary_by_gradient(*arguments)[:, :, :dimension]
    return Condition(
        no_flux.residual + xp.sum(xp.where(chosen, module.boundary_residual(*arguments), 0.0), axis=1),
        xp.sum(xp.where(chosen, module.boundary_by_value(*arguments), 0.0), axis=1),
        conormal + xp.sum(xp.where(chosen[:, :, None], slopes, 0.0), axis=1),
    )
