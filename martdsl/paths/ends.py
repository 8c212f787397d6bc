"""Where the noise of time-dependent paths ends. Drawing that first leaves the paths less to chance."""

__lazy_modules__ = ["scipy.special"]

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from martdsl.backend import Array
from martdsl.symbolic.outline import Floats, Indices

LONGEST_SHIFT = 0.5  # in standard deviations


class Ends(NamedTuple):
    aim: Floats  # (n, D + 1): the sum of each path's Brownian increments, and of its time steps
    odds: Floats  # the likelihood of that sum over that of the law it was drawn from


def stratified(count: int, size: int, rng: np.random.Generator, blocks: int) -> Floats:
    """Standard normal rows. A Latin hypercube in each block removes the noise of a sum over the axes."""
    rows = count // blocks
    ranks = rng.permuted(np.broadcast_to(np.arange(rows)[:, None], (blocks, rows, size)), axis=1)
    return np.asarray(ndtri((ranks + rng.random(ranks.shape)).reshape(-1, size) / rows))


def free(normal: Floats, horizon: Floats) -> Ends:
    return Ends(np.column_stack([np.sqrt(horizon)[:, None] * normal, horizon]), np.ones(len(horizon)))


def converging(normal: Floats, horizon: Floats, partner: Indices, shift: Floats) -> Ends:
    """Each path's noise ends `shift` from its partner's, and Girsanov's weight pays for it.

    If that brings the paths together, they differ by a smooth weight, and not by data that may have a kink.
    """
    deviation, size = np.sqrt(horizon[partner])[:, None], normal.shape[1]
    shift = shift * np.minimum(1, LONGEST_SHIFT * deviation / (np.linalg.norm(shift, axis=1).max() + 1e-300))
    stretch = deviation / np.sqrt(horizon)[:, None]
    alike = np.abs(stretch - 1) * np.sqrt(2 * size) < LONGEST_SHIFT  # else the weight would vary too much
    moved = np.where(alike, stretch * (normal + shift / deviation), normal)
    log_odds = np.sum(normal**2 - moved**2, axis=1) / 2 + size * np.log(np.where(alike, stretch, 1.0))[:, 0]
    return free(moved, horizon)._replace(odds=np.exp(log_odds))


def bridged(xp: Array, noise: Array, aim: Array, dt: Array) -> tuple[Array, Array]:
    """The step's standard noise, given the Brownian motion's end, and what is then left to do."""
    rest, time = aim[:, :-1], xp.maximum(aim[:, -1:], dt) + 1e-300
    noise = rest * xp.sqrt(dt) / time + xp.sqrt(1 - dt / time) * noise
    return noise, aim - xp.concat([xp.sqrt(dt) * noise, dt], axis=1)
