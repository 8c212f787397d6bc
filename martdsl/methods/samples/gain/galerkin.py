"""The `galerkin` method: the weak form on the user's basis, or on Hermite polynomials of the best degree."""

from collections.abc import Callable, Mapping
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.samples.folds import thinned
from martdsl.methods.samples.gain.cloud import Cloud
from martdsl.methods.samples.gain.kernels.basis import Surface
from martdsl.methods.samples.gain.kernels.frames import whitening
from martdsl.methods.samples.gain.kernels.scoring import Scorer, least
from martdsl.methods.samples.gain.weak_form import Sweep, WeakForm, centred_form, phantom_points
from martdsl.problem.place import Place, on_device, on_host
from martdsl.symbolic.outline import Floats

Functions = Callable[[Array], tuple[Array, Array]]  # centred points to values (n, M) and gradients (n, M, D)
MOST_POLYNOMIALS = 120
HIGHEST_DEGREE = 10
POLYNOMIAL_PHANTOMS = 5.0


def fit_galerkin(program: Program, cloud: Cloud, sweep: Sweep, sources: Floats) -> dict[str, Floats]:
    arrays = {"centre": cloud.centre}
    given = hasattr(program.module, "basis")
    if not given:
        arrays["whiten"] = whitening(thinned(cloud.points, 200_000))
    form = _assemble(program, arrays, sweep, sources, 0.0 if given else POLYNOMIAL_PHANTOMS)
    if not (np.isfinite(form.stiffness).all() and np.isfinite(form.load).all()):
        raise MartError("the basis or its gradient is not finite at a sample", cloud.span, "change `basis`")
    sizes = np.diag(form.stiffness.sum(axis=0)) / len(sources)
    # The slight penalty settles functions that are constant, or that the others span.
    penalty = np.where(sizes > 0, 1e-11 * sizes, 1.0)
    degrees = np.ones(len(sizes)) if given else _exponents(arrays["whiten"].shape[1]).sum(axis=1)[1:]
    columns = []
    for column in range(sources.shape[1]):
        single = form._replace(load=form.load[..., column, None])
        scorer = Scorer(*single.training(), *single.held_out())
        trials = [scorer.trial(np.where(degrees <= degree, penalty, np.inf)) for degree in np.unique(degrees)]
        columns.append(next(one for one in trials if not least(trials).beats(one, 1.0)).coefficients.mean(axis=0))
    return arrays | {"coefficients": np.column_stack(columns), "function_means": form.means}


def galerkin_surface(program: Program, arrays: Mapping[str, Floats]) -> Surface:
    functions, coefficients = _functions(on_host(program), arrays), arrays["coefficients"]

    def surface(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = functions(points)
        return (values - arrays["function_means"]) @ coefficients, coefficients.T @ gradients

    return surface


def stiffness_sum(xp: Any, gradients: Array) -> Array:
    """Of gradients (..., n, M, D), over their n points."""
    flat = xp.reshape(xp.moveaxis(gradients, -2, -3), (*gradients.shape[:-3], gradients.shape[-2], -1))
    return flat @ flat.mT


def _assemble(program: Program, arrays: Mapping[str, Floats], sweep: Sweep, sources: Floats, mass: float) -> WeakForm:
    backend, xp, points = program.backend, program.backend.xp, sweep.points
    functions, split = _functions(on_device(program), arrays), 1 + points.shape[1]

    @backend.compile
    def sums(rows: Array) -> tuple[Array, ...]:
        (values, gradients), weights = functions(rows[:, 1:split]), rows[:, :1]
        loads, stiffness = rows[:, split:], stiffness_sum(xp, weights[..., None] * gradients)
        return stiffness, values.T @ loads, xp.sum(weights * values, axis=0), xp.sum(loads, axis=0)

    def totals(chunks: Floats) -> list[Floats]:
        parts = [sums(backend.asarray(chunk)) for chunk in chunks]
        return [np.sum(list(map(backend.to_numpy, part)), axis=0) for part in zip(*parts, strict=True)]

    folds, on_the_host = sweep.fold_sums(sources - sources.mean(axis=0), totals), _functions(on_host(program), arrays)
    phantoms = np.zeros_like(folds[0][1])
    if mass:
        gradients = on_the_host(phantom_points(points))[1]
        phantoms = mass * stiffness_sum(np, gradients) / len(gradients)
    return centred_form(folds, phantoms).tied(sweep.seams.stiffness(lambda ends: on_the_host(ends)[0], points))


def _functions(place: Place, arrays: Mapping[str, Floats]) -> Functions:
    if "whiten" in arrays:
        return _hermite(place, arrays["whiten"])
    centre = place.put(arrays["centre"])
    return lambda points: (place.module.basis(points + centre), place.module.basis_gradient(points + centre))


def _exponents(rank: int) -> Floats:
    """Of all polynomials up to the highest degree that is affordable, by degree, the constant first."""
    top = max(p for p in range(1, HIGHEST_DEGREE + 1) if p == 1 or comb(rank + p, p) <= MOST_POLYNOMIALS)
    factors = [chosen for degree in range(top + 1) for chosen in combinations_with_replacement(range(rank), degree)]
    return np.array([np.bincount(np.array(chosen, int), minlength=rank) for chosen in factors])


def _hermite(place: Place, whiten: Floats) -> Functions:
    """Orthonormal under a Gaussian of the samples' covariance. Each one's derivatives are multiples of lower ones."""
    xp, exponents = place.xp, _exponents(whiten.shape[1])
    position = {tuple(exponent): index for index, exponent in enumerate(exponents)}
    units = np.eye(whiten.shape[1], dtype=int)
    lowered = np.array([[position.get(tuple(exponent - unit), 0) for unit in units] for exponent in exponents])
    levels = []
    for degree in range(1, int(exponents.sum(axis=1).max()) + 1):
        rows = np.flatnonzero(exponents.sum(axis=1) == degree)
        axes = exponents[rows].argmax(axis=1)
        parents, powers = lowered[rows, axes], exponents[rows, axes]
        parts = whiten[:, axes] / np.sqrt(powers), parents, np.sqrt(1 - 1 / powers), lowered[parents, axes]
        levels.append([place.put(part) for part in parts])
    lower, factors, back = place.put(lowered[1:]), place.put(np.sqrt(exponents[1:])), place.put(whiten.T)

    def functions(points: Array) -> tuple[Array, Array]:
        values = xp.ones_like(points[:, :1])
        for directions, parents, weights, grandparents in levels:
            higher = (points @ directions) * values[:, parents] - weights * values[:, grandparents]
            values = xp.concat([values, higher], axis=1)
        return values[:, 1:], (values[:, lower] * factors) @ back

    return functions
