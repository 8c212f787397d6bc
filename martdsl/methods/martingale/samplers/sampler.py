"""What differs between the kinds of problem. A sampler's state is its own: a check works on a copy."""

from collections.abc import Callable
from typing import Protocol

from martdsl.estimate.approximation import Approximation
from martdsl.estimate.evidence import Estimator, Evidence
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.training.optimiser import Batch
from martdsl.symbolic.outline import Floats


class Sampler(Protocol):
    model: Model  # the training loop replaces it when the network grows
    pulse: Callable[[], None]  # called every few seconds of long work; it may raise

    def init(self) -> Floats:
        """The first weights."""

    def draw(self, theta: Floats, count: int) -> tuple[Floats, Batch]:
        """The weights, rearranged if need be, and the next round's rows."""

    def first_target(self, theta: Floats, tol: float) -> float:
        """The residual at which the tolerance may first hold."""

    def answer(self, theta: Floats) -> Approximation: ...

    def prepare(self, theta: Floats) -> None:
        """Starts compiling what a check needs."""

    def estimator(self, theta: Floats) -> Estimator: ...

    def heed(self, evidence: Evidence, floor: float) -> None:
        """`floor` is the excess over the tolerance that more paths would leave."""

    def refine(self) -> None:
        """Shortens the time step of the paths."""
