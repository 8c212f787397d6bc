"""From a program and its typical points to a `Problem`."""

from dataclasses import replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.problem.conditions import dirichlet_lines
from martdsl.problem.domain import Domain
from martdsl.problem.faces import boundary_points, classify_faces
from martdsl.problem.place import on_host
from martdsl.problem.problem import Form, Problem, Scales
from martdsl.problem.sampling.points import Surface
from martdsl.problem.units import with_evolution_units, with_steady_units
from martdsl.symbolic.outline import Floats, Outline


def pose(program: Program, typical: Floats, rng: np.random.Generator) -> Problem:
    """On the host, for a field of which nothing is known. A method that builds conditions in says so itself."""
    host = on_host(program)
    domain = Domain(host)
    scales = scales_of(domain, typical)
    edge = boundary_points(domain, typical, rng)
    boundary = classify_faces(host, domain, typical, edge, scales.length[: domain.dimension])
    problem = Problem(host, domain, scales, boundary, form_of(host.outline), has_free_constant(host.outline))
    if problem.form != "direct":
        problem = vanishing_on(problem, np.isin(boundary.line, np.flatnonzero(dirichlet_lines(host.outline))), edge)
    return (with_evolution_units if host.outline.time else with_steady_units)(problem, typical, edge)


def form_of(outline: Outline) -> Form:
    """A positive solution of a homogeneous problem is sought as its logarithm, which keeps its tails accurate."""
    equation = outline.equation
    assert equation is not None
    if outline.time:
        return "direct"
    if outline.eigenvalue:
        return "modes" if (outline.eigenvalue.modes or 1) > 1 else "log"
    return "log" if equation.homogeneous and outline.normalization and not equation.shift_invariant else "direct"


def has_free_constant(outline: Outline) -> bool:
    assert outline.equation is not None
    steady = not outline.eigenvalue and not outline.time
    return outline.kind == "poisson" or (outline.equation.shift_invariant and steady)


def scales_of(domain: Domain, typical: Floats) -> Scales:
    """The lengths alone; see `units.py` for the rest."""
    centre = typical.mean(axis=0)
    space = slice(domain.dimension)
    if not domain.cuts:
        centre[space] = np.where(domain.finite, domain.lower / 2 + domain.upper / 2, centre[space])
    length = typical.std(axis=0)
    for ball in domain.balls:
        length[ball.columns] = length[ball.columns].mean()
    return Scales(centre, length)


def vanishing_on(problem: Problem, faces: np.typing.NDArray[np.bool_], edge: Surface | None) -> Problem:
    """For an eigenfunction. Its logarithm cannot be taken if a Dirichlet condition holds anywhere else."""
    problem = replace(problem, boundary=replace(problem.boundary, exact=faces))
    missed = edge is not None and np.any(problem.lines_at(edge.x[~faces[edge.face]]) @ dirichlet_lines(problem.outline))
    return replace(problem, form="modes") if missed else problem
