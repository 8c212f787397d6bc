"""Where the solution matters: typical points, the boundary, and the rare places that training must not miss."""

from dataclasses import dataclass, field, replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.methods.martingale.design import Symmetry
from martdsl.methods.martingale.envelope import Envelope, Well
from martdsl.methods.martingale.increments import flat_metric
from martdsl.methods.martingale.pilot import Pilot, pilot_paths
from martdsl.methods.martingale.symmetry import find_symmetry
from martdsl.numerics.trees import stacked
from martdsl.problem.domain import Domain
from martdsl.problem.landmarks import find_landmarks
from martdsl.problem.place import on_host
from martdsl.problem.sampling.points import Surface, on_every_face, surface, uniform, uniform_in_factors
from martdsl.symbolic.outline import Floats


@dataclass(frozen=True, eq=False)
class Region:
    domain: Domain
    typical: Floats  # uniform on a bounded domain, else under the envelope, the density or the paths
    anchors: Floats  # the points of the reports, and landmarks
    edge: Surface | None
    symmetry: Symmetry = "none"
    wells: list[Well] = field(default_factory=list)
    tilt: tuple[Floats, Floats] | None = None
    shallow: bool = False  # far out, the potential is well below the envelope's parabola
    pilot: Pilot | None = None

    @property
    def bounded(self) -> bool:
        return bool(self.domain.finite.all())

    def spread_out(self, count: int, rng: np.random.Generator) -> Floats:
        """Typical points, points on the way to the anchors, and points near the boundary."""
        points = rng.choice(self.typical, count)
        share = count // 4
        targets = [(slice(0, share), self.anchors)]
        if self.edge and not self.wells and not (self.pilot and self.pilot.law):
            targets.append((slice(share, 2 * share), self.edge.x))
        for rows, ends in targets:
            ends = rng.choice(ends, share)
            left = rng.random((share, 1)) ** rng.choice([1, 3], (share, 1))
            moved = ends + (1e-3 + 0.999 * left) * (points[rows] - ends)
            points[rows] = np.where(self.domain.clearance(moved)[:, None] > 0, moved, points[rows])
        return points


def report_points(program: Program) -> Floats:
    outline = program.outline
    points = [
        report.point for report in (*outline.reports, outline.normalization) if report and report.point is not None
    ]
    return np.unique(np.reshape(points, (-1, outline.dimension + bool(outline.time))), axis=0)


def confines_tightly(program: Program, rng: np.random.Generator) -> bool:
    """Whether the potential holds an eigenfunction in a small part of its box, which then needs an envelope."""
    host = on_host(program)
    domain = Domain(host)
    if not domain.finite.all() or domain.balls or domain.cuts or domain.periodic.any():
        return False
    x = uniform_in_factors(domain, 2048, rng)
    height = -host.module.potential(x, np.ones(len(x)), 0 * x)
    kinetic = np.mean(np.sum(flat_metric(host, x).diagonal() * (np.pi / (domain.upper - domain.lower)) ** 2, axis=1))
    return bool(np.quantile(height, 0.5) - height.min() > 60 * kinetic)


def with_roomy_boxes(program: Program) -> Program:
    factors = tuple(replace(factor, roomy=True) for factor in program.outline.factors)
    return replace(program, outline=replace(program.outline, factors=factors))


