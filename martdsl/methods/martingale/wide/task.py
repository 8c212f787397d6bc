"""What the driver needs of each kind of problem, and what it gives them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import Verdict
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.field import WideField
from martdsl.methods.martingale.wide.network import Layers
from martdsl.methods.martingale.wide.plan import WidePlan
from martdsl.methods.martingale.wide.training import TrainingLanes
from martdsl.paths.linearised import ChartOperator
from martdsl.problem.place import on_device, on_host
from martdsl.symbolic.outline import Floats

TRAINING_LANES = {"cpu": 384, "cuda": 8192}
WIDENING = {"cpu": 1, "cuda": 4}
CHECKING_LANES = {"cpu": 1024, "cuda": 65536}


@dataclass(frozen=True, eq=False)
class Context:
    program: Program
    tol: float
    precision: str  # of the network
    rng: np.random.Generator
    pulse: Callable[[], None]  # to be called often in long work; it may raise
    width: int | None = None  # the `width` setting

    def sized(self, plan: WidePlan) -> WidePlan:
        """With tanh layers as wide as was asked for, or as suits the device."""
        width = self.width or plan.size.width * WIDENING[self.program.backend.device]
        return plan._replace(size=plan.size._replace(width=width))

    def ansatzes(self, plan: WidePlan) -> tuple[WideAnsatz, WideAnsatz]:
        """On the device, and on the host."""
        device = ChartOperator(on_device(self.program), plan.chart, plan.logarithm, self.program.backend.cholesky)
        return WideAnsatz(device, plan, self.precision), WideAnsatz(
            ChartOperator(on_host(self.program), plan.chart, plan.logarithm), plan, "float64"
        )

    def fetched(self, weights: Layers) -> dict[str, Floats]:
        return {name: np.array(self.program.backend.to_numpy(part), float) for name, part in weights.items()}

    @property
    def training_lanes(self) -> int:
        return TRAINING_LANES[self.program.backend.device]

    @property
    def checking_lanes(self) -> int:
        return CHECKING_LANES[self.program.backend.device]

    @property
    def rounding(self) -> float:
        """Of the network's residual, relative to the size of its terms."""
        return 1e-6 if self.precision == "float32" else 1e-12


class PathCheck(Protocol):
    """Fresh paths for one set of weights. `cost` counts evaluations of the network at a point."""

    cost: float

    def extend(self) -> None:
        """Adds paths."""

    def refine(self) -> bool:
        """Starts again with shorter steps, if it can."""

    def verdict(self) -> Verdict: ...

    def field(self) -> WideField: ...


class WideTask(Protocol):
    ansatz: WideAnsatz
    host: WideAnsatz

    @property
    def lanes(self) -> TrainingLanes: ...

    def begin(self, fresh: bool) -> tuple[Mapping[str, Floats], Any]:
        """The first weights, and the first state of the lanes. A resumed run is not `fresh`."""

    def prepare(self, weights: Layers) -> None:
        """Starts compiling what a check needs."""

    def checks(self, weights: Layers, lanes: Any) -> list[PathCheck]:
        """The ways to check these weights, the cheapest first."""

    def field(self, weights: Layers, lanes: Any) -> WideField:
        """Unchecked."""
