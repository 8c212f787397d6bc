"""The heavy loops as jobs on host arrays: one process does them whole, and several share the rows and the paths."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from martdsl.backend import compile_ahead
from martdsl.codegen.program import Program
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.network import Size
from martdsl.methods.martingale.optimiser import Batch, State
from martdsl.methods.martingale.region import with_roomy_boxes
from martdsl.methods.martingale.walk import Course, Lanes
from martdsl.numerics.trees import map_arrays
from martdsl.symbolic.outline import Floats


class Helper:
    """One process's part of each job."""

    model: Model

    def __init__(self, program: Program) -> None:
        self.program, self.backend = program, program.backend

    def adopt(self, design: Design, size: Size, precision: str) -> None:
        self.model = Model(with_roomy_boxes(self.program) if design.roomy else self.program, design, size, precision)

    def train(self, theta: Floats, damping: float, batch: Batch) -> State:
        arguments = map_arrays(self.backend.asarray, (theta, np.float64(damping), batch))
        return cast(State, map_arrays(self.backend.to_numpy, self.model.optimiser.round(*arguments)))

    def prepare_paths(self, *arguments: Any) -> None:
        compile_ahead(self.model.walker.advance, *map_arrays(self.backend.asarray, arguments), self.backend.key(0))

    def begin(self, theta: Floats, chunks: tuple[Lanes, ...]) -> None:
        self.theta, self.chunks = map_arrays(self.backend.asarray, (theta, chunks))

    def advance(self, courses: Sequence[tuple[Course, int]]) -> list[Lanes]:
        """Returns the lanes without the diffusion, which may be large and is not read on the host."""
        backend, advance = self.backend, self.model.walker.advance
        self.chunks = [
            advance(self.theta, lanes, map_arrays(backend.asarray, course), backend.key(seed))
            for lanes, (course, seed) in zip(self.chunks, courses, strict=True)
        ]
        bare = (lanes._replace(site=lanes.site._replace(diffusion=None)) for lanes in self.chunks)
        return [map_arrays(backend.to_numpy, lanes) for lanes in bare]


class Jobs:
    """The same jobs, as the solver sees them."""

    def __init__(self, model: Model) -> None:
        self.crew, self.own, self.size = model.program.crew, Helper(model.program), model.program.processes
        if self.crew and self.crew.subject is not model:
            self._share("adopt", [(model.design, model.size, model.precision)] * self.size)
            self.crew.subject = model
        self.own.model = model

    def prepare_training(self, theta: Floats, damping: float, batch: Batch) -> None:
        if not self.crew:  # a team's program is compiled when all call it
            arguments = map_arrays(self.own.backend.asarray, (theta, np.float64(damping), batch))
            compile_ahead(self.own.model.optimiser.round, *arguments)

    def prepare_paths(self, theta: Floats, lanes: Lanes, course: Course) -> None:
        self._share("prepare_paths", [(theta, lanes, course)] * self.size)

    def train(self, theta: Floats, damping: float, batch: Batch) -> State:
        parts = [(theta, damping, share_of(batch, rank, self.size)) for rank in range(self.size)]
        return cast(State, self._share("train", parts)[0])

    def begin(self, theta: Floats, chunks: Sequence[Lanes]) -> None:
        """The chunks stay on the devices from one stretch to the next."""
        self._share("begin", [(theta, tuple(chunks[rank :: self.size])) for rank in range(self.size)])

    def advance(self, courses: Sequence[tuple[Course, int]]) -> list[Lanes]:
        """Takes a course and a seed for each chunk."""
        found = self._share("advance", [(courses[rank :: self.size],) for rank in range(self.size)])
        return [found[index % self.size][index // self.size] for index in range(len(courses))]

    def _share(self, job: str, parts: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.crew.share(self.own, job, parts) if self.crew else [getattr(self.own, job)(*parts[0])]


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
