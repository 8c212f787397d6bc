"""Artificial viscosity, for the cells that a drift crosses faster than the noise. It vanishes as they shrink."""

from typing import NamedTuple

import numpy as np

from martdsl.methods.elements.space import Space
from martdsl.methods.elements.walls import Wall, Walls
from martdsl.symbolic.outline import Floats

ROUGH = 0.05  # the highest degree's share of a slope from which a cell counts as holding a kink or a shock


class Stabilised(NamedTuple):
    viscosity: Floats  # (K, C, 3 D): multiples of the element's `viscosities`
    stiffness: Floats  # (K, C, D): the size of the operator along each local axis
    inflow: Floats  # (boundary faces, points, K): the least diffusion with which a condition there takes hold


def stabilised(walls: Walls, dx: Floats, linear: Floats, second: Floats, rough: Floats | None) -> Stabilised:
    """The highest degree is damped as upwinding would, and all degrees where the function `rough` is so.

    A far side that reflects an outward drift has a thin layer, which a diffusion in its cells widens to their size.
    """
    space, control = walls.space, walls.operator.outline.control
    inner, order, slopes = space.inner, space.element.order, slice(1, 1 + space.dimension)
    inverses, own = space.inverses[:, :inner], np.einsum("cqkkt->kcqt", linear[:, :inner])
    speed = np.abs(np.einsum("kcqi,cqia->kcqa", own[..., slopes], inverses))
    spread = np.einsum("cqkkij->kcqij", second[:, :inner]) @ inverses
    spread = np.abs(np.einsum("kcqia,cqia->kcqa", spread, inverses))
    top = np.maximum(speed / (2 * order) - spread, 0).max(axis=2)
    shock = 0 * top if rough is None else _roughness(space, rough) * np.maximum(speed / order - spread, 0).max(axis=2)

    outward = np.einsum("fqkki,fqi->fqk", walls.rows_of(linear, np.arange(len(walls.cell)))[..., slopes], walls.normals)
    reflects = space.far[:, None] & np.isin(walls.kinds, (Wall.REFLECTING, Wall.REPELLING))
    face, component = np.nonzero(reflects & (outward > 0).any(axis=1) & (not (control and control.in_diffusion)))
    normal = np.abs(np.einsum("fi,fia->fa", walls.normals[face, 0], inverses[walls.cell[face], 0]))
    crossing, layer = outward[face, :, component].max(axis=1, initial=0)[:, None] * normal / order, np.zeros_like(top)
    layer[component, walls.cell[face]] = np.maximum(crossing - spread.min(axis=2)[component, walls.cell[face]], 0)

    volumes = dx.sum(axis=1).T[..., None] / space.element.weights.sum()
    return Stabilised(
        volumes * np.concatenate([top, layer, shock], axis=2),
        volumes * (spread + speed / order + np.abs(own[..., :1]) / order**2).mean(axis=2),
        np.maximum(outward, 0) * walls.depths[:, None, None] / order**2,
    )


def _roughness(space: Space, u: Floats) -> Floats:
    """(K, C, 1), from 0 to 1: the sensor of Persson and Peraire, "Sub-cell shock capturing", on the slope."""
    own, element = u[:, space.cells.dofs], space.element
    own = (own - own[:, :, :1])[:, None]
    top, whole = (((own @ element.tails(count).mT) ** 2).sum(axis=(1, 3)) for count in (1, element.order))
    return np.asarray(np.minimum(top / (ROUGH**2 * whole + 1e-300), 1)[..., None])
