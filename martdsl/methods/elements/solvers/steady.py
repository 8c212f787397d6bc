"""Problems without time. A nonlinear one gets the stable state that its flow reaches, or the one near its guess."""

import numpy as np

from martdsl.methods.elements.constraints import staying_cost
from martdsl.methods.elements.function import MeshFunction
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.mesh.grid import within
from martdsl.methods.elements.solvers.answer import Answer, Influence, NoSolutionError
from martdsl.methods.elements.solvers.newton import Newton, size_of
from martdsl.methods.elements.solvers.spectrum import lowest_modes
from martdsl.methods.elements.walls import Wall
from martdsl.symbolic.outline import Floats

CONVERGED = 1e-12  # a relative step
NEWTON_STEPS = 60
FLOW_STEPS = 400
CONTRACTION = 0.2  # of a second correction: the step in pseudo-time is chosen to keep it so
SWING = 2  # a step of policy iteration may be so many times the last
SATURATED = 0.05  # a relative step: a mode that still grows takes a larger one
BALANCED = 1e-6  # of the data's size
KICK = 1e-2  # off an unstable state, relative to its size


class FloatingNewton(Newton):
    """For a solution with a free constant. One node is pinned, and a constant source takes up the data's imbalance."""

    def __init__(self, galerkin: Galerkin, core: Floats) -> None:
        super().__init__(galerkin, core)
        space, operator = galerkin.space, galerkin.operator
        nodes, identity = space.cells.nodes, np.eye(galerkin.shape[0])
        height = -np.linalg.norm((nodes - core.mean(axis=0)) / np.ptp(space.cells.box, axis=0), axis=1)
        height = (
            np.nan_to_num(operator.host.log_density(nodes), nan=-np.inf, posinf=-np.inf)
            if operator.outline.density
            else height
        )
        self.touching = np.argmax(height) + space.size * np.arange(galerkin.shape[0])
        self._constants = galerkin.mass @ np.repeat(identity, space.size, axis=0)
        self.sources = np.zeros(len(identity))

    def step(
        self, u: Floats, time: float, shift: float = 0.0, known: Floats | None = None, residual: Floats | None = None
    ) -> Floats:
        if shift:
            pins, self.touching = self.touching, self.touching[:0]
            step, self.touching = super().step(u, time, shift, known, residual), pins
            return step
        assert self.jacobian is not None
        rights = np.column_stack([self.residual(u, time) if residual is None else residual, self._constants])
        at_pins, rights[self.touching] = rights[self.touching], 0
        steps = self.factors(0.0).solve(rights)
        left = at_pins + (self.jacobian @ steps)[self.touching]
        self.sources = np.linalg.solve(left[:, 1:], left[:, 0])
        return np.asarray(steps[:, 0] - steps[:, 1:] @ self.sources)


def has_free_constant(galerkin: Galerkin) -> bool:
    outline = galerkin.operator.outline
    floats = outline.kind == "poisson" or (
        outline.equation and outline.equation.shift_invariant and not outline.obstacle
    )
    fixed = np.isin(galerkin.walls.kinds, (Wall.HELD, Wall.HELD_FAR, Wall.DECAYING)).any()
    return bool(floats and not (fixed or outline.time or outline.eigenvalue))


