"""Turns the numbers that a traced function closes over into its arguments, so that one executable serves them all."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var
from jax.extend.source_info_util import summarize


def lift(closed: ClosedJaxpr) -> tuple[ClosedJaxpr, list[Any]]:
    """The same computation with more arguments in front, and their values."""
    jaxpr = closed.jaxpr
    variables: list[Var] = list(jaxpr.constvars)
    values = list(closed.consts)
    steps: dict[Hashable, int] = {}
    made_by: dict[Var, tuple[int, int]] = {}
    lifted_at: dict[Hashable, Var] = {}

    def argument(aval: Any, value: Any) -> Var:
        variables.append(Var(aval))
        values.append(value)
        return variables[-1]

    def lifted(atom: Any, place: Hashable) -> Any:
        dtype = atom.aval.dtype
        if not (isinstance(atom, Literal) and np.issubdtype(dtype, np.floating)):
            return atom
        if place not in lifted_at:
            lifted_at[place] = argument(atom.aval, np.asarray(atom.val, dtype))
        return lifted_at[place]

    def identity(atom: Any, equation: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes(), summarize(equation.source_info)
        return made_by.get(atom, atom)

    equations = []
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        # A line that repeats a step reuses its arguments, so that XLA still does the work once. Numbers that are
        # merely equal stay apart, since they may differ in the next solve.
        step = steps.setdefault((name, *(identity(atom, equation) for atom in equation.invars)), len(steps))
        made_by.update((variable, (step, place)) for place, variable in enumerate(equation.outvars))
        inputs = [
            atom if (name, place) == ("pow", 1) else lifted(atom, (step, place))  # a known power is much cheaper
            for place, atom in enumerate(equation.invars)
        ]
        if name == "scan" and "num_consts" in params:
            body, inner = lift(params["jaxpr"])
            inputs = [*map(argument, body.in_avals, inner), *inputs]
            params = {**params, "jaxpr": body, "num_consts": params["num_consts"] + len(inner)}
        equations.append(equation.replace(invars=inputs, params=params))
    outputs = [lifted(atom, place) for place, atom in enumerate(jaxpr.outvars)]
    names = jaxpr.debug_info.with_unknown_names()
    return ClosedJaxpr(Jaxpr([], [*variables, *jaxpr.invars], outputs, equations, jaxpr.effects, names), []), values
