"""A solution as one Python module that runs without martdsl.

No method has an exporter of its own. The field is restored on NumPy, and the module gets the objects that it is made
of and the source that evaluates them. So an exported solution computes what martdsl does, by the same lines.

    portable.py   what the module offers
    bundle.py     writes an object as code, with all that it reaches
    sources.py    finds a definition's source, and cuts it free of its module
"""

import builtins
import sys
from typing import Any

import numpy as np

from martdsl.errors import MartError, UnsupportedError
from martdsl.solution.display import as_text
from martdsl.solution.evaluation import Evaluator
from martdsl.solution.export.bundle import Bundle
from martdsl.solution.export.portable import Portable
from martdsl.solution.points import point_variables
from martdsl.solution.source import Source
from martdsl.symbolic.outline import Floats

TRIAL_POINTS = 64
ROUNDING = 1e-6  # the same sums may be taken in another order, and some in float32


def export(evaluator: Evaluator, source: Source) -> str:
    """The module's text. It has been run, and gave the solution's own values. The evaluator must be on NumPy."""
    outline, record = evaluator.model.outline, evaluator.record
    portable = Portable(outline, evaluator.field, record.outcome.notes.get("classes"))
    names = ["label", "scores"] if portable.classes else ["value", "gradient", *["policy"] * bool(outline.control)]
    functions = {name: getattr(portable, name) for name in [*names, "covers"]}
    points = evaluator.field.typical_points(TRIAL_POINTS, 0)
    points = points[evaluator.covers(points)]
    expected = {name: function(points) for name, function in functions.items()}  # also fills what the field caches

    bundle = Bundle(functions)
    code = bundle.text()
    try:
        needs = _try_out(code, points, expected)
    except Exception as fault:
        cause = f"it holds {', '.join(sorted(bundle.left_out))}" if bundle.left_out else repr(fault)
        message = f"this solution by {record.settings.method} cannot be written as a module: {cause}"
        raise UnsupportedError(message, remedy="evaluate it with `martdsl eval` or `load_solution`") from fault

    variables = ", ".join(v.name + ("" if v.scalar else f" ({v.size})") for v in point_variables(outline))
    header = [
        f"The solution of {source.file}, written by `martdsl export`. It needs {' and '.join(needs)}.",
        "",
        *(f"    {name + '(points)':18}{function.__doc__}" for name, function in functions.items()),
        "",
        f"Give {variables} by name, or as one array with the coordinates side by side on its last axis.",
        "",
        *as_text(record).splitlines(),
        *(f"warning: {warning}" for warning in record.outcome.warnings),
        "",
        *(f"    {line}" for line in source.text.splitlines()),
        *(f"    with {name} = {value}" for name, value in source.params.items() if isinstance(value, str)),
    ]
    # A run's text is untrusted. No line break can end these comments, and the first two lines name no encoding.
    comments = [f"# {''.join(filter(str.isprintable, line))}".rstrip() for line in header]
    return "\n".join(["# coding: utf-8", "#", *comments, "", code])


def _agree(found: Any, expected: Any) -> bool:
    if expected.dtype.kind != "f":
        return bool(np.array_equal(found, expected))
    return bool(np.allclose(found, expected, rtol=0, atol=ROUNDING * np.nanmax(np.abs(expected)), equal_nan=True))


def _try_out(code: str, points: Floats, expected: dict[str, Any]) -> list[str]:
    """Returns the libraries that the module imported."""
    libraries = {"numpy"}

    def noting_import(name: str, *arguments: Any, **keywords: Any) -> Any:
        libraries.add(name.partition(".")[0])
        return __import__(name, *arguments, **keywords)

    module: dict[str, Any] = {"__name__": __name__, "__builtins__": vars(builtins) | {"__import__": noting_import}}
    exec(compile(code, "<exported>", "exec"), module)
    for name, values in expected.items():
        if not _agree(module[name](points), values):
            raise MartError(f"its {name} differs")
    if "martdsl" in libraries:
        raise MartError("it imports martdsl")
    return sorted(libraries - sys.stdlib_module_names)
