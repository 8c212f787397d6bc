"""Bayes's rule as a flow of particles.

The density `prior × likelihood^λ` is carried from λ = 0 to 1 by any velocity v with `-div(ρ v)/ρ = ℓ - E[ℓ]`, where ℓ
is the log-likelihood. The constant-gain feedback law is such a velocity for a linear Gaussian problem. Otherwise one
Poisson equation, for what it leaves over, completes it.
"""

__lazy_modules__ = [
    "martdsl.methods.samples.gain.diffusion_map",
    "martdsl.methods.samples.gain.galerkin",
    "martdsl.methods.samples.gain.kernels.basis",
    "martdsl.methods.samples.gain.kernels.frames",
]

from collections.abc import Callable
from itertools import product

import numpy as np

from martdsl.backend import Array
from martdsl.methods.samples.filtering.model.dynamics import Dynamics
from martdsl.methods.samples.filtering.model.sensors import Reading, Sensors
from martdsl.methods.samples.gain.diffusion_map import kernel_gradient, normalised_kernel, normalization_power
from martdsl.methods.samples.gain.galerkin import stiffness_sum
from martdsl.methods.samples.gain.kernels.basis import Basis, kernels_at, merge, quadratic_directions
from martdsl.methods.samples.gain.kernels.frames import MOST_JOINT
from martdsl.numerics.trees import map_arrays
from martdsl.problem.place import Place
from martdsl.results import Settings
from martdsl.symbolic.outline import Floats

# From the particles, their time, the whitened innovations (filters, n, m) and the log-likelihoods (filters, n, 1).
Velocity = Callable[[Array, Array, Array, Array], Array]
RIDGE = 0.5  # in particles
AXIS_KERNELS = {1: 15, 2: 9, 3: 7}
JOINT_KERNELS = {2: 5, 3: 3}  # along each side of a grid
STRIDE = 0.3  # the most that a stage may move the particles, in standard deviations
MOST_STAGES = 200  # for one reading: enough to move a cloud by 60 of its own deviations


class Flow:
    """On the host. Heun's steps in λ, as long as the particles' speed allows. The last stage takes what is left."""

    def __init__(self, place: Place, method: str, settings: Settings, dynamics: Dynamics, sensors: Sensors) -> None:
        self.place, self.dynamics, self.sensors = place, dynamics, sensors
        self.velocity = velocity_of(place, method, settings)

    def __call__(self, particles: Floats, time: float, reading: Reading) -> Floats:
        def velocity(particles: Floats) -> Floats:
            innovations, logs = self.sensors(particles, time, reading)
            return np.asarray(self.velocity(particles, time, innovations, logs[..., None]))

        left, confined = 1.0, self.dynamics.confined
        for stage in range(1, MOST_STAGES + 1):
            first = velocity(particles)
            speeds = np.abs(first) / spread_of(self.place, particles)
            speed = max(np.mean(speeds**2, axis=1).max() ** 0.5, speeds.max() / 4)
            length = left / np.ceil(left * speed / STRIDE + 1e-9) if stage < MOST_STAGES else left
            particles = confined(particles + length * (first + velocity(confined(particles + length * first))) / 2)
            left -= length
            if not left > 1e-12:
                break
        return particles


def velocity_of(place: Place, method: str, settings: Settings) -> Velocity:
    if method == "constant":
        return lambda particles, time, innovations, logs: _feedback(place, particles, innovations)
    if method == "diffusion-map":
        return _diffusion_map(place, settings)
    if method == "galerkin" and hasattr(place.module, "basis"):
        return _on_given_basis(place)
    return _on_basis(place, _standard_basis(place.outline.dimension, with_kernels=method == "graph"))


def on_particles(place: Place, function: Callable[..., Array], particles: Array, time: Array, *more: Array) -> Array:
    """A generated function of rows with time as their last column, over a batch of filters."""
    xp = place.xp
    rows, *more_rows = (xp.reshape(part, (-1, part.shape[-1])) for part in (particles, *more))
    result = function(xp.concat([rows, time * xp.ones_like(rows[:, :1])], axis=1), *more_rows)
    return xp.reshape(result, (*particles.shape[:2], *result.shape[1:]))


def centred(place: Place, array: Array) -> Array:
    return array - place.xp.mean(array, axis=1, keepdims=True)


def spread_of(place: Place, particles: Array) -> Array:
    """Never zero, so that particles at one point can be divided by it."""
    xp = place.xp
    deviation = xp.sqrt(xp.mean(centred(place, particles) ** 2, axis=1, keepdims=True))
    return deviation + 1e-12 * xp.abs(particles[:, :1]) + 1e-100


