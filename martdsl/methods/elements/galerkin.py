"""The discrete equations: the residual in each cell and the flux's jump at each face, against each polynomial.

Integrating by parts turns this into the usual weak form. Written so, it needs no derivative of a coefficient, and also
serves a diffusion that depends on a control. A condition on a derivative takes the place of the jump on the boundary.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from martdsl.methods.elements.conditions import WEAK, Held, WeakCondition
from martdsl.methods.elements.jumps.term import JumpForm, JumpTerm
from martdsl.methods.elements.matrices import Factors, Form, Pattern, Pencil, damping
from martdsl.methods.elements.mesh.element import jet_size
from martdsl.methods.elements.mesh.grid import within
from martdsl.methods.elements.operators import Linearised, Operator, Terms
from martdsl.methods.elements.space import Space
from martdsl.methods.elements.stabilisation import stabilised
from martdsl.methods.elements.walls import Wall, Walls
from martdsl.symbolic.outline import Floats, Indices

LARGEST = 1e150  # a coefficient is cut off here, so that a potential which overflows far out still confines
WARM_SEARCHES = 12  # for the best control, between two that look everywhere


class Galerkin:
    """Unknowns are flat vectors, component after component."""

    def __init__(
        self, operator: Operator, space: Space, decays: bool, check_time: Callable[[], None], captures: bool = False
    ) -> None:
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
        self._jumps = JumpTerm(self.walls, self.dx, self.check_time) if self.operator.outline.jumps else None
        self.__dict__.pop("mass_factors", None)
        self._weak = [WeakCondition(self.walls, kind) for kind in WEAK if (self.walls.kinds == kind).any()]
        self._imposed = False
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
        if isinstance(jacobian, JumpForm):
            return jacobian.factorised(mass or self.mass, shift, held, self.check_time)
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
        if self._jumps:
            coupling, data = self._jumps.at(time)
            residual += coupling @ u.ravel() + data
        if hold:
            residual[self.held.unknowns] = self.held.misses(u, time)
        if coefficients is None:
            return residual, None
        coefficients[:, inner:] = -flux.slopes.reshape(len(jets), -1, *flux.slopes.shape[3:])
        if self._jumps:
            self.stiffness += coupling.loss.sum(axis=1).T[..., None] / space.element.order**2
            return residual, JumpForm(self.pattern, coefficients, self.viscosity, coupling=coupling)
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
        across = np.einsum("fqkkij,fqi,fqj->fqk", self.walls.rows_of(self.by_cell(second), faces), normals, normals)
        weight = self.walls.rows_of(self.weight, faces) if self.operator.has_flux else 1
        return np.asarray(np.maximum(across, self._inflow[faces]) * weight * walls.areas[faces, :, None])

    def _impose_walls(self, flux: Linearised, jets: Floats, terms: Terms, time: float, linearise: bool) -> None:
        flux.value[self.space.outer] *= self._reflects
        if linearise:
            flux.slopes[self.space.outer] *= self._reflects[..., None, None]
        unchanged = self._imposed and not linearise and len(terms.second) == 1
        for condition in self._weak:
            condition.add_to(flux, jets, time, None if unchanged else partial(self._across, terms.second), linearise)
        self._imposed = True

    def _stabilise(self, u: Floats, linear: Floats, second: Floats) -> None:
        viscosity, self.stiffness, self._inflow = stabilised(
            self.walls, self.dx, linear, second, u if self.captures else None
        )
        if self.forgetting and self.viscosity is not None:
            viscosity = np.maximum(viscosity, self.forgetting * self.viscosity)
        self.viscosity = viscosity if viscosity.any() else None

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
        values = self.walls.rows_of(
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
