"""Following a policy on fresh paths, whichever method gave it."""

from collections.abc import Callable

import numpy as np

from martdsl.paths.reflection import reflect, touch
from martdsl.problem.conditions import dirichlet_lines
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

DISCOUNTS = 8  # an infinite horizon is cut after so many of its own time constants
CROSSINGS = 40  # and without a discount, after so many of the problem's units of time


def simulate(
    problem: Problem,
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
    outline, domain, module = problem.outline, problem.domain, problem.module
    size, time = domain.dimension, outline.time
    rng = np.random.default_rng(seed)
    x = np.tile(np.append(start[:size], [time.start] if time else []), (count, 1))
    rate = float(np.mean(module.discount_rate(x, policy(x))))
    horizon = (time.start, time.end) if time else (0, DISCOUNTS / rate if rate > 0 else CROSSINGS * problem.scales.time)
    times = np.linspace(*horizon, steps + 1)
    states, controls = [x[:, :size]], []
    costs = np.zeros(count)
    discount = np.ones(count)
    running = np.ones(count, bool)
    for step in np.diff(times):
        a = policy(x)
        dt = step * running
        decay = np.exp(-module.discount_rate(x, a) * dt)
        costs += discount * (1 + decay) / 2 * module.running_cost(x, a) * dt
        noise = np.sqrt(dt)[:, None] * rng.standard_normal((count, outline.noise_size))
        moved = domain.moved(x, module.state_drift(x, a)[:, :size] * dt[:, None] + module.state_shock(x, noise, a))
        moved[:, size:] += dt[:, None]
        if domain.has_faces:
            uniforms = rng.random((count, len(domain.present) + 1))
            contact = reflect(domain, x, moved, problem.metric(x, 0 * dt, 0 * x, a), dt, uniforms)
            moved, local_time, wall, normal, lines, stopped = touch(problem, contact, dirichlet_lines(outline))
            lines[:, -1] = 0
            robin = problem.condition(wall, 0 * dt, 0 * x, normal, lines).as_robin(np, normal)
            costs += discount * robin.source * local_time
            decay = decay * np.exp(-robin.rate * local_time)
            running = running & ~stopped
        x = moved
        discount = discount * decay
        states.append(x[:, :size])
        controls.append(a)
    final = np.where(running, module.time_data(x)[:, 0], value(x)) if time else value(x)
    return times, np.stack(states, axis=1), np.stack(controls, axis=1), costs + discount * final
