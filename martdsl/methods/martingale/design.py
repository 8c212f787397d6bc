"""What is settled about the network before training: its form, scales, inputs and built-in conditions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from martdsl.problem.domain import Domain
from martdsl.symbolic.outline import Floats

Form = Literal["direct", "log", "modes"]  # the network gives u, log(u), or several eigenfunctions
Symmetry = Literal["none", "permutation", "rotation", "joint rotation"]


def _nothing() -> NDArray[Any]:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Design:
    form: Form
    symmetry: Symmetry
    centre: Floats  # of each column of x
    length: Floats
    time_unit: float  # how long the diffusion takes to cross the region
    offset: float = 0.0  # u = offset + unit * network, besides what is built in
    unit: float = 1.0
    outputs: int = 1
    free_constant: bool = False  # the equation holds up to a constant that is found with the solution

    roomy: bool = False  # the boxes are treated as unbounded; see `region.py`

    velocity: Floats = field(default_factory=_nothing)  # of the frame in which the network reads x; see `survey.py`

    face_line: NDArray[np.intp] = field(default_factory=_nothing)  # see `boundaries.py`
    built_in: NDArray[np.bool_] = field(default_factory=_nothing)  # faces on which the gates vanish
    poles: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, int))  # walls that are a polar axis
    roots: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, int))  # where the noise ends like a square root
    layer_lengths: Floats = field(default_factory=_nothing)  # how far from a wall of each axis the gates rise
    wall_powers: Floats = field(default_factory=_nothing)  # an eigenfunction's order of vanishing there, less 1
    junctions: NDArray[np.intp] = field(default_factory=_nothing)  # pairs of a built-in face and one that is not
    jumps: NDArray[np.bool_] = field(default_factory=_nothing)  # whether the Dirichlet data jump there
    lift_line: int = -1  # the boundary line whose data is added to the network
    lift_time_data: bool = False
    extremum: int = 0  # -1 or 1 if the data follow the least or the greatest coordinate
    cut_slopes: Floats = field(default_factory=_nothing)  # steepness of each level function; none if kinked
    kink_widths: Floats = field(default_factory=_nothing)  # each kink's scale; in the data, its final blur
    kink_power: float = 0.5  # of the time, as which the blur grows
    kink_onset: float = 1e-6  # share of the horizon by which it starts early
    kink_flow: Floats = field(default_factory=_nothing)  # (powers of time, 2D + 1, J): kinks that move; see `kinks.py`
    layer_widths: Floats = field(default_factory=_nothing)  # that blur for each face, in spreads
    log_frame: Floats = field(default_factory=_nothing)  # (3, D): which axes are read by their log, its mean and spread
    log_depth: Floats = field(default_factory=lambda: np.zeros(1))  # how far below the wall that log has its pole
    gate_sizes: Floats = field(default_factory=lambda: np.ones(1))

    # The envelope: log(psi) is a log-sum-exp of wells, and log(u) = log(psi) + tilt. See `envelope.py`.
    well_centres: Floats = field(default_factory=_nothing)  # (W, D)
    well_stiffness: Floats = field(default_factory=_nothing)  # (W, D, D), or (W, D) if diagonal
    tails: int = 0  # gates with exponential tails, each slower than the last, for modes in a shallow potential
    tilt_slope: Floats = field(default_factory=_nothing)  # (D,)
    tilt_stiffness: Floats = field(default_factory=_nothing)  # (1, D, D), or (1, D) if diagonal

    bowl_terms: Floats = field(default_factory=_nothing)  # a `Bowl` that is added to the network; see `riccati.py`
    bowl_centre: Floats = field(default_factory=_nothing)
    bowl_time: float = 0.0
    power_law: Floats = field(default_factory=_nothing)  # a `PowerLaw` that is added instead; see `spending.py`

    channel_matrix: Floats = field(default_factory=_nothing)  # standardised channels are x @ matrix.T + shift
    channel_shift: Floats = field(default_factory=_nothing)
    channel_ends: NDArray[np.intp] = field(default_factory=_nothing)

    product_orders: NDArray[np.intp] = field(default_factory=_nothing)  # (terms, D); see `products.py`
    product_steps: Floats = field(default_factory=_nothing)  # (D, degree, 2): the polynomials' recurrence
    product_ranges: Floats = field(default_factory=_nothing)  # (D, 2)

    axes: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, int))  # the coordinates among the candidates
    kept: NDArray[np.intp] = field(default_factory=_nothing)  # the candidate features that the network is fed
    feature_mean: Floats = field(default_factory=_nothing)
    feature_spread: Floats = field(default_factory=_nothing)

    def smooth_faces(self, domain: Domain) -> int:
        """How many of the first faces have a smooth level function. A kink in an input would hide a source on it."""
        return len(domain.present) - (0 if len(self.cut_slopes) else len(domain.cuts))

    def split(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """Its arrays, and the rest as JSON."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        arrays = {f"design.{name}": np.ascontiguousarray(v) for name, v in values.items() if isinstance(v, np.ndarray)}
        return arrays, {name: value for name, value in values.items() if not isinstance(value, np.ndarray)}

    @staticmethod
    def joined(arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any]) -> "Design":
        own = {name.removeprefix("design."): array for name, array in arrays.items() if name.startswith("design.")}
        return Design(**own, **notes)  # type: ignore[arg-type]
