"""What a run stores of a network: JSON notes, which hold the ansatz's tagged tree, and arrays.

The names here are the format's, and stay as they are whatever the code calls these things.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.program import Program
from martdsl.estimate.approximation import Approximation
from martdsl.estimate.coverage import Coverage
from martdsl.methods.martingale.ansatz.network import Ansatz
from martdsl.methods.martingale.ansatz.piece import described, restored
from martdsl.methods.martingale.model import Model, NetworkTrial
from martdsl.methods.martingale.published.control_network import ControlLaw
from martdsl.problem.conditions import Boundary
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.problem import Problem, Scales
from martdsl.problem.quantities import Gauge

type Arrays = Mapping[str, NDArray[Any]]
type Notes = Mapping[str, Any]

COVERAGE = ("reach.lower", "reach.upper", "reach.times", "reach.centres", "reach.lengths", "reach.radii")
BOUNDARY = ("faces.line", "faces.exact", "faces.poles", "faces.roots")
TYPICAL_ENTRIES = 2**16  # of the typical points that are kept, and the fewest and the most of them
TYPICAL_POINTS = 256, 2048


def model_saved(model: Model) -> tuple[Arrays, Notes]:
    problem, boundary, scales = model.problem, model.problem.boundary, model.problem.scales
    tree, arrays = described(model.ansatz)
    arrays |= {"centre": scales.centre, "length": scales.length}
    arrays |= dict(zip(BOUNDARY, (boundary.line, boundary.exact, boundary.poles, boundary.roots), strict=True))
    notes = {
        "ansatz": tree,
        "form": problem.form,
        "free_constant": problem.free_constant,
        "open_boxes": problem.domain.open_boxes,
        "exact_in_time": boundary.exact_in_time,
        "scales": [scales.time, scales.offset, scales.unit],
        "special_cases": list(model.special_cases),
    }
    return arrays, notes


def model_restored(program: Program, arrays: Arrays, notes: Notes, precision: str = "float64") -> Model:
    host, ansatz = on_host(program), restored(notes["ansatz"], arrays)
    if not isinstance(ansatz, Ansatz):
        raise TypeError("the tree's root is no ansatz")
    line, exact, poles, roots = (arrays[name] for name in BOUNDARY)
    problem = Problem(
        host,
        Domain(host, notes["open_boxes"]),
        Scales(arrays["centre"], arrays["length"], *notes["scales"]),
        Boundary(line, exact, poles, roots, notes["exact_in_time"]),
        notes["form"],
        notes["free_constant"],
    )
    return Model(program, problem, ansatz, precision, tuple(notes["special_cases"]))


def answer_saved(answer: Approximation) -> tuple[Arrays, Notes]:
    assert isinstance(answer.trial, NetworkTrial)
    arrays, notes = model_saved(answer.trial.model)
    own = {
        "weights": answer.trial.theta,
        **dict(zip(COVERAGE, answer.coverage, strict=True)),
        "policy": answer.policy.weights if isinstance(answer.policy, ControlLaw) else None,
        "typical": answer.typical[: np.clip(TYPICAL_ENTRIES // answer.typical.shape[1], *TYPICAL_POINTS)],
        "scale": answer.gauge.scale,
        "eigenvalue": answer.eigenvalue,
        "integrals": answer.integrals,
    }
    kept = {name: np.array(value, float, ndmin=1) for name, value in own.items() if value is not None}
    return {**arrays, **kept}, {**notes, "level": float(answer.level), "shift": float(answer.gauge.shift)}


def answer_restored(model: Model, arrays: Arrays, notes: Notes) -> Approximation:
    eigenvalue, asked = arrays.get("eigenvalue"), model.problem.outline.eigenvalue
    return Approximation(
        model.program,
        model.trial(np.array(arrays["weights"])),
        Coverage(*(arrays[name] for name in COVERAGE)),
        arrays["typical"],
        notes["level"],
        Gauge(arrays["scale"], notes["shift"]),
        eigenvalue if eigenvalue is None or (asked and asked.modes) else eigenvalue.reshape(()),
        arrays.get("integrals"),
        ControlLaw(model.problem, arrays["policy"]) if "policy" in arrays else None,
    )
