"""Keeps executables from one process to the next, in JAX's persistent cache."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
from platformdirs import user_cache_path

LARGEST_CACHE = 2**29  # bytes; a solve adds about a megabyte


@cache
def enable_cache() -> None:
    """In `MARTDSL_CACHE_DIR`, or the user's cache folder. A cache that the user has given JAX is left as it is."""
    named = os.environ.get("MARTDSL_CACHE_DIR")
    with suppress(OSError, AttributeError):  # a folder that cannot be made, or a setting that JAX has dropped
        if named == "" or jax.config.values.get("jax_compilation_cache_dir"):
            return
        folder = (Path(named) if named else user_cache_path("martdsl")) / "jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # whoever can write here can run code as this user
        if os.access(folder, os.W_OK):
            trim(folder, LARGEST_CACHE)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            jax.config.update("jax_compilation_cache_dir", str(folder))


def trim(folder: Path, room: int) -> None:
    """Deletes the oldest entries, until the rest fit in so many bytes."""
    with suppress(FileNotFoundError):  # another process is at the same work
        entries = [(path.stat(), path) for path in folder.glob("*-cache")]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (room := room - status.st_size) < 0:
                path.unlink()
