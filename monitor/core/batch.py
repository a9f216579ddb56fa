"""Records as columns: what the engine is fed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stlwatch.signals import Floats, Ints
from stlwatch.simulators.fleet import Fleet

NOT_REPORTED = -1
NO_STREAM = -1


@dataclass(frozen=True, slots=True)
class Batch:
    """A row per sample, in order of arrival. A record that cannot be used keeps its row, and has a problem."""

    names: list[str]
    streams: Ints
    """Per row, a position in `names`; NO_STREAM where a bad record names none."""
    times: Floats
    values: Floats
    """Of shape (row, raw signal)."""
    reported: Ints
    """What the real controller decided, or NOT_REPORTED."""
    where: Callable[[int], str]
    """A row's place in its file or topic."""
    problems: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of_fleet(cls, fleet: Fleet, with_decisions: bool = False) -> "Batch":
        reported = fleet.decisions if with_decisions else np.full(len(fleet.times), NOT_REPORTED)
        return cls(fleet.names, fleet.streams, fleet.times, fleet.values, reported, lambda row: f"row {row + 1}")

    def __len__(self) -> int:
        return len(self.times)

    def part(self, start: int, stop: int) -> "Batch":
        rows = slice(start, stop)
        problems = {row - start: reason for row, reason in self.problems.items() if start <= row < stop}
        columns = (self.streams[rows], self.times[rows], self.values[rows], self.reported[rows])
        return Batch(self.names, *columns, lambda row: self.where(start + row), problems)

    def parts(self, size: int) -> list["Batch"]:
        return [self] if len(self) <= size else [self.part(start, start + size) for start in range(0, len(self), size)]
