"""Training by Cai's DeepMartNet losses, with Adam.

The network and the check of its answer are those of the `martingale` method. The results are the trained networks'
own; their error is their distance from the corrected ones, plus the error of those.
"""

import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Key
from martdsl.errors import UnsupportedError
from martdsl.estimate import Limit, reports
from martdsl.estimate.evidence import Evidence
from martdsl.estimate.ritz import RAY_LENGTH
from martdsl.estimate.tally import Measured
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.published.control_network import ControlLaw, ControlNetwork
from martdsl.methods.martingale.published.loss import Draw, Plan, PublishedLoss
from martdsl.methods.martingale.samplers.region import Region
from martdsl.methods.martingale.samplers.sampler import Sampler
from martdsl.methods.martingale.training.loop import CHECKPOINT_SECONDS
from martdsl.methods.martingale.training.sizing import FEWEST_ROWS
from martdsl.methods.martingale.training.standing import Standing, standings, stopped, unchecked
from martdsl.numerics.trees import map_arrays
from martdsl.problem.coefficients import data_time
from martdsl.problem.sampling.points import surface
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

OUT_OF_TIME = Limit("time ran out", "raise --max-time, or use --method martingale")
STEPS_PER_ROUND = 25
FIRST_ROUNDS = 16
NODES = 256  # in each step, inside and on the boundary
EDGE_NODES = 128
NORMALISING_NODES = 1024
FIRST_RATE = 1e-2  # of learning. It falls as the root of a stage's length, and by this share within a stage.
RATE_FALL = 0.9
MOMENTUM = 0.9  # the memories of Adam's two means, and of the loss that is shown
POWER_MEMORY = 0.99
LOSS_MEMORY = 0.95
STARTS = 32
PATHS_IN_ALL = 1024
ONE_START = 256, 16  # its paths, and their steps


class Adam(NamedTuple):
    weights: Array
    momentum: Array
    power: Array
    count: Array
    loss: Array


def _adam_round(loss: PublishedLoss, state: Adam, draws: Draw, rate: Array, key: Key) -> Adam:
    xp, backend = loss.xp, loss.backend
    keys = backend.split(key, STEPS_PER_ROUND)

    def step(state: Adam, index: Array) -> Adam:
        draw, own = (
            Draw(draws.starts[index], draws.x[index], draws.weights[index], draws.edge),
            backend.split(keys[index], 3),
        )
        path = loss.simulate(draw.starts, own)
        value, gradient = backend.value_and_grad(lambda weights: loss.loss(weights, path, draw, own[2]))(state.weights)
        gradient = xp.where(xp.isfinite(gradient), gradient, 0.0)
        momentum = MOMENTUM * state.momentum + (1 - MOMENTUM) * gradient
        power = POWER_MEMORY * state.power + (1 - POWER_MEMORY) * gradient**2
        count = state.count + 1
        change = momentum / (1 - MOMENTUM**count) / (xp.sqrt(power / (1 - POWER_MEMORY**count)) + 1e-12)
        shown = LOSS_MEMORY * state.loss + (1 - LOSS_MEMORY) * value
        return Adam(state.weights - rate * change, momentum, power, count, shown)

    return backend.scan(step, state, np.arange(STEPS_PER_ROUND))


