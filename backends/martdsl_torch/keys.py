"""Random numbers from explicit keys."""

from typing import NamedTuple

import numpy as np
import torch


class Seed(int):
    """A key. `lineage` says how it was split from the one that a recorded function was given."""

    lineage: tuple[tuple[int, int], ...] = ()

    def split(self, count: int) -> list["Seed"]:
        children = [Seed(word) for word in np.random.SeedSequence(int(self)).generate_state(count, np.uint64)]
        for index, child in enumerate(children if self.lineage else ()):
            child.lineage = (*self.lineage, (count, index))
        return children


class Draw(NamedTuple):
    key: Seed
    normal: bool  # or else uniform

    def fill(self, array: torch.Tensor) -> torch.Tensor:
        generator = torch.Generator(array.device).manual_seed(int(self.key))
        return array.normal_(generator=generator) if self.normal else array.uniform_(generator=generator)