def find_region(program: Program, principal: bool, rng: np.random.Generator) -> Region:
    """`principal` says that the solution is an eigenfunction, so that an unbounded domain needs an envelope."""
    host, outline = on_host(program), program.outline
    domain, asked = Domain(host), report_points(program)
    count = int(np.clip(2**19 // domain.dimension, 2048, 16384))
    if outline.density is not None:
        from martdsl.problem.sampling.densities import sample_density

        pilot = Pilot(sample_density(program, min(count, 4096), rng))
        _require_continuous(program, domain, pilot.points)
    if principal and not domain.finite.all():
        return _under_envelope(program, domain, asked, count, rng)
    if outline.density is None:
        pilot = _uniform_or_paths(program, domain, asked, count, rng)
    region = _around(program, domain, pilot.points, asked, rng)
    trials = np.concatenate([region.spread_out(512, rng), region.anchors])
    return replace(region, symmetry=_symmetry(program, region, trials, rng), pilot=pilot)


def _uniform_or_paths(program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator) -> Pilot:
    if program.outline.time or not domain.finite.all():
        return pilot_paths(program, domain, asked, count, rng)
    count //= 4 if domain.cuts and domain.dimension > 3 else 1
    return Pilot(uniform(domain, count, rng, program.outline.factors[0].span))


def _require_continuous(program: Program, domain: Domain, samples: Floats) -> None:
    """The Langevin drift is the gradient of log(density), which knows nothing of a jump or an edge."""
    starts, ends = samples[:32, None], samples[32:64, None]
    lines = starts + np.linspace(-0.2, 1.2, 513)[:, None] * (ends - starts)
    x = lines.reshape(-1, domain.dimension)
    rises = np.diff(program.host.log_density(x).reshape(32, -1), axis=1)
    slopes = np.sum(program.host.log_density_gradient(x).reshape(lines.shape) * (lines[:, 1:2] - lines[:, :1]), axis=2)
    inside = (domain.clearance(x) > 0).reshape(32, -1)
    smooth = np.abs(rises - slopes[:, 1:]) <= 2 * np.abs(np.diff(slopes, axis=1)) + 1e-3
    if np.any(inside[:, 1:] & inside[:, :-1] & ~smooth):
        assert program.outline.density is not None
        raise UnsupportedError(
            "this method needs a density that is positive and continuous in the domain",
            program.outline.density.span,
            "make the domain the density's support, or use --method graph",
        )


def _symmetry(program: Program, region: Region, trials: Floats, rng: np.random.Generator) -> Symmetry:
    eigenvalue = program.outline.eigenvalue
    if eigenvalue and (eigenvalue.modes or 1) > 1:
        return "none"
    # A landmark may sit on a pole, where rounding alone would break any symmetry.
    trials = trials + 1e-3 * region.typical.std(axis=0) * rng.standard_normal(trials.shape)
    return find_symmetry(on_host(program), region.domain, trials, region.edge, rng)


def _around(program: Program, domain: Domain, typical: Floats, asked: Floats, rng: np.random.Generator) -> Region:
    length = typical[:, : domain.dimension].std(axis=0)
    landmarks = find_landmarks(on_host(program), domain, "features", typical, length).points
    anchors = np.concatenate([asked, asked, landmarks, typical.mean(axis=0, keepdims=True)])
    if not domain.has_faces:
        return Region(domain, typical, anchors, None)
    some = typical[: max(1024, len(typical) // 4)]
    rays = surface(domain, some, np.ones(len(some)), 1.5 * length, rng)
    starts = np.resize(typical, (max(len(some) // 2, 2 * len(domain.present)), typical.shape[1]))
    edge = stacked([rays, on_every_face(domain, starts, length, rng)])
    return Region(domain, typical, anchors, edge if len(edge.x) else None)


def _under_envelope(program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator) -> Region:
    envelope = Envelope(program, rng)
    first = envelope.first_well(asked)
    near = envelope.draw(first)
    region = _around(program, domain, near[domain.clearance(near) > 0], asked, rng)
    trials = np.concatenate([envelope.scatter(first)[:2048], region.anchors])
    symmetry = _symmetry(program, region, trials, rng)
    wells = envelope.wells(first, region.anchors, symmetry)
    typical = rng.permutation(np.concatenate([envelope.draw(well) for well in wells]))
    typical = typical[domain.clearance(typical) > 0][:count]
    region = _around(program, domain, typical, asked, rng)
    occupied = np.all((typical.min(axis=0) <= region.anchors) & (region.anchors <= typical.max(axis=0)), axis=1)
    region = replace(region, anchors=np.concatenate([asked, region.anchors[occupied]]))
    return replace(
        region,
        symmetry=symmetry,
        wells=wells,
        shallow=envelope.is_shallow(wells[0]),
        tilt=envelope.tilt(typical, typical.mean(axis=0), symmetry),
    )
