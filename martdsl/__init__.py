"""Write a differential equation as on paper; get an answer with an error bar."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from martdsl.errors import MartError, UnsupportedError

if TYPE_CHECKING:
    from martdsl.api import Problem, load, load_solution, loads, sweep
    from martdsl.methods.samples.estimators import PoissonClassifier, PoissonClustering
    from martdsl.results import Estimate
    from martdsl.solution.comparison import tabulate
    from martdsl.solution.solution import Solution

__all__ = [
    "Estimate",
    "MartError",
    "PoissonClassifier",
    "PoissonClustering",
    "Problem",
    "Solution",
    "UnsupportedError",
    "load",
    "load_solution",
    "loads",
    "sweep",
    "tabulate",
]

# Each name is imported on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "Estimate": "results",
    "PoissonClassifier": "methods.samples.estimators",
    "PoissonClustering": "methods.samples.estimators",
    "Solution": "solution.solution",
    "tabulate": "solution.comparison",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'martdsl' has no attribute {name!r}")
    collecting = gc.isenabled()
    gc.disable()  # an import makes many objects and no garbage, and collecting takes a sixth of its time
    try:
        return getattr(import_module(f"martdsl.{_HOMES.get(name, 'api')}"), name)
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__
