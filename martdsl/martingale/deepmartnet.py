"""Cai's DeepMartNet: the mean increment of the martingale along simulated paths, squared (equations 2.10 to 2.18).

The network and the check of its answer are those of the `martingale` method. The results are the trained network's own;
their error is their distance from the corrected ones, plus the error of those.
"""

import time
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array, Key
from martdsl.errors import UnsupportedError
from martdsl.martingale import reports
from martdsl.martingale.boundaries import SLACK, lines_at
from martdsl.martingale.field import Solved
from martdsl.martingale.jets import widen
from martdsl.martingale.model import Model
from martdsl.martingale.region import Region
from martdsl.martingale.training import Task, outcome_of
from martdsl.martingale.verdict import Measured, Verdict, judge
from martdsl.process.paths import reflect
from martdsl.process.place import map_arrays
from martdsl.results import DEFAULT_TOLERANCE, Listener, Outcome, Progress, Settings
from martdsl.symbolic.outline import Floats

STEPS_PER_ROUND = 25
RAYLEIGH_WEIGHT, NORM_WEIGHT, BOUNDARY_WEIGHT = 1.0, 1.0, 3.0  # β and γ of 2.12, in units of the design's scales


class Path(NamedTuple):
    """Each of these is (steps + 1, paths, ...), or has one step fewer if it belongs to an increment."""

    x: Array
    duration: Array  # of each step; 0 once the path has stopped
    local_time: Array
    normal: Array
    lines: Array


class Adam(NamedTuple):
    theta: Array
    momentum: Array
    power: Array
    count: Array
    loss: Array


