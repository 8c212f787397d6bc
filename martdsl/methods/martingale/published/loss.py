"""The losses of Cai's DeepMartNet: the mean increment of the martingale along simulated paths, squared."""

from typing import NamedTuple

from martdsl.backend import Array, Key
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.published.control_network import ControlNetwork
from martdsl.paths.reflection import euler_move, reflect, touch
from martdsl.problem.conditions import dirichlet_lines

RAYLEIGH_WEIGHT = 1.0  # β of 2.12, in the problem's units
NORM_WEIGHT = 1.0  # γ of 2.12
DATA_WEIGHT = 3.0  # β of 3.15
ONE_START_DURATION = 2.0  # of a path: one start has the whole region to explore
MANY_STARTS_DURATION = 0.03  # and many need only their neighbourhoods


class Plan(NamedTuple):
    starts: int
    paths: int  # from each start; a multiple of 4
    steps: int


class Draw(NamedTuple):
    """The points of one training step."""

    starts: Array
    x: Array  # of the regulariser's quadrature, or where the data in time are compared
    weights: Array
    edge: tuple[Array, Array, Array, Array] | None  # points, normals, lines and areas


class Path(NamedTuple):
    """`x` is (steps + 1, paths, ...); the others belong to the steps."""

    x: Array
    duration: Array  # 0 once the path has stopped
    local_time: Array
    to_wall: Array  # from the end of the step to where it touched the boundary
    normal: Array
    lines: Array


