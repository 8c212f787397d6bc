"""Boundary conditions in the discrete equations: Dirichlet's fix nodes, and the others stand for a face's flux."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from martdsl.methods.elements.constraints import far_condition, state_constraint
from martdsl.methods.elements.mesh.element import jet_size
from martdsl.methods.elements.operators import Linearised
from martdsl.methods.elements.walls import Wall, Walls
from martdsl.symbolic.outline import Floats, Indices

WEAK = (Wall.NATURAL, Wall.DECAYING, Wall.CONSTRAINT, Wall.REPELLING)


class WeakCondition:
    """The faces of one kind. In place of a jump they have the flux in excess of what the condition allows."""

    def __init__(self, walls: Walls, kind: Wall) -> None:
        self._walls, self._kind, self._operator, size = walls, kind, walls.operator, walls.space.dimension
        self.faces, chosen = walls.of_kind(kind)
        self._chosen, self._place = chosen[:, None], (walls.cell[self.faces], walls.side[self.faces])
        self._shape = *walls.areas[self.faces].shape, chosen.shape[1]
        self._x = self._operator.timed(walls.x[self.faces].reshape(-1, size))
        self._normal = walls.normals[self.faces].reshape(-1, size)
        self._lines = np.repeat(walls.lines[self.faces], self._shape[1], axis=0)
        self._depths = np.repeat(walls.depths[self.faces] / walls.space.element.order, self._shape[1])
        self._factor: Floats | None = None  # from the condition's residual to a flux

    def add_to(
        self, flux: Linearised, jets: Floats, time: float, across: Callable[[Indices], Floats] | None, linearise: bool
    ) -> None:
        """`across` gives the diffusion through faces. Without it, that is as it was."""
        operator, shape, size = self._operator, self._shape, self._normal.shape[1]
        own = self._walls.rows_of(jets, self.faces).reshape(len(self._x), *jets.shape[2:])
        if operator.outline.time:
            self._x[:, -1] = time
        if self._kind == Wall.CONSTRAINT:
            value, slopes = state_constraint(operator, self._x, own, self._normal)
            self._factor = -(self._walls.areas[self.faces] * self._depths.reshape(shape[:2]))[..., None]
        elif self._kind == Wall.NATURAL:
            value, slopes = operator.condition(self._x, own, self._normal, self._lines, across is not None)
        else:
            value, slopes = self._repelling(time) if self._kind == Wall.REPELLING else self._decaying()
            value, slopes = value + np.vecdot(slopes, own), slopes[:, :, None] * np.eye(shape[2])[..., None]
        if across and self._kind != Wall.CONSTRAINT:
            normal_part = np.einsum("nkki,ni->nk", slopes[..., 1 : 1 + size], self._normal).reshape(shape)
            self._factor = across(self.faces) / (1 if self._kind == Wall.REPELLING else normal_part)
        assert self._factor is not None
        flux.value[self._place] += np.where(self._chosen, self._factor * value.reshape(shape), 0)
        if linearise:
            slopes = self._factor[..., None, None] * slopes.reshape(*shape, *slopes.shape[2:])
            flux.slopes[*self._place, ..., : slopes.shape[-1]] += np.where(self._chosen[..., None, None], slopes, 0)

    @cached_property
    def _far_conditions(self) -> list[Linearised]:
        """Without the running cost, and with that of the whole horizon."""
        x = self._x[:, : self._normal.shape[1]]
        return [far_condition(self._operator, x, self._normal, self._depths, share) for share in (0.0, 1.0)]

    def _repelling(self, time: float) -> Linearised:
        (first, last), horizon = self._far_conditions, self._operator.outline.time
        share = self._operator.elapsed(time) / (horizon.end - horizon.start) if horizon else 1.0
        return Linearised(first.value + share * (last.value - first.value), last.slopes)

    def _decaying(self) -> Linearised:
        """Bayliss, Gunzburger and Turkel's first condition: u less its limit falls like the inverse of the distance."""
        size = self._normal.shape[1]
        away, slopes = (
            self._x[:, :size] - self._walls.space.mesh.grid.centre,
            np.zeros((len(self._x), 1, jet_size(size))),
        )
        slopes[:, 0, 0], slopes[:, 0, 1 : 1 + size] = (
            np.vecdot(away, self._normal) / np.vecdot(away, away),
            self._normal,
        )
        return Linearised(-slopes[..., 0] * self._walls.far_values(self._x), slopes)


class Held:
    """The nodes that Dirichlet's conditions fix.

    One that faces with different data share gets their mean by area, which keeps the data's integral.
    """

    def __init__(self, walls: Walls) -> None:
        self._walls, space = walls, walls.space
        faces, chosen = walls.of_kind(Wall.HELD, Wall.HELD_FAR)
        count = walls.dofs.shape[1]
        self._dofs = walls.dofs[faces].ravel()
        self._chosen, self._lines = (np.repeat(each, count, axis=0) for each in (chosen, walls.lines[faces]))
        self._normals = np.repeat(walls.normals[faces].mean(axis=1), count, axis=0)
        goals = walls.centres[faces, None] - 1e-3 * walls.depths[faces, None, None] * self._normals[::count, None]
        self._x = space.inwards(walls.nodes[faces], goals, walls.cell[faces]).reshape(-1, space.dimension)
        owners = (self._dofs[:, None] + space.size * np.arange(chosen.shape[1]))[self._chosen]
        self.unknowns, self._places = np.unique(owners, return_inverse=True)
        areas = np.broadcast_to(np.repeat(walls.areas[faces].sum(axis=1), count)[:, None], self._chosen.shape)[
            self._chosen
        ]
        self._shares = areas / np.bincount(self._places, areas)[self._places]
        operator = walls.operator
        self._data: Floats | None = None  # if they never change
        lines = operator.outline.boundaries
        plain = operator.linear or all(
            lines[line].has_data for line in np.unique(self._lines[self._chosen]) if line >= 0
        )
        if plain and not (operator.outline.has("system") or operator.depends_on_time("boundary_residual", "far_value")):
            self._data = self.misses(np.zeros((chosen.shape[1], space.size)), operator.time_at(0.0))

    def misses(self, u: Floats, time: float) -> Floats:
        """Newton's step for each of them."""
        operator, own = self._walls.operator, u[:, self._dofs].T
        if not len(own):
            return np.zeros(0)
        if self._data is not None:
            return self._data - u.ravel()[self.unknowns]
        x = operator.timed(self._x, time)
        steps: Any = self._walls.far_values(x) - own if (self._lines < 0).any() else 0.0
        if (self._lines >= 0).any():
            jets = np.zeros((*own.shape, jet_size(operator.dimension)))
            jets[..., 0] = own
            value, slopes = operator.condition(x, jets, self._normals, self._lines)
            steps = np.where(self._lines >= 0, -value / np.diagonal(slopes[..., 0], 0, 1, 2), steps)
        return np.bincount(self._places, self._shares * steps[self._chosen])
