"""Random numbers from explicit keys."""

from collections.abc import Callable
from contextvars import ContextVar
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


type Supply = Callable[[Draw, torch.Tensor], torch.Tensor]
current_supply: ContextVar[Supply | None] = ContextVar("supply", default=None)  # set while a graph is recorded


def drawn(draw: Draw, empty: torch.Tensor) -> torch.Tensor:
    return (current_supply.get() or Draw.fill)(draw, empty)
