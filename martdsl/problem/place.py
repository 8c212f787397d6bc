"""Where arrays live. The same mathematics runs in NumPy for set-up work and on the backend for the heavy loops."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.problem.control import Controlled, Loop
from martdsl.symbolic.outline import Outline


class Place(NamedTuple):
    outline: Outline
    xp: Any
    module: Any
    put: Callable[[Any], Array]
    erf: Callable[[Array], Array]


def on_host(program: Program) -> Place:
    def loop(step: Callable[[Any], Any], state: Any, count: int) -> Any:
        return reduce(lambda state, _: step(state), range(count), state)

    return _with_control(Place(program.outline, np, program.host, np.asarray, _erf), loop)


def on_device(program: Program) -> Place:
    backend = program.backend

    def loop(step: Callable[[Any], Any], state: Any, count: int) -> Any:
        return backend.scan(lambda state, _: step(state), state, np.arange(count))

    return _with_control(Place(program.outline, backend.xp, program.module, backend.asarray, backend.erf), loop)


def _erf(values: Array) -> Array:
    from scipy.special import erf

    return erf(values)


def _with_control(place: Place, loop: Loop) -> Place:
    if place.outline.control is None:
        return place
    return place._replace(module=Controlled(place.module, place.outline, place.xp, place.put, loop))
