"""Newton's method for `L u = shift * (u - known)`: a steady state if the shift is 0, and else an implicit stage."""

import numpy as np

from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.matrices import Factors, Form
from martdsl.methods.elements.mesh.grid import within
from martdsl.symbolic.outline import Floats, Indices

FLOOR = 0.1  # of the largest value in the core: a smaller value's error is relative to that


class Newton:
    """Keeps its Jacobian and its factors until it is told to renew them."""

    def __init__(self, galerkin: Galerkin, core: Floats, constant: bool = False) -> None:
        """`core` is the box in which the solution has its typical size. With `constant`, so is the Jacobian."""
        self.galerkin, self.constant = galerkin, constant
        self.jacobian: Form | None = None
        self.touching: Indices = np.zeros(0, np.intp)  # the unknowns that an obstacle holds
        self.settled = True  # whether the last step left those as they were
        self._factors: Factors | None = None
        self._shift = np.nan
        nodes = galerkin.space.cells.nodes
        self._core = within(nodes, core) if not galerkin.decays else np.ones(len(nodes), bool)
        self._core |= not self._core.any()
        obstacle = galerkin.operator.outline.obstacle
        self.side = 0 if obstacle is None or obstacle.dates is not None else 1 if obstacle.below else -1

    def weights(self, *states: Floats) -> Floats:
        """Of each unknown's error."""
        size = np.abs(states).max(axis=0).reshape(self.galerkin.shape)
        typical = size[:, self._core].max(axis=1, keepdims=True)
        typical = np.maximum(typical, 1e-6 * size.max(axis=1, keepdims=True) + 1e-9 * typical.max())
        return np.asarray(1 / (size + FLOOR * typical + 1e-290)).ravel()

    def obstacle(self, time: float) -> Floats:
        operator, nodes = self.galerkin.operator, self.galerkin.space.cells.nodes
        return operator.by_component(operator.host.obstacle, operator.timed(nodes, time)).T.ravel()

    def renew(self, u: Floats, time: float) -> Floats:
        """Returns the residual, which comes with the Jacobian."""
        residual, self.jacobian = self.galerkin.linearised(u, time)
        self._factors = None
        if self.constant:
            self._source = self.galerkin.residual(0 * u, time)
        return residual

    def residual(self, u: Floats, time: float) -> Floats:
        galerkin = self.galerkin
        if not self.constant or self.jacobian is None or galerkin.space.dimension == 3:
            return galerkin.residual(u, time)
        galerkin.check_time()
        held, product = galerkin.held.unknowns, self.jacobian @ u
        product[held] = -u[held]
        return self._source + product

    def factors(self, shift: float) -> Factors:
        assert self.jacobian is not None
        if self._factors is None or shift != self._shift:
            self._factors = None  # so that the memory is free for the next
            self._factors, self._shift = self.galerkin.factorised(self.jacobian, shift, pinned=self.touching), shift
        return self._factors

    def step(
        self, u: Floats, time: float, shift: float = 0.0, known: Floats | None = None, residual: Floats | None = None
    ) -> Floats:
        galerkin = self.galerkin
        right = self.residual(u, time) if residual is None else residual.copy()
        if known is not None:
            right -= shift * galerkin.free(galerkin.mass @ (u - known))
        if self.side:
            self._meet_obstacle(right, self.obstacle(time) - u, shift)
        return self.factors(shift).solve(right)

    def _meet_obstacle(self, right: Floats, gap: Floats, shift: float) -> None:
        """An unknown is held where its own equation would push it through the obstacle."""
        galerkin, space = self.galerkin, self.galerkin.space
        stiffness = galerkin.stiffness.sum(axis=2) * space.element.order**2 + shift * space.volumes
        diagonal = (
            space.gathered(np.repeat(stiffness[..., None], space.element.size, axis=2)).ravel() / space.element.size
        )
        touches = galerkin.free(self.side * (gap * diagonal - right) > 1e-13 * diagonal * np.abs(gap).max())
        touching = np.flatnonzero(touches)
        self.settled = np.array_equal(touching, self.touching)
        if not self.settled:
            self.touching, self._factors = touching, None
        right[touching] = gap[touching]


def size_of(step: Floats, weights: Floats) -> float:
    scaled = step * weights
    size = float(np.sqrt(scaled @ scaled / len(scaled)))
    return size if size == size else np.inf
