"""A basis in blocks, each with the roughness of its functions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.samples.folds import thinned
from martdsl.methods.samples.gain.kernels.basis import (
    LANDMARK_POOL,
    Basis,
    Kernels,
    kernels_at,
    landmarks,
    merge,
    quadratic_directions,
)
from martdsl.methods.samples.gain.kernels.frames import MOST_JOINT, parts_of
from martdsl.symbolic.outline import Floats

COARSE = {1: 18, 2: 40, 3: 48}  # landmarks, by the frame's dimension
FINE = {1: 40, 2: 120, 3: 160}
REFINEMENT = 3
LINES_IN_FULL = 6  # a frame of more lines shares out the kernels of so many
FEWEST_ON_A_LINE = 10
RANDOM_RIDGES = 128


class Block(NamedTuple):
    columns: NDArray[np.int64]  # of the basis
    widths: Floats
    stiffness: float  # of a function that changes by 1 over a standard deviation
    frame: Floats | None
    spare: bool = False  # there to show what the other blocks miss

    def penalty(self, strength: float, smoothness: float = 3.0) -> Floats:
        """Like a Sobolev norm in a wavelet basis: the narrower a function, the more it costs."""
        return np.asarray(strength * self.stiffness * self.widths**-smoothness)

    def penalised(self, penalty: Floats, strength: float, smoothness: float = 3.0) -> Floats:
        """The whole basis's penalty, with this block's part replaced."""
        changed = penalty.copy()
        changed[self.columns] = self.penalty(strength, smoothness)
        return changed


class Dictionary(NamedTuple):
    """The linear functions come first, belong to no block and are never penalised."""

    basis: Basis
    blocks: list[Block]

    @property
    def size(self) -> int:
        return int(self.basis.owners().max()) + 1

    def linear_only(self) -> Floats:
        return np.asarray(np.where(np.arange(self.size) < self.basis.linear.shape[1], 0, np.inf))

    def relaxed(self, penalty: Floats, count: int) -> Floats:
        """A much weaker penalty that leaves no block out."""
        weaker = penalty / 10
        for block in self.blocks:
            ceiling = block.penalty((1 if block.spare else 0.3) / np.sqrt(count))
            weaker[block.columns] = np.clip(weaker[block.columns], block.penalty(1e-9), ceiling)
        return weaker


def kernel_count(frame: Floats, sizes: dict[int, int]) -> int:
    rank = frame.shape[1]
    return sizes.get(rank) or rank * max(FEWEST_ON_A_LINE, sizes[1] * min(rank, LINES_IN_FULL) // rank)


def build_dictionary(
    points: Floats,
    whiten: Floats,
    frames: Sequence[Floats],
    sizes: dict[int, int],
    quadratic: bool,
    ridges: bool = False,
    finer: Floats | None = None,
) -> Dictionary:
    """Blocks in order: quadratics, random ridges, then the frames by their dimension. One of them may be `finer`."""
    squared = quadratic_directions(whiten) if quadratic else whiten[:, :0]
    groups = [_random_ridges(whiten)] if ridges else []
    described: list[tuple[Floats, Floats | None, bool]] = []
    described += [(np.ones(squared.shape[1]), None, False)] if quadratic else []
    described += [(np.ones(RANDOM_RIDGES), None, True)] if ridges else []
    for frame in sorted(frames, key=lambda frame: parts_of(frame)[0].shape[1]):
        parts, count = parts_of(frame), kernel_count(frame, sizes) * (REFINEMENT if frame is finer else 1)
        placed = [
            landmarks(thinned(points, LANDMARK_POOL) @ part, count // len(parts), frame is finer) for part in parts
        ]
        groups += [kernels_at(part, *found) for part, found in zip(parts, placed, strict=True)]
        described.append((np.concatenate([widths for _, widths in placed]), frame, False))
    blocks, start = [], whiten.shape[1]
    for widths, projection, spare in described:
        stiffness = float(np.sum((whiten if projection is None else projection) ** 2, axis=0).min())
        blocks.append(Block(start + np.arange(len(widths)), widths, stiffness, projection, spare))
        start += len(widths)
    return Dictionary(Basis(whiten, squared, merge(groups)), blocks)


def complete_dictionary(
    points: Floats, whiten: Floats, frames: Sequence[Floats], quadratic: bool, sizes: dict[int, int] = FINE
) -> Dictionary:
    """Fine blocks on the frames, and a spare one that reaches every direction unless a frame does."""
    rank = whiten.shape[1]
    if rank > MOST_JOINT or any(frame.shape[1] == rank for frame in frames):
        return build_dictionary(points, whiten, frames, sizes, quadratic, ridges=rank > MOST_JOINT)
    basis, blocks = build_dictionary(points, whiten, [*frames, whiten], sizes, quadratic)
    return Dictionary(basis, [*blocks[:-1], blocks[-1]._replace(spare=True)])


def refined(dictionary: Dictionary, index: int, points: Floats) -> Dictionary:
    """With more kernels in one block."""
    basis, blocks = dictionary
    frames = [block.frame for block in blocks if block.frame is not None]
    quadratic, ridges = basis.squared.shape[1] > 0, any(block.spare and block.frame is None for block in blocks)
    basis, finer = build_dictionary(points, basis.linear, frames, FINE, quadratic, ridges, blocks[index].frame)
    return Dictionary(basis, [new._replace(spare=old.spare) for old, new in zip(blocks, finer, strict=True)])


def _random_ridges(whiten: Floats) -> Kernels:
    """Kernels of one random projection each, to catch a little of whatever no frame holds."""
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(whiten.shape[1], RANDOM_RIDGES))
    directions = whiten @ (directions / np.linalg.norm(directions, axis=0))
    return Kernels(directions[:, None], rng.uniform(-1.5, 1.5, (1, RANDOM_RIDGES)))
