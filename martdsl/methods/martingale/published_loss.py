"""The losses of Cai's DeepMartNet: the mean increment of the martingale along simulated paths, squared."""

from typing import NamedTuple

from martdsl.backend import Array, Key
from martdsl.methods.martingale.control_network import ControlNetwork
from martdsl.methods.martingale.model import Model
from martdsl.numerics.jets import widen
from martdsl.paths.reflection import reflect, touch
from martdsl.problem.conditions import dirichlet_lines

RAYLEIGH_WEIGHT, NORM_WEIGHT, DATA_WEIGHT = 1.0, 1.0, 3.0  # β and γ of 2.12 and β of 3.15, in the design's units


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
        self.model, self.plan, self.backend, self.design = model, plan, model.program.backend, model.design
        self.increments, self.domain, self.xp = model.device, model.device.network.reader.domain, self.backend.xp
        self.module, self.outline, self.split = (
            model.device.place.module,
            model.program.outline,
            model.host.network.ends[-1],
        )
        # One start has the whole region to explore; many need only their neighbourhoods.
        self.dt = model.design.time_unit * (2.0 if plan.starts == 1 else 0.03) / plan.steps
        self.stops = self.backend.asarray(dirichlet_lines(self.outline))
        self.policy = ControlNetwork(model.device) if self.outline.control else None

    def _unknown(self, theta: Array, x: Array) -> tuple[Array, Array]:
        jet = self.increments.jet(theta, x)
        if self.design.form != "log":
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
        return xp.clip(time.end - x[:, -1] if time.data_at_end else x[:, -1] - time.start, 0.0, self.dt)

    def _path_drift(self, x: Array) -> Array:
        """The operator's own drift, without what the gradient or a control adds, as 3.15 needs."""
        zero = self.xp.zeros_like(x)
        return self.module.drift(x, zero[:, 0] + self.design.offset, zero)

    def simulate(self, starts: Array, keys: Key) -> Path:
        """Euler paths, stopped at a Dirichlet face and reflected at the others."""
        xp, backend, domain = self.xp, self.backend, self.domain
        x, noise = xp.repeat(starts, self.plan.paths, axis=0), self._noise(keys[0], domain.dimension)
        uniforms = backend.uniform(keys[1], (self.plan.steps, len(x), len(domain.present) + 1))
        running, zero, rows, records = xp.ones_like(x[:, 0]), xp.zeros_like(x[:, 0]), [x], []
        for step in range(self.plan.steps):
            dt, metric = self._step_length(x) * running, self.increments.metric(x)
            shock = xp.sqrt(dt)[:, None] * metric.shock(noise[step], backend.cholesky)
            end = wall = x + self._path_drift(x) * dt[:, None] + widen(xp, shock, x.shape[1])
            local_time, normal, lines = zero, shock, zero[:, None] + 0 * self.stops
            if domain.has_faces:
                contact = reflect(domain, x, end, metric, dt, uniforms[step])
                end, local_time, wall, normal, lines, stopped = touch(
                    self.increments.place, domain, contact, self.stops, self.design.length
                )
                stopped = xp.astype(stopped, x.dtype)
                dt = dt * (1 - stopped / 2)  # a path is stopped, on average, halfway through the step
                local_time, running = local_time * running * (1 - stopped), running * (1 - stopped)
            records.append((dt, local_time, domain.displacement(end, wall), normal, lines))
            rows.append(x := xp.where(dt[:, None] > 0, domain.moved(end, 0 * shock), x))
        return Path(xp.stack(rows), *(xp.stack(parts) for parts in zip(*records, strict=True)))

    def _half_means(self, increments: Array) -> tuple[Array, Array]:
        """The product of the means of two halves is unbiased; the square of one mean is not."""
        halves = self.xp.mean(self.xp.reshape(increments, (-1, 2, self.plan.paths // 2)), axis=2)
        halves = halves * self.design.time_unit / (self.dt * self.design.unit)
        return halves[:, 0], halves[:, 1]

    def loss(self, weights: Array, path: Path, draw: Draw, key: Key) -> Array:
        """2.10, 2.13 and 3.15. The control network's weights, if any, follow the value network's."""
        xp, increments, design, theta = self.xp, self.increments, self.design, weights[: self.split]
        x, count = xp.reshape(path.x, (-1, path.x.shape[2])), path.x.shape[1]
        duration, local_time = xp.reshape(path.duration, (-1,)), xp.reshape(path.local_time, (-1,))
        u, du = self._unknown(theta, xp.concat([x, draw.x]))
        u_drawn, du_drawn, u, du = u[len(x) :], du[len(x) :], u[: len(x)], du[: len(x)]
        rate = self.module.lower_order(x, u, du) - xp.sum(self._path_drift(x) * du, axis=1)
        if self.model.ergodic:
            constant = increments.network.unpack(theta).spectrum[0, 0] / design.time_unit * increments.mass(x)
            rate = rate + constant * (u if design.form == "log" else 1)
        steps = u[count:] - u[:-count] + rate[:-count] * duration
        if self.model.soft_faces:  # 2.18: the condition gives dn(u), which the local time multiplies
            to_wall, normal, lines = (xp.reshape(part, (len(steps), -1)) for part in path[3:])
            on_wall = u[count:] + xp.sum(du[count:] * to_wall, axis=1)
            found = increments.condition(x[count:] + to_wall, on_wall, du[count:], normal, lines)
            flux = xp.sum(found.by_gradient * normal, axis=1)
            outward = xp.sum(du[count:, : normal.shape[1]] * normal, axis=1) - found.residual / xp.where(
                flux != 0, flux, 1.0
            )
            steps = steps + outward * local_time
        first, second = self._half_means(steps)
        loss = xp.mean(first * second)
        if design.form == "log":
            return self._regularised(loss, theta, draw, u_drawn, du_drawn)
        if draw.edge:
            points, normal, lines, _ = draw.edge
            found = increments.condition(points, *self._unknown(theta, points), normal, lines)
            loss = loss + DATA_WEIGHT * xp.mean(((lines @ self.stops) * found.residual / design.unit) ** 2)
        if self.outline.time:
            loss = loss + DATA_WEIGHT * xp.mean(((u_drawn - self.module.time_data(draw.x)[:, 0]) / design.unit) ** 2)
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
        xp, increments = self.xp, self.increments
        norm, mass = xp.sum(draw.weights * u**2), increments.mass(draw.x)
        loss = loss / norm + NORM_WEIGHT * xp.log(norm) ** 2
        if not hasattr(self.module, "rayleigh"):
            return loss
        energy = xp.sum(draw.weights * self.module.rayleigh(draw.x, u, du))
        if draw.edge:
            points, normal, lines, areas = draw.edge
            value, gradient = self._unknown(theta, points)
            found = increments.condition(points, value, gradient, normal, lines)
            flux = xp.sum(found.by_gradient * normal, axis=1)
            across = increments.metric(points).inner(normal[:, None], normal[:, None])[:, 0]
            rates = xp.where(flux != 0, found.by_value / xp.where(flux != 0, flux, 1.0), 0.0)
            energy = energy + xp.sum(areas * across * rates * value**2)
        quotient = energy * xp.mean(mass) / xp.sum(draw.weights * mass * u**2)
        return loss + RAYLEIGH_WEIGHT * self.design.time_unit * quotient
