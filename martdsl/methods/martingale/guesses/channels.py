"""Where the file sums one function over the entries of a vector, such as a chain's bonds, the network does too."""

import numpy as np

from martdsl.methods.martingale.ansatz.coordinates import ChannelSums
from martdsl.methods.martingale.draft import Draft

MOST_AXES = 200
MOST_CHANNELS = 2
HARMONICS = 3


def propose(draft: Draft) -> Draft | None:
    problem, size, scales = draft.problem, draft.problem.dimension, draft.problem.scales
    if not hasattr(problem.module, "channels") or "rotation" in draft.region.symmetry or size > MOST_AXES:
        return None
    probes = scales.centre + np.eye(size + 1, len(scales.centre), -1) * scales.length
    channels = zip(problem.module.channels(probes), problem.module.channels(draft.typical), strict=True)
    sums = []
    for values, samples in list(channels)[:MOST_CHANNELS]:
        spread = samples.std(axis=0).mean()
        matrix = (values[1:] - values[0]).T / problem.length / spread
        if values.shape[1] > 2 and np.any(np.count_nonzero(matrix, axis=1) > 1):  # else the harmonics have it already
            shift = (values[0] - samples.mean()) / spread - matrix @ scales.centre[:size]
            sums.append(ChannelSums(matrix, shift, HARMONICS))
    return draft.with_feature("sums", *sums) if sums else None
