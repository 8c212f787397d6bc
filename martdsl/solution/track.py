"""A filter's track as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError
from martdsl.solution.points import coordinate_names, is_scalar, time_name
from martdsl.symbolic.outline import Floats, Outline


def track_columns(outline: Outline, arrays: Mapping[str, NDArray[Any]]) -> tuple[list[str], Floats]:
    """The time, the means, the covariance's upper triangle and, for a simulated track, the truth."""
    names = coordinate_names(outline)
    rows, columns = np.triu_indices(len(names))
    header = [time_name(outline), *(f"mean_{name}" for name in names)]
    header += [f"cov_{names[row]}_{names[column]}" for row, column in zip(rows, columns, strict=True)]
    blocks = [arrays["track_t"], arrays["track_mean"], arrays["track_covariance"][:, rows, columns]]
    if "track_truth" in arrays:
        header += [f"true_{name}" for name in names]
        blocks.append(arrays["track_truth"])
    return header, np.column_stack(blocks)


def mean_at(outline: Outline, arrays: Mapping[str, NDArray[Any]], times: Floats) -> Floats:
    """The posterior mean, linear between the rows of the track, by the shortest way round a periodic side."""
    known = arrays["track_t"]
    slack = 1e-9 * (known[-1] - known[0])
    if times.min() < known[0] - slack or times.max() > known[-1] + slack:
        raise MartError(f"the track is known only for {time_name(outline)} from {known[0]:g} to {known[-1]:g}")
    sides = [
        (f.shape == "periodic", low, high) for f in outline.factors for low, high in zip(f.lower, f.upper, strict=True)
    ]
    columns = []
    for mean, (periodic, low, high) in zip(arrays["track_mean"].T, sides, strict=True):
        column = np.interp(times, known, np.unwrap(mean, period=high - low) if periodic else mean)
        columns.append(low + (column - low) % (high - low) if periodic else column)
    means = np.column_stack(columns)
    return means[:, 0] if is_scalar(outline) else means
