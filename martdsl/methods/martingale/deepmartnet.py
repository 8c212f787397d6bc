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
from martdsl.methods.martingale import reports
from martdsl.methods.martingale.control_network import ControlNetwork
from martdsl.methods.martingale.field import Solved
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.pilot import data_time
from martdsl.methods.martingale.published_loss import Draw, Plan, PublishedLoss
from martdsl.methods.martingale.region import Region
from martdsl.methods.martingale.training import CHECKPOINT_SECONDS, Task, outcome_of
from martdsl.methods.martingale.verdict import Measured, Verdict, judge
from martdsl.numerics.trees import map_arrays
from martdsl.problem.conditions import SLACK, lines_at
from martdsl.problem.sampling.points import surface
from martdsl.problem.sampling.quadrature import Quadrature
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

STEPS_PER_ROUND, FIRST_ROUNDS = 25, 16
NODES, EDGE_NODES = 256, 128  # in each step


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
        momentum, power = 0.9 * state.momentum + 0.1 * gradient, 0.99 * state.power + 0.01 * gradient**2
        count = state.count + 1
        change = momentum / (1 - 0.9**count) / (xp.sqrt(power / (1 - 0.99**count)) + 1e-12)
        return Adam(state.weights - rate * change, momentum, power, count, 0.95 * state.loss + 0.05 * value)

    return backend.scan(step, state, np.arange(STEPS_PER_ROUND))


def train_as_published(
    task: Task,
    region: Region,
    theta: Floats,
    settings: Settings,
    listener: Listener,
    rng: np.random.Generator,
    deadline: float,
) -> Outcome:
    """Each stage is twice as long as the last and ends with a check, until the tolerance holds."""
    model, tol = task.model, settings.tol or DEFAULT_TOLERANCE
    backend, loss, split = model.program.backend, PublishedLoss(model, _plan(model, settings)), len(theta)
    samples, adam_round = (
        Samples(model, region, loss.plan.starts, rng),
        backend.compile(partial(_adam_round, loss)),
    )
    weights = samples.normalised(theta)
    if loss.policy:
        x = region.typical[:256]
        weights = np.append(
            weights, ControlNetwork(model.host).initial(np.median(task.solved(theta).controls(x), axis=0), rng)
        )
    state = map_arrays(backend.asarray, Adam(weights, 0 * weights, 0 * weights, np.float64(0), np.float64(0)))
    rounds, saved_at = FIRST_ROUNDS, time.monotonic()
    while True:
        visited = []
        for index in range(rounds):
            rate = np.float64(1e-2 * (FIRST_ROUNDS / rounds) ** 0.5 * (1 - 0.9 * index / rounds))
            draws = map_arrays(backend.asarray, samples.draw())
            state = adam_round(state, draws, backend.asarray(rate), backend.key(int(rng.integers(2**31))))
            visited.append(backend.to_numpy(state.weights))
            checkpoint = None
            if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                checkpoint = outcome_of(task.solved(visited[-1][:split]), None, "it was stopped while training")
                saved_at = time.monotonic()
            listener(Progress("training", abs(float(backend.to_numpy(state.loss))) ** 0.5, checkpoint))
            if time.monotonic() > deadline:
                break
        theta, policy = np.split(np.mean(visited[len(visited) // 2 :], axis=0), [split])
        listener(Progress("checking"))
        for _ in range(4):  # brings the walkers and the trusted region to this network
            task.batch(theta, 1024)
        solved, corrected = next(task.verdicts(theta, tol))
        solved = replace(solved, policy=policy if loss.policy else None)
        verdict = _own_results(solved, corrected, tol, region.bounded)
        if verdict.excess <= 1 or time.monotonic() > deadline:
            return outcome_of(solved, verdict, "time ran out", "raise --max-time, or use --method martingale")
        listener(Progress("checking", None, outcome_of(solved, verdict, "it was stopped while training")))
        rounds *= 2


def _plan(model: Model, settings: Settings) -> Plan:
    equation, options = model.host.equation, settings.options
    for unsupported, what in (
        (model.design.form == "modes", "several modes, or one with a Dirichlet condition on part of a face"),
        (equation.quasilinear or model.host.steers_noise, "a diffusion that depends on the unknown or on a control"),
    ):
        if unsupported:
            raise UnsupportedError(f"deepmartnet does not solve for {what}", equation.span, "use --method martingale")
    starts = int(options.get("starts", 32))
    paths = 4 * max(1, int(options.get("paths", max(1024 // starts, 8) if starts > 1 else 256)) // 4)
    return Plan(starts, paths, int(options.get("steps", 2 if starts > 1 else 16)))


def _own_results(solved: Solved, corrected: Verdict, tol: float, bounded: bool) -> Verdict:
    model, eigenvalue = solved.model, solved.model.program.outline.eigenvalue
    own: dict[str, Floats] = {}
    if eigenvalue and solved.eigenvalue is not None:
        own[eigenvalue.name] = eigenvalue.sign * model.spectrum(solved.theta).reshape(solved.eigenvalue.shape)
    own |= reports.read(solved, reports.at_points(solved), None, next(iter(own.values()), None)).values
    results = {}
    for name, value in own.items():
        better = corrected.measured[name]
        results[name] = Measured(
            value, better.noise, better.bias, better.rest + np.abs(value - better.value), better.typical
        )
    return judge(model.program.outline, results, corrected.solution_error, tol, bounded)


class Samples:
    """Draws the points of a round: a row of each array for each step."""

    def __init__(self, model: Model, region: Region, starts: int, rng: np.random.Generator) -> None:
        self.model, self.region, self.starts, self.rng = model, region, starts, rng
        self.rule = (
            Quadrature(region.domain, region.typical).adapt(region.typical) if model.design.form == "log" else None
        )
        self.level = float(np.logaddexp.reduce(self.rule.draw(1024, rng)[1])) if self.rule else 0.0

    def normalised(self, theta: Floats) -> Floats:
        if self.rule:
            x, log_weights = self.rule.draw(1024, self.rng)
            level = np.logaddexp.reduce(log_weights - self.level + 2 * self.model.outputs(theta, x, 0).value[:, 0])
            self.model.host.network.unpack(theta).head[-1] -= level / 2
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
                surface(region.domain, x[:1024], weights[:1024] / len(x[:1024]), 2 * model.design.length, rng)
                if model.soft_faces
                else None
            )
        if time := model.program.outline.time:
            x[:, -1] = data_time(time)[0]
        rows, on_edge = np.resize(np.arange(len(x)), (STEPS_PER_ROUND, NODES)), None
        if model.soft_faces and edge:
            some = rng.choice(len(edge.x), EDGE_NODES)
            lines = lines_at(
                model.host.place, edge.x[some], SLACK * model.design.length[: region.domain.dimension].min()
            )
            on_edge = edge.x[some], edge.normal[some], lines, edge.weight[some] * len(edge.x) / EDGE_NODES
        return Draw(starts, x[rows], weights[rows] / NODES, on_edge)
