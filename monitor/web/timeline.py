"""What happened over time, from running totals."""

from collections.abc import Sequence
from dataclasses import dataclass

from stlwatch.monitor.core.status import Status


@dataclass(frozen=True, slots=True)
class Reading:
    """The totals at one moment."""

    at: float
    """Seconds since 1970 in a service. In a report, the samples' time or the records read."""
    samples: int
    rejected: int
    windows: int
    covered: int
    drifting: bool
    failing: int = 0
    evidence: float | None = None
    """The highest share of a limit of drift since the reading before. None if no sample was judged."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """What happened between two readings."""

    start: float
    end: float
    samples: int
    rejected: int
    windows: int
    coverage: float | None
    drifting: bool
    failing: int
    evidence: float | None

    @classmethod
    def over(cls, readings: Sequence[Reading]) -> "Stretch":
        first, last = readings[0], readings[-1]
        windows = last.windows - first.windows
        return cls(
            start=first.at,
            end=last.at,
            samples=last.samples - first.samples,
            rejected=last.rejected - first.rejected,
            windows=windows,
            coverage=(last.covered - first.covered) / windows if windows else None,
            drifting=any(reading.drifting for reading in readings[1:]),
            failing=max(0, last.failing - first.failing),
            evidence=max((each.evidence for each in readings[1:] if each.evidence is not None), default=None),
        )


def failing_samples(status: Status) -> int:
    return status.guard.get("violation", 0) + sum(verdicts["fails"] for verdicts in status.requirements.values())


def stretches(readings: Sequence[Reading], most: int = 120) -> list[Stretch]:
    step = max(1, -(-(len(readings) - 1) // most))
    return [Stretch.over(readings[start : start + step + 1]) for start in range(0, len(readings) - 1, step)]
