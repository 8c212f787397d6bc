"""Refuses files that read well but have no solution, or no single one, by bounding their generated functions.

Each refusal rests on a witness, such as a point with the wrong sign, so a sound file is never refused. A file that
passes may still be ill-posed in a way that only solving shows.

    region      the domain as boxes, and whether points or intervals lie inside it
    signs       a diffusion or an eigenvalue's weight that is negative in a small part
    levels      a spectrum without a lowest level: a potential that falls for ever, or too strong a pole
    far_field   an unbounded problem that a constant solves
"""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.posedness.far_field import check_far_field
from martdsl.posedness.levels import check_lowest_level
from martdsl.posedness.signs import check_signs


def check_posedness(program: Program) -> None:
    outline = program.outline
    if outline.equation is None or outline.control or outline.has("system"):
        return
    with np.errstate(all="ignore"):
        check_signs(program)
        check_lowest_level(program)
        check_far_field(program)
