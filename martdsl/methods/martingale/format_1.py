"""Opens the runs of the first release, whose network was one flat record. This is the only module that knows it.

The numbers here are that release's, and must not follow any later tuning.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.martingale.ansatz import algebra, coordinates, envelope, time, values, walls
from martdsl.methods.martingale.ansatz.algebra import Affine, Column, Columns, Generated, Log, Sum
from martdsl.methods.martingale.ansatz.bank import Harmonics
from martdsl.methods.martingale.ansatz.chart import Chart, LogAxes
from martdsl.methods.martingale.ansatz.network import Ansatz
from martdsl.methods.martingale.ansatz.piece import Piece
from martdsl.methods.martingale.ansatz.products import Products
from martdsl.methods.martingale.model import Model
from martdsl.problem.conditions import UNREACHED, Boundary
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.problem import Problem, Scales

LAYER_WIDTHS = np.array([1.6, 0.8, 0.4, 0.15])
EMPTY = "velocity kink_flow bowl_terms bowl_centre power_law product_orders product_steps product_ranges"
OPTIONAL: dict[str, Any] = {  # the fields that the earliest runs lack
    **{name: np.zeros(0) for name in EMPTY.split()},
    "poles": np.zeros(0, int),
    "roots": np.zeros(0, int),
    "log_depth": np.zeros(1),
    "bowl_time": 0.0,
    "kink_power": 0.5,
    "kink_onset": 1e-6,
}


def is_format_1(notes: Mapping[str, Any]) -> bool:
    return "design" in notes


def model_of(program: Program, arrays: Mapping[str, Any], notes: Mapping[str, Any], precision: str) -> Model:
    own = {name.removeprefix("design."): array for name, array in arrays.items() if name.startswith("design.")}
    design, host = SimpleNamespace(**(OPTIONAL | own | notes["design"])), on_host(program)
    problem = Problem(
        host,
        Domain(host, design.roomy),
        Scales(design.centre, design.length, design.time_unit, design.offset, design.unit),
        Boundary(design.face_line, design.built_in, design.poles, design.roots, design.lift_time_data),
        design.form,
        design.free_constant,
    )
    return Model(program, problem, _Record(problem, design).ansatz(*notes["size"]), precision)


class _Record:
    def __init__(self, problem: Problem, design: SimpleNamespace) -> None:
        self.problem, self.design, self.timed = problem, design, problem.outline.time is not None
        slopes = design.cut_slopes * problem.length.min()
        self.levels = walls.Levels(problem.domain, Affine(Generated("cuts"), 1 / slopes) if len(slopes) else None)
        self.junctions = [
            walls.Corner.of(self.levels[first], self.levels[second]) for first, second in design.junctions
        ]
        self.exponents = design.wall_powers if len(design.wall_powers) else np.zeros(problem.domain.wall_count)
        self.wells = envelope.Wells(design.well_centres, design.well_stiffness) if len(design.well_centres) else None
        self.log_stock = self.layers = None
        if len(design.power_law):
            axis, pivot = int(design.power_law[0]), design.power_law[1]
            self.log_stock = Log(Affine(self.levels[axis], problem.length[[axis]] / pivot))
        if len(design.layer_widths):
            faces = Columns(tuple(self.levels[face] for face in np.flatnonzero(design.face_line != UNREACHED)))
            self.layers = time.BoundaryLayers(Affine(faces, -1 / design.layer_widths), 0.5, 1e-6)

    def ansatz(self, width: int, harmonics: int) -> Ansatz:
        design, problem = self.design, self.problem
        steep = design.form == "log" and not problem.bounded and problem.dimension <= 50 and not design.tails
        logs = None
        if len(frame := design.log_frame):
            logs = LogAxes(frame[0] > 0, frame[1], frame[2], design.log_depth)
        gates = self._gates()
        gates = gates and Affine(gates, 1 / design.gate_sizes)
        offered = algebra.Chosen(Columns(tuple(self._features(gates))), design.kept)
        features = Affine(offered, 1 / design.feature_spread, -design.feature_mean / design.feature_spread)
        lifts = tuple(self._lifts())
        return Ansatz(
            Chart(4 if steep else 2, logs, design.velocity if len(design.velocity) else None),
            algebra.Saturated(features, 5.0) if design.form == "modes" and not problem.bounded else features,
            len(design.kept),
            gates,
            len(design.gate_sizes),
            Sum(lifts) if lifts else None,
            self._linear(harmonics),
            4 if self.timed else 1,
            tuple(corner.distance for corner in (*self.levels.corners, *self.junctions)),
            design.outputs,
            width,
        )

    def _linear(self, harmonics: int) -> Harmonics | Products | None:
        design, size = self.design, self.problem.dimension
        if len(orders := design.product_orders):
            return Products(orders, tuple(orders.max(axis=0).tolist()), design.product_steps, design.product_ranges)
        if design.symmetry != "none" or size > 1600:
            return None
        harmonics = (harmonics - 3) * 10 // size if self.timed and size > 3 else harmonics
        harmonics = max(min(harmonics, 800 // (2 * size) - 1), int(self.problem.domain.periodic.all()))
        return Harmonics(harmonics, 300 * (size <= 25) if self.timed else 500)

    def _tilt(self) -> Piece:
        return envelope.Tilt(self.design.tilt_slope, self.design.tilt_stiffness[0])

    def _gates(self) -> Piece | None:
        design = self.design
        if design.form == "log":
            return None
        if self.timed:
            return Columns((time.TimePowers(int(design.lift_time_data), 4), *([self.layers] if self.layers else [])))
        widths = LAYER_WIDTHS if design.form == "direct" else LAYER_WIDTHS[:1]
        terms = walls.log_layers(self.problem, self.levels, design.layer_lengths, self.exponents, widths)
        if self.log_stock:
            terms = [Affine(self.log_stock, np.array([design.power_law[2], 0.0]))]
        if wells := self.wells:
            size = int(np.sum(~self.problem.domain.finite))
            rates = (size + 3) ** 0.5 / 2 * np.exp(-0.9 * np.arange(design.tails) / size**0.5)
            wider: list[Piece] = [envelope.Tails(envelope.radius_of(wells), rates)] if design.tails else []
            terms = [Columns((wells, *(wider or [Affine(wells, 0.5)] * (size <= 3)))), self._tilt(), *terms]
        if not terms:
            return None
        exponent: Piece = Sum(tuple(terms))
        if jumps := tuple(
            Log(corner.distance) for corner, jump in zip(self.junctions, design.jumps, strict=True) if jump
        ):
            exponent = Columns((exponent, Sum((Column(exponent, 0), algebra.LogSumExp(Affine(Columns(jumps), -1.0))))))
        return algebra.Exp(exponent)

    def _lifts(self) -> list[Piece]:
        design = self.design
        lifts: list[Piece] = [Generated("time_data")] if design.lift_time_data else []
        if design.bowl_time:
            lifts.append(values.LqrValue(design.bowl_terms, design.bowl_centre, np.array([design.bowl_time])))
        if lifts:
            return lifts
        if self.log_stock:
            power, slope, level = design.power_law[2:5, None]
            return [Affine(values.PowerUtility(self.log_stock, power), slope, level)]
        if design.lift_line >= 0:
            return [Column(Generated("boundary_data"), design.lift_line)]
        if design.form != "log":
            return []
        lifts = walls.log_ground_state(
            self.problem, self.levels, design.layer_lengths, self.exponents, LAYER_WIDTHS[:1]
        )
        return [*lifts, self.wells, self._tilt()] if self.wells else lifts

    def _features(self, gates: Piece | None) -> list[Piece]:
        design, module, found = self.design, self.problem.module, list[Piece]()
        if self.timed:
            found += [time.ELAPSED, Log(Affine(time.ELAPSED, 1.0, 0.02))]
            if design.extremum:
                found.append(time.SoftExtremum(design.extremum, np.array([0.2, 0.45, 0.9]), 1e-5))
            elif design.lift_time_data:
                found.append(Generated("time_data"))
            found += [self.layers] if self.layers else []
        found += [self._kinks()] if hasattr(module, "kinks") else []
        if "rotation" not in design.symmetry:
            harmonics = 1 if design.symmetry == "none" else 0 if design.extremum else 4
            turning, pooled = self.problem.domain.periodic[design.axes], self.problem.dimension > 2
            found.append(coordinates.AxisFeatures(design.axes[~turning], design.axes[turning], harmonics, pooled))
        found += self._polar()
        found += [gates] if gates and not (self.timed or self.wells or self.log_stock) else []
        if hasattr(module, "features") and not self.log_stock and not design.log_depth.any():
            found.append(Generated("features"))
        if "rotation" in design.symmetry:
            found.append(coordinates.DotProducts(design.symmetry == "joint rotation"))
        found += [self.wells, envelope.radius_of(self.wells)] if self.wells else []
        ends = design.channel_ends.astype(int).tolist()
        for rows in map(slice, [0, *ends], ends):
            found.append(coordinates.ChannelSums(design.channel_matrix[rows], design.channel_shift[rows], 3))
        return found

    def _kinks(self) -> Piece:
        design = self.design
        moving = len(design.kink_flow)
        levels = time.MovingLevels(coordinates.AffineBasis(), design.kink_flow) if moving else Generated("kinks")
        scaled = Affine(levels, 1 / design.kink_widths)
        if not self.timed or design.lift_time_data:
            return algebra.OneSidedPowers(scaled)
        return time.BlurredKinks(scaled, design.kink_power, design.kink_onset, 1.4)

    def _polar(self) -> list[Piece]:
        gated = bool(self.design.built_in[-len(self.problem.domain.cuts) :].all())
        inner = [walls.polar(Columns((c.first, c.second)), c.distance, gated) for c in self.levels.corners]
        return inner + [walls.polar(Sum((c.first, Affine(c.second, -1.0))), c.distance, True) for c in self.junctions]
