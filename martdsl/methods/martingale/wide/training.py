"""The compiled loop: each turn moves every path one step, and the weights one step against the residual there.

The residual is the martingale's increment without its noise. Its derivative by the weights is the linearised
equation applied to the network's tangent, so the problem's own functions are never differentiated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from martdsl.backend import Array, Backend, Key, compile_ahead
from martdsl.methods.martingale.wide import soap
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.network import Layers
from martdsl.numerics.trees import map_arrays
from martdsl.paths.linearised import ChartJet, Coefficients

TURNS = 20  # between two looks by the host, at which the optimiser's bases are renewed
RATE = 0.04
HIDDEN_SHARE = 0.25  # of that rate for the tanh layers, whose units would saturate
ROBUST = 4.0  # a residual counts linearly from this many times the usual size
ASTRAY = 6.0  # deviations from the frame's centre at which a training path starts again
RIM = 5.0  # and from which its residual counts less
PEN = 4.0  # and within which a density's training paths are kept
MIRRORED_TURNS = 160  # over which a mirrored drift gives way to the network's own
TANH_LAYERS = ("first", "second", "last")
BOLDNESS = 6.0  # the rate of the linear parts is multiplied by this times the loss, since they have that far to go
BOLDEST = 8.0
SETBACK = 10.0  # a loss this many times the last one is a step too far, which is undone


class TrainingLanes(Protocol):
    """What differs between the kinds of problem. Its state is a tuple of arrays."""

    def rows(self, state: Any) -> Array:
        """The points of this turn."""

    def turn(self, state: Any, jet: ChartJet, key: Key) -> tuple[Any, ChartJet, Array]:
        """The next state, the loss's derivative by the jet, and the residual's size in units of the network."""


class TrainerState(NamedTuple):
    weights: Layers
    moments: dict[str, soap.Moments]
    lanes: Any
    count: Array
    loss: Array


def usual_size(xp: Any, residual: Array) -> Array:
    """Of each column: a mean that a few huge entries do not move."""
    return xp.mean(xp.sqrt(xp.sqrt(xp.abs(residual))), axis=0) ** 4


def softened(xp: Any, residual: Array) -> Array:
    """The slope of a loss that is the square for small residuals, in units of their usual size."""
    ratio = residual / (ROBUST * usual_size(xp, residual) + 1e-300)
    return ratio / xp.sqrt(1 + ratio * ratio)


def stabilised(ansatz: WideAnsatz, y: Array, local: Coefficients, mirrored: Array, haste: Array) -> Coefficients:
    """A density's equation under a policy that keeps the paths in.

    The equation of the logarithm also has solutions that take in mass from infinity, along paths that the drift
    carries off. Training avoids them in two ways. Without time it starts from the policy that mirrors the
    drift, as Kleinman's iteration starts from a stabilising one; `mirrored` counts the turns that are left of that.
    And no policy may approach the rim faster than at the rate `haste`, which the true one does not.
    """
    xp, operator = ansatz.xp, ansatz.operator
    change = xp.clip(mirrored / MIRRORED_TURNS, 0.0, 1.0) * (local.drift + operator.linearise(y, None).drift)
    outward = ansatz.network.outward(y)
    excess = xp.sum(outward * (local.drift - change), axis=1) - (PEN - ansatz.distance(y)) * haste
    along = operator.along_noise(y, outward[:, None])[:, 0]
    inward = operator.shock(y, along) / (xp.sum(along * along, axis=1, keepdims=True) + 1e-300)
    change = change + xp.clip(excess, 0.0, None)[:, None] * inward
    loss = xp.sum(change * (change @ operator.precision), axis=1) / 2
    return Coefficients(local.residual - loss, local.drift - change, local.rate)


def through_equation(xp: Any, slope: Array, local: Coefficients, time_sign: int) -> ChartJet:
    """The derivative by a jet (n, k) of a loss with this slope by the residual."""
    drift = xp.concat([local.drift, time_sign * xp.ones_like(local.drift[:, :1])], axis=1) if time_sign else local.drift
    return ChartJet(slope * local.rate[:, None], slope[..., None] * drift[:, None], slope / 2)


class Trainer:
    def __init__(
        self, backend: Backend, jet: Callable[[Layers, Array], ChartJet], lanes: TrainingLanes, weights: Any, start: Any
    ) -> None:
        """`weights` and the lanes' `start` are in NumPy."""
        self.backend, self._jet, self._lanes, put = backend, jet, lanes, backend.asarray
        self._dtype = next(iter(weights.values())).dtype
        self.state = TrainerState(
            {name: put(part) for name, part in weights.items()},
            {name: map_arrays(put, soap.resting(part)) for name, part in weights.items()},
            map_arrays(put, start),
            put(np.zeros((), self._dtype)),
            put(np.zeros(())),
        )
        self.loss = self._least = np.inf
        self._caution = 1.0
        self._turns = backend.compile(self._run)
        self._refresh = self._refreshed_on_host if backend.device == "cpu" else backend.compile(self._refreshed)

    def _run(self, state: TrainerState, key: Key, rate: Array) -> TrainerState:
        state = state._replace(loss=0 * state.loss)
        return self.backend.scan(lambda state, key: self._turn(state, key, rate), state, self.backend.split(key, TURNS))

    def _turn(self, state: TrainerState, key: Key, rate: Array) -> TrainerState:
        xp, rows = self.backend.xp, self._lanes.rows(state.lanes)
        jet, pull = self.backend.vjp(lambda weights: self._jet(weights, rows), state.weights)
        lanes, slopes, loss = self._lanes.turn(state.lanes, jet, key)
        gradients, count = pull(slopes), state.count + 1
        weights, moments = {}, {}
        for name, part in state.weights.items():
            step, moments[name] = soap.direction(xp, state.moments[name], gradients[name], count)
            weights[name] = part - rate[int(name in TANH_LAYERS)] * step
        return TrainerState(weights, moments, lanes, count, state.loss + loss / TURNS)

    def _refreshed(self, moments: dict[str, soap.Moments]) -> dict[str, soap.Moments]:
        return {name: soap.refreshed(self.backend.xp, part) for name, part in moments.items()}

    def _refreshed_on_host(self, moments: dict[str, soap.Moments]) -> dict[str, soap.Moments]:
        """On a CPU the arrays are there already, and this saves compiling."""
        fetched = {name: map_arrays(self.backend.to_numpy, part) for name, part in moments.items()}
        return {name: map_arrays(self.backend.asarray, soap.refreshed(np, part)) for name, part in fetched.items()}

    def prepare(self) -> None:
        backend = self.backend
        compile_ahead(self._turns, self.state, backend.key(0), backend.asarray(np.zeros(2, self._dtype)))

    def advance(self, pace: float, rng: np.random.Generator) -> None:
        """Takes `TURNS` turns at this share of the full rate."""
        backend = self.backend
        boost = np.clip(BOLDNESS * self._least, 1, BOLDEST)
        rate = RATE * self._caution * pace * np.array([boost, HIDDEN_SHARE])
        key = backend.key(int(rng.integers(2**62)))
        state = self._turns(self.state, key, backend.asarray(np.asarray(rate, self._dtype)))
        loss = float(backend.to_numpy(state.loss))
        if loss < SETBACK * self.loss and all(np.isfinite(backend.to_numpy(w)).all() for w in state.weights.values()):
            self.state, self.loss = state._replace(moments=self._refresh(state.moments)), loss
            self._caution, self._least = min(1.0, 1.05 * self._caution), min(self._least, loss)
        else:
            self._caution, self.loss = self._caution / 2, 2 * self.loss

    @property
    def stuck(self) -> bool:
        """Even the shortest steps lead to values that are not finite."""
        return self._caution < 1e-3
