"""A run on disk. `docs/runs.md` describes the folder.

Each file appears by an atomic rename. A checkpoint is one file, written after all that it needs, so a kill or a full
disk leaves the last one whole.

A run may come from anyone. Nothing outside its folder is read or written on its word, and it is checked against its
fingerprint and its checksum before any of it is compiled.
"""

__lazy_modules__ = ["safetensors", "safetensors.numpy"]

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from martdsl.errors import MartError
from martdsl.solution.csv_output import csv_text
from martdsl.solution.functions import changed_function
from martdsl.solution.record import Record, typed
from martdsl.solution.source import Param, Source
from martdsl.solution.track import track_columns
from martdsl.tables import BINARY_SUFFIXES

FORMATS = (1, 2)  # format 1 has no checksum
MANIFEST, PROBLEM, PARAMS, STATE = "run.json", "problem.mart", "params.safetensors", "state.safetensors"
DATA, PARTIAL = "data", ".*.partial"
COPY = re.compile(rf"{DATA}/[0-9]+(\.csv|{'|'.join(map(re.escape, BINARY_SUFFIXES))})")


class Manifest(NamedTuple):
    """run.json"""

    martdsl_format: int
    fingerprint: str
    file: str
    params: dict[str, str]
    array_params: list[str]
    data: dict[str, str]  # which copy stands for which name in the text
    functions: dict[str, list[float]]  # a few values of each that the user supplied


def check_destination(folder: Path, source: Source) -> None:
    """Refuses all but a new or empty folder, or a run of this very problem."""
    elsewhere = "choose another folder, or remove this one"
    if is_run(folder):
        saved = _read_manifest(folder)
        if saved.fingerprint != source.fingerprint or changed_function(saved.functions, source.signatures):
            message = f"{folder} holds a run of another problem: its text, parameters, data or functions differ"
            raise MartError(message, remedy=elsewhere)
        if (folder / DATA).is_symlink():
            raise MartError(f"{folder / DATA} is a link, so it will not be written to", remedy=elsewhere)
    elif folder.exists() and (not folder.is_dir() or not all(entry.match(PARTIAL) for entry in folder.iterdir())):
        raise MartError(f"{folder} exists and is not a run, so it will not be overwritten", remedy=elsewhere)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise MartError(f"cannot write to {nearest}", remedy="choose another folder")


def is_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def has_checkpoint(folder: Path) -> bool:
    return (folder / STATE).exists()


def write_run(folder: Path, source: Source, record: Record, with_problem: bool = True) -> None:
    """A solve's later checkpoints leave out the problem, which its first one wrote."""
    check_destination(folder, source)
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in [*folder.glob(PARTIAL), *folder.glob(f"{DATA}/{PARTIAL}")]:
        leftover.unlink(missing_ok=True)
    if not has_checkpoint(folder):
        _write_problem(folder, source)
        with_problem = False
    arrays = {name: np.asarray(array, order="C") for name, array in record.outcome.arrays.items()}
    described = json.dumps(record.describe(), default=lambda array: array.tolist())
    checksum = _checksum(source.fingerprint, described, arrays)
    write_file(folder / STATE, save(arrays, {"record": described, "sha256": checksum}))
    if with_problem:  # only now, lest a kill leave a manifest of format 2 beside a checkpoint of format 1
        _write_problem(folder, source)
    write_file(folder / "results.json", _json(record.summary()))
    if "track_t" in arrays:
        write_file(folder / "track.csv", "".join(csv_text(*track_columns(source.model.outline, arrays))).encode())


def read_run(folder: Path) -> tuple[Source, Record]:
    manifest = _read_manifest(folder)
    if not has_checkpoint(folder):
        raise MartError(f"{folder} holds no checkpoint yet", remedy="solve the problem again")
    with _reading(folder):
        source = _read_problem(folder, manifest)
        with safe_open(_member(folder, STATE), "numpy") as state:
            names, metadata = state.keys(), state.metadata()
            arrays = {name: state.get_tensor(name) for name in names}
        has_checksum = manifest.martdsl_format > 1 or "sha256" in metadata
        if has_checksum and metadata.get("sha256") != _checksum(manifest.fingerprint, metadata["record"], arrays):
            raise ValueError(f"{STATE} does not match its checksum")
        return source, Record.rebuild(json.loads(metadata["record"]), arrays)


