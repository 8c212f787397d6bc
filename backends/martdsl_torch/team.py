"""Several processes, through `torch.distributed`."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from martdsl.backend import Array, Function
from martdsl.launch import LONGEST_WAIT_FOR_WORK, LONGEST_WAIT_TO_JOIN, Launch, is_loopback

LONGEST_WAIT_FOR_SUM = 600  # seconds; all the processes are in the same step of training


class TorchTeam:
    def __init__(self, launch: Launch, device: str) -> None:
        if device == "cuda":
            torch.cuda.set_device(launch.local_rank)
        self._ours = not dist.is_initialized()
        if self._ours:
            _connect(launch)
        # Groups of our own leave the user's alone.
        self._hosts: Any = dist.new_group(backend="gloo", timeout=timedelta(seconds=LONGEST_WAIT_FOR_WORK))
        # When NCCL's own time is up it ends the process, so `total` must give up first.
        patience = timedelta(seconds=2 * LONGEST_WAIT_FOR_SUM)
        self._devices: Any = dist.new_group(backend="nccl", timeout=patience) if device == "cuda" else self._hosts

    def exchange(self, rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        received = np.empty_like(rows)
        with _connected():
            dist.all_to_all_single(torch.from_numpy(received), torch.from_numpy(rows), group=self._hosts)
        return received

    def compile(self, function: Function) -> Function:
        return function

    def total(self, array: Array) -> Array:
        summed = array.clone(memory_format=torch.contiguous_format)
        with _connected():
            work: Any = dist.all_reduce(summed, group=self._devices, async_op=True)
            work.wait(timedelta(seconds=LONGEST_WAIT_FOR_SUM))
        return summed

    def leave(self) -> None:
        if self._ours:
            dist.destroy_process_group()


def _connect(launch: Launch) -> None:
    patience, store = timedelta(seconds=LONGEST_WAIT_TO_JOIN), None
    if is_loopback(launch.host) and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if is_loopback(launch.host) and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":  # else torchrun has one
        address, leads = (launch.host, launch.port), launch.rank == 0
        family = socket.AF_INET6 if ":" in launch.host else socket.AF_INET
        listener = socket.create_server(address, family=family).detach() if leads else None
        store = dist.TCPStore(*address, launch.size, leads, patience, master_listen_fd=listener)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", timeout=patience, world_size=launch.size, rank=launch.rank, store=store)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:  # a RuntimeError too
        raise
    except RuntimeError as failure:
        raise ConnectionError(str(failure)) from failure
