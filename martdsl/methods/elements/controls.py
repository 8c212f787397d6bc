"""The best control at many points, over and over: from the last one where that is safe, and from each dip."""

from typing import Any

import numpy as np

from martdsl.codegen.program import Program
from martdsl.problem.place import on_host
from martdsl.symbolic.outline import Floats

SCAN = 40_001  # controls along each entry, among which the dips of the Hamiltonian are sought once
MOST_DIPS = 8
NEWTON_STEPS = 3
SETTLED = 1e-3  # a relative step. The Hamiltonian is then off by its square

type State = tuple[Any, ...]  # the points, and the unknown's value, gradient and Hessian


class ControlSearch:
    def __init__(self, program: Program) -> None:
        outline = program.outline
        assert outline.control is not None
        self._host: Any = program.host
        self._module: Any = on_host(program).module
        self._lower, self._upper = np.hstack([[each.lower, each.upper] for each in outline.control.factors])
        self._boxed = all(each.shape == "box" for each in outline.control.factors) and not outline.has(
            "control-constraint"
        )
        self._dips: list[tuple[int, float]] | None = None if self._boxed and not outline.control.closed_form else []

    def best(self, state: State) -> Floats:
        best = self._module.best(*state)
        if self._dips is None:
            self._dips = self._find_dips(state, best)
        for entry, dip in self._dips:
            start = np.where(np.arange(best.shape[1]) == entry, dip, best)
            for trial in (start, self._descended(state, start)[0]):
                better = self._host.hamiltonian(*state, trial) < self._host.hamiltonian(*state, best)
                best = np.where(better[:, None], trial, best)
        return best

    def _find_dips(self, state: State, best: Floats) -> list[tuple[int, float]]:
        """The local minima along each entry that has several, at one of the points."""
        row, dips = len(best) // 2, []
        tiled = [None if part is None else np.repeat(part[row, None], SCAN, axis=0) for part in state]
        for entry, (lower, upper) in enumerate(zip(self._lower, self._upper, strict=True)):
            scan = (
                np.linspace(lower, upper, SCAN)
                if np.isfinite(upper - lower)
                else 1e-2 * np.sinh(np.linspace(-12, 12, SCAN))
            )
            scan = np.clip(scan, lower, upper)
            heights = self._host.hamiltonian(
                *tiled, np.where(np.arange(best.shape[1]) == entry, scan[:, None], best[row])
            )
            margin = 1e-13 * np.abs(heights[1:-1])
            found = 1 + np.flatnonzero((heights[1:-1] + margin < heights[:-2]) & (heights[1:-1] + margin < heights[2:]))
            found = (
                found[np.abs(scan[found] - best[row, entry]) > 2 * np.diff(scan)[found]] if len(found) == 1 else found
            )
            dips += [(entry, float(scan[place])) for place in found[np.argsort(heights[found])][:MOST_DIPS]]
        return dips

    def _descended(self, state: State, near: Floats) -> tuple[Floats, Floats]:
        """By Newton's method along each entry; and at which points that has settled."""
        lower, upper = self._lower, self._upper
        for _ in range(NEWTON_STEPS):
            slope, bend = self._host.hamiltonian_gradient(*state, near), self._host.hamiltonian_curvature(*state, near)
            bend = bend if bend.ndim == 2 else np.diagonal(bend, 0, 1, 2)
            before, near = (
                near,
                np.clip(near - np.nan_to_num(slope / bend), (near + 4 * lower) / 5, (near + 4 * upper) / 5),
            )
        pressed = np.where(slope > 0, near - lower, upper - near) <= 1e-7 * np.abs(near).mean(axis=0)
        settled = pressed | ((np.abs(near - before) < SETTLED * np.abs(near)) & (bend > 0) & np.isfinite(bend))
        return near, settled.all(axis=1)

    def near(self, state: State, last: Floats) -> Floats:
        """For a Hamiltonian that is a sum of terms in one entry each."""
        if not self._boxed or self._dips:
            return self.best(state)
        best, settled = self._descended(state, last)
        if len(rows := np.flatnonzero(~settled)):
            best[rows] = self.best(tuple(None if part is None else part[rows] for part in state))
        return best
