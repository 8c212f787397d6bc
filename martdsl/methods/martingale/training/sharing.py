"""The heavy loops as jobs on host arrays: one process does them whole, and several share the rows and the paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from martdsl.backend import compile_ahead
from martdsl.codegen.program import Program
from martdsl.methods.martingale.model import Model, NetworkTrial
from martdsl.methods.martingale.saved import Arrays, Notes, model_restored, model_saved
from martdsl.methods.martingale.training.optimiser import Batch, Round
from martdsl.numerics.trees import map_arrays
from martdsl.paths.runner import LocalRunner
from martdsl.paths.stepper import Paths, Stretch
from martdsl.symbolic.outline import Floats


class Helper:
    """One process's part of each job."""

    model: Model
    runner: LocalRunner

    def __init__(self, program: Program) -> None:
        self.program, self.backend = program, program.backend

    def adopt(self, arrays: Arrays, notes: Notes, precision: str) -> None:
        self.model = model_restored(self.program, arrays, notes, precision)

    def train(self, theta: Floats, damping: float, batch: Batch) -> Round:
        arguments = map_arrays(self.backend.asarray, (theta, np.float64(damping), batch))
        return cast(Round, map_arrays(self.backend.to_numpy, self.model.optimiser.round(*arguments)))

    def prepare_paths(self, theta: Floats, paths: Paths, stretch: Stretch) -> None:
        self._runner(theta).prepare(paths, stretch)

    def begin(self, theta: Floats, chunks: Sequence[Paths]) -> None:
        self.runner = self._runner(theta)
        self.runner.begin(chunks)

    def advance(self, stretches: Sequence[tuple[Stretch, int]]) -> list[Paths]:
        return self.runner.advance(stretches)

    def _runner(self, theta: Floats) -> LocalRunner:
        return LocalRunner(self.model.trial(theta), self.model.stepper, theta)


class Jobs:
    """The same jobs, as the solver sees them."""

    def __init__(self, model: Model) -> None:
        self.crew, self.own, self.size = model.program.crew, Helper(model.program), model.program.processes
        if self.crew and self.crew.subject is not model:
            self.share("adopt", [(*model_saved(model), model.precision)] * self.size)
            self.crew.subject = model
        self.own.model = model

    def prepare_training(self, theta: Floats, damping: float, batch: Batch) -> None:
        if not self.crew:  # a team's program is compiled when all call it
            arguments = map_arrays(self.own.backend.asarray, (theta, np.float64(damping), batch))
            compile_ahead(self.own.model.optimiser.round, *arguments)

    def train(self, theta: Floats, damping: float, batch: Batch) -> Round:
        parts = [(theta, damping, share_of(batch, rank, self.size)) for rank in range(self.size)]
        return cast(Round, self.share("train", parts)[0])

    def runner(self, theta: Floats) -> "SharedRunner":
        return SharedRunner(self, self.own.model.trial(theta))

    def share(self, job: str, parts: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.crew.share(self.own, job, parts) if self.crew else [getattr(self.own, job)(*parts[0])]


@dataclass(frozen=True)
class SharedRunner:
    """Deals the chunks of paths out to the processes."""

    jobs: Jobs
    trial: NetworkTrial

    def prepare(self, paths: Paths, stretch: Stretch) -> None:
        self.jobs.share("prepare_paths", [(self.trial.theta, paths, stretch)] * self.jobs.size)

    def begin(self, chunks: Sequence[Paths]) -> None:
        size = self.jobs.size
        self.jobs.share("begin", [(self.trial.theta, tuple(chunks[rank::size])) for rank in range(size)])

    def advance(self, stretches: Sequence[tuple[Stretch, int]]) -> list[Paths]:
        size = self.jobs.size
        found = self.jobs.share("advance", [(stretches[rank::size],) for rank in range(size)])
        return [found[index % size][index // size] for index in range(len(stretches))]


def share_of(batch: Batch, rank: int, size: int) -> Batch:
    """Every `size`-th row. Rows of no weight give all the shares one shape, since they run as one program."""
    if size == 1:
        return batch
    on_edge = len(batch.edge.target) if batch.edge else 0
    inside = len(batch.x) - on_edge
    inner, outer = (np.arange(0, count, size) + rank for count in (inside, on_edge))
    real = np.concatenate([inner < inside, outer < on_edge])
    inner, outer = np.minimum(inner, inside - 1), np.minimum(outer, on_edge - 1)
    rows = np.concatenate([inner, inside + outer])
    share: Batch = map_arrays(lambda part: part[rows], batch._replace(edge=None))
    return share._replace(weights=share.weights * real, edge=map_arrays(lambda part: part[outer], batch.edge))
