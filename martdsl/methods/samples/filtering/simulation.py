"""A track for a file that names none."""

import numpy as np

from martdsl.codegen.program import Program
from martdsl.methods.samples.filtering.engines.particles import ParticleFilter
from martdsl.methods.samples.filtering.model.dynamics import root_of
from martdsl.methods.samples.filtering.model.records import Record
from martdsl.results import Settings
from martdsl.symbolic.outline import Floats

SIMULATED_ROWS = {True: 200, False: 50}  # by whether a sensor is continuous
COMPANY = 128  # paths beside the one that is kept, whose spread sets the steps


def simulate(program: Program, seed: int) -> Record:
    """One path of the state, and what the sensors read along it at even intervals."""
    outline, observation = program.outline, program.outline.observation
    assert outline.time is not None and observation is not None
    rows = SIMULATED_ROWS[observation.continuous]
    times, interval = np.linspace(outline.time.start, outline.time.end, rows + 1, retstep=True)
    paths, none, path = ParticleFilter(program, Settings("bootstrap", seed=seed), (1, COMPANY), 0.01), np.zeros(0), []
    for now in times:
        paths.leg(float(now), none, None)
        path.append(paths.sample().states[0, 0])
    truth, rng, sensors = np.array(path), paths.chance.rng, paths.sensors
    readings: list[Floats] = []
    for sensor in observation.sensors:
        means = sensors.call(sensors.function("mean", sensor), truth, times, none)
        if sensor.kind == "counts":
            if not np.all((means >= 0) & (means < 1e18)):
                raise paths.lost()
            values: Floats = np.asarray(rng.poisson(means), np.float64)
        else:
            root = root_of(np, sensors.call(sensors.function("covariance", sensor), truth, times, none))
            noise = (root @ rng.standard_normal((*means.shape, 1)))[..., 0]
            values = (means + noise) % sensor.period if sensor.period else means + noise
        values[0] = np.nan
        if sensor.kind == "continuous":
            rises = interval * (means[1:] + means[:-1]) / 2 + np.sqrt(interval) * noise[1:]
            values = np.cumsum(np.insert(rises, 0, 0, axis=0), axis=0)
        readings.append(values)
    for column in np.flatnonzero(sensors.domain.periodic):
        period = sensors.domain.upper[column] - sensors.domain.lower[column]
        truth[:, column] = np.unwrap(truth[:, column], period=period)
    return Record(times, np.hstack(readings), np.zeros((len(times), 0)), truth)
