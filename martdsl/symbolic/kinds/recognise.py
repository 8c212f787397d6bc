"""Tells the kind of a problem from its statements, and checks that they belong together."""

from collections.abc import Collection, Iterator

from martdsl.errors import MartError, Span, UnsupportedError
from martdsl.language import limits
from martdsl.language.names import Declarations
from martdsl.language.syntax import Call
from martdsl.language.words import STATEMENTS
from martdsl.symbolic.outline import Kind

OBJECTIVES = ("cost running", "cost terminal", "reward running", "reward terminal")
STOPS = ("stop cost", "stop reward")
_ANYWHERE = ("param", "let", "potential", "operator", "function", "domain", "solver")
_SOLVING = ("unknown", "boundary", "report", "exact", "noise", "dynamics", "start", "jump", "regime", "fit")
_STATIONARY = (*_SOLVING, "equation", "normalize", "density", "guess")
_ALLOWED: dict[Kind, tuple[str, ...]] = {
    "eigenvalue": (*_STATIONARY, "eigenvalue"),
    "boundary-value": _STATIONARY,
    "parabolic": (*_SOLVING, "equation", "time", "initial", "terminal", "density"),
    "control": (*_SOLVING, *OBJECTIVES, *STOPS, "control", "discount", "time", "terminal", "guess"),
    "filter": ("time", "noise", "dynamics", "observe", "observations", "start", "report", "density", "fit"),
    "classify": ("density", "classify"),
    "cluster": ("density", "cluster"),
}
_NEEDED: dict[Kind, tuple[str, ...]] = {
    "control": ("domain", "unknown", "dynamics"),
    "filter": ("domain", "time", "dynamics", "start"),
    "classify": ("density",),
    "cluster": ("density",),
}
_MARKS: dict[str, Kind] = {
    "classify": "classify",
    "cluster": "cluster",
    "observe": "filter",
    "control": "control",
    "eigenvalue": "eigenvalue",
    "time": "parabolic",
}
_FILTER_CALLS = {"poisson": "counts", "column": "inputs"}
_GOES_WITH = {
    **dict.fromkeys((*OBJECTIVES, "discount"), "control"),
    **dict.fromkeys(("initial", "terminal"), "time"),
    "observations": "observe",
}


def recognise(declared: Declarations) -> Kind:
    """A Poisson problem passes for a boundary-value problem until its equation has been read."""
    return next((kind for word, kind in _MARKS.items() if declared.one(word)), "boundary-value")


def misplaced(declared: Declarations, kind: Kind) -> Iterator[MartError]:
    equations, unknowns = declared.all("equation"), declared.all("unknown")
    if len(equations) > len(unknowns) > 0:
        message = f"there are {len(equations)} equations for {_count(len(unknowns), 'unknown')}"
        yield MartError(message, equations[len(unknowns)].span, "remove it, or declare an `unknown` for each equation")
    kind = _rules(declared, kind)
    for statement in declared.all("jump", "regime") if kind == "filter" or len(unknowns) > 1 else ():
        where = "a filter" if kind == "filter" else "a system"
        yield UnsupportedError(f"{where} cannot have a `{statement.word}`", statement.span, "remove the line")
    if len(unknowns) > 1 and kind == "control":
        yield MartError(
            "a control or stopping problem has one unknown, its value", unknowns[1].span, "remove the others"
        )
    if len(unknowns) > limits.VARIABLES:
        yield MartError(f"there are too many unknowns: the limit is {limits.VARIABLES}", unknowns[-1].span, "use fewer")
    for statement in declared.statements:
        if statement.word in (*_ANYWHERE, *_ALLOWED[kind]) or (
            kind == "filter" and statement.word in ("jump", "regime")
        ):
            continue
        if (partner := _GOES_WITH.get(statement.word)) and not declared.one(partner):
            message = f"`{statement.word}` needs a `{partner}` statement"
            yield MartError(message, statement.span, f"add one: {STATEMENTS[partner]}")
        else:
            remedy = "remove it"
            if (kind, statement.word) == ("control", "equation"):
                remedy = "remove it: the equation is derived from the dynamics and the cost"
            yield MartError(f"`{statement.word}` has no place in {_a_problem(kind)}", statement.span, remedy)


def missing(declared: Declarations, kind: Kind, span: Span) -> Iterator[MartError]:
    for word in _NEEDED.get(_rules(declared, kind), ("domain", "unknown", "equation")):
        if not declared.one(word):
            yield MartError(f"the `{word}` statement is missing", span, f"add one: {STATEMENTS[word]}")


def _rules(declared: Declarations, kind: Kind) -> Kind:
    return "control" if is_derived(declared) and kind in ("parabolic", "boundary-value") else kind


def is_derived(declared: Declarations) -> bool:
    """Whether the equation follows from dynamics and payoffs, as it does for a control, a stop or a plain mean."""
    is_mean = declared.one(*OBJECTIVES) and declared.one("dynamics") and not declared.one("equation")
    return bool(is_mean or declared.one("control", *STOPS))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _a_problem(kind: Kind) -> str:
    return f"{'an' if kind == 'eigenvalue' else 'a'} {kind} problem"


def outline_parameters(declared: Declarations, names: Collection[str]) -> Iterator[Span]:
    """Where one of these `param`s sets numbers of the outline or moves a boundary, and not just a coefficient."""
    nodes = [line.value for line in declared.all("domain", "time", "control")]
    nodes += [line.values[1] for line in declared.all("regime")]
    nodes += [line.where for line in declared.all("domain", "boundary") if line.where]
    nodes += [binding.value for line in declared.all("start", *STOPS) for binding in line.bindings]
    nodes += [binding.value for line in declared.all("jump") for binding in line.bindings if binding.drawn]
    calls = [node for line in declared.statements for node in line.walk() if isinstance(node, Call)]
    nodes += [
        table
        for call in calls
        if call.function.text == "interp"
        for table in call.arguments[len(call.arguments) // 2 :]
    ]
    return (node.span for node in nodes for name in names if declared.reaches(node, declared.by_name[name]))


def additions(declared: Declarations) -> Iterator[tuple[str, Span]]:
    """Those that the statements show by their form. The stages note the others as they meet them."""
    for statement in declared.all("unknown")[1:]:
        yield "system", statement.names[0].span
    for place, statement in enumerate(declared.all("observe")):
        if place:
            yield "sensors", statement.span
        if statement.modulo:
            yield "modulo", statement.modulo.span
    for statement in declared.statements if declared.one("observe") else ():
        for call in (node for node in statement.walk() if isinstance(node, Call)):
            if call.function.text in _FILTER_CALLS and not declared.function(call.function.text):
                yield _FILTER_CALLS[call.function.text], call.span
