"""Level functions of the faces, and the logarithms of gates that vanish on them."""

from math import pi
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.algebra import Affine, Column, Columns, Log, Power, Product, Sum
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.numerics.jets import Jet
from martdsl.problem.domain import Domain
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats, Region

NEAREST = 1e-9  # the distance from a face below which rounding would spoil the curvature
FARTHEST = 1e6  # and that which stands for a wall that is not there


class WallLevel(Piece, tag="wall-level/1"):
    face: int

    def jet(self, at: Points) -> Jet:
        xp, domain = at.xp, at.problem.domain
        side, axis = divmod(self.face, domain.dimension)
        slope = (1 - 2 * side) / at.frame.length[axis]
        value = (at.x[:, axis : axis + 1] - (domain.floor, domain.ceiling)[side][axis]) * slope
        gradient = domain.embed(xp.zeros_like(value) + slope, slice(axis, axis + 1), at.x.shape[1])
        return Jet(value, gradient[:, None], xp.zeros_like(value))


class BallLevel(Piece, tag="ball-level/1"):
    index: int

    def jet(self, at: Points) -> Jet:
        xp, domain = at.xp, at.problem.domain
        ball = domain.balls[self.index]
        offset = at.x[:, ball.columns] - domain.centres[self.index]
        scale = ball.radius * at.frame.length[ball.columns.start]
        value = (ball.radius**2 - xp.sum(offset**2, axis=1, keepdims=True)) / (2 * scale)
        gradient = domain.embed(-offset / scale, ball.columns, at.x.shape[1])[:, None]
        diagonal = xp.broadcast_to(at.metric.diagonal(), at.space.shape)
        return Jet(value, gradient, -xp.sum(diagonal[:, ball.columns], axis=1, keepdims=True) / scale)


class Positive(Piece, tag="positive/1"):
    of: Piece

    def jet(self, at: Points) -> Jet:
        return at(self.of)._replace(value=at.xp.clip(at(self.of).value, NEAREST, None))


class LogLayer(Piece, tag="log-layer/1"):
    """log(tanh(level / width)), for each width."""

    level: Piece
    widths: Array

    def jet(self, at: Points) -> Jet:
        return at.calculus.chain(at(self.level), *_log_tanh(at, at(self.level).value, 1 / self.widths))


class LogWallLayers(Piece, tag="log-wall-layers/1"):
    """The same, summed over the walls of a box, each with its power."""

    lengths: Array
    powers: Array  # (2, D): of the lower walls and the upper ones
    widths: Array

    def jet(self, at: Points) -> Jet:
        below, above = _wall_gaps(at, self.lengths)
        rates = 1 / self.widths[:, None]
        low, high = _log_tanh(at, below[:, None], rates), _log_tanh(at, above[:, None], rates)
        value = self.powers[0] * low[0] + self.powers[1] * high[0]
        slope = (self.powers[0] * low[1] - self.powers[1] * high[1]) / self.lengths
        bend = (self.powers[0] * low[2] + self.powers[1] * high[2]) / self.lengths**2
        return at.calculus.pooled(value, slope, bend, at.x.shape[1])


class LogWaves(Piece, tag="log-waves/1"):
    """Of the lowest Laplace mode of each side: a half wave between two walls, and a quarter with one."""

    lengths: Array
    walled: Array  # (2, D)
    wave: Array  # its number; 0 for an open side

    def jet(self, at: Points) -> Jet:
        xp, wave = at.xp, self.wave
        below, above = _wall_gaps(at, self.lengths)
        from_floor = self.walled[0] & ((below <= above) | ~self.walled[1])
        phase = xp.where(wave > 0, wave * self.lengths * xp.where(from_floor, below, above), pi / 2)
        sine = xp.sin(phase)
        slope = xp.where(from_floor, wave, -wave) * xp.cos(phase) / sine
        return at.calculus.pooled(xp.log(sine)[:, None], slope[:, None], -((wave / sine) ** 2)[:, None], at.x.shape[1])


def _log_tanh(at: Points, level: Array, rate: Array) -> tuple[Array, Array, Array]:
    step = at.xp.tanh(level * rate)
    return at.xp.log(step), rate * (1 / step - step), rate**2 * (step**2 - step**-2)


