"""Features made of the coordinates: some of them singly, and sums over all."""

from itertools import combinations_with_replacement

from martdsl.backend import Array
from martdsl.methods.martingale.ansatz.bank import Bank, Coordinates
from martdsl.methods.martingale.ansatz.piece import Piece, Points
from martdsl.numerics.jets import Jet, widen


class AxisFeatures(Piece, tag="axis-features/1"):
    """Some coordinates, the periodic ones as a cosine and a sine; and sums of the same function over all the axes."""

    straight: Array
    turning: Array
    harmonics: int
    pooled: bool

    def jet(self, at: Points) -> Jet:
        angles = at.frame.angles
        bank = angles.bank(at.frame.coordinates(at.space), self.harmonics)
        rows = (0, self.straight), (angles.degree, self.turning), (angles.degree + 1, self.turning)
        found = [_single(at, bank, row, axes) for row, axes in rows if axes.shape[0]]
        return at.calculus.join([*found, at.calculus.pooled(*bank, at.x.shape[1])] if self.pooled else found)


def _single(at: Points, bank: Bank, row: int, axes: Array) -> Jet:
    gradient = bank.slope[:, row][:, axes, None] * at.xp.eye(at.metric.space)[axes]
    curvature = (bank.bend[:, row] * at.metric.diagonal())[:, axes]
    return Jet(bank.value[:, row][:, axes], widen(at.xp, gradient, at.x.shape[1]), curvature)


class DotProducts(Piece, tag="dot-products/1"):
    """The invariants of rotations: of the whole space, or of each of the domain's factors alike."""

    by_factor: bool

    def jet(self, at: Points) -> Jet:
        xp, domain, length = at.xp, at.problem.domain, at.frame.length
        y, found = at.frame.coordinates(at.space).y, []
        blocks = domain.columns if self.by_factor else [slice(0, domain.dimension)]
        for first, second in combinations_with_replacement(blocks, 2):
            slope = domain.embed(y[:, second], first) + domain.embed(y[:, first], second)
            value = xp.sum(y[:, first] * y[:, second], axis=1, keepdims=True)
            trace = xp.sum((at.metric.diagonal() / length**2)[:, first], axis=1, keepdims=True)
            curvature = xp.zeros_like(value) + 2 * trace * (first == second)
            found.append(Jet(value, widen(xp, (slope / length)[:, None], at.x.shape[1]), curvature))
        return at.calculus.join(found)


class ChannelSums(Piece, tag="channel-sums/1"):
    """Sums of the same functions over the entries of `x @ matrix.T + shift`."""

    matrix: Array
    shift: Array
    harmonics: int

    def jet(self, at: Points) -> Jet:
        xp, rows = at.xp, self.matrix
        bank = at.frame.open_angles.bank(Coordinates(at.space @ rows.T + self.shift, 1.0), self.harmonics)
        curvature = xp.sum(bank.bend * at.metric.inner(rows[None], rows[None])[:, None], axis=2)
        return Jet(xp.sum(bank.value, axis=2), widen(xp, bank.slope @ rows, at.x.shape[1]), curvature)


class AffineBasis(Piece, tag="affine-basis/1"):
    """1, and each coordinate twice: as it is, and as the chart reads it."""

    def jet(self, at: Points) -> Jet:
        xp, frame = at.xp, at.frame
        y, slope, bend = frame.coordinates(at.space)
        axes = xp.eye(at.metric.space, at.x.shape[1]) + xp.zeros_like(y[..., None])
        zero = xp.zeros_like(y)
        one = Jet(zero[:, :1] + 1, 0 * axes[:, :1], zero[:, :1])
        plain = Jet((at.space - frame.centre) / frame.length, axes / frame.length[:, None], zero)
        read = Jet(y, axes * slope[..., None], zero if bend is None else bend * at.metric.diagonal())
        return at.calculus.join([one, plain, read])
