"""Lagrange polynomials of any order on the unit cube or simplex, and Gauss quadrature on it and its faces.

A jet lists a function's value, its gradient, and the upper triangle of its Hessian.
"""

from functools import cache, cached_property
from itertools import product

import numpy as np
from numpy.polynomial import legendre

from martdsl.symbolic.outline import Floats, Indices


@cache
def pairs(dimension: int) -> tuple[Indices, Indices]:
    """The Hessian's entries in a jet."""
    rows, columns = np.triu_indices(dimension)
    return rows, columns


@cache
def hessian_places(dimension: int) -> Indices:
    """(D, D): where each entry of the Hessian stands in a jet."""
    places = np.zeros((dimension, dimension), np.intp)
    places[pairs(dimension)] = places[pairs(dimension)[::-1]] = 1 + dimension + np.arange(len(pairs(dimension)[0]))
    return places


def jet_size(dimension: int) -> int:
    return 1 + dimension + len(pairs(dimension)[0])


class Element:
    """Each polynomial is a product of factors in one coordinate: Cartesian on a cube, barycentric on a simplex."""

    def __init__(self, simplex: bool, dimension: int, order: int) -> None:
        self.simplex, self.dimension, self.order = simplex, dimension, order
        indices = np.array(list(product(range(order + 1), repeat=dimension)))
        if simplex:
            indices = indices[indices.sum(axis=1) <= order]
            self.indices = np.column_stack([order - indices.sum(axis=1), indices])
            self.nodes = indices / order
            self._slopes = np.vstack([-np.ones(dimension), np.eye(dimension)])
            self.normals = -self._slopes
            on_face = self.indices.T == 0
        else:
            self.indices = indices
            self.nodes = _lobatto(order)[indices]
            self._slopes = np.eye(dimension)
            self.normals = np.repeat(np.eye(dimension), 2, axis=0) * np.tile([-1, 1], dimension)[:, None]
            on_face = np.array([indices[:, axis] == end for axis in range(dimension) for end in (0, order)])
        self.size = len(indices)
        self.face_nodes = np.array([np.flatnonzero(row) for row in on_face])
        self.centre = self.nodes.mean(axis=0)

    @cached_property
    def _rules(self) -> tuple[Floats, Floats, Floats, Floats]:
        size = self.dimension
        count = self.order + (1 if size == 3 or self.simplex else 2)
        inner, weights = _rule(self.simplex, size, count)
        flat, face_weights = _rule(self.simplex, size - 1, count)
        if self.simplex:
            faces = [np.insert(_barycentric(flat), face, 0, axis=1)[:, 1:] for face in range(size + 1)]
        else:
            faces = [np.insert(flat, axis, end, axis=1) for axis in range(size) for end in (0, 1)]
        return inner, weights, np.array(faces), face_weights

    @property
    def weights(self) -> Floats:
        return self._rules[1]

    @property
    def face_weights(self) -> Floats:
        return self._rules[3]

    @cached_property
    def points(self) -> Floats:
        """The inner quadrature points, then those of each face."""
        return np.vstack([self._rules[0], *self._rules[2]])

    @cached_property
    def table(self) -> Floats:
        return self.jets(self.points)

    def jets(self, points: Floats, order: int = 2) -> Floats:
        """(n, jet, polynomials), up to derivatives of this order."""
        coordinates = self.coordinates(points)
        count, size = coordinates.shape[1], self.dimension
        factors = [
            self._factors(column)[:, :, index] for column, index in zip(coordinates.T, self.indices.T, strict=True)
        ]

        def derivative(*axes: int) -> Floats:
            return np.asarray(np.prod([factors[k][axes.count(k)] for k in range(count)], axis=0))

        rows = [derivative()]
        if order > 0:
            rows += list(np.tensordot(self._slopes, [derivative(k) for k in range(count)], (0, 0)))
        if order > 1:
            second = {(k, m): derivative(k, m) for k in range(count) for m in range(k, count)}
            for i, j in zip(*pairs(size), strict=True):
                shares = np.outer(self._slopes[:, i], self._slopes[:, j])
                rows.append(sum(shares[k, m] * second[min(k, m), max(k, m)] for k, m in np.argwhere(shares)))
        return np.stack(rows, axis=1)

    def coordinates(self, points: Floats) -> Floats:
        return _barycentric(points) if self.simplex else points

    def depth(self, points: Floats) -> Floats:
        """How far inside each point lies; negative outside."""
        far = 1 - points.sum(axis=-1) if self.simplex else 1 - points.max(axis=-1)
        return np.asarray(np.minimum(points.min(axis=-1), far))

    def _factors(self, coordinate: Floats) -> Floats:
        """(3, n, order + 1): each factor in one coordinate, with two derivatives."""
        return np.asarray(legendre.legvander(2 * coordinate - 1, self.order) @ _factor_series(self.simplex, self.order))

    @cache  # noqa: B019 - elements are few, and live as long as the process
    def tails(self, degrees: int) -> Floats:
        """(D, inner points, polynomials): each slope's part in its top degrees, times the root of the weights."""
        inner, root = self._rules[0], np.sqrt(self.weights)[:, None]
        series = legendre.legvander(2 * inner - 1, self.order)
        powers = self.indices[:, 1:] if self.simplex else self.indices
        modes = root * np.prod([series[:, axis, powers[:, axis]] for axis in range(self.dimension)], axis=0)
        parts = []
        for axis in range(self.dimension):
            slopes = root * self.table[: len(inner), 1 + axis]
            lower = modes[:, (powers.sum(axis=1) if self.simplex else powers[:, axis]) < self.order - degrees]
            lower = np.linalg.qr(lower)[0] if self.simplex else lower / np.linalg.norm(lower, axis=0)
            parts.append(slopes - lower @ (lower.T @ slopes))
        return np.array(parts)

    @cached_property
    def viscosities(self) -> Floats:
        """(3 D, polynomials, polynomials): diffusion along each axis on the top degree alone, on all, and on all away
        from the faces, where it would act as a wall."""
        inner, slopes = self._rules[0], self.tails(self.order)
        bubble = _barycentric(inner).prod(axis=1) if self.simplex else inner.T * (1 - inner.T)
        parts = np.concatenate([self.tails(1), slopes, slopes * np.sqrt(bubble / bubble.max())[..., None]])
        return np.asarray(parts.transpose(0, 2, 1) @ parts)


