"""Where the solution matters: typical points, the boundary, and the rare places that training must not miss."""

__lazy_modules__ = ["martdsl.problem.sampling.densities"]

from dataclasses import dataclass, field, replace

import numpy as np

from martdsl.codegen.program import Program
from martdsl.errors import UnsupportedError
from martdsl.methods.martingale.guesses.symmetry import Symmetry, find_symmetry
from martdsl.methods.martingale.guesses.wells import Well, WellSearch
from martdsl.methods.martingale.guesses.wide_box import confines_tightly
from martdsl.methods.martingale.samplers.pilot import Pilot, pilot_paths
from martdsl.problem.domain import Domain
from martdsl.problem.faces import boundary_points
from martdsl.problem.landmarks import HiddenFeature, find_landmarks, hidden_features
from martdsl.problem.place import on_host
from martdsl.problem.posing import form_of
from martdsl.problem.sampling.densities import sample_density
from martdsl.problem.sampling.points import Surface, uniform
from martdsl.symbolic.outline import Floats

TYPICAL_ENTRIES = 2**19  # of the typical points, and the fewest and the most of them
TYPICAL_POINTS = 2048, 16384
DENSITY_POINTS = 4096
FEW_AXES = 3  # in more, uniform points among cuts are dear
SYMMETRY_TRIALS = 512
JITTER = 1e-3  # spreads, off an anchor: it may sit on a pole, where rounding alone would break any symmetry
LINES = 32  # between samples of a density, along which it must be continuous
LINE_MARKS = np.linspace(-0.2, 1.2, 513)[:, None]
LEAST_JUMP = 1e-3  # of its logarithm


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
    hidden: list[HiddenFeature] = field(default_factory=list)

    @property
    def bounded(self) -> bool:
        return bool(self.domain.finite.all())

    @property
    def surveyed(self) -> Floats:
        """Enough typical points to take sizes from."""
        return self.typical[: TYPICAL_POINTS[0]]

    @property
    def special_cases(self) -> list[str]:
        return ["wide box"] * self.domain.open_boxes + [f"{self.symmetry} symmetry"] * (self.symmetry != "none")

    def spread_out(self, count: int, rng: np.random.Generator) -> Floats:
        """Typical points, with a quarter on the way to the anchors and a quarter on the way to the boundary."""
        points = rng.choice(self.typical, count)
        share = count // 4
        targets = [(slice(0, share), self.anchors)]
        if self.edge and not self.wells and not (self.pilot and self.pilot.law):
            targets.append((slice(share, 2 * share), self.edge.x))
        for rows, ends in targets:
            ends = rng.choice(ends, share)
            left = rng.random((share, 1)) ** rng.choice([1, 3], (share, 1))
            moved = ends + (JITTER + (1 - JITTER) * left) * (points[rows] - ends)
            points[rows] = np.where(self.domain.clearance(moved)[:, None] > 0, moved, points[rows])
        return points


def report_points(program: Program) -> Floats:
    outline = program.outline
    quantities = (*outline.reports, outline.normalization)
    points = [quantity.point for quantity in quantities if quantity and quantity.point is not None]
    return np.unique(np.reshape(points, (-1, outline.dimension + bool(outline.time))), axis=0)


def domain_of(program: Program, rng: np.random.Generator, special_cases: bool = True) -> Domain:
    host = on_host(program)
    return Domain(host, special_cases and form_of(program.outline) != "direct" and confines_tightly(host, rng))


def typical_points(
    program: Program, domain: Domain, count: int, rng: np.random.Generator, special_cases: bool = True
) -> Pilot:
    """Under the density, along paths, or uniform."""
    outline = program.outline
    if outline.density is not None:
        samples = sample_density(program, min(count, DENSITY_POINTS), rng)
        _require_continuous(program, domain, samples)
        return Pilot(samples)
    if outline.time or not domain.finite.all():
        return pilot_paths(program, domain, report_points(program), count, rng, special_cases)
    count //= 4 if domain.cuts and domain.dimension > FEW_AXES else 1
    return Pilot(uniform(domain, count, rng, outline.factors[0].span))


