"""What the martingale methods refuse before they allocate anything."""

import numpy as np

from martdsl.errors import UnsupportedError
from martdsl.methods.martingale.reports import integral_times
from martdsl.symbolic.outline import Outline


def needs_hessian(outline: Outline) -> bool:
    return bool(
        (outline.equation and outline.equation.quasilinear) or (outline.control and outline.control.in_diffusion)
    )


def require_supported(outline: Outline) -> None:
    outline.refuse_unsupported("martingale", ())
    equation, factors = outline.equation, outline.factors
    if equation is None:
        span, remedy = (
            outline.density.span if outline.density else None,
            "solve for one entry of h, or use --method graph",
        )
        raise UnsupportedError("this method needs one scalar unknown", span, remedy)
    walled = any(f.shape == "box" and np.isfinite([f.lower, f.upper]).any() for f in factors)
    for applies, most, what in (
        (needs_hessian(outline), 20, "a diffusion that depends on the unknown or on a control"),
        (equation.diffusion == "full" and not equation.constant_diffusion, 150, "a full diffusion matrix that varies"),
        (
            walled or outline.eigenvalue or equation.diffusion == "full",
            1000,
            "walls, an eigenvalue or a full diffusion",
        ),
        (True, 10_000, "the martingale methods"),
    ):
        if applies and outline.dimension > most:
            message = f"{outline.dimension:,} dimensions are too many: the limit with {what} is {most:,}"
            raise UnsupportedError(message, factors[0].span, "solve a smaller problem")
    bounded = all(np.isfinite(factor.upper - factor.lower).all() for factor in factors)
    if outline.control or (outline.time and (not bounded or len(integral_times(outline)) > 1)):
        for report in (report for report in outline.reports if report.uses_integrals):
            raise UnsupportedError(
                "with time, integrals are taken at one time, on a bounded domain; with a control, not at all",
                report.span,
                "report values at points, or integrate what `martdsl eval` gives",
            )
