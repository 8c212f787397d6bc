"""From a control problem to its Bellman equation at a fixed control, its Hamiltonian and its optimal control."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile

import numpy as np

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.boundary import Condition
from martdsl.symbolic.kinds.equations.constraints import add_constraints
from martdsl.symbolic.kinds.equations.control import read_control
from martdsl.symbolic.kinds.equations.equation import add_equation
from martdsl.symbolic.kinds.equations.jumps import add_nonlocal
from martdsl.symbolic.kinds.equations.normal_form import NormalForm
from martdsl.symbolic.kinds.equations.obstacle import add_stop
from martdsl.symbolic.kinds.filtering import add_state
from martdsl.symbolic.kinds.probes import split
from martdsl.symbolic.kinds.recognise import STOPS
from martdsl.symbolic.lowering.dynamics import generator
from martdsl.symbolic.module import Columns
from martdsl.symbolic.outline import Control, Factor, Floats
from martdsl.symbolic.structure.control import ControlSet, Hamiltonian
from martdsl.symbolic.structure.ranges import ranges_of

_FAR = (1e40, 1e50, 1e60)  # sizes of a control that are large in any units
_PROBES = 4
_EIGENVECTORS_UP_TO = 300


def add_control(draft: Draft, conditions: Sequence[Condition]) -> None:
    control = read_control(draft, conditions)
    space, u, span = draft.space, draft.problem.unknown, control.span
    value, controls = Tensor.of(u.value), Columns("controls", tuple(control.controls))
    draft.controls = (controls,) if control.controls else ()
    add_nonlocal(draft, dict.fromkeys(draft.problem.nonlocal_terms, Tensor.of(1)))
    if statement := draft.problem.declared.one(*STOPS):
        add_stop(draft, statement)

    rate = generator(control.increments, value) + control.running - control.discount * value
    diffusion, first_order = 2 * space.by_hessian(rate, u.hessian), rate.substitute({u.hessian: 0})
    in_time = take(Tensor.of(u.gradient), space.width) if space.time is not None else 0
    add_equation(draft, NormalForm(diffusion, first_order + in_time, int(space.time is not None)), conditions, span)
    add_state(draft)
    earning = "reward" if control.maximise else "cost"
    draft.add("running_cost", draft.controls, control.running, f"The {earning} per unit of time.", span)
    draft.add("discount_rate", draft.controls, control.discount, "The discount per unit of time.", None)
    if not control.controls:
        return

    in_diffusion = diffusion.depends_on(*controls.arrays)
    sets = tuple(ControlSet(array, its.kind, its.lower, its.upper) for array, its in control.controls.items())
    hamiltonian = Hamiltonian((rate if in_diffusion else first_order) * (-1 if control.maximise else 1), sets)
    factors = tuple(
        Factor(array.name, its.kind, *its.bounds(), not its.shape, array.span or span)
        for array, its in control.controls.items()
    )
    equalities, best = add_constraints(draft, dict(zip(control.controls, factors, strict=True))), None
    if not equalities and not draft.outline.has("controlled-jump"):  # else the Hamiltonian is not the whole story
        _check_bounded(draft, hamiltonian, factors, control.maximise, span)
        best = hamiltonian.minimiser(ranges_of(space, draft.domain.factors, draft.domain.time(), interior=True))
    draft.set(
        control=Control(factors, control.maximise, in_diffusion, best is not None, hamiltonian.separable, equalities)
    )

    state = (u.value, u.gradient, u.hessian)
    summary = "What the best control minimises" + (": rewards count as negative costs." if control.maximise else ".")
    draft.add("hamiltonian", (*state, controls), hamiltonian.value, summary, span)
    draft.add("hamiltonian_gradient", (*state, controls), hamiltonian.gradient, "Its gradient in the controls.", None)
    summary = f"{'The diagonal of its' if hamiltonian.separable else 'Its'} Hessian in the controls."
    draft.add("hamiltonian_curvature", (*state, controls), hamiltonian.curvature, summary, None)
    if best is not None:
        draft.add("optimal_control", state, best, "The controls that minimise the Hamiltonian.", span)


def _check_bounded(
    draft: Draft, hamiltonian: Hamiltonian, factors: Sequence[Factor], maximise: bool, span: Span
) -> None:
    """Refuses a problem if at some point no control is best, whatever the value's derivatives turn out to be."""
    lower, upper = np.concatenate([f.lower for f in factors]), np.concatenate([f.upper for f in factors])
    if np.isfinite(upper - lower).all():
        return
    probes = draft.domain.probes
    for point in probes.points[: _PROBES if probes.inside else 0]:
        states = ({**split(draft.space, point), **guess} for guess in _guesses(draft, hamiltonian))
        if all(_falls_without_bound(hamiltonian, state, lower, upper) for state in states):
            what = "reward is unbounded above" if maximise else "cost is unbounded below"
            shape = "concave" if maximise else "convex"
            remedy = f"check the signs: make it {shape} in the control, or bound the control, as in [-1, 1]"
            raise MartError(f"there is no optimal control: the {what} as the control grows", span, remedy)
    for control in hamiltonian.controls:
        if not control.finite.all() and hamiltonian.is_linear_in(control):
            message = f"`{control.array.name}` is unbounded and enters linearly, which makes a singular control problem"
            raise UnsupportedError(message, control.array.span, "bound it, or give it a quadratic cost")


