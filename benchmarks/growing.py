"""Jobs whose size can be set, to see how time and memory grow."""

from pathlib import Path

import numpy as np

GROWING = {"gain": ("samples", 20_000), "modes": ("modes", 2), "filter": ("observations", 100)}
TEXTS = {
    "gain": """domain x in R^3
density rho = 0.5*normal(-1, 0.7) + 0.5*normal(1, 0.7)
unknown phi
equation -div(rho*grad(phi))/rho = x[1] - expect(x[1])
solver samples = {count}
""",
    "modes": """domain x in ball(2)
unknown u
eigenvalue E modes {count}
equation -laplacian(u) + 5*x[1]*u = E*u
boundary u = 0
""",
    "filter": """domain x in R
time t in [0, {count}/10]
noise W in R
dynamics dx = x*(1 - x^2)*dt + 0.5*dW
observe y ~ normal(x, 0.5)
observations "seen.csv"
start x ~ normal(0, 1)
solver particles = 1000
""",
}


def write_job(name: str, count: int, folder: Path) -> Path:
    times = np.arange(1, count + 1) / 10
    seen = np.sign(np.sin(times / 3)) + np.random.default_rng(0).normal(0, 0.5, count)
    np.savetxt(folder / "seen.csv", np.column_stack([times, seen]), "%.6g", ",", header="t,y", comments="")
    (file := folder / f"{name}.mart").write_text(TEXTS[name].format(count=count))
    return file
