"""SOAP: Adam in the eigenbasis of the gradient's covariance along each axis of a weight array.

From Vyas and others, "SOAP: Improving and Stabilizing Shampoo using Adam". Its cost is linear in the weights, times
the length of an axis.
"""

from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array

MOMENTUM = 0.95
MEMORY = 0.99  # of the squared gradient


class Moments(NamedTuple):
    """Of one weight array. `mean` and `square` are in the eigenbasis."""

    mean: Array
    square: Array
    covariances: tuple[Array, ...]
    bases: tuple[Array, ...]


def resting(weights: Any) -> Moments:
    """In NumPy."""
    identities = tuple(np.eye(size, dtype=weights.dtype) for size in weights.shape)
    return Moments(0 * weights, 0 * weights, tuple(0 * identity for identity in identities), identities)


def direction(xp: Any, moments: Moments, gradient: Array, count: Array) -> tuple[Array, Moments]:
    """The step of unit rate, to be subtracted. `count` is the number of this step, from 1."""
    covariances, turned = [], gradient
    for covariance, basis in zip(moments.covariances, moments.bases, strict=True):
        rows = xp.reshape(turned, (basis.shape[0], -1))  # the axes that are turned already leave the product as it is
        covariances.append(MEMORY * covariance + rows @ rows.T)
        turned = rows.T @ basis
    turned = xp.reshape(turned, gradient.shape)
    mean = MOMENTUM * moments.mean + (1 - MOMENTUM) * turned
    square = MEMORY * moments.square + (1 - MEMORY) * turned * turned
    unbiased = xp.sqrt(1 - MEMORY**count) / (1 - MOMENTUM**count)
    step = unbiased * mean / (xp.sqrt(square) + 1e-4 * xp.sqrt(xp.mean(square)) + 1e-20)
    return _turn(xp, step, [basis.T for basis in moments.bases]), Moments(
        mean, square, tuple(covariances), moments.bases
    )


def refreshed(xp: Any, moments: Moments) -> Moments:
    """With the bases of the present covariances."""
    bases = []
    for covariance in moments.covariances:
        scaled = covariance / (xp.max(xp.abs(covariance)) + 1e-30)
        bases.append(xp.linalg.eigh(scaled + 1e-7 * xp.eye(scaled.shape[0], dtype=scaled.dtype))[1])
    changes = [old.T @ new for old, new in zip(moments.bases, bases, strict=True)]
    square = _turn(xp, moments.square, [change * change for change in changes])
    return Moments(_turn(xp, moments.mean, changes), square, moments.covariances, tuple(bases))


def _turn(xp: Any, array: Array, matrices: list[Array]) -> Array:
    """Each product takes the first axis and puts it last."""
    turned = array
    for matrix in matrices:
        turned = xp.reshape(turned, (matrix.shape[0], -1)).T @ matrix
    return xp.reshape(turned, array.shape)