@cache
def element_of(simplex: bool, dimension: int, order: int) -> Element:
    return Element(simplex, dimension, order)


def _barycentric(points: Floats) -> Floats:
    return np.concatenate([1 - points.sum(axis=-1, keepdims=True), points], axis=-1)


@cache
def _lobatto(order: int) -> Floats:
    inner = np.real(legendre.legroots(legendre.legder(np.eye(order + 1)[-1])))
    return np.concatenate([[0], (1 + inner) / 2, [1]])


@cache
def _factor_series(simplex: bool, order: int) -> Floats:
    """(3, degree, factor): Legendre's coefficients of the factors, and of their two derivatives."""
    nodes = _lobatto(order)
    values = np.eye(order + 1)
    if simplex:  # Silvester's: factor k is 1 at k/order, and 0 at the multiples below
        steps = (order * nodes[:, None] - np.arange(order)) / np.arange(1, order + 1)
        values = np.cumulative_prod(steps, axis=1, include_initial=True)
    series = np.linalg.solve(legendre.legvander(2 * nodes - 1, order), values)
    derived = [legendre.legder(series, times, scl=2) for times in range(3)]
    return np.array([np.pad(part, ((0, order + 1 - len(part)), (0, 0))) for part in derived])


def _rule(simplex: bool, dimension: int, count: int) -> tuple[Floats, Floats]:
    """A product of Gauss rules, collapsed for a simplex."""
    points, weights = np.zeros((1, 0)), np.ones(1)
    for axis in range(dimension):
        nodes, masses = _gauss_jacobi(count, axis if simplex else 0)
        new = np.tile(nodes, len(points))[:, None]
        points = np.hstack([np.repeat(points, count, axis=0) * (1 - new if simplex else 1), new])
        weights = np.outer(weights, masses).ravel()
    return points, weights


def _gauss_jacobi(count: int, power: int) -> tuple[Floats, Floats]:
    """On [0, 1] with the weight (1 - x)^power, by Golub and Welsch. SciPy's is slow to import."""
    k = np.arange(1, count)
    sums = 2 * k + power
    diagonal = np.append(-power / (power + 2), -(power**2) / (sums * (sums + 2)))
    beside = 2 * k * (k + power) / (sums * np.sqrt(sums**2 - 1.0))
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    return (1 + nodes) / 2, vectors[0] ** 2 / (power + 1)
