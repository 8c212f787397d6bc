"""A function on a mesh, at one time or through all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.elements.mesh.cells import Cells
from martdsl.methods.elements.mesh.grid import Mask
from martdsl.symbolic.outline import Floats, Indices

BLOCK_ENTRIES = 1 << 18  # of the polynomials at points, worked out at once


class Sampled(NamedTuple):
    jets: Floats  # (n, K, jet)
    rates: Floats  # (n, K): the derivative by the time since the data
    inside: Mask


@dataclass(frozen=True, eq=False)
class MeshFunction:
    """Between the steps it is Hermite's cubic. With modes, each mode's components follow the last one's."""

    cells: Cells
    values: Floats  # (steps, K, nodes)
    rates: Floats  # the same
    elapsed: Floats  # (steps,), ascending; a time at which the rate or the value jumps stands twice

    @classmethod
    def steady(cls, cells: Cells, values: Floats) -> "MeshFunction":
        values = values.reshape(1, -1, cells.size)
        return cls(cells, values, np.zeros((0, *values.shape[1:])), np.zeros(1))

    def _weights(self, elapsed: Floats) -> tuple[Indices, Floats]:
        """The step before each time, and the weights (2, 4, n) of its ends' values and rates in those between."""
        step = np.clip(np.searchsorted(self.elapsed, elapsed, "right") - 1, 0, len(self.elapsed) - 2)
        length = self.elapsed[step + 1] - self.elapsed[step]
        s = np.divide(elapsed - self.elapsed[step], length, out=np.ones(len(step)), where=length > 0)
        rise, per_time = s * s * (3 - 2 * s), 6 * s * (1 - s) / np.where(length > 0, length, 1)
        value = [1 - rise, rise, length * s * (1 - s) ** 2, length * s * s * (s - 1)]
        return step, np.array([value, [-per_time, per_time, (1 - s) * (1 - 3 * s), s * (3 * s - 2)]])

    def snapshot(self, elapsed: float = 0.0) -> tuple[Floats, Floats]:
        """The values and rates (K, nodes)."""
        if not len(self.rates):
            return self.values[0], np.zeros_like(self.values[0])
        (step,), weights = self._weights(np.array([elapsed]))
        value, rate = np.tensordot(
            weights[..., 0], np.concatenate([self.values[step : step + 2], self.rates[step : step + 2]]), 1
        )
        return value, rate

    def sample(self, points: Floats, elapsed: Floats | float = 0.0, order: int = 0) -> Sampled:
        place, elapsed = self.cells.locate(points), np.broadcast_to(elapsed, len(points))
        blocks, jets, rates = 1 + len(points) * self.cells.element.size * self.values.shape[1] // BLOCK_ENTRIES, [], []
        for rows in np.array_split(np.arange(len(points)), blocks):
            dofs = self.cells.dofs[place.cell[rows]]
            if len(self.rates):
                step, weights = self._weights(elapsed[rows])
                ends = [each[step[:, None] + later, :, dofs] for each in (self.values, self.rates) for later in (0, 1)]
                own, rate = np.einsum("wen,enbk->wnkb", weights, np.array(ends))
            else:
                own = self.values[0][:, dofs].transpose(1, 0, 2)
                rate = 0 * own
            basis = self.cells.basis(place.cell[rows], place.local[rows], order).transpose(0, 2, 1)
            level = np.median(own, axis=2, keepdims=True) if order else 0.0  # so that a constant has no slope
            jets.append((own - level) @ basis + level * (np.arange(basis.shape[2]) == 0))
            rates.append((rate @ basis[..., :1])[..., 0])
        return Sampled(np.concatenate(jets), np.concatenate(rates), place.inside)

    def on(self, cells: Cells) -> Floats:
        """(K, nodes): the values at another mesh's nodes."""
        own, other = self.cells, cells.element
        if own.origins.shape == cells.origins.shape and np.array_equal(own.origins, cells.origins):
            values = np.empty((self.values.shape[1], cells.size))
            values[:, cells.dofs] = self.values[0][:, own.dofs] @ own.element.jets(other.nodes, 0)[:, 0].T
            return values
        return self.sample(np.clip(cells.nodes, *own.box)).jets[..., 0].T.copy()

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        own = self.cells.arrays() | {"values": self.values, "rates": self.rates, "elapsed": self.elapsed}
        return {f"{prefix}.{name}": np.ascontiguousarray(array) for name, array in own.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str) -> "MeshFunction":
        own = {
            name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")
        }
        return cls(Cells.from_arrays(own), own["values"], own["rates"], own["elapsed"])
