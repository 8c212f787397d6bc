"""A solve's time limit."""

import time
from math import inf


class Deadline:
    """Ask it only before work that would be skipped, since it remembers that something was."""

    def __init__(self, seconds: float = inf) -> None:
        self._end = time.monotonic() + seconds
        self.cut_work_short = False

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def passed(self) -> bool:
        self.cut_work_short = self.seconds_left < 0
        return self.cut_work_short
