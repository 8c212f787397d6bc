"""The lowest eigenvalues of minus the operator, by shifting and inverting in a block Krylov space.

A block finds every copy of a repeated level, and costs little more than a vector, since the factors are read once.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.elements.function import MeshFunction
from martdsl.methods.elements.galerkin import Galerkin
from martdsl.methods.elements.matrices import Factors, Form
from martdsl.methods.elements.solvers.answer import Answer, Influence, NoSolutionError
from martdsl.symbolic.outline import Floats

SPARE_MODES = 2  # beyond those asked for: they complete a repeated level, and show the gap
WIDEST_BLOCK = 12
SHIFTS = 24  # the most factorisations for one spectrum
SENSITIVE = {1: 1e-13, 2: 1e-10, 3: 1e-8}  # residuals to aim at with a drift, which can magnify them many times
SAME_LEVEL = 1e-7  # relative to the distance from the shift

type Complex = NDArray[np.complex128]


class Modes(NamedTuple):
    eigenvalues: Complex  # by their real parts
    vectors: Floats  # (unknowns, modes); a complex pair gives its real and its imaginary part
    factors: Factors


def solve_spectrum(galerkin: Galerkin, earlier: Answer | None, tol: float) -> Answer:
    operator, space = galerkin.operator, galerkin.space
    eigenvalue = operator.outline.eigenvalue
    _, jacobian = galerkin.linearised(np.zeros(galerkin.pattern.size))
    mass = galerkin.eigenvalue_mass
    start = None if earlier is None else earlier.function.on(space.cells).reshape(-1, galerkin.pattern.size).T
    count = (eigenvalue and eigenvalue.modes) or 1
    modes = lowest_modes(galerkin, jacobian, mass, count, tol, start, None if earlier is None else earlier.eigenvalues)

    def adjoint(sources: Floats, times: Floats) -> list[Influence]:
        return [Influence(0.0, 0.0, modes.factors.solve(galerkin.free(sources), transposed=True))]

    return Answer(galerkin, MeshFunction.steady(space.cells, modes.vectors.T), adjoint, modes.eigenvalues)


def aligned(answer: Answer, like: Answer) -> Answer:
    """With the other's signs, and its basis within each level that the two cannot split."""
    levels, others, galerkin = answer.eigenvalues, like.eigenvalues, answer.galerkin
    assert levels is not None and others is not None
    count = min(len(levels), len(others))
    vectors, goals = (
        each.reshape(-1, galerkin.pattern.size)[:count]
        for each in (answer.function.values[0], like.function.on(galerkin.space.cells))
    )
    weighted = (galerkin.norm @ vectors.T).T
    gram, overlaps, moved = weighted @ vectors.T, weighted @ goals.T, np.abs(levels[:count] - others[:count])
    turned = vectors.copy()
    for k in range(count):
        same = np.abs(others[:count].real - others[k].real) <= 10 * (moved + moved[k]) + SAME_LEVEL * np.ptp(
            others.real
        )
        turned[k] = np.linalg.solve(gram[np.ix_(same, same)], overlaps[same, k]) @ vectors[same]
    return replace(answer, function=MeshFunction.steady(galerkin.space.cells, turned))


def lowest_modes(
    galerkin: Galerkin,
    jacobian: Form,
    mass: Form,
    count: int,
    tol: float,
    start: Floats | None = None,
    near: Complex | None = None,
) -> Modes:
    """The shift stays below the spectrum, and moves up to it. `start` and `near` are a coarser mesh's."""
    wanted, rng = count + SPARE_MODES, np.random.default_rng(0)
    width = wanted if start is not None else min(wanted + 1, WIDEST_BLOCK)
    shift = _floor(galerkin, jacobian, mass) if near is None else _below(near.real, count)
    block = rng.normal(size=(galerkin.pattern.size, width))
    block[:, 0] = 1
    if start is not None:
        block[:, : start.shape[1]] = start / np.abs(start).max(axis=0) + 1e-4 * block[:, : start.shape[1]]
    enough, equation = min(tol * 1e-3, 1e-6), galerkin.operator.outline.equation
    aim = enough if equation and equation.self_adjoint else min(enough, SENSITIVE[galerkin.space.dimension])
    for _ in range(SHIFTS):
        factors = galerkin.factorised(jacobian, -shift, mass)
        inverses, vectors, misses = _krylov(galerkin, factors, mass, block, wanted, count, aim)
        eigenvalues = shift + 1 / inverses
        order = np.lexsort((-eigenvalues.imag, eigenvalues.real))[:wanted]
        eigenvalues, vectors, misses = eigenvalues[order], vectors[:, order], misses[order]
        if len(eigenvalues) < count:
            raise NoSolutionError
        vectors = np.where(eigenvalues.imag < 0, vectors.imag, vectors.real)
        lowest, spread = eigenvalues[0].real, np.ptp(eigenvalues.real)
        if misses[:count].max() * aim <= enough and shift < lowest < shift + 30 * max(spread, abs(lowest)):
            return Modes(eigenvalues, _orthonormal(galerkin, vectors, eigenvalues, shift), factors)
        block, factors = np.column_stack([vectors, rng.normal(size=len(vectors))]), None  # type: ignore[assignment]
        shift = min(_below(eigenvalues.real, count), lowest - abs(lowest - shift) * (2 if lowest < shift else 0.03))
    raise NoSolutionError