def _guesses(draft: Draft, hamiltonian: Hamiltonian) -> Iterator[dict[Array, Floats]]:
    """Values for the unknown and its derivatives, of both signs and of several sizes."""
    u, random = draft.problem.unknown, np.random.default_rng(0)
    width, size = whole(draft.space.width), whole(draft.space.dimension)
    identity = np.eye(size) if hamiltonian.value.depends_on(u.hessian) else np.zeros(())
    for scale in (1.0, 1e-30, 1e30):
        for signs in (np.ones(width), *random.choice([-1.0, 1.0], (3 * (size > 1), width))):
            for slope, bend in ((1, 1), (-1, -1), (1, -1), (-1, 1)):
                gradient = slope * scale * signs * random.uniform(0.5, 1, width)
                yield {u.value: np.array(bend * scale), u.gradient: gradient, u.hessian: bend * scale * identity}


def _falls_without_bound(hamiltonian: Hamiltonian, state: Mapping[Array, Floats], lower: Floats, upper: Floats) -> bool:
    def at(tensor: Tensor, controls: Floats) -> Floats:
        sizes = [int(np.prod(Tensor.of(array).sizes)) for array in hamiltonian.arrays]
        parts = zip(hamiltonian.arrays, np.split(controls, np.cumsum(sizes)[:-1]), strict=True)
        return np.asarray(tensor.evaluate({**state, **{a: part if a.shape else part[0] for a, part in parts}}))

    inside = np.clip(1.0, lower, upper)
    slope, curvature = at(hamiltonian.gradient, inside), np.nan_to_num(at(hamiltonian.curvature, inside))
    diagonal = curvature if curvature.ndim == 1 else np.diagonal(curvature)
    rays = [np.eye(1, len(inside), int(np.argmin(diagonal)))[0], np.nan_to_num(slope) * (diagonal <= 0)]
    if curvature.ndim == 2 and len(inside) <= _EIGENVECTORS_UP_TO:
        rays.append(np.linalg.eigh(curvature)[1][:, 0])
    for ray in (*rays, np.ones_like(inside)):
        for signed in (ray, -ray):
            allowed = np.where(np.isinf(np.where(signed > 0, upper, lower)), signed, 0)
            values = (at(hamiltonian.value, inside + far * allowed / np.abs(allowed).max()) for far in _FAR)
            if allowed.any() and _plunges(values):
                return True
    return False


def _plunges(values: Iterator[Floats]) -> bool:
    falling = list(takewhile(lambda value: value < 0, values))
    return len(falling) == len(_FAR) and all(later <= 10 * earlier for earlier, later in pairwise(falling))
