"""The jumps' part in the discrete equations. It joins cells that do not touch, so local factors only precondition."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres

from martdsl.methods.elements.jumps.landing import Landing
from martdsl.methods.elements.jumps.process import processes_of
from martdsl.methods.elements.matrices import Factors, Form, Pencil
from martdsl.methods.elements.space import Space
from martdsl.methods.elements.walls import Walls
from martdsl.symbolic.outline import Floats, Indices

RARE = 0.25  # jumps in the time that a shift stands for: up to this, a sum over their number converges fast
SOLVED = 1e-10  # the relative error that an iteration leaves
SWEEPS = 20
KRYLOV_SIZE = 120
RESTARTS = 5


@dataclass(frozen=True, eq=False)
class Coupling:
    """At one time."""

    space: Space
    spread: Floats  # (inner points, sites of a cell): interpolates
    rates: Floats  # (jumps, C, inner points, K)
    weights: Floats  # the same, times the quadrature's
    landings: list[list[Landing]]  # by jump and component

    @cached_property
    def loss(self) -> Floats:
        return np.asarray(self.weights.sum(axis=0))

    def tested(self, at_sites: Floats) -> Floats:
        """The rates times these values (jumps, K, sites), against each polynomial."""
        values = at_sites.reshape(*at_sites.shape[:2], -1, self.spread.shape[1]) @ self.spread.T
        return self.space.load(np.einsum("jcqk,jkcq->cqk", self.weights, values)).ravel()

    def gain(self, u: Floats, transposed: bool = False) -> Floats:
        u = u.reshape(-1, self.space.size)
        if not transposed:
            return self.tested(np.array([[each.matrix @ u[k] for k, each in enumerate(own)] for own in self.landings]))
        at_sites = (self.weights * self.space.values(u)).transpose(0, 3, 1, 2) @ self.spread
        parts = [
            [at_sites[j, k].ravel() @ each.matrix for k, each in enumerate(own)] for j, own in enumerate(self.landings)
        ]
        return np.asarray(np.sum(parts, axis=0).ravel())

    def __matmul__(self, u: Floats) -> Floats:
        if u.ndim > 1:
            return np.column_stack([self @ column for column in u.T])
        return self.gain(u) - self.space.load(self.loss * self.space.values(u.reshape(-1, self.space.size))).ravel()

    @cached_property
    def matrix(self) -> sparse.csc_array:
        """Of the gain."""
        space = self.space
        values = space.element.table[: space.inner, 0]
        sites = np.arange(len(space.cells) * self.spread.shape[1]).reshape(len(space.cells), 1, -1)
        places = tuple(each.ravel() for each in np.broadcast_arrays(space.cells.dofs[..., None], sites))

        def block(jump: int, component: int) -> sparse.csc_array:
            tests = (values.T * self.weights[jump, :, None, :, component]) @ self.spread
            return sparse.csc_array(sparse.csr_array((tests.ravel(), places)) @ self.landings[jump][component].matrix)

        blocks = [sum(block(j, k) for j in range(len(self.landings))) for k in range(self.weights.shape[3])]
        return sparse.csc_array(sparse.block_diag(blocks))


class JumpTerm:
    def __init__(self, walls: Walls, dx: Floats, check_time: Callable[[], None]) -> None:
        self._walls, self._dx, self._check_time = walls, dx, check_time
        self._processes, space = processes_of(walls.operator), walls.space
        cells, element = space.cells, space.element
        if space.dimension == 1:
            sites, self._spread = space.x[:, : space.inner], np.eye(space.inner)
        else:  # a jump along one axis leads from a node to a line of nodes, which keeps the matrix sparse
            sites = space.inwards(
                cells.images(element.nodes), cells.images(element.centre[None]), np.arange(len(cells))
            )
            self._spread = element.table[: space.inner, 0]
        self._sites = sites.reshape(-1, space.dimension)
        outline = walls.operator.outline
        data = ["boundary_residual"] * bool(outline.boundaries) + ["far_value"] * outline.has("infinity")
        self._varies = walls.operator.program.facts.depends_on_time(*data) or any(
            each.rate_varies or each.target_varies for each in self._processes
        )
        self._last: tuple[float, Coupling, Floats] | None = None

    def at(self, time: float) -> tuple[Coupling, Floats]:
        """The linear part, and what the jumps that leave the mesh add."""
        if self._last is None or (self._varies and time != self._last[0]):
            operator, space = self._walls.operator, self._walls.space
            landings = [
                self._last[1].landings[place]
                if self._last and not process.target_varies
                else [
                    Landing(process, self._walls, self._sites, component, time, self._check_time)
                    for component in range(operator.components)
                ]
                for place, process in enumerate(self._processes)
            ]
            x = operator.timed(space.x[:, : space.inner].reshape(-1, space.dimension), time)
            rates = np.array([operator.by_component(process.rate, x) for process in self._processes])
            rates = rates.reshape(len(rates), len(space.cells), space.inner, -1)
            coupling = Coupling(space, self._spread, rates, rates * self._dx, landings)
            self._last = (
                time,
                coupling,
                coupling.tested(np.array([[each.data(time) for each in own] for own in landings])),
            )
        return self._last[1:]


@dataclass(frozen=True, eq=False)
class JumpForm(Form):
    """A local form, and the jumps."""

    coupling: Coupling = field(kw_only=True)

    def __matmul__(self, vector: Floats) -> Floats:
        return super().__matmul__(vector) + self.coupling @ vector

    @cached_property
    def _with_loss(self) -> Form:
        coefficients, loss = self.coefficients.copy(), self.coupling.loss
        coefficients[:, : loss.shape[1], ..., 0] -= loss[..., None] * np.eye(loss.shape[2])
        return Form(self.pattern, coefficients, self.viscosity)

    def factorised(self, mass: Form, shift: float, held: Indices, check_time: Callable[[], None]) -> Factors:
        rare = bool(self.coupling.rates.sum(axis=0).max() <= RARE * shift)
        if self.pattern.space.dimension == 1 and not rare:
            return Pencil(self._with_loss, mass, shift, held, self.coupling.matrix).factorised(check_time)
        local = Pencil(self._with_loss, mass, shift, held).factorised(check_time)
        return _Iterated(local, self.coupling, held, rare, check_time)


@dataclass(frozen=True, eq=False)
class _Iterated:
    """Sums over the number of jumps while they are rare, and else by GMRES."""

    local: Factors
    coupling: Coupling
    held: Indices
    rare: bool
    check_time: Callable[[], None]

    def _after_jump(self, x: Floats, transposed: bool) -> Floats:
        self.check_time()
        if transposed:
            x = x.copy()
            x[self.held] = 0
        right = self.coupling.gain(x, transposed)
        if not transposed:
            right[self.held] = 0
        return self.local.solve(right, transposed)

    def solve(self, right: Floats, transposed: bool = False) -> Floats:
        if right.ndim > 1:
            return np.column_stack([self.solve(column, transposed) for column in right.T])
        first = term = x = self.local.solve(right, transposed)
        if not first.any() or not np.isfinite(first).all():
            return first
        for sweep in range(SWEEPS if self.rare else 1):
            x = x + (term := self._after_jump(term, transposed))
            if not sweep:  # the solution may be far larger at a far side than where it matters
                sizes = np.abs(x) + np.median(np.abs(x)) + 1e-6 * np.abs(x).max()
            if np.all(np.abs(term) <= SOLVED * sizes):
                return x
        scaled = LinearOperator(
            (len(x),) * 2, lambda y: y - self._after_jump(y * sizes, transposed) / sizes, dtype=float
        )
        y, failed = gmres(scaled, first / sizes, x / sizes, rtol=SOLVED, restart=KRYLOV_SIZE, maxiter=RESTARTS)
        if failed:
            raise np.linalg.LinAlgError("the iteration over the jumps does not converge")
        return np.asarray(y * sizes)
