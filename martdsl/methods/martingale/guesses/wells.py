"""Where a bound state lives on an unbounded domain: Gaussians of least energy, one in each well that may matter.

With a drift, u = exp(tilt) * psi, where psi belongs to the symmetric form of the operator and psi² is where paths stay.
Nothing is assumed of the units: widths are searched over eighty decades.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.codegen.program import Program
from martdsl.errors import MartError
from martdsl.methods.martingale.guesses.symmetry import Symmetry, symmetric_matrix, symmetric_point
from martdsl.numerics.metric import Metric
from martdsl.problem.coefficients import flat_metric, weight_slope
from martdsl.problem.domain import Domain
from martdsl.problem.faces import POLAR_STRENGTH
from martdsl.problem.landmarks import HiddenFeature
from martdsl.problem.place import Place, on_device, on_host
from martdsl.problem.sampling.points import uniform_in_factors
from martdsl.symbolic.outline import Floats

MOST_WELLS = 6
LEAST_PAIRS = 1024  # of mirrored points, over which a Gaussian's energy is taken
SCANNED_POINTS = 256, 16  # for one width, and the same from MANY_AXES
MANY_AXES = 100
LEAST_INSIDE = 0.02  # the share of a Gaussian that must lie in the domain
ALL_WIDTHS = np.arange(-40, 40, 0.5)  # decades; then about a known well's width, and about the best one
NEAR_WIDTHS = np.arange(-4, 3, 0.5)
FINE_WIDTHS = np.linspace(-0.4, 0.4, 9)
ALL_DISTANCES = -30, 30  # decades from the origin at which a low point is sought
LEAST_DIP = 1e-3  # of the kinetic energy: a shallower minimum over the widths is noise
SCATTERED = 2048, 40_000  # the fewest points round a well, and their entries
RANKED = 600  # of those, the lowest first, that are sorted into basins
BARRIER_MARKS = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9)  # of the way to a lower point
ROUGH_MARGIN = 1.0  # of the kinetic energy, by which a well's true level may lie below its first Gaussian's
POLISHED_MARGIN = 0.3
QUANTUM = 6  # a bound on the spacing of levels, over the kinetic energy of one axis
POLISHING_STEPS = 12
LONGEST_STEP = 1.5  # standard deviations, for the centre
MOST_WIDENING = 10  # of the variance, in one step
SHALLOW_STRETCH = 5  # standard deviations beyond a Gaussian's bulk, where the potential is compared with its parabola
SHALLOW = 0.6  # of that parabola


class Well(NamedTuple):
    """psi² is normal in the unbounded coordinates: centre + root @ noise."""

    centre: Floats
    root: Floats  # a matrix, or its diagonal
    energy: float
    kinetic: float  # the part of the energy that confinement costs

    def stiffness(self) -> Floats:
        root = self.root if self.root.ndim == 2 else np.diag(self.root)
        return np.asarray(np.linalg.inv(root @ root.T) / 2)


class WellSearch:
    def __init__(self, program: Program, domain: Domain, rng: np.random.Generator) -> None:
        self.program, self.host, self.rng = program, on_host(program), rng
        self.domain = domain
        self.open, outline = ~self.domain.finite, program.outline
        assert outline.equation is not None
        self.span, self.tilted = outline.equation.span, not outline.equation.self_adjoint
        half = max(LEAST_PAIRS, 2 * int(self.open.sum()))
        self.rest = np.tile(uniform_in_factors(self.domain, half, rng), (2, 1))
        noise = rng.standard_normal((half, int(self.open.sum())))
        noise = np.linalg.solve(np.linalg.cholesky(noise.T @ noise / half), noise.T).T
        self.noise = np.stack([noise, -noise], axis=1).reshape(2 * half, -1)  # exact first and second moments
        self.radial = self._radial_powers()

    @cached_property
    def _gradient(self) -> Callable[[Array, Array], Array]:
        return self.program.backend.compile(self._height_gradient)

    def _radial_powers(self) -> Floats:
        """The operator's weight is r^power along a polar radius. That part belongs to the measure, not to the tilt."""
        lower = self.domain.lower
        if not self.tilted or not np.isfinite(lower).any():
            return np.zeros(len(lower))
        gap = np.maximum(1e-12 * np.abs(lower), 1e-30)
        x = np.where(np.isfinite(lower), lower + gap, self.rest[0])[None]
        powers = weight_slope(self.host, x)[0] * (x[0] - lower)
        walled = any(line.dirichlet for line in self.program.outline.boundaries) & self.open
        return np.where(np.isfinite(lower) & (powers > POLAR_STRENGTH) & ~walled, powers, 0.0)

    def _tilt_slope(self, place: Place, x: Array) -> Array:
        slope = weight_slope(place, x)
        return slope - place.put(self.radial) / (x - place.put(self.domain.floor)) if self.radial.any() else slope

    def _height_gradient(self, x: Array, level: Array) -> Array:
        device = on_device(self.program)
        return self.program.backend.value_and_grad(lambda x: device.xp.sum(self._height(device, x, level)))(x)[1]

    def draw(self, well: Well, count: int | None = None) -> Floats:
        x, noise = self.rest[:count].copy(), self.noise[:count]
        x[:, self.open] = well.centre + (noise @ well.root.T if well.root.ndim == 2 else noise * well.root)
        return self._folded(x)

    def _folded(self, x: Floats) -> Floats:
        lower, upper = self.domain.lower, self.domain.upper
        return np.where(x < lower, 2 * lower - x, np.where(x > upper, 2 * upper - x, x))

    def _height(self, place: Place, x: Array, level: Array = 0.0) -> Array:
        """The potential of the symmetric form, less a term in the drift's divergence."""
        xp, state = place.xp, (x, place.xp.ones_like(x[:, 0]), place.xp.zeros_like(x))
        height = -place.module.potential(*state) - (level * place.module.mass(x) if place.outline.eigenvalue else 0)
        if self.tilted:
            metric = Metric(xp, place.module.diffusion(*state), x.shape[1])
            height = height + metric.across(self._tilt_slope(place, x) / 2)
        return height

    def _rated(self, centre: Floats, root: Floats, count: int | None = None) -> Well:
        module, noise = self.host.module, self.noise[:count]
        x = self.draw(Well(centre, root, 0, 0), count)
        state, slope = (x, np.ones(len(x)), np.zeros_like(x)), np.zeros_like(x)
        slope[:, self.open] = -(np.linalg.solve(root.T, noise.T).T if root.ndim == 2 else noise / root) / 2
        weights = 1.0 * (self.domain.clearance(x) > 0)
        if self.radial.any():
            gaps = x - self.domain.floor
            weights *= np.prod((gaps / gaps.max(axis=0)) ** self.radial, axis=1)
        if self.domain.wall_count and any(line.dirichlet for line in self.program.outline.boundaries):
            # The trial function is then the Gaussian, unfolded, times a factor that vanishes on the wall.
            width = np.sqrt(np.sum(root**2, axis=1)) if root.ndim == 2 else root
            space = centre + (noise @ root.T if root.ndim == 2 else noise * root)
            for wall, sign in ((self.domain.floor[self.open], 1), (self.domain.ceiling[self.open], -1)):
                factor = np.tanh(np.clip(sign * (space - wall) / width, 1e-9, None))
                weights, slope[:, self.open] = (
                    weights * np.prod(factor**2, axis=1),
                    slope[:, self.open] + sign * (1 / factor - factor) / width,
                )
            weights *= np.all((self.domain.lower[self.open] < space) & (space < self.domain.upper[self.open]), axis=1)
        if not (kept := weights > 0).sum() > LEAST_INSIDE * len(x):
            return Well(centre, root, np.inf, 0.0)
        metric = flat_metric(self.host, x, 1.0)
        kinetic = metric.across(slope)
        slope -= self._tilt_slope(self.host, x) / 2 if self.tilted else 0
        energy = metric.across(slope) - module.potential(*state)
        mass = weights[kept] @ (module.mass(x)[kept] if self.program.outline.eigenvalue else np.ones(kept.sum()))
        total = float(np.nan_to_num(weights[kept] @ energy[kept] / mass, nan=np.inf, posinf=np.inf, neginf=-np.inf))
        return Well(centre, root, total, float(weights[kept] @ kinetic[kept] / mass))

    def scan(self, centre: Floats, around: Floats | None = None) -> Well | None:
        """The best width at a centre, or None if the energy has no minimum. `around` narrows the search."""
        base = np.ones(len(centre)) if around is None else around
        count = SCANNED_POINTS[len(centre) >= MANY_AXES]
        walls = np.isfinite(self.domain.lower[self.open]), np.isfinite(self.domain.upper[self.open])
        inwards = 1.0 * (walls[0] & (centre <= self.domain.lower[self.open])) - (
            walls[1] & (centre >= self.domain.upper[self.open])
        )
        inwards *= any(line.dirichlet for line in self.program.outline.boundaries)  # a state keeps off such a wall
        decades = ALL_WIDTHS if around is None else NEAR_WIDTHS
        wells = [self._rated(centre + 2 * inwards * base * 10**decade, base * 10**decade, count) for decade in decades]
        energy, kinetic = (np.array([getattr(well, name) for well in wells]) for name in ("energy", "kinetic"))
        dips = np.flatnonzero((energy[1:-1] < energy[:-2] - LEAST_DIP * kinetic[1:-1]) & (energy[1:-1] < energy[2:]))
        dips = dips[np.isfinite(energy[dips + 1]) & (kinetic[dips + 1] > 1e-12 * np.abs(energy[dips + 1]))]
        if not len(dips):
            return None
        best = wells[dips[np.argmin(energy[dips + 1])] + 1]
        closer = (
            self._rated(centre + 2 * inwards * best.root * 10**decade, best.root * 10**decade, 8 * count)
            for decade in FINE_WIDTHS
        )
        return min(closer, key=lambda well: well.energy)

    def first_well(self, hints: Floats) -> Well:
        """Tries the origin and the hints, then the lowest points among all scales."""
        centres = [np.clip(0.0, self.domain.lower, self.domain.upper), *hints[:2]]
        found = [well for centre in centres if (well := self.scan(centre[self.open]))]
        for centre in self._low_points(
            self.scatter(Well(centres[0][self.open], np.ones(self.open.sum()), 0, 0), *ALL_DISTANCES)
        ):
            if well := self.scan(centre):
                found.append(well)
            break
        if not found:
            raise MartError(
                "found no bound state: nothing confines the eigenfunction on this unbounded domain",
                self.span,
                "check the potential's sign and that it grows or has a well, or use a bounded domain",
            )
        return min(found, key=lambda well: well.energy)

    def scatter(self, well: Well, nearest: float = -1.0, farthest: float = 3.0) -> Floats:
        """Points round a well, at distances spread evenly over some decades of its width."""
        count = max(SCATTERED[0], SCATTERED[1] // len(well.centre))
        x = uniform_in_factors(self.domain, count, self.rng)
        noise = self.rng.standard_normal((count, len(well.centre))) * 10 ** self.rng.uniform(
            nearest, farthest, (count, 1)
        )
        x[:, self.open] = well.centre + well.root * noise
        x = self._folded(x)
        return np.compress(self.domain.clearance(x) > 0, x, axis=0)

    def _low_points(self, x: Floats) -> list[Floats]:
        """The lowest point of each basin: those that a barrier parts from all lower ones."""
        height = np.nan_to_num(self._height(self.host, x), nan=np.inf)
        order = np.argsort(height)[: max(len(x) // 2, 1)]
        order = order[np.unique(np.geomspace(1, len(order), RANKED).astype(int) - 1)]
        x, height = x[order], height[order]
        found: list[Floats] = []
        while len(x) and len(found) < 2 * MOST_WELLS:
            found.append(x[0, self.open])
            between = (self._height(self.host, x + share * (x[0] - x)) for share in BARRIER_MARKS)
            parted = np.any([value > height + 1e-9 * np.abs(height) for value in between], axis=0)
            x, height = x[parted], height[parted]
        return found

    def wells(self, first: Well, landmarks: Floats, hidden: list[HiddenFeature], symmetry: Symmetry) -> list[Well]:
        x = symmetric_point(np.concatenate([self.scatter(first), landmarks]), symmetry, self.domain)
        centres = [symmetric_point(first.centre, symmetry, self.domain)]
        centres += [] if "rotation" in symmetry else self._low_points(x)
        scanned = [well for centre in centres if (well := self.scan(centre, first.root))] or [first]
        for centre, widths, _ in hidden if symmetry == "none" else ():
            scanned += filter(None, [self.scan(centre[self.open], np.minimum(widths[self.open], first.root))])
        found = [self._polished(well, symmetry) for well in self._contenders(scanned, ROUGH_MARGIN)]
        return self._contenders(found, POLISHED_MARGIN)[:MOST_WELLS]

    def _contenders(self, wells: list[Well], margin: float) -> list[Well]:
        """Distinct wells whose energy, less a share of the kinetic part, is below the highest level sought."""
        eigenvalue, best = self.program.outline.eigenvalue, min(wells, key=lambda well: well.energy)
        quanta = (eigenvalue.modes or 1) - 1 if eigenvalue else 0
        ceiling = best.energy + quanta * QUANTUM * best.kinetic / len(best.centre)
        kept: list[Well] = []
        for well in sorted(wells, key=lambda well: well.energy):
            apart = ((well.centre - k.centre) @ k.stiffness() @ (well.centre - k.centre) > 2 for k in kept)
            if not kept or (well.energy - margin * well.kinetic < ceiling and all(apart)):
                kept.append(well)
        return kept

    def _polished(self, well: Well, symmetry: Symmetry) -> Well:
        """The self-consistent harmonic approximation, which is exact for a quadratic potential."""
        backend = self.program.backend
        best = well = self._rated(well.centre, np.diag(well.root))
        for _ in range(POLISHING_STEPS):
            x = self.draw(well)
            gradient = backend.to_numpy(self._gradient(backend.asarray(x), backend.asarray(np.float64(well.energy))))
            gradient = np.nan_to_num(gradient[:, self.open]) @ well.root
            curvature = gradient.T @ self.noise / len(x)
            # In whitened coordinates the covariance C solves 2 C K C = a, for the mean curvature K.
            inverse = np.linalg.inv(well.root)
            a = inverse @ self._mean_metric(x) @ inverse.T
            half = np.linalg.cholesky(a + 1e-9 * np.trace(a) / len(a) * np.eye(len(a)))
            bends, axes = np.linalg.eigh(half.T @ (curvature + curvature.T) @ half)
            turned = half @ axes
            root = turned / np.maximum(bends, np.sum(turned**2, axis=0) ** 2 / MOST_WIDENING**2) ** 0.25
            step = -2 * root @ root.T @ np.linalg.solve(half @ half.T, root @ root.T @ gradient.mean(axis=0))
            centre = well.centre + well.root @ np.clip(step, -LONGEST_STEP, LONGEST_STEP)
            target = symmetric_matrix((well.root @ root) @ (well.root @ root).T, symmetry, self.domain)
            centre, current = symmetric_point(centre, symmetry, self.domain), well.root @ well.root.T
            trials = [(centre, target), ((centre + well.centre) / 2, (target + current) / 2)]
            well = min(
                (self._rated(mean, np.linalg.cholesky(cov).astype(float)) for mean, cov in trials),
                key=lambda w: w.energy,
            )
            if not well.energy < best.energy - 1e-9 * best.kinetic:
                break
            best = well
        return best

    def is_shallow(self, well: Well) -> bool:
        stretch = 1 + SHALLOW_STRETCH / len(well.centre) ** 0.5
        near, far = (self._height(self.host, self.draw(well._replace(root=s * well.root), 512)) for s in (1, stretch))
        near = np.maximum(near, np.quantile(near, 0.05))  # one point beside a pole must not decide
        # In a parabola the mean potential above the bottom equals the kinetic energy, and grows as the square.
        parabola = (
            well.kinetic * (stretch**2 - 1) * np.mean(self.host.module.mass(self.draw(well, 512)))
            if self.program.outline.eigenvalue
            else 0
        )
        return bool(np.mean(far) - np.mean(near) < SHALLOW * parabola)

    def _mean_metric(self, x: Floats) -> Floats:
        metric = flat_metric(self.host, x, 1.0)
        full = metric.diffusion.mean(axis=0) / 2 if metric.full else np.diag((metric.diagonal() + 0 * x).mean(axis=0))
        return np.asarray(full[np.ix_(self.open, self.open)])

    def tilt(self, x: Floats, centre: Floats, symmetry: Symmetry) -> tuple[Floats, Floats]:
        """The slope at the centre and the stiffness of the best quadratic tilt over the points."""
        size = x.shape[1]
        slope, stiffness = np.zeros(size), np.zeros((size, size))
        if self.tilted:
            offsets, scale = (x - centre)[:, self.open], x[:, self.open].std(axis=0)
            design = np.column_stack([offsets / scale, np.ones(len(x))])
            fit = np.linalg.solve(design.T @ design, design.T @ -self._tilt_slope(self.host, x)[:, self.open] / 2)
            linear = fit[:-1] / scale[:, None]
            slope[self.open], stiffness[np.ix_(self.open, self.open)] = fit[-1], -(linear + linear.T) / 2
        return symmetric_point(slope, symmetry, self.domain), symmetric_matrix(stiffness, symmetry, self.domain)
