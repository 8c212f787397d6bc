"""Averages over a posterior: of all the filters pooled, and then with each left out in turn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from martdsl.codegen.program import Program
from martdsl.estimate import sign_change
from martdsl.methods.samples.filtering.engines.legs import Sample
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.quantities import evaluate
from martdsl.symbolic.outline import Floats, Quantity

FARTHER = (2.0, 4.0, 10.0)  # times as far from the mean, where an integrand that no particle stirs is looked at
PROBES = 2000


class Averages(NamedTuple):
    """The columns of the generated `integrands`."""

    integrals: Floats  # (pools, C)
    deviations: Floats  # (C,): of the integrands
    unseen: Floats  # (C,): where every particle gives the same, how much states farther out would differ
    cancelling: Floats  # (C,): where the terms have both signs, their size


def pools(credit: Floats) -> Floats:
    """From log-weights (..., filters), the filters' shares (..., 1 + filters, filters) in each pool."""
    count = credit.shape[-1]
    left_out = np.where(np.eye(count + 1, count, -1), -np.inf, 0.0) if count > 1 else np.zeros((1, 1))
    logs = credit[..., None, :] + left_out
    shares = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))


def averages_of(program: Program, time: float, filtered: Sample, smoothed: Sample, loglikelihoods: Floats) -> Averages:
    table, domain = program.outline.integrals, Domain(on_host(program))
    measures = np.array(table.measures, str)
    integrals = np.where(measures == "loglikelihood", loglikelihoods[:, None], 1.0)
    deviations, unseen, cancelling = np.zeros((3, len(measures)))

    def integrands(states: Floats, integrals: Floats) -> Floats:
        rows = domain.moved(states.reshape(-1, states.shape[-1]), 0.0)
        found = program.host.integrands(np.insert(rows, rows.shape[1], time, 1), None, None, None, None, integrals)
        return np.reshape(found, (*states.shape[:2], -1))

    wanted = [
        (sample, measures == name) for sample, name in ((filtered, "expect"), (smoothed, "smooth")) if name in measures
    ]
    for level in range(max(table.depth, 1)):
        inner = integrals.copy()
        for (states, weights, credit), own in wanted:
            # The innermost integrands are the same in every pool.
            sums = [(weights[:, None] @ integrands(states, row))[:, 0] for row in (inner if level else inner[:1])]
            integrals[:, own] = (pools(credit)[:, None] @ np.array(sums))[:, 0, own]
    for (states, weights, _), own in wanted:
        values = integrands(states, integrals[0]).reshape(-1, len(measures))
        deviations[own] = np.sqrt(weights.ravel() @ (values[:, own] - integrals[0, own]) ** 2 / len(weights))
        terms = (values * weights.reshape(-1, 1) * weights.shape[1])[:: 1 + len(values) // PROBES]
        cancelling[own] = [zero.scale if (zero := sign_change(column)) else 0.0 for column in terms.T[own]]
        if (flat := own & (np.ptp(values, axis=0) == 0)).any():
            offsets = states - states.mean(axis=1, keepdims=True)
            farther = np.concatenate([states + (reach - 1) * offsets for reach in FARTHER], axis=1)
            inside = (
                domain.clearance(np.insert(farther, farther.shape[2], time, 2).reshape(-1, farther.shape[2] + 1)) >= 0
            )
            changes = np.abs(integrands(farther, integrals[0]).reshape(-1, len(measures)) - values[0])[inside]
            unseen[flat] = np.nan_to_num(changes, nan=0.0, posinf=np.inf).max(axis=0, initial=0.0)[flat]
    return Averages(integrals, deviations, unseen, cancelling)


def values_of(program: Program, quantity: Quantity, time: float, integrals: Floats) -> Floats:
    """For each row of `integrals`."""
    timed = replace(quantity, point=np.append(np.zeros(program.outline.dimension), time))
    return np.array([evaluate(program, timed, None, None, row) for row in integrals])
