"""Where the paths of one trial function run. They come in chunks, which stay there from one stretch to the next."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, cast

import numpy as np

from martdsl.backend import Array, Backend, compile_ahead
from martdsl.numerics.trees import map_arrays
from martdsl.paths.stepper import Paths, Stepper, Stretch, takes_metropolis_steps
from martdsl.problem.trial import Trial
from martdsl.symbolic.outline import Floats


class Runner(Protocol):
    @property
    def trial(self) -> Trial:
        """On the host."""

    def prepare(self, paths: Paths, stretch: Stretch) -> None:
        """Starts compiling for a chunk of this shape."""

    def begin(self, chunks: Sequence[Paths]) -> None: ...

    def advance(self, stretches: Sequence[tuple[Stretch, int]]) -> list[Paths]:
        """Takes a stretch and a seed for each chunk."""


class LocalRunner:
    """In this process."""

    def __init__(self, trial: Trial, stepper: Stepper, weights: Floats) -> None:
        self.trial, self.stepper, self.backend = trial, stepper, stepper.backend
        self.weights = self.backend.asarray(weights)
        self.chunks: list[Paths] = []

    def prepare(self, paths: Paths, stretch: Stretch) -> None:
        placed = map_arrays(self.backend.asarray, (paths, stretch))
        compile_ahead(self.stepper.advance, self.weights, *placed, self.backend.key(0))

    def begin(self, chunks: Sequence[Paths]) -> None:
        self.chunks = [map_arrays(self.backend.asarray, paths) for paths in chunks]

    def advance(self, stretches: Sequence[tuple[Stretch, int]]) -> list[Paths]:
        """Returns the paths without the diffusion, which may be large and is not read on the host."""
        backend = self.backend
        self.chunks = [
            self.stepper.advance(self.weights, paths, map_arrays(backend.asarray, stretch), backend.key(seed))
            for paths, (stretch, seed) in zip(self.chunks, stretches, strict=True)
        ]
        bare = (paths._replace(site=paths.site._replace(diffusion=None)) for paths in self.chunks)
        return [map_arrays(backend.to_numpy, paths) for paths in bare]


class _NumPy:
    """The part of a backend that the stepper uses."""

    asarray = to_numpy = staticmethod(np.asarray)
    cholesky = staticmethod(np.linalg.cholesky)
    key = staticmethod(np.random.default_rng)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def scan(self, step: Callable[[Any, Any], Any], state: Any, inputs: Array) -> Any:
        return reduce(step, inputs, state)

    def split(self, key: np.random.Generator, count: int) -> list[np.random.Generator]:
        return [key] * count

    def normal(self, key: np.random.Generator, shape: Sequence[int]) -> Floats:
        return key.standard_normal(shape)

    def uniform(self, key: np.random.Generator, shape: Sequence[int]) -> Floats:
        return key.random(shape)


def numpy_runner(trial: Trial) -> LocalRunner:
    """For a field that exists only on the host."""
    problem = trial.problem
    stepper = Stepper(problem, cast(Backend, _NumPy()), lambda _: trial, takes_metropolis_steps(problem))
    return LocalRunner(trial, stepper, np.zeros(0))