def _wall_gaps(at: Points, lengths: Array) -> tuple[Array, Array]:
    domain = at.problem.domain
    gaps = at.space - domain.floor, domain.ceiling - at.space
    below, above = (at.xp.clip(gap / lengths, NEAREST, FARTHEST) for gap in gaps)
    return below, above


class Corner(NamedTuple):
    """Where two level functions vanish together."""

    first: Piece
    second: Piece
    distance: Piece

    @staticmethod
    def of(first: Piece, second: Piece) -> "Corner":
        squares = Sum((Product(first, first), Product(second, second)))
        return Corner(first, second, Power(Affine(squares, 1.0, NEAREST**2), 0.5))


def polar(sides: Piece, distance: Piece, gated: bool) -> Piece:
    """The factor of a gate may jump at the corner; a function that stands alone must be continuous there."""
    if gated:
        return Columns((Product(sides, Power(distance, -1.0)), Log(distance)))
    return Columns((Product(sides, Power(distance, -1 / 3)), Power(distance, 2 / 3)))


class Levels:
    """Makes, for each face, a smooth function that grows like the distance from it, in spreads."""

    def __init__(self, domain: Domain, cuts: Piece | None) -> None:
        """`cuts` are the generated ones in such units; None if they have kinks, which would hide a source."""
        self.domain, self.cuts = domain, cuts
        self.corners: list[Corner] = []  # that the cuts' `and` and `or` make
        self._of_cuts = [self._joined(cuts, region) for region in domain.cuts] if cuts else []

    @property
    def smooth_faces(self) -> int:
        """How many of the first faces have one."""
        return self.domain.wall_count + len(self.domain.balls) + len(self._of_cuts)

    def __getitem__(self, face: int) -> Piece:
        index = int(face) - self.domain.wall_count
        if index < 0:
            return Positive(WallLevel(int(face)))
        balls = len(self.domain.balls)
        return Positive(BallLevel(index) if index < balls else self._of_cuts[index - balls])

    def _joined(self, cuts: Piece, region: Region | int) -> Piece:
        """Rvachev's smooth `and` and `or`."""
        if isinstance(region, int):
            return Column(cuts, region)
        level = self._joined(cuts, region.parts[0])
        for part in region.parts[1:]:
            corner = Corner.of(level, self._joined(cuts, part))
            self.corners.append(corner)
            level = Sum((level, corner.second, Affine(corner.distance, 1.0 if region.join == "or" else -1.0)))
        return level


def log_layers(problem: Problem, levels: Levels, lengths: Floats, exponents: Floats, widths: Floats) -> list[Piece]:
    """Terms whose sum is the logarithm of a gate for each width. `exponents` add to the walls' order of vanishing."""
    walls = _exact_walls(problem)
    straight = [LogWallLayers(lengths, walls + exponents.reshape(walls.shape), widths)] if walls.any() else []
    return [*straight, *(LogLayer(levels[face], widths) for face in _exact_curved(problem))]


def log_ground_state(
    problem: Problem, levels: Levels, lengths: Floats, exponents: Floats, widths: Floats
) -> list[Piece]:
    """Terms whose sum is the logarithm of a function that vanishes as a ground state does."""
    domain, walls = problem.domain, _exact_walls(problem)
    terms: list[Piece] = [Log(levels[face]) for face in _exact_curved(problem)]
    if walls.any():
        sides = (domain.upper - domain.lower) * np.where(walls.all(axis=0), 1, 2)
        terms.append(LogWaves(lengths, walls, np.where(domain.finite & walls.any(axis=0), pi / sides, 0.0)))
        rest = (walls & ~domain.finite) + exponents.reshape(walls.shape)  # what the waves leave
        terms += [LogWallLayers(lengths, rest, widths)] if rest.any() else []
    return terms


def _exact_walls(problem: Problem) -> np.typing.NDArray[np.bool_]:
    return problem.boundary.exact[: problem.domain.wall_count].reshape(2, -1)


def _exact_curved(problem: Problem) -> list[int]:
    return [int(face) for face in np.flatnonzero(problem.boundary.exact) if face >= problem.domain.wall_count]
