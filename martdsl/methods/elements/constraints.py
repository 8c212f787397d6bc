"""Walls in a control problem: one that the state must not cross, and one that stands for infinity."""

import numpy as np

from martdsl.methods.elements.operators import Linearised, Operator
from martdsl.symbolic.outline import Floats

MULTIPLIERS = np.geomspace(1e-6, 1e6, 25)  # where Lagrange's multiplier is sought, relative to the gradient's size
PRICE = 3  # of a far side, in slopes of the cost of staying there
NARROWINGS = 5  # each divides its bracket into eight


def state_constraint(operator: Operator, x: Floats, jets: Floats, normal: Floats) -> Linearised:
    """What the Hamiltonian gains when only the controls that do not lead outwards are allowed.

    A price on the outward drift adds to the value's normal slope. The least price that stops that drift gives the
    constrained optimum.
    """
    size, control = operator.dimension, operator.outline.control
    assert control is not None
    free = operator.terms(x, jets, True)
    gain = Linearised(np.zeros_like(free.residual), np.zeros_like(free.slopes[..., : 1 + size]))
    leaving = np.einsum("nkki,ni->nk", free.slopes[..., 1 : 1 + size], normal) > 0
    if not len(rows := np.flatnonzero(leaving.any(axis=1))):
        return gain
    x, jets, normal = x[rows], jets[rows], normal[rows]
    unit = (-1 if control.maximise else 1) * (np.abs(jets[..., 1 : 1 + size]).max() or 1.0)

    def priced(prices: Floats) -> tuple[Floats, Floats, Floats]:
        """The residual, its derivatives and the outward drift, for each of the prices (n, m, K)."""
        count = prices.shape[1]
        moved, normals = np.repeat(jets, count, axis=0), np.repeat(normal, count, axis=0)
        moved[..., 1 : 1 + size] += unit * prices.reshape(len(moved), -1, 1) * normals[:, None]
        terms = operator.terms(np.repeat(x, count, axis=0), moved, True)
        outward = np.einsum("nkki,ni->nk", terms.slopes[..., 1 : 1 + size], normals)
        return terms.residual, terms.slopes[..., : 1 + size], outward.reshape(prices.shape)

    prices = np.broadcast_to(np.append(0, MULTIPLIERS)[:, None], (len(x), len(MULTIPLIERS) + 1, jets.shape[1]))
    for narrowing in range(NARROWINGS + 1):
        stopped = priced(prices)[2] <= 0
        if not narrowing:
            leaving[rows] &= stopped.any(axis=1)
        first = np.maximum(stopped.argmax(axis=1), 1)[:, None]
        low, high = (np.take_along_axis(prices, first - back, axis=1) for back in (1, 0))
        prices = low + (high - low) * np.linspace(0, 1, 9)[:, None]
    residual, linear, _ = priced(high)
    gain.value[rows] = np.where(leaving[rows], residual - free.residual[rows], 0)
    gain.slopes[rows] = np.where(leaving[rows, :, None, None], linear - free.slopes[rows, ..., : 1 + size], 0)
    return gain


def wall_prices(operator: Operator, x: Floats, steps: Floats) -> Floats:
    """(n, K): the value's outward slope at a far side. It is 0 where it would pay to go further."""
    host, time, control = operator.host, operator.outline.time, operator.outline.control
    assert control is not None

    def staying(x: Floats) -> Floats:
        rows = operator.rows(operator.timed(x))
        rest = np.tile(np.hstack([np.clip(0, factor.lower, factor.upper) for factor in control.factors]), (len(rows), 1))
        duration = 1 / np.maximum(host.discount_rate(rows, rest), 1 / (time.end - time.start) if time else 0)
        running = np.nan_to_num(host.running_cost(rows, rest) * duration, nan=0, posinf=0, neginf=0)
        return running.reshape(len(x), -1) + (operator.start(operator.timed(x)) if time else 0)

    slopes = PRICE * (staying(x) - staying(x - steps)) / np.linalg.norm(steps, axis=1, keepdims=True)
    return np.asarray(np.minimum(slopes, 0) if control.maximise else np.maximum(slopes, 0))
