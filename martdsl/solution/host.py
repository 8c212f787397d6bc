"""NumPy in the place of a backend, to evaluate a saved solution without the seconds that a framework takes to start."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from martdsl.backend import Backend
from martdsl.codegen.driver import HOST


class _Host:
    """The part of a backend that evaluation uses. It cannot solve."""

    name, device, dialect, xp = "numpy", "cpu", HOST, np
    asarray = to_numpy = stop_gradient = staticmethod(np.asarray)

    def active(self) -> Any:
        return np.errstate(all="ignore")  # the frameworks give NaN and infinities without a word

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


def host_backend() -> Backend:
    return cast(Backend, _Host())
