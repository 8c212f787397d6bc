"""Replays a function of many small operations as one CUDA graph, which saves launching each from Python.

A graph repeats the same kernels on the same memory. So arguments and random numbers are copied into fixed arrays, and
a first, ordinary run shows whether the function is fit to be recorded. One that is not simply keeps running that way.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from .keys import Draw, Seed

FEWEST_OPERATIONS = 64  # with fewer, the copies cost more than the launches
MOST_SHAPES = 4  # of one function; each graph keeps its memory
# These wait for the device or bring data from the host. A graph can do neither.
HOST_OPERATIONS = {
    "lift_fresh",
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_linalg_check_errors",
    "linalg_pinv",
}

Capture = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]  # gives the results' arrays, and the replay
Supply = Callable[[Draw, torch.Tensor], torch.Tensor]
_supply: ContextVar[Supply | None] = ContextVar("supply", default=None)


def drawn(draw: Draw, empty: torch.Tensor) -> torch.Tensor:
    return (_supply.get() or Draw.fill)(draw, empty)


def capture_on_cuda(run: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # this also restores the stream if the capture fails
        run()  # the libraries make their workspaces for the stream, which they cannot do in a capture
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            results = run()
    return results, graph.replay


class Graphed:
    def __init__(self, function: Callable[..., Any], capture: Capture = capture_on_cuda) -> None:
        self._function, self._capture = function, capture
        self.recordings: dict[tuple[object, ...], Recording] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = tree_flatten(arguments)
        if _supply.get() or not all(map(_replaceable, leaves)):
            return self._function(*arguments)
        shapes = str(structure), *((x.shape, x.dtype, x.device) if torch.is_tensor(x) else type(x) for x in leaves)
        if recording := self.recordings.get(shapes):
            return recording.again(leaves)
        if len(self.recordings) == MOST_SHAPES:
            return self._function(*arguments)
        recording = Recording(lambda leaves: self._function(*tree_unflatten(leaves, structure)), self._capture)
        results = recording.rehearse(leaves)
        self.recordings[shapes] = recording
        return results


class Recording:
    """Of one function, for one set of shapes. It is captured on the second call, since many never get one."""

    def __init__(self, function: Callable[[list[Any]], Any], capture: Capture) -> None:
        self._function, self._capture = function, capture
        self._draws: list[tuple[Draw, torch.Tensor]] = []
        self._replay: Callable[[], None] | None = None
        self.obstacles: set[str] = set()

    def rehearse(self, leaves: Sequence[Any]) -> Any:
        def supply(draw: Draw, empty: torch.Tensor) -> torch.Tensor:
            self._draws.append((draw, torch.empty_like(empty)))
            return draw.fill(empty)

        with _supplied(supply), _Watch() as watch:
            results = self._function([_marked(leaf, place) for place, leaf in enumerate(leaves)])
        self.obstacles = watch.obstacles | ({"too few operations"} if watch.count < FEWEST_OPERATIONS else set())
        if not all(leaf is None or torch.is_tensor(leaf) for leaf in tree_flatten(results)[0]):
            self.obstacles.add("a result that is not an array")
        if self.obstacles:
            self._draws.clear()
        return results

    def again(self, leaves: list[Any]) -> Any:
        if not (self._replay or self.obstacles):
            self._record(leaves)
        if not self._replay:
            return self._function(leaves)
        for fixed, leaf in zip(self._arguments, leaves, strict=True):
            if torch.is_tensor(leaf):
                fixed.copy_(leaf)
        split = cache(Seed.split)
        for draw, fixed in self._draws:
            key = draw.key
            for count, index in draw.key.lineage:
                key = (split(key, count) if count else leaves)[index]
            draw._replace(key=key).fill(fixed)
        self._replay()
        return tree_map_only(torch.Tensor, torch.clone, self._results)

    def _record(self, leaves: list[Any]) -> None:
        self._arguments = tree_map_only(torch.Tensor, torch.clone, leaves)
        for draw, fixed in self._draws:
            draw.fill(fixed)

        def run() -> Any:
            arrays = (fixed for _, fixed in self._draws)
            with _supplied(lambda draw, empty: next(arrays)):
                return self._function(self._arguments)

        try:
            self._results, self._replay = self._capture(run)
        except RuntimeError as failure:
            self.obstacles, self._arguments, self._draws = {"a failed capture"}, [], []
            warnings.warn(f"a step runs without a CUDA graph, and so more slowly: {failure}", stacklevel=2)


class _Watch(TorchDispatchMode):
    """Counts the operations, and notes those that involve the host."""

    count = 0

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.obstacles: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or Torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, self.count = operation.overloadpacket.__name__, self.count + 1
        masked = name == "index" and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        if masked or name in HOST_OPERATIONS:
            self.obstacles.add(name)
        return operation(*arguments, **(options or {}))


def _replaceable(leaf: object) -> bool:
    """Anything else would be fixed in the graph at its first value."""
    return not leaf.requires_grad if isinstance(leaf, torch.Tensor) else leaf is None or isinstance(leaf, Seed)


def _marked(leaf: Any, place: int) -> Any:
    if isinstance(leaf, Seed):
        leaf = Seed(leaf)
        leaf.lineage = ((0, place),)  # no split: the argument at this place
    return leaf


@contextmanager
def _supplied(supply: Supply) -> Iterator[None]:
    token = _supply.set(supply)
    try:
        yield
    finally:
        _supply.reset(token)
