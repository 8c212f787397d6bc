"""The Deep BSDE method, on its authors' three benchmarks in 100 dimensions. Prints error against process time.

Han, Jentzen and E, "Solving high-dimensional partial differential equations using deep learning" (2018). The value
and its gradient at the start are parameters, a network for each later time gives the gradient, and the loss is the
mismatch with the terminal data. Sizes, rates and initial ranges are the authors' published ones. Two departures
only make it faster: float32, and all the times' networks evaluated as one batched product.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import Checkpoint, checkpoint, peer_parser, report_curve
from jax import Array, random

DIMENSION = 100
WIDTHS = (DIMENSION, DIMENSION + 10, DIMENSION + 10, DIMENSION)
BATCH = 64
LOSS_LINEAR_BEYOND = 50
STEPS_PER_CHECKPOINT = 50
Parameters = dict[str, Any]


class Benchmark(NamedTuple):
    """du/dt + L u + source(u, z) = 0, where z is the gradient times the volatility."""

    duration: float
    intervals: int
    start: float
    move: Callable[[Array, float, Array], Array]  # Euler's step, from x, dt and dW
    source: Callable[[Array, Array], Array]  # of u and |z|^2
    terminal: Callable[[Array], Array]
    first_guess: tuple[float, float]
    rate: float
    steps: int


def _brownian(x: Array, dt: float, noise: Array) -> Array:
    return x + 2**0.5 * noise


BENCHMARKS = {
    "hjb": Benchmark(
        duration=1,
        intervals=20,
        start=0,
        move=_brownian,
        source=lambda u, z_squared: -z_squared / 2,
        terminal=lambda x: jnp.log((1 + jnp.sum(x**2, axis=-1)) / 2),
        first_guess=(0, 1),
        rate=1e-2,
        steps=2000,
    ),
    "allen-cahn": Benchmark(
        duration=0.3,
        intervals=20,
        start=0,
        move=_brownian,
        source=lambda u, z_squared: u - u**3,
        terminal=lambda x: 1 / (2 + 0.4 * jnp.sum(x**2, axis=-1)),
        first_guess=(0.3, 0.5),
        rate=5e-4,
        steps=4000,
    ),
    "default-risk": Benchmark(
        duration=1,
        intervals=40,
        start=100,
        move=lambda x, dt, noise: x * (1 + 0.02 * dt + 0.2 * noise),
        source=lambda u, z_squared: -(jnp.clip(0.2 - 0.009 * (u - 50), 0.02, 0.2) / 3 + 0.02) * u,
        terminal=lambda x: x.min(axis=-1),
        first_guess=(40, 50),
        rate=8e-3,
        steps=6000,
    ),
}


def initial_parameters(benchmark: Benchmark, seed: int) -> Parameters:
    """From NumPy, as JAX would compile a generator for each shape."""
    rng, times = np.random.default_rng(seed), benchmark.intervals - 1
    return {
        "value": rng.uniform(*benchmark.first_guess),
        "z": rng.uniform(-0.1, 0.1, DIMENSION),
        "weights": [(6 / sum(sides)) ** 0.5 * rng.uniform(-1, 1, (times, *sides)) for sides in pairwise(WIDTHS)],
        "gains": [rng.uniform(0.1, 0.5, (times, 1, width)) for width in WIDTHS],
        "shifts": [rng.normal(0, 0.1, (times, 1, width)) for width in WIDTHS],
    }


def later_gradients(parameters: Parameters, x: Array) -> Array:
    """(times, batch, dimension), with batch normalisation of the input and after every product."""

    def normalised(layer: int, h: Array) -> Array:
        centred = h - h.mean(axis=1, keepdims=True)
        inverse_spread = jax.lax.rsqrt(jnp.mean(centred**2, axis=1, keepdims=True) + 1e-6)
        return centred * (inverse_spread * parameters["gains"][layer]) + parameters["shifts"][layer]

    h = normalised(0, x)
    for layer, weights in enumerate(parameters["weights"], 1):
        h = normalised(layer, (h if layer == 1 else jax.nn.relu(h)) @ weights)
    return h / DIMENSION


def loss(parameters: Parameters, benchmark: Benchmark, key: Array) -> Array:
    dt = benchmark.duration / benchmark.intervals
    noise = dt**0.5 * random.normal(key, (benchmark.intervals, BATCH, DIMENSION))
    start = jnp.full((BATCH, DIMENSION), float(benchmark.start))
    end, path = jax.lax.scan(lambda x, kick: (benchmark.move(x, dt, kick), x), start, noise)
    z = jnp.concatenate([jnp.broadcast_to(parameters["z"], noise[:1].shape), later_gradients(parameters, path[1:])])

    def advance(u: Array, terms: tuple[Array, Array]) -> tuple[Array, None]:
        z_squared, ito_term = terms
        return u - dt * benchmark.source(u, z_squared) + ito_term, None

    terms = jnp.sum(z**2, axis=-1), jnp.sum(z * noise, axis=-1)
    final, _ = jax.lax.scan(advance, jnp.full(BATCH, parameters["value"]), terms)
    mismatch = jnp.abs(final - benchmark.terminal(end))
    capped = jnp.minimum(mismatch, LOSS_LINEAR_BEYOND)
    return jnp.mean(capped * (2 * mismatch - capped))


def train(benchmark: Benchmark, seed: int, steps: int) -> Iterator[Checkpoint]:
    key = random.key(seed)

    def adam(count: Array, state: tuple[Parameters, ...]) -> tuple[Parameters, ...]:
        parameters, means, squares = state
        gradient = jax.grad(loss)(parameters, benchmark, random.fold_in(key, count))
        means = jax.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradient)
        squares = jax.tree.map(lambda square, g: 0.999 * square + 0.001 * g**2, squares, gradient)
        rate = benchmark.rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        parameters = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8), parameters, means, squares)
        return parameters, means, squares

    advance = jax.jit(lambda done, until, state: jax.lax.fori_loop(done + 1, until + 1, adam, state), donate_argnums=2)
    parameters = jax.tree.map(np.float32, initial_parameters(benchmark, seed))
    state = jax.device_put((parameters, *(jax.tree.map(np.zeros_like, parameters) for _ in range(2))))
    for done, until in pairwise([*range(0, steps, STEPS_PER_CHECKPOINT), steps]):
        state = advance(done, until, state)
        yield checkpoint(until, float(state[0]["value"]))


def main() -> None:
    parser = peer_parser(__doc__, BENCHMARKS)
    parser.add_argument("--steps", type=int, help="in place of the published number")
    options = parser.parse_args()
    benchmark = BENCHMARKS[options.problem]
    curve = list(train(benchmark, options.seed, options.steps or benchmark.steps))
    report_curve(options.problem, curve, options.json)


if __name__ == "__main__":
    main()
