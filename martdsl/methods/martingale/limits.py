"""What the martingale methods refuse. Nothing here needs a framework."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.estimate.reports import integral_times
from martdsl.problem.problem import Problem
from martdsl.symbolic.outline import Floats, Outline

ADDITIONS: frozenset[str] = frozenset({"guess", "surface"})  # of the language, that these methods support

# The most dimensions that fit in memory.
WITH_HESSIAN = 20
WITH_VARYING_MATRIX = 150
WITH_MATRICES = 1000
AT_ALL = 10_000

NUDGE = 1e-4  # spreads
CURL = 1e-3  # of a drift, up to which it counts as a gradient


def needs_hessian(outline: Outline) -> bool:
    quasilinear = outline.equation and outline.equation.quasilinear
    return bool(quasilinear or (outline.control and outline.control.in_diffusion))


def require_supported(outline: Outline) -> None:
    """What the outline alone shows."""
    outline.refuse_unsupported("martingale", ADDITIONS)
    equation, factors = outline.equation, outline.factors
    if equation is None:
        span = outline.density.span if outline.density else None
        remedy = "solve for one entry of h, or use --method graph"
        raise UnsupportedError("this method needs one scalar unknown", span, remedy)
    walled = any(f.shape == "box" and np.isfinite([f.lower, f.upper]).any() for f in factors)
    full = equation.diffusion == "full"
    for applies, most, what in (
        (needs_hessian(outline), WITH_HESSIAN, "a diffusion that depends on the unknown or on a control"),
        (full and not equation.constant_diffusion, WITH_VARYING_MATRIX, "a full diffusion matrix that varies"),
        (walled or outline.eigenvalue or full, WITH_MATRICES, "walls, an eigenvalue or a full diffusion"),
        (True, AT_ALL, "the martingale methods"),
    ):
        if applies and outline.dimension > most:
            message = f"{outline.dimension:,} dimensions are too many: the limit with {what} is {most:,}"
            raise UnsupportedError(message, factors[0].span, "solve a smaller problem")
    bounded = all(np.isfinite(factor.upper - factor.lower).all() for factor in factors)
    if outline.control or (outline.time and (not bounded or len(integral_times(outline)) > 1)):
        for report in (report for report in outline.reports if report.uses_integrals):
            raise UnsupportedError(
                "with time, this method takes integrals at one time, on a bounded domain; with a control, not at all",
                report.span,
                "report values at points, or integrate what `martdsl eval` gives",
            )


def require_solvable(program: Program, problem: Problem, x: Floats) -> None:
    """What the coefficients at these typical points show."""
    eigenvalue, span = problem.outline.eigenvalue, problem.equation.span
    if eigenvalue and not np.all(problem.mass(x) > 0):
        message = "this method needs the eigenvalue's factor to be positive everywhere"
        raise UnsupportedError(message, span, "use --method elements, or give it a small positive floor")
    if problem.form == "log" and not np.all(np.any(problem.metric(x).diagonal() > 0, axis=0)):
        message = "this method finds a ground state or a stationary density only with noise along every axis"
        raise UnsupportedError(message, span, "use --method elements, or add a little noise along the others")
    if problem.form != "modes":
        return
    if eigenvalue is None:
        message = "this method cannot normalise a solution with a Dirichlet condition on part of a face"
        raise UnsupportedError(message, span, "ask for an `eigenvalue`")
    if not (program.facts.gradient_drift or _is_gradient(problem, x[:64])):
        raise UnsupportedError(
            "this drift is not a gradient, so higher eigenvalues may be complex",
            eigenvalue.span,
            "ask for the principal eigenvalue alone, with Dirichlet conditions on whole faces only",
        )


def _is_gradient(problem: Problem, x: Floats) -> bool:
    """For the drifts of which the compiler is not sure."""
    still = problem.metric(x).diagonal() == 0
    if np.any(still & (problem.module.drift(x, np.ones(len(x)), 0 * x) != 0)):
        return False
    step = NUDGE * problem.length * np.random.default_rng(0).standard_normal(x.shape)
    change = problem.log_weight(x + step) - problem.log_weight(x - step)
    expected = 2 * np.sum(problem.weight_slope(x) * step, axis=1)
    return bool(np.median(np.abs(change - expected)) <= CURL * np.median(np.abs(expected)) + 1e-12)
