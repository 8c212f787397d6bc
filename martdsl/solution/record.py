"""Everything about one solve but the problem itself, and its form as JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from types import UnionType
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from martdsl.errors import MartError
from martdsl.language.settings import checked_setting
from martdsl.methods import NEURAL_METHODS
from martdsl.results import DEFAULT_TOLERANCE, Estimate, Outcome, Settings, Status
from martdsl.symbolic.outline import Floats, Kind


class Moment(NamedTuple):
    """A point in the history of a solve."""

    seconds: float
    stage: str
    residual: float | None
    error: float | None  # the largest relative error among the results


@dataclass(frozen=True, eq=False)
class Record:
    kind: Kind
    settings: Settings
    backend: str
    device: str
    outcome: Outcome
    seconds: float
    history: tuple[Moment, ...] = ()
    exact: Mapping[str, float] = field(default_factory=dict)
    parts: Mapping[str, Estimate] = field(default_factory=dict)  # results that were gathered into others

    @property
    def as_solved(self) -> Outcome:
        """What the method gave, to restore or to resume."""
        return replace(self.outcome, results={**self.parts, **self.outcome.results})

    @property
    def special_cases(self) -> list[str] | None:
        """The built-in guesses and symmetries that the answer rests on. None for a method that has none to use."""
        return self.outcome.notes.get("special_cases")

    def summary(self) -> dict[str, Any]:
        """The object that `martdsl solve --json` prints."""
        outcome = self.outcome
        summary = {
            "status": outcome.status,
            "kind": self.kind,
            "method": self.settings.method,
            "backend": self.backend,
            "device": self.device,
            "seconds": round(self.seconds, 2),
            "results": {name: describe_estimate(estimate) for name, estimate in outcome.results.items()},
            "solution_error": outcome.solution_error,
            "exact": self.exact,
            "warnings": outcome.warnings,
        }
        if self.special_cases is not None:
            summary["special_cases"] = self.special_cases
        return {key: strict_json(value) for key, value in summary.items()}

    def describe(self) -> dict[str, Any]:
        """All but the outcome's arrays. Unlike the summary, it keeps infinities and NaN."""
        outcome = self.outcome
        return {entry.name: getattr(self, entry.name) for entry in fields(self)} | {
            "settings": asdict(self.settings),
            "parts": {name: describe_estimate(estimate) for name, estimate in self.parts.items()},
            "outcome": {
                "status": outcome.status,
                "results": {name: describe_estimate(estimate) for name, estimate in outcome.results.items()},
                "solution_error": outcome.solution_error,
                "notes": dict(outcome.notes),
                "warnings": outcome.warnings,
            },
        }

    @classmethod
    def rebuild(cls, described: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Record":
        """Raises `KeyError`, `TypeError` or `ValueError` for what `describe` cannot have given."""

        def entry(key: str, kind: Any, within: Any = described) -> Any:
            return typed(within[key], kind, key)

        saved = entry("outcome", dict)
        outcome = Outcome(
            entry("status", Status, saved),
            _estimates(saved["results"]),
            entry("solution_error", float | None, saved),
            arrays,
            entry("notes", dict, saved),
            tuple(entry("warnings", list[str], saved)),
        )
        for key in ("special_cases", "classes"):  # the notes that are shown; the others are the method's own
            typed(outcome.notes.get(key, []), list[str], key)
        return cls(
            entry("kind", Kind),
            _settings(entry("settings", dict)),
            entry("backend", str),
            entry("device", str),
            outcome,
            entry("seconds", float),
            tuple(_moment(*moment) for moment in entry("history", list)),
            entry("exact", dict[str, float]),
            _estimates(described.get("parts", {})),
        )


def describe_estimate(estimate: Estimate) -> dict[str, Any]:
    budget = {"budget": dict(estimate.budget)} if estimate.budget else {}
    return {"value": estimate.value, "error": estimate.error} | budget


def typed(value: Any, kind: Any, name: str) -> Any:
    """A value from JSON, if it is of this kind: a plain type, a `Literal`, a union, or a list or dict of those."""
    if not _is_of(value, kind):
        raise TypeError(f"`{name}` is of the wrong type")
    return value


def _is_of(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return value in parts
    if origin is UnionType:
        return any(_is_of(value, part) for part in parts)
    if origin:
        return type(value) is origin and all(
            _is_of(v, parts[-1]) for v in (value.values() if origin is dict else value)
        )
    return kind is Any or type(value) is kind or (kind is float and type(value) is int)


def _settings(saved: Mapping[str, Any]) -> Settings:
    def checked(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {key: checked_setting(key, value) for key, value in entries.items()}

    main = {key: saved[key] for key in ("method", "max_time", "seed", *["tol"] * (saved["tol"] is not None))}
    try:
        return Settings(**checked(main), options=checked(typed(saved["options"], dict, "options")))
    except MartError as error:
        raise ValueError(error.message) from None


def _moment(*saved: Any) -> Moment:
    return Moment(*(typed(v, kind, "history") for v, kind in zip(saved, Moment.__annotations__.values(), strict=True)))


def _estimates(saved: Any) -> dict[str, Estimate]:
    return {name: _estimate(result) for name, result in typed(saved, dict[str, dict[str, Any]], "results").items()}


def _estimate(saved: Mapping[str, Any]) -> Estimate:
    value = _numeric(saved["value"])
    error = None if saved["error"] is None else _numeric(saved["error"])
    budget = {name: _numeric(term) for name, term in typed(saved.get("budget", {}), dict, "budget").items()}
    for part in (error, *budget.values()):
        np.broadcast_to(np.asarray(part), np.shape(value))
    return Estimate(value, error, budget)


def tolerance(settings: Settings) -> float | None:
    """Where given samples or particles limit the accuracy, there is one only if it was asked for."""
    return settings.tol or (DEFAULT_TOLERANCE if settings.method in ("elements", *NEURAL_METHODS) else None)


def relative_error(outcome: Outcome) -> float | None:
    """The largest among the results, or with none the solution's."""
    errors = [
        float(np.max(estimate.error) / size)
        for estimate in outcome.results.values()
        if estimate.error is not None and (size := np.max(np.abs(estimate.value))) > 0
    ]
    return max(errors, default=outcome.solution_error)


def strict_json(value: Any) -> Any:
    """Arrays become lists, and what JSON has no number for becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        return strict_json(value.tolist())
    if isinstance(value, Mapping):
        return {key: strict_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _numeric(value: Any) -> float | Floats:
    return np.array(value, float) if isinstance(value, list) else float(value)
