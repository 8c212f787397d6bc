"""A run on disk, in format 1. `docs/runs.md` describes the folder.

Each file appears by an atomic rename. A checkpoint is one file, written after all that it needs, so a kill or a full
disk leaves the last one whole.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from martdsl.errors import MartError
from martdsl.solution.csv_output import csv_text
from martdsl.solution.record import Record
from martdsl.solution.source import Source
from martdsl.solution.track import track_columns

FORMAT = 1
MANIFEST, PROBLEM, PARAMS, STATE = "run.json", "problem.mart", "params.safetensors", "state.safetensors"
PARTIAL = ".*.partial"


def check_destination(folder: Path, source: Source) -> None:
    """Refuses all but a new or empty folder, or a run of this very problem."""
    elsewhere = "choose another folder, or remove this one"
    if is_run(folder):
        if _read_manifest(folder)["fingerprint"] != source.fingerprint:
            message = f"{folder} holds a run of another problem: its text, parameters or data differ"
            raise MartError(message, remedy=elsewhere)
    elif folder.exists() and (not folder.is_dir() or not all(entry.match(PARTIAL) for entry in folder.iterdir())):
        raise MartError(f"{folder} exists and is not a run, so it will not be overwritten", remedy=elsewhere)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise MartError(f"cannot write to {nearest}", remedy="choose another folder")


def is_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def has_checkpoint(folder: Path) -> bool:
    return (folder / STATE).exists()


def write_run(folder: Path, source: Source, record: Record) -> None:
    check_destination(folder, source)
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in [*folder.glob(PARTIAL), *folder.glob(f"data/{PARTIAL}")]:
        leftover.unlink(missing_ok=True)
    if not has_checkpoint(folder):
        _write_problem(folder, source)
    arrays = {name: np.asarray(array, order="C") for name, array in record.outcome.arrays.items()}
    described = json.dumps(record.describe(), default=lambda array: array.tolist())
    _write(folder / STATE, save(arrays, {"record": described}))
    _write(folder / "results.json", _json(record.summary()))
    if "track_t" in arrays:
        _write(folder / "track.csv", "".join(csv_text(*track_columns(source.model.outline, arrays))).encode())


def read_run(folder: Path) -> tuple[Source, Record]:
    manifest = _read_manifest(folder)
    if not has_checkpoint(folder):
        raise MartError(f"{folder} holds no checkpoint yet", remedy="solve the problem again")
    try:
        with safe_open(folder / STATE, "numpy") as state:
            names = state.keys()
            arrays = {name: state.get_tensor(name) for name in names}
            record = Record.rebuild(json.loads(state.metadata()["record"]), arrays)
        params = manifest["params"] | (load_file(folder / PARAMS) if manifest["array_params"] else {})
        text = (folder / PROBLEM).read_text(encoding="utf-8")
        return Source(text, manifest["file"], folder.absolute(), params, manifest["data"]), record
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as fault:
        raise MartError(f"the run {folder} is damaged: {fault}", remedy="solve the problem again") from None


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        version, _ = manifest["martdsl_format"], manifest["fingerprint"]
    except (OSError, ValueError, KeyError, TypeError):
        inner = min(folder.glob(f"*/{MANIFEST}"), default=None)  # as after a sweep
        remedy = f"name one inside it: {inner.parent}" if inner else "a run is a folder made by `martdsl solve --out`"
        raise MartError(f"{folder} is not a run", remedy=remedy) from None
    if version != FORMAT:
        raise MartError(f"{folder} is a run in format {version}; this martdsl reads {FORMAT}", remedy="upgrade martdsl")
    return manifest


def _write_problem(folder: Path, source: Source) -> None:
    files = source.data_files()
    copies = {name: f"data/{number}.csv" for number, name in enumerate(files, 1)}
    arrays = {name: value for name, value in source.params.items() if not isinstance(value, str)}
    manifest = {
        "martdsl_format": FORMAT,
        "fingerprint": source.fingerprint,
        "file": Path(source.file).name,
        "params": {name: value for name, value in source.params.items() if name not in arrays},
        "array_params": list(arrays),
        "data": copies,
    }
    _write(folder / MANIFEST, _json(manifest))  # first, since it marks the folder as this problem's
    _write(folder / PROBLEM, source.text.encode())
    if arrays:
        _write(folder / PARAMS, save(arrays))
    for name, path in files.items():
        (folder / "data").mkdir(exist_ok=True)
        with path.open("rb") as original, _replacing(folder / copies[name]) as copy:
            shutil.copyfileobj(original, copy)


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def _write(path: Path, content: bytes) -> None:
    with _replacing(path) as file:
        file.write(content)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(PARTIAL.replace("*", f"{path.name}.{os.getpid()}"))
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
