"""Random numbers, loops and branches, in one form for NumPy and for a compiled function."""

from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np

from martdsl.backend import Array, Backend, Key

type Step[State] = Callable[[State, "Chance"], State]


class Chance(Protocol):
    xp: Any

    def normal(self, shape: tuple[int, ...]) -> Array: ...

    def uniform(self, shape: tuple[int, ...]) -> Array: ...

    def repeat[State](self, step: Step[State], state: State, count: int) -> State: ...

    def choose[Tree](self, condition: Array, then: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
        """Both give arrays, or tuples of them, of the same shapes."""


class HostChance:
    xp: Any = np

    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return self.rng.random(shape)

    def repeat[State](self, step: Step[State], state: State, count: int) -> State:
        for _ in range(count):
            state = step(state, self)
        return state

    def choose[Tree](self, condition: Array, then: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
        return then() if condition else otherwise()


class DeviceChance:
    """Lives for one trace. A branch is no cheaper than both of its sides."""

    def __init__(self, backend: Backend, key: Key) -> None:
        self.backend, self.xp, self.key = backend, backend.xp, key

    def _fresh(self) -> Key:
        keys = self.backend.split(self.key, 2)
        self.key = keys[0]
        return keys[1]

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.backend.normal(self._fresh(), shape)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return self.backend.uniform(self._fresh(), shape)

    def repeat[State](self, step: Step[State], state: State, count: int) -> State:
        keys = self.backend.split(self._fresh(), count)
        return self.backend.scan(lambda state, key: step(state, DeviceChance(self.backend, key)), state, keys)

    def choose[Tree](self, condition: Array, then: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
        def pick(first: Any, second: Any) -> Any:
            if not isinstance(first, tuple):
                return self.xp.where(condition, first, second)
            parts = [pick(*pair) for pair in zip(first, second, strict=True)]
            return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)

        return cast(Tree, pick(then(), otherwise()))


def mirrored(chance: Chance, shape: tuple[int, ...]) -> Array:
    """Normal numbers (filters, n, k) of opposite signs in neighbours, which resampling makes copies of one particle."""
    filters, count, size = shape
    half = chance.normal((filters, (count + 1) // 2, size))
    return chance.xp.reshape(chance.xp.concat([half, -half], axis=2), (filters, -1, size))[:, :count]
