"""Solves a small problem of each kind into tests/runs/, and notes what each gives at a few points.

The tests hold every later version to these runs. Once a format is released, add to them and never make them again.
A run that exists is left as it is. The other runs in tests/runs/shapes are the first release's, each stopped after one
round of training.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import martdsl

RUNS = Path(__file__).parent.parent / "tests" / "runs"

EIGENVALUE = """\
domain x in [0, pi]
unknown u
eigenvalue E modes 2
equation -laplacian(u) = E*u
boundary u = 0
exact u = sin(x)
"""
BOUND_STATE = """\
domain x in R
unknown u
eigenvalue E
equation -laplacian(u) - 6/cosh(x - 1)^2*u = E*u
"""
PRODUCTS = """\
domain x in R
domain y in [0, pi]
domain z in periodic(0, 1)
unknown u
eigenvalue E modes 2
equation -laplacian(u) + (x - 1)^2*u = E*u
boundary u = 0
"""
BOUNDARY_VALUE = """\
param strength = 1
domain x in ball(2)
unknown u
equation -laplacian(u) = strength
boundary u = 0
report centre = u at x = 0
exact u = strength*(1 - norm(x)^2)/4
"""
PARABOLIC = """\
domain x in [0, pi]
time t in [0, 1]
unknown u
equation diff(u, t) = laplacian(u)
initial u = sin(x)
boundary u = 0
report middle = u at t = 1, x = pi/2
"""
CONTROL = """\
domain x in R
time t in [0, 1]
noise W in R
control a in R
dynamics dx = a*dt + dW
cost running x^2 + a^2
cost terminal x^2
unknown v
report value = v at t = 0, x = 1
"""
POISSON = """\
domain x in R
density rho = samples("blobs.csv", columns=["width"])
unknown phi
equation -div(rho*grad(phi))/rho = x - expect(x)
report gain = grad(phi) at x = 0
"""
FILTER = """\
domain x in R
time t in [0, 1]
noise W in R
noise V in R
dynamics dx = -x*dt + dW
observe dz = x*dt + 0.5*dV
start x ~ normal(0, 1)
report estimate = expect(x) at t = 1
solver particles = 200
"""
CLASSIFY = 'density rho = samples("blobs.csv")\nclassify "side"\n'
CLUSTER = 'density rho = samples("blobs.csv", columns=["length", "width"])\ncluster 2\n'
BARRIER = """\
domain S in [90, inf]
time t in [0, 0.5]
unknown V
equation diff(V, t) + S^2/32*diff(V, S, 2) = 0
boundary V = 0
terminal V = max(S - 100, 0)
report price = V at t = 0, S = 100
solver method = martingale
solver tol = 0.05
"""

# The text, the parameters that are set, and the points to note.
PROBLEMS = {
    "eigenvalue": (EIGENVALUE, {}, [0.5, 2.0]),
    "bound-state": (BOUND_STATE, {}, [-1.5, 0.5, 2.0, 3.5]),
    "products": (PRODUCTS, {}, [[0.5, 1.0, 0.2], [2.0, 2.5, 0.7]]),
    "boundary-value": (BOUNDARY_VALUE, {"strength": 4}, [[0.0, 0.5], [0.3, -0.4]]),
    "parabolic": (PARABOLIC, {}, [[1.0, 0.2], [2.0, 0.9]]),
    "control": (CONTROL, {}, [[1.0, 0.1], [0.5, 0.6]]),
    "poisson": (POISSON, {}, [-0.5, 0.7]),
    "filter": (FILTER, {}, [0.25, 1.0]),
    "classify": (CLASSIFY, {}, [[-3.0, 0.2], [3.0, -0.1]]),
    "cluster": (CLUSTER, {}, [[-3.0, 0.2], [3.0, -0.1]]),
    "shapes/format-2": (BARRIER, {}, [[100.0, 0.1], [110.0, 0.4]]),
}


def write_blobs(folder: Path) -> None:
    """Two clouds, three rows of each labelled. One label looks like a formula, and one like TeX."""
    points = np.random.default_rng(0).normal(size=(200, 2)) * [0.7, 1] + np.tile([[-3, 0], [3, 0]], (100, 1))
    sides = ["=left()", "$\\right$"] * 3 + [""] * 194
    table = pd.DataFrame({"length": points[:, 0], "width": points[:, 1], "side": sides})
    table.to_csv(folder / "blobs.csv", index=False, float_format="%.4f", lineterminator="\n")


def make(kind: str, folder: Path) -> None:
    text, params, points = PROBLEMS[kind]
    file = folder / f"{Path(kind).name}.mart"
    file.write_text(text)
    solution = martdsl.load(file, **params).solve(out=RUNS / kind)
    print(solution)
    if solution.status != "converged":
        sys.exit(f"{kind} did not converge")
    noted = {"points": points, "values": solution(points).tolist()}
    (RUNS / f"{kind}.json").write_text(json.dumps(noted) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_blobs(Path(scratch))
        for name in PROBLEMS:
            if not (RUNS / name).exists():
                make(name, Path(scratch))
