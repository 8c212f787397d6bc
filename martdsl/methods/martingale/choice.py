"""Which of the two networks a problem goes to."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.martingale.guesses.symmetry import find_symmetry
from martdsl.problem.domain import Domain
from martdsl.problem.place import on_host
from martdsl.problem.sampling.points import on_every_face
from martdsl.results import Settings


def has_shortcut(program: Program, settings: Settings) -> bool:
    """Levenberg-Marquardt wins where the solution depends on a few invariants, or is built in."""
    outline = program.outline
    if settings.options.get("special_cases") == "off":
        return False
    harmonic = outline.eigenvalue is not None and program.facts.degree("potential") <= 2
    return harmonic or program.facts.linear_quadratic or _is_symmetric(program)


def _is_symmetric(program: Program) -> bool:
    host, rng, time = on_host(program), np.random.default_rng(0), program.outline.time
    domain = Domain(host)
    normals = rng.standard_normal((64, domain.dimension))
    with np.errstate(all="ignore"):
        x = np.where(np.isfinite(domain.upper), domain.upper - np.exp(normals), normals)
        x = np.where(np.isfinite(domain.lower), domain.lower + np.exp(normals), x)
        x = np.where(
            domain.finite,
            domain.lower + (domain.upper - domain.lower) * (0.5 + np.tanh(normals) / 2 / domain.dimension**0.5),
            x,
        )
        x = np.column_stack([x, rng.uniform(time.start, time.end, len(x))]) if time else x
        edge = (
            on_every_face(domain, x, x[:, : domain.dimension].std(axis=0), rng) if program.outline.boundaries else None
        )
        return find_symmetry(host, domain, x, edge if edge and len(edge.x) else None, rng) != "none"
