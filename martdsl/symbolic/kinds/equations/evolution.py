"""Time: the data at its first or last instant, and where paths start."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language.syntax import Binding, Statement
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.kinds.draft import Differentiated, Draft
from martdsl.symbolic.kinds.points import coordinates, variable_named
from martdsl.symbolic.lowering.guards import blame, require_only
from martdsl.symbolic.outline import Floats, Law, Normal, Uniform

_MOST_COMPONENTS = 10_000


def read_function(draft: Draft, statement: Statement, role: str) -> Tensor:
    """The scalar function of the point that a statement gives, for the unknown that it may name."""
    problem = draft.problem
    if statement.names and statement.name not in draft.outline.unknowns:
        remedy = f"write: {statement.word} {problem.unknown_name} = ..."
        raise MartError(f"`{statement.name}` is not the unknown", statement.names[0].span, remedy)
    with blame(statement.value.span):
        data = problem.lowering.value(problem.sound(statement).value)
        if data.shape:
            raise MartError(f"{role} must be a scalar, not {data.describe()}", remedy="sum its entries, or pick one")
        require_only(data, draft.space.columns, role)
        return data


def add_guess(draft: Draft) -> None:
    """An unknown of a system that has no guess starts from 0."""
    statements = draft.problem.declared.all("guess")
    given = {statement.name: read_function(draft, statement, "a guess") for statement in statements}
    guess = draft.components([given.get(name, Tensor.of(0)) for name in draft.outline.unknowns])
    span = statements[0].span
    draft.use("guess", span)
    draft.add("guess", (), guess, "Picks the solution among several.", span)
    draft.add("guess_gradient", (), draft.space.gradient(guess, with_time=True), "Its gradient.", None)


def read_time_data(draft: Draft, statement: Statement) -> Tensor:
    """Of `initial`, `terminal`, a terminal cost or reward, or `stop`."""
    problem, space, role = (
        draft.problem,
        draft.space,
        "the payoff" if statement.word.startswith("stop") else f"the {statement.word.split()[-1]} data",
    )
    with blame(statement.value.span):
        data = read_function(draft, statement, role)
        interval = problem.set_of(problem.declared.all("time")[0])
        data = data.substitute({space.columns[-1]: interval.lower if statement.word == "initial" else interval.upper})
        draft.domain.check_defined(data, role)
        return data


def add_time_data(draft: Draft, columns: Sequence[Tensor], at_end: bool, span: Span | None) -> None:
    """`columns` has the data of each unknown."""
    smooth = all(draft.domain.is_smooth(data, interior=True) for data in columns)
    draft.set(time=draft.domain.time(at_end), smooth_time_data=smooth)
    summary = f"The {'terminal' if at_end else 'initial'} data."
    draft.differentiated.append(Differentiated("time_data", columns, summary, span))
    draft.ingredients += columns
    # A coefficient that depends on the unknown has its sign decided at values that the unknown does take.
    probes = draft.domain.probes
    for data, u in zip(columns, draft.problem.unknowns, strict=True):
        values = np.broadcast_to(probes(data), len(probes.points))
        if np.isfinite(values).all() and values.any():
            probes.fix(u.value, values)


def check_direction(draft: Draft, time_sign: int, span: Span, name: str) -> None:
    """The equation in normal form runs back from the end if the time derivative's coefficient is +1."""
    needed, other = ("terminal", "initial") if time_sign > 0 else ("initial", "terminal")
    way = "backwards from the last time" if time_sign > 0 else "forwards from the first time"
    lines = {
        line.word: line
        for line in draft.problem.declared.all(needed, other)
        if line.name == name or len(draft.outline.unknowns) == 1
    }
    given, wrong = lines.get(needed), lines.get(other)
    if wrong and given:
        message = f"both initial and terminal data are given, and the equation runs {way}"
        raise MartError(message, wrong.span, f"remove `{other}`")
    if wrong:
        remedy = f"check the sign of the time derivative, or give `{needed} {name} = ...` instead"
        raise MartError(f"with {other} data the problem is ill-posed: this equation runs {way}", span, remedy)
    if not given:
        raise MartError(f"the equation runs {way}, and needs {needed} data", span, f"add: {needed} {name} = ...")


def add_start(draft: Draft) -> None:
    statements = draft.problem.declared.all("start")
    given: dict[str, Binding] = {}
    for binding in (binding for statement in statements for binding in draft.problem.sound(statement).bindings):
        name = variable_named(draft.space.variables, binding).name
        if given.setdefault(name, binding) is not binding:
            raise MartError(f"the start of `{name}` is given twice", binding.span, "remove one of the two")
    if absent := [variable.name for variable in draft.space.variables if variable.name not in given]:
        raise MartError(f"the start of `{absent[0]}` is missing", remedy=f"add: start {absent[0]} = POINT")
    laws = [_law(draft, given[variable.name]) for variable in draft.space.variables]
    if np.prod([float(len(law.weights)) for law in laws]) > _MOST_COMPONENTS:
        raise UnsupportedError(
            f"the start has too many components: the limit is {_MOST_COMPONENTS:,}", remedy="use fewer"
        )
    weights = np.array([np.prod(shares) for shares in product(*(law.weights for law in laws))])
    start = Law(weights, tuple(map(_side_by_side, product(*(law.components for law in laws)))))
    first = start.components[0]
    point = np.append(first.mean if isinstance(first, Normal) else first.lower, [0] * bool(draft.domain.clock))
    draft.domain.check_inside(point, {name: binding.span for name, binding in given.items() if not binding.drawn})
    draft.set(start=start)


def _law(draft: Draft, binding: Binding) -> Law:
    variable = variable_named(draft.space.variables, binding)
    if not binding.drawn:
        point = coordinates(draft.problem, variable, binding)
        return Law(np.ones(1), (Normal(point, np.zeros_like(point)),))
    found = draft.problem.law(binding.value, variable.shape[0] if variable.shape else 1)
    if found is None:
        remedy = "write normal(mean, std), uniform(lo, hi) or a weighted sum of them; for a point, write ="
        raise MartError("this is not a law with constant parameters", binding.value.span, remedy)
    return found[0]


def _side_by_side(parts: tuple[Normal | Uniform, ...]) -> Normal | Uniform:
    """The joint law of independent variables."""
    normals = [part for part in parts if isinstance(part, Normal)]
    if len(normals) == len(parts):
        mean = np.concatenate([part.mean for part in normals])
        if all(part.spread.ndim == 1 for part in normals):
            return Normal(mean, np.concatenate([part.spread for part in normals]))
        return Normal(mean, _block_diagonal([np.diag(p.spread) if p.spread.ndim == 1 else p.spread for p in normals]))
    if any(part.spread.any() for part in normals):
        raise UnsupportedError(
            "a start that is normal in one variable and uniform in another", remedy="use one of them"
        )
    ends = [(part.mean, part.mean) if isinstance(part, Normal) else (part.lower, part.upper) for part in parts]
    return Uniform(*map(np.concatenate, zip(*ends, strict=True)))


def _block_diagonal(blocks: list[Floats]) -> Floats:
    ends = np.cumsum([len(block) for block in blocks])
    matrix = np.zeros((ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        matrix[end - len(block) : end, end - len(block) : end] = block
    return matrix
