"""What holds on each boundary face of a mesh, for each component."""

from enum import IntEnum

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.methods.elements.mesh.grid import Mask
from martdsl.methods.elements.operators import Operator
from martdsl.methods.elements.space import Space
from martdsl.problem.faces import named_point
from martdsl.symbolic.outline import Floats, Indices

SLACK = 0.02  # of a face's width: how near its centre must be to what a `where` selects
PROBE = 1e-7  # of a cell: how far inside a wall Feller's test reads the coefficients


class Wall(IntEnum):
    FREE = 0  # no path crosses it, so the equation alone holds there
    HELD = 1  # Dirichlet's condition
    NATURAL = 2  # a condition on a derivative
    REFLECTING = 3  # no flux
    HELD_FAR = 4  # at the value at infinity
    DECAYING = 5  # towards the value at infinity, like the inverse of the distance
    CONSTRAINT = 6  # the control must keep the state inside
    REPELLING = 7  # reflecting at a price, so that no control is drawn to a far side to escape a cost that grows


class Walls:
    def __init__(self, operator: Operator, space: Space, decays: bool, time: float) -> None:
        """`decays`: whether the solution vanishes at infinity, where the file does not say."""
        self.operator, self.space = operator, space
        self.cell, self.side = space.outer
        self.x, ds = space.on_faces(space.x)[space.outer], space.ds[space.outer]
        self.areas = np.linalg.norm(ds, axis=2)
        self.normals = ds / self.areas[..., None]
        self.depths = space.volumes[self.cell] / self.areas.sum(axis=1)
        nodes = space.element.face_nodes[self.side]
        self.dofs = space.cells.dofs[self.cell[:, None], nodes]
        self.nodes = space.cells.images(space.element.nodes)[self.cell[:, None], nodes]
        middles = space.element.nodes[space.element.face_nodes].mean(axis=1)
        self.centres = space.cells.images(middles)[self.cell, self.side]
        self.slack = SLACK * self._widths()
        self.lines = np.full((len(self.cell), operator.components), -1)
        self.kinds = np.full(self.lines.shape, Wall.REFLECTING)
        far, points = space.far, operator.timed(self.centres, time)
        if not far.all():
            self._choose_near(np.flatnonzero(~far), points[~far])
        if far.any():
            self._choose_far(far, points[far], decays)

    def _widths(self) -> Floats:
        if self.space.dimension == 1:
            return 1e-3 * self.depths + 100 * np.spacing(np.abs(self.centres[:, 0]))
        longest = 2 * np.linalg.norm(self.nodes - self.centres[:, None], axis=2).max(axis=1)
        return np.asarray(self.areas.sum(axis=1) / longest ** (self.space.dimension - 2))

    def _choose_near(self, faces: Indices, points: Floats) -> None:
        outline = self.operator.outline
        if outline.weighted_laplacian:
            return
        self.lines[faces] = lines = self.operator.lines(points, self.slack[faces])
        dirichlet = np.array([*(line.dirichlet for line in outline.boundaries), False])
        self.kinds[faces] = np.where(lines < 0, Wall.FREE, np.where(dirichlet[lines], Wall.HELD, Wall.NATURAL))
        self._leave_open(faces, points)

    def _leave_open(self, faces: Indices, points: Floats) -> None:
        """Feller's test: a wall needs no condition if the noise ends there, or if the drift has a pole that repels."""
        operator, size = self.operator, self.space.dimension
        normal, uncovered = self.normals[faces].mean(axis=1), self.lines[faces] < 0

        def across(gap: Floats, control: Floats | None = operator.rest) -> tuple[Floats, Floats]:
            x = points.copy()
            x[:, :size] -= gap[:, None] * normal
            terms = operator.terms(x, operator.flat(operator.start(x) + (not operator.linear)), True, control)
            second = np.broadcast_to(terms.second, (len(x), *terms.second.shape[1:]))
            return np.einsum("nkkij,ni,nj->nk", second, normal, normal), np.einsum(
                "nkki,ni->nk", terms.slopes[..., 1 : 1 + size], normal
            )

        gap = PROBE * self.depths[faces]
        (noise, outward), (inner_noise, inner_outward) = across(gap), across(self.depths[faces] / 2)
        quiet, repelled = ~(noise > 1e-2 * inner_noise), -gap[:, None] * outward > 0.999 * noise
        carried_out = outward > 1e-2 * np.abs(inner_outward) + 1e-2 * inner_noise / self.depths[faces, None]
        # A line that covers the rest also covers the axis of polar coordinates, where no value can be imposed.
        pole = repelled & ~quiet & (self.kinds[faces] == Wall.HELD)
        self.kinds[faces] = np.where(pole, Wall.FREE, self.kinds[faces])
        if (equation := operator.outline.equation) and equation.homogeneous and operator.outline.normalization:
            empty = uncovered & quiet & carried_out  # a density vanishes where its paths can only leave
            self.kinds[faces], uncovered = np.where(empty, Wall.HELD_FAR, self.kinds[faces]), uncovered & ~empty
        if operator.outline.jumps:  # data that only a jump reaches, as in ruin, do not hold on the wall itself
            held, kept_away = self.kinds[faces] == Wall.HELD, []
            for control in operator.extreme_controls:
                (spread, out), (inner_spread, inner_out) = across(gap, control), across(self.depths[faces] / 2, control)
                still = (inner_spread == 0) & (inner_out == 0) & (out == 0)
                pushed = (-gap[:, None] * out > 0.999 * spread) & (-out > 1e-2 * np.abs(inner_out))
                kept_away.append(held & (still | pushed))
            jumped_to = np.all(kept_away, axis=0)
            if np.any(np.any(kept_away, axis=0) & ~jumped_to & quiet):
                raise UnsupportedError(
                    "with a `jump`, the control may not decide whether paths drift into a wall that has no noise",
                    operator.outline.jumps[0].span,
                    "bound the control so that the drift there always leads inwards, or add noise",
                )
            self.kinds[faces] = np.where(jumped_to, Wall.FREE, self.kinds[faces])
        if operator.outline.control:
            self.kinds[faces] = np.where(uncovered & quiet, Wall.CONSTRAINT, self.kinds[faces])
        reached = uncovered & ((~quiet & ~repelled) | (carried_out & (operator.outline.control is None)))
        if operator.outline.density:
            self.kinds[faces] = np.where(reached, Wall.REFLECTING, self.kinds[faces])
        elif reached.any():
            outline, point = operator.outline, points[np.argmax(reached.any(axis=1)), :size]
            unit = np.ptp(self.space.cells.box, axis=0)
            point = np.round(point / unit, 6) * unit
            raise MartError(
                f"part of the boundary has no condition, for instance near {named_point(outline, point)}",
                outline.boundaries[-1].span if outline.boundaries else outline.factors[0].span,
                "add a `boundary` line without `where` to cover the rest",
            )

    def _choose_far(self, far: Mask, points: Floats, decays: bool) -> None:
        operator = self.operator
        self.kinds[far] = Wall.HELD_FAR if decays else Wall.REPELLING if operator.outline.control else Wall.REFLECTING
        if operator.outline.has("infinity"):
            given = operator.host.far_selected(operator.rows(points)).reshape(len(points), -1)
            steady_in_space = self.space.dimension == 3 and operator.outline.kind == "boundary-value"
            self.kinds[far] = np.where(given, Wall.DECAYING if steady_in_space else Wall.HELD_FAR, self.kinds[far])

    def require_used(self, times: Floats) -> None:
        """Every line must select some face."""
        operator, near = self.operator, ~self.space.far
        used = np.zeros(len(operator.outline.boundaries), bool)
        for time in times if len(used) and near.any() else ():
            used |= operator.selected(operator.timed(self.centres[near], time), self.slack[near]).any(axis=0)
        for line in np.flatnonzero(~used):
            raise MartError(
                "this line's `where` selects no part of the boundary, or too small a part to find",
                operator.outline.boundaries[line].span,
                "compare it with the domain; a single point cannot carry a condition",
            )

    def of_kind(self, *kinds: Wall) -> tuple[Indices, Mask]:
        """The faces on which some component has one of these, and which components do."""
        chosen = np.isin(self.kinds, kinds)
        faces = np.flatnonzero(chosen.any(axis=1))
        return faces, chosen[faces]

    def far_values(self, x: Floats) -> Floats:
        operator = self.operator
        if not operator.outline.has("infinity"):
            return np.zeros((len(x), operator.components))
        given = operator.host.far_selected(operator.rows(x)).reshape(len(x), -1)
        return np.where(given, operator.by_component(operator.host.far_value, x), 0.0)

    def rows_of(self, array: Floats, faces: Indices) -> Floats:
        """(faces, points of a face, ...), from an array over all the space's points."""
        count = len(self.space.element.face_weights)
        return array[self.cell[faces, None], self.space.inner + count * self.side[faces, None] + np.arange(count)]