class PublishedLoss:
    def __init__(self, model: Model, starts: int, paths: int, steps: int) -> None:
        self.model, self.backend, self.xp = model, model.program.backend, model.program.backend.xp
        self.increments, self.domain = model.device, model.device.network.reader.domain
        self.starts, self.paths, self.steps = starts, paths, steps
        # One start has the whole region to explore; many need only their neighbourhoods.
        self.dt = model.design.time_unit * (2.0 if starts == 1 else 0.04) / steps
        dirichlet = [line.dirichlet for line in model.program.outline.boundaries]
        self.stops = self.backend.asarray(np.array([*dirichlet, False], float))
        self.round = self.backend.compile(self._round)

    def _unknown(self, theta: Array, x: Array) -> tuple[Array, Array]:
        jet = self.increments.jet(theta, x)
        if self.model.design.form != "log":
            return jet.value[:, 0], jet.gradient[:, 0]
        u = self.xp.exp(jet.value[:, 0])
        return u, u[:, None] * jet.gradient[:, 0]

    def _simulate(self, starts: Array, key: Key) -> Path:
        """Euler paths of the operator's own diffusion, stopped at a Dirichlet face and reflected at the others."""
        xp, backend, domain = self.xp, self.backend, self.domain
        x, keys = xp.repeat(starts, self.paths, axis=0), backend.split(key, 2)
        noise = backend.normal(keys[0], (self.steps, len(x), domain.dimension))
        uniforms = backend.uniform(keys[1], (self.steps, len(x), len(domain.present) + 1))
        running, zero, rows = xp.ones_like(x[:, 0]), xp.zeros_like(x[:, 0]), [x]
        records = []
        for step in range(self.steps):
            dt, metric = self.dt * running, self.increments.metric(x)
            move = self._path_drift(x) * dt[:, None] + widen(
                xp, xp.sqrt(dt)[:, None] * metric.shock(noise[step], backend.cholesky), x.shape[1]
            )
            end, local_time, normal, lines = x + move, zero, xp.zeros_like(x), zero[:, None] + 0 * self.stops
            if domain.has_faces:
                end, local_time, chosen = reflect(domain, x, end, metric, dt, uniforms[step])
                wall, normal = domain.projected(end, chosen)
                lines = lines_at(self.increments.place, wall, 1e3 * SLACK * self.model.design.length.min())
                stopped = xp.where(local_time > 0, lines @ self.stops, 0.0)
                # A stopped path ends on the face, on average halfway through the step.
                end, dt = xp.where(stopped[:, None] > 0, wall, end), dt * (1 - stopped / 2)
                local_time, running = local_time * running * (1 - stopped), running * (1 - stopped)
            x = xp.where(dt[:, None] > 0, domain.moved(end, 0 * noise[step]), x)
            rows.append(x)
            records.append((dt, local_time, normal, lines))
        return Path(xp.stack(rows), *(xp.stack(parts) for parts in zip(*records, strict=True)))

    def _path_drift(self, x: Array) -> Array:
        zero = self.xp.zeros_like(x)
        return self.increments.place.module.drift(x, zero[:, 0] + self.model.design.offset, zero)

    def _loss(self, theta: Array, path: Path, volume: tuple[Array, Array], edge: tuple[Array, ...] | None) -> Array:
        xp, increments, design, module = self.xp, self.increments, self.model.design, self.increments.place.module
        x, count = xp.reshape(path.x, (-1, path.x.shape[2])), path.x.shape[1]
        u, du = self._unknown(theta, xp.concat([x, volume[0]]))
        u_volume, du_volume, u, du = u[len(x) :], du[len(x) :], u[: len(x)], du[: len(x)]
        rate = module.lower_order(x, u, du) - xp.sum(self._path_drift(x) * du, axis=1)
        if self.model.ergodic:
            constant = increments.network.unpack(theta).spectrum[0, 0] / design.time_unit * increments.mass(x)
            rate = rate + constant * (u if design.form == "log" else 1)
        steps = u[count:] - u[:-count] + rate[:-count] * xp.reshape(path.duration, (-1,))
        if self.model.soft_faces:  # 2.18: the condition gives dn(u), which the local time multiplies
            normal, lines = (xp.reshape(part, (len(steps), -1)) for part in (path.normal, path.lines))
            found = increments.condition(x[count:], u[count:], du[count:], normal, lines)
            flux = xp.sum(found.by_gradient * normal[:, : self.domain.dimension], axis=1)
            outward = xp.sum(du[count:] * normal, axis=1) - found.residual / xp.where(flux != 0, flux, 1.0)
            steps = steps + outward * xp.reshape(path.local_time, (-1,))
        # The product of the means of two halves is unbiased; the square of one mean is not.
        halves = xp.mean(xp.reshape(steps, (self.steps, self.starts, 2, -1)), axis=3) * design.time_unit / self.dt
        loss = xp.mean(halves[..., 0] * halves[..., 1]) / design.unit**2
        if design.form == "log":
            loss = self._regularised(loss, theta, volume, u_volume, du_volume, edge)
        elif edge:
            found = increments.condition(edge[0], *self._unknown(theta, edge[0]), *edge[1:3])
            loss = loss + BOUNDARY_WEIGHT * xp.mean(((edge[2] @ self.stops) * found.residual / design.unit) ** 2)
        return loss

    def _regularised(
        self,
        loss: Array,
        theta: Array,
        volume: tuple[Array, Array],
        u: Array,
        du: Array,
        edge: tuple[Array, ...] | None,
    ) -> Array:
        """2.12, divided by the norm so that the energy cannot pay for a smaller u. A Robin face adds its energy."""
        xp, increments, (x, weights) = self.xp, self.increments, volume
        norm = xp.sum(weights * u**2)
        loss = loss / norm + NORM_WEIGHT * xp.log(norm) ** 2
        if not hasattr(increments.place.module, "rayleigh"):
            return loss
        energy = xp.sum(weights * increments.place.module.rayleigh(x, u, du))
        if edge:
            points, normal, lines, areas = edge
            value, gradient = self._unknown(theta, points)
            found = increments.condition(points, value, gradient, normal, lines)
            flux = xp.sum(found.by_gradient * normal, axis=1)
            across = increments.metric(points).inner(normal[:, None], normal[:, None])[:, 0]
            energy = energy + xp.sum(
                areas * across * value**2 * xp.where(flux != 0, found.by_value / xp.where(flux != 0, flux, 1.0), 0.0)
            )
        return loss + RAYLEIGH_WEIGHT * self.model.design.time_unit * energy / xp.sum(
            weights * increments.mass(x) * u**2
        ) * xp.mean(increments.mass(x))

    def _round(
        self,
        state: Adam,
        starts: Array,
        volume: tuple[Array, Array],
        edge: tuple[Array, ...] | None,
        rate: Array,
        key: Key,
    ) -> Adam:
        xp, backend = self.xp, self.backend
        keys = backend.split(key, STEPS_PER_ROUND)

        def step(state: Adam, index: Array) -> Adam:
            path, rule = self._simulate(starts[index], keys[index]), (volume[0][index], volume[1][index])
            loss, gradient = backend.value_and_grad(lambda theta: self._loss(theta, path, rule, edge))(state.theta)
            momentum, power = 0.9 * state.momentum + 0.1 * gradient, 0.99 * state.power + 0.01 * gradient**2
            count = state.count + 1
            change = momentum / (1 - 0.9**count) / (xp.sqrt(power / (1 - 0.99**count)) + 1e-12)
            return Adam(state.theta - rate * change, momentum, power, count, 0.95 * state.loss + 0.05 * loss)

        return backend.scan(step, state, xp.arange(STEPS_PER_ROUND))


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
    model, options, tol = task.model, settings.options, settings.tol or DEFAULT_TOLERANCE
    backend, equation = model.program.backend, model.host.equation
    if model.design.form == "modes" or equation.quasilinear:
        what = (
            "several modes, or one with a Dirichlet condition on part of a face"
            if equation.linear
            else "a diffusion that depends on u"
        )
        raise UnsupportedError(f"deepmartnet does not solve for {what}", equation.span, "use --method martingale")
    starts = int(options.get("starts", 16))
    paths = 2 * max(1, int(options.get("paths", 1024 // starts if starts > 1 else 256)) // 2)
    loss = PublishedLoss(model, starts, paths, int(options.get("steps", 2 if starts > 1 else 16)))
    samples = Samples(task.solved(theta), region, starts, rng)
    theta = samples.normalised(theta)
    state, rounds, saved_at = (
        map_arrays(backend.asarray, Adam(theta, 0 * theta, 0 * theta, np.float64(0), np.float64(0))),
        16,
        0.0,
    )
    while True:
        later = []
        for index in range(rounds):
            rate = np.float64(1e-2 * (16 / rounds) ** 0.5 * (1 - 0.9 * index / rounds))
            state = loss.round(
                state, *map_arrays(backend.asarray, (*samples.draw(), rate)), backend.key(int(rng.integers(2**31)))
            )
            later.append(backend.to_numpy(state.theta))
            due = time.monotonic() - saved_at > 10
            checkpoint = (
                outcome_of(task.solved(later[-1]), None, "it was stopped while training", "resume the run")
                if due
                else None
            )
            listener(Progress("training", abs(float(backend.to_numpy(state.loss))) ** 0.5, checkpoint))
            saved_at = time.monotonic() if due else saved_at
            if time.monotonic() > deadline:
                break
        theta = np.mean(later[len(later) // 2 :], axis=0)
        listener(Progress("checking"))
        for _ in range(4):  # brings the walkers and the trusted region to this network
            task.batch(theta, 1024)
        solved, verdict = _own_results(*next(task.verdicts(theta, tol)), tol, region.bounded)
        outcome = outcome_of(solved, verdict, "time ran out", "raise --max-time, or use --method martingale")
        if verdict.excess <= 1 or time.monotonic() > deadline:
            return outcome
        listener(Progress("checking", None, outcome))
        rounds *= 2


def _own_results(solved: Solved, corrected: Verdict, tol: float, bounded: bool) -> tuple[Solved, Verdict]:
    model, outline = solved.model, solved.model.program.outline
    outputs = {key: model.outputs(solved.theta, x[None], order) for key, (x, order) in reports.pointed(solved).items()}
    own: dict[str, Floats] = {}
    if outline.eigenvalue and solved.eigenvalue is not None:
        own[outline.eigenvalue.name] = outline.eigenvalue.sign * model.spectrum(solved.theta).reshape(
            solved.eigenvalue.shape
        )
    own |= reports.read(solved, outputs, None, next(iter(own.values()), None)).values
    results = {}
    for name, value in own.items():
        better = corrected.measured[name]
        results[name] = Measured(
            value, better.noise, better.bias, better.rest + np.abs(value - better.value), better.typical
        )
    return solved, judge(outline, results, corrected.solution_error, tol, bounded)


class Samples:
    """The starts of the paths, and the quadrature of the regulariser, for each round."""

    def __init__(self, solved: Solved, region: Region, starts: int, rng: np.random.Generator) -> None:
        from martdsl.process.quadrature import Quadrature

        self.model, self.region, self.starts, self.rng = solved.model, region, starts, rng
        self.rule = (
            Quadrature(region.domain, region.typical).adapt(region.typical) if self.model.design.form == "log" else None
        )
        self.level = float(np.logaddexp.reduce(self.rule.draw(1024, rng)[1])) if self.rule else 0.0

    def normalised(self, theta: Floats) -> Floats:
        if self.rule:
            x, log_weights = self.rule.draw(1024, self.rng)
            level = np.logaddexp.reduce(log_weights - self.level + 2 * self.model.outputs(theta, x, 0).value[:, 0])
            self.model.host.network.unpack(theta).head[-1] -= level / 2
        return theta

    def draw(self) -> tuple[Floats, tuple[Floats, Floats], tuple[Floats, ...] | None]:
        from martdsl.process.sampling import surface

        region, rng, model = self.region, self.rng, self.model
        pool = region.anchors[:1] if self.starts == 1 else region.typical
        starts, size = rng.choice(pool, (STEPS_PER_ROUND, self.starts)), 256 if self.rule else 1
        x, log_weights = (
            self.rule.draw(STEPS_PER_ROUND * size, rng)
            if self.rule
            else (region.typical[:STEPS_PER_ROUND], np.zeros(STEPS_PER_ROUND))
        )
        rows, weights = np.resize(np.arange(len(x)), (STEPS_PER_ROUND, size)), np.exp(log_weights - self.level)
        edge = None
        if model.soft_faces and region.edge:
            found = (
                surface(
                    region.domain, x[:1024], weights[:1024] * len(x) / min(len(x), 1024), 2 * model.design.length, rng
                )
                if self.rule
                else region.edge
            )
            some = rng.choice(len(found.x), 128)
            lines = lines_at(model.host.place, found.x[some], SLACK * model.design.length.min())
            edge = (
                found.x[some],
                found.normal[some],
                lines,
                found.weight[some] * (found.weight.sum() / (found.weight[some].sum() + 1e-300)),
            )
        return starts, (x[rows], weights[rows] * len(x) / size), edge
