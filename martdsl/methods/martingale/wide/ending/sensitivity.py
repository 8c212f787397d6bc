"""Derivatives of reports by parameters, from paths with the same noise on both sides of each entry.

One network serves all the values, since the paths correct it at each. The coarse run goes twice as far, so the
extrapolation in the time step takes out the error of the difference too.
"""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.methods.martingale.wide.ansatz import WideAnsatz
from martdsl.methods.martingale.wide.plan import Declined
from martdsl.paths.coupled import HeunStepper, Walk
from martdsl.paths.linearised import ChartOperator
from martdsl.problem.place import on_device, on_host
from martdsl.symbolic.outline import Floats

NUDGE = 0.02  # of an entry: its step in the fine run


class Varied(NamedTuple):
    """What stands for the weights of a stepper whose parameters are arguments."""

    layers: Any
    values: dict[str, Array]
    root: Array | None


def nudged_values(program: Program, name: str) -> list[tuple[dict[str, Floats], dict[str, Floats]]]:
    """All the parameters for the fine and the coarse run: above and then below each entry of this one."""
    values = {key: np.asarray(value, float) for key, value in program.outline.parameters.items()}
    if name not in program.arguments or not values[name].all():  # the compiler may have used that an entry is zero
        raise Declined
    steps = NUDGE * np.abs(values[name]) * np.eye(values[name].size).reshape(-1, *values[name].shape)
    sides = [side for step in steps for side in (step, -step)]
    return [(values | {name: values[name] + side}, values | {name: values[name] + 2 * side}) for side in sides]


class _Fetched:
    """A program's module with NumPy arrays going in and out. Only the device's takes parameters as arguments."""

    def __init__(self, program: Program) -> None:
        self._module, self._backend = program.module, program.backend

    def __getattr__(self, name: str) -> Callable[..., Floats]:
        function, backend = getattr(self._module, name), self._backend
        return lambda *arrays: backend.to_numpy(function(*(a if a is None else backend.asarray(a) for a in arrays)))


def host_operator(program: Program, like: ChartOperator, values: dict[str, Floats], y: Floats) -> ChartOperator:
    """At these values of the parameters. `y` is any point."""
    varied = program.with_arguments({name: program.backend.asarray(value) for name, value in values.items()})
    place = on_host(replace(program, host=cast(ModuleType, _Fetched(varied))))
    operator = ChartOperator(place, like.chart._replace(root=None), like.logarithm)
    if like.chart.root is None:
        return operator
    return ChartOperator(place, like.chart._replace(root=operator.root(y[None])[0]), like.logarithm)


class VariedStepper(HeunStepper):
    def __init__(self, program: Program, stepper: HeunStepper, speed: Floats) -> None:
        super().__init__(stepper.operator, stepper.trial, speed, stepper.fenced)
        self._program, self._speed = program, speed

    def _bound(self, varied: Varied) -> HeunStepper:
        like, trial = self.operator, self.trial
        place = on_device(self._program.with_arguments(varied.values))
        operator = ChartOperator(place, like.chart, like.logarithm, self._program.backend.cholesky, varied.root)
        if isinstance(trial, WideAnsatz):
            trial = WideAnsatz(operator, trial.plan, trial.network.precision)
        return HeunStepper(operator, trial, self._speed, self.fenced)

    def step(self, weights: Varied, walk: Walk, length: Array, noise: Array, uniform: Array | None = None) -> Walk:
        return self._bound(weights).step(weights.layers, walk, length, noise, uniform)

    def finish(self, weights: Varied, walk: Walk) -> Array:
        return self._bound(weights).finish(weights.layers, walk)
