"""What the file states, as functions of position alone: read before there is a solution to read it at."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from martdsl.methods.elements.constraints import staying_cost
from martdsl.methods.elements.jumps.process import processes_of
from martdsl.methods.elements.operators import Operator
from martdsl.methods.elements.plan.reach import Coefficients
from martdsl.symbolic.outline import Floats, Normal

MOMENTS = (0.1, 0.5, 0.9)  # shares of the horizon at which coefficients that vary in time are read
SPREADS = 3  # of a normal law: how far its paths are taken to start from its mean


class Stated:
    def __init__(self, operator: Operator, level: float | None = None) -> None:
        """A nonlinear ground state fills its well up to its `level`, as in Thomas and Fermi's approximation."""
        self.level = level
        self.operator, self.outline, self.size = operator, operator.outline, operator.dimension
        time, equation = self.outline.time, self.outline.equation
        self.duration = time.end - time.start if time else 0.0
        homogeneous = equation and equation.homogeneous and not equation.shift_invariant
        # An eigenvalue is sought, or the solution is a null vector, such as a stationary density.
        self.is_spectral = bool(self.outline.eigenvalue or (homogeneous and self.outline.normalization and not time))

    @cached_property
    def points(self) -> Floats:
        """Those of the reports, and where paths start."""
        outline, points = self.outline, []
        for law in (outline.start, outline.density and outline.density.law):
            for part in law.components if law else ():
                if isinstance(part, Normal):
                    spread = part.spread if part.spread.ndim == 1 else np.linalg.norm(part.spread, axis=1)
                    points += [part.mean - SPREADS * spread, part.mean + SPREADS * spread]
                else:
                    points += [part.lower, part.upper]
        for report in outline.reports:
            if report.point is not None and (report.order >= 0 or report.uses_control):
                points.append(report.point)
        return np.array([point[: self.size] for point in points]).reshape(-1, self.size)

    @cached_property
    def _controls(self) -> list[Any]:
        """The ends of a bounded control's range; an open one at rest, and a little off it."""
        if not (control := self.outline.control):
            return [None]
        lower, upper = np.hstack([[factor.lower, factor.upper] for factor in control.factors])
        bounded, rest = np.isfinite(upper - lower), np.clip(0, lower, upper)
        moved = np.where(rest < upper, rest + 1, rest - 1)
        ends = [np.where(bounded, lower, rest), np.where(bounded, upper, rest)]
        return ends if bounded.all() else [*ends, np.where(bounded, upper, moved)]

    def coefficients(self, x: Floats, axis: int) -> Coefficients:
        """At the start, with a column for each of some times, components and controls."""
        operator, found = self.operator, []
        jets = operator.flat(np.nan_to_num(operator.start(operator.timed(x)), posinf=0, neginf=0))
        if self.duration and not (operator.linear or self.outline.control):  # its greatest value may spread anywhere
            peak = operator.flat(np.broadcast_to(jets[np.abs(jets[..., 0]).sum(axis=1).argmax(), :, 0], jets.shape[:2]))
            jets = (
                peak
                if np.abs(peak).max() < 1e3 * np.abs(jets[len(jets) // 4 : -len(jets) // 4 or None]).max(initial=0)
                else jets
            )
        for share in MOMENTS if self.varies_in_time else MOMENTS[:1]:
            points = operator.timed(x, operator.time_at(share * self.duration))
            for control in self._controls:
                terms = operator.terms(points, jets, True, control)
                own = np.einsum("nkkt->tnk", terms.slopes)
                second = np.broadcast_to(np.einsum("nkk->nk", terms.second[..., axis, axis]), own[0].shape)
                mass = np.abs(operator.mass(points)).sum(axis=2) if self.outline.eigenvalue else np.ones(own[0].shape)
                potential = own[0] if self.level is None else np.minimum(own[0], -self.level * mass)
                found.append([second, own[1 + axis], potential, mass])
            if len(self._controls) > 2 and not np.array_equal(found[-1][1], found[-2][1]):
                for each in found[-3:]:  # an open control steers no path far, and can stop any that would drift away
                    each[1] = 0 * each[1]
        for process in processes_of(operator):
            second, drift = (each.reshape(len(x), -1) for each in process.moments(operator.rows(points), axis))
            for each in found:
                each[:2] = each[0] + second, each[1] + drift
        return Coefficients(*(np.hstack(each) for each in zip(*found, strict=True)))

    def forcing(self, x: Floats) -> tuple[Floats, Floats]:
        """The data and the source, as (n, K) each."""
        operator = self.operator
        start, points = operator.start(operator.timed(x)), operator.timed(x, operator.time_at(self.duration / 2))
        if self.outline.control:
            return start, staying_cost(operator, x)
        return start, operator.terms(points, operator.flat(np.zeros(start.shape)), False, self._controls[0]).residual

    def functions(self) -> list[Callable[[Any], Any]]:
        """Each takes rows of the generated functions, and may be given intervals."""
        outline, host = self.outline, self.operator.host
        shape = (self.operator.components,) if outline.has("system") else ()

        def at_state(function: Callable[..., Any], *more: Floats) -> Callable[[Any], Any]:
            def of_points(x: Any) -> Any:
                rest = (np.broadcast_to(each, (len(x), *each.shape)) for each in more)
                return function(x, np.ones((len(x), *shape)), np.ones((len(x), *shape, x.shape[1])), *rest)

            return of_points

        def integrands(x: Any) -> Any:
            modes = (outline.eigenvalue.modes,) if outline.eigenvalue and outline.eigenvalue.modes else ()
            own = len(x), *modes, *shape, *outline.observable_shape
            unknown = np.ones(own), np.ones((*own, x.shape[1])), np.ones((*own, self.size, self.size))
            control = [np.tile(self._controls[-1], (len(x), 1))] if outline.control else []
            return host.integrands(x, *unknown, np.ones(modes), np.ones(len(outline.integrals.measures)), *control)

        functions: list[Callable[[Any], Any]] = [integrands] if not all(outline.integrals.on_surface) else []
        if outline.weighted_laplacian:
            sources = [lambda x: host.observable(x, None)] if outline.kind == "poisson" else []
            return [*functions, *sources, host.log_density]
        if outline.has("system"):
            functions.append(at_state(host.residual, np.ones((*shape, self.size, self.size))))
        else:
            control = self._controls[-1:] if outline.control else []
            functions += [at_state(host.lower_order, *control), at_state(host.diffusion, *control)]
        if outline.boundaries:
            functions.append(at_state(host.boundary_residual, np.ones(outline.dimension + bool(outline.time))))
        stated = {"time_data": outline.time, "mass": outline.eigenvalue, "obstacle": outline.obstacle}
        return functions + [getattr(host, name) for name, present in stated.items() if present]

    @cached_property
    def varies_in_time(self) -> bool:
        names = [
            "residual",
            "lower_order",
            "diffusion",
            "boundary_residual",
            "boundary_selected",
            "far_value",
            "switching_rates",
        ]
        names += [f"jump_{part}_{k}" for k in range(len(self.outline.jumps)) for part in ("rate", "target")]
        return self.operator.depends_on_time(*names)
