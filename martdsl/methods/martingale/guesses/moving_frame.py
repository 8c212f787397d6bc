"""Where the drift carries smooth data further than the noise spreads them, the network moves with the paths."""

from dataclasses import replace

import numpy as np

from martdsl.methods.martingale.ansatz.chart import carried_to_data
from martdsl.methods.martingale.samplers.region import Region
from martdsl.problem.place import Place
from martdsl.symbolic.outline import Floats

FAR_ENOUGH = 3  # spreads, over the horizon


def velocity_of(host: Place, region: Region) -> Floats | None:
    outline, x = host.outline, region.typical
    assert outline.equation is not None
    smooth = outline.time and outline.smooth_time_data and outline.equation.linear
    if not outline.time or not smooth or region.domain.has_faces or region.symmetry != "none":
        return None
    velocity: Floats = np.polyfit(x[:, -1], x[:, :-1], 1)[0] * ~region.domain.finite
    spread = carried_to_data(host, velocity, x)[:, :-1].std(axis=0)
    velocity *= np.abs(velocity) * (outline.time.end - outline.time.start) > FAR_ENOUGH * spread
    return velocity if velocity.any() else None


def in_frame(host: Place, region: Region, velocity: Floats) -> Region:
    return replace(region, typical=carried_to_data(host, velocity, region.typical))
