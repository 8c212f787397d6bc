"""Puts the values given to `--set`, or from Python, in the place of the `param`s' own, and supplies `function`s."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from martdsl.errors import MartError
from martdsl.language.names import DEFINITIONS
from martdsl.language.parser import parse_expression
from martdsl.language.syntax import Given, Node, Statement
from martdsl.language.words import suggestion

_SETTABLE = ("param", "function")


def override(statements: Sequence[Statement], params: Mapping[str, object]) -> list[Statement]:
    declared = {statement.name: statement for statement in statements if statement.word in (*DEFINITIONS, "function")}
    known = [name for name, statement in declared.items() if statement.word in _SETTABLE]
    for name in params:
        if name in declared and name not in known:
            raise MartError(f"`{name}` is not a `param`, so it cannot be set", declared[name].span, "make it one")
        if name not in known:
            choices = f"the file has: {', '.join(known)}" if known else f"declare it: param {name} = ..."
            raise MartError(f"there is no `param` named `{name}`", remedy=suggestion(name, known) or choices)
    return [
        replace(statement, values=(_value(statement, params[statement.name]),))
        if statement.word in _SETTABLE and statement.name in params
        else statement
        for statement in statements
    ]


def _value(statement: Statement, given: object) -> Node:
    if statement.word == "function":
        if not callable(given):
            remedy = f"pass a Python function: martdsl.load(FILE, {statement.name}=f), or --functions FILE.py"
            raise MartError(f"the value given for `{statement.name}` is not a function", statement.span, remedy)
        return Given(statement.span, statement.name, given)
    if isinstance(given, str):
        return parse_expression(given, f"<the value of {statement.name}>")
    try:
        values = np.array(given, float)
    except (TypeError, ValueError, OverflowError):
        values = np.array(np.nan)
    if np.isnan(values).any() or values.ndim > 2 or not values.size:
        remedy = "give a number, a vector, a matrix, or a constant expression as text"
        raise MartError(f"the value given for `{statement.name}` is not made of numbers", statement.span, remedy)
    return Given(statement.span, statement.name, values)
