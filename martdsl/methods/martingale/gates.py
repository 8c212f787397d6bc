"""What is built into the solution: `lift + sum(gate * network)` meets the chosen conditions for any weights."""

from math import pi
from typing import NamedTuple

import numpy as np

from martdsl.backend import Array
from martdsl.methods.martingale.bowl import Bowl
from martdsl.methods.martingale.design import Design
from martdsl.methods.martingale.spending import PowerLaw
from martdsl.numerics.jets import Calculus, Jet, generated, widen
from martdsl.problem.conditions import UNREACHED
from martdsl.problem.domain import Domain
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Region

# Products of walls at several scales add up to the smooth minimum that a box needs in high dimension.
LAYER_WIDTHS = (1.6, 0.8, 0.4, 0.15)  # in units of a coordinate's spread
TIME_POWERS = 4
NEAREST = 1e-9  # the distance from a face below which rounding would spoil the curvature


class Corner(NamedTuple):
    """Where two level functions vanish together."""

    first: Jet
    second: Jet
    distance: Jet


class Gates:
    def __init__(self, place: Place, domain: Domain, design: Design) -> None:
        self.place, self.domain, self.design, put = place, domain, design, place.put
        dimension = domain.dimension
        self.length, self.shortest = put(design.layer_lengths), float(design.length[:dimension].min())
        walls = design.built_in[: domain.wall_count]
        self.has_walls, self.curved = (
            bool(walls.any()),
            domain.wall_count + np.flatnonzero(design.built_in[len(walls) :]),
        )
        if self.has_walls:
            floor, ceiling = np.split(walls, 2)
            self.floor, self.ceiling = put(1.0 * floor), put(1.0 * ceiling)
            # The lowest Laplace mode of a side: a half wave between two walls, a quarter with one, none if open.
            sides = (domain.upper - domain.lower) * np.where(floor & ceiling, 1, 2)
            self.wave = put(np.where(domain.finite & (floor | ceiling), pi / sides, 0.0))
            powers = np.reshape(walls + (design.wall_powers if len(design.wall_powers) else 0.0), (2, -1))
            rest = powers - domain.finite * np.array([floor, ceiling])  # what the waves leave
            self.powers, self.rest, self.has_rest = put(powers), put(rest), bool(rest.any())
        widths = LAYER_WIDTHS if design.form == "direct" else LAYER_WIDTHS[:1]
        self.widths, self.cut_slopes = put(np.array(widths)), put(design.cut_slopes)
        self.sizes, self.centre = put(design.gate_sizes), put(design.centre[:dimension])
        self.layer_widths = put(design.layer_widths)
        self.bowl = Bowl(put(design.bowl_terms), put(design.bowl_centre), design.bowl_time)
        self.law = PowerLaw(*design.power_law.tolist()) if len(design.power_law) else None
        self.wells = put(design.well_centres), put(design.well_stiffness)
        self.tilt_terms = put(design.tilt_slope), put(design.tilt_stiffness)

    def gates(self, x: Array, calculus: Calculus) -> Jet | None:
        """None stands for the single gate 1."""
        if self.design.form == "log":
            return None
        if self.place.outline.time:
            return calculus.join([self._time_powers(x, calculus), *self.layers(x, calculus)]).affine(1 / self.sizes)
        exponent = self._log_layers(x, calculus, self.widths)
        if self.law:
            exponent = calculus.join([self.log_stock(x, calculus).affine(power) for power in (self.law.power, 0.0)])
        if len(self.design.well_centres):
            log_psi = self.log_envelope(x, calculus)
            radius = self.envelope_radius(log_psi, calculus)
            size = int(np.sum(~self.domain.finite))
            rates = [(size + 3) ** 0.5 / 2 * float(np.exp(-0.9 * k / size**0.5)) for k in range(self.design.tails)]
            wider = [log_psi.affine(0.5)] if size <= 3 and not rates else []
            tails = calculus.join([log_psi, *wider, *(radius.affine(-rate) for rate in rates)])
            tails = tails.plus(self.tilt(x, calculus))
            exponent = tails.plus(exponent) if exponent else tails
        if exponent and self.design.jumps.any():
            # This gate tends to a function of the angle at each corner where the data jump.
            found = zip(self.junctions(x, calculus), self.design.jumps, strict=True)
            nearness = calculus.join([calculus.log(corner.distance) for corner, jump in found if jump]).affine(-1.0)
            exponent = calculus.join([exponent, exponent.columns(slice(1)).plus(calculus.log_sum_exp(nearness))])
        return calculus.exp(exponent).affine(1 / self.sizes) if exponent else None

    def lift(self, x: Array, calculus: Calculus) -> Jet | None:
        design, module = self.design, self.place.module
        bowl = self.bowl.jet(x, calculus.metric, self.place.outline.time) if design.bowl_time else None
        if design.lift_time_data:
            data = generated(module, "time_data", x, calculus.metric)
            return data.plus(bowl) if bowl else data
        if bowl:
            return bowl
        if law := self.law:
            logarithm = self.log_stock(x, calculus)
            rise = self.place.xp.expm1(law.power * logarithm.value)
            shape = calculus.chain(logarithm, rise / law.power, 1 + rise, law.power * (1 + rise))
            return shape.affine(law.slope, law.level)
        if design.lift_line >= 0:
            line = slice(design.lift_line, design.lift_line + 1)
            return generated(module, "boundary_data", x, calculus.metric).columns(line)
        if design.form != "log":
            return None
        parts = [calculus.log(level) for level in self._levels(x, calculus)]
        if self.has_walls:
            parts.append(self._log_waves(x, calculus))
        if len(design.well_centres):
            parts += [self.log_envelope(x, calculus), self.tilt(x, calculus)]
        return calculus.total(calculus.join(parts)) if parts else None

    def log_stock(self, x: Array, calculus: Calculus) -> Jet:
        assert self.law is not None
        axis = int(self.law.axis)
        return calculus.log(self.level(axis, x, calculus).affine(float(self.design.length[axis]) / self.law.pivot))

    def log_envelope(self, x: Array, calculus: Calculus) -> Jet:
        centres, stiffness = self.wells
        wells = [self._quadratic(x, centres[k], stiffness[k], calculus) for k in range(len(centres))]
        return wells[0] if len(wells) == 1 else calculus.log_sum_exp(calculus.join(wells))

    @staticmethod
    def envelope_radius(log_psi: Jet, calculus: Calculus) -> Jet:
        """Grows like the distance from the wells, in standard deviations."""
        return calculus.power(log_psi.affine(-4.0, 8.0), 0.5)

    def tilt(self, x: Array, calculus: Calculus) -> Jet:
        slope, stiffness = self.tilt_terms
        bowl = self._quadratic(x, self.centre, stiffness[0], calculus)
        value = (x[:, : self.domain.dimension] - self.centre) @ slope
        return Jet(bowl.value + value[:, None], bowl.gradient + slope, bowl.curvature)

    def _quadratic(self, x: Array, centre: Array, stiffness: Array, calculus: Calculus) -> Jet:
        xp, metric, offset = self.place.xp, calculus.metric, x[:, : self.domain.dimension] - centre
        pull = offset @ stiffness if stiffness.ndim == 2 else offset * stiffness
        if metric.full and stiffness.ndim == 2:
            trace = xp.sum(metric.diffusion * stiffness, axis=(1, 2)) / 2
        else:
            trace = xp.sum(
                metric.diagonal() * (xp.linalg.diagonal(stiffness) if stiffness.ndim == 2 else stiffness), axis=1
            )
        value = -xp.sum(offset * pull, axis=1, keepdims=True) / 2
        return Jet(value, -pull[:, None], xp.zeros_like(value) - trace[:, None])

    def _time_powers(self, x: Array, calculus: Calculus) -> Jet:
        first = int(self.design.lift_time_data)
        elapsed = self.elapsed(x)
        value, zero = elapsed.value, elapsed.curvature
        powers = range(first, first + TIME_POWERS)
        return calculus.join([calculus.chain(elapsed, value**k, k * value ** max(k - 1, 0), zero) for k in powers])

    def layers(self, x: Array, calculus: Calculus) -> list[Jet]:
        """How a jump and a kink at the boundary spread inwards with time, summed over the faces."""
        if not len(self.design.layer_widths):
            return []
        faces = np.flatnonzero(self.design.face_line != UNREACHED)
        gaps = calculus.join([self.level(int(face), x, calculus) for face in faces])
        return [calculus.total(jet) for jet in self.blurred(gaps.affine(-1 / self.layer_widths), x, calculus)]

    def blurred(self, levels: Jet, x: Array, calculus: Calculus, power: float = 0.5, onset: float = 1e-6) -> list[Jet]:
        """`max(level, 0)` and its slope, blurred as by the heat equation. The blur is 1 at the end of the horizon."""
        root = calculus.power(self.elapsed(x).affine(1.0, onset), power)
        scaled = calculus.times(levels, calculus.power(root, -1.0))
        z = scaled.value
        step, bump = (1 + self.place.erf(z / 2**0.5)) / 2, self.place.xp.exp(-(z**2) / 2) / (2 * pi) ** 0.5
        return [
            calculus.times(calculus.chain(scaled, z * step + bump, step, bump), root),
            calculus.chain(scaled, step, bump, -z * bump),
        ]

    def elapsed(self, x: Array) -> Jet:
        """The distance in time from the data, as a share of the horizon."""
        xp, time = self.place.xp, self.place.outline.time
        assert time is not None
        origin, span = (time.end, time.start - time.end) if time.data_at_end else (time.start, time.end - time.start)
        value = (x[:, -1:] - origin) / span
        gradient = xp.concat([xp.zeros_like(x[:, :-1]), xp.ones_like(value) / span], axis=1)
        return Jet(value, gradient[:, None], xp.zeros_like(value))

    def _wall_gaps(self, x: Array) -> tuple[Array, Array]:
        space, xp = x[:, : self.domain.dimension], self.place.xp
        below, above = (
            xp.clip(gap / self.length, NEAREST, 1e6) for gap in (space - self.domain.floor, self.domain.ceiling - space)
        )
        return below, above

    def _log_waves(self, x: Array, calculus: Calculus) -> Jet:
        xp, (below, above) = self.place.xp, self._wall_gaps(x)
        from_floor = (self.floor > 0) & ((below <= above) | (self.ceiling == 0))
        phase = xp.where(self.wave > 0, self.wave * self.length * xp.where(from_floor, below, above), pi / 2)
        sine = xp.sin(phase)
        slope = xp.where(from_floor, self.wave, -self.wave) * xp.cos(phase) / sine
        waves = calculus.pooled(xp.log(sine)[:, None], slope[:, None], -((self.wave / sine) ** 2)[:, None], x.shape[1])
        return waves.plus(self._log_walls(x, calculus, self.widths[:1], self.rest)) if self.has_rest else waves

    def _log_walls(self, x: Array, calculus: Calculus, widths: Array, powers: tuple[Array, Array]) -> Jet:
        widths, parts = widths[:, None], []
        for gap, share, sign in zip(self._wall_gaps(x), powers, (1, -1), strict=True):
            step = self.place.xp.tanh(gap[:, None] / widths)
            rate = sign / (widths * self.length)
            parts.append(
                (
                    share * self.place.xp.log(step),
                    share * rate * (1 / step - step),
                    share * rate**2 * (step**2 - step**-2),
                )
            )
        value, slope, bend = (low + high for low, high in zip(*parts, strict=True))
        return calculus.pooled(value, slope, bend, x.shape[1])

    def _log_layers(self, x: Array, calculus: Calculus, widths: Array) -> Jet | None:
        total = self._log_walls(x, calculus, widths, self.powers) if self.has_walls else None
        for level in self._levels(x, calculus):
            step = self.place.xp.tanh(level.value / widths)
            layer = calculus.chain(
                level, self.place.xp.log(step), (1 / step - step) / widths, (step**2 - step**-2) / widths**2
            )
            total = total.plus(layer) if total else layer
        return total

    def _levels(self, x: Array, calculus: Calculus) -> list[Jet]:
        return [self.level(int(face), x, calculus) for face in self.curved]

    def level(self, face: int, x: Array, calculus: Calculus) -> Jet:
        """A smooth function that grows like the distance from the face, in spreads."""
        xp, domain = self.place.xp, self.domain
        if face < domain.wall_count:
            side, axis = divmod(face, domain.dimension)
            slope = (1 - 2 * side) / self.design.length[axis]
            value = (x[:, axis : axis + 1] - float((domain.lower, domain.upper)[side][axis])) * float(slope)
            gradient = domain.embed(xp.zeros_like(value) + float(slope), slice(axis, axis + 1), x.shape[1])
            level = Jet(value, gradient[:, None], xp.zeros_like(value))
        elif (index := face - domain.wall_count) < len(domain.balls):
            ball = domain.balls[index]
            offset, scale = (
                x[:, ball.columns] - domain.centres[index],
                ball.radius * self.design.length[ball.columns][0],
            )
            gradient = domain.embed(-offset / scale, ball.columns, x.shape[1])[:, None]
            value = (ball.radius**2 - xp.sum(offset**2, axis=1, keepdims=True)) / (2 * scale)
            diagonal = xp.broadcast_to(calculus.metric.diagonal(), (x.shape[0], domain.dimension))
            level = Jet(value, gradient, -xp.sum(diagonal[:, ball.columns], axis=1, keepdims=True) / scale)
        else:
            level = joined_level(domain.cuts[index - len(domain.balls)], self.cut_levels(x, calculus), calculus, [])
        return level._replace(value=xp.clip(level.value, NEAREST, None))

    def junctions(self, x: Array, calculus: Calculus) -> list[Corner]:
        pairs = self.design.junctions.tolist()
        return [
            corner(self.level(first, x, calculus), self.level(second, x, calculus), calculus) for first, second in pairs
        ]

    def cut_levels(self, x: Array, calculus: Calculus) -> Jet:
        cuts = generated(self.place.module, "cuts", x, calculus.metric).affine(1 / (self.cut_slopes * self.shortest))
        return cuts._replace(gradient=widen(self.place.xp, cuts.gradient, x.shape[1]))


def corner(first: Jet, second: Jet, calculus: Calculus) -> Corner:
    squares = calculus.times(first, first).plus(calculus.times(second, second))
    return Corner(first, second, calculus.power(squares.affine(1.0, NEAREST**2), 0.5))


def joined_level(region: Region | int, cuts: Jet, calculus: Calculus, corners: list[Corner]) -> Jet:
    """Rvachev's smooth `and` and `or` of level functions. Each pair joined is added to `corners`."""
    if isinstance(region, int):
        return cuts.columns(slice(region, region + 1))
    level = joined_level(region.parts[0], cuts, calculus, corners)
    for part in region.parts[1:]:
        corners.append(found := corner(level, joined_level(part, cuts, calculus, corners), calculus))
        level = level.plus(found.second).plus(found.distance.affine(1.0 if region.join == "or" else -1.0))
    return level
