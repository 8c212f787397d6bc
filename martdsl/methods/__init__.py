"""The registry of methods: which solve which kind of problem, and the package that holds each.

elements     finite elements, in up to three dimensions
martingale   a network, trained until its values along paths are a martingale
samples      the Poisson equation, filters, classes and clusters, from a cloud of points

The packages do not import each other, and each is loaded only when it is asked for.
"""

from importlib import import_module
from typing import Protocol, cast

from martdsl.codegen.program import Program
from martdsl.results import Field, Listener, Outcome, Settings
from martdsl.symbolic.outline import Outline

NEURAL_METHODS = ("martingale", "deepmartnet")
MOST_MESHED = 3  # dimensions of space
_PACKAGES = {"elements": "elements"} | dict.fromkeys(NEURAL_METHODS, "martingale")  # the others are in `samples`


class Method(Protocol):
    def assess(self, program: Program) -> None:
        """Raises what `solve` would refuse. It is quick, and needs no framework."""

    def solve(
        self, program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None
    ) -> Outcome: ...

    def restore(self, program: Program, settings: Settings, outcome: Outcome) -> Field: ...


def methods_for(outline: Outline) -> tuple[str, ...]:
    """The default comes first."""
    has_formula = outline.density is None or outline.density.samples is None
    meshed = ["elements"] if has_formula and outline.dimension - bool(outline.regime) <= MOST_MESHED else []
    match outline.kind:
        case "eigenvalue" if outline.weighted_laplacian:
            return (*meshed, *NEURAL_METHODS, "graph") if has_formula else ("graph",)
        case "poisson":
            return (*meshed, "graph", "galerkin", "diffusion-map", *(["martingale"] if has_formula else []))
        case "filter":
            exact = ["kalman"] if outline.observation and outline.observation.linear_gaussian else []
            return (*exact, "hybrid", "bootstrap", "ensemble", "graph", "galerkin", "diffusion-map", "constant")
        case "classify" | "cluster":
            return ("graph", "diffusion-map")
        case _:
            return (*meshed, *NEURAL_METHODS)


def solver_for(method: str) -> Method:
    return cast(Method, import_module(f"martdsl.methods.{_PACKAGES.get(method, 'samples')}"))


def needs_framework(outline: Outline, settings: Settings, device: str | None = None) -> bool:
    """The others run on NumPy and SciPy, whatever the backend. `device` is the one asked for, if any."""
    if settings.method in _PACKAGES:
        return settings.method != "elements"
    return bool(import_module("martdsl.methods.samples").needs_framework(outline, settings, device))


def successor(outline: Outline, method: str) -> str | None:
    """The method that takes over if this one, as the default, cannot serve the problem."""
    later = methods_for(outline)[1:]
    return later[0] if method == "elements" and later else None
