"""Following a learnt policy on fresh paths."""

from collections.abc import Callable

import numpy as np

from martdsl.methods.martingale.model import Model
from martdsl.numerics.metric import Metric
from martdsl.paths.reflection import reflect, touch
from martdsl.problem.conditions import dirichlet_lines
from martdsl.symbolic.outline import Floats

DISCOUNTS = 8  # an infinite horizon is cut after so many of its own time constants


def simulate(
    model: Model,
    policy: Callable[[Floats], Floats],
    value: Callable[[Floats], Floats],
    start: Floats,
    count: int,
    seed: int,
    steps: int,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Euler paths: times, states, controls and each path's discounted cost, or reward.

    A path stops at a Dirichlet face and is reflected at the others. One that is cut short ends with the value there.
    """
    rng, outline, domain, module = np.random.default_rng(seed), model.program.outline, model.domain, model.program.host
    size, time = domain.dimension, outline.time
    x = np.tile(np.append(start[:size], [time.start] if time else []), (count, 1))
    rate = float(np.mean(module.discount_rate(x, policy(x))))
    end = DISCOUNTS / rate if rate > 0 else 5 * DISCOUNTS * model.design.time_unit
    times = np.linspace(time.start, time.end, steps + 1) if time else np.linspace(0, end, steps + 1)
    states, controls, costs, discount, running = [x[:, :size]], [], np.zeros(count), np.ones(count), np.ones(count)
    for step in np.diff(times):
        a, dt = policy(x), step * running
        decay = np.exp(-module.discount_rate(x, a) * dt)
        costs += discount * (1 + decay) / 2 * module.running_cost(x, a) * dt
        noise = np.sqrt(dt)[:, None] * rng.standard_normal((count, outline.noise_size))
        moved = domain.moved(x, module.state_drift(x, a)[:, :size] * dt[:, None] + module.state_shock(x, noise, a))
        moved[:, size:] += dt[:, None]
        if domain.has_faces:
            metric = Metric(np, module.diffusion(x, 0 * dt, 0 * x, a), size)
            contact = reflect(domain, x, moved, metric, dt, rng.random((count, len(domain.present) + 1)))
            moved, local_time, wall, normal, lines, stopped = touch(
                model.host.place, domain, contact, dirichlet_lines(outline), model.design.length
            )
            lines[:, -1] = 0
            found = model.host.condition(wall, 0 * dt, 0 * x, normal, lines)
            flux = np.sum(found.by_gradient * normal, axis=1)
            costs -= discount * np.where(flux != 0, found.residual * local_time / flux, 0.0)
            decay = decay * np.exp(-np.where(flux != 0, found.by_value * local_time / flux, 0.0))
            running = running * ~stopped
        x, discount = moved, discount * decay
        states.append(x[:, :size])
        controls.append(a)
    final = np.where(running > 0, module.time_data(x)[:, 0], value(x)) if time else value(x)
    return times, np.stack(states, axis=1), np.stack(controls, axis=1), costs + discount * final
