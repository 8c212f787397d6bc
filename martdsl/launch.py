"""What a launcher, such as `torchrun`, tells each process that it starts."""

import ipaddress
import os
from typing import NamedTuple

from martdsl.errors import MartError

LONGEST_WAIT_TO_JOIN = 120  # seconds
LONGEST_WAIT_FOR_WORK = 7 * 86_400  # the leader may work alone for a whole solve


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int  # among the processes of this machine; it picks the GPU
    host: str  # where rank 0 runs
    port: int


def find_launch() -> Launch | None:
    """None for a process that runs alone."""
    if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return None
    remedy = "set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT as torchrun does, or WORLD_SIZE=1 to solve alone"
    given = {"LOCAL_RANK": "0", **os.environ}
    numbers = "RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT"
    for name in (*numbers, "MASTER_ADDR"):
        if not given.get(name):
            raise MartError(f"this is one of several processes, but {name} is not set", remedy=remedy)
        if name in numbers and not given[name].isdecimal():
            raise MartError(f"{name} must be a whole number, not {given[name]!r}", remedy=remedy)
    rank, size, local_rank, port = (int(given[name]) for name in numbers)
    if rank >= size:
        raise MartError(f"RANK is {rank}, but must be less than WORLD_SIZE, which is {size}", remedy=remedy)
    return Launch(rank, size, local_rank, given["MASTER_ADDR"], port)


def is_loopback(host: str) -> bool:
    """Processes that meet there are on one machine, and need not listen to any other."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