def solve_steady(galerkin: Galerkin, core: Floats, earlier: Answer | None, tol: float) -> Answer:
    operator, space = galerkin.operator, galerkin.space
    newton = FloatingNewton(galerkin, core) if has_free_constant(galerkin) else Newton(galerkin, core)
    guessed, remarks = operator.outline.has("guess"), earlier.remarks if earlier else ()
    if earlier and not operator.linear:
        start = earlier.function.on(space.cells)
        beyond = ~within(space.cells.nodes, earlier.function.cells.box) & space.far.any()
        if operator.outline.control and beyond.any():  # a level value would have no best control
            nodes = space.cells.nodes[beyond]
            edge, own = (
                staying_cost(operator, each).T for each in (np.clip(nodes, *earlier.function.cells.box), nodes)
            )
            start[:, beyond] += (own - edge) * np.clip(np.nan_to_num(start[:, beyond] / edge, nan=1), 0.1, 10)
        start = galerkin.with_held(start.ravel(), 0.0)
    else:
        start = _start(galerkin)
    u = _by_newton(newton, start, tol) if earlier or guessed or operator.linear or operator.outline.control else None
    if u is None and not operator.linear:
        u = _by_flow(newton, start, tol)
        if u is not None and not (
            guessed or operator.outline.control or newton.side or isinstance(newton, FloatingNewton)
        ):
            u, remarks = _stable_state(newton, u, tol)
    if u is None or (operator.outline.control and not _is_admissible(newton)):
        raise NoSolutionError
    imbalance = 0.0
    if isinstance(newton, FloatingNewton) and operator.outline.kind != "poisson":
        imbalance = float(np.abs(newton.sources).max() * space.volumes.sum())
        imbalance *= imbalance > BALANCED * np.abs(galerkin.residual(0 * u)).sum()

    def adjoint(sources: Floats, times: Floats) -> list[Influence]:
        sources = galerkin.free(sources)
        sources[newton.touching] = 0
        adjoints = galerkin.free(newton.factors(0.0).solve(sources, transposed=True))
        adjoints[newton.touching] = 0
        return [Influence(0.0, 0.0, adjoints)]

    return Answer(galerkin, MeshFunction.steady(space.cells, u), adjoint, imbalance=imbalance, remarks=remarks)


def _is_admissible(newton: Newton) -> bool:
    """A positive cost must have a positive value under the policy. Bellman's equation has other solutions too."""
    galerkin, grid = newton.galerkin, newton.galerkin.space.mesh.grid
    nodes = galerkin.space.cells.nodes
    cost = np.tile((((nodes - grid.centre) / np.ptp(grid.box(), axis=0)) ** 2).sum(axis=1), galerkin.shape[0])
    right = galerkin.free(galerkin.mass @ cost)
    right[newton.touching] = 0
    value = newton.factors(0.0).solve(right)[np.tile(within(nodes, grid.core), galerkin.shape[0])]
    return isinstance(newton, FloatingNewton) or bool(value.min(initial=0) >= -0.1 * value.max(initial=0))


def _start(galerkin: Galerkin) -> Floats:
    """The guess; or else a smooth function between Dirichlet's data, or the value of a control that stays at rest."""
    operator, space = galerkin.operator, galerkin.space
    u = operator.start(space.cells.nodes).T.ravel()
    if operator.outline.has("guess") or operator.linear:
        return galerkin.with_held(u, 0.0)
    if operator.outline.control and (u := staying_cost(operator, space.cells.nodes).T.ravel()).any():
        return galerkin.with_held(u, 0.0)
    held = galerkin.held.unknowns
    u[held] = np.nan_to_num(galerkin.with_held(u + 1, 0.0)[held])
    if not u.any():
        return u
    return galerkin.harmonic(u)


def _by_newton(newton: Newton, u: Floats, tol: float) -> Floats | None:
    """Damped where a full step would not shorten the next. An obstacle's active set needs no damping."""
    operator = newton.galerkin.operator
    whole_steps, last = bool(newton.side or operator.linear), np.inf
    try:
        step = newton.step(u, 0.0, residual=newton.renew(u, 0.0))
        for count in range(NEWTON_STEPS * (1 + 4 * abs(newton.side))):
            if operator.outline.control:  # a viscosity that followed each policy at once would make them swing
                newton.galerkin.forgetting = 0.0 if count < NEWTON_STEPS / 4 else 1.0
            weights, share = newton.weights(u, u + step), 1.0
            size = size_of(step, weights)
            stalled = size < 1e-3 * tol and size > last / 2 and newton.settled
            if size < CONVERGED or stalled or (operator.linear and last < np.inf and size < 1e-4 * tol):
                return u + step
            following = newton.step(u + step, 0.0)
            most = np.inf if whole_steps or size < 1e-3 * tol else size * (SWING if operator.outline.control else 1)
            while not size_of(following, weights) < most * (1 - share / 4):
                if (share := share / 2) < 1e-3:
                    return None
                following = newton.step(u + share * step, 0.0)
            if operator.linear and size > last / 2:  # rounding has the last word, and the orders' difference shows it
                return u
            u, step, last = u + share * step, following, size
            if not operator.linear and (size_of(following, weights) > 0.03 * size > 1e-5 * tol):
                step = newton.step(u, 0.0, residual=newton.renew(u, 0.0))
    except np.linalg.LinAlgError:
        pass
    return None


