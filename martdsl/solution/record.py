"""Everything about one solve but the problem itself, and its form as JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from martdsl.results import Estimate, Outcome, Settings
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
            "results": {name: asdict(estimate) for name, estimate in outcome.results.items()},
            "solution_error": outcome.solution_error,
            "exact": self.exact,
            "warnings": outcome.warnings,
        }
        return {key: strict_json(value) for key, value in summary.items()}

    def describe(self) -> dict[str, Any]:
        """All but the outcome's arrays. Unlike the summary, it keeps infinities and NaN."""
        outcome = self.outcome
        return {entry.name: getattr(self, entry.name) for entry in fields(self)} | {
            "settings": asdict(self.settings),
            "outcome": {
                "status": outcome.status,
                "results": {name: asdict(estimate) for name, estimate in outcome.results.items()},
                "solution_error": outcome.solution_error,
                "notes": dict(outcome.notes),
                "warnings": outcome.warnings,
            },
        }

    @classmethod
    def rebuild(cls, described: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Record":
        saved = described["outcome"]
        results = {
            name: Estimate(_numeric(result["value"]), None if result["error"] is None else _numeric(result["error"]))
            for name, result in saved["results"].items()
        }
        rebuilt = {
            "settings": Settings(**described["settings"]),
            "outcome": Outcome(**saved | {"results": results, "arrays": arrays, "warnings": tuple(saved["warnings"])}),
            "history": tuple(Moment(*moment) for moment in described["history"]),
        }
        return cls(**{**described, **rebuilt})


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