def find_region(program: Program, domain: Domain, rng: np.random.Generator, special_cases: bool = True) -> Region:
    count = int(np.clip(TYPICAL_ENTRIES // domain.dimension, *TYPICAL_POINTS))
    if form_of(program.outline) != "direct" and not domain.finite.all():
        if program.outline.density is not None:
            typical_points(program, domain, count, rng)  # for what it refuses
        return _under_envelope(program, domain, report_points(program), count, rng, special_cases)
    pilot = typical_points(program, domain, count, rng, special_cases)
    region = _with_hidden(program, around(program, domain, pilot.points, rng))
    trials = np.concatenate([region.spread_out(SYMMETRY_TRIALS, rng), region.anchors])
    return replace(region, symmetry=_symmetry(program, region, trials, rng) if special_cases else "none", pilot=pilot)


def _require_continuous(program: Program, domain: Domain, samples: Floats) -> None:
    """The Langevin drift is the gradient of log(density), which knows nothing of a jump or an edge."""
    starts, ends = samples[:LINES, None], samples[LINES : 2 * LINES, None]
    lines = starts + LINE_MARKS * (ends - starts)
    x = lines.reshape(-1, domain.dimension)
    rises = np.diff(program.host.log_density(x).reshape(LINES, -1), axis=1)
    slopes = np.sum(program.host.log_density_gradient(x).reshape(lines.shape) * (lines[:, 1:2] - lines[:, :1]), axis=2)
    inside = (domain.clearance(x) > 0).reshape(LINES, -1)
    smooth = np.abs(rises - slopes[:, 1:]) <= 2 * np.abs(np.diff(slopes, axis=1)) + LEAST_JUMP
    if np.any(inside[:, 1:] & inside[:, :-1] & ~smooth):
        assert program.outline.density is not None
        raise UnsupportedError(
            "this method needs a density that is positive and continuous in the domain",
            program.outline.density.span,
            "make the domain the density's support, or use --method graph",
        )


def _symmetry(program: Program, region: Region, trials: Floats, rng: np.random.Generator) -> Symmetry:
    if form_of(program.outline) == "modes":
        return "none"
    trials = trials + JITTER * region.typical.std(axis=0) * rng.standard_normal(trials.shape)
    trials = np.vstack([trials, *(feature.centre + JITTER * feature.widths for feature in region.hidden)])
    return find_symmetry(on_host(program), region.domain, trials, region.edge, rng)


def _with_hidden(program: Program, region: Region) -> Region:
    """Training is shown those among the typical points. The check bounds what they and the others leave."""
    hidden, low, high = (
        hidden_features(program, region.domain, region.typical),
        region.typical.min(axis=0),
        region.typical.max(axis=0),
    )
    centres = np.reshape([feature.centre for feature in hidden], (-1, len(low)))
    shown = np.all((low <= centres) & (centres <= high), axis=1) & (region.domain.clearance(centres) > 0)
    return replace(region, hidden=hidden, anchors=np.concatenate([region.anchors, centres[shown]]))


def around(program: Program, domain: Domain, typical: Floats, rng: np.random.Generator) -> Region:
    asked, length = report_points(program), typical[:, : domain.dimension].std(axis=0)
    landmarks = find_landmarks(on_host(program), domain, "features", typical, length).points
    anchors = np.concatenate([asked, asked, landmarks, typical.mean(axis=0, keepdims=True)])
    return Region(domain, typical, anchors, boundary_points(domain, typical, rng))


def _under_envelope(
    program: Program, domain: Domain, asked: Floats, count: int, rng: np.random.Generator, special_cases: bool
) -> Region:
    search = WellSearch(program, domain, rng)
    first = search.first_well(asked)
    near = search.draw(first)
    region = _with_hidden(program, around(program, domain, near[domain.clearance(near) > 0], rng))
    trials = np.concatenate([search.scatter(first)[: TYPICAL_POINTS[0]], region.anchors])
    symmetry = _symmetry(program, region, trials, rng) if special_cases else "none"
    wells = search.wells(first, region.anchors, region.hidden, symmetry)
    typical = rng.permutation(np.concatenate([search.draw(well) for well in wells]))
    typical = typical[domain.clearance(typical) > 0][:count]
    found = around(program, domain, typical, rng)
    region = _with_hidden(program, found) if region.hidden else found
    occupied = np.all((typical.min(axis=0) <= region.anchors) & (region.anchors <= typical.max(axis=0)), axis=1)
    return replace(
        region,
        anchors=np.concatenate([asked, region.anchors[occupied]]),
        symmetry=symmetry,
        wells=wells,
        shallow=search.is_shallow(wells[0]),
        tilt=search.tilt(typical, typical.mean(axis=0), symmetry),
    )
