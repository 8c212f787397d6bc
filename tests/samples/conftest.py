import pandas as pd
import pytest

import martdsl


@pytest.fixture
def load(tmp_path):
    """A problem from its text, beside CSV files given as tables by their stems."""

    def load(text, **tables):
        for stem, table in tables.items():
            pd.DataFrame(table).to_csv(tmp_path / f"{stem}.csv", index=False)
        (tmp_path / "problem.mart").write_text(text)
        return martdsl.load(tmp_path / "problem.mart")

    return load


@pytest.fixture
def on_samples(load):
    """A problem whose density is these points."""

    def on_samples(points, text, **columns):
        table = {f"x{i + 1}": column for i, column in enumerate(points.T)} | columns
        return load(f'domain x in R^{points.shape[1]}\ndensity rho = samples("cloud.csv")\n{text}', cloud=table)

    return on_samples
