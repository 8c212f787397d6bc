"""Where arrays live. The same mathematics runs in NumPy for set-up work and on the backend for the heavy loops."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.problem.control import Controlled, Loop
from martdsl.symbolic.outline import Outline


class Functions(Protocol):
    """The generated functions that all methods use. `docs/generated-code.md` has these and the rest."""

    def diffusion(self, x: Array, u: Array, du: Array, /, *control: Array) -> Array: ...

    def lower_order(self, x: Array, u: Array, du: Array, /, *control: Array) -> Array: ...

    def drift(self, x: Array, u: Array, du: Array, /, *control: Array) -> Array: ...

    def potential(self, x: Array, u: Array, du: Array, /, *control: Array) -> Array: ...

    def mass(self, x: Array, /) -> Array: ...

    def time_data(self, x: Array, /) -> Array: ...

    def boundary_selected(self, x: Array, slack: float, /) -> Array: ...

    def boundary_residual(self, x: Array, u: Array, du: Array, normal: Array, /) -> Array: ...

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


class Place(NamedTuple):
    outline: Outline
    xp: Any
    module: Functions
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
