"""Which methods solve which kind of problem, and the package that holds each."""

from importlib import import_module
from typing import Protocol, cast

from martdsl.codegen.program import Program
from martdsl.results import Field, Listener, Outcome, Settings
from martdsl.symbolic.outline import Outline

NEURAL_METHODS = ("martingale", "deepmartnet")


class Solver(Protocol):
    def solve(
        self, program: Program, settings: Settings, listener: Listener, resume: Outcome | None = None
    ) -> Outcome: ...

    def restore(self, program: Program, settings: Settings, outcome: Outcome) -> Field: ...


def methods_for(outline: Outline) -> tuple[str, ...]:
    """The default comes first."""
    has_formula = outline.density is None or outline.density.samples is None
    match outline.kind:
        case "eigenvalue" if outline.weighted_laplacian:
            return (*NEURAL_METHODS, "graph") if has_formula else ("graph",)
        case "poisson":
            return ("graph", "galerkin", "diffusion-map", *(["martingale"] if has_formula else []))
        case "filter":
            return ("graph", "galerkin", "diffusion-map", "constant")
        case "classify" | "cluster":
            return ("graph", "diffusion-map")
        case _:
            return NEURAL_METHODS


def solver_for(method: str) -> Solver:
    """Imported late, since neither package needs the other's libraries."""
    return cast(
        Solver, import_module("martdsl.methods.martingale" if method in NEURAL_METHODS else "martdsl.methods.samples")
    )