def _by_flow(newton: Newton, u: Floats, tol: float, longest: float = np.inf) -> Floats | None:
    """Implicit steps of du/ds = L u, as long as the nonlinearity allows. `longest` bounds them while u grows."""
    galerkin, residual, quiet = newton.galerkin, newton.renew(u, 0.0), 0
    rates = galerkin.stiffness.sum(axis=(0, 2)) / galerkin.dx.sum(axis=(1, 2))
    length = min(longest, 1 / (np.median(rates) or 1.0))
    for _ in range(FLOW_STEPS):
        try:
            step = newton.step(u, 0.0, 1 / length, u, residual)
            second = newton.step(u + step, 0.0, 1 / length, u)
        except np.linalg.LinAlgError:
            step = second = np.nan * u
        weights = newton.weights(u, u + step)
        size = size_of(step, weights)
        contraction = size_of(second, weights) / size if size > 1e-10 else 0.0
        if not contraction < 3 * CONTRACTION or size == np.inf:
            length /= 4
            continue
        u = u + step + second
        longest = np.inf if size < SATURATED and length >= longest else longest
        length = min(longest, length * float(np.clip(CONTRACTION / (contraction + 1e-9), 0.5, 8)))
        quiet = quiet + 1 if size < 1e-2 and contraction < CONTRACTION / 4 and longest == np.inf else 0
        if quiet % 3 == 2 and (found := _by_newton(newton, u, tol)) is not None:
            return found
        if size > 1e-10 and np.abs(u).max() > 1e100:
            break
        residual = newton.renew(u, 0.0)
    return None


def _stable_state(newton: Newton, u: Floats, tol: float) -> tuple[Floats, tuple[str, ...]]:
    """If u is unstable, the state that the flow reaches from just above it or, failing that, from just below."""
    galerkin = newton.galerkin
    remarks: tuple[str, ...] = ()
    for _ in range(3):
        newton.renew(u, 0.0)
        assert newton.jacobian is not None
        modes = lowest_modes(galerkin, newton.jacobian, galerkin.mass, 1, 1e-3)
        growth, mode = -modes.eigenvalues[0].real, modes.vectors[:, 0]
        if growth <= 1e-7 * abs(modes.eigenvalues[-1]):
            return u, remarks
        kick = KICK * mode / np.abs(mode).max() * (np.abs(u).max() or _nonlinear_size(galerkin, mode, growth))
        reached = [
            found for way in (1, -1) if (found := _by_flow(newton, u + way * kick, tol, 0.6 / growth)) is not None
        ]
        reached = [found for found in reached if np.abs(found - u).max() > np.abs(kick).max()]
        if not reached:
            break
        u = reached[0]
        remarks = ("The equation has several solutions, and this is a stable one. A `guess` line picks another.",)
    newton.renew(u, 0.0)
    return u, ("This solution is unstable, and the flow from it reaches no other. A `guess` line may find one.",)


def _nonlinear_size(galerkin: Galerkin, mode: Floats, growth: float) -> float:
    """The amplitude at which a mode that grows out of zero stops growing at its linear rate."""
    mode = mode / np.abs(mode).max()
    linear = growth * mode @ (galerkin.mass @ mode)
    for amplitude in 10.0 ** np.arange(-30, 31):
        if not abs(mode @ galerkin.residual(amplitude * mode) / amplitude / linear - 1) < 0.3 and amplitude > 1e-30:
            return float(amplitude)
    return 1.0
