"""Writes the synthetic tables that the bundled problems read."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_moons

FOLDER = Path(__file__).parent.parent / "problems"


def write(name: str, table: pd.DataFrame, digits: int = 4) -> None:
    table.to_csv(FOLDER / name, index=False, float_format=f"%.{digits}g", lineterminator="\n")


def numbered(name: str, values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values, columns=[f"{name}{place + 1}" for place in range(values.shape[1])])


def write_moons() -> None:
    """Two half moons, with three labelled rows in each."""
    points, halves = make_moons(600, noise=0.06, random_state=0)
    shown = np.concatenate([np.flatnonzero(halves == half)[:3] for half in (0, 1)])
    labels = np.where(np.isin(np.arange(len(points)), shown), np.array(["upper", "lower"])[halves], "")
    write("table.csv", numbered("x", points).assign(label=labels))


def write_cloud(random: np.random.Generator) -> None:
    """Bimodal along one turned axis, and normal along the other nine."""
    turn = np.linalg.qr(random.normal(size=(10, 10)))[0]
    points = random.normal(size=(1000, 10))
    points[:, 0] += random.choice([-2.0, 2.0], len(points))
    write("cloud.csv", numbered("x", points @ turn))
    np.savetxt(FOLDER / "direction.csv", turn[0], fmt="%.6f")


def write_linear_track(random: np.random.Generator, step: float = 0.01) -> None:
    """The model of linear-filter.mart."""
    state, track = random.normal(size=10), [np.zeros(10)]
    for _ in range(200):
        track.append(track[-1] + state * step + 0.5 * step**0.5 * random.normal(size=10))
        state = state - 0.5 * state * step + step**0.5 * random.normal(size=10)
    write("track.csv", pd.DataFrame({"t": step * np.arange(len(track))}).join(numbered("z", np.array(track))))


def write_well_readings(random: np.random.Generator) -> None:
    """A particle that changes wells at t = 2.5."""
    times = np.linspace(0.25, 5, 20)
    write("readings.csv", pd.DataFrame({"t": times, "y": np.sign(times - 2.4) + 1.5 * random.normal(size=20)}))


def write_bond() -> None:
    """A Morse potential of depth 0.2 and width 1, with its minimum at 2."""
    lengths = np.linspace(0.5, 6, 111)
    write("bond.csv", pd.DataFrame({"r": lengths, "energy": 0.2 * (1 - np.exp(2 - lengths)) ** 2}), digits=10)


def write_slab(random: np.random.Generator) -> None:
    """The model of fitted-slab.mart, with D = 0.1 and loss = 0.5."""
    t, x = (axis.ravel() for axis in np.meshgrid([0.1, 0.2, 0.4, 0.8], [0.15, 0.3, 0.5, 0.7, 0.85], indexing="ij"))
    exact = sum(np.exp(-(0.1 * (k * np.pi) ** 2 + 0.5) * t) * np.sin(k * np.pi * x) for k in (1, 2))
    write(
        "slab.csv", pd.DataFrame({"t": t, "x": x, "T": np.round(exact + 0.005 * random.normal(size=20), 4)}), digits=5
    )


if __name__ == "__main__":
    write_moons()
    write_bond()
    write_slab(np.random.default_rng(0))
    write_cloud(np.random.default_rng(0))
    write_linear_track(np.random.default_rng(0))
    write_well_readings(np.random.default_rng(1))
