"""Which boundary conditions the network has built in, and where they meet the others."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.increments import flat_metric
from martdsl.methods.martingale.region import Region
from martdsl.numerics.jets import widen
from martdsl.problem.conditions import SLACK, UNREACHED, assign_faces, lines_at, repels
from martdsl.problem.landmarks import find_landmarks
from martdsl.problem.place import Place
from martdsl.problem.sampling.points import Surface
from martdsl.symbolic.outline import Floats

MOST_JUNCTIONS = 4


def with_faces(host: Place, region: Region, design: Design) -> Design:
    """Builds in the Dirichlet line that covers most whole faces, with the lines that have the same data."""
    domain, edge, lines = region.domain, region.edge, host.outline.boundaries
    length, face_line = design.length[: domain.dimension], np.full(len(domain.present), UNREACHED)
    if edge is None:
        return replace(design, face_line=face_line, built_in=face_line >= 0)
    usual = np.mean(flat_metric(host, region.typical[:512], 1.0).diagonal() / length**2)
    across = flat_metric(host, edge.x, 1.0).inner(edge.normal[:, None], edge.normal[:, None])[:, 0]
    crossing = across / (usual * np.sum((edge.normal * length) ** 2, axis=1))
    axis = (crossing > 1e-9) & repels(host, domain, edge, length)
    face_line = assign_faces(host, domain, edge, (crossing > 1e-9) & ~axis, length)
    poles = _poles(host, edge, face_line, axis)
    face_line[poles] = UNREACHED
    design = replace(
        design, poles=poles, roots=np.setdiff1d(_roots(host, region, face_line == UNREACHED, length), poles)
    )
    whole = face_line.copy()
    if domain.cuts and not len(design.cut_slopes):
        whole[-len(domain.cuts) :] = UNREACHED
    dirichlet = [k for k, line in enumerate(lines) if line.dirichlet and k in whole and not host.outline.time]
    if design.form != "direct":
        built_in = np.isin(whole, dirichlet)
        on_soft = lines_at(host, edge.x[~built_in[edge.face]], SLACK * length.min()).any(axis=0)
        fits = not any(line.dirichlet and soft for line, soft in zip(lines, on_soft, strict=False))
        return replace(
            design,
            face_line=face_line,
            built_in=built_in,
            form=design.form if fits else "modes",
            wall_powers=_wall_powers(host, region, built_in, length),
        )
    singular = find_landmarks(host, domain, "boundary_data", region.typical, length).singular
    usable = [k for k in dirichlet if lines[k].has_data and not singular[k]]
    if not usable:
        return replace(design, face_line=face_line, built_in=np.zeros(len(whole), bool))
    chosen, data = max(usable, key=lambda k: np.sum(whole == k)), host.module.boundary_data(region.typical[:64])
    equal = [k for k in usable if np.array_equal(data[:, k], data[:, chosen])]
    return replace(design, face_line=face_line, built_in=np.isin(whole, equal), lift_line=chosen)


def _poles(host: Place, edge: Surface, face_line: NDArray[np.intp], axis: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The polar axes with no condition, or with a homogeneous one on the slope, which only says that u is regular."""
    lines, idle = host.outline.boundaries, [UNREACHED]
    if lines and axis.any():
        x = edge.x[axis]
        sources = host.module.boundary_residual(x, np.zeros(len(x)), 0 * x, widen(np, edge.normal[axis], x.shape[1]))
        idle += [k for k, line in enumerate(lines) if not line.dirichlet and not sources[:, k].any()]
    return np.intersect1d(edge.face[axis], np.flatnonzero(np.isin(face_line, idle)))


def _roots(host: Place, region: Region, bare: NDArray[np.bool_], length: Floats) -> NDArray[np.intp]:
    """The walls without a condition towards which the variance falls no faster than the distance."""
    domain, found = region.domain, []
    for sign, wall in ((1, domain.lower), (-1, domain.upper)):
        x = np.tile(region.typical[0], (2, 1))
        gaps = sign * length * np.array([[1e-3], [1e-5]])
        x[:, : domain.dimension] = np.where(np.isfinite(wall), wall + gaps, x[:, : domain.dimension])
        far, near = flat_metric(host, x, 1.0).diagonal() + 0 * gaps
        found.append(near > 3e-3 * far)
    return np.flatnonzero((np.concatenate(found)[: domain.wall_count]) & (bare & domain.present)[: domain.wall_count])


def _wall_powers(host: Place, region: Region, built_in: NDArray[np.bool_], length: Floats) -> Floats:
    """Frobenius's exponent, less 1, at each wall. It is not 0 where a coefficient has a pole, as a radial one does."""
    domain, powers = region.domain, np.zeros(region.domain.wall_count)
    for face in np.flatnonzero(built_in[: domain.wall_count])[:16]:
        side, axis = divmod(int(face), domain.dimension)
        x, gap = region.typical[:8].copy(), 1e-7 * length[axis] * (1 - 2 * side)
        x[:, axis] = (domain.lower, domain.upper)[side][axis] + gap
        state, a = (x, np.ones(len(x)), 0 * x), (flat_metric(host, x, 1.0).diagonal() + 0 * x)[:, axis]
        half = (1 - host.module.drift(*state)[:, axis] * gap / a) / 2
        roots = half + np.sqrt(half**2 - host.module.potential(*state) * gap**2 / a)
        powers[face] = np.round(roots[0], 5) - 1 if np.ptp(roots) < 1e-4 and roots[0] > 0 else 0.0
    return powers


def with_junctions(host: Place, region: Region, design: Design) -> Design:
    """Finds where a built-in face meets one with another condition, which makes the solution singular."""
    edge, soft = region.edge, np.flatnonzero((design.face_line != UNREACHED) & ~design.built_in)
    if edge is None or design.form == "log" or not design.built_in.any() or not len(soft):
        return design
    soft, gaps = soft[soft < design.smooth_faces(region.domain)], region.domain.faces(edge.x).gaps
    near = np.abs(gaps) < 0.05 * np.quantile(np.abs(gaps), 0.9, axis=0)
    pairs = [
        (hard, face) for face in soft for hard in np.flatnonzero(design.built_in & near[edge.face == face].any(axis=0))
    ]
    if not 0 < len(pairs) <= MOST_JUNCTIONS:
        return design
    lines = [design.face_line[face] for _, face in pairs]
    jumps = [0 <= line < len(host.outline.boundaries) and host.outline.boundaries[line].dirichlet for line in lines]
    return replace(design, junctions=np.array(pairs), jumps=np.array(jumps))


def smooth_cuts(host: Place, region: Region, length: Floats) -> bool:
    """A gate with a kink would hide a source on it. Along a line, a kink's jump does not shrink with the spacing."""
    if find_landmarks(host, region.domain, "cuts", region.typical, length).singular.any():
        return False
    starts, ends = region.typical[:32, None], region.typical[32:64, None]
    x = starts + np.linspace(0, 1, 257)[:, None] * (ends - starts)
    slopes = host.module.cuts_gradient(x.reshape(-1, x.shape[2])).reshape(32, 257, -1)
    fine, coarse = (np.abs(np.diff(slopes[:, ::stride], axis=1)).max(axis=(1, 2)) for stride in (1, 8))
    inside = (region.domain.clearance(x.reshape(-1, x.shape[2])) > 0).reshape(32, -1).all(axis=1)
    return not np.any(inside & (fine > 0.7 * coarse) & (fine > 1e-9 * np.abs(slopes).max()))
