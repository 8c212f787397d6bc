"""Tells the kind of a problem from its statements, and checks that they belong together."""

from collections.abc import Iterator

from martdsl.errors import MartError, Span
from martdsl.language.names import Declarations
from martdsl.language.words import STATEMENTS
from martdsl.symbolic.outline import Kind

OBJECTIVES = ("cost running", "cost terminal", "reward running", "reward terminal")
_ANYWHERE = ("param", "let", "potential", "operator", "domain", "solver")
_SOLVING = ("unknown", "boundary", "report", "exact", "noise", "dynamics", "start")
_STATIONARY = (*_SOLVING, "equation", "normalize", "density")
_ALLOWED: dict[Kind, tuple[str, ...]] = {
    "eigenvalue": (*_STATIONARY, "eigenvalue"),
    "boundary-value": _STATIONARY,
    "parabolic": (*_SOLVING, "equation", "time", "initial", "terminal", "density"),
    "control": (*_SOLVING, *OBJECTIVES, "control", "discount", "time", "terminal"),
    "filter": ("time", "noise", "dynamics", "observe", "observations", "start", "report", "density"),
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
_GOES_WITH = {
    **dict.fromkeys((*OBJECTIVES, "discount"), "control"),
    **dict.fromkeys(("initial", "terminal"), "time"),
    "observations": "observe",
}


def recognise(declared: Declarations) -> Kind:
    """A Poisson problem passes for a boundary-value problem until its equation has been read."""
    return next((kind for word, kind in _MARKS.items() if declared.one(word)), "boundary-value")


def misplaced(declared: Declarations, kind: Kind) -> Iterator[MartError]:
    for statement in declared.statements:
        if statement.word in _ANYWHERE or statement.word in _ALLOWED[kind]:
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
    for word in _NEEDED.get(kind, ("domain", "unknown", "equation")):
        if not declared.one(word):
            yield MartError(f"the `{word}` statement is missing", span, f"add one: {STATEMENTS[word]}")


def _a_problem(kind: Kind) -> str:
    return f"{'an' if kind == 'eigenvalue' else 'a'} {kind} problem"
