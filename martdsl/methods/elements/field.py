"""A solution on a mesh as the rest of the program sees it: derivatives at points, with their errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError
from martdsl.methods.elements.function import MeshFunction
from martdsl.methods.elements.mesh.element import hessian_places, jet_size
from martdsl.methods.elements.mesh.grid import Mask, within
from martdsl.methods.elements.operators import Operator
from martdsl.methods.elements.region import Region
from martdsl.results import Derivatives
from martdsl.symbolic.outline import Floats

SAFETY = 2  # times the difference from a lower order. It covers an error that falls only like the order's square
FAR_SAFETY = 4  # times the change that the spare layer makes. It covers an error that falls like the reach's inverse
KNOWN_WITHIN = 0.05  # a point whose value the far sides change by more, relative to the typical size, is not covered
IMPOSED = 1e-3  # of the largest value: data that the solution misses by more are at a corner, or where no path goes
TOUCHING = 1e-7  # a relative gap from an obstacle
ON_THE_WALL = 1e-9  # of the mesh's extent


@dataclass(frozen=True, eq=False)
class Unknown:
    """A mesh function in the layout of the generated functions. Where the file states the solution, it is that."""

    operator: Operator
    function: MeshFunction

    def derivatives(self, jets: Floats, rates: Floats, order: int) -> Derivatives:
        """With a row for each regime."""
        operator, outline = self.operator, self.operator.outline
        modes = outline.eigenvalue.modes if outline.eigenvalue else None
        several = outline.has("system") or bool(outline.observable_shape)

        def laid_out(array: Floats) -> Floats:
            array = array.reshape(len(array), -1, operator.components, *array.shape[2:])[:, : modes or 1]
            if not several:
                array = array.swapaxes(1, 2).reshape(-1, *array.shape[1:2], *array.shape[3:])
            return array if modes else array[:, 0]

        jets = np.pad(jets, ((0, 0), (0, 0), (0, jet_size(operator.dimension) - jets.shape[2]))) if order > 0 else jets
        if order <= 0:
            return Derivatives(laid_out(jets[..., 0]))
        value, gradient, hessian = operator.unpacked(laid_out(jets), order > 1)
        if outline.time:
            gradient[..., -1] = laid_out(-rates if outline.time.data_at_end else rates)
        return Derivatives(value, gradient, hessian)

    def at(self, rows: Floats, order: int) -> Derivatives:
        operator, size, regime = self.operator, self.operator.dimension, self.operator.outline.regime
        x = np.delete(rows, size, axis=1) if regime else rows
        elapsed = operator.elapsed(x[:, -1]) if operator.outline.time else np.zeros(len(x))
        jets, rates, _ = self.function.sample(x[:, :size], elapsed, max(order, 1))
        own = jets[:, : operator.components]
        self._meet_walls(x, jets)
        if operator.outline.obstacle:
            self._meet_obstacle(x, own)
        if operator.outline.time and np.any(first := elapsed == 0):
            self._meet_data(x[first], own, rates, first)
        found = self.derivatives(jets, rates, order)
        if regime is None:
            return found
        chosen = np.arange(len(x)) * operator.components + np.round(rows[:, size]).astype(int) - 1
        return Derivatives(*(None if part is None else part[chosen] for part in found))

    def _meet_walls(self, x: Floats, jets: Floats) -> None:
        operator, size, count = self.operator, self.operator.dimension, self.operator.components
        if not operator.outline.boundaries or (not operator.linear and operator.outline.eigenvalue):
            return
        gaps = ON_THE_WALL * np.minimum(
            np.ptp(self.function.cells.box, axis=0), 1e3 * np.abs(self.function.cells.edges).max(axis=1).min(axis=0)
        )
        normals = Region(operator).normals(x[:, :size], gaps)
        if not len(rows := np.flatnonzero(normals.any(axis=1))):
            return
        lines = operator.lines(x[rows], np.full(len(rows), 100 * gaps.max()))
        along_axes = np.count_nonzero(normals[rows], axis=1)[:, None] == 1
        for first in range(0, jets.shape[1], count):
            own = jets[rows, first : first + count]
            value, slopes = operator.condition(x[rows], own, normals[rows], lines)
            slopes = np.einsum("nkkj->nkj", slopes)
            across, held = np.einsum("nki,ni->nk", slopes[..., 1:], normals[rows]), ~slopes[..., 1:].any(axis=2)
            reached = np.abs(value / slopes[..., 0]) <= IMPOSED * np.abs(self.function.values[-1]).max()
            reached &= not operator.outline.jumps  # then the data may hold only beyond the wall, as in ruin
            own[..., 0] -= np.where((lines >= 0) & held & reached, value / slopes[..., 0], 0)
            flat = Region(operator).on_box(x[rows, :size], gaps)[:, None] & along_axes
            own[..., 1 : 1 + size] -= (
                np.where((lines >= 0) & ~held & flat, value / across, 0)[..., None] * normals[rows, None]
            )
            jets[rows, first : first + count] = own

    def _meet_obstacle(self, x: Floats, jets: Floats) -> None:
        obstacle = self.operator.outline.obstacle
        assert obstacle is not None
        payoff, side = self._stated("obstacle", x, jets.shape[2]), 1 if obstacle.below else -1
        touching = side * (jets[..., 0] - payoff[..., 0]) <= TOUCHING * np.abs(payoff[..., 0])
        if obstacle.dates is None:
            touching |= self._held_by_obstacle(x, side)
        if obstacle.dates is not None:
            touching &= np.isin(x[:, -1:], obstacle.dates)
        jets[touching] = payoff[touching]

    def _held_by_obstacle(self, x: Floats, side: int) -> Mask:
        """(n, K): whether the nearest nodes touch. Where a cell does so in part, it ripples between them."""
        operator, cells, size = self.operator, self.function.cells, self.operator.dimension
        cell, local, _ = cells.locate(x[:, :size])
        distances = np.linalg.norm(local[:, None] - cells.element.nodes, axis=2)
        held = np.ones((len(x), operator.components), bool)
        for nearest in np.argsort(distances, axis=1).T[: size + 1]:
            nodes = np.hstack([cells.image(cell, cells.element.nodes[nearest]), x[:, size:]])
            elapsed = operator.elapsed(x[:, -1]) if operator.outline.time else 0.0
            values = self.function.sample(nodes[:, :size], elapsed).jets[..., 0]
            payoff = operator.by_component(operator.host.obstacle, nodes)
            held &= side * (values - payoff) <= TOUCHING * np.abs(payoff)
        return held

    def _meet_data(self, x: Floats, jets: Floats, rates: Floats, rows: Mask) -> None:
        if self.operator.outline.has("system"):
            jets[rows, :, 0] = self.operator.start(x)
            return
        stated = self._stated("time_data", x, jet_size(self.operator.dimension))
        jets[rows] = stated[..., : jets.shape[2]]
        if not self.operator.outline.jumps:
            rates[rows] = self.operator.terms(x, stated).residual

    def _stated(self, name: str, x: Floats, count: int) -> Floats:
        """(n, K, count): the jets of a generated function that comes with its derivatives."""
        operator, size, rows = self.operator, self.operator.dimension, self.operator.rows(x)
        jets = np.zeros((len(rows), jet_size(size)))
        jets[:, :1], jets[:, 1 : 1 + size] = (
            getattr(operator.host, name)(rows),
            getattr(operator.host, f"{name}_gradient")(rows)[:, 0, :size],
        )
        if count > 1 + size:
            jets[:, hessian_places(size)] = operator.hessian_of(name, rows)
        return jets.reshape(len(x), operator.components, -1)[..., :count]


@dataclass(frozen=True, eq=False)
class MeshField:
    """`coarse` has a lower order. `wide` has that order too, and reaches further along the unbounded sides."""

    fine: Unknown
    coarse: Unknown
    wide: Unknown | None
    typical: Floats
    decays: bool
    eigenvalue: Floats | None
    integrals: Floats | None
    between: Unknown | None = None  # with time: it has longer steps

    def _in_domain(self, points: Floats) -> Mask:
        operator, cells = self.fine.operator, self.fine.function.cells
        inside, time = (
            Region(operator).holds_nearly(points[:, : operator.dimension], 1e-6 * np.ptp(cells.box, axis=0)),
            operator.outline.time,
        )
        return inside & (time.start <= points[:, -1]) & (points[:, -1] <= time.end) if time else inside

    def _on_mesh(self, points: Floats) -> Mask:
        cells = self.fine.function.cells
        margin = 1e-6 * np.ptp(cells.box, axis=0) + np.where(cells.periods > 0, np.inf, 0)
        far = np.isinf(Region(self.fine.operator).bounds)
        return within(
            points[:, : len(margin)], np.where(far, cells.box + np.outer([-1, 1], margin), [[-np.inf], [np.inf]])
        )

    def covers(self, points: Floats) -> Mask:
        covered = self._in_domain(points)
        if self.wide is None or self.decays:
            return covered
        covered &= self._on_mesh(points)
        if covered.any():
            with np.errstate(all="ignore"):
                near, wide = (
                    each.at(points[covered], 0).value.reshape(covered.sum(), -1) for each in (self.coarse, self.wide)
                )
                typical = np.sqrt(np.mean(self.fine.at(self.typical[:256], 0).value ** 2))
            covered[covered] = np.all(np.abs(near - wide) <= KNOWN_WITHIN * (np.abs(near) + typical), axis=1)
        return covered

    def _require_known(self, points: Floats) -> None:
        if not np.all(inside := self._in_domain(points)):
            raise MartError(f"point {np.argmin(inside) + 1} is outside the domain")
        if not np.all(covered := self.covers(points)):
            message = f"point {np.argmin(covered) + 1} is far outside the region that was solved"
            raise MartError(message, remedy="solve again with a `start` or a `report` there")

    def _of(self, unknown: Unknown, points: Floats, order: int) -> Derivatives:
        with np.errstate(all="ignore"):
            found = unknown.at(points, order)
        if self.decays and not np.all(near := self._on_mesh(points)):
            for part in found:
                if part is not None:
                    part[~near] = 0
        return found

    def at(self, points: Floats, order: int) -> Derivatives:
        self._require_known(points)
        return self._of(self.fine, points, order)

    def errors(self, points: Floats, order: int) -> Derivatives:
        fine, coarse = self.at(points, order), self._of(self.coarse, points, order)
        pairs = [(SAFETY, fine, coarse)]
        pairs += [(FAR_SAFETY, coarse, self._of(self.wide, points, order))] if self.wide else []
        pairs += [(SAFETY, fine, self._of(self.between, points, order))] if self.between else []
        parts = range(min(order, 2) + 1)
        return Derivatives(*(sum(factor * np.abs(np.subtract(a[k], b[k])) for factor, a, b in pairs) for k in parts))

    def control(self, points: Floats) -> Floats:
        self._require_known(points)
        return self._control(points)

    def _control(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.fine.operator.controls(points, *self.fine.at(points, 2))[0]

    def typical_points(self, count: int, seed: int) -> Floats:
        return np.random.default_rng(seed).choice(self.typical, count, replace=count > len(self.typical))

    def constants(self) -> tuple[Floats | None, Floats | None]:
        return self.eigenvalue, self.integrals

    def saved(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        arrays = self.fine.function.arrays("fine") | self.coarse.function.arrays("coarse")
        arrays |= self.wide.function.arrays("wide") if self.wide else {}
        arrays |= self.between.function.arrays("between") if self.between else {}
        own = {"typical": self.typical, "eigenvalue": self.eigenvalue, "integrals": self.integrals}
        arrays |= {name: np.array(value, float, ndmin=1) for name, value in own.items() if value is not None}
        return arrays, {"field": "mesh", "version": 1, "decays": self.decays}

    @classmethod
    def restored(cls, operator: Operator, arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any]) -> "MeshField":
        fine, coarse = (Unknown(operator, MeshFunction.from_arrays(arrays, name)) for name in ("fine", "coarse"))
        wide, between = (
            Unknown(operator, MeshFunction.from_arrays(arrays, name)) if f"{name}.values" in arrays else None
            for name in ("wide", "between")
        )
        eigenvalue, declared = arrays.get("eigenvalue"), operator.outline.eigenvalue
        if eigenvalue is not None and declared and not declared.modes:
            eigenvalue = eigenvalue.reshape(())
        return cls(
            fine, coarse, wide, arrays["typical"], bool(notes["decays"]), eigenvalue, arrays.get("integrals"), between
        )
