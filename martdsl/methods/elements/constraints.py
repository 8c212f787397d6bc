"""Walls in a control problem: one that the state must not cross, and one that stands for infinity."""

import numpy as np

from martdsl.methods.elements.mesh.element import jet_size
from martdsl.methods.elements.operators import Linearised, Operator, packed
from martdsl.symbolic.outline import Floats

MULTIPLIERS = np.geomspace(1e-6, 1e6, 25)  # where Lagrange's multiplier is sought, relative to the gradient's size
PRICE = 1.5  # of a far side, in slopes of the cost of staying there
STILLING_STEPS = 8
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


def staying_cost(operator: Operator, x: Floats, share: float = 1.0) -> Floats:
    """(n, K): the value of holding the state as still as the control can. It has the shape of the true value."""
    host, time, control = operator.host, operator.outline.time, operator.outline.control
    assert control is not None
    rows, (lower, upper) = (
        operator.rows(operator.timed(x)),
        np.hstack([[each.lower, each.upper] for each in control.factors]),
    )
    inside = np.where(np.isfinite(upper - lower), (lower + upper) / 2, np.clip(0, lower + 1e-9, upper - 1e-9))
    a, identity = np.tile(inside, (len(rows), 1)), np.eye(len(inside))
    aim = np.zeros((len(rows), operator.outline.dimension))
    if np.any(spends := np.isfinite(lower) != np.isfinite(upper)):  # such controls alone run a stock down
        floors = np.concatenate([factor.lower for factor in operator.outline.factors])
        for axis in np.flatnonzero(np.isfinite(floors[: operator.dimension])):
            stock, more = rows[:, axis] - floors[axis], rows.copy()
            more[:, axis] += 1e-3 * stock
            wasting = (host.state_drift(rows, a) - host.state_drift(more, a))[:, axis] / 1e-3
            aim[:, axis] = -host.discount_rate(rows, a) * stock - 2 * np.maximum(wasting, 0)
    for _ in range(STILLING_STEPS):
        drift = host.state_drift(rows, a)
        steps = 1e-6 * (np.abs(a) + np.abs(drift - aim).max(axis=1, keepdims=True)) + 1e-30
        slopes = np.stack(
            [(host.state_drift(rows, a + steps * unit) - drift) / (steps @ unit)[:, None] for unit in identity], axis=1
        )
        slopes *= (spends | ~spends.any())[:, None]
        gram = np.nan_to_num(slopes @ slopes.swapaxes(1, 2))
        ridge = 1e-9 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-300
        move = np.linalg.solve(gram + ridge * identity, np.nan_to_num(slopes @ (drift - aim)[..., None]))[..., 0]
        a = np.clip(a - move, (a + 99 * lower) / 100, (a + 99 * upper) / 100)
    duration = 1 / np.maximum(host.discount_rate(rows, a), 1 / (time.end - time.start) if time else 0)
    running = np.nan_to_num(host.running_cost(rows, a) * duration, nan=0, posinf=0, neginf=0)
    return np.asarray(share * running.reshape(len(x), -1) + (operator.start(operator.timed(x)) if time else 0))


def far_condition(operator: Operator, x: Floats, normal: Floats, depths: Floats, share: float) -> Linearised:
    """A linear condition at a far side: its value at zero (n, K), and its slopes by each component's own jet.

    Plain reflection would draw a control to that side, to escape a cost that grows, so it has a price. A control in the
    diffusion would also gamble on any bend that the side caused, so then the value keeps the data's own bend.
    """
    control, size, step = operator.outline.control, operator.dimension, 4e-3 * depths[:, None]
    assert control is not None
    out, middle, back = (staying_cost(operator, x + count * step * normal, share) for count in (1, 0, -1))
    slope, bend = (out - back) / (2 * step), (out - 2 * middle + back) / step**2
    slopes = np.zeros((*out.shape, jet_size(size)))
    slopes[..., 1 : 1 + size] = normal[:, None]
    price = PRICE * (np.minimum(slope, 0) if control.maximise else np.maximum(slope, 0))
    if control.in_diffusion:
        sloped = np.abs(slope * depths[:, None]) > 1e-9 * np.abs(out)
        slopes[..., 1 : 1 + size] *= np.where(sloped, -depths[:, None] * bend / slope, 1)[..., None]
        slopes[..., 1 + size :] = (sloped * depths[:, None])[..., None] * packed(normal[:, :, None] * normal[:, None])[
            :, None
        ]
        price = 0 * price
        # A power of the distance from 0 is pinned better by its first derivative, which also serves an outward drift.
        distance = np.vecdot(x, normal)[:, None]
        power = np.abs(slope * distance / middle / (1 + distance * bend / slope) - 1) < 1e-2
        own = np.concatenate([(-slope / middle)[..., None], 0 * slopes[..., 1:]], axis=-1)
        own[..., 1 : 1 + size] = normal[:, None]
        slopes = np.where(power[..., None], own, slopes)
    return Linearised(-price, slopes)
