"""The discrete equations: the residual in each cell and the flux's jump at each face, against each polynomial.

Integrating by parts turns this into the usual weak form. Written so, it needs no derivative of a coefficient, and also
serves a diffusion that depends on a control. A condition on a derivative takes the place of the jump on the boundary.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from martdsl.methods.elements.constraints import far_condition, state_constraint
from martdsl.methods.elements.matrices import Factors, Form, Pattern, Pencil, damping
from martdsl.methods.elements.mesh.element import jet_size
from martdsl.methods.elements.mesh.grid import within
from martdsl.methods.elements.operators import Linearised, Operator, Terms
from martdsl.methods.elements.space import Space
from martdsl.methods.elements.walls import Held, Wall, Walls
from martdsl.symbolic.outline import Floats, Indices

LARGEST = 1e150  # a coefficient is cut off here, so that a potential which overflows far out still confines
ROUGH = 0.05
WARM_SEARCHES = 12  # for the best control, between two that look everywhere


class Galerkin:
    """Unknowns are flat vectors, component after component."""

    def __init__(self, operator: Operator, space: Space, decays: bool, check_time: Callable[[], None], captures: bool = False) -> None:
        """With `captures`, a viscosity acts in the cells where a nonlinear solution is rough."""
        self.operator, self.space, self.decays, self.check_time = operator, space, decays, check_time
        self.pattern = Pattern(space, operator.components)
        self.shape = operator.components, space.size
        self._x = operator.timed(space.x.reshape(-1, space.dimension))
        self._slopes = slice(1, 1 + space.dimension)
        self.weight = self._flux_weight() if operator.has_flux else np.ones((1, 1, 1))
        self.dx = space.dx[..., None] * self.weight[:, : space.inner]
        self.viscosity: Floats | None = None  # fixed at each linearisation, like `stiffness`
        self.forgetting = 0.0  # the share of the last viscosity that the next must keep
        self.captures = captures and not operator.linear
        self._controls: Floats | None = None  # the last best ones, from which the next search starts
        self._searches = 0
        self.stiffness = np.ones((operator.components, len(space.cells), space.dimension))
        self.choose_walls(operator.time_at(0.0))

    def choose_walls(self, time: float) -> None:
        self.walls = Walls(self.operator, self.space, self.decays, time)
        self.held = Held(self.walls)
        self.__dict__.pop("mass_factors", None)
        self._kinds = {
            kind: self.walls.of_kind(kind) for kind in (Wall.NATURAL, Wall.DECAYING, Wall.CONSTRAINT, Wall.REPELLING)
        }
        self._reflects = (self.walls.kinds == Wall.REFLECTING)[:, None]
        self._inflow = np.zeros((*self.walls.areas.shape, self.shape[0]))

    def points(self, time: float) -> Floats:
        if self.operator.outline.time:
            self._x[:, -1] = time
        return self._x

    def by_cell(self, rows: Floats) -> Floats:
        count = self.space.x.shape[:2]
        return (
            rows.reshape(*count, *rows.shape[1:]) if len(rows) > 1 else np.broadcast_to(rows, (*count, *rows.shape[1:]))
        )

    def _flux_weight(self) -> Floats:
        """(C, points, K): what each equation must be multiplied by to be the divergence of its flux."""
        operator, x = self.operator, self._x
        jets = operator.flat(operator.start(x) + 1)
        jets[..., self._slopes] = 1
        ratio = np.einsum("nkiki->nk", operator.flux(x, jets, True).slopes[..., 1:]) / np.einsum(
            "nkkii->nk", operator.terms(x, jets).second
        )
        return self.by_cell(np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1.0))

    def form_of(self, weights: Floats) -> Form:
        """The integral of test functions times `weights` (C, inner points, K, K) times the unknown."""
        coefficients = np.zeros((*self.space.x.shape[:2], *weights.shape[-2:], jet_size(self.space.dimension)))
        coefficients[:, : self.space.inner, ..., 0] = self.dx[..., None] * weights
        return Form(self.pattern, coefficients)

    @cached_property
    def mass(self) -> Form:
        return self.form_of(np.eye(self.shape[0]))

    @cached_property
    def eigenvalue_mass(self) -> Form:
        if not self.operator.outline.eigenvalue:
            return self.mass
        return self.form_of(self.by_cell(self.operator.mass(self._x))[:, : self.space.inner])

    @cached_property
    def typical_weights(self) -> Floats:
        """(C, inner points): those of a mode's norm. For one that does not decay, the density's or the core's."""
        space, operator = self.space, self.operator
        if operator.outline.density:
            logs = np.nan_to_num(operator.host.log_density(self._x), nan=-np.inf, posinf=-np.inf)
            weights = space.dx * np.exp(self.by_cell(logs)[:, : space.inner] - logs.max())
            return np.asarray(weights / weights.sum())
        if self.decays or not space.far.any():
            return space.dx
        return space.dx * within(space.x[:, : space.inner], space.mesh.grid.core)

    @cached_property
    def norm(self) -> Form:
        return self.form_of(self.typical_weights[..., None, None] / self.dx[..., None] * np.eye(self.shape[0]))

    def free(self, rows: Floats) -> Floats:
        """Clears the rows of the held unknowns, in place."""
        rows[self.held.unknowns] = 0
        return rows

    def factorised(
        self, jacobian: Form, shift: float = 0.0, mass: Form | None = None, pinned: Indices | None = None
    ) -> Factors:
        held = self.held.unknowns if pinned is None else np.union1d(self.held.unknowns, pinned)
        return Pencil(jacobian, mass or self.mass, shift, held).factorised(self.check_time)

    @cached_property
    def mass_factors(self) -> Factors:
        return self.factorised(self.form_of(np.zeros((self.shape[0],) * 2)), 1.0)

    def projected(self, values: Floats, time: float) -> Floats:
        """The nearest function to these values (C, inner points, K) that meets Dirichlet's conditions."""
        right, held = self.space.load(self.dx * values).ravel(), self.held.unknowns
        right[held] = self.with_held(np.full(right.size, 0.0 if self.operator.linear else np.mean(values)), time)[held]
        return self.mass_factors.solve(right)

    def harmonic(self, u: Floats) -> Floats:
        """A smooth function with the same held values."""
        space = self.space
        scales = (
            np.linalg.norm(space.cells.inverses * np.ptp(space.cells.box, axis=0)[:, None], axis=1) ** 2
        ) * space.volumes[:, None]
        viscosity = np.broadcast_to(
            np.hstack([0 * scales, scales, 0 * scales]), (self.shape[0], len(scales), 3 * space.dimension)
        )
        laplacian = Form(self.pattern, 0 * self.mass.coefficients, viscosity)
        return self.factorised(laplacian, 1e-6).solve(u - self.free(u.copy()))

    def with_held(self, u: Floats, time: float) -> Floats:
        u = u.copy()
        for _ in range(1 if self.operator.linear else 4):
            u[self.held.unknowns] += np.nan_to_num(self.held.misses(u.reshape(self.shape), time))
        return u

    def residual(self, u: Floats, time: float = 0.0) -> Floats:
        """A held unknown's row is its distance from its data."""
        return self.evaluate(u, time, False)[0]

    def linearised(self, u: Floats, time: float = 0.0) -> tuple[Floats, Form]:
        residual, jacobian = self.evaluate(u, time, True)
        assert jacobian is not None
        return residual, jacobian

    def evaluate(self, u: Floats, time: float, linearise: bool, hold: bool = True) -> tuple[Floats, Form | None]:
        self.check_time()
        space, inner, u = self.space, self.space.inner, u.reshape(self.shape)
        jets, x = space.jets(u), self.points(time)
        self._searches += 1
        near = None if linearise or self._searches % WARM_SEARCHES == 0 else self._controls
        terms = self.operator.terms(x, jets.reshape(-1, *jets.shape[2:]), linearise, near=near)
        self._controls = terms.controls
        weighted, coefficients = np.empty(jets.shape[:3]), None
        weighted[:, :inner] = self.dx * self.by_cell(terms.residual)[:, :inner]
        if linearise:
            linear = np.clip(self.by_cell(terms.slopes), -LARGEST, LARGEST)
            self._stabilise(u, linear, self.by_cell(terms.second))
            coefficients = np.zeros(linear.shape)
            coefficients[:, :inner] = self.dx[..., None, None] * linear[:, :inner]
        flux = self._face_flux(x, jets, terms, linearise)
        if linearise:
            flux = flux._replace(slopes=np.pad(flux.slopes, [(0, 0)] * 5 + [(0, jets.shape[3] - 1 - space.dimension)]))
        self._impose_walls(flux, jets, terms, time, linearise)
        weighted[:, inner:] = -flux.value.reshape(len(jets), -1, jets.shape[2])
        residual = space.gathered(space.tested(weighted) - damping(space, self.viscosity, u)).ravel()
        if hold:
            residual[self.held.unknowns] = self.held.misses(u, time)
        if coefficients is None:
            return residual, None
        coefficients[:, inner:] = -flux.slopes.reshape(len(jets), -1, *flux.slopes.shape[3:])
        return residual, Form(self.pattern, coefficients, self.viscosity)

    def _face_flux(self, x: Floats, jets: Floats, terms: Terms, linearise: bool) -> Linearised:
        """(C, faces, points, K): the flux out of each cell, times the area."""
        space, own = self.space, self.space.on_faces(jets)
        if self.operator.has_flux:
            rows = space.on_faces(self.by_cell(x)).reshape(-1, x.shape[1])
            value, slopes = self.operator.flux(rows, own.reshape(-1, *own.shape[3:]), linearise)
            ds = space.ds.reshape(len(rows), -1)
            value = np.einsum("nki,ni->nk", value, ds).reshape(own.shape[:4])
            if linearise:
                slopes = np.einsum("nkilj,ni->nklj", slopes, ds).reshape(*own.shape[:4], -1, 1 + space.dimension)
            return Linearised(value, slopes)
        second = terms.second[0] if len(terms.second) == 1 else space.on_faces(self.by_cell(terms.second))
        conormal = np.einsum("...klij,...i->...klj", second, space.ds)
        if len(terms.second) > 1:  # both cells take the mean, so that it is the slope that must not jump
            flat = conormal.reshape(-1, *conormal.shape[2:])
            mean = (flat - flat[space.opposite]).reshape(conormal.shape) / 2
            mean[space.outer] = conormal[space.outer]
            conormal = mean
        value = np.einsum("...klj,...lj->...k", conormal, own[..., self._slopes])
        return Linearised(value, np.pad(conormal, [(0, 0)] * 5 + [(1, 0)]) if linearise else value)

    def _across(self, second: Floats, faces: Indices) -> Floats:
        """(faces, points, K): the diffusion along the normal, times the area and the equation's weight."""
        walls, normals = self.walls, self.walls.normals[faces]
        across = np.einsum("fqkkij,fqi,fqj->fqk", self.on_walls(self.by_cell(second), faces), normals, normals)
        weight = self.on_walls(self.weight, faces) if self.operator.has_flux else 1
        return np.asarray(np.maximum(across, self._inflow[faces]) * weight * walls.areas[faces, :, None])

    def on_walls(self, array: Floats, faces: Indices) -> Floats:
        count = len(self.space.element.face_weights)
        points = self.space.inner + count * self.walls.side[faces, None] + np.arange(count)
        return array[self.walls.cell[faces, None], points]

    def _impose_walls(self, flux: Linearised, jets: Floats, terms: Terms, time: float, linearise: bool) -> None:
        """On the boundary, the flux that stands for the jump is the excess over what the condition allows."""
        walls, outer, size = self.walls, self.space.outer, self.space.dimension
        flux.value[outer] *= self._reflects
        if linearise:
            flux.slopes[outer] *= self._reflects[..., None, None]
        for kind, (faces, chosen) in self._kinds.items():
            if not len(faces):
                continue
            shape = *walls.areas[faces].shape, self.shape[0]
            x, normal = (
                self.operator.timed(walls.x[faces].reshape(-1, size), time),
                walls.normals[faces].reshape(-1, size),
            )
            own = self.on_walls(jets, faces).reshape(len(x), *jets.shape[2:])
            if kind == Wall.CONSTRAINT:
                value, slopes = state_constraint(self.operator, x, own, normal)
                factor = -(walls.areas[faces] * walls.depths[faces, None] / self.space.element.order)[..., None]
            elif kind == Wall.REPELLING:
                value, slopes = self._far_condition
                value, slopes = value + np.vecdot(slopes, own), slopes[:, :, None] * np.eye(shape[2])[..., None]
                factor = self._across(terms.second, faces)
            else:
                if kind == Wall.NATURAL:
                    value, slopes = self.operator.condition(
                        x, own, normal, np.repeat(walls.lines[faces], shape[1], axis=0)
                    )
                else:
                    value, slopes = self._decay(x, own, normal)
                factor = self._across(terms.second, faces) / np.einsum("nkki,ni->nk", slopes[..., 1:], normal).reshape(
                    shape
                )
            place, chosen = (walls.cell[faces], walls.side[faces]), chosen[:, None]
            flux.value[place] += np.where(chosen, factor * value.reshape(shape), 0)
            if linearise:
                slopes = factor[..., None, None] * slopes.reshape(*shape, *slopes.shape[2:])
                flux.slopes[*place, ..., : slopes.shape[-1]] += np.where(chosen[..., None, None], slopes, 0)

    @cached_property
    def _far_condition(self) -> Linearised:
        walls, (faces, _), size = self.walls, self._kinds[Wall.REPELLING], self.space.dimension
        depths = np.repeat(walls.depths[faces] / self.space.element.order, walls.x.shape[1])
        return far_condition(
            self.operator, walls.x[faces].reshape(-1, size), walls.normals[faces].reshape(-1, size), depths
        )

    def _decay(self, x: Floats, jets: Floats, normal: Floats) -> Linearised:
        """Bayliss, Gunzburger and Turkel's first condition: u less its limit falls like the inverse of the distance."""
        away = x[:, : normal.shape[1]] - self.space.mesh.grid.centre
        own = np.column_stack([np.vecdot(away, normal) / np.vecdot(away, away), normal])
        value = np.einsum("nj,nkj->nk", own, jets[..., : own.shape[1]]) - own[:, :1] * self.walls.far_values(x)
        return Linearised(value, own[:, None, None] * np.eye(self.shape[0])[..., None])

    def _stabilise(self, u: Floats, linear: Floats, second: Floats) -> None:
        """Where the drift crosses a cell faster than the noise, the highest degree is damped as upwinding would.

        A far side that reflects an outward drift has a thin layer, which a diffusion in its cells widens to their size.
        """
        space, inner, order, walls = self.space, self.space.inner, self.space.element.order, self.walls
        inverses, own = space.inverses[:, :inner], np.einsum("cqkkt->kcqt", linear[:, :inner])
        speed = np.abs(np.einsum("kcqi,cqia->kcqa", own[..., self._slopes], inverses))
        spread = np.abs(
            np.einsum("kcqia,cqia->kcqa", np.einsum("cqkkij->kcqij", second[:, :inner]) @ inverses, inverses)
        )
        volumes = self.dx.sum(axis=1).T[..., None] / space.element.weights.sum()
        top = np.maximum(speed / (2 * order) - spread, 0).max(axis=2)
        faces = np.arange(len(walls.cell))
        outward = np.einsum("fqkki,fqi->fqk", self.on_walls(linear, faces)[..., self._slopes], walls.normals)
        self._inflow = np.maximum(outward, 0) * walls.depths[:, None, None] / order**2
        face, component = np.nonzero(
            space.far[:, None] & np.isin(walls.kinds, (Wall.REFLECTING, Wall.REPELLING)) & (outward > 0).any(axis=1)
        )
        whole = np.zeros_like(top)
        normal = np.abs(np.einsum("fi,fia->fa", walls.normals[face, 0], inverses[walls.cell[face], 0]))
        crossing = outward[face, :, component].max(axis=1, initial=0)[:, None] * normal / order
        whole[component, walls.cell[face]] = np.maximum(crossing - spread.min(axis=2)[component, walls.cell[face]], 0)
        rough = self._roughness(u) * np.maximum(speed / order - spread, 0).max(axis=2) if self.captures else 0 * top
        viscosity = volumes * np.concatenate([top, whole, rough], axis=2)
        if self.forgetting and self.viscosity is not None:
            viscosity = np.maximum(viscosity, self.forgetting * self.viscosity)
        self.viscosity = viscosity if viscosity.any() else None
        self.stiffness = volumes * (spread + speed / order + np.abs(own[..., :1]) / order**2).mean(axis=2)

    def _roughness(self, u: Floats) -> Floats:
        """(K, C, 1): 1 in a cell with a kink or a shock, which needs the viscosity that selects the right solution.

        It is Persson and Peraire's sensor: the highest degree's share of the slope.
        """
        own, element = u[:, self.space.cells.dofs], self.space.element
        own = (own - own[:, :, :1])[:, None]
        top, whole = (
            ((own @ element.tails(count).transpose(0, 2, 1)) ** 2).sum(axis=(1, 3)) for count in (1, element.order)
        )
        return np.asarray(np.minimum(top / (ROUGH**2 * whole + 1e-300), 1)[..., None])

    def slope_correction(self, u: Floats, rate: Floats, time: float) -> Floats:
        """(boundary faces, points, K): what the normal slope lacks on Dirichlet's faces to balance the equations there.

        A flux found so converges as fast as an energy, also at a corner where the slope is infinite.
        """
        space, walls, held = self.space, self.walls, self.held.unknowns
        correction = np.zeros((*walls.areas.shape, self.shape[0]))
        faces, chosen = walls.of_kind(Wall.HELD, Wall.HELD_FAR)
        if not len(faces):
            return correction
        jets = space.jets(u.reshape(self.shape))
        across = self._across(self.operator.terms(self.points(time), jets.reshape(-1, *jets.shape[2:])).second, faces)
        imbalance = (rate - self.evaluate(u, time, False, hold=False)[0]).reshape(self.shape)
        values = self.on_walls(
            np.broadcast_to(space.element.table[:, 0], (len(jets), len(space.element.points), space.element.size)),
            faces,
        )
        values = np.take_along_axis(values, space.element.face_nodes[walls.side[faces]][:, None], axis=2)
        for component, own in enumerate(chosen.T):
            dofs, places = np.unique(walls.dofs[faces[own]], return_inverse=True)
            if len(dofs) and len(held):
                blocks = np.einsum(
                    "fq,fqa,fqb->fab", across[own, :, component], values[own], values[own], optimize=True
                )
                rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
                gram = sparse.csc_array((blocks.ravel(), (rows.ravel(), columns.ravel())))
                nodal = np.atleast_1d(
                    spsolve(gram + 1e-300 * sparse.eye_array(len(dofs), format="csc"), imbalance[component, dofs])
                )
                correction[faces[own], :, component] = np.einsum("fqa,fa->fq", values[own], nodal[places])
        return correction
