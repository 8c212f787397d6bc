"""The mean of the unknown after one jump: weights of the nodes, and data for the jumps that leave the mesh.

| a target beyond | takes |
|---|---|
| a wall with Dirichlet's condition | that line's data, read at the target |
| a wall with a condition on a derivative | the value at the wall |
| a far side that is held | the value at infinity |
| another far side | the value at the side, plus the change of the data in time |
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from martdsl.errors import MartError
from martdsl.methods.elements.jumps.process import Outcomes, Process
from martdsl.methods.elements.mesh.element import Element, element_of
from martdsl.methods.elements.mesh.grid import Grid, Mask
from martdsl.methods.elements.region import Region
from martdsl.methods.elements.walls import Wall, Walls
from martdsl.problem.faces import named_point
from martdsl.symbolic.outline import Floats, Indices

BLOCK_ENTRIES = 1 << 21  # values of polynomials that are worked out at once
MOST_ENTRIES = 6e7  # of the matrix
DENSE = 0.2  # a matrix that is so full multiplies faster as an array
PERIODS = 3  # on either side, over which the lines of a periodic axis are followed
NEIGHBOURS = 16  # points of the boundary, among which the face that a target lies beyond is sought
NEGLIGIBLE = 1e-8  # a chance of leaving, or a distance from a node in a cell


def _polynomials(element: Element, local: Floats, runs: Indices) -> tuple[Floats, Indices]:
    """Their values at the points, and their numbers for each run. Only a few count along an axis that no jump moves."""
    moved, numbers = [], np.zeros((len(runs), 1), np.intp)
    if not element.simplex and element.dimension > 1:
        count, line = element.order + 1, element_of(False, 1, element.order).nodes[:, 0]
        for axis, column in enumerate(local.T):
            nearest = np.abs(column[runs, None] - line).argmin(axis=1)
            if np.abs(column - np.repeat(line[nearest], np.diff(runs, append=len(local)))).max() < NEGLIGIBLE:
                numbers = numbers * count + nearest[:, None]
            else:
                moved.append(axis)
                numbers = (numbers[..., None] * count + np.arange(count)).reshape(len(runs), -1)
    if not moved:
        return element.jets(local, 0)[:, 0], np.arange(element.size)
    return element_of(False, len(moved), element.order).jets(local[:, moved], 0)[:, 0], numbers


class Landing:
    """For one component, from each of the `sites`: `matrix @ u + data(time)`."""

    def __init__(
        self, process: Process, walls: Walls, sites: Floats, component: int, time: float, check: Callable[[], None]
    ) -> None:
        self._process, self._walls, self._component, self._sites = process, walls, component, sites
        self._operator, self._space = operator, space = walls.operator, walls.space
        rows = operator.rows(operator.timed(sites, time))[component :: operator.components]
        self._steady = np.zeros(len(sites))
        self._given: list[tuple[Outcomes, Indices]] = []  # those that take a face's data, and their faces
        blocks, done, count, entries, lines = [], 0, 64, 0, self._lines()
        while done < len(rows):
            check()
            outcomes = process.outcomes(rows[done : done + count], lines, space.element.order)
            blocks.append(self._block(outcomes._replace(start=outcomes.start + done)))
            if (entries := entries + blocks[-1].nnz) > MOST_ENTRIES:
                raise MemoryError
            done, count = done + count, max(count * BLOCK_ENTRIES // (len(outcomes.start) * space.element.size), 1)
        matrix = sparse.vstack(blocks, format="csr")
        self.matrix: Any = matrix.toarray() if entries > DENSE * len(rows) * space.size else matrix

    def _lines(self) -> list[Floats]:
        """Along each axis. Simplices have none, so they get as many as they are fine."""
        mesh, cells = self._space.mesh, self._space.cells
        lines = list(mesh.grid.lines)
        for axis, period in enumerate(cells.periods):
            if not isinstance(mesh, Grid):
                shares = np.linspace(0, 1, int(len(cells) ** (1 / len(lines))) + 2)
                lines[axis] = np.union1d(lines[axis], np.quantile(cells.origins[:, axis], shares))
            if period:
                lines[axis] = (lines[axis][:-1] + period * np.arange(-PERIODS, PERIODS + 1)[:, None]).ravel()
        return lines

    def _block(self, outcomes: Outcomes) -> sparse.csr_array:
        cells, (start, target, chance) = self._space.cells, outcomes
        if np.isnan(target).any():
            raise self._fault("has no value", start[np.isnan(target).any(axis=1)][0], "check its term in `dynamics`")
        edge = np.where(cells.periods > 0, target, np.clip(target, *cells.box))
        cell, local, inside = cells.locate(edge)
        weight = chance.copy()
        if len(left := np.flatnonzero(~inside | (edge != target).any(axis=1))):
            face, nearest = self._faces(target[left], edge[left])
            if np.any(lost := ~inside[left]):  # in a hole, or beyond a curved wall
                edge[left[lost]] = nearest[lost]
                cell[left[lost]], local[left[lost]], _ = cells.locate(nearest[lost])
            weight[left[self._leave(Outcomes(start[left], target[left], chance[left]), edge[left], face)]] = 0
        # Outcomes that follow each other in one cell are summed first.
        runs = np.flatnonzero(np.diff(start * len(cells) + cell, prepend=-1))
        values, nodes = _polynomials(cells.element, local, runs)
        sums = np.add.reduceat(values.T * weight, runs, axis=1).T
        places = np.repeat(start[runs] - start[0], sums.shape[1]), cells.dofs[cell[runs, None], nodes].ravel()
        return sparse.csr_array((sums.ravel(), places), shape=(start[-1] - start[0] + 1, cells.size))

    @cached_property
    def _trees(self) -> dict[bool, tuple[Indices, KDTree]]:
        """The faces of the far sides and those of the walls, with their points."""
        space = self._space
        faces = {far: np.flatnonzero(space.far == far) for far in set(space.far.tolist())}
        return {far: (own, KDTree(self._walls.x[own].reshape(-1, space.dimension))) for far, own in faces.items()}

    def _faces(self, target: Floats, edge: Floats) -> tuple[Indices, Floats]:
        """The face that each target lies beyond, and its nearest point. A wall counts before a far side."""
        walls, box = self._walls, self._space.cells.box
        if self._space.dimension == 1 and len(walls.cell) == 2:
            face = np.abs(edge - walls.centres[:, 0]).argmin(axis=1)
            return face, walls.centres[face]
        in_domain = Region(self._operator).holds(target)
        face, nearest = np.zeros(len(target), np.intp), edge.copy()
        for far, (faces, tree) in self._trees.items():
            if len(own := np.flatnonzero((in_domain == far) | (len(self._trees) == 1))):
                near = tree.query(edge[own], [*range(1, min(NEIGHBOURS, tree.n) + 1)])[1]
                normals = walls.normals[faces].reshape(tree.data.shape)[near]
                beyond = np.vecdot(target[own, None] - tree.data[near], normals) > 0
                near = near[np.arange(len(own)), beyond.argmax(axis=1)]
                face[own], nearest[own] = faces[near // walls.x.shape[1]], np.clip(tree.data[near], *box)
        return face, nearest

    def _leave(self, outcomes: Outcomes, edge: Floats, face: Indices) -> Mask:
        """Which of them take data, and nothing from the mesh."""
        operator, walls, (start, target, chance) = self._operator, self._walls, outcomes
        kinds, lines = walls.kinds[face, self._component], walls.lines[face, self._component]
        open_ = np.isin(kinds, (Wall.FREE, Wall.CONSTRAINT))
        chances = np.bincount(start, chance * (open_ & (lines < 0)))
        for site in np.flatnonzero(chances > NEGLIGIBLE):
            rows = operator.rows(operator.timed(self._sites[[site]]))
            if self._process.rate_varies or self._process.rate(rows)[self._component] > 0:
                remedy = "give the value out there with a `boundary` line, or keep the jump inside with min or max"
                raise self._fault("can leave the domain where it has no condition", site, remedy)
        given = np.isin(kinds, (Wall.HELD, Wall.HELD_FAR, Wall.DECAYING)) | (open_ & (lines >= 0))
        if given.any():
            self._given.append((Outcomes(start[given], target[given], chance[given]), face[given]))
        if operator.outline.time and np.any(far := self._space.far[face] & ~given):
            there, here = (operator.start(operator.timed(x[far]))[:, self._component] for x in (target, edge))
            self._steady += np.bincount(start[far], chance[far] * (there - here), len(self._sites))
        return np.asarray(given)

    def data(self, time: float) -> Floats:
        operator, walls, component, total = self._operator, self._walls, self._component, self._steady.copy()
        for (start, target, chance), face in self._given:
            x, values = operator.timed(target, time), np.zeros((len(face), operator.components))
            near = walls.lines[face, component] >= 0
            if not near.all():
                values[~near] = walls.far_values(x[~near])
            for _ in range((1 if operator.linear else 4) * bool(near.any())):
                value, slopes = operator.condition(
                    x[near], operator.flat(values[near]), walls.normals[face[near], 0], walls.lines[face[near]]
                )
                values[near] -= value / np.diagonal(slopes[..., 0], 0, 1, 2)
            if np.any(missing := np.isnan(values[:, component])):
                remedy = "write the `boundary` line so that it also has a value outside the domain"
                raise self._fault("leaves the domain to where the data have no value", start[missing][0], remedy)
            total += np.bincount(start, chance * values[:, component], len(total))
        return total

    def _fault(self, what: str, site: int, remedy: str) -> MartError:
        jump, point = self._process.jump, named_point(self._operator.outline, self._sites[site])
        return MartError(f"the jump `{jump.name}` {what}, for instance from {point}", jump.span, remedy)
