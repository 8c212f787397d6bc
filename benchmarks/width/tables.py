"""The synthetic tables that some of the problems read, with what is known about them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Labelled = tuple[pd.DataFrame, NDArray[Any]]


def radar() -> pd.DataFrame:
    random = np.random.default_rng(1)
    times = np.sort(np.r_[random.uniform(0, 30, 39), 30]).round(3)
    steps = np.diff(times, prepend=0)[:, None]
    velocities = np.array([12, -4]) + np.cumsum(np.sqrt(0.5 * steps) * random.normal(size=(40, 2)), axis=0)
    positions = np.array([1010, 1985]) + np.cumsum(velocities * steps, axis=0)
    return pd.DataFrame(np.c_[times, positions + random.normal(0, 5, (40, 2))], columns=["t", "y1", "y2"])


def returns() -> pd.DataFrame:
    random, log_variances = np.random.default_rng(2), [0.0]
    for _ in range(100):
        log_variances.append(0.95 * log_variances[-1] + 0.25 * random.normal())
    return pd.DataFrame({"t": range(1, 101), "y": random.normal(0, np.exp(np.array(log_variances[1:]) / 2))})


def spirals() -> Labelled:
    random, count = np.random.default_rng(3), 6000
    arms, along = np.arange(count) % 3, random.uniform(0.2, 1, count)
    places = along * np.exp(1j * (5 * along + 2 * np.pi * arms / 3))
    table = pd.DataFrame(np.c_[places.real, places.imag] + random.normal(0, 0.025, (count, 2)), None, ["east", "north"])
    names = np.array(["Norma", "Perseus", "Scutum"])[arms]
    return table.assign(arm=np.where(np.arange(count) < 15, names, "")), names


def customers() -> Labelled:
    random, count = np.random.default_rng(4), 200_000
    segments = random.choice(5, count, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    scales = {"age": 3, "income": 4000, "visits": 1, "basket": 8, "returns": 0.01, "tenure": 50}
    scores = 10 + 7 * np.eye(5, 6)[segments] + random.normal(size=(count, 6))
    return pd.DataFrame(scores * list(scales.values()), columns=list(scales)), segments


LABELLED = {"spirals": spirals, "customers": customers}


def write_tables(folder: Path) -> None:
    radar().to_csv(folder / "radar.csv", index=False)
    returns().to_csv(folder / "returns.csv", index=False)
    for name, make in LABELLED.items():
        make()[0].to_csv(folder / f"{name}.csv", index=False, float_format="%.6g")
