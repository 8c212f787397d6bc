"""A problem as it was given: its text, its parameters and where its data files are."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from martdsl.codegen.driver import Model, analyse
from martdsl.errors import MartError
from martdsl.solution.functions import Signatures, changed_function, signatures
from martdsl.tables import as_in_format_1

type Param = str | NDArray[Any]  # a constant expression, or an array
STRING_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#.*""")


@dataclass(frozen=True, eq=False)
class Source:
    text: str
    file: str
    folder: Path | Mapping[str, Path]  # a run has its own copy of each data file, and may read no other
    params: Mapping[str, Param]
    run_format: int | None = None  # of the run that it was read from
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    saved_signatures: Signatures = field(default_factory=dict)  # in a run: of the functions that were solved with

    @property
    def model(self) -> Model:
        return self._analysed[0]

    @cached_property
    def _analysed(self) -> tuple[Model, dict[Path, tuple[int, int] | None]]:
        if absent := [name for name in self.saved_signatures if name not in self.functions]:
            remedy = f"pass it again: martdsl.load_solution(RUN, {absent[0]}=f) in Python, or --functions FILE.py"
            raise MartError(f"this needs the function `{absent[0]}`, and a run holds no code", remedy=remedy)
        with as_in_format_1() if self.run_format == 1 else nullcontext():
            model = analyse(self.text, self.file, self.folder, {**self.params, **self.functions})
        if self.saved_signatures and (name := changed_function(self.saved_signatures, signatures(model))):
            remedy = "pass the one that was solved with, or solve again"
            raise MartError(f"the function `{name}` is not the one that this run was solved with", remedy=remedy)
        return model, {path: _stamp(path) for path in model.files.values()}

    @cached_property
    def signatures(self) -> Signatures:
        if self.saved_signatures or not self.functions:
            return self.saved_signatures
        return {**{name: [] for name in self.functions}, **signatures(self.model)}

    def data_files(self) -> dict[str, Path]:
        """By their names in the text. They must still be the ones that the model was made from."""
        if not isinstance(self.folder, Path):
            return dict(self.folder)
        model, stamps = self._analysed
        for path, stamp in stamps.items():
            if _stamp(path) != stamp:
                raise MartError(f"{path} has changed since the problem was loaded", remedy="load the problem again")
        return dict(model.files)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two sources that differ at most in comments, blank lines, indentation and where they lie."""
        lines = STRING_OR_COMMENT.sub(lambda match: match[1] or "", self.text).splitlines()
        digest = hashlib.sha256(repr([line.strip() for line in lines if line.strip()]).encode())
        for name, value in sorted(self.params.items()):
            digest.update(repr((name, value if isinstance(value, str) else value.tolist())).encode())
        for _, path in sorted(self.data_files().items()):
            with path.open("rb") as data:
                digest.update(hashlib.file_digest(data, "sha256").digest())
        return digest.hexdigest()


def as_param(value: object) -> Param:
    """A number becomes its text, so that `d=50` from Python and from the command line are one problem."""
    if isinstance(value, str):
        return value.strip()
    try:
        array = np.array(value, dtype=float, order="C")
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)  # the compiler refuses it, and points at the param
    return array if array.ndim or np.isnan(array) else repr(array.item()).removesuffix(".0")


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
