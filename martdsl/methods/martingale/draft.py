"""An ansatz in the making, which the planner hands to each special case in turn."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from martdsl.methods.martingale.ansatz.chart import Chart, Frame
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.methods.martingale.ansatz.walls import Levels
from martdsl.methods.martingale.samplers.region import Region
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats

# The more valuable first: the network is fed the first few that are independent.
Role = Literal[
    "time",
    "data",
    "layers",
    "kinks",
    "coordinates",
    "corners",
    "gates",
    "expressions",
    "invariants",
    "envelope",
    "sums",
]


@dataclass(frozen=True, eq=False)
class Draft:
    problem: Problem
    region: Region
    rng: np.random.Generator
    chart: Chart
    levels: Levels
    layer_lengths: Floats  # how far from a wall of each axis the gates rise
    exponents: Floats  # an eigenfunction's order of vanishing at each wall, less 1
    features: tuple[tuple[Role, Piece], ...] = ()
    lifts: tuple[Piece, ...] = ()  # added to the network
    time_gates: tuple[Piece, ...] = ()  # beside the powers of time
    log_gates: Piece | None = None  # in place of those that the walls give
    corners: tuple[Piece, ...] = ()  # the distances from where the solution is singular
    jumps: tuple[Piece, ...] = ()  # and from where its data jump
    axes_alike: bool = False  # all are read on one scale
    stocks: tuple[int, ...] = ()  # axes that must be read by their logarithm
    expressions: bool = True  # whether the file's own expressions are offered as features

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def with_feature(self, role: Role, *pieces: Piece) -> Self:
        return replace(self, features=(*self.features, *((role, piece) for piece in pieces)))

    def without(self, role: Role) -> Self:
        return replace(self, features=tuple(entry for entry in self.features if entry[0] != role))

    def offered(self, role: Role | None = None) -> tuple[Piece, ...]:
        roles = (role,) if role else get_args(Role)
        return tuple(piece for wanted in roles for own, piece in self.features if own == wanted)

    def at(self, x: Floats) -> Points:
        """For evaluating a piece, at points of the chart's own frame."""
        return Points(Frame(self.problem, self.chart), x, self.problem.metric(x))

    @property
    def typical(self) -> Floats:
        return self.region.surveyed
