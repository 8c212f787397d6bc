"""The weak form's sums over each fold of the samples: the one pass whose cost grows with their number."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from martdsl.backend import Array, Backend
from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.folds import FOLDS
from martdsl.methods.samples.gain.kernels.basis import Basis
from martdsl.methods.samples.gain.seams import Seams
from martdsl.numerics.trees import map_arrays
from martdsl.symbolic.outline import Floats

CHUNK = 256  # rows whose slopes stay in the cache
ROUND = 16  # chunks of each fold between two looks at the clock
LIGHT_PASS = 2e10  # products of two slopes; NumPy is through with fewer before a backend has compiled the pass
PHANTOM_MASS = 2.0  # in samples


class WeakForm(NamedTuple):
    """Sums over each fold, which is the first axis. Functions and sources are centred on all the samples."""

    counts: Floats  # (F,)
    stiffness: Floats  # (F, M, M): ∇ψ·∇ψ
    load: Floats  # (F, M, K): ψ times each source, or times ψ if there are none
    means: Floats  # (M,)
    phantoms: Floats  # (M, M): their part of the summed stiffness

    def unbridged(self, coefficients: Floats) -> float:
        """The share of a function's Dirichlet energy that falls on the phantoms, beyond what their mass explains."""
        whole = coefficients @ self.stiffness.sum(axis=0) @ coefficients
        return (
            float(coefficients @ self.phantoms @ coefficients / whole - 4 * PHANTOM_MASS / self.counts.sum())
            if whole > 0
            else 0.0
        )

    def tied(self, seams: Floats | float) -> "WeakForm":
        """With the mean stiffness of the seams."""
        return self._replace(stiffness=self.stiffness + self.counts[:, None, None] * seams)

    def held_out(self) -> tuple[Floats, Floats]:
        """The mean stiffness and load of each fold."""
        return self.stiffness / self.counts[:, None, None], self.load / self.counts[:, None, None]

    def training(self) -> tuple[Floats, Floats]:
        """The mean stiffness and load of all the other folds."""
        others = (self.counts.sum() - self.counts)[:, None, None]
        return (self.stiffness.sum(axis=0) - self.stiffness) / others, (self.load.sum(axis=0) - self.load) / others


class Sweep(NamedTuple):
    """What a pass over the samples needs besides its functions."""

    backend: Backend
    points: Floats  # centred, and in random order
    seams: Seams
    deadline: Deadline

    def fold_sums(self, sources: Floats, sums: Callable[[Floats], Sequence[Floats]]) -> list[list[Floats]]:
        """Each fold's count and its totals of `sums`, over as many of its samples as there is time for."""
        folds = np.arange(FOLDS + 1) * len(self.points) // FOLDS
        needed = -(-len(self.points) // (FOLDS * CHUNK))
        rounds = -(-needed // ROUND)
        length, totals = CHUNK * -(-needed // rounds), list[list[Floats]]()
        for done in range(rounds):
            if done and self.deadline.passed():
                break
            for fold, (start, end) in enumerate(pairwise(folds)):
                rows = slice(min(start + done * length, end), min(start + (done + 1) * length, end))
                chunks = _padded(self.points[rows], sources[rows], length, self.points[0])
                found: list[Any] = [chunks[..., 0].sum(), *sums(chunks)]
                totals[fold : fold + 1] = [[a + b for a, b in zip(totals[fold], found, strict=True)] if done else found]
        return totals


def assemble(sweep: Sweep, basis: Basis, sources: Floats | None) -> WeakForm:
    """Without sources, the load is the mass matrix."""
    backend, points, owners, directions = sweep.backend, sweep.points, basis.owners(), basis.directions(np)
    gather = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
    angles = directions.T @ directions

    def as_stiffness(products: Floats) -> Floats:
        return np.asarray(gather @ (gather @ (products * angles)).T)

    def sums(chunks: Floats) -> Sequence[Floats]:
        if backend.xp is np or len(points) * len(owners) ** 2 < LIGHT_PASS:
            products, *rest = _sums(np, lambda step, state, inputs: reduce(step, inputs, state), basis, chunks)
        else:
            found = _compiled_sums(cast(Hashable, backend))(*map_arrays(backend.asarray, (basis, chunks)))
            products, *rest = map(backend.to_numpy, found)
        return as_stiffness(products), *rest

    folds = sweep.fold_sums(points[:, :0] if sources is None else sources, sums)
    slopes = basis.evaluate(np, phantom_points(points))[1]
    form = centred_form(folds, as_stiffness(PHANTOM_MASS / len(slopes) * (slopes.T @ slopes)))
    return form.tied(sweep.seams.stiffness(lambda ends: basis.evaluate(np, ends)[0], points))


def _padded(points: Floats, sources: Floats, length: int, filler: Floats) -> Floats:
    """Chunks of one shape. A row holds a weight (0 for padding), a point and its sources."""
    table = np.zeros((length, 1 + points.shape[1] + sources.shape[1]))
    table[len(points) :, 1 : 1 + points.shape[1]] = filler
    table[: len(points)] = np.column_stack([np.ones(len(points)), points, sources])
    return table.reshape(-1, CHUNK, table.shape[1])


def centred_form(folds: Sequence[Sequence[Any]], phantoms: Floats) -> WeakForm:
    """From each fold's count, stiffness, load, sum of functions and sum of sources."""
    counts, stiffness, load, value_sums, source_sums = (np.array(part, float) for part in zip(*folds, strict=True))
    means, source_means = value_sums.sum(axis=0) / counts.sum(), source_sums.sum(axis=0) / counts.sum()
    source_sums -= counts[:, None] * source_means
    load -= means[:, None] * source_sums[:, None] + value_sums[:, :, None] * source_means
    return WeakForm(counts, stiffness + phantoms / FOLDS, load, means, phantoms)


def phantom_points(points: Floats) -> Floats:
    """Blurred samples. Without a little weight on them, a function could climb for free in a gap of the data."""
    first, second, third = points[np.random.default_rng(0).integers(len(points), size=(3, 1024))]
    return np.asarray(first + (second - third) / 2)


@lru_cache(maxsize=4)
def _compiled_sums(key: Hashable) -> Callable[..., tuple[Array, ...]]:
    """Kept for each backend, so that later passes of the same shape are not compiled again."""
    backend = cast(Backend, key)
    return backend.compile(partial(_sums, backend.xp, backend.scan))


def _sums(xp: Any, scan: Callable[..., tuple[Array, ...]], basis: Basis, chunks: Array) -> tuple[Array, ...]:
    split, owners = 1 + basis.linear.shape[0], basis.owners()
    functions, source_count = int(owners.max()) + 1, chunks.shape[2] - split

    def add(totals: tuple[Array, ...], rows: Array) -> tuple[Array, ...]:
        (values, slopes), weights = basis.evaluate(xp, rows[:, 1:split]), rows[:, 0]
        slopes, sources = weights[:, None] * slopes, rows[:, split:] if source_count else weights[:, None] * values
        parts = slopes.T @ slopes, values.T @ sources, weights @ values, xp.sum(sources, axis=0)
        return tuple(total + part for total, part in zip(totals, parts, strict=True))

    loads = source_count or functions
    shapes = (len(owners), len(owners)), (functions, loads), (functions,), (loads,)
    return scan(add, tuple(xp.zeros(shape) for shape in shapes), chunks)