class PublishedLoss:
    def __init__(self, model: Model, plan: Plan) -> None:
        self.network, self.plan, self.backend = model.device, plan, model.program.backend
        self.problem = problem = model.device.problem
        self.xp, self.domain, self.module, self.outline = problem.xp, problem.domain, problem.module, problem.outline
        self.scales = problem.placed
        self.split = model.host.ends[-1]
        duration = ONE_START_DURATION if plan.starts == 1 else MANY_STARTS_DURATION
        self.dt = self.backend.asarray(problem.scales.time * duration / plan.steps)
        self.stops = self.backend.asarray(dirichlet_lines(self.outline))
        self.policy = ControlNetwork(problem) if self.outline.control else None

    def _unknown(self, theta: Array, x: Array) -> tuple[Array, Array]:
        jet = self.network.bind(theta).jet(x, self.problem.metric(x))
        if self.problem.form != "log":
            return jet.value[:, 0], jet.gradient[:, 0]
        u = self.xp.exp(jet.value[:, 0])
        return u, u[:, None] * jet.gradient[:, 0]

    def _noise(self, key: Key, size: int) -> Array:
        """(steps, paths, size). Each half of a start's paths comes in mirrored pairs."""
        starts, paths, steps = self.plan
        noise = self.backend.normal(key, (steps, 2 * starts, paths // 4, size))
        return self.xp.reshape(self.xp.concat([noise, -noise], axis=2), (steps, starts * paths, size))

    def _step_length(self, x: Array) -> Array:
        xp, time = self.xp, self.outline.time
        if time is None:
            return self.dt + xp.zeros_like(x[:, 0])
        return xp.minimum(
            xp.clip(time.end - x[:, -1] if time.data_at_end else x[:, -1] - time.start, 0.0, None), self.dt
        )

    def _path_drift(self, x: Array) -> Array:
        """The operator's own drift, without what the gradient or a control adds, as 3.15 needs."""
        zero = self.xp.zeros_like(x)
        return self.module.drift(x, zero[:, 0] + self.scales.offset, zero)

    def simulate(self, starts: Array, keys: Key) -> Path:
        """Euler paths, stopped at a Dirichlet face and reflected at the others."""
        xp, backend, domain = self.xp, self.backend, self.domain
        x, noise = xp.repeat(starts, self.plan.paths, axis=0), self._noise(keys[0], domain.dimension)
        uniforms = backend.uniform(keys[1], (self.plan.steps, len(x), len(domain.present) + 1))
        running, zero, rows, records = xp.ones_like(x[:, 0]), xp.zeros_like(x[:, 0]), [x], []
        for step in range(self.plan.steps):
            dt = self._step_length(x) * running
            metric = self.problem.metric(x)
            end = wall = x + euler_move(metric, self._path_drift(x), dt, noise[step], backend.cholesky)
            local_time, normal, lines = zero, noise[step], zero[:, None] + 0 * self.stops
            if domain.has_faces:
                contact = reflect(domain, x, end, metric, dt, uniforms[step])
                end, local_time, wall, normal, lines, stopped = touch(self.problem, contact, self.stops)
                stopped = xp.astype(stopped, x.dtype)
                dt = dt * (1 - stopped / 2)  # a path is stopped, on average, halfway through the step
                local_time, running = local_time * running * (1 - stopped), running * (1 - stopped)
            records.append((dt, local_time, domain.displacement(end, wall), normal, lines))
            rows.append(x := xp.where(dt[:, None] > 0, domain.moved(end, 0 * noise[step]), x))
        return Path(xp.stack(rows), *(xp.stack(parts) for parts in zip(*records, strict=True)))

    def _half_means(self, increments: Array) -> tuple[Array, Array]:
        """The product of the means of two halves is unbiased; the square of one mean is not."""
        halves = self.xp.mean(self.xp.reshape(increments, (-1, 2, self.plan.paths // 2)), axis=2)
        halves = halves * self.scales.time / (self.dt * self.scales.unit)
        return halves[:, 0], halves[:, 1]

    def loss(self, weights: Array, path: Path, draw: Draw, key: Key) -> Array:
        """2.10, 2.13 and 3.15. The control network's weights, if any, follow the value network's."""
        xp, problem, theta = self.xp, self.problem, weights[: self.split]
        x, count = xp.reshape(path.x, (-1, path.x.shape[2])), path.x.shape[1]
        duration, local_time = xp.reshape(path.duration, (-1,)), xp.reshape(path.local_time, (-1,))
        u, du = self._unknown(theta, xp.concat([x, draw.x]))
        u_drawn, du_drawn, u, du = u[len(x) :], du[len(x) :], u[: len(x)], du[: len(x)]
        rate = self.module.lower_order(x, u, du) - xp.sum(self._path_drift(x) * du, axis=1)
        if problem.ergodic:
            constant = self.network.spectrum(theta)[0, 0] * problem.mass(x)
            rate = rate + constant * (u if problem.form == "log" else 1)
        steps = u[count:] - u[:-count] + rate[:-count] * duration
        if problem.boundary.has_soft:  # 2.18: the condition gives dn(u), which the local time multiplies
            to_wall, normal, lines = (xp.reshape(part, (len(steps), -1)) for part in path[3:])
            on_wall = u[count:] + xp.sum(du[count:] * to_wall, axis=1)
            robin = problem.condition(x[count:] + to_wall, on_wall, du[count:], normal, lines).as_robin(xp, normal)
            steps = steps + (xp.sum(du[count:, : normal.shape[1]] * normal, axis=1) + robin.source) * local_time
        first, second = self._half_means(steps)
        loss = xp.mean(first * second)
        if problem.form == "log":
            return self._regularised(loss, theta, draw, u_drawn, du_drawn)
        if draw.edge:
            points, normal, lines, _ = draw.edge
            found = problem.condition(points, *self._unknown(theta, points), normal, lines)
            loss = loss + DATA_WEIGHT * xp.mean(((lines @ self.stops) * found.residual / self.scales.unit) ** 2)
        if self.outline.time:
            loss = loss + DATA_WEIGHT * xp.mean(
                ((u_drawn - self.module.time_data(draw.x)[:, 0]) / self.scales.unit) ** 2
            )
        return loss + self._control_loss(weights, path.x[0], u[:count], key) if self.policy else loss

    def _control_loss(self, weights: Array, x: Array, value: Array, key: Key) -> Array:
        """3.14, on controlled paths. The mean increment m is never negative for the true value.

        While the value is imperfect m can be, and m² would then prefer a worse control; m·|m| does not.
        """
        xp, backend, module, size = self.xp, self.backend, self.module, self.domain.dimension
        assert self.policy is not None and self.outline.control is not None
        a, dt, value = self.policy.control(weights[self.split :], x), self._step_length(x), backend.stop_gradient(value)
        noise = xp.sqrt(dt)[:, None] * self._noise(key, self.outline.noise_size)[0]
        move = module.state_drift(x, a)[:, :size] * dt[:, None] + module.state_shock(x, noise, a)
        end = x + (xp.concat([move, dt[:, None]], axis=1) if self.outline.time else move)
        later = self._unknown(backend.stop_gradient(weights[: self.split]), end)[0]
        steps = later - value + (module.running_cost(x, a) - module.discount_rate(x, a) * value) * dt
        first, second = self._half_means(-steps if self.outline.control.maximise else steps)
        return xp.mean(backend.stop_gradient(xp.abs(first)) * second + backend.stop_gradient(xp.abs(second)) * first)

    def _regularised(self, loss: Array, theta: Array, draw: Draw, u: Array, du: Array) -> Array:
        """2.12, divided by the norm so that a smaller u gains nothing. A Robin face adds its energy."""
        xp, problem = self.xp, self.problem
        norm, mass = xp.sum(draw.weights * u**2), problem.mass(draw.x)
        loss = loss / norm + NORM_WEIGHT * xp.log(norm) ** 2
        if not hasattr(self.module, "rayleigh"):
            return loss
        energy = xp.sum(draw.weights * self.module.rayleigh(draw.x, u, du))
        if draw.edge:
            points, normal, lines, areas = draw.edge
            value, gradient = self._unknown(theta, points)
            rates = problem.condition(points, value, gradient, normal, lines).as_robin(xp, normal).rate
            energy = energy + xp.sum(areas * problem.metric(points).across(normal) * rates * value**2)
        quotient = energy * xp.mean(mass) / xp.sum(draw.weights * mass * u**2)
        return loss + RAYLEIGH_WEIGHT * self.scales.time * quotient
