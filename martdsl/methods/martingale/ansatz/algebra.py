"""Pieces made of other pieces, and of the generated functions."""

from functools import reduce

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.numerics.jets import Jet, generated, widen

GENERATED = ("features", "kinks", "cuts", "boundary_data", "time_data")


class Generated(Piece, tag="generated/1"):
    name: str

    def __post_init__(self) -> None:
        if self.name not in GENERATED:
            raise ValueError(f"no generated function is named {self.name!r}")

    def jet(self, at: Points) -> Jet:
        jet = generated(at.problem.module, self.name, at.x, at.metric)
        return jet._replace(gradient=widen(at.xp, jet.gradient, at.x.shape[1]))


class Columns(Piece, tag="columns/1"):
    """Side by side."""

    pieces: tuple[Piece, ...]

    def jet(self, at: Points) -> Jet:
        return at.calculus.join([at(piece) for piece in self.pieces]) if len(self.pieces) > 1 else at(self.pieces[0])


class Column(Piece, tag="column/1"):
    of: Piece
    index: int

    def jet(self, at: Points) -> Jet:
        return at(self.of).columns(slice(self.index, self.index + 1))


class Chosen(Piece, tag="chosen/1"):
    of: Piece
    indices: Array

    def jet(self, at: Points) -> Jet:
        return at(self.of).columns(self.indices)


class Sum(Piece, tag="sum/1"):
    terms: tuple[Piece, ...]

    def jet(self, at: Points) -> Jet:
        return reduce(Jet.plus, map(at, self.terms))


class Product(Piece, tag="product/1"):
    left: Piece
    right: Piece

    def jet(self, at: Points) -> Jet:
        return at.calculus.times(at(self.left), at(self.right))


class Affine(Piece, tag="affine/1"):
    of: Piece
    factor: Array | float
    shift: Array | float = 0.0

    def jet(self, at: Points) -> Jet:
        return at(self.of).affine(self.factor, self.shift)


class Power(Piece, tag="power/1"):
    of: Piece
    exponent: float

    def jet(self, at: Points) -> Jet:
        return at.calculus.power(at(self.of), self.exponent)


class Exp(Piece, tag="exp/1"):
    of: Piece

    def jet(self, at: Points) -> Jet:
        return at.calculus.exp(at(self.of))


class Log(Piece, tag="log/1"):
    of: Piece

    def jet(self, at: Points) -> Jet:
        return at.calculus.log(at(self.of))


class LogSumExp(Piece, tag="log-sum-exp/1"):
    """Over the columns."""

    of: Piece

    def jet(self, at: Points) -> Jet:
        return at.calculus.log_sum_exp(at(self.of))


class Saturated(Piece, tag="saturated/1"):
    """Levels off at `limit`."""

    of: Piece
    limit: float

    def jet(self, at: Points) -> Jet:
        jet = at(self.of)
        damping = 1 / at.xp.sqrt(1 + (jet.value / self.limit) ** 2)
        return at.calculus.chain(jet, jet.value * damping, damping**3, -3 * jet.value * damping**5 / self.limit**2)


class OneSidedPowers(Piece, tag="one-sided-powers/1"):
    """Squares and cubes on either side of a level: a kink of the equation passes to these derivatives of u."""

    levels: Piece

    def jet(self, at: Points) -> Jet:
        xp, calculus, found = at.xp, at.calculus, []
        step = xp.tanh(at(self.levels).value)  # bounded, so that nothing grows far from the kink
        levels = calculus.chain(at(self.levels), step, 1 - step**2, -2 * step * (1 - step**2))
        for side in (levels, levels.affine(-1.0)):
            depth = xp.clip(side.value, 0.0, None)
            found.append(calculus.chain(side, depth**2, 2 * depth, 2 * xp.astype(side.value > 0, at.x.dtype)))
            found.append(calculus.chain(side, depth**3, 3 * depth**2, 6 * depth))
        return calculus.join(found)
