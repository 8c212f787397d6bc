"""The weak form's sums over each fold of the samples: the one pass whose cost grows with their number."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from martdsl.backend import Array, Backend
from martdsl.poisson.basis import Basis
from martdsl.process.place import map_arrays
from martdsl.symbolic.outline import Floats

FOLDS = 10
STUDENT_95 = 2.262  # for FOLDS - 1 degrees of freedom
CHUNK = 512  # rows whose slopes stay in the cache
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

    def held_out(self) -> tuple[Floats, Floats]:
        """The mean stiffness and load of each fold."""
        return self.stiffness / self.counts[:, None, None], self.load / self.counts[:, None, None]

    def training(self) -> tuple[Floats, Floats]:
        """The mean stiffness and load of all the other folds."""
        others = (self.counts.sum() - self.counts)[:, None, None]
        return (self.stiffness.sum(axis=0) - self.stiffness) / others, (self.load.sum(axis=0) - self.load) / others


def assemble(backend: Backend, basis: Basis, points: Floats, sources: Floats | None) -> WeakForm:
    """Without sources, the load is the mass matrix."""
    owners, directions = basis.owners(), basis.directions(np)
    gather = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
    angles, on_device = directions.T @ directions, map_arrays(backend.asarray, basis)

    sums = _compiled_sums(cast(Hashable, backend))

    def as_stiffness(products: Floats) -> Floats:
        return np.asarray(gather @ (gather @ (products * angles)).T)

    folds = []
    for chunks in fold_chunks(points, points[:, :0] if sources is None else sources):
        products, *rest = map(backend.to_numpy, sums(on_device, backend.asarray(chunks)))
        folds.append((chunks[..., 0].sum(), as_stiffness(products), *rest))
    slopes = basis.evaluate(np, phantom_points(points))[1]
    return centred_form(folds, as_stiffness(PHANTOM_MASS * slopes.T @ slopes / len(slopes)))


def fold_chunks(points: Floats, sources: Floats) -> Iterator[Floats]:
    """Runs of consecutive samples, all of one shape. A row holds a weight (0 for padding), a point and its sources."""
    chunks = -(-len(points) // (FOLDS * CHUNK))
    for rows in np.array_split(np.arange(len(points)), FOLDS):
        table = np.zeros((chunks * CHUNK, 1 + points.shape[1] + sources.shape[1]))
        table[:, 1 : 1 + points.shape[1]] = points[0]
        table[: len(rows)] = np.column_stack([np.ones(len(rows)), points[rows], sources[rows]])
        yield table.reshape(chunks, CHUNK, -1)


def centred_form(folds: Sequence[tuple[Any, ...]], phantoms: Floats) -> WeakForm:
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


def jackknife_error(replicates: Floats) -> Floats:
    """The 95% half-width from estimates that each leave out one fold, along the first axis."""
    return np.asarray(STUDENT_95 * np.sqrt(FOLDS - 1) * replicates.std(axis=0))


def enclosing(value: Floats, replicates: Floats) -> Floats:
    """The half-width around `value` that reaches over the replicates' own interval, and so holds its bias too."""
    return np.asarray(np.abs(value - replicates.mean(axis=0)) + jackknife_error(replicates))


@lru_cache(maxsize=4)
def _compiled_sums(key: Hashable) -> Callable[..., tuple[Array, ...]]:
    """Kept for each backend, so that later passes of the same shape are not compiled again."""
    backend = cast(Backend, key)
    xp = backend.xp

    def sums(basis: Basis, chunks: Array) -> tuple[Array, ...]:
        split, owners = 1 + basis.linear.shape[0], basis.owners()
        functions, source_count = int(owners.max()) + 1, chunks.shape[2] - split

        def add(totals: tuple[Array, ...], rows: Array) -> tuple[Array, ...]:
            values, slopes = (rows[:, :1] * part for part in basis.evaluate(xp, rows[:, 1:split]))
            sources = rows[:, split:] if source_count else values
            parts = slopes.T @ slopes, values.T @ sources, xp.sum(values, axis=0), xp.sum(sources, axis=0)
            return tuple(total + part for total, part in zip(totals, parts, strict=True))

        loads = source_count or functions
        shapes = (len(owners), len(owners)), (functions, loads), (functions,), (loads,)
        return backend.scan(add, tuple(xp.zeros(shape) for shape in shapes), chunks)

    return backend.compile(sums)
