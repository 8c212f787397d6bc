"""A solution from samples, as a function of new points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError
from martdsl.methods.samples.folds import FOLDS, enclosing
from martdsl.methods.samples.gain.kernels.basis import Basis, Surface
from martdsl.methods.samples.gain.seams import Seams
from martdsl.problem.quantities import Gauge
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

BLOCK = 256  # rows whose kernels stay in the cache


def in_blocks(surface: Surface, points: Floats) -> tuple[Floats, Floats]:
    values, gradients = zip(*(surface(points[i : i + BLOCK]) for i in range(0, len(points), BLOCK)), strict=True)
    return np.concatenate(values), np.concatenate(gradients)


@dataclass(frozen=True, eq=False)
class SampleField:
    surface: Surface
    rough: Callable[[int], Surface]  # by the fold left out
    centre: Floats
    seams: Seams  # less the centre
    samples: Floats
    scalar: bool  # no axis for modes or the entries of h
    gauge: Gauge = Gauge()  # noqa: RUF009 (a named tuple is immutable)
    eigenvalue: Floats | None = None
    integrals: Floats | None = None

    @cached_property
    def _reach(self) -> tuple[Floats, Floats]:
        samples = self.seams.wrapped(self.samples - self.centre)
        margin = np.ptp(samples, axis=0) / 2 + 1e-9 * np.abs(self.centre)
        return samples.min(axis=0) - margin, samples.max(axis=0) + margin

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        centred, (low, high) = self.seams.wrapped(points - self.centre), self._reach
        return np.asarray(~np.any((centred < low) | (centred > high), axis=1))

    def at(self, points: Floats, order: int) -> Derivatives:
        if (outside := ~self.covers(points)).any():
            place = np.array2string(points[np.argmax(outside)], precision=4, threshold=6, separator=", ")
            raise MartError(f"the point {place} is far outside the samples", remedy="ask where the density has mass")
        return self.unchecked(points, order)

    def errors(self, points: Floats, order: int) -> Derivatives:
        """The half-widths of 95% intervals around what `at` gives."""
        replicates = [replace(self, surface=self.rough(fold)).unchecked(points, order) for fold in range(FOLDS)]
        parts = list(zip(self.at(points, order), *replicates, strict=True))[: order + 1]
        return Derivatives(*(enclosing(part[0], np.array(part[1:])) for part in parts))

    def unchecked(self, points: Floats, order: int) -> Derivatives:
        centred = self.seams.wrapped(points - self.centre)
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
        """All but the surfaces."""
        parts = {"centre": self.centre, "samples": self.samples, **self.gauge._asdict()}
        parts |= {"eigenvalue": self.eigenvalue, "integrals": self.integrals}
        parts |= self.seams._asdict() if self.seams.periods.any() else {}
        return {name: np.asarray(part, float) for name, part in parts.items() if part is not None}

    def with_arrays(self, arrays: Mapping[str, Floats]) -> "SampleField":
        gauge = Gauge(arrays["scale"], float(arrays["shift"]))
        return replace(self, gauge=gauge, eigenvalue=arrays.get("eigenvalue"), integrals=arrays.get("integrals"))


class Folds(NamedTuple):
    """K combinations of a basis. Each of the F rows of `smooth` and `rough` was fitted without one fold."""

    basis: Basis
    means: Floats
    coefficients: Floats  # (M, K): the answer
    smooth: Floats  # (F, M, K)
    rough: Floats  # (F, M, K): smoothed less, so that their bias is small beside their spread


def pack(parts: Sequence[Folds]) -> dict[str, Floats]:
    arrays: dict[str, Floats] = {}
    for index, part in enumerate(parts):
        arrays |= part.basis.to_arrays(f"{index}.")
        arrays |= {f"{index}.{name}": getattr(part, name) for name in Folds._fields[1:]}
    return arrays


def unpack(arrays: Mapping[str, Floats], name: str = "coefficients", fold: int | EllipsisType = ...) -> Surface:
    """All the parts' combinations, side by side."""
    prefixes = [f"{index}." for index in range(sum(key.endswith(".means") for key in arrays))]
    surfaces = [Basis.from_arrays(arrays, prefix).surface(arrays[prefix + name][fold]) for prefix in prefixes]
    offsets = np.concatenate([arrays[prefix + "means"] @ arrays[prefix + name][fold] for prefix in prefixes])

    def surface(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = zip(*(part(points) for part in surfaces), strict=True)
        return np.concatenate(values, axis=1) - offsets, np.concatenate(gradients, axis=1)

    return surface
