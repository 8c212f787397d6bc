"""Several processes, through `jax.distributed` and a mesh with one device of each."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from martdsl.backend import Array, Function
from martdsl.launch import LONGEST_WAIT_FOR_WORK, LONGEST_WAIT_TO_JOIN, Launch, is_loopback

from .compiling import QUICK_CPU, accepted

AXIS = "processes"
ON_CPU = QUICK_CPU | {"xla_cpu_collective_timeout_seconds": LONGEST_WAIT_FOR_WORK}
LOST_SIGNS = ("gloo", "nccl", "socket", "connection")  # XLA has one class for all its errors


def connect(launch: Launch) -> None:
    """Must come before JAX looks for its devices."""
    if jax.distributed.is_initialized():
        return
    address = os.environ.get("JAX_COORDINATOR_ADDRESS") or f"{launch.host}:{launch.port + 1}"  # torchrun holds the port
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        address,
        launch.size,
        launch.rank,
        launch.local_rank,
        cluster_detection_method="deactivate",
        initialization_timeout=LONGEST_WAIT_TO_JOIN,
        shutdown_timeout_seconds=10,
        coordinator_bind_address=address if is_loopback(address.rpartition(":")[0]) else None,  # None: every interface
    )


class JaxTeam:
    def __init__(self, device: str) -> None:
        firsts = [jax.local_devices(process, device)[0] for process in range(jax.process_count(device))]
        self._own, self._options = firsts[jax.process_index(device)], accepted(ON_CPU) if device == "cpu" else None
        self._sharding = NamedSharding(Mesh(np.array(firsts), (AXIS,)), PartitionSpec(AXIS))
        self._all_to_all = self.compile(_all_to_all)
        with _stdout_dropped():  # where Gloo announces its first connection
            self.exchange(np.zeros((len(firsts), 1), np.uint8))

    def exchange(self, rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        length = rows.shape[1]
        rounded = max(1024, 1 << (length - 1).bit_length())  # so that there are few shapes to compile
        padded = np.pad(rows, ((0, 0), (0, rounded - length)))
        return np.ascontiguousarray(np.asarray(self._all_to_all(padded))[:, :length])

    def compile(self, function: Function) -> Function:
        """Each process's arguments are one slice of arrays that are sharded along a new first axis."""

        def on_slice(*arguments: Any) -> Any:
            own = jax.tree.map(lambda part: part[0], arguments)
            return jax.tree.map(lambda part: part[None], function(*own))

        mesh, spec = self._sharding.mesh, self._sharding.spec
        mapped = jax.shard_map(on_slice, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        compiled = jax.jit(mapped, compiler_options=self._options)

        def run(*arguments: Any) -> Any:
            try:
                results = jax.block_until_ready(compiled(*jax.tree.map(self._sharded, arguments)))
            except (RuntimeError, ValueError) as failure:
                if any(sign in str(failure).lower() for sign in LOST_SIGNS):
                    raise ConnectionError(str(failure)) from failure
                raise
            return jax.tree.map(lambda part: np.asarray(part.addressable_data(0))[0], results)

        return cast(Function, run)

    def total(self, array: Array) -> Array:
        return jax.lax.psum(array, AXIS)

    def leave(self) -> None:
        jax.distributed.shutdown()

    def _sharded(self, part: Array) -> Array:
        shape, own = (self._sharding.num_devices, *part.shape), jax.device_put(np.asarray(part)[None], self._own)
        return jax.make_array_from_single_device_arrays(shape, self._sharding, [own])


def _all_to_all(rows: Array) -> Array:
    return jax.lax.all_to_all(rows, AXIS, 0, 0)


@contextmanager
def _stdout_dropped() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
