"""Kalman's gain from a cloud of particles: the ensemble filter, localisation, and the bias of a linear update."""

from typing import Any, NamedTuple

from martdsl.backend import Array

LOCALISE_ABOVE = 0.02  # dimensions for each particle, from which chance correlations add up to more than real ones


class Moments(NamedTuple):
    """Of each filter's weighted particles and their innovations."""

    offsets: Array  # (filters, n, D)
    middle: Array  # (filters, 1, m): the mean innovation
    scatter: Array  # (filters, n, m): the innovations less that
    cross: Array  # (filters, m, D)
    spread: Array  # (filters, m, m)
    variances: Array  # (filters, D)


def moments_of(xp: Any, states: Array, weights: Array, innovations: Array) -> Moments:
    row = weights[:, None]
    offsets, middle = states - row @ states, row @ innovations
    scatter = innovations - middle
    row = unbiased(row)
    weighted = scatter.mT * row
    return Moments(offsets, middle, scatter, weighted @ offsets, weighted @ scatter, (row @ (offsets * offsets))[:, 0])


def unbiased(row: Array) -> Array:
    """Weights (filters, 1, n) with Bessel's correction."""
    return row / (1 - row @ row.mT + 1e-12)


def ensemble_update(xp: Any, moments: Moments) -> tuple[Array, Array]:
    """The square-root filter, which is the constant-gain feedback integrated in closed form.

    Gives each particle's move, and the logarithm of the Gaussian evidence (filters, 1), without its constant.
    """
    offsets, middle, scatter, cross, spread, variances = moments
    sizes, shape = xp.linalg.diagonal(spread), offsets.shape
    cross, spread = localised(xp, cross, sizes, variances, shape), localised(xp, spread, sizes, sizes, shape)
    sizes, axes = modes_of(xp, xp.eye(spread.shape[-1]) + spread)
    sizes, gain, middle = sizes[:, None], axes.mT @ cross, middle @ axes
    moves = -(middle / sizes) @ gain - scatter @ ((axes / (sizes + xp.sqrt(sizes))) @ gain)
    return moves, -xp.sum(middle**2 / sizes + xp.log(sizes), axis=2) / 2


def linear_bias(xp: Any, moments: Moments, weights: Array, logs: Array, dimension: int) -> Array:
    """(D,): how far a linear update is from Bayes's rule, in the means, the deviations or the evidence.

    The first two are in posterior standard deviations.
    Weights cannot take in a whole reading in many dimensions, but they can take in any one of its entries, whose
    log-likelihoods are `logs` (filters, n, m). So both rules take each entry alone, and their differences are added.
    """
    offsets, variances = moments.offsets[..., :dimension], moments.variances[:, None, :dimension] + 1e-300
    top = xp.max(logs, axis=1, keepdims=True)
    products = (xp.exp(xp.clip(logs - top, min=-700.0)) * weights[..., None]).mT
    masses = xp.sum(products, axis=2, keepdims=True) + 1e-300
    shifts = products @ offsets / masses
    bessel = xp.sum(unbiased(weights[:, None]), axis=2, keepdims=True)
    narrowing = bessel * (products @ (offsets * offsets) / masses - shifts**2) - variances
    cross, totals = moments.cross[..., :dimension], 1 + xp.linalg.diagonal(moments.spread)[..., None]
    left = xp.maximum(variances - xp.max(cross**2 / totals, axis=1, keepdims=True), 1e-6 * variances)
    means = xp.sum((shifts + cross * moments.middle.mT / totals) / xp.sqrt(left), axis=1)
    deviations = xp.sum((narrowing + cross**2 / totals) / (2 * left), axis=1)
    constants = weights[:, None] @ (logs + (moments.scatter + moments.middle) ** 2 / 2)
    gaussian = constants.mT - (moments.middle.mT**2 / totals + xp.log(totals)) / 2
    evidence = xp.mean(xp.sum(top.mT + xp.log(masses) - gaussian, axis=1)) / logs.shape[2] ** 0.5
    return xp.maximum(xp.maximum(xp.abs(xp.mean(means, axis=0)), xp.abs(xp.mean(deviations, axis=0))), xp.abs(evidence))


def localised(xp: Any, covariance: Array, left: Array, right: Array, shape: tuple[int, ...]) -> Array:
    """Each entry is scaled by the share of it that is signal, as all the filters together see it.

    So no geometry is needed: what the dynamics have not linked has no gain. `left` and `right` are the variances.
    """
    filters, count, size = shape
    if size < LOCALISE_ABOVE * count:
        return covariance
    squares = xp.mean(covariance / (xp.sqrt(left[..., None] * right[:, None]) + 1e-300), axis=0) ** 2
    noise = (1 - squares) ** 2 / count + 1e-300
    signal = xp.clip(squares - 4 * noise / filters, min=0.0)  # less two standard errors
    return covariance * (signal / (signal + noise))


def modes_of(xp: Any, total: Array) -> tuple[Array, Array]:
    """Of the innovations' covariance, which holds the sensors' unit noise whatever localising has done."""
    sizes, axes = xp.linalg.eigh(finite(xp, total))
    return xp.clip(sizes, min=1.0), axes


def finite(xp: Any, array: Array) -> Array:
    return xp.where(xp.isfinite(array), array, 0.0)
