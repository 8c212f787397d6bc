"""The ground state of a nonlinear eigenvalue problem, such as Gross and Pitaevskii's.

A normalised gradient flow is followed by implicit steps, which lengthen into Newton's method as it settles. Each step
is bordered by the normalisation, and the result is scaled to meet it.
"""

from typing import NamedTuple

import numpy as np

from martdsl.errors import MartError
from martdsl.methods.elements.field import Unknown
from martdsl.methods.elements.function import MeshFunction
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.matrices import Factors
from martdsl.methods.elements.solvers.answer import Answer, Influence, NoSolutionError
from martdsl.methods.elements.solvers.spectrum import lowest_modes
from martdsl.problem.quantities import evaluate
from martdsl.symbolic.outline import Floats

MOST_STEPS = 200
LONGEST_STEP = 0.3  # relative to the state
SETTLED = 3e-3  # a step below which the flow is near its end
NEGATIVE = 0.05  # the share of a state's norm that may have the wrong sign on the way
LEAST_DAMPING = 1e-5  # relative to the energies: it holds a state that is free to slide, such as a soliton
SADDLES = 3  # how often the flow is started again from an unstable state


class State(NamedTuple):
    u: Floats
    level: float  # the eigenvalue of minus the operator
    factors: Factors


def solve_ground_state(galerkin: Galerkin, earlier: Answer | None, tol: float) -> Answer:
    operator, space = galerkin.operator, galerkin.space
    if earlier:
        found = _flow(galerkin, earlier.function.on(space.cells).ravel(), 0.0, tol)
    elif operator.outline.has("guess"):
        found = _flow(galerkin, operator.start(space.cells.nodes).T.ravel(), 0.0, tol)
    else:
        found = _from_linear(galerkin, tol)

    def adjoint(sources: Floats, times: Floats) -> list[Influence]:
        return [Influence(0.0, 0.0, found.factors.solve(galerkin.free(sources), transposed=True))]

    return Answer(galerkin, MeshFunction.steady(space.cells, found.u), adjoint, np.array([found.level], complex))


def _from_linear(galerkin: Galerkin, tol: float) -> State:
    """A symmetric start can end on a saddle, which shows as a second level of the linearisation below its own."""
    mass = galerkin.eigenvalue_mass
    linear = lowest_modes(galerkin, galerkin.linearised(np.zeros(galerkin.pattern.size))[1], mass, 1, 1.0)
    u = _normalised(galerkin, linear.vectors[:, 0])[0]
    departure = abs(_level(galerkin, u, galerkin.residual(u)) - linear.eigenvalues[0].real)
    found = _flow(galerkin, u, 2 * departure, tol)
    for _ in range(SADDLES):
        modes = lowest_modes(galerkin, galerkin.linearised(found.u)[1], mass, 2, 1.0)
        growth = found.level - modes.eigenvalues[1].real
        if growth < 1e-3 * np.ptp(modes.eigenvalues.real):
            return found
        kick = LONGEST_STEP * _size(galerkin, found.u) * modes.vectors[:, 1] / _size(galerkin, modes.vectors[:, 1])
        found = _flow(galerkin, found.u + kick, 2 * growth, tol, patient=True)
    raise NoSolutionError


