"""A filter's statements: the state's `dynamics`, `observe` and `observations`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from martdsl import tables
from martdsl.errors import MartError, UnsupportedError
from martdsl.language import syntax
from martdsl.symbolic.algebra import linalg
from martdsl.symbolic.algebra.leaves import Array, whole
from martdsl.symbolic.algebra.tensor import Tensor, as_row, join
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.normal_form import is_linear
from martdsl.symbolic.kinds.samples import column_headers
from martdsl.symbolic.lowering import laws
from martdsl.symbolic.lowering.calls import law_arguments
from martdsl.symbolic.lowering.dynamics import Increment
from martdsl.symbolic.lowering.guards import arrange_arguments, blame, require_only
from martdsl.symbolic.lowering.scope import ITO, TOP
from martdsl.symbolic.module import Columns
from martdsl.symbolic.outline import Floats, Normal, Observation, Sensor


def add_state(draft: Draft) -> None:
    noises, (drift, shock) = _state_noises(draft), _state_terms(draft)
    lines = draft.problem.declared.all("dynamics")
    span = lines[0].span if len(lines) == 1 else None
    last: tuple[Columns | Array, ...] = (*draft.controls, *_inputs(draft))
    draft.add("state_drift", last, drift, "The coefficient of dt in the dynamics.", span)
    draft.add("state_shock", (Columns("dW", noises), *last), shock, "The dynamics' terms in the noise.", span)
    draft.set(noise_size=sum(whole(noise.shape[0]) if noise.shape else 1 for noise in noises))


def add_observation(draft: Draft, first: syntax.Statement) -> None:
    """Reads every `observe` line, and the track."""
    problem, states, known = draft.problem, draft.space.variables, len(draft.functions)
    sensors: list[Sensor] = []
    used = set(_state_noises(draft))
    for statement in problem.declared.all(first.word):
        sensor = _add_sensor(draft, problem.sound(statement), f"_{len(sensors) + 1}" if sensors else "", used)
        if any(sensor.name == other.name for other in sensors):
            raise MartError(f"`{sensor.name}` is observed twice", statement.span, "give each sensor its own name")
        sensors.append(sensor)
    drift, shock = _state_terms(draft)
    parts = [drift, shock, *(f.result for f in draft.functions[known:] if isinstance(f.result, Tensor))]
    additive = not shock.depends_on(*states)
    linear = additive and is_linear(drift, *states)
    observation = Observation(
        tuple(sensors),
        linear_dynamics=linear,
        additive_noise=additive,
        timed=any(part.depends_on(draft.space.columns[-1]) for part in parts),
        linear_gaussian=linear and _gaussian(draft, sensors),
        input_names=tuple(problem.column_names),
    )
    if track := problem.declared.one("observations"):
        with blame(track.value.span):
            observation = _with_track(draft, track.value, observation)
    draft.set(observation=observation)


def _gaussian(draft: Draft, sensors: Sequence[Sensor]) -> bool:
    """Whether linear dynamics keep the posterior so."""
    outline = draft.outline
    if outline.start is None or [type(part) for part in outline.start.components] != [Normal]:
        return False
    bounded = outline.region or any(np.isfinite(np.append(f.lower, f.upper)).any() for f in outline.factors)
    return not bounded and all(s.linear and s.even_noise and s.kind != "counts" and not s.period for s in sensors)


def _inputs(draft: Draft) -> tuple[Array, ...]:
    return (draft.problem.columns,) if draft.outline.kind == "filter" and draft.problem.column_names else ()


def _state_terms(draft: Draft) -> tuple[Tensor, Tensor]:
    increments = draft.problem.lowering.increments().values()
    return join([step.drift for step in increments]), join([step.shock for step in increments])


def _state_noises(draft: Draft) -> tuple[Array, ...]:
    increments = draft.problem.lowering.increments().values()
    return tuple(n for n in draft.problem.variables("noise") if any(n in step.coefficients for step in increments))


def _add_sensor(draft: Draft, statement: syntax.Statement, suffix: str, used: set[Array]) -> Sensor:
    """`used` are the noises that already drive something; a continuous sensor adds its own."""
    (binding,), states, span = statement.bindings, draft.space.variables, statement.span
    with blame(binding.value.span):
        mean, covariance = _discrete(draft, binding) if binding.drawn else _continuous(draft, binding, used)
        if covariance is not None:
            _check_noisy(draft, covariance)
    variance = None if covariance is None else linalg.diagonal_of(covariance)
    for name, result, summary in (
        ("mean", mean, "What the sensor reads without its noise."),
        ("covariance", covariance, "The covariance of the sensor's noise."),
        ("variance", variance, "The variances of the sensor's noise, whose entries are independent."),
    ):
        if result is not None:
            draft.add(f"observation_{name}{suffix}", _inputs(draft), result, summary, span)
    sensor = Sensor(
        binding.name.text if binding.drawn else binding.name.text.removeprefix("d"),
        "counts" if covariance is None else "normal" if binding.drawn else "continuous",
        mean.sizes[0],
        suffix,
        span,
        linear=is_linear(mean, *states),
        even_noise=covariance is not None and not covariance.depends_on(*states),
        correlated=covariance is not None and variance is None,
    )
    return replace(sensor, period=_period(draft, statement.modulo, sensor)) if statement.modulo else sensor


def _period(draft: Draft, node: syntax.Node, sensor: Sensor) -> float:
    with blame(node.span):
        if sensor.kind != "normal":
            raise MartError("only a normal reading can wrap", remedy="write: observe b ~ normal(H, S) modulo 2*pi")
        if sensor.correlated:
            remedy = "give each entry a standard deviation, not a covariance"
            raise UnsupportedError("the entries of a reading that wraps must have independent noise", remedy=remedy)
        period = draft.problem.lowering.constant(node, "a period")
        if period.shape or not 0 < float(period.evaluate()) < np.inf:
            remedy = "give entries of different periods an `observe` line each"
            raise MartError("a period must be one positive number", remedy=remedy)
        return float(period.evaluate())


def _as_vector(signal: Tensor) -> Tensor:
    if signal.rank > 1:
        raise MartError(
            f"an observation must be a scalar or a vector, not {signal.describe()}", remedy="pick its entries"
        )
    return signal if signal.shape else as_row(signal)


def _discrete(draft: Draft, binding: syntax.Binding) -> tuple[Tensor, Tensor | None]:
    """The mean, and the covariance unless these are counts."""
    call, name, allowed = binding.value, binding.name.text, [*draft.space.columns, *_inputs(draft)]
    if not isinstance(call, syntax.Call) or call.function.text not in ("normal", "poisson"):
        remedy = f"write: observe {name} ~ normal(H, S), or observe {name} ~ poisson(RATE)"
        raise UnsupportedError("the noise of an observation must be normal, or that of counts", remedy=remedy)
    if call.function.text == "poisson":
        rate = draft.problem.lowering.value(arrange_arguments(call, ("rate",))["rate"], TOP)
        require_only(rate, allowed, "an observation")
        return _as_vector(rate), None
    mean, spread, is_covariance = law_arguments(draft.problem.lowering, call, TOP)
    for parameter in (mean, spread):
        require_only(parameter, allowed, "an observation")
    size = (mean.shape or spread.shape or (1,))[0]
    law = laws.normal(_as_vector(mean) if mean.shape else mean, spread, is_covariance, size)
    return law.first, spread if spread.rank == 2 else linalg.diag(law.second**2)


def _continuous(draft: Draft, binding: syntax.Binding, used: set[Array]) -> tuple[Tensor, Tensor]:
    problem, name = draft.problem, binding.name.text
    if not name.startswith("d") or name == "d" or name in problem.declared.differentials():
        remedy = "write `observe dz = H*dt + S*dV`, or `observe y ~ normal(H, S)` for readings at discrete times"
        raise MartError(f"`{name}` is not the differential of a new signal", binding.name.span, remedy)
    signal, noises = _as_vector(problem.lowering.value(binding.value, ITO)), problem.variables("noise")
    require_only(signal, [*draft.space.columns, *_inputs(draft), *noises, problem.dt], "an observation")
    increment = Increment.of(signal, problem.dt, noises)
    if shared := [noise for noise in increment.coefficients if noise in used]:
        other = "the state" if shared[0] in _state_noises(draft) else "an earlier sensor"
        remedy = "give the observation a `noise` of its own"
        raise UnsupportedError(f"`{shared[0].name}` drives both {other} and the observation", remedy=remedy)
    used.update(increment.coefficients)
    return increment.drift, increment.covariance(increment)


def _check_noisy(draft: Draft, covariance: Tensor) -> None:
    """On an open side, only the first probe is sure to be of a moderate size."""
    try:
        np.linalg.cholesky(draft.domain.probes(covariance)[0] * (1 - 1e-12 * np.eye(covariance.sizes[0])))
    except np.linalg.LinAlgError:
        message = "the covariance of the observation's noise is not positive definite"
        raise MartError(message, remedy="give each entry of the observation noise of its own") from None


def _with_track(draft: Draft, file: syntax.Node, observation: Observation) -> Observation:
    table, clock = tables.read_table(draft.problem.path(file), file.span), draft.domain.columns[-1]
    headers = [
        header
        for s in observation.sensors
        for header in column_headers(s.name, s.size, scalar=s.size == 1 and not tables.column_name(table, f"{s.name}1"))
    ]
    named = next((name for name in (clock.name, "t", "time", "date") if tables.column_name(table, name)), "t")
    times = tables.times(table, named, file.span)
    order = np.argsort(times, kind="stable")
    times = times[order]
    values, inputs = (
        tables.numbers(table, names, file.span, missing=True)[order] for names in (headers, observation.input_names)
    )
    start, end = clock.lower[0], clock.upper[0]
    slack, covered = 1e-9 * (end - start), f"the track runs from {times[0]:g} to {times[-1]:g}"
    for header, column in zip(
        np.array(headers)[observation.entries("continuous")], values.T[observation.entries("continuous")], strict=True
    ):
        known = times[~np.isnan(column)]
        if (np.diff(known) == 0).any():
            message = f"the track has two rows of `{header}` at time {known[np.diff(known).argmin()]:g}"
            raise MartError(message, remedy="remove one")
    if observation.continuous and (times[0] > start + slack or times[-1] < end - slack):
        raise MartError(f"{covered}, which does not cover [{start:g}, {end:g}]", remedy="shorten `time` to the track")
    if not observation.continuous and (times[0] < start - slack or times[0] > end + slack):
        raise MartError(f"{covered}, and so begins outside [{start:g}, {end:g}]", remedy="widen `time` to the track")
    faulty = np.argwhere(observation.entries("counts") & ((values < 0) | (values % 1 > 0)))
    for row, column in faulty[:1]:
        message = f"`{headers[column]}` is {values[row, column]:g} at time {times[row]:g}, which is no count"
        raise MartError(message, remedy="give a whole number from 0, or leave the cell blank")
    return replace(observation, times=times, values=values, inputs=_held(inputs, observation.input_names))


def _held(inputs: Floats, names: Sequence[str]) -> Floats:
    """A blank input keeps its last value."""
    for name in np.array(names, str)[np.isnan(inputs[0])][:1]:
        raise MartError(f"the input `{name}` is blank in the first row", remedy="give it a value there")
    rows = np.maximum.accumulate(np.where(np.isnan(inputs), 0, np.arange(len(inputs))[:, None]), axis=0)
    return np.take_along_axis(inputs, rows, axis=0)
