"""Bayes's rule on particles: by weights, by Kalman's gain, or by the gain as a proposal that weights correct.

Everything here is pure, and runs on the host or inside a compiled loop.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.samples.filtering.engines.chance import Chance, mirrored
from martdsl.methods.samples.filtering.engines.flow import Flow
from martdsl.methods.samples.filtering.engines.gains import (
    Moments,
    ensemble_update,
    finite,
    linear_bias,
    localised,
    modes_of,
    moments_of,
)
from martdsl.methods.samples.filtering.engines.legs import Summary
from martdsl.methods.samples.filtering.model.dynamics import Dynamics, Transition, padded, root_of
from martdsl.methods.samples.filtering.model.sensors import Reading, Sensors, summed
from martdsl.problem.place import Place
from martdsl.results import Settings

FLOWS = ("graph", "galerkin", "diffusion-map", "constant")
ORDERED_DIMENSIONS = 3  # in more, neighbours along a curve are no longer close
MOST_UNEVEN = (0.01, 0.1, 0.3, 1.0)  # the weights' relative variance at which to resample, by the dimension
GUIDE_BELOW = 0.25  # above it, a proposal cannot save as much as it costs
GUIDE_GAIN = 2.0  # the factor by which smoothing must lower the expected squared error, to pay for its check
SMOOTHINGS = (0.0, *(4.0 ** np.arange(-5, -1)), 1 / 8, 1 / 4, 0.4, 0.55, 0.7, 0.85, 1.0)
GAUSSIAN_BIAS = 0.2  # standard deviations: what taking a forecast for Gaussian typically costs a nonlinear model
LEAST_LINEAR_BIAS = 0.04  # and what it is taken to cost when none is measured, since one reading shows only a part
MOST_LINEAR_BIAS = 0.25  # weights that risk more than this are the worse choice whatever is measured
MEASURABLE = 1.0  # a larger bias says only that even one entry is too sharp for the weights that measure it
LINEAR_BIAS_GROWTH = 2.0  # of one reading's bias, over the filter's memory
CREDIT_WIDTH = 0.7  # between the quartiles of the filters' log-weights; the pool then keeps three quarters of them
CREDIT_MEMORY = 0.8  # of a filter's weight in the pool, from one leg to the next
SLOW_RENEWAL = 0.05  # of the variance in a leg; above it, noise parts copies before their errors add up
STARVED = 0.01  # noise that renews less than this share of what resampling takes leaves the particles in clumps


class Cloud(NamedTuple):
    states: Array  # (filters, n, D or more)
    weights: Array  # (filters, n): they sum to 1 in each filter
    credit: Array  # (filters,): each filter's log-weight in the pool


class Forecast(NamedTuple):
    """The cloud after a move."""

    cloud: Cloud
    resampled: Array  # (): the relative variance of the weights that resampling removed, up to 1
    injected: Array  # (D,): the variance that the noise added
    centres: Array | None = None  # after a linear move: the states before their noise
    noise: Array | None = None  # and its covariance


class Update(NamedTuple):
    states: Array
    logs: Array  # (filters, n): what the reading adds to the log-weights
    smoothing: Array
    bias: Array  # of a linear update


class Kernels(NamedTuple):
    """What a guided proposal is made from."""

    means: Array  # (filters, 1, D)
    offsets: Array  # of the centres
    covariance: Array  # of the centres
    noise: Array  # the covariance of a linear move's noise
    middle: Array  # (filters, m): the innovations at the means
    slopes: Array  # (filters, m, D): of the innovations


class Updates:
    """`caution` scales down the smoothing that the hybrid allows itself."""

    def __init__(self, place: Place, method: str, settings: Settings, reached: Array, caution: float = 1.0) -> None:
        self.xp, self.method, self.caution, self.dimension = place.xp, method, caution, place.outline.dimension
        self.dynamics, self.sensors = Dynamics(place), Sensors(place)
        self.flow = Flow(place, method, settings, self.dynamics, self.sensors) if method in FLOWS else None
        self.reached = place.put(reached)  # whether the noise gets to each coordinate, if only through others
        self.smoothings = place.put(np.array(SMOOTHINGS))
        domain = self.dynamics.domain
        periods = np.where(domain.periodic, domain.upper - domain.lower, 0.0)
        self.periods = cache(lambda width: np.tile(periods, width // len(periods)))
        self.put = place.put
        self._last: tuple[Array, tuple[Array, Array, Array]] | None = None  # the last logs weighed, on the host
        self.proposals = 0  # on the host: the readings that plain weights did not serve

    def renewed(self, cloud: Cloud, chance: Chance) -> tuple[Cloud, Array]:
        """Resampled systematically if the weights are uneven, and how uneven they were, up to 1.

        In few dimensions the particles are first put in order along a curve, as in Gerber and Chopin's sequential
        quasi-Monte Carlo. Resampling then adds hardly any noise, and the neighbours that mirror their noise are close.
        """
        xp, (filters, count) = self.xp, cloud.weights.shape
        ordered, starts = self.dimension <= ORDERED_DIMENSIONS, count * xp.arange(filters)[:, None]
        unevenness = xp.sum(cloud.weights * cloud.weights) * (count / filters) - 1

        def resampled() -> tuple[Cloud, Array]:
            weights = cloud.weights
            if ordered:
                order = xp.reshape(xp.argsort(self._places(cloud.states), axis=1, stable=False) + starts, (-1,))
                weights = xp.reshape(xp.take(xp.reshape(weights, (-1,)), order), weights.shape)
            marks = xp.cumulative_sum(weights, axis=1)
            marks = xp.floor(
                marks * (count / marks[:, -1:]) + (0.999999 * chance.uniform((filters, 1)) + 5e-7 + starts)
            )
            marks = xp.reshape(marks, (-1,))
            if xp is np:  # in linear time
                rows = np.bincount(marks.astype(np.intp), minlength=filters * count + 1)[: filters * count].cumsum()
            else:
                rows = xp.searchsorted(marks, xp.arange(filters * count) + 0.5)
            rows = xp.take(order, rows) if ordered else rows
            states = xp.take(xp.reshape(cloud.states, (filters * count, -1)), rows, axis=0)
            even = xp.full((filters, count), 1 / count)
            return Cloud(xp.reshape(states, cloud.states.shape), even, cloud.credit), xp.minimum(
                unevenness, xp.ones(())
            )

        most = MOST_UNEVEN[min(self.dimension, len(MOST_UNEVEN)) - 1]
        return chance.choose(unevenness > most, resampled, lambda: (cloud, xp.zeros(())))

    def _places(self, states: Array) -> Array:
        """Along a curve that winds through strips across the cloud's principal axes."""
        xp, size = self.xp, self.dimension
        if size == 1:
            return states[..., 0]
        probes = states[0, :256, :size]
        offsets = probes - probes[:1]
        offsets = offsets - xp.mean(offsets, axis=0)
        spread = xp.sqrt(xp.mean(offsets * offsets, axis=0)) + 1e-150
        offsets = offsets / spread
        sizes, axes = xp.linalg.eigh(finite(xp, offsets.T @ offsets) / probes.shape[0])
        strips = states.shape[1] ** (1 / size) / 4  # in a standard deviation
        axes = axes / spread[:, None] * (strips / xp.sqrt(sizes + 0.01))
        places = states[..., :size] @ axes[:, 0] - probes[0] @ axes[:, 0]
        for axis in range(1, size):
            strip = xp.round(states[..., :size] @ axes[:, axis] - probes[0] @ axes[:, axis])
            places = strip + places * (1e-2 / strips**2) * (1 - 4 * (strip / 2 - xp.floor(strip / 2)))
        return places

    def linear_move(self, cloud: Cloud, resampled: Array, transition: Transition, chance: Chance) -> Forecast:
        xp, size = self.xp, self.dimension
        centres = cloud.states[..., :size] @ transition.matrix.T + transition.shift
        states = centres + mirrored(chance, centres.shape) @ transition.root.T
        moved = cloud._replace(states=self.with_carried(states, cloud))
        injected = xp.linalg.diagonal(transition.covariance)
        return Forecast(moved, resampled, injected, self.with_carried(centres, cloud), transition.covariance)

    def with_carried(self, states: Array, cloud: Cloud) -> Array:
        if cloud.states.shape[-1] == self.dimension:
            return states
        return self.xp.concat([states, cloud.states[..., self.dimension :]], axis=-1)

    def absorb(self, forecast: Forecast, time: Array, reading: Reading | None, chance: Chance) -> tuple[Cloud, Summary]:
        xp, size = self.xp, self.dimension
        cloud = self._together(forecast.cloud)
        states, weights, credit = cloud
        before = xp.mean(self._variances(states[..., :size], weights), axis=0) + 1e-300
        renewal = xp.clip(forecast.injected / before, max=1.0)
        direct = xp.sign(renewal)
        renewal = xp.where(direct > 0, renewal, self.reached * xp.sum(renewal) / xp.clip(xp.sum(direct), min=1.0))
        zero, one = xp.zeros(()), xp.ones(())
        if reading is None:
            update = Update(states, xp.zeros_like(weights), zero, zero)
        elif self.method == "hybrid":
            update = self._hybrid(forecast._replace(cloud=cloud), renewal, time, reading, chance)
        else:
            innovations, logs = self.sensors(states, time, reading)
            if self.method == "bootstrap":
                update = Update(states, logs, zero, zero)
            elif self.flow:
                evidence = self._weighed(weights, logs)[1][:, None] + xp.zeros_like(logs)
                update = Update(self.flow(states, time, reading), evidence, one, zero)
            else:
                update = self._ensemble(
                    cloud, moments_of(xp, states, weights, innovations), innovations, logs, one, zero
                )
        weights, evidence, unevenness = self._weighed(weights, update.logs)
        pooled = tempered(xp, CREDIT_MEMORY * credit + evidence)
        shares = xp.exp(pooled) / xp.sum(xp.exp(pooled))
        present = update.states[..., :size]
        means = (weights[:, None] @ present)[:, 0]
        offsets = xp.reshape(present - shares @ means, (-1, size))
        covariance = offsets.T @ (offsets * xp.reshape(shares[:, None] * weights, (-1, 1)))
        memory = xp.sqrt((1 - renewal) * xp.clip(xp.linalg.diagonal(covariance) / before, max=1.0))
        summary = Summary(means, covariance, pooled, evidence, unevenness, update.smoothing, update.bias, memory, zero)
        return Cloud(update.states, weights, pooled), summary

    def _weighed(self, weights: Array, logs: Array) -> tuple[Array, Array, Array]:
        """The new weights, each filter's evidence, and the unevenness that the logs bring."""
        if self._last and self._last[0] is logs:
            return self._last[1]
        xp, count = self.xp, weights.shape[1]
        top = xp.max(logs, axis=1, keepdims=True)
        factors = xp.exp(xp.maximum(logs - top, xp.asarray(-300.0)))  # so that no weight is ever 0
        products = weights * factors
        totals = xp.sum(products, axis=1, keepdims=True)
        products = products / totals
        squares = xp.minimum(xp.vecdot(products, factors) / totals[:, 0], xp.asarray(count + 1.0))
        found = products, (top + xp.log(totals))[:, 0], (xp.sum(squares) / weights.shape[0] - 1) / count
        self._last = (logs, found) if xp is np else None
        return found

    def _variances(self, states: Array, weights: Array) -> Array:
        offsets = states - weights[:, None] @ states
        return (weights[:, None] @ (offsets * offsets))[:, 0]

    def _together(self, cloud: Cloud) -> Cloud:
        """With each periodic coordinate within half a period of its circular mean, so that moments make sense."""
        if not self.dynamics.periodic:
            return cloud
        xp, periods = self.xp, self.periods(cloud.states.shape[-1])
        periodic, periods = self.put(periods > 0), self.put(np.where(periods > 0, periods, 1.0))
        turns, weights = cloud.states / periods, cloud.weights[:, None]
        sine, cosine = (xp.sum(weights @ wave(2 * np.pi * turns), axis=0) for wave in (xp.sin, xp.cos))
        nearest = cloud.states - periods * xp.round(turns - xp.atan2(sine, cosine) / (2 * np.pi))
        return cloud._replace(states=xp.where(periodic, nearest, cloud.states))

    def _hybrid(self, forecast: Forecast, renewal: Array, time: Array, reading: Reading, chance: Chance) -> Update:
        """Plain weights where they stay even enough; else the guided proposal, or the gain alone, by their risks."""
        xp, (states, weights, _), zero = self.xp, forecast.cloud, self.xp.zeros(())
        innovations, entries = self.sensors.by_entry(states, time, reading)
        plain = Update(states, summed(xp, entries, reading), zero, zero)
        count, unevenness = weights.shape[1], self._weighed(weights, plain.logs)[2]
        silverman = count ** (-2 / (self.dimension + 4)) / 2
        floor = xp.where(xp.min(renewal) < STARVED * silverman, forecast.resampled * silverman / self.caution, 0.0)
        clumping = 1 + self.dimension * SLOW_RENEWAL / xp.clip(xp.mean(renewal), min=SLOW_RENEWAL)
        plain_risk = xp.where(floor > 0, xp.inf, self._risk(unevenness, zero, weights.shape, clumping))

        def chosen() -> Update:
            kernels = self._kernels(forecast, time, reading)
            smoothing, foreseen = self._best_smoothing(kernels, floor, weights.shape, clumping)
            least = xp.minimum(foreseen, plain_risk)
            idle = (smoothing == 0) & (forecast.noise is None)  # the kernels would be points

            def weighted() -> Update:
                return chance.choose(idle, lambda: plain, guided_or_plain)

            def guided_or_plain() -> Update:
                guided = self._guided(kernels, smoothing, time, reading, chance)
                risk = self._risk(self._weighed(weights, guided.logs)[2], smoothing, weights.shape, clumping)
                return chance.choose(risk < plain_risk, lambda: self._counted(guided), lambda: plain)

            def linear_or_weighted() -> Update:
                moments = moments_of(xp, states, weights, innovations)
                bias = linear_bias(xp, moments, weights, entries, self.dimension)
                risk = LEAST_LINEAR_BIAS**2 + LINEAR_BIAS_GROWTH**2 * xp.mean(bias**2)
                linear = lambda: self._ensemble(forecast.cloud, moments, innovations, plain.logs, zero, xp.max(bias))  # noqa: E731
                wins = (xp.clip(risk, max=MOST_LINEAR_BIAS**2) < least) & (xp.max(bias) < MEASURABLE)
                return chance.choose(wins, linear, weighted)

            return chance.choose(least > LEAST_LINEAR_BIAS**2, linear_or_weighted, weighted)

        even = (floor == 0) & (1 + unevenness * count < 1 / GUIDE_BELOW) & (plain_risk < GAUSSIAN_BIAS**2 / 4)
        return chance.choose(even, lambda: plain, chosen)

    def _risk(self, unevenness: Array, smoothing: Array, shape: tuple[int, ...], clumping: Array) -> Array:
        """The expected squared error of the pooled means, in standard deviations: noise, and the two biases.

        Chance errors in the cloud's shape pass into later means. `clumping` is the factor for that: it grows with the
        dimension unless the noise soon parts the copies, as measured on Lorenz's models and on coupled wells.
        """
        filters, count = shape
        unevenness = unevenness * clumping
        noise = ((1 + smoothing * self.dimension / 2) / count + unevenness) / filters
        risk = noise + unevenness**2 + (GAUSSIAN_BIAS * self.caution**1.5 * smoothing) ** 2
        return self.xp.where(smoothing > 0, GUIDE_GAIN * risk, risk)

    def _kernels(self, forecast: Forecast, time: Array, reading: Reading) -> Kernels:
        xp, size, weights = self.xp, self.dimension, forecast.cloud.weights
        centres = forecast.cloud.states if forecast.centres is None else forecast.centres
        means, width = weights[:, None] @ centres, centres.shape[2]
        offsets = centres - means
        covariance = offsets.mT @ (offsets * weights[..., None])
        variances = xp.linalg.diagonal(covariance)
        covariance = localised(xp, covariance, variances, variances, centres.shape)
        noise = xp.zeros((width, width)) if forecast.noise is None else padded(xp, forecast.noise, width)
        spreads = xp.sqrt(variances + xp.linalg.diagonal(noise))[:, :size]
        middle, slopes, _ = self.sensors.linearised(means[:, 0, :size], spreads, time, reading)
        return Kernels(means, offsets, covariance, noise, middle, slopes @ xp.eye(size, width))

    def _best_smoothing(
        self, kernels: Kernels, floor: Array, shape: tuple[int, ...], clumping: Array
    ) -> tuple[Array, Array]:
        """With its risk, by the unevenness that a Gaussian cloud would get."""
        xp, slopes = self.xp, kernels.slopes
        spread, noise = (xp.mean(slopes @ part @ slopes.mT, axis=0) for part in (kernels.covariance, kernels.noise))
        sizes, axes = modes_of(xp, xp.eye(slopes.shape[1]) + noise + spread)
        whiten = axes / xp.sqrt(sizes)
        shares, axes = xp.linalg.eigh(finite(xp, whiten.T @ spread @ whiten))
        surprise = xp.mean((finite(xp, kernels.middle) @ whiten @ axes) ** 2, axis=0)
        smoothings = xp.maximum(self.smoothings, floor)
        kept = (1 - smoothings[:, None]) * xp.clip(shares, 0.0, 1 - 1e-15)
        logs = xp.sum(surprise * kept / (1 + kept) - xp.log(1 - kept**2) / 2, axis=1)
        risks = self._risk(xp.expm1(xp.clip(logs, max=100.0)) / shape[1], smoothings, shape, clumping)
        return xp.max(xp.where(risks == xp.min(risks), smoothings, 0.0)), xp.min(risks)

    def _guided(self, kernels: Kernels, smoothing: Array, time: Array, reading: Reading, chance: Chance) -> Update:
        """Each particle is the centre of a Gaussian kernel, which Kalman's gain moves towards the reading.

        The kernel holds the noise of a linear move, and a share of the cloud's own covariance, for which the centres
        draw together. A share of 0 is exact, and a share of 1 is a Gaussian filter. The weights are the true likelihood
        over the linearised one, so the sensors may be of any kind.
        """
        xp, slopes = self.xp, kernels.slopes
        kernel = kernels.noise + smoothing * kernels.covariance
        centres = kernels.means + xp.sqrt(1 - smoothing) * kernels.offsets
        cross = slopes @ kernel
        sizes, axes = modes_of(xp, xp.eye(slopes.shape[1]) + cross @ slopes.mT)
        whiten = axes / xp.sqrt(sizes)[:, None]
        innovations = self.sensors.by_entry(self.dynamics.confined(centres), time, reading)[0]
        white, gain = innovations @ whiten, whiten.mT @ cross
        moves = mirrored(chance, centres.shape) @ root_of(xp, kernel - gain.mT @ gain).mT - white @ gain
        states = self.dynamics.confined(centres + moves)
        expected = innovations + moves @ slopes.mT
        ratio = squares(xp, expected) - squares(xp, white) - xp.sum(xp.log(sizes), axis=1, keepdims=True)
        return Update(states, self.sensors(states, time, reading)[1] + ratio / 2, smoothing, xp.zeros(()))

    def _ensemble(
        self, cloud: Cloud, moments: Moments, innovations: Array, logs: Array, smoothing: Array, bias: Array
    ) -> Update:
        xp = self.xp
        moves, evidence = ensemble_update(xp, moments)
        evidence = evidence + xp.sum(cloud.weights * (logs + squares(xp, innovations) / 2), axis=1, keepdims=True)
        states = self.dynamics.confined(cloud.states + moves)
        return self._counted(Update(states, evidence + xp.zeros_like(logs), smoothing, bias))

    def _counted(self, update: Update) -> Update:
        self.proposals += 1
        return update


def squares(xp: Any, vectors: Array) -> Array:
    """Summed over the last axis by a product, which is quicker than a sum where that axis is short."""
    return (vectors * vectors) @ xp.ones(vectors.shape[-1])


def tempered(xp: Any, credit: Array) -> Array:
    """Log-weights, drawn together until the pool keeps most of its filters. A lost one still counts for little."""
    ranked, count = xp.sort(credit), credit.shape[0]
    width = ranked[(3 * count) // 4] - ranked[count // 4]
    return xp.clip((credit - ranked[-1]) / xp.clip(width / CREDIT_WIDTH, min=1.0), min=-1e3)
