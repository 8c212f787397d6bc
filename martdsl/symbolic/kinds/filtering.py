"""A filter's statements: the state's `dynamics`, `observe` and `observations`."""

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.language import syntax
from martdsl.symbolic.algebra import linalg
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import Tensor, as_row, join
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.samples import column_headers
from martdsl.symbolic.lowering import laws
from martdsl.symbolic.lowering.calls import law_arguments
from martdsl.symbolic.lowering.dynamics import Increment
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.lowering.scope import ITO, TOP
from martdsl.symbolic.module import Columns
from martdsl.symbolic.outline import Floats, Observation


def add_state(draft: Draft) -> None:
    increments, noises = draft.problem.lowering.increments().values(), _state_noises(draft)
    lines = draft.problem.declared.all("dynamics")
    span = lines[0].span if len(lines) == 1 else None
    drift, shock = join([step.drift for step in increments]), join([step.shock for step in increments])
    draft.add("state_drift", draft.controls, drift, "The coefficient of dt in the dynamics.", span)
    draft.add("state_shock", (Columns("dW", noises), *draft.controls), shock, "The dynamics' terms in the noise.", span)
    draft.set(noise_size=sum(whole(noise.shape[0]) if noise.shape else 1 for noise in noises))


def add_observation(draft: Draft, statement: syntax.Statement) -> None:
    (binding,) = draft.problem.sound(statement).bindings
    with blame(binding.value.span):
        mean, covariance = _discrete(draft, binding) if binding.drawn else _continuous(draft, binding)
        _check_noisy(draft, covariance)
    name = binding.name.text if binding.drawn else binding.name.text.removeprefix("d")
    draft.add("observation_mean", (), mean, "What the sensor reads without its noise.", statement.span)
    draft.add("observation_covariance", (), covariance, "The covariance of the sensor's noise.", statement.span)
    times = values = None
    if track := draft.problem.declared.one("observations"):
        with blame(track.value.span):
            times, values = _read_track(draft, track.value, name, mean.sizes[0], continuous=not binding.drawn)
    draft.set(observation=Observation(name, not binding.drawn, mean.sizes[0], statement.span, times, values))


def _state_noises(draft: Draft) -> tuple[Array, ...]:
    increments = draft.problem.lowering.increments().values()
    return tuple(n for n in draft.problem.variables("noise") if any(n in step.coefficients for step in increments))


def _as_vector(signal: Tensor) -> Tensor:
    if signal.rank > 1:
        raise MartError(
            f"an observation must be a scalar or a vector, not {signal.describe()}", remedy="pick its entries"
        )
    return signal if signal.shape else as_row(signal)


def _discrete(draft: Draft, binding: syntax.Binding) -> tuple[Tensor, Tensor]:
    call = binding.value
    if not isinstance(call, syntax.Call) or call.function.text != "normal":
        remedy = f"write: observe {binding.name.text} ~ normal(H, S)"
        raise UnsupportedError("the noise of an observation must be normal", remedy=remedy)
    mean, spread, is_covariance = law_arguments(draft.problem.lowering, call, TOP)
    for parameter in (mean, spread):
        require_only(parameter, draft.space.columns, "an observation")
    size = (mean.shape or spread.shape or (1,))[0]
    law = laws.normal(_as_vector(mean) if mean.shape else mean, spread, is_covariance, size)
    return law.first, spread if spread.rank == 2 else linalg.diag(law.second**2)


def _continuous(draft: Draft, binding: syntax.Binding) -> tuple[Tensor, Tensor]:
    problem, name = draft.problem, binding.name.text
    if not name.startswith("d") or name == "d" or name in problem.declared.differentials():
        remedy = "write `observe dz = H*dt + S*dV`, or `observe y ~ normal(H, S)` for readings at discrete times"
        raise MartError(f"`{name}` is not the differential of a new signal", binding.name.span, remedy)
    signal, noises = _as_vector(problem.lowering.value(binding.value, ITO)), problem.variables("noise")
    require_only(signal, [*draft.space.columns, *noises, problem.dt], "an observation")
    increment = Increment.of(signal, problem.dt, noises)
    if shared := [noise.name for noise in _state_noises(draft) if noise in increment.coefficients]:
        remedy = "give the observation a `noise` of its own"
        raise UnsupportedError(f"`{shared[0]}` drives both the state and the observation", remedy=remedy)
    return increment.drift, increment.covariance(increment)


def _check_noisy(draft: Draft, covariance: Tensor) -> None:
    """On an open side, only the first probe is sure to be of a moderate size."""
    try:
        np.linalg.cholesky(draft.domain.probes(covariance)[0] * (1 - 1e-12 * np.eye(covariance.sizes[0])))
    except np.linalg.LinAlgError:
        message = "the covariance of the observation's noise is not positive definite"
        raise MartError(message, remedy="give each entry of the observation noise of its own") from None


def _read_track(draft: Draft, file: syntax.Node, name: str, size: int, continuous: bool) -> tuple[Floats, Floats]:
    from martdsl import tables

    table, clock = tables.read_table(draft.problem.path(file), file.span), draft.domain.columns[-1]
    headers = column_headers(name, size, scalar=size == 1 and not tables.column_name(table, f"{name}1"))
    rows = tables.numbers(table, [clock.name if tables.column_name(table, clock.name) else "t", *headers], file.span)
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    times, (start, end) = rows[:, 0], (clock.lower[0], clock.upper[0])
    slack, covered = 1e-9 * (end - start), f"the track runs from {times[0]:g} to {times[-1]:g}"
    if continuous and (np.diff(times) == 0).any():
        raise MartError(f"the track has two rows at time {times[np.diff(times).argmin()]:g}", remedy="remove one")
    if continuous and (times[0] > start + slack or times[-1] < end - slack):
        raise MartError(f"{covered}, which does not cover [{start:g}, {end:g}]", remedy="shorten `time` to the track")
    if not continuous and (times[0] < start - slack or times[0] > end + slack):
        raise MartError(f"{covered}, and so begins outside [{start:g}, {end:g}]", remedy="widen `time` to the track")
    return times, rows[:, 1:]