def _flow(galerkin: Galerkin, u: Floats, damping: float, tol: float, patient: bool = False) -> State:
    """`damping` is the inverse of the first step's length. If `patient`, no step is longer until the flow settles."""
    mass, factors, last, keeps_sign = galerkin.eigenvalue_mass, None, np.inf, not galerkin.operator.outline.has("guess")
    u, border = _normalised(galerkin, galerkin.free(u.copy()))
    for _ in range(MOST_STEPS):
        residual, jacobian = galerkin.evaluate(u, 0.0, linearise=factors is None)
        level, weighted = _level(galerkin, u, residual), galerkin.free(mass @ u)
        if jacobian is not None:
            energy = abs(level) + abs(u @ (jacobian @ u) / (u @ weighted) + level)
            damping = max(damping, LEAST_DAMPING * energy)
            factors = galerkin.factorised(jacobian, damping - level, mass)
        assert factors is not None
        free, along = factors.solve(np.column_stack([residual + level * weighted, weighted])).T
        step = free - along * (border @ free) / (border @ along)
        size = _size(galerkin, step) / _size(galerkin, u)
        wrong = (
            _size(galerkin, np.minimum(u + step, 0)) / _size(galerkin, u)
            if keeps_sign and galerkin.shape[0] == 1
            else 0
        )
        if not size < 2 * LONGEST_STEP or wrong > NEGATIVE:
            damping, factors = max(4 * damping, 0.03 * energy), None
            continue
        u, border = _normalised(galerkin, u + step)
        if size < 1e-4 * tol or (last / 2 < size < 1e-2 * tol and damping <= 2 * LEAST_DAMPING * energy):
            return State(u, _level(galerkin, u, galerkin.residual(u)), factors)
        patient = patient and size > SETTLED
        if size > min(0.3 * last, 0.1):  # else the old factors serve, and in three dimensions they are dear
            damping, factors = damping * (1 if patient else float(np.clip(size / LONGEST_STEP, 0.03, 0.7))), None
        last = size
    raise NoSolutionError


def _size(galerkin: Galerkin, u: Floats) -> float:
    return float(np.sqrt(abs(u @ (galerkin.norm @ u))))


def _level(galerkin: Galerkin, u: Floats, residual: Floats) -> float:
    """Rayleigh's quotient."""
    return float(-(u @ residual) / (u @ (galerkin.eigenvalue_mass @ u)))


def _normalised(galerkin: Galerkin, u: Floats) -> tuple[Floats, Floats]:
    """The multiple that meets the `normalize` line, and a vector across the states that do.

    Each integral is taken for a power of the scale. If it is not one, repetition mends that as the scale nears 1.
    """
    operator, space, condition = galerkin.operator, galerkin.space, galerkin.operator.outline.normalization
    assert condition is not None
    outline, columns, own = operator.outline, list(condition.columns), u.reshape(galerkin.shape)
    values = space.values(own)
    order = max(outline.integrals.order, 0)
    jets = space.jets(own)[:, : space.inner] if order else values[..., None]
    unknown, rows = (
        Unknown(operator, MeshFunction.steady(space.cells, u)),
        operator.rows(space.x[:, : space.inner].reshape(-1, space.dimension)),
    )
    weights = np.where(
        outline.integrals.under_density, galerkin.typical_weights.reshape(-1, 1), space.dx.reshape(-1, 1)
    )
    integrals = np.ones(len(outline.integrals.measures))
    eigenvalue = np.ones((1,) if outline.eigenvalue and outline.eigenvalue.modes else ())

    def terms(scale: float) -> Floats:
        flat = scale * jets.reshape(-1, *jets.shape[2:])
        found = operator.host.integrands(
            rows, *unknown.derivatives(flat, 0 * flat[..., 0], order), eigenvalue, integrals
        )
        return np.asarray(found.reshape(len(weights), -1, len(integrals)).sum(axis=1) * weights)[:, columns]

    shares = terms(1.0)
    powers = np.log2(terms(2.0).sum(axis=0) / shares.sum(axis=0))

    def mismatch(logarithm: float) -> float:
        integrals[columns] = shares.sum(axis=0) * np.exp(powers * logarithm)
        return float(evaluate(operator.program, condition, None, eigenvalue, integrals))

    low, high = -100.0, 100.0
    if not np.isfinite(u).all():
        raise NoSolutionError
    if not (sign := np.sign(mismatch(low))) * mismatch(high) < 0:
        remedy = f"write, say: normalize integral({outline.unknown}^2) = 1"
        raise MartError("no multiple of the ground state meets this normalisation", condition.span, remedy)
    while high - low > 1e-14 * (1 + abs(low)):
        middle = (low + high) / 2
        low, high = (middle, high) if sign * mismatch(middle) > 0 else (low, middle)
    density = (shares @ powers).reshape(*values.shape[:2], 1) / ((values**2).sum(axis=2, keepdims=True) + 1e-300)
    return np.exp(low) * u, galerkin.free(space.load(density * values).ravel())