def train_as_published(
    sampler: Sampler,
    region: Region,
    theta: Floats,
    settings: Settings,
    listener: Listener,
    rng: np.random.Generator,
    deadline: float,
) -> Outcome:
    """Each stage is twice as long as the last and ends with a check, until the tolerance holds."""
    model, tol = sampler.model, settings.tol or DEFAULT_TOLERANCE
    backend, loss, split = model.program.backend, PublishedLoss(model, _plan(model, settings)), len(theta)
    samples, adam_round = (
        Samples(model, region, loss.plan.starts, rng),
        backend.compile(partial(_adam_round, loss)),
    )
    weights = samples.normalised(theta)
    if loss.policy:
        x = region.typical[:256]
        weights = np.append(
            weights, ControlNetwork(model.problem).init(np.median(sampler.answer(theta).controls(x), axis=0), rng)
        )
    state = map_arrays(backend.asarray, Adam(weights, 0 * weights, 0 * weights, np.float64(0), np.float64(0)))
    rounds, saved_at = FIRST_ROUNDS, time.monotonic()
    while True:
        visited = []
        for index in range(rounds):
            rate = np.float64(FIRST_RATE * (FIRST_ROUNDS / rounds) ** 0.5 * (1 - RATE_FALL * index / rounds))
            draws = map_arrays(backend.asarray, samples.draw())
            state = adam_round(state, draws, backend.asarray(rate), backend.key(int(rng.integers(2**31))))
            visited.append(backend.to_numpy(state.weights))
            checkpoint = None
            if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                checkpoint = unchecked(sampler.answer(visited[-1][:split]), stopped("training"))
                saved_at = time.monotonic()
            listener(Progress("training", abs(float(backend.to_numpy(state.loss))) ** 0.5, checkpoint))
            if time.monotonic() > deadline:
                break
        theta, policy = np.split(np.mean(visited[len(visited) // 2 :], axis=0), [split])
        listener(Progress("checking"))
        for _ in range(4):  # brings the walkers and the trusted region to this network
            sampler.draw(theta, FEWEST_ROWS)
        corrected = next(standings(sampler, theta, tol)).evidence
        answer = replace(corrected.answer, policy=ControlLaw(model.problem, policy) if loss.policy else None)
        standing = Standing.of(_own_results(corrected._replace(answer=answer)), tol)
        if standing.excess <= 1 or time.monotonic() > deadline:
            return standing.outcome(OUT_OF_TIME)
        listener(Progress("checking", None, standing.outcome(stopped("training"))))
        rounds *= 2


def _plan(model: Model, settings: Settings) -> Plan:
    equation, options = model.problem.equation, settings.options
    for unsupported, what in (
        (model.problem.form == "modes", "several modes, or one with a Dirichlet condition on part of a face"),
        (model.problem.varying_diffusion, "a diffusion that depends on the unknown or on a control"),
    ):
        if unsupported:
            raise UnsupportedError(f"deepmartnet does not solve for {what}", equation.span, "use --method martingale")
    starts = int(options.get("starts", STARTS))
    paths = 4 * max(1, int(options.get("paths", max(PATHS_IN_ALL // starts, 8) if starts > 1 else ONE_START[0])) // 4)
    return Plan(starts, paths, int(options.get("steps", 2 if starts > 1 else ONE_START[1])))


def _own_results(corrected: Evidence) -> Evidence:
    answer, eigenvalue = corrected.answer, corrected.answer.problem.outline.eigenvalue
    own: dict[str, Floats] = {}
    if eigenvalue and answer.eigenvalue is not None:
        own[eigenvalue.name] = eigenvalue.sign * answer.trial.spectrum.reshape(answer.eigenvalue.shape)
    own |= reports.read(answer, reports.at_points(answer), None, next(iter(own.values()), None)).values
    results = {}
    for name, value in own.items():
        better = corrected.measured[name]
        results[name] = Measured(value, {**better.terms, "uncorrected": np.abs(value - better.value)})
    return corrected._replace(measured=results)


class Samples:
    """Draws the points of a round: a row of each array for each step."""

    def __init__(self, model: Model, region: Region, starts: int, rng: np.random.Generator) -> None:
        self.model, self.region, self.starts, self.rng = model, region, starts, rng
        self.rule = (
            Quadrature(region.domain, region.typical).adapt(region.typical) if model.problem.form == "log" else None
        )
        self.level = float(np.logaddexp.reduce(self.rule.draw(NORMALISING_NODES, rng)[1])) if self.rule else 0.0

    def normalised(self, theta: Floats) -> Floats:
        if self.rule:
            x, log_weights = self.rule.draw(NORMALISING_NODES, self.rng)
            level = np.logaddexp.reduce(log_weights - self.level + 2 * self.model.trial(theta).values(x))
            self.model.host.unpack(theta).head[-1] -= level / 2
        return theta

    def draw(self) -> Draw:
        region, rng, model, count = self.region, self.rng, self.model, STEPS_PER_ROUND * NODES
        starts = region.spread_out(STEPS_PER_ROUND * self.starts, rng) if self.starts > 1 else region.anchors[:1]
        starts = np.resize(rng.permutation(starts), (STEPS_PER_ROUND, self.starts, starts.shape[1]))
        x, weights, edge = rng.choice(region.typical, count), np.ones(count), region.edge
        if self.rule:
            x, log_weights = self.rule.draw(count, rng)
            weights = np.exp(log_weights - self.level) * len(x)
            edge = (
                surface(
                    region.domain,
                    x[:1024],
                    weights[:1024] / len(x[:1024]),
                    RAY_LENGTH * model.problem.scales.length,
                    rng,
                )
                if model.problem.boundary.has_soft
                else None
            )
        if time := model.program.outline.time:
            x[:, -1] = data_time(time)[0]
        rows, on_edge = np.resize(np.arange(len(x)), (STEPS_PER_ROUND, NODES)), None
        if model.problem.boundary.has_soft and edge:
            some = rng.choice(len(edge.x), EDGE_NODES)
            lines = model.problem.lines_at(edge.x[some])
            on_edge = edge.x[some], edge.normal[some], lines, edge.weight[some] * len(edge.x) / EDGE_NODES
        return Draw(starts, x[rows], weights[rows] / NODES, on_edge)
