"""What is fixed before training: the chart, the network's frame and size, and what is built into the function."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.martingale.wide.network import InputFrame, WideSize
from martdsl.paths.linearised import PathChart
from martdsl.symbolic.outline import Floats

NOTHING = np.zeros((0, 0))


class Declined(Exception):
    """The problem is not one for this solver, and the other should take it."""


class WidePlan(NamedTuple):
    chart: PathChart
    frame: InputFrame
    size: WideSize
    logarithm: bool  # the network stands for log(u)
    level: float  # is added to the network, after `scale` has multiplied it
    scale: float
    speed: Floats  # (2, D): the usual size of the noise and of the drift
    duration: float  # of a typical path: the horizon, a mean time to exit, or the time in which walkers forget
    stiffness: float  # the rate of the drift's fastest motion
    starts: Floats  # of the training paths
    holds_data: bool = False  # the initial or terminal data are built in
    gates: Floats = NOTHING  # (G, D + 1): each gate's lengths, and its usual logarithm
    modes: Floats = NOTHING  # (D, D): the normal coordinates of a well, as columns
    quanta: Floats = NOTHING  # (levels, D): the Hermite products from which the excited levels start

    def saved(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        parts = {**self._asdict(), **self.chart._asdict(), **self.frame._asdict(), "size": list(self.size)}
        parts |= {"logarithmic": self.chart.logarithmic.astype(float)}
        arrays = {name: np.ascontiguousarray(part) for name, part in parts.items() if isinstance(part, np.ndarray)}
        notes = {name: part for name, part in parts.items() if isinstance(part, bool | float | list)}
        return {f"plan.{name}": part for name, part in arrays.items()}, notes

    @staticmethod
    def restored(arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any]) -> "WidePlan":
        parts = {**notes, **{name.removeprefix("plan."): part for name, part in arrays.items()}}
        parts["chart"] = PathChart(parts["logarithmic"] > 0, parts.get("root"))
        parts["frame"] = InputFrame(*(parts[name] for name in InputFrame._fields))
        parts["size"] = WideSize(*map(int, notes["size"]))
        return WidePlan(*(parts[name] for name in WidePlan._fields))
