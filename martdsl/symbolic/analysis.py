"""From the text of a problem to its model, with every error that can be found without solving it."""

from collections.abc import Mapping
from pathlib import Path

from martdsl.errors import Span
from martdsl.language.names import VARIABLES, check_expression, declare
from martdsl.language.overrides import override
from martdsl.language.parser import parse, parse_expression
from martdsl.symbolic.kinds.assemble import assemble, lower_constants
from martdsl.symbolic.kinds.recognise import misplaced, missing, recognise
from martdsl.symbolic.kinds.reports.requests import Request
from martdsl.symbolic.lowering.guards import ErrorList, blame
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.lowering.symbols import Folder
from martdsl.symbolic.model import Model
from martdsl.symbolic.module import Function
from martdsl.symbolic.outline import Quantity

# If one of these lines cannot be read, what the others mean is a guess.
_STRUCTURAL = {
    *VARIABLES,
    "density",
    "dynamics",
    "observe",
    "classify",
    "cluster",
    "initial",
    "terminal",
    "cost",
    "reward",
    "stop",
}


def analyse(
    text: str, file: str = "<string>", folder: Folder | None = None, params: Mapping[str, object] | None = None
) -> Model:
    """`params` hold constant expressions as text, numbers or arrays. Data files are looked for in `folder`."""
    statements, slips, lost = parse(text, file)
    settable = {name: value for name, value in (params or {}).items() if name not in lost}
    declared, name_errors = declare(override(statements, settable), lost)
    problem = Problem(declared, Path() if folder is None else folder)
    kind = recognise(declared)
    whole_file = Span(file, 1)
    unfit = [] if slips else [*misplaced(declared, kind), *missing(declared, kind, whole_file)]
    errors = ErrorList([*slips, *name_errors, *unfit])
    lower_constants(problem, errors)
    if unfit or not _STRUCTURAL.isdisjoint(lost) or (slips and any(missing(declared, kind, whole_file))):
        raise errors.combined()
    with blame(whole_file):
        return assemble(problem, kind, errors, whole_file)


def read_expression(model: Model, text: str) -> tuple[Quantity, Function]:
    """An expression of the solution, as a report would have it."""
    node = parse_expression(text, "<expression>")
    check_expression(node, model.reporter.problem.declared)
    tensor = model.reporter.expression(node)
    return model.reporter.finish(Request(text.strip(), "expression", tensor, node.span))