def _feedback(place: Place, particles: Array, innovations: Array) -> Array:
    """`K (y - (h + ĥ)/2)`, with the constant gain `K = Cov(x, h)` over the noise's covariance."""
    gain = -centred(place, innovations).mT @ centred(place, particles) / (particles.shape[1] - 1)
    return (innovations + place.xp.mean(innovations, axis=1, keepdims=True)) / 2 @ gain


def _on_basis(place: Place, on_host: "Basis") -> Velocity:
    """Any metric gives a valid velocity, so the equation is solved where each coordinate has unit variance."""
    xp, basis, owners = place.xp, map_arrays(place.put, on_host), on_host.owners()
    gather, directions = place.put(np.eye(owners.max() + 1)[owners]), basis.directions(xp)
    ridge = place.put(RIDGE * np.eye(owners.max() + 1))

    def velocity(particles: Array, time: Array, innovations: Array, logs: Array) -> Array:
        spread, feedback = spread_of(place, particles), _feedback(place, particles, innovations)
        values, slopes = basis.evaluate(xp, centred(place, particles) / spread)
        stiffness = gather.T @ ((slopes.mT @ slopes) * (directions.T @ directions)) @ gather
        carried = xp.sum((slopes.mT @ (feedback / spread)) * directions.T, axis=-1, keepdims=True)
        coefficients = xp.linalg.solve(stiffness + ridge, values.mT @ centred(place, logs) - gather.T @ carried)
        return feedback + spread * (slopes @ ((gather @ coefficients) * directions.T))

    return velocity


def _on_given_basis(place: Place) -> Velocity:
    xp = place.xp

    def velocity(particles: Array, time: Array, innovations: Array, logs: Array) -> Array:
        feedback, values = (
            _feedback(place, particles, innovations),
            on_particles(place, place.module.basis, particles, time),
        )
        gradients = on_particles(place, place.module.basis_gradient, particles, time)[..., : particles.shape[-1]]
        stiffness = stiffness_sum(xp, gradients)
        load = values.mT @ centred(place, logs) - xp.sum(gradients @ feedback[..., None], axis=1)
        coefficients = xp.linalg.solve(stiffness + (1e-9 * stiffness + 1e-100) * xp.eye(values.shape[-1]), load)
        return feedback + (coefficients.mT[:, None] @ gradients)[:, :, 0]

    return velocity


def _diffusion_map(place: Place, settings: Settings) -> Velocity:
    """The slides' procedure with ℓ for h, in coordinates of unit variance, which is also the unit of `epsilon`."""
    xp, power = place.xp, normalization_power(settings.options)

    def velocity(particles: Array, time: Array, innovations: Array, logs: Array) -> Array:
        (_, count, dimension), spread = particles.shape, spread_of(place, particles)
        epsilon = float(settings.options.get("epsilon", 0.5 * dimension * count ** (-2 / (dimension + 6))))
        standard = centred(place, particles) / spread
        kernel, scales, degrees = normalised_kernel(xp, standard, epsilon, power)
        markov = (scales / degrees)[..., None] * kernel * scales[:, None]
        shares = (degrees / xp.sum(degrees, axis=1, keepdims=True))[:, None]
        load = epsilon * (logs - shares @ logs)
        # The slight leak bounds φ on a particle that the kernel does not reach.
        phi = xp.linalg.solve((1 + 1e-3) * xp.eye(count) - markov + shares, load)
        return spread * kernel_gradient(xp, markov, standard, phi + load, epsilon)

    return velocity


def _standard_basis(dimension: int, with_kernels: bool) -> "Basis":
    """Quadratics, and kernels on a grid along each axis and, in few dimensions, over the whole space."""
    axes, groups = np.eye(dimension), []
    if with_kernels:
        count = AXIS_KERNELS.get(dimension, 5)
        centres, spacing = np.linspace(-1, 1, count, retstep=True)
        reach = min(1 + count / 5, 3.5)
        widths = np.full(count, 1.2 * reach * spacing)
        groups += [kernels_at(axis[:, None], reach * centres[:, None], widths) for axis in axes]
    if with_kernels and 1 < dimension <= MOST_JOINT:
        side, spacing = np.linspace(-1.8, 1.8, JOINT_KERNELS[dimension], retstep=True)
        grid = np.array(list(product(side, repeat=dimension)), np.float64)
        groups.append(kernels_at(axes, grid, np.full(len(grid), 0.9 * spacing)))
    return Basis(axes, quadratic_directions(axes) if dimension <= 6 else axes, merge(groups))