def _below(levels: Floats, count: int) -> float:
    return float(levels[0] - max(0.1 * np.ptp(levels), 1e-3 * abs(levels[0])))


def _floor(galerkin: Galerkin, jacobian: Form, mass: Form) -> float:
    """Below the least potential, by the rate of the slowest diffusion across the mesh."""
    inner = galerkin.space.inner
    gains, weights = (form.coefficients[:, :inner, ..., 0].sum(axis=(2, 3)) for form in (jacobian, mass))
    heavy = weights > 0
    if not heavy.any():
        raise NoSolutionError
    rates = galerkin.stiffness.sum(axis=(0, 2))[heavy.any(axis=1)] / weights.sum(axis=1)[heavy.any(axis=1)]
    return float(np.min(-gains[heavy] / weights[heavy]) - rates.min() / len(rates) ** (2 / galerkin.space.dimension))


def _krylov(
    galerkin: Galerkin, factors: Factors, mass: Form, block: Floats, wanted: int, count: int, tol: float
) -> tuple[Complex, Complex, Floats]:
    """Ritz's values of the inverse and their vectors, and their residuals over the tolerance."""
    space = galerkin.space
    masses = galerkin.typical_weights.sum(axis=1)
    masses = np.maximum(masses, 1e-8 * masses.max() * np.minimum(space.volumes / space.volumes[masses.argmax()], 1))
    lumped = space.gathered(np.broadcast_to(masses[:, None], (galerkin.shape[0], *space.cells.dofs.shape)))
    scales = np.sqrt(lumped / lumped.max()).reshape(-1, 1)

    def applied(columns: Floats) -> Floats:
        galerkin.check_time()
        return scales * factors.solve(galerkin.free(mass @ (columns / scales)))

    most = min(
        len(block) - len(galerkin.held.unknowns),
        max(16 * block.shape[1], 3 * wanted)
        if space.dimension == 3
        else max(40 * block.shape[1], 5 * wanted) // (1 + (wanted > 12) * 3),
    )
    basis, images = np.empty((most + block.shape[1], len(block))), np.empty((most + block.shape[1], len(block)))
    projected, size, block = np.zeros((len(basis), len(basis))), 0, applied(scales * block)
    while True:
        for _ in range(2):
            before = np.linalg.norm(block, axis=0) + 1e-300
            block = (block - basis[:size].T @ (basis[:size] @ block)) / before
            squares, turn = np.linalg.eigh(block.T @ block)
            kept = squares > max(1e-13 * squares.max(initial=0), 1e-26)
            block = block @ (turn[:, kept] / np.sqrt(squares[kept]))
        new = slice(size, size + block.shape[1])
        size, exhausted = new.stop, not block.shape[1]
        if not size or not np.isfinite(block).all():
            raise NoSolutionError
        if not exhausted:
            basis[new], block = block.T, applied(block)
            images[new] = block.T
            projected[:size, new], projected[new, :size] = basis[:size] @ block, basis[new] @ images[:size].T
        last = exhausted or size >= most
        if last or (size >= 2 * wanted and (space.dimension == 3 or size // max(block.shape[1], 1) % 3 == 0)):
            inverses, shares = np.linalg.eig(projected[:size, :size])
            chosen = np.argsort(-np.abs(inverses))[: wanted + 2]
            inverses, shares = inverses[chosen].astype(complex), shares[:, chosen].astype(complex)
            vectors, mapped = (
                each[:size].T @ shares.real + 1j * (each[:size].T @ shares.imag) for each in (basis, images)
            )
            misses = np.linalg.norm(mapped / inverses - vectors, axis=0) / tol
            if last or misses[np.argsort((1 / inverses).real)[:count]].max() <= 1:
                return inverses, mapped / inverses / scales, misses


def _orthonormal(galerkin: Galerkin, vectors: Floats, eigenvalues: Complex, shift: float) -> Floats:
    """Each has unit norm, and is orthogonal to the others of its level."""
    vectors = vectors / np.abs(vectors).max(axis=0)
    weighted = galerkin.norm @ vectors
    for k, level in enumerate(eigenvalues):
        for j in np.flatnonzero(np.abs(eigenvalues[:k] - level) < SAME_LEVEL * abs(level - shift)):
            overlap = weighted[:, j] @ vectors[:, k]
            vectors[:, k] -= overlap * vectors[:, j]
            weighted[:, k] -= overlap * weighted[:, j]
        norm = np.sqrt(weighted[:, k] @ vectors[:, k]) * (np.sign(weighted[:, k].sum()) or 1)
        vectors[:, k] /= norm
        weighted[:, k] /= norm
    return vectors
