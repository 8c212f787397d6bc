"""A solution from samples, as a function of new points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from martdsl.errors import MartError
from martdsl.poisson.basis import Basis
from martdsl.process.quantities import Gauge
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

Surface = Callable[[Floats], tuple[Floats, Floats]]  # centred points to values (n, K) and gradients (n, K, D)
BLOCK = 512


class Expansion(NamedTuple):
    """K combinations of a basis, each of mean zero."""

    basis: Basis
    means: Floats  # (M,)
    coefficients: Floats  # (M, K)

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = self.basis.expand(points, self.coefficients)
        return values - self.means @ self.coefficients, gradients


def side_by_side(surfaces: Sequence[Surface]) -> Surface:
    def joined(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = zip(*(surface(points) for surface in surfaces), strict=True)
        return np.concatenate(values, axis=1), np.concatenate(gradients, axis=1)

    return joined


def in_blocks(surface: Surface, points: Floats) -> tuple[Floats, Floats]:
    values, gradients = zip(*(surface(points[i : i + BLOCK]) for i in range(0, len(points), BLOCK)), strict=True)
    return np.concatenate(values), np.concatenate(gradients)


@dataclass(frozen=True, eq=False)
class SampleField:
    surface: Surface
    centre: Floats
    samples: Floats
    scalar: bool  # no axis for modes or the entries of h
    gauge: Gauge = Gauge()  # noqa: RUF009 (a named tuple is immutable)
    eigenvalue: Floats | None = None
    integrals: Floats | None = None

    def at(self, points: Floats, order: int) -> Derivatives:
        low, high = self.samples.min(axis=0), self.samples.max(axis=0)
        margin = (high - low) / 2 + 1e-9 * np.abs(self.centre)
        if (outside := np.any((points < low - margin) | (points > high + margin), axis=1)).any():
            place = np.array2string(points[np.argmax(outside)], precision=4, threshold=6, separator=", ")
            raise MartError(f"the point {place} is far outside the samples", remedy="ask where the density has mass")
        return self.unchecked(points, order)

    def unchecked(self, points: Floats, order: int) -> Derivatives:
        centred = points - self.centre
        values, gradients = in_blocks(self.surface, centred)
        parts = [values, gradients][: max(order, 0) + 1] + ([self._hessians(centred)] if order > 1 else [])
        return self.gauge.apply(Derivatives(*(part[:, 0] if self.scalar else part for part in parts)))

    def _hessians(self, points: Floats) -> Floats:
        """Central differences of the gradient, whose error is far below the statistical one."""
        spread = self.samples.std(axis=0)
        columns = [
            (in_blocks(self.surface, points + step)[1] - in_blocks(self.surface, points - step)[1]) / (2 * step.sum())
            for step in np.diag(1e-4 * np.where(spread > 1e-12 * spread.max(), spread, spread.max()))
        ]
        return np.stack(columns, axis=-1)

    def typical_points(self, count: int, seed: int) -> Floats:
        return np.random.default_rng(seed).choice(self.samples, count, replace=count > len(self.samples))

    def constants(self) -> tuple[Floats | None, Floats | None]:
        return self.eigenvalue, self.integrals

    def to_arrays(self) -> dict[str, Floats]:
        """All but the surface."""
        parts = {"centre": self.centre, "samples": self.samples, **self.gauge._asdict()}
        parts |= {"eigenvalue": self.eigenvalue, "integrals": self.integrals}
        return {name: np.asarray(part, float) for name, part in parts.items() if part is not None}

    @classmethod
    def from_arrays(cls, surface: Surface, arrays: Mapping[str, Floats], scalar: bool) -> "SampleField":
        gauge = Gauge(arrays["scale"], float(arrays["shift"]))
        return cls(
            surface,
            arrays["centre"],
            arrays["samples"],
            scalar,
            gauge,
            arrays.get("eigenvalue"),
            arrays.get("integrals"),
        )


def pack(expansions: Sequence[Expansion]) -> dict[str, Floats]:
    arrays = {}
    for index, (basis, means, coefficients) in enumerate(expansions):
        arrays |= basis.to_arrays(f"{index}.") | {f"{index}.means": means, f"{index}.coefficients": coefficients}
    return arrays


def unpack(arrays: Mapping[str, Floats]) -> Surface:
    prefixes = [f"{index}." for index in range(sum(name.endswith(".means") for name in arrays))]
    return side_by_side(
        [Expansion(Basis.from_arrays(arrays, p), arrays[f"{p}means"], arrays[f"{p}coefficients"]) for p in prefixes]
    )
