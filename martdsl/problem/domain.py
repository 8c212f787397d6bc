"""The geometry of a domain: its faces, the distance to each and their normals."""

from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats, Region

FAR = 1e100  # the distance to a side that is not there; squares of it stay finite


class Ball(NamedTuple):
    columns: slice
    centre: Floats
    radius: float


class Faces(NamedTuple):
    """The lower and upper walls of each coordinate, if there are any walls, then the balls, then the cuts."""

    gaps: Array  # (n, F): distances, negative outside
    curved: Array  # (n, balls + cuts, D): the outward normals of those faces


class Domain:
    """Points may carry time as a last column, which the geometry ignores and keeps."""

    def __init__(self, place: Place, open_boxes: bool = False) -> None:
        """With `open_boxes`, boxes are far wider than the solution: they keep their walls, and count as unbounded."""
        self.open_boxes = open_boxes
        self.xp, self.module, factors = place.xp, place.module, place.outline.factors
        self.dimension = place.outline.dimension
        self.lower = np.concatenate([factor.lower for factor in factors]).astype(float)
        self.upper = np.concatenate([factor.upper for factor in factors]).astype(float)
        shapes = np.concatenate([[factor.shape] * len(factor.lower) for factor in factors])
        self.periodic, boxed = shapes == "periodic", shapes == "box"
        self.finite = np.isfinite(self.upper - self.lower) & (not open_boxes)
        ends = np.cumsum([len(factor.lower) for factor in factors])
        self.columns = [slice(int(end) - len(f.lower), int(end)) for f, end in zip(factors, ends, strict=True)]
        self.balls = [
            Ball(columns, (factor.lower + factor.upper) / 2, float(factor.upper[0] - factor.lower[0]) / 2)
            for factor, columns in zip(factors, self.columns, strict=True)
            if factor.shape == "ball"
        ]
        self.cuts = _conjuncts(place.outline.region)
        walled = np.concatenate([boxed & np.isfinite(self.lower), boxed & np.isfinite(self.upper)])
        self.wall_count = len(walled) if walled.any() else 0
        self.present = np.append(walled[: self.wall_count], np.ones(len(self.balls) + len(self.cuts), bool))
        floor, ceiling = np.split(walled, 2)
        self.floor = place.put(np.where(floor, self.lower, -FAR))
        self.ceiling = place.put(np.where(ceiling, self.upper, FAR))
        self.centres = [place.put(ball.centre) for ball in self.balls]
        self._periodic = place.put(self.periodic)
        self._origin = place.put(np.where(self.periodic, self.lower, 0.0))
        self._period = place.put(np.where(self.periodic, self.upper - self.lower, 1.0))

    @property
    def has_faces(self) -> bool:
        return len(self.present) > 0

    def faces(self, x: Array) -> Faces:
        xp, space = self.xp, x[:, : self.dimension]
        gaps = [space - self.floor, self.ceiling - space] if self.wall_count else [space[:, :0]]
        normals = [space[:, None, :][:, :0]]
        for ball, centre in zip(self.balls, self.centres, strict=True):
            offset = space[:, ball.columns] - centre
            distance = xp.sqrt(xp.sum(offset**2, axis=1, keepdims=True)) + 1e-30 * ball.radius
            gaps.append(ball.radius - distance)
            normals.append(self.embed(offset / distance, ball.columns)[:, None])
        if self.cuts:
            slopes = self.module.cuts_gradient(x)[:, :, : self.dimension]
            steepness = xp.sqrt(xp.sum(slopes**2, axis=2))
            steepness = xp.where(steepness > 0, steepness, 1 / FAR)
            distances, directions = self.module.cuts(x) / steepness, -slopes / steepness[:, :, None]
            for cut in self.cuts:
                gap, normal = self._deciding_part(cut, distances, directions)
                gaps.append(gap[:, None])
                normals.append(normal[:, None])
        return Faces(xp.concat(gaps, axis=1), xp.concat(normals, axis=1))

    def _deciding_part(self, region: Region | int, distances: Array, directions: Array) -> tuple[Array, Array]:
        if isinstance(region, int):
            return distances[:, region], directions[:, region]
        gap, normal = self._deciding_part(region.parts[0], distances, directions)
        for part in region.parts[1:]:
            other_gap, other_normal = self._deciding_part(part, distances, directions)
            decides = other_gap < gap if region.join == "and" else other_gap > gap
            gap, normal = self.xp.where(decides, other_gap, gap), self.xp.where(decides[:, None], other_normal, normal)
        return gap, normal

    def embed(self, vectors: Array, columns: slice, width: int | None = None) -> Array:
        """Pads the last axis with zeros around `columns`."""
        after = (width or self.dimension) - columns.stop
        if columns.start == 0 and after == 0:
            return vectors
        zeros = [self.xp.zeros((*vectors.shape[:-1], count)) for count in (columns.start, after)]
        return self.xp.concat([zeros[0], vectors, zeros[1]], axis=-1)

    def along_normals(self, faces: Faces, amounts: Array) -> Array:
        """The sum of the faces' outward normals, each times its amount (n, F)."""
        total = self.xp.sum(amounts[:, self.wall_count :, None] * faces.curved, axis=1)
        if self.wall_count:
            total = total + amounts[:, self.dimension : self.wall_count] - amounts[:, : self.dimension]
        return total

    def clearance(self, x: Array) -> Array:
        """The distance to the nearest face, negative outside."""
        return self.xp.min(self.faces(x).gaps, axis=1) if self.has_faces else self.xp.full(x.shape[:1], FAR)

    def moved(self, x: Array, step: Array) -> Array:
        """x after a step in space, wrapped round the periodic sides."""
        space = x[:, : self.dimension] + step
        if self.periodic.any():
            space = self.xp.where(self._periodic, self._origin + (space - self._origin) % self._period, space)
        return space if x.shape[1] == self.dimension else self.xp.concat([space, x[:, self.dimension :]], axis=1)

    def displacement(self, start: Array, end: Array) -> Array:
        """The shortest way from one to the other, round the periodic sides if need be."""
        step, size = end - start, self.dimension
        if not self.periodic.any():
            return step
        turns = self.xp.where(self._periodic, self.xp.round(step[:, :size] / self._period), 0.0)
        return self.xp.concat([step[:, :size] - turns * self._period, step[:, size:]], axis=1)

    def pushed_inside(self, x: Array, margin: float = 0.0) -> Array:
        faces = self.faces(x)
        return self.moved(x, self.along_normals(faces, self.xp.clip(faces.gaps - margin, None, 0.0)))

    def projected(self, x: Array, chosen: Array) -> tuple[Array, Array]:
        """The nearest point on the face that each row of `chosen` (n, F) marks with 1, and the normal there."""
        for _ in range(2 if self.cuts else 1):
            faces = self.faces(x)
            normal = self.along_normals(faces, chosen)
            x = self.moved(x, normal * self.xp.sum(chosen * faces.gaps, axis=1, keepdims=True))
        return x, normal


def _conjuncts(region: Region | int | None) -> list[Region | int]:
    if region is None:
        return []
    if isinstance(region, Region) and (region.join == "and" or len(region.parts) == 1):
        return [inner for part in region.parts for inner in _conjuncts(part)]
    return [region]
