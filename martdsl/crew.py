"""Several processes on one solve. The first leads: it alone decides, and the others do the jobs that it sends.

So no clock, Ctrl-C or difference in rounding can make them part ways.
"""

import io
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from typing import Any, cast

import numpy as np

from martdsl.backend import Backend, Team
from martdsl.errors import MartError, UnsupportedError
from martdsl.launch import Launch

LOST = (
    "another process of this solve has stopped or cannot be reached; with --out, --resume goes on from the checkpoint"
)

_crews: dict[tuple[str, Launch], "Crew"] = {}  # a framework joins once in a process


def join(backend: Backend, launch: Launch) -> "Crew | None":
    """None if the backend cannot."""
    if not hasattr(backend, "join"):
        return None
    if (backend.name, launch) not in _crews:
        try:
            _crews[backend.name, launch] = Crew(backend.join(launch), launch)
        except (RuntimeError, OSError) as failure:
            where = f"process {launch.rank} of {launch.size} could not join the others at {launch.host}"
            raise ConnectionError(f"{where}: {_first_line(failure)}") from failure
    return _crews[backend.name, launch]


def leave() -> None:
    """For a process that is about to end without Python's clean-up, which the others would take for a failure."""
    while _crews:
        crew = _crews.popitem()[1]
        with suppress(ConnectionError), crew._together():
            # A launcher stops all once one ends with a status, so none ends before the leader has spoken.
            crew._swap([])
            crew.team.leave()


class Crew:
    def __init__(self, team: Team, launch: Launch) -> None:
        self.team, self.rank, self.size = team, launch.rank, launch.size
        self.in_step = True  # until a process fails in the middle of a job
        self.subject: object = None  # what the leader last told the others to work on

    def run[Result](self, fingerprint: str, lead: Callable[[], Result], helper: Callable[[], object]) -> Result:
        """Every process gets the result of `lead`, or its error. The others' jobs are methods of `helper()`."""
        if len(set(self._swap([fingerprint] * self.size))) > 1:
            remedy = "give each the same file, parameters and data, or set WORLD_SIZE=1 to let each solve alone"
            raise MartError("the processes were given different problems", remedy=remedy)
        if self.rank:
            return cast(Result, self._follow(helper))
        try:
            result = lead()
        except BaseException as failure:
            if self.in_step:
                self._end(None, _passed_on(failure))
            raise
        self._end(result, None)
        return result

    def share(self, helper: object, job: str, parts: Sequence[tuple[Any, ...]]) -> list[Any]:
        """For the leader. Each process calls its helper's method `job` on its own part; returns what each found."""
        with _interrupts_held() as held, self._together():
            self._swap([None, *((job, part) for part in parts[1:])])
            own = getattr(helper, job)(*parts[0])
            found, interrupted = zip(*self._swap([])[1:], strict=True)
        if held or any(interrupted):
            raise KeyboardInterrupt
        return [own, *found]

    def _follow(self, helper: Callable[[], object]) -> Any:
        with _interrupts_held() as held, self._together():
            own = None
            while (order := self._swap([])[0])[0]:
                own = own or helper()
                self._swap([(getattr(own, order[0])(*order[1]), bool(held))])
        result, failure = order[1]
        if failure:
            raise failure
        return result

    def _end(self, result: object, failure: BaseException | None) -> None:
        self.subject = None
        with _interrupts_held(), suppress(ConnectionError), self._together():  # the result stands without the others
            self._swap([None, *[(None, (result, failure))] * (self.size - 1)])

    @contextmanager
    def _together(self) -> Iterator[None]:
        if not self.in_step:
            raise ConnectionError(LOST)
        self.in_step = False
        try:
            yield
        except ConnectionError as failure:
            raise ConnectionError(LOST) from failure
        self.in_step = True

    def _swap(self, outgoing: Sequence[object]) -> list[Any]:
        """Sends entry i to process i, and returns what each sent here."""
        messages = [pickle.dumps(message, 5) for message in [*outgoing, *[None] * (self.size - len(outgoing))]]
        longest = np.full((self.size, 1), max(map(len, messages)), np.int64)
        rows = np.zeros((self.size, self.team.exchange(longest.view(np.uint8)).view(np.int64).max()), np.uint8)
        for row, message in zip(rows, messages, strict=True):
            row[: len(message)] = np.frombuffer(message, np.uint8)
        return [_DataOnly(io.BytesIO(row.tobytes())).load() for row in self.team.exchange(rows)]


class _DataOnly(pickle.Unpickler):
    """Builds arrays, errors and our own records, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "numpy" and name in ("dtype", "ndarray", "scalar", "_frombuffer", "_reconstruct"):
            return super().find_class(module, name)
        if package in ("martdsl", "builtins") and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and (is_dataclass(found) or issubclass(found, tuple | BaseException)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} cannot be sent between processes")


def _passed_on(failure: BaseException) -> BaseException:
    if isinstance(failure, MartError):
        kind = UnsupportedError if isinstance(failure, UnsupportedError) else MartError
        return kind(failure.message, failure.span, failure.remedy)
    if isinstance(failure, KeyboardInterrupt):
        return KeyboardInterrupt()
    return ConnectionError(f"the first process failed with {type(failure).__name__}: {_first_line(failure)}")


def _first_line(failure: BaseException) -> str:
    return str(failure).partition("\n")[0]


@contextmanager
def _interrupts_held() -> Iterator[list[int]]:
    """Notes Ctrl-C, and what acts like it, in the list: a process must not leave in the middle of an exchange."""
    held: list[int] = []
    ours = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is signal.default_int_handler
        and threading.current_thread() is threading.main_thread()
    ]
    for number in ours:
        signal.signal(number, lambda received, _: held.append(received))
    try:
        yield held
    finally:
        for number in ours:
            signal.signal(number, signal.default_int_handler)
