"""Watches a function run, to tell whether a CUDA graph can record it.

Torch has no public way to do that. This is the only file that uses a private one, and without it all runs unrecorded.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# These wait for the device or bring data from the host. A graph can do neither.
HOST_OPERATIONS = {
    "lift_fresh",
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_linalg_check_errors",
    "_linalg_eigh",
    "_linalg_svd",
    "linalg_pinv",
}


class Watch(TorchDispatchMode):
    """Counts the operations, and notes those that involve the host."""

    count = 0

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.blockers: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or Torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, self.count = operation.overloadpacket.__name__, self.count + 1
        masked = name == "index" and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        if masked or name in HOST_OPERATIONS:
            self.blockers.add(name)
        return operation(*arguments, **(options or {}))
