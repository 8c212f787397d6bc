"""Replays a function of many small operations as one CUDA graph, which saves launching each from Python.

A graph repeats the same kernels on the same memory. So arguments and random numbers are copied into fixed arrays, and
a first, ordinary run shows whether the function is fit to be recorded. One that is not simply keeps running that way.
"""

import gc
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from .keys import Draw, Seed, Supply, current_supply
from .trees import cloned, leaves_of, map_leaves, signature, with_leaves

FEWEST_OPERATIONS = 64  # with fewer, the copies cost more than the launches
MOST_SHAPES = 4  # of one function; each graph keeps its memory

type Capture = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]  # gives the results, and the replay


@cache
def find_watch() -> Any:
    """The class that tells what can be recorded, or None if it does not work on this release of Torch."""
    try:
        from .watch import Watch

        with Watch() as watch:
            float(torch.ones(1, device="cpu")[0])
    except Exception:  # whatever became of a private interface
        return None
    return Watch if watch.blockers else None


def capture_on_cuda(run: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # this also restores the stream if the capture fails
        run()  # the libraries make their workspaces for the stream, which they cannot do in a capture
        with _without_collection(), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            results = run()
    return results, graph.replay


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing an old graph during a capture would invalidate the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Graphed:
    def __init__(self, function: Callable[..., Any], capture: Capture = capture_on_cuda) -> None:
        self._function, self._capture = function, capture
        self.recordings: dict[Hashable, Recording] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = leaves_of(arguments)
        if current_supply.get() or not all(map(_replaceable, leaves)):
            return self._function(*arguments)
        shapes = signature(arguments)
        if recording := self.recordings.get(shapes):
            return recording.again(leaves)
        if len(self.recordings) == MOST_SHAPES:
            return self._function(*arguments)
        function, structure = self._function, map_leaves(type, arguments)
        recording = Recording(lambda leaves: function(*with_leaves(structure, leaves)), self._capture)
        results = recording.rehearse(leaves)
        self.recordings[shapes] = recording
        return results


class Recording:
    """Of one function, for one set of shapes. It is captured on the second call, since many never get one."""

    def __init__(self, function: Callable[[list[Any]], Any], capture: Capture) -> None:
        self._function, self._capture = function, capture
        self._draws: list[tuple[Draw, torch.Tensor]] = []
        self._replay: Callable[[], None] | None = None
        self.blockers: set[str] = set()

    def rehearse(self, leaves: Sequence[Any]) -> Any:
        def supply(draw: Draw, empty: torch.Tensor) -> torch.Tensor:
            self._draws.append((draw, torch.empty_like(empty)))
            return draw.fill(empty)

        with _supplied(supply), find_watch()() as watch:
            results = self._function([_marked(leaf, place) for place, leaf in enumerate(leaves)])
        self.blockers = watch.blockers | ({"too few operations"} if watch.count < FEWEST_OPERATIONS else set())
        if not all(map(torch.is_tensor, leaves_of(results))):
            self.blockers.add("a result that is not an array")
        if self.blockers:
            self._draws.clear()
        return results

    def again(self, leaves: list[Any]) -> Any:
        if not (self._replay or self.blockers):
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
        return cloned(self._results)

    def _record(self, leaves: list[Any]) -> None:
        def run() -> Any:
            arrays = (fixed for _, fixed in self._draws)
            with _supplied(lambda draw, empty: next(arrays)):
                return self._function(self._arguments)

        try:
            self._arguments = cloned(leaves)
            for draw, fixed in self._draws:
                draw.fill(fixed)
            self._results, self._replay = self._capture(run)
        except RuntimeError as failure:  # also if the graph's own memory does not fit; a plain run may
            self.blockers, self._arguments, self._draws = {"a failed capture"}, [], []
            warnings.warn(f"a step runs without a CUDA graph, and so more slowly: {failure}", stacklevel=2)


def _replaceable(leaf: object) -> bool:
    """Anything else would be fixed in the graph at its first value."""
    return not leaf.requires_grad if isinstance(leaf, torch.Tensor) else isinstance(leaf, Seed)


def _marked(leaf: Any, place: int) -> Any:
    if isinstance(leaf, Seed):
        leaf = Seed(leaf)
        leaf.lineage = ((0, place),)  # no split: the argument at this place
    return leaf


@contextmanager
def _supplied(supply: Supply) -> Iterator[None]:
    token = current_supply.set(supply)
    try:
        yield
    finally:
        current_supply.reset(token)
