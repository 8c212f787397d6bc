"""Diagnostics: what is wrong, where, and what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a file. Lines and columns count from 1."""

    file: str
    line: int
    column: int = 1
    length: int = 1
    text: str = field(default="", repr=False)  # the whole line


class MartError(Exception):
    """The input is wrong. Shown without a traceback; exit status 2."""

    label = "error"

    def __init__(self, message: str, span: Span | None = None, remedy: str = "") -> None:
        super().__init__(message)
        self.message, self.span, self.remedy = message, span, remedy

    def __str__(self) -> str:
        lines = [f"{self.label}: {self.message}"]
        if span := self.span:
            lines[0] = f"{span.file}:{span.line}:{span.column}: {lines[0]}"
            if span.text:
                skipped = max(0, span.column - 80)
                shown = span.text[skipped : skipped + 120]
                shown = "".join(letter if letter.isprintable() else " " for letter in shown)  # no terminal codes
                indent = span.column - 1 - skipped
                lines += [f"    {shown}", "    " + " " * indent + "^" * max(1, min(span.length, len(shown) - indent))]
        if self.remedy:
            lines.append(f"  remedy: {self.remedy}")
        return "\n".join(lines)

    def diagnostics(self) -> list[dict[str, str | int | None]]:
        """For an editor."""
        place = {key: getattr(self.span, key, None) for key in ("file", "line", "column", "length")}
        return [{"severity": self.label, "message": self.message, "remedy": self.remedy} | place]

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of the traceback."""
        return str(self).splitlines()


class UnsupportedError(MartError):
    """The input is right, but martdsl cannot solve it."""

    label = "unsupported"


class MartErrors(MartError):
    """Every error found in one file, in the order of its lines."""

    def __init__(self, errors: Sequence[MartError]) -> None:
        self.errors = sorted(errors, key=lambda error: (error.span.line, error.span.column) if error.span else (0, 0))
        first = self.errors[0]
        super().__init__(first.message, first.span, first.remedy)

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))

    def diagnostics(self) -> list[dict[str, str | int | None]]:
        return [found for error in self.errors for found in error.diagnostics()]