def function_names(folder: Path) -> list[str]:
    return list(_read_manifest(folder).functions)


def damaged(folder: Path, fault: object) -> MartError:
    cause = f"{fault} is missing" if isinstance(fault, KeyError) else fault
    return MartError(f"the run {folder} is damaged: {cause}", remedy="get it again, or solve the problem again")


def write_file(path: Path, content: bytes) -> None:
    """Whole or not at all. A link of that name is replaced, not followed."""
    with _replacing(path) as file:
        file.write(content)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError, SafetensorError) as fault:
        raise damaged(folder, fault) from None


def _member(folder: Path, name: str) -> Path:
    path = folder.resolve() / name
    if path.resolve() != path:
        raise ValueError(f"{name} is a link, and a run must hold its own files")
    if not path.is_file():
        raise ValueError(f"it has no file {name}")
    return path


def _read_manifest(folder: Path) -> Manifest:
    try:
        entries = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else {}
        version = entries["martdsl_format"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        inner = min(folder.glob(f"*/{MANIFEST}"), default=None)  # as after a sweep
        remedy = f"name one inside it: {inner.parent}" if inner else "a run is a folder made by `martdsl solve --out`"
        raise MartError(f"{folder} is not a run", remedy=remedy) from None
    with _reading(folder):
        _member(folder, MANIFEST)
        if typed(version, int, "martdsl_format") not in FORMATS:
            message = f"{folder} is a run in format {version}; this martdsl reads up to {FORMATS[-1]}"
            raise MartError(message, remedy="upgrade martdsl")
        entries.setdefault("functions", {})
        manifest = Manifest(*(typed(entries[key], kind, key) for key, kind in Manifest.__annotations__.items()))
        if strays := [copy for copy in manifest.data.values() if not COPY.fullmatch(copy)]:
            raise ValueError(f"{MANIFEST} names {strays[0]!r}, which is not one of a run's data files")
        return manifest


def _read_problem(folder: Path, manifest: Manifest) -> Source:
    params: dict[str, Param] = dict(manifest.params)
    if manifest.array_params:
        params |= load_file(_member(folder, PARAMS))
    text = _member(folder, PROBLEM).read_text(encoding="utf-8")
    copies = {name: _member(folder, copy) for name, copy in manifest.data.items()}
    name = "".join(filter(str.isprintable, Path(manifest.file).name))
    source = Source(text, name, copies, params, manifest.martdsl_format, saved_signatures=manifest.functions)
    if source.fingerprint != manifest.fingerprint:
        raise ValueError(f"{PROBLEM}, its parameters or its data are not those that were solved")
    return source


def _write_problem(folder: Path, source: Source) -> None:
    files = source.data_files()
    copies = {name: f"{DATA}/{number}{_suffix(path)}" for number, (name, path) in enumerate(files.items(), 1)}
    texts = {name: value for name, value in source.params.items() if isinstance(value, str)}
    arrays = {name: value for name, value in source.params.items() if not isinstance(value, str)}
    version = source.run_format or FORMATS[-1]
    manifest = Manifest(
        version, source.fingerprint, Path(source.file).name, texts, list(arrays), copies, dict(source.signatures)
    )
    write_file(folder / MANIFEST, _json(manifest._asdict()))  # first, since it marks the folder as this problem's
    write_file(folder / PROBLEM, source.text.encode())
    if arrays:
        write_file(folder / PARAMS, save(arrays))
    for name, path in files.items():
        (folder / DATA).mkdir(exist_ok=True)
        if path.resolve() != folder.resolve() / copies[name]:
            with path.open("rb") as original, _replacing(folder / copies[name]) as copy:
                shutil.copyfileobj(original, copy)


def _suffix(path: Path) -> str:
    return path.suffix.lower() if path.suffix.lower() in BINARY_SUFFIXES else ".csv"


def _checksum(fingerprint: str, described: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    """It takes in the fingerprint, so that one problem's checkpoint does not pass for another's."""
    digest = hashlib.sha256((fingerprint + described).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(PARTIAL.replace("*", f"{path.name}.{os.getpid()}"))
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as failure:
        failure.filename = str(path)  # the user has never heard of the partial file
        raise
    finally:
        partial.unlink(missing_ok=True)
